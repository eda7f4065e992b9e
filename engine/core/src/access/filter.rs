//! Keeping from a consumer the messages that its user may not see.

use std::sync::Arc;

use super::Permissions;
use crate::model::{Envelope, Rights, Selector};

/// It acts as the consumer's selector, and asks the consumer's own selector only about what the user may see.
pub(crate) struct AccessFilter {
    rights: Arc<Rights>,
    checks_topic: bool,
    selector: Option<Arc<dyn Selector>>,
}

impl AccessFilter {
    /// Adds the user's `deny` patterns and groups to the selector. The right to the source is already checked.
    pub fn for_hidden(permissions: &Permissions, selector: Option<Arc<dyn Selector>>) -> Option<Arc<dyn Selector>> {
        match permissions.rights() {
            Some(rights) if rights.hides_some() => {
                Some(Arc::new(Self { rights: rights.clone(), checks_topic: false, selector }))
            }
            _ => selector,
        }
    }

    /// Checks each message's topic too, because what waits in a subscription may have come in under wider rights.
    pub fn for_backlog(permissions: &Permissions, selector: Option<Arc<dyn Selector>>) -> Option<Arc<dyn Selector>> {
        match permissions.rights() {
            Some(rights) => Some(Arc::new(Self { rights: rights.clone(), checks_topic: true, selector })),
            None => selector,
        }
    }
}

impl Selector for AccessFilter {
    fn selects(&self, envelope: &Envelope) -> bool {
        let is_visible =
            if self.checks_topic { self.rights.may_see_on_topic(envelope) } else { !self.rights.hides(envelope) };
        is_visible && self.selector.as_ref().is_none_or(|selector| selector.selects(envelope))
    }

    fn without_rights(&self) -> Option<Option<Arc<dyn Selector>>> {
        Some(self.selector.clone())
    }
}
