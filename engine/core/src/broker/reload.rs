//! Putting new rules and rights into force while clients are connected.

use super::{Core, Notice};
use crate::rights::ANONYMOUS;
use crate::state::{Login, QueueRef};
use crate::{Access, Name, QueueKind, Refusal, TopicRule};

impl Core {
    /// Clients that lose a right are disconnected, and so are
    /// those of `logged_out`, where `None` is the nameless ones.
    pub fn reconfigure(&mut self, rules: Vec<TopicRule>, access: Access, logged_out: &[Option<Name>]) {
        self.settings.rules = rules;
        let earlier = std::mem::replace(&mut self.settings.access, access);
        if earlier != self.settings.access {
            self.rebind_changed(&earlier);
        }
        let logged_out: hashbrown::HashSet<_> = logged_out.iter().map(Option::as_ref).collect();
        for id in self.clients.keys().collect::<Vec<_>>() {
            let (login, old) = (self.clients[id].login.clone(), self.clients[id].rights.take());
            self.log_in(id, login.clone());
            let keeps_all = match (&self.clients[id].rights, old) {
                (Some(new), Some(old)) => new.only_adds_to(&old),
                (new, _) => new.is_none(),
            };
            let id_of = |session: QueueRef| match &self.queues[session].kind {
                QueueKind::Session(id) => Some(id),
                _ => None,
            };
            let client_id = self.clients[id].session.and_then(id_of);
            let keeps_id = client_id.is_none_or(|client_id| self.may_use_client_id(id, client_id).is_ok());
            if matches!(login, Login::User(_)) && (!keeps_all || !keeps_id || logged_out.contains(&login.user())) {
                self.evict(id, Refusal::Forbidden(Name::new_static("the user's rights or password have changed")));
            }
        }
        // With no users left anyone may connect, and so go on with a session.
        let is_removed = |user| !self.settings.access.contains_key(user);
        if !self.settings.access.is_empty() && earlier.keys().any(is_removed) {
            self.end_sessions_of_removed_users(&earlier);
        }
    }

    fn rebind_changed(&mut self, earlier: &Access) {
        let access = &self.settings.access;
        let has_changed = |at: &QueueRef| {
            let user = self.queues[*at].user().map_or(ANONYMOUS, Name::as_str);
            earlier.is_empty() != access.is_empty() || earlier.get(user) != access.get(user)
        };
        for queue in self.queues.keys().filter(has_changed).collect::<Vec<_>>() {
            self.rebind(queue);
        }
    }

    fn end_sessions_of_removed_users(&mut self, earlier: &Access) {
        let mut counts = std::collections::BTreeMap::<Name, usize>::new();
        for at in self.queues.keys().collect::<Vec<_>>() {
            let user = self.queues.get(at).and_then(|queue| queue.session.as_ref()?.facts.user.clone());
            if let Some(user) =
                user.filter(|user| earlier.contains_key(user) && !self.settings.access.contains_key(user))
            {
                self.take_session_away(at, Refusal::Forbidden(Name::new_static("the user was removed")));
                *counts.entry(user).or_default() += 1;
            }
        }
        self.notices.extend(counts.into_iter().map(|(user, sessions)| Notice::UserRemoved { user, sessions }));
    }

    /// Brings the routes of a session or subscription up to date with its user's rights.
    pub(super) fn rebind(&mut self, queue: QueueRef) {
        let is_subscription = matches!(self.queues[queue].kind, QueueKind::Session(_) | QueueKind::Subscription(_));
        if is_subscription && !self.queues[queue].is_deleted() {
            for (filter, options) in self.queues[queue].subscriptions.clone() {
                let selector = self.compile(options.selector.as_ref()).unwrap_or(None);
                self.bind(queue, filter, *options, selector);
            }
        }
    }
}
