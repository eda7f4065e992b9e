//! All that the broker has to know about a protocol. Each protocol's crate exports one [`Descriptor`].

use std::net::IpAddr;
use std::sync::Arc;
use std::{fmt, io};

use lanemq_core::{Format, Protocol, ReadContent};
use lanemq_selector::SelectInPlace;
use serde_json::Value;
use tokio::time::Instant;

use crate::client_login::ClientLogin;
use crate::cluster::BoxFuture;
use crate::listener_options::ListenerKeys;
use crate::{Adapter, Context, Namespaces, Peer, Process, Serving, ShardHandle, Stream, Transport, connection};

pub struct Descriptor {
    /// This is `protocol` under `[[listeners]]`, and the scheme of its URLs, which gain an `s` under TLS.
    pub name: &'static str,
    pub id: Protocol,
    pub server: Server,
    pub socket: SocketKind,
    /// With a port, a broker that has no `[[listeners]]` listens there on loopback.
    pub default_port: Option<u16>,
    pub listener_keys: Option<ListenerKeys>,
    /// With any, its listeners take WebSocket too, so its own first byte must not be the `G` of `GET`.
    /// The preferred one comes first.
    pub websocket_subprotocols: &'static [&'static str],
    /// Its WebSocket messages may be text as well as binary.
    pub websocket_has_text: bool,
    /// Listeners are announced under this service type, such as `_mqtt._tcp.local.`.
    pub mdns_service: Option<&'static str>,
    pub mdns_tls_service: Option<&'static str>,
    /// A protocol needs a format if it keeps more than the body in a payload.
    pub format: Option<FormatReader>,
    pub sibling: Option<Sibling>,
}

/// Describes a protocol that has no listeners of its own. Its clients are told apart by their first bytes.
#[derive(Clone, Copy)]
pub struct Sibling {
    pub id: Protocol,
    pub headers: &'static [&'static [u8]],
    pub serve: fn(Accepted) -> io::Result<Serving>,
    pub format: FormatReader,
}

impl Descriptor {
    /// Describes a protocol over TCP that has none of the optional parts.
    pub const fn new(name: &'static str, id: Protocol, server: Server) -> Self {
        Self {
            name,
            id,
            server,
            socket: SocketKind::Tcp,
            default_port: None,
            listener_keys: None,
            websocket_subprotocols: &[],
            websocket_has_text: false,
            mdns_service: None,
            mdns_tls_service: None,
            format: None,
            sibling: None,
        }
    }

    pub fn is_udp(&self) -> bool {
        matches!(self.socket, SocketKind::Udp { .. })
    }

    pub fn takes_websocket(&self) -> bool {
        !self.websocket_subprotocols.is_empty()
    }

    pub fn scheme(&self, has_tls: bool) -> String {
        if has_tls { format!("{}s", self.name) } else { self.name.into() }
    }
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Descriptor {}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[derive(Clone, Copy)]
pub enum Server {
    /// Each connection gets an [`Adapter`]. It runs on the node that has the socket.
    Adapter(fn(Accepted) -> io::Result<Serving>),
    /// One server takes all connections of a broker, and decides for each request which node answers it.
    Requests(StartRequestServer),
}

type StartRequestServer = fn(Namespaces, Arc<dyn Process>) -> Box<dyn RequestServer>;

pub trait RequestServer: Send + Sync {
    /// `preamble` opens a connection to the leader for this client. There is none if another node has forwarded it.
    fn serve(&self, stream: Box<dyn Transport>, peer: Peer, preamble: Option<Vec<u8>>) -> BoxFuture<()>;
}

/// Appends one datagram, with its sender's address, to a stream.
pub type PutDatagram = fn(&mut Vec<u8>, IpAddr, &[u8]);

#[derive(Clone, Copy)]
pub enum SocketKind {
    Tcp,
    /// All datagrams of a listener become the frames of one connection.
    Udp {
        put_datagram: PutDatagram,
    },
}

/// Lets other protocols and selectors read the payloads of one format.
#[derive(Clone, Copy)]
pub struct FormatReader {
    pub id: Format,
    pub read_content: ReadContent,
    /// Without it, selectors see what `read_content` gives.
    pub select_in_place: Option<SelectInPlace>,
}

/// Stands for a connection that is past TLS and the WebSocket handshake, and waits for its adapter.
pub struct Accepted {
    pub namespaces: Namespaces,
    /// This is its listener's namespace, where it is until it has logged in.
    pub shard: ShardHandle,
    pub stream: Stream,
    /// This much has been read from the stream already.
    pub input: Vec<u8>,
    pub peer: Peer,
    /// These are the [`ListenerOptions::values`](crate::ListenerOptions::values) of its listener.
    pub options: Value,
    pub accepted_at: Instant,
}

impl Accepted {
    pub fn context(&self) -> Arc<Context> {
        self.shard.context()
    }

    pub fn serve(self, adapter: impl Adapter) -> Serving {
        let Self { namespaces, shard, stream, input, peer, accepted_at, .. } = self;
        let login = ClientLogin::new(namespaces);
        match stream {
            Stream::Tcp(stream) => connection::serve(shard, login, stream, input, adapter, peer, accepted_at),
            Stream::Other(stream) => connection::serve(shard, login, stream, input, adapter, peer, accepted_at),
        }
    }
}
