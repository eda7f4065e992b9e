//! The client's publishes, and their acknowledgements.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::{Address, Command, Envelope, Publish, QoS, Refusal};
use lanemq_runtime::Turn;

use super::{Mqtt, SESSION};
use crate::codec::packet::{self, Message, PUBACK, PUBCOMP, PUBREC, Packet};
use crate::codec::{Checked, ProtocolError, code, properties, require};
use crate::inbound;

pub(super) const MAX_ALIASES: u16 = 256;

#[derive(Default)]
pub(super) struct Publishes {
    /// These are the kind of acknowledgement and the packet id of each publish that the core has yet to answer.
    unanswered: VecDeque<(u8, u16)>,
    aliases: Vec<Option<Address>>,
    /// A client mostly sends to the topic that it has sent to before.
    last_address: Option<Address>,
    /// These QoS 2 ids were refused. Paho ignores the code in a PUBREC, and would take a plain PUBCOMP for success.
    refused: BTreeSet<u16>,
}

fn no_topic() -> ProtocolError {
    ProtocolError::protocol("the topic is empty, and no alias stands for one")
}

impl Publishes {
    pub fn is_blank(&self) -> bool {
        let Self { unanswered, aliases, refused, last_address: _ } = self;
        unanswered.is_empty() && aliases.is_empty() && refused.is_empty()
    }

    #[inline(always)]
    fn address(&mut self, message: &Message) -> Checked<&Address> {
        let alias = message.properties.number(properties::TOPIC_ALIAS);
        let is_same = matches!(&self.last_address, Some(Address::Topic(last)) if last == message.topic);
        if !is_same || alias.is_some() {
            let address = self.read_address(message, alias)?;
            return Ok(self.last_address.insert(address));
        }
        self.last_address.as_ref().ok_or_else(no_topic)
    }

    fn read_address(&mut self, message: &Message, alias: Option<u32>) -> Checked<Address> {
        let parse = || {
            Address::parse_mqtt(message.topic)
                .map_err(|error| ProtocolError::new(code::BAD_TOPIC, format!("bad topic: {error}")))
        };
        let Some(alias) = alias else {
            return require(!message.topic.is_empty(), no_topic).and_then(|()| parse());
        };
        let bad_alias =
            || ProtocolError::new(code::BAD_ALIAS, format!("a topic alias must be from 1 to {MAX_ALIASES}"));
        require((1..=MAX_ALIASES.into()).contains(&alias), bad_alias)?;
        let index = alias as usize - 1;
        self.aliases.resize(self.aliases.len().max(index + 1), None);
        if !message.topic.is_empty() {
            self.aliases[index] = Some(parse()?);
        }
        self.aliases[index].clone().ok_or_else(no_topic)
    }
}

impl Mqtt {
    pub(super) fn publish(&mut self, message: &Message, id: u16, turn: &mut Turn) -> Checked<()> {
        let envelope = self.envelope_of(message, turn)?;
        self.submit(envelope, message.qos, id, turn);
        Ok(())
    }

    /// The message keeps the buffer of its packet, unless too much of that is not its body.
    pub(super) fn publish_in_place(&mut self, mut frame: Vec<u8>, turn: &mut Turn) -> Checked<()> {
        let Some((first, start, _)) = packet::header(&frame)? else { return Ok(()) };
        let fits = frame.len() / 8 * 7..=self.context.limits.message_size;
        let (message, id) = match packet::parse(first, &frame[start..], self.capabilities.version)? {
            Packet::Publish(message, id) if fits.contains(&message.body.len()) => (message, id),
            _ => return self.read_packet(&frame, turn).map(drop),
        };
        self.note_heard(turn);
        let (qos, body_at) = (message.qos, frame.len() - message.body.len());
        let mut shared = self.envelope_of(&Message { body: &[], ..message }, turn)?;
        let payload = &mut Arc::make_mut(&mut shared).payload;
        // So far it has the properties that are kept, which are some of those that stand before the body.
        let payload_at = body_at - payload.len();
        frame[payload_at..body_at].copy_from_slice(payload);
        *payload = Bytes::from(frame).slice(payload_at..).into();
        self.submit(shared, qos, id, turn);
        Ok(())
    }

    #[inline(always)]
    fn envelope_of(&mut self, message: &Message, turn: &Turn) -> Checked<Arc<Envelope>> {
        let address = self.publishes.address(message)?;
        let (limits, offset) = (&self.context.limits, self.context.clock.wall_offset());
        inbound::envelope(message, address, &self.sender, limits, turn.now, offset)
    }

    #[inline(always)]
    fn submit(&mut self, envelope: Arc<Envelope>, qos: QoS, id: u16, turn: &mut Turn) {
        let confirm = qos > QoS::AtMostOnce;
        let receipt = (qos == QoS::ExactlyOnce).then_some(id);
        if confirm {
            self.publishes.unanswered.push_back((if receipt.is_some() { PUBREC } else { PUBACK }, id));
        }
        turn.add_command(|| Command::Publish(SESSION, Publish { envelope, confirm, receipt, is_on_channel: false }));
    }

    pub(super) fn confirmed(&mut self, count: u32, turn: &mut Turn) {
        let unanswered = &mut self.publishes.unanswered;
        for (kind, id) in unanswered.drain(..unanswered.len().min(count as usize)) {
            self.publishes.refused.remove(&id);
            self.capabilities.ack(&mut turn.output, kind, id);
        }
    }

    pub(super) fn completed(&mut self, id: u16, turn: &mut Turn) {
        if self.publishes.refused.remove(&id) {
            let error = ProtocolError::new(code::UNKNOWN_PACKET_ID, "the message was refused");
            return self.capabilities.failed_ack(&mut turn.output, PUBCOMP, id, &error);
        }
        self.capabilities.ack(&mut turn.output, PUBCOMP, id);
    }

    pub(super) fn refused(&mut self, refusal: Refusal, turn: &mut Turn) -> Checked<()> {
        let error = ProtocolError::from(refusal);
        // Before MQTT 5 an acknowledgement can only mean success.
        let Some((kind, id)) = self.publishes.unanswered.pop_front().filter(|_| self.capabilities.is_v5()) else {
            return Err(error);
        };
        if kind == PUBREC {
            self.publishes.refused.insert(id);
        }
        self.capabilities.failed_ack(&mut turn.output, kind, id, &error);
        Ok(())
    }
}
