//! What the core reports about messages that may be part of a distributed trace.

use super::view::Step;
use super::{Envelope, Name, Seq};

/// One thing that has happened to one message. All times count milliseconds from the Unix epoch.
#[derive(Debug)]
pub enum Observation {
    /// A publish has been taken, or else refused with this cause.
    Arrival {
        envelope: Box<Envelope>,
        from_ms: u64,
        at_ms: u64,
        refusal: Option<String>,
    },
    InQueue(Box<QueueStep>),
    /// A message that was only on disk has been read for its delivery. `None` is in no trace.
    Read(Seq, Option<Box<Envelope>>),
}

#[derive(Debug)]
pub struct QueueStep {
    pub step: Step,
    pub at_ms: u64,
    /// Adding this to a time of the envelope makes it a Unix time.
    pub wall_offset: super::WallOffset,
    pub queue: Name,
    /// A delivery at QoS 0 that did not wait has none.
    pub seq: Option<Seq>,
    pub consumer: Option<Name>,
    /// It has been delivered before.
    pub is_repeat: bool,
    /// Its delivery will not be settled.
    pub is_at_most_once: bool,
    /// This is `None` while the message is only on disk.
    pub envelope: Option<Envelope>,
}

impl Observation {
    /// The memory that it keeps alive.
    pub fn size(&self) -> usize {
        let envelope = match self {
            Self::Arrival { envelope, .. } => Some(&**envelope),
            Self::InQueue(step) => step.envelope.as_ref(),
            Self::Read(_, envelope) => envelope.as_deref(),
        };
        size_of::<QueueStep>() + envelope.map_or(0, |envelope| envelope.size() as usize)
    }
}
