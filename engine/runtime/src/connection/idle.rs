//! A plain TCP connection that is quiet has no task, no timer and no buffer: only its socket and what it must remember.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::Waker;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use super::activity::Activity;
use super::{Connection, connection_is_lost};
use crate::client_login::ClientLogin;
use crate::rates::Throttle;
use crate::{Adapter, Client, Peer, Serving, ShardHandle, Transport};

/// A new registration learns what its socket can do at the runtime's next look. A full socket may never say anything.
const READINESS_WAIT: Duration = Duration::from_millis(10);

/// Whoever has it resumes it once its socket is readable, its deadline has come or its waker is woken.
/// Dropping it ends the connection as a lost one.
pub struct IdleConnection {
    socket: std::net::TcpStream,
    rest: Box<dyn Resume>,
}

trait Resume: Send {
    fn client(&self) -> &Client;

    fn resume(self: Box<Self>, stream: TcpStream) -> Serving;
}

struct Kept<F> {
    unpack_adapter: F,
    address: SocketAddr,
    /// There is one only if the listener knows more than the address.
    peer: Option<Box<Peer>>,
    client: Client,
    shard: ShardHandle,
    login: ClientLogin,
    throttle: Option<Box<Throttle>>,
    credit_to_grant: u32,
    activity: Activity,
    read_at: Instant,
    written_at: Instant,
}

impl IdleConnection {
    /// Returns false if something has come for it already.
    pub fn set_waker(&self, waker: &Waker) -> bool {
        self.rest.client().replace_waker(waker)
    }

    pub fn resume(self) -> Option<Serving> {
        let stream = TcpStream::from_std(self.socket).inspect_err(connection_is_lost).ok()?;
        Some(self.rest.resume(stream))
    }
}

impl AsFd for IdleConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<S: Transport, A: Adapter> Connection<S, A> {
    /// All that this leaves out is empty whenever a turn has ended.
    pub(super) fn is_at_rest(&self) -> bool {
        self.input.is_empty()
            && self.large_frame.is_none()
            && self.pending.is_none()
            && self.turn.output.is_empty()
            && self.turn.after_write.is_empty()
            && self.turn.byte_credit == 0
            && self.login.is_done()
            && self.can_read()
    }

    pub(super) fn into_idle(self) -> Option<IdleConnection> {
        let Self { stream, adapter, peer, client, shard, login, throttle, .. } = self;
        let Self { credit_to_grant, activity, read_at, written_at, .. } = self;
        let socket = stream.into_tcp()?.into_std().inspect_err(connection_is_lost).ok()?;
        let rest = Kept {
            unpack_adapter: adapter.pack(),
            address: peer.address,
            peer: (peer != Peer::at(peer.address)).then(|| Box::new(peer)),
            client,
            shard,
            login,
            throttle,
            credit_to_grant,
            activity,
            read_at,
            written_at,
        };
        Some(IdleConnection { socket, rest: Box::new(rest) })
    }
}

impl<A: Adapter, F: FnOnce() -> A + Send> Resume for Kept<F> {
    fn client(&self) -> &Client {
        &self.client
    }

    fn resume(self: Box<Self>, stream: TcpStream) -> Serving {
        let Self { unpack_adapter, address, peer, client, shard, login, throttle, .. } = *self;
        let Self { credit_to_grant, mut activity, read_at, written_at, .. } = *self;
        let (adapter, peer) = (unpack_adapter(), peer.map_or(Peer::at(address), |peer| *peer));
        activity.resume(shard.now());
        let connection = Box::new(Connection {
            throttle,
            credit_to_grant,
            activity,
            timeouts: adapter.timeouts(),
            written_at,
            ..Connection::new(stream, adapter, peer, client, shard, login, read_at)
        });
        Box::pin(async move {
            // Without this it could time out with a ping unread, or take its socket for full.
            let _ = Box::pin(tokio::time::timeout(READINESS_WAIT, connection.stream.writable())).await;
            connection.run().await
        })
    }
}
