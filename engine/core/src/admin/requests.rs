//! From each management request to the part that carries it out.

use super::Admin;
use super::accounts::review_of_user;
use crate::context::QueueRef;
use crate::model::requests::{AdminReply as Reply, AdminRequest as Request, ReplayMessages, SettleTags};
use crate::model::view::PageRequest;
use crate::model::{Address, AdminError, Decision, QueueKind, ReadContent, Refusal};

impl Admin<'_> {
    /// A trace keeps `read_content`, which is code and so cannot be part of a request.
    pub fn handle(&mut self, request: Request, read_content: ReadContent) -> Result<Reply, AdminError> {
        let (cx, clients, queues) = (&mut *self.cx, &*self.clients, &mut *self.queues);
        Ok(match request {
            Request::Ping(_) => Reply::Ping(()),
            Request::GetStats(_) => Reply::GetStats(Box::new(self.stats())),
            Request::GetLastSeq(_) => Reply::GetLastSeq(cx.journal.last_seq()),
            Request::Reconfigure(args) => Reply::Reconfigure(Box::new(self.reconfigure(*args.settings))),
            Request::ContinueReview(mut args) => {
                self.continue_review(&mut args.review);
                Reply::ContinueReview(args.review)
            }

            Request::ListAccounts(args) => Reply::ListAccounts(self.view_accounts(args.kind, &args.page)),
            Request::GetAccount(args) => Reply::GetAccount(self.view_account(args.kind, &args.name)?),
            Request::PutAccount(args) => {
                let (review, is_new) = self.put_account(args.kind, &args.name, &args.keys, args.secret)?;
                Reply::PutAccount((Box::new(review), is_new))
            }
            Request::ReviewUser(args) => Reply::ReviewUser(Box::new(review_of_user(args.user))),
            Request::DeleteAccount(args) => Reply::DeleteAccount(Box::new(self.delete_account(args.kind, &args.name)?)),

            Request::ListQueues(args) => Reply::ListQueues(queues.view_queues(&args.page, args.only_dead_letters)),
            Request::GetQueue(args) => Reply::GetQueue(Box::new(queues.view_queue(queues.find_listed(&args.queue)?))),
            Request::CountLanes(mut args) => {
                queues.count_lanes(&mut args.view);
                Reply::CountLanes(args.view)
            }
            Request::ListLargestBacklogs(args) => {
                Reply::ListLargestBacklogs(queues.largest_backlogs(args.from, args.count))
            }
            Request::ListConsumers(args) => Reply::ListConsumers(queues.view_consumers(
                cx,
                clients,
                queues.find_listed(&args.queue)?,
                &args.page,
            )?),
            Request::GetDeclaration(args) => Reply::GetDeclaration(Box::new(self.declaration(&args.queue)?)),
            Request::DeclareQueue(args) => Reply::DeclareQueue(self.declare(&args.queue, &args.json)?),
            Request::SetPaused(args) => {
                queues.set_paused(cx, queues.find_listed(&args.queue)?, args.is_paused);
                Reply::SetPaused(())
            }
            Request::ContinueSweep(mut args) => {
                let is_done = self.continue_sweep(&mut args.sweep)?;
                Reply::ContinueSweep((args.sweep, is_done))
            }

            Request::ListGroups(args) => {
                let queue = queues.find_listed(&args.queue)?;
                Reply::ListGroups(queues.view_groups(cx, clients, queue, &args.page, args.waiting_for, args.order)?)
            }
            Request::GetGroup(args) => {
                Reply::GetGroup(Box::new(queues.view_group(cx, clients, queues.find_lane(&args.queue, &args.group)?)))
            }
            Request::ParkGroup(args) => {
                queues.park(cx, queues.find_lane(&args.queue, &args.group)?);
                Reply::ParkGroup(())
            }
            Request::ResumeGroup(args) => Reply::ResumeGroup(queues.resume(cx, &args.queue, &args.group)?),
            Request::ReplayGroup(args) => Reply::ReplayGroup(queues.replay(cx, &args.queue, &args.group)?),
            Request::MoveGroup(args) => Reply::MoveGroup(queues.move_lane(
                cx,
                queues.find_lane(&args.queue, &args.group)?,
                args.to.as_deref(),
            )?),

            Request::ListMessages(args) => {
                Reply::ListMessages(queues.view_messages(&args.queue, args.group.as_deref(), &args.page)?)
            }
            Request::GetMessage(args) => Reply::GetMessage(Box::new(queues.view_message(&args.queue, &args.id)?)),
            Request::ListDelayed(args) => {
                Reply::ListDelayed(queues.view_delayed(&args.queue, args.group.as_deref(), &args.page)?)
            }
            Request::DeleteMessage(args) => Reply::DeleteMessage(queues.delete_message(cx, &args.queue, &args.id)?),
            Request::MoveMessages(args) => Reply::MoveMessages(queues.move_messages(cx, self.clients, args)?),
            Request::ReplayMessages(args) => Reply::ReplayMessages(self.replay_messages(args)),
            Request::ListRetained(args) => Reply::ListRetained(self.view_retained(&args.page)),
            Request::GetRetained(args) => Reply::GetRetained(self.retained.get(&args.topic).cloned()),
            Request::DeleteRetained(args) => Reply::DeleteRetained(self.delete_retained(&args.topic)?),

            Request::ListConnections(args) => Reply::ListConnections(self.view_connections(&args.page)?),
            Request::EndConnection(args) => Reply::EndConnection(self.end_connection(args.id)?),
            Request::ListSessions(args) => Reply::ListSessions(self.view_sessions(&args.page)?),
            Request::GetSession(args) => {
                let view = self.view_session(self.find_session(&args.client)?, &PageRequest::default());
                Reply::GetSession(Box::new(view.ok_or(AdminError::Missing("session", args.client.into()))?))
            }
            Request::ListSessionMessages(args) => {
                let session = self.find_session(&args.client)?;
                Reply::ListSessionMessages(self.queues.view_session_messages(session, args.after, args.limit))
            }
            Request::DeleteSession(args) => Reply::DeleteSession(self.delete_session(&args.client)?),
            Request::ListSubscriptions(args) => Reply::ListSubscriptions(self.view_subscriptions(&args.page)?),

            Request::ListExchanges(args) => Reply::ListExchanges(self.router.exchanges.view(&args.page)),
            Request::DeclareExchange(args) => {
                Reply::DeclareExchange(self.router.exchanges.declare(cx, args.name.into(), args.terms)?)
            }
            Request::DeleteExchange(args) => {
                let existed = self.router.exchanges.delete(cx, &args.name, false)?;
                Reply::DeleteExchange(existed.then_some(()).ok_or(AdminError::Missing("exchange", args.name.into()))?)
            }
            Request::ListBindings(args) => {
                Reply::ListBindings(self.router.exchanges.view_bindings(queues, &args.page)?)
            }
            Request::AddBinding(args) => {
                Reply::AddBinding(self.session_manager().add_binding(None, args.binding, false)?)
            }
            Request::DeleteBinding(args) => {
                let existed = self.router.exchanges.delete_binding(cx, args.id)?;
                Reply::DeleteBinding(
                    existed.then_some(()).ok_or(AdminError::Missing("binding", args.id.0.to_string().into()))?,
                )
            }

            Request::ListBranches(args) => Reply::ListBranches(self.publish.branches.view(cx, queues, &args.page)),
            Request::DecideBranch(args) => Reply::DecideBranch(self.decide_branch(&args.id, args.decision)?),
            Request::ForgetBranch(args) => Reply::ForgetBranch(self.publish.branches.forget_decision(cx, &args.id)?),

            Request::StartTrace(args) => {
                // The id is not used again after a restart, so an old reader cannot end up in a new trace.
                let id = cx.journal.next_seq().0;
                cx.tracer.start(id, args.filter, read_content, cx.now, &mut cx.timers)?;
                Reply::StartTrace(id)
            }
            Request::ReadTrace(args) => Reply::ReadTrace(cx.tracer.read(args.id, &args.page, cx.now)?),
            Request::EndTrace(args) => Reply::EndTrace(cx.tracer.end(args.id)?),

            Request::SettleTags(args) => Reply::SettleTags(self.settle_tags(args)),
            Request::PublishInternal(args) => {
                for envelope in args.envelopes {
                    self.session_manager().publisher().publish_internal(envelope);
                }
                Reply::PublishInternal(())
            }
            Request::NoteRemoteSession(args) => {
                Reply::NoteRemoteSession(self.publish.bridges.note_remote_session(cx, args.client))
            }
            Request::NoteRemoteFilters(args) => {
                Reply::NoteRemoteFilters(self.publish.bridges.note_remote_filters(cx, &args.client, &args.filters))
            }
            Request::AllowResend(args) => {
                queues.allow_resend(cx, &args.dead_letter);
                Reply::AllowResend(())
            }
        })
    }

    fn replay_messages(&mut self, request: ReplayMessages) -> Vec<Result<usize, AdminError>> {
        let mut results = Vec::new();
        for message in request.messages {
            results.push(match message.source {
                Some(source) => self.queues.replay_message(self.cx, &request.queue, &message.id, &source),
                None => Err(AdminError::Conflict("this message is no dead letter")),
            });
        }
        results
    }

    fn settle_tags(&mut self, request: SettleTags) -> Vec<bool> {
        let mut were_unsettled = Vec::new();
        for tag in request.tags {
            were_unsettled.push(self.queues.source_of(tag).is_some());
            if let Some(remark) = &request.remark {
                self.queues.remark(self.cx, tag, remark.clone());
            }
            self.queues.settle(self.cx, tag, request.outcome);
        }
        were_unsettled
    }

    /// A client redelivers only after its own rollback. So it is ended, and its messages come again.
    fn decide_branch(&mut self, id: &str, decision: Decision) -> Result<(), AdminError> {
        for holder in self.session_manager().publisher().decide_branch(id, decision)? {
            self.session_manager().evict(holder, Refusal::BranchRolledBack);
        }
        Ok(())
    }

    fn delete_retained(&mut self, topic: &str) -> Result<(), AdminError> {
        let address = Address::topic(topic).map_err(Refusal::from)?;
        if self.retained.get(address.name()).is_none() {
            return Err(AdminError::Missing("retained message", topic.into()));
        }
        self.retained.clear(self.cx, address.name());
        Ok(())
    }

    fn end_connection(&mut self, id: u64) -> Result<(), AdminError> {
        let Some(&client) = self.clients.connections().get(&id) else {
            return Err(AdminError::Missing("connection", id.to_string().into()));
        };
        self.session_manager().evict(client, Refusal::Disconnected);
        Ok(())
    }

    fn find_session(&self, client_id: &str) -> Result<QueueRef, AdminError> {
        let session = self.queues.find(&QueueKind::Session(client_id.into()));
        session.ok_or_else(|| AdminError::Missing("session", client_id.into()))
    }

    fn delete_session(&mut self, client_id: &str) -> Result<(), AdminError> {
        let session = self.find_session(client_id)?;
        self.session_manager().evict_and_end_session(session, Refusal::Disconnected);
        Ok(())
    }
}
