//! Carrying out management requests. Each does a bounded amount of work, so that traffic flows between them.

mod accounts;
mod declarations;
mod reload;
mod requests;
mod reviews;
mod sweeps;
mod views;

use crate::access::Users;
use crate::clients::Clients;
use crate::context::Context;
use crate::publish::PublishState;
use crate::queues::Queues;
use crate::retained::Retained;
use crate::routing::Router;
use crate::sessions::{SessionManager, Sessions};

/// This part has no state of its own. It borrows all others for one request, and uses only their methods.
pub(crate) struct Admin<'a> {
    pub cx: &'a mut Context,
    pub users: &'a mut Users,
    pub clients: &'a mut Clients,
    pub retained: &'a mut Retained,
    pub queues: &'a mut Queues,
    pub router: &'a mut Router,
    pub publish: &'a mut PublishState,
    pub sessions: &'a mut Sessions,
}

impl Admin<'_> {
    fn session_manager(&mut self) -> SessionManager<'_> {
        SessionManager {
            sessions: self.sessions,
            cx: self.cx,
            users: self.users,
            clients: self.clients,
            retained: self.retained,
            queues: self.queues,
            router: self.router,
            publish: self.publish,
        }
    }
}
