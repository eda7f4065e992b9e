//! A small client for bridges and commands: one connection that either sends to one address or
//! receives from one. It is built on the broker's codecs, because they bound all input, and because
//! a load generator must cost less per message than the broker that it measures.
//!
//! This crate is internal to lanemq and has no stable API.

mod amqp;
mod bridging;
pub mod discovery;
mod endpoint;
mod mqtt;
pub mod pem;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use lanemq_core::{Content, Delivery, Envelope};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep};

pub use bridging::{Answer, Bridging, Verdict};
pub use endpoint::{DEFAULT_URL, Endpoint, Trust};
pub use mqtt::topic_of as mqtt_topic;

const CONNECT_WITHIN: Duration = Duration::from_secs(30);
const CLOSE_WITHIN: Duration = Duration::from_secs(5);
const MOST_UNWRITTEN: usize = 64 << 10;
/// A broker that leaves this much of our acknowledgements unread is not read from.
const MOST_UNREAD: usize = 1 << 20;
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Plan {
    pub address: String,
    pub role: Role,
    /// 0 is without acknowledgements; in AMQP, presettled.
    pub qos: u8,
    /// For AMQP; in MQTT the QoS decides.
    pub is_durable: bool,
    pub is_mqtt_5: bool,
    pub bridging: Option<Bridging>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    Receive { credit: u32, most: u64 },
}

impl Plan {
    pub fn new(address: &str, role: Role) -> Self {
        Self { address: address.into(), role, qos: 1, is_durable: true, is_mqtt_5: true, bridging: None }
    }

    fn client_name(&self) -> String {
        self.bridging.as_ref().map_or_else(unique_name, |bridging| bridging.client.clone())
    }

    fn largest_message(&self) -> usize {
        self.bridging.as_ref().map_or(usize::MAX, |bridging| bridging.largest_message)
    }
}

#[derive(Default)]
pub struct Outgoing<'a> {
    pub body: &'a [u8],
    pub is_text: bool,
    pub group: Option<&'a str>,
    pub priority: Option<u8>,
    pub ttl: Option<Duration>,
}

pub enum Incoming<'a> {
    /// With the address that it is received from.
    Amqp(&'a [u8], &'a str),
    Mqtt(&'a lanemq_mqtt::codec::packet::Message<'a>),
    /// It is too large or malformed, and can only be settled.
    Unreadable(String),
}

impl Incoming<'_> {
    /// Bytes that end with the body, found without decoding.
    pub fn tail(&self) -> &[u8] {
        match self {
            Self::Amqp(payload, _) => payload,
            Self::Mqtt(message) => message.body,
            Self::Unreadable(_) => &[],
        }
    }

    pub fn decode(&self) -> Result<(Delivery, Envelope, Content)> {
        match self {
            Self::Amqp(payload, source) => amqp::decode(payload, source),
            Self::Mqtt(message) => mqtt::decode(message),
            Self::Unreadable(cause) => bail!("a message cannot be read: {cause}"),
        }
    }

    /// Only from a cluster, over AMQP.
    pub fn epoch(&self) -> Option<u64> {
        let Self::Amqp(payload, _) = self else { return None };
        lanemq_amqp::message::Sections::scan(payload).ok()?.annotations.get("x-opt-epoch")?.milliseconds()
    }
}

/// A receiver takes whatever its broker has accepted.
fn no_limits() -> lanemq_runtime::Limits {
    lanemq_runtime::Limits { message_size: usize::MAX, properties: usize::MAX, ..Default::default() }
}

/// Gets each message, and says whether to acknowledge it.
type Take<'a> = &'a mut dyn FnMut(Incoming) -> Result<bool>;

#[derive(Default)]
struct State {
    output: Vec<u8>,
    is_ready: bool,
    sent: u64,
    confirmed: u64,
    heartbeat: Option<Duration>,
    /// A bridge takes its session's messages before its SUBSCRIBE is answered.
    subscribing_since: Option<Instant>,
    /// For a bridge: what the broker has said about its messages.
    answers: Vec<Answer>,
    /// For a bridge: the ids of the messages that it has yet to settle. A presettled one has none.
    unsettled: VecDeque<Option<u32>>,
}

trait Protocol: Send {
    /// Handles the whole frames at the start of `input`, and tells how many bytes they took. Until
    /// the connection is ready it stops after each, so that no message comes before it is wanted.
    fn receive(&mut self, input: &[u8], state: &mut State, take: Take) -> Result<usize>;
    fn can_send(&self) -> bool;
    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()>;
    /// Gives the id that its answer will have.
    fn forward(&mut self, envelope: &Envelope, context: &lanemq_runtime::Context, state: &mut State) -> Result<u32>;
    fn settle(&mut self, id: Option<u32>, refusal: Option<&str>, state: &mut State);
    /// Writes what has been gathered.
    fn end_turn(&mut self, _state: &mut State) {}
    fn heartbeat(&self, state: &mut State);
    fn close(&self, state: &mut State);
}

pub struct Connection {
    stream: Box<dyn endpoint::Stream>,
    protocol: Box<dyn Protocol>,
    state: State,
    input: Vec<u8>,
    has_unseen_input: bool,
    needs_flush: bool,
    next_heartbeat: Pin<Box<Sleep>>,
    is_receiver: bool,
    is_paused: bool,
    /// When the broker last showed that it is there.
    alive_at: Instant,
}

impl Connection {
    /// Returns once messages can be sent, or the subscription stands.
    pub async fn open(endpoint: &Endpoint, plan: &Plan) -> Result<Self> {
        Self::open_at(endpoint, None, plan).await
    }

    /// `found` is where to look for the endpoint's host, in place of DNS.
    pub async fn open_at(endpoint: &Endpoint, found: Option<std::net::SocketAddr>, plan: &Plan) -> Result<Self> {
        let opening = async {
            anyhow::ensure!(!endpoint.url()?.scheme().starts_with("http"), "--url takes amqp:// or mqtt://");
            let (stream, login) = (endpoint.connect(found).await?, endpoint.login()?);
            let mut state = State::default();
            let protocol: Box<dyn Protocol> = match endpoint.is_mqtt() {
                true => Box::new(mqtt::Mqtt::start(plan, login, &mut state)?),
                false => Box::new(amqp::Amqp::start(plan, login, &mut state)),
            };
            let next_heartbeat = Box::pin(tokio::time::sleep(Duration::ZERO));
            let mut connection = Self {
                stream,
                protocol,
                state,
                input: Vec::new(),
                has_unseen_input: false,
                needs_flush: false,
                next_heartbeat,
                is_receiver: plan.role != Role::Send,
                is_paused: false,
                alive_at: Instant::now(),
            };
            while !connection.state.is_ready {
                connection.turn(|_| Ok(false)).await?;
            }
            anyhow::Ok(connection)
        };
        let result =
            tokio::time::timeout(CONNECT_WITHIN, opening).await.context("it does not answer").and_then(|opened| opened);
        result.with_context(|| format!("cannot use the broker at {}", endpoint.shown()))
    }

    pub fn can_send(&self) -> bool {
        self.state.output.len() < MOST_UNWRITTEN && self.protocol.can_send()
    }

    /// The message leaves with the next [`Self::turn`].
    pub fn send(&mut self, message: &Outgoing) -> Result<()> {
        self.state.sent += 1;
        self.protocol.send(message, &mut self.state)
    }

    pub fn confirmed(&self) -> u64 {
        self.state.confirmed
    }

    pub fn unconfirmed(&self) -> u64 {
        self.state.sent.saturating_sub(self.state.confirmed)
    }

    /// Writes and reads, and returns once either has got somewhere. It may be cancelled.
    pub async fn turn(&mut self, mut take: impl FnMut(Incoming) -> Result<bool>) -> Result<()> {
        poll_fn(|context| match self.poll_turn(context, &mut take) {
            Ok(false) => Poll::Pending,
            result => Poll::Ready(result.map(drop)),
        })
        .await
    }

    fn poll_turn(&mut self, context: &mut Context, take: Take) -> Result<bool> {
        if let Some(every) = self.state.heartbeat
            && self.next_heartbeat.as_mut().poll(context).is_ready()
        {
            self.next_heartbeat.as_mut().reset(Instant::now() + every.max(SHORTEST_HEARTBEAT));
            self.protocol.heartbeat(&mut self.state);
        }
        self.protocol.end_turn(&mut self.state);
        // What the broker said before it hung up explains more than a failed write.
        let written = self.poll_write(context);
        if self.is_paused || (self.is_receiver && self.state.output.len() > MOST_UNREAD) {
            return Ok(written?);
        }
        if !std::mem::take(&mut self.has_unseen_input) {
            self.input.reserve(if self.input.is_empty() { 512 } else { 64 << 10 });
            match pin!(self.stream.read_buf(&mut self.input)).poll(context)? {
                Poll::Pending => return Ok(written?),
                Poll::Ready(0) => bail!("the broker closed the connection"),
                Poll::Ready(_) => self.alive_at = Instant::now(),
            }
        }
        let was_ready = self.state.is_ready;
        let used = self.protocol.receive(&self.input, &mut self.state, take)?;
        self.input.drain(..used);
        self.has_unseen_input = !was_ready && used > 0;
        Ok(true)
    }

    fn poll_write(&mut self, context: &mut Context) -> std::io::Result<bool> {
        let (mut stream, output) = (Pin::new(&mut self.stream), &mut self.state.output);
        let mut written = 0;
        while written < output.len()
            && let Poll::Ready(count @ 1..) = stream.as_mut().poll_write(context, &output[written..])?
        {
            written += count;
        }
        output.drain(..written);
        // A full socket has made room, so a large message is getting through a slow link.
        if written > 0 && !output.is_empty() {
            self.alive_at = Instant::now();
        }
        if self.needs_flush || written > 0 {
            self.needs_flush = stream.poll_flush(context)?.is_pending();
        }
        Ok(written > 0)
    }

    /// Leaves in good order, and waits until the broker has seen all acknowledgements.
    pub async fn close(mut self) -> Result<()> {
        self.protocol.end_turn(&mut self.state);
        self.protocol.close(&mut self.state);
        let closing = async {
            self.stream.write_all(&self.state.output).await?;
            self.stream.flush().await?;
            // How the broker ends its side makes no difference any more.
            let _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
            anyhow::Ok(())
        };
        tokio::time::timeout(CLOSE_WITHIN, closing).await.unwrap_or(Ok(()))
    }
}

/// A name that no other client is likely to have. MQTT brokers need not take a longer one.
fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("lanemq-{:016x}", RandomState::new().hash_one(0))
}
