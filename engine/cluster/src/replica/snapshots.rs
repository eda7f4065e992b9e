//! Streams the whole state to a member that is new or far behind. Each side holds only a few chunks in memory.

use std::io;
use std::time::Duration;

use lanemq_runtime::Transport;
use lanemq_store::{Image, IncomingImage};
use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use crate::protocol::frame;

/// A chunk waits for the disks on both sides.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 2 << 20;

/// Sends a frame for each chunk, and an empty one at the end.
pub async fn send_image(link: &mut impl Transport, mut image: Image) -> io::Result<()> {
    loop {
        let chunk;
        (chunk, image) = spawn_blocking(move || (image.next_chunk(), image)).await?;
        let chunk = chunk?.unwrap_or_default();
        frame::send(link, &frame::encode(&(), &chunk)?, CHUNK_TIMEOUT).await?;
        if chunk.is_empty() {
            return Ok(());
        }
    }
}

pub async fn receive_image(link: &mut impl Transport, incoming: IncomingImage) -> io::Result<()> {
    let (mut pipe, pipe_end) = duplex(BUFFER_BYTES);
    let reader = SyncIoBridge::new(pipe_end);
    let filling = spawn_blocking(move || incoming.fill(reader));
    // If the link fails, `fill` reports it as an image that is cut short.
    while let Ok(((), chunk)) = frame::receive(link, CHUNK_TIMEOUT).await {
        if chunk.is_empty() || pipe.write_all(&chunk).await.is_err() {
            break;
        }
    }
    drop(pipe);
    filling.await?.inspect_err(|error| tracing::warn!("cannot take the leader's snapshot: {error}"))?;
    Ok(())
}
