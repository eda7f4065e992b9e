//! The one form of a message: what dispatch needs, beside the sender's own bytes.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Address, Content, Name, Payload, Remark, Seq, Span, Time};

/// This is the user whose rights nameless clients have.
pub(crate) const ANONYMOUS: &str = "anonymous";

/// A delay of over ten years is a mistake, such as a time in the wrong unit.
pub const MAX_DELAY: Span = Span::seconds(3653 * 24 * 3600);

/// Names a field whose value cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum InvalidField {
    #[error("the priority must be a whole number from 0 to 9")]
    Priority,
    #[error("the delay must be a whole number of milliseconds, and at most ten years")]
    Delay,
    #[error("lanemq does not have messages that repeat by AMQ_SCHEDULED_REPEAT or AMQ_SCHEDULED_CRON")]
    Repeats,
}

/// A priority is from 0 to 9, and the higher goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Priority(u8);

impl Priority {
    pub const LOWEST: Self = Self(0);
    pub(crate) const LEVELS: usize = 10;
    /// This is the levels from 5 up, which JMS calls expedited, as a set of [`Self::bit`]s.
    pub(crate) const URGENT: u16 = 0b11_1110_0000;

    /// Anything above 9 is 9.
    pub fn new(value: u64) -> Self {
        Self(value.min(9) as u8)
    }

    pub fn get(self) -> u8 {
        self.0
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn bit(self) -> u16 {
        1 << self.0
    }

    /// Returns the highest level in a set made of [`Self::bit`]s.
    pub(crate) fn highest(levels: u16) -> Option<Self> {
        levels.checked_ilog2().map(|level| Self(level as u8))
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(4)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QoS {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl QoS {
    pub fn from_bits(bits: u8) -> Option<Self> {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce].get(usize::from(bits)).copied()
    }
}

/// Each protocol's crate chooses its id. The id is stored, so it never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol(pub u8);

impl Protocol {
    /// This is the broker itself, or the program that embeds it.
    pub const INTERNAL: Self = Self(0);
    /// Only clients of this protocol open sessions, so a session's record names none.
    pub const OF_SESSIONS: Self = Self(2);
}

/// Says who sent a message. One value serves all messages of a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    pub protocol: Protocol,
    /// This is the MQTT client id, the AMQP container id, or else the peer's address.
    pub client: Name,
    pub user: Option<Name>,
}

/// Identifies the encoding of a payload. The crate that reads it chooses the id, which is stored and so never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format(pub u8);

impl Format {
    /// The payload is the body and nothing else.
    pub const PLAIN: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadReason {
    Rejected,
    MaxDeliveries,
    Expired,
    /// A newer message has pushed it out of a queue with a `max_length`.
    MaxLength,
}

impl DeadReason {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Rejected, Self::MaxDeliveries, Self::Expired, Self::MaxLength]
            .into_iter()
            .find(|reason| reason.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::MaxDeliveries => "max-deliveries",
            Self::Expired => "expired",
            Self::MaxLength => "max-length",
        }
    }
}

/// Says why a message is a dead letter, and the place it had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Death {
    pub reason: DeadReason,
    pub source: Name,
    pub seq: Seq,
    pub group_seq: u64,
    pub remark: Option<Arc<Remark>>,
}

/// Says how often a message has gone from one queue to its dead-letter exchange, for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeathCount {
    pub queue: Name,
    pub reason: DeadReason,
    pub count: u64,
    /// These are the time of the first such death, and the address that the message had then.
    pub at: Time,
    pub address: Address,
    /// No death of the message came before that one.
    pub is_first: bool,
}

/// Fields that few messages have, kept apart so that the rest stay small.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    pub dedup_id: Option<Name>,
    pub due_at: Time,
    pub death: Option<Death>,
    /// The latest comes first.
    pub death_counts: Vec<DeathCount>,
    /// A replayed dead letter shows its first numbers, so that they still rise within its lane.
    pub replayed_as: Option<(Seq, u64)>,
    pub bridge_path: Option<Box<BridgePath>>,
    /// An adapter leaves the refusal to the core, which gives it in the order of the other answers.
    pub invalid: Option<InvalidField>,
    /// This is the user that it names as its sender, if that is another. It is tested on arrival, and not stored.
    pub claimed_user: Option<Name>,
    /// Whoever receives the message may send to this temporary queue or topic.
    pub may_answer_to: Option<Name>,
    /// These are the further parts of a composite destination. Each gets a copy on arrival, or else none does.
    pub other_addresses: Vec<Address>,
}

/// Holds what a message carries over a bridge.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgePath {
    /// These are the brokers that it has left, with spaces between. This alone is stored.
    pub via: Name,
    /// This is the topic that it was first sent to, while it is on its way into a queue.
    pub topic: Option<Name>,
    /// Only a copy that goes to another broker shows all this.
    pub is_export: bool,
    /// This is its address there, where that is not the link's.
    pub to: Option<Name>,
}

impl BridgePath {
    pub fn has_passed(&self, broker: BrokerId) -> bool {
        self.via.split(' ').any(|passed| u64::from_str_radix(passed, 16) == Ok(broker.0))
    }

    pub fn pass(&mut self, broker: BrokerId) {
        self.via = smol_str::format_smolstr!("{} {:x}", self.via, broker.0).trim_start().into();
    }
}

/// Tells one broker from all others. It is made at the first start, and a cluster has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerId(pub u64);

/// Says what happens to an envelope when its message moves to another place.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    None,
    DeadLetter(Box<Death>),
    /// It goes back to its own place in the lane that it parked.
    Replay,
    /// It goes back to the tail of its lane, as a new message.
    ReplayToTail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    /// This is where it was first sent.
    pub address: Address,
    pub group: Option<Name>,
    /// `None` leaves the choice to a topic rule, and then to the default.
    pub priority: Option<Priority>,
    pub arrived_at: Time,
    pub expires_at: Time,
    pub durable: bool,
    pub closes_group: bool,
    /// Only a message that came over MQTT has one.
    pub qos: Option<QoS>,
    pub retain: bool,
    /// It creates no queue on first use, and without one it is unrouted. This is not stored.
    pub needs_queue: bool,
    /// If it is unrouted, its sender gets it back. This is not stored.
    pub is_mandatory: bool,
    pub sender: Arc<Sender>,
    pub extras: Option<Box<Extras>>,
    pub format: Format,
    /// A format that puts its headers first has its body at this offset. For any other it is zero.
    pub body_at: u32,
    pub payload: Payload,
    #[serde(skip)]
    shared: Shared,
}

/// Holds what all receivers of one allocation share. It is no part of the message's value.
#[derive(Debug, Default)]
struct Shared {
    content: OnceLock<Box<Content>>,
    /// Only the core changes this, so it needs no locked instruction.
    holders: AtomicU32,
    /// This is zero until it is known, and then one more than [`Envelope::mentions_trace`].
    mentions_trace: AtomicU8,
}

impl Clone for Shared {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Shared {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Envelope {
    pub fn new(address: Address, sender: Arc<Sender>, format: Format, payload: Bytes, now: Time) -> Self {
        Self {
            address,
            group: None,
            priority: None,
            arrived_at: now,
            expires_at: Time::NEVER,
            durable: false,
            closes_group: false,
            qos: None,
            retain: false,
            needs_queue: false,
            is_mandatory: false,
            sender,
            extras: None,
            format,
            body_at: 0,
            payload: payload.into(),
            shared: Shared::default(),
        }
    }

    /// It holds no memory beside its payload that could be large.
    #[inline]
    pub(super) fn is_bare(&self) -> bool {
        self.extras.is_none() && self.shared.content.get().is_none() && self.name_bytes() <= 256
    }

    #[inline]
    pub(super) fn name_bytes(&self) -> usize {
        self.address.name().len() + self.group.as_ref().map_or(0, Name::len) + self.sender.client.len()
    }

    /// Makes a bare envelope as good as new, but for its sender and payload. Every field is named, so that none is
    /// forgotten.
    #[inline(always)]
    pub(super) fn reset(&mut self, to: Address, new_format: Format, now: Time) {
        let Self {
            address,
            group,
            priority,
            arrived_at,
            expires_at,
            durable,
            closes_group,
            qos,
            retain,
            needs_queue,
            is_mandatory,
            sender: _,
            extras: _,
            format,
            body_at,
            payload: _,
            shared: Shared { content: _, holders, mentions_trace },
        } = self;
        *address = to;
        (*group, *priority, *qos) = (None, None, None);
        (*arrived_at, *expires_at, *format, *body_at) = (now, Time::NEVER, new_format, 0);
        (*durable, *closes_group, *retain, *needs_queue, *is_mandatory) = (false, false, false, false, false);
        (*holders.get_mut(), *mentions_trace.get_mut()) = (0, 0);
    }

    /// Returns the bytes that count against limits.
    pub fn size(&self) -> u32 {
        u32::try_from(self.payload.len() + self.address.name().len()).unwrap_or(u32::MAX)
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Adds the further parts of a composite destination, each once.
    pub fn send_also_to(&mut self, address: Address) {
        if address != self.address && !self.extras_mut().other_addresses.contains(&address) {
            self.extras_mut().other_addresses.push(address);
        }
    }

    pub(crate) fn is_composite(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.other_addresses.is_empty())
    }

    /// Returns one envelope for each part of its destination.
    pub(crate) fn split(self: Arc<Self>) -> Vec<Arc<Self>> {
        if !self.is_composite() {
            return vec![self];
        }
        let mut first = Arc::unwrap_or_clone(self);
        let others = std::mem::take(&mut first.extras_mut().other_addresses);
        first.extras.take_if(|extras| **extras == Extras::default());
        let addresses = std::iter::once(first.address.clone()).chain(others);
        addresses.map(|address| Arc::new(Self { address, ..first.clone() })).collect()
    }

    pub fn dedup_id(&self) -> Option<&Name> {
        self.extras.as_ref()?.dedup_id.as_ref()
    }

    #[inline]
    pub fn may_answer_to(&self) -> Option<&Name> {
        self.extras.as_ref()?.may_answer_to.as_ref()
    }

    pub fn bridge_path(&self) -> Option<&BridgePath> {
        self.extras.as_ref()?.bridge_path.as_deref()
    }

    pub fn bridge_path_mut(&mut self) -> &mut BridgePath {
        self.extras_mut().bridge_path.get_or_insert_default()
    }

    /// Returns the bridge path if this copy goes to another broker.
    pub fn bridge_export(&self) -> Option<&BridgePath> {
        self.bridge_path().filter(|bridge_path| bridge_path.is_export)
    }

    pub fn due_at(&self) -> Time {
        self.extras.as_ref().map_or(Time::ZERO, |extras| extras.due_at)
    }

    /// ActiveMQ's scheduler gives a message its whole time to live once it is due.
    pub fn count_ttl_from_due_time(&mut self) {
        self.expires_at = self.expires_at + (self.due_at() - self.arrived_at);
    }

    /// Another broker has taken what comes over a bridge, and a refusal here could lose it.
    pub(crate) fn check_fields(&self) -> Result<(), InvalidField> {
        match self.extras.as_deref() {
            Some(Extras { invalid: Some(field), bridge_path: None, .. }) => Err(*field),
            Some(Extras { due_at, bridge_path: None, .. }) if *due_at - self.arrived_at > MAX_DELAY => {
                Err(InvalidField::Delay)
            }
            _ => Ok(()),
        }
    }

    pub fn death(&self) -> Option<&Death> {
        self.extras.as_ref()?.death.as_ref()
    }

    pub fn death_counts(&self) -> &[DeathCount] {
        self.extras.as_ref().map_or(&[], |extras| &extras.death_counts)
    }

    /// Returns the payload in neutral fields. `read` runs once, however many receivers ask.
    pub fn content(&self, read: impl FnOnce(&Self) -> Content) -> &Content {
        self.shared.content.get_or_init(|| Box::new(read(self)))
    }

    /// Tells cheaply whether it is worth looking for a `traceparent`. Every format has a property's name as plain bytes.
    pub fn mentions_trace(&self) -> bool {
        if self.shared.mentions_trace.load(Ordering::Relaxed) == 0 {
            let is_found = memchr::memmem::find(&self.payload, b"traceparent").is_some();
            self.shared.mentions_trace.store(1 + u8::from(is_found), Ordering::Relaxed);
        }
        self.shared.mentions_trace.load(Ordering::Relaxed) == 2
    }

    pub fn changed(&self, change: &Change) -> Self {
        let mut copy = self.clone();
        match change {
            Change::None => {}
            Change::DeadLetter(death) => {
                let mut death = Death::clone(death);
                if let Some(first_numbers) = copy.extras_mut().replayed_as.take() {
                    (death.seq, death.group_seq) = first_numbers;
                }
                copy.expires_at = Time::NEVER;
                copy.extras_mut().death = Some(death);
            }
            Change::ReplayToTail => copy.extras_mut().death = None,
            Change::Replay => {
                let extras = copy.extras_mut();
                extras.replayed_as = extras.death.take().map(|death| (death.seq, death.group_seq));
            }
        }
        copy
    }

    /// Counts one more queue that keeps this envelope in memory; true for the first.
    pub(crate) fn hold(&self) -> bool {
        self.add_holders(1) == 1
    }

    /// Undoes [`Self::hold`], and returns true for the last holder.
    pub(crate) fn release(&self) -> bool {
        self.add_holders(-1) == 0
    }

    fn add_holders(&self, count: i32) -> u32 {
        let holders = self.shared.holders.load(Ordering::Relaxed).wrapping_add_signed(count);
        self.shared.holders.store(holders, Ordering::Relaxed);
        holders
    }
}
