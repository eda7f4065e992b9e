//! Describing the messages in a queue.

use crate::context::paging::{MAX_SCANNED, bad_cursor, page};
use crate::context::{EntryHandle, EntryRef, LaneRef, QueueRef};
use crate::model::view::{self, Page, PageRequest};
use crate::model::{AdminError, Seq, Time};
use crate::queues::Queues;
use crate::queues::delays::{Delayed, delayed_id, parse_delayed_id};
use crate::queues::lookup::MessageRef;

/// The messages of a page may have to be read from disk, so a page has a limit in bytes too.
const MAX_PAGE_BYTES: u64 = 16 << 20;

fn read_cursor(request: &PageRequest) -> Result<(usize, &str), AdminError> {
    let cursor = request.cursor.as_deref().unwrap_or("0");
    let (slot, id) = cursor.split_once('.').unwrap_or((cursor, ""));
    Ok((slot.parse().map_err(|_| bad_cursor())?, id))
}

fn describe_delayed(key: (Time, Seq), delayed: &Delayed) -> view::Message {
    view::Message { id: delayed_id(key), ..view::Message::in_backlog(&delayed.placement, delayed.unstored.clone()) }
}

impl Queues {
    /// The messages come lane by lane, each in its order. The cursor is a lane's slot, and a message in that lane.
    pub fn view_messages(
        &self,
        queue: &str,
        group: Option<&str>,
        request: &PageRequest,
    ) -> Result<Page<view::Message>, AdminError> {
        let (first_slot, first_id) = read_cursor(request)?;
        let (lanes, next) = match group {
            Some(group) => (vec![self.find_lane(queue, group)?], None),
            None => {
                let (lanes, next) = self.queues[self.find_listed(queue)?].lanes_from(first_slot, MAX_SCANNED);
                (lanes.collect(), next)
            }
        };
        let (mut items, mut bytes) = (Vec::new(), 0);
        for lane in lanes {
            let slot = self.lanes[lane].slot as usize;
            let from = if slot == first_slot { EntryHandle::parse(first_id) } else { None };
            for entry in self.entries_since(lane, from) {
                let message = self.describe_message(entry);
                if items.len() >= request.limit || bytes >= MAX_PAGE_BYTES {
                    return Ok(page(items, Some(message.cursor())));
                }
                bytes += u64::from(self.entries[entry].size);
                items.push(message);
            }
        }
        Ok(page(items, next))
    }

    /// The message that is due first comes first.
    pub fn view_delayed(
        &self,
        queue: &str,
        group: Option<&str>,
        request: &PageRequest,
    ) -> Result<Page<view::Message>, AdminError> {
        let queue = self.find_listed(queue)?;
        let from = parse_delayed_id(read_cursor(request)?.1).unwrap_or_default();
        let (mut items, mut bytes) = (Vec::new(), 0);
        let all = self.delayed.range(from..).take_while(|_| self.queues[queue].delayed > 0);
        for (scanned, (&key, delayed)) in all.enumerate() {
            if scanned >= MAX_SCANNED || items.len() >= request.limit || bytes >= MAX_PAGE_BYTES {
                return Ok(page(items, Some(describe_delayed(key, delayed).cursor())));
            }
            if delayed.queue == queue && (group.is_none() || delayed.placement.group.as_deref() == group) {
                bytes += u64::from(delayed.placement.size);
                items.push(describe_delayed(key, delayed));
            }
        }
        Ok(Page { items, next: None })
    }

    /// If the message `from` has gone, this begins with the first one after it.
    fn entries_since(&self, lane: LaneRef, from: Option<EntryHandle>) -> impl Iterator<Item = EntryRef> {
        let still_there = from.filter(|&from| self.entries.find(from).is_some_and(|entry| entry.lane == lane));
        let entries = self.entries.walk_from(still_there.map(|from| from.entry).or(self.lanes[lane].entries.head));
        entries.skip_while(move |&entry| from.is_some_and(|from| self.entries[entry].seq < from.seq))
    }

    /// They come in no order, and include the first `limit` after `after` that are not in the backlog file.
    pub fn view_session_messages(&self, queue: QueueRef, after: Seq, limit: usize) -> view::SessionMessages {
        let queue = &self.queues[queue];
        let head = queue.fifo_lane().into_iter().flat_map(|lane| self.entries_since(lane, None));
        let head = head.filter(|&entry| self.entries[entry].seq > after).take(limit);
        let behind = queue.backlog.iter().flat_map(|backlog| backlog.peek(after, limit));
        let behind = behind.map(|(placement, envelope)| view::Message::in_backlog(placement, envelope.cloned()));
        view::SessionMessages {
            messages: head.map(|entry| self.describe_message(entry)).chain(behind).collect(),
            in_file: queue.backlog.as_ref().filter(|backlog| backlog.in_file() > 0).map(|_| queue.id),
        }
    }

    pub fn view_message(&self, queue: &str, id: &str) -> Result<view::Message, AdminError> {
        Ok(match self.find_message(self.find_listed(queue)?, id)? {
            MessageRef::InLane(entry) => self.describe_message(entry),
            MessageRef::Delayed(key) => describe_delayed(key, &self.delayed[&key]),
        })
    }

    fn describe_message(&self, entry: EntryRef) -> view::Message {
        view::Message {
            id: self.entries.handle(entry).id(),
            is_in_flight: self.entries[entry].is_in_flight(),
            delivery: self.describe(entry),
            handle: self.envelope_ref(entry),
            lane_slot: self.lanes[self.entries[entry].lane].slot,
            first_seq: self.replayed.first_seq(self.entries[entry].seq),
            size: self.entries[entry].size,
        }
    }
}
