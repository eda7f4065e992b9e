//! The users and roles as this node knows them without a core: those of its file, and those that its store has committed.

use std::sync::Arc;

use lanemq_core::{Access, Account, AccountKind, Accounts, Name, Roles};
use lanemq_store::StoredAccounts;

#[derive(Clone, Default)]
pub struct Directory {
    pub(super) file: Arc<Access>,
    pub(super) stored: StoredAccounts,
}

impl Accounts for Directory {
    fn file(&self) -> &Access {
        &self.file
    }

    fn stored(&self, kind: AccountKind, name: &str) -> Option<Arc<Account>> {
        Some(Arc::new(self.file.read_stored(kind, &self.stored.get(kind, name)?)))
    }

    fn has_stored_users(&self) -> bool {
        self.stored.count(AccountKind::User) > 0
    }
}

impl Directory {
    pub(super) fn user_count(&self) -> usize {
        self.file.users.len() + self.stored.count(AccountKind::User)
    }

    /// An issuer has roles for other programs too, and those would only take memory here.
    pub(super) fn known_roles<'a>(&self, names: impl Iterator<Item = &'a str>) -> Roles {
        let exists =
            |name: &&str| self.file.roles.contains_key(*name) || self.stored.get(AccountKind::Role, name).is_some();
        let mut roles: Vec<_> = names.filter(exists).map(Name::new).collect();
        roles.sort_unstable();
        roles.dedup();
        Some(Arc::new(roles))
    }
}
