//! WebSocket as a plain stream of bytes, which is how the protocols use it.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use lanemq_runtime::{Descriptor, Limits, Transport, log_limit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::error::{Error, ProtocolError};
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, header};
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig, WebSocketContext};

use crate::origins::Origins;

const MAX_WRITE_BYTES: usize = 64 << 10;
/// A client may put several packets into one WebSocket message.
const MAX_EXTRA_BYTES: usize = 1 << 20;

/// It drives tungstenite directly, because its tokio wrapper cannot raise a limit after the login.
struct WebSocket {
    stream: Box<dyn Transport>,
    protocol: WebSocketContext,
    unread: Bytes,
    max_size_after_login: usize,
    has_text: bool,
}

pub struct Handshake {
    pub protocol: &'static Descriptor,
    pub origins: Origins,
    pub peer: SocketAddr,
}

pub async fn accept(
    stream: Box<dyn Transport>,
    limits: &Limits,
    handshake: Handshake,
) -> io::Result<Box<dyn Transport>> {
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * MAX_WRITE_BYTES);
    let config = config.max_message_size(Some(limits.pre_login_size)).max_frame_size(Some(limits.pre_login_size));
    let has_text = handshake.protocol.websocket_has_text;
    let accepted = tokio_tungstenite::accept_hdr_async_with_config(stream, handshake, Some(config)).await;
    Ok(Box::new(WebSocket {
        stream: accepted.map_err(into_io)?.into_inner(),
        protocol: WebSocketContext::new(Role::Server, Some(config)),
        unread: Bytes::new(),
        max_size_after_login: limits.message_size + MAX_EXTRA_BYTES,
        has_text,
    }))
}

impl Callback for Handshake {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        if let Some(origin) = text(header::ORIGIN)
            && let Err(cause) = self.origins.check(origin, text(header::HOST).unwrap_or_default())
        {
            if log_limit::DISCONNECTS.allows() {
                tracing::warn!(peer = %self.peer, origin = log_limit::shortened(origin), cause, "refusing a web page");
            }
            let mut refusal = ErrorResponse::new(Some(format!("{cause}\n")));
            *refusal.status_mut() = StatusCode::FORBIDDEN;
            return Err(refusal);
        }
        let offered =
            request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
        let offered: Vec<_> = offered.flat_map(|names| names.split(',')).map(str::trim).collect();
        if let Some(name) = self.protocol.websocket_subprotocols.iter().find(|name| offered.contains(name)) {
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        Ok(response)
    }
}

fn into_io(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::ConnectionClosed
        | Error::AlreadyClosed
        | Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => io::ErrorKind::UnexpectedEof.into(),
        error => io::Error::new(io::ErrorKind::InvalidData, format!("WebSocket: {error}")),
    }
}

/// Shows the stream as tungstenite wants it, with "would block" where it is pending.
struct Polled<'a, 'b>(Pin<&'a mut dyn Transport>, &'a mut Context<'b>);

fn or_would_block<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    if let Poll::Ready(result) = poll { result } else { Err(io::ErrorKind::WouldBlock.into()) }
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(bytes);
        or_would_block(self.0.as_mut().poll_read(self.1, &mut buffer)).map(|()| buffer.filled().len())
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        or_would_block(self.0.as_mut().poll_write(self.1, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        or_would_block(self.0.as_mut().poll_flush(self.1))
    }
}

impl WebSocket {
    fn poll<T>(
        &mut self,
        context: &mut Context,
        step: impl FnOnce(&mut WebSocketContext, &mut Polled) -> Result<T, Error>,
    ) -> Poll<io::Result<T>> {
        match step(&mut self.protocol, &mut Polled(Pin::new(&mut *self.stream), context)).map_err(into_io) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

impl Transport for WebSocket {
    fn raise_limits(&mut self) {
        let max_size = Some(self.max_size_after_login);
        self.protocol.set_config(|config| {
            config.max_message_size = max_size;
            config.max_frame_size = max_size;
        });
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.poll(context, |protocol, stream| protocol.read(stream)))? {
                Message::Close(_) => return Poll::Ready(Ok(())),
                Message::Binary(bytes) => self.unread = bytes,
                Message::Text(text) if self.has_text => self.unread = text.into(),
                Message::Text(_) => {
                    return Poll::Ready(Err(io::Error::new(
                        io::ErrorKind::InvalidData,
                        "WebSocket: a message is text, not binary",
                    )));
                }
                _ => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
        let message = match self.has_text.then(|| str::from_utf8(bytes)) {
            Some(Ok(text)) => Message::text(text),
            _ => Message::Binary(Bytes::copy_from_slice(bytes)),
        };
        // A message that the socket has no room for is kept for the next flush.
        let _ = self.poll(context, |protocol, stream| protocol.write(stream, message))?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(context, |protocol, stream| protocol.flush(stream))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(context, |protocol, stream| protocol.close(stream, None))
    }
}
