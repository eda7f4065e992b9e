//! The terms of exchanges and of the queues that clients declare, and bindings.

use lanemq_core::{
    AutoGroup, BindTarget, ExchangeId, ExchangeKind, ExchangeTerms, Overflow, QueueArguments, QueueId, QueueTerms,
    Span, StoredBinding,
};

use super::{Decoded, Put, Take, place_of, property};

const KINDS: [ExchangeKind; 4] =
    [ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers];
const OVERFLOWS: [Option<Overflow>; 4] =
    [None, Some(Overflow::DropHead), Some(Overflow::RejectPublish), Some(Overflow::RejectPublishDlx)];
const FLAGS: [Option<bool>; 3] = [None, Some(false), Some(true)];
const AUTO_GROUPS: [Option<AutoGroup>; 5] =
    [None, Some(AutoGroup::None), Some(AutoGroup::Producer), Some(AutoGroup::RoutingKey), Some(AutoGroup::Queue)];

pub fn put_exchange(out: &mut Vec<u8>, terms: &ExchangeTerms) {
    out.flags([terms.durable, terms.auto_delete, terms.internal]);
    out.number(place_of(terms.kind, &KINDS));
    out.optional_text(&terms.alternate);
}

pub fn take_exchange(take: &mut Take) -> Decoded<ExchangeTerms> {
    let [durable, auto_delete, internal] = take.flags()?;
    Ok(ExchangeTerms { kind: take.choice(&KINDS)?, alternate: take.optional_text()?, durable, auto_delete, internal })
}

pub fn put_queue(out: &mut Vec<u8>, terms: &QueueTerms) {
    let arguments = &terms.arguments;
    out.flags([terms.durable, terms.exclusive, terms.auto_delete, arguments.is_quorum]);
    out.optional_number(arguments.message_ttl.map(|span| span.0));
    out.optional_number(arguments.expires.map(|span| span.0));
    out.optional_number(arguments.max_length);
    out.optional_number(arguments.max_length_bytes);
    out.number(place_of(arguments.overflow, &OVERFLOWS));
    out.optional_number(arguments.max_priority.map(u64::from));
    out.optional_number(arguments.delivery_limit.map(u64::from));
    out.number(place_of(arguments.single_active_consumer, &FLAGS));
    out.optional_text(&arguments.dead_letter_exchange);
    out.optional_text(&arguments.dead_letter_routing_key);
    out.number(place_of(arguments.auto_group, &AUTO_GROUPS));
}

pub fn take_queue(take: &mut Take) -> Decoded<QueueTerms> {
    let [durable, exclusive, auto_delete, is_quorum] = take.flags()?;
    let arguments = QueueArguments {
        is_quorum,
        message_ttl: take.optional_number()?.map(Span),
        expires: take.optional_number()?.map(Span),
        max_length: take.optional_number()?,
        max_length_bytes: take.optional_number()?,
        overflow: take.choice(&OVERFLOWS)?,
        max_priority: take.optional_number()?.map(|max| max as u8),
        delivery_limit: take.optional_number()?.map(|limit| limit as u32),
        single_active_consumer: take.choice(&FLAGS)?,
        dead_letter_exchange: take.optional_text()?,
        dead_letter_routing_key: take.optional_text()?,
        auto_group: take.choice(&AUTO_GROUPS)?,
    };
    Ok(QueueTerms { durable, exclusive, auto_delete, arguments })
}

pub fn put_binding(out: &mut Vec<u8>, binding: &StoredBinding) {
    let (BindTarget::Queue(QueueId(destination)) | BindTarget::Exchange(ExchangeId(destination))) = binding.destination;
    out.flags([matches!(binding.destination, BindTarget::Exchange(_))]);
    out.number(binding.source.0);
    out.number(destination);
    out.text(&binding.key);
    out.list(&binding.arguments, property::put);
}

pub fn take_binding(take: &mut Take) -> Decoded<StoredBinding> {
    let ([is_to_exchange], source, id) = (take.flags()?, ExchangeId(take.number()?), take.number()?);
    let destination =
        if is_to_exchange { BindTarget::Exchange(ExchangeId(id)) } else { BindTarget::Queue(QueueId(id)) };
    Ok(StoredBinding { source, destination, key: take.text()?, arguments: take.list(property::take)? })
}
