//! What keeps some messages of a matching topic out of a subscription.

use std::sync::Arc;

use crate::model::{Envelope, Name, Protocol, Rights, Selector};

pub(crate) struct RouteFilter {
    pub no_local: Option<LocalClient>,
    pub rights: Option<Arc<Rights>>,
    pub selector: Option<Arc<dyn Selector>>,
}

/// The subscriber, whose own messages are left out. The client ids of MQTT are apart from those of other protocols.
pub(crate) struct LocalClient {
    pub id: Name,
    pub has_session: bool,
}

impl RouteFilter {
    pub const OPEN: Self = Self { no_local: None, rights: None, selector: None };

    pub(super) fn is_open(&self) -> bool {
        self.no_local.is_none() && self.rights.is_none() && self.selector.is_none()
    }

    pub fn accepts(&self, envelope: &Envelope) -> bool {
        let sender = &envelope.sender;
        let has_session = sender.protocol == Protocol::OF_SESSIONS;
        let is_local = |local: &LocalClient| local.has_session == has_session && local.id == sender.client;
        !self.no_local.as_ref().is_some_and(is_local)
            && self.rights.as_ref().is_none_or(|rights| rights.may_see_on_topic(envelope))
            && self.selector.as_ref().is_none_or(|selector| selector.selects(envelope))
    }
}
