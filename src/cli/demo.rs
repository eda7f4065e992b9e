//! Runs `lanemq demo`: a broker, devices and workers in one process, over real sockets.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use lanemq::{Broker, Config};
use tokio::sync::watch;

use lanemq_client::{ConnectOptions, Connection, Endpoint, Incoming, Outgoing, Role};

const DEVICES: usize = 30;
const READINGS: u64 = 20;
const ALARMED: &str = "d17";
const MESSAGES: usize = DEVICES * READINGS as usize + 1;
const WORKERS: usize = 3;
/// The last worker dies on this message, without acknowledging it.
const FATAL_MESSAGE: usize = 70;
const TIMEOUT: Duration = Duration::from_secs(60);

const CONFIG: &str = r#"
listeners = [{ protocol = "mqtt", bind = "127.0.0.1:0" }, { protocol = "amqp", bind = "127.0.0.1:0" }]
topics = [
    { match = "devices/{device}/alarm", group = "{device}", priority = 9 },
    { match = "devices/{device}/#", group = "{device}" },
]
queues = [{ name = "telemetry", topics = ["devices/#"] }]
limits = { disk_free = "1MiB" }
"#;

/// Stands for a message that a worker has acknowledged.
struct Handled {
    worker: usize,
    device: String,
    /// This is the device's own count, from the body.
    number: u64,
    is_repeat: bool,
}

pub async fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let broker = Broker::start(Config::parse(CONFIG, &directory)?).await?;
    let [mqtt, amqp] = [0, 1]
        .map(|index| &broker.listeners()[index])
        .map(|at| Endpoint::at(format!("{}://{}", at.scheme, at.address)));
    println!("A broker runs in this process. One rule makes each device a group, another gives alarms priority 9.\n");
    let handled =
        tokio::time::timeout(TIMEOUT, play(&mqtt, &amqp)).await.context("the messages did not all arrive")??;
    broker.stop().await?;
    verify(&handled)
}

async fn play(mqtt: &Endpoint, amqp: &Endpoint) -> Result<Vec<Handled>> {
    try_join_all((1..=DEVICES).map(|device| publish(mqtt, format!("devices/d{device}/temp"), 1..=READINGS))).await?;
    println!("1. {DEVICES} MQTT 3.1.1 devices have sent {READINGS} readings each. All are on disk.");
    publish(mqtt, format!("devices/{ALARMED}/alarm"), READINGS + 1..=READINGS + 1).await?;
    println!("2. Last of all, {ALARMED} has raised an alarm.");
    println!(
        "3. {WORKERS} AMQP workers start on the queue. Worker {WORKERS} will die on its {FATAL_MESSAGE}th message.\n"
    );

    let options = ConnectOptions::new("telemetry", Role::Receive { credit: 1, max: u64::MAX });
    let workers = try_join_all((0..WORKERS).map(|_| Connection::open(amqp, &options))).await?;
    let handled = RefCell::new(Vec::new());
    let done = watch::Sender::new(false);
    try_join_all((1..).zip(workers).map(|(worker, connection)| work(worker, connection, &handled, &done))).await?;
    Ok(handled.into_inner())
}

async fn publish(endpoint: &Endpoint, topic: String, numbers: impl Iterator<Item = u64>) -> Result<()> {
    let mut device =
        Connection::open(endpoint, &ConnectOptions { is_mqtt_5: false, ..ConnectOptions::new(&topic, Role::Send) })
            .await?;
    for number in numbers {
        device.send(&Outgoing { body: number.to_string().as_bytes(), ..Outgoing::default() })?;
    }
    while device.unconfirmed() > 0 {
        device.turn(|_| Ok(false)).await?;
    }
    device.close().await
}

async fn work(
    worker: usize,
    mut connection: Connection,
    handled: &RefCell<Vec<Handled>>,
    done: &watch::Sender<bool>,
) -> Result<()> {
    let mut taken = 0;
    let mut is_done = done.subscribe();
    let has_died = |taken| worker == WORKERS && taken >= FATAL_MESSAGE;
    while !has_died(taken) {
        let take = |message: Incoming| {
            taken += 1;
            let (delivery, envelope, content) = message.decode()?;
            let device = envelope.group.context("a message has no group")?.into();
            let number = str::from_utf8(&content.body)?.parse()?;
            if !has_died(taken) {
                handled.borrow_mut().push(Handled { worker, device, number, is_repeat: delivery.delivery_count > 0 });
            }
            done.send_replace(handled.borrow().len() >= MESSAGES);
            Ok(!has_died(taken))
        };
        tokio::select! {
            turn = connection.turn(take) => turn?,
            _ = is_done.wait_for(|is_done| *is_done) => return connection.close().await,
        }
    }
    Ok(())
}

fn verify(handled: &[Handled]) -> Result<()> {
    let mut by_device: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for message in handled {
        by_device.entry(message.device.as_str()).or_default().push(message);
    }
    let is_whole = |(device, messages): (&&str, &Vec<&Handled>)| {
        messages.iter().map(|message| message.number).eq(1..=READINGS + u64::from(*device == ALARMED))
    };
    check(
        by_device.len() == DEVICES && by_device.iter().all(is_whole),
        format!("all {MESSAGES} messages were handled once, each device's in order"),
    )?;

    let changes =
        by_device.values().flat_map(|messages| messages.windows(2)).filter(|pair| pair[0].worker != pair[1].worker);
    let moved: Vec<_> = changes.map(|pair| pair[0]).collect();
    check(
        moved.iter().all(|last| last.worker == WORKERS),
        "a device stayed with its worker for as long as that worker lived".into(),
    )?;
    let repeats = handled.iter().filter(|message| message.is_repeat).count();
    check(
        repeats > 0,
        format!(
            "the dead worker's devices went on elsewhere ({} of them), and what it held came again, marked as a repeat",
            moved.len()
        ),
    )?;

    let worker = by_device[ALARMED][0].worker;
    let firsts: BTreeSet<_> = handled
        .iter()
        .filter(|message| message.worker == worker)
        .take(READINGS as usize + 1)
        .map(|message| message.device.as_str())
        .collect();
    check(
        firsts == BTreeSet::from([ALARMED]),
        format!(
            "the alarm pulled {ALARMED} ahead: worker {worker} began with its {READINGS} readings and then the alarm"
        ),
    )
}

fn check(holds: bool, claim: String) -> Result<()> {
    ensure!(holds, "it is NOT true that {claim}");
    println!("Verified: {claim}.");
    Ok(())
}
