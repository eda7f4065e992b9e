//! A small client for `send`, `receive`, `demo` and `bench`: one connection that either sends to
//! one address or receives from one. It is built on the broker's codecs, because a load generator
//! must cost less per message than the broker that it measures.

mod amqp;
mod endpoint;
mod mqtt;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use lanemq_core::{Content, Delivery, Envelope};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep};

pub use endpoint::{DEFAULT_URL, Endpoint, Trust};

const CONNECT_WITHIN: Duration = Duration::from_secs(30);
const CLOSE_WITHIN: Duration = Duration::from_secs(5);
const MOST_UNWRITTEN: usize = 64 << 10;

#[derive(Clone)]
pub struct Plan {
    pub address: String,
    pub role: Role,
    /// 0 is without acknowledgements; in AMQP, presettled.
    pub qos: u8,
    /// For AMQP; in MQTT the QoS decides.
    pub is_durable: bool,
    pub is_mqtt_5: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    Receive { credit: u32, most: u64 },
}

impl Plan {
    pub fn new(address: &str, role: Role) -> Self {
        Self { address: address.into(), role, qos: 1, is_durable: true, is_mqtt_5: true }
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
}

impl Incoming<'_> {
    /// Bytes that end with the body, found without decoding.
    pub fn tail(&self) -> &[u8] {
        match self {
            Self::Amqp(payload, _) => payload,
            Self::Mqtt(message) => message.body,
        }
    }

    pub fn decode(&self) -> Result<(Delivery, Envelope, Content)> {
        match self {
            Self::Amqp(payload, source) => amqp::decode(payload, source),
            Self::Mqtt(message) => mqtt::decode(message),
        }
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
}

trait Protocol {
    /// Handles the whole frames at the start of `input`, and tells how many bytes they took. Until
    /// the connection is ready it stops after each, so that no message comes before it is wanted.
    fn receive(&mut self, input: &[u8], state: &mut State, take: Take) -> Result<usize>;
    fn can_send(&self) -> bool;
    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()>;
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
}

impl Connection {
    /// Returns once messages can be sent, or the subscription stands.
    pub async fn open(endpoint: &Endpoint, plan: &Plan) -> Result<Self> {
        let opening = async {
            anyhow::ensure!(!endpoint.url()?.scheme().starts_with("http"), "--url takes amqp:// or mqtt://");
            let (stream, login) = (endpoint.connect().await?, endpoint.login()?);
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
            self.next_heartbeat.as_mut().reset(Instant::now() + every);
            self.protocol.heartbeat(&mut self.state);
        }
        // What the broker said before it hung up explains more than a failed write.
        let written = self.poll_write(context);
        if !std::mem::take(&mut self.has_unseen_input) {
            self.input.reserve(if self.input.is_empty() { 512 } else { 64 << 10 });
            match pin!(self.stream.read_buf(&mut self.input)).poll(context)? {
                Poll::Pending => return Ok(written?),
                Poll::Ready(0) => bail!("the broker closed the connection"),
                Poll::Ready(_) => {}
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
        if self.needs_flush || written > 0 {
            self.needs_flush = stream.poll_flush(context)?.is_pending();
        }
        Ok(written > 0)
    }

    /// Leaves in good order, and waits until the broker has seen all acknowledgements.
    pub async fn close(mut self) -> Result<()> {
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
