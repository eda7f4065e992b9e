//! Judges the deliveries that the core chose, and those that it left out.

use std::collections::BTreeSet;

use lanemq_core::*;

use super::{Message, Model, Verdict, require};

impl Model {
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
        require!(!held.any(|held| held.attempts.is_isolated || message.attempts.is_isolated), "it is not tried alone");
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
            && (self.consumers[&link].was_maybe_isolated || self.messages.iter().any(|any| any.attempts.is_isolated))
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
