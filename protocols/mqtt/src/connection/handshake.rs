//! From CONNECT to CONNACK.

use std::sync::Arc;

use lanemq_core::{Address, Command, Name, OpenSession, Sender, SessionState, Span, Will};
use lanemq_runtime::{Credentials, Turn};

use super::deliveries::{Deliveries, IDS_PER_KIND};
use super::publishes::MAX_ALIASES;
use super::subscriptions::Terms;
use super::{Mqtt, Phase, SESSION, expiry_span};
use crate::codec::control::Dialect;
use crate::codec::packet::{self, Connect, Message};
use crate::codec::properties::{self, put_number, put_text};
use crate::codec::wire::{LONGEST_PACKET, Take};
use crate::codec::{Checked, Fault, Version, code, require};
use crate::inbound;

/// Before MQTT 5 a client cannot say how many unacknowledged messages it takes. With few, one
/// subscriber of many publishers falls behind.
const OLD_WINDOW: u32 = 10_000;

pub(super) struct Opening {
    /// Until the login is done.
    request: Option<Box<OpenSession>>,
    asked_expiry: Span,
    /// For the CONNACK.
    properties: Vec<u8>,
}

impl Mqtt {
    pub(super) fn connect(&mut self, first: u8, body: &[u8], turn: &mut Turn) -> Checked<()> {
        let take = &mut Take(body);
        let (version, is_bridge) = packet::version(take)?;
        (self.dialect, self.is_bridge) = (Dialect::new(version), is_bridge);
        require(first == packet::CONNECT || version == Version::V31, || Fault::malformed("the CONNECT has flags set"))?;
        let connect = packet::connect(take, version)?;
        let asked = connect.properties;
        self.dialect.largest_packet = asked.number(properties::MAXIMUM_PACKET).unwrap_or(u32::MAX);
        self.dialect.wants_problems = asked.number(properties::WANTS_PROBLEMS) != Some(0);
        let no_method = || {
            Fault::new(code::BAD_AUTH_METHOD, "there are no authentication methods: use a password or a certificate")
        };
        require(!asked.has(properties::AUTH_METHOD), no_method)?;
        require(!asked.has(properties::AUTH_DATA), || Fault::protocol("there is authentication data but no method"))?;

        let mut answer = Vec::new();
        let client = self.client_id(&connect, &mut answer)?;
        self.sender = Arc::new(Sender { protocol: crate::PROTOCOL, client: client.clone(), user: None });
        self.agree_on_keep_alive(connect.keep_alive, &mut answer);

        let (expiry, window) = match version {
            Version::V5 => (
                expiry_span(asked.number(properties::SESSION_EXPIRY).unwrap_or(0)),
                asked.number(properties::RECEIVE_MAXIMUM).unwrap_or(u32::MAX).min(IDS_PER_KIND.into()),
            ),
            _ => (if connect.is_clean { Span::ZERO } else { Span::FOREVER }, OLD_WINDOW),
        };
        self.has_session_expiry = expiry > Span::ZERO;
        // Before the session is touched, with room to say that its expiry was cut.
        require(self.dialect.can_take(3 + answer.len() + 5 * usize::from(self.has_session_expiry)), || {
            Fault::new(code::TOO_LARGE, "the client's maximum packet size is too small for the CONNACK")
        })?;
        self.deliveries = Deliveries::new(asked.number(properties::ALIAS_MAXIMUM).unwrap_or(0) as u16);
        let will = connect.will.as_ref().map(|will| self.will(will, turn)).transpose()?;
        let (clean, ends_on_refusal) = (connect.is_clean, version < Version::V5);
        let request = OpenSession { link: SESSION, client, clean, ends_on_refusal, expiry, will, window };
        self.phase = Phase::Opening(Box::new(Opening {
            request: Some(Box::new(request)),
            asked_expiry: expiry,
            properties: answer,
        }));
        turn.log_in(match connect.user.filter(|user| !user.is_empty()) {
            Some(user) => Credentials::Password(user.into(), connect.password.unwrap_or_default().into()),
            None => Credentials::None,
        });
        Ok(())
    }

    fn client_id(&self, connect: &Connect, answer: &mut Vec<u8>) -> Checked<Name> {
        if !connect.client.is_empty() {
            return Ok(connect.client.into());
        }
        let may_be_empty = self.dialect.is_v5() || (self.dialect.version == Version::V311 && connect.is_clean);
        require(may_be_empty, || Fault::new(code::BAD_CLIENT_ID, "a persistent session needs a client id"))?;
        // It is the key to a session, so it must be hard to guess.
        let assigned = format!("auto-{:032x}", rand::random::<u128>());
        put_text(answer, properties::ASSIGNED_CLIENT_ID, &assigned);
        Ok(assigned.into())
    }

    fn agree_on_keep_alive(&mut self, asked: u16, answer: &mut Vec<u8>) {
        self.keep_alive = asked;
        let longest = self.context.limits.keep_alive.map(|longest| longest.as_secs().clamp(1, u16::MAX.into()) as u16);
        if let Some(longest) = longest.filter(|&longest| self.dialect.is_v5() && (asked == 0 || asked > longest)) {
            self.keep_alive = longest;
            put_number(answer, properties::SERVER_KEEP_ALIVE, longest.to_be_bytes());
        }
    }

    fn will(&self, will: &Message, turn: &Turn) -> Checked<Will> {
        let address = Address::parse_mqtt(will.topic)
            .map_err(|error| Fault::new(code::BAD_TOPIC, format!("bad will topic: {error}")))?;
        let envelope = inbound::envelope(will, address, &self.sender, &self.context.limits, turn.now)?;
        let delay = Span::seconds(will.properties.number(properties::WILL_DELAY).unwrap_or(0).into());
        Ok(Will { envelope: Arc::new(envelope), delay })
    }

    pub(super) fn open_session(&mut self, user: Option<Name>, turn: &mut Turn) {
        let Phase::Opening(opening) = &mut self.phase else { return };
        let Some(mut request) = opening.request.take() else { return };
        Arc::make_mut(&mut self.sender).user = user;
        if let Some(will) = &mut request.will {
            Arc::make_mut(&mut will.envelope).sender = self.sender.clone();
        }
        turn.commands.push(Command::OpenSession(request));
    }

    pub(super) fn session_opened(&mut self, state: SessionState, turn: &mut Turn) {
        let Phase::Opening(opening) = &mut self.phase else { return };
        let mut answer = std::mem::take(&mut opening.properties);
        if state.expiry != opening.asked_expiry {
            let seconds = u32::try_from(state.expiry.0 / 1000).unwrap_or(u32::MAX);
            put_number(&mut answer, properties::SESSION_EXPIRY, seconds.to_be_bytes());
        }
        let needed = answer.len();
        put_number(&mut answer, properties::ALIAS_MAXIMUM, MAX_ALIASES.to_be_bytes());
        put_number(
            &mut answer,
            properties::MAXIMUM_PACKET,
            (self.largest_packet().min(LONGEST_PACKET) as u32).to_be_bytes(),
        );
        if self.sender.client.starts_with(lanemq_runtime::BRIDGE_PREFIX) {
            properties::put_user(&mut answer, "product", "lanemq");
        }
        if !self.dialect.can_take(3 + answer.len()) {
            answer.truncate(needed);
        }
        self.dialect.accept(&mut turn.output, state.resumed, &answer);
        self.deliveries.expect_again(state.in_doubt);
        self.phase = Phase::Open;
        for id in state.outbound {
            self.release(id, turn);
        }
        for (filter, options) in state.shared {
            self.join(filter, Terms::of(&options), turn);
        }
    }
}
