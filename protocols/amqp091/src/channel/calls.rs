//! The methods that have an answer. A channel has one under way at a time, and reads no further until it is done.

use lanemq_core::{Command, Event, LinkId, Name};

use super::gets::Get;
use super::transactions::TransactedAck;
use super::{Mode, OnChannel, State};
use crate::codec::requests::{Call, TopologyCall};
use crate::codec::{Method, Writer};
use crate::error::{Checked, Error};

pub(super) struct CurrentCall {
    method: Method,
    no_wait: bool,
    pub awaited: Option<Awaited>,
}

impl CurrentCall {
    pub fn new(method: Method, no_wait: bool) -> Self {
        Self { method, no_wait, awaited: None }
    }
}

/// Says what to do with the core's next answer.
pub(super) enum Awaited {
    Topology,
    DirectReplyQueue(Name),
    ReplyQueueMade(LinkId),
    ConsumerAttached(LinkId),
    ConsumerCancelled { link: LinkId, tag: Name },
    Get(Get),
    ExchangeChecked,
    Committed(Vec<TransactedAck>),
    Closed,
}

impl OnChannel<'_> {
    /// A call comes after the publishes before it. Only one that may help to empty a full queue passes those that wait.
    pub(super) fn must_follow_publishes(&self, call: &Call) -> bool {
        let may_pass = match call {
            Call::Topology(TopologyCall::DeleteExchange { .. } | TopologyCall::DeleteQueue { .. }) => false,
            Call::Topology(TopologyCall::Purge(_) | TopologyCall::Binding { .. }) | Call::SelectTransactions => false,
            _ => self.shared.is_blocked,
        };
        !may_pass && !self.channel.publishes.is_all_answered()
    }

    pub(super) fn take_call(&mut self, call: Call, no_wait: bool) -> Checked<()> {
        self.channel.call = Some(CurrentCall::new(self.channel.method, no_wait));
        match call {
            Call::Topology(call) => self.change_topology(&call)?,
            Call::Qos { size: 1.., .. } => return Err(Error::not_implemented("a prefetch_size")),
            Call::Qos { count, global, .. } => self.set_prefetch(count, global),
            Call::Consume(consume) => self.consume(&consume)?,
            Call::Cancel(tag) => self.cancel(tag),
            Call::Get { queue, no_ack } => self.begin_get(queue, no_ack)?,
            Call::Recover { requeue: false } => return Err(Error::not_implemented("basic.recover without requeue")),
            Call::Recover { requeue: true } => self.recover(),
            Call::Flow { active: false } => return Err(Error::not_implemented("channel.flow: cancel the consumers")),
            Call::Flow { active: true } => self.answer(|fields| {
                fields.bits([true]);
            }),
            Call::SelectConfirms => {
                match self.channel.mode {
                    Mode::Plain => self.channel.mode = Mode::Confirms { after: self.channel.publishes.count() },
                    Mode::Confirms { .. } => {}
                    Mode::Transactions => return Err(Error::precondition("cannot switch from tx to confirm mode")),
                }
                self.answer(|_| {});
            }
            Call::SelectTransactions => self.select_transactions()?,
            Call::Commit => self.commit()?,
            Call::Rollback => self.roll_back()?,
        }
        Ok(())
    }

    pub(super) fn ask(&mut self, command: Command, awaited: Awaited) {
        self.shared.ask(self.channel.number, command, self.turn);
        self.wait_for(awaited);
    }

    pub(super) fn wait_for(&mut self, awaited: Awaited) {
        if let Some(call) = &mut self.channel.call {
            call.awaited = Some(awaited);
        }
    }

    /// Ends the call.
    pub(super) fn answer(&mut self, fields: impl FnOnce(&mut Writer)) {
        if let Some(call) = self.channel.call.take().filter(|call| !call.no_wait) {
            self.write(call.method.ok(), fields);
        }
    }

    pub(super) fn take_answer(&mut self, answer: Event) -> Checked<()> {
        let Some(awaited) = self.channel.call.as_mut().and_then(|call| call.awaited.take()) else { return Ok(()) };
        match (awaited, answer) {
            (Awaited::Topology, Event::Topology(reply)) => self.topology_changed((*reply)?),
            (Awaited::DirectReplyQueue(name), Event::Topology(reply)) => {
                (*reply).map(|_| self.describe_queue(&name, 0, 1))?
            }
            (Awaited::ReplyQueueMade(link), Event::Created(_, address)) => self.reply_queue_made(link, &address?),
            (Awaited::ConsumerAttached(link), Event::Attached(_, result)) => {
                result.map(|()| self.consumer_attached(link))?
            }
            (Awaited::ConsumerCancelled { link, tag }, _) => self.consumer_cancelled(link, &tag),
            (Awaited::Get(get), Event::Topology(reply)) => self.queue_found(get, (*reply)?)?,
            (Awaited::Get(get), Event::Attached(link, result)) => result.map(|()| self.poll(get, link))?,
            (Awaited::Get(get), Event::Synced(link)) => self.poll(get, link),
            (Awaited::ExchangeChecked, Event::Checked(_, result)) => result.map(|()| self.answer(|_| {}))?,
            (Awaited::Committed(acks), Event::Committed(_, result)) => self.committed(acks, result)?,
            (Awaited::Closed, _) => {
                self.answer(|_| {});
                self.channel.state = State::Closed;
            }
            _ => return Err(Error::precondition("the core has answered another request")),
        }
        Ok(())
    }
}
