//! The keys by which parts, timers and jobs refer to what the queues own.

use crate::model::{Key, Seq, key};

key!(pub(crate) EntryRef);
key!(pub(crate) LaneRef);
key!(pub(crate) QueueRef);

/// A reference that may outlive its entry. The `seq` tells whether the slot now holds another message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryHandle {
    pub seq: Seq,
    pub entry: EntryRef,
}

impl EntryHandle {
    /// The id by which an operator names the message.
    pub fn id(self) -> String {
        format!("{}-{}", self.seq.0, self.entry.index())
    }

    pub fn parse(id: &str) -> Option<Self> {
        let (seq, slot) = id.split_once('-')?;
        Some(Self { seq: Seq(seq.parse().ok()?), entry: EntryRef::from_index(slot.parse::<u32>().ok()? as usize) })
    }
}
