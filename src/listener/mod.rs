//! Accepting connections, and taking each through TLS to its node's door or to the leader.

mod admission;
mod door;
pub(crate) mod origins;
mod relay;
mod tls;
mod udp;
mod websocket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::{Peer, Transport};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

pub(crate) use admission::Admission;
pub(crate) use door::Door;
use door::{Arrival, Serving};
use origins::Origins;
pub(crate) use tls::Tls;
pub(crate) use udp::UdpListener;

use crate::Error;
use crate::config::{ListenerConfig, Service};

const BACKLOG: i32 = 16_384;
/// After `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Finds a peer that has vanished, on protocols that have no heartbeat.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// Where a broker listens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listening {
    /// `amqp`, `mqtt`, `tcp`, `udp` or `http`, with an `s` after it under TLS.
    pub scheme: String,
    /// With the real port, where the configuration said 0.
    pub address: SocketAddr,
}

pub(crate) struct Listener {
    socket: TcpListener,
    pub entrance: Entrance,
    pub listening: Listening,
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

fn cannot_listen(protocol: &str, bind: SocketAddr, error: &io::Error) -> Error {
    Error(format!("cannot listen for {protocol} on {bind}: {error}; free it, or set `bind` under [[listeners]]"))
}

impl Listener {
    pub fn bind(config: &ListenerConfig, is_open_by_default: bool) -> Result<Self, Error> {
        let protocol = match config.service {
            Service::Amqp => "amqp",
            Service::Mqtt => "mqtt",
            Service::Tcp | Service::Raw { .. } => "tcp",
            Service::Http => "http",
        };
        let cannot = |error| cannot_listen(protocol, config.bind, &error);
        let socket = open_socket(config.bind).map_err(cannot)?;
        let tls = config.tls.clone().map(Tls::load).transpose().map_err(|fault| Error(fault.message))?;
        let scheme = format!("{protocol}{}", if tls.is_some() { "s" } else { "" });
        let listening = Listening { scheme, address: socket.local_addr().map_err(cannot)? };
        let takes_certificates = config.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        let origins = Origins::of(config.origins.clone(), takes_certificates, is_open_by_default);
        let entrance = Entrance { service: config.service.clone(), tls: tls.map(Arc::new), origins };
        Ok(Self { socket, entrance, listening })
    }

    pub async fn run(self, door: Arc<Door>) {
        let (socket, entrance) = (self.socket, Arc::new(self.entrance));
        loop {
            match socket.accept().await {
                Ok((stream, address)) => {
                    let Some(pass) = door.admission.admit(address.ip()) else { continue };
                    let (entrance, door) = (entrance.clone(), door.clone());
                    // Boxed in two steps, so that an open connection keeps none of its handshake.
                    let opening =
                        Box::pin(async move { door.in_time(address, entrance.open(&door, stream, address)).await });
                    tokio::spawn(async move {
                        if let Some(serving) = opening.await {
                            serving.await;
                        }
                        drop(pass);
                    });
                }
                Err(error) => {
                    door.admission.warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

/// What all connections of one listener share.
pub(crate) struct Entrance {
    service: Service,
    pub tls: Option<Arc<Tls>>,
    origins: Origins,
}

impl Entrance {
    async fn open(&self, door: &Door, stream: TcpStream, address: SocketAddr) -> io::Result<Serving> {
        let takes_websocket = matches!(self.service, Service::Amqp | Service::Mqtt);
        let vouched_user = if let Service::Raw { user, .. } = &self.service { user.clone() } else { None };
        let mut arrival = Arrival {
            service: self.service.clone(),
            peer: Peer { address, vouched_user },
            is_websocket: false,
            origins: self.origins.clone(),
            accepted_at: Instant::now(),
        };
        // Neither protocol's own first byte is the G of GET.
        let Some(tls) = &self.tls else {
            let mut first = [0];
            arrival.is_websocket = takes_websocket && stream.peek(&mut first).await.map(|_| first == *b"G")?;
            return door.take(stream, arrival).await;
        };
        let (mut stream, name) = Box::pin(tls.accept(stream)).await?;
        arrival.peer.vouched_user = name.or(arrival.peer.vouched_user);
        arrival.is_websocket = takes_websocket && stream.fill_buf().await?.starts_with(b"G");
        door.take(stream as Box<dyn Transport>, arrival).await
    }
}
