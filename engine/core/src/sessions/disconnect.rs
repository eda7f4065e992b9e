//! A client leaves, or is made to leave.

use super::SessionManager;
use crate::model::{ClientId, Departure, Ending, Name, NamedConnection, Refusal};

impl SessionManager<'_> {
    /// After this the id may be given to another client.
    pub fn disconnect(&mut self, client: ClientId, ending: Ending) {
        self.release_for(client, ending);
        self.clients.remove(self.cx, client);
    }

    /// Does all that a disconnect does, but the client stays for its answers.
    pub fn leave(&mut self, client: ClientId, ending: Ending) {
        let held_anything = self.clients[client].holds_anything();
        self.release_for(client, ending);
        self.clients.leave(self.cx, client, held_anything);
    }

    fn release_for(&mut self, client: ClientId, ending: Ending) {
        // A client that leaves in good order has closed its session by now.
        let unexplained = if ending == Ending::Lost { Departure::Lost } else { Departure::Shutdown };
        self.release_all(client, ending, self.clients[client].departure().unwrap_or(unexplained));
    }

    /// Ends a client from the broker's side. Its commands are ignored until it disconnects.
    pub fn evict(&mut self, client: ClientId, refusal: Refusal) {
        let departure = match refusal {
            Refusal::TakenOver => Departure::TakenOver,
            Refusal::Disconnected => Departure::Operator,
            Refusal::Forbidden(_) => Departure::NotAllowed,
            _ => Departure::Error,
        };
        self.evict_as(client, refusal, departure);
    }

    pub(super) fn evict_as(&mut self, client: ClientId, refusal: Refusal, departure: Departure) {
        self.release_all(client, Ending::Lost, departure);
        self.clients.log_out(self.cx, client);
        self.clients.evict(self.cx, client, refusal);
    }

    /// Ends the client's own earlier connection, if that still has the container id.
    pub fn claim_for_connection(&mut self, client: ClientId, names: NamedConnection) -> Result<(), Refusal> {
        if let Some(earlier) = self.clients.holder_of(&names)
            && earlier != client
            && self.clients[earlier].user() == self.clients[client].user()
        {
            self.evict(earlier, Refusal::TakenOver);
        }
        let container = names.container.clone();
        self.clients.claim_for_connection(client, names)?;
        self.clients.set_own_id(self.users, client, container);
        Ok(())
    }

    pub fn claim_container(&mut self, client: ClientId, container: Name, sole: bool) -> Result<(), Refusal> {
        self.clients.claim_container(client, container.clone(), sole)?;
        self.clients.set_own_id(self.users, client, container);
        Ok(())
    }

    /// Ends all that the client has in other parts.
    pub(super) fn release_all(&mut self, client: ClientId, ending: Ending, departure: Departure) {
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
            self.go_offline(session, departure);
        }
        self.clients.release_container(client);
    }
}
