//! Two cores get the same commands. One takes and delivers messages singly, and never packs what is at rest. The other
//! works in runs and packs after every turn. Their clients must not be able to tell them apart.

use std::collections::VecDeque;
use std::sync::Arc;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, body, handle_all, seed_count, with_queue, with_window};
use crate::sessions::{open_for, open_with_window, subscribe};

const SESSIONS: [&str; 3] = ["x", "y", "z"];
const ADDRESSES: [&str; 8] = ["topic://a", "topic://a", "topic://a", "topic://b", "topic://nobody", "q", "q", "q"];

fn one_of<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

fn settings(random: &mut SmallRng) -> Settings {
    let when_full = one_of(random, &[WhenFull::Block, WhenFull::Reject, WhenFull::DropOldest]);
    let group_in_flight = one_of(random, &[GroupInFlight::Auto, GroupInFlight::AtMost(2), GroupInFlight::Credit]);
    let mut settings =
        with_queue(QueueSettings { max_messages: 150, when_full, group_in_flight, ..QueueSettings::default() });
    match random.random_range(0..17) {
        11 => settings.queue_defaults.affinity = Affinity::Balanced,
        12 => settings.queue_defaults.retry_delay = Span(40),
        13 => settings.queue_defaults.max_wait = Span(50),
        6 => settings.queue_defaults.ttl = Span(100),
        7 => settings.queue_defaults.max_length = 40,
        8 => settings.queue_defaults.last_value = true,
        9 => settings.queue_defaults.auto_group = AutoGroup::Producer,
        10 => settings.queue_defaults.durable = true,
        0 => (settings.subscriptions.max_messages, settings.subscriptions.when_full) = (30, when_full),
        1 => (settings.subscriptions.max_bytes, settings.subscriptions.when_full) = (100_000, when_full),
        2 => settings.rules.push(TopicRule::new("a", Some("{topic}")).expect("it is valid")),
        3 => settings.queues[0].topics.push("a".into()),
        4 => settings.limits.memory = 4 << 20,
        5 => {
            let everywhere = ["topic://#", "q"].map(|text| Pattern::new(text).expect("it is valid")).to_vec();
            let groups = Some(vec![Glob::new("g*").expect("it is valid")]);
            let grant = Grant { send: everywhere.clone(), receive: everywhere, groups, ..Grant::default() };
            let account = Account { grant: Arc::new(grant), ..Account::default() };
            let users = [("anonymous".into(), Arc::new(account))].into();
            settings.access = Arc::new(Access { users, ..Access::default() });
        }
        _ => {}
    }
    settings
}

const CHANNEL: LinkId = LinkId(9);

/// A consumer of the queue.
fn worker(random: &mut SmallRng, may_borrow: bool) -> Attach {
    Attach {
        prefetch: one_of(random, &[1, 7, 100, u32::MAX, u32::MAX]),
        can_overtake: random.random(),
        borrows_lanes: may_borrow && random.random(),
        channel: random.random_ratio(1, 3).then_some(CHANNEL),
        selector: random.random_ratio(1, 20).then(|| "1".into()),
        rank: Rank { priority: random.random_ratio(1, 20).into(), is_exclusive: random.random_ratio(1, 30) },
        other_sources: random.random_ratio(1, 10).then(|| Source::Queue("other".into())).into_iter().collect(),
        ..Attach::to(Source::Queue("q".into()))
    }
}

struct Receiver {
    client: ClientId,
    unsettled: VecDeque<Tag>,
    byte_credit: u32,
    channel_limit: u64,
}

struct Play {
    rig: Rig,
    random: SmallRng,
    publishes_in_runs: bool,
    settles_in_runs: bool,
    receivers: Vec<Receiver>,
    sent: usize,
    priorities: u64,
    grouped_share: f64,
    /// So many publishes, and so many outcomes, were taken together with the one before them.
    joined: [usize; 2],
    /// So many publishes were confirmed without a commit.
    early_answers: usize,
    most_packed: usize,
}

impl Play {
    fn new(seed: u64, is_in_runs: bool) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let pack_interval = if is_in_runs { Span::ZERO } else { Span::FOREVER };
        let settings = Settings { pack_interval, ..settings(&mut random) };
        let may_borrow = random.random_ratio(1, 6);
        let moves_lanes = may_borrow || settings.queue_defaults.affinity == Affinity::Balanced;
        let mut rig = Rig::new(settings);
        if !is_in_runs {
            // It has to report each step of each message, which no run does.
            rig.core.observe();
        }
        let mut clients = Vec::new();
        for _ in 0..random.random_range(1..4) {
            rig.consumer = rig.core.connect(0);
            rig.attach(1, worker(&mut random, may_borrow), u64::MAX);
            if random.random() {
                rig.attach(2, worker(&mut random, may_borrow), 200);
            }
            clients.push(rig.consumer);
        }
        if random.random() {
            // The order between two queues is not promised, so each has a client of its own.
            rig.consumer = rig.core.connect(0);
            rig.consume(1, "topic://a", u64::MAX);
            clients.push(rig.consumer);
        }
        for name in SESSIONS {
            let (expiry, window) = (one_of(&mut random, &[0, 0, 60_000]), one_of(&mut random, &[3, 50, 5000]));
            let client = rig.connect();
            rig.core.handle(client, Command::LogIn(Box::new(LogIn { identity: Identity::default(), client: None })));
            open_for(&mut rig, client, name, expiry, None, window);
            let options = SubscriptionOptions {
                qos: one_of(&mut random, &[QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce]),
                id: random.random_ratio(1, 8).then_some(7),
                selector: random.random_ratio(1, 20).then(|| "1".into()),
                ..SubscriptionOptions::default()
            };
            let (filter, options) = (one_of(&mut random, &["a", "+"]).into(), Box::new(options));
            rig.core
                .handle(client, Command::Subscribe { filter, options, retained_if_new: true, retained_if_known: true });
            clients.push(client);
        }
        let receiver = |client| Receiver { client, unsettled: VecDeque::new(), byte_credit: 0, channel_limit: 0 };
        Self {
            rig,
            publishes_in_runs: is_in_runs,
            // Lanes that leave their owners after a run of outcomes may take their turns in another order.
            settles_in_runs: is_in_runs && !moves_lanes,
            receivers: clients.into_iter().map(receiver).collect(),
            sent: 0,
            priorities: one_of(&mut random, &[1, 1, 7]),
            grouped_share: one_of(&mut random, &[0.0, 0.5, 1.0]),
            joined: [0; 2],
            early_answers: 0,
            most_packed: 0,
            random,
        }
    }

    fn submit(&mut self, client: ClientId, commands: Vec<Command>) {
        let mut commands = commands.into_iter();
        while let [first, rest @ ..] = commands.as_slice() {
            let (is_outcome, left) = (matches!(first, Command::Settle(..)), rest.len());
            let is_in_runs = if is_outcome { self.settles_in_runs } else { self.publishes_in_runs };
            if is_in_runs {
                self.rig.core.handle_next(client, &mut commands);
            } else {
                self.rig.core.handle(client, commands.next().expect("one is left"));
            }
            self.joined[usize::from(is_outcome)] += left - commands.len();
        }
    }

    fn publish(&mut self) {
        let random = &mut self.random;
        let (mut address, qos) = (ADDRESSES[0], QoS::from_bits(random.random_range(0..4)));
        let (is_grouped, padding) = (random.random_bool(self.grouped_share), one_of(random, &[0, 0, 0, 3000, 20_000]));
        let confirm = qos != Some(QoS::AtMostOnce);
        let durable = confirm && random.random();
        let mut commands = Vec::new();
        for index in 0..random.random_range(1..60) {
            if index == 0 || random.random_ratio(1, 30) {
                address = one_of(random, &ADDRESSES);
            }
            self.sent += 1;
            let mut envelope = self.rig.envelope(
                address,
                &format!("{}{}", self.sent, " ".repeat(padding)),
                None,
                self.sent as u64 % self.priorities,
            );
            envelope.group = is_grouped.then(|| format!("g{}", self.sent % 5).into());
            (envelope.qos, envelope.durable) = (qos, durable);
            match random.random_range(0..150) {
                0 => envelope.retain = address != "q",
                1 => envelope.expires_at = self.rig.now + Span(50),
                2 => envelope.extras_mut().dedup_id = Some("same".into()),
                3 => envelope.group = Some("other".into()),
                4 => envelope.group = Some("g".repeat(100_000).into()),
                5 => envelope.closes_group = is_grouped,
                _ => {}
            }
            commands.push(Command::Publish(LinkId(0), Publish { confirm, ..Publish::confirmed(envelope) }));
        }
        self.submit(self.rig.producer, commands);
    }

    fn settle(&mut self) {
        let (index, random) = (self.random.random_range(0..self.receivers.len()), &mut self.random);
        let sessions_from = self.receivers.len() - SESSIONS.len();
        let receiver = &mut self.receivers[index];
        let count = if random.random() { receiver.unsettled.len() } else { receiver.unsettled.len() / 2 };
        let mut commands = Vec::new();
        for tag in receiver.unsettled.drain(..count) {
            let is_returned = index < sessions_from && random.random_ratio(1, 50);
            let outcome = if is_returned { Outcome::Returned } else { Outcome::Accepted };
            commands.extend(vec![Command::Settle(tag, outcome); if random.random_ratio(1, 50) { 2 } else { 1 }]);
        }
        commands.push(Command::Grant { byte_credit: std::mem::take(&mut receiver.byte_credit), window: count as u32 });
        if index < sessions_from {
            receiver.channel_limit += random.random_range(0..80);
            let (limit, drain) = (200 + receiver.channel_limit, random.random_ratio(1, 4));
            commands.push(Command::Credit { link: LinkId(2), limit, drain });
            commands.push(Command::PoolCredit { pool: CHANNEL, limit: receiver.channel_limit });
        }
        self.submit(self.receivers[index].client, commands);
    }

    /// Returns what each client hears. Sequence numbers are left out, because they only have to rise in each queue.
    fn step(&mut self) -> Vec<Vec<String>> {
        match self.random.random_range(0..10) {
            0 => self.rig.pass(30),
            1..4 => self.publish(),
            _ => self.settle(),
        }
        assert_eq!(self.rig.check_invariants(), Ok(()));
        self.rig.dispatch();
        self.most_packed = self.most_packed.max(self.rig.core.packed_count());
        let mut answers = self.rig.events_so_far(self.rig.producer);
        for answer in &answers {
            self.early_answers += if let Event::Confirmed { count, .. } = answer { *count as usize } else { 0 };
        }
        answers.extend(self.rig.events(self.rig.producer));
        let answers = answers.into_iter().flat_map(|event| match event {
            Event::Confirmed { count, .. } => vec!["confirmed".to_string(); count as usize],
            event => vec![format!("{event:?}")],
        });
        let mut heard = vec![answers.collect()];
        for receiver in &mut self.receivers {
            let events = self.rig.events_so_far(receiver.client).into_iter().map(|event| {
                let Event::Deliver(delivery, envelope) = event else { return format!("{event:?}") };
                receiver.unsettled.extend(delivery.tag);
                receiver.byte_credit += delivery.byte_credit;
                let numbers = delivery.tag.map(|_| (delivery.seq > Seq(0), delivery.seq == delivery.shown_seq));
                let rest = Delivery { tag: None, seq: Seq(0), shown_seq: Seq(0), ..delivery };
                format!("{} {:?} {numbers:?} {rest:?}", body(&envelope).trim_end(), envelope.group)
            });
            heard.push(events.collect());
        }
        heard
    }

    /// A run may forget the deadlines of settled messages sooner, so the indexes are left to the core's own recount.
    fn figures(&mut self) -> (Stats, Vec<(&'static str, u64)>) {
        let stats = self.rig.stats();
        let memory = stats.memory.by_name().filter(|(name, _)| *name != "indexes").collect();
        (Stats { memory: MemoryUse::default(), ..stats }, memory)
    }

    /// Returns what the queue has kept through a crash, with the number that each lane goes on with.
    fn restart(&mut self) -> Vec<(u64, String)> {
        self.rig.crash();
        self.rig.consume(1, "q", u64::MAX);
        (0..5).for_each(|group| self.rig.publish(self.rig.envelope("q", "last", Some(&format!("g{group}")), 4)));
        let mut kept = Vec::new();
        while let deliveries @ [_, ..] = &self.rig.deliveries()[..] {
            for (delivery, body) in deliveries {
                self.rig.settle(delivery, Outcome::Accepted);
                kept.push((delivery.number, body.trim_end().to_string()));
            }
        }
        kept
    }
}

#[test]
fn commands_in_runs_have_the_effects_that_they_have_singly() {
    let (mut joined, mut most_packed) = ([0; 2], 0);
    for seed in 0..seed_count() / 8 {
        let [mut singly, mut in_runs] = [false, true].map(|is_in_runs| Play::new(seed, is_in_runs));
        for step in 0..60 {
            assert_eq!(in_runs.step(), singly.step(), "seed {seed}, step {step}");
            assert_eq!(in_runs.figures(), singly.figures(), "seed {seed}, step {step}");
            assert!(
                in_runs.early_answers <= singly.early_answers,
                "seed {seed}, step {step}: an answer before its commit"
            );
        }
        assert_eq!(in_runs.restart(), singly.restart(), "seed {seed}");
        joined = [0, 1].map(|kind| joined[kind] + in_runs.joined[kind]);
        most_packed = most_packed.max(in_runs.most_packed);
    }
    assert!(most_packed >= 4 * SESSIONS.len(), "each device has a client, a session, a queue and a consumer");
    assert!(joined.iter().all(|&count| count as u64 > 2 * seed_count()), "hardly any runs were taken: {joined:?}");
}

#[test]
fn a_borrowed_lane_that_is_settled_in_a_run_is_free_for_another_consumer() {
    let mut rig = Rig::new(with_queue(with_window()));
    rig.attach(1, Attach { borrows_lanes: true, ..Attach::to(Source::Queue("q".into())) }, 2);
    (0..3).for_each(|_| rig.send("a", 4));
    let tags: Vec<_> = rig.deliveries().iter().filter_map(|(delivery, _)| delivery.tag).collect();
    rig.consume(2, "q", 10);
    assert_eq!((tags.len(), rig.deliveries().len()), (2, 0));
    let outcomes = tags.into_iter().map(|tag| Command::Settle(tag, Outcome::Accepted));
    handle_all(&mut rig.core, rig.consumer, outcomes.collect());
    assert!(matches!(rig.deliveries()[..], [(Delivery { link: LinkId(2), .. }, _)]));
}

#[test]
fn the_parts_of_a_composite_source_do_not_each_use_the_links_whole_credit() {
    let mut rig = Rig::new(Settings::default());
    for queue in ["q", "other"].repeat(5) {
        let mut envelope = rig.envelope(queue, "m", None, 4);
        envelope.durable = false;
        rig.publish(envelope);
    }
    let other_sources = vec![Source::Queue("other".into())];
    rig.attach(1, Attach { other_sources, ..Attach::to(Source::Queue("q".into())) }, 7);
    assert_eq!(rig.deliveries().len(), 7);
}

#[test]
fn a_run_to_many_queues_counts_the_steps_of_each_and_so_lets_others_have_their_turn() {
    let mut rig = Rig::new(Settings::default());
    for number in 0..800 {
        let device = open_with_window(&mut rig, &number.to_string(), 60_000, None, 10);
        subscribe(&mut rig, device, "t");
        if number % 2 == 0 {
            rig.core.disconnect(device, Ending::Seen);
        }
    }
    rig.events(rig.producer);
    let mut envelope = rig.envelope("topic://t", "x", None, 4);
    envelope.qos = Some(QoS::AtMostOnce);
    let mut commands = vec![Command::Publish(LinkId(0), Publish::confirmed(envelope)); 1000].into_iter();
    let before = rig.core.steps();
    rig.core.handle_next(rig.producer, &mut commands);
    let (taken, steps) = (1000 - commands.len() as u64, rig.core.steps() - before);
    assert!(taken > 1 && (100 * taken..4000).contains(&steps), "{taken} publishes took {steps} steps");
}
