//! Ending links, from either side.

use lanemq_core::{Command, Ending, LinkId, Outcome, Refusal};
use lanemq_runtime::Turn;

use super::attach::PendingRequest;
use super::link::{LinkKey, Role};
use super::{Amqp, Handled, session_on};
use crate::codec::frames::{self, mandatory};
use crate::codec::{Error, Items, descriptor};

pub(super) fn write(key: LinkKey, is_closed: bool, error: Option<&Error>, turn: &mut Turn) {
    frames::write(&mut turn.output, key.channel, descriptor::DETACH, |fields| {
        fields.uint(key.handle).bool(is_closed);
        if let Some(error) = error {
            error.write(fields);
        }
    });
}

impl Amqp {
    pub(super) fn detach(&mut self, channel: u16, fields: Items, turn: &mut Turn) -> Handled {
        let [handle, is_closed, error] = fields.fields()?;
        let key = LinkKey { channel, handle: mandatory(handle.uint()?, "handle")? };
        let is_closed = is_closed.flag()?;
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        let link = session.link(key.handle)?;
        let id = link.id;
        let is_answer = matches!(link.role, Role::Detaching);
        // Qpid JMS detaches only once it has settled all that the application saw. It releases the
        // rest after the detach, which is too late to keep it from counting as delivered.
        if self.is_qpid_jms
            && let Role::Outgoing(outgoing) = &mut link.role
        {
            outgoing.default_outcome = Some(Outcome::RELEASED);
        }
        let (to_delete, is_presettled) = match &mut link.role {
            Role::Outgoing(outgoing) if is_closed => (outgoing.durable_subscription.take(), outgoing.is_presettled),
            _ => (None, false),
        };
        self.end_link(key, error.is_null(), turn);
        self.forget_link(key);
        if let Some(subscription) = to_delete {
            // It must follow the consumer's end, or the subscription would still be in use.
            let commands = if is_presettled { &mut turn.after_write } else { &mut turn.commands };
            commands.push(Command::DeleteSubscription(id, subscription));
            self.request =
                Some(Box::new(PendingRequest { key, link: id, frame: Vec::new(), created: None, found: None }));
        } else if !is_answer {
            write(key, is_closed, None, turn);
        }
        Ok(())
    }

    pub(super) fn deleted(&mut self, link: LinkId, result: Result<(), Refusal>, turn: &mut Turn) {
        if let Some(request) = self.request.take_if(|request| request.link == link) {
            write(request.key, true, result.err().map(Error::from).as_ref(), turn);
        }
    }

    /// The core has ended a consumer.
    pub(super) fn detached(&mut self, link: LinkId, error: &Error, turn: &mut Turn) {
        if let Some(&key) = self.link_keys.get(&link) {
            self.fail_link(key, error, turn);
        }
    }

    /// What the link holds does not count as a failed attempt, because the message need not be the cause.
    pub(super) fn fail_link(&mut self, key: LinkKey, error: &Error, turn: &mut Turn) {
        if self.end_link(key, true, turn) {
            tracing::info!(container = &*self.sender.client, cause = error.to_string(), "detaching a link");
            write(key, true, Some(error), turn);
        }
    }

    /// Lets go of all that the link holds. False if it had ended already.
    pub(super) fn end_link(&mut self, key: LinkKey, is_clean: bool, turn: &mut Turn) -> bool {
        let Some(session) = session_on(&mut self.sessions, key.channel) else { return false };
        let Some(link) = session.links.get_mut(&key.handle) else { return false };
        let id = link.id;
        match std::mem::replace(&mut link.role, Role::Detaching) {
            Role::Detaching => return false,
            Role::Incoming(incoming) => {
                session.unconfirmed_bytes -=
                    incoming.unconfirmed.iter().map(|message| message.size as usize).sum::<usize>();
                session.open_window_if_low(&mut turn.output);
                if let Some(partial) = incoming.partial {
                    self.partial_bytes -= partial.payload.len();
                    self.transactions.note_lost_send(partial.transaction);
                }
                turn.commands.push(Command::Detach(id, Ending::Unseen));
                self.end_coordinator(id, turn);
            }
            Role::Outgoing(outgoing) => {
                let ending = match outgoing.default_outcome {
                    _ if !is_clean => Ending::Lost,
                    Some(Outcome::Released { .. } | Outcome::Deferred(_)) => Ending::Unseen,
                    // All that reached the socket is settled.
                    _ if outgoing.is_presettled => Ending::Unseen,
                    _ => Ending::Seen,
                };
                let mut held = session.drop_waiting(key.handle, turn);
                session.unsettled.take_links(|handle| handle == key.handle, |tag| held.push(tag));
                if self.transactions.outlives(id, ending) {
                    turn.commands.push(Command::Credit { link: id, limit: 0, drain: false });
                    let outcome = Outcome::Released { was_seen: ending != Ending::Unseen };
                    turn.commands.extend(held.into_iter().map(|tag| Command::Settle(tag, outcome)));
                } else if outgoing.is_presettled {
                    // The detach has to wait until what is on its way into the socket has been settled.
                    turn.after_write.push(Command::Detach(id, ending));
                } else {
                    turn.commands.push(Command::Detach(id, ending));
                }
            }
        }
        true
    }

    pub(super) fn forget_link(&mut self, key: LinkKey) {
        if let Some(link) =
            session_on(&mut self.sessions, key.channel).and_then(|session| session.links.remove(&key.handle))
        {
            self.link_keys.remove(&link.id);
        }
    }
}
