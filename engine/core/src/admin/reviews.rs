//! A review brings a change to the clients and queues that exist. The caller holds its progress, and asks for each slice.

use super::Admin;
use crate::context::{Notice, QueueRef};
use crate::model::{Accounts, Key, Name, Refusal, Review, Stage};

impl Admin<'_> {
    pub(super) fn continue_review(&mut self, review: &mut Review) {
        self.cx.slice.begin();
        while !self.cx.slice.is_spent()
            && let Some(&stage) = review.stages.last()
        {
            self.cx.slice.spend(4);
            match self.review_next(stage, review) {
                Some(next_slot) => review.next_slot = next_slot,
                None => {
                    review.stages.pop();
                    review.next_slot = 0;
                    review.refresh = None;
                }
            }
        }
        if let Some(user) = review.removed_users.first().filter(|_| review.is_done() && review.ended_sessions > 0) {
            self.cx.notices.push(Notice::UsersRemoved { user: user.clone(), sessions: review.ended_sessions });
        }
    }

    /// Returns the slot to go on from, or `None` at the end of the stage.
    fn review_next(&mut self, stage: Stage, review: &mut Review) -> Option<usize> {
        let any_queue = |admin: &Self, slot| admin.queues.keys_from(slot, usize::MAX).0.next();
        match stage {
            Stage::Clients => {
                let client = self.clients.first_from(review.user.as_ref(), review.next_slot)?;
                review.disconnected += usize::from(!self.session_manager().review_client(client));
                Some(client.index() + 1)
            }
            Stage::Subscriptions => {
                let queue = match &review.user {
                    Some(user) => self.sessions.first_of_user_from(user, review.next_slot)?,
                    None => any_queue(self, review.next_slot)?,
                };
                self.review_subscription(queue, review);
                Some(queue.index() + 1)
            }
            Stage::Queues => {
                let queue = any_queue(self, review.next_slot)?;
                if queue.index() != review.next_slot {
                    review.refresh = None;
                }
                Some(queue.index() + usize::from(self.review_queue(queue, review)))
            }
        }
    }

    fn review_subscription(&mut self, queue: QueueRef, review: &mut Review) {
        // With no users left anyone may connect and go on with a session, so then nobody counts as removed.
        let is_of_removed_user = !self.users.is_open()
            && self
                .sessions
                .get(queue)
                .and_then(|session| session.user())
                .is_some_and(|user| review.removed_users.contains(user));
        let principal = is_of_removed_user.then(|| self.session_manager().principal_of(queue));
        if principal.is_some_and(|principal| !self.users.exists(&principal)) {
            review.ended_sessions += 1;
            let refusal = Refusal::Forbidden(Name::new_static("the user was removed"));
            self.session_manager().evict_and_end_session(queue, refusal);
        } else {
            self.session_manager().rebind(queue);
        }
    }
}
