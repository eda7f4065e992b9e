//! What the configuration tells the core.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Access, Binding, Content, ExchangeTerms, Glob, ReadContent};
use super::{DEFAULT_NAMESPACE, Envelope, Name, QueueOverrides, SharedAccounts, Span, TopicRule};

#[derive(Clone, Debug)]
pub struct Settings {
    pub namespace: Name,
    /// Only the default namespace stores users and roles. The others look them up here.
    pub shared_accounts: Option<Arc<dyn SharedAccounts>>,
    /// This bounds the connections that have logged in to this namespace.
    pub max_connections: Option<u32>,
    pub rules: Vec<TopicRule>,
    pub queues: Vec<DeclaredQueue>,
    pub exchanges: Vec<(Name, ExchangeTerms)>,
    pub bindings: Vec<Binding>,
    /// Of those that match a name, a later one wins.
    pub queue_patterns: Vec<QueuePattern>,
    /// These apply to queues and shared subscriptions.
    pub queue_defaults: QueueSettings,
    /// These apply to ordinary topic subscriptions.
    pub subscriptions: QueueSettings,
    /// This is the longest that an MQTT session outlives its connection.
    pub session_expiry: Span,
    pub limits: Limits,
    pub access: Arc<Access>,
    pub read_declaration: ReadDeclaration,
    /// A headers exchange sees a message's properties through this.
    pub read_content: ReadContent,
    /// This is how long after a start the will of a client that was connected waits for it to return.
    pub will_grace: Span,
    /// This is how long it takes until a busy consumer may have any number of new lanes.
    pub lane_ramp: Span,
    /// A message for more queues than this reaches them over several turns.
    pub max_fan_out_per_turn: usize,
    /// This is how often all that is at rest is packed into less memory.
    pub pack_interval: Span,
}

/// Reads what the API was told about a queue: its topics and settings. The text is what is stored.
pub type ReadDeclaration = fn(&str) -> Result<(Vec<Name>, QueueOverrides), String>;

/// This is what an operator has declared about one queue, or about one subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredQueue {
    pub name: Name,
    pub topics: Vec<Name>,
    pub overrides: QueueOverrides,
}

/// Settings for all queues and subscriptions whose names match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuePattern {
    pub names: Glob,
    pub overrides: QueueOverrides,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    pub affinity: Affinity,
    pub auto_group: AutoGroup,
    pub require_group: bool,
    pub group_in_flight: GroupInFlight,
    pub group_idle: Span,
    pub stamp_groups: bool,
    pub max_wait: Span,
    pub ack_timeout: Span,
    pub max_deliveries: u32,
    pub retry_delay: Span,
    pub retry_max_delay: Span,
    pub dead_letter: DeadLetter,
    pub on_dead_letter: OnDeadLetter,
    pub dead_letter_expired: bool,
    pub ttl: Span,
    pub dedup_window: Span,
    pub last_value: bool,
    /// It stores a message that its sender has not marked durable.
    pub durable: bool,
    pub max_messages: u64,
    pub max_bytes: u64,
    pub when_full: WhenFull,
    /// These two count only the messages that wait, and only their bodies.
    pub max_length: u64,
    pub max_length_bytes: u64,
    /// With it, a message's priority is at most this, and one without a priority has the lowest.
    pub max_priority: Option<u8>,
    /// Every consumer counts as exclusive.
    pub single_active_consumer: bool,
    /// It takes the place of `dead_letter`, and also gets what has expired or was pushed out by `max_length`.
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_routing_key: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    Sticky,
    Balanced,
}

/// Says how many messages of a lane its owner may hold at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupInFlight {
    /// The owner holds one, beside those that it has accepted in a transaction. A consumer that always finishes its
    /// messages in order, as in MQTT, may hold as many as its credit allows.
    Auto,
    Credit,
    AtMost(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AutoGroup {
    None,
    Producer,
    RoutingKey,
    Queue,
}

impl AutoGroup {
    pub const NAMED: [(&str, Self); 4] =
        [("none", Self::None), ("producer", Self::Producer), ("routing-key", Self::RoutingKey), ("queue", Self::Queue)];

    pub fn as_str(self) -> &'static str {
        Self::NAMED.iter().find(|(_, each)| *each == self).map_or("none", |(name, _)| name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeadLetter {
    /// This is the queue's own name with `.dlq` after it.
    Derived,
    Queue(Name),
    /// What would be a dead letter is dropped, as RabbitMQ's clients expect.
    Discard,
    /// Nothing is dead-lettered out of a dead-letter queue or an ordinary subscription.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDeadLetter {
    Continue,
    Park,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Block,
    Reject,
    DropOldest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub memory: u64,
    pub idle_groups: usize,
    pub queues: usize,
    /// This counts MQTT sessions, whether connected or not.
    pub sessions: usize,
    /// This limit is for each MQTT session.
    pub subscriptions: usize,
    pub group_length: usize,
    pub topic_depth: usize,
    pub exchanges: usize,
    pub bindings: usize,
}

/// Tests messages for a consumer or a subscription.
pub trait Selector: Send + Sync {
    fn selects(&self, envelope: &Envelope) -> bool;

    /// One that stands for a user's rights returns the consumer's own selector, which may be none.
    fn without_rights(&self) -> Option<Option<Arc<dyn Selector>>> {
        None
    }
}

/// The selector language has its own crate, so the core only keeps the text and the result.
pub type CompileSelector = Box<dyn Fn(&str) -> Result<Arc<dyn Selector>, String> + Send>;

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: Name::new_static(DEFAULT_NAMESPACE),
            shared_accounts: None,
            max_connections: None,
            rules: Vec::new(),
            queues: Vec::new(),
            exchanges: Vec::new(),
            bindings: Vec::new(),
            queue_patterns: Vec::new(),
            queue_defaults: QueueSettings::default(),
            subscriptions: QueueSettings {
                stamp_groups: false,
                ack_timeout: Span::FOREVER,
                dedup_window: Span::ZERO,
                when_full: WhenFull::DropOldest,
                ..QueueSettings::default().for_dead_letters()
            },
            session_expiry: Span::seconds(30 * 24 * 3600),
            limits: Limits {
                memory: 512 << 20,
                idle_groups: 1_000_000,
                queues: 100_000,
                sessions: 1_000_000,
                subscriptions: 100_000,
                group_length: 1024,
                topic_depth: 128,
                exchanges: 100_000,
                bindings: 1_000_000,
            },
            access: Arc::default(),
            read_declaration: |_| Ok(Default::default()),
            read_content: |_| Content::default(),
            will_grace: Span::ZERO,
            lane_ramp: Span(2800),
            max_fan_out_per_turn: 4096,
            pack_interval: Span::seconds(10),
        }
    }
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            affinity: Affinity::Sticky,
            auto_group: AutoGroup::None,
            require_group: false,
            group_in_flight: GroupInFlight::Auto,
            group_idle: Span::seconds(3600),
            stamp_groups: true,
            max_wait: Span::seconds(30),
            ack_timeout: Span::seconds(30 * 60),
            max_deliveries: 10,
            retry_delay: Span::seconds(1),
            retry_max_delay: Span::seconds(5 * 60),
            dead_letter: DeadLetter::Derived,
            on_dead_letter: OnDeadLetter::Continue,
            dead_letter_expired: false,
            ttl: Span::FOREVER,
            dedup_window: Span::seconds(10 * 60),
            last_value: false,
            durable: false,
            max_messages: u64::MAX,
            max_bytes: u64::MAX,
            when_full: WhenFull::Block,
            max_length: u64::MAX,
            max_length_bytes: u64::MAX,
            max_priority: None,
            single_active_consumer: false,
            dead_letter_exchange: None,
            dead_letter_routing_key: None,
        }
    }
}

impl QueueSettings {
    /// These settings less all that could make a dead letter vanish.
    pub fn for_dead_letters(&self) -> Self {
        Self {
            ttl: Span::FOREVER,
            last_value: false,
            dead_letter_exchange: None,
            when_full: WhenFull::Block,
            ..self.without_dead_lettering()
        }
    }

    /// What RabbitMQ's clients expect of a queue that they declare, wherever these are still the built-in defaults.
    pub(crate) fn for_declared_by_client(&self) -> Self {
        fn unless_set<T: PartialEq>(own: T, built_in: T, expected: T) -> T {
            if own == built_in { expected } else { own }
        }
        let built_in = Self::default();
        Self {
            max_priority: self.max_priority.or(Some(0)),
            max_wait: unless_set(self.max_wait, built_in.max_wait, Span::FOREVER),
            max_deliveries: unless_set(self.max_deliveries, built_in.max_deliveries, u32::MAX),
            retry_delay: unless_set(self.retry_delay, built_in.retry_delay, Span::ZERO),
            dead_letter: unless_set(self.dead_letter.clone(), built_in.dead_letter, DeadLetter::Discard),
            ..self.clone()
        }
    }

    pub(crate) fn keeps_expired(&self) -> bool {
        self.dead_letter_expired || self.dead_letter_exchange.is_some()
    }

    pub(crate) fn without_dead_lettering(&self) -> Self {
        Self {
            max_deliveries: u32::MAX,
            dead_letter: DeadLetter::Never,
            on_dead_letter: OnDeadLetter::Continue,
            dead_letter_expired: false,
            ..self.clone()
        }
    }

    /// The wait after a message's `failures`-th failure. The first retry comes at once, so nothing overtakes it.
    pub(crate) fn retry_wait(&self, failures: u32) -> Span {
        let Some(doublings) = failures.checked_sub(2) else { return Span::ZERO };
        let doubled = self.retry_delay.0.saturating_mul(1 << doublings.min(62));
        Span(doubled).min(self.retry_max_delay.max(self.retry_delay))
    }

    /// Returns how many lost consumers make a message a suspect. With a low delivery limit that is fewer than three,
    /// because only a message that was delivered alone may be dead-lettered for losses.
    pub(crate) fn suspect_after(&self) -> u32 {
        // Without a limit, finding the message at fault would change nothing but the order.
        if self.max_deliveries == u32::MAX && self.dead_letter != DeadLetter::Never {
            return u32::MAX;
        }
        self.max_deliveries.saturating_sub(1).clamp(1, 3)
    }
}

impl Settings {
    pub(crate) fn has_same_queues_as(&self, other: &Self) -> bool {
        (&self.queues, &self.queue_patterns) == (&other.queues, &other.queue_patterns)
            && (&self.queue_defaults, &self.subscriptions) == (&other.queue_defaults, &other.subscriptions)
            && self.session_expiry == other.session_expiry
    }

    /// Any queue whose name ends in `.dlq` is one too.
    pub fn dead_letter_queues(&self) -> impl Iterator<Item = &Name> {
        let entries = self.queues.iter().map(|queue| &queue.overrides);
        let entries = entries.chain(self.queue_patterns.iter().map(|pattern| &pattern.overrides));
        let all = entries.flat_map(|overrides| &overrides.dead_letter).chain([&self.queue_defaults.dead_letter]);
        all.filter_map(|dead_letter| if let DeadLetter::Queue(to) = dead_letter { Some(to) } else { None })
    }
}
