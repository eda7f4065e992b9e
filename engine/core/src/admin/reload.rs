//! Putting new rules and rights into force while clients are connected.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::Admin;
use crate::access::Users;
use crate::clients::Login;
use crate::context::Notice;
use crate::model::{Access, ClientId, Name, QueueKind, Refusal, TopicRule};

impl Admin<'_> {
    /// Clients that lose a right are disconnected. So are those of `logged_out`, where `None` is the anonymous ones.
    pub(super) fn reconfigure(&mut self, rules: Vec<TopicRule>, access: Access, logged_out: &[Option<Name>]) {
        self.router.set_rules(rules);
        let earlier = std::mem::replace(self.users, Users::new(access));
        let have_users_changed = earlier != *self.users;
        if have_users_changed {
            self.rebind_for_changed_users(&earlier);
        }
        let logged_out: HashSet<_> = logged_out.iter().map(Option::as_ref).collect();
        for client in self.clients.ids().collect::<Vec<_>>() {
            let (login, old) = (self.clients[client].login().clone(), self.clients[client].permissions().clone());
            self.clients.log_in(self.users, client, login.clone());
            let may_stay = self.clients[client].permissions().include(&old)
                && self.may_keep_client_id(client)
                && !logged_out.contains(&login.user());
            if matches!(login, Login::User(_)) && !may_stay {
                let refusal = Refusal::Forbidden(Name::new_static("the user's rights or password have changed"));
                self.session_manager().evict(client, refusal);
            }
        }
        if have_users_changed {
            self.end_sessions_of_removed_users(&earlier);
        }
    }

    fn may_keep_client_id(&self, client: ClientId) -> bool {
        let client = &self.clients[client];
        match client.session().map(|session| self.queues[session].kind()) {
            Some(QueueKind::Session(client_id)) => self.users.check_client_id(client.user(), client_id).is_ok(),
            _ => true,
        }
    }

    fn rebind_for_changed_users(&mut self, earlier: &Users) {
        let mut manager = self.session_manager();
        for queue in manager.queues.keys().collect::<Vec<_>>() {
            if manager.users.has_changed_since(earlier, manager.user_of(queue)) {
                manager.rebind(queue);
            }
        }
    }

    fn end_sessions_of_removed_users(&mut self, earlier: &Users) {
        let mut counts = BTreeMap::<Name, usize>::new();
        for queue in self.queues.keys().collect::<Vec<_>>() {
            if let Some(user) = self.sessions.get(queue).and_then(|session| session.user())
                && self.users.was_removed_since(earlier, user)
            {
                *counts.entry(user.clone()).or_default() += 1;
                let refusal = Refusal::Forbidden(Name::new_static("the user was removed"));
                self.session_manager().evict_and_end_session(queue, refusal);
            }
        }
        for (user, sessions) in counts {
            self.cx.notices.push(Notice::UserRemoved { user, sessions });
        }
    }
}
