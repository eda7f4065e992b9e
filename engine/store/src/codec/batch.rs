//! A batch of records, as a cluster logs it and sends it to its members.

use std::sync::Arc;

use lanemq_core::{Batch, Change, Enqueued, Envelope, LaneNumber, QueueId, Record, SeenId, Seq, Time};

use super::block::{put_placement, skip_placement, take_placement};
use super::{Decoded, Malformed, Put, Take, envelope, fact};

const ENQUEUE: u64 = 0;
const REMOVE: u64 = 1;
const NUMBER: u64 = 2;
const SEEN: u64 = 3;
const PUT: u64 = 4;
const DELETE: u64 = 5;
const DISPATCHABLE: u64 = 6;
/// This is no record. It begins a batch of many records, so that no member has to count the changes that they make.
const CHANGES: u64 = 7;

const MANY_RECORDS: usize = 64;
/// A message's mark as dispatchable, its removal and its lane's number cost next to nothing beside its arrival.
const FURTHER_RECORDS_PER_MESSAGE: usize = 3;
/// A change takes about this much memory on its way to the store, however few bytes it has in the log.
const CHANGE_BYTES: usize = 256;

/// The kinds of `Enqueued`. A message sent to many queues is written once, and so is a run's sender.
const SAME_ENVELOPE: u64 = 0;
const SAME_SENDER: u64 = 1;
const WHOLE: u64 = 2;
const COPY: u64 = 3;

pub fn put(out: &mut Vec<u8>, batch: &Batch) {
    let (messages, likely_bytes) = measure(batch);
    out.reserve(likely_bytes);
    if batch.records.len() >= MANY_RECORDS {
        out.number(CHANGES);
        out.number(changes(batch.records.len(), messages) as u64);
    }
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

/// Returns the number of messages, and about how many bytes [`put`] will write.
fn measure(batch: &Batch) -> (usize, usize) {
    let (mut messages, mut bytes, mut last) = (0, 16 * batch.records.len(), None);
    for record in &batch.records {
        let Record::Enqueue(_, enqueued) = record else { continue };
        messages += 1;
        if let Enqueued::Envelope(envelope) = enqueued
            && last.replace(Arc::as_ptr(envelope)) != Some(Arc::as_ptr(envelope))
        {
            bytes += 80 + envelope.size() as usize;
        }
    }
    (messages, bytes)
}

/// What the batch will cost the store, in bytes. A removal, or one more queue for a message, has only a few of its own.
pub fn weight(bytes: &[u8]) -> Decoded<usize> {
    let changes = take_changes(&mut Take(bytes))?.map_or_else(|| count_changes(bytes), Ok)?;
    Ok(changes.saturating_mul(CHANGE_BYTES).max(bytes.len()))
}

fn changes(records: usize, messages: usize) -> usize {
    records.saturating_sub(FURTHER_RECORDS_PER_MESSAGE * messages).max(messages)
}

fn count_changes(bytes: &[u8]) -> Decoded<usize> {
    let (mut records, mut messages) = (0, 0);
    parse(bytes, |record| {
        records += 1;
        messages += usize::from(matches!(record, Parsed::Enqueue(_)));
        Ok(())
    })?;
    Ok(changes(records, messages))
}

fn take_changes(take: &mut Take) -> Decoded<Option<usize>> {
    let Some(rest) = take.0.strip_prefix(&[CHANGES as u8]) else { return Ok(None) };
    take.0 = rest;
    take.small().map(Some)
}

/// A record of which the frequent kinds are not decoded yet, because a merge leaves most of them out.
pub(super) enum Parsed<'a> {
    Enqueue(EncodedMessage<'a>),
    Remove(Seq),
    Dispatchable(Seq),
    /// The bytes of `lane` are the same in all numbers of one lane.
    Number {
        lane: &'a [u8],
        whole: &'a [u8],
    },
    Other(Box<Record>),
}

pub(super) struct EncodedMessage<'a> {
    pub seq: Seq,
    placement: &'a [u8],
    content: Content<'a>,
}

enum Content<'a> {
    Envelope(EncodedEnvelope<'a>),
    Copy(Seq, Change),
}

#[derive(Clone, Copy)]
struct EncodedEnvelope<'a> {
    sender: &'a [u8],
    head: &'a [u8],
    payload: &'a [u8],
}

impl EncodedMessage<'_> {
    /// The message that this one is a copy of.
    pub fn source(&self) -> Option<Seq> {
        match self.content {
            Content::Copy(source, _) => Some(source),
            Content::Envelope(_) => None,
        }
    }
}

/// Messages that were written with one envelope or one sender share it again.
#[derive(Default)]
pub(super) struct MessageDecoder<'a> {
    last: Option<(EncodedEnvelope<'a>, Arc<Envelope>)>,
}

impl<'a> MessageDecoder<'a> {
    pub fn decode(&mut self, message: EncodedMessage<'a>) -> Decoded<Record> {
        let placement = take_placement(&mut Take(message.placement), message.seq, QueueId(0))?;
        let enqueued = match message.content {
            Content::Envelope(encoded) => Enqueued::Envelope(self.envelope(encoded)?),
            Content::Copy(source, change) => Enqueued::Copy(source, change),
        };
        Ok(Record::Enqueue(placement, enqueued))
    }

    fn envelope(&mut self, encoded: EncodedEnvelope<'a>) -> Decoded<Arc<Envelope>> {
        let sender = match &self.last {
            Some((last, envelope)) if std::ptr::eq(last.head, encoded.head) => return Ok(envelope.clone()),
            Some((last, envelope)) if last.sender == encoded.sender => envelope.sender.clone(),
            _ => envelope::take_sender(&mut Take(encoded.sender))?,
        };
        let envelope = Arc::new(envelope::take(encoded.head, sender, encoded.payload)?);
        self.last = Some((encoded, envelope.clone()));
        Ok(envelope)
    }
}

/// Adds the records to `batch`.
pub fn take(bytes: &[u8], batch: &mut Batch) -> Decoded<()> {
    let mut messages = MessageDecoder::default();
    parse(bytes, |parsed| {
        batch.records.push(match parsed {
            Parsed::Enqueue(message) => messages.decode(message)?,
            Parsed::Remove(seq) => Record::Remove(seq),
            Parsed::Dispatchable(seq) => Record::Dispatchable(seq),
            Parsed::Number { whole, .. } => Record::Number(take_number(&mut Take(whole))?),
            Parsed::Other(record) => *record,
        });
        Ok(())
    })
}

pub(super) fn parse<'a>(bytes: &'a [u8], mut visit: impl FnMut(Parsed<'a>) -> Decoded<()>) -> Decoded<()> {
    let (take, mut last) = (&mut Take(bytes), None);
    let other = |record| Parsed::Other(Box::new(record));
    take_changes(take)?;
    while !take.is_empty() {
        visit(match take.number()? {
            ENQUEUE => Parsed::Enqueue(parse_enqueue(take, &mut last)?),
            REMOVE => Parsed::Remove(Seq(take.number()?)),
            DISPATCHABLE => Parsed::Dispatchable(Seq(take.number()?)),
            NUMBER => parse_number(take)?,
            SEEN => other(Record::Seen(take_seen(take)?)),
            PUT => other(Record::Put(Box::new(fact::take(take.bytes()?, take.bytes()?)?))),
            DELETE => other(Record::Delete(Box::new(fact::take(take.bytes()?, take.bytes()?)?))),
            _ => return Err(Malformed),
        })?;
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

#[inline]
fn parse_enqueue<'a>(take: &mut Take<'a>, last: &mut Option<EncodedEnvelope<'a>>) -> Decoded<EncodedMessage<'a>> {
    let (seq, placement) = (Seq(take.number()?), skip_placement(take)?);
    let content = match take.number()? {
        SAME_ENVELOPE => Content::Envelope(last.ok_or(Malformed)?),
        kind @ (SAME_SENDER | WHOLE) => {
            let sender = if kind == WHOLE { envelope::skip_sender(take)? } else { last.ok_or(Malformed)?.sender };
            Content::Envelope(*last.insert(EncodedEnvelope { sender, head: take.bytes()?, payload: take.bytes()? }))
        }
        COPY => Content::Copy(Seq(take.number()?), take_change(take)?),
        _ => return Err(Malformed),
    };
    Ok(EncodedMessage { seq, placement, content })
}

fn parse_number<'a>(take: &mut Take<'a>) -> Decoded<Parsed<'a>> {
    let mut lane = take.0;
    let whole = take.skip(|take| {
        lane = take.skip(|take| Ok((take.number()?, take.bytes()?)))?;
        Ok((take.number()?, take.number()?))
    })?;
    Ok(Parsed::Number { lane, whole })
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
