//! How far the commands of a client have come that goes on with the next leader, and the record of that.
//!
//! The record is written only with a batch that must not happen twice. All else the client simply sends again.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{Client, Clients};
use crate::context::{CommitPoint, Context};
use crate::model::{
    BYTE_CREDIT, Checkpoint, ClientId, ClientKey, ClientState, Event, Fact, Name, Progress, Refusal, Replies, Resume,
};

pub(super) struct ClientProgress {
    key: ClientKey,
    handled: u64,
    replays_until: u64,
    pub replies: Replies,
    /// It has given work to these XA branches.
    branches: BTreeSet<Name>,
    end: Option<Refusal>,
    is_stored: bool,
    /// The open batch has its record at this index, which is filled in when the batch is taken.
    record: Option<usize>,
}

impl Client {
    pub fn key(&self) -> Option<ClientKey> {
        self.progress.as_ref().map(|progress| progress.key)
    }

    /// The number of the command that is being handled.
    pub fn command_number(&self) -> u64 {
        self.progress.as_ref().map_or(0, |progress| progress.handled)
    }

    /// Whether its node may not have heard that a publish was refused.
    pub fn has_untold_refusal(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.replies.has_refusal())
    }

    /// The number of the last command that may both have had an effect and be sent again. A record in the open batch
    /// keeps the client from sending again what this core has handled.
    pub fn last_possible_replay(&self) -> u64 {
        self.progress.as_ref().map_or(0, |progress| match progress.record {
            Some(_) => progress.replays_until,
            None => progress.handled.max(progress.replays_until),
        })
    }

    /// Whether an earlier core may have handled the command with this number too, without a record of it.
    #[inline]
    pub fn is_replay(&self, number: u64) -> bool {
        self.progress.as_ref().is_some_and(|progress| number <= progress.replays_until)
    }

    pub fn branches(&self) -> impl Iterator<Item = &Name> {
        self.progress.iter().flat_map(|progress| &progress.branches)
    }

    /// Whether another client could take over something of it.
    pub fn holds_anything(&self) -> bool {
        self.session.is_some() || self.container.is_some() || !self.consumers.is_empty() || !self.temporaries.is_empty()
    }
}

impl Clients {
    pub fn join(&mut self, id: ClientId, key: ClientKey) {
        let (handled, replays_until, replies, branches, end, is_stored, record) = Default::default();
        let progress = ClientProgress { key, handled, replays_until, replies, branches, end, is_stored, record };
        self.clients[id].progress = Some(Box::new(progress));
    }

    pub fn rejoin(&mut self, id: ClientId, resume: &Resume, is_stored: bool) {
        self.join(id, resume.key);
        let client = &mut self.clients[id];
        if let Some(progress) = &mut client.progress {
            progress.replays_until = resume.replays_until;
            progress.replies = Replies::after(resume.replies_received);
            progress.is_stored = is_stored;
        }
        if let Some(connection) = &mut client.connection {
            connection.since = resume.state.since;
        }
        client.departure = resume.state.departure;
        client.reported_blocked = resume.state.reported_blocked;
    }

    /// Call it once the client has its session again.
    pub fn restore_flow(&mut self, id: ClientId, state: &ClientState) {
        let client = &mut self.clients[id];
        client.byte_credit = BYTE_CREDIT - state.byte_credit_used;
        client.window -= state.window_used;
        for (&link, &(delivered, limit)) in &state.pools {
            let pool = client.credit_pools.entry(link).or_default();
            (pool.delivered, pool.limit) = (delivered, limit.unwrap_or(pool.limit));
        }
        if let Some(was_transient) = state.was_refused {
            client.note_refusal(was_transient);
        }
    }

    /// Returns false if the client ends with this core.
    #[inline]
    pub fn count_commands(&mut self, id: ClientId, count: usize) -> bool {
        let Some(progress) = &mut self.clients[id].progress else { return false };
        progress.handled += count as u64;
        true
    }

    pub fn skip_to(&mut self, id: ClientId, number: u64) {
        if let Some(progress) = &mut self.clients[id].progress {
            progress.handled = number;
        }
    }

    pub fn forget_replies(&mut self, id: ClientId, received: u64) {
        if let Some(progress) = &mut self.clients[id].progress {
            progress.replies.forget_up_to(received);
        }
    }

    /// The open batch will say how far the client has come.
    #[inline]
    pub fn record_progress(&mut self, cx: &mut Context, id: ClientId) {
        if let Some(progress) = &mut self.clients[id].progress
            && progress.record.is_none()
        {
            (progress.record, progress.is_stored) = (Some(cx.journal.open_records()), true);
            cx.journal.put_lazily(Fact::Progress(progress.key, Bytes::new()));
            self.with_progress_record.push(id);
        }
    }

    pub fn take_with_progress_record(&mut self) -> Vec<ClientId> {
        let mut ids = std::mem::take(&mut self.with_progress_record);
        ids.retain(|&id| self.contains(id));
        ids
    }

    /// Returns the record, and its index in the open batch.
    pub fn take_progress_record(&mut self, id: ClientId, checkpoint: Checkpoint) -> Option<(usize, Fact)> {
        let progress = self.clients[id].progress.as_mut()?;
        let index = progress.record.take()?;
        let record = Progress { checkpoint, replies: progress.replies.clone(), end: progress.end.clone() };
        Some((index, Fact::Progress(progress.key, record.encode())))
    }

    pub fn note_branch(&mut self, id: ClientId, branch: Name) {
        if let Some(progress) = &mut self.clients[id].progress {
            progress.branches.insert(branch);
        }
    }

    pub fn keep_branches_of(&mut self, id: ClientId, checkpoint: &Checkpoint) {
        if let Some(progress) = &mut self.clients[id].progress {
            let Checkpoint { open_branches, failed_branches, .. } = checkpoint;
            progress.branches.retain(|branch| open_branches.contains(branch) || failed_branches.contains(branch));
        }
    }

    /// The client cannot resume once this is committed, and until then nobody hears that what it held is free.
    pub fn record_end(&mut self, cx: &mut Context, id: ClientId, why: Refusal) {
        let Some(progress) = &mut self.clients[id].progress else { return };
        progress.end.get_or_insert(why);
        self.record_progress(cx, id);
        cx.journal.request_commit();
        self.last_end = cx.journal.next_commit_point();
    }

    pub fn last_end(&self) -> CommitPoint {
        self.last_end
    }

    /// Its commands are ignored from now on, but it still gets its answers.
    pub fn leave(&mut self, cx: &mut Context, id: ClientId, held_anything: bool) {
        self.log_out(cx, id);
        self.clients[id].is_evicted = true;
        if held_anything || self.clients[id].progress.as_ref().is_some_and(|progress| progress.is_stored) {
            self.record_end(cx, id, Refusal::Disconnected);
        }
    }

    pub(super) fn forget_progress(&mut self, cx: &mut Context, id: ClientId) {
        if let Some(progress) = self.clients[id].progress.take().filter(|progress| progress.is_stored) {
            cx.journal.delete_lazily(Fact::Progress(progress.key, Bytes::new()));
        }
    }

    pub fn send_when_safe(&mut self, cx: &Context, id: ClientId, checkpoint: Checkpoint) {
        if let Some(key) = self.clients[id].key() {
            self.checkpoints.push_back((cx.journal.last_commit_point(), id, key, Box::new(checkpoint)));
            self.release_checkpoints(cx);
        }
    }

    pub(super) fn release_checkpoints(&mut self, cx: &Context) {
        while let Some((_, id, key, checkpoint)) = self.checkpoints.pop_front_if(|each| cx.journal.has_reached(each.0))
        {
            if self.clients.get(id).is_some_and(|client| client.key() == Some(key)) {
                self.push_event(id, Event::Safe(checkpoint));
            }
        }
    }
}
