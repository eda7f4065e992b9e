//! Joins a socket, an adapter and the core: one batch of commands per read, one write per turn.

mod activity;
mod idle;
mod input;
mod large_frame;
mod login;
mod timer;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use lanemq_core::{Broadcast, Command, Ending, Envelope, Event};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::{Instant, Sleep};

use activity::Activity;
pub use idle::{IdleConnection, Serving};
use large_frame::LargeFrame;

use crate::client_login::ClientLogin;
use crate::output::PendingWrite;
use crate::rates::Throttle;
use crate::{
    Adapter, Client, ClientSetting, Peer, ShardHandle, Stopped, Timeouts, Transport, Turn, bridge_export, buffers,
    log_limit,
};

/// Byte credit goes back in portions, well before the core would run out of it.
const MIN_GRANT_BYTES: u32 = 64 << 10;
/// A closing connection may take this long to hand over its last bytes.
const LINGER: Duration = Duration::from_secs(2);

struct Connection<S, A> {
    stream: S,
    adapter: A,
    peer: Peer,
    client: Client,
    shard: ShardHandle,
    turn: Turn,
    input: Vec<u8>,
    /// While there is one, `input` is empty.
    large_frame: Option<Box<LargeFrame>>,
    /// The adapter stopped before the end of `input`.
    is_stalled: bool,
    has_input_ended: bool,
    bytes_read: usize,
    /// The last read made this many commands, and the next will likely make as many.
    command_count: u16,
    /// The last read was a full one of large messages, so the next may be longer without making more commands.
    reads_large: bool,
    /// This is the part of the turn's output that deliveries made.
    delivery_bytes: usize,
    /// There is one only while the socket is full.
    pending: Option<Box<PendingWrite>>,
    credit_to_grant: u32,
    login: ClientLogin,
    /// There is one only if the user has a rate.
    throttle: Option<Box<Throttle>>,
    /// So many of the turn's commands have been charged to it.
    charged: usize,
    timeouts: Timeouts,
    is_timer_set: bool,
    activity: Activity,
    /// The timer has found it quiet for long enough to give up its task.
    is_quiet: bool,
    /// Until the connection is established, this is when it was accepted.
    read_at: Instant,
    written_at: Instant,
}

/// Says why a connection's task is done.
enum Exit {
    Closing,
    Idle,
}

pub(crate) fn serve<S: Transport, A: Adapter>(
    shard: ShardHandle,
    login: ClientLogin,
    stream: S,
    input: Vec<u8>,
    adapter: A,
    peer: Peer,
    accepted_at: Instant,
) -> Serving {
    let client = connect::<A>(&shard, &peer);
    let new = Connection::new(stream, adapter, peer, client, shard, login, accepted_at);
    Box::pin(Box::new(Connection { is_stalled: !input.is_empty(), input, ..new }).run())
}

fn connect<A: Adapter>(shard: &ShardHandle, peer: &Peer) -> Client {
    let client = Client::connect_across_failovers(shard, A::READ_AHEAD);
    client.configure(ClientSetting::Connection { protocol: A::NAME, address: peer.address });
    client
}

impl<S: Transport, A: Adapter> Connection<S, A> {
    fn new(
        stream: S,
        adapter: A,
        peer: Peer,
        client: Client,
        shard: ShardHandle,
        login: ClientLogin,
        since: Instant,
    ) -> Self {
        Self {
            turn: Turn::default(),
            input: Vec::new(),
            large_frame: None,
            is_stalled: false,
            has_input_ended: false,
            bytes_read: 0,
            command_count: 0,
            reads_large: false,
            delivery_bytes: 0,
            pending: None,
            credit_to_grant: 0,
            throttle: None,
            charged: 0,
            timeouts: Timeouts::default(),
            is_timer_set: false,
            activity: Activity::new(shard.now()),
            is_quiet: false,
            read_at: since,
            written_at: since,
            stream,
            adapter,
            peer,
            client,
            shard,
            login,
        }
    }

    /// It is boxed, because a future keeps space for each place that a value is moved to.
    async fn run(mut self: Box<Self>) -> Option<(IdleConnection, Instant)> {
        let result = {
            let mut sleep = pin!(tokio::time::sleep(Duration::ZERO));
            match poll_fn(|context| self.poll(context, sleep.as_mut())).await {
                Ok(Exit::Idle) => return Some((self.into_idle()?, sleep.deadline())),
                result => result.map(drop),
            }
        };
        Box::pin(self.finish(result)).await;
        None
    }

    fn poll(&mut self, context: &mut Context, mut sleep: Pin<&mut Sleep>) -> Poll<io::Result<Exit>> {
        let polled = ready!(self.client.collect(context));
        // The rest of a delivery must not leave a deposed leader, and nothing else can follow half of one.
        if polled.stopped == Some(Stopped::NoLeader) && self.pending.is_some() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        if let Some(shard) = polled.new_shard.filter(|shard| *shard != self.shard) {
            self.follow(shard);
        }
        self.turn.now = self.shard.now();
        self.take_events(polled.events);
        if polled.stopped.is_some() && !self.turn.is_closing() {
            self.adapter.shut_down(&mut self.turn);
            self.turn.close(Ending::Seen);
        }
        // The log has one line for a change of leader, not one for each client.
        if polled.stopped == Some(Stopped::NoLeader) {
            self.turn.fault = None;
        }
        let mut may_read = polled.may_read;
        loop {
            let could_read = self.can_read();
            let mut has_more = self.poll_login(context);
            may_read &= !self.must_wait_for_rate(context);
            has_more |= may_read && self.poll_input(context)?;
            self.poll_timer(context, sleep.as_mut(), may_read);
            self.adapter.end_turn(&mut self.turn);
            // A peer that has gone may still have left acks and publishes to read.
            if self.poll_output(context).is_err() {
                self.abandon_write();
                self.pending = None;
                self.delivery_bytes = 0;
                self.turn.output.clear();
                self.turn.large_bodies = Default::default();
                if !has_more && may_read {
                    self.turn.close(Ending::Lost);
                }
            }
            if self.submit() && has_more {
                may_read = self.client.may_read();
            }
            if self.turn.is_closing() {
                return Poll::Ready(Ok(Exit::Closing));
            }
            has_more |= self.turn.login.is_some() || self.turn.namespace.is_some();
            if !has_more && (could_read || !self.can_read()) {
                buffers::shrink(&mut self.input);
                buffers::shrink(&mut self.turn.output);
                let is_idle = self.is_quiet && self.confirm_idle(context, may_read);
                return if is_idle { Poll::Ready(Ok(Exit::Idle)) } else { Poll::Pending };
            }
        }
    }

    /// The limits stay as the client has been told them.
    #[cold]
    fn follow(&mut self, shard: ShardHandle) {
        let (context, new) = (self.adapter.context_mut(), shard.context());
        *context = if new.limits == context.limits {
            new
        } else {
            Arc::new(crate::Context { limits: context.limits, ..crate::Context::clone(&new) })
        };
        // The new leader's clock may be behind the last one's.
        self.activity = Activity::new(shard.now());
        self.shard = shard;
    }

    fn take_events(&mut self, mut events: Vec<Event>) {
        if !events.is_empty() {
            if self.adapter.serves_bridge() {
                events = Broadcast::expand_all(events);
                bridge_export::export_deliveries(&mut events, self.shard.context().identity);
            }
            buffers::enlarge(&mut self.turn.output, buffers::READ_BYTES);
            self.activity.note(self.turn.now);
        }
        let mut events = events.into_iter();
        while let Some(event) = events.next() {
            Envelope::prefetch_among(events.as_slice(), |event| match event {
                Event::Deliver(_, envelope) => Some(envelope),
                _ => None,
            });
            if self.turn.is_closing() {
                return;
            }
            let before = self.turn.output.len();
            let is_delivery = matches!(event, Event::Deliver(..) | Event::Broadcast(_));
            match event {
                Event::LoggedIn(result) => self.take_admission(result),
                Event::Broadcast(broadcast) => self.take_broadcast(broadcast),
                event => self.adapter.handle(event, &mut self.turn),
            }
            if is_delivery {
                self.delivery_bytes += self.turn.output.len() - before;
            }
        }
    }

    fn take_broadcast(&mut self, Broadcast { link, envelopes }: Broadcast) {
        for envelope in envelopes.iter() {
            if self.turn.is_closing() {
                return;
            }
            self.adapter.deliver_shared(Broadcast::delivery(link, envelope.size()), envelope, &mut self.turn);
        }
        envelopes.recycle();
    }

    fn poll_output(&mut self, context: &mut Context) -> io::Result<()> {
        if let Some(mut pending) = self.pending.take() {
            let progress = self.poll_write(context, &mut pending);
            let Poll::Ready(Ok(())) = progress else { return self.keep(pending, progress) };
            buffers::shrink(&mut pending.bytes);
        }
        let mut pending = PendingWrite {
            bytes: std::mem::take(&mut self.turn.output),
            bodies: std::mem::take(&mut self.turn.large_bodies),
            done: 0,
            delivery_bytes: std::mem::take(&mut self.delivery_bytes),
            byte_credit: std::mem::take(&mut self.turn.byte_credit),
            commands: std::mem::take(&mut self.turn.after_write),
        };
        let progress = self.poll_write(context, &mut pending);
        let Poll::Ready(Ok(())) = progress else { return self.keep(Box::new(pending), progress) };
        self.turn.output = pending.bytes;
        Ok(())
    }

    fn keep(&mut self, pending: Box<PendingWrite>, progress: Poll<io::Result<()>>) -> io::Result<()> {
        self.pending = Some(pending);
        if let Poll::Ready(result) = progress { result } else { Ok(()) }
    }

    /// Part of the output may have arrived, and what is delivered at most once must not come again.
    fn abandon_write(&mut self) {
        if let Some(pending) = &mut self.pending {
            self.turn.commands.append(&mut pending.commands);
        }
        self.turn.commands.append(&mut self.turn.after_write);
    }

    fn poll_write(&mut self, context: &mut Context, pending: &mut PendingWrite) -> Poll<io::Result<()>> {
        if !pending.bytes.is_empty() {
            ready!(pending.poll_write(context, &mut self.stream))?;
            self.shard.count_sent(pending.done);
            if self.timeouts.heartbeat.is_some() {
                self.written_at = Instant::now();
            }
        }
        pending.bytes.clear();
        self.credit_to_grant += pending.byte_credit;
        self.turn.commands.append(&mut pending.commands);
        Poll::Ready(Ok(()))
    }

    fn submit(&mut self) -> bool {
        if self.credit_to_grant >= MIN_GRANT_BYTES {
            self.turn
                .commands
                .push(Command::Grant { byte_credit: std::mem::take(&mut self.credit_to_grant), window: 0 });
        }
        self.charge_rate();
        self.charged = 0;
        let commands = std::mem::take(&mut self.turn.commands);
        let has_commands = !commands.is_empty();
        if has_commands {
            self.client.submit_read(commands, std::mem::take(&mut self.bytes_read));
        }
        has_commands
    }

    fn log_end(&self, result: &io::Result<()>) {
        let protocol = A::NAME;
        let peer = self.peer.address;
        let sender = self.adapter.sender();
        let user = sender.user.as_ref().or(self.peer.external_user.as_ref()).map(|user| log_limit::shortened(user));
        let client = Some(log_limit::shortened(&sender.client)).filter(|client| !client.is_empty());
        let (cause, is_fault) = match (&self.turn.fault, result) {
            (Some(cause), _) => (cause.to_string(), true),
            (None, Err(error)) => (error.to_string(), error.kind() == io::ErrorKind::InvalidData),
            (None, Ok(())) => ("the client has closed its socket".into(), false),
        };
        let is_abrupt = result.is_err() || (A::HAS_CLOSE_FRAME && self.turn.ending == Some(Ending::Lost));
        // A load balancer's probe leaves before it has logged in.
        let is_notable = is_fault || (is_abrupt && self.timeouts.is_established);
        match (is_notable && log_limit::DISCONNECTS.allows(), is_fault) {
            (true, true) => tracing::warn!(protocol, %peer, user, client, cause, "closing a connection"),
            (true, false) => tracing::info!(protocol, %peer, user, client, cause, "a connection was lost"),
            (false, _) => tracing::debug!(protocol, %peer, user, client, "a connection has ended"),
        }
    }

    async fn finish(mut self: Box<Self>, result: io::Result<()>) {
        self.abandon_write();
        self.submit();
        self.log_end(&result);
        self.large_frame = None;
        let Self { mut stream, mut client, mut turn, mut input, pending, throttle, .. } = *self;
        // A whole fleet may be leaving at once.
        input.clear();
        buffers::shrink(&mut input);
        buffers::shrink(&mut turn.output);
        client.ending = turn.ending.unwrap_or(Ending::Lost);
        drop((client, throttle));
        let close = async {
            result?;
            if let Some(mut pending) = pending {
                poll_fn(|context| pending.poll_write(context, &mut stream)).await?;
            }
            turn.large_bodies.merge_into(&mut turn.output);
            stream.write_all(&turn.output).await?;
            stream.shutdown().await?;
            // Closing with input unread would reset the connection, and could destroy our last frames.
            tokio::io::copy_buf(&mut BufReader::with_capacity(512, &mut stream), &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(LINGER, close).await;
    }
}
