//! What a client can ask of the core.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    BranchRequest, ConnectionTerms, Departure, Envelope, LogIn, Name, ProgressCommand, QoS, Remark, Source, Span,
    SubscriptionName, SubscriptionOptions, Tag, Time, TopologyRequest, Will,
};

/// This many bytes of deliveries may be on their way to one socket. One more message always fits.
pub const BYTE_CREDIT: i64 = 256 * 1024;

/// Stands for a client's own number for one of its consumers or streams of publishes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkId(pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Until then the client has the rights of a nameless one. A connection is answered by `LoggedIn`.
    LogIn(Box<LogIn>),
    /// The core answers with `Confirmed` or `Refused`, in order within the link.
    Publish(LinkId, Publish),
    /// The core answers with `Attached`, and delivers nothing before a `Credit`.
    Attach(LinkId, Box<Attach>),
    /// Allows `limit` deliveries, counted from the attach. A drain is answered by `Drained`.
    Credit {
        link: LinkId,
        limit: u64,
        drain: bool,
    },
    /// Gives back what deliveries used up: bytes now written, and places in the client's window.
    Grant {
        byte_credit: u32,
        window: u32,
    },
    Settle(Tag, Outcome),
    /// The consumer says this about the outcome that follows.
    Remark(Tag, Arc<Remark>),
    /// The delivery is accepted in an open transaction, so the next of its lane may follow.
    Enlist(Tag),
    /// A delivery that has no tag was too large for the client.
    CountDrop,
    /// Ends a consumer, drops held publishes and deletes a temporary node made for this link.
    Detach(LinkId, Ending),
    /// The core answers with `Synced` once all earlier commands are committed.
    Sync(LinkId),
    /// The core answers with `Committed`. A transaction that is refused is rolled back.
    Commit(LinkId, Box<Transaction>),
    /// Gives back the deliveries of a transaction, which are in the order of their outcomes.
    Rollback(Vec<Tag>),
    /// The core answers with `Branch`.
    Branch(Box<BranchRequest>),
    /// The core answers with `Topology`.
    Topology(Box<TopologyRequest>),
    /// Allows the consumers of this pool `limit` deliveries together, counted from the first. `Detach` ends a pool.
    PoolCredit {
        pool: LinkId,
        limit: u64,
    },
    /// From now on the client is sent `Blocked`.
    ReportBlocking,
    /// The broker stops: it takes no more messages from this client, and delivers none. Answered by `Finished`.
    Finish,
    /// A client that outlasts its leader ends with this, and disconnects once the core has answered with `Left`.
    Leave(Ending),
    Progress(ProgressCommand),

    /// Takes an AMQP container id, which JMS calls the client id. Answered by `Claimed`.
    Claim {
        container: Name,
        sole: bool,
    },
    /// Takes that id alone, for a client that may have lost its socket before the broker has noticed. Answered by `Claimed`.
    ClaimForConnection(Box<NamedConnection>),
    /// Gives that id up before the connection ends, so that a client which is told of the end can use it again at once.
    ReleaseClaim,
    /// Makes a queue or topic that ends with the link. Answered by `Created`.
    CreateTemporary {
        link: LinkId,
        topic: bool,
        /// This is what follows `$temp/`. Without it the core chooses a number.
        name: Option<Name>,
    },
    /// Asks whether this client may send there, and creates a queue on first use. The answer is `Checked`.
    Check(LinkId, Box<super::Address>),
    /// The core answers with `Found`.
    FindSubscription(LinkId, Box<SubscriptionName>),
    /// The core answers with `Deleted`.
    DeleteSubscription(LinkId, Box<SubscriptionName>),

    /// The core answers with `SessionOpened`.
    OpenSession(Box<OpenSession>),
    /// The core answers with `Subscribed`.
    Subscribe {
        filter: Name,
        options: Box<SubscriptionOptions>,
        retained_if_new: bool,
        retained_if_known: bool,
    },
    /// The core answers with `Unsubscribed`.
    Unsubscribe(Name),
    /// The client has sent PUBREL. The core answers with `InboundDone`.
    FinishInbound(u16),
    /// The client has sent PUBREC, which settles the delivery. The core answers with `OutboundReceived`.
    ReceiveOutbound(Tag, u16),
    /// The client has sent PUBCOMP.
    FinishOutbound(u16),
    /// A packet has come from the client.
    Heard,
    /// The adapter is about to end the connection, for this reason.
    Depart(Departure),
    /// The client leaves in good order.
    CloseSession {
        expiry: Option<Span>,
        send_will: bool,
    },
}

impl Command {
    /// Returns the messages that it brings into the broker.
    pub fn sends(&self) -> &[Arc<Envelope>] {
        match self {
            Self::Publish(_, publish) => std::slice::from_ref(&publish.envelope),
            Self::Commit(_, transaction) => &transaction.sends,
            Self::Branch(request) if let BranchRequest::AddWork(_, work) = &**request => &work.transaction.sends,
            _ => &[],
        }
    }

    /// Shows `visit` each delivery that it names.
    pub(crate) fn visit_tags(&mut self, mut visit: impl FnMut(&mut Tag)) {
        let transaction = match self {
            Self::Settle(tag, _) | Self::Remark(tag, _) | Self::Enlist(tag) | Self::ReceiveOutbound(tag, _) => {
                return visit(tag);
            }
            Self::Rollback(tags) => return tags.iter_mut().for_each(visit),
            Self::Commit(_, transaction) => &mut **transaction,
            Self::Branch(request) => match &mut **request {
                BranchRequest::AddWork(_, work) => &mut work.transaction,
                _ => return,
            },
            _ => return,
        };
        let forwarded = transaction.forwarded.iter_mut().map(|(tag, _)| tag);
        transaction.settles.iter_mut().map(|(tag, _)| tag).chain(forwarded).for_each(visit);
    }

    pub fn sends_mut(&mut self) -> &mut [Arc<Envelope>] {
        match self {
            Self::Publish(_, publish) => std::slice::from_mut(&mut publish.envelope),
            Self::Commit(_, transaction) => &mut transaction.sends,
            Self::Branch(request) => match &mut **request {
                BranchRequest::AddWork(_, work) => &mut work.transaction.sends,
                _ => &mut [],
            },
            _ => &mut [],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedConnection {
    pub container: Name,
    /// The client keeps this name when it connects again. An earlier client with the same name and user is ended.
    pub connection: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    #[serde(deserialize_with = "Envelope::deserialize_into_spare")]
    pub envelope: Arc<Envelope>,
    /// Without it there is no answer, and a message that cannot be taken is dropped and counted.
    pub confirm: bool,
    /// This is the packet id of an MQTT QoS 2 publish, which is taken once only.
    pub receipt: Option<u16>,
    /// Its link is a channel. After a lasting refusal, the channel's publishes and outcomes are ignored until it is detached.
    pub is_on_channel: bool,
}

impl Publish {
    /// Its node keeps such a publish until the core has recorded that it was handled.
    #[inline]
    pub(crate) fn is_durable_without_answer(&self) -> bool {
        !self.confirm && self.envelope.durable
    }

    pub fn confirmed(envelope: Envelope) -> Self {
        Self { envelope: Arc::new(envelope), confirm: true, receipt: None, is_on_channel: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attach {
    pub origin: Origin,
    /// The link of a composite destination receives from these too, under one credit.
    pub other_sources: Vec<Source>,
    pub rank: Rank,
    /// It creates no queue on first use.
    pub needs_queue: bool,
    /// It is refused if the queue has another consumer, and later ones are refused because of it.
    pub is_sole: bool,
    /// It asks for one message at a time, and does not count among the queue's consumers.
    pub is_polling: bool,
    /// It belongs to the channel with this link. Unless it is polling, it also needs that channel's credit.
    pub channel: Option<LinkId>,
    pub selector: Option<Name>,
    pub no_local: Option<Name>,
    pub browse: bool,
    /// A durable subscription that this creates begins with the retained messages.
    pub wants_retained: bool,
    /// It keeps a lane only while it has some of it in flight, whatever the affinity.
    pub borrows_lanes: bool,
    /// It can give one message back while it goes on with the next.
    pub can_overtake: bool,
    /// This is the most unsettled deliveries at once.
    pub prefetch: u32,
    /// The prefetch is a guess, and is raised if the consumer seems to wait for more.
    pub prefetch_grows: bool,
    /// Deliveries above QoS 0 take a place in the client's window.
    pub qos: QoS,
}

/// Says which of a queue's consumers is preferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    /// While a queue has exclusive consumers, one of them gets all and the others wait.
    pub is_exclusive: bool,
    /// A consumer gets new work only while none with a higher priority can take it.
    pub priority: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Source(Source),
    Subscription { name: SubscriptionName, filter: Name, shared: bool },
}

impl Attach {
    pub fn to(source: Source) -> Self {
        Self {
            origin: Origin::Source(source),
            other_sources: Vec::new(),
            rank: Rank::default(),
            needs_queue: false,
            is_sole: false,
            is_polling: false,
            channel: None,
            selector: None,
            no_local: None,
            browse: false,
            wants_retained: false,
            borrows_lanes: false,
            can_overtake: true,
            prefetch: u32::MAX,
            prefetch_grows: false,
            qos: QoS::AtMostOnce,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Accepted,
    /// The application never saw it, so it may come back any number of times.
    Returned,
    /// The message goes back without a failed attempt. Each consumer may do so once, and after that it counts as one.
    Released {
        was_seen: bool,
    },
    /// The message is put off until this time, which is no failed attempt.
    Deferred(Time),
    /// The attempt has failed. `until` replaces the queue's retry delay.
    Failed {
        until: Option<Time>,
    },
    Rejected,
    /// This consumer can never process it. Another may.
    Undeliverable {
        was_seen: bool,
    },
}

impl Outcome {
    pub const RELEASED: Self = Self::Released { was_seen: false };
    pub const FAILED: Self = Self::Failed { until: None };
}

/// Says how a consumer ended, which decides whether its unsettled deliveries have failed an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It closed cleanly, and the application saw nothing that is unsettled.
    Unseen,
    /// It closed cleanly, so delivery counts rise but no attempt has failed.
    Seen,
    Lost,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transaction {
    pub sends: Vec<Arc<Envelope>>,
    pub settles: Vec<(Tag, Outcome)>,
    /// These are accepted deliveries whose dedup ids some of the sends have too.
    pub forwarded: Vec<(Tag, Name)>,
    /// The client redelivers by itself, so if the commit is refused the deliveries stay with their consumers.
    pub keeps_deliveries: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSession {
    /// This is the link on which the session's own messages arrive.
    pub link: LinkId,
    pub client: Name,
    pub clean: bool,
    /// The client cannot be told of a refusal, and is disconnected. It will send again all that was
    /// not confirmed, so nothing after a refused publish may be taken.
    pub ends_on_refusal: bool,
    pub expiry: Span,
    pub will: Option<Will>,
    /// This is the most deliveries above QoS 0 that may be unfinished at once.
    pub window: u32,
    pub terms: ConnectionTerms,
}
