//! What a transaction manager or an operator does with a branch. All that can fail does so in the first phase.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::{ToSmolStr, format_smolstr};
use xxhash_rust::xxh3::Xxh3;

use super::{Branch, State, Work, bytes_of};
use crate::context::Pressure;
use crate::model::view::Step;
use crate::model::{
    AdminError, BranchError, BranchReply, BranchRequest, BranchWork, Category, ClientId, Decision, DropCause, Envelope,
    Event, Fact, Name, Outcome, PreparedBranch, Refusal, Span, Time,
};
use crate::publish::{Publisher, Spread};
use crate::queues::Target;

/// One answer to `Recover` can list so many.
const MAX_BRANCHES: usize = 30_000;
const KEEP_FAILED_FOR: Span = Span::seconds(10 * 60);

type Answer = Result<BranchReply, BranchError>;

/// A message's id is in its payload, so other work under the same XID has another fingerprint.
fn fingerprint(id: &Name, sends: &[Arc<Envelope>]) -> Name {
    let mut hash = Xxh3::new();
    hash.update(id.as_bytes());
    hash.update(sends.first().map_or(&[], |first| &first.payload));
    format_smolstr!("{:022x}", hash.digest128() >> 40)
}

impl Branch {
    /// Past its first phase it takes only a replay of its work, which changes nothing.
    fn takes(&self, id: &Name, work: &BranchWork) -> bool {
        let sends = &work.transaction.sends;
        match self.state {
            State::Open { .. } | State::Failed { .. } => true,
            State::Decided { .. } => work.may_be_replayed,
            State::Prepared { .. } => {
                work.may_be_replayed && (sends.is_empty() || self.work.fingerprints.contains(&fingerprint(id, sends)))
            }
        }
    }
}

impl Publisher<'_> {
    pub fn handle_branch(&mut self, client: ClientId, request: BranchRequest) -> Answer {
        let id = match &request {
            BranchRequest::Recover => return Ok(self.list_in_doubt(client)),
            BranchRequest::AddWork(id, _)
            | BranchRequest::Prepare(id)
            | BranchRequest::Commit { id, .. }
            | BranchRequest::Rollback(id)
            | BranchRequest::Forget(id) => id.clone(),
        };
        if self.state.branches.by_id.get(&id).is_some_and(|branch| !self.may_use(client, branch)) {
            return Err(Refusal::Forbidden(Name::new_static("the transaction belongs to another user")).into());
        }
        if let BranchRequest::AddWork(_, work) = request {
            // Should the client not outlast a failover, the next leader knows that the branch has lost work.
            if self.clients[client].key().is_some() {
                self.clients.note_branch(client, id.clone());
                self.clients.record_progress(self.cx, client);
                self.cx.journal.request_commit();
            }
            return self.add_work(client, id, work);
        }
        // An answer may repeat one that another connection still waits for, so it is never given before a commit.
        self.cx.journal.request_commit();
        let branch = self.state.branches.take(self.cx, &id).ok_or(BranchError::Unknown)?;
        self.record_progress_of_members(&branch);
        match (request, &branch.state) {
            (BranchRequest::Prepare(_), State::Open { .. }) => self.prepare_branch(id, branch),
            (BranchRequest::Commit { is_one_phase: true, .. }, State::Open { .. }) => {
                self.commit_in_one_phase(id, branch)
            }
            (BranchRequest::Commit { .. }, State::Prepared { .. }) => self.end_prepared(id, branch, Decision::Commit),
            (BranchRequest::Rollback(_), State::Prepared { .. }) => self.end_prepared(id, branch, Decision::Rollback),
            (BranchRequest::Rollback(_), State::Open { .. } | State::Failed { .. }) => {
                self.release_deliveries(&branch.work);
                Ok(BranchReply::Done)
            }
            (BranchRequest::Forget(_), State::Decided { .. }) => {
                self.cx.journal.delete(Fact::Branch(id, PreparedBranch::default()));
                Ok(BranchReply::Done)
            }
            (request, state) => {
                let answer = answer_without_change(&request, state);
                self.state.branches.put(self.cx, id, branch);
                answer
            }
        }
    }

    /// Their nodes must not give the branch its work again after a failover.
    fn record_progress_of_members(&mut self, branch: &Branch) {
        for &client in branch.clients() {
            self.clients.record_progress(self.cx, client);
        }
    }

    fn may_use(&self, client: ClientId, branch: &Branch) -> bool {
        let client = &self.clients[client];
        // The user of a branch that was lost at a failover is not known.
        let is_lost = branch.user.is_none() && matches!(branch.state, State::Failed { .. });
        client.permissions().rights().is_none() || client.user() == branch.user.as_ref() || is_lost
    }

    fn list_in_doubt(&mut self, client: ClientId) -> BranchReply {
        self.cx.journal.request_commit();
        self.cx.slice.spend(self.state.branches.by_id.len() as u64 / 8);
        let all = self.state.branches.by_id.iter();
        let own = all.filter(|(_, branch)| branch.in_doubt_since().is_some() && self.may_use(client, branch));
        BranchReply::InDoubt(own.map(|(id, _)| id.clone()).collect())
    }

    /// A failure is kept for the first phase to report.
    fn add_work(&mut self, client: ClientId, id: Name, work: BranchWork) -> Answer {
        let mut branch = match self.state.branches.take(self.cx, &id) {
            Some(branch) => branch,
            None if self.state.branches.by_id.len() >= MAX_BRANCHES => {
                return Err(Refusal::Unsupported("space for more than 30,000 XA transactions at once").into());
            }
            None => Branch {
                user: self.clients[client].user().cloned(),
                state: State::Open { deadline: work.deadline, clients: Vec::new() },
                work: Work::default(),
            },
        };
        if !branch.takes(&id, &work) {
            self.state.branches.put(self.cx, id, branch);
            return Err(BranchError::OutOfTurn("the transaction has been prepared, and takes no more work"));
        }
        if let State::Open { clients, .. } = &mut branch.state {
            if !clients.contains(&client) {
                clients.push(client);
            }
            if let Err(cause) = self.join(client, &id, &mut branch.work, work) {
                self.fail_branch(id, branch, cause);
                return Ok(BranchReply::Done);
            }
        }
        self.state.branches.put(self.cx, id, branch);
        Ok(BranchReply::Done)
    }

    fn join(&mut self, client: ClientId, id: &Name, own: &mut Work, work: BranchWork) -> Result<(), Name> {
        let BranchWork { transaction, links, failure, may_be_replayed, .. } = work;
        let fingerprint = may_be_replayed.then(|| fingerprint(id, &transaction.sends));
        // Without sends, a replay shows itself by acknowledging messages that have gone.
        let could_be_replay = !transaction.sends.is_empty() || failure.is_some();
        if could_be_replay
            && fingerprint.as_ref().is_some_and(|fingerprint| self.queues.was_committed(self.cx, fingerprint))
        {
            own.is_replay = true;
            return Ok(());
        }
        if let Some(cause) = failure {
            return Err(cause);
        }
        if links.iter().any(|&link| self.clients[client].consumers_of(link).next().is_none()) {
            return Err(Refusal::Stale.to_smolstr());
        }
        let sends = self.check_sends(client, transaction.sends).map_err(|refusal| refusal.to_smolstr())?;
        let bytes = bytes_of(&sends);
        // A branch that only receives makes space, so it is never refused.
        if !sends.is_empty() {
            let total = own.send_bytes + bytes;
            self.cx.memory.check_space(Category::Transactions, total).map_err(|refusal| refusal.to_smolstr())?;
        }
        self.cx.slice.spend((sends.len() + transaction.settles.len()) as u64);
        own.send_bytes += bytes;
        own.sends.extend(sends);
        own.fingerprints.extend(fingerprint);
        own.forwarded.extend(transaction.forwarded);
        own.deliveries
            .extend(transaction.settles.iter().filter_map(|&(tag, _)| self.queues.add_to_branch(self.cx, tag)));
        Ok(())
    }

    fn fail_branch(&mut self, id: Name, branch: Branch, cause: Name) -> BranchError {
        self.release_deliveries(&branch.work);
        self.record_progress_of_members(&branch);
        let state = State::Failed { cause: cause.clone(), forget_at: self.cx.now + KEEP_FAILED_FOR };
        self.state.branches.put(self.cx, id, Branch { user: branch.user, state, work: Work::default() });
        BranchError::RolledBack(cause)
    }

    /// Returns the clients that still hold them.
    fn release_deliveries(&mut self, work: &Work) -> Vec<ClientId> {
        work.deliveries.iter().filter_map(|&delivery| self.queues.release_from_branch(delivery)).collect()
    }

    /// Each send is tested against its queues as they stand now.
    fn check_can_commit(&mut self, work: &mut Work) -> Result<(), Refusal> {
        let tags = work.deliveries.iter().filter_map(|delivery| delivery.tag);
        self.queues.check_settles(&tags.map(|tag| (tag, Outcome::Accepted)).collect::<Vec<_>>())?;
        let planned = self.plan_now(&work.sends)?;
        self.forget_ids_of_requeued(&std::mem::take(&mut work.forwarded), &planned);
        Ok(())
    }

    fn prepare_branch(&mut self, id: Name, mut branch: Branch) -> Answer {
        if branch.work.sends.is_empty() && branch.work.deliveries.is_empty() && !branch.work.is_replay {
            return Ok(BranchReply::ReadOnly);
        }
        if let Err(refusal) = self.check_can_commit(&mut branch.work) {
            return Err(self.fail_branch(id, branch, refusal.to_smolstr()));
        }
        for tag in branch.work.deliveries.iter().filter_map(|delivery| delivery.tag) {
            self.queues.prepare_delivery(tag);
        }
        branch.state = State::Prepared { since: self.cx.now };
        self.state.branches.put_and_record(self.cx, id, branch);
        Ok(BranchReply::Prepared)
    }

    fn commit_in_one_phase(&mut self, id: Name, mut branch: Branch) -> Answer {
        if let Err(refusal) = self.check_can_commit(&mut branch.work) {
            return Err(self.fail_branch(id, branch, refusal.to_smolstr()));
        }
        // A client does not replay such a commit.
        branch.work.fingerprints.clear();
        self.commit_work(branch.work);
        Ok(BranchReply::Done)
    }

    fn end_prepared(&mut self, id: Name, branch: Branch, decision: Decision) -> Answer {
        self.carry_out(branch.work, decision);
        self.cx.journal.delete(Fact::Branch(id, PreparedBranch::default()));
        Ok(BranchReply::Done)
    }

    /// Returns the clients that still hold deliveries of it.
    fn carry_out(&mut self, work: Work, decision: Decision) -> Vec<ClientId> {
        if decision == Decision::Commit {
            self.commit_work(work);
            return Vec::new();
        }
        for delivery in &work.deliveries {
            self.queues.return_if_in_doubt(self.cx, delivery.seq);
        }
        self.release_deliveries(&work)
    }

    fn commit_work(&mut self, work: Work) {
        let mut consumed = BTreeMap::<_, Vec<_>>::new();
        for delivery in work.deliveries {
            if let Some(link) = self.queues.commit_delivery(self.cx, delivery) {
                consumed.entry(link).or_default().push(delivery.seq);
            }
        }
        for ((client, link), seqs) in consumed {
            self.clients.push_event(client, Event::Consumed(link, seqs));
        }
        for envelope in &work.sends {
            self.send_whatever_the_limits(envelope);
        }
        // They must not keep the dedup ids of messages out.
        if self.cx.memory.pressure() < Pressure::High {
            for fingerprint in work.fingerprints {
                self.queues.remember_committed(self.cx, fingerprint);
            }
        }
        self.cx.journal.request_commit();
    }

    /// The first phase has promised it. Only a temporary destination or an exchange that has ended since takes nothing.
    fn send_whatever_the_limits(&mut self, envelope: &Arc<Envelope>) {
        let mut targets = match self.route_now(envelope) {
            Ok(targets) => targets,
            Err(Refusal::Limit { .. } | Refusal::MemoryFor(_)) => {
                let queue = self.queues.create_required(self.cx, envelope.address.name().clone());
                self.router.set_topics(self.cx, self.clients, self.queues, queue, Vec::new());
                vec![Target::new(queue)]
            }
            Err(refusal) => {
                self.cx.trace_unqueued(envelope, Step::Dropped, Some(&refusal));
                return self.cx.count_drop(DropCause::Untaken, &refusal);
            }
        };
        self.apply(envelope, &mut targets, Spread::InThisBatch);
    }

    /// Returns the clients that still hold messages which were rolled back.
    pub fn decide_branch(&mut self, id: &str, decision: Decision) -> Result<Vec<ClientId>, AdminError> {
        let since = match self.state.branches.by_id.get(id).map(|branch| &branch.state) {
            Some(&State::Prepared { since }) => since,
            Some(State::Decided { .. }) => {
                return Err(AdminError::Conflict("the transaction has been decided already"));
            }
            _ => return Err(AdminError::Missing("transaction", id.into())),
        };
        let Some(Branch { user, work, .. }) = self.state.branches.take(self.cx, &id.into()) else {
            return Ok(Vec::new());
        };
        let mut holders = self.carry_out(work, decision);
        let decided = Branch { user, state: State::Decided { since, decision }, work: Work::default() };
        self.state.branches.put_and_record(self.cx, id.into(), decided);
        holders.sort_unstable();
        holders.dedup();
        Ok(holders)
    }

    /// The client has gone, so its work that is not prepared is rolled back.
    pub fn fail_branches_of(&mut self, client: ClientId) {
        while let Some(id) = self.state.branches.first_open_of(client)
            && let Some(branch) = self.state.branches.take(self.cx, &id)
        {
            self.fail_branch(id, branch, Name::new_static("a connection with work in it has ended"));
        }
    }

    /// The last leader had work in this branch that no client has brought again.
    pub fn fail_lost_branch(&mut self, id: Name) {
        let state = State::Open { deadline: Time::NEVER, clients: Vec::new() };
        let branch = self.state.branches.take(self.cx, &id);
        match branch.unwrap_or(Branch { user: None, state, work: Work::default() }) {
            open @ Branch { state: State::Open { .. }, .. } => {
                self.fail_branch(id, open, Name::new_static("some of its work was lost with the cluster's leader"));
            }
            other => self.state.branches.put(self.cx, id, other),
        }
    }

    pub fn time_out_branch(&mut self, id: &Name) {
        if let Some(branch @ Branch { state: State::Open { .. }, .. }) = self.state.branches.take(self.cx, id) {
            self.fail_branch(id.clone(), branch, Name::new_static("it has outlasted limits.transaction_timeout"));
        }
    }
}

fn answer_without_change(request: &BranchRequest, state: &State) -> Answer {
    match (request, state) {
        (BranchRequest::Forget(_), _) => Err(BranchError::OutOfTurn("only an operator's decision can be forgotten")),
        (_, State::Failed { cause, .. }) => Err(BranchError::RolledBack(cause.clone())),
        (BranchRequest::Prepare(_), _) => Ok(BranchReply::Prepared),
        (_, State::Decided { decision, .. }) => Err(BranchError::Decided(*decision)),
        _ => Err(BranchError::OutOfTurn("the transaction has not been prepared")),
    }
}
