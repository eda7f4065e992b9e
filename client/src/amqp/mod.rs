//! The client's AMQP: one session with one link.

mod outcome;
mod receiving;
mod sending;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lanemq_amqp::codec::frames::{self, AMQP_HEADER, Disposition, Flow, RECEIVER, SASL_HEADER, Transfer};
use lanemq_amqp::codec::{Item, Writer, condition, descriptor};
use lanemq_amqp::message;
use lanemq_core::{Delivery, Envelope};

use self::outcome::{cause, remote_outcome};
use crate::bridging::{Answer, KEEP_ALIVE, RemoteOutcome};
use crate::endpoint::Login;
use crate::protocol::{ClientProtocol, OnMessage, State};
use crate::{ConnectOptions, Outgoing, Role};

const MAX_FRAME_SIZE: u32 = 128 << 10;
const WINDOW: u32 = 1 << 30;
/// This value of a terminus's `durable` field keeps unsettled deliveries too.
const UNSETTLED_STATE: u32 = 2;

pub struct Amqp {
    options: ConnectOptions,
    virtual_host: Option<String>,
    awaits_header: bool,
    has_opened: bool,
    peer_max_frame_size: usize,
    next_outgoing_id: u32,
    next_incoming_id: u32,
    /// The broker lets us send up to this transfer id, and up to this delivery count.
    window_end: u32,
    credit_end: u32,
    /// The link has had this many deliveries, and the broker began to count them at `first_count`.
    count: u64,
    first_count: u32,
    granted: u64,
    /// The delivery that is coming in has this id if it is unsettled, and `partial` has its frames so far.
    delivery_id: Option<u32>,
    partial: Vec<u8>,
    /// The next disposition accepts this run of deliveries.
    accepted: Option<(u32, u32)>,
    message: Vec<u8>,
    is_too_large: bool,
    peer_max_message_size: u64,
    /// These frames wait for the session's window.
    unsent: VecDeque<Vec<u8>>,
}

impl Amqp {
    pub fn start(options: &ConnectOptions, login: Login, virtual_host: Option<String>, state: &mut State) -> Self {
        state.output.extend_from_slice(SASL_HEADER);
        frames::write(&mut state.output, 0, descriptor::SASL_INIT, |fields| {
            match login {
                Some((user, password)) => fields.symbol("PLAIN").binary(format!("\0{user}\0{password}").as_bytes()),
                None => fields.symbol("ANONYMOUS").binary(&[]),
            };
        });
        Self {
            options: options.clone(),
            virtual_host,
            awaits_header: true,
            has_opened: false,
            peer_max_frame_size: 512,
            next_outgoing_id: 0,
            next_incoming_id: 0,
            window_end: 0,
            credit_end: 0,
            count: 0,
            first_count: 0,
            granted: 0,
            delivery_id: None,
            partial: Vec::new(),
            accepted: None,
            message: Vec::new(),
            is_too_large: false,
            peer_max_message_size: u64::MAX,
            unsent: VecDeque::new(),
        }
    }

    fn open(&mut self, out: &mut Vec<u8>) {
        self.awaits_header = true;
        out.extend_from_slice(AMQP_HEADER);
        frames::write(out, 0, descriptor::OPEN, |fields| {
            let hostname = self.virtual_host.as_ref().map(|name| format!("vhost:{name}"));
            fields
                .string(&self.options.client_name())
                .optional(hostname.as_deref(), Writer::string)
                .uint(MAX_FRAME_SIZE)
                .null();
            fields.optional(self.options.bridging.as_ref().map(|_| KEEP_ALIVE.as_millis() as u32), Writer::uint);
        });
        frames::write(out, 0, descriptor::BEGIN, |fields| {
            fields.null().uint(0).uint(WINDOW).uint(WINDOW);
        });
        let is_receiver = self.options.role != Role::Send;
        let is_anonymous = self.options.bridging.as_ref().is_some_and(|bridging| bridging.is_anonymous);
        // Otherwise a topic's messages would be lost while the link is down.
        let is_persistent =
            is_receiver && self.options.bridging.is_some() && self.options.address.starts_with("topic://");
        frames::write(out, 0, descriptor::ATTACH, |fields| {
            fields.string("lanemq").uint(0).bool(is_receiver).ubyte(u8::from(self.options.qos == 0)).ubyte(0);
            for (terminus, is_theirs) in [(descriptor::SOURCE, is_receiver), (descriptor::TARGET, !is_receiver)] {
                fields.composite(terminus, |fields| {
                    fields.optional((is_theirs && !is_anonymous).then_some(&*self.options.address), Writer::string);
                    if is_theirs && is_persistent {
                        fields.uint(UNSETTLED_STATE).symbol("never");
                    }
                });
            }
            fields.null().null().optional((!is_receiver).then_some(0), Writer::uint);
        });
    }

    fn take_frame(&mut self, mut payload: &[u8], state: &mut State, on_message: OnMessage) -> Result<()> {
        let (performative, fields) = Item::take_described(&mut payload)?;
        let mut fields = fields.items()?;
        match performative {
            descriptor::TRANSFER if self.options.role == Role::Send || !state.is_ready => {
                bail!("it sent a message unasked")
            }
            descriptor::TRANSFER => self.transfer(&Transfer::parse(fields)?, payload, state, on_message)?,
            descriptor::DISPOSITION => {
                let Disposition { first, last, state: outcome, is_settled, .. } = Disposition::parse(fields)?;
                let no_outcome = || {
                    is_settled.then(|| RemoteOutcome::Refused("it has settled the message without an outcome".into()))
                };
                match (remote_outcome(outcome)?.or_else(no_outcome), self.options.bridging.is_some()) {
                    (None, _) => {}
                    (Some(remote_outcome), true) => state.answers.extend(
                        (self.options.role == Role::Send).then_some(Answer { ids: first..=last, remote_outcome }),
                    ),
                    (Some(RemoteOutcome::Accepted | RemoteOutcome::NoSubscriber), false) => {
                        state.confirmed += u64::from(last.wrapping_sub(first)) + 1
                    }
                    (Some(RemoteOutcome::TryLater(cause) | RemoteOutcome::Refused(cause)), false) => {
                        bail!("the broker refused a message: {cause}")
                    }
                }
            }
            descriptor::FLOW => {
                let flow = Flow::parse(fields)?;
                self.window_end = flow.next_incoming_id.unwrap_or(0).wrapping_add(flow.incoming_window.min(WINDOW));
                if let Some(credit) = flow.credit {
                    self.credit_end = flow.delivery_count.unwrap_or(0).wrapping_add(credit.min(WINDOW));
                }
            }
            descriptor::SASL_OUTCOME => {
                ensure!(fields.field()?.uint()? == Some(0), "it refused the login: check user:password@ in the URL");
                ensure!(!self.has_opened, "it answered the login twice");
                self.has_opened = true;
                self.open(&mut state.output);
            }
            descriptor::OPEN => {
                let [_, _, max_frame_size, _, idle_timeout, _, _, _, _, properties] = fields.fields()?;
                state.remote.is_lanemq = properties.get("product").and_then(Item::name) == Some(b"lanemq");
                self.peer_max_frame_size =
                    max_frame_size.uint()?.unwrap_or(u32::MAX).clamp(512, MAX_FRAME_SIZE) as usize;
                state.heartbeat =
                    idle_timeout.uint()?.filter(|&time| time > 1).map(|time| Duration::from_millis(time.into()) / 2);
            }
            descriptor::BEGIN => {
                let [_, next_id, window] = fields.fields()?;
                self.next_incoming_id = next_id.uint()?.unwrap_or(0);
                self.window_end = window.uint()?.unwrap_or(0).min(WINDOW);
            }
            descriptor::ATTACH => {
                let attach = frames::Attach::parse(fields)?;
                self.first_count = attach.delivery_count;
                self.peer_max_message_size = attach.max_message_size;
                let terminus = if attach.is_receiver { attach.target } else { attach.source };
                state.is_ready = !terminus.is_null();
            }
            descriptor::DETACH => bail!("the broker ended the link: {}", cause(fields.fields::<3>()?[2])),
            descriptor::END | descriptor::CLOSE => bail!("the broker ended the connection: {}", cause(fields.field()?)),
            _ => {}
        }
        Ok(())
    }
}

impl ClientProtocol for Amqp {
    fn receive(&mut self, input: &[u8], state: &mut State, on_message: OnMessage) -> Result<usize> {
        if self.awaits_header {
            let Some(header) = input.first_chunk::<8>() else { return Ok(0) };
            ensure!(
                [SASL_HEADER, AMQP_HEADER].contains(&header),
                "it does not speak AMQP 1.0 on this port, or it expects TLS"
            );
            self.awaits_header = false;
            return Ok(header.len());
        }
        let mut used = 0;
        let was_ready = state.is_ready;
        while (was_ready || used == 0)
            && let Some(frame) = frames::next(&input[used..], MAX_FRAME_SIZE as usize)?
        {
            used += frame.length;
            if !frame.body.is_empty() {
                self.take_frame(frame.body, state, on_message)?;
            }
        }
        self.end_turn(state);
        Ok(used)
    }

    fn end_turn(&mut self, state: &mut State) {
        self.write_accepted(&mut state.output);
        if state.is_ready {
            self.give_credit(state);
        }
        while self.has_window()
            && let Some(frame) = self.unsent.pop_front()
        {
            state.output.extend(frame);
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        }
    }

    fn can_send(&self) -> bool {
        self.credit_end.wrapping_sub(self.count as u32) as i32 > 0 && self.has_window()
    }

    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()> {
        self.encode(message)?;
        self.transmit(&mut state.output);
        state.confirmed += u64::from(self.options.qos == 0);
        Ok(())
    }

    fn forward(&mut self, envelope: &Envelope, context: &lanemq_runtime::Context, state: &mut State) -> Result<u32> {
        self.message.clear();
        message::write(
            &mut self.message,
            &Delivery::default(),
            envelope,
            context,
            message::Receiver { is_qpid_jms: false, spelling: lanemq_core::Spelling::Slashes },
            context.clock.now(),
        );
        let max_size = self.peer_max_message_size;
        ensure!(self.message.len() as u64 <= max_size, "it takes messages of at most {max_size} bytes");
        Ok(self.transmit(&mut state.output))
    }

    fn settle(&mut self, id: Option<u32>, refusal: Option<&str>, state: &mut State) {
        match (id, refusal, &mut self.accepted) {
            (None, ..) => {}
            (Some(id), None, Some((_, last))) if last.checked_add(1) == Some(id) => *last = id,
            (Some(id), None, _) => {
                self.write_accepted(&mut state.output);
                self.accepted = Some((id, id));
            }
            (Some(id), Some(cause), _) => {
                let error = lanemq_amqp::codec::Error::new(
                    condition::PRECONDITION,
                    cause[..cause.floor_char_boundary(200)].to_owned(),
                );
                frames::write(&mut state.output, 0, descriptor::DISPOSITION, |fields| {
                    fields
                        .bool(RECEIVER)
                        .uint(id)
                        .null()
                        .bool(true)
                        .composite(descriptor::REJECTED, |fields| error.write(fields));
                });
            }
        }
    }

    fn heartbeat(&self, state: &mut State) {
        state.output.extend_from_slice(&frames::HEARTBEAT);
    }

    fn close(&self, state: &mut State) {
        frames::write(&mut state.output, 0, descriptor::CLOSE, |_| {});
    }
}
