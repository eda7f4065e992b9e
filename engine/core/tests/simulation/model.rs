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
        (message.holder, message.is_enlisted) = (None, false);
        if let Some(lane) = message.group.as_ref().and_then(|group| self.lanes.get_mut(group)) {
            lane.awaits_quiet = true;
            lane.retry_at = lane.retry_at.max(message.attempts.retry_at);
        }
        self.tidy();
    }

    /// Where a held message is. Its holder has made progress.
    fn answered(&mut self, body: &str) -> Option<(usize, u32)> {
        let index = self.index_of(body)?;
        let link = self.messages[index].holder?;
        self.consumers.get_mut(&link)?.progress_at = self.now;
        Some((index, link))
    }

    fn is_first_of_lane(&self, index: usize) -> bool {
        let group = &self.messages[index].group;
        group.is_none() || !self.messages[..index].iter().any(|earlier| earlier.group == *group)
    }

    pub fn settle(&mut self, body: &str, outcome: Outcome) -> Verdict {
        let Some((index, link)) = self.answered(body) else { return Ok(()) };
        let is_first = self.is_first_of_lane(index);
        let message = &mut self.messages[index];
        match outcome {
            Outcome::Accepted => {
                require!(is_first || !self.promises_finish_order, "finish order: {body} is done before an earlier one");
                self.remove(index);
            }
            Outcome::Rejected => self.dead_letter(index, DeadReason::Rejected),
            Outcome::Undeliverable { .. } if message.expires_at <= self.now => self.expire(index),
            Outcome::Undeliverable { was_seen } => self.decline(index, link, was_seen),
            Outcome::Returned => self.give_back(index),
            Outcome::Released { .. } if is_first && message.released_by.contains(&link) => self.fail(index, None),
            Outcome::Released { was_seen } => {
                message.released_by.extend(is_first.then_some(link));
                message.attempts.delivery_count += u32::from(was_seen);
                self.give_back(index);
            }
            Outcome::Deferred(until) => {
                message.attempts.retry_at = until;
                self.give_back(index);
            }
            Outcome::Failed { until } => self.fail(index, until),
        }
        Ok(())
    }

    fn fail(&mut self, index: usize, until: Option<Time>) {
        let attempts = &mut self.messages[index].attempts;
        attempts.delivery_count += 1;
        attempts.failures += 1;
        let wait = attempts.failures.checked_sub(2).map_or(0, |doublings| self.settings.retry_delay.0 << doublings);
        attempts.retry_at = until.unwrap_or(self.now + Span(wait.min(self.settings.retry_max_delay.0)));
        if attempts.failures >= self.settings.max_deliveries {
            return self.dead_letter(index, DeadReason::MaxDeliveries);
        }
        self.give_back(index);
    }

    fn is_declined_by_all(&self, message: &Message) -> bool {
        !self.consumers.is_empty() && self.consumers.keys().all(|link| message.declined_by.contains(link))
    }

    fn decline(&mut self, index: usize, link: u32, was_seen: bool) {
        let declined_by = &mut self.messages[index].declined_by;
        let has_turnover = declined_by.iter().any(|earlier| !self.consumers.contains_key(earlier));
        declined_by.retain(|earlier| self.consumers.contains_key(earlier));
        declined_by.push(link);
        self.consumers.entry(link).and_modify(|consumer| consumer.has_declined = true);
        if self.is_declined_by_all(&self.messages[index]) {
            return self.dead_letter(index, DeadReason::Rejected);
        }
        if let Some(lane) = self.messages[index].group.as_ref().and_then(|group| self.lanes.get_mut(group)) {
            lane.is_closing = true;
        }
        if has_turnover {
            self.fail(index, None);
        } else {
            self.messages[index].attempts.delivery_count += u32::from(was_seen);
            self.give_back(index);
        }
    }

    pub fn enlist(&mut self, body: &str) {
        if let Some((index, _)) = self.answered(body) {
            self.messages[index].is_enlisted = true;
        }
    }

    /// Whether committing these would leave an earlier message of one of their lanes undone.
    pub fn would_overtake(&self, bodies: &[String]) -> bool {
        let is_left = |message: &Message| message.group.is_some() && !bodies.contains(&message.body);
        let overtakes = |index: usize| {
            self.messages[..index].iter().any(|earlier| earlier.group == self.messages[index].group && is_left(earlier))
        };
        self.promises_finish_order && bodies.iter().filter_map(|body| self.index_of(body)).any(overtakes)
    }

    pub fn roll_back(&mut self, bodies: &[String]) {
        let is_suspect =
            |body: &String| self.index_of(body).is_some_and(|index| self.is_suspect(&self.messages[index]));
        let culprit = if bodies.len() == 1 { Some(0) } else { bodies.iter().rposition(is_suspect) };
        let mut new_suspects = Vec::new();
        for (order, body) in bodies.iter().enumerate() {
            let Some((index, link)) = self.answered(body) else { continue };
            if Some(order) == culprit {
                self.clear_others(link, body);
                self.fail(index, None);
            } else {
                let attempts = &mut self.messages[index].attempts;
                if culprit.is_none() && attempts.delivery_count > 0 {
                    attempts.goes_alone = true;
                    new_suspects.push(body.clone());
                }
                if culprit.is_none() {
                    self.consumers.entry(link).and_modify(|consumer| consumer.rolled_back = new_suspects.clone());
                }
                self.take_back_seen(body);
            }
        }
    }

    fn clear_others(&mut self, link: u32, culprit: &String) {
        let is_alone = self.messages.iter().filter(|held| held.holder == Some(link) && held.is_enlisted).count() == 1;
        let Some(consumer) = self.consumers.get_mut(&link).filter(|it| is_alone && it.rolled_back.contains(culprit))
        else {
            return;
        };
        let others = std::mem::take(&mut consumer.rolled_back);
        for message in self.messages.iter_mut().filter(|other| other.holder.is_none() && others.contains(&other.body)) {
            message.attempts.goes_alone = false;
        }
    }

    pub fn take_back_seen(&mut self, body: &str) {
        if let Some((index, _)) = self.answered(body) {
            self.messages[index].attempts.delivery_count += 1;
            self.give_back(index);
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
            attempts.delivery_count += u32::from(ending != Ending::Unseen || was.is_enlisted);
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
        while let Some((index, _)) = (self.messages.iter().enumerate())
            .filter(|(_, message)| message.holder.is_none() && self.is_declined_by_all(message))
            .min_by_key(|(_, message)| message.arrival)
        {
            self.dead_letter(index, DeadReason::Rejected);
        }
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
        message.attempts.losses >= 3 || message.attempts.goes_alone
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
        let mut held = self.messages.iter().filter(|held| held.holder == Some(link));
        require!(!held.any(|held| held.attempts.goes_alone || message.attempts.goes_alone), "it is not tried alone");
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
        let has_room = match self.settings.group_in_flight {
            GroupInFlight::Auto => self.lane_of(group).all(|other| other.holder.is_none() || other.is_enlisted),
            GroupInFlight::Credit => true,
            GroupInFlight::AtMost(most) => (in_flight as u32) < most,
        };
        require!(has_room, "group_in_flight is reached");
        require!(in_flight == 0 || !self.is_suspect(message), "rule 15: a suspect goes alone");
        Ok(self.lane_of(group).filter(|other| other.holder.is_none()).map(|other| other.priority).max().unwrap_or(0))
    }

    /// It may have to finish what it holds, so that the next can go alone.
    fn may_be_isolated(&self, link: u32) -> bool {
        self.messages.iter().any(|held| held.holder == Some(link))
            && (self.consumers[&link].was_maybe_isolated || self.messages.iter().any(|any| any.attempts.goes_alone))
    }

    /// What the consumer is owed: what it may be given, less what the rules leave to the core.
    fn owed(&self, link: u32) -> Vec<(u8, &Message)> {
        let allowed = (0..self.messages.len())
            .filter_map(|index| Some((self.level_for(link, index).ok()?, &self.messages[index])));
        let held = || self.messages.iter().filter(|held| held.holder == Some(link));
        if self.may_be_isolated(link) {
            return Vec::new();
        }
        let may_be_held_back = self.has_ramp && held().any(|held| !held.is_enlisted);
        let is_certain = |level: u8, message: &Message| {
            let Some((group, lane)) = message.group.as_ref().map(|group| (group, &self.lanes[group])) else {
                return true;
            };
            let may_be_handed_over = self.settings.affinity == Affinity::Balanced || lane.may_be_released;
            let may_be_kept = lane.owner.is_some_and(|owner| owner != link && self.selects(owner, message));
            let is_new = lane.owner != Some(link) || may_be_handed_over;
            !(may_be_kept || may_be_held_back && is_new && level < 5 || may_be_handed_over && self.in_flight(group) > 0)
        };
        allowed.filter(|(level, message)| is_certain(*level, message)).collect()
    }

    /// Judges one delivery and applies it.
    pub fn deliver(&mut self, delivery: &Delivery, body: &str) -> Verdict {
        let link = delivery.link.0;
        require!(self.consumers.contains_key(&link), "rule 13: consumer {link} has ended");
        let index = self.messages.iter().position(|message| message.body == body).ok_or("it is not in the queue")?;
        let level = self.level_for(link, index)?;
        let message = &mut self.messages[index];
        if std::mem::take(&mut message.is_in_doubt) && message.attempts.delivery_count == 0 {
            message.attempts.delivery_count = delivery.delivery_count.min(1);
        }
        let message = message.clone();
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
        let has_selectors =
            self.consumers.values().any(|consumer| consumer.selector.is_some() || consumer.has_declined);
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
        let is_plain_choice = !has_selectors
            && !self.has_ramp
            && !self.lanes.values().any(|lane| lane.may_be_released)
            && !self.consumers.keys().any(|&other| self.may_be_isolated(other));
        if self.lanes[group].owner.is_none() && is_plain_choice {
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

    /// Judges the end of a dispatch: nothing that could go may be left, unless all waits for a commit.
    pub fn rest(&mut self, awaits_commit: bool) -> Verdict {
        self.passed.clear();
        for link in self.consumers.keys().copied().collect::<Vec<_>>() {
            let may_be_isolated = self.may_be_isolated(link);
            self.consumers.entry(link).and_modify(|consumer| consumer.was_maybe_isolated = may_be_isolated);
        }
        for &link in self.consumers.keys().filter(|_| !awaits_commit) {
            let owed = self.owed(link);
            require!(owed.is_empty(), "rule 6: consumer {link} could have {owed:?}");
        }
        Ok(())
    }
}
