//! A valid conversation in OpenWire's tight encoding.

use lanemq_core::Value;
use lanemq_openwire::codec::ids::{ConsumerId, LocalId, MessageId, ProducerId, write_xid};
use lanemq_openwire::codec::wire_format::WireFormat;
use lanemq_openwire::codec::{Encoding, JavaText, Writer, kind, primitives};

const TIGHT: Encoding = Encoding { version: 12, is_tight: true };
const PRODUCER: ProducerId = ProducerId { connection: JavaText(b"c"), local: LocalId { session: 1, number: 1 } };

fn consumer(number: i64) -> ConsumerId<'static> {
    ConsumerId { connection: JavaText(b"c"), local: LocalId { session: 1, number } }
}

fn message_id(sequence: i64) -> MessageId<'static> {
    MessageId { text: None, producer: PRODUCER, producer_sequence: sequence, broker_sequence: sequence }
}

fn command(kind: u8, write: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut frame = Vec::new();
    Writer::frame(&mut frame, TIGHT, kind, |fields| write(fields.int(1).bool(true)));
    frame
}

#[derive(Clone, Copy)]
enum Within {
    Nothing,
    Local,
    Xa,
}

fn transaction_id(fields: &mut Writer, within: Within) {
    match within {
        Within::Nothing => {
            fields.null();
        }
        Within::Local => {
            fields.object(kind::LOCAL_TRANSACTION_ID).long(1).null();
        }
        Within::Xa => write_xid(fields, "7_0a_0b"),
    }
}

fn transaction(within: Within, step: u8) -> Vec<u8> {
    command(kind::TRANSACTION_INFO, |fields| {
        transaction_id(fields.null(), within);
        fields.byte(step);
    })
}

fn message(kind: u8, queue: &str, within: Within, content: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    command(kind, |fields| {
        PRODUCER.write(fields);
        transaction_id(fields.object(kind::QUEUE).string(Some(queue)), within);
        message_id(1).write(fields.null());
        fields.null().string(Some("g")).int(0).string(Some("c-1")).bool(true).long(9000).byte(9);
        fields.object(kind::TEMP_QUEUE).string(Some("ID:other")).long(1).null().bytes(content);
        fields.bytes(|out| primitives::write_map(out, &[("n".into(), Value::Double(1.5))])).null().null().bool(false);
    })
}

fn consumer_info(number: i64, is_browser: bool, (kind, name): (u8, &str), prefetch: i32) -> Vec<u8> {
    command(kind::CONSUMER_INFO, |fields| {
        consumer(number).write(fields);
        fields.bool(is_browser).object(kind).string(Some(name)).int(prefetch).int(0).bool(false);
        fields.string(Some("n > 1 OR m IS NULL")).null().null().bool(false).bool(false).bool(false).byte(0);
    })
}

fn ack(ack_type: u8, within: Within, first: i64, last: i64) -> Vec<u8> {
    command(kind::MESSAGE_ACK, |fields| {
        transaction_id(fields.null(), within);
        consumer(1).write(fields);
        message_id(first).write(fields.byte(ack_type));
        message_id(last).write(fields);
        fields.int(2).bool(true).string(Some("java.lang.Throwable")).string(Some("why"));
    })
}

pub fn frames(queue: &str, body: &str) -> Vec<Vec<u8>> {
    let mut wire_format = Vec::new();
    WireFormat { encoding: TIGHT, max_inactivity: 1000 }.write(&mut wire_format);
    let nested = [("list".into(), Value::List(vec![Value::Char('é'), Value::Map(Vec::new()), Value::Short(1)]))];
    vec![
        wire_format,
        command(kind::CONNECTION_INFO, |fields| {
            fields
                .object(kind::CONNECTION_ID)
                .string(Some("c"))
                .string(Some("client"))
                .string(Some("p"))
                .string(Some("u"));
            fields.null().bool(false).bool(true).bool(true).bool(true);
        }),
        consumer_info(9, false, (kind::TOPIC, "ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic"), 1000),
        command(kind::DESTINATION_INFO, |fields| {
            fields.null().object(kind::TEMP_TOPIC).string(Some("ID:own")).byte(0);
        }),
        command(kind::PRODUCER_INFO, |fields| {
            PRODUCER.write(fields);
            fields.object(kind::QUEUE).string(Some(queue)).null().bool(false).int(100);
        }),
        message(kind::TEXT_MESSAGE, queue, Within::Nothing, |out| primitives::write_counted(out, body.as_bytes())),
        message(kind::MAP_MESSAGE, queue, Within::Nothing, |out| primitives::write_map(out, &nested)),
        consumer_info(1, false, (kind::QUEUE, queue), 5),
        consumer_info(2, true, (kind::QUEUE, queue), 0),
        command(kind::MESSAGE_PULL, |fields| {
            consumer(2).write(fields);
            fields.null().long(-1);
        }),
        ack(0, Within::Nothing, 1, 2),
        transaction(Within::Local, 0),
        ack(2, Within::Local, 1, 2),
        transaction(Within::Local, 4),
        transaction(Within::Xa, 0),
        ack(4, Within::Xa, 1, 1),
        message(kind::BYTES_MESSAGE, "a,topic://b.c", Within::Xa, |out| out.push(1)),
        transaction(Within::Xa, 7),
        transaction(Within::Xa, 1),
        transaction(Within::Nothing, 5),
        transaction(Within::Xa, 4),
        consumer_info(3, false, (kind::QUEUE, "a,topic://b.>"), 5),
        ack(1, Within::Nothing, 2, 2),
        transaction(Within::Local, 0),
        ack(4, Within::Local, 1, 1),
        message(kind::STREAM_MESSAGE, queue, Within::Local, |out| primitives::write_value(out, &Value::Float(0.5))),
        transaction(Within::Local, 2),
        command(kind::REMOVE_INFO, |fields| {
            fields.object(kind::CONNECTION_ID).string(Some("c")).long(2);
        }),
        command(kind::SHUTDOWN_INFO, |_| {}),
    ]
}
