//! Runs `lanemq create` and `lanemq settings`.

use anyhow::{Context, Result};
use clap::Args;
use hyper::{Method, header};
use serde_json::{Map, Value, json};

use super::queue_actions::Queue;
use super::table;

#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    queue: Queue,
    /// Keys of a [[queues]] entry, such as ttl=1h or topics=a/#,b/#. KEY= takes a key back to its default
    #[arg(value_name = "KEY=VALUE", value_parser = key_and_value)]
    changes: Vec<(String, Value)>,
}

fn key_and_value(text: &str) -> Result<(String, Value)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE, such as ttl=1h")?;
    let value = match key {
        _ if value.is_empty() => Value::Null,
        "topics" if !value.starts_with('[') => value.split(',').collect(),
        _ if key.starts_with("dead_letter") && key != "dead_letter_expired" => value.into(),
        _ => serde_json::from_str(value).unwrap_or(value.into()),
    };
    Ok((key.into(), value))
}

impl Settings {
    fn body(&self) -> Option<Value> {
        Some(Map::from_iter(self.changes.clone()).into())
    }

    pub async fn create(self) -> Result<()> {
        let api = self.queue.output.api.with_header(header::IF_NONE_MATCH, "*");
        let reply = api.request(Method::PUT, &self.queue.route(""), self.body()).await?;
        self.queue.output.print(&reply, |_| "The queue is created.".into())
    }

    pub async fn show_or_change(self) -> Result<()> {
        let Queue { output, .. } = &self.queue;
        let reply = match self.changes.is_empty() {
            true => output.api.request(Method::GET, &self.queue.route("/settings"), None).await?,
            false => output.api.request(Method::PATCH, &self.queue.route(""), self.body()).await?,
        };
        let is_wanted = |key: &&String| self.changes.is_empty() || self.changes.iter().any(|(own, _)| own == *key);
        let row = |key: &String| {
            let value = if reply[key].is_boolean() { reply[key].to_string() } else { table::cell(&reply, key) };
            json!({ "key": key, "value": value })
        };
        let rows = reply.as_object().into_iter().flat_map(Map::keys).filter(is_wanted).map(row).collect();
        output.print(&reply, |_| table::table(&rows, &["key", "value"], ""))
    }
}
