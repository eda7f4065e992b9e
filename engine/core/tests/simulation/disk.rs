//! A store in memory, as simple as one can be.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lanemq_core::*;

#[derive(Default)]
pub struct Disk {
    messages: BTreeMap<Seq, (Placement, Arc<Envelope>)>,
    facts: BTreeMap<(u8, String), Fact>,
    numbers: BTreeMap<(QueueId, Name), LaneNumber>,
    seen: Vec<SeenId>,
    /// The backlog file, which no crash leaves behind.
    backlogs: BTreeMap<QueueId, VecDeque<Placement>>,
}

fn key(fact: &Fact) -> (u8, String) {
    match fact {
        Fact::Reserved(_) => (0, String::new()),
        Fact::Queue(id, _) => (1, format!("{id:?}")),
        Fact::Exchange(id, ..) => (0, format!("{id:?}")),
        Fact::Terms(id, _) => (2, format!("client's terms {id:?}")),
        Fact::Binding(id, _) => (3, format!("{id:?}")),
        Fact::Declared(id, _) => (2, format!("declared {id:?}")),
        Fact::Account(kind, name, _) => (0, format!("{kind:?} {name}")),
        Fact::BrokerId(_) => (0, "identity".into()),
        Fact::RemoteSession(client) => (0, format!("session at {client}")),
        Fact::Stopped => (0, "stopped".into()),
        Fact::WallOffset(_) => (0, "wall offset".into()),
        Fact::SubscriptionSettings(name, _) => (0, format!("settings {name}")),
        Fact::Paused(id) => (2, format!("paused {id:?}")),
        Fact::Session(id, _) => (2, format!("{id:?}")),
        Fact::Subscription(id, filter, _) => (3, format!("{id:?} {filter}")),
        Fact::Receipt(id, direction, packet, _) => (4, format!("{id:?} {direction:?} {packet}")),
        Fact::RetainedScan(id, scan) => (4, format!("{id:?} {:?}", scan.first_seq)),
        Fact::Retained(envelope) => (5, envelope.address.to_string()),
        Fact::FanOut(_) => (6, "fan-out".into()),
        Fact::FannedOutBelow(_) => (6, "fanned out below".into()),
        Fact::FannedOutTo(id) => (6, format!("fanned out to {id:?}")),
        Fact::Attempts(seq, _) => (6, format!("{seq:?}")),
        Fact::Parked(id, group, _) => (7, format!("{id:?} {group}")),
        Fact::Branch(id, _) => (8, id.to_string()),
        Fact::Node(id, _) => (0, format!("{id:?}")),
        Fact::Transient(id, _) => (2, format!("a transient {id:?}")),
        Fact::Handover(_) => (9, "handover".into()),
        Fact::Progress(client, _) => (9, format!("{client:?}")),
    }
}

impl Disk {
    pub fn apply(&mut self, batch: Batch) {
        for record in batch.records {
            match record {
                Record::Enqueue(placement, body) => {
                    assert!(self.messages.last_key_value().is_none_or(|(last, _)| *last < placement.seq));
                    let envelope = match body {
                        Enqueued::Envelope(envelope) => Envelope::clone(&envelope),
                        Enqueued::Copy(source, change) => self.messages[&source].1.changed(&change),
                    };
                    self.messages.insert(placement.seq, (placement, Arc::new(envelope)));
                }
                Record::Remove(seq) => assert!(self.messages.remove(&seq).is_some(), "{seq:?} is not stored"),
                Record::Dispatchable(seq) => {
                    self.messages.get_mut(&seq).expect("it is stored").0.is_dispatchable = true;
                }
                Record::Number(number) => drop(self.numbers.insert((number.queue, number.group.clone()), number)),
                Record::Seen(seen) => self.seen.push(seen),
                Record::Put(fact) => drop(self.facts.insert(key(&fact), *fact)),
                Record::Delete(fact) => drop(self.facts.remove(&key(&fact))),
            }
        }
    }

    pub fn read(&self, seq: Seq) -> Option<Arc<Envelope>> {
        self.messages.get(&seq).map(|(_, envelope)| Arc::new(Envelope::clone(envelope)))
    }

    /// False if the core has asked for nothing.
    pub fn serve_backlogs(&mut self, core: &mut Core) -> bool {
        let Some(work) = core.poll_backlog_work() else { return false };
        for placement in work.appends {
            self.backlogs.entry(placement.queue).or_default().push_back(placement);
        }
        for placement in work.put_back.into_iter().flat_map(|placements| placements.into_iter().rev()) {
            self.backlogs.entry(placement.queue).or_default().push_front(placement);
        }
        for read in work.reads {
            let placements = self.backlogs.entry(read.queue).or_default().drain(..read.count).collect();
            core.supply_backlog(read, placements);
        }
        true
    }

    pub fn restore(&mut self, restore: Restore) -> Core {
        self.feed(restore).finish()
    }

    pub fn feed(&mut self, mut restore: Restore) -> Restore {
        self.backlogs.clear();
        for fact in self.facts.values() {
            restore.fact(match fact {
                Fact::Retained(envelope) => Fact::Retained(Arc::new(Envelope::clone(envelope))),
                Fact::FanOut(envelope) => Fact::FanOut(Arc::new(Envelope::clone(envelope))),
                other => other.clone(),
            });
        }
        self.messages.values().for_each(|(placement, _)| restore.message(placement));
        self.numbers.values().filter(|number| number.number > 0).for_each(|number| restore.number(number.clone()));
        self.seen.iter().for_each(|seen| restore.seen(seen.clone()));
        restore
    }

    pub fn message_count(&self) -> usize {
        self.messages.len()
    }

    pub fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.facts.values()
    }

    pub fn fact_count(&self) -> usize {
        self.facts.len()
    }
}
