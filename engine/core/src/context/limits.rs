//! The checks of names against `[limits]`.

use super::Context;
use crate::model::short_form::is_hash;
use crate::model::{Address, Envelope, Limits, Refusal};

impl Context {
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// What is over a lower limit stays, and nothing is added to it.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        self.memory.set_limit(limits.memory);
        self.note_freed_space();
    }

    pub fn check_envelope(&self, envelope: &Envelope) -> Result<(), Refusal> {
        envelope.check_fields()?;
        if let Some(group) = &envelope.group {
            self.check_group_name(group)?;
        }
        match &envelope.address {
            Address::Topic(topic) => self.check_topic_depth(topic),
            Address::Queue(_) | Address::Exchange(_) => Ok(()),
        }
    }

    pub fn check_group_name(&self, group: &str) -> Result<(), Refusal> {
        let limit = self.limits.group_length;
        if group.len() > limit {
            return Err(Refusal::limit("group_length", limit));
        }
        // It could be taken for the key of a longer name, and share that group's lane.
        if is_hash(group) {
            return Err(Refusal::Unsupported("groups whose name is a NUL and 32 hexadecimal digits"));
        }
        Ok(())
    }

    pub fn check_topic_depth(&self, topic: &str) -> Result<(), Refusal> {
        let limit = self.limits.topic_depth;
        // Most topics are too short to have that many levels, which saves counting them.
        if topic.len() >= limit && topic.split('/').count() > limit {
            return Err(Refusal::limit("topic_depth", limit));
        }
        Ok(())
    }
}
