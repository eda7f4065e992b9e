//! From CONNECT to CONNACK.

use std::sync::Arc;

use lanemq_core::{Address, Command, ConnectionTerms, Name, OpenSession, Sender, SessionState, Span, Will};
use lanemq_runtime::{Credentials, Turn};

use super::deliveries::{Deliveries, IDS_PER_KIND};
use super::publishes::MAX_ALIASES;
use super::subscriptions::MemberOptions;
use super::{Mqtt, Phase, SESSION, expiry_span};
use crate::codec::control::PeerCapabilities;
use crate::codec::packet::{self, Connect, Message};
use crate::codec::properties::{self, Value, put_number, put_text};
use crate::codec::wire::{MAX_PACKET_SIZE, Reader};
use crate::codec::{Checked, ProtocolError, Version, code, require};
use crate::inbound;

/// Before MQTT 5 a client cannot say how many unacknowledged messages it takes. With few, one
/// subscriber of many publishers falls behind.
const V3_WINDOW: u32 = 10_000;

pub(super) struct PendingConnect {
    /// It is kept here until the login is done.
    request: Option<Box<OpenSession>>,
    requested_expiry: Span,
    /// These go into the CONNACK.
    properties: Vec<u8>,
}

impl Mqtt {
    pub(super) fn connect(&mut self, first: u8, body: &[u8], turn: &mut Turn) -> Checked<()> {
        let reader = &mut Reader(body);
        let (version, is_bridge) = packet::version(reader)?;
        self.capabilities = PeerCapabilities::new(version);
        self.is_bridge = is_bridge;
        require(first == packet::CONNECT || version == Version::V31, || {
            ProtocolError::malformed("the CONNECT has flags set")
        })?;
        let connect = packet::connect(reader, version)?;
        let requested = connect.properties;
        self.capabilities.max_packet_size = requested.number(properties::MAXIMUM_PACKET).unwrap_or(u32::MAX);
        self.capabilities.wants_problems = requested.number(properties::WANTS_PROBLEMS) != Some(0);
        let no_method = || {
            ProtocolError::new(
                code::BAD_AUTH_METHOD,
                "there are no authentication methods: use a password or a certificate",
            )
        };
        require(!requested.has(properties::AUTH_METHOD), no_method)?;
        require(!requested.has(properties::AUTH_DATA), || {
            ProtocolError::protocol("there is authentication data but no method")
        })?;

        let mut answer = Vec::new();
        let client = self.client_id(&connect, &mut answer)?;
        self.sender = Arc::new(Sender { protocol: crate::PROTOCOL, client: client.clone(), user: None });
        // An operator may have chosen the bridge's client id.
        self.is_own_bridge = client.starts_with(lanemq_runtime::BRIDGE_PREFIX)
            || requested.iter().any(|property| matches!(property.value, Value::Pair("product", "lanemq")));
        self.agree_on_keep_alive(connect.keep_alive, &mut answer);

        let (expiry, window) = match version {
            Version::V5 => (
                expiry_span(requested.number(properties::SESSION_EXPIRY).unwrap_or(0)),
                requested.number(properties::RECEIVE_MAXIMUM).unwrap_or(u32::MAX).min(IDS_PER_KIND.into()),
            ),
            _ => (if connect.is_clean { Span::ZERO } else { Span::FOREVER }, V3_WINDOW),
        };
        self.has_session_expiry = expiry > Span::ZERO;
        // This is checked before the session is touched, and leaves space to say that its expiry was cut.
        require(self.capabilities.accepts_size(3 + answer.len() + 5 * usize::from(self.has_session_expiry)), || {
            ProtocolError::new(code::TOO_LARGE, "the client's maximum packet size is too small for the CONNACK")
        })?;
        self.deliveries = Deliveries::new(requested.number(properties::ALIAS_MAXIMUM).unwrap_or(0) as u16);
        let will = connect.will.as_ref().map(|will| self.will(will, turn)).transpose()?;
        let clean = connect.is_clean;
        let ends_on_refusal = version < Version::V5;
        let terms = ConnectionTerms { level: 3 + version as u8, keep_alive: self.keep_alive };
        let request = OpenSession { link: SESSION, client, clean, ends_on_refusal, expiry, will, window, terms };
        self.phase = Phase::PendingConnect(Box::new(PendingConnect {
            request: Some(Box::new(request)),
            requested_expiry: expiry,
            properties: answer,
        }));
        turn.log_in(Credentials::new(connect.user.unwrap_or_default(), connect.password.unwrap_or_default()));
        Ok(())
    }

    fn client_id(&self, connect: &Connect, answer: &mut Vec<u8>) -> Checked<Name> {
        if !connect.client.is_empty() {
            return Ok(connect.client.into());
        }
        let may_be_empty =
            self.capabilities.is_v5() || (self.capabilities.version == Version::V311 && connect.is_clean);
        require(may_be_empty, || ProtocolError::new(code::BAD_CLIENT_ID, "a persistent session needs a client id"))?;
        // It is the key to a session, so it must be hard to guess.
        let assigned = format!("auto-{:032x}", rand::random::<u128>());
        put_text(answer, properties::ASSIGNED_CLIENT_ID, &assigned);
        Ok(assigned.into())
    }

    fn agree_on_keep_alive(&mut self, requested: u16, answer: &mut Vec<u8>) {
        self.keep_alive = requested;
        let Some(limit) = self.context.limits.keep_alive else { return };
        let limit = limit.as_secs().clamp(1, u16::MAX.into()) as u16;
        if self.capabilities.is_v5() && (requested == 0 || requested > limit) {
            self.keep_alive = limit;
            put_number(answer, properties::SERVER_KEEP_ALIVE, limit.to_be_bytes());
        }
    }

    fn will(&self, will: &Message, turn: &Turn) -> Checked<Will> {
        let address = Address::parse_mqtt(will.topic)
            .map_err(|error| ProtocolError::new(code::BAD_TOPIC, format!("bad will topic: {error}")))?;
        let envelope = inbound::envelope(
            will,
            &address,
            &self.sender,
            &self.context.limits,
            turn.now,
            self.context.clock.wall_offset(),
        )?;
        let delay = Span::seconds(will.properties.number(properties::WILL_DELAY).unwrap_or(0).into());
        Ok(Will { envelope, delay })
    }

    pub(super) fn open_session(&mut self, user: Option<Name>, turn: &mut Turn) {
        let Phase::PendingConnect(opening) = &mut self.phase else { return };
        let Some(mut request) = opening.request.take() else { return };
        Arc::make_mut(&mut self.sender).user = user;
        if let Some(will) = &mut request.will {
            Arc::make_mut(&mut will.envelope).sender = self.sender.clone();
        }
        turn.commands.push(Command::OpenSession(request));
    }

    pub(super) fn session_opened(&mut self, state: SessionState, turn: &mut Turn) {
        let Phase::PendingConnect(opening) = &mut self.phase else { return };
        let mut answer = std::mem::take(&mut opening.properties);
        if state.expiry != opening.requested_expiry {
            let seconds = u32::try_from(state.expiry.0 / 1000).unwrap_or(u32::MAX);
            put_number(&mut answer, properties::SESSION_EXPIRY, seconds.to_be_bytes());
        }
        let needed = answer.len();
        put_number(&mut answer, properties::ALIAS_MAXIMUM, MAX_ALIASES.to_be_bytes());
        put_number(
            &mut answer,
            properties::MAXIMUM_PACKET,
            (self.max_packet_size().min(MAX_PACKET_SIZE) as u32).to_be_bytes(),
        );
        if self.is_own_bridge {
            properties::put_user(&mut answer, "product", "lanemq");
        }
        if !self.capabilities.accepts_size(3 + answer.len()) {
            answer.truncate(needed);
        }
        self.capabilities.accept(&mut turn.output, state.resumed, &answer);
        self.deliveries.expect_again(state.in_doubt);
        self.phase = Phase::Open;
        for id in state.outbound {
            self.release(id, turn);
        }
        for (filter, options) in state.shared {
            self.join(filter, MemberOptions::of(&options), turn);
        }
    }
}
