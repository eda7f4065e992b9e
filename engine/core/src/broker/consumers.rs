//! Consumers attach, give credit and leave.

use std::sync::Arc;

use super::Core;
use super::timers::Timer;
use crate::cost;
use crate::memory::Category;
use crate::state::{ClientId, Consumer, ConsumerRef, QueueRef, Selection};
use crate::{Attach, Ending, LinkId, Name, Origin, QueueKind, Refusal, Selector, Source, SubscriptionOptions};

/// A client may have so many even when the memory is full, because consumers are what frees it.
const FEW_CONSUMERS: usize = 16;

impl Core {
    pub(super) fn compile(&self, selector: Option<&Name>) -> Result<Option<Arc<dyn Selector>>, Refusal> {
        selector.map(|text| (self.compile)(text).map_err(Refusal::Selector)).transpose()
    }

    pub(super) fn attach(&mut self, client: ClientId, link: LinkId, attach: Attach) -> Result<(), Refusal> {
        if let Some(&replaced) = self.clients[client].consumers.get(&link) {
            self.end_consumer(replaced, Ending::Seen);
        }
        self.may_attach(client, &attach.origin)?;
        if self.clients[client].consumers.len() >= FEW_CONSUMERS {
            self.check_memory(Category::Consumers, cost::CONSUMER)?;
        }
        if let Origin::Source(Source::Topic(filter) | Source::Share { filter, .. })
        | Origin::Subscription { filter, .. } = &attach.origin
        {
            self.check_depth(filter)?;
        }
        let mut selector = self.compile(attach.selector.as_ref())?;
        // On a topic the selector decides what enters the subscription; elsewhere, who takes what.
        let mut options =
            SubscriptionOptions { selector: attach.selector, no_local: attach.no_local, ..Default::default() };
        let queue = match attach.origin {
            Origin::Source(Source::Queue(name)) => self.queue_named(&name)?,
            Origin::Source(Source::Share { name, filter }) => self.find_or_create_share(name, filter)?,
            Origin::Source(Source::Topic(filter)) => {
                self.check_topic_exists(&filter)?;
                self.check_memory_for_filter(&filter, &options)?;
                let queue = self.find_or_create(QueueKind::Private)?;
                self.put_subscription(queue, filter, options, self.screen_private(client, selector.take()));
                queue
            }
            Origin::Subscription { name, filter, shared } => {
                options.shared = shared;
                let (wants_retained, newest) = (attach.wants_retained && name.durable, self.journal.last_seq());
                let has_selector = selector.is_some();
                let queue = self.open_subscription(client, name, filter.clone(), options, selector.take())?;
                if wants_retained && !has_selector && self.queues[queue].id.0 > newest.0 {
                    self.begin_retained_copy(queue, filter);
                }
                queue
            }
        };
        let at = self.add_consumer(client, link, queue);
        let consumer = &mut self.consumers[at];
        consumer.prefetch = attach.prefetch;
        consumer.guessed_prefetch = attach.prefetch_grows.then_some(attach.prefetch);
        consumer.can_overtake = attach.can_overtake;
        consumer.qos = attach.qos;
        consumer.borrows_lanes = attach.borrows_lanes;
        if attach.browse {
            consumer.browser = Some(Box::default());
            self.queues[queue].browsers.push(at);
        } else if let Some(ramp) = self.queues[queue].ramp.as_mut().filter(|_| !attach.borrows_lanes) {
            ramp.count_new_consumer(self.now);
        }
        self.select_with(at, selector);
        Ok(())
    }

    pub(super) fn find_or_create_share(&mut self, name: Name, filter: Name) -> Result<QueueRef, Refusal> {
        let kind = QueueKind::Share { name, filter: filter.clone() };
        if !self.named.contains_key(&kind) {
            self.check_memory_for_filter(&filter, &SubscriptionOptions::default())?;
        }
        self.find_or_create(kind)
    }

    /// Gives a new consumer its selector, and whatever its user's rights add to that.
    pub(super) fn select_with(&mut self, at: ConsumerRef, selector: Option<Arc<dyn Selector>>) {
        let Consumer { client, queue, .. } = self.consumers[at];
        if let Some(selector) = self.screen(client, queue, selector) {
            self.make_selective(at, Some(selector));
        }
    }

    pub(super) fn make_selective(&mut self, at: ConsumerRef, selector: Option<Arc<dyn Selector>>) {
        let consumer = &mut self.consumers[at];
        consumer.selection = Some(Box::new(Selection::new(selector)));
        if consumer.browser.is_none() {
            self.queues[consumer.queue].selective.push(at);
        }
    }

    pub(super) fn add_consumer(&mut self, client: ClientId, link: LinkId, queue: QueueRef) -> ConsumerRef {
        self.consumer_serial = self.consumer_serial.checked_add(1).unwrap_or(1);
        let mut consumer = Consumer::new(self.consumer_serial, client, link, queue);
        consumer.starvation = self.queues[queue].starvation.clone();
        let at = self.consumers.insert(consumer);
        self.memory.add(Category::Consumers, cost::CONSUMER);
        // An empty queue takes a message for its consumer even when the memory is full.
        self.may_have_room = true;
        self.queues[queue].consumers.push(at);
        self.clients[client].consumers.insert(link, at);
        at
    }

    pub(super) fn credit(&mut self, client: ClientId, link: LinkId, limit: u64, drain: bool) {
        let Some(&at) = self.clients[client].consumers.get(&link) else { return };
        let consumer = &mut self.consumers[at];
        consumer.limit = limit;
        (consumer.is_draining, consumer.is_drain_empty) = (drain, drain);
        self.wake(at);
    }

    pub(super) fn end_consumer(&mut self, at: ConsumerRef, ending: Ending) {
        let queue = self.consumers[at].queue;
        self.remove_consumer(at, ending);
        self.dead_letter_declined(queue);
        self.delete_if_unused(queue);
    }

    pub(super) fn remove_consumer(&mut self, at: ConsumerRef, ending: Ending) {
        self.take_back_all(at, ending);
        self.call_off_handovers_to(at);
        while let Some(lane) = self.consumers[at].owned.head {
            self.disown(lane);
            self.refresh(lane);
        }
        let consumer = self.consumers.remove(at);
        self.memory.remove(Category::Consumers, cost::CONSUMER);
        self.cancel(consumer.ack_timer, Timer::Ack(at));
        let queue = &mut self.queues[consumer.queue];
        queue.starvation = consumer.starvation;
        for list in [&mut queue.consumers, &mut queue.selective, &mut queue.browsers] {
            list.retain(|&other| other != at);
        }
        let client = &mut self.clients[consumer.client];
        for list in [&mut queue.able, &mut queue.woken, &mut client.awaiting_room] {
            list.retain(|&other| other != at);
        }
        client.consumers.remove(&consumer.link);
        if queue.consumers.len() == queue.browsers.len() {
            self.end_ramp(consumer.queue);
        }
        self.mark_dirty(consumer.queue);
    }
}
