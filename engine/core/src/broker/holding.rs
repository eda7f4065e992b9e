//! Publishes that wait for room. They are read ahead, up to a bound, so that the acks behind them
//! in the same stream still arrive.

use std::collections::VecDeque;

use super::publish::Patience;
use super::{Core, DropCause};
use crate::cost;
use crate::memory::Category;
use crate::state::{ClientId, Held, Line};
use crate::{LinkId, Publish, Refusal};

impl Core {
    /// `obstacle` matters only for the first publish that a link holds.
    pub(super) fn hold(&mut self, id: ClientId, link: LinkId, publish: Publish, obstacle: Line) {
        let ticket = (obstacle, self.count());
        let bytes = cost::envelope(&publish.envelope);
        let client = &mut self.clients[id];
        let held = client.held.entry(link).or_insert_with(|| {
            self.waiters.insert(ticket, (id, link));
            Held { publishes: VecDeque::new(), ticket }
        });
        held.publishes.push_back(publish);
        // One message of any size may wait, as long as the broker as a whole can afford it.
        let is_over = client.held_bytes > client.read_ahead || self.memory.has_too_many_waiting();
        client.held_bytes += bytes;
        self.memory.add(Category::WaitingPublishes, bytes);
        if is_over && !self.clients[id].always_waits {
            self.offer_held(id, link, Patience::GiveUp);
        }
    }

    /// Serves each line of waiters until one of them finds no room.
    pub(super) fn retry_held(&mut self) {
        if !std::mem::take(&mut self.may_have_room) {
            return;
        }
        self.jobs.extend(self.jobs_awaiting_room.drain(..));
        let mut from = (if self.fan_out.is_some() { Line::Retained } else { Line::FanOut }, 0);
        while let Some((&ticket, &(client, link))) = self.waiters.range(from..).next() {
            let waits_for = self.offer_held(client, link, Patience::Wait);
            from = if waits_for == Some(ticket.0) { (ticket.0, u64::MAX) } else { ticket };
        }
    }

    /// Tells what the link still waits for, if anything.
    fn offer_held(&mut self, id: ClientId, link: LinkId, patience: Patience) -> Option<Line> {
        let mut held = self.clients[id].held.remove(&link)?;
        self.waiters.remove(&held.ticket);
        let mut has_moved = false;
        while let Some(publish) = held.publishes.front() {
            if has_moved && patience == Patience::Wait && self.slice.is_spent() {
                // The rest has its turn after the others' traffic.
                held.ticket.1 = self.count();
                let line = held.ticket.0;
                self.waiters.insert(held.ticket, (id, link));
                self.clients[id].held.insert(link, held);
                self.may_have_room = true;
                return Some(line);
            }
            if let Err(obstacle) = self.offer(id, link, publish, patience) {
                // A link that was served goes to the back, so that all publishers get a share.
                if has_moved || obstacle != held.ticket.0 {
                    held.ticket = (obstacle, self.count());
                }
                self.waiters.insert(held.ticket, (id, link));
                self.clients[id].held.insert(link, held);
                return Some(obstacle);
            }
            self.uncount_held(id, publish);
            held.publishes.pop_front();
            has_moved = true;
        }
        None
    }

    pub(super) fn abandon_held(&mut self, id: ClientId, link: LinkId) {
        let Some(held) = self.clients[id].held.remove(&link) else { return };
        self.waiters.remove(&held.ticket);
        self.may_have_room = true;
        for publish in held.publishes {
            self.uncount_held(id, &publish);
            if !publish.confirm {
                self.count_unrouted_drop(DropCause::Untaken, &Refusal::Full(publish.envelope.address.name().clone()));
            }
        }
    }

    fn uncount_held(&mut self, id: ClientId, publish: &Publish) {
        let bytes = cost::envelope(&publish.envelope);
        self.clients[id].held_bytes -= bytes;
        self.memory.remove(Category::WaitingPublishes, bytes);
    }
}
