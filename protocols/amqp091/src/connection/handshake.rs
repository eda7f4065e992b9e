//! From the protocol header to an open connection: the login, the limits and the virtual host.

use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, LinkId, MAX_SHORT_NAME_BYTES, Name};
use lanemq_runtime::{Credentials, Turn};

use super::{Amqp091, FRAME_MAX, Phase};
use crate::channel::Capabilities;
use crate::codec::{Field, HEADERS, Malformed, Reader, Table, Writer, method};
use crate::error::{Checked, Code, Error};

const HEARTBEAT_SECONDS: u16 = 60;
const MIN_FRAME_MAX: usize = 4096;
/// Clients look for these before they use RabbitMQ's extensions.
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

fn credentials(mechanism: &str, response: &[u8]) -> Checked<Credentials> {
    let (user, password) = match mechanism {
        "EXTERNAL" | "ANONYMOUS" => return Ok(Credentials::None),
        "PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            (parts.next(), parts.next())
        }
        "AMQPLAIN" => {
            let table = Table::checked(response)?;
            let text = |name| if let Some(Field::Text(text)) = table.get(name) { Some(text) } else { None };
            (text("LOGIN"), text("PASSWORD"))
        }
        _ => return Err(Code::AccessRefused.because(format_args!("lanemq does not have the mechanism '{mechanism}'"))),
    };
    match user.and_then(|user| str::from_utf8(user).ok()).zip(password) {
        Some((user, password)) => Ok(Credentials::new(user, password)),
        None => Err(Malformed("the login has no user in UTF-8, or no password").into()),
    }
}

impl Amqp091 {
    pub(super) fn take_header(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        let header = input.get(..HEADERS[0].len())?;
        if !HEADERS.contains(&header) {
            turn.output.extend_from_slice(HEADERS[0]);
            turn.fail("the first bytes are no header of AMQP 0-9-1");
            return None;
        }
        Writer::method(&mut turn.output, 0, method::CONNECTION_START, |fields| {
            fields.octet(0).octet(9).table(|properties| {
                properties.text("product", "lanemq").text("version", env!("CARGO_PKG_VERSION"));
                properties.table("capabilities", |capabilities| {
                    for name in CAPABILITIES {
                        capabilities.flag(name, true);
                    }
                });
            });
            let mechanisms =
                if self.has_certificate { "PLAIN AMQPLAIN EXTERNAL ANONYMOUS" } else { "PLAIN AMQPLAIN ANONYMOUS" };
            fields.long_bytes(mechanisms.as_bytes()).long_bytes(b"en_US");
        });
        self.phase = Phase::AwaitingStartOk;
        Some(header.len())
    }

    pub(super) fn take_connection_method(&mut self, mut reader: Reader, turn: &mut Turn) -> Checked<()> {
        match (reader.method()?, self.phase) {
            (method::CONNECTION_START_OK, Phase::AwaitingStartOk) => {
                self.read_client_properties(reader.table()?);
                turn.log_in(credentials(reader.name()?, reader.long_bytes()?)?);
                self.phase = Phase::LoggingIn;
            }
            (method::CONNECTION_TUNE_OK, Phase::AwaitingTuneOk) => {
                self.agree(reader.short()?, reader.long()? as usize, reader.short()?)?
            }
            (method::CONNECTION_OPEN, Phase::AwaitingOpen) => match reader.name()? {
                "/" if !turn.awaits_namespace => self.open(turn),
                virtual_host => {
                    turn.enter(virtual_host, true);
                    self.virtual_host = Some(Box::new(virtual_host.into()));
                    self.phase = Phase::LoggingIn;
                }
            },
            (method::CONNECTION_CLOSE, _) => self.begin_closing(turn),
            (method::CONNECTION_UPDATE_SECRET, Phase::Open) => {
                return Err(Error::not_implemented("connection.update-secret"));
            }
            (method, _) => {
                return Err(Code::CommandInvalid
                    .because(format_args!("method {} of class {} is out of place on channel 0", method.1, method.0)));
            }
        }
        Ok(())
    }

    fn read_client_properties(&mut self, properties: Table) {
        let announced =
            if let Some(Field::Table(table)) = properties.get("capabilities") { table } else { Table::default() };
        let has = |name| matches!(announced.get(name), Some(Field::Bool(true)));
        let text = |name| properties.get(name).and_then(Field::text);
        self.shared.capabilities = Capabilities {
            hears_of_cancel: has("consumer_cancel_notify"),
            hears_of_blocking: has("connection.blocked"),
            changes_prefetch: text("product") == Some("py-amqp"),
        };
        let name = text("connection_name").filter(|name| !name.is_empty());
        self.connection_name = name.map(|name| name[..name.floor_char_boundary(MAX_SHORT_NAME_BYTES)].into());
    }

    pub(super) fn tune(&mut self, user: Option<Name>, turn: &mut Turn) {
        Arc::make_mut(&mut self.shared.sender).user = user;
        Writer::method(&mut turn.output, 0, method::CONNECTION_TUNE, |fields| {
            fields.short(self.channel_max).long(FRAME_MAX as u32).short(HEARTBEAT_SECONDS);
        });
        self.phase = Phase::AwaitingTuneOk;
    }

    /// A limit of zero leaves the broker's in force.
    fn agree(&mut self, channel_max: u16, frame_max: usize, heartbeat: u16) -> Checked<()> {
        if frame_max != 0 && !(MIN_FRAME_MAX..=FRAME_MAX).contains(&frame_max) {
            return Err(Code::NotAllowed.because(format_args!("frame_max must be from {MIN_FRAME_MAX} to {FRAME_MAX}")));
        }
        self.shared.frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max };
        if channel_max != 0 {
            self.channel_max = self.channel_max.min(channel_max);
        }
        self.heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
        self.phase = Phase::AwaitingOpen;
        Ok(())
    }

    /// The core is asked first, so that a node without a leader does not let the client in.
    pub(super) fn open(&mut self, turn: &mut Turn) {
        turn.commands.push(Command::ReportBlocking);
        let request = match self.connection_name.take() {
            Some(name) => {
                Arc::make_mut(&mut self.shared.sender).client = name.clone();
                Command::Claim { container: name, sole: false }
            }
            None => Command::Sync(LinkId::default()),
        };
        self.shared.ask(0, request, turn);
        self.phase = Phase::Opening;
    }

    pub(super) fn opened(&mut self, turn: &mut Turn) {
        Writer::method(&mut turn.output, 0, method::CONNECTION_OPEN.ok(), |fields| {
            fields.name("");
        });
        self.phase = Phase::Open;
    }
}
