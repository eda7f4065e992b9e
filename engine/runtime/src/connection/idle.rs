//! A plain TCP connection that is quiet has no task, no timer and no buffer: only its socket and what it must remember.

use std::future::poll_fn;
use std::io::{self, Read};
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::pin;
use std::task::Waker;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Connection;
use super::activity::Activity;
use crate::client_login::ClientLogin;
use crate::cluster::BoxFuture;
use crate::rates::Throttle;
use crate::{Adapter, Client, Namespaces, Peer, ShardHandle, Transport, Turn, log_limit};

const FIRST_READ_BYTES: usize = 16 << 10;

/// Runs one connection to its end, or until it is idle. Then it also tells by when it has to be resumed.
pub type Serving = BoxFuture<Option<(IdleConnection, Instant)>>;

/// A resumed connection holds this until it has had its first turn, in which its input goes to the core.
pub type FirstTurn = watch::Receiver<()>;

/// Whoever has it resumes it once its socket is readable, its deadline has come or its waker is woken.
/// Dropping it ends the connection as a lost one.
pub struct IdleConnection {
    socket: std::net::TcpStream,
    rest: Box<dyn Resume>,
}

trait Resume: Send {
    fn client(&self) -> &Client;

    fn resume(self: Box<Self>, stream: TcpStream, read: io::Result<&[u8]>, first_turn: FirstTurn) -> Serving;
}

fn log_loss(error: &io::Error) {
    if log_limit::DISCONNECTS.allows() {
        tracing::warn!(cause = %error, "closing a connection, because its socket cannot be watched");
    }
}

struct IdleState<F> {
    unpack_adapter: F,
    peer: PackedPeer,
    client: Client,
    shard: ShardHandle,
    namespaces: Namespaces,
    /// There is one only with a rate or with heartbeats. It has the time of the last write.
    pace: Option<Box<(Option<Box<Throttle>>, Instant)>>,
    credit_to_grant: u32,
    activity: Activity,
    read_at: Instant,
}

enum PackedPeer {
    /// The listener knows no more than this.
    At(SocketAddrV4),
    Whole(Box<Peer>),
}

impl PackedPeer {
    fn new(peer: Peer) -> Self {
        match peer.address {
            SocketAddr::V4(address) if peer == Peer::at(peer.address) => Self::At(address),
            _ => Self::Whole(Box::new(peer)),
        }
    }

    fn unpack(self) -> Peer {
        match self {
            Self::At(address) => Peer::at(address.into()),
            Self::Whole(peer) => *peer,
        }
    }
}

impl IdleConnection {
    /// Returns false if something has come for it already.
    pub fn set_waker(&self, waker: &Waker) -> bool {
        self.rest.client().replace_waker(waker)
    }

    pub fn resume(mut self, first_turn: FirstTurn) -> Option<Serving> {
        // The runtime takes a new socket for unreadable until its next look. By then the connection could have timed
        // out, or been taken over, with its last packets unread.
        let mut input = [0; FIRST_READ_BYTES];
        let count = match self.socket.read(&mut input) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            count => count,
        };
        let stream = TcpStream::from_std(self.socket).inspect_err(log_loss).ok()?;
        Some(self.rest.resume(stream, count.map(|count| &input[..count]), first_turn))
    }
}

impl AsFd for IdleConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<S: Transport, A: Adapter> Connection<S, A> {
    pub(super) fn is_at_rest(&self) -> bool {
        let Turn {
            output,
            commands,
            after_write,
            byte_credit: 0,
            login: None,
            namespace: None,
            awaits_namespace: false,
            ending: None,
            fault: None,
            large_bodies: _,
            now: _,
        } = &self.turn
        else {
            return false;
        };
        self.input.len() + output.len() + commands.len() + after_write.len() == 0
            && self.large_frame.is_none()
            && self.pending.is_none()
            && self.login.is_done()
            && self.can_read()
    }

    pub(super) fn into_idle(self) -> Option<IdleConnection> {
        // Every field is named, so that a new one cannot be forgotten. Those that are left open are empty, or hints.
        let Self {
            stream,
            adapter,
            peer,
            client,
            shard,
            login,
            throttle,
            credit_to_grant,
            activity,
            read_at,
            written_at,
            timeouts,
            turn: _,
            input: _,
            large_frame: _,
            is_stalled: _,
            has_input_ended: _,
            bytes_read: _,
            command_count: _,
            reads_large: _,
            delivery_bytes: _,
            pending: _,
            charged: _,
            is_timer_set: _,
            is_quiet: _,
        } = self;
        let socket = stream.into_tcp()?.into_std().inspect_err(log_loss).ok()?;
        let rest = IdleState {
            unpack_adapter: adapter.pack(),
            peer: PackedPeer::new(peer),
            client,
            shard,
            namespaces: login.into_namespaces(),
            pace: (throttle.is_some() || timeouts.heartbeat.is_some()).then(|| Box::new((throttle, written_at))),
            credit_to_grant,
            activity,
            read_at,
        };
        Some(IdleConnection { socket, rest: Box::new(rest) })
    }
}

impl<A: Adapter, F: FnOnce() -> A + Send> Resume for IdleState<F> {
    fn client(&self) -> &Client {
        &self.client
    }

    fn resume(self: Box<Self>, stream: TcpStream, read: io::Result<&[u8]>, first_turn: FirstTurn) -> Serving {
        let input = read.as_deref().unwrap_or_default();
        let Self { unpack_adapter, peer, client, shard, namespaces, pace, .. } = *self;
        let Self { credit_to_grant, mut activity, mut read_at, .. } = *self;
        let (throttle, written_at) = pace.map_or((None, read_at), |pace| *pace);
        if !input.is_empty() {
            shard.count_received(input.len());
            read_at = read_at.max(Instant::now());
        }
        let (adapter, peer) = (unpack_adapter(), peer.unpack());
        activity.resume(shard.now());
        let connection = Box::new(Connection {
            throttle,
            credit_to_grant,
            activity,
            input: input.to_vec(),
            is_stalled: !input.is_empty(),
            timeouts: adapter.timeouts(),
            written_at,
            ..Connection::new(stream, adapter, peer, client, shard, ClientLogin::new(namespaces), read_at)
        });
        if let Err(error) = read {
            return Box::pin(async move {
                connection.finish(Err(error)).await;
                None
            });
        }
        let mut first_turn = Some(first_turn);
        Box::pin(async move {
            // The runtime has its look meanwhile. A first write would otherwise wait for it, holding a large buffer.
            tokio::task::yield_now().await;
            let mut running = pin!(connection.run());
            poll_fn(|context| {
                let _until_polled = first_turn.take();
                running.as_mut().poll(context)
            })
            .await
        })
    }
}
