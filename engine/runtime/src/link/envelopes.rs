//! An envelope for many clients of one node crosses the link once, and deliveries name it by its place.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Broadcast, Delivery, Envelope, Envelopes, Event, LinkId};

use super::messages::ToFollower;
use super::wire::Wire;

/// Both ends keep an envelope until the waiting events are sent, or until there are so many bytes of them.
const MAX_SHARED_BYTES: usize = 8 << 20;
const BYTES_PER_ENVELOPE: usize = 256;

/// The follower's envelopes.
#[derive(Default)]
pub(super) struct ReceivedEnvelopes(Vec<Arc<Envelope>>);

impl ReceivedEnvelopes {
    pub fn add(&mut self, envelopes: impl IntoIterator<Item = Arc<Envelope>>) {
        self.0.extend(envelopes);
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }

    pub fn deliver(&self, delivery: Delivery, place: usize) -> io::Result<Event> {
        Ok(Event::Deliver(delivery, self.0.get(place).ok_or(io::ErrorKind::InvalidData)?.clone()))
    }

    pub fn broadcast(&self, link: LinkId, places: Range<usize>) -> io::Result<Event> {
        let envelopes = match self.0.get(places).ok_or(io::ErrorKind::InvalidData)? {
            [one] => Envelopes::One(one.clone()),
            many => Envelopes::Own(many.to_vec()),
        };
        Ok(Event::Broadcast(Broadcast { link, envelopes }))
    }
}

/// The leader's record of the envelopes that the follower has.
#[derive(Default)]
pub(super) struct SentEnvelopes {
    /// While an envelope or a list is kept here, no other can have its address.
    kept: Vec<Envelopes>,
    /// This has the address of the envelope in each place.
    addresses: Vec<usize>,
    /// This has the first place by the address of a list, or of an envelope that was sent alone.
    places: HashMap<usize, usize>,
    bytes: usize,
}

fn address_of<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl SentEnvelopes {
    pub fn put_events(&mut self, events: Vec<Event>, wire: &mut Wire) -> io::Result<()> {
        let mut next_place = 0;
        for event in events {
            match event {
                Event::Deliver(delivery, envelope) => {
                    let place = self.find(&envelope, next_place).map_or_else(|| self.send(envelope, wire), Ok)?;
                    wire.put(&ToFollower::Deliver(delivery, place))?;
                    next_place = place + 1;
                }
                Event::Broadcast(Broadcast { link, envelopes: Envelopes::Shared(list) }) => {
                    let (count, known) = (list.len(), self.places.get(&address_of(&list)).copied());
                    let first = known.map_or_else(|| self.send_list(list, wire), Ok)?;
                    put_broadcast(link, first..first + count, wire)?;
                }
                Event::Broadcast(Broadcast { link, envelopes }) => self.put_one_by_one(link, &envelopes, wire)?,
                event => wire.put(&ToFollower::Event(event))?,
            }
        }
        Ok(())
    }

    fn put_one_by_one(&mut self, link: LinkId, envelopes: &[Arc<Envelope>], wire: &mut Wire) -> io::Result<()> {
        let mut places = 0..0;
        for envelope in envelopes {
            let place = match self.find(envelope, places.end) {
                Some(place) => place,
                None => {
                    if self.is_full() {
                        put_broadcast(link, std::mem::take(&mut places), wire)?;
                    }
                    self.send(envelope.clone(), wire)?
                }
            };
            if place != places.end {
                put_broadcast(link, std::mem::replace(&mut places, place..place), wire)?;
            }
            places.end += 1;
        }
        put_broadcast(link, places, wire)
    }

    pub fn forget(&mut self, wire: &mut Wire) -> io::Result<()> {
        if self.kept.is_empty() {
            return Ok(());
        }
        self.kept.drain(..).for_each(Envelopes::recycle);
        self.addresses.clear();
        self.places.clear();
        self.bytes = 0;
        wire.put(&ToFollower::ForgetEnvelopes)
    }

    fn is_full(&self) -> bool {
        self.bytes > MAX_SHARED_BYTES
    }

    fn find(&self, envelope: &Arc<Envelope>, likely_place: usize) -> Option<usize> {
        if self.addresses.get(likely_place) == Some(&address_of(envelope)) {
            return Some(likely_place);
        }
        self.places.get(&address_of(envelope)).copied()
    }

    /// Returns its place.
    fn send(&mut self, envelope: Arc<Envelope>, wire: &mut Wire) -> io::Result<usize> {
        let place = self.keep(address_of(&envelope), Envelopes::One(envelope.clone()), wire)?;
        wire.put(&ToFollower::Envelope(envelope)).map(|()| place)
    }

    /// Returns the place of its first envelope.
    fn send_list(&mut self, list: Arc<Vec<Arc<Envelope>>>, wire: &mut Wire) -> io::Result<usize> {
        let place = self.keep(address_of(&list), Envelopes::Shared(list.clone()), wire)?;
        wire.put(&ToFollower::Envelopes(list)).map(|()| place)
    }

    fn keep(&mut self, address: usize, envelopes: Envelopes, wire: &mut Wire) -> io::Result<usize> {
        if self.is_full() {
            self.forget(wire)?;
        }
        let first = self.addresses.len();
        self.places.insert(address, first);
        self.addresses.extend(envelopes.iter().map(address_of));
        self.bytes += envelopes.iter().map(|envelope| BYTES_PER_ENVELOPE + envelope.payload.len()).sum::<usize>();
        self.kept.push(envelopes);
        Ok(first)
    }
}

fn put_broadcast(link: LinkId, places: Range<usize>, wire: &mut Wire) -> io::Result<()> {
    if places.is_empty() { Ok(()) } else { wire.put(&ToFollower::Broadcast(link, places)) }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use lanemq_core::{Address, Format, Time};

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
        let envelopes = Envelopes::Shared(Arc::new(vec![c.clone(), b.clone()]));
        let list = Event::Broadcast(Broadcast { link: LinkId(1), envelopes });
        let events = vec![
            broadcast(&[&a, &b]),
            list.clone(),
            Event::Finished,
            list.clone(),
            single,
            broadcast(&[&b, &a, &b, &large, &c, &a]),
            list,
        ];

        let (near, far) = tokio::io::duplex(2 * MAX_SHARED_BYTES);
        let (mut near, mut far) = (Wire::new(Box::new(near)), Wire::new(Box::new(far)));
        SentEnvelopes::default().put_events(events.clone(), &mut near).unwrap();
        poll_fn(|context| near.poll_write(context)).await.unwrap();
        let mut frame = poll_fn(|context| far.poll_frame(context)).await.unwrap().unwrap();
        let (mut envelopes, mut arrived, mut runs) = (ReceivedEnvelopes::default(), Vec::new(), Vec::new());
        while let Some(message) = frame.next().unwrap() {
            match message {
                ToFollower::Envelope(envelope) => envelopes.add([envelope]),
                ToFollower::Envelopes(list) => envelopes.add(Arc::unwrap_or_clone(list)),
                ToFollower::ForgetEnvelopes => envelopes.forget(),
                ToFollower::Event(event) => arrived.push(event),
                ToFollower::Deliver(delivery, place) => arrived.push(envelopes.deliver(delivery, place).unwrap()),
                ToFollower::Broadcast(link, places) => {
                    runs.push(places.clone());
                    arrived.push(envelopes.broadcast(link, places).unwrap());
                }
                _ => unreachable!(),
            }
        }
        let as_bytes = |events| postcard::to_stdvec(&Broadcast::expand_all(events)).unwrap();
        assert!(as_bytes(arrived) == as_bytes(events));
        assert_eq!(runs, [0..2, 2..4, 2..4, 1..2, 0..2, 4..5, 0..2, 2..4]);
    }
}
