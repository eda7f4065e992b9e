//! Reads `[[topics]]`.

use lanemq_core::{Name, Priority, RuleError, Source, TopicRule};

use super::section::{ConfigError, Section};
use super::values::{flag, number, parsed, text, timeout};

pub fn read(top: &Section) -> Result<Vec<TopicRule>, ConfigError> {
    top.tables("topics", &["match", "group", "priority", "ttl", "durable"])?.iter().map(rule).collect()
}

pub fn topic_filter(text: &str) -> Result<Name, String> {
    match Source::parse_mqtt(text.strip_prefix("topic://").unwrap_or(text)).map_err(|error| error.to_string())? {
        Source::Topic(filter) => Ok(filter),
        _ => Err("this is a queue or a shared subscription: give a topic filter".into()),
    }
}

fn rule(section: &Section) -> Result<TopicRule, ConfigError> {
    let pattern = section.require("match", parsed(topic_filter))?;
    let group = section.get("group", text)?;
    let mut rule = TopicRule::new(&pattern, group.as_deref()).map_err(|error| {
        section
            .error(if matches!(error, RuleError::Unknown(_) | RuleError::Unclosed) { "group" } else { "match" }, error)
    })?;
    rule.priority = section.get("priority", number(0..=9))?.map(Priority::new);
    rule.ttl = section.get("ttl", timeout)?;
    rule.durable = section.get("durable", flag)?.unwrap_or(false);
    Ok(rule)
}
