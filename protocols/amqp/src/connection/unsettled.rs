//! The deliveries of one session that the peer has yet to settle.

use std::collections::VecDeque;

use lanemq_core::Tag;

use super::transactions::DedupHash;

#[derive(Clone, Copy)]
pub(super) struct SentDelivery {
    pub tag: Tag,
    pub handle: u32,
    pub dedup_hash: Option<DedupHash>,
}

/// The deliveries are sorted by id. A settled one leaves a gap, and the gaps are closed when they are the majority.
#[derive(Default)]
pub(super) struct Unsettled {
    deliveries: VecDeque<(u64, Option<SentDelivery>)>,
    count: usize,
    /// These are the lowest and the highest id of the deliveries that were unsettled when their links ended.
    returned_range: Option<(u64, u64)>,
    /// It does not wrap; the wire has its lower half.
    pub next_id: u64,
}

/// Returns the ids, as we count them, of a range of serial numbers that ends before `next_id`.
fn unwrapped(next_id: u64, first: u32, last: u32) -> (u64, u64) {
    let first_id = next_id as i64 + i64::from(first.wrapping_sub(next_id as u32) as i32);
    let end = first_id + i64::from(last.wrapping_sub(first)) + 1;
    (first_id.max(0) as u64, end.max(0) as u64)
}

impl Unsettled {
    /// Uses up an id, and remembers the delivery if there is one to settle.
    pub fn add(&mut self, delivery: Option<SentDelivery>) {
        if delivery.is_some() {
            self.deliveries.push_back((self.next_id, delivery));
            self.count += 1;
        }
        self.next_id += 1;
    }

    /// Removes the deliveries from `first` to `last`, and tells the first and last that there were.
    /// The work does not depend on the range's width.
    pub fn take_range(&mut self, first: u32, last: u32, mut visit: impl FnMut(SentDelivery)) -> Option<(u32, u32)> {
        let mut taken = None;
        let (from, to) = unwrapped(self.next_id, first, last);
        let is_from_start = self.deliveries.front().is_none_or(|(id, _)| *id >= from);
        let start = if is_from_start { 0 } else { self.deliveries.partition_point(|(id, _)| *id < from) };
        for (id, delivery) in self.deliveries.range_mut(start..).take_while(|(id, _)| *id < to) {
            if let Some(sent) = delivery.take() {
                self.count -= 1;
                taken = Some((taken.map_or(*id as u32, |(first, _)| first), *id as u32));
                visit(sent);
            }
        }
        self.close_gaps();
        taken
    }

    /// Tells whether the range names a delivery that has gone back to its queue with its link.
    pub fn has_returned(&self, first: u32, last: u32) -> bool {
        let Some((lowest, highest)) = self.returned_range else { return false };
        let (from, to) = unwrapped(self.next_id, first, last);
        let from = from.max(lowest);
        let to = to.min(highest + 1);
        let start = self.deliveries.partition_point(|(id, _)| *id < from);
        let within = self.deliveries.range(start..).take_while(|(id, _)| *id < to);
        (within.filter(|(_, sent)| sent.is_some()).count() as u64) < to.saturating_sub(from)
    }

    pub fn take_links(&mut self, is_wanted: impl Fn(u32) -> bool, mut visit: impl FnMut(Tag)) {
        for (id, delivery) in &mut self.deliveries {
            if let Some(sent) = delivery.take_if(|sent| is_wanted(sent.handle)) {
                let (lowest, highest) = self.returned_range.unwrap_or((*id, *id));
                self.returned_range = Some((lowest.min(*id), highest.max(*id)));
                self.count -= 1;
                visit(sent.tag);
            }
        }
        self.close_gaps();
    }

    fn close_gaps(&mut self) {
        while self.deliveries.pop_front_if(|(_, delivery)| delivery.is_none()).is_some() {}
        if self.deliveries.len() > 2 * self.count + 64 {
            self.deliveries.retain(|(_, delivery)| delivery.is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::unwrapped;

    #[test]
    fn a_range_is_found_across_the_wrap() {
        let wrap = 1 << 32;
        assert_eq!(unwrapped(wrap + 5, u32::MAX - 1, 2), (wrap - 2, wrap + 3));
        assert_eq!(unwrapped(3 * wrap + 5, 4, 4), (3 * wrap + 4, 3 * wrap + 5));
        assert_eq!(unwrapped(5, 0, u32::MAX), (0, wrap));
        assert_eq!(unwrapped(5, u32::MAX - 9, u32::MAX), (0, 0));
    }
}
