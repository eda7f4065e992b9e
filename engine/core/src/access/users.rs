//! The configured users and their rights.

use std::sync::Arc;

use super::Permissions;
use super::checks::forbidden;
use crate::model::{ANONYMOUS, Access, Name, Refusal, Rights};

/// Everywhere here, a user of `None` is a client that gave no name.
#[derive(PartialEq)]
pub(crate) struct Users(Access);

fn name_of(user: Option<&Name>) -> &str {
    user.map_or(ANONYMOUS, Name::as_str)
}

impl Users {
    pub fn new(access: Access) -> Self {
        Self(access)
    }

    fn rights_of(&self, user: Option<&Name>) -> Option<&Arc<Rights>> {
        self.0.get(name_of(user))
    }

    pub fn permissions_of(&self, user: Option<&Name>) -> Permissions {
        if self.0.is_empty() {
            return Permissions::All;
        }
        let rights = self.rights_of(user).cloned().unwrap_or_default();
        if rights.admin { Permissions::All } else { Permissions::Limited(rights) }
    }

    /// A will goes by its sender's rights as they are now. A user that is gone had the right when it connected.
    pub fn permissions_for_will(&self, user: Option<&Name>) -> Permissions {
        if user.is_some() && self.rights_of(user).is_none() { Permissions::All } else { self.permissions_of(user) }
    }

    /// Whether the id is one of those that the user is bound to. `None` if the user is bound to none.
    fn is_bound_to(&self, user: Option<&Name>, client_id: &str) -> Option<bool> {
        Some(self.rights_of(user)?.client_id.as_ref()?.matches(client_id))
    }

    pub fn check_client_id(&self, user: Option<&Name>, client_id: &str) -> Result<(), Refusal> {
        if self.is_bound_to(user, client_id) == Some(false) {
            return forbidden(format_args!("the client id {client_id:?}, which is outside the user's client_id"));
        }
        Ok(())
    }

    /// Whether the configuration gives the client id to `user`, while its `holder` has only come first.
    pub fn has_better_claim(&self, user: Option<&Name>, holder: Option<&Name>, client_id: &str) -> bool {
        self.is_bound_to(user, client_id) == Some(true) && self.is_bound_to(holder, client_id) != Some(true)
    }

    /// A session or subscription belongs to its `owner` for as long as that user exists.
    pub fn check_take_over(&self, user: Option<&Name>, owner: Option<&Name>, name: &str) -> Result<(), Refusal> {
        if name_of(owner) != name_of(user) && self.rights_of(owner).is_some() {
            return forbidden(format_args!("{name:?} belongs to another user"));
        }
        Ok(())
    }

    pub fn has_changed_since(&self, earlier: &Self, user: Option<&Name>) -> bool {
        earlier.0.is_empty() != self.0.is_empty() || earlier.rights_of(user) != self.rights_of(user)
    }

    /// With no users left anyone may connect and go on with a session, so then nobody counts as removed.
    pub fn was_removed_since(&self, earlier: &Self, user: &Name) -> bool {
        !self.0.is_empty() && earlier.0.contains_key(user) && !self.0.contains_key(user)
    }
}
