//! A batch of records, as a cluster logs it and sends it to its members.

use std::sync::Arc;

use lanemq_core::{Batch, Change, Enqueued, Envelope, LaneNumber, QueueId, Record, SeenId, Seq, Time};

use super::block::{put_placement, take_placement};
use super::{Decoded, Malformed, Put, Take, envelope, fact};

const ENQUEUE: u64 = 0;
const REMOVE: u64 = 1;
const NUMBER: u64 = 2;
const SEEN: u64 = 3;
const PUT: u64 = 4;
const DELETE: u64 = 5;
const DISPATCHABLE: u64 = 6;

/// The kinds of `Enqueued`. A message sent to many queues is written once, and so is a run's sender.
const SAME_ENVELOPE: u64 = 0;
const SAME_SENDER: u64 = 1;
const WHOLE: u64 = 2;
const COPY: u64 = 3;

pub fn put(out: &mut Vec<u8>, batch: &Batch) {
    let mut last: Option<&Arc<Envelope>> = None;
    let mut head = Vec::new();
    for record in &batch.records {
        match record {
            Record::Enqueue(placement, enqueued) => {
                out.number(ENQUEUE);
                out.number(placement.seq.0);
                put_placement(out, placement, true);
                match enqueued {
                    Enqueued::Envelope(envelope) => put_envelope(out, envelope, last.replace(envelope), &mut head),
                    Enqueued::Copy(source, change) => put_copy(out, *source, change),
                }
            }
            Record::Remove(seq) => {
                out.number(REMOVE);
                out.number(seq.0);
            }
            Record::Dispatchable(seq) => {
                out.number(DISPATCHABLE);
                out.number(seq.0);
            }
            Record::Number(number) => {
                out.number(NUMBER);
                put_number(out, number);
            }
            Record::Seen(seen) => {
                out.number(SEEN);
                put_seen(out, seen);
            }
            Record::Put(changed) | Record::Delete(changed) => {
                out.number(if matches!(record, Record::Put(_)) { PUT } else { DELETE });
                out.bytes(&fact::key(changed));
                out.bytes(&fact::value(changed));
            }
        }
    }
}

/// Adds the records to `batch`.
pub fn take(bytes: &[u8], batch: &mut Batch) -> Decoded<()> {
    let (take, mut last) = (&mut Take(bytes), None);
    while !take.is_empty() {
        batch.records.push(match take.number()? {
            ENQUEUE => {
                let seq = Seq(take.number()?);
                Record::Enqueue(take_placement(take, seq, QueueId(0))?, take_enqueued(take, &mut last)?)
            }
            REMOVE => Record::Remove(Seq(take.number()?)),
            DISPATCHABLE => Record::Dispatchable(Seq(take.number()?)),
            NUMBER => Record::Number(take_number(take)?),
            SEEN => Record::Seen(take_seen(take)?),
            PUT => Record::Put(Box::new(fact::take(take.bytes()?, take.bytes()?)?)),
            DELETE => Record::Delete(Box::new(fact::take(take.bytes()?, take.bytes()?)?)),
            _ => return Err(Malformed),
        });
    }
    Ok(())
}

fn put_envelope(out: &mut Vec<u8>, envelope: &Arc<Envelope>, last: Option<&Arc<Envelope>>, head: &mut Vec<u8>) {
    match last {
        Some(last) if Arc::ptr_eq(last, envelope) => return out.number(SAME_ENVELOPE),
        Some(last) if last.sender == envelope.sender => out.number(SAME_SENDER),
        _ => {
            out.number(WHOLE);
            envelope::put_sender(out, &envelope.sender);
        }
    }
    head.clear();
    envelope::put_head(head, envelope);
    out.bytes(head);
    out.bytes(&envelope.payload);
}

fn put_copy(out: &mut Vec<u8>, source: Seq, change: &Change) {
    out.number(COPY);
    out.number(source.0);
    match change {
        Change::None => out.number(0),
        Change::Replay => out.number(1),
        Change::ReplayToTail => out.number(2),
        Change::DeadLetter(death) => {
            out.number(if death.remark.is_some() { 4 } else { 3 });
            envelope::put_death(out, death);
        }
    }
}

fn take_enqueued(take: &mut Take, last: &mut Option<Arc<Envelope>>) -> Decoded<Enqueued> {
    let sender = match take.number()? {
        SAME_ENVELOPE => return last.clone().map(Enqueued::Envelope).ok_or(Malformed),
        SAME_SENDER => last.as_ref().ok_or(Malformed)?.sender.clone(),
        WHOLE => envelope::take_sender(take)?,
        COPY => return Ok(Enqueued::Copy(Seq(take.number()?), take_change(take)?)),
        _ => return Err(Malformed),
    };
    let envelope = envelope::take(take.bytes()?, sender, take.bytes()?)?;
    Ok(Enqueued::Envelope(last.insert(Arc::new(envelope)).clone()))
}

fn take_change(take: &mut Take) -> Decoded<Change> {
    Ok(match take.number()? {
        0 => Change::None,
        1 => Change::Replay,
        2 => Change::ReplayToTail,
        kind @ (3 | 4) => Change::DeadLetter(Box::new(envelope::take_death(take, kind == 4)?)),
        _ => return Err(Malformed),
    })
}

pub fn put_number(out: &mut Vec<u8>, number: &LaneNumber) {
    out.number(number.queue.0);
    out.text(&number.group);
    out.number(number.number);
    out.number(number.as_of.0);
}

pub fn take_number(take: &mut Take) -> Decoded<LaneNumber> {
    let (queue, group) = (QueueId(take.number()?), take.text()?);
    Ok(LaneNumber { queue, group, number: take.number()?, as_of: Seq(take.number()?) })
}

pub fn put_seen(out: &mut Vec<u8>, seen: &SeenId) {
    out.number(seen.queue.0);
    out.text(&seen.id);
    out.number(seen.until.0);
}

pub fn take_seen(take: &mut Take) -> Decoded<SeenId> {
    Ok(SeenId { queue: QueueId(take.number()?), id: take.text()?, until: Time(take.number()?) })
}
