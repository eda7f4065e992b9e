//! The delivery rules for one queue, written for clarity: one list, searched from the start.
//! It does not choose deliveries. It judges those that the core chose, and those that it left out.

mod deliveries;
mod outcomes;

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
    /// Accepted in a transaction that is still open.
    pub is_enlisted: bool,
    pub released_by: Vec<u32>,
    pub declined_by: Vec<u32>,
    /// It has lived through a crash, and was not delivered since.
    pub is_in_doubt: bool,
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

/// The first message with a dedup id.
#[derive(Clone)]
struct Original {
    until: Time,
    body: String,
    is_durable: bool,
    was_delayed: bool,
}

#[derive(Clone, Default)]
pub struct Consumer {
    pub is_transacted: bool,
    pub has_declined: bool,
    pub rolled_back: Vec<String>,
    pub was_maybe_isolated: bool,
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
    /// Unowned lanes are handed out gradually.
    pub has_ramp: bool,
    pub promises_finish_order: bool,
    lanes: BTreeMap<Name, Lane>,
    seen: BTreeMap<Name, Original>,
    /// In this turn: the lanes that were ready when a consumer last served a lane.
    passed: BTreeMap<(u32, Name), (u8, BTreeSet<Name>)>,
    counter: u64,
}

impl Model {
    pub fn new(settings: QueueSettings, now: Time) -> Self {
        let promises_finish_order = settings.group_in_flight == GroupInFlight::Auto;
        Self { settings, now, promises_finish_order, open_batch: 1, ..Self::default() }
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

    fn original_of(&self, message: &Message) -> Option<&Original> {
        self.seen.get(message.dedup_id.as_ref()?).filter(|original| original.until > self.now)
    }

    fn index_of(&self, body: &str) -> Option<usize> {
        self.messages.iter().position(|message| message.body == body)
    }

    pub fn is_duplicate(&self, message: &Message) -> bool {
        self.original_of(message).is_some_and(|original| {
            let can_be_lost = !original.is_durable && (original.was_delayed || self.index_of(&original.body).is_some());
            !(message.durable && can_be_lost)
        })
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
        let original = self.original_of(&message).filter(|original| !original.was_delayed);
        let replaced = original.and_then(|original| self.index_of(&original.body));
        let replaced = replaced.filter(|&index| self.messages[index].holder.is_none()).map(|index| self.remove(index));
        if let Some(id) = message.dedup_id.clone() {
            let (until, body) = (self.now + self.settings.dedup_window, message.body.clone());
            let was_delayed = message.due_at > self.now;
            self.seen.insert(id, Original { until, body, is_durable: message.durable, was_delayed });
        }
        match replaced.filter(|replaced| replaced.group.is_some() && replaced.group == message.group) {
            _ if message.due_at > self.now => self.delayed.push(message),
            Some(Message { number, accepted, .. }) => self.put_back(Message { number, accepted, ..message }),
            None => self.append(message),
        }
    }

    /// Into the place in its lane that it was first given.
    fn put_back(&mut self, message: Message) {
        self.counter += 1;
        let is_later = |other: &Message| other.group == message.group && other.accepted > message.accepted;
        let place = self.messages.iter().position(is_later).unwrap_or(self.messages.len());
        let lane = self.lanes.entry(message.group.clone().unwrap_or_default()).or_default();
        lane.awaits_quiet = true;
        self.messages.insert(place, Message { batch: self.open_batch, arrival: self.counter, ..message });
        self.tidy();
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
        for message in lane.parked_by.clone().into_iter().rev().filter(|_| replay) {
            self.dead.retain(|(dead, _)| dead.body != message.body);
            let Message { body, group, priority, durable, closes, accepted, number, .. } = message;
            let fresh = Message { expires_at: Time::NEVER, ..Message::default() };
            self.put_back(Message { body, group, priority, durable, closes, accepted, number, ..fresh });
        }
        self.lanes.entry(group.clone()).or_default().parked_by.clear();
        self.tidy();
    }

    /// What is left of this state, taken at a commit, after a crash.
    pub fn after_crash(mut self, now: Time) -> Self {
        (self.now, self.committed_batch) = (now, self.open_batch);
        self.open_batch += 1;
        self.consumers.clear();
        self.messages.retain(|message| message.durable);
        self.delayed.retain(|message| message.durable);
        self.dead.retain(|(message, _)| message.durable);
        self.seen.retain(|_, original| original.is_durable);
        for message in &mut self.messages {
            (message.holder, message.taken, message.is_enlisted, message.is_in_doubt) = (None, 0, false, true);
            message.declined_by.clear();
        }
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
            && !message.declined_by.contains(&link)
    }

    fn is_suspect(&self, message: &Message) -> bool {
        message.attempts.losses >= 3 || message.attempts.is_isolated
    }

    fn is_safe(&self, message: &Message) -> bool {
        !message.durable || message.batch <= self.committed_batch
    }
}
