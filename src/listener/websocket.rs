//! WebSocket as a plain stream of bytes, which is how MQTT and AMQP use it.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use lanemq_runtime::Limits;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::{Error, ProtocolError};
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, header};
use tokio_tungstenite::tungstenite::protocol::{Message, WebSocketConfig};

use super::Stream;

const SUBPROTOCOLS: [&str; 4] = ["mqtt", "mqttv3.1", "amqp", "AMQPWSB10"];
const LARGEST_WRITE: usize = 64 << 10;
/// A client may put several packets into one WebSocket message.
const ROOM_FOR_MORE: usize = 1 << 20;

struct WebSocket {
    messages: WebSocketStream<Box<dyn Stream>>,
    unread: Bytes,
}

struct Handshake {
    is_open_by_default: bool,
}

pub async fn accept(stream: Box<dyn Stream>, limits: &Limits, is_open_by_default: bool) -> io::Result<Box<dyn Stream>> {
    let largest = Some(limits.message_size + ROOM_FOR_MORE);
    let config =
        WebSocketConfig::default().read_buffer_size(4096).write_buffer_size(0).max_write_buffer_size(4 * LARGEST_WRITE);
    let config = config.max_message_size(largest).max_frame_size(largest);
    let messages =
        tokio_tungstenite::accept_hdr_async_with_config(stream, Handshake { is_open_by_default }, Some(config)).await;
    Ok(Box::new(WebSocket { messages: messages.map_err(into_io)?, unread: Bytes::new() }))
}

impl Callback for Handshake {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        // Any web page can open a WebSocket to this machine, which a default broker does not expect.
        if self.is_open_by_default && request.headers().get(header::ORIGIN).is_some_and(|origin| !is_local(origin)) {
            let mut refusal =
                ErrorResponse::new(Some("to let other sites connect, add users or set auth.anonymous\n".into()));
            *refusal.status_mut() = StatusCode::FORBIDDEN;
            return Err(refusal);
        }
        let offered =
            request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
        let known = |name: &str| SUBPROTOCOLS.into_iter().find(|known| *known == name.trim());
        if let Some(name) = offered.flat_map(|names| names.split(',')).find_map(known) {
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        Ok(response)
    }
}

fn is_local(origin: &HeaderValue) -> bool {
    let url = origin.to_str().ok().and_then(|origin| url::Url::parse(origin).ok());
    let is_loopback =
        |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    url.as_ref().and_then(url::Url::host_str).is_some_and(|host| host == "localhost" || is_loopback(host))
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

impl AsyncRead for WebSocket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.messages.poll_next_unpin(context)).transpose().map_err(into_io)? {
                None | Some(Message::Close(_)) => return Poll::Ready(Ok(())),
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(_)) => {
                    return Poll::Ready(Err(io::Error::new(
                        io::ErrorKind::InvalidData,
                        "WebSocket: a message is text, not binary",
                    )));
                }
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_ready_unpin(context)).map_err(into_io)?;
        let bytes = &bytes[..bytes.len().min(LARGEST_WRITE)];
        self.messages.start_send_unpin(Message::Binary(Bytes::copy_from_slice(bytes))).map_err(into_io)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(context).map_err(into_io)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(context).map_err(into_io)
    }
}
