//! Binding a queue or an exchange to an exchange, and unbinding it.

use anyhow::ensure;
use xxhash_rust::xxh3::Xxh3;

use super::tree::BindingTree;
use super::{Destination, Exchanges, TOPIC_SPACE, paths, precondition};
use crate::context::{Context, JOB_STEPS, Job, QueueRef, cost};
use crate::model::{
    BUILT_IN_EXCHANGES, BindTarget, Binding, BindingId, Category, ExchangeId, Fact, MemoryUse, Name, QueueId, Refusal,
    StoredBinding,
};
use crate::queues::Queues;

pub(super) struct Bound {
    pub binding: StoredBinding,
    pub destination: Destination,
    pub origin: BindingOrigin,
    memory_cost: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BindingOrigin {
    Stored,
    /// One of its ends does not outlast the broker.
    InMemory,
    File,
}

fn id_of(binding: &StoredBinding) -> BindingId {
    let mut hash = Xxh3::new();
    let (BindTarget::Queue(QueueId(destination)) | BindTarget::Exchange(ExchangeId(destination))) = binding.destination;
    for number in [binding.source.0, destination, binding.key.len() as u64] {
        hash.update(&number.to_be_bytes());
    }
    hash.update(binding.key.as_bytes());
    for label in binding.arguments.iter().map(|(name, value)| paths::label(name, value)) {
        hash.update(&(label.len() as u64).to_be_bytes());
        hash.update(label.as_bytes());
    }
    BindingId(hash.digest())
}

impl Exchanges {
    fn stored_form(
        queues: &Queues,
        (source, destination): (ExchangeId, Destination),
        Binding { key, mut arguments, .. }: Binding,
    ) -> StoredBinding {
        arguments.sort_by(|(a, _), (b, _)| a.cmp(b));
        arguments.dedup_by(|(a, _), (b, _)| a == b);
        let destination = match destination {
            BindTarget::Queue(queue) => BindTarget::Queue(queues[queue].id()),
            BindTarget::Exchange(exchange) => BindTarget::Exchange(exchange),
        };
        StoredBinding { source, destination, key, arguments }
    }

    fn paths_of(&self, binding: &StoredBinding) -> Vec<Vec<Name>> {
        let kind = self.by_id[&binding.source].terms.kind;
        paths::of_binding(kind, binding.source == TOPIC_SPACE, &binding.key, &binding.arguments)
    }

    /// This is the cost if it shares no node with another.
    fn cost_of(&self, binding: &StoredBinding) -> u64 {
        let paths = self.paths_of(binding);
        let nodes: u64 = paths.iter().flatten().map(|label| BindingTree::NODE_BYTES + cost::text(label)).sum();
        let arguments: usize = binding.arguments.iter().map(|(name, value)| 64 + paths::label(name, value).len()).sum();
        2 * size_of::<Bound>() as u64 + 128 + cost::text(&binding.key) + nodes + arguments as u64
    }

    /// To bind what is bound already changes nothing. A binding of the file passes the limits, and is not stored.
    pub fn bind(
        &mut self,
        cx: &mut Context,
        queues: &Queues,
        ends: (ExchangeId, Destination),
        binding: Binding,
        is_from_file: bool,
    ) -> Result<BindingId, Refusal> {
        let (source, destination) = (&self.by_id[&ends.0], ends.1);
        binding.check(source.terms.kind)?;
        let is_recorded = source.is_recorded
            && match destination {
                BindTarget::Queue(queue) => queues[queue].is_recorded(),
                BindTarget::Exchange(exchange) => self.by_id[&exchange].is_recorded,
            };
        let binding = Self::stored_form(queues, ends, binding);
        let id = id_of(&binding);
        match self.bindings.get(&id) {
            Some(bound)
                if (bound.binding.source, bound.destination, &bound.binding.key)
                    == (ends.0, destination, &binding.key) =>
            {
                return Ok(id);
            }
            Some(_) => return Err(precondition(format_args!("another binding has the same hash: add any argument"))),
            None => {}
        }
        let mut origin = BindingOrigin::File;
        if !is_from_file {
            let limit = cx.limits().bindings;
            if self.bindings.len() >= limit {
                return Err(Refusal::limit("bindings", limit));
            }
            cx.memory.check_space(Category::Exchanges, self.cost_of(&binding))?;
            origin = if is_recorded { BindingOrigin::Stored } else { BindingOrigin::InMemory };
        }
        if origin == BindingOrigin::Stored {
            cx.journal.put(Fact::Binding(id, binding.clone()));
        }
        self.add(cx, id, destination, binding, origin);
        Ok(id)
    }

    /// Returns `None` if an exchange at one of its ends is gone.
    pub fn restore_binding(
        &mut self,
        cx: &mut Context,
        id: BindingId,
        destination: Destination,
        binding: StoredBinding,
    ) -> Option<()> {
        self.by_id.get(&binding.source)?;
        if let BindTarget::Exchange(exchange) = destination {
            self.by_id.get(&exchange)?;
        }
        self.add(cx, id, destination, binding, BindingOrigin::Stored);
        Some(())
    }

    fn add(
        &mut self,
        cx: &mut Context,
        id: BindingId,
        destination: Destination,
        binding: StoredBinding,
        origin: BindingOrigin,
    ) {
        let (paths, memory_cost) = (self.paths_of(&binding), self.cost_of(&binding));
        let Some(source) = self.by_id.get_mut(&binding.source) else { return };
        for path in &paths {
            source.tree.add(path, destination);
        }
        source.binding_count += 1;
        self.has_topic_bindings |= binding.source == TOPIC_SPACE;
        cx.slice.spend(4);
        cx.memory.add(Category::Exchanges, memory_cost);
        self.by_source.insert((binding.source, id));
        self.by_destination.insert((destination, id));
        self.bindings.insert(id, Bound { binding, destination, origin, memory_cost });
    }

    pub fn find_binding(
        &self,
        queues: &Queues,
        ends: (ExchangeId, Destination),
        binding: Binding,
    ) -> Option<BindingId> {
        let id = id_of(&Self::stored_form(queues, ends, binding));
        self.bindings.get(&id).is_some_and(|bound| (bound.binding.source, bound.destination) == ends).then_some(id)
    }

    /// One that a client or an operator had made before the file did stays.
    pub fn delete_binding_of_file(&mut self, cx: &mut Context, id: BindingId) {
        if self.bindings.get(&id).is_some_and(|bound| bound.origin == BindingOrigin::File) {
            self.remove(cx, id);
        }
    }

    /// Returns false if there was none.
    pub fn delete_binding(&mut self, cx: &mut Context, id: BindingId) -> Result<bool, Refusal> {
        match self.bindings.get(&id).map(|bound| bound.origin) {
            None => Ok(false),
            Some(BindingOrigin::File) => {
                Err(precondition(format_args!("the configuration file declares this binding: change it there")))
            }
            Some(_) => {
                self.remove(cx, id);
                Ok(true)
            }
        }
    }

    fn remove(&mut self, cx: &mut Context, id: BindingId) {
        let Some(Bound { binding, destination, origin, memory_cost }) = self.bindings.remove(&id) else { return };
        let (source_id, paths) = (binding.source, self.paths_of(&binding));
        self.by_source.remove(&(source_id, id));
        self.by_destination.remove(&(destination, id));
        cx.slice.spend(4);
        cx.memory.remove(Category::Exchanges, memory_cost);
        cx.note_freed_space();
        if origin == BindingOrigin::Stored {
            cx.journal.delete(Fact::Binding(id, binding));
        }
        let Some(source) = self.by_id.get_mut(&source_id) else { return };
        for path in &paths {
            source.tree.remove(path, destination);
        }
        source.binding_count -= 1;
        if source.binding_count == 0 {
            self.has_topic_bindings &= source_id != TOPIC_SPACE;
            if source.terms.auto_delete {
                self.begin_deleting(cx, source_id);
            }
        }
    }

    fn some_bindings_to(&self, destination: Destination) -> Vec<BindingId> {
        let all = self.by_destination.range((destination, BindingId(0))..=(destination, BindingId(u64::MAX)));
        all.take(JOB_STEPS).map(|(_, id)| *id).collect()
    }

    /// Returns true once none is left.
    pub fn remove_some_bindings_to(&mut self, cx: &mut Context, queue: QueueRef) -> bool {
        let some = self.some_bindings_to(BindTarget::Queue(queue));
        for &id in &some {
            self.remove(cx, id);
        }
        some.len() < JOB_STEPS
    }

    /// Returns true once none is left at either end.
    pub(super) fn remove_some_bindings_of(&mut self, cx: &mut Context, exchange: ExchangeId) -> bool {
        let mut some = self.some_bindings_to(BindTarget::Exchange(exchange));
        let own = self.by_source.range((exchange, BindingId(0))..=(exchange, BindingId(u64::MAX)));
        some.extend(own.take(JOB_STEPS).map(|(_, id)| *id));
        for &id in &some {
            self.remove(cx, id);
        }
        some.len() < JOB_STEPS
    }

    /// Also adds this part's memory, counted afresh, to `recount`.
    pub fn check_invariants(&self, cx: &Context, queues: &Queues, recount: &mut MemoryUse) -> anyhow::Result<()> {
        for (&id, exchange) in &self.by_id {
            ensure!(exchange.is_deleted == (self.by_name.get(&exchange.name) != Some(&id)));
            ensure!(
                !exchange.is_deleted || cx.jobs.is_scheduled(Job::DeleteExchange(id)),
                "a deleted exchange would stay"
            );
            ensure!(
                exchange.binding_count == self.bindings.values().filter(|bound| bound.binding.source == id).count()
            );
            ensure!(exchange.binding_count > 0 || exchange.tree.is_empty(), "a path has outlived its binding");
            if id.0 <= TOPIC_SPACE.0 - BUILT_IN_EXCHANGES.len() as u64 {
                recount[Category::Exchanges] += exchange.memory_cost();
            }
        }
        for bound in self.bindings.values() {
            ensure!(match bound.destination {
                BindTarget::Queue(queue) =>
                    queues.get(queue).is_some_and(|queue| BindTarget::Queue(queue.id()) == bound.binding.destination),
                BindTarget::Exchange(exchange) => self.by_id.contains_key(&exchange),
            });
            recount[Category::Exchanges] += self.cost_of(&bound.binding);
        }
        ensure!(self.by_source.len() == self.bindings.len() && self.by_destination.len() == self.bindings.len());
        ensure!(self.has_topic_bindings == (self.by_id[&TOPIC_SPACE].binding_count > 0));
        Ok(())
    }
}
