//! Where a bridge puts a message.

use lanemq_core::{Address, Name, filter_intersection};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// This is the one address that the bridge names.
    Fixed,
    /// This is a topic within `filter`, made from the message's own. `source` is the filter that it has come by.
    Topics { filter: Name, source: Name },
    /// This is the message's own topic, with the start `from` replaced by `to`.
    Moved { from: Name, to: Name },
}

/// Unlike a subscription, a wildcard here also fits a topic that starts with `$`.
fn matches(filter: &str, topic: &str) -> bool {
    filter_intersection(&format!("/{filter}"), &format!("/{topic}")).is_some()
}

impl Target {
    /// Returns `None` unless the two filters are the same from their first wildcard on.
    pub fn moving(source: &str, filter: &str) -> Option<Self> {
        let split = |filter| str::find(filter, ['+', '#']).map(|at| str::split_at(filter, at));
        let ((from, rest), (to, other_rest)) = split(source).zip(split(filter))?;
        (rest == other_rest).then(|| Self::Moved { from: from.into(), to: to.into() })
    }

    /// `None` is the fixed address. A topic that fits the filter is kept. Any other gets the levels before
    /// the filter's `#`, in place of those before the source's.
    pub fn topic_for(&self, own: &str) -> Result<Option<Address>, String> {
        let no_topic = |error| format!("{own:?} makes no topic: {error}");
        let (filter, source) = match self {
            Self::Fixed => return Ok(None),
            Self::Topics { filter, source } => (filter, source),
            Self::Moved { from, to } => {
                // `a/#` also matches `a` itself.
                let moved = own.strip_prefix(from.as_str()).map(|rest| format!("{to}{rest}"));
                let parent = to.strip_suffix('/').unwrap_or(own);
                return Address::topic(moved.as_deref().unwrap_or(parent)).map(Some).map_err(no_topic);
            }
        };
        let rest = source.strip_suffix('#').and_then(|levels| own.strip_prefix(levels)).unwrap_or(own);
        let is_parent = source.strip_suffix("/#") == Some(own);
        let topic = match filter.strip_suffix('#') {
            _ if matches(filter, own) => Address::topic(own),
            Some(levels) if !levels.contains('+') && is_parent => {
                Address::topic(levels.strip_suffix('/').unwrap_or(own))
            }
            Some(levels) if !levels.contains('+') => Address::topic(&format!("{levels}{rest}")),
            _ => return Err(format!("its topic {own:?} does not fit {filter:?}")),
        };
        topic.map(Some).map_err(no_topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_kept_if_it_fits_and_else_moved_under_the_filter() {
        for (source, filter, own, expected) in [
            ("d/#", "d/#", "d/1/t", Some("d/1/t")),
            ("d/#", "#", "d/1", Some("d/1")),
            ("d/#", "site/7/d/#", "d/1", Some("site/7/d/1")),
            ("d/#", "site/7/#", "d", Some("site/7")),
            ("", "site/7/#", "d/1", Some("site/7/d/1")),
            ("d/+/t", "d/+/t", "d/1/t", Some("d/1/t")),
            ("#", "d/+/t", "e/1", None),
        ] {
            let topic = Target::Topics { filter: filter.into(), source: source.into() }.topic_for(own);
            assert_eq!(topic.ok().flatten(), expected.map(|topic| Address::Topic(topic.into())));
        }
    }
}
