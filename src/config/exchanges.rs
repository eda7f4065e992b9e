//! Reads `[[exchanges]]` and `[[bindings]]`.

use std::collections::HashMap;

use lanemq_core::{BUILT_IN_EXCHANGES, BindTarget, Binding, ExchangeKind, ExchangeTerms, Name, Property, Settings};

use super::document::Value;
use super::section::{ConfigError, Section};
use super::values::{Read, choice, flag, short_name, text};

pub fn read(top: &Section, settings: &mut Settings) -> Result<(), ConfigError> {
    let mut kinds: HashMap<_, _> = BUILT_IN_EXCHANGES.map(|(name, kind)| (Name::new(name), kind)).into();
    let sections = top.tables_in(&settings.namespace, "exchanges", &["name", "type", "internal", "alternate"])?;
    for section in &sections {
        let name = Name::from(section.require("name", text)?);
        let terms = ExchangeTerms {
            kind: section
                .get("type", choice(&ExchangeKind::ALL.map(|kind| (kind.as_str(), kind))))?
                .unwrap_or_default(),
            durable: true,
            auto_delete: false,
            internal: section.get("internal", flag)?.unwrap_or(false),
            alternate: section.get("alternate", short_name)?,
        };
        terms.check(&name).map_err(|refusal| section.error("name", refusal))?;
        if kinds.insert(name.clone(), terms.kind).is_some() {
            return Err(section.error("name", format!("{name:?} is declared twice: merge the two entries")));
        }
        settings.exchanges.push((name, terms));
    }
    for section in
        top.tables_in(&settings.namespace, "bindings", &["exchange", "queue", "to_exchange", "key", "arguments"])?
    {
        settings.bindings.push(binding(&section, &kinds, settings)?);
    }
    Ok(())
}

fn binding(
    section: &Section,
    kinds: &HashMap<Name, ExchangeKind>,
    settings: &Settings,
) -> Result<Binding, ConfigError> {
    let exchange = |value: &Value| {
        let name = Name::from(text(value)?);
        let kind =
            kinds.get(&name).ok_or_else(|| format!("there is no exchange {name:?}: declare it under [[exchanges]]"))?;
        Ok((name, *kind))
    };
    let queue = |value: &Value| match Name::from(text(value)?) {
        name if settings.queues.iter().any(|queue| queue.name == name) => Ok(name),
        name => Err(format!("there is no queue {name:?}: declare it under [[queues]]")),
    };
    let (source, kind) = section.require("exchange", exchange)?;
    let destination = match (section.get("queue", queue)?, section.get("to_exchange", exchange)?) {
        (Some(queue), None) => BindTarget::Queue(queue),
        (None, Some((exchange, _))) => BindTarget::Exchange(exchange),
        _ => return Err(section.error("queue", "a binding has either this key or to_exchange")),
    };
    let key = section.get("key", short_name)?.unwrap_or_default();
    let binding =
        Binding { source, destination, key, arguments: section.get("arguments", arguments)?.unwrap_or_default() };
    let key_at_fault = if section.has("arguments") { "arguments" } else { "to_exchange" };
    binding.check(kind).map_err(|refusal| section.error(key_at_fault, refusal))?;
    Ok(binding)
}

fn arguments(value: &Value) -> Read<Vec<(Name, Property)>> {
    let Value::Table(entries) = value else {
        return Err("must be a table, such as { x-match = \"any\", region = \"eu\" }".into());
    };
    let property = |value: &Value| match value {
        Value::Text(text) | Value::Untyped(text) => Some(Property::Text(text.into())),
        Value::Integer(number) => i64::try_from(*number).ok().map(Property::Integer),
        Value::Bool(value) => Some(Property::Bool(*value)),
        _ => None,
    };
    let read = entries.iter().map(|(name, node)| match property(&node.value) {
        Some(value) => Ok((name.into(), value)),
        None => Err(format!("{name:?} must be text, a whole number, true or false")),
    });
    read.collect()
}
