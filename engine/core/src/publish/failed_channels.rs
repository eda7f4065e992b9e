//! The channels that a refused publish has ended, and whose clients have yet to hear of it.
//!
//! What such a client has sent behind that publish must not happen. It may acknowledge the input whose output was refused.

use std::collections::BTreeSet;

use crate::model::{ClientId, LinkId};

#[derive(Default)]
pub(crate) struct FailedChannels(BTreeSet<(ClientId, LinkId)>);

impl FailedChannels {
    pub fn add(&mut self, client: ClientId, channel: LinkId) {
        self.0.insert((client, channel));
    }

    #[inline]
    pub fn has(&self, client: ClientId, channel: impl FnOnce() -> Option<LinkId>) -> bool {
        !self.0.is_empty() && channel().is_some_and(|channel| self.0.contains(&(client, channel)))
    }

    #[inline]
    pub fn has_any_of(&self, client: ClientId) -> bool {
        !self.0.is_empty() && self.0.range((client, LinkId(0))..=(client, LinkId(u32::MAX))).next().is_some()
    }

    pub fn forget(&mut self, client: ClientId, channel: LinkId) {
        self.0.remove(&(client, channel));
    }

    pub fn forget_all(&mut self, client: ClientId) {
        self.0.extract_if((client, LinkId(0))..=(client, LinkId(u32::MAX)), |_| true).for_each(drop);
    }
}
