//! What outcomes, transactions and the end of a consumer do to the messages that it holds.

use lanemq_core::*;

use super::{Message, Model, Verdict, require};

impl Model {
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
                    attempts.is_isolated = true;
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
            message.attempts.is_isolated = false;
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
        let has_failed = |index: usize| {
            let group = &held[index].group;
            ending == Ending::Lost && (group.is_none() || !held[..index].iter().any(|earlier| earlier.group == *group))
        };
        let failed = (0..held.len()).filter(|&index| has_failed(index)).count();
        for (order, was) in held.iter().enumerate() {
            let Some(index) = self.messages.iter().position(|message| message.body == was.body) else { continue };
            let is_singled_out = has_failed(order) && (self.is_suspect(was) || failed == 1);
            let attempts = &mut self.messages[index].attempts;
            attempts.delivery_count += u32::from(ending != Ending::Unseen || was.is_enlisted);
            attempts.failures += u32::from(has_failed(order));
            attempts.losses += u32::from(has_failed(order));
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
}
