//! Writing messages, within the broker's window.

use anyhow::{Result, anyhow};
use lanemq_amqp::codec::{Writer, descriptor, frames};
use lanemq_amqp::message::property;

use super::Amqp;
use crate::Outgoing;

/// A frame's header and a transfer never take more than this.
const TRANSFER_BYTES: usize = 40;

impl Amqp {
    pub(super) fn encode(&mut self, message: &Outgoing) -> Result<()> {
        let ttl = message
            .ttl
            .map(|ttl| u32::try_from(ttl.as_millis()))
            .transpose()
            .map_err(|_| anyhow!("AMQP's time to live is at most 49 days"))?;
        self.message.clear();
        let mut writer = Writer::new(&mut self.message);
        writer.composite(descriptor::HEADER, |fields| {
            fields.bool(self.options.is_durable).optional(message.priority, Writer::ubyte).optional(ttl, Writer::uint);
        });
        if let Some(group) = message.group {
            writer.composite(descriptor::PROPERTIES, |fields| {
                for _ in 0..property::GROUP_ID {
                    fields.null();
                }
                fields.string(group);
            });
        }
        if message.is_text {
            writer.descriptor(descriptor::VALUE).string(str::from_utf8(message.body)?)
        } else {
            writer.descriptor(descriptor::DATA).binary(message.body)
        };
        Ok(())
    }

    /// Sends `self.message`, and gives its delivery id.
    pub(super) fn transmit(&mut self, out: &mut Vec<u8>) -> u32 {
        let id = self.count as u32;
        let is_settled = self.options.qos == 0;
        let mut pieces = self.message.chunks(self.peer_max_frame_size - TRANSFER_BYTES).peekable();
        while let Some(piece) = pieces.next() {
            let has_window = self.has_window();
            let out = if has_window { &mut *out } else { self.unsent.push_back_mut(Vec::new()) };
            let start = frames::write(out, 0, descriptor::TRANSFER, |fields| {
                fields
                    .uint(0)
                    .uint(id)
                    .binary(&id.to_be_bytes())
                    .uint(0)
                    .bool(is_settled)
                    .bool(pieces.peek().is_some());
            });
            out.extend_from_slice(piece);
            frames::set_length(out, start);
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(has_window.into());
        }
        self.count += 1;
        id
    }

    pub(super) fn has_window(&self) -> bool {
        self.window_end.wrapping_sub(self.next_outgoing_id) as i32 > 0
    }
}
