//! A TCP listener, which ends TLS and finds out whether a client speaks WebSocket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::{Peer, Serving, Stream};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use super::acceptor::{Acceptor, ConnectionInfo};
use super::{Listening, cannot_listen};
use crate::Error;
use crate::config::{ListenerConfig, Service};
use crate::origins::Origins;
use crate::tls::Tls;

const BACKLOG: i32 = 16_384;
/// After `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Finds a peer that has vanished, on protocols that have no heartbeat.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

pub(crate) struct Listener {
    socket: TcpListener,
    shared: Arc<Shared>,
    pub listening: Listening,
}

/// All connections of one listener have this in common.
struct Shared {
    service: Service,
    tls: Option<Arc<Tls>>,
    origins: Origins,
}

pub(crate) fn open_socket(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these two.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

impl Listener {
    pub fn bind(config: &ListenerConfig, is_open_by_default: bool) -> Result<Self, Error> {
        let failed = |error| cannot_listen(config, &error);
        let socket = open_socket(config.bind).map_err(failed)?;
        let tls = config.tls.clone().map(Tls::load).transpose().map_err(|error| Error(error.message))?;
        let scheme = config.service.protocol.scheme(tls.is_some());
        let listening = Listening { scheme, address: socket.local_addr().map_err(failed)? };
        let takes_certificates = config.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        let origins = Origins::of(config.origins.clone(), takes_certificates, is_open_by_default);
        let shared = Arc::new(Shared { service: config.service.clone(), tls: tls.map(Arc::new), origins });
        Ok(Self { socket, shared, listening })
    }

    pub fn tls(&self) -> Option<&Arc<Tls>> {
        self.shared.tls.as_ref()
    }

    pub async fn run(self, acceptor: Arc<Acceptor>) {
        loop {
            let (stream, address) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    acceptor.admission().warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let Some(permit) = acceptor.admission().admit(address.ip()) else { continue };
            let shared = self.shared.clone();
            let acceptor = acceptor.clone();
            // The handshake has a box of its own, so that an open connection keeps none of its memory.
            let handshake = Box::pin(async move {
                acceptor.within_handshake_timeout(address, shared.handshake(&acceptor, stream, address)).await
            });
            tokio::spawn(async move {
                if let Some(serving) = handshake.await {
                    serving.await;
                }
                drop(permit);
            });
        }
    }
}

impl Shared {
    async fn handshake(&self, acceptor: &Acceptor, stream: TcpStream, address: SocketAddr) -> io::Result<Serving> {
        let takes_websocket = self.service.protocol.takes_websocket();
        let mut info = ConnectionInfo {
            protocol: self.service.protocol,
            options: self.service.options.values.clone(),
            peer: Peer { address, external_user: self.service.options.user.clone() },
            is_websocket: false,
            origins: self.origins.clone(),
            accepted_at: Instant::now(),
        };
        // A WebSocket handshake is told by the G of GET, which no protocol that takes one starts with.
        let Some(tls) = &self.tls else {
            if takes_websocket {
                let mut first = [0];
                stream.peek(&mut first).await?;
                info.is_websocket = first == *b"G";
            }
            return acceptor.accept(Stream::Tcp(stream), info).await;
        };
        let (mut stream, common_name) = Box::pin(tls.accept(stream)).await?;
        info.peer.external_user = common_name.or(info.peer.external_user);
        info.is_websocket = takes_websocket && stream.fill_buf().await?.starts_with(b"G");
        acceptor.accept(Stream::Other(stream), info).await
    }
}
