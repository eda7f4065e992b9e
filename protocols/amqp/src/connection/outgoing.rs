//! Our messages: the peer's credit, and transfers as its session window allows.

use lanemq_core::{Command, Delivery, Envelope, LinkId, Outcome, Spelling, Tag};
use lanemq_runtime::Turn;

use super::link::{LinkFlow, Outgoing, Role};
use super::session::Session;
use super::transactions::DedupHash;
use super::unsettled::SentDelivery;
use super::{Amqp, session_on};
use crate::codec::frames::{self, Flow};
use crate::codec::{Error, condition, descriptor};
use crate::message;

/// A frame's header and a transfer never take more than this.
const TRANSFER_BYTES: usize = 40;

pub(super) enum QueuedFrame {
    /// The number is how many of the message's bytes have been sent.
    Message(OutgoingDelivery, Vec<u8>, usize),
    /// It tells a delivery count, so it must not overtake the deliveries that it counts.
    Flow(LinkFlow),
}

#[derive(Clone, Copy)]
pub(super) struct OutgoingDelivery {
    handle: u32,
    tag: Option<Tag>,
    dedup_hash: Option<DedupHash>,
    is_settled: bool,
    byte_credit: u32,
}

impl Outgoing {
    pub fn flow(&self, handle: u32) -> LinkFlow {
        let credit = u32::try_from(self.limit.saturating_sub(self.sent)).unwrap_or(u32::MAX);
        LinkFlow { handle, delivery_count: self.sent as u32, credit, drain: self.is_draining }
    }

    pub fn take_credit(&mut self, flow: &Flow, link: LinkId, turn: &mut Turn) {
        if let Some(credit) = flow.credit {
            let unseen = (self.sent as u32).wrapping_sub(flow.delivery_count.unwrap_or(0));
            self.limit = self.sent + u64::from(credit.saturating_sub(unseen));
        }
        self.is_draining = flow.drain;
        self.was_drained = flow.drain;
        self.is_rolling_back &= flow.drain || self.limit == self.sent;
        self.send_credit_to_core(link, turn);
    }

    fn send_credit_to_core(&self, link: LinkId, turn: &mut Turn) {
        if !self.is_returning {
            turn.commands.push(Command::Credit { link, limit: self.limit + self.unsent, drain: self.is_draining });
        }
    }
}

impl Session {
    /// Starts the frame; the payload and `frames::set_length` are to follow.
    fn write_transfer(&self, transfer: OutgoingDelivery, is_first: bool, has_more: bool, out: &mut Vec<u8>) -> usize {
        let id = self.unsettled.next_id.wrapping_sub(u64::from(!is_first)) as u32;
        frames::write(out, self.channel, descriptor::TRANSFER, |fields| {
            fields
                .uint(transfer.handle)
                .uint(id)
                .binary(&id.to_be_bytes())
                .uint(0)
                .bool(transfer.is_settled)
                .bool(has_more);
        })
    }

    fn count_frame(&mut self, transfer: OutgoingDelivery, is_first: bool, is_last: bool, turn: &mut Turn) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.peer_window -= 1;
        if is_first {
            let OutgoingDelivery { handle, dedup_hash, tag, is_settled, .. } = transfer;
            self.unsettled.add(tag.filter(|_| !is_settled).map(|tag| SentDelivery { tag, handle, dedup_hash }));
        }
        if is_last {
            turn.byte_credit += transfer.byte_credit;
            if let Some(tag) = transfer.tag.filter(|_| transfer.is_settled) {
                turn.after_write.push(Command::Settle(tag, Outcome::Accepted));
            }
        }
    }

    pub fn send_waiting(&mut self, max_frame_size: usize, turn: &mut Turn) {
        while let Some(next) =
            self.waiting.pop_front_if(|next| self.peer_window > 0 || matches!(next, QueuedFrame::Flow(_)))
        {
            match next {
                QueuedFrame::Flow(flow) => self.write_flow(Some(flow), &mut turn.output),
                QueuedFrame::Message(transfer, bytes, sent) => {
                    let end = bytes.len().min(sent + max_frame_size - TRANSFER_BYTES);
                    let start = self.write_transfer(transfer, sent == 0, end < bytes.len(), &mut turn.output);
                    turn.output.extend_from_slice(&bytes[sent..end]);
                    frames::set_length(&mut turn.output, start);
                    self.count_frame(transfer, sent == 0, end == bytes.len(), turn);
                    if end < bytes.len() {
                        self.waiting.push_front(QueuedFrame::Message(transfer, bytes, end));
                    }
                }
            }
        }
    }

    pub fn send_in_order(&mut self, flow: LinkFlow, turn: &mut Turn) {
        let is_own = |waiting: &QueuedFrame| matches!(waiting, QueuedFrame::Message(transfer, ..) if transfer.handle == flow.handle);
        // A newer flow says all that an older one would.
        self.waiting.retain(|waiting| !matches!(waiting, QueuedFrame::Flow(older) if older.handle == flow.handle));
        if self.waiting.iter().any(is_own) {
            self.waiting.push_back(QueuedFrame::Flow(flow))
        } else {
            self.write_flow(Some(flow), &mut turn.output)
        }
    }

    /// Gives the tags of the link's deliveries that were never begun.
    pub fn drop_waiting(&mut self, handle: u32, turn: &mut Turn) -> Vec<Tag> {
        let mut tags = Vec::new();
        self.waiting.retain(|waiting| match waiting {
            QueuedFrame::Flow(flow) => flow.handle != handle,
            QueuedFrame::Message(transfer, ..) if transfer.handle != handle => true,
            QueuedFrame::Message(transfer, _, sent) => {
                turn.byte_credit += transfer.byte_credit;
                if *sent == 0
                    && let Some(tag) = transfer.tag
                {
                    tags.push(tag);
                }
                false
            }
        });
        tags
    }
}

impl Amqp {
    /// Without an envelope, the message has gone from under a browser.
    pub(super) fn deliver(&mut self, delivery: &Delivery, envelope: Option<&Envelope>, turn: &mut Turn) {
        let return_delivery = |turn: &mut Turn| {
            turn.byte_credit += delivery.byte_credit;
            if let Some(tag) = delivery.tag {
                turn.commands.push(Command::Settle(tag, Outcome::Returned));
            }
        };
        let Some(&key) = self.link_keys.get(&delivery.link) else { return return_delivery(turn) };
        let Some(session) = session_on(&mut self.sessions, key.channel) else { return return_delivery(turn) };
        let Some(Role::Outgoing(outgoing)) = session.links.get_mut(&key.handle).map(|link| &mut link.role) else {
            return return_delivery(turn);
        };
        // The peer may have taken credit away since. A browser's copy cannot be given back.
        let has_credit = outgoing.sent < outgoing.limit && !outgoing.is_returning;
        let Some(envelope) = envelope.filter(|_| has_credit || delivery.tag.is_none()) else {
            outgoing.unsent += 1;
            if delivery.tag.is_some() && !outgoing.is_returning {
                outgoing.is_returning = true;
                let link = delivery.link;
                turn.commands.extend([Command::Credit { link, limit: 0, drain: false }, Command::Sync(link)]);
            }
            outgoing.send_credit_to_core(delivery.link, turn);
            return return_delivery(turn);
        };
        outgoing.sent += 1;
        let max_message_size = outgoing.max_message_size;
        let spelling = if outgoing.dotted_parts >> delivery.part & 1 == 1 { Spelling::Dots } else { Spelling::Slashes };
        let transfer = OutgoingDelivery {
            handle: key.handle,
            tag: delivery.tag,
            dedup_hash: envelope.dedup_id().map(DedupHash::of),
            is_settled: outgoing.is_presettled,
            byte_credit: delivery.byte_credit,
        };

        let start = session.write_transfer(transfer, true, false, &mut turn.output);
        let message_at = turn.output.len();
        let receiver = message::Receiver { is_qpid_jms: self.is_qpid_jms, spelling };
        message::write(&mut turn.output, delivery, envelope, &self.context, receiver, turn.now);
        let size = turn.output.len() - message_at;
        if size as u64 > max_message_size {
            turn.output.truncate(start);
            return_delivery(turn);
            let description = format!("a message of {size} bytes is larger than the link's max-message-size");
            self.fail_link(key, &Error::new(condition::MESSAGE_SIZE, description), turn);
        } else if session.waiting.is_empty()
            && session.peer_window > 0
            && turn.output.len() - start <= self.peer_max_frame_size
        {
            frames::set_length(&mut turn.output, start);
            session.count_frame(transfer, true, true, turn);
        } else {
            session.waiting.push_back(QueuedFrame::Message(transfer, turn.output[message_at..].to_vec(), 0));
            turn.output.truncate(start);
            session.send_waiting(self.peer_max_frame_size, turn);
        }
    }

    /// Nothing that the core sent before it lost its credit is still on its way.
    pub(super) fn all_returned(&mut self, link: LinkId, turn: &mut Turn) {
        if let Some(&key) = self.link_keys.get(&link)
            && let Some(session) = session_on(&mut self.sessions, key.channel)
            && let Some(Role::Outgoing(outgoing)) = session.links.get_mut(&key.handle).map(|link| &mut link.role)
        {
            outgoing.is_returning = false;
            outgoing.send_credit_to_core(link, turn);
        }
    }

    /// `count` is the core's. The peer may have sent another flow since the core saw its drain.
    pub(super) fn drained(&mut self, link: LinkId, count: u64, turn: &mut Turn) {
        let Some(&key) = self.link_keys.get(&link) else { return };
        let Some(session) = session_on(&mut self.sessions, key.channel) else { return };
        let Some(Role::Outgoing(outgoing)) = session.links.get_mut(&key.handle).map(|link| &mut link.role) else {
            return;
        };
        let is_wanted = outgoing.is_draining && !outgoing.is_returning;
        if is_wanted {
            // It counts as sent even if it is only part of the credit. As `unsent` it would move the goal of a later
            // drain, whose answer would fall short in turn, and so on without end.
            outgoing.sent = outgoing.sent.max(outgoing.limit.min(count.saturating_sub(outgoing.unsent)));
        }
        let flow = outgoing.flow(key.handle);
        let unsent = count.saturating_sub(outgoing.sent);
        outgoing.is_draining &= !is_wanted || flow.credit > 0;
        if outgoing.unsent != unsent {
            outgoing.unsent = unsent;
            outgoing.send_credit_to_core(link, turn);
        }
        if is_wanted {
            session.send_in_order(flow, turn);
        }
    }
}
