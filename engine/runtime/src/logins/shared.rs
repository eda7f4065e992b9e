//! The stored users and roles, as the cores of the other namespaces see them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lanemq_core::{Account, AccountKind, Accounts, Name, SharedAccounts};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Directory;

/// Says whose clients and sessions have to be reviewed. `None` is everybody's.
#[derive(Default)]
pub(crate) struct Changes {
    users: Mutex<BTreeSet<Option<Name>>>,
    added: Notify,
}

impl Changes {
    pub fn add(&self, user: Option<Name>) {
        self.users.lock().insert(user);
        self.added.notify_one();
    }

    pub fn take(&self) -> BTreeSet<Option<Name>> {
        std::mem::take(&mut self.users.lock())
    }

    pub async fn until_some(&self) {
        self.added.notified().await;
    }
}

pub(crate) struct SharedDirectory {
    directory: Box<dyn Fn() -> Directory + Send + Sync>,
    /// A whole fleet shares the grant of its role.
    roles: Mutex<HashMap<Name, Arc<Account>>>,
}

impl SharedDirectory {
    pub fn new(directory: impl Fn() -> Directory + Send + Sync + 'static) -> Self {
        Self { directory: Box::new(directory), roles: Mutex::default() }
    }
}

impl SharedAccounts for SharedDirectory {
    fn get(&self, kind: AccountKind, name: &str) -> Option<Arc<Account>> {
        let directory = (self.directory)();
        if kind == AccountKind::User {
            return directory.stored(kind, name);
        }
        let (stored, mut roles) = (directory.stored.get(kind, name)?, self.roles.lock());
        if roles.get(name).is_none_or(|role| role.keys != stored.keys) {
            roles.retain(|name, _| directory.stored.get(kind, name).is_some());
            roles.insert(name.into(), Arc::new(directory.file.read_stored(kind, &stored)));
        }
        roles.get(name).cloned()
    }

    fn has_users(&self) -> bool {
        (self.directory)().has_stored_users()
    }
}

impl std::fmt::Debug for SharedDirectory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SharedDirectory")
    }
}
