//! Taking transfers in, accepting them, and giving credit for more.

use anyhow::Result;
use lanemq_amqp::codec::descriptor;
use lanemq_amqp::codec::frames::{self, RECEIVER, Transfer};

use super::{Amqp, WINDOW};
use crate::protocol::{ClientProtocol, OnMessage, State};
use crate::{Incoming, Role};

impl Amqp {
    pub(super) fn transfer(
        &mut self,
        transfer: &Transfer,
        payload: &[u8],
        state: &mut State,
        on_message: OnMessage,
    ) -> Result<()> {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.delivery_id = transfer.delivery_id.or(self.delivery_id).filter(|_| !transfer.is_settled);
        self.is_too_large |= self.partial.len() + payload.len() > self.options.max_message_size();
        if !self.is_too_large && (transfer.has_more || !self.partial.is_empty()) {
            self.partial.extend_from_slice(payload);
        }
        if transfer.has_more && !transfer.is_aborted {
            return Ok(());
        }
        self.count += 1;
        let whole = if self.partial.is_empty() { payload } else { &self.partial };
        let message = if std::mem::take(&mut self.is_too_large) {
            Incoming::Unreadable("it is far larger than limits.message_size".into())
        } else {
            Incoming::Amqp(whole, &self.options.address)
        };
        let is_accepted = !transfer.is_aborted && on_message(message)?;
        let id = self.delivery_id.take();
        self.partial.clear();
        if is_accepted {
            self.settle(id, None, state);
        } else if self.options.bridging.is_some() && !transfer.is_aborted {
            state.unsettled.push_back(id);
        }
        Ok(())
    }

    pub(super) fn write_accepted(&mut self, out: &mut Vec<u8>) {
        if let Some((first, last)) = self.accepted.take() {
            frames::write(out, 0, descriptor::DISPOSITION, |fields| {
                fields.bool(RECEIVER).uint(first).uint(last).bool(true).composite(descriptor::ACCEPTED, |_| {});
            });
        }
    }

    pub(super) fn give_credit(&mut self, State { output: out, unsettled, .. }: &mut State) {
        let Role::Receive { credit, max } = self.options.role else { return };
        let limit = max.min(self.count + u64::from(credit).saturating_sub(unsettled.len() as u64));
        if limit > self.granted.max(self.count) && self.granted.saturating_sub(self.count) <= u64::from(credit / 2) {
            self.granted = limit;
            frames::write(out, 0, descriptor::FLOW, |fields| {
                fields.uint(self.next_incoming_id).uint(WINDOW).uint(0).uint(WINDOW).uint(0);
                fields.uint(self.first_count.wrapping_add(self.count as u32)).uint((limit - self.count) as u32);
            });
        }
    }
}
