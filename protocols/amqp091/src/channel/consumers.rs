//! A channel's consumers, from their beginning through their credit to their end.

use hashbrown::HashMap;
use lanemq_core::{Address, Attach, Command, Ending, LinkId, Name, Rank, Refusal, Source, TopologyRequest};
use smol_str::format_smolstr;

use super::OnChannel;
use super::calls::Awaited;
use super::consumer::{Consumer, Role, Window};
use crate::address::{DIRECT_REPLY_TO, direct_reply_name};
use crate::arguments;
use crate::codec::requests::Consume;
use crate::codec::{Method, method};
use crate::error::{Checked, Code, Error};

#[derive(Default)]
pub(super) struct Consumers {
    pub by_link: HashMap<LinkId, Consumer>,
    by_tag: HashMap<Name, LinkId>,
    pub polling_by_queue: HashMap<Name, LinkId>,
    /// A new consumer gets this prefetch.
    prefetch: u16,
    /// This is the prefetch that all consumers share.
    pub pool: Window,
    /// These have settled since they were last given credit.
    owed_credit: Vec<LinkId>,
    /// These are the consumer of direct replies, and the name that reaches it.
    direct_reply: Option<(LinkId, Name)>,
}

impl Consumers {
    #[inline]
    pub fn reply_to(&self) -> Option<&Name> {
        self.direct_reply.as_ref().map(|(_, name)| name)
    }

    pub fn direct_reply_name_of(&self, link: LinkId) -> Option<&Name> {
        self.direct_reply.as_ref().filter(|(own, _)| *own == link).map(|(_, name)| name)
    }
}

impl OnChannel<'_> {
    pub(super) fn add_consumer(&mut self, name: Name, role: Role, no_ack: bool) -> Checked<LinkId> {
        let limit = self.shared.context.limits.links;
        if self.shared.consumer_count >= limit {
            return Err(Refusal::limit("links", limit).into());
        }
        self.shared.consumer_count += 1;
        let (link, consumers) = (self.shared.new_link(self.channel.number), &mut self.channel.consumers);
        let name = if name.is_empty() { format_smolstr!("amq.ctag-{}", link.0) } else { name };
        if role == Role::Polling { &mut consumers.polling_by_queue } else { &mut consumers.by_tag }
            .insert(name.clone(), link);
        let window = Window::new(if no_ack { 0 } else { consumers.prefetch });
        consumers.by_link.insert(link, Consumer { name, role, no_ack, window });
        Ok(link)
    }

    pub(super) fn consume(&mut self, consume: &Consume) -> Checked<()> {
        if consume.no_local {
            return Err(Refusal::Unsupported("no_local on a queue").into());
        }
        if self.channel.consumers.by_tag.contains_key(consume.tag) {
            return Err(Code::NotAllowed.because(format_args!("attempt to reuse consumer tag '{}'", consume.tag)));
        }
        if consume.queue == DIRECT_REPLY_TO {
            return self.consume_direct_replies(consume);
        }
        let attach = Attach {
            rank: Rank { is_exclusive: false, priority: arguments::consumer_priority(consume.arguments)? },
            is_sole: consume.exclusive,
            channel: (!consume.no_ack).then_some(self.channel.link),
            ..Attach::to(Source::Queue(self.queue_named(consume.queue)?))
        };
        let link = self.add_consumer(consume.tag.into(), Role::Subscribed, consume.no_ack)?;
        self.attach(link, attach, consume.no_ack);
        Ok(())
    }

    /// A consumer that settles nothing cannot give a message back, so it may have many of one lane on their way.
    fn attach(&mut self, link: LinkId, attach: Attach, no_ack: bool) {
        let attach = Attach { needs_queue: true, can_overtake: !no_ack, ..attach };
        self.ask(Command::Attach(link, Box::new(attach)), Awaited::ConsumerAttached(link));
    }

    fn consume_direct_replies(&mut self, consume: &Consume) -> Checked<()> {
        if !consume.no_ack {
            return Err(Error::precondition("reply consumer cannot acknowledge"));
        }
        if self.channel.consumers.direct_reply.is_some() {
            return Err(Error::precondition("reply consumer already set"));
        }
        let link = self.add_consumer(consume.tag.into(), Role::Subscribed, true)?;
        self.ask(Command::CreateTemporary { link, topic: false, name: None }, Awaited::ReplyQueueMade(link));
        Ok(())
    }

    pub(super) fn reply_queue_made(&mut self, link: LinkId, queue: &Address) {
        self.channel.consumers.direct_reply = Some((link, direct_reply_name(queue.name())));
        self.attach(link, Attach::to(Source::Queue(queue.name().clone())), true);
    }

    pub(super) fn consumer_attached(&mut self, link: LinkId) {
        let tag = self.channel.consumers.by_link.get(&link).map(|consumer| consumer.name.clone()).unwrap_or_default();
        self.answer_with_tag(&tag);
        self.owe_credit(link);
    }

    fn answer_with_tag(&mut self, tag: &str) {
        self.answer(|fields| {
            fields.name(tag);
        });
    }

    pub(super) fn set_prefetch(&mut self, count: u16, is_global: bool) {
        let consumers = &mut self.channel.consumers;
        if is_global {
            consumers.pool.prefetch = count;
        } else {
            consumers.prefetch = count;
        }
        if !is_global && self.shared.capabilities.changes_prefetch {
            for (link, consumer) in consumers.by_link.iter_mut().filter(|(_, consumer)| !consumer.no_ack) {
                consumer.window.prefetch = count;
                consumers.owed_credit.push(*link);
            }
        }
        self.answer(|_| {});
        self.give_credit();
    }

    #[inline]
    pub(super) fn owe_credit(&mut self, link: LinkId) {
        let owed = &mut self.channel.consumers.owed_credit;
        if owed.is_empty() {
            self.shared.owing_credit.push(self.channel.number);
        }
        if owed.last() != Some(&link) {
            owed.push(link);
        }
    }

    /// It is called once a turn, so that many acknowledgements make one command.
    pub fn give_credit(&mut self) {
        let consumers = &mut self.channel.consumers;
        for link in consumers.owed_credit.drain(..) {
            let consumer = consumers.by_link.get_mut(&link).filter(|consumer| consumer.role == Role::Subscribed);
            if let Some(limit) = consumer.and_then(|consumer| consumer.window.renew()) {
                self.turn.commands.push(Command::Credit { link, limit, drain: false });
            }
        }
        if !consumers.by_link.is_empty()
            && let Some(limit) = consumers.pool.renew()
        {
            self.turn.commands.push(Command::PoolCredit { pool: self.channel.link, limit });
        }
    }

    pub(super) fn cancel(&mut self, tag: &str) {
        match self.channel.consumers.by_tag.remove(tag) {
            Some(link) => self.ask_about_topology(
                TopologyRequest::Cancel(link),
                Awaited::ConsumerCancelled { link, tag: tag.into() },
            ),
            None => self.answer_with_tag(tag),
        }
    }

    pub(super) fn consumer_cancelled(&mut self, link: LinkId, tag: &str) {
        self.answer_with_tag(tag);
        if let Some(consumer) = self.channel.consumers.by_link.get_mut(&link) {
            consumer.role = Role::Cancelled;
        }
        self.remove_if_done(link);
    }

    #[inline]
    pub(super) fn remove_if_done(&mut self, link: LinkId) {
        let consumer = self.channel.consumers.by_link.get(&link);
        if consumer.is_some_and(|consumer| consumer.role != Role::Subscribed && consumer.window.is_all_settled()) {
            self.remove_consumer(link, Ending::Unseen);
        }
    }

    fn remove_consumer(&mut self, link: LinkId, ending: Ending) -> Option<Consumer> {
        let consumers = &mut self.channel.consumers;
        let consumer = consumers.by_link.remove(&link)?;
        let names =
            if consumer.role == Role::Polling { &mut consumers.polling_by_queue } else { &mut consumers.by_tag };
        if names.get(&consumer.name) == Some(&link) {
            names.remove(&consumer.name);
        }
        consumers.direct_reply.take_if(|(own, _)| *own == link);
        self.shared.consumer_count -= 1;
        self.shared.forget_link(link, ending, self.turn);
        Some(consumer)
    }

    /// The core has ended the consumer. Its messages can still be acknowledged, to no effect.
    pub(super) fn detached(&mut self, link: LinkId, refusal: Refusal) -> Checked<()> {
        if refusal != Refusal::Deleted {
            self.channel.method = Method::default();
            return Err(refusal.into());
        }
        match self.channel.call.as_ref().and_then(|call| call.awaited.as_ref()) {
            // Its own cancel has deleted the queue.
            Some(Awaited::ConsumerCancelled { link: own, .. }) if *own == link => {
                self.remove_consumer(link, Ending::Seen);
                return Ok(());
            }
            Some(Awaited::Get(get)) if get.link == Some(link) => return Err(refusal.into()),
            _ => {}
        }
        let consumer = self.remove_consumer(link, Ending::Seen).filter(|consumer| consumer.role == Role::Subscribed);
        if let Some(consumer) = consumer.filter(|_| self.shared.capabilities.hears_of_cancel) {
            self.write(method::BASIC_CANCEL, |fields| {
                fields.name(&consumer.name).bits([true]);
            });
        }
        Ok(())
    }

    /// All that they hold goes back to its queues.
    pub fn detach_consumers(&mut self, ending: Ending) {
        let mut links: Vec<_> = self.channel.consumers.by_link.keys().copied().collect();
        links.sort_unstable();
        for link in links {
            self.remove_consumer(link, ending);
        }
        self.channel.unacked = Default::default();
    }
}
