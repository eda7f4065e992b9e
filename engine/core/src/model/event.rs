//! What the core tells a client.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ConsumerRef;
use super::fixed_text::{self, FixedText};
use super::{
    Address, AddressError, BranchError, BranchReply, Broadcast, Checkpoint, Envelope, InvalidField, LinkId, LoginError,
    Name, NodeAdmission, QoS, Rates, Remark, Seq, Span, SubscriptionIds, SubscriptionOptions, TopologyReply,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Deliver(Delivery, Arc<Envelope>),
    /// The runtime turns this into a `Deliver` for each envelope, so no adapter sees it.
    Broadcast(Broadcast),
    /// This delivery's envelope is only on disk. The runtime reads it, so an adapter gets `Deliver` or `Gone` instead.
    Fetch(Delivery),
    /// The message was removed before it could be read, as it may be under a browser. Only its credit is left to return.
    Gone(Delivery),
    /// The link's next `count` publishes are safe.
    Confirmed {
        link: LinkId,
        count: u32,
    },
    /// The link's next publish was not taken.
    Refused(LinkId, Refusal),
    /// A publish that expects no answer was forbidden.
    Denied(Refusal),
    Attached(LinkId, Result<(), Refusal>),
    /// The link's credit is used up, which brings its count of deliveries to this.
    Drained(LinkId, u64),
    /// The core has ended this consumer.
    Detached(LinkId, Refusal),
    /// The core has ended this client, and ignores it from here on.
    Evicted(Refusal),
    Synced(LinkId),
    Committed(LinkId, Result<(), Refusal>),
    Branch(Box<Result<BranchReply, BranchError>>),
    /// A branch has been committed with these deliveries of the link, perhaps through another connection.
    Consumed(LinkId, Vec<Seq>),
    Topology(Box<Result<TopologyReply, Refusal>>),
    /// A mandatory message has reached no queue. Its confirmation, or that of its transaction, follows.
    Unroutable(LinkId, Arc<Envelope>),
    /// The client's publishes have begun to wait for space, or no longer do.
    Blocked(bool),
    /// Every answer has been given, and no other event follows.
    Finished,

    /// The runtime takes this, and no adapter sees it. It comes again when the user's rates change.
    LoggedIn(Result<Rates, LoginError>),
    Claimed(Result<(), Refusal>),
    Created(LinkId, Result<Address, Refusal>),
    Checked(LinkId, Result<(), Refusal>),
    /// These are the subscription's topic filter and options.
    Found(LinkId, Option<Box<(Name, SubscriptionOptions)>>),
    Deleted(LinkId, Result<(), Refusal>),

    SessionOpened(Result<Box<SessionState>, Refusal>),
    Subscribed(Result<(), Refusal>),
    Unsubscribed {
        existed: bool,
    },
    InboundDone(u16),
    OutboundReceived(u16),

    // The rest are for a client's node, and no adapter sees them.
    NodeAdmitted(Box<NodeAdmission>),
    Safe(Box<Checkpoint>),
    /// The consumer has got the lane of this group, at this serial. Without a serial it has lost it.
    Lane {
        link: LinkId,
        part: u8,
        group: Name,
        serial: Option<u64>,
    },
    Left,
}

impl Event {
    #[inline(always)]
    pub fn deliver(delivery: Delivery, envelope: Arc<Envelope>) -> Self {
        Self::Deliver(delivery.of(&envelope), envelope)
    }

    /// Returns the refusal if this event turns down a request.
    #[inline]
    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(_, refusal)
            | Self::Denied(refusal)
            | Self::Attached(_, Err(refusal))
            | Self::Committed(_, Err(refusal))
            | Self::Created(_, Err(refusal))
            | Self::Checked(_, Err(refusal))
            | Self::Deleted(_, Err(refusal))
            | Self::Subscribed(Err(refusal)) => Some(refusal),
            Self::Topology(result) => result.as_ref().as_ref().err(),
            _ => None,
        }
    }
}

impl Delivery {
    /// The number in the lane as JMS shows it. It starts at 1, and stays below the numbers that would close the group.
    pub fn jms_group_sequence(&self) -> u32 {
        (self.number.wrapping_sub(1) % i32::MAX as u64) as u32 + 1
    }

    /// Adds the numbers that receivers are shown.
    #[inline(always)]
    pub fn of(mut self, envelope: &Envelope) -> Self {
        let replayed_as = envelope.extras.as_ref().and_then(|extras| extras.replayed_as);
        (self.shown_seq, self.number) = replayed_as.unwrap_or((self.seq, self.number));
        self
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    pub link: LinkId,
    /// It comes from the link's origin if this is zero, and else from one of its other sources.
    pub part: u8,
    /// There is no tag if there is nothing to settle, as when browsing or at QoS 0 on an ordinary subscription.
    pub tag: Option<Tag>,
    pub seq: Seq,
    /// This is the sequence number for receivers. It differs from `seq` for a replayed dead letter.
    pub shown_seq: Seq,
    /// This is [`Placement::number`](crate::Placement::number), or zero if the message has none.
    pub number: u64,
    pub delivery_count: u32,
    /// This is what to give back with `Grant` once it is written.
    pub byte_credit: u32,
    pub is_stored: bool,
    pub first_for_owner: bool,
    pub stamp_group: bool,
    /// Its queue gives up on a message that has failed too often.
    pub has_delivery_limit: bool,
    /// Nothing waits for it to be accepted, or for any before it: its MQTT session has space and window to spare.
    pub can_settle_late: bool,
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: SubscriptionIds,
    /// This is what earlier consumers have said about it.
    pub remark: Option<Arc<Remark>>,
}

/// Names one delivery. Settling it after its consumer has ended does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    pub(crate) consumer: ConsumerRef,
    pub(crate) slot: u32,
    /// No two deliveries have the same serial.
    pub(crate) serial: u64,
}

impl Tag {
    /// A later delivery has a higher one.
    pub fn serial(self) -> u64 {
        self.serial
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionState {
    pub resumed: bool,
    pub expiry: Span,
    /// Subscriptions to queues and shares, which the adapter attaches to.
    pub shared: Vec<(Name, SubscriptionOptions)>,
    /// These are packet ids that await PUBCOMP, oldest first.
    pub outbound: Vec<u16>,
    /// These are the numbers of QoS 2 messages that the client may have, and that will be sent again.
    pub in_doubt: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("queue {0:?} is full: consume from it, or raise its limit")]
    Full(Name),
    #[error("the broker is at limits.memory: try again when consumers have caught up")]
    Memory,
    #[error("limits.memory has no room for more {0}: raise it, or try again when some have gone")]
    MemoryFor(#[serde(with = "fixed_text")] FixedText),
    #[error("free disk space is below limits.disk_free: try again when consumers have caught up")]
    Disk,
    #[error("queue {0:?} requires a group: give the message one")]
    GroupRequired(Name),
    #[error("limits.{key} is {limit}: stay below it, or raise it")]
    Limit {
        #[serde(with = "fixed_text")]
        key: FixedText,
        limit: u64,
    },
    #[error("the user's {key} is {limit}: stay below it, or raise it")]
    Quota {
        #[serde(with = "fixed_text")]
        key: FixedText,
        limit: u32,
    },
    #[error("{0:?} does not exist")]
    NotFound(Name),
    #[error("no exchange {0:?} exists")]
    NoExchange(Name),
    #[error("queue {0:?} is exclusive to another connection, or was declared with another exclusive flag")]
    Locked(Name),
    #[error("{0}")]
    Precondition(Name),
    #[error("{0:?} is in use by another consumer or connection")]
    InUse(Name),
    #[error("a shared and an unshared subscription cannot both be named {0:?}: unsubscribe first")]
    OtherKind(Name),
    #[error("not allowed: {0}")]
    Forbidden(Name),
    #[error("lanemq does not have {0}")]
    Unsupported(#[serde(with = "fixed_text")] FixedText),
    #[error("queue {0:?} has other topics, or is declared without that one")]
    OtherTopics(Name),
    #[error("bad address: {0}")]
    Address(#[from] AddressError),
    #[error(transparent)]
    Field(#[from] InvalidField),
    #[error("bad selector: {0}")]
    Selector(String),
    #[error("the consumer held deliveries and settled none within ack_timeout")]
    AckTimeout,
    #[error("a message in the transaction has gone to another consumer")]
    Stale,
    #[error("a message in the transaction would overtake an earlier one of its group, which comes again first")]
    OutOfOrder,
    #[error("another connection took over the session")]
    TakenOver,
    #[error("the queue was deleted")]
    Deleted,
    #[error("an operator has ended the connection")]
    Disconnected,
    #[error(
        "this node is not in touch with a majority of its cluster, or the leader has given up its clients: connect again"
    )]
    NoLeader,
    #[error("an operator has rolled back a transaction that held messages of this connection")]
    BranchRolledBack,
    #[error("the message has been at this broker before: the bridges form a loop")]
    Loop,
}

impl Refusal {
    /// The same message may well be taken later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Memory | Self::MemoryFor(_) | Self::Disk)
    }

    pub fn limit(key: &'static str, limit: usize) -> Self {
        Self::Limit { key, limit: limit as u64 }
    }
}
