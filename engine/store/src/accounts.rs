//! The stored users and roles, kept in memory so that any node can check a login, with or without a core.

use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{AccountKind, Fact, Name, StoredAccount};
use parking_lot::RwLock;

/// These go by [`AccountKind`].
pub(crate) type ByKind = [HashMap<Name, StoredAccount>; 2];

/// Shows what is committed. It stays up to date when the store is replaced.
#[derive(Clone, Default)]
pub struct StoredAccounts(Arc<RwLock<ByKind>>);

impl StoredAccounts {
    pub fn get(&self, kind: AccountKind, name: &str) -> Option<StoredAccount> {
        self.0.read()[kind as usize].get(name).cloned()
    }

    pub fn count(&self, kind: AccountKind) -> usize {
        self.0.read()[kind as usize].len()
    }

    pub(crate) fn replace(&self, all: ByKind) {
        // The old ones are freed once the lock is let go.
        let _old = std::mem::replace(&mut *self.0.write(), all);
    }

    pub(crate) fn apply(&self, fact: &Fact, is_put: bool) {
        let Fact::Account(kind, name, account) = fact else { return };
        let all = &mut self.0.write()[*kind as usize];
        if is_put {
            all.insert(name.clone(), account.clone());
        } else {
            all.remove(name);
        }
    }
}
