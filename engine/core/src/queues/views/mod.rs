//! Describing queues, lanes and messages for an operator. Nothing is changed, and each call looks at a bounded number.

mod groups;
mod messages;
mod queues;

use super::Queues;
use crate::context::EntryRef;
use crate::model::view::EnvelopeRef;

impl Queues {
    fn envelope_ref(&self, entry: EntryRef) -> EnvelopeRef {
        EnvelopeRef { seq: self.entries[entry].seq, envelope: self.entries[entry].envelope.clone() }
    }
}
