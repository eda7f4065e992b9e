//! Copies a client's bytes between a follower and the leader.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use lanemq_runtime::Transport;
use lanemq_runtime::cluster::Relay;
use tokio::io::{AsyncWriteExt, copy, sink, split};
use tokio::time::timeout;

/// One side may go on for this long once the other has ended.
const LINGER: Duration = Duration::from_secs(2);

pub async fn copy_both_ways(client: impl Transport, Relay { link, closing, leader_lost }: Relay) {
    let (mut from_client, mut to_client) = split(client);
    let (mut from_leader, mut to_leader) = split(link);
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
        let drain = async {
            let _ = to_client.shutdown().await;
            let _ = copy(&mut from_leader, &mut sink()).await;
        };
        let _ = timeout(LINGER, drain).await;
    };
    let both = async {
        match select(pin!(up), pin!(down)).await {
            Either::Left(((), down)) => down.await,
            Either::Right(((), up)) => {
                let _ = timeout(LINGER, up).await;
            }
        }
    };
    select(pin!(both), leader_lost).await;
}
