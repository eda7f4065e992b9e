//! Which settings a queue has: the defaults for its kind, then the patterns that match its name, then its own.

use std::sync::Arc;

use crate::{Name, QueueKind, QueueOverrides, QueueSettings, Settings, WhenFull, names_subscription};

/// The defaults for each kind of queue, which most queues share as they are.
pub(super) struct Profiles {
    laned: Arc<QueueSettings>,
    dead_letters: Arc<QueueSettings>,
    durable_subscription: Arc<QueueSettings>,
    pub ordinary: Arc<QueueSettings>,
}

/// The kinds of queue that can have settings of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Profile {
    /// A queue, a share or a shared subscription.
    Laned,
    DeadLetters,
    DurableSubscription,
}

impl Profile {
    pub fn of(kind: &QueueKind, is_unshared: bool, settings: &Settings) -> Self {
        match kind {
            QueueKind::Named(name) if settings.is_dead_letter_queue(name) => Self::DeadLetters,
            QueueKind::Subscription(_) if is_unshared => Self::DurableSubscription,
            _ => Self::Laned,
        }
    }
}

impl Profiles {
    pub fn new(settings: &Settings) -> Self {
        let queues = &settings.queue_defaults;
        // Without lanes, a message that waited for its retry would be overtaken.
        let ordinary = QueueSettings {
            max_deliveries: queues.max_deliveries,
            retry_delay: crate::Span::ZERO,
            ..settings.subscriptions.clone()
        };
        // It retries as queues do, and takes over nothing that drops or refuses messages.
        let durable_subscription = QueueSettings {
            retry_delay: queues.retry_delay,
            retry_max_delay: queues.retry_max_delay,
            group_in_flight: queues.group_in_flight,
            group_idle: queues.group_idle,
            ack_timeout: queues.ack_timeout,
            dead_letter: queues.dead_letter.clone(),
            on_dead_letter: queues.on_dead_letter,
            when_full: WhenFull::Reject,
            ..ordinary.clone()
        };
        Self {
            laned: Arc::new(queues.clone()),
            dead_letters: Arc::new(queues.for_dead_letters()),
            durable_subscription: Arc::new(durable_subscription),
            ordinary: Arc::new(ordinary),
        }
    }

    pub fn resolve(
        &self,
        settings: &Settings,
        profile: Profile,
        name: &str,
        own: Option<&QueueOverrides>,
    ) -> Arc<QueueSettings> {
        let defaults = match profile {
            Profile::Laned => &self.laned,
            Profile::DeadLetters => &self.dead_letters,
            Profile::DurableSubscription => &self.durable_subscription,
        };
        let mut resolved = QueueSettings::clone(defaults);
        let matching = settings.queue_patterns.iter().filter(|pattern| pattern.names.matches(name));
        // `orders.*` matches `orders.dlq` too, but is not meant to make dead letters vanish.
        let (specific, general): (Vec<_>, Vec<_>) =
            matching.partition(|pattern| profile != Profile::DeadLetters || pattern.names.ends_with(".dlq"));
        for pattern in general {
            resolved = pattern.overrides.on(resolved).for_dead_letters();
        }
        for overrides in specific.into_iter().map(|pattern| &pattern.overrides).chain(own) {
            resolved = overrides.on(resolved);
        }
        if profile == Profile::DeadLetters {
            resolved = resolved.without_dead_lettering();
        }
        if resolved == **defaults { defaults.clone() } else { Arc::new(resolved) }
    }
}

/// An ordinary queue with a subscription's name is left from format 1, and the name's settings are not for it.
pub(super) fn declared_name(kind: &QueueKind) -> Option<Name> {
    match kind {
        QueueKind::Named(name) if names_subscription(name) => None,
        _ => Some(kind.name()),
    }
}
