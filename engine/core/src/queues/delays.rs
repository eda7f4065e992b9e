//! Messages that wait outside their lanes until they are due.

use std::sync::Arc;

use super::Queues;
use crate::context::{Context, JOB_STEPS, QueueRef, cost};
use crate::model::{Category, Change, Enqueued, Envelope, Placement, Record, Seq, Time};

pub(super) struct Delayed {
    pub queue: QueueRef,
    pub placement: Placement,
    /// This is `None` if the message is stored.
    pub unstored: Option<Arc<Envelope>>,
}

/// The id by which an operator names a delayed message.
pub(super) fn delayed_id((time, seq): (Time, Seq)) -> String {
    format!("{}-at-{}", seq.0, time.0)
}

pub(super) fn parse_delayed_id(id: &str) -> Option<(Time, Seq)> {
    let (seq, time) = id.split_once("-at-")?;
    Some((Time(time.parse().ok()?), Seq(seq.parse().ok()?)))
}

impl Queues {
    pub(super) fn delay(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        placement: Placement,
        unstored: Option<Arc<Envelope>>,
    ) {
        self.queues[queue].count_in(cx, placement.size, unstored.as_deref());
        self.queues[queue].delayed += 1;
        cx.memory.add(Category::Indexes, cost::placement(&placement));
        let key = (placement.due_at.min(placement.expires_at), placement.seq);
        self.delayed.insert(key, Delayed { queue, placement, unstored });
    }

    fn end_delay(&mut self, cx: &mut Context, delayed: &Delayed) {
        cx.slice.spend(1);
        let queue = &mut self.queues[delayed.queue];
        queue.count_out(cx, delayed.placement.size, delayed.unstored.as_deref());
        queue.delayed -= 1;
        cx.memory.remove(Category::Indexes, cost::placement(&delayed.placement));
        if delayed.unstored.is_none() {
            cx.journal.write_lazily(Record::Remove(delayed.placement.seq));
        }
    }

    pub(super) fn remove_delayed(&mut self, cx: &mut Context, key: (Time, Seq)) {
        if let Some(delayed) = self.delayed.remove(&key) {
            self.end_delay(cx, &delayed);
        }
    }

    /// A message that expires before it is due joins its lane too, only to expire there at once.
    pub fn enqueue_due_messages(&mut self, cx: &mut Context) {
        while cx.may_continue()
            && let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= cx.now)
        {
            let delayed = first.remove();
            if !self.queues[delayed.queue].is_deleted() {
                let message = match &delayed.unstored {
                    Some(envelope) => Enqueued::Envelope(envelope.clone()),
                    None => Enqueued::Copy(delayed.placement.seq, Change::None),
                };
                let placement = Placement { due_at: Time::ZERO, ..delayed.placement.clone() };
                self.enqueue(cx, delayed.queue, placement, message, delayed.unstored.is_none());
            }
            self.end_delay(cx, &delayed);
        }
    }

    /// Looks at some delayed messages of all queues, from `next` on, and discards this queue's. Returns true once
    /// it has passed the queue's last.
    pub(super) fn discard_some_delayed(&mut self, cx: &mut Context, queue: QueueRef, next: &mut (Time, Seq)) -> bool {
        if self.queues[queue].delayed == 0 {
            return true;
        }
        let mut rest = self.delayed.range(*next..);
        let looked_at = rest.by_ref().take(JOB_STEPS);
        let own: Vec<_> = looked_at.filter(|(_, delayed)| delayed.queue == queue).map(|(key, _)| *key).collect();
        let later = rest.next().map(|(key, _)| *key);
        cx.slice.spend(JOB_STEPS as u64 / 8);
        for key in own {
            self.remove_delayed(cx, key);
        }
        *next = later.unwrap_or(*next);
        later.is_none() || self.queues[queue].delayed == 0
    }
}
