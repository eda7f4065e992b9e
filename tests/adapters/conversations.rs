//! A valid conversation in each protocol, as the frames that a client would send. Each sends to a
//! queue and takes from it, so that it also meets what the other protocols have left there.

use lanemq_amqp::codec::frames::{self, AMQP_HEADER, SASL_HEADER};
use lanemq_amqp::codec::{Writer, descriptor as d};
use lanemq_mqtt::codec::wire::Put;

use crate::rig::Protocol;

pub const BODY: &str = "the body";

pub fn of(protocol: Protocol, queue: &str) -> Vec<Vec<u8>> {
    match protocol {
        Protocol::Amqp => amqp(queue),
        Protocol::Mqtt => mqtt(queue),
        Protocol::Amqp091 => crate::amqp091_conversation::frames(queue, BODY),
        Protocol::OpenWire => crate::openwire_conversation::frames(queue, BODY),
        Protocol::Stomp => stomp(queue),
        Protocol::Tcp => tcp(queue),
    }
}

fn stomp(queue: &str) -> Vec<Vec<u8>> {
    let frames = [
        "CONNECT\naccept-version:1.1,1.2\nlogin:u\npasscode:p\nclient-id:c\nheart-beat:1000,1000\n\n",
        "SEND\ndestination:/queue/%\nJMSXGroupID:g\npriority:9\npersistent:true\nn:1.5\nm\\c:a\\nb\nreceipt:1\n\nthe body",
        "SUBSCRIBE\nid:s\ndestination:/queue/%\nack:client\nselector:n > 1 OR m IS NULL\nactivemq.prefetchSize:5\n\n",
        "SUBSCRIBE\r\nid:d\r\ndestination:/topic/a.>\r\nactivemq.subscriptionName:d\r\nack:client-individual\r\n\r\n",
        "SUBSCRIBE\nid:b\ndestination:/queue/%\nbrowser:true\n\n",
        "SEND\ndestination:/topic/a.b,/queue/%\nreply-to:/temp-queue/r\ndedup-id:x\ncontent-length:2\n\n\0\x01",
        "BEGIN\ntransaction:t\n\n",
        "ACK\nid:1\ntransaction:t\n\n",
        "SEND\ndestination:/temp-queue/r\ntransaction:t\nAMQ_SCHEDULED_DELAY:1\nexpires:9000\ntimestamp:1\n\n",
        "UNSUBSCRIBE\nid:s\nreceipt:2\n\n",
        "COMMIT\ntransaction:t\nreceipt:3\n\n",
        "BEGIN\ntransaction:u\n\n",
        "NACK\nid:2\ntransaction:u\n\n",
        "ABORT\ntransaction:u\n\n",
        "UNSUBSCRIBE\nid:d\n\n",
        "UNSUBSCRIBE\nid:d\nactivemq.subscriptionName:d\n\n",
        "DISCONNECT\nreceipt:4\n\n",
    ];
    frames.map(|frame| format!("{}\0\n", frame.replace('%', queue)).into_bytes()).into()
}

fn tcp(queue: &str) -> Vec<Vec<u8>> {
    let lines = [
        r#"{"op":"auth","id":1,"user":"u","password":"p"}"#,
        r#"{"op":"send","id":2,"to":"Q","body":"the body","group":"g","priority":9,"ttl_ms":9000,"properties":{"n":1.5}}"#,
        r#"{"op":"send","to":"Q","body_base64":"AAE=","dedup_id":"x","delay_ms":1,"reply_to":"topic://r","correlation_id":"c"}"#,
        r#"{"op":"subscribe","id":"s","from":"Q","credit":5,"selector":"n > 1 OR m IS NULL"}"#,
        r#"{"op":"retry","id":3,"tag":1}"#,
        r#"{"op":"unsubscribe","from":"Q"}"#,
        r#"{"op":"ping","id":4}"#,
    ];
    lines.map(|line| format!("{}\n", line.replace("\"Q\"", &format!("{queue:?}"))).into_bytes()).into()
}

fn mqtt(queue: &str) -> Vec<Vec<u8>> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let sized = |start: &[u8], parts: &[&[u8]]| {
        let mut bytes = start.to_vec();
        let rest = parts.concat();
        bytes.varint(rest.len());
        [bytes, rest].concat()
    };
    let topic = text(&format!("$queue/{queue}"));
    let name = text(queue);
    let user = [&[0x26][..], &text("group-id"), &text("g")].concat();
    let properties = sized(&[], &[&user, &[0x02, 0, 0, 0, 9, 0x01, 1, 0x08], &text("r"), &[0x09], &text("c")]);
    let will = [sized(&[], &[&[0x18, 0, 0, 0, 1]]), text("w"), text("gone")].concat();
    vec![
        sized(
            &[0x10],
            &[
                &text("MQTT"),
                &[5, 0xCC, 0, 9],
                &sized(&[], &[&[0x11, 0, 0, 0, 9, 0x21, 0, 9, 0x22, 0, 2]]),
                &name,
                &will,
                &name,
                &name,
            ],
        ),
        sized(&[0x82], &[&[0, 1, 2, 0x0B, 7], &topic, &[1], &text("a/+"), &[2], &text("$share/s/a/#"), &[0]]),
        sized(&[0x32], &[&topic, &[0, 2], &properties, BODY.as_bytes()]),
        sized(&[0x35], &[&text("a/b"), &[0, 3, 3, 0x23, 0, 1], b"kept"]),
        sized(&[0x30], &[&text(""), &[3, 0x23, 0, 1], b"aliased"]),
        vec![0x62, 2, 0, 3, 0x50, 2, 0, 1],
        vec![0x70, 2, 0, 1, 0x40, 3, 0x80, 0, 0x80, 0xC0, 0],
        sized(&[0xA2], &[&[0, 4, 0], &topic]),
        vec![0xE0, 1, 4],
    ]
}

fn frame(performative: u64, fields: impl FnOnce(&mut Writer), payload: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames::write(&mut bytes, 0, performative, fields);
    payload(&mut Writer::new(&mut bytes));
    frames::set_length(&mut bytes, 0);
    bytes
}

fn plain(performative: u64, fields: impl FnOnce(&mut Writer)) -> Vec<u8> {
    frame(performative, fields, |_| {})
}

fn message(sections: &mut Writer) {
    sections.composite(d::HEADER, |fields| {
        fields.bool(true).ubyte(7).uint(9000);
    });
    sections.descriptor(d::MESSAGE_ANNOTATIONS).map(|map| {
        map.symbol("x-opt-jms-reply-to").byte(1);
    });
    sections.composite(d::PROPERTIES, |fields| {
        fields.ulong(1).null().string("to").string("subject").string("r").binary(b"c").symbol("text/plain");
        fields.null().null().timestamp(1).string("g");
    });
    sections.descriptor(d::APPLICATION_PROPERTIES).map(|map| {
        map.string("n").double(1.5).string("s").string("abc");
    });
    sections.descriptor(d::VALUE).map(|map| {
        map.string(BODY).symbols(&["a", "b"]).int(1).map(|_| {});
    });
}

fn amqp(queue: &str) -> Vec<Vec<u8>> {
    let attach = |handle: u32, is_receiver, termini: &dyn Fn(&mut Writer)| {
        plain(d::ATTACH, |fields| {
            termini(fields.string(&format!("{queue}{handle}")).uint(handle).bool(is_receiver).null().null())
        })
    };
    let transfer = |handle, id, state: &dyn Fn(&mut Writer), payload: &dyn Fn(&mut Writer)| {
        frame(
            d::TRANSFER,
            |fields| state(fields.uint(handle).uint(id).binary(b"t").uint(0).bool(false).bool(false).null()),
            payload,
        )
    };
    let transaction = 1_u64.to_be_bytes();
    let in_transaction = |state: &mut Writer| {
        state.composite(d::TRANSACTIONAL_STATE, |fields| {
            fields.binary(&transaction).composite(d::ACCEPTED, |_| {});
        });
    };
    let selective = |fields: &mut Writer| {
        fields.string(queue).null().null().null().null().null().null().map(|filters| {
            filters
                .symbol("f")
                .descriptor(d::SELECTOR_FILTER)
                .string("s LIKE 'a%' AND n * 2 BETWEEN 1 AND 4 OR s IS NULL");
        });
    };
    let durable = |fields: &mut Writer| {
        (0..7)
            .fold(fields.string("a/#").uint(2).symbol("never"), |fields, _| fields.null())
            .symbols(&["topic", "shared"]);
    };
    vec![
        SASL_HEADER.into(),
        plain(d::SASL_INIT, |fields| {
            fields.symbol("PLAIN").binary(b"\0u\0p");
        }),
        AMQP_HEADER.into(),
        plain(d::OPEN, |fields| {
            fields.string(queue).null().uint(512).null().uint(9000);
        }),
        plain(d::BEGIN, |fields| {
            fields.null().uint(u32::MAX).uint(2).uint(100);
        }),
        attach(0, false, &|fields| {
            fields.null().composite(d::TARGET, |fields| {
                fields.string(queue);
            });
        }),
        attach(1, true, &|fields| {
            fields.composite(d::SOURCE, selective);
        }),
        attach(2, false, &|fields| {
            fields.null().composite(d::COORDINATOR, |_| {});
        }),
        attach(3, true, &|fields| {
            fields.composite(d::SOURCE, durable);
        }),
        attach(4, true, &|fields| {
            fields.composite(d::SOURCE, |fields| {
                fields.null().null().null().null().bool(true);
            });
        }),
        transfer(0, 0, &|_| {}, &message),
        plain(d::FLOW, |fields| {
            fields.uint(0).uint(50).uint(0).uint(100).uint(1).uint(0).uint(20).null().bool(true);
        }),
        attach(5, false, &|fields| {
            fields.null().composite(d::TARGET, |_| {});
        }),
        transfer(2, 1, &|_| {}, &|body| {
            body.descriptor(d::VALUE).composite(d::DECLARE, |_| {});
        }),
        transfer(5, 2, &in_transaction, &message),
        plain(d::DISPOSITION, |fields| in_transaction(fields.bool(true).uint(0).uint(0).bool(false))),
        transfer(2, 3, &|_| {}, &|body| {
            body.descriptor(d::VALUE).composite(d::DISCHARGE, |fields| {
                fields.binary(&transaction);
            });
        }),
        transfer(0, 4, &|_| {}, &message),
        plain(d::DETACH, |fields| {
            fields.uint(3).bool(true);
        }),
        plain(d::END, |_| {}),
        plain(d::CLOSE, |_| {}),
    ]
}
