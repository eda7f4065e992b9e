//! The library: sending and receiving in-process.

use std::time::Duration;

use lanemq::{Broker, Config, Message, Receiver};
use tempfile::TempDir;

async fn start(directory: &TempDir, config: &str) -> Broker {
    let config = Config::parse(&format!("listeners = []\n{config}"), directory).expect("a valid configuration");
    Broker::start(config).await.expect("the broker starts")
}

async fn next(receiver: &mut Receiver) -> lanemq::Delivery {
    let delivery = tokio::time::timeout(Duration::from_secs(30), receiver.receive()).await;
    delivery.expect("a message in time").expect("a message")
}

#[tokio::test]
async fn fields_arrive_whatever_the_users_and_what_is_not_acked_outlives_a_restart() {
    let (directory, users) = (TempDir::new().unwrap(), "users = [{ name = 'nobody', password = 'x' }]");
    let broker = start(&directory, users).await;
    let message = Message::bytes([0xff, 0]).group("g").priority(7).property("unit", "K").dedup_id("once");
    broker.send_all("q", [message.clone(), message, Message::text("second").group("g")]).await.unwrap();
    let mut receiver = broker.receiver("q", 10).await.unwrap();
    let first = next(&mut receiver).await;
    assert_eq!((first.body(), first.group(), first.priority()), (&[0xff, 0][..], Some("g"), 7));
    assert_eq!((first.address(), first.property("unit")), ("q".into(), Some("K".into())));
    first.ack();
    broker.stop().await.unwrap();

    let broker = start(&directory, users).await;
    assert_eq!(next(&mut broker.receiver("q", 10).await.unwrap()).await.body(), b"second");
}

#[tokio::test]
async fn a_dropped_delivery_is_a_failed_attempt_and_a_rejected_one_a_dead_letter() {
    let directory = TempDir::new().unwrap();
    let broker = start(&directory, "queue_defaults = { retry_delay = '1ms' }").await;
    broker.send("q", Message::text("x")).await.unwrap();
    let mut receiver = broker.receiver("q", 1).await.unwrap();
    next(&mut receiver).await.release();
    drop(next(&mut receiver).await);
    let third = next(&mut receiver).await;
    assert_eq!(third.delivery_count(), 1);
    third.reject();
    assert_eq!(next(&mut broker.receiver("q.dlq", 1).await.unwrap()).await.body(), b"x");
}

#[tokio::test]
async fn many_messages_keep_their_order() {
    let directory = TempDir::new().unwrap();
    let broker = start(&directory, "").await;
    let mut receiver = broker.receiver("topic://t/#", 100).await.unwrap();
    broker.send_all("topic://t/1", (0..5000).map(|n| Message::text(format!("{n:0200}")))).await.unwrap();
    for n in 0..5000 {
        let delivery = next(&mut receiver).await;
        assert_eq!(delivery.body(), format!("{n:0200}").as_bytes());
        delivery.ack();
    }
}

#[tokio::test]
async fn errors_name_their_cause() {
    let directory = TempDir::new().unwrap();
    let broker = start(&directory, "queue_defaults = { require_group = true }").await;
    let refusal = async |address| broker.send(address, Message::text("")).await.unwrap_err().to_string();
    assert!(refusal("q").await.contains("requires a group") && refusal("topic://+").await.contains("contains + or #"));
    let mut receiver = broker.receiver("q", 1).await.unwrap();
    broker.stop().await.unwrap();
    assert_eq!(receiver.receive().await.unwrap_err().to_string(), "the broker has stopped");
}

/// Tries until the node has a leader.
async fn send_once_served(broker: &Broker, body: &str) {
    let sending = async {
        while broker.send("q", Message::text(body).group("g").dedup_id(body)).await.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), sending).await.expect("a leader in time");
}

#[tokio::test]
async fn every_node_of_a_cluster_sends_and_receives() {
    // No other test has these loopback addresses.
    let subnet = format!("127.251.{}", std::process::id() % 250);
    let members =
        format!("[{{ name = 'a', address = '{subnet}.1:7700' }}, {{ name = 'b', address = '{subnet}.2:7700' }}]");
    let mut nodes = Vec::new();
    for own in ["node = 'a'", "node = 'b'", "role = 'gateway'"] {
        let directory = TempDir::new().unwrap();
        let config = format!("[cluster]\n{own}\nsecret = 'only the members know this'\nmembers = {members}");
        nodes.push((start(&directory, &config).await, directory));
    }
    for (receiving, _) in &nodes {
        let bodies = ["1", "2", "3"].map(|number| format!("{number} for {receiving:p}"));
        for ((sending, _), body) in nodes.iter().zip(&bodies) {
            send_once_served(sending, body).await;
        }
        let mut receiver = receiving.receiver("q", 1).await.unwrap();
        for body in &bodies {
            let delivery = next(&mut receiver).await;
            assert_eq!(delivery.body(), body.as_bytes());
            delivery.ack();
        }
    }
}
