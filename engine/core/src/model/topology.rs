//! What an AMQP 0-9-1 client declares: exchanges, queues with their arguments, and the bindings between them.

use super::{AutoGroup, LinkId, Name, Property, QueueId, QueueSettings, Span, Sweep, WhenFull};

/// This exchange is the topic space, in its dotted spelling.
pub const TOPIC_EXCHANGE: &str = "amq.topic";
/// AMQP 0-9-1 has so many bytes for a name or a routing key.
pub const MAX_SHORT_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(pub u64);

/// It is a hash of all that makes up the binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BindingId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub source: Name,
    pub destination: BindTarget<Name, Name>,
    pub key: Name,
    /// A headers exchange matches by them. Elsewhere they only tell one binding from another.
    pub arguments: Vec<(Name, Property)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    RejectPublish,
    /// The refused message also goes to the dead-letter exchange.
    RejectPublishDlx,
}

/// A queue's flags and arguments, as its client gave them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueTerms {
    pub durable: bool,
    /// Only its connection may use it, and it ends with that.
    pub exclusive: bool,
    /// It goes with its last consumer.
    pub auto_delete: bool,
    pub arguments: QueueArguments,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

    /// Names the first argument that is given, and that these settings do not meet.
    pub(crate) fn first_unmet_by(&self, settings: &QueueSettings) -> Option<&'static str> {
        let wanted = self.applied_to(settings.clone());
        let differences = [
            ("x-message-ttl", wanted.ttl != settings.ttl),
            ("x-expires", self.expires.is_some()),
            ("x-max-length", wanted.max_length != settings.max_length),
            ("x-max-length-bytes", wanted.max_length_bytes != settings.max_length_bytes),
            ("x-overflow", wanted.when_full != settings.when_full || self.overflow == Some(Overflow::RejectPublishDlx)),
            // Without the setting, a queue has all priorities.
            ("x-max-priority", settings.max_priority.is_some() && wanted.max_priority != settings.max_priority),
            ("x-delivery-limit", wanted.max_deliveries != settings.max_deliveries),
            ("x-single-active-consumer", wanted.single_active_consumer != settings.single_active_consumer),
            ("x-dead-letter-exchange", wanted.dead_letter_exchange != settings.dead_letter_exchange),
            ("x-dead-letter-routing-key", wanted.dead_letter_routing_key != settings.dead_letter_routing_key),
            ("x-auto-group", wanted.auto_group != settings.auto_group),
        ];
        differences.into_iter().find(|(_, differs)| *differs).map(|(name, _)| name)
    }
}

/// Deleting or unbinding what does not exist is no error.
#[derive(Debug)]
pub enum TopologyRequest {
    DeclareExchange(Name, ExchangeTerms),
    FindExchange(Name),
    DeleteExchange { name: Name, if_unused: bool },
    /// The core names a queue whose name is empty.
    DeclareQueue(Name, QueueTerms),
    FindQueue(Name),
    DeleteQueue { name: Name, if_unused: bool, if_empty: bool },
    /// Does the next slice. The reply has the sweep to send again.
    Purge(Sweep),
    Bind(Binding),
    Unbind(Binding),
    /// The consumer gets no more and no longer counts, but can still settle what it holds.
    Cancel(LinkId),
}

#[derive(Debug)]
pub enum TopologyReply {
    Done,
    Queue { name: Name, waiting: u64, consumers: u32 },
    Purged { sweep: Sweep, is_done: bool },
}
