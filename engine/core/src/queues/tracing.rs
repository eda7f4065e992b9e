//! Telling the running traces what happens to a message in a queue.

use std::fmt::Display;

use super::Queues;
use super::state::EntryFlags;
use crate::context::{Context, EntryRef, QueueRef, TracePoint};
use crate::model::view::Step;
use crate::model::{ConsumerRef, Envelope};

impl Queues {
    #[inline]
    pub(super) fn trace(
        &self,
        cx: &mut Context,
        entry: EntryRef,
        step: Step,
        by: Option<ConsumerRef>,
        detail: Option<&dyn Display>,
    ) {
        if cx.tracer.is_on() {
            cx.trace(self.trace_point(entry, step, by, detail));
        }
    }

    #[cold]
    fn trace_point<'a>(
        &'a self,
        entry: EntryRef,
        step: Step,
        by: Option<ConsumerRef>,
        detail: Option<&'a dyn Display>,
    ) -> TracePoint<'a> {
        let entry = &self.entries[entry];
        let lane = &self.lanes[entry.lane];
        TracePoint {
            step,
            envelope: entry.envelope.as_deref(),
            queue: Some(self.queues[lane.queue].name()),
            seq: Some(entry.seq),
            group: lane.group.clone(),
            client: by.map(|consumer| self.consumers[consumer].client_name.clone()),
            detail,
            is_repeat: entry.has(EntryFlags::ATTEMPTED) || entry.is_in_flight(),
            is_at_most_once: self.queues[lane.queue].is_at_most_once(entry.qos()),
        }
    }

    /// This is for a message that has no entry.
    #[inline]
    pub(super) fn trace_arrival(
        &self,
        cx: &mut Context,
        envelope: &Envelope,
        queue: QueueRef,
        step: Step,
        detail: Option<&dyn Display>,
    ) {
        if cx.tracer.is_on() {
            let queue = Some(self.queues[queue].name());
            cx.trace(TracePoint { envelope: Some(envelope), queue, detail, ..TracePoint::at(step) });
        }
    }
}
