//! The plain data that goes into the core and comes out of it. It uses no other part of the core.

mod accounts;
mod address;
mod admin_error;
mod branch;
mod broadcast;
mod command;
mod content;
mod decoding;
mod destinations;
mod envelope;
mod event;
mod failover;
pub(crate) mod filter;
pub mod fixed_text;
mod handover;
mod identity;
mod keys;
mod memory_use;
mod observation;
mod overrides;
mod pattern;
mod payload;
mod prefetch;
mod presence;
mod record;
mod recycling;
mod remark;
pub mod requests;
mod review;
mod rights;
mod routing_key;
mod rule;
pub(crate) mod scoped_address;
mod settings;
pub(crate) mod short_form;
mod spelling;
mod stats;
mod sweep;
mod time;
mod topology;
mod value;
pub mod view;

pub use accounts::{
    Access, Account, AccountKind, Accounts, DEFAULT_NAMESPACE, Reach, ReadAccount, Secret, SharedAccounts,
    StoredAccount,
};
pub(crate) use address::checked_filter;
pub use address::{
    Address, AddressError, ExchangeKey, MAX_TEMPORARY_NAME_BYTES, Source, TEMPORARY_PREFIX, names_subscription,
};
pub use admin_error::AdminError;
pub use branch::{BranchError, BranchReply, BranchRequest, BranchWork, Decision, PreparedBranch};
pub use broadcast::{Broadcast, Envelopes};
pub(crate) use broadcast::{CREDIT_PER_DELIVERY, credit_for};
pub use command::{
    Attach, BYTE_CREDIT, Command, Ending, LinkId, NamedConnection, OpenSession, Origin, Outcome, Publish, Rank,
    Transaction,
};
pub use content::{Content, Property, ReadContent};
pub use destinations::{MAX_COMPOSITE_PARTS, SourcePart, composite_parts};
pub(crate) use destinations::{QualifiedName, virtual_topic_of};
pub(crate) use envelope::ANONYMOUS;
pub use envelope::{
    BridgePath, BrokerId, Change, DeadReason, Death, DeathCount, Envelope, Extras, Format, InvalidField, MAX_DELAY,
    Priority, Protocol, QoS, Sender,
};
pub use event::{Delivery, Event, Refusal, SessionState, Tag};
pub use failover::{Checkpoint, ClientKey, NodeAdmission, NodeId, NodeRequest, ProgressCommand, Resume};
pub(crate) use failover::{ClientState, ContainerClaim, Held, LinkState, Progress, Replies, SessionTerms};
pub use filter::intersection as filter_intersection;
pub use fixed_text::FixedText;
pub(crate) use handover::{FoundBy, HandedMessage, HandedQueue, Handover, Sent};
pub use identity::{Identity, LogIn, LoginError, Principal, Proof, Roles};
pub use keys::ClientId;
pub(crate) use keys::{ConsumerRef, Key, key};
pub(crate) use memory_use::Category;
pub use memory_use::MemoryUse;
pub use observation::{Observation, QueueStep};
pub use overrides::QueueOverrides;
pub use pattern::{Glob, Pattern, PatternError};
pub use payload::Payload;
pub use prefetch::prefetch;
pub(crate) use prefetch::prefetch_bytes;
pub(crate) use presence::PRESENCE_PREFIX;
pub use presence::{ConnectionTerms, Departure, LastConnection};
pub use record::{
    Attempts, Batch, Direction, Enqueued, Fact, LaneNumber, ParkedBy, Placement, QueueId, QueueKind, Record,
    RetainedScan, SeenId, Seq, SessionFacts, SubscriptionIds, SubscriptionName, SubscriptionOptions, Will,
};
pub use remark::{MAX_REMARK_BYTES, Remark};
pub use review::Review;
pub(crate) use review::Stage;
pub use rights::{Grant, Quotas, Rates, Rights};
pub(crate) use routing_key::{key_of_topic, levels_of_binding_key, topic_of_key};
pub use rule::{RuleError, TopicRule};
pub use settings::{
    Affinity, AutoGroup, CompileSelector, DeadLetter, DeclaredQueue, GroupInFlight, Limits, OnDeadLetter, QueuePattern,
    QueueSettings, ReadDeclaration, Selector, Settings, WhenFull,
};
pub use short_form::lane_key;
pub use spelling::Spelling;
pub use stats::{DropCause, Stats};
pub use sweep::{Sweep, SweepKind};
pub use time::{Span, Time, WallOffset};
pub use topology::{
    BUILT_IN_EXCHANGES, BindTarget, Binding, BindingId, ExchangeId, ExchangeKind, ExchangeTerms, MAX_SHORT_NAME_BYTES,
    Overflow, QueueArguments, QueueTerms, StoredBinding, TOPIC_EXCHANGE, TopologyReply, TopologyRequest,
};
pub(crate) use topology::{MATCH_ARGUMENT, check_exchange_is_not_reserved, header_matching};
pub use value::{Value, ValueBudget};

/// Holds a queue name, topic, group or client id. Short ones are inline, and cloning never allocates.
pub type Name = smol_str::SmolStr;
