//! Random exchanges and bindings, with crashes. Each message must reach the queues that a plain search finds.

use std::collections::{BTreeMap, BTreeSet};

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, seed_count};

#[derive(Default)]
struct Model {
    exchanges: BTreeMap<Name, ExchangeTerms>,
    /// These are whether each is durable, and how many messages it has.
    queues: BTreeMap<Name, (bool, u64)>,
    bindings: Vec<Binding>,
}

fn words(key: &str) -> Vec<&str> {
    key.split('.').filter(|_| !key.is_empty()).collect()
}

fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
        ([first, rest @ ..], [word, others @ ..]) => (first == word || *first == "*") && matches(rest, others),
        _ => pattern.is_empty() && key.is_empty(),
    }
}

impl Model {
    fn route(&self, exchange: &Name, key: &str, visited: &mut BTreeSet<Name>, found: &mut BTreeSet<Name>) {
        let Some(terms) = self.exchanges.get(exchange).filter(|_| visited.insert(exchange.clone())) else { return };
        let is_match = |binding: &&Binding| match terms.kind {
            _ if binding.source != *exchange => false,
            ExchangeKind::Direct => binding.key == key,
            ExchangeKind::Topic => matches(&words(&binding.key), &words(key)),
            // A binding without arguments asks for no header.
            ExchangeKind::Fanout | ExchangeKind::Headers => true,
        };
        let mut next: Vec<_> =
            self.bindings.iter().filter(is_match).map(|binding| binding.destination.clone()).collect();
        if next.is_empty() {
            next.extend(terms.alternate.clone().map(BindTarget::Exchange));
        }
        for destination in next {
            match destination {
                BindTarget::Queue(queue) => drop(found.insert(queue)),
                BindTarget::Exchange(other) => self.route(&other, key, visited, found),
            }
        }
    }

    fn drop_loose_bindings(&mut self) {
        self.bindings.retain(|binding| {
            self.exchanges.contains_key(&binding.source)
                && match &binding.destination {
                    BindTarget::Queue(queue) => self.queues.contains_key(queue),
                    BindTarget::Exchange(exchange) => self.exchanges.contains_key(exchange),
                }
        });
    }
}

fn key(random: &mut SmallRng, words: &[&str]) -> Name {
    (0..random.random_range(0..4)).filter_map(|_| words.choose(random).copied()).collect::<Vec<_>>().join(".").into()
}

/// Returns the number of queues that a message has reached.
fn step(rig: &mut Rig, model: &mut Model, random: &mut SmallRng) -> usize {
    let mut name = |prefix: &str| Name::from(format!("{prefix}{}", random.random_range(0..4)));
    let (queue, exchange, other) = (name("q"), name("e"), name("e"));
    let (durable, mut found) = (random.random_ratio(3, 4), BTreeSet::new());
    match random.random_range(0..40) {
        0..4 if !model.exchanges.contains_key(&exchange) => {
            let (kind, alternate) =
                (ExchangeKind::ALL[random.random_range(0..4)], random.random_ratio(1, 3).then_some(other));
            let terms = ExchangeTerms { kind, durable, alternate, ..ExchangeTerms::default() };
            assert!(rig.change_topology(TopologyRequest::DeclareExchange(exchange.clone(), terms.clone())).is_ok());
            model.exchanges.insert(exchange, terms);
        }
        4..8 if !model.queues.contains_key(&queue) => {
            assert!(
                rig.change_topology(TopologyRequest::DeclareQueue(
                    queue.clone(),
                    QueueTerms { durable, ..QueueTerms::default() }
                ))
                .is_ok()
            );
            model.queues.insert(queue, (durable, 0));
        }
        8..20 => {
            let destination =
                if random.random_ratio(1, 4) { BindTarget::Exchange(other) } else { BindTarget::Queue(queue) };
            let binding = Binding {
                source: exchange,
                destination,
                key: key(random, &["a", "b", "*", "#"]),
                arguments: Vec::new(),
            };
            model.bindings.retain(|each| *each != binding);
            model.bindings.push(binding.clone());
            model.drop_loose_bindings();
            assert_eq!(
                rig.change_topology(TopologyRequest::Bind(binding.clone())).is_ok(),
                model.bindings.contains(&binding)
            );
        }
        20 | 21 if !model.bindings.is_empty() => {
            let binding = model.bindings.swap_remove(random.random_range(0..model.bindings.len()));
            assert!(rig.change_topology(TopologyRequest::Unbind(binding)).is_ok());
        }
        22 => {
            model.exchanges.remove(&exchange);
            assert!(rig.change_topology(TopologyRequest::DeleteExchange { name: exchange, if_unused: false }).is_ok());
        }
        23 => {
            model.queues.remove(&queue);
            assert!(
                rig.change_topology(TopologyRequest::DeleteQueue { name: queue, if_unused: false, if_empty: false })
                    .is_ok()
            );
        }
        24 => {
            rig.crash();
            model.exchanges.retain(|_, terms| terms.durable);
            model.queues.retain(|_, (durable, _)| *durable);
        }
        _ => {
            let key = key(random, &["a", "b"]);
            rig.publish(rig.envelope(&format!("/exchanges/{exchange}/{key}"), "m", None, 4));
            let is_confirmed = matches!(rig.events(rig.producer)[..], [Event::Confirmed { .. }]);
            assert_eq!(is_confirmed, model.exchanges.contains_key(&exchange));
            model.route(&exchange, &key, &mut BTreeSet::new(), &mut found);
        }
    }
    model.drop_loose_bindings();
    for (name, (_, count)) in &mut model.queues {
        *count += u64::from(found.contains(name));
        assert_eq!(rig.queue(name).map(|queue| queue.ready), Ok(*count), "{name}");
    }
    found.len()
}

#[test]
fn messages_follow_the_bindings_that_have_survived() {
    let mut routed = 0;
    for seed in 0..seed_count() / 10 {
        println!("seed {seed}");
        let (mut rig, mut model, mut random) =
            (Rig::new(Settings::default()), Model::default(), SmallRng::seed_from_u64(seed));
        routed += (0..300).map(|_| step(&mut rig, &mut model, &mut random)).sum::<usize>();
    }
    assert!(routed > 0);
}
