//! Keeps on a client's own node all that the next leader needs to go on with it.
//!
//! It sees the client's commands and events go by. What the client has set up becomes a state. What may not be committed
//! yet stays in a log, and is sent again as far as the last leader's record of progress does not cover it.

mod deliveries;
mod log;
mod requests;

use std::sync::Arc;

use deliveries::Deliveries;
use log::{Log, Replay};
use requests::Requests;

use crate::model::{
    Checkpoint, ClientKey, ClientState, Command, Envelope, Event, LinkId, Outcome, Progress, ProgressCommand, Refusal,
    Replies, Resume, Time,
};

/// The core hears with the next commands which replies have come, or at once if they weigh so much.
const MAX_UNTOLD_WEIGHT: usize = 32;

#[derive(Default)]
pub struct Resumer {
    state: ClientState,
    deliveries: Deliveries,
    requests: Requests,
    log: Log,
    last_number: u64,
    /// The commands after this one have reached no core.
    sent_until: u64,
    is_suspended: bool,
    replies: u64,
    untold_weight: usize,
    has_left: bool,
}

/// The new core gets `resume` and then `commands`. The client gets `events`, which the last core had committed for it.
pub struct Resumption {
    pub resume: Result<Box<Resume>, Refusal>,
    pub commands: Vec<Command>,
    pub events: Vec<Event>,
}

/// A core counts in an envelope how many queues have it, so another core needs its own.
fn unshare(envelope: &mut Arc<Envelope>) {
    *envelope = Arc::new(Envelope::clone(envelope));
}

impl Resumer {
    pub fn new(now: Time) -> Self {
        Self { state: ClientState { since: now, ..ClientState::default() }, ..Self::default() }
    }

    /// The core has gone, so commands are only kept from now on.
    pub fn suspend(&mut self) {
        self.is_suspended = true;
    }

    /// The core has answered its `Leave`.
    pub fn has_left(&self) -> bool {
        self.has_left
    }

    /// Afterwards `commands` is what to give the core.
    pub fn note_commands(&mut self, commands: &mut Vec<Command>) {
        let mut needs_sync = false;
        for command in commands.iter() {
            self.last_number += 1;
            needs_sync |= matches!(command, Command::Detach(link, _) if self.must_keep(*link));
            self.note_command(command);
        }
        // A link is forgotten only once its last outcomes are safe, and its last publishes answered.
        if needs_sync {
            self.last_number += 1;
            self.requests.add_own_sync(self.last_number);
            commands.push(Command::Sync(LinkId::default()));
        }
        if self.is_suspended {
            return commands.clear();
        }
        self.sent_until = self.last_number;
        self.add_progress_commands(commands, 1);
    }

    /// Whether the next leader would need to know of the link, even if it has been detached.
    fn must_keep(&self, link: LinkId) -> bool {
        self.log.may_concern(link) || self.state.links.get(&link).is_some_and(|link| link.held_count > 0)
    }

    fn add_progress_commands(&mut self, commands: &mut Vec<Command>, min_untold_weight: usize) {
        if self.untold_weight >= min_untold_weight {
            self.untold_weight = 0;
            commands.push(Command::Progress(ProgressCommand::Received(self.replies)));
        }
        if self.log.begin_checkpoint() {
            commands.push(Command::Progress(ProgressCommand::Checkpoint));
        }
    }

    fn note_command(&mut self, command: &Command) {
        let number = self.last_number;
        // What is not stored may have gone further by a failover, so only what no core has seen is sent then.
        let if_unseen = self.is_suspended.then_some(Replay::Once);
        let replay = match command {
            Command::Publish(link, publish) if publish.confirm => return self.log.add_send(number, *link, publish),
            Command::Publish(_, publish) if publish.is_durable_without_answer() => Some(Replay::UntilSafe),
            Command::Publish(..) => if_unseen,
            Command::Settle(tag, _) | Command::Remark(tag, _) if self.deliveries.is_stored(*tag) => {
                Some(Replay::UntilSafe)
            }
            Command::Settle(tag, Outcome::Accepted) => return self.deliveries.forget(&mut self.state, *tag),
            Command::Settle(tag, _) if !self.is_suspended => return self.deliveries.give_back(&mut self.state, *tag),
            Command::Settle(..) | Command::Remark(..) => if_unseen,
            Command::Rollback(tags) => {
                for &tag in tags {
                    if !self.is_suspended && !self.deliveries.is_stored(tag) {
                        self.deliveries.give_back(&mut self.state, tag);
                    }
                }
                Some(Replay::UntilSafe)
            }
            Command::FinishOutbound(_) | Command::CloseSession { .. } => Some(Replay::UntilSafe),
            Command::Enlist(tag) => return self.deliveries.enlist(*tag),
            Command::Grant { byte_credit, window } => {
                self.state.byte_credit_used -= i64::from(*byte_credit);
                self.state.window_used -= i64::from(*window);
                None
            }
            Command::ReportBlocking => return self.state.reported_blocked = Some(false),
            Command::Depart(departure) => return self.state.departure = self.state.departure.or(Some(*departure)),
            Command::CountDrop | Command::Heard | Command::Finish | Command::Progress(_) => None,
            _ => return self.note_request(number, command.clone()),
        };
        if let Some(replay) = replay {
            self.log.add_effect(number, command.clone(), replay);
        }
    }

    /// Takes out of `events` what is only for the node. Returns what to give the core.
    pub fn note_events(&mut self, events: &mut Vec<Event>) -> Vec<Command> {
        events.retain(|event| self.note_event(event));
        let mut commands = Vec::new();
        if !self.is_suspended {
            self.add_progress_commands(&mut commands, MAX_UNTOLD_WEIGHT);
        }
        commands
    }

    /// Returns true if the client gets it.
    fn note_event(&mut self, event: &Event) -> bool {
        match event {
            Event::Deliver(delivery, envelope) => self.deliveries.add(&mut self.state, delivery, Some(envelope)),
            Event::Gone(delivery) => self.deliveries.add(&mut self.state, delivery, None),
            Event::Drained(link, delivered) => {
                if let Some(link) = self.state.links.get_mut(link) {
                    (link.delivered, link.is_draining) = (*delivered, false);
                }
            }
            Event::Blocked(is_blocked) => self.state.reported_blocked = Some(*is_blocked),
            Event::LoggedIn(result) => self.note_login(result.is_ok()),
            // The commit may yet be lost, and then its deliveries are needed again.
            Event::Consumed(_, seqs) => {
                for tag in self.deliveries.take_from_branches(seqs) {
                    self.log.add_effect(self.last_number + 1, Command::Settle(tag, Outcome::Accepted), Replay::Never);
                }
            }
            Event::Broadcast(_) | Event::Fetch(_) | Event::Evicted(_) | Event::Finished | Event::NodeAdmitted(_) => {}
            Event::Lane { link, part, group, serial } => {
                self.state.last_serial = self.state.last_serial.max(serial.unwrap_or(0));
                if let Some(link) = self.state.links.get_mut(link) {
                    match serial {
                        Some(serial) => link.lanes.insert((*part, group.clone()), *serial),
                        None => link.lanes.remove(&(*part, group.clone())),
                    };
                }
                return false;
            }
            Event::Safe(checkpoint) => {
                self.log.end_checkpoint();
                self.forget_covered(checkpoint);
                return false;
            }
            Event::Left => {
                self.has_left = true;
                return false;
            }
            reply => return self.note_reply(reply),
        }
        true
    }

    fn note_reply(&mut self, reply: &Event) -> bool {
        self.replies += Replies::count_in(reply);
        self.untold_weight += if let Event::Unroutable(..) = reply { MAX_UNTOLD_WEIGHT } else { 1 };
        match reply {
            Event::Confirmed { link, count } => self.log.forget_sends(*link, *count as usize),
            Event::Refused(link, refusal) => {
                self.state.was_refused = Some(refusal.is_transient());
                if self.log.is_next_send_on_channel(*link) && !refusal.is_transient() {
                    self.state.failed_channels.insert(*link);
                }
                self.log.forget_sends(*link, 1);
            }
            Event::Denied(_) => self.state.was_refused = Some(false),
            Event::Unroutable(..) => {}
            Event::Detached(link, _) => self.deliveries.remove_link(&mut self.state, *link),
            answer => return self.note_answer(answer),
        }
        true
    }

    fn forget_covered(&mut self, checkpoint: &Checkpoint) {
        let Self { log, deliveries, state, requests, .. } = self;
        log.forget_covered(checkpoint, |tag| deliveries.forget(state, tag));
        requests.forget_ended_branches(checkpoint);
    }

    /// `progress` is the record that the last leader has left of this client, if there is one.
    pub fn resume(&mut self, key: ClientKey, progress: Option<&[u8]>) -> Resumption {
        let mut events = Vec::new();
        if let Some(Progress { checkpoint, mut replies, end }) = progress.and_then(Progress::decode) {
            if let Some(refusal) = end {
                return Resumption { resume: Err(refusal), commands: Vec::new(), events };
            }
            replies.forget_up_to(self.replies);
            events.extend(replies.into_events().filter(|reply| self.note_event(reply)));
            self.forget_covered(&checkpoint);
        }
        // The new core says so again if the publishes still have to wait.
        if self.state.reported_blocked == Some(true) {
            self.state.reported_blocked = Some(false);
            events.push(Event::Blocked(false));
        }
        let mut resume = Box::new(Resume {
            key,
            state: self.state.clone(),
            held: self.deliveries.list(&self.state),
            branches: self.requests.branch_work(),
            replies_received: self.replies,
            replays_until: self.sent_until,
        });
        resume.held.iter_mut().filter_map(|held| held.unstored.as_mut()).for_each(unshare);
        resume.branches.iter_mut().flat_map(|(_, work)| &mut work.transaction.sends).for_each(unshare);
        Resumption { resume: Ok(resume), commands: self.take_replay(), events }
    }

    /// Returns the commands so far of a client that has had no core yet, or that has resumed.
    pub fn take_replay(&mut self) -> Vec<Command> {
        let Self { log, deliveries, state, requests, .. } = self;
        let mut numbered = log.take_replay(|tag| deliveries.forget(state, tag));
        numbered.extend(requests.unanswered());
        numbered.sort_unstable_by_key(|(number, _)| *number);
        let (mut commands, mut last) = (Vec::with_capacity(numbered.len() + 1), 0);
        for (number, mut command) in numbered {
            if std::mem::replace(&mut last, number) + 1 != number {
                commands.push(Command::Progress(ProgressCommand::SkipTo(number - 1)));
            }
            command.sends_mut().iter_mut().for_each(unshare);
            commands.push(command);
        }
        commands.push(Command::Progress(ProgressCommand::SkipTo(self.last_number)));
        (self.is_suspended, self.sent_until, self.untold_weight) = (false, self.last_number, 0);
        self.add_progress_commands(&mut commands, 1);
        commands
    }
}
