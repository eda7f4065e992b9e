//! From CONNECT to CONNECTED: the version, heart-beats, the login and the client id.

use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, Name, Refusal};
use lanemq_runtime::{Credentials, Turn};

use super::{Phase, Stomp, short_id};
use crate::codec::{Frame, FrameWriter, Version};
use crate::error::{Checked, Error};

/// The broker sends and expects heart-beats no more often than this.
const MIN_HEARTBEAT_MILLISECONDS: u32 = 100;

#[derive(Clone, Copy, Default)]
pub(super) struct Heartbeats {
    pub send_every: Option<Duration>,
    pub max_silence: Option<Duration>,
}

/// What a CONNECT frame has asked for, kept while its login is checked.
pub(super) struct Connecting {
    client_id: Option<Name>,
    host: Option<Box<str>>,
    /// The agreed milliseconds between the broker's heart-beats, and between the client's. Zero is none.
    intervals: (u32, u32),
}

fn agreed_intervals(frame: &Frame) -> Checked<(u32, u32)> {
    let Some(header) = frame.text("heart-beat") else { return Ok((0, 0)) };
    let agree = |text: &str| {
        let wanted: u32 = text.trim().parse().ok()?;
        Some(if wanted == 0 { 0 } else { wanted.max(MIN_HEARTBEAT_MILLISECONDS) })
    };
    let intervals = header.split_once(',').and_then(|(sends, receives)| agree(receives).zip(agree(sends)));
    intervals.ok_or(Error::Invalid("heart-beat", "two numbers of milliseconds with a comma between them"))
}

impl Stomp {
    pub(super) fn connect(&mut self, frame: &Frame, turn: &mut Turn) {
        let offered = frame.text("accept-version").unwrap_or("1.0");
        let is_offered = |version: &Version| offered.split(',').any(|offer| offer.trim() == version.as_str());
        let Some(version) = Version::NEWEST_FIRST.into_iter().find(is_offered) else {
            let cause = "accept-version must list 1.0, 1.1 or 1.2";
            let mut error = FrameWriter::new(&mut turn.output, Version::V1_0, "ERROR");
            error.header("version", "1.0,1.1,1.2");
            error.header("message", cause);
            error.finish(b"");
            return turn.fail(cause);
        };
        self.version = version;
        // Clients of version 1.0 often write a space after the colon.
        let value_of = |name| frame.text(name).map(|value| if version == Version::V1_0 { value.trim() } else { value });
        let client_id = value_of("client-id").map(|id| short_id("client-id", id)).transpose();
        let host = value_of("host").map(Box::from);
        match (client_id, agreed_intervals(frame)) {
            (Ok(client_id), Ok(intervals)) => self.phase = Phase::Connecting(Connecting { client_id, host, intervals }),
            (Err(error), _) | (_, Err(error)) => return self.fail(&error, turn),
        }
        let [user, password] = ["login", "passcode"].map(|name| value_of(name).unwrap_or_default());
        turn.log_in(Credentials::new(user, password.as_bytes()));
    }

    pub(super) fn continue_connecting(&mut self, user: Option<Name>, turn: &mut Turn) {
        let Phase::Connecting(connecting) = &mut self.phase else { return };
        let sender = Arc::make_mut(&mut self.sender);
        sender.user = user;
        // Most clients put the name that they have dialled here, and that never has a `/` before it.
        if let Some(host) = connecting.host.take().or_else(|| turn.awaits_namespace.then(Box::default)) {
            return turn.enter(&host, host.starts_with('/'));
        }
        let Some(client_id) = connecting.client_id.clone() else { return self.finish_connecting(turn) };
        // As in JMS, one connection at a time has a client id, and with it the durable subscriptions.
        sender.client = client_id.clone();
        self.has_client_id = true;
        turn.commands.push(Command::Claim { container: client_id, sole: true });
    }

    pub(super) fn client_id_claimed(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        match result {
            Ok(()) => self.finish_connecting(turn),
            Err(refusal) => self.fail(&format_args!("client-id: {refusal}"), turn),
        }
    }

    fn finish_connecting(&mut self, turn: &mut Turn) {
        let Phase::Connecting(Connecting { intervals: (sends, expects), .. }) = self.phase else { return };
        self.phase = Phase::Connected;
        let duration = |milliseconds: u32| (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()));
        // Both sides need a margin for the network and for their timers.
        self.heartbeats = Heartbeats {
            send_every: duration(sends).map(|interval| interval * 3 / 4),
            max_silence: duration(expects).map(|interval| interval * 2),
        };
        // This frame has no escapes in any version.
        let mut frame = FrameWriter::new(&mut turn.output, Version::V1_0, "CONNECTED");
        frame.header("version", self.version.as_str());
        frame.header("heart-beat", &format!("{sends},{expects}"));
        frame.header("session", &self.sender.client);
        frame.header("server", concat!("lanemq/", env!("CARGO_PKG_VERSION")));
        frame.finish(b"");
    }
}
