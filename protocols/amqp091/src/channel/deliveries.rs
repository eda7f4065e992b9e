//! Handing a message to the client.

use lanemq_core::{Command, Delivery, Envelope, Outcome};

use super::OnChannel;
use super::acks::Unacked;
use super::calls::{Awaited, CurrentCall};
use super::consumer::Role;
use crate::codec::{Writer, method};
use crate::message::write_delivery;

impl OnChannel<'_> {
    /// There is no envelope if the message has gone before it could be read.
    #[inline]
    pub(super) fn deliver(&mut self, delivery: &Delivery, envelope: Option<&Envelope>) {
        let (to, channel, link) = (self.recipient(), &mut *self.channel, delivery.link);
        let direct_reply = channel.consumers.direct_reply_name_of(link).cloned();
        let Some(consumer) = channel.consumers.by_link.get_mut(&link) else { return };
        let get = match &mut channel.call {
            Some(CurrentCall { awaited: Some(Awaited::Get(get)), .. }) if consumer.role == Role::Polling => Some(get),
            _ => None,
        };
        let no_ack = get.as_ref().map_or(consumer.no_ack, |get| get.no_ack);
        let is_pooled = get.is_none() && !no_ack;
        consumer.window.delivered += 1;
        let (Some(envelope), Some(tag)) = (envelope, delivery.tag) else { return self.count_settled(link, is_pooled) };

        channel.last_delivery_tag += 1;
        let (exchange, key) = envelope.address.exchange_and_key();
        let key = direct_reply.unwrap_or(key);
        let write_fields = |fields: &mut Writer| {
            fields.long_long(channel.last_delivery_tag).bits([delivery.delivery_count > 0]).name(exchange).name(&key);
        };
        match get {
            Some(get) => Writer::method(&mut self.turn.output, to.channel, method::BASIC_GET.ok(), |fields| {
                get.has_message = true;
                write_fields(fields);
                fields.long(get.waiting.saturating_sub(1).try_into().unwrap_or(u32::MAX));
            }),
            None => Writer::method(&mut self.turn.output, to.channel, method::BASIC_DELIVER, |fields| {
                write_fields(fields.name(&consumer.name))
            }),
        }
        write_delivery(&mut self.turn.output, to, delivery, envelope, &self.shared.context, self.turn.now);

        if no_ack {
            consumer.window.settled += 1;
            self.turn.commands.push(Command::Settle(tag, Outcome::Accepted));
        } else {
            let unacked =
                Unacked { link, tag, is_pooled, is_in_transaction: false, dedup_id: envelope.dedup_id().cloned() };
            channel.unacked.push(channel.last_delivery_tag, unacked);
        }
    }
}
