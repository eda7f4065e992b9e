//! `[[topics]]`, `[[queues]]`, `[queue_defaults]` and `[subscriptions]`.

use std::collections::HashSet;

use lanemq_core::{
    Address, Affinity, AutoGroup, DeadLetter, DeclaredQueue, Name, OnDeadLetter, Priority, QueueSettings, RuleError,
    Settings, Source, TEMPORARY_PREFIX, TopicRule, WhenFull,
};

use super::section::{Problem, Section};
use super::values::{choice, flag, list, number, parsed, size, text, timeout, wait, wait_or_never};

const SETTINGS: [&str; 20] = [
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
    "max_messages",
    "max_bytes",
    "when_full",
];
/// Nothing is dead-lettered out of a dead-letter queue.
const NOT_FOR_DEAD_LETTERS: [&str; 4] = ["max_deliveries", "dead_letter", "on_dead_letter", "dead_letter_expired"];
const WHEN_FULL: [(&str, WhenFull); 3] =
    [("block", WhenFull::Block), ("reject", WhenFull::Reject), ("drop-oldest", WhenFull::DropOldest)];
const MOST_MESSAGES: u64 = u32::MAX as u64;

pub fn read(top: &Section, settings: &mut Settings) -> Result<(), Problem> {
    settings.read_declaration = read_declaration;
    settings.rules =
        top.tables("topics", &["match", "group", "priority", "ttl"])?.iter().map(rule).collect::<Result<_, _>>()?;
    read_settings(&top.table("queue_defaults", &SETTINGS)?, &mut settings.queue_defaults)?;

    let sections = top.tables("queues", &[&["name", "topics"][..], &SETTINGS].concat())?;
    let mut names = HashSet::new();
    for section in &sections {
        let name = section.need("name", parsed(queue_name))?;
        if !names.insert(name.clone()) {
            return Err(section.problem("name", format!("{name:?} is declared twice: merge the two entries")));
        }
        let topics = section.get("topics", list(parsed(topic_filter)))?.unwrap_or_default();
        let mut queue = DeclaredQueue { name, topics, settings: settings.queue_defaults.clone() };
        read_settings(section, &mut queue.settings)?;
        settings.queues.push(queue);
    }
    // Only now is it known which queues take dead letters, and so inherit less.
    let takes_dead_letters: Vec<_> =
        settings.queues.iter().map(|queue| settings.is_dead_letter_queue(&queue.name)).collect();
    for ((section, queue), _) in
        sections.iter().zip(&mut settings.queues).zip(takes_dead_letters).filter(|(_, takes)| *takes)
    {
        if let Some(key) = NOT_FOR_DEAD_LETTERS.into_iter().find(|key| section.has(key)) {
            return Err(section.problem(
                key,
                format!(
                    "{:?} is a dead-letter queue, and nothing is dead-lettered out of one: remove this key",
                    queue.name
                ),
            ));
        }
        queue.settings = settings.queue_defaults.for_dead_letters();
        read_settings(section, &mut queue.settings)?;
    }

    let section = top.table("subscriptions", &["max_messages", "max_bytes", "when_full", "session_expiry"])?;
    section.set("max_messages", &mut settings.subscriptions.max_messages, number(1..=MOST_MESSAGES))?;
    section.set("max_bytes", &mut settings.subscriptions.max_bytes, size(1..=1 << 60))?;
    section.set("when_full", &mut settings.subscriptions.when_full, choice(&WHEN_FULL[1..]))?;
    section.set("session_expiry", &mut settings.session_expiry, wait_or_never)
}

/// What the API is told about a queue: a `[[queues]]` entry without its name, as JSON.
fn read_declaration(json: &str, mut settings: QueueSettings) -> Result<(Vec<Name>, QueueSettings), String> {
    let document = super::document::from_json(serde_json::from_str(json).map_err(|error| error.to_string())?);
    let topics =
        Section::new(String::new(), Some(&document), &[&["topics"][..], &SETTINGS].concat()).and_then(|section| {
            read_settings(&section, &mut settings)?;
            section.get("topics", list(parsed(topic_filter)))
        });
    Ok((topics.map_err(|problem| format!("{}: {}", problem.key, problem.message))?.unwrap_or_default(), settings))
}

fn queue_name(text: &str) -> Result<Name, String> {
    match Address::parse(text).map_err(|error| error.to_string())? {
        Address::Queue(name) if !name.starts_with(TEMPORARY_PREFIX) => Ok(name),
        _ => Err("this is a topic or a temporary queue: name an ordinary queue".into()),
    }
}

fn topic_filter(text: &str) -> Result<Name, String> {
    match Source::parse_mqtt(text.strip_prefix("topic://").unwrap_or(text)).map_err(|error| error.to_string())? {
        Source::Topic(filter) => Ok(filter),
        _ => Err("this is a queue or a shared subscription: give a topic filter".into()),
    }
}

fn rule(section: &Section) -> Result<TopicRule, Problem> {
    let (pattern, group) = (section.need("match", parsed(topic_filter))?, section.get("group", text)?);
    let mut rule = TopicRule::new(&pattern, group.as_deref()).map_err(|error| {
        section.problem(
            if matches!(error, RuleError::Unknown(_) | RuleError::Unclosed) { "group" } else { "match" },
            error,
        )
    })?;
    rule.priority = section.get("priority", number(0..=9))?.map(Priority::new);
    rule.ttl = section.get("ttl", timeout)?;
    Ok(rule)
}

fn read_settings(section: &Section, queue: &mut QueueSettings) -> Result<(), Problem> {
    let auto_groups = [("none", AutoGroup::None), ("producer", AutoGroup::Producer), ("queue", AutoGroup::Queue)];
    section.set(
        "affinity",
        &mut queue.affinity,
        choice(&[("sticky", Affinity::Sticky), ("balanced", Affinity::Balanced)]),
    )?;
    section.set("auto_group", &mut queue.auto_group, choice(&auto_groups))?;
    section.set("require_group", &mut queue.require_group, flag)?;
    section.set("group_in_flight", &mut queue.group_in_flight, number(1..=u32::MAX))?;
    section.set("group_idle", &mut queue.group_idle, wait_or_never)?;
    section.set("stamp_groups", &mut queue.stamp_groups, flag)?;
    section.set("max_wait", &mut queue.max_wait, timeout)?;
    section.set("ack_timeout", &mut queue.ack_timeout, timeout)?;
    section.set("max_deliveries", &mut queue.max_deliveries, number(1..=u32::MAX))?;
    section.set("retry_delay", &mut queue.retry_delay, wait)?;
    section.set("retry_max_delay", &mut queue.retry_max_delay, wait)?;
    section.set("dead_letter", &mut queue.dead_letter, parsed(|name| queue_name(name).map(DeadLetter::Queue)))?;
    section.set(
        "on_dead_letter",
        &mut queue.on_dead_letter,
        choice(&[("continue", OnDeadLetter::Continue), ("park", OnDeadLetter::Park)]),
    )?;
    section.set("dead_letter_expired", &mut queue.dead_letter_expired, flag)?;
    section.set("ttl", &mut queue.ttl, timeout)?;
    section.set("dedup_window", &mut queue.dedup_window, wait)?;
    section.set("last_value", &mut queue.last_value, flag)?;
    section.set("max_messages", &mut queue.max_messages, number(1..=MOST_MESSAGES))?;
    section.set("max_bytes", &mut queue.max_bytes, size(1..=1 << 60))?;
    section.set("when_full", &mut queue.when_full, choice(&WHEN_FULL))
}
