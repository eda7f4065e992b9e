//! Following chosen messages from their arrival to their end.
//!
//! While no trace runs, each step of a message costs one comparison.

use std::collections::VecDeque;
use std::fmt::Display;

use hashbrown::HashSet;

use super::paging::{cursor_number, page};
use super::{Observer, Timer, Timers};
use crate::model::filter::{self, Level};
use crate::model::view::{Page, PageRequest, Step, TraceEvent, TraceFilter};
use crate::model::{
    Address, AdminError, Envelope, Name, ReadContent, Refusal, Seq, Span, Time, WallOffset, checked_filter,
};

const MAX_TRACES: usize = 16;
const MAX_EVENTS: usize = 10_000;
const MAX_FOLLOWED: usize = 100_000;
/// A trace that nobody reads for this long ends.
const MAX_UNREAD: Span = Span::seconds(60);
const MAX_TEXT: usize = 256;

/// One step of one message. What is `None` is taken from the envelope, if there is one.
pub(crate) struct TracePoint<'a> {
    pub step: Step,
    pub envelope: Option<&'a Envelope>,
    pub queue: Option<Name>,
    pub seq: Option<Seq>,
    pub group: Option<Name>,
    pub client: Option<Name>,
    pub detail: Option<&'a dyn Display>,
    pub is_repeat: bool,
    pub is_at_most_once: bool,
}

impl TracePoint<'_> {
    pub fn at(step: Step) -> Self {
        Self {
            step,
            envelope: None,
            queue: None,
            seq: None,
            group: None,
            client: None,
            detail: None,
            is_repeat: false,
            is_at_most_once: true,
        }
    }
}

#[derive(Default)]
pub(crate) struct Tracer {
    traces: Vec<Trace>,
    /// There is one if spans are wanted.
    pub observer: Option<Observer>,
}

struct Trace {
    id: u64,
    filter: TraceFilter,
    topic: Option<Vec<Level>>,
    read_content: ReadContent,
    /// The messages that have matched. Their later steps may not show what they matched by.
    followed: HashSet<Seq>,
    events: VecDeque<TraceEvent>,
    next_number: u64,
    read_at: Time,
}

impl Tracer {
    #[inline]
    pub fn is_on(&self) -> bool {
        !self.traces.is_empty() | self.observer.is_some()
    }

    pub fn start(
        &mut self,
        id: u64,
        filter: TraceFilter,
        read_content: ReadContent,
        now: Time,
        timers: &mut Timers,
    ) -> Result<(), AdminError> {
        if self.traces.len() >= MAX_TRACES {
            return Err(AdminError::Conflict(
                "16 traces are running: end one, or wait until one has gone unread for a minute",
            ));
        }
        let mut topic = None;
        if let Some(given) = &filter.topic {
            let checked = checked_filter(given.strip_prefix("topic://").unwrap_or(given)).map_err(Refusal::from)?;
            topic = Some(checked.split('/').map(Level::of).collect());
        }
        let (followed, events) = Default::default();
        self.traces.push(Trace { id, filter, topic, read_content, followed, events, next_number: 0, read_at: now });
        timers.set(now + MAX_UNREAD, Timer::TraceUnread(id));
        Ok(())
    }

    /// A trace always has a next page, because more events may come.
    pub fn read(&mut self, id: u64, request: &PageRequest, now: Time) -> Result<Page<TraceEvent>, AdminError> {
        let index = self.index_of(id)?;
        let from = cursor_number(request)? as u64;
        let trace = &mut self.traces[index];
        trace.read_at = now;
        let start = trace.events.partition_point(|event| event.number < from);
        let events: Vec<_> = trace.events.range(start..).take(request.limit).cloned().collect();
        let next = events.last().map_or(from, |last| last.number + 1);
        Ok(page(events, Some(next)))
    }

    pub fn end(&mut self, id: u64) -> Result<(), AdminError> {
        let index = self.index_of(id)?;
        self.traces.remove(index);
        Ok(())
    }

    pub fn end_if_unread(&mut self, id: u64, now: Time, timers: &mut Timers) {
        let Ok(index) = self.index_of(id) else { return };
        let deadline = self.traces[index].read_at + MAX_UNREAD;
        if deadline > now {
            timers.set(deadline, Timer::TraceUnread(id));
        } else {
            self.traces.remove(index);
        }
    }

    fn index_of(&self, id: u64) -> Result<usize, AdminError> {
        let index = self.traces.iter().position(|trace| trace.id == id);
        index.ok_or_else(|| AdminError::Missing("trace", id.to_string().into()))
    }

    /// A message has moved to another queue, where it has a new number.
    pub fn follow_copy(&mut self, original: Seq, copy: Seq) {
        for trace in &mut self.traces {
            if trace.followed.remove(&original) {
                trace.followed.insert(copy);
            }
        }
    }

    pub(super) fn record(&mut self, now: Time, wall_offset: WallOffset, point: TracePoint) {
        if let Some(observer) = &mut self.observer {
            observer.observe(now, wall_offset, &point);
        }
        if self.traces.is_empty() {
            return;
        }
        let (at_ms, envelope) = (wall_offset.unix_milliseconds(now), point.envelope);
        let addressed_queue = envelope.and_then(|envelope| match &envelope.address {
            Address::Queue(name) => Some(name.clone()),
            Address::Topic(_) | Address::Exchange(_) => None,
        });
        let event = TraceEvent {
            number: 0,
            at_ms,
            step: point.step,
            queue: point.queue.or(addressed_queue),
            seq: point.seq.map(|seq| seq.0),
            group: point.group.or_else(|| envelope?.group.clone()),
            address: None,
            client: point.client.or_else(|| Some(envelope?.sender.client.clone())),
            detail: point.detail.map(|detail| shortened(detail.to_string())),
            traceparent: None,
        };
        for trace in &mut self.traces {
            trace.record_if_wanted(&event, envelope);
        }
    }
}

impl Trace {
    fn matches(&self, event: &TraceEvent, envelope: Option<&Envelope>) -> bool {
        let fits = |wanted: &Option<String>, given: Option<&str>| wanted.is_none() || wanted.as_deref() == given;
        let address = envelope.map(|envelope| &envelope.address);
        let sender = envelope.map(|envelope| &*envelope.sender.client);
        let fits_topic = match &self.topic {
            Some(levels) => matches!(address, Some(Address::Topic(topic)) if filter::covers(levels, topic)),
            // The broker's own figures would outnumber the rest.
            None => !address.is_some_and(|address| address.name().starts_with("$SYS/")),
        };
        fits_topic
            && fits(&self.filter.queue, event.queue.as_deref())
            && fits(&self.filter.group, event.group.as_deref())
            && (fits(&self.filter.client, event.client.as_deref()) || fits(&self.filter.client, sender))
    }

    fn record_if_wanted(&mut self, event: &TraceEvent, envelope: Option<&Envelope>) {
        let seq = event.seq.map(Seq);
        if !seq.is_some_and(|seq| self.followed.contains(&seq)) && !self.matches(event, envelope) {
            return;
        }
        if self.followed.len() >= MAX_FOLLOWED {
            self.followed.clear();
        }
        if let Some(seq) = seq {
            if matches!(event.step, Step::Accepted | Step::Expired | Step::Dropped | Step::Moved) {
                self.followed.remove(&seq);
            } else {
                self.followed.insert(seq);
            }
        }
        let is_arrival = event.seq.is_none() || event.step == Step::Enqueued;
        let traceparent = envelope.filter(|_| is_arrival).and_then(|envelope| self.traceparent_of(envelope));
        let address = envelope.map(|envelope| shortened(envelope.address.to_string()));
        if self.events.len() >= MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(TraceEvent { number: self.next_number, address, traceparent, ..event.clone() });
        self.next_number += 1;
    }

    fn traceparent_of(&self, envelope: &Envelope) -> Option<String> {
        let properties = (self.read_content)(envelope).properties;
        let (_, value) = properties.into_iter().find(|(name, _)| name == "traceparent")?;
        Some(shortened(value.to_string()))
    }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT));
    text
}
