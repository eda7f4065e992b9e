//! The client's MQTT: a clean session at QoS 0 or 1.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lanemq_core::{Address, Content, Delivery, Envelope, Format, QoS};
use lanemq_mqtt::codec::Version;
use lanemq_mqtt::codec::packet::{self, Message, Packet};
use lanemq_mqtt::codec::properties::{self, Properties, Value, put_number, put_user};
use lanemq_mqtt::codec::wire::{LONGEST_PACKET, Put, Take as Bytes, varint_length};

use super::endpoint::Login;
use super::{Incoming, Outgoing, Plan, Protocol, Role, State, Take};

const KEEP_ALIVE: u16 = 600;

pub struct Mqtt {
    topic: String,
    version: Version,
    qos: u8,
    is_receiver: bool,
    /// How many more publishes the broker takes before it has acknowledged some.
    quota: u32,
    last_id: u16,
    properties: Vec<u8>,
}

fn write(out: &mut Vec<u8>, first: u8, body: &[u8]) {
    out.push(first);
    out.varint(body.len());
    out.extend_from_slice(body);
}

impl Mqtt {
    pub fn start(plan: &Plan, login: Login, state: &mut State) -> Result<Self> {
        let topic = match plan.address.strip_prefix("queue://") {
            Some(queue) => format!("$queue/{queue}"),
            None => plan.address.strip_prefix("topic://").unwrap_or(&plan.address).into(),
        };
        ensure!(topic.len() <= u16::MAX.into(), "the address is too long for MQTT");
        let version = if plan.is_mqtt_5 { Version::V5 } else { Version::V311 };
        let mut body = Vec::new();
        body.binary(b"MQTT");
        body.extend([4 + u8::from(plan.is_mqtt_5), if login.is_some() { 0xC2 } else { 0x02 }]);
        body.extend(KEEP_ALIVE.to_be_bytes());
        match plan.role {
            _ if !plan.is_mqtt_5 => {}
            Role::Send => body.push(0),
            Role::Receive { credit, most } => {
                body.push(3);
                put_number(
                    &mut body,
                    properties::RECEIVE_MAXIMUM,
                    (most.min(credit.into()).min(65_535) as u16).to_be_bytes(),
                );
            }
        }
        body.binary(super::unique_name().as_bytes());
        login.into_iter().flat_map(<[String; 2]>::from).for_each(|text| body.binary(text.as_bytes()));
        write(&mut state.output, packet::CONNECT, &body);
        Ok(Self {
            topic,
            version,
            qos: plan.qos,
            is_receiver: plan.role != Role::Send,
            quota: 65_535,
            last_id: 0,
            properties: Vec::new(),
        })
    }

    fn take_properties<'a>(&self, body: &mut Bytes<'a>) -> Result<Properties<'a>> {
        if self.version < Version::V5 || body.is_empty() {
            return Ok(Properties::default());
        }
        let length = body.varint()?;
        Ok(Properties(body.slice(length as usize)?))
    }

    fn take_packet(&mut self, first: u8, body: &[u8], state: &mut State, take: Take) -> Result<()> {
        let rest = &mut Bytes(body);
        match first & 0xF0 {
            packet::PUBLISH => {
                if let Packet::Publish(message, id) = packet::parse(first, body, self.version)?
                    && take(Incoming::Mqtt(&message))?
                    && message.qos > QoS::AtMostOnce
                {
                    write(&mut state.output, packet::PUBACK, &id.to_be_bytes());
                }
            }
            packet::PUBACK => {
                let code = rest.u16().map(|_| rest.u8().unwrap_or(0))?;
                ensure!(code < 0x80, "the broker refused a message: {}", cause(code, self.take_properties(rest)?));
                (self.quota, state.confirmed) = (self.quota + 1, state.confirmed + 1);
            }
            packet::CONNACK => self.connected(rest, state)?,
            packet::SUBACK => {
                let properties = rest.u16().map(|_| self.take_properties(rest))??;
                let code = rest.u8()?;
                ensure!(code < 0x80, "it refused the subscription: {}", cause(code, properties));
                state.is_ready = true;
            }
            packet::DISCONNECT => {
                bail!("the broker ended the connection: {}", cause(rest.u8().unwrap_or(0), self.take_properties(rest)?))
            }
            packet::PINGRESP => {}
            _ => bail!("it does not speak MQTT on this port, or it expects TLS"),
        }
        Ok(())
    }

    fn connected(&mut self, body: &mut Bytes, state: &mut State) -> Result<()> {
        let (code, told) = (body.u16()? as u8, self.take_properties(body)?);
        ensure!(code == 0, "it refused the connection: {}", cause(code, told));
        self.quota = told.number(properties::RECEIVE_MAXIMUM).unwrap_or(self.quota);
        let keep_alive =
            told.number(properties::SERVER_KEEP_ALIVE).filter(|&seconds| seconds > 0).unwrap_or(KEEP_ALIVE.into());
        state.heartbeat = Some(Duration::from_secs(keep_alive.into()) / 2);
        state.is_ready = !self.is_receiver;
        if self.is_receiver {
            let mut body = vec![0, 1];
            body.extend((self.version == Version::V5).then_some(0));
            body.binary(self.topic.as_bytes());
            body.push(self.qos);
            write(&mut state.output, packet::SUBSCRIBE, &body);
        }
        Ok(())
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
        message.group.into_iter().for_each(|group| put_user(out, "group-id", group));
        message.priority.into_iter().for_each(|priority| put_user(out, "priority", &priority.to_string()));
    }
}

fn cause(code: u8, properties: Properties) -> String {
    let reason = properties.iter().find_map(|property| match property.value {
        Value::Text(reason) if property.id == properties::REASON_STRING => Some(reason),
        _ => None,
    });
    format!("{} (code {code:#04x})", reason.unwrap_or("it gave no reason"))
}

impl Protocol for Mqtt {
    fn receive(&mut self, input: &[u8], state: &mut State, take: Take) -> Result<usize> {
        let (mut used, was_ready) = (0, state.is_ready);
        while (was_ready || used == 0)
            && let Some((first, start, length)) = packet::header(&input[used..])?
        {
            ensure!(first != b'A' || was_ready, "this port speaks AMQP");
            let Some(body) = input.get(used + start..used + start + length) else { break };
            self.take_packet(first, body, state, take)?;
            used += start + length;
        }
        Ok(used)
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
        ensure!(length <= LONGEST_PACKET, "the message is too large for MQTT");
        let out = &mut state.output;
        out.push(packet::PUBLISH | self.qos << 1);
        out.varint(length);
        out.binary(self.topic.as_bytes());
        if self.qos > 0 {
            (self.last_id, self.quota) = (self.last_id.checked_add(1).unwrap_or(1), self.quota - 1);
            out.extend_from_slice(&self.last_id.to_be_bytes());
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
        write(&mut state.output, packet::DISCONNECT, &[]);
    }
}

pub fn decode(message: &Message) -> Result<(Delivery, Envelope, Content)> {
    let address = Address::parse_mqtt(message.topic)?;
    let mut envelope =
        lanemq_mqtt::envelope(message, address, &Arc::default(), &super::no_limits(), lanemq_runtime::now())?;
    let body_at = if let Format::Mqtt { body_at } = envelope.format { body_at } else { 0 };
    let mut content = lanemq_mqtt::read_content(&envelope.payload, body_at);
    let mut take =
        |name| content.properties.extract_if(.., |(key, _)| key == name).next().map(|(_, value)| value.to_string());
    let number = take("group-seq").and_then(|number| number.parse().ok()).unwrap_or(0);
    if let Address::Queue(_) = envelope.address
        && let Some(source) = take("source")
    {
        envelope.address = Address::parse(&source)?;
    }
    Ok((Delivery { number, ..Delivery::default() }, envelope, content))
}
