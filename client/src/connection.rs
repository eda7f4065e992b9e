//! Joins a socket and a protocol.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use lanemq_core::Envelope;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep};

use crate::protocol::{ClientProtocol, OnMessage, State};
use crate::{
    Answer, ConnectOptions, Endpoint, Incoming, LoadProtocol, Outgoing, RemoteInfo, Role, amqp, amqp091, endpoint,
    mqtt, openwire, with_remedy,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_UNWRITTEN: usize = 64 << 10;
/// A broker that leaves this much of our acknowledgements unread is not read from.
const MAX_UNREAD: usize = 1 << 20;
const MIN_HEARTBEAT: Duration = Duration::from_millis(50);

pub struct Connection {
    stream: Box<dyn endpoint::Stream>,
    protocol: Box<dyn ClientProtocol>,
    state: State,
    input: Vec<u8>,
    has_unseen_input: bool,
    needs_flush: bool,
    next_heartbeat: Pin<Box<Sleep>>,
    is_receiver: bool,
    is_paused: bool,
    /// This is when the broker last showed that it is there.
    alive_at: Instant,
}

impl Connection {
    /// Returns once messages can be sent, or the subscription stands.
    pub async fn open(endpoint: &Endpoint, options: &ConnectOptions) -> Result<Self> {
        Self::open_at(endpoint, None, options).await
    }

    /// `found` is where to look for the endpoint's host, in place of DNS.
    pub async fn open_at(
        endpoint: &Endpoint,
        found: Option<std::net::SocketAddr>,
        options: &ConnectOptions,
    ) -> Result<Self> {
        let opening = async {
            ensure!(!endpoint.url()?.scheme().starts_with("http"), "--url takes amqp:// or mqtt://");
            let stream = endpoint.connect(found).await?;
            let login = endpoint.login()?;
            let mut state = State::default();
            let protocol: Box<dyn ClientProtocol> = match options.load_protocol {
                Some(LoadProtocol::Amqp091) => Box::new(amqp091::Amqp091::start(options, login, &mut state)),
                Some(LoadProtocol::OpenWire) => Box::new(openwire::OpenWire::start(options, login, &mut state)),
                None if endpoint.is_mqtt() => Box::new(mqtt::Mqtt::start(options, login, &mut state)?),
                None => Box::new(amqp::Amqp::start(options, login, endpoint.virtual_host(), &mut state)),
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
                is_receiver: options.role != Role::Send,
                is_paused: false,
                alive_at: Instant::now(),
            };
            while !connection.state.is_ready {
                connection.turn(|_| Ok(false)).await?;
            }
            anyhow::Ok(connection)
        };
        let result = tokio::time::timeout(CONNECT_TIMEOUT, opening)
            .await
            .context("it does not answer")
            .and_then(|opened| opened);
        let result = result.map_err(with_remedy);
        result.with_context(|| format!("cannot use the broker at {}", endpoint.redacted()))
    }

    pub fn can_send(&self) -> bool {
        self.state.output.len() < MAX_UNWRITTEN && self.protocol.can_send()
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
    pub async fn turn(&mut self, mut on_message: impl FnMut(Incoming) -> Result<bool>) -> Result<()> {
        poll_fn(|context| match self.poll_turn(context, &mut on_message) {
            Ok(false) => Poll::Pending,
            Ok(true) => Poll::Ready(Ok(())),
            Err(error) => Poll::Ready(Err(error)),
        })
        .await
    }

    fn poll_turn(&mut self, context: &mut Context, on_message: OnMessage) -> Result<bool> {
        if let Some(every) = self.state.heartbeat
            && self.next_heartbeat.as_mut().poll(context).is_ready()
        {
            self.next_heartbeat.as_mut().reset(Instant::now() + every.max(MIN_HEARTBEAT));
            self.protocol.heartbeat(&mut self.state);
        }
        self.protocol.end_turn(&mut self.state);
        // What the broker said before it hung up explains more than a failed write.
        let written = self.poll_write(context);
        if self.is_paused || (self.is_receiver && self.state.output.len() > MAX_UNREAD) {
            return Ok(written?);
        }
        if !std::mem::take(&mut self.has_unseen_input) {
            self.input.reserve(if self.input.is_empty() { 512 } else { 64 << 10 });
            match pin!(self.stream.read_buf(&mut self.input)).poll(context)? {
                Poll::Pending => return Ok(written?),
                Poll::Ready(0) if !self.state.is_ready => {
                    bail!("the broker closed the connection at once; a TLS listener needs amqps:// or mqtts://")
                }
                Poll::Ready(0) => bail!("the broker closed the connection"),
                Poll::Ready(_) => self.alive_at = Instant::now(),
            }
        }
        let was_ready = self.state.is_ready;
        let used = self.protocol.receive(&self.input, &mut self.state, on_message)?;
        self.input.drain(..used);
        self.has_unseen_input = !was_ready && used > 0;
        Ok(true)
    }

    fn poll_write(&mut self, context: &mut Context) -> std::io::Result<bool> {
        let mut stream = Pin::new(&mut self.stream);
        let output = &mut self.state.output;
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
        tokio::time::timeout(CLOSE_TIMEOUT, closing).await.unwrap_or(Ok(()))
    }
}

/// A bridge sends whole envelopes, hears about each, and settles what it has received only once that is safe.
impl Connection {
    /// Gives the id that its [`Answer`] will have. After an error nothing was sent, and the connection is good.
    pub fn forward(&mut self, envelope: &Envelope, context: &lanemq_runtime::Context) -> Result<u32> {
        self.protocol.forward(envelope, context, &mut self.state)
    }

    pub fn answers(&mut self) -> Vec<Answer> {
        std::mem::take(&mut self.state.answers)
    }

    /// Settles the oldest message that was received and not acknowledged.
    pub fn settle(&mut self, refusal: Option<&str>) {
        if let Some(id) = self.state.unsettled.pop_front() {
            self.protocol.settle(id, refusal, &mut self.state);
        }
    }

    /// Passes over the oldest message, so that the other broker keeps it.
    pub fn leave_unsettled(&mut self) {
        self.state.unsettled.pop_front();
    }

    pub fn remote(&self) -> RemoteInfo {
        self.state.remote
    }

    /// While it is paused nothing is read, and silence is not the other side's fault.
    pub fn pause(&mut self, is_paused: bool) {
        if self.is_paused {
            self.alive_at = Instant::now();
        }
        self.is_paused = is_paused;
    }

    pub fn check_alive(&self) -> Result<()> {
        ensure!(self.alive_at.elapsed() < IDLE_TIMEOUT, "nothing came from the broker for {IDLE_TIMEOUT:?}");
        let is_overdue = self.state.subscribing_since.is_some_and(|since| since.elapsed() > IDLE_TIMEOUT);
        ensure!(!is_overdue, "the broker has not answered the subscription");
        Ok(())
    }
}
