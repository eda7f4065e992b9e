//! What the broker has to know about itself and other brokers, to take messages that come over bridges.

use std::sync::Arc;

use hashbrown::HashSet;

use crate::access::Permissions;
use crate::context::Context;
use crate::model::{Address, BrokerId, Envelope, Fact, Name, Refusal};

/// This fits about sixty brokers. A longer path can only be a loop whose brokers have been replaced.
const MAX_PATH_BYTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Bridges {
    own_id: Option<BrokerId>,
    /// The client ids for which other brokers have made sessions.
    remote_sessions: HashSet<Name>,
}

impl Bridges {
    /// Returns the broker's id. It takes `fresh` if it has none yet.
    pub fn identify(&mut self, cx: &mut Context, fresh: BrokerId) -> BrokerId {
        if self.own_id.is_none() {
            cx.journal.put(Fact::BrokerId(fresh));
        }
        *self.own_id.get_or_insert(fresh)
    }

    pub fn restore_id(&mut self, id: BrokerId) {
        self.own_id = Some(id);
    }

    /// Notes that another broker keeps a session for this client id. Returns true if it had one before.
    pub fn note_remote_session(&mut self, cx: &mut Context, client: Name) -> bool {
        let is_new = self.remote_sessions.insert(client.clone());
        if is_new {
            cx.journal.put(Fact::RemoteSession(client));
        }
        !is_new
    }

    /// Notes the filters of such a session, and returns the others that it has ever had.
    pub fn note_remote_filters(&mut self, cx: &mut Context, client: &str, filters: &[Name]) -> Vec<Name> {
        let prefix = format!("{client}\n");
        for filter in filters {
            self.note_remote_session(cx, format!("{prefix}{filter}").into());
        }
        let all = self.remote_sessions.iter().filter_map(|noted| noted.strip_prefix(&prefix)).map(Name::new);
        let mut others: Vec<_> = all.filter(|filter| !filters.contains(filter)).collect();
        others.sort_unstable();
        others
    }

    pub fn restore_remote_session(&mut self, client: Name) {
        self.remote_sessions.insert(client);
    }

    /// Whether a message has come back for a topic, whose subscribers have had it. One that comes back for
    /// a queue is refused, because that queue has passed it on and this is the only copy.
    #[inline]
    pub(super) fn is_echo(&self, cx: &mut Context, envelope: &Envelope) -> Result<bool, Refusal> {
        let (Some(path), Some(own_id)) = (envelope.bridge_path(), self.own_id) else { return Ok(false) };
        if path.via.len() <= MAX_PATH_BYTES && !path.has_passed(own_id) {
            return Ok(false);
        }
        let Address::Topic(_) = envelope.address else { return Err(Refusal::Loop) };
        cx.stats.duplicates += 1;
        Ok(true)
    }
}

/// A bridged message may claim the topic that it was first sent to. Receivers may trust a message's address, so the
/// claim stands only for a topic that its sender may send to.
#[inline]
pub(super) fn drop_forbidden_topic(permissions: &Permissions, envelope: &mut Arc<Envelope>) {
    let Some(topic) = envelope.bridge_path().and_then(|path| path.topic.as_ref()) else { return };
    let is_allowed = Address::topic(topic).is_ok_and(|topic| permissions.check_send_to(&topic).is_ok());
    if !is_allowed || matches!(envelope.address, Address::Topic(_)) {
        Arc::make_mut(envelope).bridge_path_mut().topic = None;
    }
}
