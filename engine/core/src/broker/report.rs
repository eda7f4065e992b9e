//! What the core tells an operator: figures on request, and notices for the log.

use super::{Core, OperatorError};
use crate::state::QueueRef;
use crate::{Name, QueueKind, Source, Span, Time};

/// A queue that keeps dropping is reported this often.
const NOTICE_EVERY: Span = Span::seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub published: u64,
    pub delivered: u64,
    pub accepted: u64,
    pub refused: u64,
    pub dropped: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub duplicates: u64,
    /// Replaced by a newer message of their group, under `last_value`.
    pub superseded: u64,
    pub sessions: usize,
    pub sessions_online: usize,
    pub subscriptions: usize,
    pub retained: usize,
    pub messages: usize,
    pub memory: u64,
    drop_noticed_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueReport {
    pub name: Name,
    pub ready: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub bytes: u64,
    pub consumers: usize,
    pub groups: usize,
    pub dropped: u64,
    pub parked: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// `total` counts since the broker started.
    Dropped {
        queue: Option<Name>,
        total: u64,
        reason: String,
    },
    Parked {
        queue: Name,
        group: Name,
    },
}

impl Core {
    pub fn poll_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn stats(&self) -> Stats {
        Stats { messages: self.entries.len() + self.delayed.len(), memory: self.memory_used(), ..self.stats.clone() }
    }

    /// A queue or a share, by the name in its report.
    pub(super) fn find_queue(&self, name: &str) -> Result<QueueRef, OperatorError> {
        let share = match Source::parse_mqtt(name) {
            Ok(Source::Share { name, filter }) => Some(QueueKind::Share { name, filter }),
            _ => None,
        };
        let mut kinds = [QueueKind::Named(name.into()), QueueKind::Temporary(name.into())].into_iter().chain(share);
        let subscription = || {
            let laned = self.queues.keys().filter(|&queue| !self.queues[queue].is_ordinary);
            laned.into_iter().find(|&queue| self.queues[queue].name() == name)
        };
        let found = kinds.find_map(|kind| self.named.get(&kind).copied());
        found.or_else(subscription).ok_or_else(|| OperatorError::NoQueue(name.into()))
    }

    pub fn queue_report(&self, name: &str) -> Result<QueueReport, OperatorError> {
        let at = self.find_queue(name)?;
        let queue = &self.queues[at];
        let parked = self.parked.keys().map(|&lane| &self.lanes[lane]).filter(|lane| lane.queue == at);
        let mut parked: Vec<_> = parked.filter_map(|lane| lane.group.clone()).collect();
        parked.sort_unstable();
        Ok(QueueReport {
            name: queue.name(),
            ready: queue.messages - queue.in_flight - queue.delayed,
            in_flight: queue.in_flight,
            delayed: queue.delayed,
            bytes: queue.bytes,
            consumers: queue.consumers.len(),
            groups: queue.lanes.len(),
            dropped: queue.dropped,
            parked,
        })
    }

    pub(super) fn count_drop(&mut self, queue: QueueRef, reason: &str) {
        let queue = &mut self.queues[queue];
        self.stats.dropped += 1;
        queue.dropped += 1;
        if queue.dropped == 1 || self.now - queue.drop_noticed_at >= NOTICE_EVERY {
            queue.drop_noticed_at = self.now;
            self.notices.push(Notice::Dropped {
                queue: Some(queue.name()),
                total: queue.dropped,
                reason: reason.into(),
            });
        }
    }

    /// A message that expects no answer was dropped outside any queue.
    pub(super) fn count_unrouted_drop(&mut self, reason: &dyn std::fmt::Display) {
        self.stats.dropped += 1;
        if self.now - self.stats.drop_noticed_at >= NOTICE_EVERY {
            self.stats.drop_noticed_at = self.now;
            self.notices.push(Notice::Dropped { queue: None, total: self.stats.dropped, reason: reason.to_string() });
        }
    }
}
