//! The last message of each topic that asked to be kept.

use std::sync::Arc;

use super::Core;
use super::admission::Obstacle;
use super::timers::Timer;
use crate::memory::Category;
use crate::state::Line;
use crate::{Address, Envelope, Fact, Name, Protocol, Record, Refusal, cost};

/// Any client may keep a state under this, so there is one place for each `MEMORY_PER_BRIDGE_STATE`.
pub(super) const BRIDGE_STATES: &str = "$SYS/broker/connection/";
const MEMORY_PER_BRIDGE_STATE: u64 = 16 << 10;

fn clears(envelope: &Envelope) -> bool {
    envelope.payload.len() == envelope.body_at as usize
}

/// The broker's own figures would be stale after a restart.
fn is_worth_storing(envelope: &Envelope) -> bool {
    envelope.sender.protocol != Protocol::INTERNAL
}

impl Core {
    pub(super) fn admit_retained(&self, envelope: &Envelope) -> Result<(), Obstacle> {
        if !envelope.retain
            || matches!(envelope.address, Address::Queue(_))
            || clears(envelope)
            || !is_worth_storing(envelope)
        {
            return Ok(());
        }
        if self.disk_is_low {
            return Err(Obstacle::Passing(Line::Retained, Refusal::Disk));
        }
        let (bytes, limit) = (cost::retained(envelope), self.memory.limit());
        let replaced = self.retained.get(envelope.address.name()).map_or(0, |old| cost::retained(old));
        let is_new_state = replaced == 0 && envelope.address.name().starts_with(BRIDGE_STATES);
        if is_new_state && self.bridge_states >= limit / MEMORY_PER_BRIDGE_STATE {
            return Err(Refusal::MemoryFor("states of bridges").into());
        }
        match bytes.checked_sub(replaced) {
            None | Some(0) => Ok(()),
            Some(_) if bytes > limit / 4 * 3 => Err(Refusal::Limit { key: "memory", limit }.into()),
            Some(more) => {
                self.check_memory(Category::Retained, more).map_err(|why| Obstacle::Passing(Line::Retained, why))
            }
        }
    }

    pub(super) fn retain(&mut self, envelope: &Arc<Envelope>) {
        let Address::Topic(topic) = &envelope.address else { return };
        if clears(envelope) {
            self.clear_retained(topic);
        } else {
            self.replace_retained(topic, Some(envelope.clone()));
            if is_worth_storing(envelope) {
                self.journal.write_lazily(Record::Put(Box::new(Fact::Retained(envelope.clone()))));
            }
        }
        if envelope.durable {
            self.journal.await_all();
        }
    }

    pub(super) fn clear_retained(&mut self, topic: &Name) {
        if let Some(old) = self.replace_retained(topic, None) {
            // A cluster sends the record to every member, and the topic is all that it needs.
            let key = Envelope::new(old.address.clone(), old.sender.clone(), old.format, Default::default(), self.now);
            self.journal.write_lazily(Record::Delete(Box::new(Fact::Retained(key.into()))));
        }
    }

    pub(super) fn replace_retained(&mut self, topic: &Name, new: Option<Arc<Envelope>>) -> Option<Arc<Envelope>> {
        let old = self.retained.replace(topic, new.clone());
        if topic.starts_with(BRIDGE_STATES) {
            self.bridge_states = self.bridge_states + u64::from(new.is_some()) - u64::from(old.is_some());
        }
        if let Some(old) = &old {
            self.cancel(Some(old.expires_at), Timer::Retained(topic.clone()));
            self.memory.remove(Category::Retained, cost::retained(old));
            self.may_have_room = true;
        }
        if let Some(new) = new {
            self.set_timer(new.expires_at, Timer::Retained(topic.clone()));
            self.memory.add(Category::Retained, cost::retained(&new));
        }
        old
    }
}
