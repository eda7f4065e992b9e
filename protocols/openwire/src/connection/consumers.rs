//! A connection's consumers, from their beginning through their deliveries to their end.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use lanemq_core::{
    Attach, Command, Delivery, Ending, Envelope, LinkId, Origin, Rank, Source, SourcePart, SubscriptionName, Time,
};
use lanemq_runtime::Turn;

use super::advisories::is_for_advisories;
use super::consumer::Consumer;
use super::{OWN_LINK, OpenWire, Pending};
use crate::codec::JavaText;
use crate::codec::ids::{ConsumerId, LocalId};
use crate::codec::requests::{ConsumerInfo, Removed, ReplyTo};
use crate::destination;
use crate::error::{Checked, Error};
use crate::message::{Recipient, write_delivery, write_no_message};

/// An application server's consumer belongs to no session. It hands each message to one of a pool of them.
const POOL_OF_SESSIONS: i64 = -1;

#[derive(Default)]
pub(super) struct Consumers {
    by_link: HashMap<LinkId, Consumer>,
    links: BTreeMap<LocalId, LinkId>,
    /// No pull times out before this.
    wake_at: Option<Time>,
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.by_link.len()
    }

    pub fn has(&self, link: LinkId) -> bool {
        self.by_link.contains_key(&link)
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.wake_at
    }

    pub fn with_id(&mut self, id: LocalId) -> Option<&mut Consumer> {
        self.by_link.get_mut(self.links.get(&id)?)
    }

    pub fn with_link(&mut self, link: LinkId) -> Option<&mut Consumer> {
        self.by_link.get_mut(&link)
    }

    pub fn attached(&mut self, link: LinkId, has_succeeded: bool, turn: &mut Turn) {
        let Some(consumer) = self.by_link.get_mut(&link) else { return };
        if has_succeeded {
            return consumer.attached(turn);
        }
        self.links.remove(&consumer.id);
        self.by_link.remove(&link);
    }

    pub fn time_out_pulls(&mut self, turn: &mut Turn) {
        for consumer in self.by_link.values_mut() {
            consumer.time_out_pull(turn);
        }
        self.wake_at = self.by_link.values().filter_map(Consumer::pull_deadline).min();
    }

    /// The client has not closed these consumers, so it may have crashed on one of their messages.
    pub fn detach_all(&mut self, turn: &mut Turn) {
        turn.commands.extend(std::mem::take(self).links.into_values().map(|link| Command::Detach(link, Ending::Lost)));
    }
}

fn check_is_supported(info: &ConsumerInfo) -> Checked<()> {
    let unsupported = if info.is_retroactive {
        "retroactive consumers: use a durable subscription"
    } else if info.max_pending > 0 {
        "maximumPendingMessageLimit: set max_messages under [subscriptions]"
    } else {
        return Ok(());
    };
    Err(Error::unsupported(unsupported))
}

impl OpenWire {
    pub(super) fn add_consumer(&mut self, info: &ConsumerInfo, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        // After a failover the client may send it twice.
        if self.consumers.links.contains_key(&info.id) {
            return self.succeed_after_commit(reply_to, turn);
        }
        if is_for_advisories(info.destination)? {
            self.advisories.set_consumer(info.id);
            return self.succeed(reply_to, turn);
        }
        check_is_supported(info)?;
        let (mut attach, parts) = SourcePart::attach_to_all(destination::sources(info.destination)?)?;
        self.read_terms(info, &mut attach)?;
        let link = self.new_link()?;
        let consumer = Consumer::new(info.id, link, parts, info.prefetch.max(0) as u32, info.is_browser);
        self.consumers.links.insert(info.id, link);
        self.consumers.by_link.insert(link, consumer);
        self.ask(Command::Attach(link, Box::new(attach)), Pending::Consumer(reply_to, link), turn);
        Ok(())
    }

    fn read_terms(&self, info: &ConsumerInfo, attach: &mut Attach) -> Checked<()> {
        attach.browse = info.is_browser;
        attach.rank = Rank { is_exclusive: info.is_exclusive, priority: info.priority.into() };
        // One session redelivers by itself and in order, and gives a message back only by closing.
        attach.can_overtake = info.id.session == POOL_OF_SESSIONS;
        attach.selector = info.selector.map(JavaText::decode).filter(|text| !text.trim().is_empty()).map(Into::into);
        attach.no_local = info.no_local.then(|| self.sender.client.clone());
        match (&attach.origin, info.subscription) {
            (Origin::Source(Source::Topic(_)), _) if info.is_browser => Err(Error::Misuse("a browser needs a queue")),
            (Origin::Source(Source::Topic(filter)), Some(name)) => {
                attach.origin =
                    Origin::Subscription { name: self.durable_name(name), filter: filter.clone(), shared: false };
                Ok(())
            }
            (_, Some(_)) => Err(Error::Misuse("a durable subscription needs a topic")),
            (_, None) => Ok(()),
        }
    }

    fn durable_name(&self, name: JavaText) -> SubscriptionName {
        SubscriptionName { scope: Some(self.sender.client.clone()), name: name.decode().into(), durable: true }
    }

    pub(super) fn remove_subscription(&mut self, name: JavaText, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        let command = Command::DeleteSubscription(OWN_LINK, Box::new(self.durable_name(name)));
        self.ask(command, Pending::Response(reply_to), turn);
        Ok(())
    }

    pub(super) fn remove_consumers(&mut self, object: Removed, last_delivered: i64, turn: &mut Turn) {
        let of_sessions =
            |first, last| LocalId { session: first, number: i64::MIN }..=LocalId { session: last, number: i64::MAX };
        let ids = match object {
            Removed::Connection => of_sessions(i64::MIN, i64::MAX),
            Removed::Session(session) => of_sessions(session, session),
            Removed::Consumer(id) => id..=id,
            Removed::Producer(_) => return,
        };
        self.advisories.remove_consumer_in(&ids);
        for (_, link) in self.consumers.links.extract_if(ids, |_, _| true) {
            if let Some(consumer) = self.consumers.by_link.remove(&link) {
                consumer.detach(last_delivered, turn);
            }
        }
    }

    pub(super) fn set_prefetch(
        &mut self,
        id: LocalId,
        prefetch: i32,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        if let Some(consumer) = self.consumers.with_id(id) {
            consumer.set_prefetch(prefetch.max(0) as u32, turn);
        }
        self.succeed(reply_to, turn)
    }

    pub(super) fn pull(&mut self, id: LocalId, timeout: i64, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        if let Some(consumer) = self.consumers.with_id(id) {
            let (may_find, deadline) = (consumer.pull(timeout, turn), consumer.pull_deadline());
            self.consumers.wake_at = self.consumers.wake_at.into_iter().chain(deadline).min();
            if !may_find {
                write_no_message(&mut turn.output, self.encoding, self.consumer_id(id));
            }
        }
        self.succeed(reply_to, turn)
    }

    fn consumer_id(&self, local: LocalId) -> ConsumerId<'_> {
        ConsumerId { connection: JavaText(&self.connection_id), local }
    }

    pub(super) fn drained(&mut self, link: LinkId, count: u64, turn: &mut Turn) {
        let Some(consumer) = self.consumers.with_link(link) else { return };
        let id = consumer.id;
        if consumer.drained(count) {
            write_no_message(&mut turn.output, self.encoding, self.consumer_id(id));
        }
    }

    pub(super) fn deliver(&mut self, delivery: &Delivery, envelope: Option<&Envelope>, turn: &mut Turn) {
        turn.byte_credit += delivery.byte_credit;
        // If the consumer has closed, the message goes back when its link is detached.
        let Some(consumer) = self.consumers.by_link.get_mut(&delivery.link) else { return };
        consumer.count_delivery(delivery, envelope, turn);
        let (encoding, connection) = (self.encoding, JavaText(&self.connection_id));
        let Some(envelope) = envelope else { return };
        let Some(names) = consumer.names_for(delivery, envelope, encoding, connection) else { return };
        let recipient = Recipient { encoding, names };
        write_delivery(&mut turn.output, &recipient, delivery, envelope, &self.context, |out, reply_to| {
            if !self.temporaries.has(reply_to) {
                self.advisories.announce(out, encoding, connection, reply_to);
            }
        });
    }
}
