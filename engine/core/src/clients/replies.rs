//! The way out to clients. Answers keep their order, and each waits for the commit that it depends on.

use smol_str::ToSmolStr;

use super::{Client, Clients, Login};
use crate::context::{CommitPoint, Context, Notice};
use crate::model::{ClientId, Event, LinkId, Refusal};

impl Client {
    /// It must hear these answers before the deliveries that follow from them. A node needs a link for each delivery.
    fn holds_deliveries(&self, event: &Event) -> bool {
        matches!(event, Event::SessionOpened(_) | Event::Subscribed(_))
            || (self.progress.is_some() && matches!(event, Event::Attached(..)))
    }

    pub(super) fn note_refusal(&mut self, is_transient: bool) {
        // The program that embeds the broker may send all again, so nothing may overtake this one.
        self.ignores_publishes = self.ends_on_refusal || (self.login == Login::Internal && is_transient);
    }

    #[inline]
    fn note_reply(&mut self, event: &Event) {
        if let Some(progress) = &mut self.progress {
            progress.replies.push(event);
        }
    }

    pub fn hears_of_blocking(&self) -> bool {
        self.reported_blocked.is_some()
    }

    pub(super) fn count_holding_replies(&self) -> u32 {
        self.replies.iter().filter(|(_, event)| self.holds_deliveries(event)).count() as u32
    }
}

impl Clients {
    pub fn with_events(&self) -> impl ExactSizeIterator<Item = ClientId> {
        self.with_events.iter().copied()
    }

    /// Takes the events of one client that has some.
    pub fn poll_events(&mut self) -> Option<(ClientId, Vec<Event>)> {
        loop {
            let id = self.with_events.pop_front()?;
            if self.clients.get(id).is_some_and(|client| !client.events.is_empty()) {
                let client = &mut self.clients[id];
                client.last_event_count = client.events.len().min(4096) as u16;
                return Some((id, std::mem::take(&mut client.events)));
            }
        }
    }

    /// Sends an event at once, ahead of any answers that wait for a commit.
    #[inline]
    pub fn push_event(&mut self, id: ClientId, event: Event) {
        self.with_space_for_event(id).events.push(event);
    }

    /// The caller has to add one.
    #[inline(always)]
    pub(super) fn with_space_for_event(&mut self, id: ClientId) -> &mut Client {
        let client = &mut self.clients[id];
        if client.events.is_empty() {
            client.events.reserve_exact(client.last_event_count.into());
            self.with_events.push_back(id);
        }
        client
    }

    /// Sends an answer once `after` is committed and all earlier answers have gone.
    pub fn reply(&mut self, cx: &mut Context, id: ClientId, after: CommitPoint, event: Event) {
        if let Some(refusal @ Refusal::Forbidden(_)) = event.refusal() {
            self.notice_forbidden(cx, id, refusal);
        }
        // No command of the client's would bring this about again.
        if let Event::Detached(..) = event {
            self.record_progress(cx, id);
        }
        let client = &mut self.clients[id];
        client.note_reply(&event);
        if client.replies.is_empty() {
            if cx.journal.has_reached(after) {
                return self.push_event(id, event);
            }
            self.awaiting_commit.push(id);
        }
        client.delivery_holds += u32::from(client.holds_deliveries(&event));
        client.replies.push_back((after, event));
    }

    /// Confirms publishes. They join the link's last confirmation if that goes out no sooner than they may.
    pub fn confirm(&mut self, cx: &mut Context, id: ClientId, link: LinkId, count: u32, after: CommitPoint) {
        let client = &mut self.clients[id];
        let last = match client.replies.back_mut() {
            Some((last_after, event)) => (after <= *last_after).then_some(event),
            None => client.events.last_mut().filter(|_| cx.journal.has_reached(after)),
        };
        match last {
            Some(Event::Confirmed { link: last_link, count: total }) if *last_link == link => {
                *total += count;
                client.note_reply(&Event::Confirmed { link, count });
            }
            _ => self.reply(cx, id, after, Event::Confirmed { link, count }),
        }
    }

    /// Answers a publish that was not taken.
    pub fn refuse(&mut self, cx: &mut Context, id: ClientId, after: CommitPoint, answer: Event) {
        cx.stats.refused += 1;
        self.clients[id].note_refusal(answer.refusal().is_some_and(Refusal::is_transient));
        self.reply(cx, id, after, answer);
    }

    pub fn report_blocking(&mut self, id: ClientId) {
        self.clients[id].reported_blocked = Some(false);
    }

    /// Tells a client that has asked for it whether its publishes wait, if that is news.
    pub fn tell_if_blocked(&mut self, id: ClientId, is_blocked: bool) {
        if self.clients[id].reported_blocked == Some(!is_blocked) {
            self.clients[id].reported_blocked = Some(is_blocked);
            self.push_event(id, Event::Blocked(is_blocked));
        }
    }

    /// Tells the client that the core has ended it. The answers that were still waiting are dropped.
    pub fn evict(&mut self, cx: &mut Context, id: ClientId, refusal: Refusal) {
        self.record_end(cx, id, refusal.clone());
        let client = &mut self.clients[id];
        client.is_evicted = true;
        client.replies.clear();
        self.push_event(id, Event::Evicted(refusal));
    }

    /// Sends the answers whose commits are done. Returns the clients that waited, which may take deliveries again.
    pub fn release_replies(&mut self, cx: &Context) -> Vec<ClientId> {
        let mut waited = std::mem::take(&mut self.awaiting_commit);
        waited.retain(|&id| self.contains(id));
        for &id in &waited {
            while let Some((_, event)) = self.clients[id].replies.pop_front_if(|reply| cx.journal.has_reached(reply.0))
            {
                let client = &mut self.clients[id];
                client.delivery_holds -= u32::from(client.holds_deliveries(&event));
                self.push_event(id, event);
            }
            if !self.clients[id].replies.is_empty() {
                self.awaiting_commit.push(id);
            }
        }
        self.release_checkpoints(cx);
        waited
    }

    #[cold]
    fn notice_forbidden(&self, cx: &mut Context, id: ClientId, refusal: &Refusal) {
        let client = &self.clients[id];
        cx.notices.push(Notice::Forbidden {
            user: client.user().cloned(),
            client: client.name(),
            address: client.connection.as_ref().map(|connection| connection.address),
            reason: refusal.to_smolstr(),
        });
    }
}
