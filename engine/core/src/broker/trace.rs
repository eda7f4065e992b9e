//! Following chosen messages from their arrival to their end. While no trace runs, each step of a
//! message costs one comparison.

use std::collections::VecDeque;
use std::fmt::Display;

use hashbrown::HashSet;

use super::inspect::{number_in, page};
use super::timers::Timer;
use super::{AdminError, Core};
use crate::model::checked_filter;
use crate::model::filter::{self, Level};
use crate::state::{ConsumerRef, EntryRef, QueueRef};
use crate::view::{Page, PageRequest, Step, TraceEvent, TraceFilter};
use crate::{Address, Envelope, ReadContent, Refusal, Seq, Span, Time};

const MAX_TRACES: usize = 16;
const MAX_EVENTS: usize = 10_000;
const MAX_FOLLOWED: usize = 100_000;
/// A trace that nobody reads for this long ends.
const PATIENCE: Span = Span::seconds(60);
const LONGEST_TEXT: usize = 256;

pub(super) struct Trace {
    id: u64,
    filter: TraceFilter,
    topic: Option<Vec<Level>>,
    read_content: ReadContent,
    /// Messages that have matched. Later steps may not show what they matched by.
    followed: HashSet<Seq>,
    events: VecDeque<TraceEvent>,
    next_number: u64,
    read_at: Time,
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    text
}

impl Trace {
    fn matches(&self, event: &TraceEvent, envelope: Option<&Envelope>) -> bool {
        let is = |wanted: &Option<String>, given: Option<&str>| wanted.is_none() || wanted.as_deref() == given;
        let address = envelope.map(|envelope| &envelope.address);
        let is_on_topic = |levels: &_| matches!(address, Some(Address::Topic(topic)) if filter::covers(levels, topic));
        let TraceFilter { queue, group, client, .. } = &self.filter;
        // The broker's own figures would drown the rest.
        let is_own = envelope.is_some_and(|envelope| envelope.address.name().starts_with("$SYS/"));
        is(queue, event.queue.as_deref())
            && is(group, event.group.as_deref())
            && (is(client, event.client.as_deref()) || is(client, envelope.map(|envelope| &*envelope.sender.client)))
            && self.topic.as_deref().map_or(!is_own, is_on_topic)
    }

    fn offer(&mut self, event: &TraceEvent, envelope: Option<&Envelope>) {
        let seq = event.seq.map(Seq);
        if !seq.is_some_and(|seq| self.followed.contains(&seq)) && !self.matches(event, envelope) {
            return;
        }
        if self.followed.len() >= MAX_FOLLOWED {
            self.followed.clear();
        }
        match (seq, event.step) {
            (Some(seq), Step::Accepted | Step::Expired | Step::Dropped) => drop(self.followed.remove(&seq)),
            _ => self.followed.extend(seq),
        }
        let traceparent =
            envelope.filter(|_| event.seq.is_none() || event.step == Step::Enqueued).and_then(|envelope| {
                let mut properties = (self.read_content)(envelope).properties.into_iter();
                properties.find(|(name, _)| name == "traceparent").map(|(_, value)| shortened(value.to_string()))
            });
        let address = envelope.map(|envelope| shortened(envelope.address.to_string()));
        self.events.pop_front_if(|oldest| self.next_number - oldest.number >= MAX_EVENTS as u64);
        self.events.push_back(TraceEvent { number: self.next_number, address, traceparent, ..event.clone() });
        self.next_number += 1;
    }
}

impl Core {
    pub fn start_trace(&mut self, filter: TraceFilter, read_content: ReadContent) -> Result<u64, AdminError> {
        if self.traces.len() >= MAX_TRACES {
            return Err(AdminError::Conflict(
                "16 traces are running: end one, or wait until one has gone unread for a minute",
            ));
        }
        let topic =
            filter.topic.as_deref().map(|topic| checked_filter(topic.strip_prefix("topic://").unwrap_or(topic)));
        let topic = topic.transpose().map_err(Refusal::from)?.map(|topic| topic.split('/').map(Level::of).collect());
        // Not used again after a restart, so that an old reader cannot end up in a new trace.
        let (id, (followed, events)) = (self.journal.next_seq().0, Default::default());
        self.traces.push(Trace {
            id,
            filter,
            topic,
            read_content,
            followed,
            events,
            next_number: 0,
            read_at: self.now,
        });
        self.set_timer(self.now + PATIENCE, Timer::Trace(id));
        Ok(id)
    }

    fn find_trace(&self, id: u64) -> Result<usize, AdminError> {
        let place = self.traces.iter().position(|trace| trace.id == id);
        place.ok_or_else(|| AdminError::Missing("trace", id.to_string().into()))
    }

    /// There is always a next page.
    pub fn read_trace(&mut self, id: u64, window: &PageRequest) -> Result<Page<TraceEvent>, AdminError> {
        let (place, from) = (self.find_trace(id)?, number_in(window)? as u64);
        let trace = &mut self.traces[place];
        trace.read_at = self.now;
        let start = trace.events.partition_point(|event| event.number < from);
        let events: Vec<_> = trace.events.range(start..).take(window.limit).cloned().collect();
        let next = events.last().map_or(from, |last| last.number + 1);
        Ok(page(events, Some(next)))
    }

    pub fn end_trace(&mut self, id: u64) -> Result<(), AdminError> {
        self.find_trace(id).map(|place| drop(self.traces.remove(place)))
    }

    pub(super) fn end_trace_if_unread(&mut self, id: u64) {
        self.traces.retain(|trace| trace.id != id || trace.read_at + PATIENCE > self.now);
        if let Ok(place) = self.find_trace(id) {
            self.set_timer(self.traces[place].read_at + PATIENCE, Timer::Trace(id));
        }
    }

    #[inline]
    pub(super) fn trace(&mut self, entry: EntryRef, step: Step, by: Option<ConsumerRef>, detail: Option<&dyn Display>) {
        if !self.traces.is_empty() {
            self.trace_entry(entry, step, by, detail);
        }
    }

    /// For a message that has no place in a lane.
    #[inline]
    pub(super) fn trace_arrival(
        &mut self,
        envelope: &Envelope,
        queue: Option<QueueRef>,
        step: Step,
        detail: Option<&dyn Display>,
    ) {
        if !self.traces.is_empty() {
            let event = self.trace_event(Some(envelope), queue, step, detail);
            self.traces.iter_mut().for_each(|trace| trace.offer(&event, Some(envelope)));
        }
    }

    /// The next message to be enqueued is a copy of this one.
    pub(super) fn trace_copy(&mut self, original: Seq) {
        let copy = Seq(self.journal.last_seq().0 + 1);
        for trace in &mut self.traces {
            if trace.followed.remove(&original) {
                trace.followed.insert(copy);
            }
        }
    }

    #[cold]
    fn trace_entry(&mut self, entry: EntryRef, step: Step, by: Option<ConsumerRef>, detail: Option<&dyn Display>) {
        let entry = &self.entries[entry];
        let (lane, envelope) = (&self.lanes[entry.lane], entry.envelope.as_deref());
        let mut event = self.trace_event(envelope, Some(lane.queue), step, detail);
        (event.seq, event.group) = (Some(entry.seq.0), lane.group.clone().or(event.group));
        event.client = by.map(|consumer| self.client_name(self.consumers[consumer].client)).or(event.client);
        self.traces.iter_mut().for_each(|trace| trace.offer(&event, envelope));
    }

    #[cold]
    fn trace_event(
        &self,
        envelope: Option<&Envelope>,
        queue: Option<QueueRef>,
        step: Step,
        detail: Option<&dyn Display>,
    ) -> TraceEvent {
        let addressed = || match &envelope?.address {
            Address::Queue(name) => Some(name.clone()),
            Address::Topic(_) => None,
        };
        TraceEvent {
            number: 0,
            at_ms: self.wall_offset.unix_milliseconds(self.now),
            step,
            queue: queue.map(|queue| self.queues[queue].name()).or_else(addressed),
            seq: None,
            group: envelope.and_then(|envelope| envelope.group.clone()),
            address: None,
            client: envelope.map(|envelope| envelope.sender.client.clone()),
            detail: detail.map(|detail| shortened(detail.to_string())),
            traceparent: None,
        }
    }
}
