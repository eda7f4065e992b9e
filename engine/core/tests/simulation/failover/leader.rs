//! One core of a cluster, driven as the runtime drives it.

use std::collections::{BTreeMap, VecDeque};

use lanemq_core::*;

use super::node::{Node, ToLeader};
use crate::disk::Disk;
use crate::rig::handle_all;

/// Stands for a client by its node and its number there.
type Remote = (usize, u64);

pub struct Leader {
    core: Core,
    disk: Disk,
    in_flight: VecDeque<Batch>,
    clients: BTreeMap<Remote, ClientId>,
    /// These wait until the core serves.
    held: Vec<(ClientId, ToLeader)>,
}

impl Leader {
    pub fn elect(mut disk: Disk, settings: &Settings, now: Time) -> Self {
        let restore = Restore::new(settings.clone(), Box::new(|_| Err("no selectors".into())), now);
        let mut core = disk.feed(restore).finish_as_leader();
        disk.apply(core.take_batch());
        core.committed();
        core.await_nodes(now, |_| Span::FOREVER);
        Self { core, disk, in_flight: VecDeque::new(), clients: BTreeMap::new(), held: Vec::new() }
    }

    pub fn stop_waiting_for(&mut self, node: usize, now: Time) {
        self.core.await_nodes(now, |name| if name == node.to_string() { Span::ZERO } else { Span::FOREVER });
    }

    pub fn receive(&mut self, node: &mut Node, count: usize) {
        for (number, message) in node.take_sent(count) {
            let remote = (node.index, number);
            let id = *self.clients.entry(remote).or_insert_with(|| self.core.connect(u64::MAX));
            if let ToLeader::Disconnect = message {
                self.clients.remove(&remote);
            }
            self.handle(id, message);
        }
    }

    fn handle(&mut self, id: ClientId, message: ToLeader) {
        match message {
            ToLeader::Node(request) => self.core.handle_for_node(id, request),
            message if !self.core.is_serving() && !self.core.stands_for_node(id) => self.held.push((id, message)),
            ToLeader::Commands(commands) => handle_all(&mut self.core, id, commands),
            ToLeader::Disconnect => self.core.disconnect(id, Ending::Lost),
        }
    }

    pub fn lose(&mut self, node: usize) {
        for (_, id) in self.clients.extract_if((node, 0)..=(node, u64::MAX), |_, _| true).collect::<Vec<_>>() {
            self.handle(id, ToLeader::Disconnect);
        }
    }

    pub fn turn(&mut self, now: Time, nodes: &mut [Node]) {
        self.core.advance(now);
        if self.core.is_serving() {
            for (id, message) in std::mem::take(&mut self.held) {
                self.handle(id, message);
            }
        }
        self.core.dispatch();
        self.disk.serve_backlogs(&mut self.core);
        while let Some((id, events)) = self.core.poll_events() {
            let read = |event| match event {
                Event::Fetch(delivery) => {
                    let envelope = self.disk.read(delivery.seq).expect("a delivered message is committed");
                    Event::deliver(delivery, envelope)
                }
                event => event,
            };
            if let Some((&(node, number), _)) = self.clients.iter().find(|(_, other)| **other == id) {
                nodes[node].send_to(number, Broadcast::expand_all(events).into_iter().map(read).collect());
            }
        }
    }

    pub fn begin_commit(&mut self) {
        if self.core.pending_records().is_some() && self.in_flight.len() < 4 {
            self.in_flight.push_back(self.core.take_batch());
        }
    }

    pub fn commit_oldest(&mut self) {
        if let Some(batch) = self.in_flight.pop_front() {
            self.disk.apply(batch);
            self.core.committed();
        }
    }

    pub fn hand_over(&mut self) {
        self.core.hand_over(None);
        self.in_flight.push_back(self.core.take_batch());
    }

    pub fn crash(&mut self, batches_that_survive: usize) -> Disk {
        self.in_flight.drain(..).take(batches_that_survive).for_each(|batch| self.disk.apply(batch));
        std::mem::take(&mut self.disk)
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn is_drained(&self) -> bool {
        self.core.is_serving() && self.disk.message_count() == 0 && self.in_flight.is_empty()
    }

    pub fn check_invariants(&self) {
        assert_eq!(self.core.check_invariants().map_err(|error| format!("{error:#}")), Ok(()));
    }
}
