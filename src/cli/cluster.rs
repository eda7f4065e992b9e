//! Runs `lanemq cluster`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use hyper::Method;
use serde_json::{Value, json};

use super::api::{Api, encoded};
use super::{table, terminal};

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// Catching up takes as long as it takes, but not without a leader or with the member gone.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Cluster {
    #[command(subcommand)]
    change: Option<Change>,
    /// Print the API's reply
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

#[derive(Subcommand)]
enum Change {
    /// Add a running node with an empty disk, and wait until it has caught up
    Add {
        name: String,
        /// The host and port of its [cluster]
        address: String,
    },
    /// Remove a member other than the leader
    Remove { name: String },
    /// Add a node as `add` does, and remove an old member in the step that gives the new one its vote
    Replace {
        old: String,
        new: String,
        /// The host and port of the new node's [cluster]
        address: String,
    },
    /// Make another member the leader, and wait until it serves
    Handover {
        /// By default, the member that is furthest along
        name: Option<String>,
    },
}

fn member<'a>(view: &'a Value, name: &str) -> &'a Value {
    view["members"].as_array().into_iter().flatten().find(|member| member["name"] == name).unwrap_or(&Value::Null)
}

fn items(list: &Value) -> impl Iterator<Item = Value> {
    list.as_array().into_iter().flatten().cloned()
}

impl Cluster {
    pub async fn run(self) -> Result<()> {
        let view = match &self.change {
            None => self.view().await?,
            Some(Change::Add { name, address }) => self.add(name, json!({ "address": address })).await?,
            Some(Change::Replace { old, new, address }) => {
                self.add(new, json!({ "address": address, "replaces": old })).await?;
                // Both have a vote for the moment that the change takes.
                self.view_without(old).await?
            }
            Some(Change::Remove { name }) => {
                self.api.request(Method::DELETE, &format!("cluster/members/{}", encoded(name)), None).await?;
                self.view_without(name).await?
            }
            Some(Change::Handover { name }) => {
                let before = self.view().await?;
                self.api.request(Method::POST, "cluster/handover", Some(json!({ "to": name }))).await?;
                let stays = name.as_deref().is_some_and(|name| before["leader"] == name);
                self.wait_for_view(|view| stays || view["epoch"].as_u64() > before["epoch"].as_u64(), |_| false).await?
            }
        };
        terminal::print(if self.json { terminal::json(&view) } else { describe(&view) })?;
        Ok(())
    }

    async fn view(&self) -> Result<Value> {
        self.api.request(Method::GET, "cluster", None).await
    }

    async fn add(&self, name: &str, body: Value) -> Result<Value> {
        self.api.request(Method::PUT, &format!("cluster/members/{}", encoded(name)), Some(body)).await?;
        eprintln!("It is catching up. That goes on if you stop this command.");
        let has_vote = |view: &Value| matches!(member(view, name)["role"].as_str(), Some("follower" | "leader"));
        self.wait_for_view(has_vote, |view| !view["leader"].is_null() && member(view, name)["reachable"] == true).await
    }

    async fn view_without(&self, name: &str) -> Result<Value> {
        let view = self.wait_for_view(|view| member(view, name).is_null(), |_| false).await?;
        let holding = |view: &Value| -> Vec<Value> {
            let holds = |namespace: &Value| items(&namespace["replicas"]).any(|replica| replica == name);
            items(&view["namespaces"]).filter(holds).collect()
        };
        if !holding(&view).is_empty() {
            eprintln!("Its namespaces are moving to other members. Keep it running until that is done.");
        }
        let is_moving = |view: &Value| holding(view).iter().any(|namespace| items(&namespace["learners"]).count() > 0);
        self.wait_for_view(|view| holding(view).is_empty(), is_moving).await
    }

    async fn wait_for_view(
        &self,
        is_done: impl Fn(&Value) -> bool,
        is_under_way: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let mut progress_at = Instant::now();
        loop {
            match self.view().await? {
                view if is_done(&view) => return Ok(view),
                view if is_under_way(&view) => progress_at = Instant::now(),
                view if progress_at.elapsed() > STALL_TIMEOUT => {
                    bail!("the change has not come about:\n{}", describe(&view))
                }
                _ => {}
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

fn describe(view: &Value) -> String {
    let keys =
        ["name", "address", "role", "reachable", "serves", "lag", "disk_low", "config_differs", "version", "error"];
    let list = |key: &str| items(&view[key]);
    let gateways = list("gateways").map(|mut gateway| {
        (gateway["role"], gateway["reachable"], gateway["serves"]) = ("gateway".into(), true.into(), true.into());
        gateway
    });
    let mut members = table::table(
        &list("members").chain(gateways).collect(),
        &keys,
        "This broker runs alone: its configuration has no [cluster].",
    );
    if list("namespaces").count() > 1 {
        let namespaces = table::table(&view["namespaces"], &["name", "leader", "replicas", "learners", "problem"], "");
        members = format!("{members}\n\n{namespaces}");
    }
    match &view["problem"] {
        Value::Null => members,
        _ => {
            format!("{members}\nThe node {} cannot serve: {}.", table::cell(view, "node"), table::cell(view, "problem"))
        }
    }
}
