//! Finds what belongs to one user, so that a change to that user need not look at everything.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use crate::model::{ANONYMOUS, Key, Name};

/// A user of `None` is the nameless clients.
pub(crate) struct ByUser<K> {
    keys: HashMap<Name, BTreeSet<K>>,
    total: usize,
}

fn name_of(user: Option<&Name>) -> &str {
    user.map_or(ANONYMOUS, Name::as_str)
}

impl<K> Default for ByUser<K> {
    fn default() -> Self {
        Self { keys: HashMap::new(), total: 0 }
    }
}

impl<K: Key + Ord> ByUser<K> {
    pub fn insert(&mut self, user: Option<&Name>, key: K) {
        self.total += usize::from(self.keys.entry_ref(name_of(user)).or_default().insert(key));
    }

    pub fn remove(&mut self, user: Option<&Name>, key: K) {
        let Some(keys) = self.keys.get_mut(name_of(user)) else { return };
        self.total -= usize::from(keys.remove(&key));
        if keys.is_empty() {
            self.keys.remove(name_of(user));
        }
    }

    pub fn count(&self, user: Option<&Name>) -> usize {
        self.keys.get(name_of(user)).map_or(0, BTreeSet::len)
    }

    pub fn first_from(&self, user: Option<&Name>, slot: usize) -> Option<K> {
        self.keys.get(name_of(user))?.range(K::from_index(slot)..).next().copied()
    }

    pub fn contains(&self, user: Option<&Name>, key: K) -> bool {
        self.first_from(user, key.index()) == Some(key)
    }

    pub fn total(&self) -> usize {
        self.total
    }
}
