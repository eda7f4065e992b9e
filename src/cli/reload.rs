//! Runs `lanemq reload`.

use anyhow::Result;
use clap::Args;
use hyper::Method;
use serde_json::Value;

use super::api::Api;
use super::terminal;

#[derive(Args)]
pub struct Reload {
    /// Print the API's reply
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

impl Reload {
    pub async fn run(self) -> Result<()> {
        let report = self.api.request(Method::POST, "reload", None).await?;
        terminal::print(if self.json { terminal::json(&report) } else { describe(&report) })?;
        Ok(())
    }
}

fn describe(report: &Value) -> String {
    let texts =
        |key: &str| report[key].as_array().into_iter().flatten().filter_map(Value::as_str).map(terminal::printable);
    let mut lines: Vec<_> = texts("changed").collect();
    lines.extend(texts("pending").map(|line| format!("Note: {line}.")));
    if report["disconnected"] != 0 {
        lines.push(format!("Clients that were disconnected: {}", report["disconnected"]));
    }
    if lines.is_empty() { "Nothing has changed.".into() } else { lines.join("\n") }
}
