//! A map by packet id. Ids mostly rise by one, so each has a slot of its own in a ring, and needs no hashing.

use std::collections::BTreeMap;

pub(super) struct ByPacketId<T> {
    /// Its length is a power of two that is at least the number of values, or zero.
    slots: Box<[Option<(u16, T)>]>,
    /// These have found their slot taken, as when one old id is never acknowledged.
    displaced: BTreeMap<u16, T>,
    count: u32,
}

impl<T> Default for ByPacketId<T> {
    fn default() -> Self {
        Self { slots: Box::default(), displaced: BTreeMap::new(), count: 0 }
    }
}

impl<T> ByPacketId<T> {
    #[inline]
    fn slot_of(&self, id: u16) -> usize {
        usize::from(id) & self.slots.len().wrapping_sub(1)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn contains(&self, id: u16) -> bool {
        matches!(self.slots.get(self.slot_of(id)), Some(Some((own, _))) if *own == id)
            || (!self.displaced.is_empty() && self.displaced.contains_key(&id))
    }

    /// The id must not be in use.
    #[inline(always)]
    pub fn add(&mut self, id: u16, value: T) {
        if self.count as usize == self.slots.len() {
            self.grow();
        }
        self.count += 1;
        match &mut self.slots[self.slot_of(id)] {
            slot @ None => *slot = Some((id, value)),
            Some(_) => _ = self.displaced.insert(id, value),
        }
    }

    pub fn replace(&mut self, id: u16, value: T) {
        self.remove(id);
        self.add(id, value);
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u16) -> Option<T> {
        let slot = self.slots.get_mut(self.slot_of(id))?;
        let value = match slot.take_if(|(own, _)| *own == id) {
            Some((_, value)) => value,
            None => self.displaced.remove(&id)?,
        };
        self.count -= 1;
        Some(value)
    }

    #[cold]
    fn grow(&mut self) {
        let slots = std::iter::repeat_with(|| None).take((2 * self.slots.len()).max(2)).collect();
        let old = std::mem::replace(self, Self { slots, ..Self::default() });
        for (id, value) in old.slots.into_iter().flatten().chain(old.displaced) {
            self.add(id, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map() {
        let (mut ring, mut plain) = (ByPacketId::default(), BTreeMap::new());
        for step in 0_u32..50_000 {
            let mixed = step.wrapping_mul(2_654_435_761) >> 12;
            let id = (mixed % 97 * 32) as u16 ^ (mixed % 2) as u16;
            assert_eq!(ring.contains(id), plain.contains_key(&id));
            if mixed % 3 == 0 {
                assert_eq!(ring.remove(id), plain.remove(&id));
            } else {
                ring.replace(id, step);
                plain.insert(id, step);
            }
        }
        assert!(ring.slots.len() <= 256 && ring.count as usize == plain.len());
    }
}
