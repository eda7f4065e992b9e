//! One consumer: the messages that it has not acknowledged, and the credit that follows from them.

use lanemq_core::{Command, Delivery, Ending, Envelope, LinkId, Outcome, SourcePart, Span, Time};
use lanemq_runtime::{Settlement, Turn};

use super::unacked::{Position, Unacked, UnackedMessages};
use crate::codec::ids::{ConsumerId, LocalId};
use crate::codec::requests::{Ack, AckKind};
use crate::codec::{Encoding, JavaText};
use crate::message::EncodedNames;

/// A closing client names this as its last message if it cannot tell which ones the application has seen.
const LAST_DELIVERED_UNKNOWN: i64 = -2;

pub(super) struct Consumer {
    pub id: LocalId,
    pub link: LinkId,
    parts: Vec<SourcePart>,
    /// These are the names in its latest message.
    names: Option<EncodedNames>,
    /// With zero, the client pulls each message.
    prefetch: u32,
    is_browser: bool,
    state: State,
    pull: Option<Pull>,
    /// This is how much credit the core has used, by deliveries and by drains.
    used: Position,
    granted: Position,
    unacked: UnackedMessages,
    /// Only a transaction can give a message back to the core while it stays here.
    has_transacted: bool,
    /// So many of `unacked` count against the prefetch.
    prefetched: u32,
    /// The client has said that the application has all messages up to here.
    seen_up_to: Position,
    /// This is the broker's number and the position of the latest message that was acknowledged.
    last_removed: (i64, Position),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Attaching,
    Attached,
    BrowsedAll,
}

#[derive(Clone, Copy)]
enum Pull {
    Forever,
    Until(Time),
    /// The core is asked to deliver what it has now, or to say that it has nothing.
    Draining,
}

impl Consumer {
    pub fn new(id: LocalId, link: LinkId, parts: Vec<SourcePart>, prefetch: u32, is_browser: bool) -> Self {
        Self {
            id,
            link,
            parts,
            prefetch,
            is_browser,
            state: State::Attaching,
            pull: None,
            used: 0,
            granted: 0,
            names: None,
            unacked: UnackedMessages::default(),
            has_transacted: false,
            prefetched: 0,
            seen_up_to: 0,
            last_removed: (0, 0),
        }
    }

    pub fn attached(&mut self, turn: &mut Turn) {
        self.state = State::Attached;
        self.send_credit(turn);
    }

    pub fn set_prefetch(&mut self, prefetch: u32, turn: &mut Turn) {
        self.prefetch = prefetch;
        self.send_credit(turn);
    }

    fn limit(&self) -> Position {
        let free =
            if self.prefetch == 0 { self.pull.is_some().into() } else { self.prefetch.saturating_sub(self.prefetched) };
        self.used + u64::from(free)
    }

    fn send_credit(&mut self, turn: &mut Turn) {
        if self.state == State::Attached {
            self.granted = self.limit();
            // A drain tells when a browser has seen all.
            let drain = self.is_browser || matches!(self.pull, Some(Pull::Draining));
            turn.commands.push(Command::Credit { link: self.link, limit: self.granted, drain });
        }
    }

    /// Credit goes in portions. They are small enough for a client that acknowledges only after most of its prefetch.
    pub fn renew_credit(&mut self, turn: &mut Turn) {
        if self.limit() > self.granted + u64::from(self.prefetch / 8) {
            self.send_credit(turn);
        }
    }

    /// The timeout is in milliseconds, with 0 for none and -1 for no wait. Returns false if no message can come.
    pub fn pull(&mut self, timeout: i64, turn: &mut Turn) -> bool {
        if self.prefetch == 0 {
            self.pull = Some(match timeout {
                ..0 => Pull::Draining,
                0 => Pull::Forever,
                1.. => Pull::Until(turn.now + Span(timeout as u64)),
            });
            self.send_credit(turn);
        }
        self.state != State::BrowsedAll
    }

    pub fn pull_deadline(&self) -> Option<Time> {
        if let Some(Pull::Until(deadline)) = self.pull { Some(deadline) } else { None }
    }

    pub fn time_out_pull(&mut self, turn: &mut Turn) {
        if self.pull_deadline().is_some_and(|deadline| deadline <= turn.now) {
            self.pull = Some(Pull::Draining);
            self.send_credit(turn);
        }
    }

    /// Returns true if credit was left over, so that there is no message to be had.
    pub fn drained(&mut self, count: Position) -> bool {
        let has_found_nothing = count > self.used && self.state == State::Attached;
        if has_found_nothing {
            (self.used, self.pull) = (count, None);
            if self.is_browser {
                self.state = State::BrowsedAll;
            }
        }
        has_found_nothing
    }

    /// There is no envelope if the message has gone before it could be read.
    pub fn count_delivery(&mut self, delivery: &Delivery, envelope: Option<&Envelope>, turn: &mut Turn) {
        self.used += 1;
        let Some(envelope) = envelope else { return self.send_credit(turn) };
        let (sequence, dedup_id) = (delivery.seq.0 as i64, envelope.dedup_id().cloned());
        // A message that comes again, after the client has given it back, takes the place of its earlier delivery.
        if self.has_transacted
            && let Some(earlier) = self.position_of(sequence)
        {
            self.remove(earlier);
        }
        let unacked = Unacked {
            sequence,
            tag: delivery.tag,
            dedup_id,
            expires_at: envelope.expires_at,
            is_in_transaction: false,
            is_prefetched: true,
        };
        self.unacked.push(self.used, unacked);
        self.prefetched += 1;
        self.pull = None;
    }

    /// A consumer of a queue is told that queue, and a subscriber of topics each message's own.
    #[inline]
    pub fn names_for(
        &mut self,
        delivery: &Delivery,
        envelope: &Envelope,
        encoding: Encoding,
        connection: JavaText,
    ) -> Option<&EncodedNames> {
        let part = self.parts.get(usize::from(delivery.part))?;
        let address = part.queue.as_ref().unwrap_or(&envelope.address);
        if self.names.as_ref().is_none_or(|names| (&names.address, names.spelling) != (address, part.spelling)) {
            self.names =
                Some(EncodedNames::new(encoding, ConsumerId { connection, local: self.id }, address, part.spelling));
        }
        self.names.as_ref()
    }

    pub fn position_of(&mut self, sequence: i64) -> Option<Position> {
        self.unacked.position_of(sequence, 0)
    }

    /// Returns `None` if the client has since given the message up, as it does with one that has expired.
    pub fn settlement(&self, position: Position) -> Option<Settlement> {
        let unacked = self.unacked.get(position)?;
        Some(Settlement { tag: unacked.tag?, outcome: Outcome::Accepted, dedup_id: unacked.dedup_id.clone() })
    }

    /// Returns the messages that an acknowledgement covers, or `None` if it does not fit those that were delivered.
    /// That happens after a failover, when it is about the deliveries of an earlier connection.
    pub fn covered_by(&mut self, ack: &Ack) -> Option<Vec<Position>> {
        let last = self.unacked.position_of(ack.last?, ack.count.max(1) as u64 - 1)?;
        if ack.kind == AckKind::ConsumedOne || ack.first == ack.last {
            return Some(vec![last]);
        }
        let first = match ack.first {
            Some(first) => Some(self.position_of(first).filter(|&first| first < last)?),
            None => None,
        };
        let newest_first = self.unacked.range(first.unwrap_or(0)..=last).rev().map(|(position, _)| position);
        // Under DUPS_OK, a subscriber's count leaves out the messages on which its listener has thrown.
        let is_count_exact = self.parts[0].queue.is_some() || first.is_none();
        let count = if is_count_exact { ack.count.max(1) as usize } else { usize::MAX };
        let mut covered: Vec<_> = newest_first.take(count).collect();
        covered.reverse();
        (first.is_none() || covered.first() == first.as_ref()).then_some(covered)
    }

    /// The application has this message and all before it, so they no longer count against the prefetch.
    pub fn mark_seen(&mut self, sequence: i64) {
        let Some(last) = self.position_of(sequence).filter(|&last| last > self.seen_up_to) else { return };
        let seen: Vec<_> = self.unacked.range(self.seen_up_to + 1..=last).map(|(position, _)| position).collect();
        for position in seen {
            let unacked = self.unacked.get_mut(position);
            self.prefetched -= u32::from(unacked.is_some_and(|unacked| std::mem::take(&mut unacked.is_prefetched)));
        }
        self.seen_up_to = last;
    }

    /// Returns false if a transaction has the message already. It no longer counts against the prefetch.
    pub fn enter_transaction(&mut self, position: Position) -> bool {
        let Some(unacked) = self.unacked.get_mut(position) else { return false };
        self.has_transacted = true;
        self.prefetched -= u32::from(std::mem::take(&mut unacked.is_prefetched));
        !std::mem::replace(&mut unacked.is_in_transaction, true)
    }

    pub fn leave_transaction(&mut self, position: Position) {
        if let Some(unacked) = self.unacked.get_mut(position) {
            unacked.is_in_transaction = false;
        }
    }

    #[inline]
    pub fn remove(&mut self, position: Position) -> Option<Unacked> {
        let unacked = self.unacked.remove(position)?;
        self.prefetched -= u32::from(unacked.is_prefetched);
        if position > self.last_removed.1 {
            self.last_removed = (unacked.sequence, position);
        }
        Some(unacked)
    }

    /// What the application has not seen goes back as new. The client gives up on a message that comes too often, so
    /// one that was only prefetched must not count as delivered.
    pub fn detach(mut self, last_delivered: i64, turn: &mut Turn) {
        let seen_up_to = self.position_of_last_seen(last_delivered).max(self.seen_up_to);
        turn.commands.push(Command::Credit { link: self.link, limit: 0, drain: false });
        let seen = self.unacked.range(0..=seen_up_to).filter_map(|(_, unacked)| unacked.tag);
        turn.commands.extend(seen.map(|tag| Command::Settle(tag, Outcome::Released { was_seen: true })));
        turn.commands.push(Command::Detach(self.link, Ending::Unseen));
    }

    fn position_of_last_seen(&mut self, last_delivered: i64) -> Position {
        match self.position_of(last_delivered) {
            Some(position) => position,
            None if last_delivered == LAST_DELIVERED_UNKNOWN => self.used,
            None if last_delivered == self.last_removed.0 => self.last_removed.1,
            // A session names only the highest number among its consumers.
            None => {
                let last =
                    self.unacked.range(0..=Position::MAX).rfind(|(_, unacked)| unacked.sequence <= last_delivered);
                last.map_or(0, |(position, _)| position)
            }
        }
    }
}
