//! The checks of names against `[limits]`.

use super::Context;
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
            self.check_group_length(group)?;
        }
        match &envelope.address {
            Address::Topic(topic) => self.check_topic_depth(topic),
            Address::Queue(_) | Address::Exchange(_) => Ok(()),
        }
    }

    pub fn check_group_length(&self, group: &str) -> Result<(), Refusal> {
        let limit = self.limits.group_length;
        if group.len() > limit { Err(Refusal::limit("group_length", limit)) } else { Ok(()) }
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
