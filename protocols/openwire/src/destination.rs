//! Between ActiveMQ's destinations and the broker's addresses.

use std::borrow::Cow;

use lanemq_core::{Address, Name, Source, Spelling, TEMPORARY_PREFIX, composite_parts};
use smol_str::format_smolstr;

use crate::codec::ids::Destination;
use crate::codec::{Writer, kind};
use crate::error::{Checked, Error};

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

/// Also returns the spelling in which the consumer will see topics.
fn source_of(kind: u8, name: &str) -> Checked<(Source, Spelling)> {
    if kind == kind::TOPIC {
        return Ok(Spelling::topics_to_receive(&unescaped(name))?);
    }
    if kind == kind::QUEUE {
        let source = Source::parse(&unescaped(name))?;
        source.check_has_no_queue_wildcard()?;
        return Ok((source, Spelling::Slashes));
    }
    Ok(match address_of(kind, name)? {
        Address::Queue(name) => (Source::Queue(name), Spelling::Dots),
        address => (Source::Topic(address.name().clone()), Spelling::Dots),
    })
}

fn read_parts<T>(destination: Destination, read: fn(u8, &str) -> Checked<T>) -> Checked<Vec<T>> {
    let name = destination.name.decode();
    let parts = composite_parts(&name)?.map(|part| {
        let with_kind = PREFIXES.iter().find_map(|(prefix, kind)| Some((*kind, part.strip_prefix(prefix)?)));
        let (kind, name) = with_kind.unwrap_or((destination.kind, part));
        read(kind, name)
    });
    parts.collect()
}

/// There is at least one.
pub fn addresses(destination: Destination) -> Checked<Vec<Address>> {
    read_parts(destination, address_of)
}

pub fn sources(destination: Destination) -> Checked<Vec<(Source, Spelling)>> {
    read_parts(destination, source_of)
}

pub fn one_address(destination: Destination) -> Checked<Address> {
    let only = addresses(destination)?.try_into();
    let [address] =
        only.map_err(|_| Error::unsupported("composite destinations for anything but sending and receiving"))?;
    Ok(address)
}

/// An address as the client names it.
pub struct Named {
    kind: u8,
    name: Name,
}

impl Named {
    pub fn new(address: &Address, spelling: Spelling) -> Self {
        Self::spelled(address, |topic| spelling.write(topic))
    }

    pub fn for_reply(address: &Address) -> Self {
        Self::spelled(address, |topic| Spelling::Dots.write_for_reply(topic))
    }

    fn spelled(address: &Address, spell: impl FnOnce(&Name) -> Name) -> Self {
        let (kind, mut name) = match (address, address.name().strip_prefix(TEMPORARY_PREFIX)) {
            (Address::Exchange(_), _) => (kind::QUEUE, format_smolstr!("{address}")),
            (Address::Queue(_), Some(name)) => (kind::TEMP_QUEUE, name.into()),
            (Address::Topic(_), Some(name)) => (kind::TEMP_TOPIC, name.into()),
            (Address::Queue(name), None) => (kind::QUEUE, name.clone()),
            (Address::Topic(topic), None) => (kind::TOPIC, spell(topic)),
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

    #[inline(always)]
    pub fn write(named: Option<&Self>, writer: &mut Writer) {
        match named {
            Some(named) => writer.object(named.kind).string(Some(&named.name)),
            None => writer.null(),
        };
    }
}
