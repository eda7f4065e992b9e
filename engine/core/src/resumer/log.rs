//! A client's publishes that await their answers, and its commands without an answer that may not be committed yet.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Checkpoint, Command, LinkId, Publish, Tag};

/// The core is asked what is safe once so many commands have gathered. A publish counts once more for each KiB.
const CHECKPOINT_WEIGHT: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replay {
    UntilSafe,
    Once,
    /// It only says when a delivery can be forgotten.
    Never,
}

struct Effect {
    number: u64,
    command: Command,
    replay: Replay,
}

#[derive(Default)]
pub(super) struct Log {
    sends: BTreeMap<LinkId, VecDeque<(u64, Publish)>>,
    effects: VecDeque<Effect>,
    weight_since_checkpoint: usize,
    awaits_checkpoint: bool,
}

impl Effect {
    fn settled_tags(&self) -> &[Tag] {
        match &self.command {
            Command::Settle(tag, _) => std::slice::from_ref(tag),
            Command::Rollback(tags) => tags,
            _ => &[],
        }
    }

    fn is_covered_by(&self, checkpoint: &Checkpoint) -> bool {
        let waits_from =
            if let Command::Publish(link, _) = &self.command { checkpoint.waiting.get(link) } else { None };
        self.number <= checkpoint.handled && waits_from.is_none_or(|&first| self.number < first)
    }
}

/// A burst leaves no large buffer behind.
fn shrink<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 4 * queue.len() + 1024 {
        queue.shrink_to(2 * queue.len());
    }
}

impl Log {
    pub fn add_send(&mut self, number: u64, link: LinkId, publish: &Publish) {
        self.sends.entry(link).or_default().push_back((number, publish.clone()));
    }

    pub fn is_next_send_on_channel(&self, link: LinkId) -> bool {
        self.sends.get(&link).and_then(VecDeque::front).is_some_and(|(_, publish)| publish.is_on_channel)
    }

    pub fn forget_sends(&mut self, link: LinkId, count: usize) {
        if let Some(sends) = self.sends.get_mut(&link) {
            sends.drain(..count.min(sends.len()));
            shrink(sends);
        }
    }

    /// The link was detached by the command with this number, so its earlier publishes get no more answers.
    pub fn abandon_sends(&mut self, link: LinkId, number: u64) {
        if let Some(sends) = self.sends.get_mut(&link) {
            sends.drain(..sends.partition_point(|(own, _)| *own < number));
            if sends.is_empty() {
                self.sends.remove(&link);
            }
        }
    }

    pub fn may_concern(&self, link: LinkId) -> bool {
        !self.effects.is_empty() || self.sends.get(&link).is_some_and(|sends| !sends.is_empty())
    }

    pub fn add_effect(&mut self, number: u64, command: Command, replay: Replay) {
        self.weight_since_checkpoint += 1 + command.sends().first().map_or(0, |sent| sent.payload.len() >> 10);
        self.effects.push_back(Effect { number, command, replay });
    }

    pub fn add_weight(&mut self, weight: usize) {
        self.weight_since_checkpoint += weight;
    }

    /// Returns true if it is time to ask the core for one.
    pub fn begin_checkpoint(&mut self) -> bool {
        let is_due = self.weight_since_checkpoint >= CHECKPOINT_WEIGHT && !self.awaits_checkpoint;
        if is_due {
            (self.weight_since_checkpoint, self.awaits_checkpoint) = (0, true);
        }
        is_due
    }

    pub fn end_checkpoint(&mut self) {
        self.awaits_checkpoint = false;
    }

    fn forget_if(&mut self, goes: impl Fn(&Effect) -> bool, mut forget_delivery: impl FnMut(Tag)) {
        self.effects.retain(|effect| {
            let goes = goes(effect);
            if goes {
                effect.settled_tags().iter().copied().for_each(&mut forget_delivery);
            }
            !goes
        });
        shrink(&mut self.effects);
    }

    pub fn forget_covered(&mut self, checkpoint: &Checkpoint, forget_delivery: impl FnMut(Tag)) {
        self.forget_if(|effect| effect.is_covered_by(checkpoint), forget_delivery);
    }

    /// All before this command is committed, but for publishes, which may be waiting for space.
    pub fn forget_outcomes_before(&mut self, number: u64, forget_delivery: impl FnMut(Tag)) {
        self.forget_if(|effect| effect.number < number && effect.command.sends().is_empty(), forget_delivery);
    }

    /// Returns the commands to send again, with their numbers.
    pub fn take_replay(&mut self, forget_delivery: impl FnMut(Tag)) -> Vec<(u64, Command)> {
        let sends = self.sends.iter().flat_map(|(&link, sends)| sends.iter().map(move |send| (link, send)));
        let sends = sends.map(|(link, (number, publish))| (*number, Command::Publish(link, publish.clone())));
        let effects = self.effects.iter().filter(|effect| effect.replay != Replay::Never);
        let replay = sends.chain(effects.map(|effect| (effect.number, effect.command.clone()))).collect();
        self.forget_if(|effect| effect.replay == Replay::Once, forget_delivery);
        if std::mem::take(&mut self.awaits_checkpoint) {
            self.weight_since_checkpoint += CHECKPOINT_WEIGHT;
        }
        replay
    }
}
