//! A UDP listener. Its datagrams become the frames of one raw connection, which a follower relays like any other.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::Peer;
use lanemq_tcp::put_datagram;
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::door::Arrival;
use super::{Door, Listening, cannot_listen};
use crate::Error;
use crate::config::{ListenerConfig, Service};

/// What the kernel is asked to hold while the broker is busy. It drops what comes beyond.
const KERNEL_BUFFER: usize = 4 << 20;
const LARGEST_DATAGRAM: usize = 64 << 10;
const REOPEN_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct UdpListener {
    socket: UdpSocket,
    service: Service,
    pub listening: Listening,
}

fn open_socket(config: &ListenerConfig) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(config.bind), Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_recv_buffer_size(KERNEL_BUFFER)?;
    // Other programs on this machine may listen to the same group.
    socket.set_reuse_address(config.bind.ip().is_multicast())?;
    if config.bind.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&config.bind.into())?;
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
    pub fn bind(config: &ListenerConfig) -> Result<Self, Error> {
        let cannot = |error| cannot_listen("udp", config.bind, &error);
        let socket = open_socket(config).map_err(cannot)?;
        let listening = Listening { scheme: "udp".into(), address: socket.local_addr().map_err(cannot)? };
        Ok(Self { socket, service: config.service.clone(), listening })
    }

    pub async fn run(self, door: Arc<Door>) {
        let vouched_user = if let Service::Raw { user, .. } = &self.service { user.clone() } else { None };
        let peer = Peer { address: self.listening.address, vouched_user };
        loop {
            // Small, so that what has to wait does so in the kernel's buffer, which outlasts a failover.
            let (near, far) = duplex(2 * LARGEST_DATAGRAM);
            let (service, peer, accepted_at) = (self.service.clone(), peer.clone(), Instant::now());
            let arrival = Arrival { service, peer, is_websocket: false, origins: super::Origins::Any, accepted_at };
            if door.has_leader()
                && let Ok(serving) = door.take(far, arrival).await
            {
                // It goes on after this task is aborted, to hand over what it has.
                tokio::spawn(serving);
                self.feed(near, &door).await;
            }
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
    }

    /// Returns when the connection ends, as it does with the leader's term.
    async fn feed(&self, mut connection: DuplexStream, door: &Door) {
        let (mut datagram, mut frames) = (vec![0; LARGEST_DATAGRAM], Vec::new());
        loop {
            tokio::select! {
                biased;
                _ = tokio::io::AsyncReadExt::read_u8(&mut connection) => return,
                _ = self.socket.readable() => {}
            }
            for _ in 0..256 {
                let Ok((length, from)) = self.socket.try_recv_from(&mut datagram) else { break };
                add(&mut frames, from.ip(), &datagram[..length], door);
                if frames.len() >= LARGEST_DATAGRAM {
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

fn add(frames: &mut Vec<u8>, from: IpAddr, body: &[u8], door: &Door) {
    match door.node.limits().message_size {
        limit if body.len() > limit => {
            door.admission.warn(format_args!("dropping a datagram from {from}: limits.message_size is {limit}"))
        }
        _ => put_datagram(frames, from, body),
    }
}
