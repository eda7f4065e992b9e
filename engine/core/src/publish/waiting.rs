//! Publishes that wait for space.
//!
//! They are read ahead, up to a bound, so that the acknowledgements behind them in the same stream still arrive.

use std::collections::{BTreeMap, VecDeque};

use anyhow::ensure;
use hashbrown::HashMap;

use super::{OnFull, Publisher};
use crate::clients::Clients;
use crate::context::{Context, WaitReason, cost};
use crate::model::{Category, ClientId, DropCause, LinkId, MemoryUse, Publish, Refusal};

/// A link's place in the line for one reason. The number is a serial, so the line is first come, first served.
type Place = (WaitReason, u64);

#[derive(Default)]
pub(crate) struct WaitingPublishes {
    links: BTreeMap<(ClientId, LinkId), WaitingLink>,
    lines: BTreeMap<Place, (ClientId, LinkId)>,
    bytes_by_client: HashMap<ClientId, u64>,
}

struct WaitingLink {
    /// Each has the number of its command.
    publishes: VecDeque<(u64, Publish)>,
    place: Place,
}

impl WaitingPublishes {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn is_fan_out_awaited(&self) -> bool {
        self.lines.first_key_value().is_some_and(|((reason, _), _)| *reason == WaitReason::FanOut)
    }

    /// The client's links that wait, each with the number of its publishes.
    pub fn links_of(&self, client: ClientId) -> impl Iterator<Item = (LinkId, usize)> {
        self.of(client).map(|(link, waiting)| (link, waiting.publishes.len()))
    }

    /// The client's links that wait, each with the number of its first command that does.
    pub fn first_commands_of(&self, client: ClientId) -> impl Iterator<Item = (LinkId, u64)> {
        self.of(client).filter_map(|(link, waiting)| Some((link, waiting.publishes.front()?.0)))
    }

    fn of(&self, client: ClientId) -> impl Iterator<Item = (LinkId, &WaitingLink)> {
        let own = self.links.range((client, LinkId(0))..=(client, LinkId(u32::MAX)));
        own.map(|((_, link), waiting)| (*link, waiting))
    }

    #[inline]
    pub(super) fn reason_of(&self, client: ClientId, link: LinkId) -> Option<WaitReason> {
        self.links.get(&(client, link)).map(|waiting| waiting.place.0)
    }

    /// Drops the publishes that wait on a link, without an answer.
    pub fn abandon(&mut self, cx: &mut Context, client: ClientId, link: LinkId) {
        let Some(waiting) = self.take(client, link) else { return };
        cx.note_freed_space();
        for (_, publish) in waiting.publishes {
            self.uncount(cx, client, &publish);
            if !publish.confirm {
                cx.count_drop(DropCause::Untaken, &Refusal::Full(publish.envelope.address.name().clone()));
            }
        }
    }

    pub fn abandon_all(&mut self, cx: &mut Context, client: ClientId) {
        for (link, _) in self.links_of(client).collect::<Vec<_>>() {
            self.abandon(cx, client, link);
        }
    }

    fn take(&mut self, client: ClientId, link: LinkId) -> Option<WaitingLink> {
        let waiting = self.links.remove(&(client, link))?;
        self.lines.remove(&waiting.place);
        Some(waiting)
    }

    fn put_back(&mut self, client: ClientId, link: LinkId, waiting: WaitingLink) {
        self.lines.insert(waiting.place, (client, link));
        self.links.insert((client, link), waiting);
    }

    fn uncount(&mut self, cx: &mut Context, client: ClientId, publish: &Publish) {
        let bytes = cost::envelope(&publish.envelope);
        cx.memory.remove(Category::WaitingPublishes, bytes);
        let total = self.bytes_by_client.entry(client).or_default();
        *total -= bytes;
        if *total == 0 {
            self.bytes_by_client.remove(&client);
        }
    }

    pub(super) fn check_invariants(&self, clients: &Clients, recount: &mut MemoryUse) -> anyhow::Result<()> {
        let mut bytes_by_client = HashMap::<ClientId, u64>::new();
        for (&(client, link), waiting) in &self.links {
            ensure!(clients.contains(client), "a client has gone and has left publishes");
            ensure!(!waiting.publishes.is_empty() && self.lines.get(&waiting.place) == Some(&(client, link)));
            let bytes: u64 = waiting.publishes.iter().map(|(_, publish)| cost::envelope(&publish.envelope)).sum();
            *bytes_by_client.entry(client).or_default() += bytes;
            recount[Category::WaitingPublishes] += bytes;
        }
        ensure!(self.lines.len() == self.links.len() && self.bytes_by_client == bytes_by_client);
        Ok(())
    }
}

impl Publisher<'_> {
    pub(super) fn keep_waiting(&mut self, client: ClientId, link: LinkId, publish: Publish, reason: WaitReason) {
        let WaitingPublishes { links, lines, bytes_by_client } = &mut self.state.waiting;
        let (sender, client_bytes) = (&self.clients[client], bytes_by_client.entry(client).or_default());
        // One message of any size may wait, as long as the broker as a whole can afford it.
        let is_over_bound = *client_bytes > sender.read_ahead() || self.cx.memory.has_too_many_waiting();
        let bytes = cost::envelope(&publish.envelope);
        *client_bytes += bytes;
        self.cx.memory.add(Category::WaitingPublishes, bytes);
        let waiting = links.entry((client, link)).or_insert_with(|| {
            let place = (reason, self.cx.next_serial());
            lines.insert(place, (client, link));
            WaitingLink { publishes: VecDeque::new(), place }
        });
        waiting.publishes.push_back((sender.command_number(), publish));
        if is_over_bound && !sender.always_blocks() {
            self.retry_link(client, link, OnFull::Refuse);
        }
        self.tell_if_blocked(client);
    }

    /// The wait for a fan-out is short, and no lack of space.
    pub fn tell_if_blocked(&mut self, client: ClientId) {
        let is_blocked = self.state.waiting.of(client).any(|(_, waiting)| waiting.place.0 != WaitReason::FanOut);
        self.clients.tell_if_blocked(client, is_blocked);
    }

    /// Serves each line until one of its links finds no space.
    pub fn retry_waiting(&mut self) {
        let mut from = (WaitReason::FanOut, if self.router.is_fanning_out() { u64::MAX } else { 0 });
        while let Some((&place, &(client, link))) = self.state.waiting.lines.range(from..).next() {
            let (reason, _) = place;
            let is_line_stuck = self.retry_link(client, link, OnFull::Wait) == Some(reason);
            self.tell_if_blocked(client);
            from = if is_line_stuck { (reason, u64::MAX) } else { place };
        }
    }

    /// Returns what the link still waits for, if anything.
    fn retry_link(&mut self, client: ClientId, link: LinkId, on_full: OnFull) -> Option<WaitReason> {
        let mut waiting = self.state.waiting.take(client, link)?;
        let mut has_moved = false;
        let reason = loop {
            let (number, publish) = waiting.publishes.front()?;
            self.is_replay = self.clients[client].is_replay(*number);
            if has_moved && on_full == OnFull::Wait && self.cx.slice.is_spent() {
                // The rest has its turn after the others' traffic.
                self.cx.note_freed_space();
                break waiting.place.0;
            }
            let records = self.cx.journal.open_records();
            if let Err(reason) = self.try_publish(client, link, publish, on_full) {
                break reason;
            }
            if publish.is_durable_without_answer() || self.cx.journal.open_records() > records {
                self.clients.record_progress(self.cx, client);
            }
            self.state.waiting.uncount(self.cx, client, publish);
            waiting.publishes.pop_front();
            has_moved = true;
        };
        // A link that was served goes to the back, so that all publishers get a share.
        if has_moved || reason != waiting.place.0 {
            waiting.place = (reason, self.cx.next_serial());
        }
        self.state.waiting.put_back(client, link, waiting);
        Some(reason)
    }
}
