//! From each command of a client to the part that carries it out.

use std::vec::IntoIter;

use super::Core;
use crate::context::CommitPoint;
use crate::model::{ClientId, Command, DropCause, Event, Outcome, ProgressCommand};
use crate::publish::{Publisher, begins_run};

/// So many commands are prefetched together.
const PREFETCH_STEP: usize = 16;

impl Core {
    /// Handles the first of a client's commands, or a run of them where that is cheaper.
    #[inline]
    pub fn handle_next(&mut self, client: ClientId, commands: &mut IntoIter<Command>) {
        let is_done = match commands.as_slice() {
            upcoming @ [Command::Publish(..), ..] => begins_run(upcoming) && self.publish_run(client, commands),
            [Command::Settle(..), Command::Settle(..), ..] => self.accept_run(client, commands),
            _ => false,
        };
        if !is_done && let Some(command) = commands.next() {
            self.prefetch(commands.as_slice());
            self.handle(client, command);
        }
    }

    fn publish_run(&mut self, client: ClientId, commands: &mut IntoIter<Command>) -> bool {
        let sender = &self.clients[client];
        if sender.is_evicted() || sender.has_finished() || sender.is_replay(sender.command_number() + 1) {
            return false;
        }
        let is_recorded_anyway =
            matches!(commands.as_slice(), [Command::Publish(_, first), ..] if first.is_durable_without_answer());
        let records = self.cx.journal.open_records();
        let count = self.publisher().publish_run(client, commands);
        if count > 0
            && self.clients.count_commands(client, count)
            && (is_recorded_anyway || self.cx.journal.open_records() > records)
        {
            self.clients.record_progress(&mut self.cx, client);
        }
        count > 0
    }

    #[inline]
    fn accept_run(&mut self, client: ClientId, commands: &mut IntoIter<Command>) -> bool {
        if self.clients[client].is_evicted() || self.publish.failed_channels.has_any_of(client) {
            return false;
        }
        let count = self.queues.accept_run(&mut self.cx, commands.as_slice());
        if count > 0 {
            self.clients.count_commands(client, count);
            commands.nth(count - 1);
        }
        count > 0
    }

    /// Changes nothing, but makes the commands of these clients cheaper if they begin with outcomes.
    pub fn prefetch_outcomes<'a>(&self, commands: impl Iterator<Item = &'a [Command]> + Clone) {
        let tags = commands.filter_map(|own| if let [Command::Settle(tag, _), ..] = own { Some(*tag) } else { None });
        self.queues.prefetch_outcomes(&self.clients, tags);
    }

    /// Changes nothing, but makes the commands that come next cheaper.
    #[inline]
    fn prefetch(&self, upcoming: &[Command]) {
        if !upcoming.len().is_multiple_of(PREFETCH_STEP) {
            return;
        }
        let mut steps = upcoming.chunks(PREFETCH_STEP);
        let (near, far) = (steps.next().unwrap_or_default(), steps.next().unwrap_or_default());
        for command in far {
            match command {
                Command::Publish(_, publish) => publish.envelope.prefetch(),
                Command::Settle(tag, _) => self.queues.prefetch_unsettled(*tag),
                _ => {}
            }
        }
        for command in near {
            if let Command::Settle(tag, _) = command {
                self.queues.prefetch_removal(*tag);
            }
        }
    }

    #[inline]
    pub fn handle(&mut self, client: ClientId, command: Command) {
        if self.cx.is_leader { self.handle_as_leader(client, command) } else { self.carry_out(client, command) }
    }

    /// A client's progress goes into each batch that has an effect which must not happen twice.
    fn handle_as_leader(&mut self, client: ClientId, mut command: Command) {
        if matches!(command, Command::Progress(_)) || !self.clients.count_commands(client, 1) {
            return self.carry_out(client, command);
        }
        self.queues.renew_tags(client, &mut command);
        let (may_repeat, is_recorded_anyway) = match &command {
            Command::Settle(_, Outcome::Accepted) | Command::FinishOutbound(_) => (true, false),
            Command::Publish(_, publish) => (false, publish.is_durable_without_answer()),
            _ => (false, false),
        };
        let records = self.cx.journal.open_records();
        self.carry_out(client, command);
        if is_recorded_anyway || (!may_repeat && self.cx.journal.open_records() > records) {
            self.clients.record_progress(&mut self.cx, client);
        }
    }

    #[inline]
    fn publisher_for(&mut self, client: ClientId) -> Publisher<'_> {
        let client = &self.clients[client];
        Publisher { is_replay: client.is_replay(client.command_number()), ..self.publisher() }
    }

    fn carry_out(&mut self, client: ClientId, command: Command) {
        let sender = &self.clients[client];
        if (sender.is_evicted() && !matches!(command, Command::Leave(_)))
            || (sender.has_finished()
                && matches!(command, Command::Publish(..) | Command::Commit(..) | Command::Branch(_)))
        {
            return;
        }
        self.cx.slice.spend(1);
        match command {
            Command::Publish(link, publish) => self.publisher_for(client).publish(client, link, publish),
            Command::Settle(tag, _) if self.publish.failed_channels.has(client, || self.queues.channel_of(tag)) => {}
            Command::Settle(tag, outcome) => self.queues.settle(&mut self.cx, tag, outcome),
            Command::Remark(tag, remark) => self.queues.remark(&mut self.cx, tag, remark),
            Command::Enlist(tag) => self.queues.enlist(&mut self.cx, tag),
            Command::Rollback(tags) => self.queues.roll_back(&mut self.cx, &tags),
            Command::Credit { link, limit, drain } => self.queues.set_credit_of_link(sender, link, limit, drain),
            Command::Grant { byte_credit, window } => {
                self.clients.grant(client, byte_credit, window);
                self.queues.wake_unblocked(&mut self.clients, client);
            }
            Command::PoolCredit { pool, limit } => {
                self.clients.set_pool_credit(client, pool, limit);
                self.queues.wake_unblocked(&mut self.clients, client);
            }
            Command::ReportBlocking => self.clients.report_blocking(client),
            Command::CountDrop => self.cx.count_drop(DropCause::TooLarge, &"it is larger than its subscriber takes"),
            Command::LogIn(login) => self.session_manager().log_in(client, *login),
            Command::Heard => self.session_manager().note_heard(client),
            Command::Depart(departure) => self.clients.note_departure(client, departure),
            Command::Detach(link, ending) => self.session_manager().detach(client, link, ending),
            Command::FinishOutbound(packet) => self.session_manager().finish_outbound(client, packet),
            Command::CloseSession { expiry, send_will } => {
                self.session_manager().close_session(client, expiry, send_will)
            }

            Command::Progress(ProgressCommand::SkipTo(number)) => self.clients.skip_to(client, number),
            Command::Progress(ProgressCommand::Received(count)) => self.clients.forget_replies(client, count),
            Command::Progress(ProgressCommand::Checkpoint) => {
                let checkpoint = self.failover().checkpoint_of(client);
                self.clients.send_when_safe(&self.cx, client, checkpoint);
            }

            Command::Leave(ending) => self.answer(client, |core| {
                core.session_manager().leave(client, ending);
                core.cx.journal.request_commit();
                Event::Left
            }),
            Command::Sync(link) => self.answer(client, |core| {
                core.cx.journal.request_commit();
                Event::Synced(link)
            }),
            Command::Finish => self.answer(client, |core| {
                // Publishes that wait are dropped unanswered, so that none is taken after the last answer.
                core.publish.waiting.abandon_all(&mut core.cx, client);
                core.clients.finish(client);
                core.cx.journal.request_commit();
                Event::Finished
            }),
            Command::Commit(link, transaction) => {
                self.answer(client, |core| {
                    Event::Committed(link, core.publisher_for(client).commit_transaction(client, link, *transaction))
                });
            }
            Command::Branch(request) => {
                self.answer(client, |core| Event::Branch(Box::new(core.publisher().handle_branch(client, *request))));
            }
            Command::Topology(request) => {
                self.answer(client, |core| {
                    Event::Topology(Box::new(core.session_manager().handle_topology(client, *request)))
                });
            }
            Command::Claim { container, sole } => {
                self.answer(client, |core| {
                    Event::Claimed(core.session_manager().claim_container(client, container, sole))
                });
            }
            Command::ClaimForConnection(names) => {
                self.answer(client, |core| Event::Claimed(core.session_manager().claim_for_connection(client, *names)));
            }
            Command::ReleaseClaim => self.clients.release_container(client),
            Command::Attach(link, attach) => {
                self.answer(client, |core| Event::Attached(link, core.session_manager().attach(client, link, *attach)));
            }
            Command::Check(link, address) => {
                self.answer(client, |core| Event::Checked(link, core.session_manager().check_target(client, &address)));
            }
            Command::CreateTemporary { link, topic, name } => {
                self.answer(client, |core| {
                    Event::Created(link, core.session_manager().create_temporary(client, link, topic, name))
                });
            }
            Command::FindSubscription(link, name) => {
                self.answer(client, |core| Event::Found(link, core.session_manager().find_subscription(client, *name)));
            }
            Command::DeleteSubscription(link, name) => {
                self.answer(client, |core| {
                    Event::Deleted(link, core.session_manager().delete_subscription(client, *name))
                });
            }
            Command::OpenSession(open) => {
                self.answer(client, |core| Event::SessionOpened(core.session_manager().open_session(client, *open)));
            }
            Command::Subscribe { filter, options, retained_if_new, retained_if_known } => self.answer(client, |core| {
                Event::Subscribed(core.session_manager().subscribe(
                    client,
                    filter,
                    *options,
                    retained_if_new,
                    retained_if_known,
                ))
            }),
            Command::Unsubscribe(filter) => {
                self.answer(client, |core| Event::Unsubscribed {
                    existed: core.session_manager().unsubscribe(client, &filter),
                });
            }
            Command::FinishInbound(packet) => self.answer(client, |core| {
                core.session_manager().finish_inbound(client, packet);
                Event::InboundDone(packet)
            }),
            Command::ReceiveOutbound(tag, packet) => self.answer(client, |core| {
                core.session_manager().receive_outbound(client, tag, packet);
                Event::OutboundReceived(packet)
            }),
        }
    }

    /// Does the work of a command, and sends its answer once the records that it depends on are committed.
    fn answer(&mut self, client: ClientId, work: impl FnOnce(&mut Self) -> Event) {
        let start = self.cx.journal.position();
        let answer = work(self);
        let takes_something = matches!(
            answer,
            Event::Claimed(_) | Event::SessionOpened(_) | Event::Attached(..) | Event::Created(..) | Event::Topology(_)
        );
        let released = if takes_something { self.clients.last_end() } else { CommitPoint::NONE };
        let after = self.cx.journal.commit_point_since(start).max(released);
        self.clients.reply(&mut self.cx, client, after, answer);
    }
}
