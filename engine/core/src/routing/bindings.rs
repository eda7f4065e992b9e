//! A binding is one filter of one queue. If it names topics, it has a route in the topic tree too.

use anyhow::ensure;

use super::topic_tree::{NODE_BYTES, node_cost};
use super::{Bindings, Route, RouteFilter, Router};
use crate::clients::Clients;
use crate::context::{Context, QueueRef, cost};
use crate::model::{
    Category, Key, MemoryUse, Name, QueueKind, Refusal, Spelling, SubscriptionOptions, virtual_topic_of,
};
use crate::queues::Queues;

/// A selector counts many times its length, because it is kept compiled too.
fn filter_cost(filter: &str, options: &SubscriptionOptions) -> u64 {
    let selector = options.selector.as_ref().map_or(0, |selector| 16 * selector.len() as u64);
    384 + cost::text(filter) + selector + cost::optional_text(options.no_local.as_ref())
}

/// This is the cost if the filter shares no node with another.
fn tree_cost(filter: &str) -> u64 {
    filter.split('/').map(node_cost).sum()
}

/// The most memory that a new binding can take.
pub(crate) fn binding_cost(filter: &str, options: &SubscriptionOptions) -> u64 {
    filter_cost(filter, options) + tree_cost(filter)
}

pub(crate) fn check_space_for_binding(
    cx: &Context,
    filter: &str,
    options: &SubscriptionOptions,
) -> Result<(), Refusal> {
    cx.memory.check_space(Category::Filters, filter_cost(filter, options))?;
    cx.memory.check_space(Category::TopicTrees, tree_cost(filter))
}

/// The topic filters for which a queue's binding has routes.
pub(crate) fn meanings_of(kind: &QueueKind, filter: &Name) -> Vec<Name> {
    match kind {
        QueueKind::Named(_) | QueueKind::Subscription(_) => Spelling::meanings_of(filter),
        _ => vec![filter.clone()],
    }
}

impl Router {
    /// Finds the binding of a named queue or subscription that has this filter, in either spelling.
    pub fn binding_that_means(&self, queue: QueueRef, filter: &Name) -> Option<&Name> {
        self.bindings_of(queue)
            .map(|(own, _)| own)
            .find(|own| *own == filter || Spelling::meanings_of(own).contains(filter))
    }

    /// The queue that an address names. It is created on first use, and then fed by its virtual topic if it has one.
    #[inline]
    pub fn find_or_create_queue(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        name: &Name,
    ) -> Result<QueueRef, Refusal> {
        if !name.starts_with("Consumer.") || queues.find(&QueueKind::Named(name.clone())).is_some() {
            return queues.find_or_create_named(cx, name);
        }
        let topic = virtual_topic_of(name);
        if let Some(topic) = &topic {
            cx.check_topic_depth(topic)?;
            check_space_for_binding(cx, topic, &SubscriptionOptions::default())?;
        }
        let queue = queues.find_or_create_named(cx, name)?;
        if let Some(topic) = topic {
            self.leave_out_of_fan_out(cx, queues[queue].id());
            self.add_topic(cx, queues, queue, topic);
        }
        Ok(queue)
    }

    /// The bindings come in no particular order, but in the same one until they change.
    pub fn bindings_of(&self, queue: QueueRef) -> impl Iterator<Item = (&Name, &SubscriptionOptions)> {
        self.bindings
            .get(queue.index())
            .into_iter()
            .flat_map(Bindings::iter)
            .map(|(filter, options)| (filter, &**options))
    }

    pub fn binding(&self, queue: QueueRef, filter: &str) -> Option<&SubscriptionOptions> {
        self.bindings.get(queue.index())?.get(filter).map(|options| &**options)
    }

    pub fn binding_count(&self, queue: QueueRef) -> usize {
        self.bindings.get(queue.index()).map_or(0, Bindings::len)
    }

    /// Adds or replaces a binding. The caller adds its route, if it has one.
    pub fn add_binding(&mut self, cx: &mut Context, queue: QueueRef, filter: Name, options: SubscriptionOptions) {
        cx.slice.spend(4);
        cx.memory.add(Category::Filters, filter_cost(&filter, &options));
        if let Some(old) = self.bindings.get_or_grow(queue.index()).insert(filter.clone(), options.into()) {
            cx.memory.remove(Category::Filters, filter_cost(&filter, &old));
            cx.note_freed_space();
        }
    }

    /// The caller removes its route, if it has one.
    pub fn remove_binding(&mut self, cx: &mut Context, queue: QueueRef, filter: &str) -> Option<SubscriptionOptions> {
        cx.slice.spend(4);
        let options = self.bindings.get_or_grow(queue.index()).remove(filter)?;
        cx.memory.remove(Category::Filters, filter_cost(filter, &options));
        cx.note_freed_space();
        Some(SubscriptionOptions::clone(&options))
    }

    /// Adds or replaces a route. Call [`Self::catch_up_with_fan_out`] first.
    pub fn add_route(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        topic_filter: &str,
        options: &SubscriptionOptions,
        filter: RouteFilter,
    ) {
        let route = Route {
            qos: options.qos,
            retain_as_published: options.retain_as_published,
            subscription_id: options.id,
            filter: if filter.is_open() { None } else { Some(Box::new(filter)) },
        };
        let replaced = self.routes.edit(topic_filter, |routes| routes.get_or_insert_default().insert(queue, route));
        cx.stats.subscriptions += usize::from(replaced.is_none());
        self.count_tree(cx);
    }

    pub fn remove_routes(&mut self, cx: &mut Context, queues: &Queues, queue: QueueRef, filter: &Name) {
        for topic_filter in meanings_of(queues[queue].kind(), filter) {
            self.remove_route(cx, queue, &topic_filter);
        }
    }

    fn remove_route(&mut self, cx: &mut Context, queue: QueueRef, topic_filter: &str) {
        let removed = self.routes.edit(topic_filter, |routes| {
            let removed = routes.as_mut()?.remove(&queue);
            routes.take_if(|routes| routes.is_empty());
            removed
        });
        cx.stats.subscriptions -= usize::from(removed.is_some());
        self.count_tree(cx);
    }

    fn count_tree(&self, cx: &mut Context) {
        let change = self.routes.bytes().abs_diff(cx.memory.used()[Category::TopicTrees]);
        cx.slice.spend(change / NODE_BYTES);
        cx.memory.set(Category::TopicTrees, self.routes.bytes());
    }

    /// Sets the topics that feed a named queue or a share. A virtual topic is always among them.
    pub fn set_topics(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        queues: &mut Queues,
        queue: QueueRef,
        filters: Vec<Name>,
    ) {
        for filter in self.bindings_of(queue).map(|(filter, _)| filter.clone()).collect::<Vec<_>>() {
            self.remove_binding(cx, queue, &filter);
            self.remove_routes(cx, queues, queue, &filter);
        }
        let is_listed = |topic: &Name| filters.iter().any(|filter| Spelling::meanings_of(filter).contains(topic));
        let virtual_topic = virtual_topic_of(&queues[queue].name()).filter(|topic| !is_listed(topic));
        for filter in filters.into_iter().chain(virtual_topic) {
            self.catch_up_with_fan_out(cx, clients, queues, queue);
            self.add_topic(cx, queues, queue, filter);
        }
    }

    fn add_topic(&mut self, cx: &mut Context, queues: &Queues, queue: QueueRef, filter: Name) {
        for topic_filter in meanings_of(queues[queue].kind(), &filter) {
            self.add_route(cx, queue, &topic_filter, &SubscriptionOptions::default(), RouteFilter::OPEN);
        }
        self.add_binding(cx, queue, filter, SubscriptionOptions::default());
    }

    /// Also adds this part's memory, counted afresh, to `recount`.
    pub fn check_invariants(&self, cx: &Context, queues: &Queues, recount: &mut MemoryUse) -> anyhow::Result<()> {
        for (slot, bindings) in self.bindings.iter().enumerate() {
            let queue = QueueRef::from_index(slot);
            ensure!(queues.get(queue).is_some() || bindings.is_empty(), "{queue:?} is gone and has left bindings");
            recount[Category::Filters] +=
                bindings.iter().map(|(filter, options)| filter_cost(filter, options)).sum::<u64>();
        }
        let routed: Vec<_> = self.routes.values().into_iter().flat_map(|routes| routes.iter()).collect();
        ensure!(routed.iter().all(|(queue, _)| self.binding_count(**queue) > 0), "a route has no binding");
        ensure!(routed.len() == cx.stats.subscriptions);
        recount[Category::TopicTrees] += self.routes.recount();
        self.exchanges.check_invariants(cx, queues, recount)
    }
}
