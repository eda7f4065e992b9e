//! Runs `lanemq queues`, `lanemq groups` and `lanemq bridges`.

use anyhow::Result;
use clap::Args;

use super::api::{Api, encoded};
use super::{table, terminal};

#[derive(Args)]
pub struct List {
    /// Only those with this text in their name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    search: String,
    /// The most to show
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print the API's reply
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

#[derive(Args)]
pub struct Groups {
    queue: String,
    /// Only lanes that wait for this
    #[arg(long, value_name = "WHAT", ignore_case = true, value_parser = ["consumer", "credit", "ack", "batch", "retry", "selector", "handout", "handover", "operator"])]
    waiting_for: Option<String>,
    #[command(flatten)]
    list: List,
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
        self.show("queues?", &keys, "There is no such queue. `lanemq send orders hello` creates one.").await
    }

    async fn show(self, route: &str, keys: &[&str], if_empty: &str) -> Result<()> {
        let page = self.api.list(&format!("{route}search={}", encoded(&self.search)), self.limit as usize).await?;
        terminal::print(if self.json { terminal::json(&page) } else { table::table(&page["items"], keys, if_empty) })?;
        if !self.json && !page["next"].is_null() {
            eprintln!("There may be more: raise --limit, or narrow the list with --search.");
        }
        let advice = page["items"].as_array().into_iter().flatten().find_map(|item| item["advice"].as_str());
        if let Some(advice) = advice.filter(|_| !self.json) {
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

#[derive(Args)]
pub struct Bridges {
    /// Print the API's reply
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

impl Bridges {
    pub async fn run(self) -> Result<()> {
        let page = self.api.request(hyper::Method::GET, "bridges", None).await?;
        let keys = ["name", "direction", "url", "state", "forwarded", "in_flight", "refused", "last_error", "warning"];
        let text =
            if self.json { terminal::json(&page) } else { table::table(&page["items"], &keys, "There is no bridge.") };
        terminal::print(&text)?;
        Ok(())
    }
}

#[derive(Args)]
pub struct Namespaces {
    /// Print the API's reply
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

impl Namespaces {
    pub async fn run(self) -> Result<()> {
        let page = self.api.request(hyper::Method::GET, "namespaces", None).await?;
        let text = if self.json {
            terminal::json(&page)
        } else {
            table::table(&page["items"], &["name", "home"], "There is none.")
        };
        terminal::print(&text)?;
        Ok(())
    }
}
