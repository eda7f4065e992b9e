//! Sends and receives frames. A frame is two lengths of four bytes, a header in JSON, and a body of bytes.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const LENGTHS_BYTES: usize = 8;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// A length on the wire sets no more memory aside than this before its bytes arrive.
const MAX_PREALLOCATED_BYTES: usize = 32 << 20;
/// A slower link is taken for a dead one.
const MIN_BYTES_PER_SECOND: u32 = 256 << 10;

pub fn encode(header: &impl Serialize, body: &[u8]) -> io::Result<Vec<u8>> {
    encode_with(header, |out| io::Write::write_all(out, body))
}

/// `write_body` appends the body to the frame, which saves a copy.
pub fn encode_with(
    header: &impl Serialize,
    write_body: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; LENGTHS_BYTES];
    serde_json::to_writer(&mut frame, header)?;
    let header_end = frame.len();
    write_body(&mut frame)?;
    let header_length = u32::try_from(header_end - LENGTHS_BYTES).map_err(io::Error::other)?;
    let body_length = u32::try_from(frame.len() - header_end).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&header_length.to_be_bytes());
    frame[4..LENGTHS_BYTES].copy_from_slice(&body_length.to_be_bytes());
    Ok(frame)
}

pub fn encode_response<T: Serialize>(result: Result<T, impl ToString>) -> io::Result<Vec<u8>> {
    encode(&result.map_err(|error| error.to_string()), &[])
}

pub fn encode_success(value: impl Serialize) -> io::Result<Vec<u8>> {
    encode_response(Ok::<_, &str>(value))
}

pub fn encode_refusal(cause: &str) -> io::Result<Vec<u8>> {
    encode_response(Err::<(), _>(cause))
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8], timeout: Duration) -> io::Result<()> {
    let sending = async {
        stream.write_all(frame).await?;
        stream.flush().await
    };
    with_timeout(timeout, frame.len(), sending).await
}

pub async fn receive<H: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    timeout: Duration,
) -> io::Result<(H, Bytes)> {
    let lengths = with_timeout(timeout, 0, stream.read_u64()).await?;
    let (header_length, body_length) = ((lengths >> 32) as u32, lengths as u32);
    if header_length > MAX_HEADER_BYTES {
        return Err(io::Error::other("it does not speak the protocol of a lanemq cluster"));
    }
    let length = header_length as usize + body_length as usize;
    let mut bytes = Vec::with_capacity(length.min(MAX_PREALLOCATED_BYTES));
    if with_timeout(timeout, length, stream.take(length as u64).read_to_end(&mut bytes)).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut body = Bytes::from(bytes);
    let header = body.split_to(header_length as usize);
    Ok((serde_json::from_slice(&header)?, body))
}

pub async fn receive_response<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    timeout: Duration,
) -> io::Result<T> {
    let (response, _) = receive::<Result<T, String>>(stream, timeout).await?;
    response.map_err(io::Error::other)
}

/// Allows `timeout`, and on top of it the time that `bytes` take on a slow link.
pub async fn with_timeout<T>(
    timeout: Duration,
    bytes: usize,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let limit = timeout + Duration::from_secs(bytes as u64) / MIN_BYTES_PER_SECOND;
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer")),
    }
}
