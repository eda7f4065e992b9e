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

    pub fn broadcast(&self, link: LinkId, places: Range<usize>) -> io::Result<impl Iterator<Item = Event>> {
        let envelopes = self.0.get(places).ok_or(io::ErrorKind::InvalidData)?;
        Ok(envelopes.iter().map(move |each| Event::Deliver(Broadcast::delivery(link, each.size()), each.clone())))
    }
}

/// The leader's record of the envelopes that the follower has.
#[derive(Default)]
pub(super) struct SentEnvelopes {
    /// While an envelope or a list is kept here, no other can have its address.
    kept: Vec<Envelopes>,
    /// This has the address of the envelope in each place.
    addresses: Vec<usize>,
    /// Most envelopes of lists are never looked for, so the next search enters those that are missing here.
    places: HashMap<usize, usize>,
    entered: usize,
    /// This has the first place of each list.
    lists: HashMap<usize, usize>,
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
                    self.put_list(link, list, wire)?;
                }
                Event::Broadcast(Broadcast { link, envelopes }) => self.put_one_by_one(link, &envelopes, wire)?,
                event => wire.put(&ToFollower::Event(event))?,
            }
        }
        Ok(())
    }

    /// No two lists have the same envelope, so it can only have crossed before in this list or alone.
    fn put_list(&mut self, link: LinkId, list: Arc<Vec<Arc<Envelope>>>, wire: &mut Wire) -> io::Result<()> {
        let count = list.len();
        let first = match self.lists.get(&address_of(&list)) {
            Some(&first) => first,
            None if list.iter().any(|envelope| self.places.contains_key(&address_of(envelope))) => {
                return self.put_one_by_one(link, &list, wire);
            }
            None => self.send_list(list, wire)?,
        };
        put_broadcast(link, first..first + count, wire)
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
        self.lists.clear();
        (self.entered, self.bytes) = (0, 0);
        wire.put(&ToFollower::ForgetEnvelopes)
    }

    fn is_full(&self) -> bool {
        self.bytes > MAX_SHARED_BYTES
    }

    fn find(&mut self, envelope: &Arc<Envelope>, likely_place: usize) -> Option<usize> {
        if self.addresses.get(likely_place) == Some(&address_of(envelope)) {
            return Some(likely_place);
        }
        self.places.extend(self.addresses[self.entered..].iter().copied().zip(self.entered..));
        self.entered = self.addresses.len();
        self.places.get(&address_of(envelope)).copied()
    }

    /// This follows a search for it. Returns its place.
    fn send(&mut self, envelope: Arc<Envelope>, wire: &mut Wire) -> io::Result<usize> {
        let place = self.keep(Envelopes::One(envelope.clone()), wire)?;
        self.places.insert(address_of(&envelope), place);
        self.entered = place + 1;
        wire.put(&ToFollower::Envelope(envelope)).map(|()| place)
    }

    /// Returns the place of its first envelope.
    fn send_list(&mut self, list: Arc<Vec<Arc<Envelope>>>, wire: &mut Wire) -> io::Result<usize> {
        let place = self.keep(Envelopes::Shared(list.clone()), wire)?;
        self.lists.insert(address_of(&list), place);
        wire.put(&ToFollower::Envelopes(list)).map(|()| place)
    }

    fn keep(&mut self, envelopes: Envelopes, wire: &mut Wire) -> io::Result<usize> {
        if self.is_full() {
            self.forget(wire)?;
        }
        let first = self.addresses.len();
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
    async fn events_arrive_as_they_were_and_each_envelope_crosses_once_until_it_is_forgotten() {
        let envelope = |size| {
            let topic = Address::Topic("t".into());
            Arc::new(Envelope::new(topic, Arc::default(), Format::PLAIN, vec![0; size].into(), Time(1)))
        };
        let [a, b, c, d, e, f, large] = [1, 2, 3, 4, 5, 6, MAX_SHARED_BYTES].map(envelope);
        let single = |envelope: &Arc<Envelope>| {
            Event::Deliver(Delivery { retain: true, ..Delivery::default() }, envelope.clone())
        };
        let [new, partly_known] = [[&c, &d], [&e, &b]].map(|list| {
            let envelopes = Envelopes::Shared(Arc::new(list.map(Arc::clone).into()));
            Event::Broadcast(Broadcast { link: LinkId(1), envelopes })
        });
        let events = vec![
            broadcast(&[&a, &b]),
            new.clone(),
            Event::Finished,
            new.clone(),
            single(&d),
            partly_known,
            broadcast(&[&b, &a, &b, &large, &f, &a]),
            single(&large),
            new,
        ];

        let (near, far) = tokio::io::duplex(3 * MAX_SHARED_BYTES);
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
                    arrived.extend(envelopes.broadcast(link, places).unwrap());
                }
                _ => unreachable!(),
            }
        }
        let as_bytes = |events| postcard::to_stdvec(&Broadcast::expand_all(events)).unwrap();
        assert!(as_bytes(arrived) == as_bytes(events));
        assert_eq!(runs, [0..2, 2..4, 2..4, 4..5, 1..2, 1..2, 0..2, 5..6, 0..2, 0..2]);
    }
}
