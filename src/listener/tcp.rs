//! A TCP listener, which reads a proxy's header, ends TLS and finds out whether a client speaks WebSocket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::{Peer, Server, Serving, Stream};
use parking_lot::Mutex;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::acceptor::{Acceptor, ConnectionInfo};
use super::admission::Permit;
use super::connections::{Connections, TaskEntry};
use super::idle::IdleConnections;
use super::proxy::{self, ProxyHeader};
use crate::Error;
use crate::config::ListenerConfig;
use crate::origins::Origins;
use crate::tls::Tls;

const BACKLOG: i32 = 16_384;
/// After `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Finds a peer that has vanished, on protocols that have no heartbeat.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
/// Reading the files works through symbolic links and on any file system, as notifications do not.
const TLS_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The request that has asked for a reload may have come through a listener that the reload ends.
const REQUEST_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Listener {
    terms: Mutex<Arc<Terms>>,
    connections: Arc<Connections>,
}

/// New connections are accepted on these.
pub(super) struct Terms {
    config: ListenerConfig,
    tls: Option<Arc<Tls>>,
    is_open_by_default: bool,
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
    pub fn new(terms: Terms, idle: IdleConnections) -> Self {
        Self { terms: Mutex::new(Arc::new(terms)), connections: Connections::new(idle) }
    }

    pub fn tls(&self) -> Option<Arc<Tls>> {
        self.terms.lock().tls.clone()
    }

    /// Returns how many connections it has ended, because they came in on terms that no longer hold.
    pub fn set_terms(&self, terms: Terms) -> usize {
        let (old, new) = (self.terms.lock().config.clone(), &terms.config);
        let is_same_way_in = (&old.service, &old.namespace) == (&new.service, &new.namespace)
            && old.tls.is_some() == new.tls.is_some()
            && (old.client_ca(), old.certificate_login) == (new.client_ca(), new.certificate_login)
            && (old.default_role == new.default_role || old.default_role.is_none())
            && old.trusted_proxies.is_some() == new.trusted_proxies.is_some()
            && old
                .trusted_proxies
                .iter()
                .flatten()
                .all(|old| new.trusted_proxies.iter().flatten().any(|new| new.contains(old)));
        *self.terms.lock() = Arc::new(terms);
        if is_same_way_in { self.end_revoked() } else { self.end_all() }
    }

    pub fn end_all(&self) -> usize {
        let (count, tasks) = self.connections.end_all();
        if let Server::Requests(_) = self.terms.lock().config.service.protocol.server {
            tokio::spawn(async move {
                tokio::time::sleep(REQUEST_GRACE).await;
                tasks.iter().for_each(AbortHandle::abort);
            });
            return 0;
        }
        tasks.iter().for_each(AbortHandle::abort);
        count
    }

    fn end_revoked(&self) -> usize {
        let Some(tls) = self.tls() else { return 0 };
        let tasks = self.connections.take_tasks_if(|certificates| tls.has_revoked(certificates));
        if !tasks.is_empty() {
            tracing::info!(
                connections = tasks.len(),
                "ending the connections whose certificates are revoked or no longer trusted"
            );
        }
        tasks.iter().for_each(AbortHandle::abort);
        tasks.len()
    }

    pub async fn follow_tls_files(self: Arc<Self>) {
        loop {
            if let Some(tls) = self.tls()
                && tokio::task::spawn_blocking(move || tls.reload()).await.unwrap_or(false)
            {
                self.end_revoked();
            }
            tokio::time::sleep(TLS_CHECK_INTERVAL).await;
        }
    }

    pub async fn run(self: Arc<Self>, socket: TcpListener, acceptor: Arc<Acceptor>) {
        loop {
            let (stream, address) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    acceptor.admission().warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let terms = self.terms.lock().clone();
            let proxies = terms.config.trusted_proxies.as_ref();
            if proxies.is_some_and(|proxies| !proxies.iter().any(|proxy| proxy.contains(&address.ip()))) {
                acceptor
                    .admission()
                    .warn(format_args!("refusing a connection from {address}: it is not in trusted_proxies"));
                continue;
            }
            let Some(permit) = acceptor.admission().admit(address.ip(), proxies.is_some()) else { continue };
            let (listener, acceptor) = (self.clone(), acceptor.clone());
            self.connections.add(permit).spawn(|mut entry, task| async move {
                let serving = listener.handshake(&terms, &acceptor, stream, address, &mut entry.permit, &task).await?;
                if let Server::Adapter(_) = terms.config.service.protocol.server {
                    entry.idle_connections().until_caught_up().await;
                }
                Some((serving, entry, task))
            });
        }
    }

    async fn handshake(
        &self,
        terms: &Terms,
        acceptor: &Acceptor,
        mut stream: TcpStream,
        mut address: SocketAddr,
        permit: &mut Permit,
        entry: &TaskEntry,
    ) -> Option<Serving> {
        let mut header = ProxyHeader::default();
        if terms.config.trusted_proxies.is_some() {
            header = acceptor.within_handshake_timeout(address, proxy::read(&mut stream)).await?;
            address = header.address.unwrap_or(address);
            permit.count_for(address.ip())?;
        }
        let takes_websocket = terms.config.service.protocol.takes_websocket();
        // A WebSocket handshake is told by the G of GET, which no protocol that takes one starts with.
        let rest = async {
            let Some(tls) = &terms.tls else {
                let mut first = [0];
                if takes_websocket {
                    stream.peek(&mut first).await?;
                }
                return acceptor
                    .accept(Stream::Tcp(stream), terms.describe(address, header.common_name, first == *b"G"))
                    .await;
            };
            let (mut stream, certificate) = Box::pin(tls.accept(stream)).await?;
            entry.set_certificates(certificate.ids.clone());
            // The list may have changed during the handshake.
            if self.tls().is_some_and(|tls| tls.has_revoked(&certificate.ids)) {
                return Err(io::Error::other("the client's certificate is revoked"));
            }
            let common_name =
                if terms.config.client_ca().is_some() { certificate.common_name } else { header.common_name };
            let is_websocket = takes_websocket && stream.fill_buf().await?.starts_with(b"G");
            acceptor.accept(Stream::Other(stream), terms.describe(address, common_name, is_websocket)).await
        };
        acceptor.within_handshake_timeout(address, rest).await
    }
}

impl Terms {
    pub fn load(config: &ListenerConfig, is_open_by_default: bool) -> Result<Self, Error> {
        let tls = config.tls.clone().map(Tls::load).transpose().map_err(|error| Error(error.message))?;
        Ok(Self { config: config.clone(), tls: tls.map(Arc::new), is_open_by_default })
    }

    fn describe(
        &self,
        address: SocketAddr,
        common_name: Option<lanemq_core::Name>,
        is_websocket: bool,
    ) -> ConnectionInfo {
        let ListenerConfig { service, origins, default_role, .. } = &self.config;
        let has_certificate = self.config.client_ca().is_some() || common_name.is_some();
        let common_name = common_name.filter(|name| !name.is_empty() && self.config.certificate_login);
        let default_role = default_role.clone().filter(|_| common_name.is_some());
        ConnectionInfo {
            protocol: service.protocol,
            options: service.options.values.clone(),
            peer: Peer {
                address,
                external_user: common_name.or_else(|| service.options.user.clone()),
                default_role,
                namespace: self.config.namespace.clone(),
            },
            is_websocket,
            origins: Origins::of(origins.clone(), has_certificate, self.is_open_by_default),
            accepted_at: Instant::now(),
        }
    }
}
