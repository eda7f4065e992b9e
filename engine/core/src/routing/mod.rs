//! From a message's address to the queues that want it.

mod bindings;
mod exchanges;
mod fan_out;
mod kept_options;
mod route_filter;
mod topic_tree;

use std::sync::Arc;

use hashbrown::HashSet;

pub(crate) use bindings::{binding_cost, check_space_for_binding, meanings_of};
pub(crate) use exchanges::{Destination, Exchanges};
pub(crate) use fan_out::InterruptedFanOut;
use fan_out::{FanOut, OwedTargets};
use kept_options::KeptOptions;
pub(crate) use route_filter::{LocalClient, RouteFilter};
use topic_tree::TopicTree;

use crate::collections::{Chunked, SmallMap};
use crate::context::{Context, QueueRef};
use crate::model::{Address, Envelope, Key, Name, QoS, ReadContent, Refusal, TEMPORARY_PREFIX, TopicRule};
use crate::queues::{Queues, Target};

pub(crate) struct Router {
    /// It keeps its own rules.
    pub exchanges: Exchanges,
    rules: Vec<TopicRule>,
    /// The queues behind each topic filter.
    routes: TopicTree<SmallMap<QueueRef, Route>>,
    /// The filters of each queue. This goes by its slot.
    bindings: Chunked<Bindings>,
    temporary_topics: HashSet<Name>,
    /// This goes by a queue's slot, and makes one target of a queue for which several filters match.
    last_routed: Vec<LastRouted>,
    fan_out: Option<FanOut>,
    /// This is empty. Fresh memory for each wide message would take longer than finding its targets.
    spare_targets: OwedTargets,
    max_fan_out_per_turn: usize,
}

/// A queue's filters with their options. A session's are as its client wrote them, so some name a queue or a share.
type Bindings = SmallMap<Name, KeptOptions>;

struct Route {
    qos: QoS,
    retain_as_published: bool,
    subscription_id: Option<u32>,
    filter: Option<Box<RouteFilter>>,
}

#[derive(Clone, Copy, Default)]
struct LastRouted {
    /// The serial of the last publish that was routed to the queue.
    publish: u64,
    /// The queue's index among that publish's targets.
    target: usize,
}

/// Whether all targets of a message were found.
#[derive(PartialEq, Eq)]
pub(crate) enum Routed {
    Fully,
    /// The message needs a fan-out job, and another one is under way.
    BehindFanOut,
}

impl Router {
    pub fn new(rules: Vec<TopicRule>, max_fan_out_per_turn: usize, read_content: ReadContent) -> Self {
        Self {
            exchanges: Exchanges::new(read_content),
            rules,
            routes: TopicTree::default(),
            bindings: Chunked::default(),
            temporary_topics: HashSet::default(),
            last_routed: Vec::new(),
            fan_out: None,
            spare_targets: Vec::new(),
            max_fan_out_per_turn,
        }
    }

    pub fn set_rules(&mut self, rules: Vec<TopicRule>) {
        self.rules = rules;
    }

    /// Fills in what a message leaves out, by the first `[[topics]]` rule that matches.
    #[inline]
    pub fn apply_rules(&self, envelope: &mut Arc<Envelope>) {
        if !self.rules.is_empty() {
            TopicRule::apply_first(&self.rules, envelope);
        }
    }

    /// Whether a message for the topic may reach anybody.
    pub fn is_subscribed(&self, topic: &str) -> bool {
        let mut is_subscribed = self.exchanges.has_topic_bindings();
        self.routes.filters_matching(topic, &mut |routes| is_subscribed |= !routes.is_empty());
        is_subscribed
    }

    pub fn add_temporary_topic(&mut self, topic: Name) {
        self.temporary_topics.insert(topic);
    }

    pub fn remove_temporary_topic(&mut self, topic: &Name) {
        self.temporary_topics.remove(topic);
    }

    /// Any topic exists, except for a temporary one that nobody has made.
    pub fn check_topic_exists(&self, topic: &Name) -> Result<(), Refusal> {
        if topic.starts_with(TEMPORARY_PREFIX) && !self.temporary_topics.contains(topic) {
            return Err(Refusal::NotFound(topic.clone()));
        }
        Ok(())
    }

    /// A queue need not exist, because it is created on first use.
    #[inline]
    pub fn check_exists(&self, address: &Address) -> Result<(), Refusal> {
        match address {
            Address::Queue(_) => Ok(()),
            Address::Topic(topic) => self.check_topic_exists(topic),
            Address::Exchange(route) => self.exchanges.find(route.exchange()).map(|_| ()),
        }
    }

    /// Adds the queues that want the message to `targets`, each once. A named queue is created on first use.
    pub fn route(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        envelope: &Envelope,
        targets: &mut Vec<Target>,
    ) -> Result<Routed, Refusal> {
        match &envelope.address {
            Address::Queue(name) if envelope.needs_queue => targets.extend(queues.find_named(name).map(Target::new)),
            Address::Queue(name) => targets.push(Target::new(self.find_or_create_queue(cx, queues, name)?)),
            address => {
                self.check_exists(address)?;
                return Ok(self.route_to_many(cx, queues, envelope, targets));
            }
        }
        Ok(Routed::Fully)
    }

    /// Finds the queues of every message with this one's address. Returns `None` if there are none, if they depend on
    /// what a message holds, or if they need a fan-out job.
    pub fn route_by_address(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        envelope: &Envelope,
        targets: &mut Vec<Target>,
    ) -> Option<()> {
        let is_by_address = match &envelope.address {
            _ if self.is_fanning_out() => false,
            Address::Queue(name) => queues.find_named(name).is_some(),
            Address::Topic(topic) => !self.exchanges.has_topic_bindings() && self.has_few_plain_routes(topic),
            Address::Exchange(_) => false,
        };
        (is_by_address && self.route(cx, queues, envelope, targets).is_ok() && !targets.is_empty()).then_some(())
    }

    fn has_few_plain_routes(&self, topic: &str) -> bool {
        let (mut count, mut is_plain) = (0, true);
        self.routes.filters_matching(topic, &mut |routes| {
            count += routes.len();
            is_plain &= count <= self.max_fan_out_per_turn && routes.iter().all(|(_, route)| route.filter.is_none());
        });
        is_plain && count > 0
    }

    fn route_to_many(
        &mut self,
        cx: &mut Context,
        queues: &Queues,
        envelope: &Envelope,
        targets: &mut Vec<Target>,
    ) -> Routed {
        let max = if self.fan_out.is_some() { self.max_fan_out_per_turn } else { usize::MAX };
        let mut found = Found {
            targets,
            max,
            last_routed: &mut self.last_routed,
            publish: cx.next_serial(),
            routed: Routed::Fully,
        };
        if let Address::Topic(topic) = &envelope.address {
            self.routes.filters_matching(topic, &mut |routes| {
                for (&queue, route) in routes.iter() {
                    if route.filter.as_ref().is_some_and(|filter| !filter.accepts(envelope))
                        || queues[queue].is_deleted()
                    {
                        continue;
                    }
                    let Some(target) = found.add(queue) else { return };
                    target.qos = target.qos.max(route.qos);
                    target.retain |= route.retain_as_published && envelope.retain;
                    if let Some(id) = route.subscription_id {
                        Arc::make_mut(target.subscription_ids.get_or_insert_default()).push(id);
                    }
                }
            });
        }
        self.exchanges.route(cx, envelope, |queue| {
            if !queues[queue].is_deleted() {
                found.add(queue);
            }
        });
        found.routed
    }
}

/// Gathers one message's targets.
struct Found<'a> {
    targets: &'a mut Vec<Target>,
    max: usize,
    last_routed: &'a mut Vec<LastRouted>,
    publish: u64,
    routed: Routed,
}

impl Found<'_> {
    /// Returns the queue's one target, or `None` if there are too many.
    #[inline]
    fn add(&mut self, queue: QueueRef) -> Option<&mut Target> {
        if self.targets.len() >= self.max {
            self.routed = Routed::BehindFanOut;
            return None;
        }
        if self.last_routed.len() <= queue.index() {
            self.last_routed.resize(queue.index() + 1, LastRouted::default());
        }
        let last = &mut self.last_routed[queue.index()];
        if last.publish != self.publish {
            *last = LastRouted { publish: self.publish, target: self.targets.len() };
            self.targets.push(Target::new(queue));
        }
        self.targets.get_mut(last.target)
    }
}
