//! A block: consecutive messages of any queues, as one value of placements and one of envelopes.
//! Both only grow at the end, so a small block can be continued.

use std::sync::Arc;

use lanemq_core::{Envelope, Placement, Priority, QueueId, Sender, Seq, Time};

use super::envelope::{self, QOS};
use super::{Decoded, Malformed, Put, Take};

pub struct Builder {
    pub first: Seq,
    pub count: usize,
    pub index: Vec<u8>,
    pub envelopes: Vec<u8>,
    last_queue: Option<QueueId>,
    last_sender: Option<Arc<Sender>>,
    head: Vec<u8>,
}

impl Builder {
    pub fn new(first: Seq) -> Self {
        let (index, envelopes, head) = Default::default();
        Self { first, count: 0, index, envelopes, last_queue: None, last_sender: None, head }
    }

    /// Leaves it empty, with the space that it has grown to.
    pub fn clear(&mut self) {
        self.index.clear();
        self.envelopes.clear();
        (self.count, self.last_queue, self.last_sender) = (0, None, None);
    }

    /// A message sent to many queues is stored once: `is_repeat` says that the last one pushed had this very envelope.
    pub fn push(&mut self, placement: &Placement, envelope: &Envelope, is_repeat: bool) {
        let offset = placement.seq.0 - self.first.0;
        self.count += 1;
        self.index.number(offset);
        put_placement(&mut self.index, placement, self.last_queue.replace(placement.queue) != Some(placement.queue));

        let is_new_envelope = !is_repeat || self.count == 1;
        let is_new_sender = self.last_sender.as_ref() != Some(&envelope.sender);
        self.envelopes.number(offset);
        self.envelopes.flags([is_new_envelope, is_new_sender]);
        if is_new_sender {
            envelope::put_sender(&mut self.envelopes, &envelope.sender);
            self.last_sender = Some(envelope.sender.clone());
        }
        if is_new_envelope {
            self.head.clear();
            envelope::put_head(&mut self.head, envelope);
            self.envelopes.bytes(&self.head);
            self.envelopes.bytes(&envelope.payload);
        }
    }
}

/// `is_new_queue` is false where the placement before it has the same queue.
pub fn put_placement(out: &mut Vec<u8>, placement: &Placement, is_new_queue: bool) {
    let (expires, is_delayed) = (placement.expires_at != Time::NEVER, placement.due_at != Time::ZERO);
    out.flags([
        is_new_queue,
        placement.group.is_some(),
        expires,
        is_delayed,
        placement.subscription_ids.is_some(),
        placement.retain,
        placement.closes_group,
        placement.returns_to.is_some(),
        placement.is_dispatchable,
    ]);
    out.number(placement.number);
    out.number(placement.priority.get().into());
    out.number(placement.qos as u64);
    out.number(placement.size.into());
    if is_new_queue {
        out.number(placement.queue.0);
    }
    if expires {
        out.number(placement.expires_at.0);
    }
    if is_delayed {
        out.number(placement.due_at.0);
    }
    if let Some(seq) = placement.returns_to {
        out.number(seq.0);
    }
    if let Some(group) = &placement.group {
        out.text(group);
    }
    if let Some(ids) = &placement.subscription_ids {
        out.number(ids.len() as u64);
        for &id in ids.iter() {
            out.number(id.into());
        }
    }
}

pub fn take_placement(take: &mut Take, seq: Seq, last_queue: QueueId) -> Decoded<Placement> {
    let [is_new_queue, has_group, expires, is_delayed, has_ids, retain, closes_group, is_replayed, is_dispatchable] =
        take.flags()?;
    Ok(Placement {
        number: take.number()?,
        priority: Priority::new(take.number()?),
        qos: take.choice(&QOS)?,
        size: take.small()?,
        queue: take.when(is_new_queue, Take::number)?.map_or(last_queue, QueueId),
        expires_at: take.when(expires, Take::number)?.map_or(Time::NEVER, Time),
        due_at: take.when(is_delayed, Take::number)?.map_or(Time::ZERO, Time),
        returns_to: take.when(is_replayed, Take::number)?.map(Seq),
        group: take.when(has_group, Take::text)?,
        subscription_ids: take.when(has_ids, |take| take.list(Take::small))?.map(Arc::new),
        seq,
        closes_group,
        retain,
        is_dispatchable,
    })
}

/// Returns the bytes that [`take_placement`] would read.
#[inline]
pub fn skip_placement<'a>(take: &mut Take<'a>) -> Decoded<&'a [u8]> {
    take.skip(|take| {
        let [is_new_queue, has_group, expires, is_delayed, has_ids, _, _, is_replayed] = take.flags()?;
        let (_number, _priority, _qos, _size) = (take.number()?, take.number()?, take.number()?, take.number()?);
        for is_present in [is_new_queue, expires, is_delayed, is_replayed] {
            take.when(is_present, Take::number)?;
        }
        take.when(has_group, Take::bytes)?;
        take.when(has_ids, |take| take.list(|take| take.number().map(drop)))
    })
}

pub fn each_placement(first: Seq, index: &[u8], mut visit: impl FnMut(Placement)) -> Decoded<()> {
    let take = &mut Take(index);
    let mut queue = QueueId(0);
    while !take.is_empty() {
        let seq = Seq(first.0.checked_add(take.small::<u16>()?.into()).ok_or(Malformed)?);
        let placement = take_placement(take, seq, queue)?;
        queue = placement.queue;
        visit(placement);
    }
    Ok(())
}

/// The envelopes of a block, each decoded only when it is asked for.
pub struct Envelopes<B> {
    first: Seq,
    bytes: B,
    senders: Vec<Arc<Sender>>,
    members: Vec<Member>,
}

#[derive(Clone, Copy)]
struct Member {
    offset: u16,
    sender: u16,
    envelope_start: u32,
}

impl<B: AsRef<[u8]>> Envelopes<B> {
    pub fn parse(first: Seq, bytes: B) -> Decoded<Self> {
        let (mut senders, mut members) = (Vec::new(), Vec::new());
        let take = &mut Take(bytes.as_ref());
        let mut envelope_start = None;
        while !take.is_empty() {
            let (offset, [is_new_envelope, is_new_sender]) = (take.small()?, take.flags()?);
            if is_new_sender {
                senders.push(envelope::take_sender(take)?);
            }
            if is_new_envelope {
                envelope_start = u32::try_from(bytes.as_ref().len() - take.0.len()).ok();
                let _head = take.bytes()?;
                let _payload = take.bytes()?;
            }
            let sender = senders.len().checked_sub(1).and_then(|last| last.try_into().ok()).ok_or(Malformed)?;
            members.push(Member { offset, sender, envelope_start: envelope_start.ok_or(Malformed)? });
        }
        Ok(Self { first, bytes, senders, members })
    }

    pub fn memory(&self) -> usize {
        self.bytes.as_ref().len() + size_of_val(&self.members[..]) + self.senders.len() * size_of::<Sender>() + 256
    }

    /// Members that share an envelope have the same place.
    pub fn place_of(&self, seq: Seq) -> Option<(u32, u16)> {
        let offset = u16::try_from(seq.0.checked_sub(self.first.0)?).ok()?;
        let member = self.members[self.members.binary_search_by_key(&offset, |member| member.offset).ok()?];
        Some((member.envelope_start, member.sender))
    }

    pub fn envelope_at(&self, (envelope_start, sender): (u32, u16)) -> Decoded<Arc<Envelope>> {
        let take = &mut Take(&self.bytes.as_ref()[envelope_start as usize..]);
        envelope::take(take.bytes()?, self.senders[usize::from(sender)].clone(), take.bytes()?).map(Arc::new)
    }
}
