//! A valid conversation in AMQP 0-9-1.

use lanemq_amqp091::codec::properties::Properties;
use lanemq_amqp091::codec::{HEADERS, Method, TableWriter, Writer, method};
use lanemq_core::Property;

fn on(
    channel: u16,
    method: Method,
    fields: impl for<'a, 'b> FnOnce(&'a mut Writer<'b>) -> &'a mut Writer<'b>,
) -> Vec<u8> {
    let mut frame = Vec::new();
    Writer::method(&mut frame, channel, method, |writer| {
        fields(writer);
    });
    frame
}

fn publish(exchange: &str, key: &str, reply_to: &str, body: &str) -> Vec<u8> {
    let mut frames = on(1, method::BASIC_PUBLISH, |fields| fields.short(0).name(exchange).name(key).bits([true]));
    let properties = Properties {
        content_type: Some(b"text/plain"),
        delivery_mode: Some(2),
        priority: Some(7),
        reply_to: Some(reply_to.as_bytes()),
        expiration: Some(b"90000"),
        ..Properties::default()
    };
    let headers = |headers: &mut TableWriter| {
        headers.text("group-id", body).property("n", &Property::Float(1.5));
        headers.list_of_tables("list", &[1, 2], |table, number| {
            table.integer("number", *number);
        });
    };
    Writer::content(&mut frames, 1, 4096, body.as_bytes(), |fields| properties.write_with(fields, Some(headers)));
    frames
}

fn exchange(name: &str, kind: &str, arguments: impl FnOnce(&mut TableWriter)) -> Vec<u8> {
    on(1, method::EXCHANGE_DECLARE, |fields| fields.short(0).name(name).name(kind).bits([false, true]).table(arguments))
}

fn bind(method: Method, destination: &str, source: &str, key: &str) -> Vec<u8> {
    on(1, method, |fields| {
        fields.short(0).name(destination).name(source).name(key).bits([false]).table(|arguments| {
            arguments.text("x-match", "any").property("n", &Property::Null);
        })
    })
}

fn consume(queue: &str, tag: &str, no_ack: bool) -> Vec<u8> {
    on(1, method::BASIC_CONSUME, |fields| fields.short(0).name(queue).name(tag).bits([false, no_ack]).table(|_| {}))
}

pub fn frames(queue: &str, body: &str) -> Vec<Vec<u8>> {
    vec![
        HEADERS[0].into(),
        on(0, method::CONNECTION_START_OK, |fields| {
            fields.table(|_| {}).name("PLAIN").long_bytes(b"\0u\0p").name("en_US")
        }),
        on(0, method::CONNECTION_TUNE_OK, |fields| fields.short(9).long(4096).short(10)),
        on(0, method::CONNECTION_OPEN, |fields| fields.name("/").name("").bits([false])),
        on(1, method::CHANNEL_OPEN, |fields| fields.name("")),
        on(1, method::QUEUE_DECLARE, |fields| fields.short(0).name(queue).bits([false, true]).table(|_| {})),
        publish("", queue, "back", body),
        consume(queue, "all", true),
        exchange("rest", "headers", |_| {}),
        exchange("events", "topic", |arguments| {
            arguments.text("alternate-exchange", "rest");
        }),
        on(1, method::QUEUE_DECLARE, |fields| {
            fields.short(0).name("").bits([false, false, true]).table(|arguments| {
                arguments
                    .integer("x-max-length", 2)
                    .text("x-dead-letter-exchange", "rest")
                    .integer("x-max-priority", 9);
            })
        }),
        bind(method::QUEUE_BIND, "", "events", "a.#.c"),
        bind(method::QUEUE_BIND, queue, "rest", ""),
        bind(method::EXCHANGE_BIND, "events", "amq.topic", "a.*"),
        consume("amq.rabbitmq.reply-to", "", true),
        publish("events", "a.b.c", "amq.rabbitmq.reply-to", "1"),
        publish("events", "a.c", "topic://a/b", "2"),
        publish("amq.topic", "a.c", "", "3"),
        publish("amq.direct", "nowhere", "", "4"),
        on(1, method::BASIC_CANCEL, |fields| fields.name("all").bits([false])),
        on(1, method::BASIC_GET, |fields| fields.short(0).name("").bits([false])),
        on(1, method::BASIC_QOS, |fields| fields.long(0).short(1).bits([true])),
        consume("", "", false),
        on(1, method::BASIC_RECOVER, |fields| fields.bits([true])),
        on(1, method::TX_SELECT, |fields| fields),
        on(1, method::BASIC_NACK, |fields| fields.long_long(0).bits([true, false])),
        publish("", queue, "", "5"),
        on(1, method::TX_COMMIT, |fields| fields),
        on(1, method::QUEUE_PURGE, |fields| fields.short(0).name("").bits([false])),
        on(1, method::EXCHANGE_DELETE, |fields| fields.short(0).name("events").bits([false])),
        on(1, method::CHANNEL_CLOSE, |fields| fields.short(200).name("").long(0)),
        on(0, method::CONNECTION_CLOSE, |fields| fields.short(200).name("").long(0)),
    ]
}
