//! Stands in for the core on a node that has none: it sends the inbox to the leader, and fills the mailboxes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use lanemq_core::{Ending, Event, LoginError};
use tokio::sync::oneshot;

use super::ack_delay::AckDelay;
use super::envelopes::ReceivedEnvelopes;
use super::messages::{Number, ToFollower, ToLeader};
use super::wire::Wire;
use crate::inbox::Input;
use crate::logins::Admitted;
use crate::mailbox::Mailbox;
use crate::{ShardHandle, Stopped, Traffic, Transport};

/// When this node stops, its clients get this long to leave.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

struct FollowerEnd {
    shard: ShardHandle,
    wire: Wire,
    delay: AckDelay,
    inputs: VecDeque<Input>,
    last_number: Number,
    mailboxes: HashMap<Number, Arc<Mailbox>>,
    /// The key is a mailbox's address.
    numbers: HashMap<usize, Number>,
    logins: HashMap<Number, oneshot::Sender<Result<Admitted, LoginError>>>,
    envelopes: ReceivedEnvelopes,
    events: Vec<Event>,
    reported: Traffic,
    stop_by: Option<Instant>,
}

/// Serves the clients of `shard` through the leader at the other end of `stream`, until the future ends or is dropped.
pub fn follow(shard: ShardHandle, stream: Box<dyn Transport>) -> impl Future<Output = io::Result<()>> {
    FollowerEnd::new(shard, stream).run()
}

impl FollowerEnd {
    fn new(shard: ShardHandle, stream: Box<dyn Transport>) -> Self {
        Self {
            reported: shard.traffic(),
            shard,
            wire: Wire::new(stream),
            delay: AckDelay::new(),
            inputs: VecDeque::new(),
            last_number: 0,
            mailboxes: HashMap::new(),
            numbers: HashMap::new(),
            logins: HashMap::new(),
            envelopes: ReceivedEnvelopes::default(),
            events: Vec::new(),
            stop_by: None,
        }
    }

    async fn run(mut self) -> io::Result<()> {
        // With tokio's budget, reading could leave nothing for the heartbeat. The wire bounds each turn instead.
        tokio::task::unconstrained(poll_fn(|context| self.poll(context))).await?;
        for &client in self.mailboxes.keys() {
            self.wire.put(&ToLeader::Disconnect(client, Ending::Seen))?;
        }
        self.stop_clients();
        self.wire.close().await;
        Ok(())
    }

    fn poll(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while let Poll::Ready(frame) = self.wire.poll_frame(context)? {
            let Some(mut frame) = frame else { return Poll::Ready(Ok(())) };
            while let Some(message) = frame.next()? {
                self.receive(message)?;
            }
        }
        if self.wire.poll_heartbeat(context)? {
            let (now, before) = (self.shard.traffic(), self.reported);
            self.reported = now;
            self.put(&ToLeader::Heartbeat { received: now.received - before.received, sent: now.sent - before.sent })?;
        }
        let mut inbox = self.shard.inbox().lock();
        inbox.waker = Some(context.waker().clone());
        self.inputs.extend(inbox.inputs.drain(..));
        drop(inbox);
        loop {
            while self.wire.has_space()
                && let Some(input) = self.inputs.pop_front()
            {
                self.send(input)?;
            }
            if !self.wire.has_space() {
                self.delay.end();
            }
            if !self.delay.poll_is_due(context) || self.wire.poll_write(context)?.is_pending() {
                break;
            }
            self.delay.note_written();
        }
        match self.stop_by.is_some_and(|deadline| self.mailboxes.is_empty() || Instant::now() >= deadline) {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }

    fn send(&mut self, input: Input) -> io::Result<()> {
        let client = input.mailbox().and_then(|mailbox| self.numbers.get(&Arc::as_ptr(mailbox).addr())).copied();
        let message = match (input, client) {
            (Input::Connect(mailbox, _), _) if self.stop_by.is_some() => {
                mailbox.stop(Stopped::Shutdown);
                return Ok(());
            }
            (Input::Connect(mailbox, read_ahead), _) => {
                self.last_number += 1;
                self.numbers.insert(Arc::as_ptr(&mailbox).addr(), self.last_number);
                self.mailboxes.insert(self.last_number, mailbox);
                ToLeader::Connect { client: self.last_number, read_ahead }
            }
            (Input::Commands(_, commands, bytes), Some(client)) => {
                ToLeader::Commands { client, bytes, commands: commands.collect() }
            }
            (Input::Configure(_, setting), Some(client)) => ToLeader::Configure(client, setting),
            (Input::Disconnect(mailbox, ending), Some(client)) => {
                self.numbers.remove(&Arc::as_ptr(&mailbox).addr());
                self.mailboxes.remove(&client);
                ToLeader::Disconnect(client, ending)
            }
            (Input::LogIn(request, answer), _) => {
                self.last_number += 1;
                self.logins.insert(self.last_number, answer);
                ToLeader::LogIn(self.last_number, request)
            }
            (Input::Stop(why), _) => {
                self.stop_by.get_or_insert(Instant::now() + STOP_TIMEOUT);
                self.mailboxes.values().for_each(|mailbox| mailbox.stop_once_answered(why));
                return Ok(());
            }
            // The API's requests go to the leader whole. One that ends up here hears that there is none.
            _ => return Ok(()),
        };
        self.put(&message)
    }

    fn put(&mut self, message: &ToLeader) -> io::Result<()> {
        self.delay.note_message(message);
        self.wire.put(message)
    }

    fn receive(&mut self, message: ToFollower) -> io::Result<()> {
        match message {
            ToFollower::Heartbeat(terms) => self.shard.follow(&terms),
            ToFollower::LoggedIn(login, result) => {
                if let Some(answer) = self.logins.remove(&login) {
                    let _ = answer.send(*result);
                }
            }
            ToFollower::Taken(client, bytes) => {
                if let Some(mailbox) = self.mailboxes.get(&client) {
                    mailbox.dequeue(bytes);
                }
            }
            ToFollower::RateUsed(user, used_for) => self.shard.namespace().rate_usage.lock().raise(&user, used_for),
            ToFollower::Envelope(envelope) => self.envelopes.add([envelope]),
            ToFollower::Envelopes(list) => self.envelopes.add(Arc::unwrap_or_clone(list)),
            ToFollower::ForgetEnvelopes => self.envelopes.forget(),
            ToFollower::Deliver(delivery, place) => {
                self.delay.note_delivery(&delivery);
                self.events.push(self.envelopes.deliver(delivery, place)?);
            }
            ToFollower::Broadcast(link, places) => self.events.extend(self.envelopes.broadcast(link, places)?),
            ToFollower::Event(event) => self.events.push(event),
            ToFollower::EventsOf(client) => {
                let next = Vec::with_capacity(self.events.len().min(4096));
                let events = std::mem::replace(&mut self.events, next);
                if let Some(mailbox) = self.mailboxes.get(&client) {
                    mailbox.deliver(events);
                }
            }
            ToFollower::Stopped(client) => {
                if let Some(mailbox) = self.mailboxes.get(&client) {
                    mailbox.stop_after_events();
                }
            }
            ToFollower::Closing => self.shard.inbox().lock().is_stopping = true,
        }
        Ok(())
    }

    fn stop_clients(&mut self) {
        let stopped = if self.stop_by.is_some() { Stopped::Shutdown } else { Stopped::NoLeader };
        self.shard.update_inbox(|inbox| {
            inbox.stopped.get_or_insert(stopped);
            self.inputs.extend(inbox.inputs.drain(..));
        });
        let unconnected = self.inputs.drain(..).filter_map(|input| match input {
            Input::Connect(mailbox, _) => Some(mailbox),
            _ => None,
        });
        unconnected.chain(self.mailboxes.drain().map(|(_, mailbox)| mailbox)).for_each(|mailbox| mailbox.stop(stopped));
        self.logins.clear();
    }
}

impl Drop for FollowerEnd {
    fn drop(&mut self) {
        self.stop_clients();
    }
}
