//! A UDP listener. Its datagrams become the frames of one raw connection.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use lanemq_core::Name;
use lanemq_runtime::{Peer, PutDatagram, Stream};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::acceptor::{Acceptor, ConnectionInfo};
use crate::config::{ListenerConfig, Service};
use crate::origins::Origins;

/// The kernel is asked to hold this much while the broker is busy. It drops what comes beyond.
const KERNEL_BUFFER: usize = 4 << 20;
const MAX_DATAGRAM_BYTES: usize = 64 << 10;
const REOPEN_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct UdpListener {
    socket: UdpSocket,
    service: Service,
    namespace: Option<Name>,
    put_datagram: PutDatagram,
    pub address: SocketAddr,
}

fn open_socket(config: &ListenerConfig, address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(config.bind), Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_recv_buffer_size(KERNEL_BUFFER)?;
    // Other programs on this machine may listen to the same group.
    socket.set_reuse_address(config.bind.ip().is_multicast())?;
    if config.bind.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    match config.bind {
        _ if !config.bind.ip().is_multicast() => {}
        SocketAddr::V4(group) => {
            socket.join_multicast_v4(group.ip(), &config.interface.unwrap_or(Ipv4Addr::UNSPECIFIED))?
        }
        SocketAddr::V6(group) => socket.join_multicast_v6(group.ip(), group.scope_id())?,
    }
    UdpSocket::from_std(socket.into())
}

impl UdpListener {
    pub fn bind(config: &ListenerConfig, address: SocketAddr, put_datagram: PutDatagram) -> io::Result<Self> {
        let socket = open_socket(config, address)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            service: config.service.clone(),
            namespace: config.namespace.clone(),
            put_datagram,
        })
    }

    pub async fn run(self, acceptor: Arc<Acceptor>) {
        loop {
            // The pipe is small, so that what has to wait does so in the kernel's buffer, which outlasts a failover.
            let (writer, reader) = duplex(2 * MAX_DATAGRAM_BYTES);
            let info = ConnectionInfo {
                protocol: self.service.protocol,
                options: self.service.options.values.clone(),
                peer: Peer {
                    external_user: self.service.options.user.clone(),
                    namespace: self.namespace.clone(),
                    ..Peer::at(self.address)
                },
                is_websocket: false,
                origins: Origins::Any,
                accepted_at: Instant::now(),
            };
            if acceptor.has_leader(&info.peer)
                && let Ok(serving) = acceptor.accept(Stream::Other(Box::new(reader)), info).await
            {
                // It goes on after this task is aborted, to hand over what it has.
                tokio::spawn(serving);
                self.feed(writer, &acceptor).await;
            }
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
    }

    /// Returns when the connection ends, as it does when there is no leader for too long.
    async fn feed(&self, mut connection: DuplexStream, acceptor: &Acceptor) {
        let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
        let mut frames = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = connection.read_u8() => return,
                _ = self.socket.readable() => {}
            }
            let limit = acceptor.limits().message_size;
            for _ in 0..256 {
                let Ok((length, from)) = self.socket.try_recv_from(&mut datagram) else { break };
                let from = from.ip();
                if length > limit {
                    acceptor
                        .admission()
                        .warn(format_args!("dropping a datagram from {from}: limits.message_size is {limit}"));
                    continue;
                }
                (self.put_datagram)(&mut frames, from, &datagram[..length]);
                if frames.len() >= MAX_DATAGRAM_BYTES {
                    break;
                }
            }
            if connection.write_all(&frames).await.is_err() {
                return;
            }
            frames.clear();
        }
    }
}
