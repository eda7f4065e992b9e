//! Random traffic of every kind in very little memory, with crashes, a low disk and slow reads.
//! The budget must equal a recount at every step, and nothing that was acknowledged may go.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::model::{Verdict, require};
use crate::rig::{Rig, body, with_queue};
use crate::sessions::{open, open_with_window, subscribe};

const STEPS: usize = 600;
const LONG: u64 = 1 << 30;
/// Each of the ten sessions may connect, subscribe and get a message when the memory is full.
const FOR_CONNECTIONS: u64 = 10 * (4 << 10);
/// Each is a link of the producer.
const TOPIC: usize = 0;
const QUEUE: usize = 1;
const RETAINED: usize = 2;

struct Sent {
    key: u32,
    is_durable: bool,
}

/// A persistent session that must get all that is sent to the topic, and then to the retained topics.
#[derive(Default)]
struct Device {
    client: Option<ClientId>,
    unsettled: VecDeque<Tag>,
    numbers: BTreeSet<u32>,
    has_retained_filter: bool,
    retained: BTreeSet<u32>,
}

struct World {
    random: SmallRng,
    rig: Rig,
    counter: u32,
    unanswered: [VecDeque<Sent>; 3],
    acknowledged: [Vec<Sent>; 3],
    devices: [Device; 2],
    /// Clients that only take memory, and never read.
    others: Vec<ClientId>,
    from_queue: BTreeSet<u32>,
    was_full: bool,
}

impl World {
    fn new(seed: u64, change: fn(&mut Settings)) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut settings = with_queue(QueueSettings { dedup_window: Span(500), ..QueueSettings::default() });
        settings.limits.memory = random.random_range(100..400) << 10;
        settings.max_fan_out_per_turn = [1, 3, usize::MAX][random.random_range(0..3)];
        change(&mut settings);
        let mut rig = Rig::new(settings);
        for id in ["0", "1"] {
            let client = open(&mut rig, id, LONG, None);
            subscribe(&mut rig, client, "t");
            rig.core.disconnect(client, Ending::Lost);
        }
        rig.commit();
        let (unanswered, acknowledged, devices, others, from_queue) = Default::default();
        Self { random, rig, counter: 0, unanswered, acknowledged, devices, others, from_queue, was_full: false }
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.random_ratio(1, odds)
    }

    fn publish(&mut self, link: usize) {
        self.counter += 1;
        let key = if link == RETAINED { self.random.random_range(0..120) } else { self.counter };
        let to = ["topic://t".into(), "q".into(), format!("topic://r/{key}")];
        let padding = if link != RETAINED && self.one_in(10) { 3000 } else { 10 };
        let group = self.one_in(2).then(|| self.random.random_range(0..200));
        let group =
            group.map(|number| if number % 4 == 0 { format!("{number:0200}") } else { format!("{number:040}") });
        let mut envelope = self.rig.envelope(&to[link], &format!("{key:padding$}"), group.as_deref(), 4);
        (envelope.durable, envelope.retain) = (link == RETAINED || self.one_in(2), link == RETAINED);
        if link == QUEUE && self.one_in(2) {
            envelope.extras_mut().dedup_id = Some(format!("{key:050}").into());
        }
        if self.one_in(5) {
            envelope.expires_at = self.rig.now + Span(LONG);
        }
        if link == QUEUE && self.one_in(8) {
            envelope.extras_mut().due_at = self.rig.now + Span(100);
        }
        self.unanswered[link].push_back(Sent { key, is_durable: envelope.durable });
        self.rig.core.handle(self.rig.producer, Command::Publish(LinkId(link as u32), Publish::confirmed(envelope)));
    }

    fn publish_unpromised(&mut self) {
        let mut envelope = self.rig.envelope("topic://other", &"x".repeat(2000), None, 4);
        (envelope.durable, envelope.qos) = (false, QoS::from_bits(self.random.random_range(0..2)));
        envelope.expires_at = self.rig.now + Span(self.random.random_range(1..2000));
        let publish = Publish { confirm: false, ..Publish::confirmed(envelope) };
        self.rig.core.handle(self.rig.consumer, Command::Publish(LinkId(9), publish));
    }

    fn add_other(&mut self) {
        let will = Will { envelope: Arc::new(self.rig.envelope("topic://other", "gone", None, 4)), delay: Span(50) };
        let (id, expiry) = (format!("other {}", self.random.random_range(0..8)), self.random.random_range(0..3) * 300);
        let client = open(&mut self.rig, &id, expiry, Some(will));
        let deep = format!("{}{}", self.counter, "/x".repeat(self.random.random_range(0..30)));
        for filter in ["#", "$share/s/other", &deep] {
            if self.one_in(2) {
                subscribe(&mut self.rig, client, filter);
            }
        }
        self.others.push(client);
    }

    fn come_or_go(&mut self, index: usize) {
        let device = &mut self.devices[index];
        device.unsettled.clear();
        match device.client.take() {
            Some(client) => self.rig.core.disconnect(client, Ending::Lost),
            None => {
                let window = [10, 500][self.random.random_range(0..2)];
                device.client = Some(open_with_window(&mut self.rig, &index.to_string(), LONG, None, window));
            }
        }
    }

    fn acknowledge(&mut self, index: usize) {
        let device = &mut self.devices[index];
        let Some(client) = device.client else { return };
        for tag in device.unsettled.drain(..) {
            self.rig.core.handle(client, Command::Settle(tag, Outcome::Accepted));
            self.rig.core.handle(client, Command::Grant { byte_credit: 4000, window: 1 });
        }
    }

    fn crash(&mut self) {
        self.rig.crash();
        self.others.clear();
        self.unanswered = Default::default();
        self.acknowledged.iter_mut().for_each(|all| all.retain(|sent| sent.is_durable));
        for device in &mut self.devices {
            (device.client, device.unsettled) = Default::default();
        }
    }

    fn step(&mut self) -> Verdict {
        let index = self.random.random_range(0..2);
        match self.random.random_range(0..100) {
            choice @ 0..30 => (0..self.random.random_range(1..12)).for_each(|_| self.publish(choice % 3)),
            30..36 => self.publish_unpromised(),
            36..40 => self.add_other(),
            40..42 if !self.others.is_empty() => self.rig.core.disconnect(self.others.remove(0), Ending::Lost),
            42..46 => self.come_or_go(index),
            46..58 => self.acknowledge(index),
            58 => self.devices[index].client.into_iter().for_each(|client| subscribe(&mut self.rig, client, "r/#")),
            59..62 => self.rig.consume(1, "q", self.random.random_range(0..60)),
            62..64 => self.rig.core.set_disk_low(self.random.random_ratio(1, 4)),
            64..68 => self.rig.is_backlog_file_stalled = self.one_in(3),
            68 if self.one_in(3) => self.crash(),
            69..76 => self.rig.pass(self.random.random_range(1..100)),
            76..88 => self.rig.commit(),
            _ => return self.dispatch(),
        }
        Ok(())
    }

    fn dispatch(&mut self) -> Verdict {
        self.rig.dispatch();
        for event in self.rig.events_so_far(self.rig.producer) {
            match event {
                Event::Confirmed { link, count } => {
                    let link = link.0 as usize;
                    self.acknowledged[link].extend(self.unanswered[link].drain(..count as usize));
                }
                Event::Refused(link, _) => drop(self.unanswered[link.0 as usize].pop_front()),
                _ => {}
            }
        }
        for event in self.rig.events_so_far(self.rig.consumer) {
            let Event::Deliver(delivery, envelope) = event else { continue };
            let is_rejected = envelope.death().is_none() && self.one_in(2);
            self.from_queue.extend(key_of(&envelope).filter(|_| !is_rejected));
            self.rig.settle(&delivery, if is_rejected { Outcome::Rejected } else { Outcome::Accepted });
            self.rig.core.handle(self.rig.consumer, Command::Grant { byte_credit: delivery.byte_credit, window: 0 });
        }
        for device in &mut self.devices {
            for event in device.client.map(|client| self.rig.events_so_far(client)).unwrap_or_default() {
                device.receive(event)?;
            }
        }
        self.others.iter().for_each(|&other| drop(self.rig.events_so_far(other)));
        Ok(())
    }

    fn check_memory(&mut self) -> Verdict {
        let stats = self.rig.stats();
        self.was_full |= stats.is_memory_full;
        let used: BTreeMap<_, _> = stats.memory.by_name().collect();
        // The cache holds what is not committed yet, and one publish of each link may wait whatever its size.
        let fixed = stats.memory.total() - used["cache"] - used["waiting_publishes"];
        require!(fixed <= stats.memory_limit + FOR_CONNECTIONS, "{used:?} is over {}", stats.memory_limit);
        self.rig.check_invariants()
    }

    fn finish(&mut self) -> Verdict {
        self.rig.core.set_disk_low(false);
        self.rig.is_backlog_file_stalled = false;
        self.dispatch()?;
        self.others.drain(..).for_each(|other| self.rig.core.disconnect(other, Ending::Lost));
        self.rig.pass(1000);
        self.rig.consume(1, "q", u64::MAX);
        self.rig.consume(2, "q.dlq", u64::MAX);
        for index in 0..2 {
            if self.devices[index].client.is_none() {
                self.come_or_go(index);
            }
        }
        let mut still_rounds = 0;
        for _ in 0..10_000 {
            (0..2).for_each(|index| self.acknowledge(index));
            self.rig.pass(20);
            self.rig.commit();
            self.dispatch()?;
            still_rounds = if self.rig.stats().messages == 0 { still_rounds + 1 } else { 0 };
            if still_rounds > 5 {
                break;
            }
        }
        require!(self.rig.stats().messages == 0, "messages are stuck");
        require!(self.rig.disk.message_count() == 0, "settled messages are still on disk");
        require!(self.unanswered[TOPIC].is_empty() && self.unanswered[QUEUE].is_empty(), "a publisher waits for ever");
        let lost = |link: usize, got: &BTreeSet<u32>| {
            self.acknowledged[link].iter().map(|sent| sent.key).find(|key| !got.contains(key))
        };
        require!(lost(QUEUE, &self.from_queue).is_none(), "the queue has lost {:?}", lost(QUEUE, &self.from_queue));
        for device in &self.devices {
            require!(lost(TOPIC, &device.numbers).is_none(), "a session has lost {:?}", lost(TOPIC, &device.numbers));
            let retained = lost(RETAINED, &device.retained).filter(|_| device.has_retained_filter);
            require!(retained.is_none(), "a session has lost the retained {retained:?}");
        }
        self.check_memory()
    }
}

fn key_of(envelope: &Envelope) -> Option<u32> {
    body(envelope).trim().parse().ok()
}

impl Device {
    fn receive(&mut self, event: Event) -> Verdict {
        self.has_retained_filter |= matches!(event, Event::Subscribed(Ok(())));
        let Event::Deliver(delivery, envelope) = event else { return Ok(()) };
        self.unsettled.extend(delivery.tag);
        let key = key_of(&envelope).ok_or("a message without a number")?;
        if envelope.retain {
            self.retained.insert(key);
        } else if self.numbers.insert(key) {
            require!(self.numbers.last() == Some(&key), "{key} has come after {:?}", self.numbers.last());
        }
        Ok(())
    }
}

/// Tells whether the memory was ever full.
fn run(seed: u64, change: fn(&mut Settings)) -> Result<bool, String> {
    let mut world = World::new(seed, change);
    let steps = (0..STEPS).try_for_each(|_| world.step().and_then(|()| world.check_memory()));
    steps
        .and_then(|()| world.finish())
        .map(|()| world.was_full)
        .map_err(|complaint| format!("seed {seed}: {complaint}"))
}

#[test]
fn in_little_memory_the_budget_is_exact_and_nothing_acknowledged_goes() {
    let seeds = crate::rig::seed_count() / 10;
    let (ended, failed): (Vec<_>, Vec<_>) = (0..seeds).map(|seed| run(seed, |_| {})).partition(Result::is_ok);
    assert!(failed.is_empty(), "{:#?}", &failed[..failed.len().min(10)]);
    assert!(ended.iter().filter(|was_full| **was_full == Ok(true)).count() as u64 > seeds / 4);
}

#[test]
fn a_session_that_drops_is_noticed() {
    let complaint = run(0, |settings| settings.subscriptions.max_messages = 20).unwrap_err();
    assert!(complaint.contains("a session has lost"), "{complaint}");
}
