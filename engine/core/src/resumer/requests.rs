//! A client's requests, which become part of its state as they are answered, and the commands that must stay behind them.

use std::collections::{BTreeMap, VecDeque};

use super::Resumer;
use crate::model::{
    BranchRequest, BranchWork, Checkpoint, Command, ContainerClaim, Event, LinkId, LinkState, LogIn, Name, OpenSession,
    SessionState, SessionTerms, Span, TopologyRequest,
};

/// A branch's work counts as so many commands toward the next checkpoint, which lets it be forgotten.
const BRANCH_WEIGHT: usize = 8;

struct Pending {
    number: u64,
    command: Command,
    /// The node has added it, so the client does not get its answer.
    is_own: bool,
}

#[derive(Default)]
pub(super) struct Requests {
    pending: VecDeque<Pending>,
    /// So many of those get an answer, and so many must not be overtaken by credit.
    unanswered: usize,
    holds_up_credit: usize,
    /// Its answer does not wait its turn.
    login: Option<(u64, Box<LogIn>)>,
    /// The core has this work of branches that are not prepared in memory only.
    branches: Vec<(u64, Name, BranchWork)>,
}

fn is_answered(command: &Command) -> bool {
    !matches!(
        command,
        Command::Credit { .. } | Command::PoolCredit { .. } | Command::Detach(..) | Command::ReleaseClaim
    )
}

fn holds_up_credit(command: &Command) -> bool {
    matches!(command, Command::Attach(..)) || !is_answered(command)
}

impl Requests {
    fn push(&mut self, number: u64, command: Command, is_own: bool) {
        self.unanswered += usize::from(is_answered(&command));
        self.holds_up_credit += usize::from(holds_up_credit(&command));
        self.pending.push_back(Pending { number, command, is_own });
    }

    fn pop(&mut self) -> Option<Pending> {
        let first = self.pending.pop_front()?;
        self.unanswered -= usize::from(is_answered(&first.command));
        self.holds_up_credit -= usize::from(holds_up_credit(&first.command));
        if self.pending.is_empty() {
            self.pending = VecDeque::new();
        }
        Some(first)
    }

    pub fn add_own_sync(&mut self, number: u64) {
        self.push(number, Command::Sync(LinkId::default()), true);
    }

    pub fn unanswered(&self) -> impl Iterator<Item = (u64, Command)> {
        let login = self.login.iter().map(|(number, login)| (*number, Command::LogIn(login.clone())));
        login.chain(self.pending.iter().map(|pending| (pending.number, pending.command.clone())))
    }

    pub fn branch_work(&self) -> Vec<(Name, BranchWork)> {
        self.branches.iter().map(|(_, id, work)| (id.clone(), work.clone())).collect()
    }

    pub fn forget_ended_branches(&mut self, checkpoint: &Checkpoint) {
        self.branches.retain(|(number, id, _)| *number > checkpoint.handled || checkpoint.open_branches.contains(id));
    }
}

impl Resumer {
    pub(super) fn note_request(&mut self, number: u64, command: Command) {
        let must_wait = match &command {
            Command::Credit { .. } | Command::PoolCredit { .. } => self.requests.holds_up_credit > 0,
            Command::Detach(link, _) if self.must_keep(*link) => true,
            command => is_answered(command) || !self.requests.pending.is_empty(),
        };
        match command {
            Command::LogIn(login) => (self.requests.login, self.state.identity) = (Some((number, login)), None),
            command if must_wait => self.requests.push(number, command, false),
            command => self.apply(number, command),
        }
    }

    pub(super) fn note_login(&mut self, is_admitted: bool) {
        if let Some((_, login)) = self.requests.login.take() {
            self.state.identity = is_admitted.then_some(login.identity);
        }
    }

    /// Returns true if the client gets the answer.
    pub(super) fn note_answer(&mut self, answer: &Event) -> bool {
        let mut is_for_client = true;
        while let Some(Pending { number, command, is_own }) = self.requests.pop() {
            if is_own {
                let Self { log, deliveries, state, .. } = self;
                log.forget_outcomes_before(number, |tag| deliveries.forget(state, tag));
                is_for_client = false;
                break;
            } else if is_answered(&command) {
                self.apply_answered(number, command, answer);
                break;
            }
            self.apply(number, command);
        }
        // A detach waits for the answer that follows it.
        while let Some(first) = self.requests.pending.front()
            && !is_answered(&first.command)
            && (self.requests.unanswered == 0 || !matches!(first.command, Command::Detach(..)))
            && let Some(Pending { number, command, .. }) = self.requests.pop()
        {
            self.apply(number, command);
        }
        is_for_client
    }

    fn apply(&mut self, number: u64, command: Command) {
        let state = &mut self.state;
        match command {
            Command::Credit { link, limit, drain } => {
                if let Some(link) = state.links.get_mut(&link) {
                    (link.limit, link.is_draining) = (limit, drain);
                }
            }
            Command::PoolCredit { pool, limit } => state.pools.entry(pool).or_default().1 = Some(limit),
            Command::Detach(link, _) => {
                self.deliveries.remove_link(state, link);
                self.log.abandon_sends(link, number);
                state.temporaries.remove(&link);
                state.pools.remove(&link);
                state.failed_channels.remove(&link);
            }
            Command::ReleaseClaim => state.container.iter_mut().for_each(|claim| claim.is_released = true),
            _ => {}
        }
    }

    fn apply_answered(&mut self, number: u64, request: Command, answer: &Event) {
        let Self { state, deliveries, .. } = self;
        let claim = |container, is_sole, connection| {
            Some(Box::new(ContainerClaim { container, is_sole, connection, is_released: false }))
        };
        match (request, answer) {
            (Command::Attach(link, attach), Event::Attached(_, result)) => {
                deliveries.remove_link(state, link);
                if result.is_ok() {
                    state
                        .links
                        .insert(link, Box::new(LinkState { attach: Some(attach), number, ..LinkState::default() }));
                }
            }
            (Command::Claim { container, sole }, Event::Claimed(Ok(()))) => {
                state.container = claim(container, sole, None)
            }
            (Command::ClaimForConnection(names), Event::Claimed(Ok(()))) => {
                state.container = claim(names.container, true, Some(names.connection));
            }
            (_, Event::Created(link, Ok(address))) => {
                state.temporaries.insert(*link, address.clone());
            }
            (Command::OpenSession(open), Event::SessionOpened(Ok(opened))) => self.note_session(number, *open, opened),
            (Command::Subscribe { filter, options, .. }, Event::Subscribed(Ok(()))) => {
                if let Some(session) = state.session.as_mut().filter(|session| session.open.expiry == Span::ZERO) {
                    session.subscriptions.insert(filter, *options);
                }
            }
            (Command::Unsubscribe(filter), _) => {
                if let Some(session) = &mut state.session {
                    session.subscriptions.remove(&filter);
                }
            }
            (Command::Commit(_, transaction), Event::Committed(_, result))
                if result.is_ok() || !transaction.keeps_deliveries =>
            {
                transaction.settles.iter().for_each(|(tag, _)| deliveries.forget(state, *tag));
            }
            (Command::ReceiveOutbound(tag, _), _) => deliveries.forget(state, tag),
            (Command::Topology(request), _) => {
                if let TopologyRequest::Cancel(link) = *request
                    && let Some(link) = state.links.get_mut(&link)
                {
                    link.is_cancelled = true;
                }
            }
            (Command::Branch(request), Event::Branch(result)) if result.is_ok() => self.note_branch(number, *request),
            _ => {}
        }
    }

    fn note_session(&mut self, number: u64, open: OpenSession, opened: &SessionState) {
        self.state.links.insert(open.link, Box::new(LinkState { limit: u64::MAX, number, ..LinkState::default() }));
        self.state.window_used = opened.outbound.len() as i64;
        let open = OpenSession { expiry: opened.expiry, will: None, ..open };
        self.state.session = Some(Box::new(SessionTerms { open, subscriptions: BTreeMap::new() }));
    }

    fn note_branch(&mut self, number: u64, request: BranchRequest) {
        match request {
            BranchRequest::AddWork(id, work) => {
                work.transaction.settles.iter().for_each(|(tag, _)| self.deliveries.add_to_branch(*tag));
                self.log.add_weight(BRANCH_WEIGHT);
                self.requests.branches.push((number, id, work));
            }
            BranchRequest::Prepare(id) | BranchRequest::Commit { id, .. } | BranchRequest::Rollback(id) => {
                self.requests.branches.retain(|(_, other, _)| *other != id);
            }
            BranchRequest::Forget(_) | BranchRequest::Recover => {}
        }
    }
}
