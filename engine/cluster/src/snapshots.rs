//! The whole state, streamed to a member that is new or far behind. Each side holds a few chunks.

use std::io;
use std::time::Duration;

use lanemq_runtime::Transport;
use tokio::io::{AsyncWriteExt, duplex};
use tokio_util::io::SyncIoBridge;

use crate::Cluster;
use crate::forms::{self, Ballot};
use crate::machine::SnapshotData;
use crate::network::Target;
use crate::peers::PATIENCE;
use crate::types::{Snapshot, Vote};
use crate::wire::{self, Ask};

/// For a chunk, which waits for the disks on both sides.
const CHUNK_PATIENCE: Duration = Duration::from_secs(20);
/// The receiver reads the index of the whole backlog before it answers.
const INSTALL_PATIENCE: Duration = Duration::from_secs(300);
const BUFFERED: usize = 2 << 20;

/// Gives the receiver's vote.
pub async fn send(target: &Target, vote: Vote, Snapshot { meta, snapshot }: Snapshot) -> io::Result<Vote> {
    let SnapshotData::Stored(mut image) = snapshot else { return Err(io::ErrorKind::InvalidInput.into()) };
    let mut link = target.peers.dial(&target.address).await?;
    let request = wire::frame_with(&target.request(Ask::Snapshot { ballot: vote.into() }), &forms::put_mark(&meta)?)?;
    wire::send(&mut link, &request, PATIENCE).await?;
    wire::receive_answer::<()>(&mut link, PATIENCE).await?;
    tracing::info!(member = target.name, "sending the whole state to a member");
    loop {
        let chunk;
        (chunk, image) = tokio::task::spawn_blocking(move || (image.next_chunk(), image)).await?;
        let chunk = chunk?.unwrap_or_default();
        wire::send(&mut link, &wire::frame_with(&(), &chunk)?, CHUNK_PATIENCE).await?;
        if chunk.is_empty() {
            drop(image);
            return wire::receive_answer::<Ballot>(&mut link, INSTALL_PATIENCE).await.map(Into::into);
        }
    }
}

impl Cluster {
    pub(crate) async fn receive_snapshot(
        &self,
        link: &mut impl Transport,
        vote: Vote,
        mark: &[u8],
    ) -> io::Result<Ballot> {
        let meta = forms::take_mark(mark)?;
        let _only_one = self.receiving.try_lock().map_err(|_| io::Error::other("it is taking a snapshot already"))?;
        wire::send(link, &wire::frame_with(&Ok::<_, ()>(()), &[])?, PATIENCE).await?;
        let (mut chunks, received) = duplex(BUFFERED);
        let (incoming, received) = (self.incoming.clone(), SyncIoBridge::new(received));
        let filling = tokio::task::spawn_blocking(move || incoming.fill(received));
        // An error here shows there, as an image that is cut short.
        while let Ok(((), chunk)) = wire::receive(link, CHUNK_PATIENCE).await
            && !chunk.is_empty()
            && chunks.write_all(&chunk).await.is_ok()
        {}
        drop(chunks);
        filling.await?.inspect_err(|error| tracing::warn!("cannot take the leader's snapshot: {error}"))?;
        let installed =
            self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot: SnapshotData::Received }).await;
        // It is still there if it came too late to be of use.
        tokio::task::spawn_blocking({
            let incoming = self.incoming.clone();
            move || incoming.discard()
        })
        .await??;
        tracing::info!("received the whole state from the leader");
        Ok(installed.map_err(io::Error::other)?.vote.into())
    }
}
