//! Consumers attach, give credit and leave.

use std::sync::Arc;

use super::Queues;
use super::state::{AckRate, Browser, Consumer, Part, Selection};
use crate::clients::Clients;
use crate::context::{Context, JOB_STEPS, Job, QueueRef, Timer};
use crate::model::{Attach, Category, ClientId, ConsumerRef, Ending, LinkId, Rank, Refusal, Selector, Tag};

/// A client may have so many consumers even when the memory is full, because consumers are what frees it.
const FEW_CONSUMERS: usize = 16;

impl Queues {
    pub fn check_memory_for_consumer(&self, cx: &Context, clients: &Clients, client: ClientId) -> Result<(), Refusal> {
        // A session has one consumer for a subscription that was granted, and cannot be told of a refusal any more.
        if clients[client].consumers().len() < FEW_CONSUMERS || clients[client].session().is_some() {
            return Ok(());
        }
        cx.memory.check_space(Category::Consumers, Consumer::BYTES)
    }

    /// The consumer has no credit yet. `part` counts the sources of a link that has several.
    pub fn add_consumer(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        (client, link, part): (ClientId, LinkId, Option<u8>),
        queue_ref: QueueRef,
        options: &Attach,
        selector: Option<Arc<dyn Selector>>,
    ) -> ConsumerRef {
        self.last_consumer_serial = self.last_consumer_serial.checked_add(1).unwrap_or(1);
        let queue = &mut self.queues[queue_ref];
        let consumer = self.consumers.insert(Consumer {
            is_subscriber: !options.browse && !options.is_polling,
            is_sole: options.is_sole,
            channel: options.channel,
            is_polling: options.is_polling,
            part: part.map(|index| Part { index, served_at: 0 }),
            rank: options.rank,
            qos: options.qos,
            prefetch: options.prefetch,
            guessed_prefetch: options.prefetch_grows.then_some(options.prefetch),
            can_overtake: options.can_overtake,
            borrows_lanes: options.borrows_lanes,
            outlasts_leader: clients[client].key().is_some(),
            browser: options.browse.then(Box::<Browser>::default),
            starvation: queue.starvation.clone(),
            acks: AckRate::new(cx.now),
            ..Consumer::new(self.last_consumer_serial, client, clients[client].name(), link, queue_ref)
        });
        cx.memory.add(Category::Consumers, Consumer::BYTES);
        clients.add_consumer(client, link, part.unwrap_or(0), consumer);
        queue.subscribers += u32::from(self.consumers[consumer].is_subscriber);
        queue.consumers.push(consumer);
        if options.browse {
            queue.browsers.push(consumer);
        } else if !options.borrows_lanes
            && let Some(ramp) = &mut queue.ramp
        {
            ramp.count_new_consumer(cx.now);
        }
        if queue.has_ranks || queue.settings.single_active_consumer || options.rank != Rank::default() {
            self.rank_consumers(queue_ref);
        }
        if selector.is_some() {
            self.make_selective(consumer, selector);
        }
        // An empty queue takes a message for its consumer even when the memory is full.
        cx.note_freed_space();
        consumer
    }

    pub(super) fn make_selective(&mut self, consumer_ref: ConsumerRef, selector: Option<Arc<dyn Selector>>) {
        let consumer = &mut self.consumers[consumer_ref];
        consumer.selection = Some(Box::new(Selection { selector, ..Selection::default() }));
        if consumer.browser.is_none() {
            self.queues[consumer.queue].selective.push(consumer_ref);
        }
    }

    /// Puts another selector in place of the one that a consumer has, which then looks at all messages again.
    pub fn change_selector(
        &mut self,
        consumer_ref: ConsumerRef,
        change: impl FnOnce(Option<Arc<dyn Selector>>) -> Option<Arc<dyn Selector>>,
    ) {
        let selector = change(self.consumers[consumer_ref].selector().cloned());
        match &mut self.consumers[consumer_ref].selection {
            Some(selection) => {
                let untested = std::mem::take(&mut selection.untested);
                **selection = Selection { selector, untested, ..Selection::default() };
            }
            None if selector.is_some() => self.make_selective(consumer_ref, selector),
            None => return,
        }
        self.wake(consumer_ref);
    }

    pub fn queue_of_consumer(&self, consumer: ConsumerRef) -> QueueRef {
        self.consumers[consumer].queue
    }

    /// Allows `limit` deliveries, counted from the attach.
    pub fn set_credit(&mut self, consumer_ref: ConsumerRef, limit: u64, drain: bool) {
        let consumer = &mut self.consumers[consumer_ref];
        consumer.delivery_limit = limit;
        consumer.is_draining = drain;
        consumer.is_drain_empty = drain;
        self.wake(consumer_ref);
    }

    /// Refuses a consumer that would stand beside a sole one.
    pub fn check_is_shareable(&self, queue: QueueRef, attach: &Attach) -> Result<(), Refusal> {
        let queue = &self.queues[queue];
        let is_sole =
            |&consumer: &ConsumerRef| self.consumers[consumer].is_sole && self.consumers[consumer].is_subscriber;
        let has_sole =
            queue.subscribers == 1 && !attach.browse && !attach.is_polling && queue.consumers.iter().any(is_sole);
        if has_sole || (attach.is_sole && (queue.subscribers > 0 || queue.settings.single_active_consumer)) {
            Err(Refusal::InUse(queue.name()))
        } else {
            Ok(())
        }
    }

    /// The consumer gets no more, and gives up each lane once that is settled. Returns its queue if it has counted there.
    pub fn cancel(&mut self, consumer_ref: ConsumerRef) -> Option<QueueRef> {
        let consumer = &mut self.consumers[consumer_ref];
        if !std::mem::take(&mut consumer.is_subscriber) {
            return None;
        }
        consumer.is_standby = true;
        let queue = consumer.queue;
        self.queues[queue].subscribers -= 1;
        if self.queues[queue].has_ranks {
            self.rank_consumers(queue);
        }
        self.wake(consumer_ref);
        Some(queue)
    }

    pub fn is_subscriber(&self, consumer: ConsumerRef) -> bool {
        self.consumers[consumer].is_subscriber
    }

    pub fn channel_of(&self, tag: Tag) -> Option<LinkId> {
        self.consumers.get(tag.consumer)?.channel
    }

    pub fn link_of(&self, consumer: ConsumerRef) -> (ClientId, LinkId) {
        (self.consumers[consumer].client, self.consumers[consumer].link)
    }

    pub fn unsettled_count(&self, consumer: ConsumerRef) -> usize {
        self.consumers[consumer].unsettled.len()
    }

    /// Returns the consumer's queue, which the caller may have to delete now.
    pub fn end_consumer(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        consumer: ConsumerRef,
        ending: Ending,
    ) -> QueueRef {
        let queue = self.consumers[consumer].queue;
        self.remove_consumer(cx, clients, consumer, ending);
        self.dead_letter_declined(cx, queue);
        queue
    }

    pub(super) fn remove_consumer(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        consumer_ref: ConsumerRef,
        ending: Ending,
    ) {
        // What it gives back must not count on its own credit.
        let consumer = &mut self.consumers[consumer_ref];
        self.queues[consumer.queue].subscribers -= u32::from(std::mem::take(&mut consumer.is_subscriber));
        consumer.outlasts_leader = false;
        self.return_all_unsettled(cx, consumer_ref, ending);
        self.cancel_handovers_to(cx, consumer_ref);
        let consumer = &mut self.consumers[consumer_ref];
        consumer.has_left = true;
        consumer.delivery_limit = 0;
        if let Some(time) = consumer.progress_timer.take() {
            cx.timers.cancel(time, Timer::Progress(consumer_ref));
        }
        clients.remove_consumer(consumer.client, consumer.link, consumer.part_index());
        let queue_ref = consumer.queue;
        let queue = &mut self.queues[queue_ref];
        queue.starvation = consumer.starvation.take();
        for list in [&mut queue.consumers, &mut queue.selective, &mut queue.browsers] {
            list.retain(|&other| other != consumer_ref);
        }
        for list in [&mut queue.rotation, &mut queue.woken] {
            list.retain(|&other| other != consumer_ref);
        }
        queue.leaving_consumers += 1;
        if !queue.is_consumed() {
            self.end_ramp(cx, queue_ref);
        }
        if self.queues[queue_ref].has_ranks {
            self.rank_consumers(queue_ref);
        }
        self.release_lanes(cx, consumer_ref);
    }

    /// Takes the next steps of the job that frees the lanes of a consumer that has left, and at last removes it.
    pub fn release_lanes(&mut self, cx: &mut Context, consumer: ConsumerRef) {
        for _ in 0..JOB_STEPS {
            let Some(lane) = self.consumers[consumer].owned.head else {
                let consumer = self.consumers.remove(consumer);
                cx.memory.remove(Category::Consumers, consumer.memory_cost());
                self.queues[consumer.queue].leaving_consumers -= 1;
                return self.schedule_dispatch(consumer.queue);
            };
            cx.slice.spend(1);
            self.unassign(cx, lane);
            self.update_lane(cx, lane);
        }
        cx.jobs.schedule(Job::ReleaseLanes(consumer));
    }
}
