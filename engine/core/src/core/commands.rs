//! From each command of a client to the part that carries it out.

use super::Core;
use crate::model::{ClientId, Command, DropCause, Event};

/// So many commands are prefetched together.
const PREFETCH_STEP: usize = 16;

impl Core {
    /// Changes nothing, but makes the commands that come next cheaper. It is called before each of them.
    #[inline]
    pub fn prefetch(&self, upcoming: &[Command]) {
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

    pub fn handle(&mut self, client: ClientId, command: Command) {
        let sender = &self.clients[client];
        if sender.is_evicted()
            || (sender.has_finished()
                && matches!(command, Command::Publish(..) | Command::Commit(..) | Command::Branch(_)))
        {
            return;
        }
        self.cx.slice.spend(1);
        match command {
            Command::Publish(link, publish) => self.publisher().publish(client, link, publish),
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
                    Event::Committed(link, core.publisher().commit_transaction(client, link, *transaction))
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
        let after = self.cx.journal.commit_point_since(start);
        self.clients.reply(&mut self.cx, client, after, answer);
    }
}
