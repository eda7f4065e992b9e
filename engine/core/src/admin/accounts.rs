//! What the API says about users and roles. It cannot touch those of the configuration file.

use std::ops::Bound;
use std::sync::Arc;

use super::Admin;
use crate::access::account_cost;
use crate::context::paging::{MAX_SCANNED, fill_page};
use crate::model::view::{self, Page, PageRequest};
use crate::model::{Account, AccountKind, Accounts, AdminError, Category, Name, Review, Secret, Stage};

const MAX_NAME_BYTES: usize = 1024;

/// Its sessions end only if the user turns out to be gone.
pub(super) fn review_of_user(user: Option<Name>) -> Review {
    let removed_users = user.iter().cloned().collect();
    Review { user, removed_users, stages: vec![Stage::Subscriptions, Stage::Clients], ..Review::default() }
}

impl Admin<'_> {
    /// Also returns whether the account is new.
    pub(super) fn put_account(
        &mut self,
        kind: AccountKind,
        name: &str,
        keys: &str,
        secret: Option<Secret>,
    ) -> Result<(Review, bool), AdminError> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            let rule = format!("a name has 1 to {MAX_NAME_BYTES} bytes, and no control character");
            return Err(AdminError::Invalid(rule));
        }
        if name.trim() != name || [".", ".."].contains(&name) {
            return Err(AdminError::Invalid("a name cannot be only dots, or begin or end with a space".into()));
        }
        self.check_is_not_in_file(kind, name)?;
        let old = self.users.stored(kind, name);
        let account = (self.users.file().read_account)(kind, keys).map_err(AdminError::Invalid)?;
        let secret = secret.or_else(|| Some(old.as_ref()?.secret.clone())).unwrap_or_default();
        let account = Account { keys: keys.into(), secret, ..account };
        // A user may keep a role that has been deleted since.
        let is_known = |role: &&Name| {
            self.users.find(AccountKind::Role, role).is_some() || old.iter().any(|old| old.roles.contains(role))
        };
        if let Some(role) = account.roles.iter().find(|role| !is_known(role)) {
            return Err(AdminError::Invalid(format!("roles: there is no role {role:?}: add it first")));
        }
        let is_new = |namespace: &&Name| old.as_ref().is_none_or(|old| old.namespace.as_ref() != Some(namespace));
        if let Some(namespace) = account.namespace.as_ref().filter(is_new) {
            let known = self.users.file().check_namespace(namespace);
            known.map_err(|cause| AdminError::Invalid(format!("namespace: {cause}")))?;
        }
        let closes_the_broker = kind == AccountKind::User && self.users.is_open();
        if closes_the_broker && account.namespace.is_some() {
            return Err(AdminError::Conflict("the first user has to manage all others, so it can have no namespace"));
        }
        if closes_the_broker && (!account.grant.admin || account.is_disabled || account.secret == Secret::None) {
            return Err(AdminError::Conflict(
                "the first user shuts out everybody else, so it needs a password and admin = true",
            ));
        }
        let old_cost = old.as_ref().map_or(0, |old| account_cost(name, &old.keys));
        // To shut a user out must work when the memory is full.
        if account_cost(name, keys) > old_cost && !(account.is_disabled && old.is_some()) {
            self.cx.memory.check_space(Category::Users, account_cost(name, keys) - old_cost)?;
        }
        self.users.put(self.cx, kind, name.into(), account);
        let review = review_of_user((kind == AccountKind::User && !closes_the_broker).then(|| name.into()));
        Ok((review, old.is_none()))
    }

    pub(super) fn delete_account(&mut self, kind: AccountKind, name: &str) -> Result<Review, AdminError> {
        self.check_is_not_in_file(kind, name)?;
        self.users.stored(kind, name).ok_or_else(|| AdminError::Missing(kind.as_str(), name.into()))?;
        if kind == AccountKind::User && self.users.file().is_open() && self.users.all_stored(kind).len() == 1 {
            return Err(AdminError::Conflict("this is the last user, and without users everybody may do everything"));
        }
        self.users.delete(self.cx, kind, name);
        Ok(review_of_user((kind == AccountKind::User).then(|| name.into())))
    }

    fn check_is_not_in_file(&self, kind: AccountKind, name: &str) -> Result<(), AdminError> {
        match self.users.file().of_kind(kind).contains_key(name) {
            true => Err(AdminError::Conflict("the configuration file declares it: change it there")),
            false => Ok(()),
        }
    }

    pub(super) fn view_account(&self, kind: AccountKind, name: &str) -> Result<view::Account, AdminError> {
        let account = self.users.find(kind, name).ok_or_else(|| AdminError::Missing(kind.as_str(), name.into()))?;
        Ok(self.describe_account(kind, &name.into(), &account))
    }

    pub(super) fn view_accounts(&self, kind: AccountKind, request: &PageRequest) -> Page<view::Account> {
        let from = (Bound::Included(request.cursor.as_deref().unwrap_or_default()), Bound::Unbounded);
        let both = [self.users.file().of_kind(kind), self.users.all_stored(kind)];
        let mut scanned: Vec<_> = both.iter().flat_map(|all| all.range::<str, _>(from).take(MAX_SCANNED + 1)).collect();
        scanned.sort_by_key(|(name, _)| *name);
        let scan_end = scanned.get(MAX_SCANNED).map(|(name, _)| *name);
        let found = scanned.into_iter().take(MAX_SCANNED).filter(|(name, _)| request.finds(name));
        let found = found.map(|(name, account)| (name, (name, account)));
        fill_page(request, found, scan_end, |(name, account)| self.describe_account(kind, name, account))
    }

    fn describe_account(&self, kind: AccountKind, name: &Name, account: &Arc<Account>) -> view::Account {
        view::Account {
            name: name.clone(),
            keys: account.keys.clone(),
            has_password: account.secret != Secret::None,
            is_disabled: account.is_disabled,
            is_from_file: self.users.file().of_kind(kind).contains_key(name),
            connections: if kind == AccountKind::User { self.clients.connections_of(Some(name)) } else { 0 },
        }
    }
}
