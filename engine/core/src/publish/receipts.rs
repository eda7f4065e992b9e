//! The MQTT QoS 2 exchanges that are half done. A receipt is in the same batch as its message, so each is taken once.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::context::{Context, QueueRef};
use crate::model::{Category, Direction, Fact, MemoryUse, Seq};
use crate::queues::Queues;

const RECEIPT_BYTES: u64 = 40;

/// A receipt goes by its session, its direction and its packet id.
type Key = (QueueRef, Direction, u16);

/// The `Seq` of a receipt keeps them in order.
#[derive(Default)]
pub(crate) struct Receipts(BTreeMap<Key, Seq>);

fn all_of(session: QueueRef) -> RangeInclusive<Key> {
    (session, Direction::Inbound, 0)..=(session, Direction::Outbound, u16::MAX)
}

impl Receipts {
    pub(super) fn has_inbound(&self, session: QueueRef, packet: u16) -> bool {
        self.0.contains_key(&(session, Direction::Inbound, packet))
    }

    /// The packet ids that await PUBCOMP, oldest first.
    pub fn outbound(&self, session: QueueRef) -> Vec<u16> {
        let outbound = self.0.range(all_of(session)).filter(|((_, direction, _), _)| *direction == Direction::Outbound);
        let mut outbound: Vec<_> = outbound.map(|(&(_, _, packet), &order)| (order, packet)).collect();
        outbound.sort_unstable();
        outbound.into_iter().map(|(_, packet)| packet).collect()
    }

    pub fn add(&mut self, cx: &mut Context, queues: &Queues, session: QueueRef, direction: Direction, packet: u16) {
        let order = cx.journal.next_seq();
        self.restore(cx, session, direction, packet, order);
        if queues[session].is_durable() {
            cx.journal.put(Fact::Receipt(queues[session].id(), direction, packet, order));
        }
    }

    pub fn restore(&mut self, cx: &mut Context, session: QueueRef, direction: Direction, packet: u16, order: Seq) {
        if self.0.insert((session, direction, packet), order).is_none() {
            cx.memory.add(Category::Sessions, RECEIPT_BYTES);
        }
    }

    pub fn remove(&mut self, cx: &mut Context, queues: &Queues, session: QueueRef, direction: Direction, packet: u16) {
        let Some(order) = self.0.remove(&(session, direction, packet)) else { return };
        cx.memory.remove(Category::Sessions, RECEIPT_BYTES);
        if queues[session].is_durable() {
            cx.journal.delete_lazily(Fact::Receipt(queues[session].id(), direction, packet, order));
        }
    }

    pub fn remove_all(&mut self, cx: &mut Context, queues: &Queues, session: QueueRef) {
        while let Some((&(_, direction, packet), _)) = self.0.range(all_of(session)).next() {
            self.remove(cx, queues, session, direction, packet);
        }
    }

    pub(super) fn check_invariants(&self, queues: &Queues, recount: &mut MemoryUse) -> anyhow::Result<()> {
        let exists = |&(session, _, _): &Key| queues.get(session).is_some_and(|queue| !queue.is_deleted());
        anyhow::ensure!(self.0.keys().all(exists), "a session has ended and has left receipts");
        recount[Category::Sessions] += self.0.len() as u64 * RECEIPT_BYTES;
        Ok(())
    }
}
