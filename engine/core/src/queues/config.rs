//! Which settings a queue has: the defaults for its kind, then the patterns that match its name, then its own.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::QueuePolicy;
use crate::model::view::DeclaredBy;
use crate::model::{
    DeclaredQueue, Name, QueueId, QueueKind, QueueOverrides, QueueSettings, QueueTerms, Settings, Span, WhenFull,
};

pub(crate) struct QueueConfig {
    file: Settings,
    /// This says where each name stands among the file's queues.
    places: HashMap<Name, usize>,
    dead_letter_queues: HashSet<Name>,
    /// What the API has set for subscriptions and shares. It goes by name, because those come and go.
    subscription_overrides: HashMap<Name, QueueOverrides>,
    /// What the API has set for named queues. It is applied again when the file changes the defaults under it.
    pub(super) queue_overrides: HashMap<QueueId, QueueOverrides>,

    // These are the defaults for each kind of queue, which most queues share as they are.
    shared: Arc<QueueSettings>,
    declared_by_clients: Arc<QueueSettings>,
    dead_letters: Arc<QueueSettings>,
    by_arrival: Arc<QueueSettings>,
    fifo: Arc<QueueSettings>,
}

impl QueueConfig {
    pub(super) fn new(file: Settings) -> Self {
        let queues = &file.queue_defaults;
        // Without lanes, a message that waited for its retry would be overtaken.
        let fifo = QueueSettings {
            max_deliveries: queues.max_deliveries,
            retry_delay: Span::ZERO,
            ..file.subscriptions.clone()
        };
        // A durable subscription retries as queues do, and takes over nothing that drops or refuses messages.
        let by_arrival = QueueSettings {
            retry_delay: queues.retry_delay,
            retry_max_delay: queues.retry_max_delay,
            group_in_flight: queues.group_in_flight,
            group_idle: queues.group_idle,
            ack_timeout: queues.ack_timeout,
            dead_letter: queues.dead_letter.clone(),
            on_dead_letter: queues.on_dead_letter,
            when_full: WhenFull::Reject,
            ..fifo.clone()
        };
        Self {
            places: file.queues.iter().map(|entry| entry.name.clone()).zip(0..).collect(),
            dead_letter_queues: file.dead_letter_queues().cloned().collect(),
            subscription_overrides: HashMap::default(),
            queue_overrides: HashMap::default(),
            shared: Arc::new(queues.clone()),
            declared_by_clients: Arc::new(queues.for_declared_by_client()),
            dead_letters: Arc::new(queues.for_dead_letters()),
            by_arrival: Arc::new(by_arrival),
            fifo: Arc::new(fifo),
            file,
        }
    }

    /// Returns what the file said before.
    pub(super) fn replace_file(&mut self, file: Settings) -> Settings {
        let old = std::mem::replace(self, Self::new(file));
        self.subscription_overrides = old.subscription_overrides;
        self.queue_overrides = old.queue_overrides;
        old.file
    }

    /// What the configuration file says.
    pub fn file(&self) -> &Settings {
        &self.file
    }

    pub fn entry_in_file(&self, name: &str) -> Option<&DeclaredQueue> {
        self.file.queues.get(*self.places.get(name)?)
    }

    pub fn is_dead_letter_queue(&self, name: &str) -> bool {
        name.ends_with(".dlq") || self.dead_letter_queues.contains(name)
    }

    pub fn subscription_overrides(&self) -> &HashMap<Name, QueueOverrides> {
        &self.subscription_overrides
    }

    pub(super) fn subscription_overrides_mut(&mut self) -> &mut HashMap<Name, QueueOverrides> {
        &mut self.subscription_overrides
    }

    /// Returns the text that the API was last given for a subscription's name or a queue's id, or else none.
    pub fn declared_json(&self, name: &str, id: Option<QueueId>) -> Name {
        let own = self.subscription_overrides.get(name).or_else(|| self.queue_overrides.get(&id?));
        own.map(|own| own.json.clone()).unwrap_or_default()
    }

    /// The settings that the file, or for a subscription the API, gives to this very name.
    fn own_overrides(&self, name: &str) -> (DeclaredBy, Option<&QueueOverrides>) {
        match (self.entry_in_file(name), self.subscription_overrides.get(name)) {
            (Some(entry), _) => (DeclaredBy::File, Some(&entry.overrides)),
            (None, Some(overrides)) => (DeclaredBy::Api, Some(overrides)),
            (None, None) => (DeclaredBy::Use, None),
        }
    }

    /// The settings that a queue has by its name, and who has declared them.
    pub(super) fn settings_for(&self, kind: &QueueKind, policy: QueuePolicy) -> (Arc<QueueSettings>, DeclaredBy) {
        if policy.ignores_groups() {
            return (self.fifo.clone(), DeclaredBy::Use);
        }
        let (declared_by, own) =
            if kind.has_reserved_name() { (DeclaredBy::Use, None) } else { self.own_overrides(&kind.name()) };
        (self.settings_with(kind, policy, own, None), declared_by)
    }

    /// The settings that a queue would have with these as its own. The arguments that its client gave come last.
    pub(super) fn settings_with(
        &self,
        kind: &QueueKind,
        policy: QueuePolicy,
        own: Option<&QueueOverrides>,
        terms: Option<&QueueTerms>,
    ) -> Arc<QueueSettings> {
        let settings = match kind {
            // A client's own arguments say what happens to its messages, whatever it calls its queue.
            QueueKind::Named(name) if terms.is_none() && self.is_dead_letter_queue(name) => {
                self.resolve_for_dead_letters(name, own)
            }
            _ if policy == QueuePolicy::ByArrival => self.resolve(&self.by_arrival, &kind.name(), own),
            _ if terms.is_some() => self.resolve(&self.declared_by_clients, &kind.name(), own),
            _ => self.resolve(&self.shared, &kind.name(), own),
        };
        match terms {
            Some(terms) => share_if_equal(&settings, terms.arguments.applied_to(QueueSettings::clone(&settings))),
            None => settings,
        }
    }

    /// The settings of a subscription that is declared but does not exist yet. It is shown as if it were shared.
    pub fn settings_of_absent(&self, name: &str) -> Option<Arc<QueueSettings>> {
        let (_, own) = self.own_overrides(name);
        Some(self.resolve(&self.shared, name, Some(own?)))
    }

    fn resolve(&self, defaults: &Arc<QueueSettings>, name: &str, own: Option<&QueueOverrides>) -> Arc<QueueSettings> {
        let matching = self.file.queue_patterns.iter().filter(|pattern| pattern.names.matches(name));
        let mut resolved = QueueSettings::clone(defaults);
        for overrides in matching.map(|pattern| &pattern.overrides).chain(own) {
            resolved = overrides.applied_to(resolved);
        }
        share_if_equal(defaults, resolved)
    }

    fn resolve_for_dead_letters(&self, name: &str, own: Option<&QueueOverrides>) -> Arc<QueueSettings> {
        let matching = self.file.queue_patterns.iter().filter(|pattern| pattern.names.matches(name));
        let (specific, general): (Vec<_>, Vec<_>) = matching.partition(|pattern| pattern.names.ends_with(".dlq"));
        let mut resolved = QueueSettings::clone(&self.dead_letters);
        // `orders.*` matches `orders.dlq` too, but is not meant to make dead letters vanish.
        for pattern in general {
            resolved = pattern.overrides.applied_to(resolved).for_dead_letters();
        }
        for overrides in specific.into_iter().map(|pattern| &pattern.overrides).chain(own) {
            resolved = overrides.applied_to(resolved);
        }
        share_if_equal(&self.dead_letters, resolved.without_dead_lettering())
    }
}

fn share_if_equal(defaults: &Arc<QueueSettings>, resolved: QueueSettings) -> Arc<QueueSettings> {
    if resolved == **defaults { defaults.clone() } else { Arc::new(resolved) }
}
