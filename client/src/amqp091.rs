//! AMQP 0-9-1, as far as a load generator needs it: one publisher with confirms or one consumer, of a queue that exists.

use anyhow::{Result, bail};
use lanemq_amqp091::codec::properties::{PERSISTENT, Properties};
use lanemq_amqp091::codec::{Frame, FrameKind, HEADERS, Method, Reader, TableWriter, Writer, method};

use crate::endpoint::Login;
use crate::protocol::{ClientProtocol, OnMessage, State};
use crate::{ConnectOptions, Incoming, Outgoing, Role};

const FRAME_MAX: usize = 128 << 10;
const CHANNEL: u16 = 1;
const CONNECTION_OPEN_OK: Method = method::CONNECTION_OPEN.ok();
const CONFIRM_SELECT_OK: Method = method::CONFIRM_SELECT.ok();
const BASIC_CONSUME_OK: Method = method::BASIC_CONSUME.ok();

pub struct Amqp091 {
    options: ConnectOptions,
    login: (String, String),
    delivery_tag: u64,
    body: Vec<u8>,
    body_size: u64,
    /// The messages of one read are acknowledged together, up to this one.
    unacknowledged: Option<u64>,
}

impl Amqp091 {
    pub fn start(options: &ConnectOptions, login: Login, state: &mut State) -> Self {
        state.output.extend_from_slice(HEADERS[0]);
        let login = login.unwrap_or_default();
        Self { options: options.clone(), login, delivery_tag: 0, body: Vec::new(), body_size: 0, unacknowledged: None }
    }

    fn take_method(&mut self, mut reader: Reader, state: &mut State) -> Result<()> {
        let out = &mut state.output;
        match reader.method()? {
            method::BASIC_DELIVER => self.delivery_tag = reader.short_bytes().and_then(|_| reader.long_long())?,
            method::BASIC_ACK => {
                let (number, [multiple]) = (reader.long_long()?, reader.bits()?);
                state.confirmed = if multiple { number } else { state.confirmed + 1 };
            }
            method::BASIC_NACK => bail!("the broker has refused a message"),
            method::CONNECTION_START => Writer::method(out, 0, method::CONNECTION_START_OK, |fields| {
                let (user, password) = &self.login;
                fields.table(|_| {}).name("PLAIN").long_bytes(format!("\0{user}\0{password}").as_bytes()).name("en_US");
            }),
            method::CONNECTION_TUNE => {
                Writer::method(out, 0, method::CONNECTION_TUNE_OK, |fields| {
                    fields.short(CHANNEL).long(FRAME_MAX as u32).short(0);
                });
                Writer::method(out, 0, method::CONNECTION_OPEN, |fields| {
                    fields.name("/").name("").bits([false]);
                });
            }
            CONNECTION_OPEN_OK => self.open_channel(out),
            CONFIRM_SELECT_OK | BASIC_CONSUME_OK => state.is_ready = true,
            method::CONNECTION_CLOSE | method::CHANNEL_CLOSE => {
                bail!("the broker says: {}", reader.short().and_then(|_| reader.name())?)
            }
            _ => {}
        }
        Ok(())
    }

    /// The passive declaration makes a missing queue an error, where a publish alone would be dropped.
    fn open_channel(&self, out: &mut Vec<u8>) {
        let queue = &self.options.address;
        Writer::method(out, CHANNEL, method::CHANNEL_OPEN, |fields| {
            fields.name("");
        });
        Writer::method(out, CHANNEL, method::QUEUE_DECLARE, |fields| {
            fields.short(0).name(queue).bits([true]).table(|_| {});
        });
        let Role::Receive { credit, .. } = self.options.role else {
            return Writer::method(out, CHANNEL, method::CONFIRM_SELECT, |fields| {
                fields.bits([false]);
            });
        };
        Writer::method(out, CHANNEL, method::BASIC_QOS, |fields| {
            fields.long(0).short(credit as u16).bits([false]);
        });
        Writer::method(out, CHANNEL, method::BASIC_CONSUME, |fields| {
            fields.short(0).name(queue).name("").bits([false]).table(|_| {});
        });
    }

    fn take_body(&mut self, part: &[u8], on_message: OnMessage) -> Result<()> {
        self.body.extend_from_slice(part);
        if self.body.len() as u64 >= self.body_size {
            on_message(Incoming::Body(&self.body))?;
            self.body.clear();
            self.unacknowledged = Some(self.delivery_tag);
        }
        Ok(())
    }
}

impl ClientProtocol for Amqp091 {
    fn receive(&mut self, input: &[u8], state: &mut State, on_message: OnMessage) -> Result<usize> {
        let (mut used, was_ready) = (0, state.is_ready);
        while state.is_ready == was_ready
            && let Some(frame) = Frame::first_in(&input[used..], FRAME_MAX)?
        {
            let mut reader = Reader(frame.payload);
            match frame.kind {
                FrameKind::Method => self.take_method(reader, state)?,
                FrameKind::Header => self.body_size = reader.long().and_then(|_| reader.long_long())?,
                FrameKind::Body => self.take_body(frame.payload, on_message)?,
                FrameKind::Heartbeat => {}
            }
            used += frame.length();
        }
        Ok(used)
    }

    fn can_send(&self) -> bool {
        true
    }

    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()> {
        Writer::method(&mut state.output, CHANNEL, method::BASIC_PUBLISH, |fields| {
            fields.short(0).name("").name(&self.options.address).bits([false]);
        });
        let properties = Properties {
            delivery_mode: self.options.is_durable.then_some(PERSISTENT),
            priority: message.priority,
            ..Properties::default()
        };
        let headers = message.group.map(|group| {
            move |headers: &mut TableWriter| {
                headers.text("group-id", group);
            }
        });
        Writer::content(&mut state.output, CHANNEL, FRAME_MAX, message.body, |fields| {
            properties.write_with(fields, headers)
        });
        Ok(())
    }

    fn end_turn(&mut self, state: &mut State) {
        if let Some(tag) = self.unacknowledged.take() {
            Writer::method(&mut state.output, CHANNEL, method::BASIC_ACK, |fields| {
                fields.long_long(tag).bits([true]);
            });
        }
    }

    fn close(&self, state: &mut State) {
        Writer::method(&mut state.output, 0, method::CONNECTION_CLOSE, |fields| {
            fields.short(200).name("").short(0).short(0);
        });
    }
}
