//! The SEND frame.

use lanemq_core::{Command, Publish};
use lanemq_runtime::Turn;

use super::{Awaited, OWN_LINK, Receipt, Stomp};
use crate::codec::Frame;
use crate::error::Checked;
use crate::message;

impl Stomp {
    pub(super) fn send(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        if self.answers.has_too_many_sends() {
            self.awaited = Some(Awaited::Window);
            return Ok(());
        }
        let envelope = match self.ensure_temporaries(frame, turn) {
            Ok(false) => return Ok(()),
            Ok(true) => message::envelope(frame, &self.destinations, &self.sender, &self.context, turn.now),
            Err(error) => Err(error),
        };
        if let Some(transaction) = frame.text("transaction").map(Into::into) {
            let envelope = envelope.inspect_err(|error| self.transactions.fail(&transaction, error))?;
            self.transactions.add_send(&transaction, envelope, &self.context.limits, turn.now)?;
            self.write_receipt(turn, receipt);
            return Ok(());
        }
        // Even without a receipt the core is asked to confirm, because a refusal has to reach the sender.
        let envelope = envelope?;
        self.answers.expect_send(receipt, &envelope);
        turn.commands.push(Command::Publish(OWN_LINK, Publish::confirmed(envelope)));
        Ok(())
    }
}
