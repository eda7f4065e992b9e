//! Tells the clients of two protocols apart that share a listener.

use std::io;

use lanemq_runtime::{Sibling, Stream};
use tokio::io::AsyncReadExt;

/// Reads for as long as the bytes may become one of the sibling's headers. Also returns whether they have.
pub async fn read_header(stream: &mut Stream, sibling: &Sibling) -> io::Result<(Vec<u8>, bool)> {
    let mut input = Vec::new();
    while let Some(header) = sibling.headers.iter().find(|header| header.starts_with(&input)) {
        let mut rest = vec![0; header.len() - input.len()];
        if rest.is_empty() {
            return Ok((input, true));
        }
        let count = match stream {
            Stream::Tcp(stream) => stream.read(&mut rest).await?,
            Stream::Other(stream) => stream.read(&mut rest).await?,
        };
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        input.extend_from_slice(&rest[..count]);
    }
    Ok((input, false))
}
