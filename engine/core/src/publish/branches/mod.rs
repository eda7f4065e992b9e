//! The branches of distributed transactions, from their first work until their transaction manager has ended them.

mod phases;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use anyhow::ensure;
use hashbrown::HashMap;

use crate::clients::Clients;
use crate::context::paging::{MAX_SCANNED, fill_page};
use crate::context::{Context, Timer, cost};
use crate::model::view::{self, Page, PageRequest};
use crate::model::{
    AdminError, Category, Checkpoint, ClientId, Decision, Envelope, Fact, MemoryUse, Name, PreparedBranch, Seq, Tag,
    Time,
};
use crate::queues::{BranchDelivery, Queues};

/// An operator is shown where so many of a branch's messages go to, and where as many come from.
const MAX_SHOWN_MESSAGES: usize = 16;

#[derive(Default)]
pub(crate) struct Branches {
    by_id: BTreeMap<Name, Branch>,
    /// The branches that are not prepared yet, by the clients that have work in them.
    by_client: BTreeSet<(ClientId, Name)>,
    prepared_count: usize,
}

struct Branch {
    user: Option<Name>,
    state: State,
    work: Work,
}

enum State {
    Open {
        deadline: Time,
        clients: Vec<ClientId>,
    },
    /// It is kept for a while, so that no later work can be committed without the earlier.
    Failed {
        cause: Name,
        forget_at: Time,
    },
    Prepared {
        since: Time,
    },
    Decided {
        since: Time,
        decision: Decision,
    },
}

#[derive(Default)]
struct Work {
    sends: Vec<Arc<Envelope>>,
    deliveries: Vec<BranchDelivery>,
    forwarded: Vec<(Tag, Name)>,
    fingerprints: Vec<Name>,
    /// A client has sent work again that was committed before. What is left of the branch only awaits its answers.
    is_replay: bool,
    /// This is the memory that the sends take.
    send_bytes: u64,
}

impl Branch {
    fn memory_cost(&self, id: &str) -> u64 {
        let per_delivery = size_of::<BranchDelivery>() + size_of::<(Tag, Name)>();
        let cause = if let State::Failed { cause, .. } = &self.state { cost::text(cause) } else { 0 };
        let lists = 2 * (self.work.deliveries.len() * per_delivery + self.work.fingerprints.len() * size_of::<Name>());
        2 * size_of::<Self>() as u64 + cost::TIMER + cost::text(id) + cause + lists as u64 + self.work.send_bytes
    }

    fn timer(&self) -> Option<Time> {
        match self.state {
            State::Open { deadline: time, .. } | State::Failed { forget_at: time, .. } => Some(time),
            State::Prepared { .. } | State::Decided { .. } => None,
        }
    }

    fn clients(&self) -> &[ClientId] {
        if let State::Open { clients, .. } = &self.state { clients } else { &[] }
    }

    /// Only a branch past its first phase has a record.
    fn record(&self) -> Option<PreparedBranch> {
        let (prepared_at, decision) = self.in_doubt_since()?;
        Some(PreparedBranch {
            user: self.user.clone(),
            prepared_at,
            decision,
            sends: self.work.sends.iter().filter(|envelope| envelope.durable).cloned().collect(),
            received: self.work.deliveries.iter().map(|delivery| delivery.seq).collect(),
            fingerprints: self.work.fingerprints.clone(),
        })
    }

    fn in_doubt_since(&self) -> Option<(Time, Option<Decision>)> {
        match self.state {
            State::Prepared { since } => Some((since, None)),
            State::Decided { since, decision } => Some((since, Some(decision))),
            State::Open { .. } | State::Failed { .. } => None,
        }
    }
}

fn bytes_of(sends: &[Arc<Envelope>]) -> u64 {
    sends.iter().map(|envelope| cost::envelope(envelope)).sum()
}

impl Branches {
    pub fn prepared_count(&self) -> usize {
        self.prepared_count
    }

    /// A branch is changed between [`Self::take`] and this, which keep the indexes, the timer and the budget in step.
    fn put(&mut self, cx: &mut Context, id: Name, branch: Branch) {
        cx.memory.add(Category::Transactions, branch.memory_cost(&id));
        if let Some(time) = branch.timer() {
            cx.timers.set(time, Timer::Branch(id.clone()));
        }
        self.by_client.extend(branch.clients().iter().map(|&client| (client, id.clone())));
        self.prepared_count += usize::from(matches!(branch.state, State::Prepared { .. }));
        self.by_id.insert(id, branch);
    }

    fn take(&mut self, cx: &mut Context, id: &Name) -> Option<Branch> {
        let branch = self.by_id.remove(id)?;
        cx.memory.remove(Category::Transactions, branch.memory_cost(id));
        cx.note_freed_space();
        if let Some(time) = branch.timer() {
            cx.timers.cancel(time, Timer::Branch(id.clone()));
        }
        for &client in branch.clients() {
            self.by_client.remove(&(client, id.clone()));
        }
        self.prepared_count -= usize::from(matches!(branch.state, State::Prepared { .. }));
        Some(branch)
    }

    fn put_and_record(&mut self, cx: &mut Context, id: Name, branch: Branch) {
        if let Some(record) = branch.record() {
            cx.journal.put(Fact::Branch(id.clone(), record));
        }
        self.put(cx, id, branch);
    }

    fn first_open_of(&self, client: ClientId) -> Option<Name> {
        let (owner, id) = self.by_client.range((client, Name::default())..).next()?;
        (*owner == client).then(|| id.clone())
    }

    pub fn restore(&mut self, cx: &mut Context, id: Name, record: PreparedBranch) {
        let PreparedBranch { user, prepared_at: since, decision, sends, received, fingerprints } = record;
        let state = decision.map_or(State::Prepared { since }, |decision| State::Decided { since, decision });
        let deliveries = received.into_iter().map(|seq| BranchDelivery { seq, tag: None }).collect();
        let work = Work { send_bytes: bytes_of(&sends), sends, deliveries, fingerprints, ..Work::default() };
        self.put(cx, id, Branch { user, state, work });
    }

    /// Adds the branches among `ids` that are not prepared yet.
    pub fn list_unprepared<'a>(&self, ids: impl Iterator<Item = &'a Name>, checkpoint: &mut Checkpoint) {
        for id in ids {
            match self.by_id.get(id).map(|branch| &branch.state) {
                Some(State::Open { .. }) => checkpoint.open_branches.insert(id.clone()),
                Some(State::Failed { .. }) => checkpoint.failed_branches.insert(id.clone()),
                _ => false,
            };
        }
    }

    /// Consumers have come back for these deliveries of prepared branches.
    pub fn adopt_deliveries(&mut self, tags: &HashMap<Seq, Tag>) {
        for delivery in self.by_id.values_mut().flat_map(|branch| &mut branch.work.deliveries) {
            delivery.tag = tags.get(&delivery.seq).copied().or(delivery.tag);
        }
    }

    pub fn forget_decision(&mut self, cx: &mut Context, id: &str) -> Result<(), AdminError> {
        match self.by_id.get(id).map(|branch| &branch.state) {
            Some(State::Decided { .. }) => {
                self.take(cx, &id.into());
                cx.journal.delete(Fact::Branch(id.into(), PreparedBranch::default()));
                Ok(())
            }
            Some(State::Prepared { .. }) => Err(AdminError::Conflict("commit the transaction or roll it back first")),
            _ => Err(AdminError::Missing("transaction", id.into())),
        }
    }

    /// Lists those that await their transaction manager.
    pub fn view(&self, cx: &Context, queues: &Queues, request: &PageRequest) -> Page<view::Branch> {
        let from = request.cursor.as_deref().unwrap_or_default();
        let rest = self.by_id.range::<str, _>((Bound::Included(from), Bound::Unbounded));
        let scan_end = rest.clone().nth(MAX_SCANNED).map(|(id, _)| id);
        let matching = rest.take(MAX_SCANNED).filter(|(id, _)| request.finds(id));
        let found = matching.filter_map(|(id, branch)| Some((id, (id, branch, branch.in_doubt_since()?))));
        fill_page(request, found, scan_end, |(id, branch, (since, decision))| {
            let Work { sends, deliveries, .. } = &branch.work;
            let targets = sends.iter().take(MAX_SHOWN_MESSAGES).map(|envelope| envelope.address.to_string());
            let sources = deliveries.iter().take(MAX_SHOWN_MESSAGES).filter_map(|&delivery| queues.holder_of(delivery));
            let addresses: BTreeSet<_> = targets.chain(sources.map(String::from)).collect();
            view::Branch {
                id: id.clone(),
                user: branch.user.clone(),
                age_ms: (cx.now - since).0,
                sent: sends.len(),
                received: deliveries.len(),
                addresses: addresses.into_iter().collect(),
                decision,
            }
        })
    }

    pub(super) fn check_invariants(
        &self,
        cx: &Context,
        clients: &Clients,
        recount: &mut MemoryUse,
    ) -> anyhow::Result<()> {
        for (id, branch) in &self.by_id {
            ensure!(branch.work.send_bytes == bytes_of(&branch.work.sends));
            let timer = branch.timer().filter(|&time| time != Time::NEVER);
            ensure!(
                timer.is_none_or(|time| cx.timers.is_set(time, Timer::Branch(id.clone()))),
                "a branch would never end"
            );
            ensure!(
                branch.clients().iter().all(|&client| clients.contains(client)),
                "a branch has outlived its client"
            );
            recount[Category::Transactions] += branch.memory_cost(id);
        }
        ensure!(self.by_client.len() == self.by_id.values().map(|branch| branch.clients().len()).sum::<usize>());
        let prepared = self.by_id.values().filter(|branch| matches!(branch.state, State::Prepared { .. }));
        ensure!(self.prepared_count == prepared.count());
        Ok(())
    }
}
