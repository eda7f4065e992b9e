//! Between ActiveMQ's destinations and the broker's addresses.

use std::borrow::Cow;

use lanemq_core::{Address, Name, Source, Spelling, TEMPORARY_PREFIX};
use smol_str::format_smolstr;

use crate::codec::ids::Destination;
use crate::codec::{Writer, kind};
use crate::error::{Checked, Error};

/// A composite destination may have so many parts.
const MAX_PARTS: usize = 64;
/// A part of a composite destination may have a kind of its own.
const PREFIXES: [(&str, u8); 4] = [
    ("queue://", kind::QUEUE),
    ("topic://", kind::TOPIC),
    ("temp-queue://", kind::TEMP_QUEUE),
    ("temp-topic://", kind::TEMP_TOPIC),
];
/// The client would take these characters of a name for the start of options, and for the end of a part.
const ESCAPES: [(&str, &str); 2] = [("?", "%3F"), (",", "%2C")];

fn unescaped(name: &str) -> Cow<'_, str> {
    if !name.contains('%') {
        return name.into();
    }
    ESCAPES.iter().fold(name.to_string(), |name, (plain, escape)| name.replace(escape, plain)).into()
}

fn address_of(kind: u8, name: &str) -> Checked<Address> {
    let name = &*unescaped(name);
    Ok(match kind {
        kind::QUEUE => Address::parse(name)?,
        kind::TOPIC => Spelling::topic_to_send_to(name)?,
        kind::TEMP_QUEUE => Address::queue(&format_smolstr!("{TEMPORARY_PREFIX}{name}"))?,
        _ => Address::topic(&format_smolstr!("{TEMPORARY_PREFIX}{name}"))?,
    })
}

/// Returns each part of a destination once.
pub fn addresses(destination: Destination) -> Checked<Vec<Address>> {
    let mut addresses = Vec::new();
    for (index, part) in destination.name.decode().split(',').map(str::trim).enumerate() {
        if index == MAX_PARTS {
            return Err(Error::Misuse("a composite destination may have at most 64 parts"));
        }
        let with_kind = PREFIXES.iter().find_map(|(prefix, kind)| Some((*kind, part.strip_prefix(prefix)?)));
        let (kind, name) = with_kind.unwrap_or((destination.kind, part));
        let address = address_of(kind, name)?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

pub fn one_address(destination: Destination) -> Checked<Address> {
    let [address] = addresses(destination)?.try_into().map_err(|_| COMPOSITE)?;
    Ok(address)
}

const COMPOSITE: Error = Error::Unsupported("composite destinations for anything but sending");

/// Also returns the spelling in which the consumer will see topics.
pub fn source(destination: Destination) -> Checked<(Source, Spelling)> {
    let name = destination.name.decode();
    if name.contains(',') {
        return Err(COMPOSITE);
    }
    if destination.kind == kind::TOPIC {
        let spelling = Spelling::of(&name);
        return Ok((Source::parse_mqtt(&spelling.read(&unescaped(&name)))?, spelling));
    }
    if destination.kind == kind::QUEUE {
        let source = Source::parse(&unescaped(&name))?;
        source.check_is_plain_for_activemq().map_err(Error::Unsupported)?;
        return Ok((source, Spelling::Slashes));
    }
    Ok(match address_of(destination.kind, &name)? {
        Address::Queue(name) => (Source::Queue(name), Spelling::Dots),
        Address::Topic(name) => (Source::Topic(name), Spelling::Dots),
    })
}

/// An address as the client names it.
pub struct Named {
    kind: u8,
    name: Name,
}

impl Named {
    pub fn new(address: &Address, spelling: Spelling) -> Self {
        let (kind, mut name) = match (address, address.name().strip_prefix(TEMPORARY_PREFIX)) {
            (Address::Queue(_), Some(name)) => (kind::TEMP_QUEUE, name.into()),
            (Address::Topic(_), Some(name)) => (kind::TEMP_TOPIC, name.into()),
            (Address::Queue(name), None) => (kind::QUEUE, name.clone()),
            (Address::Topic(topic), None) => (kind::TOPIC, spelling.write(topic)),
        };
        if name.contains(['?', ',']) {
            name = ESCAPES.iter().fold(name.to_string(), |name, (plain, escape)| name.replace(plain, escape)).into();
        }
        // The client trims a name, and drops its connection if nothing is left.
        if name.bytes().all(|byte| byte <= b' ') {
            name = "%20".into();
        }
        Self { kind, name }
    }

    pub fn write(named: Option<&Self>, writer: &mut Writer) {
        match named {
            Some(named) => writer.object(named.kind).string(Some(&named.name)),
            None => writer.null(),
        };
    }
}
