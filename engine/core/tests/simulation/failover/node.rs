//! A node with its clients, and both directions of its link to the leader.

use std::collections::{BTreeMap, VecDeque};

use lanemq_core::*;
use rand::Rng;
use rand::rngs::StdRng;

use super::apps::{App, ROLES};
use super::ledger::Ledger;

/// The client with this number stands for the node.
const OWN: u64 = 0;

pub enum ToLeader {
    Node(NodeRequest),
    Commands(Vec<Command>),
    Disconnect,
}

struct Client {
    /// There is none once it has closed its connection.
    app: Option<App>,
    id: u64,
    resumer: Resumer,
    has_had_core: bool,
}

#[derive(Default)]
pub struct Node {
    pub index: usize,
    id: Option<NodeId>,
    is_admitted: bool,
    /// The leader has given it up, or may have.
    is_in_doubt: bool,
    clients: BTreeMap<u64, Client>,
    last_number: u64,
    is_closed: bool,
    sent: VecDeque<(u64, ToLeader)>,
    coming: VecDeque<(u64, Vec<Event>)>,
}

impl Node {
    pub fn new(index: usize) -> Self {
        let mut node = Self { index, ..Self::default() };
        node.link();
        node
    }

    fn link(&mut self) {
        self.last_number += 1;
        let (name, fresh) = (self.index.to_string().into(), NodeId(self.last_number << 8 | self.index as u64));
        self.sent = [(OWN, ToLeader::Node(NodeRequest::Arrive { name, earlier: self.id, fresh }))].into();
        self.coming.clear();
        self.is_admitted = false;
    }

    pub fn lose_link(&mut self, ledger: &mut Ledger, has_leader_noticed: bool) {
        self.clients.values_mut().for_each(|client| client.resumer.suspend());
        self.link();
        if has_leader_noticed {
            self.be_late(ledger);
        }
    }

    pub fn be_late(&mut self, ledger: &mut Ledger) {
        self.is_in_doubt = true;
        self.clients.values().for_each(|client| ledger.doubt(client.id));
    }

    pub fn restart(&mut self, ledger: &mut Ledger) {
        self.be_late(ledger);
        std::mem::take(&mut self.clients).into_values().for_each(|client| ledger.end(client.id));
        self.id = None;
        self.link();
    }

    pub fn take_sent(&mut self, count: usize) -> Vec<(u64, ToLeader)> {
        self.sent.drain(..count.min(self.sent.len())).collect()
    }

    pub fn send_to(&mut self, number: u64, events: Vec<Event>) {
        self.coming.push_back((number, events));
    }

    pub fn receive(&mut self, count: usize, ledger: &mut Ledger) {
        for _ in 0..count {
            let Some((number, mut events)) = self.coming.pop_front() else { return };
            if let Some(Event::NodeAdmitted(admission)) = events.first() {
                self.resume(admission, ledger);
            } else if let Some(client) = self.clients.get_mut(&number) {
                let commands = client.resumer.note_events(&mut events);
                self.sent.push_back((number, ToLeader::Commands(commands)));
                self.hand_to_app(number, events, ledger);
            }
        }
    }

    fn hand_to_app(&mut self, number: u64, events: Vec<Event>, ledger: &mut Ledger) {
        let Some(client) = self.clients.get_mut(&number) else { return };
        if client.resumer.has_left() {
            self.clients.remove(&number);
            return self.sent.push_back((number, ToLeader::Disconnect));
        }
        let Some(app) = &mut client.app else { return };
        let mut commands = Vec::new();
        let is_alive = events.into_iter().all(|event| app.handle(event, &mut commands, ledger));
        self.submit(number, commands);
        if !is_alive {
            self.close(number, ledger);
        }
    }

    fn resume(&mut self, admission: &NodeAdmission, ledger: &mut Ledger) {
        let is_known = self.id.replace(admission.id) == Some(admission.id);
        for number in self.clients.keys().copied().collect::<Vec<_>>() {
            let client = self.clients.get_mut(&number).expect("it is listed");
            let key = ClientKey { node: admission.id, number };
            if !std::mem::replace(&mut client.has_had_core, true) {
                let commands = ToLeader::Commands(client.resumer.take_replay());
                self.sent.extend([(number, ToLeader::Node(NodeRequest::Join(key))), (number, commands)]);
                continue;
            }
            assert!(is_known || self.is_in_doubt, "a node that was in time has been given up");
            let progress = admission.progress.get(&number).map(|progress| &progress[..]);
            match is_known.then(|| client.resumer.resume(key, progress)) {
                Some(Resumption { resume: Ok(resume), commands, events }) => {
                    ledger.resumptions += 1;
                    let resume = ToLeader::Node(NodeRequest::Resume(resume));
                    self.sent.extend([(number, resume), (number, ToLeader::Commands(commands))]);
                    self.hand_to_app(number, events, ledger);
                }
                _ => {
                    assert!(client.app.is_none() || ledger.is_in_doubt(client.id), "a client could not resume");
                    ledger.end(client.id);
                    self.clients.remove(&number);
                }
            }
        }
        self.sent.push_back((OWN, ToLeader::Node(NodeRequest::AllResumed)));
        self.is_admitted = true;
        self.is_in_doubt &= is_known;
    }

    fn submit(&mut self, number: u64, mut commands: Vec<Command>) {
        if let Some(client) = self.clients.get_mut(&number) {
            client.resumer.note_commands(&mut commands);
            if self.is_admitted {
                self.sent.push_back((number, ToLeader::Commands(commands)));
            }
        }
    }

    fn close(&mut self, number: u64, ledger: &mut Ledger) {
        let Some(client) = self.clients.get_mut(&number) else { return };
        if let Some(app) = client.app.take() {
            ledger.end(client.id);
            self.submit(number, app.close());
        }
    }

    pub fn close_all(&mut self, ledger: &mut Ledger) {
        self.is_closed = true;
        self.clients.keys().copied().collect::<Vec<_>>().into_iter().for_each(|number| self.close(number, ledger));
    }

    /// Each node has one app of each role, and starts another when that has gone.
    pub fn run_an_app(&mut self, rng: &mut StdRng, now: Time, ledger: &mut Ledger, is_ending: bool) {
        let role = ROLES[rng.random_range(0..ROLES.len())];
        let has_role = |client: &&mut Client| client.app.as_ref().is_some_and(|app| app.role == role);
        let mut commands = Vec::new();
        let number = match self.clients.iter_mut().find(|(_, client)| has_role(client)) {
            Some((&number, _)) if !is_ending && rng.random_ratio(1, 60) => return self.close(number, ledger),
            Some((&number, client)) => {
                client.app.iter_mut().for_each(|app| app.act(rng, now, &mut commands, ledger, is_ending));
                number
            }
            None if self.is_closed => return,
            None => self.connect(App::new(role, self.index, now, &mut commands, ledger), now, ledger),
        };
        self.submit(number, commands);
    }

    fn connect(&mut self, app: App, now: Time, ledger: &mut Ledger) -> u64 {
        self.last_number += 1;
        let number = self.last_number;
        let mut client =
            Client { id: app.id, app: Some(app), resumer: Resumer::new(now), has_had_core: self.is_admitted };
        match self.id.filter(|_| self.is_admitted) {
            Some(node) => self.sent.push_back((number, ToLeader::Node(NodeRequest::Join(ClientKey { node, number })))),
            None => client.resumer.suspend(),
        }
        if self.is_in_doubt {
            ledger.doubt(client.id);
        }
        self.clients.insert(number, client);
        number
    }

    pub fn is_idle(&self) -> bool {
        self.is_admitted && self.clients.values().all(|client| client.app.as_ref().is_some_and(App::is_idle))
    }
}
