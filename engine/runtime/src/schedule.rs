//! The properties by which ActiveMQ and Artemis put a message off. They mean the same in every protocol.

use lanemq_core::{Envelope, InvalidField, Span, WallOffset};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScheduleProperty {
    Delay,
    Time,
    Repeats,
    Cron,
}

impl ScheduleProperty {
    #[inline]
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"AMQ_SCHEDULED_DELAY" => Some(Self::Delay),
            b"AMQ_SCHEDULED_TIME" | b"_AMQ_SCHED_DELIVERY" => Some(Self::Time),
            b"AMQ_SCHEDULED_REPEAT" => Some(Self::Repeats),
            b"AMQ_SCHEDULED_CRON" => Some(Self::Cron),
            _ => None,
        }
    }

    /// Of several such properties, the latest time counts.
    pub fn apply(self, value: &str, envelope: &mut Envelope, offset: WallOffset) -> Result<(), InvalidField> {
        let due_at = match (self, value.trim().parse::<u64>()) {
            _ if value.is_empty() => return Ok(()),
            (Self::Repeats, Ok(0)) => return Ok(()),
            (Self::Repeats | Self::Cron, _) => return Err(InvalidField::Repeats),
            (Self::Delay, Ok(delay)) => envelope.arrived_at + Span(delay),
            (Self::Time, Ok(time)) => offset.time_at(time),
            (_, Err(_)) => return Err(InvalidField::Delay),
        };
        if due_at > envelope.arrived_at.max(envelope.due_at()) {
            envelope.extras_mut().due_at = due_at;
        }
        Ok(())
    }
}
