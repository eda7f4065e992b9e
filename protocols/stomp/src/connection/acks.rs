//! Delivering messages, and the ACK and NACK frames that settle them.

use lanemq_core::{Command, Delivery, Envelope, Outcome};
use lanemq_runtime::Turn;

use super::subscriptions::AckMode;
use super::{Receipt, Stomp};
use crate::codec::{Frame, Version};
use crate::error::{Checked, Error};
use crate::message::{Recipient, write_message};

/// A browser's messages have this ack id, because there is nothing to settle.
const NOTHING_TO_ACK: u64 = 0;

impl Stomp {
    pub(super) fn deliver(&mut self, delivery: &Delivery, envelope: &Envelope, turn: &mut Turn) {
        turn.byte_credit += delivery.byte_credit;
        // If the client has unsubscribed, the message goes back when the link is detached.
        let Some(subscription) = self.subscriptions.live(delivery.link) else { return };
        let Some(part) = subscription.parts.get(usize::from(delivery.part)) else { return };
        let is_auto = subscription.ack_mode == AckMode::Auto;
        let ack_id = if delivery.tag.is_some() { delivery.seq.0 } else { NOTHING_TO_ACK };
        let recipient = Recipient {
            version: self.version,
            subscription: subscription.id.as_deref(),
            queue: part.queue.as_ref(),
            spelling: part.spelling,
            ack_id: (!is_auto).then_some(ack_id),
            destinations: &self.destinations,
        };
        write_message(&mut turn.output, &recipient, delivery, envelope, &self.context);
        match delivery.tag {
            Some(tag) if is_auto => turn.after_write.push(Command::Settle(tag, Outcome::Accepted)),
            Some(tag) => self.subscriptions.add_unacked(delivery.link, ack_id, tag, envelope.dedup_id().cloned()),
            None => {}
        }
    }

    /// As in ActiveMQ, a NACK makes a dead letter of the one message that it names.
    pub(super) fn acknowledge(
        &mut self,
        frame: &Frame,
        outcome: Outcome,
        receipt: Receipt,
        turn: &mut Turn,
    ) -> Checked<()> {
        let id = frame.required(if self.version == Version::V1_2 { "id" } else { "message-id" })?;
        let transaction = frame.text("transaction").map(Into::into);
        if let Some(transaction) = &transaction {
            self.transactions.check_is_usable(transaction)?;
        }
        let number = id.trim().parse().ok();
        if number == Some(NOTHING_TO_ACK) || self.names_a_browser(frame) {
            self.write_receipt(turn, receipt);
            return Ok(());
        }
        let taken = number.and_then(|number| self.subscriptions.take_unacked(number, outcome == Outcome::Accepted));
        let taken = taken.ok_or_else(|| Error::Unknown("unacknowledged message", id.into()));
        // The message comes again, so what the transaction has made of it must not be committed.
        if let (Err(error), Some(transaction)) = (&taken, &transaction) {
            self.transactions.fail(transaction, error);
        }
        let taken = taken?;
        let Some(transaction) = transaction else {
            turn.commands.extend(taken.iter().map(|unacked| Command::Settle(unacked.tag, outcome)));
            self.receipt_after_commit(receipt, turn);
            return Ok(());
        };
        for unacked in taken {
            turn.commands.push(Command::Enlist(unacked.tag));
            self.subscriptions.enter_transaction(unacked.subscription);
            self.transactions.add_ack(&transaction, (unacked, outcome), &self.context.limits, turn.now);
        }
        self.write_receipt(turn, receipt);
        Ok(())
    }

    fn names_a_browser(&self, frame: &Frame) -> bool {
        let key = frame.text("subscription").and_then(|id| self.subscriptions.find_by_id(id));
        key.and_then(|key| self.subscriptions.live(key)).is_some_and(|subscription| subscription.is_browser)
    }
}
