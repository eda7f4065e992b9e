//! The only way in which durable state changes. A record carries its own ids, times and resolved
//! routes, so applying it needs neither the configuration nor a clock.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{AccountKind, ClientKey, LastConnection, NodeId, Principal, Roles, StoredAccount};
use super::{BindingId, ExchangeId, ExchangeTerms, QueueTerms, StoredBinding};
use super::{BrokerId, Change, Envelope, Name, PreparedBranch, Priority, QoS, Remark, Span, Time, WallOffset};

/// Numbers a message in one queue. A number is never used again, in any queue or after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seq(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u64);

impl QueueId {
    /// No queue has this id. Its dedup ids are the fingerprints of committed branches.
    pub(crate) const OF_BRANCHES: Self = Self(0);
}

/// These are the MQTT subscription identifiers that go with one delivery.
pub type SubscriptionIds = Option<Arc<Vec<u32>>>;

/// Records that are committed together or not at all.
#[derive(Debug, Default)]
pub struct Batch {
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// Within and across batches these come in rising order of `seq`.
    Enqueue(Placement, Enqueued),
    Remove(Seq),
    /// Sets [`Placement::is_dispatchable`].
    Dispatchable(Seq),
    Number(LaneNumber),
    Seen(SeenId),
    Put(Box<Fact>),
    /// Only the fields that identify the fact matter.
    Delete(Box<Fact>),
}

/// Holds all that dispatch needs to know of one message in one queue, so that it need not read the message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub seq: Seq,
    pub queue: QueueId,
    pub group: Option<Name>,
    /// This is the number in the lane. In an MQTT session it fixes the packet id.
    pub number: u64,
    pub priority: Priority,
    pub size: u32,
    pub expires_at: Time,
    /// Zero unless the message waits outside its lane for this time.
    pub due_at: Time,
    pub closes_group: bool,
    /// A replayed dead letter first had this `seq`, which says where it stands in its lane.
    pub returns_to: Option<Seq>,
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: SubscriptionIds,
    /// It may be delivered with no further record, so after a crash it counts as a repeat.
    pub is_dispatchable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Enqueued {
    Envelope(Arc<Envelope>),
    /// This is the envelope of an earlier message, so that a move need not wait for a read.
    Copy(Seq, Change),
}

/// Keeps the last number given in a lane, for when no stored message shows it. Zero forgets the lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneNumber {
    pub queue: QueueId,
    /// This is the group's [`lane_key`](super::lane_key). Format 1 has the whole name.
    pub group: Name,
    pub number: u64,
    /// A stored message with a higher `seq` overrides this record.
    pub as_of: Seq,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenId {
    pub queue: QueueId,
    pub id: Name,
    pub until: Time,
}

/// Facts are all durable state other than messages. They are restored in the order of these variants.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// No `Seq` or `QueueId` above this one has been used.
    Reserved(Seq),
    /// The last run ended in good order, with every delivery settled or recorded.
    Stopped,
    WallOffset(WallOffset),
    /// The API was given this user or role.
    Account(AccountKind, Name, StoredAccount),
    BrokerId(BrokerId),
    /// Another broker has made a session for the bridge with this client id. After a line feed, it has this filter.
    RemoteSession(Name),
    /// The API was given these settings for the subscription or share of this name, which need not exist.
    SubscriptionSettings(Name, Name),
    Exchange(ExchangeId, Name, ExchangeTerms),
    /// The leader has clients of the node with this name, so the next leader waits for it.
    Node(NodeId, Name),
    Queue(QueueId, QueueKind),
    /// The queue is not durable, and has a record only to outlast a failover. It may be exclusive to a client.
    Transient(QueueId, Option<ClientKey>),
    /// A client has declared the queue with these.
    Terms(QueueId, QueueTerms),
    /// The API was given these topics and settings for the queue.
    Declared(QueueId, Name),
    Paused(QueueId),
    Session(QueueId, SessionFacts),
    Subscription(QueueId, Name, SubscriptionOptions),
    Binding(BindingId, StoredBinding),
    /// An MQTT QoS 2 handshake is half done. The `Seq` keeps the receipts in order.
    Receipt(QueueId, Direction, u16, Seq),
    /// Until they are all stored or settled. After a restart the rest are sent again.
    RetainedScan(QueueId, RetainedScan),
    Retained(Arc<Envelope>),
    /// This message has been taken, and has yet to reach some of its very many subscribers.
    FanOut(Arc<Envelope>),
    /// The queues with a lower id have it.
    FannedOutBelow(QueueId),
    /// So has this one, or it has subscribed too late.
    FannedOutTo(QueueId),
    Attempts(Seq, Attempts),
    /// This lane waits for an operator, because of these dead letters.
    Parked(QueueId, Name, Vec<ParkedBy>),
    Branch(Name, PreparedBranch),
    /// This says how far a client's commands have come, as the link between nodes encodes it.
    Progress(ClientKey, Bytes),
    /// The last leader has left this to the next, which removes it at once.
    Handover(Bytes),
}

/// Reserves a place in a session for one subscription's retained messages, when they are too many to send at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RetainedScan {
    pub filter: Name,
    /// The client has settled those of all earlier topics.
    pub from: Name,
    /// It has `count` numbers of each kind, from these on.
    pub first_seq: Seq,
    pub first_number: u64,
    pub count: u64,
}

/// Stands for a dead letter that has parked its lane.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParkedBy {
    /// This is where it went, whatever the settings say by now.
    pub queue: Name,
    pub seq: Seq,
    pub returns_to: Seq,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum QueueKind {
    Named(Name),
    Temporary(Name),
    Share {
        name: Name,
        filter: Name,
    },
    /// This AMQP subscription is durable or shared, or both.
    Subscription(SubscriptionName),
    /// It holds the messages of the MQTT session with this client id.
    Session(Name),
    /// This topic subscription ends with its one consumer.
    Private,
}

impl QueueKind {
    /// Format 1 let a plain queue have a subscription's name. Such a queue is kept until it is empty.
    pub(crate) fn has_reserved_name(&self) -> bool {
        matches!(self, Self::Named(name) if super::names_subscription(name))
    }

    /// Returns what users call it.
    pub(crate) fn name(&self) -> Name {
        match self {
            Self::Named(name) | Self::Temporary(name) => name.clone(),
            Self::Share { name, filter } => format_smolstr!("$share/{name}/{filter}"),
            Self::Subscription(SubscriptionName { scope: None, name, .. }) => format_smolstr!("$subscription/{name}"),
            Self::Subscription(SubscriptionName { scope: Some(scope), name, .. }) => {
                format_smolstr!("$subscription/{scope}/{name}")
            }
            Self::Session(client) => format_smolstr!("session {client}"),
            Self::Private => Name::new_static("topic subscription"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubscriptionName {
    /// The scope is the container id, or `None` for a global subscription.
    pub scope: Option<Name>,
    pub name: Name,
    pub durable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionOptions {
    pub qos: QoS,
    /// Leaves out what this client id sent over the subscriber's own protocol.
    pub no_local: Option<Name>,
    pub retain_as_published: bool,
    pub id: Option<u32>,
    pub selector: Option<Name>,
    /// A shared AMQP subscription has lanes and several consumers.
    pub shared: bool,
    /// This is who made a subscription outside any session. Nobody else may use or delete one that is not shared.
    pub principal: Option<Box<Principal>>,
}

impl SubscriptionOptions {
    pub fn maker(&self) -> Principal {
        self.principal.as_deref().cloned().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionFacts {
    pub user: Option<Name>,
    pub roles: Roles,
    pub last_connection: Option<LastConnection>,
    pub expiry: Span,
    /// This is the most messages that the client could have had in flight.
    pub window: u32,
    /// This is `None` while the client is connected.
    pub offline_since: Option<Time>,
    pub will: Option<Will>,
    /// The client may have seen the messages up to this one.
    pub seen_up_to: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Will {
    pub envelope: Arc<Envelope>,
    pub delay: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// The message is stored, and PUBREL has not come.
    Inbound,
    /// The client has the message, and PUBCOMP has not come.
    Outbound,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    /// This is what receivers are shown.
    pub delivery_count: u32,
    /// This is what counts toward `max_deliveries`.
    pub failures: u32,
    /// These are the failures that were a lost consumer.
    pub losses: u32,
    pub retry_at: Time,
    /// It was rolled back together with others, and so is tried alone from now on.
    pub is_isolated: bool,
    pub remark: Option<Arc<Remark>>,
}
