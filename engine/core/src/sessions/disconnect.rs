//! A client leaves, or is made to leave.

use super::SessionManager;
use crate::model::{ClientId, Ending, NamedConnection, Refusal};

impl SessionManager<'_> {
    /// After this the id may be given to another client.
    pub fn disconnect(&mut self, client: ClientId, ending: Ending) {
        self.release_all(client, ending);
        self.clients.remove(self.cx, client);
    }

    /// Ends a client from the broker's side. Its commands are ignored until it disconnects.
    pub fn evict(&mut self, client: ClientId, refusal: Refusal) {
        self.release_all(client, Ending::Lost);
        self.clients.evict(client, refusal);
    }

    /// Ends the client's own earlier connection, if that still has the container id.
    pub fn claim_for_connection(&mut self, client: ClientId, names: NamedConnection) -> Result<(), Refusal> {
        if let Some(earlier) = self.clients.holder_of(&names)
            && earlier != client
            && self.clients[earlier].user() == self.clients[client].user()
        {
            self.evict(earlier, Refusal::TakenOver);
        }
        self.clients.claim_for_connection(client, names)
    }

    /// Ends all that the client has in other parts.
    pub(super) fn release_all(&mut self, client: ClientId, ending: Ending) {
        let leaving = &self.clients[client];
        let links: Vec<_> =
            leaving.consumers().map(|(link, _)| link).chain(leaving.temporaries().keys().copied()).collect();
        self.publisher().fail_branches_of(client);
        self.publish.waiting.abandon_all(self.cx, client);
        self.publish.failed_channels.forget_all(client);
        for link in links {
            self.detach(client, link, ending);
        }
        self.delete_exclusive_queues(client);
        if let Some(session) = self.clients.leave_session(client) {
            self.go_offline(session);
        }
        self.clients.release_container(client);
    }
}
