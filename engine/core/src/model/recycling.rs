//! Using the allocations of a message that has ended for the next one that comes.
//!
//! The allocator would hand out memory that has left the CPU's cache. A spare envelope is also filled where it lies,
//! and mostly has the right sender already. Nothing but the speed depends on whether there is one.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;

use super::{Address, Envelope, Format, Sender, Time};

/// Each thread keeps at most so much.
const MAX_SPARE_BYTES: usize = 2 << 20;

struct Spares {
    envelopes: Vec<Arc<Envelope>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { envelopes: Vec::new(), bytes: 0 }) };
}

/// Returns `None` for an envelope that holds more than its own two allocations.
#[inline]
fn bytes_as_spare(envelope: &Envelope) -> Option<usize> {
    let capacity = envelope.payload.own_capacity().filter(|_| envelope.is_bare())?;
    Some(size_of::<Envelope>() + capacity)
}

impl Spares {
    #[inline]
    fn take(&mut self) -> Option<Arc<Envelope>> {
        let spare = self.envelopes.pop()?;
        self.bytes -= size_of::<Envelope>() + spare.payload.own_capacity().unwrap_or(0);
        if let [.., after_next, next] = &self.envelopes[..] {
            after_next.prefetch();
            next.prefetch_payload();
        }
        Some(spare)
    }
}

impl Envelope {
    /// Makes a new envelope. `fill` has to give it its payload, with [`Payload::fill`](super::Payload::fill) if it can.
    #[inline(always)]
    pub fn build<E>(
        address: &Address,
        sender: &Arc<Sender>,
        format: Format,
        now: Time,
        fill: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<Arc<Self>, E> {
        let mut shared = SPARES.with_borrow_mut(Spares::take).unwrap_or_else(|| Self::allocate(sender));
        let envelope = Arc::make_mut(&mut shared);
        envelope.reset(address, sender, format, now);
        fill(envelope)?;
        Ok(shared)
    }

    #[inline(never)]
    fn allocate(sender: &Arc<Sender>) -> Arc<Self> {
        let nowhere = Address::Queue(Default::default());
        Arc::new(Self::new(nowhere, sender.clone(), Format::PLAIN, Bytes::new(), Time::ZERO))
    }

    /// Call it in the place of dropping what is likely the last reference.
    #[inline]
    pub fn recycle(self: Arc<Self>) {
        if Arc::strong_count(&self) == 1
            && let Some(bytes) = bytes_as_spare(&self)
        {
            SPARES.with_borrow_mut(|spares| {
                if spares.bytes < MAX_SPARE_BYTES {
                    spares.bytes += bytes;
                    spares.envelopes.push(self);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Priority, QoS};

    #[test]
    fn nothing_of_a_message_shows_in_the_next() {
        let (first, second) = (Address::Topic("a/b".into()), Address::Queue("q".into()));
        let [ann, bob] = ["ann", "bob"].map(|client| Arc::new(Sender { client: client.into(), ..Sender::default() }));
        let used = Envelope::build(&first, &ann, Format(3), Time(1), |envelope| {
            (envelope.group, envelope.priority) = (Some("g".into()), Some(Priority::new(9)));
            (envelope.expires_at, envelope.qos, envelope.body_at) = (Time(9), Some(QoS::ExactlyOnce), 4);
            (envelope.durable, envelope.closes_group, envelope.retain) = (true, true, true);
            (envelope.needs_queue, envelope.is_mandatory) = (true, true);
            envelope.payload.fill(b"head", b"traceparent");
            Ok::<_, ()>(())
        });
        let used = used.unwrap();
        assert!(used.mentions_trace());
        let place = Arc::as_ptr(&used);
        used.recycle();
        let next = Envelope::build(&second, &bob, Format::PLAIN, Time(2), |envelope| {
            envelope.payload.fill(b"", b"other");
            Ok::<_, ()>(())
        });
        let next = next.unwrap();
        assert_eq!(Arc::as_ptr(&next), place);
        assert_eq!(*next, Envelope::new(second, bob, Format::PLAIN, "other".into(), Time(2)));
        assert!(!next.mentions_trace());
    }
}
