//! A batch of records, as a cluster logs it and sends it to its members.

use std::sync::Arc;

use hashbrown::HashSet;
use lanemq_core::{
    Batch, Change, Enqueued, Envelope, LaneNumber, Placement, QueueId, Record, SeenId, Sender, Seq, Time,
};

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

/// Returns about what [`put`] will write.
pub fn likely_bytes(batch: &Batch) -> usize {
    let mut last = None;
    let bytes_of = |record: &Record| match record {
        Record::Enqueue(_, Enqueued::Envelope(envelope)) if last != Some(Arc::as_ptr(envelope)) => {
            last = Some(Arc::as_ptr(envelope));
            96 + envelope.size() as usize
        }
        _ => 16,
    };
    batch.records.iter().map(bytes_of).sum()
}

/// A record whose envelope, if it has one, is not decoded yet.
enum Parsed<'a> {
    Message(Placement, EncodedEnvelope<'a>),
    Other(Record),
}

#[derive(Clone)]
struct EncodedEnvelope<'a> {
    sender: Arc<Sender>,
    head: &'a [u8],
    payload: &'a [u8],
}

/// Adds the records to `batch`.
pub fn take(bytes: &[u8], batch: &mut Batch) -> Decoded<()> {
    let mut parsed = Vec::new();
    parse(bytes, &mut parsed)?;
    decode(parsed, batch)
}

/// Returns one batch with the effect of all. A message that they both add and remove is left out.
pub fn merge(encoded: &[impl AsRef<[u8]>]) -> Decoded<Batch> {
    let mut parsed = Vec::new();
    for bytes in encoded {
        parse(bytes.as_ref(), &mut parsed)?;
    }
    let (mut added, mut sources, mut gone) = (Vec::new(), HashSet::new(), HashSet::new());
    for record in &parsed {
        match record {
            Parsed::Message(placement, _) => added.push(placement.seq),
            Parsed::Other(Record::Enqueue(_, Enqueued::Copy(source, _))) => {
                sources.insert(*source);
            }
            Parsed::Other(Record::Remove(seq)) if added.binary_search(seq).is_ok() => {
                gone.insert(*seq);
            }
            Parsed::Other(_) => {}
        }
    }
    parsed.retain(|record| match record {
        Parsed::Message(Placement { seq, .. }, _) | Parsed::Other(Record::Remove(seq) | Record::Dispatchable(seq)) => {
            !gone.contains(seq) || sources.contains(seq)
        }
        Parsed::Other(_) => true,
    });
    let mut batch = Batch::default();
    decode(parsed, &mut batch)?;
    Ok(batch)
}

fn decode(parsed: Vec<Parsed>, batch: &mut Batch) -> Decoded<()> {
    batch.records.reserve(parsed.len());
    let mut last: Option<(&[u8], Arc<Envelope>)> = None;
    for record in parsed {
        batch.records.push(match record {
            Parsed::Other(record) => record,
            Parsed::Message(placement, EncodedEnvelope { sender, head, payload }) => {
                let envelope = match last.take().filter(|(last_head, _)| std::ptr::eq(*last_head, head)) {
                    Some((_, same)) => same,
                    None => Arc::new(envelope::take(head, sender, payload)?),
                };
                last = Some((head, envelope.clone()));
                Record::Enqueue(placement, Enqueued::Envelope(envelope))
            }
        });
    }
    Ok(())
}

fn parse<'a>(bytes: &'a [u8], parsed: &mut Vec<Parsed<'a>>) -> Decoded<()> {
    let (take, mut last) = (&mut Take(bytes), None);
    while !take.is_empty() {
        let record = match take.number()? {
            ENQUEUE => {
                parsed.push(parse_enqueue(take, &mut last)?);
                continue;
            }
            REMOVE => Record::Remove(Seq(take.number()?)),
            DISPATCHABLE => Record::Dispatchable(Seq(take.number()?)),
            NUMBER => Record::Number(take_number(take)?),
            SEEN => Record::Seen(take_seen(take)?),
            PUT => Record::Put(Box::new(fact::take(take.bytes()?, take.bytes()?)?)),
            DELETE => Record::Delete(Box::new(fact::take(take.bytes()?, take.bytes()?)?)),
            _ => return Err(Malformed),
        };
        parsed.push(Parsed::Other(record));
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

fn parse_enqueue<'a>(take: &mut Take<'a>, last: &mut Option<EncodedEnvelope<'a>>) -> Decoded<Parsed<'a>> {
    let seq = Seq(take.number()?);
    let placement = take_placement(take, seq, QueueId(0))?;
    let sender = match take.number()? {
        SAME_ENVELOPE => return Ok(Parsed::Message(placement, last.clone().ok_or(Malformed)?)),
        SAME_SENDER => last.take().ok_or(Malformed)?.sender,
        WHOLE => envelope::take_sender(take)?,
        COPY => {
            let copy = Enqueued::Copy(Seq(take.number()?), take_change(take)?);
            return Ok(Parsed::Other(Record::Enqueue(placement, copy)));
        }
        _ => return Err(Malformed),
    };
    let encoded = EncodedEnvelope { sender, head: take.bytes()?, payload: take.bytes()? };
    Ok(Parsed::Message(placement, last.insert(encoded).clone()))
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
