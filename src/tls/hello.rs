//! Reads a client's first TLS message, to learn how large a record it can take. rustls does not look at that.

use std::io;

use tls_parser::{TlsExtension, TlsMessage, TlsMessageHandshake};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::rustls::server::{Accepted, Acceptor};

/// A record's header and its encryption add at most this, and some devices count them too.
const RECORD_OVERHEAD: usize = 32;
const RECORD_SIZES: std::ops::Range<usize> = 64..16_384;

/// Also returns the `max_fragment_size` that the client needs, if it needs one.
pub(super) async fn read(stream: &mut TcpStream) -> io::Result<(Accepted, Option<usize>)> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::with_capacity(2048);
    loop {
        let known = bytes.len();
        if (&mut *stream).take(2048).read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut unread = &bytes[known..];
        while !unread.is_empty() && acceptor.read_tls(&mut unread)? > 0 {}
        match acceptor.accept() {
            Ok(Some(accepted)) => return Ok((accepted, record_limit(&bytes).map(|limit| limit - RECORD_OVERHEAD))),
            Ok(None) if bytes.len() < 1 << 17 => {}
            Ok(None) => return Err(io::Error::new(io::ErrorKind::InvalidData, "the client's hello has no end")),
            Err((error, mut alert)) => {
                let mut answer = Vec::new();
                alert.write_all(&mut answer)?;
                // The cause is what counts, whether or not the client hears of it.
                let _ = stream.write_all(&answer).await;
                return Err(io::Error::new(io::ErrorKind::InvalidData, error));
            }
        }
    }
}

fn record_limit(mut bytes: &[u8]) -> Option<usize> {
    let mut hello = Vec::new();
    while let Ok((rest, record)) = tls_parser::parse_tls_raw_record(bytes) {
        hello.extend_from_slice(record.data);
        bytes = rest;
    }
    let (_, message) = tls_parser::parse_tls_message_handshake(&hello).ok()?;
    let TlsMessage::Handshake(TlsMessageHandshake::ClientHello(hello)) = message else { return None };
    let (_, extensions) = tls_parser::parse_tls_client_hello_extensions(hello.ext?).ok()?;
    let limits = extensions.iter().filter_map(|extension| match *extension {
        TlsExtension::MaxFragmentLength(code @ 1..=4) => Some(256 << code),
        TlsExtension::RecordSizeLimit(bytes) => Some(usize::from(bytes)),
        _ => None,
    });
    limits.filter(|limit| RECORD_SIZES.contains(limit)).min()
}
