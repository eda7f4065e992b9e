//! What has to happen at a time. Nothing ticks, so an idle core has no deadline.

use std::collections::BTreeSet;

use super::{EntryHandle, LaneRef, QueueRef};
use crate::model::{ClientId, ConsumerRef, Name, Span, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// Looks whether a consumer still settles what it holds.
    Progress(ConsumerRef),
    RampStep(QueueRef),
    LaneRetry(LaneRef),
    /// Ends the retry delay of an ungrouped message.
    MessageRetry(EntryHandle),
    /// Forgets the idle lanes that are kept for this long.
    IdleLanes(Span),
    /// Sends a session's will, or ends the session.
    Session(QueueRef),
    UnusedQueue(QueueRef),
    RetainedExpiry(Name),
    TraceUnread(u64),
    TokenExpiry(ClientId),
    /// Fails a branch that has not been prepared, or forgets one that has failed.
    Branch(Name),
}

#[derive(Default)]
pub(crate) struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    pub fn set(&mut self, time: Time, timer: Timer) {
        if time != Time::NEVER {
            self.0.insert((time, timer));
        }
    }

    pub fn cancel(&mut self, time: Time, timer: Timer) {
        self.0.remove(&(time, timer));
    }

    pub fn is_set(&self, time: Time, timer: Timer) -> bool {
        self.0.contains(&(time, timer))
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.first().map(|(time, _)| *time)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        if self.next_deadline()? > now {
            return None;
        }
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
