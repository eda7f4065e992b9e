//! Accepting connections, and taking each through TLS and WebSocket to its adapter.

mod admission;
mod pem;
mod tls;
mod websocket;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use lanemq_amqp::Amqp;
use lanemq_http::Api;
use lanemq_mqtt::Mqtt;
use lanemq_runtime::{Engine, Peer, Transport, serve};
use lanemq_tcp::{JsonLines, Raw};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

pub(crate) use admission::Admission;
pub(crate) use tls::Tls;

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
    /// `amqp`, `mqtt`, `tcp` or `http`, with an `s` after it under TLS.
    pub scheme: String,
    pub address: SocketAddr,
}

type Serving = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct Listener {
    socket: TcpListener,
    service: Service,
    pub tls: Option<Arc<Tls>>,
    pub listening: Listening,
    is_open_by_default: bool,
}

fn open_socket(address: SocketAddr) -> io::Result<TcpListener> {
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
        let protocol = match config.service {
            Service::Amqp => "amqp",
            Service::Mqtt => "mqtt",
            Service::Tcp | Service::Raw { .. } => "tcp",
            Service::Http => "http",
        };
        let cannot = |error| {
            Error(format!(
                "cannot listen for {protocol} on {}: {error}; free it, or set `bind` under [[listeners]]",
                config.bind
            ))
        };
        let socket = open_socket(config.bind).map_err(cannot)?;
        let tls = config.tls.clone().map(Tls::load).transpose().map_err(|fault| Error(fault.message))?;
        let scheme = format!("{protocol}{}", if tls.is_some() { "s" } else { "" });
        let listening = Listening { scheme, address: socket.local_addr().map_err(cannot)? };
        Ok(Self { socket, service: config.service.clone(), tls: tls.map(Arc::new), listening, is_open_by_default })
    }

    pub async fn run(self, engine: Engine, api: Api, admission: Arc<Admission>) {
        let door = Arc::new(Door {
            engine,
            api,
            service: self.service,
            tls: self.tls,
            is_open_by_default: self.is_open_by_default,
        });
        loop {
            match self.socket.accept().await {
                Ok((stream, address)) => {
                    let Some(pass) = admission.admit(address.ip()) else { continue };
                    // Boxed in two steps, so that an open connection keeps none of its handshake.
                    let opening = Box::pin(door.clone().open_in_time(stream, address));
                    tokio::spawn(async move {
                        if let Some(serving) = opening.await {
                            serving.await;
                        }
                        drop(pass);
                    });
                }
                Err(error) => {
                    admission.warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

/// What all connections of one listener share.
struct Door {
    engine: Engine,
    api: Api,
    service: Service,
    tls: Option<Arc<Tls>>,
    is_open_by_default: bool,
}

impl Door {
    async fn open_in_time(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) -> Option<Serving> {
        let (accepted_at, limit) = (Instant::now(), self.engine.limits().handshake_timeout);
        let cause = match tokio::time::timeout(limit, self.open(stream, peer, accepted_at)).await {
            Ok(Ok(serving)) => return Some(serving),
            // A load balancer's probe connects and leaves.
            Ok(Err(error)) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                return None;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no login within limits.handshake_timeout ({limit:?})"),
        };
        tracing::warn!(%peer, cause, "closing a connection");
        None
    }

    async fn open(&self, stream: TcpStream, address: SocketAddr, accepted_at: Instant) -> io::Result<Serving> {
        let takes_websocket = matches!(self.service, Service::Amqp | Service::Mqtt);
        let vouched_user = if let Service::Raw { user, .. } = &self.service { user.clone() } else { None };
        let mut peer = Peer { address, vouched_user };
        // Neither protocol's own first byte is the G of GET.
        let (stream, is_websocket): (Box<dyn Transport>, _) = match &self.tls {
            Some(tls) => {
                let (mut stream, name) = Box::pin(tls.accept(stream)).await?;
                peer.vouched_user = name.or(peer.vouched_user);
                let is_websocket = takes_websocket && stream.fill_buf().await?.starts_with(b"G");
                (stream, is_websocket)
            }
            None => {
                let mut first = [0];
                if !takes_websocket || stream.peek(&mut first).await.map(|_| first != *b"G")? {
                    return Ok(self.serve(stream, peer, accepted_at));
                }
                (Box::new(stream), true)
            }
        };
        let subprotocols = if matches!(self.service, Service::Amqp) { websocket::AMQP } else { websocket::MQTT };
        let handshake = websocket::Handshake { subprotocols, is_open_by_default: self.is_open_by_default };
        let stream = match is_websocket {
            true => Box::pin(websocket::accept(stream, self.engine.limits(), handshake)).await?,
            false => stream,
        };
        Ok(self.serve(stream, peer, accepted_at))
    }

    fn serve(&self, stream: impl Transport, peer: Peer, accepted_at: Instant) -> Serving {
        let (engine, context) = (&self.engine, self.engine.context().clone());
        match &self.service {
            Service::Amqp => Box::pin(serve(engine, stream, Amqp::new(context, &peer), peer, accepted_at)),
            Service::Mqtt => Box::pin(serve(engine, stream, Mqtt::new(context), peer, accepted_at)),
            Service::Tcp => Box::pin(serve(engine, stream, JsonLines::new(context, &peer), peer, accepted_at)),
            Service::Raw { to, framing, .. } => {
                Box::pin(serve(engine, stream, Raw::new(context, &peer, to.clone(), *framing), peer, accepted_at))
            }
            Service::Http => Box::pin(self.api.clone().serve(engine.clone(), stream, peer)),
        }
    }
}
