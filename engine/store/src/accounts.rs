//! The stored users and roles, kept in memory so that any node can check a login, with or without a core.

use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use lanemq_core::{AccountKind, Fact, Name, StoredAccount};
use parking_lot::RwLock;

/// These go by [`AccountKind`].
pub(crate) type ByKind = [HashMap<Name, StoredAccount>; 2];

/// Shows what is committed. It stays up to date when the store is replaced.
#[derive(Clone, Default)]
pub struct StoredAccounts(Arc<RwLock<ByKind>>, Arc<OnceLock<Watcher>>);

type Watcher = Box<dyn Fn(AccountKind, &Name) + Send + Sync>;

impl StoredAccounts {
    /// The first watcher that is given hears of each account that changes from now on.
    pub fn watch(&self, watcher: Watcher) {
        self.1.get_or_init(|| watcher);
    }

    pub fn get(&self, kind: AccountKind, name: &str) -> Option<StoredAccount> {
        self.0.read()[kind as usize].get(name).cloned()
    }

    pub fn count(&self, kind: AccountKind) -> usize {
        self.0.read()[kind as usize].len()
    }

    pub(crate) fn replace(&self, all: ByKind) {
        // The old ones are freed once the lock is let go.
        let old = std::mem::replace(&mut *self.0.write(), all);
        let Some(watcher) = self.1.get() else { return };
        let new = self.0.read();
        for kind in [AccountKind::User, AccountKind::Role] {
            let (old, new) = (&old[kind as usize], &new[kind as usize]);
            for name in old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)) {
                watcher(kind, name);
            }
        }
    }

    pub(crate) fn apply(&self, fact: &Fact, is_put: bool) {
        let Fact::Account(kind, name, account) = fact else { return };
        if is_put {
            self.0.write()[*kind as usize].insert(name.clone(), account.clone());
        } else {
            self.0.write()[*kind as usize].remove(name);
        }
        if let Some(watcher) = self.1.get() {
            watcher(*kind, name);
        }
    }
}
