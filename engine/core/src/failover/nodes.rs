//! A node arrives, brings its clients, and is lost.

use super::{Failover, Phase, handover};
use crate::model::{ClientId, Ending, Event, Fact, Name, NodeAdmission, NodeId, NodeRequest};
use crate::sessions::SessionManager;

impl Failover<'_> {
    pub fn handle(&mut self, client: ClientId, request: NodeRequest) {
        match request {
            NodeRequest::Arrive { name, earlier, fresh } => self.admit(client, name, earlier, fresh),
            NodeRequest::Join(key) => self.parts.clients.join(client, key),
            NodeRequest::Resume(resume) => self.resume(client, resume),
            NodeRequest::AllResumed => {
                if let (Some(node), Phase::Gathering(gathering)) = (self.nodes.node_of(client), &mut self.nodes.phase) {
                    gathering.note_all_resumed(node);
                }
            }
        }
    }

    /// A new node is answered once it has a record, because its clients could not go on without one.
    fn admit(&mut self, client: ClientId, name: Name, earlier: Option<NodeId>, fresh: NodeId) {
        let (start, mut admission) = (self.parts.cx.journal.position(), None);
        if let Phase::Gathering(gathering) = &mut self.nodes.phase {
            admission = earlier.and_then(|id| gathering.admit(id, self.parts.cx.now));
            // A node that has restarted will not come under its old id.
            let is_replaced = |(id, other): &(&NodeId, &Name)| {
                admission.is_none() && **other == name && gathering.has_yet_to_arrive(**id)
            };
            for node in self.nodes.names.iter().filter(is_replaced).map(|(id, _)| *id).collect::<Vec<_>>() {
                self.give_up(node);
            }
        }
        let admission = admission.unwrap_or_else(|| {
            self.parts.cx.journal.put(Fact::Node(fresh, name.clone()));
            self.nodes.names.insert(fresh, name);
            NodeAdmission { id: fresh, progress: Default::default() }
        });
        self.nodes.by_client.insert(client, admission.id);
        let after = self.parts.cx.journal.commit_point_since(start);
        self.parts.clients.reply(self.parts.cx, client, after, Event::NodeAdmitted(Box::new(admission)));
    }

    /// Call it first when a client disconnects. One that has not said `Leave` has been cut off with all of its node.
    pub fn note_disconnect(&mut self, client: ClientId) {
        let leaving = &self.parts.clients[client];
        let cut_off = leaving.key().filter(|_| !leaving.is_evicted()).map(|key| key.node);
        if let Some(node) = self.nodes.by_client.remove(&client).or(cut_off) {
            self.give_up(node);
        }
    }

    /// No client of the node can resume once this is committed.
    pub(super) fn give_up(&mut self, node: NodeId) {
        if self.nodes.names.remove(&node).is_some() {
            self.parts.cx.journal.delete(Fact::Node(node, Name::default()));
        }
        if let Phase::Gathering(gathering) = &mut self.nodes.phase {
            gathering.give_up(node);
        }
    }

    /// Records what the consumers hold that end with this core, so that the next need not take all for a repeat.
    /// Their sessions stay, and no will is sent.
    pub fn hand_over(&mut self, stopping: Option<NodeId>) {
        if let Some(node) = stopping {
            self.give_up(node);
        }
        if !self.nodes.is_serving() {
            if let Some(encoded) = self.nodes.unused_handover() {
                self.parts.cx.journal.put(Fact::Handover(encoded));
            }
            return;
        }
        let parts: &mut SessionManager = &mut self.parts;
        // The next core would look for the rest of its targets before those that store nothing are back.
        parts.router.finish_fan_out(parts.cx, parts.clients, parts.queues);
        for client in parts.clients.ids().collect::<Vec<_>>() {
            if parts.clients[client].key().is_none_or(|key| !self.nodes.names.contains_key(&key.node)) {
                for link in parts.clients[client].consumers().map(|(link, _)| link).collect::<Vec<_>>() {
                    parts.end_consumers(client, link, Ending::Seen);
                }
            } else if parts.clients[client].has_untold_refusal()
                || parts.publish.waiting.first_commands_of(client).next().is_some()
            {
                // Only the record tells the publishes that wait or were refused from those that have been routed.
                parts.clients.record_progress(parts.cx, client);
            }
        }
        let handover = handover::gather(parts);
        parts.cx.journal.put(Fact::Handover(handover.encode()));
        parts.cx.journal.record_stop();
    }
}
