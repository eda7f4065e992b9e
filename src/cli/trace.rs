//! Runs `lanemq trace`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use hyper::Method;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::api::Api;
use super::{table, terminal};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Trace {
    /// Only messages in this queue
    #[arg(long)]
    queue: Option<String>,
    /// Only messages of this group
    #[arg(long)]
    group: Option<String>,
    /// Only messages sent to topics that match this filter
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,
    /// Only messages that this client sends or receives
    #[arg(long)]
    client: Option<String>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Print each event as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

fn line(event: &Value) -> String {
    let at = UNIX_EPOCH + Duration::from_millis(event["at_ms"].as_u64().unwrap_or(0));
    let keys = ["queue", "group", "seq", "address", "client", "detail", "traceparent"]
        .into_iter()
        .filter(|key| !event[key].is_null());
    let fields: Vec<_> = keys.map(|key| format!("{key}={}", table::cell(event, key))).collect();
    format!("{} {:<13} {}", humantime::format_rfc3339_millis(at), table::cell(event, "step"), fields.join(" "))
}

impl Trace {
    pub async fn run(self) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let filter = json!({ "queue": self.queue, "group": self.group, "topic": self.topic, "client": self.client });
        let route = format!("traces/{}", self.api.request(Method::POST, "traces", Some(filter)).await?["id"]);
        eprintln!("Tracing. Ctrl-C ends it.");
        tokio::select! {
            result = self.follow(&route) => result?,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        self.api.request(Method::DELETE, &route, None).await?;
        Ok(())
    }

    async fn follow(&self, route: &str) -> Result<()> {
        let mut next = 0;
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            let page =
                self.api.request(Method::GET, &format!("{route}?limit={}&cursor={next}", left.min(1000)), None).await?;
            let events = page["items"].as_array().map_or(&[][..], Vec::as_slice);
            for event in events {
                let number = event["number"].as_u64().unwrap_or(next);
                if number > next {
                    eprintln!("{} events were missed: narrow the trace.", number - next);
                }
                next = number + 1;
                left = left.saturating_sub(1);
                if !terminal::print(if self.json { terminal::json(event) } else { line(event) })? {
                    return Ok(());
                }
            }
            if events.is_empty() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }
}
