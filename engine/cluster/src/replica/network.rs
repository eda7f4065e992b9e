//! Sends openraft's requests to the other members.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use super::old_lease::OldLease;
use super::snapshots;
use super::state_machine::{Snapshot, SnapshotData};
use crate::peers::{Peers, RPC_TIMEOUT};
use crate::protocol::encoding::{self, Vote};
use crate::protocol::frame;
use crate::protocol::raft_types::{Entry, Member, RaftVote, Types};
use crate::protocol::rpc::{AppendResult, Request, Rpc, VoteResult};

/// The receiver of a snapshot reads the index of the whole backlog before it answers.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(300);

type RpcResult<T> = Result<T, RPCError<Types>>;

pub struct Network {
    peers: Arc<Peers>,
    old_lease: Arc<OldLease>,
}

impl Network {
    pub fn new(peers: Arc<Peers>, old_lease: Arc<OldLease>) -> Self {
        Self { peers, old_lease }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, id: u64, member: &Member) -> RaftClient {
        let address = self.peers.address_of(&member.name, &member.address);
        RaftClient {
            peers: self.peers.clone(),
            old_lease: self.old_lease.clone(),
            name: member.name.clone(),
            address,
            id,
        }
    }
}

/// Talks to one member.
pub struct RaftClient {
    peers: Arc<Peers>,
    old_lease: Arc<OldLease>,
    name: String,
    address: String,
    id: u64,
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftClient {
    fn request(&self, rpc: Rpc) -> Request {
        self.peers.request(Some(self.id), rpc)
    }

    async fn call<T: DeserializeOwned + Send + 'static>(&self, rpc: Rpc, entries: &[Entry]) -> RpcResult<T> {
        let write_entries = |out: &mut Vec<u8>| {
            out.reserve(entries.iter().map(encoding::size_of_entry).sum());
            entries.iter().try_for_each(|entry| encoding::encode_entry(out, entry))
        };
        let request = frame::encode_with(&self.request(rpc), write_entries).map_err(unreachable)?;
        Ok(self.peers.call(&self.address, request).await.map_err(unreachable)?)
    }

    async fn request_vote(&self, request: VoteRequest<Types>, is_pre_vote: bool) -> RpcResult<VoteResponse<Types>> {
        let rpc = Rpc::Vote {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_handover: request.leadership_transfer,
            is_pre_vote,
        };
        let VoteResult { vote, is_granted, last, silence } = self.call(rpc, &[]).await?;
        if is_granted && !is_pre_vote {
            self.old_lease.note_leader_heard(silence);
        }
        Ok(VoteResponse::new(RaftVote::from(vote), last.map(Into::into), is_granted))
    }

    /// Gives the receiver's vote.
    async fn send_snapshot(&self, vote: RaftVote, Snapshot { meta, snapshot }: Snapshot) -> io::Result<RaftVote> {
        let SnapshotData::Stored(image) = snapshot else { return Err(io::ErrorKind::InvalidInput.into()) };
        let mut link = self.peers.connect(&self.address).await?;
        let header = self.request(Rpc::Snapshot { vote: vote.into() });
        let request = frame::encode(&header, &encoding::encode_applied_state(&meta)?)?;
        frame::send(&mut link, &request, RPC_TIMEOUT).await?;
        frame::receive_response::<()>(&mut link, RPC_TIMEOUT).await?;
        tracing::info!(member = self.name, "sending the whole state to a member");
        snapshots::send_image(&mut link, image).await?;
        let vote: Vote = frame::receive_response(&mut link, INSTALL_TIMEOUT).await?;
        Ok(vote.into())
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendEntriesResponse<Types>> {
        // The data that seeded the cluster is in no entry. Once the log is trimmed, a snapshot goes instead.
        if request.prev_log_id.is_none() && !request.entries.is_empty() {
            return Err(Unreachable::from_string("a member must start from a snapshot").into());
        }
        // Entries carry no index on the wire, and a trim may have overtaken this request.
        if request.entries.first().is_some_and(|first| first.log_id.index != request.prev_log_id.next_index()) {
            return Err(Unreachable::from_string("the entries have been trimmed").into());
        }
        let rpc = Rpc::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.call(rpc, &request.entries).await? {
            AppendResult::All => AppendEntriesResponse::Success,
            AppendResult::UpTo(last) => AppendEntriesResponse::PartialSuccess(last.map(Into::into)),
            AppendResult::Conflict => AppendEntriesResponse::Conflict,
            AppendResult::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
        })
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, false).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let rpc = Rpc::TransferLeader {
            vote: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last: request.last_log_id().map(|&id| id.into()),
            ended_epoch: self.old_lease.ended_epoch(),
        };
        self.call::<()>(rpc, &[]).await?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            vote = self.send_snapshot(vote, snapshot) => Ok(SnapshotResponse::new(vote.map_err(unreachable)?)),
            closed = cancelled => Err(closed.into()),
        }
    }
}
