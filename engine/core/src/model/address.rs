//! The names that users give to queues, topics and shared subscriptions.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{MAX_SHORT_NAME_BYTES, Name, TOPIC_EXCHANGE, key_of_topic, topic_of_key};

const EXCHANGE_PREFIX: &str = "/exchanges/";
const ESCAPED_IN_PATHS: &AsciiSet = &CONTROLS.add(b'/').add(b'%').add(b'?').add(b',').add(b' ');

/// Temporary queues and topics live under this prefix, where nothing is created on first use.
pub const TEMPORARY_PREFIX: &str = "$temp/";
pub const MAX_TEMPORARY_NAME_BYTES: usize = 256;

/// Tells whether this is the name under which operators see a share or a subscription.
pub fn names_subscription(name: &str) -> bool {
    name.starts_with("$share/") || name.starts_with("$subscription/")
}

/// Names become store keys, which cannot pass 64 KiB.
const MAX_NAME_BYTES: usize = 32 * 1024;
/// Matching recurses once per level.
const MAX_LEVELS: usize = 256;

/// Says where a message is sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Address {
    Queue(Name),
    Topic(Name),
    Exchange(ExchangeKey),
}

/// Holds an exchange and a routing key in one name, with a slash between them, so that an address stays small.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExchangeKey {
    joined: Name,
    exchange_bytes: u8,
}

impl ExchangeKey {
    pub fn new(exchange: &str, key: &str) -> Result<Self, AddressError> {
        let exchange_bytes = exchange.len().try_into().ok().filter(|_| key.len() <= MAX_SHORT_NAME_BYTES);
        Ok(Self {
            joined: format_smolstr!("{exchange}/{key}"),
            exchange_bytes: exchange_bytes.ok_or(AddressError::LongKey)?,
        })
    }

    pub fn exchange(&self) -> &str {
        &self.joined[..self.exchange_bytes.into()]
    }

    pub fn key(&self) -> &str {
        &self.joined[usize::from(self.exchange_bytes) + 1..]
    }
}

/// Says where a consumer takes messages from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Queue(Name),
    Topic(Name),
    Share { name: Name, filter: Name },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum AddressError {
    #[error("the name is empty")]
    Empty,
    #[error("the name is longer than {MAX_NAME_BYTES} bytes")]
    TooLong,
    #[error("the topic has more than {MAX_LEVELS} levels")]
    TooDeep,
    #[error("the name contains a NUL character")]
    Nul,
    #[error("a message cannot be sent to a topic that contains + or #")]
    Wildcard,
    #[error("+ must be a whole level, and # the whole last level, as must > among dots")]
    MisplacedWildcard,
    #[error("$queue/ names one queue, with no + or #; to share a filter, write $share/NAME/FILTER")]
    WildcardQueue,
    #[error("a shared subscription is written $share/NAME/FILTER, with no + or # in NAME")]
    Share,
    #[error("a shared subscription only receives: send to its topic instead")]
    SendToShare,
    #[error("names under $share/ and $subscription/ belong to subscriptions: use the topic, or another name")]
    Reserved,
    #[error("a message cannot be sent to a topic with the wildcard * or >")]
    DottedWildcard,
    #[error(
        "a client's own name for a temporary destination is at most {MAX_TEMPORARY_NAME_BYTES} bytes, and no number"
    )]
    TemporaryName,
    #[error("a composite destination may have at most {} parts", super::MAX_COMPOSITE_PARTS)]
    TooManyParts,
    #[error("an exchange's name and a routing key have at most {MAX_SHORT_NAME_BYTES} bytes each")]
    LongKey,
    #[error("an exchange only takes messages: receive from a queue that is bound to it")]
    ReceiveFromExchange,
    #[error("the name after /queues/ or /exchanges/ is not percent-encoded UTF-8")]
    Encoding,
}

impl Address {
    /// Reads any spelling; a bare name is a queue.
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        match text.strip_prefix("topic://") {
            Some(topic) => Self::topic(topic),
            None if text.starts_with("$share/") => Err(AddressError::SendToShare),
            None if let Some(path) = text.strip_prefix(EXCHANGE_PREFIX) => {
                let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
                let decoded = |text| percent_decode_str(text).decode_utf8().map_err(|_| AddressError::Encoding);
                let (exchange, key) = (decoded(exchange)?, decoded(key)?);
                if exchange.is_empty() { Self::queue(&key) } else { Self::of_exchange(&exchange, &key) }
            }
            None => queue_name(text).map(Self::Queue),
        }
    }

    /// The default exchange names a queue by the key, and `amq.topic` names a topic.
    pub fn of_exchange(exchange: &str, key: &str) -> Result<Self, AddressError> {
        match exchange {
            "" => Ok(Self::Queue(key.into())),
            TOPIC_EXCHANGE => Self::topic(&topic_of_key(key)),
            _ => ExchangeKey::new(exchange, key).map(Self::Exchange),
        }
    }

    /// Returns the exchange and the routing key that lead to this address.
    pub fn exchange_and_key(&self) -> (&str, Name) {
        match self {
            Self::Queue(name) => ("", name.clone()),
            Self::Topic(topic) => (TOPIC_EXCHANGE, key_of_topic(topic)),
            Self::Exchange(route) => (route.exchange(), route.key().into()),
        }
    }

    /// Reads an MQTT topic name, where only `$queue/` means a queue.
    pub fn parse_mqtt(text: &str) -> Result<Self, AddressError> {
        match text.strip_prefix("$queue/") {
            Some(name) => mqtt_queue_name(name).map(Self::Queue),
            None => Self::topic(text),
        }
    }

    pub fn queue(name: &str) -> Result<Self, AddressError> {
        checked_name(name).map(Self::Queue)
    }

    pub fn topic(topic: &str) -> Result<Self, AddressError> {
        if topic.bytes().any(|byte| matches!(byte, b'+' | b'#')) {
            return Err(AddressError::Wildcard);
        }
        checked_topic(topic).map(Self::Topic)
    }

    pub fn name(&self) -> &Name {
        match self {
            Self::Queue(name) | Self::Topic(name) | Self::Exchange(ExchangeKey { joined: name, .. }) => name,
        }
    }
}

/// Writes the shortest spelling that [`Address::parse`] reads back as the same address.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(topic) => write!(f, "topic://{topic}"),
            Self::Exchange(route) => {
                let encoded = |text| utf8_percent_encode(text, ESCAPED_IN_PATHS);
                write!(f, "{EXCHANGE_PREFIX}{}/{}", encoded(route.exchange()), encoded(route.key()))
            }
            Self::Queue(name) if Self::parse(name).as_ref() == Ok(self) => f.write_str(name),
            Self::Queue(name) => write!(f, "queue://{name}"),
        }
    }
}

impl Source {
    /// Reads any spelling; a bare name is a queue.
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        match text.strip_prefix("topic://") {
            Some(filter) => Self::parse_mqtt(filter),
            None if text.starts_with("$share/") => Self::parse_mqtt(text),
            None if text.starts_with(EXCHANGE_PREFIX) => Err(AddressError::ReceiveFromExchange),
            None => queue_name(text).map(Self::Queue),
        }
    }

    /// Reads an MQTT topic filter, where only `$queue/` means a queue.
    pub fn parse_mqtt(text: &str) -> Result<Self, AddressError> {
        if let Some(name) = text.strip_prefix("$queue/") {
            return mqtt_queue_name(name).map(Self::Queue);
        }
        let Some(share) = text.strip_prefix("$share/") else {
            return checked_filter(text).map(Self::Topic);
        };
        checked_name(text)?;
        match share.split_once('/') {
            Some((name, filter)) if !name.is_empty() && !filter.is_empty() && !name.contains(['+', '#']) => {
                Ok(Self::Share { name: name.into(), filter: checked_filter(filter)? })
            }
            _ => Err(AddressError::Share),
        }
    }
}

fn mqtt_queue_name(name: &str) -> Result<Name, AddressError> {
    if name.contains(['+', '#']) { Err(AddressError::WildcardQueue) } else { checked_name(name) }
}

fn queue_name(text: &str) -> Result<Name, AddressError> {
    if let Some(encoded) = text.strip_prefix("/queues/") {
        let decoded = percent_decode_str(encoded).decode_utf8();
        return checked_name(&decoded.map_err(|_| AddressError::Encoding)?);
    }
    checked_name(text.strip_prefix("queue://").or(text.strip_prefix("$queue/")).unwrap_or(text))
}

fn checked_name(name: &str) -> Result<Name, AddressError> {
    match name.len() {
        0 => Err(AddressError::Empty),
        length if length > MAX_NAME_BYTES => Err(AddressError::TooLong),
        _ if name.as_bytes().contains(&0) => Err(AddressError::Nul),
        _ => Ok(name.into()),
    }
}

fn checked_topic(topic: &str) -> Result<Name, AddressError> {
    if topic.len() >= MAX_LEVELS && topic.split('/').count() > MAX_LEVELS {
        return Err(AddressError::TooDeep);
    }
    checked_name(topic)
}

pub(crate) fn checked_filter(filter: &str) -> Result<Name, AddressError> {
    let mut levels = filter.split('/').peekable();
    while let Some(level) = levels.next() {
        let is_wildcard = level == "+" || (level == "#" && levels.peek().is_none());
        if !is_wildcard && level.contains(['+', '#']) {
            return Err(AddressError::MisplacedWildcard);
        }
    }
    checked_topic(filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_queue_is_the_same_queue() {
        for text in ["a b", "queue://a b", "$queue/a b", "/queues/a%20b"] {
            assert_eq!(Address::parse(text), Ok(Address::Queue("a b".into())));
            assert_eq!(Source::parse(text), Ok(Source::Queue("a b".into())));
        }
    }

    #[test]
    fn a_printed_address_reads_back() {
        for address in [Address::Queue("topic://x".into()), Address::Queue("q".into()), Address::Topic("a/b".into())] {
            assert_eq!(Address::parse(&address.to_string()), Ok(address));
        }
    }

    #[test]
    fn bad_names_say_why() {
        assert_eq!(Address::parse("topic://a/+"), Err(AddressError::Wildcard));
        assert_eq!(Source::parse_mqtt("a/#/b"), Err(AddressError::MisplacedWildcard));
        assert_eq!(Source::parse_mqtt("a+"), Err(AddressError::MisplacedWildcard));
        assert_eq!(Source::parse("$share/workers"), Err(AddressError::Share));
        assert_eq!(Address::parse_mqtt(&"/".repeat(MAX_LEVELS)), Err(AddressError::TooDeep));
    }
}
