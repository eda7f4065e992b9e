//! Declaring, binding, purging and deleting.

use lanemq_core::{
    BindTarget, Binding, Command, ExchangeKind, ExchangeTerms, Name, QueueTerms, Sweep, SweepKind, TopologyReply,
    TopologyRequest,
};

use super::OnChannel;
use super::calls::Awaited;
use crate::address::{DIRECT_REPLY_TO, direct_reply_queue};
use crate::arguments;
use crate::codec::method;
use crate::codec::requests::TopologyCall;
use crate::error::{Checked, Code, Error};

fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

impl OnChannel<'_> {
    pub(super) fn queue_named(&self, name: &str) -> Checked<Name> {
        if !name.is_empty() {
            return Ok(name.into());
        }
        self.channel.last_declared.clone().ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }

    pub(super) fn ask_about_topology(&mut self, request: TopologyRequest, awaited: Awaited) {
        self.ask(Command::Topology(Box::new(request)), awaited);
    }

    pub(super) fn change_topology(&mut self, call: &TopologyCall) -> Checked<()> {
        match *call {
            // A program that answers requests declares the queue for the reply, to learn whether its client is still there.
            TopologyCall::FindQueue(name) | TopologyCall::DeclareQueue { name, .. }
                if name.starts_with(DIRECT_REPLY_TO) =>
            {
                match direct_reply_queue(name) {
                    Some(queue) => self
                        .ask_about_topology(TopologyRequest::FindQueue(queue), Awaited::DirectReplyQueue(name.into())),
                    None => self.describe_queue(name, 0, 1),
                }
            }
            _ => self.ask_about_topology(self.request_for(call)?, Awaited::Topology),
        }
        Ok(())
    }

    fn request_for(&self, call: &TopologyCall) -> Checked<TopologyRequest> {
        Ok(match *call {
            TopologyCall::FindExchange(name) => TopologyRequest::FindExchange(name.into()),
            TopologyCall::DeclareExchange { name, kind, durable, auto_delete, internal, arguments } => {
                let kind = ExchangeKind::parse(kind).ok_or_else(|| {
                    Error::precondition(format_args!("lanemq does not have the exchange type '{kind}'"))
                })?;
                let alternate = arguments::alternate_exchange(arguments)?;
                TopologyRequest::DeclareExchange(
                    name.into(),
                    ExchangeTerms { kind, durable, auto_delete, internal, alternate },
                )
            }
            TopologyCall::DeleteExchange { name, if_unused } => {
                TopologyRequest::DeleteExchange { name: name.into(), if_unused }
            }
            TopologyCall::FindQueue(name) => TopologyRequest::FindQueue(self.queue_named(name)?),
            TopologyCall::DeclareQueue { name, durable, exclusive, auto_delete, arguments } => {
                // An exclusive queue ends with its connection, whatever its other flag says.
                let terms = QueueTerms {
                    durable: durable && !exclusive,
                    exclusive,
                    auto_delete,
                    arguments: arguments::of_queue(arguments)?,
                };
                TopologyRequest::DeclareQueue(name.into(), terms)
            }
            TopologyCall::DeleteQueue { name, if_unused, if_empty } => {
                TopologyRequest::DeleteQueue { name: self.queue_named(name)?, if_unused, if_empty }
            }
            TopologyCall::Purge(name) => TopologyRequest::Purge(Sweep::new(&self.queue_named(name)?, SweepKind::Purge)),
            TopologyCall::Binding { destination, source, key, arguments } => {
                let (destination, key) = if matches!(self.channel.method, method::QUEUE_BIND | method::QUEUE_UNBIND) {
                    let queue = self.queue_named(destination)?;
                    let key = if destination.is_empty() && key.is_empty() { queue.clone() } else { key.into() };
                    (BindTarget::Queue(queue), key)
                } else {
                    (BindTarget::Exchange(destination.into()), key.into())
                };
                let binding =
                    Binding { source: source.into(), destination, key, arguments: arguments.to_properties().collect() };
                match self.channel.method {
                    method::QUEUE_BIND | method::EXCHANGE_BIND => TopologyRequest::Bind(binding),
                    _ => TopologyRequest::Unbind(binding),
                }
            }
        })
    }

    pub(super) fn topology_changed(&mut self, reply: TopologyReply) {
        match reply {
            TopologyReply::Done => self.answer(|_| {}),
            TopologyReply::Queue { name, waiting, consumers } if self.channel.method == method::QUEUE_DECLARE => {
                self.describe_queue(&name, waiting, consumers);
                self.channel.last_declared = Some(name);
            }
            TopologyReply::Purged { sweep, is_done: false } => {
                self.ask_about_topology(TopologyRequest::Purge(sweep), Awaited::Topology)
            }
            TopologyReply::Queue { waiting: count, .. } | TopologyReply::Purged { sweep: Sweep { count, .. }, .. } => {
                self.answer(|fields| {
                    fields.long(saturated(count));
                })
            }
        }
    }

    pub(super) fn describe_queue(&mut self, name: &str, waiting: u64, consumers: u32) {
        self.answer(|fields| {
            fields.name(name).long(saturated(waiting)).long(consumers);
        });
    }
}
