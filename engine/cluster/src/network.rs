//! openraft's requests, on their way to a member.

use std::io;
use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use crate::machine::SnapshotData;
use crate::peers::Peers;
use crate::types::{Entry, Member, Snapshot, Types, Vote};
use crate::wire::{self, Appended, Ask, Request, SHARD, Voted};
use crate::{forms, snapshots};

type Answered<T> = Result<T, RPCError<Types>>;

pub struct Network(pub Arc<Peers>);

pub struct Target {
    pub peers: Arc<Peers>,
    pub name: String,
    pub address: String,
    id: u64,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Target;

    async fn new_client(&mut self, id: u64, member: &Member) -> Target {
        Target { peers: self.0.clone(), name: member.name.clone(), address: self.0.address_of(member), id }
    }
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Target {
    pub fn request(&self, ask: Ask) -> Request {
        Request { shard: SHARD, to: Some(self.id), ask }
    }

    async fn ask<T: DeserializeOwned + Send + 'static>(&self, ask: Ask, entries: &[Entry]) -> Answered<T> {
        let frame =
            wire::frame(&self.request(ask), |out| entries.iter().try_for_each(|entry| forms::put_entry(out, entry)));
        Ok(self.peers.call(&self.address, frame.map_err(unreachable)?).await.map_err(unreachable)?)
    }

    async fn ask_for_vote(&self, request: VoteRequest<Types>, is_trial: bool) -> Answered<VoteResponse<Types>> {
        let (ballot, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        let ask = Ask::Vote { ballot, last, is_handover: request.leadership_transfer, is_trial };
        let Voted { ballot, is_granted, last } = self.ask(ask, &[]).await?;
        Ok(VoteResponse::new(Vote::from(ballot), last.map(Into::into), is_granted))
    }
}

impl RaftNetworkV2<Types> for Target {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answered<AppendEntriesResponse<Types>> {
        // The data that seeded the cluster is in no entry. Once the log is trimmed, a snapshot goes instead.
        if request.prev_log_id.is_none() && !request.entries.is_empty() {
            return Err(Unreachable::from_string("a member must start from a snapshot").into());
        }
        // Entries carry no index on the wire, and a trim may have overtaken this request.
        if request.entries.first().is_some_and(|first| first.log_id.index != request.prev_log_id.next_index()) {
            return Err(Unreachable::from_string("the entries have been trimmed").into());
        }
        let (previous, committed) = (request.prev_log_id.map(Into::into), request.leader_commit.map(Into::into));
        let ask = Ask::Append { ballot: request.vote.into(), previous, committed };
        Ok(match self.ask(ask, &request.entries).await? {
            Appended::All => AppendEntriesResponse::Success,
            Appended::UpTo(last) => AppendEntriesResponse::PartialSuccess(last.map(Into::into)),
            Appended::Conflict => AppendEntriesResponse::Conflict,
            Appended::Outvoted(ballot) => AppendEntriesResponse::HigherVote(ballot.into()),
        })
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answered<VoteResponse<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answered<VoteResponse<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answered<TransferLeaderResponse<Types>> {
        let (ballot, last) = ((*request.from_leader()).into(), request.last_log_id().map(|&id| id.into()));
        self.ask(Ask::TakeOver { ballot, heir: *request.to_node_id(), last }, &[]).await.map(Ok)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            vote = snapshots::send(self, vote, snapshot) => Ok(SnapshotResponse::new(vote.map_err(unreachable)?)),
            closed = cancelled => Err(closed.into()),
        }
    }
}
