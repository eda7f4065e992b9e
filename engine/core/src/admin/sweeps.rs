//! A sweep is a long job that an operator has asked for. The caller holds its progress, and asks for each slice.

use super::Admin;
use super::declarations::IN_THE_FILE;
use crate::context::QueueRef;
use crate::model::view::DeclaredBy;
use crate::model::{AdminError, QueueKind, Sweep, SweepKind};

impl Admin<'_> {
    /// Does the next slice, and returns true once all is done.
    pub(super) fn continue_sweep(&mut self, sweep: &mut Sweep) -> Result<bool, AdminError> {
        let queue = match self.queues.find_listed(&sweep.queue) {
            Ok(queue) => queue,
            // A subscription may have settings while it does not exist.
            Err(_) if sweep.kind == SweepKind::Refresh => return Ok(true),
            Err(_)
                if sweep.kind == SweepKind::Delete
                    && self.queues.forget_subscription_settings(self.cx, &sweep.queue) =>
            {
                return Ok(true);
            }
            Err(missing) => return Err(missing),
        };
        sweep.up_to.get_or_insert(self.cx.journal.last_seq());
        self.cx.slice.begin();
        match &sweep.kind {
            SweepKind::Purge => Ok(self.queues.purge(self.cx, queue, sweep)),
            SweepKind::Delete => self.purge_and_delete(queue, sweep),
            SweepKind::DeadLetter(group) => {
                let lane = self.queues.find_lane(&sweep.queue, group)?;
                self.queues.dead_letter_lane(self.cx, lane, sweep)
            }
            SweepKind::Rebalance => self.queues.rebalance(self.cx, queue, sweep),
            SweepKind::Refresh => Ok(self.queues.update_all_lanes(self.cx, queue, sweep)),
        }
    }

    fn purge_and_delete(&mut self, queue: QueueRef, sweep: &mut Sweep) -> Result<bool, AdminError> {
        match self.queues[queue].kind() {
            QueueKind::Named(_) if self.queues[queue].declared_by() == DeclaredBy::File => return Err(IN_THE_FILE),
            QueueKind::Named(_) | QueueKind::Subscription(_) => {}
            _ => {
                return Err(AdminError::Conflict(
                    "a share or a temporary queue ends with its clients: purge it instead",
                ));
            }
        }
        let is_empty = self.queues.purge(self.cx, queue, sweep);
        if is_empty {
            self.session_manager().delete_queue(queue);
            self.queues.forget_subscription_settings(self.cx, &sweep.queue);
        }
        Ok(is_empty)
    }
}
