//! Subscriptions, the messages that they bring, and settling those.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Attach, Command, Delivery, Ending, Envelope, LinkId, Name, Outcome, Refusal, Remark, Source, Tag};
use lanemq_runtime::json::Received;
use lanemq_runtime::{Context, Turn};
use serde_json::Value;

use super::frames::{Frame, Subscribe, Unsubscribe, answer};
use super::{JsonLines, OTHER_REQUESTS};

const DEFAULT_CREDIT: u32 = 100;

#[derive(Default)]
pub(super) struct Consumers {
    sources: BTreeMap<LinkId, (String, Source)>,
    unsettled: HashMap<u64, (Tag, LinkId)>,
    last_link: u32,
    last_tag: u64,
}

impl JsonLines {
    pub(super) fn subscribe(&mut self, id: Option<Value>, request: Subscribe, turn: &mut Turn) -> Result<(), String> {
        let consumers = &mut self.consumers;
        let limit = self.context.limits.links;
        let source = Source::parse(&request.from).map_err(|error| format!("`from`: {error}"))?;
        if consumers.sources.len() >= limit {
            return Err(Refusal::limit("links", limit).to_string());
        }
        consumers.last_link = consumers.last_link.wrapping_add(1).max(OTHER_REQUESTS.0 + 1);
        let link = LinkId(consumers.last_link);
        consumers.sources.insert(link, (request.from, source.clone()));
        let prefetch = request.credit.map_or(DEFAULT_CREDIT, u32::from);
        let selector = request.selector.map(Name::from);
        turn.commands.push(Command::Attach(link, Box::new(Attach { prefetch, selector, ..Attach::to(source) })));
        self.other_requests.push_back(id);
        self.is_too_late_for_auth = true;
        Ok(())
    }

    pub(super) fn unsubscribe(
        &mut self,
        id: Option<Value>,
        request: Unsubscribe,
        turn: &mut Turn,
    ) -> Result<(), String> {
        let source =
            request.from.as_deref().map(Source::parse).transpose().map_err(|error| format!("`from`: {error}"))?;
        if !self.consumers.end(source.as_ref(), Ending::Seen, turn) {
            return Err("there is no such subscription".into());
        }
        self.answer_after_commit(id, turn);
        Ok(())
    }
}

impl Consumers {
    /// Credit follows the answer, so that no message overtakes it.
    pub fn attached(&mut self, link: LinkId, has_failed: bool, turn: &mut Turn) {
        if has_failed {
            self.sources.remove(&link);
        } else {
            turn.commands.push(Command::Credit { link, limit: u64::MAX, drain: false })
        }
    }

    /// Ends the subscriptions to one source, or all. False if there were none.
    pub fn end(&mut self, source: Option<&Source>, ending: Ending, turn: &mut Turn) -> bool {
        let before = self.sources.len();
        let ended = self.sources.extract_if(.., |_, (_, from)| source.is_none_or(|source| source == from));
        turn.commands.extend(ended.map(|(link, _)| Command::Detach(link, ending)));
        self.unsettled.retain(|_, (_, link)| self.sources.contains_key(link));
        self.sources.len() < before
    }

    pub fn detached(&mut self, link: LinkId, refusal: &Refusal, turn: &mut Turn) {
        if let Some((from, _)) = self.sources.remove(&link) {
            self.unsettled.retain(|_, (_, other)| *other != link);
            answer(&mut turn.output, None, Err(format!("the subscription to {from:?} has ended: {refusal}")));
        }
    }

    pub fn deliver(&mut self, delivery: &Delivery, envelope: &Envelope, context: &Context, turn: &mut Turn) {
        turn.byte_credit += delivery.byte_credit;
        let Some(tag) = delivery.tag.filter(|_| self.sources.contains_key(&delivery.link)) else { return };
        self.last_tag += 1;
        self.unsettled.insert(self.last_tag, (tag, delivery.link));
        let message = &Received::delivered(delivery, envelope, context, turn.now);
        Frame::Message { tag: self.last_tag, message }.write(&mut turn.output);
    }

    pub fn settle(
        &mut self,
        tag: Option<u64>,
        outcome: Outcome,
        remark: Option<Arc<Remark>>,
        turn: &mut Turn,
    ) -> Result<(), String> {
        let number = tag.ok_or("`tag` must be the number that came with the message")?;
        let (tag, _) =
            self.unsettled.remove(&number).ok_or_else(|| format!("no unsettled message has tag {number}"))?;
        if let Some(remark) = remark {
            turn.commands.push(Command::Remark(tag, remark));
        }
        turn.commands.push(Command::Settle(tag, outcome));
        Ok(())
    }
}
