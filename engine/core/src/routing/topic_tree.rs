//! Topic filters in a tree, by their levels. Matching a topic costs the same however many other filters there are.

use crate::collections::SmallMap;
use crate::context::cost;
use crate::model::Name;

/// This covers a node and the smallest table of children.
pub(super) const NODE_BYTES: u64 = 288;

pub(super) fn node_cost(level: &str) -> u64 {
    NODE_BYTES + cost::text(level)
}

pub(super) struct TopicTree<T> {
    root: Node<T>,
    bytes: u64,
}

struct Node<T> {
    value: Option<T>,
    /// Most nodes are leaves.
    children: Option<Box<Children<T>>>,
}

struct Children<T> {
    /// The `+` and `#` children are fields, which saves two lookups on each level of each publish.
    any_level: Option<Box<Node<T>>>,
    any_rest: Option<Box<Node<T>>>,
    named: SmallMap<Name, Node<T>>,
}

impl<T> Default for TopicTree<T> {
    fn default() -> Self {
        Self { root: Node::default(), bytes: 0 }
    }
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self { value: None, children: None }
    }
}

impl<T> Default for Children<T> {
    fn default() -> Self {
        Self { any_level: None, any_rest: None, named: SmallMap::Empty }
    }
}

fn first_level(path: &str) -> (&str, Option<&str>) {
    match path.bytes().position(|byte| byte == b'/') {
        Some(slash) => (&path[..slash], Some(&path[slash + 1..])),
        None => (path, None),
    }
}

impl<T> TopicTree<T> {
    /// Changes the value at `key`, and drops the branch if that leaves it empty.
    pub fn edit<R>(&mut self, key: &str, change: impl FnOnce(&mut Option<T>) -> R) -> R {
        self.root.edit(key, &mut self.bytes, change)
    }

    /// Visits the values of all filters that match `topic`.
    pub fn filters_matching(&self, topic: &str, visit: &mut impl FnMut(&T)) {
        // A leading wildcard does not reach topics that start with `$`.
        self.root.descend_by_topic(Some(topic), !topic.starts_with('$'), visit);
    }

    /// The memory of its nodes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn recount(&self) -> u64 {
        self.root.bytes_below()
    }

    pub fn values(&self) -> Vec<&T> {
        let (mut values, mut unvisited) = (Vec::new(), vec![&self.root]);
        while let Some(node) = unvisited.pop() {
            values.extend(&node.value);
            unvisited.extend(node.children().map(|(_, child)| child));
        }
        values
    }
}

impl<T> Node<T> {
    fn is_empty(&self) -> bool {
        self.value.is_none() && self.children.is_none()
    }

    /// A wildcard's level is empty here.
    fn children(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.children.iter().flat_map(|children| {
            let wildcards = children.any_level.iter().chain(&children.any_rest).map(|child| ("", &**child));
            children.named.iter().map(|(level, child)| (level.as_str(), child)).chain(wildcards)
        })
    }

    fn bytes_below(&self) -> u64 {
        self.children().map(|(level, child)| node_cost(level) + child.bytes_below()).sum()
    }

    fn edit<R>(&mut self, key: &str, bytes: &mut u64, change: impl FnOnce(&mut Option<T>) -> R) -> R {
        let (level, rest) = first_level(key);
        let (children, mut new) = (self.children.get_or_insert_default(), None);
        let child = match level {
            "+" => &mut **children.any_level.get_or_insert_default(),
            "#" => &mut **children.any_rest.get_or_insert_default(),
            _ => children.named.get_mut(level).unwrap_or_else(|| new.insert(Self::default())),
        };
        if child.is_empty() {
            *bytes += node_cost(level);
        }
        let result = match rest {
            Some(rest) => child.edit(rest, bytes, change),
            None => change(&mut child.value),
        };
        if child.is_empty() {
            *bytes -= node_cost(level);
            match level {
                "+" => children.any_level = None,
                "#" => children.any_rest = None,
                _ => _ = children.named.remove(level),
            }
        } else if let Some(new) = new {
            children.named.insert(level.into(), new);
        }
        if self.children().next().is_none() {
            self.children = None;
        }
        result
    }

    fn descend_by_topic(&self, topic: Option<&str>, wildcards: bool, visit: &mut impl FnMut(&T)) {
        let children = self.children.as_deref();
        if wildcards && let Some(value) = children.and_then(|children| children.any_rest.as_ref()?.value.as_ref()) {
            visit(value);
        }
        let Some((level, rest)) = topic.map(first_level) else {
            if let Some(value) = &self.value {
                visit(value);
            }
            return;
        };
        let Some(children) = children else { return };
        if wildcards && let Some(child) = &children.any_level {
            child.descend_by_topic(rest, true, visit);
        }
        if let Some(child) = children.named.get(level) {
            child.descend_by_topic(rest, true, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::filter;

    #[test]
    fn matching_agrees_with_the_standard() {
        let cases = [
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("+/+", "/a", true),
            ("+", "/a", false),
            ("#", "$SYS/x", false),
            ("+/x", "$SYS/x", false),
            ("$SYS/#", "$SYS/x", true),
            ("a/+", "a/$b", true),
            ("é/+", "é/a", true),
            ("a.b", "a/b", false),
        ];
        for (filter, topic, expected) in cases {
            let mut filters = TopicTree::default();
            filters.edit(filter, |value| *value = Some(()));
            let mut hits = 0;
            filters.filters_matching(topic, &mut |()| hits += 1);
            assert_eq!(hits, usize::from(expected), "{filter} against {topic}");
            // Retained messages, rights and rules go by this other implementation.
            let levels: Vec<_> = filter.split('/').map(filter::Level::of).collect();
            assert_eq!(filter::covers(&levels, topic), expected, "{topic} against {filter}");
        }
    }

    #[test]
    fn an_emptied_branch_is_dropped() {
        let mut tree = TopicTree::default();
        tree.edit("a/+/c", |value| *value = Some(1));
        assert_eq!(tree.edit("a/+/c", Option::take), Some(1));
        assert!(tree.root.is_empty() && tree.bytes() == 0);
    }
}
