//! The SUBSCRIBE and UNSUBSCRIBE frames, and the ends of subscriptions.

use lanemq_core::{
    Attach, Command, Ending, LinkId, Name, Origin, Refusal, Source, SourcePart, SubscriptionName, composite_parts,
};
use lanemq_runtime::Turn;
use lanemq_selector::CONVERT_TEXT_PREFIX;
use smol_str::format_smolstr;

use super::subscriptions::{AckMode, Subscription};
use super::{OWN_LINK, Receipt, Stomp, short_id};
use crate::codec::{Frame, FrameWriter, Version};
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
    let unsupported = if frame.flag("activemq.retroactive")? {
        "retroactive consumers: use a durable subscription"
    } else if frame.text("activemq.maximumPendingMessageLimit").is_some_and(|limit| limit != "0") {
        "activemq.maximumPendingMessageLimit: set max_messages under [subscriptions]"
    } else if frame.text("transformation").is_some() {
        "the header `transformation`: a map arrives as JSON without it"
    } else {
        return Ok(());
    };
    Err(Refusal::Unsupported(unsupported).into())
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
        let sources = composite_parts(destination)?.map(|part| self.destinations.source(part));
        let (mut attach, parts) = SourcePart::attach_to_all(sources.collect::<Checked<_>>()?)?;
        let subscription = Subscription::new(id, destination.into(), parts, ack_mode(frame)?, frame.flag("browser")?);
        self.read_terms(frame, &subscription, &mut attach)?;
        self.check_link_count()?;
        let link = self.new_link()?;
        turn.commands.push(Command::Attach(link, Box::new(attach)));
        self.answers.expect_request(receipt);
        self.subscriptions.add(link, subscription);
        Ok(())
    }

    fn read_terms(&self, frame: &Frame, subscription: &Subscription, attach: &mut Attach) -> Checked<()> {
        attach.browse = subscription.is_browser;
        attach.rank.is_exclusive = frame.flag("activemq.exclusive")?;
        attach.rank.priority = frame.number("activemq.priority")?.unwrap_or(0);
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
        if frame.flag("activemq.noLocal")? {
            attach.no_local = Some(self.sender.client.clone());
        }
        match (&attach.origin, frame.text(DURABLE_NAME)) {
            (Origin::Source(Source::Topic(_)), _) if subscription.is_browser => {
                Err(Error::Misuse("a browser needs a queue"))
            }
            (Origin::Source(Source::Topic(filter)), Some(name)) => {
                attach.origin =
                    Origin::Subscription { name: self.durable_name(name)?, filter: filter.clone(), shared: false };
                Ok(())
            }
            (_, Some(_)) => Err(Error::Misuse("a durable subscription needs a topic")),
            (_, None) => Ok(()),
        }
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
        let Some(subscription) = self.subscriptions.live(link) else { return };
        if has_failed {
            return self.end_subscription(link, turn);
        }
        // A drain tells when a browser has seen all.
        turn.commands.push(Command::Credit { link, limit: u64::MAX, drain: subscription.is_browser });
    }

    pub(super) fn unsubscribe(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        // As in ActiveMQ, this deletes a durable subscription that has no consumer, and does nothing else.
        if let Some(name) = frame.text(DURABLE_NAME) {
            turn.commands.push(Command::DeleteSubscription(OWN_LINK, Box::new(self.durable_name(name)?)));
            self.answers.expect_request(receipt);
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
        let Some(subscription) = self.subscriptions.live(link) else { return };
        self.write_error(
            turn,
            None,
            &format_args!("the subscription to {:?} has ended: {refusal}", subscription.destination),
        );
        self.end_subscription(link, turn);
    }

    /// ActiveMQ ends a browser's messages with one that has no body.
    pub(super) fn end_browsing(&mut self, link: LinkId, turn: &mut Turn) {
        let Some(subscription) = self.subscriptions.live(link) else { return };
        let mut frame = FrameWriter::new(&mut turn.output, self.version, "MESSAGE");
        frame.header("destination", &subscription.destination);
        frame.optional("subscription", subscription.id.as_deref());
        frame.header("message-id", "0");
        frame.header("browser", "end");
        frame.finish(b"");
    }

    fn end_subscription(&mut self, link: LinkId, turn: &mut Turn) {
        self.subscriptions.end(link);
        // If a transaction keeps the link, it gets nothing more meanwhile.
        turn.commands.push(Command::Credit { link, limit: 0, drain: false });
        self.detach_if_unneeded(link, turn);
    }

    pub(super) fn detach_if_unneeded(&mut self, link: LinkId, turn: &mut Turn) {
        if self.subscriptions.remove_if_unneeded(link) {
            detach(vec![link], Ending::Seen, turn);
        }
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
