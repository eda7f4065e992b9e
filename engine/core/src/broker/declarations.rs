//! What the file and the API say about a queue or a subscription. The API cannot touch what the file declares.

use std::sync::Arc;

use super::profiles::{Profile, declared_name};
use super::{AdminError, Core, Notice};
use crate::state::{EntryState, Mark, QueueRef};
use crate::view::DeclaredBy;
use crate::{
    Address, DeadLetter, DeclaredQueue, Fact, Name, QueueKind, QueueOverrides, QueueSettings, Refusal,
    TEMPORARY_PREFIX, WhenFull, names_subscription,
};

/// Turning `drop-oldest` on sorts the waiting messages in one go.
const MAX_TO_SORT: u64 = 200_000;
const IN_THE_FILE: AdminError = AdminError::Conflict("the configuration file declares this queue: change it there");

impl Core {
    pub(super) fn entry_in_file(&self, name: &str) -> Option<&DeclaredQueue> {
        self.settings.queues.iter().find(|entry| entry.name == name)
    }

    /// The settings that the file, or for a subscription the API, gives to this very name.
    fn own_overrides(&self, name: &str) -> (DeclaredBy, Option<&QueueOverrides>) {
        match (self.entry_in_file(name), self.subscription_settings.get(name)) {
            (Some(entry), _) => (DeclaredBy::File, Some(&entry.overrides)),
            (None, Some(overrides)) => (DeclaredBy::Api, Some(overrides)),
            (None, None) => (DeclaredBy::Use, None),
        }
    }

    fn settings_with(&self, at: QueueRef, own: Option<&QueueOverrides>) -> Arc<QueueSettings> {
        let queue = &self.queues[at];
        let profile = Profile::of(&queue.kind, queue.is_unshared(), &self.settings);
        self.profiles.resolve(&self.settings, profile, &queue.name(), own)
    }

    /// Gives a new queue or subscription the settings for its name.
    pub(super) fn configure(&mut self, at: QueueRef) {
        let name = declared_name(&self.queues[at].kind);
        let (declared_by, own) = name.map_or((DeclaredBy::Use, None), |name| self.own_overrides(&name));
        let settings = self.settings_with(at, own);
        (self.queues[at].settings, self.queues[at].declared_by) = (settings, declared_by);
    }

    /// Creates a queue, or replaces its topics and settings. True if it is new. Its lanes need a
    /// [`SweepKind::Refresh`](super::SweepKind::Refresh) after this.
    pub fn declare(&mut self, name: &str, text: &str) -> Result<bool, AdminError> {
        Address::queue(name).map_err(Refusal::from)?;
        if name.starts_with(TEMPORARY_PREFIX) {
            return Err(AdminError::Invalid("a temporary queue cannot be declared".into()));
        }
        let (topics, overrides) = (self.settings.read_declaration)(text).map_err(AdminError::Invalid)?;
        self.check_dead_lettering(name, &overrides)?;
        topics.iter().try_for_each(|topic| self.check_depth(topic))?;
        if self.entry_in_file(name).is_some() {
            return Err(IN_THE_FILE);
        }
        if names_subscription(name) {
            return self.declare_subscription(name, text, &topics, overrides);
        }
        let kind = QueueKind::Named(name.into());
        let is_new = !self.named.contains_key(&kind);
        let at = self.find_or_create(kind)?;
        self.prepare_for(at, &overrides)?;
        self.journal.put(Fact::Declared(self.queues[at].id, text.into()));
        self.apply(at, topics, &overrides);
        Ok(is_new)
    }

    /// The settings are kept by name, because a subscription may come and go with its consumers.
    fn declare_subscription(
        &mut self,
        name: &str,
        text: &str,
        topics: &[Name],
        overrides: QueueOverrides,
    ) -> Result<bool, AdminError> {
        let live: Vec<_> = self.queues_listed_as(name).collect();
        if live.is_empty() && name.contains('*') {
            return Err(AdminError::Invalid("a pattern belongs in the configuration file, under [[queues]]".into()));
        }
        if name.starts_with("$share/") && live.is_empty() {
            crate::Source::parse(name).map_err(Refusal::from)?;
        }
        let is_own_filter = |topic| live.iter().any(|&at| self.queues[at].subscriptions.contains_key(topic));
        if !topics.iter().all(is_own_filter) {
            return Err(AdminError::Invalid("topics: a subscription's filter is its subscriber's choice".into()));
        }
        let (is_known, limit) = (self.subscription_settings.contains_key(name), self.settings.limits.queues);
        if !is_known && self.subscription_settings.len() >= limit {
            return Err(Refusal::limit("queues", limit).into());
        }
        live.iter().try_for_each(|&at| self.prepare_for(at, &overrides))?;
        self.journal.put(Fact::SubscriptionSettings(name.into(), text.into()));
        self.subscription_settings.insert(name.into(), overrides);
        for &at in live.iter().filter(|&&at| !matches!(self.queues[at].kind, QueueKind::Named(_))).collect::<Vec<_>>() {
            self.configure(at);
        }
        self.may_have_room = true;
        Ok(!is_known && live.is_empty())
    }

    /// False if the API had given none.
    pub(super) fn forget_subscription_settings(&mut self, name: &str) -> bool {
        let was_known = self.subscription_settings.remove(name).is_some();
        if was_known {
            self.journal.delete(Fact::SubscriptionSettings(name.into(), Name::default()));
        }
        was_known
    }

    fn check_dead_lettering(&self, name: &str, overrides: &QueueOverrides) -> Result<(), AdminError> {
        let as_dead_letter_queue = overrides.on(QueueSettings::default().without_dead_lettering());
        let takes_dead_letters = !names_subscription(name) && self.settings.is_dead_letter_queue(name);
        let cause = match &overrides.dead_letter {
            _ if takes_dead_letters && as_dead_letter_queue != as_dead_letter_queue.without_dead_lettering() => {
                "this is a dead-letter queue, and nothing is dead-lettered out of one: leave out those settings"
            }
            Some(DeadLetter::Queue(to)) if !self.settings.is_dead_letter_queue(to) => {
                "dead_letter: the name must end in .dlq, or be a dead-letter queue of the configuration file"
            }
            _ => return Ok(()),
        };
        Err(AdminError::Invalid(cause.into()))
    }

    /// Lists the waiting messages by age, if the new settings turn `drop-oldest` on.
    fn prepare_for(&mut self, at: QueueRef, overrides: &QueueOverrides) -> Result<(), AdminError> {
        let queue = &self.queues[at];
        let when_full = self.settings_with(at, Some(overrides)).when_full;
        if when_full != WhenFull::DropOldest || queue.settings.when_full == WhenFull::DropOldest {
            return Ok(());
        }
        if queue.messages > MAX_TO_SORT {
            return Err(AdminError::Conflict("drop-oldest can be turned on only with at most 200,000 messages"));
        }
        let in_lane = |lane| self.entries_from(self.lanes[lane].entries.head);
        let waiting = queue.slice(0, usize::MAX).0.flat_map(in_lane);
        let waiting = waiting.filter(|&entry| self.entries[entry].state != EntryState::InFlight);
        let mut marks: Vec<_> = waiting.map(|entry| Mark { seq: self.entries[entry].seq, entry }).collect();
        marks.sort_unstable();
        self.queues[at].arrivals = marks.into();
        Ok(())
    }

    fn apply(&mut self, at: QueueRef, topics: Vec<Name>, overrides: &QueueOverrides) {
        let settings = self.settings_with(at, Some(overrides));
        (self.queues[at].settings, self.queues[at].declared_by) = (settings, DeclaredBy::Api);
        self.feed(at, topics);
        self.may_have_room = true;
    }

    fn reread(&mut self, name: Name, text: &str) -> Option<(Vec<Name>, QueueOverrides)> {
        let read = (self.settings.read_declaration)(text);
        read.map_err(|reason| self.notices.push(Notice::Undeclared { queue: name, reason })).ok()
    }

    /// For a start. `None` if the file has taken the queue over.
    pub(super) fn redeclare(&mut self, at: QueueRef, text: &str) -> Option<()> {
        let name = Some(&self.queues[at]).filter(|queue| queue.declared_by != DeclaredBy::File)?.name();
        if let Some((topics, overrides)) = self.reread(name, text) {
            self.apply(at, topics, &overrides);
        }
        Some(())
    }

    /// The same for a subscription.
    pub(super) fn redeclare_subscription(&mut self, name: &Name, text: &str) -> Option<()> {
        if self.entry_in_file(name).is_some() {
            return None;
        }
        if let Some((_, overrides)) = self.reread(name.clone(), text) {
            self.subscription_settings.insert(name.clone(), overrides);
        }
        Some(())
    }

    /// The topics that feed a queue, and the settings in force.
    pub fn declaration(&self, name: &str) -> Result<(Vec<Name>, Arc<QueueSettings>), AdminError> {
        let queue = match (self.find_queue(name), self.own_overrides(name).1) {
            (Ok(at), _) => &self.queues[at],
            // Nobody has subscribed yet, so it is shown as if it were shared.
            (Err(_), Some(own)) => {
                return Ok((Vec::new(), self.profiles.resolve(&self.settings, Profile::Laned, name, Some(own))));
            }
            (Err(error), None) => return Err(error),
        };
        let mut topics: Vec<_> = queue.subscriptions.keys().cloned().collect();
        topics.sort_unstable();
        Ok((topics, queue.settings.clone()))
    }

    pub(super) fn check_deletable(&self, at: QueueRef) -> Result<(), AdminError> {
        match self.queues[at].kind {
            QueueKind::Named(_) if self.queues[at].declared_by == DeclaredBy::File => Err(IN_THE_FILE),
            QueueKind::Named(_) | QueueKind::Subscription(_) => Ok(()),
            _ => Err(AdminError::Conflict("a share or a temporary queue ends with its clients: purge it instead")),
        }
    }
}
