//! Using the allocations of a message that has ended for the next one that comes.
//!
//! The allocator would hand out memory that has left the CPU's cache. A spare envelope is also filled where it lies,
//! and mostly has the right sender already. Nothing but the speed depends on whether there is one.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::{Address, Envelope, Format, Sender, Time};

/// Each thread keeps one batch of about this size.
const BATCH_BYTES: usize = 256 << 10;
/// Envelopes end on the core's thread and begin on any, so the threads share up to so many more.
const MAX_SHARED_BATCHES: usize = 16;

#[derive(Default)]
struct Spares {
    envelopes: Vec<Arc<Envelope>>,
    bytes: usize,
}

struct SharedSpares {
    batches: Mutex<Vec<Spares>>,
    /// This saves taking the lock to find none.
    count: AtomicUsize,
}

static SHARED: SharedSpares = SharedSpares { batches: Mutex::new(Vec::new()), count: AtomicUsize::new(0) };

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { envelopes: Vec::new(), bytes: 0 }) };
}

#[inline]
fn bytes_as_spare(envelope: &Envelope) -> usize {
    size_of::<Envelope>() + envelope.payload.own_capacity().unwrap_or(0) + envelope.name_bytes()
}

impl SharedSpares {
    #[inline]
    fn len(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    #[cold]
    fn change(&self, change: impl FnOnce(&mut Vec<Spares>)) {
        let mut batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut batches);
        self.count.store(batches.len(), Ordering::Relaxed);
    }
}

impl Spares {
    #[inline]
    fn take(&mut self) -> Option<Arc<Envelope>> {
        if self.envelopes.is_empty() && SHARED.len() > 0 {
            SHARED.change(|batches| *self = batches.pop().unwrap_or_default());
        }
        let spare = self.envelopes.pop()?;
        self.bytes -= bytes_as_spare(&spare);
        if let [.., after_next, next] = &self.envelopes[..] {
            after_next.prefetch();
            next.prefetch_payload();
        }
        Some(spare)
    }

    #[inline]
    fn add(&mut self, spare: Arc<Envelope>) {
        if self.bytes >= BATCH_BYTES && SHARED.len() < MAX_SHARED_BATCHES {
            SHARED.change(|batches| {
                if batches.len() < MAX_SHARED_BATCHES {
                    let next = Self { envelopes: Vec::with_capacity(self.envelopes.len()), bytes: 0 };
                    batches.push(std::mem::replace(self, next));
                }
            });
        }
        if self.bytes < BATCH_BYTES {
            self.bytes += bytes_as_spare(&spare);
            self.envelopes.push(spare);
        }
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
        let mut shared = Self::spare(|| sender.clone());
        let envelope = Arc::make_mut(&mut shared);
        if !Arc::ptr_eq(&envelope.sender, sender) {
            envelope.sender = sender.clone();
        }
        envelope.reset(address.clone(), format, now);
        fill(envelope)?;
        Ok(shared)
    }

    /// Without one it makes an envelope with this sender.
    #[inline(always)]
    pub(super) fn spare(sender: impl FnOnce() -> Arc<Sender>) -> Arc<Self> {
        SPARES.with_borrow_mut(Spares::take).unwrap_or_else(|| Self::allocate(sender()))
    }

    #[inline(never)]
    fn allocate(sender: Arc<Sender>) -> Arc<Self> {
        let nowhere = Address::Queue(Default::default());
        Arc::new(Self::new(nowhere, sender, Format::PLAIN, Bytes::new(), Time::ZERO))
    }

    /// Call it in the place of dropping what is likely the last reference.
    #[inline]
    pub fn recycle(self: Arc<Self>) {
        if Arc::strong_count(&self) == 1 && self.is_bare() && self.payload.own_capacity().is_some() {
            SPARES.with_borrow_mut(|spares| spares.add(self));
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

    #[test]
    fn what_ends_on_one_thread_is_used_on_another_up_to_a_bound() {
        let (address, sender) = (Address::Queue("q".into()), Arc::new(Sender::default()));
        let build = |sender: &Arc<Sender>| {
            let fill = |envelope: &mut Envelope| {
                envelope.payload.fill(b"", &[0; 1000]);
                Ok::<_, ()>(())
            };
            Envelope::build(&address, sender, Format::PLAIN, Time(1), fill).unwrap()
        };
        let end_many =
            || (0..10_000).map(|_| build(&sender)).collect::<Vec<_>>().into_iter().for_each(Envelope::recycle);
        // Only a thread that has been joined has dropped its own batch.
        std::thread::scope(|scope| scope.spawn(end_many).join().unwrap());
        let kept = Arc::strong_count(&sender);
        assert!((2000..MAX_SHARED_BATCHES * BATCH_BYTES / 1000).contains(&kept), "{kept}");
        let _used: Vec<_> = (0..kept).map(|_| build(&Arc::default())).collect();
        assert!(Arc::strong_count(&sender) < kept / 2);
    }
}
