//! Hands the Raft requests of other members to openraft.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lanemq_runtime::Transport;
use lanemq_store::IncomingImage;
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest};
use tokio::sync::Mutex;

use super::leader_lock::LeaderLock;
use super::old_lease::OldLease;
use super::snapshots;
use super::state_machine::{Snapshot, SnapshotData, StateMachine};
use crate::peers::RPC_TIMEOUT;
use crate::protocol::encoding::{self, LogPosition, Vote};
use crate::protocol::frame;
use crate::protocol::raft_types::Types;
use crate::protocol::rpc::{AppendResult, VoteResult};

pub struct RpcHandler {
    raft: openraft::Raft<Types, StateMachine>,
    /// There is room for one snapshot at a time.
    incoming: Mutex<IncomingImage>,
    leader_lock: Arc<LeaderLock>,
    old_lease: Arc<OldLease>,
}

impl RpcHandler {
    pub(super) fn new(
        raft: openraft::Raft<Types, StateMachine>,
        incoming: IncomingImage,
        leader_lock: Arc<LeaderLock>,
        old_lease: Arc<OldLease>,
    ) -> Self {
        Self { raft, incoming: Mutex::new(incoming), leader_lock, old_lease }
    }

    pub async fn append(
        &self,
        vote: Vote,
        previous: Option<LogPosition>,
        committed: Option<LogPosition>,
        entries: &Bytes,
    ) -> io::Result<AppendResult> {
        self.old_lease.note_leader_heard(Duration::ZERO);
        let prev_log_id = previous.map(Into::into);
        let request = AppendEntriesRequest {
            vote: vote.into(),
            prev_log_id,
            entries: encoding::decode_entries(prev_log_id.next_index(), entries)?,
            leader_commit: committed.map(Into::into),
        };
        Ok(match self.raft.append_entries(request).await.map_err(io::Error::other)? {
            AppendEntriesResponse::Success => AppendResult::All,
            AppendEntriesResponse::PartialSuccess(last) => AppendResult::UpTo(last.map(Into::into)),
            AppendEntriesResponse::Conflict => AppendResult::Conflict,
            AppendEntriesResponse::HigherVote(vote) => AppendResult::HigherVote(vote.into()),
        })
    }

    pub async fn vote(
        &self,
        vote: Vote,
        last: Option<LogPosition>,
        is_handover: bool,
        is_pre_vote: bool,
    ) -> io::Result<VoteResult> {
        let mut request = VoteRequest::new(vote.into(), last.map(Into::into));
        request.leadership_transfer = is_handover;
        let response = if is_pre_vote { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
        let response = response.map_err(io::Error::other)?;
        Ok(VoteResult {
            vote: response.vote.into(),
            is_granted: response.vote_granted,
            last: response.last_log_id.map(Into::into),
            // A leader has a part in its own lease.
            silence: if self.leader_lock.is_held() { Duration::ZERO } else { self.old_lease.silence() },
        })
    }

    pub async fn transfer_leader(
        &self,
        vote: Vote,
        successor: u64,
        last: Option<LogPosition>,
        ended_epoch: Option<u64>,
    ) -> io::Result<()> {
        self.old_lease.note_ended(ended_epoch);
        let request = TransferLeaderRequest::new(vote.into(), successor, last.map(Into::into));
        // A refusal is not passed on, because the sender watches who leads next.
        let _ = self.raft.handle_transfer_leader(request).await.map_err(io::Error::other)?;
        Ok(())
    }

    /// Gives this member's vote once the snapshot is installed.
    pub async fn snapshot(&self, link: &mut impl Transport, vote: Vote, applied_state: &[u8]) -> io::Result<Vote> {
        let meta = encoding::decode_applied_state(applied_state)?;
        let incoming = self.incoming.try_lock().map_err(|_| io::Error::other("it is taking a snapshot already"))?;
        frame::send(link, &frame::encode_success(())?, RPC_TIMEOUT).await?;
        snapshots::receive_image(link, incoming.clone()).await?;
        let snapshot = Snapshot { meta, snapshot: SnapshotData::Received };
        self.old_lease.note_leader_heard(Duration::ZERO);
        let installed = self.raft.install_full_snapshot(vote.into(), snapshot).await;
        // The image is still there if it came too late to be of use.
        let leftover = incoming.clone();
        tokio::task::spawn_blocking(move || leftover.discard()).await??;
        tracing::info!("received the whole state from the leader");
        Ok(installed.map_err(io::Error::other)?.vote.into())
    }
}
