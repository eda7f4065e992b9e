//! Random sends, credit, outcomes, losses, time, slow commits and crashes, judged by the model.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::model::{Consumer, Message, Model, Verdict, require};
use crate::rig::{Rig, START, body, with_queue};

const STEPS: usize = 400;

/// Changes the core's events on their way to the model.
type Sabotage = fn(&mut Vec<Event>);

struct World {
    random: SmallRng,
    rig: Rig,
    model: Model,
    /// The model as it was when the last committed batch was taken.
    on_disk: Model,
    committing: VecDeque<(Batch, Model)>,
    /// For each unanswered publish: the batch that it needs, or `None` if it must be refused.
    answers: VecDeque<Option<u64>>,
    flights: BTreeMap<String, Tag>,
    seqs: BTreeMap<Seq, String>,
    /// What consumers were given, and what they were given before a crash.
    delivered: BTreeSet<String>,
    repeats: BTreeSet<String>,
    all_durable: bool,
    has_selectors: bool,
    counter: u32,
    sabotage: Sabotage,
}

fn random_settings(random: &mut SmallRng) -> QueueSettings {
    let mut one_in = |odds| random.random_ratio(1, odds);
    let parks = one_in(5);
    QueueSettings {
        affinity: if one_in(3) { Affinity::Balanced } else { Affinity::Sticky },
        auto_group: if one_in(10) { AutoGroup::Queue } else { AutoGroup::None },
        group_in_flight: match (one_in(2), one_in(3)) {
            (true, _) => GroupInFlight::Auto,
            (false, true) => GroupInFlight::AtMost(2),
            (false, false) => GroupInFlight::Credit,
        },
        group_idle: if one_in(3) { Span(150) } else { Span::FOREVER },
        max_wait: if one_in(5) { Span(50) } else { Span::FOREVER },
        ack_timeout: if one_in(4) { Span(300) } else { Span::FOREVER },
        max_deliveries: 5,
        retry_delay: Span(20),
        retry_max_delay: Span(70),
        on_dead_letter: if parks { OnDeadLetter::Park } else { OnDeadLetter::Continue },
        dead_letter_expired: one_in(2),
        dedup_window: Span(200),
        last_value: !parks && one_in(8),
        max_messages: if one_in(4) { 12 } else { u64::MAX },
        when_full: if one_in(2) { WhenFull::Reject } else { WhenFull::DropOldest },
        ..QueueSettings::default()
    }
}

impl World {
    fn new(seed: u64, sabotage: Sabotage) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut settings = random_settings(&mut random);
        if settings.last_value {
            settings.max_messages = u64::MAX;
        }
        let mut model = Model::new(settings.clone(), START);
        model.has_ramp = random.random_ratio(1, 4);
        let lane_ramp = if model.has_ramp { Span(300) } else { Span::ZERO };
        Self {
            all_durable: settings.on_dead_letter == OnDeadLetter::Park || random.random(),
            has_selectors: random.random_ratio(1, 3),
            rig: Rig::new(Settings { lane_ramp, ..with_queue(settings) }),
            delivered: BTreeSet::new(),
            repeats: BTreeSet::new(),
            on_disk: model.clone(),
            model,
            random,
            committing: VecDeque::new(),
            answers: VecDeque::new(),
            flights: BTreeMap::new(),
            seqs: BTreeMap::new(),
            counter: 0,
            sabotage,
        }
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.random_ratio(1, odds)
    }

    fn soon(&mut self, odds: u32) -> Option<Time> {
        self.one_in(odds).then(|| self.rig.now + Span(self.random.random_range(1..200)))
    }

    fn message(&mut self) -> (Message, Envelope) {
        self.counter += 1;
        let message = Message {
            body: format!("{}{}", if self.one_in(2) { 'x' } else { 'y' }, self.counter),
            group: (!self.one_in(4)).then(|| format!("g{}", self.random.random_range(0..5)).into()),
            priority: [1, 4, 4, 9][self.random.random_range(0..4)],
            durable: self.all_durable || self.one_in(2),
            closes: self.one_in(20),
            expires_at: self.soon(5).unwrap_or(Time::NEVER),
            due_at: self.soon(10).unwrap_or(Time::ZERO),
            dedup_id: self.one_in(5).then(|| format!("d{}", self.random.random_range(0..4)).into()),
            ..Message::default()
        };
        let mut envelope = self.rig.envelope("q", &message.body, message.group.as_deref(), message.priority.into());
        (envelope.durable, envelope.closes_group) = (message.durable, message.closes);
        envelope.expires_at = message.expires_at;
        *envelope.extras_mut() =
            Extras { dedup_id: message.dedup_id.clone(), due_at: message.due_at, ..Extras::default() };
        (message, envelope)
    }

    fn is_refused(&self, message: &Message) -> bool {
        self.model.settings.when_full == WhenFull::Reject && self.model.is_full() && !self.model.is_duplicate(message)
    }

    fn publish(&mut self) {
        let (message, envelope) = self.message();
        self.rig.publish(envelope);
        if self.is_refused(&message) {
            return self.answers.push_back(None);
        }
        let text = message.body.clone();
        self.model.publish(message);
        let mut all = self.model.messages.iter().chain(&self.model.delayed);
        let is_stored = all.any(|message| message.body == text && message.durable);
        self.answers.push_back(Some(if is_stored { self.model.open_batch } else { 0 }));
    }

    fn some_flight(&mut self) -> Option<(Message, Tag)> {
        let held = self.model.messages.iter().filter(|message| message.holder.is_some() && !message.is_enlisted);
        let held: Vec<_> = held.collect();
        let message = Message::clone(held.get(self.random.random_range(0..held.len().max(1)))?);
        let tag = *self.flights.get(&message.body)?;
        Some((message, tag))
    }

    fn settle(&mut self) -> Verdict {
        let Some((Message { body, holder, .. }, tag)) = self.some_flight() else { return Ok(()) };
        let outcome = match self.random.random_range(0..24) {
            0..3 => Outcome::Released { was_seen: self.one_in(2) },
            3 => self.soon(2).map_or(Outcome::Returned, Outcome::Deferred),
            4..7 => Outcome::Failed { until: self.soon(4) },
            7 => Outcome::Rejected,
            8 if !self.has_selectors => Outcome::Undeliverable { was_seen: self.one_in(2) },
            _ if holder.is_some_and(|link| self.model.consumers[&link].is_transacted) => {
                self.rig.core.handle(self.rig.consumer, Command::Enlist(tag));
                self.model.enlist(&body);
                return Ok(());
            }
            _ => Outcome::Accepted,
        };
        self.rig.core.handle(self.rig.consumer, Command::Settle(tag, outcome));
        self.model.settle(&body, outcome)
    }

    /// Ends one consumer's transaction. A commit also sends a message.
    fn transact(&mut self) -> Verdict {
        let (message, envelope) = self.message();
        let link = self.some_consumer();
        let enlisted = self.model.messages.iter().filter(|held| held.is_enlisted && held.holder == link);
        let bodies: Vec<_> = enlisted.map(|held| held.body.clone()).collect();
        let tags = bodies.iter().map(|body| self.flights[body]);
        let (tags, settles) = (tags.clone().collect(), tags.map(|tag| (tag, Outcome::Accepted)).collect());
        if self.is_refused(&message) || self.one_in(3) {
            self.rig.core.handle(self.rig.consumer, Command::Rollback(tags));
            self.model.roll_back(&bodies);
            return Ok(());
        }
        let transaction = Box::new(Transaction { sends: vec![Arc::new(envelope)], settles, ..Transaction::default() });
        self.rig.core.handle(self.rig.consumer, Command::Commit(LinkId(0), transaction));
        if self.model.would_overtake(&bodies) {
            bodies.iter().for_each(|body| self.model.take_back_seen(body));
            return Ok(());
        }
        bodies.iter().try_for_each(|body| self.model.settle(body, Outcome::Accepted))?;
        self.model.publish(message);
        Ok(())
    }

    fn attach(&mut self, selector: Option<char>, limit: u64) {
        self.counter += 1;
        let attach = Attach {
            selector: selector.map(|letter| letter.to_string().into()),
            ..Attach::to(Source::Queue("q".into()))
        };
        self.rig.attach(self.counter, attach, limit);
        let (is_transacted, progress_at) = (self.one_in(3), self.rig.now);
        let consumer = Consumer { limit, selector, is_transacted, progress_at, ..Consumer::default() };
        self.model.consumers.insert(self.counter, consumer);
    }

    fn some_consumer(&mut self) -> Option<u32> {
        self.model.consumers.keys().nth(self.random.random_range(0..4)).copied()
    }

    fn detach(&mut self, link: u32, ending: Ending) {
        self.rig.detach(link, ending);
        self.model.detach(link, ending);
    }

    fn advance_commit(&mut self) {
        // A cluster's leader has several batches in flight.
        let takes_another = (1..4).contains(&self.committing.len()) && self.one_in(4);
        if let Some((batch, model)) = self.committing.pop_front_if(|_| !takes_another) {
            self.rig.disk.apply(batch);
            self.rig.core.committed();
            self.model.committed_batch = model.open_batch;
            self.on_disk = model;
        } else {
            self.committing.push_back((self.rig.core.take_batch(), self.model.clone()));
            self.model.open_batch += 1;
        }
    }

    /// A commit under way may have failed, or landed with nobody left to hear of it.
    fn crash(&mut self) {
        while !self.committing.is_empty() && self.one_in(2) {
            self.advance_commit();
        }
        self.committing.clear();
        self.answers.clear();
        self.rig.crash();
        self.repeats.extend(self.delivered.iter().cloned());
        self.model = self.on_disk.clone().after_crash(self.rig.now);
        self.model.committed_batch = self.model.open_batch;
        self.model.open_batch += 1;
        self.model.numbers_are_unsure |= !self.all_durable;
        self.on_disk = self.model.clone();
    }

    fn pass(&mut self, milliseconds: u64) -> Verdict {
        self.dispatch()?;
        self.rig.pass(milliseconds);
        self.model.advance(self.rig.now);
        Ok(())
    }

    fn unpark(&mut self, replay: bool) -> Verdict {
        let Some(group) = self.model.parked_group() else { return Ok(()) };
        let result = if replay { self.rig.replay("q", &group).map(drop) } else { self.rig.resume("q", &group) };
        // A replayed message starts afresh.
        for (dead, _) in &self.model.dead {
            self.delivered.remove(&dead.body);
            self.repeats.remove(&dead.body);
        }
        self.model.unpark(&group, replay);
        result.map_err(|error| error.to_string())
    }

    fn step(&mut self) -> Verdict {
        match self.random.random_range(0..100) {
            0..25 => self.publish(),
            25..43 => return self.settle(),
            43..47 => return self.transact(),
            47..62 => self.advance_commit(),
            62..72 => return self.dispatch(),
            72..80 => {
                let milliseconds = self.random.random_range(1..60);
                return self.pass(milliseconds);
            }
            80..82 => {
                let replay = self.one_in(2);
                return self.unpark(replay);
            }
            82 => self.crash(),
            choice => match self.some_consumer() {
                None => {
                    let selector = [None, Some('x'), Some('y')][self.random.random_range(0..3)];
                    self.attach(selector.filter(|_| self.has_selectors), 3);
                }
                Some(link) if choice < 91 => {
                    let ending = [Ending::Unseen, Ending::Seen].get(self.random.random_range(0..8)).copied();
                    self.detach(link, ending.unwrap_or(Ending::Lost));
                }
                Some(link) => {
                    let credit = self.random.random_range(0..6);
                    self.model
                        .consumers
                        .entry(link)
                        .and_modify(|consumer| consumer.limit = consumer.delivered + credit);
                    self.rig.credit(link, self.model.consumers[&link].limit);
                }
            },
        }
        Ok(())
    }

    fn dispatch(&mut self) -> Verdict {
        self.rig.dispatch();
        for event in self.rig.events_so_far(self.rig.producer) {
            let (count, is_refusal) =
                if let Event::Confirmed { count, .. } = event { (count, false) } else { (1, true) };
            for _ in 0..count {
                let needs = self.answers.pop_front().ok_or("an answer to nothing")?;
                require!(needs.is_none() == is_refusal, "rule 24: wrong answer {event:?}");
                require!(needs <= Some(self.model.committed_batch), "rule 23: confirmed before its commit");
            }
        }
        let mut events = self.rig.events_so_far(self.rig.consumer);
        (self.sabotage)(&mut events);
        for event in events {
            let Event::Deliver(delivery, envelope) = event else { continue };
            let body = body(&envelope);
            self.model
                .deliver(&delivery, &body)
                .map_err(|complaint| format!("{body} to {}: {complaint}", delivery.link.0))?;
            require!(
                *self.seqs.entry(delivery.shown_seq).or_insert(body.clone()) == body,
                "rule 12: {body} repeats a seq"
            );
            require!(delivery.delivery_count > 0 || !self.repeats.contains(&body), "{body} repeats without a flag");
            self.delivered.insert(body.clone());
            self.flights.extend(delivery.tag.map(|tag| (body, tag)));
            self.rig.core.handle(self.rig.consumer, Command::Grant { byte_credit: delivery.byte_credit, window: 0 });
        }
        self.rig.check_invariants()?;
        self.model.rest(self.rig.core.awaits_commit("q"))?;
        let report = self.rig.queue("q").map_err(|error| error.to_string())?;
        let depth = (report.ready + report.in_flight, report.delayed);
        let expected = (self.model.messages.len() as u64, self.model.delayed.len() as u64);
        require!(depth == expected, "the queue holds {depth:?}, the model {:?}", self.model.messages);
        Ok(())
    }

    /// One consumer takes all that is left, and then the dead letters are counted.
    fn finish(&mut self) -> Verdict {
        for link in self.model.consumers.keys().copied().collect::<Vec<_>>() {
            self.detach(link, Ending::Unseen);
        }
        self.attach(None, u64::MAX);
        for _ in 0..STEPS {
            self.unpark(false)?;
            self.advance_commit();
            self.pass(20)?;
            while let Some((Message { body, .. }, tag)) = self.some_flight() {
                self.rig.core.handle(self.rig.consumer, Command::Settle(tag, Outcome::Accepted));
                self.model.settle(&body, Outcome::Accepted)?;
            }
        }
        require!(self.model.messages.is_empty(), "never delivered: {:?}", self.model.messages);
        while !self.committing.is_empty() {
            self.advance_commit();
        }
        let mut expected: Vec<_> =
            self.model.dead.iter().map(|(message, reason)| (message.body.clone(), reason.as_str())).collect();
        let mut found = Vec::new();
        self.rig.consume(0, "q.dlq", u64::MAX);
        for _ in 0..=expected.len() {
            for event in self.rig.events(self.rig.consumer) {
                if let Event::Deliver(delivery, envelope) = event {
                    found.extend(envelope.death().map(|death| (body(&envelope), death.reason.as_str())));
                    self.rig.settle(&delivery, Outcome::Accepted);
                }
            }
        }
        expected.sort();
        found.sort();
        require!(found == expected, "rule 17: dead letters {found:?}, expected {expected:?}");
        require!(self.rig.disk.message_count() == 0, "settled messages are still on disk");
        require!(self.rig.stats().messages == 0, "settled messages are still in memory");
        Ok(())
    }
}

fn run(seed: u64, sabotage: Sabotage) -> Verdict {
    run_world(seed, World::new(seed, sabotage))
}

fn run_world(seed: u64, mut world: World) -> Verdict {
    let result = (0..STEPS).try_for_each(|step| world.step().map_err(|complaint| format!("step {step}: {complaint}")));
    result
        .and_then(|()| world.finish())
        .map_err(|complaint| format!("seed {seed}, {complaint}\n{:?}", world.model.settings))
}

#[test]
fn the_core_agrees_with_the_model() {
    let seeds = crate::rig::seed_count();
    let complaints: Vec<_> = (0..seeds).filter_map(|seed| run(seed, |_| {}).err()).take(10).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn the_model_notices_broken_rules() {
    let misdeliver: Sabotage = |events| {
        let mut deliveries = events.iter_mut().filter_map(|event| match event {
            Event::Deliver(delivery, _) => Some(delivery),
            _ => None,
        });
        if let Some((first, last)) = deliveries.next().zip(deliveries.next_back()) {
            std::mem::swap(&mut first.link, &mut last.link);
        }
    };
    let unflag: Sabotage = |events| {
        for event in events {
            if let Event::Deliver(delivery, _) = event {
                delivery.delivery_count *= u32::from(delivery.delivery_count > 1);
            }
        }
    };
    let cases: [(&str, Sabotage); 4] = [
        ("repeats without a flag", unflag),
        ("rule 1:", |events| events.reverse()),
        ("rule 2: two holders", misdeliver),
        ("rule 6:", |events| drop(events.pop())),
    ];
    for (rule, sabotage) in cases {
        assert!((0..200).any(|seed| run(seed, sabotage).is_err_and(|complaint| complaint.contains(rule))), "{rule}");
    }
}

#[test]
fn the_model_notices_that_consumers_with_a_window_finish_out_of_order() {
    assert!((0..20).any(|seed| {
        let mut world = World::new(seed, |_| {});
        world.model.promises_finish_order = true;
        run_world(seed, world).is_err_and(|complaint| complaint.contains("finish order"))
    }));
}
