//! Reads `[[topics]]`.

use lanemq_core::{Name, Priority, RuleError, Source, Spelling, TopicRule};

use super::section::{ConfigError, Section};
use super::values::{flag, number, parsed, text, timeout};

pub fn read(top: &Section, namespace: &str) -> Result<Vec<TopicRule>, ConfigError> {
    let mut rules = Vec::new();
    for section in top.tables_in(namespace, "topics", &["match", "group", "priority", "ttl", "durable"])? {
        let written = section.require("match", parsed(topic_filter))?;
        // As one level, `prices.{stock}` would be no pattern.
        let meanings = Spelling::meanings_of(&written).into_iter().take(if written.contains('{') { 1 } else { 2 });
        for pattern in meanings {
            rules.push(rule(&section, &pattern)?);
        }
    }
    Ok(rules)
}

pub fn topic_filter(text: &str) -> Result<Name, String> {
    match Source::parse_mqtt(text.strip_prefix("topic://").unwrap_or(text)).map_err(|error| error.to_string())? {
        Source::Topic(filter) => Spelling::check_filter(&filter).map(|()| filter).map_err(|error| error.to_string()),
        _ => Err("this is a queue or a shared subscription: give a topic filter".into()),
    }
}

fn rule(section: &Section, pattern: &str) -> Result<TopicRule, ConfigError> {
    let group = section.get("group", text)?;
    let mut rule = TopicRule::new(pattern, group.as_deref()).map_err(|error| {
        section
            .error(if matches!(error, RuleError::Unknown(_) | RuleError::Unclosed) { "group" } else { "match" }, error)
    })?;
    rule.priority = section.get("priority", number(0..=9))?.map(Priority::new);
    rule.ttl = section.get("ttl", timeout)?;
    rule.durable = section.get("durable", flag)?.unwrap_or(false);
    Ok(rule)
}
