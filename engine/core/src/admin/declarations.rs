//! What the API says about a queue or a subscription. It cannot touch what the configuration file declares.

use super::Admin;
use crate::context::{Notice, QueueRef};
use crate::model::view::{Declaration, DeclaredBy};
use crate::model::{
    Address, AdminError, DeadLetter, Fact, Name, QueueKind, QueueOverrides, QueueSettings, Refusal, Source,
    TEMPORARY_PREFIX, names_subscription,
};

pub(super) const IN_THE_FILE: AdminError =
    AdminError::Conflict("the configuration file declares this queue: change it there");

impl Admin<'_> {
    /// Creates a queue, or replaces its topics and settings. Returns true if it is new. Its lanes need a sweep of the
    /// kind `Refresh` after this.
    pub(super) fn declare(&mut self, name: &str, json: &str) -> Result<bool, AdminError> {
        Address::queue(name).map_err(Refusal::from)?;
        if name.starts_with(TEMPORARY_PREFIX) {
            return Err(AdminError::Invalid("a temporary queue cannot be declared".into()));
        }
        let (topics, overrides) = (self.queues.config().file().read_declaration)(json).map_err(AdminError::Invalid)?;
        self.check_dead_lettering(name, &overrides)?;
        for topic in &topics {
            self.cx.check_topic_depth(topic)?;
        }
        if self.queues.config().entry_in_file(name).is_some() {
            return Err(IN_THE_FILE);
        }
        if names_subscription(name) {
            return self.declare_subscription(name, json, &topics, overrides);
        }
        let is_new = self.queues.find(&QueueKind::Named(name.into())).is_none();
        let queue = self.queues.find_or_create_named(self.cx, &name.into())?;
        self.queues.prepare_for_settings(queue, &overrides)?;
        self.session_manager().unbind_all(queue);
        if self.queues[queue].is_durable() {
            self.cx.journal.put(Fact::Declared(self.queues[queue].id(), json.into()));
        }
        self.apply_declaration(queue, topics, &overrides);
        Ok(is_new)
    }

    fn apply_declaration(&mut self, queue: QueueRef, topics: Vec<Name>, overrides: &QueueOverrides) {
        self.queues.set_declared_settings(self.cx, queue, overrides);
        self.router.set_topics(self.cx, self.clients, self.queues, queue, topics);
    }

    /// The subscription need not exist.
    fn declare_subscription(
        &mut self,
        name: &str,
        json: &str,
        topics: &[Name],
        overrides: QueueOverrides,
    ) -> Result<bool, AdminError> {
        let existing: Vec<_> = self.queues.listed_as(name).collect();
        if existing.is_empty() && name.contains('*') {
            return Err(AdminError::Invalid("a pattern belongs in the configuration file, under [[queues]]".into()));
        }
        if existing.is_empty() && name.starts_with("$share/") {
            Source::parse(name).map_err(Refusal::from)?;
        }
        let is_own_filter = |topic: &Name| existing.iter().any(|&queue| self.router.binding(queue, topic).is_some());
        if !topics.iter().all(is_own_filter) {
            return Err(AdminError::Invalid("topics: a subscription's filter is its subscriber's choice".into()));
        }
        let (declared, limit) = (self.queues.config().subscription_overrides(), self.cx.limits().queues);
        let was_declared = declared.contains_key(name);
        if !was_declared && declared.len() >= limit {
            return Err(Refusal::limit("queues", limit).into());
        }
        for &queue in &existing {
            self.queues.prepare_for_settings(queue, &overrides)?;
        }
        self.cx.journal.put(Fact::SubscriptionSettings(name.into(), json.into()));
        self.queues.set_subscription_settings(self.cx, name, overrides);
        Ok(!was_declared && existing.is_empty())
    }

    fn check_dead_lettering(&self, name: &str, overrides: &QueueOverrides) -> Result<(), AdminError> {
        let config = self.queues.config();
        let applied = overrides.applied_to(QueueSettings::default().without_dead_lettering());
        let sets_dead_lettering = applied != applied.without_dead_lettering();
        if sets_dead_lettering && !names_subscription(name) && config.is_dead_letter_queue(name) {
            return Err(AdminError::Invalid(
                "this is a dead-letter queue, and nothing is dead-lettered out of one: leave out those settings".into(),
            ));
        }
        if matches!(&overrides.dead_letter, Some(DeadLetter::Queue(to)) if !config.is_dead_letter_queue(to)) {
            return Err(AdminError::Invalid(
                "dead_letter: the name must end in .dlq, or be a dead-letter queue of the configuration file".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn declaration(&self, name: &str) -> Result<Declaration, AdminError> {
        let (config, queue) = (self.queues.config(), self.queues.find_listed(name));
        let own = config.declared_json(name, queue.as_ref().ok().map(|&queue| self.queues[queue].id()));
        let queue = match queue {
            Ok(queue) => queue,
            Err(missing) => {
                let settings = config.settings_of_absent(name).ok_or(missing)?;
                return Ok(Declaration { topics: Vec::new(), settings, own });
            }
        };
        let mut topics: Vec<_> = self.router.bindings_of(queue).map(|(filter, _)| filter.clone()).collect();
        topics.sort_unstable();
        Ok(Declaration { topics, settings: self.queues[queue].settings().clone(), own })
    }

    /// Returns false if the file has taken the queue over.
    pub fn restore_declaration(&mut self, queue: QueueRef, json: &str) -> bool {
        if self.queues[queue].declared_by() == DeclaredBy::File {
            return false;
        }
        if let Some((topics, overrides)) = self.read_stored_declaration(self.queues[queue].name(), json) {
            self.apply_declaration(queue, topics, &overrides);
        }
        true
    }

    /// Returns false if the file has taken the subscription over.
    pub fn restore_subscription_settings(&mut self, name: &Name, json: &str) -> bool {
        if self.queues.config().entry_in_file(name).is_some() {
            return false;
        }
        if let Some((_, overrides)) = self.read_stored_declaration(name.clone(), json) {
            self.queues.set_subscription_settings(self.cx, name, overrides);
        }
        true
    }

    fn read_stored_declaration(&mut self, queue: Name, json: &str) -> Option<(Vec<Name>, QueueOverrides)> {
        match (self.queues.config().file().read_declaration)(json) {
            Ok(declaration) => Some(declaration),
            Err(reason) => {
                self.cx.notices.push(Notice::Undeclared { queue, reason });
                None
            }
        }
    }
}
