//! A temporary destination is made when a frame first names it, and ends with the connection.

use lanemq_core::{Address, Command, Name, Refusal, composite_parts};
use lanemq_runtime::Turn;

use super::{Awaited, Stomp, short_id};
use crate::codec::Frame;
use crate::destination;
use crate::error::Checked;

pub(super) enum TemporaryRequest {
    Sent(Name),
    /// The frame that has waited gets this as its error.
    Refused(Refusal),
}

impl Stomp {
    /// Returns false if the frame has to wait for a temporary destination that it names.
    pub(super) fn ensure_temporaries(&mut self, frame: &Frame, turn: &mut Turn) -> Checked<bool> {
        if let Some(TemporaryRequest::Refused(refusal)) = self.temporary_request.take() {
            return Err(refusal.into());
        }
        let names = composite_parts(frame.required("destination")?)?.chain(frame.text("reply-to").map(str::trim));
        for name in names {
            if let Some(topic) = destination::is_temporary_topic(name)
                && !self.destinations.has_temporary(name)
            {
                self.check_link_count()?;
                let (name, link) = (short_id("destination", name)?, self.new_link()?);
                turn.commands.push(Command::CreateTemporary { link, topic, name: None });
                self.temporary_request = Some(TemporaryRequest::Sent(name));
                self.awaited = Some(Awaited::Temporary);
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn temporary_created(&mut self, result: Result<Address, Refusal>) {
        let Some(TemporaryRequest::Sent(name)) = self.temporary_request.take() else { return };
        match result {
            Ok(address) => self.destinations.add_temporary(name, address),
            Err(refusal) => self.temporary_request = Some(TemporaryRequest::Refused(refusal)),
        }
        self.awaited = None;
    }

    pub(super) fn check_link_count(&self) -> Checked<()> {
        let limit = self.context.limits.links;
        if self.subscriptions.count() + self.destinations.temporary_count() >= limit {
            return Err(Refusal::limit("links", limit).into());
        }
        Ok(())
    }
}
