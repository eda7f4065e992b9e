//! What keeps some messages of a matching topic out of a subscription.

use std::sync::Arc;

use crate::model::{Envelope, Name, Protocol, Rights, Selector};

pub(crate) struct RouteFilter {
    /// What this client sends over this protocol is left out.
    pub no_local: Option<(Protocol, Name)>,
    pub rights: Option<Arc<Rights>>,
    pub selector: Option<Arc<dyn Selector>>,
}

impl RouteFilter {
    pub const OPEN: Self = Self { no_local: None, rights: None, selector: None };

    pub(super) fn is_open(&self) -> bool {
        self.no_local.is_none() && self.rights.is_none() && self.selector.is_none()
    }

    pub fn accepts(&self, envelope: &Envelope) -> bool {
        let sender = &envelope.sender;
        let is_local = |(protocol, client): &(Protocol, Name)| *protocol == sender.protocol && *client == sender.client;
        !self.no_local.as_ref().is_some_and(is_local)
            && self.rights.as_ref().is_none_or(|rights| rights.may_see_on_topic(envelope))
            && self.selector.as_ref().is_none_or(|selector| selector.selects(envelope))
    }
}
