//! What members say to each other. A frame is two lengths of four bytes, a header in JSON, and bytes.
//! A request is answered by one frame, whose header is a `Result` with a text as its error.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::rustls::pki_types::ServerName;

use crate::forms::{Ballot, Position};

const LARGEST_HEADER: u32 = 1 << 20;
/// The slowest link that is not taken for a dead one, in bytes a second.
const SLOWEST: u32 = 256 << 10;

/// All queues are in one Raft group so far.
pub const SHARD: u32 = 0;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub shard: u32,
    /// The id that the sender takes the receiver to have. Raft's requests count only if it is right.
    pub to: Option<u64>,
    pub ask: Ask,
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Answered by a `Status`.
    Status,
    /// With entries. Answered by [`Appended`].
    Append {
        ballot: Ballot,
        previous: Option<Position>,
        committed: Option<Position>,
    },
    /// Answered by [`Voted`]. A trial changes nothing.
    Vote {
        ballot: Ballot,
        last: Option<Position>,
        is_handover: bool,
        is_trial: bool,
    },
    TakeOver {
        ballot: Ballot,
        heir: u64,
        last: Option<Position>,
    },
    /// With the mark. The image follows in frames up to an empty one, and then a `Ballot` comes back.
    Snapshot {
        ballot: Ballot,
    },
    /// With the preamble. From its answer on, the connection is the client's.
    Relay {
        from: String,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Appended {
    All,
    UpTo(Option<Position>),
    Conflict,
    Outvoted(Ballot),
}

#[derive(Serialize, Deserialize)]
pub struct Voted {
    pub ballot: Ballot,
    pub is_granted: bool,
    pub last: Option<Position>,
}

pub fn frame(header: &impl Serialize, fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 8];
    serde_json::to_writer(&mut frame, header)?;
    let header_end = frame.len();
    fill(&mut frame)?;
    for (at, length) in [(0, header_end - 8), (4, frame.len() - header_end)] {
        frame[at..at + 4].copy_from_slice(&u32::try_from(length).map_err(io::Error::other)?.to_be_bytes());
    }
    Ok(frame)
}

pub fn frame_with(header: &impl Serialize, bytes: &[u8]) -> io::Result<Vec<u8>> {
    frame(header, |out| io::Write::write_all(out, bytes))
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8], patience: Duration) -> io::Result<()> {
    within(patience, frame.len(), async { stream.write_all(frame).await.and(stream.flush().await) }).await
}

pub async fn receive<H: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    patience: Duration,
) -> io::Result<(H, Bytes)> {
    let lengths = within(patience, 0, stream.read_u64()).await?;
    let (header, rest) = ((lengths >> 32) as u32, lengths as u32);
    if header > LARGEST_HEADER {
        return Err(io::Error::other("it does not speak the protocol of a lanemq cluster"));
    }
    let length = header as usize + rest as usize;
    let mut bytes = Vec::with_capacity(length.min(32 << 20));
    if within(patience, length, stream.take(length as u64).read_to_end(&mut bytes)).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = Bytes::from(bytes);
    Ok((serde_json::from_slice(&bytes.split_to(header as usize))?, bytes))
}

pub async fn receive_answer<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    patience: Duration,
) -> io::Result<T> {
    receive::<Result<T, String>>(stream, patience).await?.0.map_err(io::Error::other)
}

/// `patience`, and the time that `bytes` take on a slow link.
pub async fn within<T>(patience: Duration, bytes: usize, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let limit = patience + Duration::from_secs(bytes as u64) / SLOWEST;
    let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
    tokio::time::timeout(limit, work).await.map_err(silent)?
}

/// The host and the port, without asking DNS.
pub fn split_address(address: &str) -> Result<(&str, u16), &'static str> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| {
        let inside = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = inside.or(Some(host).filter(|host| !host.contains(':')))?;
        ServerName::try_from(host).ok().and(Some((host, port.parse().ok().filter(|&port| port > 0)?)))
    });
    parts.ok_or("write a host and a port, such as \"10.0.0.1:7700\" or \"mq-a.example:7700\"")
}
