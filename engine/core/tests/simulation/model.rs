//! The delivery rules for one queue, written for clarity: one list, searched from the start.
//! It does not choose deliveries. It judges those that the core chose, and those that it left out.

use std::collections::{BTreeMap, BTreeSet};

use lanemq_core::*;

pub type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($complaint:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($complaint)*));
        }
    };
}
pub(crate) use require;

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Its first letter is what selectors test.
    pub body: String,
    pub group: Option<Name>,
    pub priority: u8,
    pub durable: bool,
    pub closes: bool,
    pub expires_at: Time,
    pub due_at: Time,
    pub dedup_id: Option<Name>,
    /// The batch that it waits for.
    pub batch: u64,
    pub arrival: u64,
    /// Its first arrival, which a replay does not change.
    pub accepted: u64,
    pub number: u64,
    pub holder: Option<u32>,
    pub taken: u64,
    pub attempts: Attempts,
}

#[derive(Clone, Default)]
struct Lane {
    owner: Option<u32>,
    /// Its owner's selector refused its head, so the core may have released it.
    may_be_released: bool,
    awaits_quiet: bool,
    is_closing: bool,
    retry_at: Time,
    last_number: u64,
    idle_since: Option<Time>,
    parked_by: Vec<Message>,
}

#[derive(Clone)]
pub struct Consumer {
    pub limit: u64,
    pub delivered: u64,
    pub selector: Option<char>,
    pub progress_at: Time,
}

#[derive(Clone, Default)]
pub struct Model {
    pub settings: QueueSettings,
    pub now: Time,
    pub open_batch: u64,
    pub committed_batch: u64,
    pub messages: Vec<Message>,
    pub delayed: Vec<Message>,
    pub dead: Vec<(Message, DeadReason)>,
    pub consumers: BTreeMap<u32, Consumer>,
    /// Lost messages took numbers that may be given again.
    pub numbers_are_unsure: bool,
    lanes: BTreeMap<Name, Lane>,
    seen: BTreeMap<Name, (Time, bool)>,
    /// In this turn: the lanes that were ready when a consumer last served a lane.
    passed: BTreeMap<(u32, Name), (u8, BTreeSet<Name>)>,
    counter: u64,
}

impl Model {
    pub fn new(settings: QueueSettings, now: Time) -> Self {
        Self { settings, now, open_batch: 1, ..Self::default() }
    }

    fn lane_of(&self, group: &Name) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.group.as_ref() == Some(group))
    }

    fn in_flight(&self, group: &Name) -> usize {
        self.lane_of(group).filter(|message| message.holder.is_some()).count()
    }

    pub fn is_full(&self) -> bool {
        (self.messages.len() + self.delayed.len()) as u64 >= self.settings.max_messages
    }

    pub fn is_duplicate(&self, message: &Message) -> bool {
        message.dedup_id.as_ref().and_then(|id| self.seen.get(id)).is_some_and(|(until, _)| *until > self.now)
    }

    pub fn publish(&mut self, mut message: Message) {
        if self.is_duplicate(&message) {
            return;
        }
        if self.settings.auto_group == AutoGroup::Queue {
            message.group.get_or_insert("q".into());
        }
        while self.is_full() && self.settings.when_full == WhenFull::DropOldest {
            let waiting = self.messages.iter().enumerate().filter(|(_, message)| message.holder.is_none());
            let Some((oldest, _)) = waiting.min_by_key(|(_, message)| message.arrival) else { return };
            self.remove(oldest);
        }
        if let Some(id) = message.dedup_id.clone() {
            self.seen.insert(id, (self.now + self.settings.dedup_window, message.durable));
        }
        if message.due_at > self.now { self.delayed.push(message) } else { self.append(message) }
    }

    fn append(&mut self, mut message: Message) {
        self.counter += 1;
        (message.batch, message.arrival, message.accepted) = (self.open_batch, self.counter, self.counter);
        let group = message.group.clone();
        if let Some(group) = &group {
            let lane = self.lanes.entry(group.clone()).or_default();
            message.number = lane.last_number + 1;
            lane.last_number = if message.closes { 0 } else { message.number };
        }
        self.messages.push(message);
        while self.settings.last_value
            && group.is_some()
            && let Some(older) = self.messages[..self.messages.len() - 1].iter().rposition(|older| older.group == group)
            && self.messages[older].holder.is_none()
        {
            self.remove(older);
        }
        self.tidy();
    }

    fn remove(&mut self, index: usize) -> Message {
        let message = self.messages.remove(index);
        let was_head = !self.messages[..index].iter().any(|earlier| earlier.group == message.group);
        if let Some(lane) = message.group.as_ref().and_then(|group| self.lanes.get_mut(group)) {
            lane.is_closing |= message.closes && (message.holder.is_some() || was_head);
            if lane.retry_at == message.attempts.retry_at {
                lane.retry_at = Time::ZERO;
            }
        }
        self.tidy();
        message
    }

    /// Applies what happens when a lane has nothing in flight, or nothing at all.
    fn tidy(&mut self) {
        for group in self.lanes.keys().cloned().collect::<Vec<_>>() {
            let (is_quiet, is_empty) = (self.in_flight(&group) == 0, self.lane_of(&group).next().is_none());
            let head = self.lane_of(&group).find(|message| message.holder.is_none());
            let is_unwanted =
                head.zip(self.lanes[&group].owner).is_some_and(|(head, owner)| !self.selects(owner, head));
            let own_wait = head.map_or(Time::ZERO, |head| head.attempts.retry_at);
            let lane = self.lanes.entry(group).or_default();
            lane.may_be_released |= is_unwanted;
            if is_quiet {
                lane.awaits_quiet = false;
                if std::mem::take(&mut lane.is_closing) || self.settings.affinity == Affinity::Balanced {
                    lane.owner = None;
                }
            }
            if !lane.awaits_quiet {
                lane.retry_at = lane.retry_at.max(own_wait);
            }
            if is_empty && lane.parked_by.is_empty() {
                lane.retry_at = Time::ZERO;
                lane.idle_since.get_or_insert(self.now);
            } else {
                lane.idle_since = None;
            }
        }
    }

    pub fn advance(&mut self, now: Time) {
        self.now = now;
        self.delayed.sort_by_key(|message| message.due_at.min(message.expires_at));
        while self.delayed.first().is_some_and(|message| message.due_at.min(message.expires_at) <= now) {
            let message = self.delayed.remove(0);
            self.append(message);
        }
        while let Some((index, _)) = (self.messages.iter().enumerate())
            .filter(|(_, message)| message.holder.is_none() && message.expires_at <= now)
            .min_by_key(|(_, message)| (message.expires_at, message.arrival))
        {
            self.expire(index);
        }
        let holds = |link: u32| self.messages.iter().any(|message| message.holder == Some(link));
        let deadlines =
            self.consumers.iter().map(|(link, consumer)| (consumer.progress_at + self.settings.ack_timeout, *link));
        for (_, link) in deadlines.filter(|(deadline, link)| *deadline <= now && holds(*link)).collect::<BTreeSet<_>>()
        {
            self.detach(link, Ending::Lost);
        }
        let keep_for = self.settings.group_idle;
        self.lanes.retain(|_, lane| lane.idle_since.is_none_or(|since| lane.last_number > 0 && since + keep_for > now));
    }

    fn expire(&mut self, index: usize) {
        let message = self.remove(index);
        if self.settings.dead_letter_expired {
            self.dead.push((message, DeadReason::Expired));
        }
    }

    fn dead_letter(&mut self, index: usize, reason: DeadReason) {
        let message = self.messages[index].clone();
        if let Some(group) = message.group.clone().filter(|_| self.settings.on_dead_letter == OnDeadLetter::Park) {
            self.lanes.entry(group).or_default().parked_by.push(message.clone());
        }
        self.remove(index);
        self.dead.push((message, reason));
    }

    pub fn parked_group(&self) -> Option<Name> {
        self.lanes.iter().find(|(_, lane)| !lane.parked_by.is_empty()).map(|(group, _)| group.clone())
    }

    pub fn unpark(&mut self, group: &Name, replay: bool) {
        let lane = self.lanes.entry(group.clone()).or_default();
        lane.awaits_quiet |= replay;
        for message in std::mem::take(&mut lane.parked_by).into_iter().rev().filter(|_| replay) {
            self.dead.retain(|(dead, _)| dead.body != message.body);
            self.counter += 1;
            let (batch, arrival, attempts) = (self.open_batch, self.counter, Attempts::default());
            let is_later = |other: &Message| other.group == message.group && other.accepted > message.accepted;
            let place = self.messages.iter().position(is_later).unwrap_or(self.messages.len());
            self.messages
                .insert(place, Message { holder: None, expires_at: Time::NEVER, batch, arrival, attempts, ..message });
        }
        self.tidy();
    }

    fn give_back(&mut self, index: usize) {
        let message = &self.messages[index];
        let is_superseded = self.settings.last_value
            && message.group.is_some()
            && self.messages[index + 1..].iter().any(|later| later.group == message.group);
        if message.expires_at <= self.now {
            return self.expire(index);
        }
        if is_superseded {
            return drop(self.remove(index));
        }
        let message = &mut self.messages[index];
        message.holder = None;
        if let Some(lane) = message.group.as_ref().and_then(|group| self.lanes.get_mut(group)) {
            lane.awaits_quiet = true;
            lane.retry_at = lane.retry_at.max(message.attempts.retry_at);
        }
        self.tidy();
    }

    pub fn settle(&mut self, body: &str, outcome: Outcome) {
        let Some(index) = self.messages.iter().position(|message| message.body == body) else { return };
        let message = &mut self.messages[index];
        if let Some(consumer) = message.holder.and_then(|link| self.consumers.get_mut(&link)) {
            consumer.progress_at = self.now;
        }
        match outcome {
            Outcome::Accepted => drop(self.remove(index)),
            Outcome::Undeliverable if message.expires_at <= self.now => self.expire(index),
            Outcome::Rejected | Outcome::Undeliverable => self.dead_letter(index, DeadReason::Rejected),
            Outcome::Released { until } => {
                message.attempts.retry_at = until.unwrap_or(message.attempts.retry_at);
                self.give_back(index);
            }
            Outcome::Failed { until } => {
                message.attempts.delivery_count += 1;
                message.attempts.failures += 1;
                let wait = (self.settings.retry_delay.0 << (message.attempts.failures - 1))
                    .min(self.settings.retry_max_delay.0);
                message.attempts.retry_at = until.unwrap_or(self.now + Span(wait));
                if message.attempts.failures >= self.settings.max_deliveries {
                    return self.dead_letter(index, DeadReason::MaxDeliveries);
                }
                self.give_back(index);
            }
        }
    }

    pub fn detach(&mut self, link: u32, ending: Ending) {
        let mut held: Vec<_> = self.messages.iter().filter(|message| message.holder == Some(link)).cloned().collect();
        held.sort_by_key(|message| message.taken);
        let is_charged = |index: usize| {
            let group = &held[index].group;
            ending == Ending::Lost && (group.is_none() || !held[..index].iter().any(|earlier| earlier.group == *group))
        };
        let charged = (0..held.len()).filter(|&index| is_charged(index)).count();
        for (order, was) in held.iter().enumerate() {
            let Some(index) = self.messages.iter().position(|message| message.body == was.body) else { continue };
            let is_singled_out = is_charged(order) && (self.is_suspect(was) || charged == 1);
            let attempts = &mut self.messages[index].attempts;
            attempts.delivery_count += u32::from(ending != Ending::Unseen);
            attempts.failures += u32::from(is_charged(order));
            attempts.losses += u32::from(is_charged(order));
            if is_singled_out && attempts.failures >= self.settings.max_deliveries {
                self.dead_letter(index, DeadReason::MaxDeliveries);
            } else {
                self.give_back(index);
            }
        }
        self.consumers.remove(&link);
        self.lanes.values_mut().for_each(|lane| _ = lane.owner.take_if(|owner| *owner == link));
    }

    /// What is left of this state, taken at a commit, after a crash.
    pub fn after_crash(mut self, now: Time) -> Self {
        (self.now, self.committed_batch) = (now, self.open_batch);
        self.open_batch += 1;
        self.consumers.clear();
        self.messages.retain(|message| message.durable);
        self.delayed.retain(|message| message.durable);
        self.dead.retain(|(message, _)| message.durable);
        self.seen.retain(|_, (_, is_durable)| *is_durable);
        self.messages.iter_mut().for_each(|message| (message.holder, message.taken) = (None, 0));
        for (group, lane) in &mut self.lanes {
            let waits = self.messages.iter().filter(|message| message.group.as_ref() == Some(group));
            // A close that was lost, or expired unseen, is not remembered.
            if let Some(tail) = waits.clone().next_back().filter(|tail| lane.last_number == 0 && !tail.closes) {
                (lane.last_number, self.numbers_are_unsure) = (tail.number, true);
            }
            let retry_at = waits.map(|message| message.attempts.retry_at).max().unwrap_or_default();
            *lane =
                Lane { retry_at, last_number: lane.last_number, parked_by: lane.parked_by.clone(), ..Lane::default() };
        }
        self.tidy();
        self.advance(now);
        self
    }

    fn selects(&self, link: u32, message: &Message) -> bool {
        self.consumers[&link].selector.is_none_or(|letter| message.body.starts_with(letter))
    }

    fn is_suspect(&self, message: &Message) -> bool {
        message.attempts.losses >= 3
    }

    fn is_safe(&self, message: &Message) -> bool {
        !message.durable || message.batch <= self.committed_batch
    }

    /// The level at which this consumer may be given this message now, or the rule that forbids it.
    fn level_for(&self, link: u32, index: usize) -> Result<u8, String> {
        let (message, consumer) = (&self.messages[index], &self.consumers[&link]);
        require!(consumer.delivered < consumer.limit, "the consumer has no credit");
        require!(message.holder.is_none(), "rule 2: it is in flight already");
        require!(self.is_safe(message), "rule 23: it is not committed");
        require!(self.selects(link, message), "rule 21: the selector refuses it");
        let holds_suspect = self.messages.iter().any(|held| held.holder == Some(link) && self.is_suspect(held));
        require!(!(holds_suspect && self.is_suspect(message)), "rule 15: a second suspect");
        let mut earlier =
            self.messages[..index].iter().filter(|earlier| earlier.group == message.group && earlier.holder.is_none());
        let Some(group) = &message.group else {
            require!(message.attempts.retry_at <= self.now, "rule 16: it waits for a retry");
            let is_ahead = |earlier: &Message| {
                let can_go =
                    earlier.attempts.retry_at <= self.now && !self.is_suspect(earlier) && self.selects(link, earlier);
                earlier.priority == message.priority && (can_go || !self.is_safe(earlier))
            };
            require!(self.is_suspect(message) || !earlier.any(is_ahead), "rule 2: an older one is ahead");
            return Ok(message.priority);
        };
        let (lane, in_flight) = (&self.lanes[group], self.in_flight(group));
        require!(earlier.next().is_none(), "rule 1: an earlier message of its lane waits");
        require!(
            self.lane_of(group).all(|other| other.holder.is_none_or(|holder| holder == link)),
            "rule 2: two holders"
        );
        require!(lane.owner.is_none_or(|owner| owner == link) || lane.may_be_released, "rule 9: not the owner");
        require!(!lane.awaits_quiet && !lane.is_closing, "rule 14: later deliveries have not settled");
        require!(lane.retry_at <= self.now, "rule 16: its lane waits for a retry");
        require!(lane.parked_by.is_empty(), "rule 17: its lane is parked");
        require!((in_flight as u32) < self.settings.group_in_flight, "group_in_flight is reached");
        require!(in_flight == 0 || !self.is_suspect(message), "rule 15: a suspect goes alone");
        Ok(self.lane_of(group).filter(|other| other.holder.is_none()).map(|other| other.priority).max().unwrap_or(0))
    }

    /// What the consumer is owed: what it may be given, less what the rules leave to the core.
    fn owed(&self, link: u32) -> Vec<(u8, &Message)> {
        let allowed = (0..self.messages.len())
            .filter_map(|index| Some((self.level_for(link, index).ok()?, &self.messages[index])));
        let is_certain = |message: &Message| {
            let Some((group, lane)) = message.group.as_ref().map(|group| (group, &self.lanes[group])) else {
                return true;
            };
            let may_be_handed_over = self.settings.affinity == Affinity::Balanced || lane.may_be_released;
            let may_be_kept = lane.owner.is_some_and(|owner| owner != link && self.selects(owner, message));
            !(may_be_kept || may_be_handed_over && self.in_flight(group) > 0)
        };
        allowed.filter(|(_, message)| is_certain(message)).collect()
    }

    /// Judges one delivery and applies it.
    pub fn deliver(&mut self, delivery: &Delivery, body: &str) -> Verdict {
        let link = delivery.link.0;
        require!(self.consumers.contains_key(&link), "rule 13: consumer {link} has ended");
        let index = self.messages.iter().position(|message| message.body == body).ok_or("it is not in the queue")?;
        let level = self.level_for(link, index)?;
        let message = self.messages[index].clone();
        require!(delivery.delivery_count == message.attempts.delivery_count, "rule 13: count of {message:?}");
        require!(self.numbers_are_unsure || delivery.number == message.number, "rule 12: number of {message:?}");
        if !self.is_suspect(&message) {
            self.judge_choice(link, level, &message)?;
        }

        if let Some(group) = &message.group {
            let (is_suspect, is_quiet) = (self.is_suspect(&message), self.in_flight(group) == 0);
            let lane = self.lanes.entry(group.clone()).or_default();
            require!(
                lane.owner != Some(link) || !delivery.first_for_owner || lane.may_be_released,
                "rule 11: flagged twice"
            );
            require!(
                lane.owner.is_some() || delivery.first_for_owner || self.settings.affinity == Affinity::Balanced,
                "rule 11: not flagged"
            );
            lane.owner = Some(link);
            lane.may_be_released &= !is_quiet;
            lane.awaits_quiet = is_suspect || message.closes;
        }
        let was_empty_handed = !self.messages.iter().any(|message| message.holder == Some(link));
        self.counter += 1;
        (self.messages[index].holder, self.messages[index].taken) = (Some(link), self.counter);
        let now = self.now;
        self.consumers.entry(link).and_modify(|consumer| {
            consumer.delivered += 1;
            consumer.progress_at = if was_empty_handed { now } else { consumer.progress_at };
        });
        self.tidy();
        Ok(())
    }

    fn judge_choice(&mut self, link: u32, level: u8, message: &Message) -> Verdict {
        let has_selectors = self.consumers.values().any(|consumer| consumer.selector.is_some());
        let is_plain = |other: &Message| {
            !self.is_suspect(other)
                && !other.group.as_ref().is_some_and(|group| has_selectors && self.lanes[group].owner != Some(link))
        };
        let rivals: Vec<_> = self.owed(link).into_iter().filter(|(_, other)| is_plain(other)).collect();
        if let Some((higher, other)) = rivals.iter().find(|(other, _)| *other > level) {
            require!(self.settings.max_wait != Span::FOREVER, "rule 3: {other:?} waits at level {higher}");
        }
        let Some(group) = &message.group else { return Ok(()) };
        let ready = rivals.iter().filter(|(other, _)| *other == level).filter_map(|(_, other)| other.group.clone());
        let ready: BTreeSet<_> = ready.filter(|other| other != group).collect();

        let owned = |link: u32| self.lanes.values().filter(|lane| lane.owner == Some(link)).count();
        if self.lanes[group].owner.is_none() && !self.lanes.values().any(|lane| lane.may_be_released) && !has_selectors
        {
            let mut others = self.consumers.iter().filter(|(_, other)| other.delivered < other.limit);
            require!(
                others.all(|(other, _)| owned(*other) >= owned(link)),
                "rule 8: another consumer owns fewer lanes"
            );
        }
        self.passed.values_mut().for_each(|(_, passed)| _ = passed.remove(group));
        if let Some((last_level, passed)) = self.passed.insert((link, group.clone()), (level, ready.clone())) {
            require!(last_level != level || passed.is_disjoint(&ready), "rule 4: {passed:?} had no turn in between");
        }
        Ok(())
    }

    /// Judges the end of a dispatch: nothing that could go may be left.
    pub fn rest(&mut self) -> Verdict {
        self.passed.clear();
        for &link in self.consumers.keys() {
            let owed = self.owed(link);
            require!(owed.is_empty(), "rule 6: consumer {link} could have {owed:?}");
        }
        Ok(())
    }
}
