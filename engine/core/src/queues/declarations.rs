//! Changing the settings of queues that exist.

use super::Queues;
use crate::context::{Context, QueueRef};
use crate::model::view::DeclaredBy;
use crate::model::{
    AdminError, Category, Fact, Name, QueueKind, QueueOverrides, QueueSettings, QueueTerms, Settings, WhenFull,
};

/// Turning `drop-oldest` on sorts the waiting messages in one go.
const MAX_TO_SORT: u64 = 200_000;

impl Queues {
    /// Call it before new settings are put in force. If they turn `drop-oldest` on, it lists the messages by age.
    pub fn prepare_for_settings(&mut self, queue_ref: QueueRef, overrides: &QueueOverrides) -> Result<(), AdminError> {
        let queue = &self.queues[queue_ref];
        let settings = self.config.settings_with(&queue.kind, queue.policy, Some(overrides), queue.terms());
        if queue.terms.is_some() && overrides.applied_to(QueueSettings::clone(&settings)) != *settings {
            return Err(AdminError::Conflict(
                "the client that declared this queue has set that with an argument, which wins: change it there",
            ));
        }
        self.prepare_for_when_full(queue_ref, settings.when_full)
    }

    fn prepare_for_when_full(&mut self, queue_ref: QueueRef, when_full: WhenFull) -> Result<(), AdminError> {
        let queue = &self.queues[queue_ref];
        let is_turned_on = when_full == WhenFull::DropOldest && queue.settings.when_full != WhenFull::DropOldest;
        if !is_turned_on || queue.policy.ignores_groups() {
            return Ok(());
        }
        if queue.messages > MAX_TO_SORT {
            return Err(AdminError::Conflict("drop-oldest can be turned on only with at most 200,000 messages"));
        }
        let entries =
            queue.lane_slots.iter().flat_map(|(_, &lane)| self.entries.walk_from(self.lanes[lane].entries.head));
        let waiting = entries.filter(|&entry| !self.entries[entry].is_in_flight());
        let mut by_age: Vec<_> = waiting.map(|entry| self.entries.handle(entry)).collect();
        by_age.sort_unstable();
        self.queues[queue_ref].by_age = by_age.into();
        Ok(())
    }

    /// Gives a named queue the settings that the API has declared for it.
    pub fn set_declared_settings(&mut self, cx: &mut Context, queue_ref: QueueRef, overrides: &QueueOverrides) {
        let queue = &mut self.queues[queue_ref];
        queue.settings = self.config.settings_with(&queue.kind, queue.policy, Some(overrides), queue.terms());
        queue.declared_by = DeclaredBy::Api;
        self.config.queue_overrides.insert(queue.id, overrides.clone());
        cx.note_freed_space();
        self.rank_consumers(queue_ref);
    }

    /// New queues follow `file` from now on. Returns what the file said before.
    pub fn replace_file(&mut self, cx: &mut Context, file: Settings) -> Settings {
        for entry in &file.queues {
            self.forget_subscription_settings(cx, &entry.name);
        }
        self.config.replace_file(file)
    }

    /// Discards what the API or a client has declared for a named queue, because the file now declares it.
    pub fn give_to_file(&mut self, cx: &mut Context, queue_ref: QueueRef) {
        self.make_durable(cx, queue_ref);
        let queue = &mut self.queues[queue_ref];
        if self.config.queue_overrides.remove(&queue.id).is_some() {
            cx.journal.delete(Fact::Declared(queue.id, Name::default()));
        }
        cx.memory.remove(Category::Queues, queue.terms_cost());
        if queue.terms.take().is_some() {
            cx.journal.delete(Fact::Terms(queue.id, QueueTerms::default()));
        }
        queue.declared_by = DeclaredBy::File;
    }

    /// Works a queue's settings out again after the file has changed. Returns true if they are other than before.
    pub fn follow_file(&mut self, cx: &mut Context, queue_ref: QueueRef) -> Result<bool, AdminError> {
        let queue = &self.queues[queue_ref];
        let (settings, declared_by) = match (self.config.queue_overrides.get(&queue.id), queue.terms()) {
            (None, None) => self.config.settings_for(&queue.kind, queue.policy),
            (own, terms) => (self.config.settings_with(&queue.kind, queue.policy, own, terms), queue.declared_by),
        };
        let has_changed = settings != queue.settings;
        self.queues[queue_ref].declared_by = declared_by;
        self.prepare_for_when_full(queue_ref, settings.when_full)?;
        self.queues[queue_ref].settings = settings;
        if has_changed {
            self.queues[queue_ref].dead_letter_queue = None;
            cx.note_freed_space();
            self.rank_consumers(queue_ref);
        }
        Ok(has_changed)
    }

    /// Gives a queue that nobody has declared yet the terms of a client.
    pub fn set_terms(&mut self, cx: &mut Context, queue_ref: QueueRef, terms: QueueTerms) -> Result<(), AdminError> {
        let queue = &self.queues[queue_ref];
        let when_full = self.config.settings_with(&queue.kind, queue.policy, None, Some(&terms)).when_full;
        self.prepare_for_when_full(queue_ref, when_full)?;
        if self.queues[queue_ref].is_recorded() {
            cx.journal.put(Fact::Terms(self.queues[queue_ref].id, terms.clone()));
        }
        self.restore_terms(cx, queue_ref, terms);
        self.rank_consumers(queue_ref);
        Ok(())
    }

    pub fn restore_terms(&mut self, cx: &mut Context, queue: QueueRef, terms: QueueTerms) {
        let queue = &mut self.queues[queue];
        queue.settings = self.config.settings_with(&queue.kind, queue.policy, None, Some(&terms));
        (queue.terms, queue.declared_by) = (Some(Box::new(terms)), DeclaredBy::Client);
        cx.memory.add(Category::Queues, queue.terms_cost());
    }

    /// Sets what the API has declared for the subscriptions or shares of a name, now and in the future.
    pub fn set_subscription_settings(&mut self, cx: &mut Context, name: &str, overrides: QueueOverrides) {
        self.config.subscription_overrides_mut().insert(name.into(), overrides);
        for queue in self.listed_as(name).collect::<Vec<_>>() {
            if !matches!(self.queues[queue].kind, QueueKind::Named(_)) {
                self.apply_settings_for_name(queue);
                self.rank_consumers(queue);
            }
        }
        cx.note_freed_space();
    }

    /// Returns false if the API had declared none.
    pub fn forget_subscription_settings(&mut self, cx: &mut Context, name: &str) -> bool {
        let was_declared = self.config.subscription_overrides_mut().remove(name).is_some();
        if was_declared {
            cx.journal.delete(Fact::SubscriptionSettings(name.into(), Name::default()));
        }
        was_declared
    }

    pub(super) fn apply_settings_for_name(&mut self, queue: QueueRef) {
        let queue = &mut self.queues[queue];
        (queue.settings, queue.declared_by) = self.config.settings_for(&queue.kind, queue.policy);
    }

    /// A paused queue takes messages, and delivers none.
    pub fn set_paused(&mut self, cx: &mut Context, queue: QueueRef, is_paused: bool) {
        let queue = &mut self.queues[queue];
        queue.is_paused = is_paused;
        match (queue.is_durable, is_paused) {
            (false, _) => {}
            (true, true) => cx.journal.put(Fact::Paused(queue.id)),
            (true, false) => cx.journal.delete(Fact::Paused(queue.id)),
        }
        for consumer in queue.consumers.clone() {
            self.wake(consumer);
        }
    }
}
