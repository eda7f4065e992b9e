//! The SEND frame.

use lanemq_core::{Command, Envelope, Publish};
use lanemq_runtime::Turn;

use super::{OWN_LINK, Receipt, Stomp};
use crate::codec::Frame;
use crate::error::Checked;
use crate::message;

impl Stomp {
    pub(super) fn send(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        let envelopes = self.read_send(frame, turn);
        if self.awaited.is_some() {
            return Ok(());
        }
        if let Some(transaction) = frame.text("transaction").map(Into::into) {
            let envelopes = envelopes.inspect_err(|error| self.transactions.fail(&transaction, error))?;
            self.transactions.add_sends(&transaction, envelopes, &self.context.limits, turn.now)?;
            self.write_receipt(turn, receipt);
            return Ok(());
        }
        // Even without a receipt the core is asked to confirm, because a refusal has to reach the sender.
        let envelopes = envelopes?;
        self.answers.expect_send(receipt, envelopes.len());
        for envelope in envelopes {
            turn.commands.push(Command::Publish(OWN_LINK, Publish::confirmed(envelope)));
        }
        Ok(())
    }

    fn read_send(&mut self, frame: &Frame, turn: &mut Turn) -> Checked<Vec<Envelope>> {
        if !self.ensure_temporaries(frame, turn)? {
            return Ok(Vec::new());
        }
        message::envelopes(frame, &self.destinations, &self.sender, &self.context, turn.now)
    }
}
