//! The client's MQTT: QoS 0 or 1. Only a bridge that receives has a session that lasts.

mod handshake;

pub use handshake::UnknownVersion;

use anyhow::{Result, bail, ensure};
use lanemq_core::{Delivery, Envelope, QoS};
use lanemq_mqtt::codec::control::PeerCapabilities;
use lanemq_mqtt::codec::packet::{self, Packet};
use lanemq_mqtt::codec::properties::{self, Properties, Value, put_number, put_user};
use lanemq_mqtt::codec::wire::{MAX_PACKET_SIZE, Put, Reader, varint_length};
use lanemq_mqtt::codec::{Version, code};
use lanemq_mqtt::{DeliveryPath, Encoder, OutgoingPublish};

use crate::protocol::{ClientProtocol, OnMessage, State};
use crate::{Answer, Incoming, MqttBridging, Outgoing, RemoteOutcome};

/// A publish's packet id ends within this many bytes.
const MAX_HEAD_BYTES: usize = 2 + 65_535 + 2;
const NO_MATCHING_SUBSCRIBERS: u8 = 0x10;

pub struct Mqtt {
    topic: String,
    version: Version,
    qos: u8,
    is_receiver: bool,
    /// This is how many more publishes the broker takes before it has acknowledged some.
    quota: u32,
    last_id: u16,
    properties: Vec<u8>,
    keep_alive: u16,
    is_bridge: bool,
    bridging: MqttBridging,
    max_message_size: usize,
    peer_max_packet_size: u32,
    peer_retains: bool,
    /// This is what is left of a publish that is too large to read.
    to_skip: usize,
}

/// Returns an address as MQTT spells it.
pub fn topic_of(address: &str) -> String {
    match address.strip_prefix("queue://") {
        Some(queue) => format!("$queue/{queue}"),
        None => address.strip_prefix("topic://").unwrap_or(address).into(),
    }
}

fn write(out: &mut Vec<u8>, first: u8, body: &[u8]) {
    out.push(first);
    out.varint(body.len());
    out.extend_from_slice(body);
}

impl Mqtt {
    fn filters(&self) -> &[String] {
        if self.is_bridge { &self.bridging.filters } else { std::slice::from_ref(&self.topic) }
    }

    /// It has QoS 0, so that no answer has to be told from those to the messages.
    fn tell_state(&self, is_connected: bool, state: &mut State) {
        let Some(topic) = &self.bridging.state_topic else { return };
        let mut body = Vec::new();
        body.binary(topic.as_bytes());
        body.extend((self.version == Version::V5).then_some(0));
        body.push(b'0' + u8::from(is_connected));
        write(&mut state.output, packet::PUBLISH | u8::from(self.peer_retains), &body);
    }

    fn take_properties<'a>(&self, body: &mut Reader<'a>) -> Result<Properties<'a>> {
        if self.version < Version::V5 || body.is_empty() {
            return Ok(Properties::default());
        }
        let length = body.varint()?;
        Ok(Properties(body.slice(length as usize)?))
    }

    fn take_packet(&mut self, first: u8, body: &[u8], state: &mut State, on_message: OnMessage) -> Result<()> {
        let rest = &mut Reader(body);
        match first & 0xF0 {
            packet::PUBLISH => match packet::parse(first, body, self.version) {
                Ok(Packet::Publish(message, _)) => {
                    self.take_publish(first, body, Incoming::Mqtt(&message), state, on_message)?
                }
                other => {
                    let cause = other.err().map(|fault| fault.to_string()).unwrap_or_default();
                    self.take_publish(first, body, Incoming::Unreadable(cause), state, on_message)?;
                }
            },
            packet::PUBACK => {
                let id = u32::from(rest.u16()?);
                let code = rest.u8().unwrap_or(0);
                let remote_outcome = match code {
                    NO_MATCHING_SUBSCRIBERS => RemoteOutcome::NoSubscriber,
                    ..0x80 => RemoteOutcome::Accepted,
                    code::QUOTA_EXCEEDED => RemoteOutcome::over_limit(cause(code, self.take_properties(rest)?)),
                    _ => RemoteOutcome::Refused(cause(code, self.take_properties(rest)?)),
                };
                match remote_outcome {
                    _ if self.is_bridge => {
                        if !self.is_receiver || self.bridging.also_sends {
                            state.answers.push(Answer { ids: id..=id, remote_outcome });
                        }
                    }
                    RemoteOutcome::TryLater(cause) | RemoteOutcome::Refused(cause) => {
                        bail!("the broker refused a message: {cause}")
                    }
                    RemoteOutcome::Accepted | RemoteOutcome::NoSubscriber => state.confirmed += 1,
                }
                self.quota = self.quota.saturating_add(1);
            }
            packet::CONNACK => self.connected(rest, state)?,
            packet::SUBACK => {
                let _packet_id = rest.u16()?;
                let properties = self.take_properties(rest)?;
                for filter in self.filters() {
                    let code = rest.u8()?;
                    ensure!(code < 0x80, "it refused the subscription to {filter:?}: {}", cause(code, properties));
                    ensure!(code > 0 || !self.is_bridge, "it grants only QoS 0, at which messages could be lost");
                }
                state.is_ready = true;
                state.subscribing_since = None;
            }
            packet::DISCONNECT => {
                bail!("the broker ended the connection: {}", cause(rest.u8().unwrap_or(0), self.take_properties(rest)?))
            }
            packet::PINGRESP | packet::UNSUBACK => {}
            _ => bail!("it does not speak MQTT on this port, or it expects TLS"),
        }
        Ok(())
    }

    /// `head` reaches at least to the packet id.
    fn take_publish(
        &mut self,
        first: u8,
        head: &[u8],
        message: Incoming,
        state: &mut State,
        on_message: OnMessage,
    ) -> Result<()> {
        let head = &mut Reader(head);
        let qos = first >> 1 & 3;
        ensure!(self.is_receiver && qos < 2, "it sent a message unasked, or at QoS 2");
        let id = (qos > 0).then(|| head.binary().and_then(|_topic| head.packet_id())).transpose()?.map(u32::from);
        if on_message(message)? {
            self.settle(id, None, state)
        } else {
            if self.is_bridge {
                state.unsettled.push_back(id);
            }
        }
        Ok(())
    }

    fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.quota = self.quota.saturating_sub(1);
        self.last_id
    }

    fn encode_properties(&mut self, message: &Outgoing) {
        let out = &mut self.properties;
        out.clear();
        if message.is_text {
            put_number(out, properties::PAYLOAD_FORMAT, [1]);
        }
        if let Some(ttl) = message.ttl {
            let seconds = u32::try_from(ttl.as_millis().div_ceil(1000)).unwrap_or(u32::MAX);
            put_number(out, properties::MESSAGE_EXPIRY, seconds.to_be_bytes());
        }
        if let Some(group) = message.group {
            put_user(out, "group-id", group);
        }
        if let Some(priority) = message.priority {
            put_user(out, "priority", &priority.to_string());
        }
    }
}

fn cause(code: u8, properties: Properties) -> String {
    let reason = properties.iter().find_map(|property| match property.value {
        Value::Text(reason) if property.id == properties::REASON_STRING => Some(reason),
        _ => None,
    });
    let meaning = match code {
        code::BAD_VERSION => "it does not speak this version of MQTT",
        3 | 0x88 => "it is unavailable",
        4 | code::BAD_PASSWORD => "wrong user or password",
        5 | code::NOT_AUTHORIZED => "not authorized",
        code::TOO_LARGE => "the packet is too large",
        code::QUOTA_EXCEEDED => "quota exceeded",
        code::TAKEN_OVER => "another connection took over the session",
        _ => "it gave no reason",
    };
    format!("{} (code {code:#04x})", reason.unwrap_or(meaning))
}

impl ClientProtocol for Mqtt {
    fn receive(&mut self, input: &[u8], state: &mut State, on_message: OnMessage) -> Result<usize> {
        let mut used = self.to_skip.min(input.len());
        let was_ready = state.is_ready;
        self.to_skip -= used;
        while (was_ready || used == 0)
            && let Some((first, start, length)) = packet::header(&input[used..])?
        {
            ensure!(first != b'A' || was_ready, "this port speaks AMQP");
            ensure!(
                was_ready || self.is_receiver || first == packet::CONNACK,
                "it does not speak MQTT on this port, or it expects TLS"
            );
            let is_too_large = length > self.max_message_size;
            ensure!(!is_too_large || first & 0xF0 == packet::PUBLISH, "it sent a packet of {length} bytes");
            let wanted = if is_too_large { length.min(MAX_HEAD_BYTES) } else { length };
            let Some(body) = input.get(used + start..used + start + wanted) else { break };
            if is_too_large {
                self.take_publish(
                    first,
                    body,
                    Incoming::Unreadable("it is far larger than limits.message_size".into()),
                    state,
                    on_message,
                )?
            } else {
                self.take_packet(first, body, state, on_message)?
            }
            self.to_skip = (used + start + length).saturating_sub(input.len());
            used += start + length - self.to_skip;
        }
        Ok(used)
    }

    fn forward(&mut self, envelope: &Envelope, context: &lanemq_runtime::Context, state: &mut State) -> Result<u32> {
        let topic = envelope
            .bridge_export()
            .and_then(|bridge_path| bridge_path.to.clone())
            .unwrap_or_else(|| self.topic.as_str().into());
        ensure!(topic.len() <= u16::MAX.into(), "its topic is too long for MQTT");
        let outgoing = OutgoingPublish {
            delivery: &Delivery { qos: QoS::AtLeastOnce, ..Delivery::default() },
            envelope,
            path: DeliveryPath::Queue(&topic),
            retain: envelope.retain && self.peer_retains,
            packet_id: self.next_id(),
            subscription_ids: &[],
        };
        let capabilities =
            PeerCapabilities { max_packet_size: self.peer_max_packet_size, ..PeerCapabilities::new(self.version) };
        let mut turn = lanemq_runtime::Turn { now: context.clock.now(), ..Default::default() };
        if !Encoder::default().publish(&mut turn, &outgoing, capabilities, context) {
            self.quota += 1;
            bail!("it takes packets of at most {} bytes", self.peer_max_packet_size.min(MAX_PACKET_SIZE as u32));
        }
        turn.large_bodies.merge_into(&mut turn.output);
        state.output.append(&mut turn.output);
        Ok(outgoing.packet_id.into())
    }

    fn settle(&mut self, id: Option<u32>, refusal: Option<&str>, state: &mut State) {
        let Some([.., high, low]) = id.map(u32::to_be_bytes) else { return };
        match refusal.filter(|_| self.version == Version::V5) {
            Some(_) => write(&mut state.output, packet::PUBACK, &[high, low, code::NOT_ACCEPTED]),
            None => write(&mut state.output, packet::PUBACK, &[high, low]),
        }
    }

    fn can_send(&self) -> bool {
        self.quota > 0
    }

    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()> {
        let mut length = 2 + self.topic.len() + 2 * usize::from(self.qos) + message.body.len();
        if self.version == Version::V5 {
            self.encode_properties(message);
            length += varint_length(self.properties.len()) + self.properties.len();
        }
        ensure!(length <= MAX_PACKET_SIZE, "the message is too large for MQTT");
        let out = &mut state.output;
        out.push(packet::PUBLISH | self.qos << 1);
        out.varint(length);
        out.binary(self.topic.as_bytes());
        if self.qos > 0 {
            out.extend_from_slice(&self.next_id().to_be_bytes());
        }
        if self.version == Version::V5 {
            out.varint(self.properties.len());
            out.extend_from_slice(&self.properties);
        }
        out.extend_from_slice(message.body);
        state.confirmed += u64::from(self.qos == 0);
        Ok(())
    }

    fn heartbeat(&self, state: &mut State) {
        write(&mut state.output, packet::PINGREQ, &[]);
    }

    fn close(&self, state: &mut State) {
        self.tell_state(false, state);
        write(&mut state.output, packet::DISCONNECT, &[]);
    }
}
