//! Reads `[[queues]]`, `[queue_defaults]` and `[subscriptions]`.

use std::collections::HashSet;

use lanemq_core::{
    Address, Affinity, AutoGroup, DeadLetter, DeclaredQueue, Glob, GroupInFlight, Name, OnDeadLetter, QueueOverrides,
    QueuePattern, QueueSettings, Settings, Source, TEMPORARY_PREFIX, WhenFull, names_subscription,
};

use super::document::Value;
use super::section::{ConfigError, Section};
use super::topics::topic_filter;
use super::values::{choice, duration, duration_or_never, flag, list, number, parsed, short_name, size, timeout};

const SETTINGS: [&str; 27] = [
    "affinity",
    "auto_group",
    "require_group",
    "group_in_flight",
    "group_idle",
    "stamp_groups",
    "max_wait",
    "ack_timeout",
    "max_deliveries",
    "retry_delay",
    "retry_max_delay",
    "dead_letter",
    "on_dead_letter",
    "dead_letter_expired",
    "ttl",
    "dedup_window",
    "last_value",
    "durable",
    "max_messages",
    "max_bytes",
    "when_full",
    "max_length",
    "max_length_bytes",
    "max_priority",
    "single_active_consumer",
    "dead_letter_exchange",
    "dead_letter_routing_key",
];
/// Nothing is dead-lettered out of a dead-letter queue.
const NOT_FOR_DEAD_LETTERS: [&str; 4] = ["max_deliveries", "dead_letter", "on_dead_letter", "dead_letter_expired"];
const WHEN_FULL: [(&str, WhenFull); 3] =
    [("block", WhenFull::Block), ("reject", WhenFull::Reject), ("drop-oldest", WhenFull::DropOldest)];
const MAX_MESSAGES: u64 = u32::MAX as u64;

pub fn read(top: &Section, settings: &mut Settings) -> Result<(), ConfigError> {
    settings.read_declaration = read_declaration;
    settings.queue_defaults = overrides(&top.table("queue_defaults", &SETTINGS)?)?.applied_to(QueueSettings::default());
    read_entries(
        &top.tables_in(&settings.namespace, "queues", &[&["name", "topics"][..], &SETTINGS].concat())?,
        settings,
    )?;

    let section = top.table("subscriptions", &["max_messages", "max_bytes", "when_full", "session_expiry"])?;
    section.set("max_messages", &mut settings.subscriptions.max_messages, number(1..=MAX_MESSAGES))?;
    section.set("max_bytes", &mut settings.subscriptions.max_bytes, size(1..=1 << 60))?;
    section.set("when_full", &mut settings.subscriptions.when_full, choice(&WHEN_FULL[1..]))?;
    section.set("session_expiry", &mut settings.session_expiry, duration_or_never)
}

fn read_entries(sections: &[Section], settings: &mut Settings) -> Result<(), ConfigError> {
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    let mut patterns = Vec::new();
    for section in sections {
        let name = section.require("name", parsed(entry_name))?;
        if !seen.insert(name.clone()) {
            return Err(section.error("name", format!("{name:?} is declared twice: merge the two entries")));
        }
        names.push(name.clone());
        let topics = section.get("topics", list(parsed(topic_filter)))?.unwrap_or_default();
        let overrides = overrides(section)?;
        if !topics.is_empty() && names_subscription(&name) {
            return Err(section.error("topics", "a subscription's filter is its subscriber's choice: remove this key"));
        }
        if !name.contains('*') {
            settings.queues.push(DeclaredQueue { name, topics, overrides });
        } else if topics.is_empty() {
            patterns.push((name.replace('*', "").len(), QueuePattern { names: Glob::plain(&name), overrides }));
        } else {
            return Err(
                section.error("topics", "a name with * only gives settings: declare each queue that has topics")
            );
        }
    }
    // The pattern that spells out more wins.
    patterns.sort_by_key(|(spelled_out, _)| *spelled_out);
    settings.queue_patterns = patterns.into_iter().map(|(_, pattern)| pattern).collect();

    // Only now is it known which queues take dead letters.
    let named: HashSet<_> = settings.dead_letter_queues().collect();
    for (section, name) in sections.iter().zip(names) {
        let key = NOT_FOR_DEAD_LETTERS.into_iter().find(|key| section.has(key));
        if let Some(key) =
            key.filter(|_| !names_subscription(&name) && (name.ends_with(".dlq") || named.contains(&name)))
        {
            let cause = "is a dead-letter queue, and nothing is dead-lettered out of one: remove this key";
            return Err(section.error(key, format!("{name:?} {cause}")));
        }
    }
    Ok(())
}

/// Reads what the API is told about a queue: a `[[queues]]` entry without its name, as JSON.
fn read_declaration(json: &str) -> Result<(Vec<Name>, QueueOverrides), String> {
    let document = super::document::from_json(serde_json::from_str(json).map_err(|error| error.to_string())?);
    let read = || {
        let section = Section::new(String::new(), Some(&document), &[&["topics"][..], &SETTINGS].concat())?;
        let overrides = QueueOverrides { json: json.into(), ..overrides(&section)? };
        Ok((section.get("topics", list(parsed(topic_filter)))?.unwrap_or_default(), overrides))
    };
    read().map_err(|error: ConfigError| format!("{}: {}", error.key, error.message))
}

fn entry_name(text: &str) -> Result<Name, String> {
    if text.starts_with("$share/") {
        // A pattern need not be a whole share, as in `$share/*`.
        let error = if text.contains('*') { Address::queue(text).err() } else { Source::parse(text).err() };
        return match error {
            Some(error) => Err(error.to_string()),
            None => Ok(text.into()),
        };
    }
    match Address::parse(text).map_err(|error| error.to_string())? {
        Address::Queue(name) if !name.starts_with(TEMPORARY_PREFIX) || name.contains('*') => Ok(name),
        _ => Err("this is a topic or a temporary queue: name an ordinary queue".into()),
    }
}

fn dead_letter(text: &str) -> Result<DeadLetter, String> {
    match Address::parse(text).map_err(|error| error.to_string())? {
        Address::Queue(name) if !name.starts_with(TEMPORARY_PREFIX) && !names_subscription(&name) => {
            Ok(DeadLetter::Queue(name))
        }
        _ => Err("this is a topic, a subscription or a temporary queue: name an ordinary queue".into()),
    }
}

fn group_in_flight(value: &Value) -> Result<GroupInFlight, String> {
    let by_name = choice(&[("auto", GroupInFlight::Auto), ("credit", GroupInFlight::Credit)]);
    let read = by_name(value).or_else(|_| number(1..=u32::MAX)(value).map(GroupInFlight::AtMost));
    read.map_err(|message| format!("{message}; or \"auto\" or \"credit\""))
}

fn max_deliveries(value: &Value) -> Result<u32, String> {
    let read = choice(&[("unlimited", u32::MAX)])(value).or_else(|_| number(1..=u32::MAX)(value));
    read.map_err(|message| format!("{message}; or \"unlimited\""))
}

fn overrides(section: &Section) -> Result<QueueOverrides, ConfigError> {
    if section.has("dead_letter") && section.has("dead_letter_exchange") {
        return Err(section.error("dead_letter", "stands beside dead_letter_exchange: keep one of the two"));
    }
    if section.has("dead_letter_routing_key") && !section.has("dead_letter_exchange") {
        return Err(section.error("dead_letter_routing_key", "needs dead_letter_exchange: add it"));
    }
    let affinities = [("sticky", Affinity::Sticky), ("balanced", Affinity::Balanced)];

    let on_dead_letter = [("continue", OnDeadLetter::Continue), ("park", OnDeadLetter::Park)];
    Ok(QueueOverrides {
        json: Name::default(),
        affinity: section.get("affinity", choice(&affinities))?,
        auto_group: section.get("auto_group", choice(&AutoGroup::NAMED))?,
        require_group: section.get("require_group", flag)?,
        group_in_flight: section.get("group_in_flight", group_in_flight)?,
        group_idle: section.get("group_idle", duration_or_never)?,
        stamp_groups: section.get("stamp_groups", flag)?,
        max_wait: section.get("max_wait", timeout)?,
        ack_timeout: section.get("ack_timeout", timeout)?,
        max_deliveries: section.get("max_deliveries", max_deliveries)?,
        retry_delay: section.get("retry_delay", duration)?,
        retry_max_delay: section.get("retry_max_delay", duration)?,
        dead_letter: section.get("dead_letter", parsed(dead_letter))?,
        on_dead_letter: section.get("on_dead_letter", choice(&on_dead_letter))?,
        dead_letter_expired: section.get("dead_letter_expired", flag)?,
        ttl: section.get("ttl", timeout)?,
        dedup_window: section.get("dedup_window", duration)?,
        last_value: section.get("last_value", flag)?,
        durable: section.get("durable", flag)?,
        max_messages: section.get("max_messages", number(1..=MAX_MESSAGES))?,
        max_bytes: section.get("max_bytes", size(1..=1 << 60))?,
        when_full: section.get("when_full", choice(&WHEN_FULL))?,
        max_length: section.get("max_length", number(0..=MAX_MESSAGES))?,
        max_length_bytes: section.get("max_length_bytes", size(0..=1 << 60))?,
        max_priority: section.get("max_priority", number(0..=9))?,
        single_active_consumer: section.get("single_active_consumer", flag)?,
        dead_letter_exchange: section.get("dead_letter_exchange", short_name)?,
        dead_letter_routing_key: section.get("dead_letter_routing_key", short_name)?,
    })
}
