//! The command that carries a message to a consumer, field by field.

use lanemq_core::{Address, Spelling};

use crate::codec::ids::{ConsumerId, LocalId, MessageId, ProducerId};
use crate::codec::{Encoded, Encoding, JavaText, Writer, kind};
use crate::destination::Named;

/// The producer of the messages that come from other protocols, and of advisories.
const BROKER_AS_PRODUCER: ProducerId =
    ProducerId { connection: JavaText(b"ID:lanemq"), local: LocalId { session: 0, number: 0 } };

/// Holds the fields that are the same in all of a consumer's messages from one address.
pub struct EncodedNames {
    pub address: Address,
    pub spelling: Spelling,
    consumer_and_destination: Encoded,
    destination: Encoded,
}

impl EncodedNames {
    pub fn new(encoding: Encoding, consumer: ConsumerId, address: &Address, spelling: Spelling) -> Self {
        let destination = Encoded::new(encoding, |fields| Named::write(Some(&Named::new(address, spelling)), fields));
        let consumer_and_destination = Encoded::new(encoding, |fields| {
            consumer.write(fields);
            fields.encoded(&destination);
        });
        Self { address: address.clone(), spelling, consumer_and_destination, destination }
    }
}

pub struct Dispatch<'a> {
    pub kind: u8,
    pub names: &'a EncodedNames,
    pub original_destination: Option<&'a Named>,
    pub id: MessageId<'a>,
    pub group: Option<&'a str>,
    pub group_sequence: i32,
    pub is_first_of_group: bool,
    pub correlation_id: Option<JavaText<'a>>,
    pub is_persistent: bool,
    pub expiration: i64,
    pub priority: u8,
    pub reply_to: Option<&'a Named>,
    pub timestamp: i64,
    pub arrived_at: i64,
    pub jms_type: Option<JavaText<'a>>,
    pub redeliveries: i32,
    pub user: Option<&'a str>,
}

impl<'a> Dispatch<'a> {
    #[inline]
    pub fn empty(names: &'a EncodedNames, sequence: i64) -> Self {
        Self {
            kind: kind::EMPTY_MESSAGE,
            names,
            original_destination: None,
            id: MessageId {
                text: None,
                producer: BROKER_AS_PRODUCER,
                producer_sequence: sequence,
                broker_sequence: sequence,
            },
            group: None,
            group_sequence: 0,
            is_first_of_group: false,
            correlation_id: None,
            is_persistent: false,
            expiration: 0,
            priority: 0,
            reply_to: None,
            timestamp: 0,
            arrived_at: 0,
            jms_type: None,
            redeliveries: 0,
            user: None,
        }
    }

    /// `inner` writes three fields: the content, the properties, and the command that an advisory is about.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, encoding: Encoding, inner: impl FnOnce(&mut Writer)) {
        Writer::command(
            out,
            encoding,
            kind::MESSAGE_DISPATCH,
            #[inline(always)]
            |fields| {
                self.id.producer.write(fields.encoded(&self.names.consumer_and_destination).message(self.kind));
                let no_transaction = fields.encoded(&self.names.destination).null();
                Named::write(self.original_destination, no_transaction);
                self.id.write(fields);
                let no_original_transaction = fields.null();
                no_original_transaction.string(self.group).int(self.group_sequence).text(self.correlation_id);
                fields.bool(self.is_persistent).long(self.expiration).byte(self.priority);
                Named::write(self.reply_to, fields);
                inner(fields.long(self.timestamp).text(self.jms_type));
                // It has no target consumer and is not compressed. It has passed no other broker, and has no `arrival`.
                fields.null().bool(false).int(self.redeliveries).null().long(0).string(self.user);
                // It has come over no bridge, may not be dropped, and names no cluster. Then come its times in and out.
                fields.bool(false).bool(false).null().long(self.arrived_at).long(0);
                if encoding.version >= 10 {
                    fields.bool(self.is_first_of_group);
                }
                fields.int(self.redeliveries);
            },
        );
    }
}

/// Tells a browser that it has seen all, or a consumer that its pull has found nothing.
pub fn write_no_message(out: &mut Vec<u8>, encoding: Encoding, to: ConsumerId) {
    Writer::command(out, encoding, kind::MESSAGE_DISPATCH, |fields| {
        to.write(fields);
        fields.null().null().int(0);
    });
}

/// Tells a client that a temporary destination exists, or that it can forget it.
pub fn write_advisory(out: &mut Vec<u8>, encoding: Encoding, to: ConsumerId, about: &Address, exists: bool) {
    let topic = match about {
        Address::Queue(_) | Address::Exchange(_) => "ActiveMQ/Advisory/TempQueue",
        Address::Topic(_) => "ActiveMQ/Advisory/TempTopic",
    };
    Dispatch::empty(&EncodedNames::new(encoding, to, &Address::Topic(topic.into()), Spelling::Dots), 0).write(
        out,
        encoding,
        |fields| {
            let no_connection = fields.null().null().object(kind::DESTINATION_INFO).no_response().null();
            Named::write(Some(&Named::new(about, Spelling::Dots)), no_connection);
            // The operation is followed by a timeout, and by the brokers that it has passed.
            fields.byte(u8::from(!exists)).long(0).null();
        },
    );
}
