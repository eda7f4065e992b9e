//! Messages that wait outside their lanes until they are due.

use std::sync::Arc;

use super::Core;
use super::jobs::PORTION;
use crate::memory::Category;
use crate::state::QueueRef;
use crate::{Change, Enqueued, Envelope, Placement, Record, Seq, Time, cost};

pub(super) struct Delayed {
    queue: QueueRef,
    pub placement: Placement,
    /// `None` if it is stored.
    pub envelope: Option<Arc<Envelope>>,
}

impl Core {
    pub(super) fn delay(&mut self, queue: QueueRef, placement: Placement, envelope: Option<Arc<Envelope>>) {
        self.count_in(queue, placement.size, envelope.as_deref());
        self.queues[queue].delayed += 1;
        self.memory.add(Category::Indexes, cost::placement(&placement));
        let key = (placement.due_at.min(placement.expires_at), placement.seq);
        self.delayed.insert(key, Delayed { queue, placement, envelope });
    }

    fn end_delay(&mut self, delayed: &Delayed) {
        self.slice.spend(1);
        self.count_out(delayed.queue, delayed.placement.size, delayed.envelope.as_deref());
        self.queues[delayed.queue].delayed -= 1;
        self.memory.remove(Category::Indexes, cost::placement(&delayed.placement));
        if delayed.envelope.is_none() {
            self.journal.write_lazily(Record::Remove(delayed.placement.seq));
        }
    }

    /// A message that expires before it is due joins its lane too, only to expire there at once.
    pub(super) fn admit_due_messages(&mut self) {
        while self.may_go_on()
            && let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= self.now)
        {
            let delayed = first.remove();
            if !self.queues[delayed.queue].is_deleted() {
                let copy = Enqueued::Copy(delayed.placement.seq, Change::None);
                let message = delayed.envelope.clone().map_or(copy, Enqueued::Envelope);
                let placement = Placement { due_at: Time::ZERO, ..delayed.placement.clone() };
                self.enqueue(delayed.queue, placement, message, delayed.envelope.is_none());
            }
            self.end_delay(&delayed);
        }
    }

    /// Looks at a portion of all delayed messages, from `next` on. True once it has passed the queue's last.
    pub(super) fn discard_some_delayed(&mut self, queue: QueueRef, next: &mut (Time, Seq)) -> bool {
        if self.queues[queue].delayed == 0 {
            return true;
        }
        let mut rest = self.delayed.range(*next..);
        let portion = rest.by_ref().take(PORTION);
        let own: Vec<_> = portion.filter(|(_, delayed)| delayed.queue == queue).map(|(key, _)| *key).collect();
        let later = rest.next().map(|(key, _)| *key);
        self.slice.spend(PORTION as u64 / 8);
        for key in own {
            if let Some(delayed) = self.delayed.remove(&key) {
                self.end_delay(&delayed);
            }
        }
        *next = later.unwrap_or(*next);
        later.is_none() || self.queues[queue].delayed == 0
    }
}
