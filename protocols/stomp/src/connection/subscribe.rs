//! The SUBSCRIBE and UNSUBSCRIBE frames, and the ends of subscriptions.

use lanemq_core::{Address, Attach, Command, Ending, LinkId, Name, Origin, Refusal, Source, SubscriptionName};
use lanemq_runtime::Turn;
use lanemq_selector::CONVERT_TEXT_PREFIX;
use smol_str::format_smolstr;

use super::subscriptions::{AckMode, Link, Subscription, SubscriptionKey};
use super::{OWN_LINK, Receipt, Stomp, short_id};
use crate::codec::{Frame, FrameWriter, Version};
use crate::destination;
use crate::error::{Checked, Error};

const DEFAULT_PREFETCH: u32 = 1000;
const DURABLE_NAME: &str = "activemq.subscriptionName";

fn ack_mode(frame: &Frame) -> Checked<AckMode> {
    match frame.text("ack").map(|mode| mode.trim().to_ascii_lowercase()).as_deref() {
        None | Some("auto") => Ok(AckMode::Auto),
        Some("client") => Ok(AckMode::Client),
        Some("client-individual") => Ok(AckMode::ClientIndividual),
        Some(_) => Err(Error::Invalid("ack", "auto, client or client-individual")),
    }
}

fn check_is_supported(frame: &Frame) -> Checked<()> {
    let unsupported = if frame.flag("activemq.exclusive")? {
        "exclusive consumers: set auto_group = \"queue\" for the queue"
    } else if frame.number::<i32>("activemq.priority")?.is_some_and(|priority| priority != 0) {
        "priorities of consumers"
    } else if frame.flag("activemq.retroactive")? {
        "retroactive consumers: use a durable subscription"
    } else if frame.text("activemq.maximumPendingMessageLimit").is_some_and(|limit| limit != "0") {
        "activemq.maximumPendingMessageLimit: set max_messages under [subscriptions]"
    } else if frame.text("transformation").is_some() {
        "the header `transformation`: a map arrives as JSON without it"
    } else {
        return Ok(());
    };
    Err(Error::Unsupported(unsupported))
}

impl Stomp {
    pub(super) fn subscribe(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        if !self.ensure_temporaries(frame, turn)? {
            return Ok(());
        }
        check_is_supported(frame)?;
        let id = match frame.text("id") {
            Some(id) if self.subscriptions.find_by_id(id).is_some() => {
                return Err(Error::Repeated("subscription", id.into()));
            }
            Some(id) => Some(short_id("id", id)?),
            None if self.version == Version::V1_0 => None,
            None => return Err(Error::Missing("id")),
        };
        let destination = frame.required("destination")?;
        let subscription = Subscription::new(id, destination.into(), ack_mode(frame)?, frame.flag("browser")?);
        let parts: Vec<_> = destination::parts(destination)?.collect();
        if parts.len() > 1 && (subscription.is_browser || frame.text(DURABLE_NAME).is_some()) {
            return Err(Error::Unsupported("browsers or durable subscriptions on a composite destination"));
        }
        self.check_link_count(parts.len())?;
        let (mut links, mut commands) = (Vec::new(), Vec::new());
        let mut key = None;
        for part in parts {
            let (source, spelling) = self.destinations.source(part)?;
            let queue = if let Source::Queue(name) = &source { Some(Address::Queue(name.clone())) } else { None };
            let link = self.new_link()?;
            commands.push(Command::Attach(link, Box::new(self.attach_for(frame, &subscription, source)?)));
            links.push((link, Link { subscription: *key.get_or_insert(link), queue, spelling }));
        }
        self.answers.expect_request(receipt, links.len());
        self.subscriptions.add(key.unwrap_or(OWN_LINK), subscription, links);
        turn.commands.append(&mut commands);
        Ok(())
    }

    fn attach_for(&self, frame: &Frame, subscription: &Subscription, source: Source) -> Checked<Attach> {
        let mut attach = Attach::to(source.clone());
        attach.browse = subscription.is_browser;
        // In the other two modes, no message is finished before an earlier one.
        attach.can_overtake = subscription.ack_mode == AckMode::ClientIndividual;
        attach.prefetch = match frame.number("activemq.prefetchSize")? {
            Some(0) => {
                return Err(Error::Invalid(
                    "activemq.prefetchSize",
                    "at least 1, because STOMP cannot ask for a message",
                ));
            }
            prefetch => prefetch.unwrap_or(DEFAULT_PREFETCH),
        };
        // All headers are text, so a selector such as `price > 5` has to read them as numbers.
        attach.selector = frame.text("selector").map(|text| format_smolstr!("{CONVERT_TEXT_PREFIX}{text}"));
        let Source::Topic(filter) = source else {
            if frame.text(DURABLE_NAME).is_some() {
                return Err(Error::Misuse("a durable subscription needs a topic"));
            }
            return Ok(attach);
        };
        if subscription.is_browser {
            return Err(Error::Misuse("a browser needs a queue"));
        }
        if frame.flag("activemq.noLocal")? {
            attach.no_local = Some(self.sender.client.clone());
        }
        if let Some(name) = frame.text(DURABLE_NAME) {
            attach.origin = Origin::Subscription { name: self.durable_name(name)?, filter, shared: false };
        }
        Ok(attach)
    }

    fn durable_name(&self, name: &str) -> Checked<SubscriptionName> {
        if !self.has_client_id {
            return Err(Error::Misuse("a durable subscription needs the header `client-id` in CONNECT"));
        }
        let name: Name = short_id(DURABLE_NAME, name)?;
        Ok(SubscriptionName { scope: Some(self.sender.client.clone()), name, durable: true })
    }

    /// Credit follows the receipt, so that no message overtakes it.
    pub(super) fn attached(&mut self, link: LinkId, result: Result<(), Refusal>, turn: &mut Turn) {
        let has_failed = result.is_err();
        self.answer_request(result, turn);
        let Some((_, &Link { subscription: key, .. })) = self.subscriptions.of_link(link) else { return };
        if has_failed {
            self.end_subscription(key, turn);
        } else if let Some(subscription) = self.subscriptions.count_attached(key) {
            for &link in &subscription.links {
                // A drain tells when a browser has seen all.
                turn.commands.push(Command::Credit { link, limit: u64::MAX, drain: subscription.is_browser });
            }
        }
    }

    pub(super) fn unsubscribe(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        // As in ActiveMQ, this deletes a durable subscription that has no consumer, and does nothing else.
        if let Some(name) = frame.text(DURABLE_NAME) {
            turn.commands.push(Command::DeleteSubscription(OWN_LINK, Box::new(self.durable_name(name)?)));
            self.answers.expect_request(receipt, 1);
            return Ok(());
        }
        let (name, key) = match (frame.text("id"), frame.text("destination")) {
            (Some(id), _) => (id, self.subscriptions.find_by_id(id)),
            (None, Some(name)) if self.version == Version::V1_0 => (name, self.subscriptions.find_by_destination(name)),
            (None, _) => return Err(Error::Missing("id")),
        };
        self.end_subscription(key.ok_or_else(|| Error::Unknown("subscription", name.into()))?, turn);
        self.receipt_after_commit(receipt, turn);
        Ok(())
    }

    pub(super) fn detached(&mut self, link: LinkId, refusal: &Refusal, turn: &mut Turn) {
        let Some((subscription, &Link { subscription: key, .. })) = self.subscriptions.of_link(link) else { return };
        self.write_error(
            turn,
            None,
            &format_args!("the subscription to {:?} has ended: {refusal}", subscription.destination),
        );
        self.end_subscription(key, turn);
    }

    /// ActiveMQ ends a browser's messages with one that has no body.
    pub(super) fn end_browsing(&mut self, link: LinkId, turn: &mut Turn) {
        let Some((subscription, _)) = self.subscriptions.of_link(link) else { return };
        let mut frame = FrameWriter::new(&mut turn.output, self.version, "MESSAGE");
        frame.header("destination", &subscription.destination);
        frame.optional("subscription", subscription.id.as_deref());
        frame.header("message-id", "0");
        frame.header("browser", "end");
        frame.finish(b"");
    }

    fn end_subscription(&mut self, key: SubscriptionKey, turn: &mut Turn) {
        self.subscriptions.end(key);
        // If a transaction keeps the links, they get nothing more meanwhile.
        for &link in self.subscriptions.get(key).iter().flat_map(|subscription| &subscription.links) {
            turn.commands.push(Command::Credit { link, limit: 0, drain: false });
        }
        self.detach_if_unneeded(key, turn);
    }

    pub(super) fn detach_if_unneeded(&mut self, key: SubscriptionKey, turn: &mut Turn) {
        detach(self.subscriptions.remove_if_unneeded(key), Ending::Seen, turn);
    }

    pub(super) fn end_all_subscriptions(&mut self, ending: Ending, turn: &mut Turn) {
        self.transactions = Default::default();
        detach(self.subscriptions.clear(), ending, turn);
    }
}

fn detach(links: Vec<LinkId>, ending: Ending, turn: &mut Turn) {
    if links.is_empty() {
        return;
    }
    // What this turn writes under `ack:auto` is settled first, or it would come again.
    turn.commands.append(&mut turn.after_write);
    turn.commands.extend(links.into_iter().map(|link| Command::Detach(link, ending)));
}
