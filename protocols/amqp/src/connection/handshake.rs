//! Protocol headers, SASL, open and close.

use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, Ending, Name, Refusal};
use lanemq_runtime::{Credentials, LoginError, Turn};

use super::{Amqp, MAX_FRAME_SIZE};
use crate::codec::frames::{self, AMQP_HEADER, Frame, SASL_HEADER, mandatory};
use crate::codec::{Checked, Error, Item, Items, Writer, condition, descriptor, require};

const SOLE_CONNECTION: &str = "sole-connection-for-container";
const MIN_FRAME_SIZE: u32 = 512;
const MIN_HEARTBEAT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Header,
    SaslInit,
    SaslResponse,
    LoggingIn {
        with_sasl: bool,
    },
    HeaderAfterSasl,
    AwaitingOpen,
    /// The client has named a namespace.
    Entering {
        is_sole: bool,
    },
    Claiming,
    Open,
}

impl Amqp {
    pub(super) fn protocol_header(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        let start = &input[..input.len().min(AMQP_HEADER.len())];
        let may_be_sasl = self.phase == Phase::Header && SASL_HEADER.starts_with(start);
        if !may_be_sasl && !AMQP_HEADER.starts_with(start) {
            turn.output.extend_from_slice(AMQP_HEADER);
            turn.fail(match start {
                [b'A', b'M', b'Q', b'P', ..] => "the client speaks another version than AMQP 1.0 or 0-9-1",
                _ => "the first bytes are no AMQP header: is this an AMQP client, and does it expect TLS?",
            });
        }
        if turn.is_closing() || start.len() < AMQP_HEADER.len() {
            return None;
        }
        if may_be_sasl {
            turn.output.extend_from_slice(SASL_HEADER);
            let mechanisms: &[&str] =
                if self.has_certificate { &["EXTERNAL", "PLAIN", "ANONYMOUS"] } else { &["PLAIN", "ANONYMOUS"] };
            frames::write(&mut turn.output, 0, descriptor::SASL_MECHANISMS, |fields| {
                fields.symbols(mechanisms);
            });
            self.phase = Phase::SaslInit;
        } else if self.phase == Phase::Header {
            self.phase = Phase::LoggingIn { with_sasl: false };
            turn.log_in(Credentials::None);
        } else {
            turn.output.extend_from_slice(AMQP_HEADER);
            self.phase = Phase::AwaitingOpen;
        }
        Some(start.len())
    }

    pub(super) fn handshake(&mut self, frame: &Frame, turn: &mut Turn) -> Checked<()> {
        let (performative, fields) = Item::take_described(&mut { frame.body })?;
        let mut fields = fields.items()?;
        let credentials = match (self.phase, performative, frame.is_sasl) {
            (Phase::AwaitingOpen, descriptor::OPEN, false) => return self.open(fields, turn),
            (Phase::SaslResponse, descriptor::SASL_RESPONSE, true) => {
                plain(fields.field()?.binary()?.unwrap_or_default())?
            }
            (Phase::SaslInit, descriptor::SASL_INIT, true) => {
                match (fields.field()?.text()?, fields.field()?.binary()?) {
                    (Some("PLAIN"), None | Some([])) => {
                        frames::write(&mut turn.output, 0, descriptor::SASL_CHALLENGE, |fields| {
                            fields.binary(&[]);
                        });
                        self.phase = Phase::SaslResponse;
                        return Ok(());
                    }
                    (Some("PLAIN"), Some(response)) => plain(response)?,
                    (Some("ANONYMOUS"), _) => Credentials::None,
                    (Some("EXTERNAL"), _) if self.has_certificate => Credentials::None,
                    _ => {
                        return Err(Error::new(condition::UNAUTHORIZED, "the SASL mechanism is none of those offered"));
                    }
                }
            }
            _ => {
                return Err(Error::new(
                    condition::ILLEGAL_STATE,
                    "a frame came out of turn, before the connection was open",
                ));
            }
        };
        self.phase = Phase::LoggingIn { with_sasl: true };
        turn.log_in(credentials);
        Ok(())
    }

    pub(super) fn finish_login(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        let with_sasl = self.phase == Phase::LoggingIn { with_sasl: true };
        match result {
            Ok(_) if matches!(self.phase, Phase::Entering { .. }) => {
                self.claim(self.phase == Phase::Entering { is_sole: true }, turn);
            }
            Ok(user) if with_sasl => {
                write_sasl_outcome(turn, 0);
                Arc::make_mut(&mut self.sender).user = user;
                self.phase = Phase::HeaderAfterSasl;
            }
            Ok(user) => {
                turn.output.extend_from_slice(AMQP_HEADER);
                Arc::make_mut(&mut self.sender).user = user;
                self.phase = Phase::AwaitingOpen;
            }
            Err(error) => self.fail(&Error::new(condition::UNAUTHORIZED, error.to_string()), turn),
        }
    }

    fn open(&mut self, fields: Items, turn: &mut Turn) -> Checked<()> {
        let [container, hostname, max_frame_size, _, idle_timeout, _, _, _, desired, properties] = fields.fields()?;
        self.is_qpid_jms = properties.get("product").and_then(Item::name) == Some(b"QpidJMS");
        let container = Name::new(mandatory(container.text()?, "container-id")?);
        let max_frame_size = max_frame_size.uint()?.unwrap_or(u32::MAX);
        require(max_frame_size >= MIN_FRAME_SIZE, || {
            Error::new(condition::INVALID_FIELD, "max-frame-size is below 512")
        })?;
        self.peer_max_frame_size = MAX_FRAME_SIZE.min(max_frame_size as usize);
        let idle_timeout = idle_timeout.uint()?.filter(|&timeout| timeout > 0);
        self.heartbeat = idle_timeout.map(|timeout| MIN_HEARTBEAT.max(Duration::from_millis(timeout.into()) / 2));
        let sender = Arc::make_mut(&mut self.sender);
        sender.protocol = crate::PROTOCOL;
        sender.client = container;
        let is_sole = desired.lists(SOLE_CONNECTION);
        match hostname
            .text()?
            .and_then(|hostname| hostname.strip_prefix("vhost:"))
            .or(turn.awaits_namespace.then_some(""))
        {
            Some(namespace) => {
                turn.enter(namespace, true);
                self.phase = Phase::Entering { is_sole };
            }
            None => self.claim(is_sole, turn),
        }
        Ok(())
    }

    fn claim(&mut self, sole: bool, turn: &mut Turn) {
        turn.commands.push(Command::Claim { container: self.sender.client.clone(), sole });
        self.phase = Phase::Claiming;
    }

    pub(super) fn claimed(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        self.write_open(turn, result.is_err());
        self.phase = Phase::Open;
        if let Err(refusal) = result {
            let error = Error::new(condition::INVALID_FIELD, format!("the container id {refusal}"));
            frames::write(&mut turn.output, 0, descriptor::CLOSE, |fields| {
                fields.composite(descriptor::ERROR, |fields| {
                    error.write_fields(fields);
                    fields.map(|info| {
                        info.symbol("invalid-field").symbol("container-id");
                    });
                });
            });
            turn.fail(error);
        }
    }

    fn write_open(&self, turn: &mut Turn, has_failed: bool) {
        let limits = &self.context.limits;
        // The standard asks for half of the real time, to allow for delays.
        let idle_timeout =
            limits.amqp_idle_timeout.map(|timeout| u32::try_from(timeout.as_millis() / 2).unwrap_or(u32::MAX));
        frames::write(&mut turn.output, 0, descriptor::OPEN, |fields| {
            fields.string("lanemq").null().uint(MAX_FRAME_SIZE as u32).ushort(self.last_channel());
            fields.optional(idle_timeout, Writer::uint).null().null();
            fields.symbols(&["ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", SOLE_CONNECTION]).null();
            fields.map(|properties| {
                properties.symbol("product").string("lanemq").symbol("version").string(env!("CARGO_PKG_VERSION"));
                if has_failed {
                    properties.symbol("amqp:connection-establishment-failed").bool(true);
                }
            });
        });
    }

    pub(super) fn last_channel(&self) -> u16 {
        u16::try_from(self.context.limits.amqp_sessions.saturating_sub(1)).unwrap_or(u16::MAX)
    }

    pub(super) fn close(&mut self, mut fields: Items, turn: &mut Turn) -> Checked<()> {
        let is_clean = fields.field()?.is_null();
        for channel in 0..self.sessions.len() {
            self.end_links(channel as u16, is_clean, turn);
        }
        frames::write(&mut turn.output, 0, descriptor::CLOSE, |_| {});
        turn.close(if is_clean { Ending::Seen } else { Ending::Lost });
        Ok(())
    }

    /// Tells the peer of an error that ends the connection, in the way that its phase allows.
    pub(super) fn write_error(&self, error: &Error, turn: &mut Turn) {
        match self.phase {
            Phase::Header | Phase::HeaderAfterSasl => return,
            // The standard's way to say that SASL is needed.
            Phase::LoggingIn { with_sasl: false } => return turn.output.extend_from_slice(SASL_HEADER),
            Phase::SaslInit | Phase::SaslResponse | Phase::LoggingIn { .. } => {
                return write_sasl_outcome(turn, if error.condition() == condition::FORCED { 4 } else { 1 });
            }
            Phase::AwaitingOpen | Phase::Entering { .. } | Phase::Claiming => self.write_open(turn, true),
            Phase::Open => {}
        }
        frames::write(&mut turn.output, 0, descriptor::CLOSE, |fields| error.write(fields));
    }
}

fn write_sasl_outcome(turn: &mut Turn, code: u8) {
    frames::write(&mut turn.output, 0, descriptor::SASL_OUTCOME, |fields| {
        fields.ubyte(code);
    });
}

fn plain(response: &[u8]) -> Checked<Credentials> {
    let mut parts = response.splitn(3, |&byte| byte == 0);
    match (parts.next(), parts.next().map(str::from_utf8), parts.next()) {
        (Some(acting_as), Some(Ok(user)), Some(password)) if acting_as.is_empty() || acting_as == user.as_bytes() => {
            Ok(Credentials::Password(user.into(), password.into()))
        }
        _ => {
            Err(Error::new(condition::UNAUTHORIZED, "the PLAIN response is malformed, or asks to act as another user"))
        }
    }
}
