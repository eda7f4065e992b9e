//! OpenWire, as far as a load generator needs it: one producer or one consumer of a queue or a topic.

use anyhow::{Result, bail};
use lanemq_openwire::codec::ids::{ConsumerId, Destination, LocalId, MessageId, ProducerId};
use lanemq_openwire::codec::wire_format::WireFormat;
use lanemq_openwire::codec::{Encoding, JavaText, Reader, Writer, kind, requests};

use crate::endpoint::Login;
use crate::protocol::{ClientProtocol, OnMessage, State};
use crate::{ConnectOptions, Incoming, Outgoing, Role};

const TIGHT: Encoding = Encoding { version: 12, is_tight: true };
const OWN: LocalId = LocalId { session: 1, number: 1 };
const CONSUMED: u8 = 2;

pub struct OpenWire {
    options: ConnectOptions,
    id: String,
    /// These are the kind and the name of its destination.
    destination: (u8, String),
    has_wire_format: bool,
    /// The messages of one read are acknowledged together.
    first: OwnedMessageId,
    last: OwnedMessageId,
    unacknowledged: i32,
}

#[derive(Default)]
struct OwnedMessageId {
    connection: Vec<u8>,
    local: LocalId,
    producer_sequence: i64,
    broker_sequence: i64,
}

impl OwnedMessageId {
    fn set(&mut self, id: &MessageId) {
        self.connection.clear();
        self.connection.extend_from_slice(id.producer.connection.0);
        (self.local, self.producer_sequence, self.broker_sequence) =
            (id.producer.local, id.producer_sequence, id.broker_sequence);
    }

    fn write(&self, fields: &mut Writer) {
        let producer = ProducerId { connection: JavaText(&self.connection), local: self.local };
        let Self { producer_sequence, broker_sequence, .. } = *self;
        MessageId { text: None, producer, producer_sequence, broker_sequence }.write(fields);
    }
}

impl OpenWire {
    pub fn start(options: &ConnectOptions, login: Login, state: &mut State) -> Self {
        let destination = match options.address.strip_prefix("topic://") {
            Some(topic) => (kind::TOPIC, topic.into()),
            None => (kind::QUEUE, options.address.clone()),
        };
        let (first, last) = Default::default();
        let id = format!("ID:{}", options.client_name());
        let own =
            Self { options: options.clone(), id, destination, has_wire_format: false, first, last, unacknowledged: 0 };
        WireFormat { encoding: TIGHT, max_inactivity: 0 }.write(&mut state.output);
        let (user, password) = login.unzip();
        Writer::command(&mut state.output, TIGHT, kind::CONNECTION_INFO, |fields| {
            fields.object(kind::CONNECTION_ID).string(Some(&own.id)).string(Some(&own.id));
            // It has passed no broker, has none of five special roles, and names no address.
            fields.string(password.as_deref()).string(user.as_deref()).null();
            fields.bool(false).bool(false).bool(false).bool(false).bool(false).null();
        });
        Writer::command(&mut state.output, TIGHT, kind::SESSION_INFO, |fields| {
            fields.object(kind::SESSION_ID).string(Some(&own.id)).long(OWN.session);
        });
        own.write_link(&mut state.output);
        own
    }

    /// The response to this command makes the connection ready.
    fn write_link(&self, out: &mut Vec<u8>) {
        match self.options.role {
            Role::Send => Writer::frame(out, TIGHT, kind::PRODUCER_INFO, |fields| {
                self.producer().write(fields.int(0).bool(true));
                self.write_destination(fields).null().bool(false).int(0);
            }),
            Role::Receive { credit, .. } => Writer::frame(out, TIGHT, kind::CONSUMER_INFO, |fields| {
                self.consumer().write(fields.int(0).bool(true));
                // After the prefetch, all fields have the Java client's defaults.
                self.write_destination(fields.bool(false)).int(credit as i32).int(0).bool(true).null().null().null();
                fields
                    .bool(false)
                    .bool(false)
                    .bool(false)
                    .byte(0)
                    .null()
                    .null()
                    .bool(false)
                    .bool(false)
                    .bool(false)
                    .null();
            }),
        }
    }

    fn producer(&self) -> ProducerId<'_> {
        ProducerId { connection: JavaText(self.id.as_bytes()), local: OWN }
    }

    fn consumer(&self) -> ConsumerId<'_> {
        ConsumerId { connection: JavaText(self.id.as_bytes()), local: OWN }
    }

    fn write_destination<'a, 'b>(&self, fields: &'a mut Writer<'b>) -> &'a mut Writer<'b> {
        fields.object(self.destination.0).string(Some(&self.destination.1))
    }

    fn take_frame(&mut self, frame: &[u8], state: &mut State, on_message: OnMessage) -> Result<()> {
        if !std::mem::replace(&mut self.has_wire_format, true) {
            let agreed = WireFormat::agree(frame)?.encoding;
            anyhow::ensure!(
                agreed.is_tight && agreed.version == TIGHT.version,
                "it lacks the tight encoding of version 12"
            );
            return Ok(());
        }
        let (command, mut reader) = Reader::of_frame(frame, TIGHT)?;
        let (_number, _wants_response) = (reader.int()?, reader.bool()?);
        match command {
            kind::RESPONSE if state.is_ready => state.confirmed += 1,
            kind::RESPONSE => state.is_ready = true,
            kind::EXCEPTION_RESPONSE | kind::CONNECTION_ERROR => {
                if command == kind::EXCEPTION_RESPONSE {
                    reader.int()?;
                }
                bail!(
                    "the broker says: {}",
                    requests::exception_message(&mut reader)?.map(JavaText::decode).unwrap_or_default()
                );
            }
            kind::MESSAGE_DISPATCH => {
                let (_consumer, _destination) = (ConsumerId::read(&mut reader)?, Destination::optional(&mut reader)?);
                let Some(message_kind) = reader.object()? else { return Ok(()) };
                let (_is_a_frame, _number, _wants_response) = (reader.bool()?, reader.int()?, reader.bool()?);
                let message = requests::message(message_kind, &mut reader)?;
                on_message(Incoming::Body(message.content.unwrap_or_default()))?;
                if self.unacknowledged == 0 {
                    self.first.set(&message.id);
                }
                self.last.set(&message.id);
                self.unacknowledged += 1;
            }
            _ => {}
        }
        Ok(())
    }
}

impl ClientProtocol for OpenWire {
    fn receive(&mut self, input: &[u8], state: &mut State, on_message: OnMessage) -> Result<usize> {
        let (mut used, was_ready) = (0, state.is_ready);
        while state.is_ready == was_ready
            && let Some((length, rest)) = input[used..].split_first_chunk()
        {
            let length = u32::from_be_bytes(*length) as usize;
            anyhow::ensure!(length <= self.options.max_message_size(), "it does not speak OpenWire");
            let Some(frame) = rest.get(..length) else { break };
            self.take_frame(frame, state, on_message)?;
            used += 4 + length;
        }
        Ok(used)
    }

    fn can_send(&self) -> bool {
        true
    }

    /// As with the Java client, only a durable message is answered.
    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()> {
        let is_durable = self.options.is_durable;
        let id = MessageId {
            text: None,
            producer: self.producer(),
            producer_sequence: state.sent as i64,
            broker_sequence: 0,
        };
        Writer::frame(&mut state.output, TIGHT, kind::BYTES_MESSAGE, |fields| {
            self.producer().write(fields.int(state.sent as i32).bool(is_durable));
            id.write(self.write_destination(fields).null().null());
            fields
                .null()
                .string(message.group)
                .int(0)
                .null()
                .bool(is_durable)
                .long(0)
                .byte(message.priority.unwrap_or(4));
            fields.null().long(0).null().bytes(|out| out.extend_from_slice(message.body)).null();
            // The rest are the fields that a broker sets.
            fields.null().null().bool(false).int(0).null().long(0).null().bool(false).bool(false).null();
            fields.long(0).long(0).bool(false);
        });
        state.confirmed += u64::from(!is_durable);
        Ok(())
    }

    fn end_turn(&mut self, state: &mut State) {
        let count = std::mem::take(&mut self.unacknowledged);
        if count > 0 {
            Writer::command(&mut state.output, TIGHT, kind::MESSAGE_ACK, |fields| {
                self.consumer().write(self.write_destination(fields).null());
                self.first.write(fields.byte(CONSUMED));
                self.last.write(fields);
                fields.int(count).null();
            });
        }
    }

    fn close(&self, state: &mut State) {
        Writer::command(&mut state.output, TIGHT, kind::SHUTDOWN_INFO, |_| {});
    }
}
