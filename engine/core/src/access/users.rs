//! The users and roles of the file and of the API, and the rights that they give.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Permissions;
use super::checks::forbidden;
use crate::context::Context;
use crate::model::{
    ANONYMOUS, Access, Account, AccountKind, Accounts, Category, Fact, Identity, LoginError, MemoryUse, Name,
    Principal, Quotas, Refusal, Settings, SharedAccounts, StoredAccount,
};

/// This covers an account, its grant, and its places in the maps of the core and of the store.
const ACCOUNT_BYTES: u64 = 560;
/// A pattern takes about this much more memory than its text.
const BYTES_PER_BYTE_OF_KEYS: u64 = 4;

/// No name is both in the file and stored.
pub(crate) struct Users {
    namespace: Name,
    file: Arc<Access>,
    /// With these, nothing is stored here.
    shared: Option<Arc<dyn SharedAccounts>>,
    /// These go by [`AccountKind`].
    stored: [BTreeMap<Name, Arc<Account>>; 2],
}

pub(crate) fn account_cost(name: &str, keys: &str) -> u64 {
    ACCOUNT_BYTES + name.len() as u64 + BYTES_PER_BYTE_OF_KEYS * keys.len() as u64
}

impl Accounts for Users {
    fn file(&self) -> &Access {
        &self.file
    }

    fn stored(&self, kind: AccountKind, name: &str) -> Option<Arc<Account>> {
        self.shared.as_ref().map_or_else(|| self.all_stored(kind).get(name).cloned(), |shared| shared.get(kind, name))
    }

    fn has_stored_users(&self) -> bool {
        self.shared.as_ref().map_or(!self.all_stored(AccountKind::User).is_empty(), |shared| shared.has_users())
    }
}

impl Users {
    pub fn new(settings: &Settings) -> Self {
        Self {
            namespace: settings.namespace.clone(),
            file: settings.access.clone(),
            shared: settings.shared_accounts.clone(),
            stored: Default::default(),
        }
    }

    /// Checks that a client may be in this namespace now.
    pub fn admit(&self, identity: &Identity) -> Result<(), LoginError> {
        self.check(identity)?;
        if self.reach_of(identity).includes(&self.namespace) { Ok(()) } else { Err(LoginError::NotInNamespace) }
    }

    /// Like [`Self::admit`], for a client whose password the default namespace's leader has just found right.
    pub fn admit_new(&self, identity: &Identity) -> Result<(), LoginError> {
        self.admit(identity).map_err(|error| match error {
            // This node's copy of the users may be the older one, and a device that is told its password is wrong may give up.
            LoginError::WrongPassword if self.shared.is_some() => {
                LoginError::Unavailable("the leader of its namespace has another version of the user")
            }
            error => error,
        })
    }

    pub fn all_stored(&self, kind: AccountKind) -> &BTreeMap<Name, Arc<Account>> {
        &self.stored[kind as usize]
    }

    /// The file wins, so a stored account of the same name goes. Returns what the file said before.
    pub fn replace_file(&mut self, cx: &mut Context, file: Arc<Access>) -> Arc<Access> {
        for kind in [AccountKind::User, AccountKind::Role] {
            for name in file.of_kind(kind).keys() {
                self.delete(cx, kind, name);
            }
        }
        std::mem::replace(&mut self.file, file)
    }

    /// Returns false if the file has taken the name over.
    pub fn restore(&mut self, cx: &mut Context, kind: AccountKind, name: &Name, stored: &StoredAccount) -> bool {
        let is_free = !self.file.of_kind(kind).contains_key(name);
        if is_free {
            self.insert(cx, kind, name.clone(), self.file.read_stored(kind, stored));
        }
        is_free
    }

    pub fn put(&mut self, cx: &mut Context, kind: AccountKind, name: Name, account: Account) {
        let stored = StoredAccount { keys: account.keys.clone(), secret: account.secret.clone() };
        cx.journal.put(Fact::Account(kind, name.clone(), stored));
        self.insert(cx, kind, name, account);
    }

    fn insert(&mut self, cx: &mut Context, kind: AccountKind, name: Name, account: Account) {
        cx.memory.add(Category::Users, account_cost(&name, &account.keys));
        if let Some(old) = self.stored[kind as usize].insert(name.clone(), Arc::new(account)) {
            cx.memory.remove(Category::Users, account_cost(&name, &old.keys));
        }
    }

    pub fn delete(&mut self, cx: &mut Context, kind: AccountKind, name: &str) {
        if let Some((name, old)) = self.stored[kind as usize].remove_entry(name) {
            cx.memory.remove(Category::Users, account_cost(&name, &old.keys));
            cx.journal.delete(Fact::Account(kind, name, StoredAccount::default()));
            cx.note_freed_space();
        }
    }

    pub fn permissions_and_quotas_of(&self, principal: &Principal) -> (Permissions, Quotas) {
        if self.is_open() {
            return (Permissions::All, Quotas::default());
        }
        let rights = self.rights_in(&self.namespace, principal);
        let quotas = rights.quotas();
        (if rights.is_admin() { Permissions::All } else { Permissions::Limited(Arc::new(rights)) }, quotas)
    }

    pub fn permissions_of(&self, principal: &Principal) -> Permissions {
        self.permissions_and_quotas_of(principal).0
    }

    /// A user for whom somebody else has vouched is in no list, and so can never be missing from one.
    pub fn exists(&self, principal: &Principal) -> bool {
        let name = principal.user.as_deref().unwrap_or(ANONYMOUS);
        principal.roles.is_some() || self.find(AccountKind::User, name).is_some()
    }

    fn is_bound_to(&self, principal: &Principal, client_id: &str) -> Option<bool> {
        if self.is_open() { None } else { self.rights_in(&self.namespace, principal).is_bound_to(client_id) }
    }

    pub fn check_client_id(&self, principal: &Principal, client_id: &str) -> Result<(), Refusal> {
        if self.is_bound_to(principal, client_id) == Some(false) {
            return forbidden(format_args!("the client id {client_id:?}, which is outside the user's client_id"));
        }
        Ok(())
    }

    /// Whether the configuration gives the client id to `claimant`, while its `holder` has only come first.
    pub fn has_better_claim(&self, claimant: &Principal, holder: &Principal, client_id: &str) -> bool {
        claimant.user != holder.user
            && self.is_bound_to(claimant, client_id) == Some(true)
            && self.is_bound_to(holder, client_id) != Some(true)
    }

    /// A session or subscription belongs to its `holder` for as long as that user exists.
    pub fn check_take_over(&self, user: Option<&Name>, holder: &Principal, name: &str) -> Result<(), Refusal> {
        let [user, holding] = [user, holder.user.as_ref()].map(|user| user.map_or(ANONYMOUS, Name::as_str));
        if user != holding && !self.is_open() && self.exists(holder) {
            return forbidden(format_args!("{name:?} belongs to another user"));
        }
        Ok(())
    }

    pub fn recount(&self, recount: &mut MemoryUse) {
        let all = self.stored.iter().flatten();
        recount[Category::Users] += all.map(|(name, account)| account_cost(name, &account.keys)).sum::<u64>();
    }
}
