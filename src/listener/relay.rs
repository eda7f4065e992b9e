//! A follower's side of a client: what it tells the leader about it, and passing its bytes on.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use lanemq_core::{Address, Name};
use lanemq_runtime::cluster::Relay;
use lanemq_runtime::{Peer, Transport};
use lanemq_tcp::Framing;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, copy, sink, split};
use tokio::time::{Instant, timeout};

use super::Origins;
use super::door::Arrival;
use crate::config::Service;

/// How long one side may go on once the other has ended.
const LINGER: Duration = Duration::from_secs(2);

/// It describes the listener, because the leader need not have the same ones.
#[derive(Serialize, Deserialize)]
struct Preamble {
    protocol: Protocol,
    address: SocketAddr,
    user: Option<Name>,
    is_websocket: bool,
    is_open_by_default: bool,
    origins: Option<Vec<String>>,
    has_users: bool,
}

#[derive(Serialize, Deserialize)]
enum Protocol {
    Amqp,
    Mqtt,
    Tcp,
    Raw { to: String, has_lengths: bool },
    Udp { to: String },
    Http,
}

pub fn preamble(arrival: &Arrival, has_users: bool) -> io::Result<Vec<u8>> {
    let protocol = match &arrival.service {
        Service::Amqp => Protocol::Amqp,
        Service::Mqtt => Protocol::Mqtt,
        Service::Tcp => Protocol::Tcp,
        Service::Raw { to, framing: Framing::Datagram, .. } => Protocol::Udp { to: to.to_string() },
        Service::Raw { to, framing, .. } => {
            Protocol::Raw { to: to.to_string(), has_lengths: *framing == Framing::Length }
        }
        Service::Http => Protocol::Http,
    };
    let Arrival { peer: Peer { address, ref vouched_user }, is_websocket, ref origins, .. } = *arrival;
    Ok(serde_json::to_vec(&Preamble {
        protocol,
        address,
        user: vouched_user.clone(),
        is_websocket,
        is_open_by_default: matches!(origins, Origins::Local),
        origins: if let Origins::Listed(listed) = origins { Some(listed.clone()) } else { None },
        has_users,
    })?)
}

/// With whether the follower has users.
pub fn arrival(preamble: &[u8]) -> Option<(Arrival, bool)> {
    let Preamble { protocol, address, user, is_websocket, is_open_by_default, origins, has_users } =
        serde_json::from_slice(preamble).ok()?;
    let service = match protocol {
        Protocol::Amqp => Service::Amqp,
        Protocol::Mqtt => Service::Mqtt,
        Protocol::Tcp => Service::Tcp,
        Protocol::Raw { to, has_lengths } => {
            let framing = if has_lengths { Framing::Length } else { Framing::Lines };
            Service::Raw { to: Address::parse(&to).ok()?, framing, user: None }
        }
        Protocol::Udp { to } => Service::Raw { to: Address::parse(&to).ok()?, framing: Framing::Datagram, user: None },
        Protocol::Http => Service::Http,
    };
    let peer = Peer { address, vouched_user: user };
    let origins = Origins::of(origins, peer.vouched_user.is_some(), is_open_by_default);
    Some((Arrival { service, peer, is_websocket, origins, accepted_at: Instant::now() }, has_users))
}

pub async fn pass_on(client: impl Transport, Relay { link, closing, lapse }: Relay) {
    let ((mut from_client, mut to_client), (mut from_leader, mut to_leader)) = (split(client), split(link));
    let up = async {
        let is_closing = matches!(select(closing, pin!(copy(&mut from_client, &mut to_leader))).await, Either::Left(_));
        let _ = to_leader.shutdown().await;
        if is_closing {
            // Closing with input unread would reset the connection, and could destroy the last answers.
            let _ = copy(&mut from_client, &mut sink()).await;
        }
    };
    let down = async {
        let _ = copy(&mut from_leader, &mut to_client).await;
        // Closing with input unread would reset the link, and could destroy the client's last acks.
        let _ =
            timeout(LINGER, async { (to_client.shutdown().await, copy(&mut from_leader, &mut sink()).await) }).await;
    };
    let both = async {
        match select(pin!(up), pin!(down)).await {
            Either::Left(((), down)) => down.await,
            Either::Right(((), up)) => drop(timeout(LINGER, up).await),
        }
    };
    select(pin!(both), lapse).await;
}
