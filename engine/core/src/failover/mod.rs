//! The leader's side of a failover: which nodes have clients here, and taking those over from the last leader.

mod gathering;
mod handover;
mod nodes;
mod takeover;

use std::collections::BTreeMap;

use gathering::Gathering;
use takeover::Takeover;

use crate::model::{Checkpoint, ClientId, ConsumerRef, LinkId, Name, NodeId};
use crate::sessions::SessionManager;

/// What this part owns.
pub(crate) struct Nodes {
    /// These nodes have a record, so the next leader waits for them.
    names: BTreeMap<NodeId, Name>,
    by_client: BTreeMap<ClientId, NodeId>,
    phase: Phase,
}

/// Until a core serves, it fires no timer, and its runtime gives it no command.
enum Phase {
    Gathering(Box<Gathering>),
    TakingOver(Box<Takeover>),
    Serving,
}

impl Default for Nodes {
    fn default() -> Self {
        Self { names: BTreeMap::new(), by_client: BTreeMap::new(), phase: Phase::Gathering(Box::default()) }
    }
}

impl Nodes {
    #[inline]
    pub fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving)
    }

    pub fn node_of(&self, client: ClientId) -> Option<NodeId> {
        self.by_client.get(&client).copied()
    }
}

fn consumer_of(parts: &SessionManager, client: ClientId, link: LinkId, part: u8) -> Option<ConsumerRef> {
    parts.clients[client].consumers_of(link).nth(part.into())
}

/// This part's state, and the other parts that it works through. It is borrowed for one input.
pub(crate) struct Failover<'a> {
    pub nodes: &'a mut Nodes,
    pub parts: SessionManager<'a>,
}

impl Failover<'_> {
    pub fn checkpoint_of(&mut self, client: ClientId) -> Checkpoint {
        let SessionManager { clients, publish, .. } = &mut self.parts;
        let (handled, waiting) =
            (clients[client].command_number(), publish.waiting.first_commands_of(client).collect());
        let mut checkpoint = Checkpoint { handled, waiting, ..Checkpoint::default() };
        publish.branches.list_unprepared(clients[client].branches(), &mut checkpoint);
        clients.keep_branches_of(client, &checkpoint);
        checkpoint
    }
}
