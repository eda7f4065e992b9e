//! Putting a new configuration file into force while clients are connected.

use hashbrown::HashMap;

use super::Admin;
use crate::context::QueueRef;
use crate::model::view::DeclaredBy;
use crate::model::{AccountKind, Accounts, Name, QueueKind, Review, Settings, Stage, Sweep, SweepKind};

impl Admin<'_> {
    pub(super) fn reconfigure(&mut self, settings: Settings) -> Review {
        let mut review = Review::default();
        self.router.set_rules(settings.rules.clone());
        self.cx.set_limits(settings.limits);
        self.sessions.set_max_expiry(settings.session_expiry);

        for kind in [AccountKind::User, AccountKind::Role] {
            let stored = self.users.all_stored(kind);
            let replaced = settings.access.of_kind(kind).keys().filter(|name| stored.contains_key(*name));
            let line = |name| format!("the stored {} {name:?} is gone, because the file has that name", kind.as_str());
            review.problems.extend(replaced.map(line));
        }
        let earlier_access = self.users.replace_file(self.cx, settings.access.clone());
        let earlier = self.queues.replace_file(self.cx, settings);
        if !earlier.has_same_queues_as(self.queues.config().file()) {
            review.stages.push(Stage::Queues);
            self.declare_queues_of_the_file(&earlier);
        }
        let file = self.queues.config().file();
        if (&earlier.exchanges, &earlier.bindings) != (&file.exchanges, &file.bindings) {
            self.session_manager().retire_topology_of(&earlier);
            self.session_manager().declare_topology_of_the_file();
        }
        if !earlier_access.is_same_as(self.users.file()) {
            review.stages.extend([Stage::Subscriptions, Stage::Clients]);
            let is_gone = |name: &&Name| !self.users.file().users.contains_key(*name);
            review.removed_users = earlier_access.users.keys().filter(is_gone).cloned().collect();
        }
        review
    }

    /// A queue that has left the file keeps its messages, and is fed by no topic from now on.
    fn declare_queues_of_the_file(&mut self, earlier: &Settings) {
        for entry in &earlier.queues {
            if self.queues.config().entry_in_file(&entry.name).is_none()
                && let Some(queue) = self.queues.find(&QueueKind::Named(entry.name.clone()))
            {
                self.router.set_topics(self.cx, self.clients, self.queues, queue, Vec::new());
            }
        }
        let earlier: HashMap<_, _> = earlier.queues.iter().map(|entry| (&entry.name, entry)).collect();
        let entries = self.queues.config().file().queues.iter();
        for entry in entries.filter(|entry| earlier.get(&entry.name) != Some(entry)).cloned().collect::<Vec<_>>() {
            let kind = QueueKind::Named(entry.name.clone());
            if kind.has_reserved_name() {
                continue;
            }
            let queue = self.queues.find(&kind).unwrap_or_else(|| self.queues.create_required(self.cx, entry.name));
            if self.queues[queue].declared_by() != DeclaredBy::File {
                self.session_manager().unbind_all(queue);
                self.session_manager().forget_lifetime(queue);
                self.queues.give_to_file(self.cx, queue);
            }
            self.router.set_topics(self.cx, self.clients, self.queues, queue, entry.topics);
        }
    }

    /// Returns true once the queue follows the file, with all its lanes.
    pub(super) fn review_queue(&mut self, queue: QueueRef, review: &mut Review) -> bool {
        if self.queues[queue].is_deleted() {
            review.refresh = None;
            return true;
        }
        if review.refresh.is_none() {
            self.session_manager().limit_expiry(queue);
            match self.queues.follow_file(self.cx, queue) {
                Ok(has_changed) => review.refresh = has_changed.then(|| Sweep::new("", SweepKind::Refresh)),
                Err(error) => {
                    review.problems.push(format!("queue {:?} keeps its settings: {error}", self.queues[queue].name()));
                }
            }
        }
        review.refresh.take_if(|sweep| self.queues.update_all_lanes(self.cx, queue, sweep));
        review.refresh.is_none()
    }
}
