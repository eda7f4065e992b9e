//! Carries out management requests, each by calling the core's own methods.

use crate::admin::{AdminReply as Reply, AdminRequest as Request, ReplayMessages, SettleTags};
use crate::{AdminError, Core, ReadContent};

impl Core {
    /// Does a bounded amount of work, so that traffic flows between requests. A trace keeps `read_content`,
    /// which is code and so cannot be part of a request.
    pub fn admin(&mut self, request: Request, read_content: ReadContent) -> Result<Reply, AdminError> {
        Ok(match request {
            Request::Ping(_) => Reply::Ping(()),
            Request::GetStats(_) => Reply::GetStats(Box::new(self.stats())),
            Request::GetLastSeq(_) => Reply::GetLastSeq(self.last_seq()),
            Request::Reconfigure(args) => {
                self.reconfigure(args.rules, args.access, &args.logged_out);
                Reply::Reconfigure(())
            }

            Request::ListQueues(args) => Reply::ListQueues(self.queues(&args.page)),
            Request::GetQueue(args) => Reply::GetQueue(Box::new(self.queue(&args.queue)?)),
            Request::CountLanes(mut args) => {
                self.count_lanes(&mut args.view);
                Reply::CountLanes(args.view)
            }
            Request::ListLargestBacklogs(args) => {
                Reply::ListLargestBacklogs(self.largest_backlogs(args.from, args.count))
            }
            Request::ListConsumers(args) => Reply::ListConsumers(self.consumers(&args.queue, &args.page)?),
            Request::GetDeclaration(args) => Reply::GetDeclaration(self.declaration(&args.queue)?),
            Request::DeclareQueue(args) => Reply::DeclareQueue(self.declare(&args.queue, &args.json)?),
            Request::SetPaused(args) => Reply::SetPaused(self.set_paused(&args.queue, args.is_paused)?),
            Request::ContinueSweep(mut args) => {
                let is_done = self.sweep(&mut args.sweep)?;
                Reply::ContinueSweep((args.sweep, is_done))
            }

            Request::ListGroups(args) => {
                Reply::ListGroups(self.groups(&args.queue, &args.page, args.waiting_for, args.order)?)
            }
            Request::GetGroup(args) => Reply::GetGroup(Box::new(self.group(&args.queue, &args.group)?)),
            Request::ParkGroup(args) => Reply::ParkGroup(self.park(&args.queue, &args.group)?),
            Request::ResumeGroup(args) => Reply::ResumeGroup(self.resume(&args.queue, &args.group)?),
            Request::ReplayGroup(args) => Reply::ReplayGroup(self.replay(&args.queue, &args.group)?),
            Request::MoveGroup(args) => {
                Reply::MoveGroup(self.move_group(&args.queue, &args.group, args.to.as_deref())?)
            }

            Request::ListMessages(args) => {
                Reply::ListMessages(self.messages(&args.queue, args.group.as_deref(), &args.page)?)
            }
            Request::GetMessage(args) => Reply::GetMessage(Box::new(self.message(&args.queue, &args.id)?)),
            Request::ReplayMessages(args) => Reply::ReplayMessages(replay_messages(self, args)),
            Request::ListRetained(args) => Reply::ListRetained(self.retained(&args.page)?),
            Request::DeleteRetained(args) => Reply::DeleteRetained(self.delete_retained(&args.topic)?),

            Request::ListConnections(args) => Reply::ListConnections(self.connections(&args.page)?),
            Request::EndConnection(args) => Reply::EndConnection(self.end_connection(args.id)?),
            Request::ListSessions(args) => Reply::ListSessions(self.sessions(&args.page)?),
            Request::DeleteSession(args) => Reply::DeleteSession(self.delete_session(&args.client)?),
            Request::ListSubscriptions(args) => Reply::ListSubscriptions(self.subscriptions(&args.page)?),

            Request::StartTrace(args) => Reply::StartTrace(self.start_trace(args.filter, read_content)?),
            Request::ReadTrace(args) => Reply::ReadTrace(self.read_trace(args.id, &args.page)?),
            Request::EndTrace(args) => Reply::EndTrace(self.end_trace(args.id)?),

            Request::SettleTags(args) => Reply::SettleTags(settle_tags(self, args)),
            Request::PublishInternal(args) => {
                for envelope in args.envelopes {
                    self.publish_internal(envelope);
                }
                Reply::PublishInternal(())
            }
            Request::NoteRemoteSession(args) => Reply::NoteRemoteSession(self.note_remote_session(args.client)),
            Request::AllowResend(args) => {
                self.allow_resend(&args.dead_letter);
                Reply::AllowResend(())
            }
        })
    }
}

fn replay_messages(core: &mut Core, request: ReplayMessages) -> Vec<Result<usize, AdminError>> {
    let mut results = Vec::new();
    for message in request.messages {
        results.push(match message.source {
            Some(source) => core.replay_message(&request.queue, &message.id, &source),
            None => Err(AdminError::Conflict("this message is no dead letter")),
        });
    }
    results
}

fn settle_tags(core: &mut Core, request: SettleTags) -> Vec<bool> {
    let mut results = Vec::new();
    for tag in request.tags {
        let is_unsettled = core.is_unsettled(tag);
        if is_unsettled {
            if let Some(remark) = &request.remark {
                core.remark(tag, remark.clone());
            }
            core.settle(tag, request.outcome);
        }
        results.push(is_unsettled);
    }
    results
}
