//! The properties of MQTT 5.

use super::wire::{Put, Reader, sanitized};
use super::{Checked, ProtocolError, require};

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0B;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
pub const SERVER_KEEP_ALIVE: u8 = 0x13;
pub const AUTH_METHOD: u8 = 0x15;
pub const AUTH_DATA: u8 = 0x16;
pub const WANTS_PROBLEMS: u8 = 0x17;
pub const WILL_DELAY: u8 = 0x18;
pub const WANTS_RESPONSE: u8 = 0x19;
pub const SERVER_REFERENCE: u8 = 0x1C;
pub const REASON_STRING: u8 = 0x1F;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const ALIAS_MAXIMUM: u8 = 0x22;
pub const TOPIC_ALIAS: u8 = 0x23;
pub const MAXIMUM_QOS: u8 = 0x24;
pub const RETAIN_AVAILABLE: u8 = 0x25;
pub const USER: u8 = 0x26;
pub const MAXIMUM_PACKET: u8 = 0x27;
const WILDCARDS_AVAILABLE: u8 = 0x28;
const SHARES_AVAILABLE: u8 = 0x2A;

/// Holds the properties that one kind of packet may have, a bit for each.
#[derive(Clone, Copy)]
pub struct Allowed(u64);

const fn allow(mut ids: &[u8]) -> Allowed {
    let mut bits = 1 << USER;
    while let [id, rest @ ..] = ids {
        bits = bits | 1 << *id;
        ids = rest;
    }
    Allowed(bits)
}

pub const IN_CONNECT: Allowed = allow(&[
    SESSION_EXPIRY,
    AUTH_METHOD,
    AUTH_DATA,
    WANTS_PROBLEMS,
    WANTS_RESPONSE,
    RECEIVE_MAXIMUM,
    ALIAS_MAXIMUM,
    MAXIMUM_PACKET,
]);
pub const IN_WILL: Allowed =
    allow(&[PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, WILL_DELAY]);
pub const IN_PUBLISH: Allowed =
    allow(&[PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, TOPIC_ALIAS]);
pub const IN_ACK: Allowed = allow(&[REASON_STRING]);
pub const IN_SUBSCRIBE: Allowed = allow(&[SUBSCRIPTION_ID]);
pub const IN_UNSUBSCRIBE: Allowed = allow(&[]);
pub const IN_DISCONNECT: Allowed = allow(&[SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE]);

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Property<'a> {
    pub id: u8,
    pub value: Value<'a>,
    pub encoded: &'a [u8],
}

/// Properties that have been checked. They are read again when asked for, which keeps their order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    pub fn read(packet: &mut Reader<'a>, allowed: Allowed) -> Checked<Self> {
        let length = packet.varint()?;
        let all = packet.slice(length as usize)?;
        let reader = &mut Reader(all);
        let mut seen = 0_u64;
        while let Some(&id) = reader.0.first() {
            let bit = 1_u64.checked_shl(id.into()).unwrap_or(0);
            if id == SUBSCRIPTION_ID && allowed.0 == IN_PUBLISH.0 {
                return Err(ProtocolError::protocol("a client's PUBLISH has a subscription identifier"));
            }
            require(allowed.0 & bit != 0, || ProtocolError::malformed("a property does not belong in this packet"))?;
            check(read_one(reader)?)?;
            require(seen & bit == 0 || id == USER, || ProtocolError::protocol("a property is there twice"))?;
            seen |= bit;
        }
        Ok(Self(all))
    }

    pub fn iter(self) -> impl Iterator<Item = Property<'a>> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || if reader.is_empty() { None } else { read_one(&mut reader).ok() })
    }

    pub fn has(self, id: u8) -> bool {
        self.iter().any(|property| property.id == id)
    }

    pub fn number(self, id: u8) -> Option<u32> {
        self.iter().find_map(|property| match property.value {
            Value::Number(number) if property.id == id => Some(number),
            _ => None,
        })
    }
}

fn read_one<'a>(reader: &mut Reader<'a>) -> Checked<Property<'a>> {
    let start = reader.0;
    let id = reader.u8()?;
    let value = match id {
        PAYLOAD_FORMAT
        | WANTS_PROBLEMS
        | WANTS_RESPONSE
        | MAXIMUM_QOS
        | RETAIN_AVAILABLE
        | WILDCARDS_AVAILABLE..=SHARES_AVAILABLE => Value::Number(reader.u8()?.into()),
        RECEIVE_MAXIMUM | ALIAS_MAXIMUM | TOPIC_ALIAS | SERVER_KEEP_ALIVE => Value::Number(reader.u16()?.into()),
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET => Value::Number(reader.u32()?),
        SUBSCRIPTION_ID => Value::Number(reader.varint()?),
        CORRELATION_DATA | AUTH_DATA => Value::Binary(reader.binary()?),
        USER => Value::Pair(reader.string()?, reader.string()?),
        _ => Value::Text(reader.string()?),
    };
    Ok(Property { id, value, encoded: &start[..start.len() - reader.0.len()] })
}

fn check(property: Property) -> Checked<()> {
    match (property.id, property.value) {
        (PAYLOAD_FORMAT | WANTS_PROBLEMS | WANTS_RESPONSE, Value::Number(2..)) => {
            Err(ProtocolError::protocol("a property that can be 0 or 1 is neither"))
        }
        (RECEIVE_MAXIMUM | MAXIMUM_PACKET | SUBSCRIPTION_ID, Value::Number(0)) => {
            Err(ProtocolError::protocol("a property that cannot be 0 is 0"))
        }
        (RESPONSE_TOPIC, Value::Text(topic)) if topic.is_empty() || topic.contains(['+', '#']) => {
            Err(ProtocolError::protocol("the response topic is empty or has a wildcard"))
        }
        _ => Ok(()),
    }
}

pub fn put_number<const N: usize>(out: &mut Vec<u8>, id: u8, bytes: [u8; N]) {
    out.push(id);
    out.extend_from_slice(&bytes);
}

/// A value that is too long for MQTT is left out, here and below.
pub fn put_binary(out: &mut Vec<u8>, id: u8, bytes: &[u8]) {
    if bytes.len() <= u16::MAX.into() {
        out.push(id);
        out.binary(bytes);
    }
}

pub fn put_text(out: &mut Vec<u8>, id: u8, text: &str) {
    put_binary(out, id, sanitized(text).as_bytes());
}

pub fn put_user(out: &mut Vec<u8>, name: &str, value: &str) {
    if name.len().max(value.len()) <= u16::MAX.into() {
        put_text(out, USER, name);
        out.binary(sanitized(value).as_bytes());
    }
}
