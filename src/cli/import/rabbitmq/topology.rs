//! Converts RabbitMQ's queues, exchanges and bindings.

use std::collections::{HashMap, HashSet};

use lanemq_core::{
    Address, BUILT_IN_EXCHANGES, BindTarget, ExchangeKind, ExchangeTerms, Name, Overflow, Property, QueueArguments,
    Span, TEMPORARY_PREFIX, names_subscription,
};
use lanemq_runtime::json::read_property;
use serde_json::{Value, json};

use super::definitions::{Arguments, Binding, Definitions, Host, Node};
use super::{Output, Policies};

const LEFT_TO_CLIENTS: &str = "its clients have to declare it";
/// A quorum queue has this delivery limit unless it is given another.
const QUORUM_DELIVERY_LIMIT: u32 = 20;

pub fn convert(definitions: &Definitions, host: Host, policies: &Policies, output: &mut Output) {
    let mut queues = HashSet::new();
    for queue in host.own(&definitions.queues) {
        match queue_keys(queue, policies, output) {
            Ok(keys) if queues.insert(queue.name.as_str()) => output.add("queues", &keys),
            Ok(_) => {}
            Err(why) => output.leave_out(format_args!("queue {:?}", queue.name), why),
        }
    }
    let mut exchanges = HashMap::from(BUILT_IN_EXCHANGES);
    for exchange in host.own(&definitions.exchanges) {
        match exchange_terms(exchange, policies, output) {
            _ if exchange.name.is_empty() || exchanges.contains_key(exchange.name.as_str()) => {}
            Ok(ExchangeTerms { kind, internal, alternate, .. }) => {
                exchanges.insert(&exchange.name, kind);
                let keys = json!({ "name": exchange.name, "type": kind.as_str(), "internal": internal.then_some(true), "alternate": alternate });
                output.add("exchanges", &keys);
            }
            Err(why) => output.leave_out(format_args!("exchange {:?}", exchange.name), why),
        }
    }
    for binding in host.own(&definitions.bindings).filter(|binding| !binding.source.is_empty()) {
        match binding_keys(binding, &queues, &exchanges) {
            Ok(keys) => output.add("bindings", &keys),
            Err(why) => output.leave_out(
                format_args!(
                    "binding {:?} from {:?} to {:?}",
                    binding.routing_key, binding.source, binding.destination
                ),
                why,
            ),
        }
    }
}

fn check_lasts(node: &Node) -> Result<(), String> {
    if node.durable == Some(false) || node.auto_delete == Some(true) {
        return Err(format!("it is transient or auto-delete, so {LEFT_TO_CLIENTS}"));
    }
    Ok(())
}

/// An argument that lanemq does not have is listed, and the others are kept.
fn usable_arguments(queue: &Node, given: Arguments, output: &mut Output) -> Result<QueueArguments, String> {
    let mut usable = Vec::new();
    for argument in given {
        match read_property(argument)
            .and_then(|one| lanemq_amqp091::queue_arguments(std::slice::from_ref(&one)).map(|_| one))
        {
            Ok(one) => usable.push(one),
            Err(why) => output.leave_out(format_args!("an argument or policy key of queue {:?}", queue.name), why),
        }
    }
    lanemq_amqp091::queue_arguments(&usable)
}

fn queue_keys(queue: &Node, policies: &Policies, output: &mut Output) -> Result<Value, String> {
    check_lasts(queue)?;
    let name = &queue.name;
    if name.contains('*')
        || name.starts_with(TEMPORARY_PREFIX)
        || names_subscription(name)
        || Address::queue(name).is_err()
    {
        return Err("a [[queues]] entry cannot have this name".into());
    }
    let kind =
        queue.arguments.get("x-queue-type").and_then(Value::as_str).or(queue.r#type.as_deref()).unwrap_or("classic");
    if kind == "stream" {
        return Err("lanemq does not have streams".into());
    }
    let policy = policies.definition_for(name, &["queues", &format!("{kind}_queues")]).into_iter();
    let policy = policy.filter(|(key, _)| key != "alternate-exchange").map(|(key, value)| (format!("x-{key}"), value));
    let mut merged = queue.arguments.clone();
    for (key, value) in policy {
        // Of two limits the lower one holds. Otherwise the argument wins.
        let own = merged.entry(key).or_insert_with(|| value.clone());
        if value.as_u64().zip(own.as_u64()).is_some_and(|(policy, own)| policy < own) {
            *own = value;
        }
    }
    let given = usable_arguments(queue, merged, output)?;
    if given.expires.is_some()
        || given.message_ttl == Some(Span::ZERO)
        || given.overflow == Some(Overflow::RejectPublishDlx)
    {
        return Err(format!("it has x-expires, an x-message-ttl of 0 or reject-publish-dlx, so {LEFT_TO_CLIENTS}"));
    }
    let max_deliveries = match given.delivery_limit.or((kind == "quorum").then_some(QUORUM_DELIVERY_LIMIT)) {
        _ if name.ends_with(".dlq") => Value::Null,
        None | Some(u32::MAX) => "unlimited".into(),
        Some(limit) => (limit + 1).into(),
    };
    let has_length = given.max_length.or(given.max_length_bytes).is_some();
    Ok(json!({
        "name": Address::Queue(name.into()).to_string(),
        "max_deliveries": max_deliveries,
        "retry_delay": "0s",
        "durable": (kind == "quorum").then_some(true),
        "max_priority": given.max_priority.unwrap_or(0).min(9),
        "max_wait": given.max_priority.map(|_| "never"),
        "ttl": given.message_ttl.map(|ttl| format!("{}ms", ttl.0)),
        "max_length": given.max_length.map(|max| max.min(u32::MAX.into())),
        "max_length_bytes": given.max_length_bytes.map(|max| max.min(1 << 60)),
        "when_full": if given.overflow == Some(Overflow::RejectPublish) { Some("reject") } else { has_length.then_some("drop-oldest") },
        "single_active_consumer": given.single_active_consumer,
        "dead_letter_routing_key": given.dead_letter_routing_key.filter(|_| given.dead_letter_exchange.is_some()),
        "dead_letter_exchange": given.dead_letter_exchange,
        "auto_group": given.auto_group.map(|by| by.as_str()),
    }))
}

fn exchange_terms(exchange: &Node, policies: &Policies, output: &mut Output) -> Result<ExchangeTerms, String> {
    check_lasts(exchange)?;
    let kind = exchange.r#type.as_deref().unwrap_or("direct");
    let kind = ExchangeKind::parse(kind).ok_or_else(|| format!("lanemq does not have the type {kind:?}"))?;
    let policy = policies.definition_for(&exchange.name, &["exchanges"]);
    let alternate = [&exchange.arguments, &policy]
        .into_iter()
        .find_map(|given| given.get("alternate-exchange")?.as_str().map(Name::new));
    let terms =
        ExchangeTerms { kind, durable: true, auto_delete: false, internal: exchange.internal == Some(true), alternate };
    terms.check(&exchange.name).map_err(|refusal| refusal.to_string())?;
    for name in exchange.arguments.keys().filter(|name| *name != "alternate-exchange") {
        output.leave_out(
            format_args!("an argument of exchange {:?}", exchange.name),
            format_args!("lanemq does not have {name:?}"),
        );
    }
    Ok(terms)
}

fn binding_keys(
    binding: &Binding,
    queues: &HashSet<&str>,
    exchanges: &HashMap<&str, ExchangeKind>,
) -> Result<Value, String> {
    let (to, is_to_queue) = (binding.destination.as_str(), binding.destination_type == "queue");
    let has_destination = if is_to_queue { queues.contains(to) } else { exchanges.contains_key(to) };
    let kind =
        exchanges.get(binding.source.as_str()).filter(|_| has_destination).ok_or("one of its ends is left out")?;
    let arguments: Vec<_> = binding.arguments.clone().into_iter().map(read_property).collect::<Result<_, _>>()?;
    if arguments.iter().any(|(_, value)| matches!(value, Property::Null | Property::Float(_))) {
        return Err("the file cannot hold an argument that is null or a fraction: add it through the API".into());
    }
    let destination = if is_to_queue { BindTarget::Queue(to.into()) } else { BindTarget::Exchange(to.into()) };
    let (source, key) = (Name::new(&binding.source), Name::new(&binding.routing_key));
    lanemq_core::Binding { source, destination, key, arguments }.check(*kind).map_err(|refusal| refusal.to_string())?;
    Ok(json!({
        "exchange": binding.source,
        "queue": is_to_queue.then_some(to),
        "to_exchange": (!is_to_queue).then_some(to),
        "key": Some(&binding.routing_key).filter(|key| !key.is_empty()),
        "arguments": Some(&binding.arguments).filter(|arguments| !arguments.is_empty()),
    }))
}
