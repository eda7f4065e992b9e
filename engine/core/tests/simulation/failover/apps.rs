//! The programs at the nodes. None of them knows of failovers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lanemq_core::*;
use rand::Rng;
use rand::rngs::StdRng;
use smol_str::format_smolstr;

use super::ledger::{Ledger, Message};
use crate::rig::body;

const SENDS: LinkId = LinkId(0);
const SOURCE: LinkId = LinkId(1);
const WINDOW: u64 = 24;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Role {
    /// It sends to the queue, the sessions' topic or the topic that nobody stores.
    Sender,
    Worker,
    /// It takes from the queue in transactions, which also send to it.
    TransactedWorker,
    Device,
    /// It has a topic subscription and an exclusive queue, which both end with it.
    Watcher,
}

pub const ROLES: [Role; 6] =
    [Role::Sender, Role::Sender, Role::Worker, Role::TransactedWorker, Role::Device, Role::Watcher];

pub struct App {
    pub role: Role,
    pub id: u64,
    name: Name,
    is_ready: bool,
    sent: BTreeMap<Name, u64>,
    /// Each is owed once it is confirmed, if it has a name.
    unconfirmed: VecDeque<Option<Message>>,
    held: VecDeque<(Tag, Message)>,
    /// These are what its commit takes, and what it sends.
    committing: Option<(Vec<Message>, Option<Message>)>,
    settled: u64,
    last_seen: BTreeMap<Name, (u64, Time)>,
    ready_at: Time,
    crashes_before: u64,
}

fn envelope(to: &str, group: &Name, number: u64, now: Time) -> Arc<Envelope> {
    let (address, payload) = (Address::parse(to).expect("a valid address"), number.to_string().into_bytes().into());
    let mut envelope = Envelope::new(address, Arc::default(), Format::PLAIN, payload, now);
    (envelope.group, envelope.durable) = (Some(group.clone()), to != "topic://live");
    Arc::new(envelope)
}

impl App {
    pub fn new(role: Role, node: usize, now: Time, commands: &mut Vec<Command>, ledger: &mut Ledger) -> Self {
        let id = ledger.new_app();
        let name = if role == Role::Device { format_smolstr!("device-{node}") } else { format_smolstr!("app-{id}") };
        let attach = |source| Command::Attach(SOURCE, Box::new(Attach::to(Source::parse(source).expect("a source"))));
        match role {
            Role::Sender => {}
            Role::Worker | Role::TransactedWorker => commands.push(attach("q")),
            Role::Watcher => {
                let terms = QueueTerms { exclusive: true, ..QueueTerms::default() };
                commands.push(Command::Topology(Box::new(TopologyRequest::DeclareQueue(name.clone(), terms))));
                commands.push(attach("topic://+"));
            }
            Role::Device => {
                let will = Will { envelope: envelope("topic://wills", &"will".into(), id, now), delay: Span::ZERO };
                commands.push(Command::OpenSession(Box::new(OpenSession {
                    link: SOURCE,
                    client: name.clone(),
                    clean: false,
                    ends_on_refusal: false,
                    expiry: Span::FOREVER,
                    will: Some(will),
                    window: WINDOW as u32,
                    terms: ConnectionTerms::default(),
                })));
                let options = Box::new(SubscriptionOptions { qos: QoS::AtLeastOnce, ..Default::default() });
                let (retained_if_new, retained_if_known) = (false, false);
                commands.push(Command::Subscribe {
                    filter: "news".into(),
                    options,
                    retained_if_new,
                    retained_if_known,
                });
            }
        }
        if !matches!(role, Role::Sender | Role::Device) {
            commands.push(Command::Credit { link: SOURCE, limit: WINDOW, drain: false });
        }
        let (sent, unconfirmed, held, committing, settled, last_seen) = Default::default();
        let (is_ready, crashes_before) = (role == Role::Sender, ledger.crashes);
        Self {
            role,
            id,
            name,
            is_ready,
            sent,
            unconfirmed,
            held,
            committing,
            settled,
            last_seen,
            ready_at: Time::NEVER,
            crashes_before,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.is_ready && self.unconfirmed.is_empty() && self.held.is_empty() && self.committing.is_none()
    }

    pub fn close(self) -> Vec<Command> {
        let close = (self.role == Role::Device).then_some(Command::CloseSession { expiry: None, send_will: false });
        close.into_iter().chain([Command::Leave(Ending::Seen)]).collect()
    }

    /// Returns false if the broker has ended it.
    pub fn handle(&mut self, event: Event, commands: &mut Vec<Command>, ledger: &mut Ledger) -> bool {
        match event {
            Event::Confirmed { count, .. } => {
                self.unconfirmed.drain(..count as usize).flatten().for_each(|message| ledger.owe(message));
            }
            Event::Deliver(delivery, envelope) => {
                commands.push(Command::Grant { byte_credit: delivery.byte_credit, window: 0 });
                self.receive(&delivery, &envelope, ledger);
            }
            Event::Committed(_, result) => {
                let (taken, sent) = self.committing.take().expect("a commit is answered once");
                if result.is_ok() {
                    taken.iter().for_each(|message| ledger.settle(self.id, message, true));
                }
                sent.into_iter().for_each(|sent| if result.is_ok() { ledger.owe(sent) } else { ledger.refuse(sent) });
            }
            Event::Attached(_, Ok(())) | Event::Subscribed(Ok(())) => {
                assert!(!std::mem::replace(&mut self.is_ready, true), "a request was answered twice");
            }
            Event::SessionOpened(Ok(_)) => {}
            Event::Topology(reply) => assert!(reply.is_ok() || ledger.is_in_doubt(self.id), "{reply:?}"),
            other => {
                assert!(ledger.is_in_doubt(self.id), "{} of a surviving node has got {other:?}", self.name);
                return false;
            }
        }
        true
    }

    fn receive(&mut self, delivery: &Delivery, envelope: &Envelope, ledger: &mut Ledger) {
        let (group, number) = (envelope.group.clone().unwrap_or_default(), body(envelope).parse().expect("a number"));
        let message = (
            if self.role == Role::Worker || self.role == Role::TransactedWorker {
                "q".into()
            } else {
                self.name.clone()
            },
            group,
            number,
        );
        if message.1 == "will" {
            assert!(ledger.is_in_doubt(number), "the will of {number} was sent");
        } else if self.role == Role::Watcher {
            self.check_order(&message, envelope, ledger);
        } else {
            ledger.deliver(self.id, &message, delivery);
        }
        self.held.extend(delivery.tag.map(|tag| (tag, message)));
    }

    /// Of the durable messages that are sent once it has subscribed, a watcher may miss one only at a crash.
    fn check_order(&mut self, message: &Message, envelope: &Envelope, ledger: &mut Ledger) {
        let (_, group, number) = message;
        let seen = (*number, envelope.arrived_at);
        let Some((last, last_sent_at)) = self.last_seen.insert(group.clone(), seen) else { return };
        if !ledger.is_in_doubt(self.id) {
            let may_skip = !envelope.durable || ledger.crashes > self.crashes_before || last_sent_at <= self.ready_at;
            assert!(last + 1 == *number || (may_skip && last < *number), "{message:?} has followed {last}");
            ledger.checked_for_gaps += u64::from(!may_skip);
        }
    }

    pub fn act(
        &mut self,
        rng: &mut StdRng,
        now: Time,
        commands: &mut Vec<Command>,
        ledger: &mut Ledger,
        is_ending: bool,
    ) {
        if self.is_ready {
            self.ready_at = self.ready_at.min(now);
        }
        let count = rng.random_range(if is_ending { 4..20 } else { 1..4 });
        match self.role {
            Role::Sender if !is_ending && self.unconfirmed.len() < 30 => {
                (0..count).for_each(|_| commands.push(self.publish(rng, now)));
            }
            Role::Sender => {}
            Role::TransactedWorker => self.commit(count, now, commands, ledger, is_ending),
            _ => {
                for (tag, message) in self.held.drain(..count.min(self.held.len())).collect::<Vec<_>>() {
                    let gives_back = self.role == Role::Worker && !is_ending && rng.random_ratio(1, 12);
                    ledger.settle(self.id, &message, !gives_back);
                    commands.push(Command::Settle(tag, if gives_back { Outcome::FAILED } else { Outcome::Accepted }));
                    self.grant(1, commands);
                }
            }
        }
        if self.role == Role::Watcher && !is_ending && rng.random_ratio(1, 8) {
            commands.push(Command::Topology(Box::new(TopologyRequest::FindQueue(self.name.clone()))));
        }
    }

    fn grant(&mut self, count: usize, commands: &mut Vec<Command>) {
        self.settled += count as u64;
        commands.push(match self.role {
            Role::Device => Command::Grant { byte_credit: 0, window: count as u32 },
            _ => Command::Credit { link: SOURCE, limit: self.settled + WINDOW, drain: false },
        });
    }

    fn next_message(&mut self, to: &str, stream: u32, now: Time) -> (Arc<Envelope>, Message) {
        let group = format_smolstr!("{}-{stream}", self.name);
        let number = self.sent.entry(group.clone()).and_modify(|number| *number += 1).or_insert(1);
        (envelope(to, &group, *number, now), (to.into(), group, *number))
    }

    fn publish(&mut self, rng: &mut StdRng, now: Time) -> Command {
        let stream = rng.random_range(0..6);
        let to = ["q", "q", "q", "topic://news", "topic://news", "topic://live"][stream as usize];
        let (envelope, message) = self.next_message(to, stream, now);
        let confirm = stream != 2;
        if confirm {
            self.unconfirmed.push_back((to == "q").then_some(message));
        }
        Command::Publish(SENDS, Publish { envelope, confirm, receipt: None, is_on_channel: false })
    }

    fn commit(&mut self, count: usize, now: Time, commands: &mut Vec<Command>, ledger: &mut Ledger, is_ending: bool) {
        if self.committing.is_some() || self.held.is_empty() {
            return;
        }
        let (tags, taken): (Vec<_>, Vec<_>) = self.held.drain(..count.min(self.held.len())).unzip();
        let (send, sent) = (!is_ending).then(|| self.next_message("q", 0, now)).unzip();
        taken.iter().for_each(|message| ledger.offer(self.id, message));
        commands.extend(tags.iter().map(|&tag| Command::Enlist(tag)));
        let settles = tags.iter().map(|&tag| (tag, Outcome::Accepted)).collect();
        commands.push(Command::Commit(
            SENDS,
            Box::new(Transaction { sends: send.into_iter().collect(), settles, ..Default::default() }),
        ));
        self.grant(tags.len(), commands);
        self.committing = Some((taken, sent));
    }
}
