//! The broker as a library, with fe2o3-amqp as its client.

use std::time::{Duration, Instant};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::transaction::{OwnedTransaction, TransactionDischarge, TransactionPosting, TransactionRetirement};
use fe2o3_amqp::types::definitions::{ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, DeleteOnClose, DistributionMode, Header, Message, MessageAnnotations, Modified,
    Properties, Source, Target, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp::types::primitives::{Array, SimpleValue, Symbol, Value};
use fe2o3_amqp::{Connection, Delivery, Receiver, Sender, Session};
use lanemq::{Broker, Config};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use tokio::time::timeout;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
type Text = Message<AmqpValue<String>>;

const NO_LOCAL: u64 = 0x468c_0000_0003;
const SELECTOR: u64 = 0x468c_0000_0004;
const PATIENCE: Duration = Duration::from_secs(30);
const CONFIG: &str = r#"
    listeners = [{ protocol = "amqp", bind = "127.0.0.1:0" }]
    queue_defaults = { retry_delay = "1ms" }
"#;

/// A broker and one client of it, with small frames and a small window.
struct Client {
    session: SessionHandle<()>,
    links: u32,
    url: String,
    _kept: (ConnectionHandle<()>, Broker, tempfile::TempDir),
}

async fn connect(url: &str, id: &str) -> Outcome<ConnectionHandle<()>> {
    let builder = Connection::builder().container_id(id).max_frame_size(512).sasl_profile(SaslProfile::Anonymous);
    Ok(builder.add_desired_capabilities("sole-connection-for-container").open(url).await?)
}

impl Client {
    async fn start() -> Outcome<Self> {
        let directory = tempfile::tempdir()?;
        let broker = Broker::start(Config::parse(CONFIG, directory.path())?).await?;
        let url = format!("amqp://{}", broker.listeners()[0].address);
        let mut connection = connect(&url, "app").await?;
        let session = Session::builder().incoming_window(16).begin(&mut connection).await?;
        Ok(Self { session, links: 0, url, _kept: (connection, broker, directory) })
    }

    fn name(&mut self) -> String {
        self.links += 1;
        format!("link-{}", self.links)
    }

    async fn sender(&mut self, target: impl Into<Target>) -> Outcome<Sender> {
        Ok(Sender::builder().name(self.name()).target(target.into()).attach(&mut self.session).await?)
    }

    async fn send(&mut self, to: &str, messages: impl IntoIterator<Item = Text>) -> Outcome {
        let mut sender = self.sender(to).await?;
        for message in messages {
            assert!(sender.send(message).await?.is_accepted());
        }
        Ok(sender.close().await?)
    }

    async fn receiver(&mut self, source: impl Into<Source>) -> Outcome<Receiver> {
        let name = self.name();
        self.subscriber(&name, source.into()).await
    }

    async fn subscriber(&mut self, name: &str, source: Source) -> Outcome<Receiver> {
        Ok(Receiver::builder().name(name).source(source).auto_accept(false).attach(&mut self.session).await?)
    }
}

fn text(body: &str) -> Text {
    Message::builder().header(Header { durable: true, ..Header::default() }).value(body.to_owned()).build()
}

fn grouped(body: &str, priority: u8) -> Text {
    let header = Header { priority: priority.into(), ..Header::default() };
    let properties = Properties::builder().group_id(body[..1].to_owned()).build();
    Message { header: Some(header), properties: Some(properties), ..text(body) }
}

fn subscription(capabilities: &[&str]) -> Source {
    let capabilities: Vec<_> = capabilities.iter().map(|&name| Symbol::from(name)).collect();
    let source = Source::builder().address("news").capabilities(Array::from(capabilities));
    source.durable(TerminusDurability::UnsettledState).expiry_policy(TerminusExpiryPolicy::Never).build()
}

/// fe2o3-amqp does not export the type of a descriptor, so that is made through serde.
fn filtered(address: &str, descriptor: u64, value: &str) -> Outcome<Source> {
    const ULONG: u8 = 0x80;
    let Value::Described(mut filter) = DeleteOnClose {}.into() else { return Err("it is not described".into()) };
    let variant = MapDeserializer::<_, serde::de::value::Error>::new([(ULONG, descriptor)].into_iter());
    filter.descriptor = Deserialize::deserialize(MapAccessDeserializer::new(variant))?;
    filter.value = value.into();
    Ok(Source::builder().address(address).add_to_filter("filter", *filter).build())
}

async fn next(receiver: &mut Receiver) -> Outcome<Delivery<String>> {
    Ok(timeout(PATIENCE, receiver.recv()).await??)
}

async fn accept(receiver: &mut Receiver, count: usize) -> Outcome<Vec<String>> {
    let mut bodies = Vec::new();
    for _ in 0..count {
        let delivery = next(receiver).await?;
        receiver.accept(&delivery).await?;
        bodies.push(delivery.into_body());
    }
    Ok(bodies)
}

fn count(delivery: &Delivery<String>) -> Option<u32> {
    delivery.message().header.as_ref().map(|header| header.delivery_count)
}

#[tokio::test]
async fn priority_pulls_a_group_forward_and_its_first_message_is_flagged() -> Outcome {
    let mut client = Client::start().await?;
    let sent = [("b1", 5), ("a1", 1), ("b2", 5), ("a2", 9), ("a3", 1)];
    client.send("q", sent.map(|(body, priority)| grouped(body, priority))).await?;
    let mut receiver = client.receiver("q").await?;
    let first = next(&mut receiver).await?;
    let flag = first.message().application_properties.as_ref().and_then(|all| all.get("JMSXGroupFirstForConsumer"));
    assert_eq!((first.body().as_str(), flag), ("a1", Some(&SimpleValue::Bool(true))));
    assert_eq!(accept(&mut receiver, 2).await?, ["b1", "b2"]);
    receiver.accept(&first).await?;
    assert_eq!(accept(&mut receiver, 2).await?, ["a2", "a3"]);
    Ok(())
}

#[tokio::test]
async fn a_large_message_passes_in_small_frames_through_a_small_window() -> Outcome {
    let (mut client, body) = (Client::start().await?, "large ".repeat(20_000));
    client.send("q", [text(&body)]).await?;
    assert_eq!(accept(&mut client.receiver("q").await?, 1).await?, [body]);
    Ok(())
}

#[tokio::test]
async fn each_outcome_has_its_effect() -> Outcome {
    let mut client = Client::start().await?;
    client.send("q", [text("job")]).await?;
    let mut receiver = client.receiver("q").await?;
    let delivery = next(&mut receiver).await?;
    receiver.release(&delivery).await?;
    let delivery = next(&mut receiver).await?;
    assert_eq!(count(&delivery), Some(0));
    let failed = Modified { delivery_failed: Some(true), undeliverable_here: None, message_annotations: None };
    receiver.modify(&delivery, failed).await?;
    let delivery = next(&mut receiver).await?;
    assert_eq!(count(&delivery), Some(1));
    receiver.reject(&delivery, None).await?;
    assert_eq!(accept(&mut client.receiver("q.dlq").await?, 1).await?, ["job"]);
    Ok(())
}

#[tokio::test]
async fn a_presettled_sender_reaches_a_receiver_that_drains_and_settles_second() -> Outcome {
    let mut client = Client::start().await?;
    let sender = Sender::builder().name("s").target("q").sender_settle_mode(SenderSettleMode::Settled);
    let mut sender = sender.attach(&mut client.session).await?;
    sender.send(text("one")).await?;
    let receiver = Receiver::builder().name("r").source("q").receiver_settle_mode(ReceiverSettleMode::Second);
    let mut receiver = receiver.credit_mode(CreditMode::Manual).attach(&mut client.session).await?;
    receiver.set_credit(10).await?;
    receiver.drain().await?;
    assert_eq!(accept(&mut receiver, 1).await?, ["one"]);
    receiver.close().await?;
    client.send("q", [text("two")]).await?;
    assert_eq!(accept(&mut client.receiver("q").await?, 1).await?, ["two"]);
    Ok(())
}

#[tokio::test]
async fn a_transaction_rolls_back_or_commits_its_sends_and_acks() -> Outcome {
    let mut client = Client::start().await?;
    client.send("in", [text("job")]).await?;
    let (mut sender, mut receiver) = (client.sender("out").await?, client.receiver("in").await?);
    for (attempt, result) in [(0, "dropped"), (1, "kept")] {
        let transaction = OwnedTransaction::declare(&mut client.session, result, None).await?;
        let delivery = next(&mut receiver).await?;
        assert_eq!(count(&delivery), Some(attempt));
        transaction.accept(&mut receiver, &delivery).await?;
        transaction.post(&mut sender, text(result)).await?;
        if result == "kept" { transaction.commit().await? } else { transaction.rollback().await? }
    }
    assert_eq!(accept(&mut client.receiver("out").await?, 1).await?, ["kept"]);
    Ok(())
}

#[tokio::test]
async fn a_selector_picks_and_a_browser_leaves_all() -> Outcome {
    let mut client = Client::start().await?;
    let application_properties = Some(ApplicationProperties::builder().insert("size", 7).build());
    client.send("q", [text("plain"), Message { application_properties, ..text("sized") }]).await?;
    let browser = Source::builder().address("q").distribution_mode(DistributionMode::Copy).build();
    assert_eq!(accept(&mut client.receiver(browser).await?, 2).await?, ["plain", "sized"]);
    assert_eq!(accept(&mut client.receiver(filtered("q", SELECTOR, "size > 5")?).await?, 1).await?, ["sized"]);
    // Last, because fe2o3-amqp fails the attach that comes straight after a refused one.
    let refusal = client.receiver(filtered("q", SELECTOR, "size >")?).await.err();
    assert!(format!("{refusal:?}").contains("InvalidField"), "{refusal:?}");
    Ok(())
}

#[tokio::test]
async fn a_client_id_is_unique_and_no_local_leaves_out_its_messages() -> Outcome {
    let mut client = Client::start().await?;
    let twin = async { Outcome::Ok(Session::begin(&mut connect(&client.url, "app").await?).await?) };
    assert!(twin.await.is_err());
    let mut receiver = client.receiver(filtered("topic://t", NO_LOCAL, "")?).await?;
    client.send("topic://t", [text("own")]).await?;
    let mut other = connect(&client.url, "other").await?;
    let mut session = Session::begin(&mut other).await?;
    Sender::attach(&mut session, "s", "topic://t").await?.send(text("foreign")).await?;
    assert_eq!(accept(&mut receiver, 1).await?, ["foreign"]);
    Ok(())
}

#[tokio::test]
async fn a_durable_subscription_outlives_a_detach_but_not_a_close() -> Outcome {
    let mut client = Client::start().await?;
    for capabilities in [&["topic"][..], &["topic", "shared"], &["topic", "shared", "global"]] {
        let receiver = client.subscriber("S", subscription(capabilities)).await?;
        receiver.detach().await.map_err(|(_, error)| error)?;
        client.send("topic://news", [text("kept")]).await?;
        let mut receiver = client.subscriber("S|2", subscription(capabilities)).await?;
        assert_eq!(next(&mut receiver).await?.body(), "kept");
        receiver.close().await?;
        let mut receiver = client.subscriber("S|3", subscription(capabilities)).await?;
        client.send("topic://news", [text("new")]).await?;
        assert_eq!(accept(&mut receiver, 1).await?, ["new"]);
        receiver.close().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_relay_reaches_a_temporary_queue_while_it_lives() -> Outcome {
    let mut client = Client::start().await?;
    let mut receiver = client.receiver(Source::builder().dynamic(true).build()).await?;
    let address = receiver.source().as_ref().and_then(|source| source.address.clone()).ok_or("no address")?;
    let answer = || Message { properties: Some(Properties::builder().to(&address).build()), ..text("answer") };
    let mut relay = client.sender(Target::default()).await?;
    assert!(relay.send(answer()).await?.is_accepted());
    assert_eq!(accept(&mut receiver, 1).await?, ["answer"]);
    receiver.close().await?;
    assert!(relay.send(answer()).await?.is_rejected());
    Ok(())
}

#[tokio::test]
async fn a_delayed_message_waits() -> Outcome {
    let (mut client, began) = (Client::start().await?, Instant::now());
    let delay = MessageAnnotations::builder().insert("x-opt-delivery-delay", Value::Long(500)).build();
    let mut receiver = client.receiver("q").await?;
    client.send("q", [Message { message_annotations: Some(delay), ..text("later") }]).await?;
    assert_eq!(accept(&mut receiver, 1).await?, ["later"]);
    assert!(began.elapsed() >= Duration::from_millis(499));
    Ok(())
}
