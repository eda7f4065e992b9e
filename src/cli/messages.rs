//! Runs `lanemq messages` and `lanemq message`, which find messages in a queue and mend it.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result};
use clap::Args;
use http_body_util::BodyExt;
use hyper::Method;
use serde_json::{Value, json};

use super::api::encoded;
use super::progress::Progress;
use super::queue_actions::Queue;
use super::{table, terminal};

const PREVIEW_CHARACTERS: usize = 60;

#[derive(Args)]
pub struct Messages {
    #[command(flatten)]
    queue: Queue,
    /// Only those of this group
    #[arg(long)]
    group: Option<String>,
    /// Only those that a JMS selector takes, such as "order = 4711"
    #[arg(long)]
    selector: Option<String>,
    /// Only those with this id: the broker's, or the sender's message, correlation or dedup id
    #[arg(long)]
    id: Option<String>,
    /// Only those with this text in their body
    #[arg(long)]
    text: Option<String>,
    /// The delayed messages, in place of those in the lanes
    #[arg(long)]
    delayed: bool,
    /// The most to show
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Move all that match to this queue
    #[arg(long, value_name = "QUEUE", conflicts_with = "limit")]
    move_to: Option<String>,
}

#[derive(Args)]
pub struct Message {
    #[command(flatten)]
    queue: Queue,
    /// The id that `lanemq messages` shows
    id: String,
    /// Print only its body, as the bytes that were sent
    #[arg(long, group = "action", conflicts_with = "json")]
    body: bool,
    /// Delete it
    #[arg(long, group = "action")]
    delete: bool,
    /// Move it to this queue
    #[arg(long, value_name = "QUEUE", group = "action")]
    move_to: Option<String>,
    /// Return this dead letter to the queue that it came from
    #[arg(long, group = "action")]
    replay: bool,
}

/// `extra` are columns to put before the body.
pub fn table_of(page: &Value, extra: &[&str]) -> String {
    let mut items = page["items"].as_array().cloned().unwrap_or_default();
    let has_dead_letters = items.iter().any(|item| !item["dead_reason"].is_null());
    for item in items.iter_mut().filter(|item| !item["body"].is_null() || !item["body_base64"].is_null()) {
        item["body"] = match item["body"].as_str() {
            Some(text) if text.chars().count() <= PREVIEW_CHARACTERS => text.into(),
            Some(text) => text.chars().take(PREVIEW_CHARACTERS).chain(['…']).collect::<String>().into(),
            None => format!("({} bytes)", item["body_bytes"]).into(),
        };
    }
    let dead: &[&str] = if has_dead_letters { &["dead_source", "dead_reason"] } else { &[] };
    table::table(&items.into(), &[&["id"], extra, dead, &["body"]].concat(), "There is no such message.")
}

impl Messages {
    pub async fn run(self) -> Result<()> {
        let Self { queue, group, selector, id, text, delayed, .. } = &self;
        let filters = [("group", group), ("selector", selector), ("id", id), ("text", text)];
        if let Some(to) = &self.move_to {
            let body =
                json!({ "to": to, "group": group, "selector": selector, "id": id, "text": text, "delayed": delayed });
            return queue.run_job("move", "moved", Method::POST, &queue.route("/move"), Some(body)).await;
        }
        let given = filters.iter().filter_map(|(key, value)| Some(format!("&{key}={}", encoded(value.as_ref()?))));
        let page =
            self.search(&queue.route(&format!("/messages?delayed={delayed}{}", given.collect::<String>()))).await?;
        let columns = ["group", "priority", "age_ms", if *delayed { "due_in_ms" } else { "in_flight" }];
        queue.output.print(&page, |page| table_of(page, &columns))?;
        if !queue.output.json && !page["next"].is_null() {
            eprintln!("There may be more: raise --limit, or narrow the search.");
        }
        Ok(())
    }

    async fn search(&self, route: &str) -> Result<Value> {
        let (mut items, mut examined, mut progress) = (Vec::new(), 0, Progress::new());
        let mut cursor = String::new();
        loop {
            let limit = (self.limit as usize - items.len()).min(1000);
            let route = format!("{route}&limit={limit}&cursor={}", encoded(&cursor));
            let mut page = self.queue.output.api.request(Method::GET, &route, None).await?;
            items.append(page["items"].as_array_mut().context("the answer is no list")?);
            examined += page["examined"].as_u64().unwrap_or(0);
            match page["next"].as_str() {
                Some(next) if items.len() < self.limit as usize => cursor = next.into(),
                next => return Ok(json!({ "items": items, "next": next, "examined": examined })),
            }
            progress.report(examined, "searched");
        }
    }
}

impl Message {
    pub async fn run(self) -> Result<()> {
        let (output, route) = (&self.queue.output, self.queue.route(&format!("/messages/{}", encoded(&self.id))));
        if let Some(to) = &self.move_to {
            return output.change(Method::POST, &format!("{route}/move"), Some(json!({ "to": to })), "Moved.").await;
        }
        if self.delete {
            return output.change(Method::DELETE, &route, None, "Deleted.").await;
        }
        if self.replay {
            return output.change(Method::POST, &format!("{route}/replay"), None, "Replayed.").await;
        }
        if !self.body {
            let message = output.api.request(Method::GET, &route, None).await?;
            return output.print(&message, |message| terminal::escape_bare_controls(&format!("{message:#}")));
        }
        let body = output.api.open(Method::GET, &format!("{route}/body"), None).await?.collect().await?.to_bytes();
        if std::io::stdout().is_terminal() {
            terminal::print(terminal::printable(&String::from_utf8_lossy(&body)))?;
            return Ok(());
        }
        Ok(std::io::stdout().write_all(&body).and_then(|()| std::io::stdout().flush())?)
    }
}
