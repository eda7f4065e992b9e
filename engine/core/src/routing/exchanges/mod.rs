//! Exchanges, and the way of a message through them to queues.

mod bindings;
mod paths;
mod tree;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use smol_str::format_smolstr;

use bindings::Bound;
use tree::BindingTree;

use crate::context::{Context, Job, QueueRef, cost};
use crate::model::{
    Address, BUILT_IN_EXCHANGES, BindTarget, BindingId, Category, Envelope, ExchangeId, ExchangeKind, ExchangeTerms,
    Fact, Name, ReadContent, Refusal, check_exchange_is_not_reserved, key_of_topic,
};

pub(crate) type Destination = BindTarget<QueueRef, ExchangeId>;

const TOPIC_SPACE: ExchangeId = ExchangeId(u64::MAX);

pub(crate) struct Exchanges {
    /// One that is deleted has no name here, and keeps its id until a job has removed its bindings.
    by_name: BTreeMap<Name, ExchangeId>,
    by_id: HashMap<ExchangeId, Exchange>,
    bindings: BTreeMap<BindingId, Bound>,
    by_source: BTreeSet<(ExchangeId, BindingId)>,
    by_destination: BTreeSet<(Destination, BindingId)>,
    /// This spares every message for a topic a lookup.
    has_topic_bindings: bool,
    read_content: ReadContent,
    /// These are empty between messages, and save each one two allocations.
    found: Vec<Destination>,
    unvisited: Vec<ExchangeId>,
}

struct Exchange {
    name: Name,
    terms: ExchangeTerms,
    /// It is built in, or the configuration file declares it.
    is_fixed: bool,
    is_deleted: bool,
    /// It is durable, or has to outlast a failover.
    is_recorded: bool,
    tree: BindingTree,
    binding_count: usize,
    /// This is the serial of the last message that has passed it, because bindings may form a circle.
    last_visit: u64,
}

impl Exchange {
    fn new(name: Name, terms: ExchangeTerms, is_fixed: bool) -> Self {
        Self {
            name,
            terms,
            is_fixed,
            is_deleted: false,
            is_recorded: true,
            tree: BindingTree::default(),
            binding_count: 0,
            last_visit: 0,
        }
    }

    fn memory_cost(&self) -> u64 {
        let names = cost::text(&self.name) + cost::optional_text(self.terms.alternate.as_ref());
        2 * size_of::<Self>() as u64 + BindingTree::NODE_BYTES + names
    }
}

fn precondition(text: std::fmt::Arguments) -> Refusal {
    Refusal::Precondition(format_smolstr!("{text}"))
}

impl Exchanges {
    pub fn new(read_content: ReadContent) -> Self {
        let (by_name, by_id, bindings, by_source, by_destination, found, unvisited) = Default::default();
        let mut exchanges = Self {
            by_name,
            by_id,
            bindings,
            by_source,
            by_destination,
            has_topic_bindings: false,
            read_content,
            found,
            unvisited,
        };
        for (offset, (name, kind)) in (0..).zip(BUILT_IN_EXCHANGES) {
            let terms = ExchangeTerms { kind, durable: true, ..ExchangeTerms::default() };
            exchanges.insert(ExchangeId(TOPIC_SPACE.0 - offset), Exchange::new(name.into(), terms, true));
        }
        exchanges
    }

    fn insert(&mut self, id: ExchangeId, exchange: Exchange) {
        self.by_name.insert(exchange.name.clone(), id);
        self.by_id.insert(id, exchange);
    }

    pub fn find(&self, name: &str) -> Result<ExchangeId, Refusal> {
        match self.by_name.get(name) {
            Some(&id) => Ok(id),
            None if name.is_empty() => Err(Refusal::Forbidden("the default exchange takes only messages".into())),
            None => Err(Refusal::NoExchange(name.into())),
        }
    }

    /// Returns true if it is new. One that exists must have the same terms.
    pub fn declare(&mut self, cx: &mut Context, name: Name, terms: ExchangeTerms) -> Result<bool, Refusal> {
        if let Some(id) = self.by_name.get(&name) {
            let Exchange { terms: own, is_fixed, .. } = &self.by_id[id];
            let differences = [
                ("type", own.kind != terms.kind),
                ("durable", own.durable != terms.durable),
                ("auto_delete", own.auto_delete != terms.auto_delete),
                ("internal", own.internal != terms.internal),
                // The file may add one that clients do not know of, as a policy does in RabbitMQ.
                ("alternate-exchange", own.alternate != terms.alternate && (terms.alternate.is_some() || !is_fixed)),
            ];
            return match differences.into_iter().find(|(_, differs)| *differs) {
                Some((argument, _)) => {
                    Err(precondition(format_args!("inequivalent arg '{argument}' for exchange '{name}'")))
                }
                None => Ok(false),
            };
        }
        terms.check(&name)?;
        let limit = cx.limits().exchanges;
        if self.by_name.len() - BUILT_IN_EXCHANGES.len() >= limit {
            return Err(Refusal::limit("exchanges", limit));
        }
        let exchange = Exchange::new(name, terms, false);
        cx.memory.check_space(Category::Exchanges, exchange.memory_cost())?;
        self.create(cx, exchange);
        Ok(true)
    }

    fn create(&mut self, cx: &mut Context, mut exchange: Exchange) {
        let id = ExchangeId(cx.journal.next_seq().0);
        exchange.is_recorded = exchange.terms.durable || cx.is_leader;
        if exchange.is_recorded {
            cx.journal.put(Fact::Exchange(id, exchange.name.clone(), exchange.terms.clone()));
        }
        cx.memory.add(Category::Exchanges, exchange.memory_cost());
        self.insert(id, exchange);
    }

    pub fn restore(&mut self, cx: &mut Context, id: ExchangeId, name: Name, terms: ExchangeTerms) {
        let exchange = Exchange::new(name, terms, false);
        cx.memory.add(Category::Exchanges, exchange.memory_cost());
        self.insert(id, exchange);
    }

    /// Deletes those that were recorded only to outlast a failover.
    pub fn delete_transient(&mut self, cx: &mut Context) {
        let is_transient = |id: &&ExchangeId| !self.by_id[*id].terms.durable && !self.by_id[*id].is_fixed;
        for id in self.by_name.values().filter(is_transient).copied().collect::<Vec<_>>() {
            self.begin_deleting(cx, id);
        }
    }

    /// The file wins. A stored exchange of another type is replaced, because its bindings would mean something else.
    pub fn declare_from_file(&mut self, cx: &mut Context, name: Name, terms: ExchangeTerms) {
        let stored = self.by_name.get(&name).and_then(|id| Some((*id, self.by_id.get_mut(id)?)));
        match stored {
            Some((id, exchange)) if exchange.terms.kind == terms.kind => {
                cx.memory.remove(Category::Exchanges, exchange.memory_cost());
                (exchange.terms, exchange.is_fixed, exchange.is_recorded) = (terms.clone(), true, true);
                cx.memory.add(Category::Exchanges, exchange.memory_cost());
                cx.journal.put(Fact::Exchange(id, name, terms));
            }
            stored => {
                if let Some((id, _)) = stored {
                    self.begin_deleting(cx, id);
                }
                self.create(cx, Exchange::new(name, terms, true));
            }
        }
    }

    /// The exchange stays, and can be deleted from now on.
    pub fn release_from_file(&mut self, name: &str) {
        if let Some(exchange) = self.by_name.get(name).and_then(|id| self.by_id.get_mut(id)) {
            exchange.is_fixed = false;
        }
    }

    pub fn has_topic_bindings(&self) -> bool {
        self.has_topic_bindings
    }

    /// Returns false if there was none.
    pub fn delete(&mut self, cx: &mut Context, name: &str, if_unused: bool) -> Result<bool, Refusal> {
        check_exchange_is_not_reserved(name)?;
        let Some(&id) = self.by_name.get(name) else { return Ok(false) };
        if self.by_id[&id].is_fixed {
            return Err(precondition(format_args!(
                "the configuration file declares exchange '{name}': change it there"
            )));
        }
        if if_unused && self.by_id[&id].binding_count > 0 {
            return Err(precondition(format_args!("exchange '{name}' is in use")));
        }
        self.begin_deleting(cx, id);
        self.remove_some_bindings_of(cx, id);
        Ok(true)
    }

    fn begin_deleting(&mut self, cx: &mut Context, id: ExchangeId) {
        let Some(exchange) = self.by_id.get_mut(&id).filter(|exchange| !exchange.is_deleted) else { return };
        exchange.is_deleted = true;
        self.by_name.remove(&exchange.name);
        if exchange.is_recorded {
            cx.journal.delete(Fact::Exchange(id, Name::default(), ExchangeTerms::default()));
        }
        cx.jobs.schedule(Job::DeleteExchange(id));
    }

    /// Takes the next steps of the job.
    pub fn continue_deleting(&mut self, cx: &mut Context, id: ExchangeId) {
        if !self.remove_some_bindings_of(cx, id) {
            return cx.jobs.schedule(Job::DeleteExchange(id));
        }
        if let Some(exchange) = self.by_id.remove(&id) {
            cx.memory.remove(Category::Exchanges, exchange.memory_cost());
        }
    }

    /// Checks that a client may send to the exchange.
    pub fn check_takes_messages(&self, name: &str) -> Result<(), Refusal> {
        if self.by_id[&self.find(name)?].terms.internal {
            return Err(Refusal::Forbidden(format_smolstr!("sending to the internal exchange {name:?}")));
        }
        Ok(())
    }

    /// Gives each queue that a binding leads the message to, perhaps more than once.
    #[inline]
    pub fn route(&mut self, cx: &mut Context, envelope: &Envelope, to_queue: impl FnMut(QueueRef)) {
        let first = match &envelope.address {
            Address::Topic(_) if self.has_topic_bindings => Some(TOPIC_SPACE),
            Address::Exchange(route) => self.by_name.get(route.exchange()).copied(),
            _ => None,
        };
        if let Some(first) = first {
            self.route_from(cx, first, envelope, to_queue);
        }
    }

    fn route_from(
        &mut self,
        cx: &mut Context,
        first: ExchangeId,
        envelope: &Envelope,
        mut to_queue: impl FnMut(QueueRef),
    ) {
        let (visit, read_content) = (cx.next_serial(), self.read_content);
        let (mut labels, mut dotted_topic) = (None, None);
        self.unvisited.push(first);
        while let Some(id) = self.unvisited.pop() {
            let Some(exchange) = self.by_id.get_mut(&id).filter(|each| each.last_visit != visit && !each.is_deleted)
            else {
                continue;
            };
            exchange.last_visit = visit;
            let key = match &envelope.address {
                Address::Exchange(route) => route.key(),
                address if id == TOPIC_SPACE => address.name(),
                address => dotted_topic.get_or_insert_with(|| key_of_topic(address.name())),
            };
            let (tree, found) = (&exchange.tree, &mut self.found);
            let mut lookups = 0;
            match exchange.terms.kind {
                _ if tree.is_empty() => {}
                ExchangeKind::Direct => tree.find_key(key, found),
                ExchangeKind::Fanout => tree.find_all(found),
                // As with any filter, a leading wildcard does not reach the topics that start with `$`.
                ExchangeKind::Topic if id == TOPIC_SPACE => {
                    lookups = tree.find_words(key.split('/'), key.starts_with('$'), found)
                }
                ExchangeKind::Topic => lookups = tree.find_words(paths::words(key), false, found),
                ExchangeKind::Headers => {
                    let labels = labels.get_or_insert_with(|| paths::labels_of(envelope, read_content(envelope)));
                    lookups = tree.find_subsets(labels, found);
                }
            }
            cx.slice.spend((u64::from(id != first) * 8 + lookups as u64) / 8);
            if found.is_empty() {
                self.unvisited.extend(exchange.terms.alternate.as_ref().and_then(|name| self.by_name.get(name)));
            }
            for destination in found.drain(..) {
                match destination {
                    BindTarget::Queue(queue) => to_queue(queue),
                    BindTarget::Exchange(next) => self.unvisited.push(next),
                }
            }
        }
    }
}
