//! The one task that owns the core.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use lanemq_core::{Batch, ClientId, Command, Core, Ending, Span, Time, Urgency, prefetch};
use tokio::time::{Instant, Sleep};

use crate::backlogs::Backlogs;
use crate::cold_reads::ColdReads;
use crate::history::{History, SAMPLE_INTERVAL, Sample};
use crate::inbox::{ClientSetting, Input};
use crate::mailbox::Mailbox;
use crate::notices;
use crate::scheduler::{Scheduler, yield_to_sockets};
use crate::{ShardHandle, Stopped, StoreError};

/// Past this the core takes no input until the disk has caught up.
const MAX_UNCOMMITTED: u64 = 16 << 20;
/// In one turn the normal queue gets this many of the core's steps, and so do the busy clients. Each takes a few
/// milliseconds.
const STEPS_PER_TURN: u64 = 8192;
/// A client whose input takes more than this is busy.
const STEPS_PER_INPUT: u64 = 4096;
/// So is one that adds more than this to a large batch, or while the store is behind.
const BYTES_PER_INPUT: u64 = 16 << 10;
/// Only one client that is lost with more deliveries than this is ended in each turn.
const MANY_UNSETTLED: usize = 1024;
/// After this much work, the sockets are looked at before the core goes on.
const MAX_WORK_BETWEEN_READS: Duration = Duration::from_millis(1);
/// Records that nobody waits for are held back this long, so that they can share a flush.
const LAZY_DELAY: Span = Span(20);
/// A cluster's leader may have this many batches in flight. One disk gains nothing from a second.
const MAX_COMMITS_IN_CLUSTER: usize = 4;
/// Each costs every node a flush, so a small batch follows one that is in flight only after this.
const MIN_COMMIT_INTERVAL: Span = Span(5);
/// When the broker stops, clients get this long to leave, counted from their last answers.
const STOP_TIMEOUT: Span = Span::seconds(3);

/// Up to so many clients of a turn are prefetched together, so that the waits for their memory overlap.
pub(crate) const MAX_PREFETCHED: usize = 256;

type Commit = Box<dyn Fn(&ShardHandle, Batch) + Send>;

pub(crate) struct CoreTask {
    shard: ShardHandle,
    core: Core,
    commit: Commit,
    reads: ColdReads,
    backlogs: Backlogs,
    mailboxes: HashMap<ClientId, Arc<Mailbox>>,
    scheduler: Scheduler,
    is_disk_low: bool,
    is_store_behind: bool,
    commits: usize,
    max_commits: usize,
    next_commit_at: Time,
    lazy_until: Option<Time>,
    stopping: Option<Stopped>,
    /// These clients end with the core, which stops once they have left.
    finishing: HashSet<ClientId>,
    stop_by: Option<Time>,
    sleeps_until: Time,
    next_sample_at: Time,
}

impl CoreTask {
    pub fn new(shard: ShardHandle, core: Core, reads: ColdReads, backlogs: Backlogs, commit: Commit) -> Self {
        // A new core counts from zero.
        *shard.namespace().history.lock() = History::default();
        Self {
            max_commits: if shard.context().epoch.is_some() { MAX_COMMITS_IN_CLUSTER } else { 1 },
            shard,
            core,
            commit,
            reads,
            mailboxes: HashMap::new(),
            backlogs,
            scheduler: Scheduler::default(),
            is_disk_low: false,
            is_store_behind: false,
            commits: 0,
            next_commit_at: Time::ZERO,
            lazy_until: None,
            stopping: None,
            finishing: HashSet::new(),
            stop_by: None,
            sleeps_until: Time::NEVER,
            next_sample_at: Time::ZERO,
        }
    }

    pub async fn run(mut self) -> Result<(), StoreError> {
        let mut sleep = pin!(tokio::time::sleep(SAMPLE_INTERVAL.into()));
        let mut worked = Duration::ZERO;
        let result = poll_fn(|context| {
            let (started, result) = (std::time::Instant::now(), self.poll(context, sleep.as_mut()));
            let took = started.elapsed();
            self.shard.count_core_busy(took);
            worked += took;
            if worked >= MAX_WORK_BETWEEN_READS {
                // Otherwise the core and one fast client can wake each other some thirty times before tokio looks.
                worked = Duration::ZERO;
                self.shard.inbox().lock().waker = None;
                yield_to_sockets(context);
            }
            result
        })
        .await;
        let (has_stepped_down, stopped) = self.shard.update_inbox(|inbox| {
            self.scheduler.extend(inbox.inputs.drain(..));
            let has_stepped_down = inbox.stopped.is_some();
            let stopped = inbox.stopped.or(self.stopping).unwrap_or(Stopped::Shutdown);
            inbox.stopped = Some(stopped);
            (has_stepped_down, stopped)
        });
        for input in self.scheduler.drain_normal() {
            if let Input::Connect(mailbox, _) = input {
                mailbox.stop(stopped);
            }
        }
        for mailbox in self.mailboxes.values() {
            mailbox.stop(stopped);
        }
        if result.is_ok() && !has_stepped_down {
            if stopped == Stopped::Shutdown {
                for &id in self.mailboxes.keys() {
                    self.core.disconnect(id, Ending::Seen);
                }
                self.core.stop();
            } else {
                self.core.hand_over(self.shard.namespace().resumables.stopping_node());
            }
            (self.commit)(&self.shard, self.core.take_batch());
        }
        let Self { core, reads, backlogs, .. } = self;
        // Freeing a large backlog takes long enough to miss heartbeats.
        let closing = tokio::task::spawn_blocking(move || {
            reads.finish();
            backlogs.finish();
            drop(core);
        });
        closing.await.map_err(std::io::Error::other)?;
        result
    }

    fn poll(&mut self, context: &mut Context, mut sleep: Pin<&mut Sleep>) -> Poll<Result<(), StoreError>> {
        let now = self.shard.now();
        self.core.set_wall_offset(self.shard.clock().wall_offset());
        self.core.advance(now);
        if !self.drain_inbox(context)? {
            return Poll::Ready(Ok(()));
        }
        if self.core.is_serving() {
            self.scheduler.release_held();
        }
        if self.may_take_input() {
            self.scheduler.begin_turn();
            self.prefetch_input();
        }
        self.serve(Self::may_take_input, Scheduler::next_normal);
        self.serve(Self::may_serve_busy_clients, Scheduler::next_busy);
        self.core.dispatch();
        self.distribute_output();
        let commit_at = self.commit_if_due(now);
        if self.stopping.is_some() && (self.commits > 0 || self.stop_by.is_none()) {
            self.stop_by = Some(now + STOP_TIMEOUT);
        }
        if self.stop_by.is_some_and(|deadline| self.finishing.is_empty() || now >= deadline) {
            return Poll::Ready(Ok(()));
        }

        // Waking for this also notices a step of the wall clock.
        if now >= self.next_sample_at {
            self.take_sample(now);
        }

        // Setting a timer costs more than waking early, so a later deadline leaves it as it is.
        let deadlines = [self.core.next_deadline(), commit_at, self.stop_by];
        let deadline = deadlines.into_iter().flatten().fold(self.next_sample_at, Time::min);
        let has_input = ((self.scheduler.has_normal() || self.scheduler.has_losses()) && self.may_take_input())
            || (self.scheduler.has_busy() && self.may_serve_busy_clients());
        if has_input || deadline <= now {
            yield_to_sockets(context);
        } else if deadline < self.sleeps_until || sleep.is_elapsed() {
            self.sleeps_until = deadline;
            sleep.as_mut().reset(Instant::now() + (deadline - now).into());
            if sleep.poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    #[cold]
    fn take_sample(&mut self, now: Time) {
        let (published, delivered, messages) = self.core.totals();
        let at_ms = self.core.wall_offset().unix_milliseconds(now);
        self.shard.namespace().history.lock().add(Sample { at_ms, published, delivered, messages });
        self.next_sample_at = now + SAMPLE_INTERVAL;
    }

    /// Returns false if the leader has stepped down.
    fn drain_inbox(&mut self, context: &Context) -> Result<bool, StoreError> {
        let mut inbox = self.shard.inbox().lock();
        if let Some(error) = inbox.failure.take() {
            return Err(error);
        }
        inbox.waker = Some(context.waker().clone());
        self.scheduler.extend(inbox.inputs.drain(..));
        let committed = std::mem::take(&mut inbox.committed);
        let is_running = inbox.stopped.is_none();
        self.is_store_behind = inbox.is_store_behind;
        drop(inbox);
        self.core.set_store_behind(self.is_store_behind);
        let was_disk_low = self.is_disk_low;
        self.is_disk_low = self.shard.is_disk_low();
        self.core.set_disk_low(self.is_disk_low);
        if self.is_disk_low && !was_disk_low {
            tokio::spawn(notices::log_largest_backlogs(self.shard.clone()));
        }
        for _ in 0..committed {
            self.commits -= 1;
            self.core.committed();
        }
        Ok(is_running)
    }

    fn may_take_input(&self) -> bool {
        self.core.uncommitted_bytes() < MAX_UNCOMMITTED && !self.backlogs.is_far_behind()
    }

    fn may_serve_busy_clients(&self) -> bool {
        self.core.can_serve_busy_clients()
            && self.core.uncommitted_bytes() < MAX_UNCOMMITTED / 2
            && !self.backlogs.is_behind()
    }

    fn prefetch_input(&self) {
        let inputs = self.scheduler.peek_normal().take(MAX_PREFETCHED);
        if inputs.len() > 1 {
            self.core.prefetch_outcomes(inputs.map(Input::commands));
        }
    }

    fn serve(&mut self, may_continue: fn(&Self) -> bool, next: fn(&mut Scheduler) -> Option<Input>) {
        let (mut until, mut has_had_loss) = (self.core.steps() + STEPS_PER_TURN, false);
        while self.core.steps() < until
            && may_continue(self)
            && let Some(input) = next(&mut self.scheduler)
        {
            if !self.is_costly_loss(&input) {
                self.handle(input);
            } else if let Some(input) = self.scheduler.admit_loss(input) {
                // One that has waited goes first in its turn, and must not use up the others' steps.
                let before = self.core.steps();
                self.handle(input);
                if !std::mem::replace(&mut has_had_loss, true) {
                    until += self.core.steps() - before;
                }
            }
        }
    }

    /// Small commands can cost much: one that rejects a message copies it, and a publish may go to thousands.
    fn handle_commands(&mut self, mailbox: Arc<Mailbox>, mut commands: std::vec::IntoIter<Command>, bytes: usize) {
        let Some(id) = mailbox.dequeue(bytes) else { return };
        let (until, bytes_before) = (self.core.steps() + STEPS_PER_INPUT, self.core.uncommitted_bytes());
        while commands.len() > 0 {
            self.core.handle_next(id, &mut commands);
            if self.core.steps() >= until || self.core.uncommitted_bytes() >= MAX_UNCOMMITTED {
                let rest = (commands.len() > 0).then(|| Input::Commands(mailbox.clone(), commands, 0));
                return self.scheduler.make_busy(mailbox, rest);
            }
        }
        let is_crowded = self.core.is_batch_large() || self.is_store_behind;
        if is_crowded && self.core.uncommitted_bytes() > bytes_before + BYTES_PER_INPUT {
            self.scheduler.make_busy(mailbox, None);
        }
    }

    /// A new leader first lets the last one's clients resume.
    fn must_wait(&self, input: &Input) -> bool {
        match input {
            Input::Commands(..) | Input::Admin(..) => true,
            Input::Disconnect(mailbox, _) => mailbox.dequeue(0).is_some_and(|id| !self.core.stands_for_node(id)),
            _ => false,
        }
    }

    /// Until the core serves, a loss is held with its client's other input, which it must not overtake.
    fn is_costly_loss(&self, input: &Input) -> bool {
        let holds_much = |id| self.core.unsettled_count(id) > MANY_UNSETTLED;
        input.is_loss()
            && self.core.is_serving()
            && input.mailbox().and_then(|mailbox| mailbox.dequeue(0)).is_some_and(holds_much)
    }

    fn disconnect(&mut self, mailbox: &Mailbox, ending: Ending) {
        let Some(id) = mailbox.dequeue(0) else { return };
        self.mailboxes.remove(&id);
        self.finishing.remove(&id);
        // Clients come back to the next leader, so a handover sends no will and fails no attempt.
        if self.stopping != Some(Stopped::NoLeader) {
            self.core.disconnect(id, ending);
        }
    }

    fn handle(&mut self, input: Input) {
        match input {
            input if !self.core.is_serving() && self.must_wait(&input) => self.scheduler.hold(input),
            Input::Connect(mailbox, _) if let Some(stopped) = self.stopping => mailbox.stop(stopped),
            Input::Connect(mailbox, read_ahead) => {
                let id = self.core.connect(read_ahead);
                mailbox.assign(id);
                self.mailboxes.insert(id, mailbox);
            }
            Input::Commands(mailbox, commands, bytes) => self.handle_commands(mailbox, commands, bytes),
            Input::Configure(mailbox, setting) => {
                if let Some(id) = mailbox.dequeue(0) {
                    self.configure(id, *setting);
                }
            }
            Input::Disconnect(mailbox, ending) => self.disconnect(&mailbox, ending),
            Input::Admin(request, reply_to) => {
                let reply = self.core.admin(*request, self.shard.context().read_content);
                // The request counts even if its sender has stopped waiting.
                let _ = reply_to.send(reply);
            }
            Input::Envelopes(request, envelopes) => self.core.envelopes_read(request, envelopes),
            Input::Backlog(read, placements) => self.core.supply_backlog(read, placements),
            Input::Read(read) => self.reads.read(read),
            Input::PeekBacklog(peek) => self.backlogs.peek(peek),
            Input::AllowAnswer(mailbox, temporary) => {
                let is_connected = |id: &ClientId| self.mailboxes.get(id).is_some_and(|own| Arc::ptr_eq(own, &mailbox));
                if let Some(id) = mailbox.dequeue(0).filter(is_connected) {
                    self.core.allow_answer(id, &temporary);
                }
            }
            // Only a node without the core asks for these.
            Input::LogIn(..) => {}
            Input::Resume => {
                for mailbox in self.mailboxes.values() {
                    mailbox.note_fresh_lease();
                }
            }
            Input::Stop(why) => self.begin_stopping(why),
        }
    }

    fn begin_stopping(&mut self, why: Stopped) {
        let why = *self.stopping.get_or_insert(why);
        if !self.core.is_serving() {
            return;
        }
        let stopping_node = self.shard.namespace().resumables.stopping_node();
        for (&id, mailbox) in &self.mailboxes {
            match self.core.resuming_node_of(id) {
                None => mailbox.stop_once_answered(why),
                node if node == stopping_node => mailbox.stop_once_answered(Stopped::Shutdown),
                Some(_) => continue,
            }
            self.finishing.insert(id);
        }
    }

    fn configure(&mut self, id: ClientId, setting: ClientSetting) {
        match setting {
            ClientSetting::Connection { protocol, address } => self.core.set_connection_info(id, protocol, address),
            ClientSetting::Label(label) => self.core.label(id, label),
            ClientSetting::Trusted(label) => self.core.trust(id, label),
            ClientSetting::AlwaysBlockWhenFull => self.core.always_block_when_full(id),
            ClientSetting::Node(request) => self.core.handle_for_node(id, request),
        }
    }

    fn distribute_output(&mut self) {
        // A delivery must be known before the reader reports its envelope.
        self.shard.observe(self.core.poll_observations());
        let receivers = self.core.clients_with_events().take(MAX_PREFETCHED);
        receivers.filter_map(|id| self.mailboxes.get(&id)).for_each(|mailbox| prefetch(&**mailbox));
        while let Some((id, events)) = self.core.poll_events() {
            if let Some(mailbox) = self.mailboxes.get(&id)
                && let Some(events) = mailbox.deliver_unless_cold(events)
            {
                self.reads.complete(mailbox.clone(), events);
            }
        }
        while let Some(request) = self.core.poll_envelope_request() {
            self.reads.read_envelopes(request);
        }
        if let Some(work) = self.core.poll_backlog_work() {
            self.backlogs.send(work);
        }
        for notice in self.core.poll_notices() {
            notices::log(notice);
        }
    }

    /// Whatever gathers during a flush shares the next. Returns when to look again.
    fn commit_if_due(&mut self, now: Time) -> Option<Time> {
        let urgency = self.core.pending_records().filter(|_| self.commits < self.max_commits)?;
        let mut due_at = match urgency {
            Urgency::Awaited => now,
            Urgency::Lazy => *self.lazy_until.get_or_insert(now + LAZY_DELAY),
        };
        if self.commits > 0 && !self.core.is_batch_large() {
            due_at = due_at.max(self.next_commit_at);
        }
        if due_at > now {
            return Some(due_at);
        }
        self.commits += 1;
        self.next_commit_at = now + MIN_COMMIT_INTERVAL;
        self.lazy_until = None;
        (self.commit)(&self.shard, self.core.take_batch());
        None
    }
}
