//! Joins a socket and a protocol.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep};

use crate::protocol::{Protocol, State, Take};
use crate::{Endpoint, Incoming, Outgoing, Plan, Role, amqp, endpoint, mqtt, with_remedy};

const CONNECT_WITHIN: Duration = Duration::from_secs(30);
const CLOSE_WITHIN: Duration = Duration::from_secs(5);
const MAX_UNWRITTEN: usize = 64 << 10;
/// A broker that leaves this much of our acknowledgements unread is not read from.
const MAX_UNREAD: usize = 1 << 20;
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(50);

pub struct Connection {
    stream: Box<dyn endpoint::Stream>,
    pub(crate) protocol: Box<dyn Protocol>,
    pub(crate) state: State,
    input: Vec<u8>,
    has_unseen_input: bool,
    needs_flush: bool,
    next_heartbeat: Pin<Box<Sleep>>,
    is_receiver: bool,
    pub(crate) is_paused: bool,
    /// When the broker last showed that it is there.
    pub(crate) alive_at: Instant,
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
                false => Box::new(amqp::Amqp::start(plan, login, endpoint.virtual_host(), &mut state)),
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
        let result = result.map_err(with_remedy);
        result.with_context(|| format!("cannot use the broker at {}", endpoint.shown()))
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
