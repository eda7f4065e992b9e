//! Sessions: beginning, ending, and their windows in both directions.

use std::collections::VecDeque;

use hashbrown::HashMap;
use lanemq_runtime::Turn;

use super::link::{Link, LinkFlow, LinkKey, Role};
use super::outgoing::QueuedFrame;
use super::unsettled::Unsettled;
use super::{Amqp, Handled, ScopedError, over_limit, session_on};
use crate::codec::frames::{self, Flow, mandatory};
use crate::codec::{Checked, Error, Items, condition, descriptor, require};

/// The window counts frames.
const WINDOW: u32 = 1024;
/// With this much unanswered the window is not opened again, which holds back large messages that
/// credit alone would not.
const MAX_UNCONFIRMED_BYTES: usize = 16 << 20;
/// We are never the ones to hold back.
const OUTGOING_WINDOW: u32 = i32::MAX as u32;

#[derive(Default)]
pub(super) struct Session {
    pub channel: u16,
    pub links: HashMap<u32, Link>,
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub unconfirmed_bytes: usize,
    pub next_outgoing_id: u32,
    pub peer_window: u32,
    pub unsettled: Unsettled,
    /// These frames wait for the peer's window. The client's byte credit bounds them.
    pub waiting: VecDeque<QueuedFrame>,
    /// We have ended it. Until the peer has too, what it sends is ignored.
    pub is_ending: bool,
}

impl Session {
    pub fn link(&mut self, handle: u32) -> Result<&mut Link, ScopedError> {
        let unattached =
            || ScopedError::Session(Error::new(condition::UNATTACHED, format!("handle {handle} has no link")));
        self.links.get_mut(&handle).ok_or_else(unattached)
    }

    pub fn write_flow(&mut self, link: Option<LinkFlow>, out: &mut Vec<u8>) {
        if self.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES {
            self.incoming_window = WINDOW;
        }
        frames::write(out, self.channel, descriptor::FLOW, |fields| {
            fields
                .uint(self.next_incoming_id)
                .uint(self.incoming_window)
                .uint(self.next_outgoing_id)
                .uint(OUTGOING_WINDOW);
            if let Some(link) = link {
                fields.uint(link.handle).uint(link.delivery_count).uint(link.credit).null().bool(link.drain);
            }
        });
    }

    pub fn open_window_if_low(&mut self, out: &mut Vec<u8>) {
        if self.incoming_window <= WINDOW / 2 && self.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES {
            self.write_flow(None, out);
        }
    }
}

impl Amqp {
    pub(super) fn begin(&mut self, channel: u16, fields: Items, turn: &mut Turn) -> Checked<()> {
        let [remote_channel, next_id, window] = fields.fields()?;
        require(channel <= self.last_channel(), || {
            Error::new(condition::FRAMING, over_limit("amqp_sessions", self.context.limits.amqp_sessions).to_string())
        })?;
        let is_new = remote_channel.is_null() && session_on(&mut self.sessions, channel).is_none();
        require(is_new, || {
            Error::new(condition::ILLEGAL_STATE, format!("a session cannot begin on channel {channel}"))
        })?;
        let session = Session {
            channel,
            next_incoming_id: mandatory(next_id.uint()?, "next-outgoing-id")?,
            incoming_window: WINDOW,
            peer_window: mandatory(window.uint()?, "incoming-window")?,
            ..Session::default()
        };
        let index = usize::from(channel);
        self.sessions.resize_with(self.sessions.len().max(index + 1), || None);
        self.sessions[index] = Some(Box::new(session));
        frames::write(&mut turn.output, channel, descriptor::BEGIN, |fields| {
            fields.ushort(channel).uint(0).uint(WINDOW).uint(OUTGOING_WINDOW);
        });
        Ok(())
    }

    pub(super) fn end(&mut self, channel: u16, mut fields: Items, turn: &mut Turn) -> Checked<()> {
        self.end_links(channel, fields.field()?.is_null(), turn);
        if self.sessions[usize::from(channel)].take().is_some_and(|session| !session.is_ending) {
            frames::write(&mut turn.output, channel, descriptor::END, |_| {});
        }
        Ok(())
    }

    pub(super) fn fail_session(&mut self, channel: u16, error: &Error, turn: &mut Turn) {
        tracing::info!(container = &*self.sender.client, cause = error.to_string(), "ending a session");
        self.end_links(channel, false, turn);
        if let Some(session) = session_on(&mut self.sessions, channel) {
            session.is_ending = true;
            frames::write(&mut turn.output, channel, descriptor::END, |fields| error.write(fields));
        }
    }

    pub(super) fn end_links(&mut self, channel: u16, is_clean: bool, turn: &mut Turn) {
        let Some(session) = session_on(&mut self.sessions, channel) else { return };
        // With a full window, no further flow is sent on it.
        session.incoming_window = WINDOW;
        // One pass serves all links. Only a consumer that outlives its link needs its tags.
        let is_needed = |handle| session.links.get(&handle).is_some_and(|link| self.transactions.needs(link.id));
        session.unsettled.take_links(|handle| !is_needed(handle), drop);
        let mut handles: Vec<_> = session.links.keys().copied().collect();
        handles.sort_unstable();
        for handle in handles {
            self.end_link(LinkKey { channel, handle }, is_clean, turn);
            self.forget_link(LinkKey { channel, handle });
        }
        self.forget_pending_settlements(channel);
    }

    pub(super) fn flow(&mut self, channel: u16, flow: &Flow, turn: &mut Turn) -> Handled {
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        let unseen = session.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        session.peer_window = flow.incoming_window.saturating_sub(unseen);
        session.send_waiting(self.peer_max_frame_size, turn);
        let Some(handle) = flow.handle else {
            if flow.echo {
                session.write_flow(None, &mut turn.output);
            }
            return Ok(());
        };
        let link = session.link(handle)?;
        match &mut link.role {
            Role::Outgoing(_) if flow.is_transactional => {
                let error =
                    Error::new(condition::NOT_IMPLEMENTED, "acquiring messages within a transaction is not supported");
                return Err(ScopedError::Link(handle, error));
            }
            Role::Outgoing(outgoing) => {
                outgoing.take_credit(flow, link.id, turn);
                if flow.echo {
                    let state = outgoing.flow(handle);
                    session.send_in_order(state, turn);
                }
            }
            Role::Incoming(incoming) => {
                // A sender may use up credit without sending.
                let skipped = flow.delivery_count.map_or(0, |count| count.wrapping_sub(incoming.delivery_count));
                if skipped <= incoming.credit {
                    incoming.use_credit(skipped);
                }
                if let Some(state) = incoming.renew_credit(handle).or(flow.echo.then(|| incoming.flow(handle))) {
                    session.write_flow(Some(state), &mut turn.output);
                }
            }
            Role::Detaching => {}
        }
        Ok(())
    }
}
