//! XA. A connection hands its work to the core at each end, so that any connection can take the later steps.

use lanemq_core::{BranchError, BranchReply, BranchRequest, BranchWork, Command, LinkId, Name, Seq, Time};
use lanemq_runtime::Turn;

use super::{OpenWire, Pending};
use crate::codec::ids::{TransactionId, write_xid};
use crate::codec::requests::{ReplyTo, TransactionStep};
use crate::codec::{Writer, kind};
use crate::error::Checked;

const XA_OK: i32 = 0;
const XA_READ_ONLY: i32 = 3;

impl OpenWire {
    /// The work stays open here until each session that has joined has ended it.
    pub(super) fn join_branch(&mut self, id: TransactionId) {
        *self.joined_sessions.entry(id).or_default() += 1;
    }

    pub(super) fn recover(&mut self, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        self.ask_about_branch(BranchRequest::Recover, reply_to, turn)
    }

    pub(super) fn step_branch(
        &mut self,
        id: Name,
        step: TransactionStep,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        let key = TransactionId::Xa(id.clone());
        let others = self.joined_sessions.remove(&key).unwrap_or(0);
        if step == TransactionStep::End && others > 0 {
            if others > 1 {
                self.joined_sessions.insert(key, others - 1);
            }
            return self.succeed(reply_to, turn);
        }
        let was_open = self.transactions.is_open(&key);
        // A transaction manager should have ended the work, but what is left here must not be missed.
        if let Some(work) = self.take_work(&key, turn.now) {
            let reply_to = reply_to.filter(|_| step == TransactionStep::End);
            self.ask_about_branch(BranchRequest::AddWork(id.clone(), work), reply_to, turn)?;
        }
        let request = match step {
            TransactionStep::Prepare => BranchRequest::Prepare(id),
            TransactionStep::CommitInOnePhase => BranchRequest::Commit { id, is_one_phase: true },
            TransactionStep::CommitPrepared => BranchRequest::Commit { id, is_one_phase: false },
            TransactionStep::Rollback => BranchRequest::Rollback(id),
            TransactionStep::Forget => BranchRequest::Forget(id),
            _ if was_open => return Ok(()),
            _ => return Err(BranchError::Unknown.into()),
        };
        self.ask_about_branch(request, reply_to, turn)
    }

    fn take_work(&mut self, key: &TransactionId, now: Time) -> Option<BranchWork> {
        let mut open = self.transactions.take(key).ok()?;
        let (transaction, failure) = match self.work_for_core(&mut open) {
            Ok(transaction) => (*transaction, None),
            // The sends still tell the core whether this is a replay.
            Err(cause) => (lanemq_core::Transaction { sends: open.sends, ..Default::default() }, Some(cause.into())),
        };
        // From here on the core knows which branch has a message.
        self.undo(&open.acks);
        let mut links: Vec<_> = open.acks.iter().map(|(link, _)| *link).collect();
        links.dedup();
        let deadline = open.deadline.or(self.context.limits.transaction_timeout.map(|timeout| now + timeout.into()));
        let may_be_replayed = self.is_fault_tolerant;
        Some(BranchWork { transaction, links, failure, deadline: deadline.unwrap_or(Time::NEVER), may_be_replayed })
    }

    fn ask_about_branch(&mut self, request: BranchRequest, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        self.ask(Command::Branch(Box::new(request)), Pending::Response(reply_to), turn);
        Ok(())
    }

    pub(super) fn answer_branch(&mut self, result: Result<BranchReply, BranchError>, turn: &mut Turn) {
        let Some(Pending::Response(reply_to)) = self.requests.pop_front() else { return };
        match (result, reply_to) {
            (Err(error), _) => self.respond(reply_to, Err(error.into()), turn),
            (Ok(BranchReply::Prepared), Some(number)) => self.write_vote(number, XA_OK, turn),
            (Ok(BranchReply::ReadOnly), Some(number)) => self.write_vote(number, XA_READ_ONLY, turn),
            (Ok(BranchReply::InDoubt(ids)), Some(number)) => self.write_xids(number, &ids, turn),
            (Ok(_), _) => self.respond(reply_to, Ok(()), turn),
        }
    }

    fn write_vote(&self, number: i32, vote: i32, turn: &mut Turn) {
        Writer::command(&mut turn.output, self.encoding, kind::INTEGER_RESPONSE, |fields| {
            fields.int(number).int(vote);
        });
    }

    fn write_xids(&self, number: i32, ids: &[Name], turn: &mut Turn) {
        let flag_bytes = (2 + 3 * ids.len()).div_ceil(8) as u16;
        Writer::frame_with_flags(&mut turn.output, self.encoding, kind::DATA_ARRAY_RESPONSE, flag_bytes, |fields| {
            fields.no_response().int(number).bool(true).raw(&(ids.len() as u16).to_be_bytes());
            for id in ids {
                write_xid(fields, id);
                fields.put_flags();
            }
        });
    }

    pub(super) fn consumed(&mut self, link: LinkId, seqs: &[Seq]) {
        let Some(consumer) = self.consumers.with_link(link) else { return };
        for seq in seqs {
            if let Some(position) = consumer.position_of(seq.0 as i64) {
                consumer.remove(position);
            }
        }
    }
}
