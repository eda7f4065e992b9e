//! One exchange's bindings in a tree, so that routing visits only those that match so far.
//!
//! A binding is a path of labels: none in a fanout exchange, its key in a direct one, its words in a topic exchange, and its
//! headers in order in a headers exchange.

use hashbrown::HashMap;
use indexmap::IndexMap;
use slab::Slab;

use super::Destination;
use crate::model::Name;

const ONE_WORD: &str = "*";
pub(super) const ANY_WORDS: &str = "#";
const ROOT: usize = 0;

pub(super) struct BindingTree {
    nodes: Slab<Node>,
}

#[derive(Default)]
struct Node {
    parent: usize,
    label: Name,
    children: HashMap<Name, usize>,
    /// Several bindings may lead to one destination by the same path.
    destinations: IndexMap<Destination, u32>,
}

impl Default for BindingTree {
    fn default() -> Self {
        let mut nodes = Slab::with_capacity(1);
        nodes.insert(Node::default());
        Self { nodes }
    }
}

impl BindingTree {
    pub const NODE_BYTES: u64 = size_of::<Node>() as u64 + 200;

    pub fn add(&mut self, path: &[Name], destination: Destination) {
        let mut at = ROOT;
        for label in path {
            at = self.child(at, label).unwrap_or_else(|| {
                let child = self.nodes.insert(Node { parent: at, label: label.clone(), ..Node::default() });
                self.nodes[at].children.insert(label.clone(), child);
                child
            });
        }
        *self.nodes[at].destinations.entry(destination).or_default() += 1;
    }

    pub fn remove(&mut self, path: &[Name], destination: Destination) {
        let Some(mut at) = path.iter().try_fold(ROOT, |at, label| self.child(at, label)) else { return };
        match self.nodes[at].destinations.get_mut(&destination) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.nodes[at].destinations.swap_remove(&destination);
            }
        }
        while at != ROOT && self.nodes[at].children.is_empty() && self.nodes[at].destinations.is_empty() {
            let node = self.nodes.remove(at);
            self.nodes[node.parent].children.remove(&node.label);
            at = node.parent;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1 && self.nodes[ROOT].destinations.is_empty()
    }

    fn child(&self, of: usize, label: &str) -> Option<usize> {
        self.nodes[of].children.get(label).copied()
    }

    fn collect(&self, at: usize, found: &mut Vec<Destination>) {
        found.extend(self.nodes[at].destinations.keys());
    }

    pub fn find_all(&self, found: &mut Vec<Destination>) {
        self.collect(ROOT, found);
    }

    pub fn find_key(&self, key: &str, found: &mut Vec<Destination>) {
        if let Some(at) = self.child(ROOT, key) {
            self.collect(at, found);
        }
    }

    /// All paths that can still match are followed side by side, so that many `#` cost no more than many nodes.
    /// `is_hidden` keeps a leading wildcard from matching. Returns the number of nodes that were visited.
    pub fn find_words<'a>(
        &self,
        words: impl Iterator<Item = &'a str>,
        is_hidden: bool,
        found: &mut Vec<Destination>,
    ) -> usize {
        let (mut active, mut next, mut visited) = (vec![ROOT], Vec::new(), 0);
        if !is_hidden {
            self.add_empty_matches(&mut active);
        }
        for word in words {
            for &at in &active {
                next.extend(self.child(at, word));
                next.extend(self.child(at, ONE_WORD).filter(|_| at != ROOT || !is_hidden));
                next.extend((self.nodes[at].label == ANY_WORDS).then_some(at));
            }
            self.add_empty_matches(&mut next);
            visited += next.len();
            std::mem::swap(&mut active, &mut next);
            next.clear();
        }
        for at in active {
            self.collect(at, found);
        }
        visited
    }

    /// A `#` also matches no word at all. No path has two in a row.
    fn add_empty_matches(&self, nodes: &mut Vec<usize>) {
        for index in 0..nodes.len() {
            nodes.extend(self.child(nodes[index], ANY_WORDS));
        }
        nodes.sort_unstable();
        nodes.dedup();
    }

    /// Finds the paths that have only labels from this sorted list. Returns the number of lookups.
    pub fn find_subsets(&self, labels: &[Name], found: &mut Vec<Destination>) -> usize {
        let (mut unvisited, mut lookups) = (vec![ROOT], 0);
        while let Some(at) = unvisited.pop() {
            self.collect(at, found);
            let children = &self.nodes[at].children;
            if children.len() < labels.len() {
                unvisited.extend(
                    children.iter().filter(|(label, _)| labels.binary_search(label).is_ok()).map(|(_, at)| *at),
                );
            } else {
                unvisited.extend(labels.iter().filter_map(|label| children.get(label)));
            }
            lookups += children.len().min(labels.len());
        }
        lookups
    }
}
