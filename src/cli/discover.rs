//! Runs `lanemq discover`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use lanemq_client::discovery::{Found, Mdns};
use serde_json::{Value, json};

use super::{table, terminal};

#[derive(Args)]
pub struct Discover {
    /// How long to listen
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Discover {
    pub async fn run(self) -> Result<()> {
        let item = |Found { name, scheme, address }| json!({ "name": name, "url": format!("{scheme}://{address}") });
        let items: Value = Mdns::start()?.browse(self.wait).await?.into_iter().map(item).collect();
        let if_empty = "No broker has answered. One announces itself if its configuration has [discovery].";
        let text = if self.json {
            terminal::json(&json!({ "items": items }))
        } else {
            table::table(&items, &["name", "url"], if_empty)
        };
        terminal::print(&text)?;
        Ok(())
    }
}
