//! The broker's logic as plain data: no sockets, disk, clock or threads.
//!
//! [`Core`] takes [`Command`]s and the time, and is polled for [`Event`]s and for batches of
//! [`Record`]s. The same input gives the same output, so it runs under seeded simulation.
//!
//! This crate is internal to lanemq and has no stable API.

mod address;
mod arena;
mod broker;
mod command;
mod content;
mod cost;
mod envelope;
mod event;
mod filter;
mod list;
mod memory;
mod overrides;
mod record;
mod remark;
mod rights;
mod rule;
mod settings;
mod state;
mod time;
mod topic_tree;
pub mod view;

pub use address::{Address, AddressError, Source, TEMPORARY_PREFIX, names_subscription};
pub use broker::{
    BATCH_ADVICE, BacklogRead, BacklogWork, Core, DropCause, EnvelopeRequest, Notice, OperatorError, Restore, Stats,
    Sweep, SweepKind, Urgency,
};
pub use command::{Attach, Command, Ending, LinkId, OpenSession, Origin, Outcome, Publish, Transaction};
pub use content::{Content, Property, ReadContent};
pub use envelope::{
    Change, DeadReason, Death, Envelope, Extras, Format, Identity, InvalidField, MAX_DELAY, Priority, Protocol, QoS,
    Sender, Trip,
};
pub use event::{Delivery, Event, Refusal, SessionState, Tag};
pub use memory::MemoryUse;
pub use overrides::QueueOverrides;
pub use record::{
    Attempts, Batch, Direction, Enqueued, Fact, LaneNumber, ParkedBy, Placement, QueueId, QueueKind, Record,
    RetainedScan, SeenId, Seq, SessionFacts, SubscriptionIds, SubscriptionName, SubscriptionOptions, Will,
};
pub use remark::{MAX_REMARK_BYTES, Remark};
pub use rights::{Access, Glob, Pattern, PatternError, Rights};
pub use rule::{RuleError, TopicRule};
pub use settings::{
    Affinity, AutoGroup, CompileSelector, DeadLetter, DeclaredQueue, GroupInFlight, Limits, OnDeadLetter, QueuePattern,
    QueueSettings, ReadDeclaration, Selector, Settings, WhenFull,
};
pub use state::{ClientId, ROOM};
pub use time::{Span, Time, WallOffset};

/// A queue name, topic, group or client id: short ones are inline, and cloning never allocates.
pub type Name = smol_str::SmolStr;
