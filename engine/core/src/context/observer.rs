//! Picks out the steps that spans are made from. Reading a `traceparent` is left to another thread.

use super::TracePoint;
use crate::model::view::Step;
use crate::model::{Envelope, Observation, QueueStep, Time, WallOffset};

/// The runtime empties it in each turn.
#[derive(Default)]
pub(crate) struct Observer {
    observations: Vec<Observation>,
}

impl Observer {
    pub fn take(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    pub fn note_arrival(&mut self, now: Time, wall_offset: WallOffset, envelope: &Envelope, refusal: Option<String>) {
        if envelope.mentions_trace() {
            self.observations.push(Observation::Arrival {
                envelope: Box::new(envelope.clone()),
                from_ms: wall_offset.unix_milliseconds(envelope.arrived_at),
                at_ms: wall_offset.unix_milliseconds(now),
                refusal,
            });
        }
    }

    pub(super) fn observe(&mut self, now: Time, wall_offset: WallOffset, point: &TracePoint) {
        if point.envelope.is_some_and(|envelope| !envelope.mentions_trace()) {
            return;
        }
        match (point.step, &point.queue, point.envelope) {
            (Step::Refused, _, Some(envelope)) => {
                self.note_arrival(now, wall_offset, envelope, Some(point.detail.unwrap_or(&"").to_string()));
            }
            (Step::Enqueued | Step::Delayed | Step::Duplicate, ..) | (_, None, _) => {}
            (step, Some(queue), envelope) => self.observations.push(Observation::InQueue(Box::new(QueueStep {
                step,
                at_ms: wall_offset.unix_milliseconds(now),
                wall_offset,
                queue: queue.clone(),
                seq: point.seq,
                consumer: point.client.clone(),
                is_repeat: point.is_repeat,
                is_at_most_once: point.is_at_most_once,
                envelope: envelope.cloned(),
            }))),
        }
    }
}
