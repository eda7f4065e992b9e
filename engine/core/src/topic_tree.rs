//! A tree keyed by topic levels. It holds either filters, to be matched by a topic, or topics, to
//! be matched by a filter. Matching costs the same however many other keys there are.

use hashbrown::HashMap;

use crate::Name;

pub(crate) struct TopicTree<T> {
    value: Option<T>,
    /// The `+` and `#` children are fields, which saves two lookups on each level of each publish.
    any_level: Option<Box<Self>>,
    any_rest: Option<Box<Self>>,
    /// Boxed, because even a map of one has room for four.
    children: HashMap<Name, Box<Self>>,
}

impl<T> Default for TopicTree<T> {
    fn default() -> Self {
        Self { value: None, any_level: None, any_rest: None, children: HashMap::default() }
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
        let (level, rest) = first_level(key);
        let child = match level {
            "+" => &mut **self.any_level.get_or_insert_default(),
            "#" => &mut **self.any_rest.get_or_insert_default(),
            _ => &mut **self.children.entry_ref(level).or_default(),
        };
        let result = match rest {
            Some(rest) => child.edit(rest, change),
            None => change(&mut child.value),
        };
        if child.value.is_none() && child.children.is_empty() && child.any_level.is_none() && child.any_rest.is_none() {
            match level {
                "+" => self.any_level = None,
                "#" => self.any_rest = None,
                _ => drop(self.children.remove(level)),
            }
        }
        result
    }

    /// Visits the values of all filters that match `topic`.
    pub fn filters_matching(&self, topic: &str, visit: &mut impl FnMut(&T)) {
        // A leading wildcard does not reach topics that start with `$`.
        self.descend_by_topic(Some(topic), !topic.starts_with('$'), visit);
    }

    fn descend_by_topic(&self, topic: Option<&str>, wildcards: bool, visit: &mut impl FnMut(&T)) {
        if wildcards && let Some(value) = self.any_rest.as_ref().and_then(|node| node.value.as_ref()) {
            visit(value);
        }
        let Some((level, rest)) = topic.map(first_level) else {
            return self.value.iter().for_each(visit);
        };
        if wildcards && let Some(child) = &self.any_level {
            child.descend_by_topic(rest, true, visit);
        }
        if let Some(child) = self.children.get(level) {
            child.descend_by_topic(rest, true, visit);
        }
    }

    /// Visits the values of topics from a place on, until `visit` declines one, and gives its place.
    pub fn walk(&self, from: &[usize], visit: &mut impl FnMut(&T) -> bool) -> Option<Vec<usize>> {
        if from.is_empty() && self.value.as_ref().is_some_and(|value| !visit(value)) {
            return Some(Vec::new());
        }
        let (&first, rest) = from.split_first().unwrap_or((&0, &[]));
        self.children.values().enumerate().skip(first).find_map(|(index, child)| {
            let below = child.walk(if index == first { rest } else { &[] }, visit)?;
            Some([vec![index], below].concat())
        })
    }

    /// Visits the values of all topics that `filter` matches, in no particular order.
    pub fn topics_matching(&self, filter: &str, visit: &mut impl FnMut(&T)) {
        self.descend_by_filter(Some(filter), true, visit);
    }

    fn descend_by_filter(&self, filter: Option<&str>, is_root: bool, visit: &mut impl FnMut(&T)) {
        let Some((level, rest)) = filter.map(first_level) else {
            return self.value.iter().for_each(visit);
        };
        let rest = match level {
            "+" => rest,
            "#" => {
                self.value.iter().for_each(&mut *visit);
                filter
            }
            _ => {
                return self
                    .children
                    .get(level)
                    .into_iter()
                    .for_each(|child| child.descend_by_filter(rest, false, visit));
            }
        };
        for (_, child) in self.children.iter().filter(|(name, _)| !(is_root && name.starts_with('$'))) {
            child.descend_by_filter(rest, false, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_directions_agree_with_the_standard() {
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
            let (mut filters, mut topics) = (TopicTree::default(), TopicTree::default());
            filters.edit(filter, |value| *value = Some(()));
            topics.edit(topic, |value| *value = Some(()));
            let mut hits = 0;
            filters.filters_matching(topic, &mut |()| hits += 1);
            topics.topics_matching(filter, &mut |()| hits += 1);
            assert_eq!(hits, 2 * usize::from(expected), "{filter} against {topic}");
        }
    }

    #[test]
    fn an_emptied_branch_is_dropped() {
        let mut tree = TopicTree::default();
        tree.edit("a/+/c", |value| *value = Some(1));
        assert_eq!(tree.edit("a/+/c", Option::take), Some(1));
        assert!(tree.children.is_empty());
    }
}
