//! A map for where there are very many maps, and most have one entry. That one takes no allocation.

use std::borrow::Borrow;
use std::hash::Hash;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

/// The entries come in the order of their insertion, except that a removal moves the last into the gap.
#[derive(Default)]
pub(crate) enum SmallMap<K, V> {
    #[default]
    Empty,
    One(K, V),
    Many(Box<IndexMap<K, V, DefaultHashBuilder>>),
}

impl<K: Hash + Eq, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::One(own, value) if own.borrow() == key => Some(value),
            Self::Many(map) => map.get(key),
            _ => None,
        }
    }

    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::One(own, value) => ((*own).borrow() == key).then_some(value),
            Self::Many(map) => map.get_mut(key),
            Self::Empty => None,
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(old) = self.get_mut(&key) {
            return Some(std::mem::replace(old, value));
        }
        *self = match std::mem::take(self) {
            Self::Empty => Self::One(key, value),
            Self::One(first, its) => Self::Many(Box::new([(first, its), (key, value)].into_iter().collect())),
            Self::Many(mut map) => {
                map.insert(key, value);
                Self::Many(map)
            }
        };
        None
    }

    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.get(key)?;
        match std::mem::take(self) {
            Self::Empty => None,
            Self::One(_, value) => Some(value),
            Self::Many(mut map) => {
                let removed = map.swap_remove(key);
                *self = match map.len() {
                    1 => map.pop().map_or(Self::Empty, |(key, value)| Self::One(key, value)),
                    _ => Self::Many(map),
                };
                removed
            }
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (one, many) = match self {
            Self::Empty => (None, Default::default()),
            Self::One(key, value) => (Some((key, value)), Default::default()),
            Self::Many(map) => (None, map.iter()),
        };
        many.chain(one)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_index_map() {
        let (mut small, mut plain) = (SmallMap::default(), IndexMap::new());
        for step in 0_u32..5000 {
            let mixed = step.wrapping_mul(2_654_435_761) >> 12;
            let key = mixed / 2 % 4;
            if mixed % 2 == 0 {
                assert_eq!(small.insert(key, step), plain.insert(key, step));
            } else {
                assert_eq!(small.remove(&key), plain.swap_remove(&key));
            }
            assert!(small.iter().eq(&plain));
            assert_eq!((small.len(), small.is_empty(), small.get(&1)), (plain.len(), plain.is_empty(), plain.get(&1)));
        }
    }
}
