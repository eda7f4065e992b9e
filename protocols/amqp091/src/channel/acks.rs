//! Acknowledging, rejecting and recovering deliveries.

use lanemq_core::{Command, LinkId, Name, Outcome, Tag};

use super::consumer::Role;
use super::{Mode, OnChannel};
use crate::codec::requests::{Settle, Verdict};
use crate::error::{Checked, Error};

pub(super) struct Unacked {
    pub link: LinkId,
    pub tag: Tag,
    /// It counts against the prefetch that the channel's consumers share.
    pub is_pooled: bool,
    pub is_in_transaction: bool,
    pub dedup_id: Option<Name>,
}

impl OnChannel<'_> {
    #[inline]
    pub(super) fn settle(&mut self, &Settle { tag, multiple, verdict }: &Settle) -> Checked<()> {
        let is_for_all = multiple && tag == 0;
        if !is_for_all && self.channel.unacked.get(tag).is_none_or(|unacked| unacked.is_in_transaction) {
            return Err(Error::precondition(format_args!("unknown delivery tag {tag}")));
        }
        let outcome = match verdict {
            Verdict::Ack => Outcome::Accepted,
            Verdict::Requeue => Outcome::FAILED,
            Verdict::Reject => Outcome::Rejected,
        };
        let (mut from, last) =
            (if multiple { self.channel.transacted_below } else { tag }, if is_for_all { u64::MAX } else { tag });
        while let Some(number) = self.channel.unacked.first_in(from..=last) {
            from = number + 1;
            if self.channel.mode == Mode::Transactions {
                self.settle_in_transaction(number, outcome);
                if multiple {
                    self.channel.transacted_below = from;
                }
            } else {
                self.settle_now(number, outcome);
            }
        }
        Ok(())
    }

    #[inline]
    fn settle_now(&mut self, number: u64, outcome: Outcome) {
        let Some(unacked) = self.channel.unacked.remove(number) else { return };
        self.turn.commands.push(Command::Settle(unacked.tag, outcome));
        self.count_settled(unacked.link, unacked.is_pooled);
    }

    #[inline]
    pub(super) fn count_settled(&mut self, link: LinkId, is_pooled: bool) {
        let consumers = &mut self.channel.consumers;
        consumers.pool.settled += u64::from(is_pooled);
        if let Some(consumer) = consumers.by_link.get_mut(&link) {
            consumer.window.settled += 1;
            if consumer.role != Role::Subscribed && self.channel.call.is_none() {
                self.remove_if_done(link);
            }
        }
        self.owe_credit(link);
    }

    /// What an open transaction has settled stays with that.
    pub(super) fn recover(&mut self) {
        self.answer(|_| {});
        let all = self.channel.unacked.range(0..=u64::MAX).filter(|(_, unacked)| !unacked.is_in_transaction);
        for number in all.map(|(number, _)| number).collect::<Vec<_>>() {
            self.settle_now(number, Outcome::FAILED);
        }
    }
}
