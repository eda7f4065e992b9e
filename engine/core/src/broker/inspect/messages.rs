//! The messages in a queue, and the retained ones.

use std::sync::Arc;

use super::{SLICE, bad_cursor, page};
use crate::Envelope;
use crate::broker::{AdminError, Core};
use crate::state::{EntryRef, EntryState, LaneRef, Mark};
use crate::view::{self, Page, PageRequest};

/// The messages of a page may have to be read from disk.
const PAGE_BYTES: u64 = 16 << 20;

impl Core {
    /// Lane by lane, each in its order. The cursor is a lane's place, and a message in that lane.
    pub fn messages(
        &self,
        queue: &str,
        group: Option<&str>,
        window: &PageRequest,
    ) -> Result<Page<view::Message>, AdminError> {
        let (place, mark) =
            window.cursor.as_deref().map_or(("0", ""), |cursor| cursor.split_once('.').unwrap_or((cursor, "")));
        let (place, mark) = (place.parse().map_err(|_| bad_cursor())?, Mark::parse(mark));
        let (lanes, next): (Vec<_>, _) = match group {
            Some(group) => (vec![self.find_lane(queue, group)?], None),
            None => {
                let (lanes, next) = self.queues[self.find_queue(queue)?].slice(place, SLICE);
                (lanes.collect(), next)
            }
        };
        let (mut items, mut bytes) = (Vec::new(), 0);
        for lane in lanes {
            let own_place = self.lanes[lane].place as usize;
            for entry in self.entries_since(lane, mark.filter(|_| own_place == place)) {
                let message = self.view_message(entry);
                if items.len() >= window.limit || bytes >= PAGE_BYTES {
                    return Ok(page(items, Some(format!("{own_place}.{}", message.id))));
                }
                bytes += u64::from(self.entries[entry].size);
                items.push(message);
            }
        }
        Ok(page(items, next))
    }

    fn entries_since(&self, lane: LaneRef, mark: Option<Mark>) -> impl Iterator<Item = EntryRef> {
        let kept = mark.filter(|mark| mark.find(&self.entries).is_some_and(|entry| entry.lane == lane));
        let entries = self.entries_from(kept.map(|mark| mark.entry).or(self.lanes[lane].entries.head));
        entries.skip_while(move |&entry| mark.is_some_and(|mark| self.entries[entry].seq < mark.seq))
    }

    /// No message has a higher number.
    pub fn last_seq(&self) -> crate::Seq {
        self.journal.last_seq()
    }

    pub fn message(&self, queue: &str, id: &str) -> Result<view::Message, AdminError> {
        self.find_message(queue, id).map(|entry| self.view_message(entry))
    }

    fn view_message(&self, entry: EntryRef) -> view::Message {
        view::Message {
            id: Mark { seq: self.entries[entry].seq, entry }.id(),
            is_in_flight: self.entries[entry].state == EntryState::InFlight,
            delivery: self.describe_entry(entry),
            handle: self.handle_of(entry),
        }
    }

    /// By topic. As with a wildcard, the broker's own topics come only when they are asked for.
    pub fn retained(&self, window: &PageRequest) -> Result<Page<Arc<Envelope>>, AdminError> {
        let mut items = Vec::new();
        for (seen, envelope) in self.retained.starting_at(window.cursor.as_deref().unwrap_or_default()).enumerate() {
            let topic = envelope.address.name();
            if seen >= SLICE || items.len() >= window.limit {
                return Ok(page(items, Some(topic)));
            }
            if topic.contains(&window.search) && (!topic.starts_with("$SYS/") || window.search.starts_with('$')) {
                items.push(envelope.clone());
            }
        }
        Ok(Page { items, next: None })
    }
}
