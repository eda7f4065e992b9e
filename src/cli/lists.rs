//! Lists from the API as tables. Runs `lanemq queues`, `groups`, `consumers`, `bridges` and `namespaces`.

use anyhow::Result;
use clap::Args;
use hyper::Method;
use serde_json::Value;

use super::api::{Api, encoded};
use super::{table, terminal};

/// How an answer of the API is printed.
#[derive(Args)]
pub struct Output {
    /// Print the API's reply
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub api: Api,
}

#[derive(Args)]
pub struct List {
    /// Only those with this text in their name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    search: String,
    /// The most to show
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Groups {
    queue: String,
    /// Only lanes that wait for this
    #[arg(long, value_name = "WHAT", ignore_case = true, value_parser = ["consumer", "credit", "ack", "batch", "retry", "selector", "handout", "handover", "transaction", "operator"])]
    waiting_for: Option<String>,
    #[command(flatten)]
    list: List,
}

#[derive(Args)]
pub struct Consumers {
    queue: String,
    #[command(flatten)]
    list: List,
}

impl Output {
    /// Prints `reply` if JSON is wanted, and else what `text` makes of it.
    pub fn print(&self, reply: &Value, text: impl FnOnce(&Value) -> String) -> Result<()> {
        terminal::print(if self.json { terminal::json(reply) } else { text(reply) })?;
        Ok(())
    }

    /// Makes a change, and prints `done` once it is made.
    pub async fn change(&self, method: Method, route: &str, body: Option<Value>, done: &str) -> Result<()> {
        self.print(&self.api.request(method, route, body).await?, |_| done.into())
    }

    async fn show_all(&self, route: &str, keys: &[&str], if_empty: &str) -> Result<()> {
        let page = self.api.request(Method::GET, route, None).await?;
        self.print(&page, |page| table::table(&page["items"], keys, if_empty))
    }

    pub async fn bridges(self) -> Result<()> {
        let keys = ["name", "direction", "url", "state", "forwarded", "in_flight", "refused", "last_error", "warning"];
        self.show_all("bridges", &keys, "There is no bridge.").await
    }

    pub async fn namespaces(self) -> Result<()> {
        self.show_all("namespaces", &["name", "home"], "There is none.").await
    }
}

impl List {
    pub async fn queues(self) -> Result<()> {
        let keys = [
            "name",
            "ready",
            "in_flight",
            "delayed",
            "consumers",
            "groups",
            "parked_groups",
            "oldest_age_ms",
            "paused",
        ];
        let if_empty = "There is no such queue in this namespace. `lanemq send orders hello` creates one, and \
                        `lanemq namespaces` lists the others.";
        self.show("queues?", &keys, if_empty).await
    }

    /// `route` ends with `?` or `&`.
    pub async fn fetch(&self, route: &str) -> Result<Value> {
        let page =
            self.output.api.list(&format!("{route}search={}", encoded(&self.search)), self.limit as usize).await?;
        if !self.output.json && !page["next"].is_null() {
            eprintln!("There may be more: raise --limit, or narrow the list with --search.");
        }
        Ok(page)
    }

    pub async fn show(&self, route: &str, keys: &[&str], if_empty: &str) -> Result<()> {
        let (output, page) = (&self.output, self.fetch(route).await?);
        output.print(&page, |page| table::table(&page["items"], keys, if_empty))?;
        let advice = page["items"].as_array().into_iter().flatten().find_map(|item| item["advice"].as_str());
        if let Some(advice) = advice.filter(|_| !output.json) {
            eprintln!("A consumer seems to wait for a batch, but {}.", terminal::printable(advice));
        }
        Ok(())
    }
}

impl Groups {
    pub async fn run(self) -> Result<()> {
        let filter = self.waiting_for.map(|what| format!("waiting_for={}&", what.to_lowercase())).unwrap_or_default();
        let keys = ["group", "owner", "ready", "in_flight", "priority", "oldest_age_ms", "waiting_for"];
        self.list
            .show(&format!("queues/{}/groups?{filter}", encoded(&self.queue)), &keys, "The queue has no such group.")
            .await
    }
}

impl Consumers {
    pub async fn run(self) -> Result<()> {
        let keys = [
            "name",
            "connection",
            "groups",
            "credit",
            "in_flight",
            "acks_per_second",
            "oldest_unsettled.held_ms",
            "oldest_unsettled.id",
        ];
        self.list.show(&format!("queues/{}/consumers?", encoded(&self.queue)), &keys, "There is no consumer.").await
    }
}
