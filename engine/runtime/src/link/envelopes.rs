//! An envelope for many clients of one node crosses the link once, and deliveries name it by its place.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Broadcast, Delivery, Envelope, Event};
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
    places: Range<usize>,
}

impl Run {
    pub fn expand(self, envelopes: &[Arc<Envelope>], events: &mut Vec<Event>) -> io::Result<()> {
        for envelope in envelopes.get(self.places).ok_or(io::ErrorKind::InvalidData)? {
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
        for event in events {
            match event {
                Event::Deliver(mut delivery, envelope) => {
                    delivery.byte_credit = delivery.byte_credit.wrapping_sub(envelope.size());
                    self.put_deliveries(&delivery, &[envelope], wire)?;
                }
                Event::Broadcast(Broadcast { link, envelopes }) => {
                    self.put_deliveries(&Broadcast::delivery(link, 0), &envelopes, wire)?;
                }
                event => wire.put(&ToFollower::Event(event))?,
            }
        }
        Ok(())
    }

    fn put_deliveries(&mut self, delivery: &Delivery, envelopes: &[Arc<Envelope>], wire: &mut Wire) -> io::Result<()> {
        let mut places = 0..0;
        for envelope in envelopes {
            let place = match self.find(envelope, places.end) {
                Some(place) => place,
                None if self.bytes <= MAX_SHARED_BYTES => self.share(envelope, wire)?,
                None => {
                    put_run(delivery, std::mem::take(&mut places), wire)?;
                    self.forget(wire)?;
                    self.share(envelope, wire)?
                }
            };
            if place != places.end {
                put_run(delivery, std::mem::replace(&mut places, place..place), wire)?;
            }
            places.end += 1;
        }
        put_run(delivery, places, wire)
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

    fn share(&mut self, envelope: &Arc<Envelope>, wire: &mut Wire) -> io::Result<usize> {
        wire.put(&ToFollower::Envelope(envelope.clone()))?;
        self.bytes += BYTES_PER_ENVELOPE + envelope.payload.len();
        self.places.insert(Arc::as_ptr(envelope).addr(), self.envelopes.len());
        self.envelopes.push(envelope.clone());
        Ok(self.envelopes.len() - 1)
    }
}

fn put_run(delivery: &Delivery, places: Range<usize>, wire: &mut Wire) -> io::Result<()> {
    if places.is_empty() { Ok(()) } else { wire.put(&ToFollower::Deliver(Run { delivery: delivery.clone(), places })) }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use lanemq_core::{Address, Envelopes, Format, Time};

    use super::*;

    fn broadcast(envelopes: &[&Arc<Envelope>]) -> Event {
        Event::Broadcast(Broadcast {
            link: Default::default(),
            envelopes: Envelopes::Own(envelopes.iter().copied().cloned().collect()),
        })
    }

    #[tokio::test]
    async fn events_arrive_as_they_were_however_they_fall_into_runs() {
        let envelope = |size| {
            let topic = Address::Topic("t".into());
            Arc::new(Envelope::new(topic, Arc::default(), Format::PLAIN, vec![0; size].into(), Time(1)))
        };
        let [a, b, large, c] = [1, 2, MAX_SHARED_BYTES, 3].map(envelope);
        let single = Event::Deliver(Delivery { retain: true, ..Delivery::default() }, b.clone());
        let events = vec![broadcast(&[&a, &b]), Event::Finished, single, broadcast(&[&b, &a, &b, &large, &c, &a])];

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
                    counts.push(run.places.len());
                    run.expand(&envelopes, &mut arrived).unwrap();
                }
                _ => unreachable!(),
            }
        }
        let as_bytes = |events: Vec<Event>| postcard::to_stdvec(&events).unwrap();
        assert!(as_bytes(arrived) == as_bytes(Broadcast::expand_all(events)));
        assert_eq!(counts, [2, 1, 1, 3, 2]);
    }
}
