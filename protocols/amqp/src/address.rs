//! What the address of a link or of a message means: topics in two spellings, composites, and a consumer's options.

use lanemq_core::{Address, AddressError, Attach, Refusal, Source, SourcePart, Spelling, composite_parts};

use crate::codec::{Checked, Error, condition};

/// `is_topic` decides what a bare name means.
fn topic_in(text: &str, is_topic: bool) -> Option<&str> {
    let is_bare =
        || !["queue://", "$queue/", "/queues/", "/exchanges/", "$share/"].iter().any(|prefix| text.starts_with(prefix));
    text.strip_prefix("topic://").or_else(|| (is_topic && is_bare()).then_some(text))
}

pub fn one(text: &str, is_topic: bool) -> Result<Address, AddressError> {
    topic_in(text, is_topic).map_or_else(|| Address::parse(text), Spelling::topic_to_send_to)
}

/// In a name with a slash a comma is an ordinary character, unless a scheme follows it.
fn is_composite(text: &str) -> bool {
    let Some((first, rest)) = text.split_once(',') else { return false };
    let rest = rest.trim_start();
    rest.starts_with("queue://")
        || rest.starts_with("topic://")
        || ![first, rest].iter().any(|part| part.replace("://", "").contains('/'))
}

/// ActiveMQ and Artemis take a consumer's options after a question mark. A sender may use the same address.
fn split_options(text: &str) -> (&str, &str) {
    let is_option = |option: &str| option.starts_with("consumer") || option.starts_with("exclusive=");
    text.split_once('?').filter(|(_, options)| options.split('&').all(is_option)).unwrap_or((text, ""))
}

fn parts(text: &str) -> Result<Vec<&str>, AddressError> {
    if is_composite(text) { Ok(composite_parts(text)?.collect()) } else { Ok(vec![text]) }
}

/// Where a link or a message sends to.
pub struct Destination {
    pub first: Address,
    pub others: Vec<Address>,
}

impl From<Address> for Destination {
    fn from(first: Address) -> Self {
        Self { first, others: Vec::new() }
    }
}

impl Destination {
    pub fn parse(text: &str, is_topic: bool) -> Result<Self, AddressError> {
        if !text.contains([',', '?']) {
            return one(text, is_topic).map(Self::from);
        }
        let mut addresses = parts(split_options(text).0)?.into_iter().map(|part| one(part, is_topic));
        Ok(Self { first: addresses.next().ok_or(AddressError::Empty)??, others: addresses.collect::<Result<_, _>>()? })
    }
}

pub fn attach_to(text: &str, is_topic: bool) -> Checked<(Attach, Vec<SourcePart>)> {
    let (names, options) = split_options(text);
    let source = |part| match topic_in(part, is_topic) {
        Some(filter) => Spelling::topics_to_receive(filter),
        None if part.starts_with("Consumer.") || part.contains("::") => Ok((Source::parse(part)?, Spelling::of(part))),
        None => Ok((Source::parse(part)?, Spelling::Slashes)),
    };
    let (mut attach, parts) =
        SourcePart::attach_to_all(parts(names)?.into_iter().map(source).collect::<Result<_, _>>()?)?;
    for option in options.split('&').filter(|option| !option.is_empty()) {
        apply_option(&mut attach, option)?;
    }
    Ok((attach, parts))
}

fn apply_option(attach: &mut Attach, option: &str) -> Checked<()> {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    let invalid = |kind| Error::new(condition::INVALID_FIELD, format!("the option {name} must be {kind}"));
    let flag = || value.to_ascii_lowercase().parse().map_err(|_| invalid("true or false"));
    match name {
        "consumer.exclusive" | "exclusive" => attach.rank.is_exclusive = flag()?,
        "consumer.priority" | "consumer-priority" => {
            attach.rank.priority = value.parse().map_err(|_| invalid("a whole number"))?
        }
        "consumer.prefetchSize" => {
            attach.prefetch = value.parse().ok().filter(|&size| size > 0).ok_or_else(|| invalid("a number above 0"))?;
        }
        // It only says which of ActiveMQ's threads delivers.
        "consumer.dispatchAsync" => {}
        _ => {
            let known = "options in an address but consumer.exclusive, consumer.priority and consumer.prefetchSize";
            return Err(Refusal::Unsupported(known).into());
        }
    }
    Ok(())
}

/// Writes an address that [`Destination::parse`] reads back as itself.
pub fn for_reply(address: &Address) -> String {
    match address {
        Address::Topic(topic) => format!("topic://{}", Spelling::Slashes.write_for_reply(topic)),
        Address::Queue(name) if name.contains([',', '?']) => {
            format!("/queues/{}", percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC))
        }
        Address::Queue(_) | Address::Exchange(_) => address.to_string(),
    }
}
