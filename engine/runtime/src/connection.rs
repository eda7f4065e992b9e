//! Joins a socket, an adapter and the core: one batch of commands per read, one write per turn.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use lanemq_core::{Broadcast, Command, Ending, Event, LogIn, LoginError, Name, Rates};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, Sleep};

use crate::client_login::{Checked, ClientLogin, Entry};
use crate::output::PendingWrite;
use crate::rates::{Throttle, Verdict};
use crate::{
    Adapter, Client, ClientSetting, Peer, ShardHandle, Stopped, Timeouts, Transport, Turn, bridge_export, buffers,
    log_limit,
};

/// A peer that leaves this much of our answers unread is not read from.
const MAX_UNREAD_ANSWERS: usize = 1 << 20;
/// Byte credit goes back in portions, well before the core would run out of it.
const MIN_GRANT_BYTES: u32 = 64 << 10;
/// A closing connection may take this long to hand over its last bytes.
const LINGER: Duration = Duration::from_secs(2);
/// A delivery's payload is prefetched this many events before it is encoded, and its envelope twice as many.
const PREFETCH_DISTANCE: usize = 4;
const MAX_SLEEP: Duration = Duration::from_secs(86_400);

struct Connection<S, A> {
    stream: S,
    adapter: A,
    peer: Peer,
    client: Client,
    shard: ShardHandle,
    turn: Turn,
    input: Vec<u8>,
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
    /// Until the connection is established, this is when it was accepted.
    read_at: Instant,
    written_at: Instant,
}

/// Runs one connection to its end.
pub(crate) fn serve<S, A>(
    shard: &ShardHandle,
    login: ClientLogin,
    stream: S,
    input: Vec<u8>,
    adapter: A,
    peer: Peer,
    accepted_at: Instant,
) -> impl Future<Output = ()> + use<S, A>
where
    S: Transport,
    A: Adapter,
{
    let client = connect::<A>(shard, &peer);
    // It is boxed, because an async block keeps space for each place that a value is moved to.
    let mut connection = Box::new(Connection {
        client,
        shard: shard.clone(),
        turn: Turn::default(),
        is_stalled: !input.is_empty(),
        input,
        has_input_ended: false,
        bytes_read: 0,
        command_count: 0,
        reads_large: false,
        delivery_bytes: 0,
        pending: None,
        credit_to_grant: 0,
        login,
        throttle: None,
        charged: 0,
        timeouts: Timeouts::default(),
        is_timer_set: false,
        read_at: accepted_at,
        written_at: accepted_at,
        stream,
        adapter,
        peer,
    });
    async move {
        let result = {
            let mut sleep = pin!(tokio::time::sleep(Duration::ZERO));
            poll_fn(|context| connection.poll(context, sleep.as_mut())).await
        };
        Box::pin(connection.finish(result)).await;
    }
}

fn connect<A: Adapter>(shard: &ShardHandle, peer: &Peer) -> Client {
    let client = Client::connect_across_failovers(shard, A::READ_AHEAD);
    client.configure(ClientSetting::Connection { protocol: A::NAME, address: peer.address });
    client
}

fn prefetch_deliveries(upcoming: &[Event]) {
    if let Some(Event::Deliver(_, envelope)) = upcoming.get(2 * PREFETCH_DISTANCE) {
        envelope.prefetch();
    }
    if let Some(Event::Deliver(_, envelope)) = upcoming.get(PREFETCH_DISTANCE) {
        envelope.prefetch_payload();
    }
}

impl<S: Transport, A: Adapter> Connection<S, A> {
    fn poll(&mut self, context: &mut Context, mut sleep: Pin<&mut Sleep>) -> Poll<io::Result<()>> {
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
                return Poll::Ready(Ok(()));
            }
            has_more |= self.turn.login.is_some() || self.turn.namespace.is_some();
            if !has_more && (could_read || !self.can_read()) {
                buffers::shrink(&mut self.input);
                buffers::shrink(&mut self.turn.output);
                return Poll::Pending;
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
        self.shard = shard;
    }

    fn take_events(&mut self, mut events: Vec<Event>) {
        if !events.is_empty() {
            if self.adapter.serves_bridge() {
                events = Broadcast::expand_all(events);
                bridge_export::export_deliveries(&mut events, self.shard.context().identity);
            }
            buffers::enlarge(&mut self.turn.output, buffers::READ_BYTES);
        }
        let mut events = events.into_iter();
        while let Some(event) = events.next() {
            prefetch_deliveries(events.as_slice());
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

    fn poll_login(&mut self, context: &mut Context) -> bool {
        if let Some(credentials) = self.turn.login.take() {
            let client = if A::TAKES_OVER { self.adapter.sender().client.clone() } else { Name::default() };
            self.login.begin(self.peer.clone(), client, *credentials);
        }
        if let Some(named) = self.turn.namespace.take() {
            match self.login.choose(&named, &self.peer) {
                Ok(Some(entry)) => self.enter(entry, context),
                stays => self.finish_login(stays.map(|_| self.adapter.sender().user.clone())),
            }
            return true;
        }
        let Poll::Ready(checked) = self.login.poll_check(context, &self.peer, &self.shard, A::NAMES_NAMESPACE) else {
            return false;
        };
        match checked {
            Ok(Checked::Enter(entry)) => self.enter(entry, context),
            Ok(Checked::Choose(user)) => {
                self.turn.awaits_namespace = true;
                self.finish_login(Ok(user));
            }
            Err(error) => self.finish_login(Err(error)),
        }
        true
    }

    #[cold]
    fn enter(&mut self, Entry { identity, shard }: Entry, context: &Context) {
        if shard.namespace_name() != self.shard.namespace_name() {
            self.client.ending = Ending::Unseen;
            self.client = connect::<A>(&shard, &self.peer);
            *self.adapter.context_mut() = shard.context();
            self.turn.now = shard.now();
            self.shard = shard;
            // The new client has yet to be polled.
            context.waker().wake_by_ref();
        }
        let sender = self.adapter.sender();
        let client = A::TAKES_OVER.then(|| (sender.protocol, sender.client.clone()));
        self.turn.commands.push(Command::LogIn(Box::new(LogIn { identity, client })));
        // Without a core the client is told at its first request, when its protocol has a way to say why.
        if !self.client.is_served()
            && let Some(user) = self.login.finish()
        {
            self.finish_login(Ok(user));
        }
    }

    #[cold]
    fn take_admission(&mut self, result: Result<Rates, LoginError>) {
        let admitting = self.login.finish();
        let user = admitting.clone().unwrap_or_else(|| self.adapter.sender().user.clone());
        let shard = &self.shard;
        if admitting.is_none() {
            shard.forgive_rate_usage(&user);
        }
        match result {
            Ok(rates) => self.throttle = shard.meter(user.clone(), rates).map(|meter| Box::new(Throttle::new(meter))),
            Err(error) => shard.note_refused_login(&self.peer, user.as_ref(), error),
        }
        if admitting.is_some() {
            self.finish_login(result.map(|_| user));
        }
    }

    fn finish_login(&mut self, result: Result<Option<Name>, LoginError>) {
        // The wait for a hash was not the client's time.
        self.read_at = Instant::now();
        self.is_timer_set = false;
        if result.is_ok() {
            self.stream.raise_limits();
        }
        self.adapter.logged_in(result, &mut self.turn);
    }

    /// Charges the messages that have been read since the last call to the user's rates.
    #[inline]
    fn charge_rate(&mut self) {
        if let Some(throttle) = &mut self.throttle {
            throttle.charge(self.turn.commands.get(self.charged..).unwrap_or_default());
            self.charged = self.turn.commands.len();
        }
    }

    /// The handshake is never held up, because it has a time limit.
    #[inline]
    fn must_wait_for_rate(&mut self, context: &mut Context) -> bool {
        self.charge_rate();
        let Some(throttle) = &mut self.throttle else { return false };
        let Timeouts { is_established: true, idle_timeout, .. } = self.adapter.timeouts() else { return false };
        match throttle.poll(context, &self.adapter.sender().client, idle_timeout.map(|timeout| timeout / 3)) {
            Verdict::Read => return false,
            Verdict::Wait => {}
            Verdict::WaitAndRemind => self.adapter.left_unread(&mut self.turn),
        }
        self.is_stalled |= !self.input.is_empty();
        // The silence up to the end of the wait is not the peer's.
        self.read_at = throttle.resumes_at().unwrap_or(self.read_at);
        true
    }

    /// Reads frame by frame, so that a full buffer does not get past the rate at once.
    fn receive_at_rate(&mut self, context: &mut Context) -> usize {
        let mut used = 0;
        while self.adapter.wants_input()
            && !self.turn.is_closing()
            && let Some(length) = self.adapter.receive_one(&self.input[used..], &mut self.turn)
        {
            used += length;
            if self.must_wait_for_rate(context) {
                break;
            }
        }
        used
    }

    fn can_read(&self) -> bool {
        let unwritten = self.pending.as_ref().map_or(0, |pending| pending.bytes.len() - pending.delivery_bytes);
        unwritten + self.turn.output.len() - self.delivery_bytes < MAX_UNREAD_ANSWERS
            && !self.turn.is_closing()
            && !self.has_input_ended
            && self.adapter.wants_input()
    }

    /// Returns true if there was something to do.
    fn poll_input(&mut self, context: &mut Context) -> io::Result<bool> {
        if !self.can_read() {
            return Ok(false);
        }
        let mut count = 0;
        if !self.is_stalled {
            let limit = if self.reads_large { buffers::LARGE_READ_BYTES } else { buffers::READ_BYTES };
            buffers::enlarge(&mut self.input, limit);
            let mut spare = bytes::BufMut::limit(&mut self.input, limit);
            count = match pin!(self.stream.read_buf(&mut spare)).poll(context) {
                Poll::Pending => {
                    self.throttle.iter_mut().for_each(|throttle| throttle.note_all_read());
                    return Ok(false);
                }
                // TLS says so when the peer ends without its closing alert, as most devices do.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                Poll::Ready(count) => count?,
            };
            if count == 0 {
                self.has_input_ended = true;
                self.adapter.input_ended(&self.input, &mut self.turn);
                return Ok(true);
            }
            self.shard.count_received(count);
            if self.timeouts.is_established {
                self.read_at = Instant::now();
            }
        }
        self.turn.commands.reserve(self.command_count.into());
        self.is_stalled = false;
        let used = match self.throttle {
            None => self.adapter.receive(&self.input, &mut self.turn),
            Some(_) => self.receive_at_rate(context),
        };
        self.command_count = self.turn.commands.len().min(4096) as u16;
        self.reads_large = self.timeouts.is_established
            && count >= buffers::READ_BYTES / 2
            && self.turn.commands.len() <= count / 1024;
        self.input.drain(..used);
        self.bytes_read += used;
        self.is_stalled = !self.input.is_empty() && (self.is_stalled || !self.adapter.wants_input());
        Ok(true)
    }

    /// The timer is set anew only when it fires or the pace changes, never for a message.
    fn poll_timer(&mut self, context: &mut Context, mut sleep: Pin<&mut Sleep>, may_read: bool) {
        let timeouts = self.adapter.timeouts();
        if timeouts == self.timeouts && !sleep.is_elapsed() && self.is_timer_set {
            return;
        }
        let now = Instant::now();
        // Silence is not the peer's fault while it is we who do not read.
        let has_new_timeout = (timeouts.is_established, timeouts.idle_timeout)
            != (self.timeouts.is_established, self.timeouts.idle_timeout);
        if timeouts.is_established && (has_new_timeout || !may_read) {
            self.read_at = self.read_at.max(now);
        }
        self.timeouts = timeouts;
        self.is_timer_set = true;
        let handshake = self.shard.limits().handshake_timeout;
        let idle_timeout = if timeouts.is_established {
            timeouts.idle_timeout
        } else {
            // The time that a password check takes is not the client's.
            (!self.login.is_under_way()).then_some(handshake)
        };
        if let Some(idle_timeout) = idle_timeout.filter(|&idle_timeout| now >= self.read_at + idle_timeout) {
            self.adapter.timed_out(&mut self.turn);
            return self.turn.fail(if timeouts.is_established {
                format!("nothing came for {idle_timeout:?}")
            } else {
                format!("no login within limits.handshake_timeout ({idle_timeout:?})")
            });
        }
        if timeouts.heartbeat.is_some_and(|every| now >= self.written_at + every) {
            self.written_at = now;
            self.adapter.heartbeat(&mut self.turn);
        }
        if timeouts.wake_at.is_some_and(|wake_at| wake_at <= self.turn.now) {
            self.adapter.woken(&mut self.turn);
            self.timeouts.wake_at = self.adapter.timeouts().wake_at;
        }
        let deadlines = [
            idle_timeout.map(|idle_timeout| self.read_at + idle_timeout),
            timeouts.heartbeat.map(|every| self.written_at + every),
            self.timeouts.wake_at.map(|wake_at| now + (wake_at - self.turn.now).into()),
        ];
        sleep.as_mut().reset(deadlines.into_iter().flatten().fold(now + MAX_SLEEP, Instant::min));
        if sleep.poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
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
