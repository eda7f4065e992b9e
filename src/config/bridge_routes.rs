//! Reads what a bridge carries: from where to where, and in which direction.

use lanemq_client::mqtt_topic;
use lanemq_core::{Address, Name, Source, filter_intersection};

use super::Target;
use super::section::{ConfigError, Section};
use super::values::{choice, parsed, text};

pub const KEYS: [&str; 3] = ["direction", "local", "remote"];
const MAX_TOPICS: usize = 256;

/// Stands for one way between two addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub direction: Direction,
    pub local: String,
    pub remote: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Direction {
    Out(Source),
    /// The other broker's messages come by this filter, if they come by one.
    In(Option<Name>),
}

impl Route {
    pub fn source(&self) -> Option<&Source> {
        if let Direction::Out(source) = &self.direction { Some(source) } else { None }
    }
}

pub fn read(bridge: &Section, is_mqtt: bool) -> Result<Vec<Route>, ConfigError> {
    if !bridge.has("topics") {
        return Ok(vec![route(
            bridge,
            is_mqtt,
            bridge.require("direction", choice(&[("out", true), ("in", false)]))?,
        )?]);
    }
    if let Some(key) = KEYS.into_iter().find(|key| bridge.has(key)) {
        return Err(bridge.error(key, "stands beside topics: move it into an entry there"));
    }
    if !is_mqtt {
        return Err(bridge.error("topics", "needs a url with mqtt:// or mqtts://: over AMQP, give each its own bridge"));
    }
    let sections = bridge.tables("topics", &KEYS)?;
    if !(1..=MAX_TOPICS).contains(&sections.len()) {
        return Err(bridge.error("topics", format!("must have from 1 to {MAX_TOPICS} entries")));
    }
    let mut routes: Vec<Route> = Vec::new();
    for section in sections {
        let directions = [("out", &[true][..]), ("in", &[false]), ("both", &[true, false])];
        for &is_out in section.require("direction", choice(&directions))? {
            let mut route = route(&section, is_mqtt, is_out)?;
            if route.direction == Direction::In(None) {
                return Err(
                    section.error("remote", "only its topic tells which entry a message is for: name a topic filter")
                );
            }
            let overlaps = |other: &Route| match (&other.direction, &route.direction) {
                // Only its topic tells which entry a message that comes in is for.
                (Direction::In(Some(a)), Direction::In(Some(b))) => filter_intersection(a, b).is_some(),
                (a, b) => a == b,
            };
            if routes.iter().any(overlaps) {
                let key = if is_out { "local" } else { "remote" };
                return Err(section.error(key, "an earlier entry carries some of the same messages already"));
            }
            if let Target::Topics { filter, source } = &route.target {
                route.target = Target::moving(source, filter).unwrap_or(route.target);
            }
            routes.push(route);
        }
    }
    Ok(routes)
}

fn filter_of(source: Option<&Source>) -> Option<Name> {
    match source {
        Some(Source::Topic(filter) | Source::Share { filter, .. }) => Some(filter.clone()),
        _ => None,
    }
}

fn route(section: &Section, is_mqtt: bool, is_out: bool) -> Result<Route, ConfigError> {
    let local = section.require("local", text)?;
    let remote = section.require("remote", text)?;
    let local_source = section.require("local", parsed(Source::parse))?;
    // An AMQP broker has its own ways to write an address, which are left to it.
    let remote_source = if is_mqtt || remote.starts_with("topic://") {
        Some(section.require("remote", parsed(|remote| Source::parse_mqtt(&mqtt_topic(remote))))?)
    } else {
        None
    };
    for (key, address) in [("local", &local), ("remote", &remote)] {
        let is_queue =
            !address.starts_with("topic://") && !address.starts_with("$share/") && (key == "local" || !is_mqtt);
        if is_queue && address.split('/').any(|level| level == "#" || level == "+") {
            return Err(
                section.error(key, format!("this names a queue; did you mean {:?}?", format!("topic://{address}")))
            );
        }
    }
    let (source, target, target_key) = if is_out {
        (filter_of(Some(&local_source)), remote_source.as_ref(), "remote")
    } else {
        (filter_of(remote_source.as_ref()), Some(&local_source), "local")
    };
    let target = match target {
        Some(Source::Share { .. }) => {
            return Err(section.error(target_key, "a shared subscription only receives: name a topic"));
        }
        Some(Source::Topic(filter)) if Address::topic(filter).is_err() => match source.clone().unwrap_or_default() {
            source if !filter.contains('+') || source.is_empty() || source == *filter => {
                Target::Topics { filter: filter.clone(), source }
            }
            source => Target::moving(&source, filter).ok_or_else(|| {
                let remedy = "write PREFIX/#, or filters that are the same from their first wildcard on";
                section.error(target_key, format!("only the start of a topic can be replaced: {remedy}"))
            })?,
        },
        _ => Target::Fixed,
    };
    if is_out && matches!(local_source, Source::Share { .. }) {
        return Err(section.error("local", "a share would end while the link is down: name a queue, or topic://FILTER"));
    }
    Ok(Route {
        direction: if is_out { Direction::Out(local_source) } else { Direction::In(source) },
        local,
        remote,
        target,
    })
}
