//! The arguments of a queue, an exchange and a consumer. One that lanemq does not have is refused by name.

use lanemq_core::{AutoGroup, MAX_DELAY, MAX_SHORT_NAME_BYTES, Name, Overflow, Property, QueueArguments, Span};

use crate::codec::table::Entry;
use crate::codec::{Field, Reader, Table, Writer};
use crate::error::{Checked, Error};

struct Argument<'a>(Entry<'a>);

impl Argument<'_> {
    fn invalid(&self, wanted: impl std::fmt::Display) -> Error {
        Error::precondition(format_args!("invalid arg '{}': it must be {wanted}", self.0.name.escape_ascii()))
    }

    fn unknown(&self, of: &str) -> Error {
        Error::precondition(format_args!("lanemq does not have the {of} argument '{}'", self.0.name.escape_ascii()))
    }

    fn number(&self, min: i64, max: i64) -> Checked<i64> {
        match self.0.value {
            Field::Integer(value) if (min..=max).contains(&value) => Ok(value),
            _ => Err(self.invalid(format_args!("a whole number from {min} to {max}"))),
        }
    }

    fn span(&self, min: i64) -> Checked<Span> {
        self.number(min, MAX_DELAY.0 as i64).map(|milliseconds| Span(milliseconds as u64))
    }

    fn flag(&self) -> Checked<bool> {
        if let Field::Bool(value) = self.0.value { Ok(value) } else { Err(self.invalid("true or false")) }
    }

    fn name(&self) -> Checked<Name> {
        let text = self.0.value.text().filter(|text| text.len() <= MAX_SHORT_NAME_BYTES);
        text.map(Name::new).ok_or_else(|| self.invalid("text of at most 255 bytes"))
    }

    fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Checked<T> {
        let chosen = choices.iter().find(|(name, _)| self.0.value.text() == Some(name));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
        chosen.map(|(_, choice)| *choice).ok_or_else(|| self.invalid(names()))
    }
}

fn each(table: Table<'_>) -> impl Iterator<Item = Argument<'_>> {
    table.entries().map(Argument)
}

pub fn of_queue(table: Table) -> Checked<QueueArguments> {
    let overflows = [
        ("drop-head", Overflow::DropHead),
        ("reject-publish", Overflow::RejectPublish),
        ("reject-publish-dlx", Overflow::RejectPublishDlx),
    ];

    let mut given = QueueArguments::default();
    for argument in each(table) {
        match argument.0.name {
            b"x-message-ttl" => given.message_ttl = Some(argument.span(0)?),
            b"x-expires" => given.expires = Some(argument.span(1)?),
            b"x-max-length" => given.max_length = Some(argument.number(0, i64::MAX)? as u64),
            b"x-max-length-bytes" => given.max_length_bytes = Some(argument.number(0, i64::MAX)? as u64),
            b"x-overflow" => given.overflow = Some(argument.choice(&overflows)?),
            b"x-max-priority" => given.max_priority = Some(argument.number(0, 255)? as u8),
            // RabbitMQ takes -1 for no limit.
            b"x-delivery-limit" => given.delivery_limit = Some(argument.number(-1, u32::MAX.into())? as u32),
            b"x-single-active-consumer" => given.single_active_consumer = Some(argument.flag()?),
            b"x-dead-letter-exchange" => given.dead_letter_exchange = Some(argument.name()?),
            b"x-dead-letter-routing-key" => given.dead_letter_routing_key = Some(argument.name()?),
            b"x-auto-group" => given.auto_group = Some(argument.choice(&AutoGroup::NAMED)?),
            b"x-queue-type" => given.is_quorum = argument.choice(&[("classic", false), ("quorum", true)])?,
            // Every queue here does what these ask for.
            b"x-queue-mode" => argument.choice(&[("default", ()), ("lazy", ())])?,
            b"x-dead-letter-strategy" => argument.choice(&[("at-most-once", ())])?,
            _ => return Err(argument.unknown("queue")),
        }
    }
    Ok(given)
}

/// Reads a queue's arguments from a definitions file, as it would from a client.
pub fn queue_arguments(given: &[(Name, Property)]) -> Result<QueueArguments, String> {
    let mut encoded = Vec::new();
    Writer(&mut encoded).table(|table| {
        for (name, value) in given {
            table.property(name, value);
        }
    });
    Reader(&encoded).table().map_err(Error::from).and_then(of_queue).map_err(|error| error.cause().into())
}

pub fn alternate_exchange(table: Table) -> Checked<Option<Name>> {
    each(table).try_fold(None, |_, argument| match argument.0.name {
        b"alternate-exchange" => argument.name().map(Some),
        _ => Err(argument.unknown("exchange")),
    })
}

pub fn consumer_priority(table: Table) -> Checked<i32> {
    each(table).try_fold(0, |_, argument| match argument.0.name {
        b"x-priority" => Ok(argument.number(i32::MIN.into(), i32::MAX.into())? as i32),
        _ => Err(argument.unknown("consumer")),
    })
}
