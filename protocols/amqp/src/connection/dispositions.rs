//! The peer's outcomes for our messages.

use hashbrown::HashMap;
use lanemq_core::{Command, LinkId, Outcome, Seq, Span};
use lanemq_runtime::Turn;

use super::link::Role;
use super::unsettled::Sent;
use super::{Amqp, Failure, Handled, session_on, transactions};
use crate::codec::frames::{self, Disposition, SENDER};
use crate::codec::{Error, condition, descriptor};

/// Links are numbered from 1.
pub(super) const NO_LINK: LinkId = LinkId(0);

const FREE_RELEASES: u32 = 10;
const LONGEST_PAUSE: Span = Span::seconds(1);
const MOST_RELEASES_KEPT: usize = 8192;

/// How often each consumer has released each message. A release is no attempt, but Qpid JMS sends
/// one whenever a listener throws, and the message would go round as fast as the wire allows.
#[derive(Default)]
pub(super) struct Releases(HashMap<(LinkId, Seq), u32>);

impl Releases {
    /// Counts one more, and tells how long the message is to wait.
    fn pause(&mut self, consumer: LinkId, seq: Seq) -> Option<Span> {
        if self.0.len() >= MOST_RELEASES_KEPT {
            self.0.clear();
        }
        let count = self.0.entry((consumer, seq)).or_default();
        *count = count.saturating_add(1);
        let doublings = count.checked_sub(FREE_RELEASES + 1)?;
        Some(LONGEST_PAUSE.min(Span(10 << doublings.min(10))))
    }
}

/// Deliveries whose outcome the peer has given, and which it waits for us to settle.
pub(super) struct Settling {
    /// `None` once the session has ended.
    pub channel: Option<u16>,
    first: u32,
    last: u32,
    outcome: u64,
}

impl Settling {
    pub fn write(&self, has_outcome: bool, turn: &mut Turn) {
        let Some(channel) = self.channel else { return };
        frames::write(&mut turn.output, channel, descriptor::DISPOSITION, |fields| {
            fields.bool(SENDER).uint(self.first).uint(self.last).bool(true);
            fields.composite(if has_outcome { self.outcome } else { descriptor::RELEASED }, |_| {});
        });
    }
}

impl Amqp {
    pub(super) fn disposition(&mut self, channel: u16, disposition: &Disposition, turn: &mut Turn) -> Handled {
        let &Disposition { is_receiver, first, last, is_settled, state } = disposition;
        let (transaction, state) = frames::split_transaction(state)?;
        let outcome = frames::outcome(state, turn.now)?;
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        if !is_receiver || (outcome.is_none() && !is_settled) {
            return Ok(());
        }
        let unknown =
            || Failure::Session(Error::new(condition::UNKNOWN_TRANSACTION, "an outcome names no open transaction"));
        let transaction = transaction.map(transactions::number_of);
        if transaction.is_some_and(|number| !self.transactions.open.contains_key(&number)) {
            return Err(unknown());
        }
        let taken = session.unsettled.take_range(first, last, |Sent { tag, handle, seq }| {
            if let (Some(outcome), None) = (outcome, transaction)
                && outcome != Outcome::RELEASED
            {
                return turn.commands.push(Command::Settle(tag, outcome));
            }
            let Some(link) = session.links.get(&handle) else { return };
            let Role::Outgoing(outgoing) = &link.role else { return };
            let outcome = outcome.unwrap_or(outgoing.default_outcome);
            match transaction {
                Some(number) => self.transactions.add_outcome(number, link.id, tag, outcome),
                // Without credit it would not come straight back, as when JMS stops a link to roll back.
                None if outcome == Outcome::RELEASED && outgoing.sent < outgoing.limit => {
                    let until = self.releases.pause(link.id, seq).map(|pause| turn.now + pause);
                    turn.commands.push(Command::Settle(tag, Outcome::Released { until }));
                }
                None => turn.commands.push(Command::Settle(tag, outcome)),
            }
        });
        // Not the peer's own range, which may reach over deliveries that are sent in the meantime.
        if !is_settled && let Some((first, last)) = taken {
            let outcome = state.described()?.map_or(descriptor::RELEASED, |(code, _)| code);
            let settling = Settling { channel: Some(channel), first, last, outcome };
            match transaction.and_then(|number| self.transactions.open.get_mut(&number)) {
                Some(transaction) => transaction.settling.push(settling),
                None => {
                    turn.commands.push(Command::Sync(NO_LINK));
                    self.settling.push_back(settling);
                }
            }
        }
        Ok(())
    }

    pub(super) fn settle_next(&mut self, turn: &mut Turn) {
        self.settling.pop_front().iter().for_each(|settling| settling.write(true, turn));
    }

    /// The channel may be used again, for deliveries with the same ids.
    pub(super) fn forget_settling(&mut self, channel: u16) {
        for settling in self.settling.iter_mut().chain(self.transactions.all_settling()) {
            settling.channel.take_if(|own| *own == channel);
        }
    }
}
