//! Where a bridge puts a message.

use lanemq_core::{Address, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// This is the one address that the bridge names.
    Fixed,
    /// This is a topic within `filter`, made from the message's own. `source` is the filter that it has come by.
    Topics { filter: Name, source: Name },
}

fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            (wanted, Some(level)) if wanted == "+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

impl Target {
    /// `None` is the fixed address. A topic that fits the filter is kept. Any other gets the levels before
    /// the filter's `#`, in place of those before the source's.
    pub fn topic_for(&self, own: &str) -> Result<Option<Address>, String> {
        let Self::Topics { filter, source } = self else { return Ok(None) };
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
        topic.map(Some).map_err(|error| format!("{own:?} makes no topic: {error}"))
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
