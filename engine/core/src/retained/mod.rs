//! The last message of each topic that asked to be kept.

mod index;

use std::sync::Arc;

use anyhow::ensure;
use hashbrown::HashMap;

use index::TopicIndex;
pub(crate) use index::{Found, Search};

use crate::access::BRIDGE_STATE_PREFIX;
use crate::context::{AdmitError, Context, Timer, WaitReason, cost};
use crate::model::{Address, Category, Envelope, Fact, MemoryUse, Name, Protocol, Refusal, Time};

/// A bridge's state needs no right, so their number is bounded by one for each so many bytes of `limits.memory`.
const MEMORY_PER_BRIDGE_STATE: u64 = 16 << 10;

#[derive(Default)]
pub(crate) struct Retained {
    index: TopicIndex,
    bridge_states: u64,
    /// This says how many of the messages each user has sent, where `None` is the nameless clients.
    by_user: HashMap<Option<Name>, u32>,
}

/// Returns the user whose quota the message counts against.
fn counted_user(envelope: &Envelope) -> Option<&Option<Name>> {
    (is_worth_storing(envelope) && !envelope.address.name().starts_with(BRIDGE_STATE_PREFIX))
        .then_some(&envelope.sender.user)
}

fn memory_cost(envelope: &Envelope) -> u64 {
    let timer = if envelope.expires_at == Time::NEVER { 0 } else { cost::TIMER };
    cost::envelope(envelope) + 64 + timer
}

/// An empty body clears its topic.
fn is_empty(envelope: &Envelope) -> bool {
    envelope.payload.len() == envelope.body_at as usize
}

/// The broker's own figures would be stale after a restart.
fn is_worth_storing(envelope: &Envelope) -> bool {
    envelope.sender.protocol != Protocol::INTERNAL
}

impl Retained {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn get(&self, topic: &str) -> Option<&Arc<Envelope>> {
        self.index.get(topic)
    }

    /// Returns how many its user has, if the message would add one to them.
    pub fn count_before(&self, envelope: &Envelope) -> Option<u32> {
        let Address::Topic(topic) = &envelope.address else { return None };
        let user = counted_user(envelope).filter(|_| envelope.retain && !is_empty(envelope))?;
        let replaces_own = self.index.get(topic).is_some_and(|old| counted_user(old) == Some(user));
        (!replaces_own).then(|| self.by_user.get(user).copied().unwrap_or(0))
    }

    /// The messages in the order of their topics.
    pub fn starting_at(&self, topic: &str) -> impl Iterator<Item = &Arc<Envelope>> {
        self.index.starting_at(topic)
    }

    pub fn search(&self, filter: &str) -> Search {
        self.index.search(filter)
    }

    /// Moves a search on by one topic.
    pub fn step(&self, search: &mut Search) -> Found {
        self.index.step(search)
    }

    /// Checks that there is space to keep a message that has the retain flag.
    pub fn admit(&self, cx: &Context, envelope: &Envelope) -> Result<(), AdmitError> {
        let Address::Topic(topic) = &envelope.address else { return Ok(()) };
        if is_empty(envelope) || !is_worth_storing(envelope) {
            return Ok(());
        }
        if cx.is_disk_low() {
            return Err(AdmitError::Blocked(WaitReason::Retained, Refusal::Disk));
        }
        let limit = cx.memory.limit();
        let old = self.index.get(topic);
        let is_new_state = old.is_none() && topic.starts_with(BRIDGE_STATE_PREFIX);
        if is_new_state && self.bridge_states >= limit / MEMORY_PER_BRIDGE_STATE {
            return Err(Refusal::MemoryFor("states of bridges").into());
        }
        let bytes = memory_cost(envelope);
        let growth = bytes.saturating_sub(old.map_or(0, |old| memory_cost(old)));
        if growth == 0 {
            return Ok(());
        }
        if bytes > limit / 4 * 3 {
            return Err(Refusal::Limit { key: "memory", limit }.into());
        }
        let space = cx.memory.check_space(Category::Retained, growth);
        space.map_err(|refusal| AdmitError::Blocked(WaitReason::Retained, refusal))
    }

    pub fn retain(&mut self, cx: &mut Context, envelope: &Arc<Envelope>) {
        let Address::Topic(topic) = &envelope.address else { return };
        if is_empty(envelope) {
            self.clear(cx, topic);
        } else {
            self.replace(cx, topic, Some(envelope.clone()));
            if is_worth_storing(envelope) {
                cx.journal.put_lazily(Fact::Retained(envelope.clone()));
            }
        }
        if envelope.durable {
            cx.journal.request_commit();
        }
    }

    pub fn clear(&mut self, cx: &mut Context, topic: &Name) {
        if let Some(old) = self.replace(cx, topic, None) {
            // A cluster sends the record to every member, and the topic is all that it needs.
            let key = Envelope::new(old.address.clone(), old.sender.clone(), old.format, Default::default(), cx.now);
            cx.journal.delete_lazily(Fact::Retained(key.into()));
        }
    }

    pub fn restore(&mut self, cx: &mut Context, envelope: &Arc<Envelope>) {
        self.replace(cx, envelope.address.name(), Some(envelope.clone()));
    }

    fn replace(&mut self, cx: &mut Context, topic: &Name, new: Option<Arc<Envelope>>) -> Option<Arc<Envelope>> {
        let old = self.index.replace(topic, new.clone());
        if topic.starts_with(BRIDGE_STATE_PREFIX) {
            self.bridge_states = self.bridge_states + u64::from(new.is_some()) - u64::from(old.is_some());
        }
        if let Some(user) = new.as_deref().and_then(counted_user) {
            *self.by_user.entry(user.clone()).or_default() += 1;
        }
        if let Some(user) = old.as_deref().and_then(counted_user) {
            match self.by_user.get_mut(user) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.by_user.remove(user);
                }
            }
        }
        if let Some(old) = &old {
            cx.timers.cancel(old.expires_at, Timer::RetainedExpiry(topic.clone()));
            cx.memory.remove(Category::Retained, memory_cost(old));
            cx.note_freed_space();
        }
        if let Some(new) = new {
            cx.timers.set(new.expires_at, Timer::RetainedExpiry(topic.clone()));
            cx.memory.add(Category::Retained, memory_cost(&new));
        }
        old
    }

    /// Also adds this part's memory, counted afresh, to `recount`.
    pub fn check_invariants(&self, cx: &Context, recount: &mut MemoryUse) -> anyhow::Result<()> {
        let mut bridge_states = 0;
        for envelope in self.starting_at("") {
            let topic = envelope.address.name();
            let has_timer = cx.timers.is_set(envelope.expires_at, Timer::RetainedExpiry(topic.clone()));
            ensure!(has_timer || envelope.expires_at == Time::NEVER, "the retained {topic} would never expire");
            bridge_states += u64::from(topic.starts_with(BRIDGE_STATE_PREFIX));
            recount[Category::Retained] += memory_cost(envelope);
        }
        ensure!(bridge_states == self.bridge_states);
        let counted = self.starting_at("").filter_map(|envelope| counted_user(envelope)).count();
        ensure!(self.by_user.values().sum::<u32>() as usize == counted);
        Ok(())
    }
}
