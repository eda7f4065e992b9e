//! The cluster's port: letting members in, and answering them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lanemq_runtime::Transport;
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::forms::{self, Ballot, Position};
use crate::peers::{LONGEST_IDLE, PATIENCE};
use crate::wire::{self, Appended, Ask, Request, SHARD, Voted};
use crate::{Cluster, Host};

/// Connections that have not yet proved to be a member's.
const MAX_UNPROVEN: usize = 128;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(10);

fn answer<T: Serialize>(result: Result<T, impl ToString>) -> io::Result<Vec<u8>> {
    wire::frame_with(&result.map_err(|error| error.to_string()), &[])
}

impl Cluster {
    pub(crate) async fn listen(self: Arc<Self>, socket: TcpListener, host: Host) {
        let (unproven, warned_at) = (Arc::new(Semaphore::new(MAX_UNPROVEN)), Arc::new(Mutex::new(None)));
        while let Ok(place) = unproven.clone().acquire_owned().await {
            match socket.accept().await {
                Ok(accepted) => {
                    drop(tokio::spawn(self.clone().admit(accepted, place, host.clone(), warned_at.clone())))
                }
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn admit(
        self: Arc<Self>,
        (stream, peer): (TcpStream, SocketAddr),
        place: OwnedSemaphorePermit,
        host: Host,
        warned_at: Arc<Mutex<Option<Instant>>>,
    ) {
        let trust = self.peers.trust.lock().clone();
        let accepted = wire::within(PATIENCE, 0, trust.accept(stream, self.addresses().into_values())).await;
        drop(place);
        match accepted {
            // The member that asked reports what went wrong.
            Ok(link) => drop(self.converse(link, host).await),
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Other) => {
                let mut warned_at = warned_at.lock();
                if warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                    *warned_at = Some(Instant::now());
                    tracing::warn!(%peer, cause = error.to_string(), "refusing a stranger on the cluster's port");
                }
            }
            Err(_) => {}
        }
    }

    async fn converse(&self, mut link: impl Transport, host: Host) -> io::Result<()> {
        loop {
            let (Request { shard, to, ask }, bytes) = tokio::select! {
                request = wire::receive(&mut link, LONGEST_IDLE) => request?,
                () = self.until_closed() => return Ok(()),
            };
            let is_of_raft = !matches!(ask, Ask::Status | Ask::Relay { .. });
            let frame = match ask {
                _ if shard != SHARD => answer(Err::<(), _>("it has no such shard")),
                _ if is_of_raft && to != Some(self.id) => answer(Err::<(), _>("it has another disk than it had")),
                _ if is_of_raft && self.guards_own_data() => answer(Err::<(), _>("it has data of its own")),
                Ask::Status => answer(Ok::<_, String>(self.status())),
                Ask::Append { ballot, previous, committed } => {
                    answer(self.append(ballot, previous, committed, &bytes).await)
                }
                Ask::Vote { ballot, last, is_handover, is_trial } => {
                    let request = VoteRequest::new(ballot.into(), last.map(Into::into));
                    let request = VoteRequest { leadership_transfer: is_handover, ..request };
                    let response =
                        if is_trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
                    answer(response.map(|response| Voted {
                        ballot: response.vote.into(),
                        is_granted: response.vote_granted,
                        last: response.last_log_id.map(Into::into),
                    }))
                }
                Ask::TakeOver { ballot, heir, last } => {
                    let request = TransferLeaderRequest::new(ballot.into(), heir, last.map(Into::into));
                    answer(self.raft.handle_transfer_leader(request).await.map(drop))
                }
                Ask::Snapshot { ballot } => answer(self.receive_snapshot(&mut link, ballot.into(), &bytes).await),
                Ask::Relay { .. } if !self.node.engine().is_serving() => answer(Err::<(), _>("it does not lead")),
                Ask::Relay { from } => {
                    wire::send(&mut link, &answer(Ok::<_, String>(()))?, PATIENCE).await?;
                    self.host_relayed(&from, host(bytes, Box::new(link))).await;
                    return Ok(());
                }
            };
            wire::send(&mut link, &frame?, PATIENCE).await?;
        }
    }

    async fn append(
        &self,
        ballot: Ballot,
        previous: Option<Position>,
        committed: Option<Position>,
        entries: &Bytes,
    ) -> io::Result<Appended> {
        let (prev_log_id, leader_commit) = (previous.map(Into::into), committed.map(Into::into));
        let entries = forms::take_entries(prev_log_id.next_index(), entries)?;
        let request = AppendEntriesRequest { vote: ballot.into(), prev_log_id, entries, leader_commit };
        Ok(match self.raft.append_entries(request).await.map_err(io::Error::other)? {
            AppendEntriesResponse::Success => Appended::All,
            AppendEntriesResponse::PartialSuccess(last) => Appended::UpTo(last.map(Into::into)),
            AppendEntriesResponse::Conflict => Appended::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Appended::Outvoted(vote.into()),
        })
    }
}
