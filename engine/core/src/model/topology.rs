//! What an AMQP 0-9-1 client declares: exchanges, queues with their arguments, and the bindings between them.

use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{AddressError, AutoGroup, LinkId, Name, Property, QueueId, QueueSettings, Refusal, Span, Sweep, WhenFull};

/// This exchange is the topic space, in its dotted spelling.
pub const TOPIC_EXCHANGE: &str = "amq.topic";
/// AMQP 0-9-1 has so many bytes for a name or a routing key.
pub const MAX_SHORT_NAME_BYTES: usize = 255;
/// Stored bindings name these by their ids, which count down from the highest. So their order never changes.
pub const BUILT_IN_EXCHANGES: [(&str, ExchangeKind); 5] = [
    (TOPIC_EXCHANGE, ExchangeKind::Topic),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];
/// This argument of a binding says how a headers exchange matches the others.
pub(crate) const MATCH_ARGUMENT: &str = "x-match";
const MAX_ARGUMENTS: usize = 64;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;
/// No binding leads into it, because a subscriber of topics needs a message that has one.
const INTO_TOPIC_SPACE: Refusal = Refusal::Unsupported("bindings or alternate exchanges that lead into amq.topic");

pub(crate) fn check_exchange_is_not_reserved(name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.starts_with("amq.") {
        return Err(Refusal::Forbidden(format_smolstr!("the exchange {name:?} is the broker's own")));
    }
    Ok(())
}

/// Returns whether one header is enough, and whether those that start with `x-` count.
pub(crate) fn header_matching(arguments: &[(Name, Property)]) -> Option<(bool, bool)> {
    let Some((_, given)) = arguments.iter().find(|(name, _)| name == MATCH_ARGUMENT) else {
        return Some((false, false));
    };
    match given.to_string().as_str() {
        "all" => Some((false, false)),
        "any" => Some((true, false)),
        "all-with-x" => Some((false, true)),
        "any-with-x" => Some((true, true)),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(pub u64);

/// It is a hash of all that makes up the binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BindingId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
}

impl ExchangeKind {
    pub const ALL: [Self; 4] = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == text)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeTerms {
    pub kind: ExchangeKind,
    pub durable: bool,
    /// It goes with its last binding.
    pub auto_delete: bool,
    /// Only other exchanges can send to it.
    pub internal: bool,
    /// This exchange gets what matches no binding.
    pub alternate: Option<Name>,
}

impl ExchangeTerms {
    /// Checks that a new exchange may have this name and these terms.
    pub fn check(&self, name: &str) -> Result<(), Refusal> {
        check_exchange_is_not_reserved(name)?;
        if name.len().max(self.alternate.as_ref().map_or(0, Name::len)) > MAX_SHORT_NAME_BYTES {
            return Err(AddressError::LongKey.into());
        }
        match self.alternate.as_deref() {
            Some(TOPIC_EXCHANGE) => Err(INTO_TOPIC_SPACE),
            Some("") => Err(Refusal::Unsupported("the default exchange as an alternate exchange")),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub destination: BindTarget<Name, Name>,
    pub key: Name,
    /// A headers exchange matches by them. Elsewhere they only tell one binding from another.
    pub arguments: Vec<(Name, Property)>,
}

impl Binding {
    /// `kind` is that of its source.
    pub fn check(&self, kind: ExchangeKind) -> Result<(), Refusal> {
        let bytes: usize = self.arguments.iter().map(|(name, value)| name.len() + value.to_string().len()).sum();
        if matches!(&self.destination, BindTarget::Exchange(name) if name == TOPIC_EXCHANGE) {
            Err(INTO_TOPIC_SPACE)
        } else if self.key.len() > MAX_SHORT_NAME_BYTES {
            Err(AddressError::LongKey.into())
        } else if self.arguments.len() > MAX_ARGUMENTS || bytes > MAX_ARGUMENT_BYTES {
            Err(Refusal::Precondition("a binding may have 64 arguments, of 16 KiB together".into()))
        } else if kind == ExchangeKind::Headers && header_matching(&self.arguments).is_none() {
            Err(Refusal::Precondition("x-match must be all, any, all-with-x or any-with-x".into()))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum BindTarget<Q, E> {
    Queue(Q),
    Exchange(E),
}

/// It names its ends by their ids, so that it does not pass to a later queue or exchange of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredBinding {
    pub source: ExchangeId,
    pub destination: BindTarget<QueueId, ExchangeId>,
    pub key: Name,
    pub arguments: Vec<(Name, Property)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    DropHead,
    RejectPublish,
    /// The refused message also goes to the dead-letter exchange.
    RejectPublishDlx,
}

/// A queue's flags and arguments, as its client gave them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueTerms {
    pub durable: bool,
    /// Only its connection may use it, and it ends with that.
    pub exclusive: bool,
    /// It goes with its last consumer.
    pub auto_delete: bool,
    pub arguments: QueueArguments,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueArguments {
    pub message_ttl: Option<Span>,
    /// The queue is deleted once it has gone unused for this long.
    pub expires: Option<Span>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Option<Overflow>,
    pub max_priority: Option<u8>,
    /// This counts the deliveries after the first.
    pub delivery_limit: Option<u32>,
    pub single_active_consumer: Option<bool>,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_routing_key: Option<Name>,
    pub auto_group: Option<AutoGroup>,
    /// A quorum queue stores every message. Nothing else sets it apart, so a declaration need not agree on this.
    pub is_quorum: bool,
}

impl QueueArguments {
    pub(crate) fn applied_to(&self, base: QueueSettings) -> QueueSettings {
        let has_length = self.max_length.is_some() || self.max_length_bytes.is_some();
        QueueSettings {
            ttl: self.message_ttl.unwrap_or(base.ttl),
            max_length: self.max_length.unwrap_or(base.max_length),
            max_length_bytes: self.max_length_bytes.unwrap_or(base.max_length_bytes),
            when_full: match self.overflow {
                Some(Overflow::RejectPublish | Overflow::RejectPublishDlx) => WhenFull::Reject,
                _ if has_length => WhenFull::DropOldest,
                _ => base.when_full,
            },
            max_priority: self.max_priority.map(|max| max.min(9)).or(base.max_priority),
            max_deliveries: self.delivery_limit.map_or(base.max_deliveries, |limit| limit.saturating_add(1)),
            single_active_consumer: self.single_active_consumer.unwrap_or(base.single_active_consumer),
            dead_letter_exchange: self.dead_letter_exchange.clone().or(base.dead_letter_exchange),
            dead_letter_routing_key: self.dead_letter_routing_key.clone().or(base.dead_letter_routing_key),
            auto_group: self.auto_group.unwrap_or(base.auto_group),
            durable: self.is_quorum || base.durable,
            ..base
        }
    }

    /// Names the first argument in which the two differ.
    pub(crate) fn first_difference(&self, other: &Self) -> Option<&'static str> {
        let differences = [
            ("x-message-ttl", self.message_ttl != other.message_ttl),
            ("x-expires", self.expires != other.expires),
            ("x-max-length", self.max_length != other.max_length),
            ("x-max-length-bytes", self.max_length_bytes != other.max_length_bytes),
            ("x-overflow", self.overflow != other.overflow),
            ("x-max-priority", self.max_priority != other.max_priority),
            ("x-delivery-limit", self.delivery_limit != other.delivery_limit),
            ("x-single-active-consumer", self.single_active_consumer != other.single_active_consumer),
            ("x-dead-letter-exchange", self.dead_letter_exchange != other.dead_letter_exchange),
            ("x-dead-letter-routing-key", self.dead_letter_routing_key != other.dead_letter_routing_key),
            ("x-auto-group", self.auto_group != other.auto_group),
        ];
        differences.into_iter().find(|(_, differs)| *differs).map(|(name, _)| name)
    }

    /// Names the first argument that is given, and that these settings do not meet. A lower limit meets it.
    pub(crate) fn first_unmet_by(&self, settings: &QueueSettings) -> Option<&'static str> {
        let wanted = self.applied_to(settings.clone());
        let differences = [
            ("x-message-ttl", wanted.ttl < settings.ttl),
            ("x-expires", self.expires.is_some()),
            ("x-max-length", wanted.max_length < settings.max_length),
            ("x-max-length-bytes", wanted.max_length_bytes < settings.max_length_bytes),
            (
                "x-overflow",
                self.overflow.is_some_and(|overflow| {
                    overflow == Overflow::RejectPublishDlx || wanted.when_full != settings.when_full
                }),
            ),
            // Without the setting, a queue has all priorities.
            ("x-max-priority", settings.max_priority.is_some() && wanted.max_priority != settings.max_priority),
            ("x-delivery-limit", wanted.max_deliveries < settings.max_deliveries),
            ("x-single-active-consumer", wanted.single_active_consumer != settings.single_active_consumer),
            ("x-dead-letter-exchange", wanted.dead_letter_exchange != settings.dead_letter_exchange),
            ("x-dead-letter-routing-key", wanted.dead_letter_routing_key != settings.dead_letter_routing_key),
            ("x-auto-group", wanted.auto_group != settings.auto_group),
        ];
        differences.into_iter().find(|(_, differs)| *differs).map(|(name, _)| name)
    }
}

/// Deleting or unbinding what does not exist is no error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopologyRequest {
    DeclareExchange(Name, ExchangeTerms),
    FindExchange(Name),
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    /// The core names a queue whose name is empty.
    DeclareQueue(Name, QueueTerms),
    FindQueue(Name),
    DeleteQueue {
        name: Name,
        if_unused: bool,
        if_empty: bool,
    },
    /// Does the next slice. The reply has the sweep to send again.
    Purge(Sweep),
    Bind(Binding),
    Unbind(Binding),
    /// The consumer gets no more and no longer counts, but can still settle what it holds.
    Cancel(LinkId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopologyReply {
    Done,
    Queue { name: Name, waiting: u64, consumers: u32 },
    Purged { sweep: Sweep, is_done: bool },
}
