//! An envelope for many clients of one node crosses the link once, and deliveries name it by its place.

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Delivery, Envelope, Event};
use serde::{Deserialize, Serialize};

use super::messages::ToFollower;
use super::wire::Wire;

/// Both ends keep an envelope until the waiting events are sent, or until there are so many bytes of them.
const MAX_SHARED_BYTES: usize = 8 << 20;
const BYTES_PER_ENVELOPE: usize = 256;

/// Deliveries of consecutive envelopes that differ in nothing else, as a subscriber gets them at QoS 0.
#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    /// Its byte credit leaves out the size of the envelope.
    delivery: Delivery,
    first_place: usize,
    count: usize,
}

impl Run {
    pub fn expand(self, envelopes: &[Arc<Envelope>], events: &mut Vec<Event>) -> io::Result<()> {
        let envelopes = envelopes.get(self.first_place..).and_then(|rest| rest.get(..self.count));
        for envelope in envelopes.ok_or(io::ErrorKind::InvalidData)? {
            let byte_credit = self.delivery.byte_credit.wrapping_add(envelope.size());
            events.push(Event::Deliver(Delivery { byte_credit, ..self.delivery.clone() }, envelope.clone()));
        }
        Ok(())
    }
}

/// The leader's copy of the envelopes that the follower has.
#[derive(Default)]
pub(super) struct SharedEnvelopes {
    envelopes: Vec<Arc<Envelope>>,
    /// The key is an envelope's address, which no other can have while it is kept here.
    places: HashMap<usize, usize>,
    bytes: usize,
}

impl SharedEnvelopes {
    pub fn put_events(&mut self, events: Vec<Event>, wire: &mut Wire) -> io::Result<()> {
        let mut run = None;
        for event in events {
            let Event::Deliver(mut delivery, envelope) = event else {
                end_run(&mut run, wire)?;
                wire.put(&ToFollower::Event(event))?;
                continue;
            };
            delivery.byte_credit = delivery.byte_credit.wrapping_sub(envelope.size());
            let next_place = run.as_ref().map_or(0, |run| run.first_place + run.count);
            let place = match self.find(&envelope, next_place) {
                Some(place) => place,
                None if self.bytes <= MAX_SHARED_BYTES => self.share(envelope, wire)?,
                None => {
                    end_run(&mut run, wire)?;
                    self.forget(wire)?;
                    self.share(envelope, wire)?
                }
            };
            match &mut run {
                Some(run) if place == next_place && run.delivery == delivery => run.count += 1,
                _ => {
                    end_run(&mut run, wire)?;
                    run = Some(Run { delivery, first_place: place, count: 1 });
                }
            }
        }
        end_run(&mut run, wire)
    }

    pub fn forget(&mut self, wire: &mut Wire) -> io::Result<()> {
        if self.envelopes.is_empty() {
            return Ok(());
        }
        self.envelopes.clear();
        self.places.clear();
        self.bytes = 0;
        wire.put(&ToFollower::ForgetEnvelopes)
    }

    fn find(&self, envelope: &Arc<Envelope>, likely_place: usize) -> Option<usize> {
        if self.envelopes.get(likely_place).is_some_and(|shared| Arc::ptr_eq(shared, envelope)) {
            return Some(likely_place);
        }
        self.places.get(&Arc::as_ptr(envelope).addr()).copied()
    }

    fn share(&mut self, envelope: Arc<Envelope>, wire: &mut Wire) -> io::Result<usize> {
        wire.put(&ToFollower::Envelope(envelope.clone()))?;
        self.bytes += BYTES_PER_ENVELOPE + envelope.payload.len();
        self.places.insert(Arc::as_ptr(&envelope).addr(), self.envelopes.len());
        self.envelopes.push(envelope);
        Ok(self.envelopes.len() - 1)
    }
}

fn end_run(run: &mut Option<Run>, wire: &mut Wire) -> io::Result<()> {
    run.take().map_or(Ok(()), |run| wire.put(&ToFollower::Deliver(run)))
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use lanemq_core::{Address, Format, Time};

    use super::*;

    fn deliver(envelope: &Arc<Envelope>, retain: bool) -> Event {
        Event::Deliver(Delivery { byte_credit: envelope.size() + 64, retain, ..Delivery::default() }, envelope.clone())
    }

    #[tokio::test]
    async fn events_arrive_as_they_were_however_they_fall_into_runs() {
        let envelope = |size| {
            let topic = Address::Topic("t".into());
            Arc::new(Envelope::new(topic, Arc::default(), Format::PLAIN, vec![0; size].into(), Time(1)))
        };
        let [a, b, large, c] = [1, 2, MAX_SHARED_BYTES, 3].map(envelope);
        let mut events = vec![deliver(&a, false), deliver(&b, false), Event::Finished, deliver(&a, false)];
        events.extend([deliver(&b, true), deliver(&large, true), deliver(&c, true), deliver(&a, true)]);

        let (near, far) = tokio::io::duplex(2 * MAX_SHARED_BYTES);
        let (mut near, mut far) = (Wire::new(Box::new(near)), Wire::new(Box::new(far)));
        SharedEnvelopes::default().put_events(events.clone(), &mut near).unwrap();
        poll_fn(|context| near.poll_write(context)).await.unwrap();
        let mut frame = poll_fn(|context| far.poll_frame(context)).await.unwrap().unwrap();
        let (mut envelopes, mut arrived, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(message) = frame.next().unwrap() {
            match message {
                ToFollower::Envelope(envelope) => envelopes.push(envelope),
                ToFollower::ForgetEnvelopes => envelopes.clear(),
                ToFollower::Event(event) => arrived.push(event),
                ToFollower::Deliver(run) => {
                    counts.push(run.count);
                    run.expand(&envelopes, &mut arrived).unwrap();
                }
                _ => unreachable!(),
            }
        }
        let as_bytes = |events| postcard::to_stdvec::<Vec<Event>>(events).unwrap();
        assert!(as_bytes(&arrived) == as_bytes(&events));
        assert_eq!(counts, [2, 1, 2, 2]);
    }
}
