//! A management job on a whole queue or lane, and how far it has come.

use serde::{Deserialize, Serialize};

use super::{Name, Seq, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SweepKind {
    /// Drops the messages that wait.
    Purge,
    Delete,
    /// Moves the waiting messages of a group to the dead-letter queue, and unparks it.
    DeadLetter(Name),
    /// Evens out the lanes of a sticky queue, once.
    Rebalance,
    /// Brings lanes up to date with new settings.
    Refresh,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub(crate) queue: Name,
    pub(crate) kind: SweepKind,
    pub(crate) lane_slot: usize,
    pub(crate) next_delayed: (Time, Seq),
    /// What comes later is left alone, so that a sweep ends under any load.
    pub(crate) up_to: Option<Seq>,
    /// This is the messages or lanes that it has changed.
    pub count: u64,
}

impl Sweep {
    pub fn new(queue: &str, kind: SweepKind) -> Self {
        Self { queue: queue.into(), kind, lane_slot: 0, next_delayed: Default::default(), up_to: None, count: 0 }
    }
}
