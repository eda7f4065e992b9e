//! The broker's figures as retained topics, under the names that Mosquitto's users monitor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_core::requests::{GetStats, PublishInternal};
use lanemq_core::{Address, Envelope, Format, QoS, Stats, Time};
use lanemq_runtime::{Namespace, ShardHandle, Traffic};

const INTERVAL: Duration = Duration::from_secs(10);
const LOAD_MINUTES: [u8; 3] = [1, 5, 15];

/// Keeps what the maxima and the moving averages need.
#[derive(Default)]
struct History {
    uptime: Duration,
    max_clients: usize,
    max_memory: u64,
    loads: HashMap<&'static str, Load>,
}

/// Averages a counter's rise per minute.
#[derive(Default)]
struct Load {
    count: u64,
    averages: [f64; LOAD_MINUTES.len()],
}

impl Load {
    fn add(&mut self, count: u64, elapsed: Duration) {
        let minutes = elapsed.as_secs_f64().max(0.001) / 60.0;
        let rate = count.saturating_sub(self.count) as f64 / minutes;
        self.count = count;
        for (average, span) in self.averages.iter_mut().zip(LOAD_MINUTES) {
            *average = rate + (*average - rate) * (-minutes / f64::from(span)).exp();
        }
    }
}

impl History {
    fn add(&mut self, stats: &Stats, traffic: Traffic, uptime: Duration) -> Vec<(String, String)> {
        let elapsed = uptime.saturating_sub(self.uptime);
        self.uptime = uptime;
        self.max_clients = self.max_clients.max(stats.sessions_online);
        self.max_memory = self.max_memory.max(stats.memory.total());
        let mut figures = vec![
            ("clients/maximum".into(), self.max_clients.to_string()),
            ("heap/maximum".into(), self.max_memory.to_string()),
        ];
        for (name, count) in [
            ("messages/received", stats.published),
            ("messages/sent", stats.delivered),
            ("publish/received", stats.published),
            ("publish/sent", stats.delivered),
            ("publish/dropped", stats.dropped()),
            ("bytes/received", traffic.received),
            ("bytes/sent", traffic.sent),
        ] {
            let load = self.loads.entry(name).or_default();
            load.add(count, elapsed);
            for (average, span) in load.averages.iter().zip(LOAD_MINUTES) {
                figures.push((format!("load/{name}/{span}min"), format!("{average:.2}")));
            }
        }
        figures
    }
}

pub async fn publish(namespace: Namespace) {
    let started = Instant::now();
    loop {
        let shard = namespace.shard_that(ShardHandle::is_leading).await;
        let mut last = HashMap::new();
        let mut history = History::default();
        while let Ok(stats) = shard.admin(GetStats {}).await {
            let traffic = shard.traffic();
            let uptime = started.elapsed();
            let mut all = figures(&stats, traffic, uptime);
            all.extend(history.add(&stats, traffic, uptime));
            let mut envelopes = Vec::new();
            for (name, value) in all {
                if last.get(&name) != Some(&value) {
                    envelopes.push(Arc::new(retained(&name, value.clone(), shard.now())));
                    last.insert(name, value);
                }
            }
            // If the core has stopped, the next request ends the loop.
            let _ = shard.admin(PublishInternal { envelopes }).await;
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

fn retained(name: &str, value: String, now: Time) -> Envelope {
    let address = Address::Topic(format!("$SYS/broker/{name}").into());
    let mut envelope = Envelope::new(address, Arc::default(), Format::PLAIN, value.into(), now);
    envelope.qos = Some(QoS::AtMostOnce);
    envelope.retain = true;
    envelope
}

fn figures(stats: &Stats, traffic: Traffic, uptime: Duration) -> Vec<(String, String)> {
    let counts = [
        ("clients/connected", stats.sessions_online as u64),
        ("clients/disconnected", (stats.sessions - stats.sessions_online) as u64),
        ("clients/total", stats.sessions as u64),
        ("messages/received", stats.published),
        ("messages/sent", stats.delivered),
        ("messages/stored", (stats.messages + stats.retained) as u64),
        ("store/messages/count", (stats.messages + stats.retained) as u64),
        ("publish/messages/received", stats.published),
        ("publish/messages/sent", stats.delivered),
        ("publish/messages/dropped", stats.dropped()),
        ("retained messages/count", stats.retained as u64),
        ("subscriptions/count", stats.subscriptions as u64),
        ("bytes/received", traffic.received),
        ("bytes/sent", traffic.sent),
        ("heap/current", stats.memory.total()),
    ];
    let texts = [
        ("version", concat!("lanemq version ", env!("CARGO_PKG_VERSION")).into()),
        ("uptime", format!("{} seconds", uptime.as_secs())),
    ];
    counts
        .into_iter()
        .map(|(name, count)| (name, count.to_string()))
        .chain(texts)
        .map(|(name, value)| (name.into(), value))
        .collect()
}
