//! One look at a broker, and the rates between two.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use hyper::Method;
use serde_json::Value;

use crate::cli::api::{Api, encoded};
use crate::cli::table;

const MAX_QUEUES: usize = 5000;

pub struct Figures {
    at: Instant,
    overview: Value,
    queues: Value,
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn state(queue: &Value) -> Option<String> {
    match number(&queue["parked_groups"]) {
        _ if queue["paused"] == true => Some("paused".into()),
        0 if queue["ready"] == 0 => None,
        0 if queue["takes_dead_letters"] == true => Some("dead letters".into()),
        0 => (queue["consumers"] == 0).then(|| "no consumer".into()),
        parked => Some(format!("{parked} parked")),
    }
}

impl Figures {
    pub async fn fetch(api: &Api, search: &str) -> Result<Self> {
        let overview = api.request(Method::GET, "overview", None).await?;
        let queues = api.list(&format!("queues?search={}", encoded(search)), MAX_QUEUES).await?;
        Ok(Self { at: Instant::now(), overview, queues })
    }

    fn queues(&self) -> impl Iterator<Item = &Value> {
        self.queues["items"].as_array().into_iter().flatten()
    }

    /// The queues with the most waiting come first, and then the busiest.
    pub fn describe(&self, earlier: &Self) -> String {
        let seconds = (self.at - earlier.at).as_secs_f64().max(0.001);
        let rate =
            |now: &Value, before: &Value| (number(now).saturating_sub(number(before)) as f64 / seconds).round() as u64;
        let counts_before: HashMap<_, _> = earlier.queues().map(|queue| (&queue["name"], &queue["counts"])).collect();
        let mut queues: Vec<_> = self.queues().cloned().collect();
        for queue in &mut queues {
            let before = counts_before.get(&queue["name"]).copied().unwrap_or(&Value::Null);
            queue["in/s"] = rate(&queue["counts"]["enqueued"], &before["enqueued"]).into();
            queue["acks/s"] = rate(&queue["counts"]["accepted"], &before["accepted"]).into();
            queue["state"] = state(queue).into();
        }
        queues.sort_by_key(|queue| Reverse((number(&queue["ready"]), number(&queue["in/s"]))));
        let overview = &self.overview;
        let [published, delivered] = ["published", "delivered"].map(|key| rate(&overview[key], &earlier.overview[key]));
        let [used, limit] = ["memory_bytes", "memory_limit_bytes"].map(|key| ByteSize(number(&overview[key])));
        let connections: u64 = overview["connections"].as_object().into_iter().flatten().map(|(_, n)| number(n)).sum();
        let messages = number(&overview["messages"]);
        let mut lines = vec![
            format!("{published} published and {delivered} delivered a second"),
            format!("{messages} messages, {connections} connections, {used} of {limit} memory"),
        ];
        let warnings = [
            (overview["memory_full"] == true, "The memory is full: sends wait."),
            (overview["disk_low"] == true, "The disk is low: durable sends wait."),
            (!self.queues["next"].is_null(), "There are more queues: narrow the view with --search."),
        ];
        lines.extend(warnings.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.into()));
        let keys = ["name", "ready", "in_flight", "in/s", "acks/s", "consumers", "oldest_age_ms", "state"];
        format!("{}\n\n{}", lines.join("\n"), table::table(&queues.into(), &keys, "There is no queue."))
    }
}
