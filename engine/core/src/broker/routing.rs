//! From a message's address to the queues that want it.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Core;
use super::permissions::Granted;
use crate::memory::Category;
use crate::state::QueueRef;
use crate::{Envelope, Name, Protocol, QoS, Refusal, Selector, SubscriptionIds, SubscriptionOptions};

/// The queues behind one topic filter.
pub(super) type Routes = IndexMap<QueueRef, Route>;

pub(super) struct Route {
    qos: QoS,
    retain_as_published: bool,
    id: Option<u32>,
    sieve: Option<Box<Sieve>>,
}

/// What keeps some messages of a matching topic out.
struct Sieve {
    no_local: Option<(Protocol, Name)>,
    selector: Option<Arc<dyn Selector>>,
    rights: Granted,
}

#[derive(Clone)]
pub(super) struct Target {
    pub queue: QueueRef,
    /// The most that an MQTT session's subscriptions grant.
    pub qos: QoS,
    pub retain: bool,
    pub ids: SubscriptionIds,
}

impl Target {
    pub fn whole(queue: QueueRef) -> Self {
        Self { queue, qos: QoS::AtMostOnce, retain: false, ids: None }
    }
}

impl Sieve {
    fn lets_through(&self, envelope: &Envelope) -> bool {
        let sender = &envelope.sender;
        !self
            .no_local
            .as_ref()
            .is_some_and(|(protocol, client)| *protocol == sender.protocol && *client == sender.client)
            && self.rights.as_ref().is_none_or(|rights| rights.may_see_on_topic(envelope))
            && self.selector.as_ref().is_none_or(|selector| selector.selects(envelope))
    }
}

impl Core {
    pub(super) fn add_route(
        &mut self,
        queue: QueueRef,
        filter: &str,
        options: &SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) {
        self.catch_up_with_fan_out(queue);
        let protocol = if self.queues[queue].is_session() { Protocol::OF_SESSIONS } else { Protocol::OF_SUBSCRIPTIONS };
        let no_local = options.no_local.clone().map(|client| (protocol, client));
        let rights = self.rights_on_route(queue, filter, options);
        let is_sieved = no_local.is_some() || selector.is_some() || rights.is_some();
        let sieve = is_sieved.then(|| Box::new(Sieve { no_local, selector, rights }));
        let route = Route { qos: options.qos, retain_as_published: options.retain_as_published, id: options.id, sieve };
        let new_routes = || Routes::with_capacity(1);
        let replaced = self.routes.edit(filter, |routes| routes.get_or_insert_with(new_routes).insert(queue, route));
        self.stats.subscriptions += usize::from(replaced.is_none());
        self.count_topic_tree();
    }

    pub(super) fn remove_route(&mut self, queue: QueueRef, filter: &str) {
        let removed = self.routes.edit(filter, |routes| {
            let removed = routes.as_mut()?.swap_remove(&queue);
            routes.take_if(|routes| routes.is_empty());
            removed
        });
        self.stats.subscriptions -= usize::from(removed.is_some());
        self.count_topic_tree();
    }

    fn count_topic_tree(&mut self) {
        let change = self.routes.bytes().abs_diff(self.memory.used()[Category::TopicTrees]);
        self.slice.spend(change / crate::cost::tree_node(""));
        self.memory.set(Category::TopicTrees, self.routes.bytes());
    }

    /// Each queue appears once, however many of its filters match. It stops, and is false, if the message needs a
    /// fan-out while another is under way.
    pub(super) fn route(&mut self, envelope: &Envelope, targets: &mut Vec<Target>) -> Result<bool, Refusal> {
        if let Some(queue) = self.resolve(&envelope.address)? {
            targets.push(Target::whole(queue));
            return Ok(true);
        }
        let widest = if self.fan_out.is_some() { self.settings.max_fan_out_per_turn } else { usize::MAX };
        let mut may_go_now = true;
        let publish = self.count();
        let queues = &mut self.queues;
        self.routes.filters_matching(envelope.address.name(), &mut |routes| {
            for (&queue, route) in routes {
                if route.sieve.as_ref().is_some_and(|sieve| !sieve.lets_through(envelope)) || queues[queue].is_deleted()
                {
                    continue;
                }
                if targets.len() >= widest {
                    may_go_now = false;
                    return;
                }
                let routed = &mut queues[queue].routed;
                if routed.0 != publish {
                    *routed = (publish, targets.len());
                    targets.push(Target::whole(queue));
                }
                let target = &mut targets[routed.1];
                target.qos = target.qos.max(route.qos);
                target.retain |= route.retain_as_published && envelope.retain;
                if let Some(id) = route.id {
                    Arc::make_mut(target.ids.get_or_insert_default()).push(id);
                }
            }
        });
        Ok(may_go_now)
    }
}
