//! Ending links, from either side.

use lanemq_core::{Command, Ending, LinkId, Outcome, Refusal};
use lanemq_runtime::Turn;

use super::attach::Request;
use super::link::{Place, Role};
use super::{Amqp, Handled, session_on};
use crate::codec::frames::{self, mandatory};
use crate::codec::{Error, Items, descriptor};

pub(super) fn write(place: Place, is_closed: bool, error: Option<&Error>, turn: &mut Turn) {
    frames::write(&mut turn.output, place.channel, descriptor::DETACH, |fields| {
        fields.uint(place.handle).bool(is_closed);
        error.iter().for_each(|error| error.write(fields));
    });
}

impl Amqp {
    pub(super) fn detach(&mut self, channel: u16, fields: Items, turn: &mut Turn) -> Handled {
        let [handle, is_closed, error] = fields.fields()?;
        let (place, is_closed) = (Place { channel, handle: mandatory(handle.uint()?, "handle")? }, is_closed.flag()?);
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        let link = session.link(place.handle)?;
        let (id, is_answer) = (link.id, matches!(link.role, Role::Detaching));
        // Qpid JMS detaches only once it has settled all that the application saw. It releases the
        // rest after the detach, which is too late to keep it from counting as delivered.
        if self.is_qpid_jms
            && let Role::Outgoing(outgoing) = &mut link.role
        {
            outgoing.default_outcome = Some(Outcome::RELEASED);
        }
        let (unwanted, is_presettled) = match &mut link.role {
            Role::Outgoing(outgoing) if is_closed => (outgoing.durable_subscription.take(), outgoing.is_presettled),
            _ => (None, false),
        };
        self.end_link(place, error.is_null(), turn);
        self.forget_link(place);
        if let Some(subscription) = unwanted {
            // It must follow the consumer's end, or the subscription would still be in use.
            let commands = if is_presettled { &mut turn.once_written } else { &mut turn.commands };
            commands.push(Command::DeleteSubscription(id, subscription));
            self.request = Some(Box::new(Request { place, link: id, frame: Vec::new(), created: None, found: None }));
        } else if !is_answer {
            write(place, is_closed, None, turn);
        }
        Ok(())
    }

    pub(super) fn deleted(&mut self, link: LinkId, result: Result<(), Refusal>, turn: &mut Turn) {
        if let Some(request) = self.request.take_if(|request| request.link == link) {
            write(request.place, true, result.err().map(Error::from).as_ref(), turn);
        }
    }

    /// The core has ended a consumer.
    pub(super) fn detached(&mut self, link: LinkId, error: &Error, turn: &mut Turn) {
        if let Some(&place) = self.places.get(&link) {
            self.fail_link(place, error, turn);
        }
    }

    /// What the link holds is not charged: the fault need not be the message's.
    pub(super) fn fail_link(&mut self, place: Place, error: &Error, turn: &mut Turn) {
        if self.end_link(place, true, turn) {
            tracing::info!(container = &*self.sender.client, cause = error.to_string(), "detaching a link");
            write(place, true, Some(error), turn);
        }
    }

    /// Lets go of all that the link holds. False if it had ended already.
    pub(super) fn end_link(&mut self, place: Place, is_in_good_order: bool, turn: &mut Turn) -> bool {
        let Some(session) = session_on(&mut self.sessions, place.channel) else { return false };
        let Some(link) = session.links.get_mut(&place.handle) else { return false };
        let id = link.id;
        match std::mem::replace(&mut link.role, Role::Detaching) {
            Role::Detaching => return false,
            Role::Incoming(incoming) => {
                session.unanswered_bytes -=
                    incoming.unanswered.iter().map(|message| message.size as usize).sum::<usize>();
                session.open_window_if_low(&mut turn.output);
                if let Some(partial) = incoming.partial {
                    self.partial_bytes -= partial.payload.len();
                    self.transactions.lose_send(partial.transaction);
                }
                turn.commands.push(Command::Detach(id, Ending::Unseen));
                self.end_coordinator(id, turn);
            }
            Role::Outgoing(outgoing) => {
                let ending = match outgoing.default_outcome {
                    _ if !is_in_good_order => Ending::Lost,
                    Some(Outcome::Released { .. } | Outcome::Deferred(_)) => Ending::Unseen,
                    // All that reached the socket is settled.
                    _ if outgoing.is_presettled => Ending::Unseen,
                    _ => Ending::Seen,
                };
                let mut held = session.drop_waiting(place.handle, turn);
                session.unsettled.take_links(|handle| handle == place.handle, |tag| held.push(tag));
                if self.transactions.outlives(id, ending) {
                    turn.commands.push(Command::Credit { link: id, limit: 0, drain: false });
                    let outcome = Outcome::Released { was_seen: ending != Ending::Unseen };
                    turn.commands.extend(held.into_iter().map(|tag| Command::Settle(tag, outcome)));
                } else if outgoing.is_presettled {
                    // After what is on its way into the socket has been settled.
                    turn.once_written.push(Command::Detach(id, ending));
                } else {
                    turn.commands.push(Command::Detach(id, ending));
                }
            }
        }
        true
    }

    pub(super) fn forget_link(&mut self, place: Place) {
        if let Some(link) =
            session_on(&mut self.sessions, place.channel).and_then(|session| session.links.remove(&place.handle))
        {
            self.places.remove(&link.id);
        }
    }
}
