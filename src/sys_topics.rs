//! The broker's figures as retained topics, under the names that Mosquitto's users monitor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_core::{Address, Envelope, Format, Stats};
use lanemq_runtime::{Engine, Traffic};

const EVERY: Duration = Duration::from_secs(10);

pub async fn publish(engine: Engine) {
    let (started, mut last) = (Instant::now(), HashMap::new());
    while let Ok(stats) = engine.call(|core| core.stats()).await {
        let changed = figures(&stats, engine.traffic(), started.elapsed()).into_iter();
        let changed = changed.filter(|(name, value)| last.insert(*name, value.clone()).as_ref() != Some(value));
        let envelopes: Vec<_> = changed.map(|(name, value)| Arc::new(retained(name, value))).collect();
        let _ = engine.call(|core| envelopes.into_iter().for_each(|envelope| core.announce(envelope))).await;
        tokio::time::sleep(EVERY).await;
    }
}

fn retained(name: &str, value: String) -> Envelope {
    let address = Address::Topic(format!("$SYS/broker/{name}").into());
    let mut envelope = Envelope::new(address, Arc::default(), Format::Plain, value.into(), lanemq_runtime::now());
    envelope.retain = true;
    envelope
}

fn figures(stats: &Stats, traffic: Traffic, uptime: Duration) -> Vec<(&'static str, String)> {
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
        ("publish/messages/dropped", stats.dropped),
        ("retained messages/count", stats.retained as u64),
        ("subscriptions/count", stats.subscriptions as u64),
        ("bytes/received", traffic.received),
        ("bytes/sent", traffic.sent),
        ("heap/current", stats.memory),
    ];
    let texts = [
        ("version", concat!("lanemq version ", env!("CARGO_PKG_VERSION")).into()),
        ("uptime", format!("{} seconds", uptime.as_secs())),
    ];
    counts.into_iter().map(|(name, count)| (name, count.to_string())).chain(texts).collect()
}
