//! The packets that a client may send.

use lanemq_core::QoS;

use super::properties::{self, Allowed, Properties};
use super::wire::Reader;
use super::{Checked, ProtocolError, Version, code, require};

pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const UNSUBSCRIBE: u8 = 0xA2;
pub const UNSUBACK: u8 = 0xB0;
pub const PINGREQ: u8 = 0xC0;
pub const PINGRESP: u8 = 0xD0;
pub const DISCONNECT: u8 = 0xE0;
pub const DUP: u8 = 0x08;

/// A Mosquitto bridge sets this bit in the protocol level.
const BRIDGE: u8 = 0x80;

pub enum Packet<'a> {
    /// The packet id is 0 at QoS 0.
    Publish(Message<'a>, u16),
    /// This is a PUBACK, PUBREC, PUBREL or PUBCOMP.
    Ack {
        kind: u8,
        id: u16,
        /// A failure has its reason code and its properties here.
        failure: Option<(u8, Properties<'a>)>,
    },
    Subscribe {
        id: u16,
        subscription_id: Option<u32>,
        filters: Vec<(&'a str, FilterOptions)>,
    },
    Unsubscribe {
        id: u16,
        filters: Vec<&'a str>,
    },
    Ping,
    Disconnect {
        wants_will: bool,
        session_expiry: Option<u32>,
    },
}

/// A publish or a will.
pub struct Message<'a> {
    pub topic: &'a str,
    pub qos: QoS,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub body: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct FilterOptions {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retained_if_new: bool,
    pub retained_if_known: bool,
}

pub struct Connect<'a> {
    pub is_clean: bool,
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub client: &'a str,
    pub will: Option<Message<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

/// Returns the first byte, the length of the fixed header and that of the rest, once they have all come.
pub fn header(input: &[u8]) -> Checked<Option<(u8, usize, usize)>> {
    let Some((&first, rest)) = input.split_first() else { return Ok(None) };
    let reader = &mut Reader(rest);
    Ok(reader.partial_varint()?.map(|length| (first, input.len() - reader.0.len(), length as usize)))
}

fn qos(bits: u8) -> Checked<QoS> {
    QoS::from_bits(bits & 3).ok_or_else(|| ProtocolError::malformed("the QoS is 3"))
}

fn properties_of<'a>(reader: &mut Reader<'a>, version: Version, allowed: Allowed) -> Checked<Properties<'a>> {
    if version == Version::V5 { Properties::read(reader, allowed) } else { Ok(Properties::default()) }
}

/// Reads the start of a CONNECT: the version, and whether the client is a bridge.
pub fn version(reader: &mut Reader) -> Checked<(Version, bool)> {
    let name = reader.binary()?;
    let level = reader.u8()?;
    let version = match (name, level & !BRIDGE) {
        (b"MQIsdp", 3) => Version::V31,
        (b"MQTT", 4) => Version::V311,
        (b"MQTT", 5) if level == 5 => Version::V5,
        (b"MQIsdp" | b"MQTT", _) => {
            return Err(ProtocolError::new(code::BAD_VERSION, format!("protocol level {level} is unknown")));
        }
        _ => return Err(ProtocolError::malformed("the protocol name is not MQTT")),
    };
    Ok((version, level & BRIDGE != 0))
}

/// Reads the rest of a CONNECT.
pub fn connect<'a>(reader: &mut Reader<'a>, version: Version) -> Checked<Connect<'a>> {
    let flags = reader.u8()?;
    let [is_reserved, is_clean, has_will, _, _, retain, has_password, has_user] =
        std::array::from_fn(|bit| flags >> bit & 1 == 1);
    let will_qos = qos(flags >> 3)?;
    if version > Version::V31 {
        require(!is_reserved, || ProtocolError::malformed("the reserved connect flag is set"))?;
        require(has_will || flags & 0x38 == 0, || ProtocolError::malformed("there are will flags but no will"))?;
    }
    require(has_user || !has_password || version == Version::V5, || {
        ProtocolError::malformed("there is a password but no user")
    })?;
    let keep_alive = reader.u16()?;
    let properties = properties_of(reader, version, properties::IN_CONNECT)?;
    let client = reader.string()?;
    let read_will = || -> Checked<_> {
        let properties = properties_of(reader, version, properties::IN_WILL)?;
        Ok(Message { topic: reader.string()?, qos: will_qos, retain, properties, body: reader.binary()? })
    };
    let will = has_will.then(read_will).transpose()?;
    // MQTT 3.1 lets the packet end although the flags promise more.
    let is_there = |reader: &Reader, flag: bool| flag && (version > Version::V31 || !reader.is_empty());
    let user = is_there(reader, has_user).then(|| reader.string()).transpose()?;
    let password = is_there(reader, has_password).then(|| reader.binary()).transpose()?;
    reader.finish()?;
    Ok(Connect { is_clean, keep_alive, properties, client, will, user, password })
}

/// Reads any packet after the CONNECT.
#[inline(always)]
pub fn parse(first: u8, body: &[u8], version: Version) -> Checked<Packet<'_>> {
    let reader = &mut Reader(body);
    if first & 0xF0 == PUBLISH {
        let qos = qos(first >> 1)?;
        require(qos > QoS::AtMostOnce || first & DUP == 0, || ProtocolError::malformed("DUP is set at QoS 0"))?;
        let topic = reader.string()?;
        let id = if qos > QoS::AtMostOnce { reader.packet_id()? } else { 0 };
        let properties = properties_of(reader, version, properties::IN_PUBLISH)?;
        return Ok(Packet::Publish(Message { topic, qos, retain: first & 1 == 1, properties, body: reader.0 }, id));
    }
    let packet = match if version == Version::V31 { first & !DUP } else { first } {
        kind @ (PUBACK | PUBREC | PUBREL | PUBCOMP) => {
            let id = reader.packet_id()?;
            let known: &[u8] = match kind {
                PUBACK | PUBREC => &[0, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99],
                _ => &[0, 0x92],
            };
            let (code, properties) = reason(reader, version, known, properties::IN_ACK)?;
            Packet::Ack { kind, id, failure: (code >= code::UNSPECIFIED).then_some((code, properties)) }
        }
        SUBSCRIBE => {
            let id = reader.packet_id()?;
            let properties = properties_of(reader, version, properties::IN_SUBSCRIBE)?;
            let filters = filters(reader, |reader| Ok((reader.string()?, filter_options(reader.u8()?, version)?)))?;
            Packet::Subscribe { id, subscription_id: properties.number(properties::SUBSCRIPTION_ID), filters }
        }
        UNSUBSCRIBE => {
            let id = reader.packet_id()?;
            let _ = properties_of(reader, version, properties::IN_UNSUBSCRIBE)?;
            Packet::Unsubscribe { id, filters: filters(reader, Reader::string)? }
        }
        PINGREQ => Packet::Ping,
        DISCONNECT => {
            let known = [0, 4, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99];
            let (reason, properties) = reason(reader, version, &known, properties::IN_DISCONNECT)?;
            Packet::Disconnect {
                wants_will: reason != 0,
                session_expiry: properties.number(properties::SESSION_EXPIRY),
            }
        }
        CONNECT => return Err(ProtocolError::protocol("there is a second CONNECT")),
        CONNACK | SUBACK | UNSUBACK | PINGRESP => {
            return Err(ProtocolError::protocol("only a server sends this packet"));
        }
        0xF0 => return Err(ProtocolError::protocol("there is an AUTH packet but no authentication method")),
        _ => return Err(ProtocolError::new(code::MALFORMED, format!("no packet starts with {first:#04x}"))),
    };
    reader.finish()?;
    Ok(packet)
}

/// Reads the reason code and the properties, each of which may be left out.
#[inline]
fn reason<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    known: &[u8],
    allowed: Allowed,
) -> Checked<(u8, Properties<'a>)> {
    if version < Version::V5 || reader.is_empty() {
        return Ok((code::SUCCESS, Properties::default()));
    }
    let reason = reader.u8()?;
    let properties = if reader.is_empty() { Properties::default() } else { Properties::read(reader, allowed)? };
    reader.finish()?;
    require(known.contains(&reason), || ProtocolError::protocol("the reason code does not belong in this packet"))?;
    Ok((reason, properties))
}

fn filters<'a, T>(reader: &mut Reader<'a>, mut one: impl FnMut(&mut Reader<'a>) -> Checked<T>) -> Checked<Vec<T>> {
    /// No client sends nearly this many at once. The limit keeps one packet from becoming millions of commands.
    const MAX_FILTERS: usize = 65_536;
    require(!reader.is_empty(), || ProtocolError::protocol("the packet has no topic filter"))?;
    let mut filters = Vec::new();
    while !reader.is_empty() {
        require(filters.len() < MAX_FILTERS, || {
            ProtocolError::new(code::TOO_LARGE, format!("the packet has more than {MAX_FILTERS} filters"))
        })?;
        filters.push(one(reader)?);
    }
    Ok(filters)
}

fn filter_options(bits: u8, version: Version) -> Checked<FilterOptions> {
    let reserved = if version == Version::V5 { 0xC0 } else { 0xFC };
    require(bits & reserved == 0, || ProtocolError::malformed("a reserved bit of the subscription options is set"))?;
    let retain_handling = bits >> 4;
    require(retain_handling < 3, || ProtocolError::protocol("retain handling is 3"))?;
    Ok(FilterOptions {
        qos: QoS::from_bits(bits & 3).ok_or_else(|| ProtocolError::protocol("the QoS is 3"))?,
        no_local: bits & 4 != 0,
        retain_as_published: bits & 8 != 0,
        retained_if_new: retain_handling < 2,
        retained_if_known: retain_handling == 0,
    })
}
