//! How far a change of users or settings has got among the clients and queues that exist.

use std::collections::BTreeSet;

use super::{Name, Sweep};

#[derive(Debug, Default)]
pub struct Review {
    /// Without a user it is about all of them.
    pub(crate) user: Option<Name>,
    pub(crate) removed_users: BTreeSet<Name>,
    /// The last of these is under way.
    pub(crate) stages: Vec<Stage>,
    pub(crate) next_slot: usize,
    /// The queue in that slot has new settings, and this brings its lanes up to date.
    pub(crate) refresh: Option<Sweep>,
    pub(crate) ended_sessions: usize,
    pub disconnected: usize,
    /// These say what could not be put into force.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Clients,
    Subscriptions,
    Queues,
}

impl Review {
    pub fn is_done(&self) -> bool {
        self.stages.is_empty()
    }
}
