//! Runs the commands that act on a whole queue or on one of its lanes, such as `lanemq purge`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use clap::Args;
use hyper::Method;
use serde_json::{Value, json};

use super::api::encoded;
use super::lists::Output;
use super::progress::Job;
use super::table;

#[derive(Args)]
pub struct Queue {
    #[arg(value_name = "QUEUE")]
    pub name: String,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct QueueOrLane {
    #[command(flatten)]
    queue: Queue,
    /// Only the lane of this group
    #[arg(long)]
    group: Option<String>,
}

#[derive(Args)]
pub struct Destructive {
    #[command(flatten)]
    queue: Queue,
    /// Do not ask first. Only a terminal is ever asked
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
pub struct DeadLetter {
    #[command(flatten)]
    queue: Queue,
    /// The group whose waiting messages go to the dead-letter queue
    #[arg(long)]
    group: String,
}

#[derive(Args)]
pub struct Rebalance {
    #[command(flatten)]
    lanes: QueueOrLane,
    /// The consumer that gets the lane, in place of the one with the fewest
    #[arg(long, value_name = "CONSUMER", requires = "group")]
    to: Option<String>,
}

impl Queue {
    pub fn route(&self, rest: &str) -> String {
        format!("queues/{}{rest}", encoded(&self.name))
    }

    fn lane_route(&self, group: &str, action: &str) -> String {
        self.route(&format!("/groups/{}/{action}", encoded(group)))
    }

    async fn post(&self, route: &str, done: &str) -> Result<()> {
        self.output.change(Method::POST, route, None, done).await
    }

    /// Prints how many have been `done`. It fails if the job has had to leave some out.
    pub async fn run_job(
        &self,
        kind: &str,
        done: &str,
        method: Method,
        route: &str,
        body: Option<Value>,
    ) -> Result<()> {
        let api = &self.output.api;
        let reply = Job { kind, queue: &self.name, done }.follow(api, api.request(method, route, body)).await?;
        self.output.print(&reply, |reply| format!("{} {done}.", reply["count"]))?;
        let skipped = reply["skipped"].as_u64().unwrap_or(0);
        ensure!(skipped == 0, "{skipped} stayed, the first because {}", table::cell(&reply, "cause"));
        Ok(())
    }
}

impl QueueOrLane {
    pub async fn pause(self) -> Result<()> {
        match &self.group {
            Some(group) => self.queue.post(&self.queue.lane_route(group, "park"), "The lane is parked.").await,
            None => self.queue.post(&self.queue.route("/pause"), "The queue is paused. It still takes messages.").await,
        }
    }

    pub async fn resume(self) -> Result<()> {
        match &self.group {
            Some(group) => self.queue.post(&self.queue.lane_route(group, "resume"), "The lane goes on.").await,
            None => self.queue.post(&self.queue.route("/resume"), "The queue delivers again.").await,
        }
    }

    /// The queue may be the one with the dead letters, or the one in which they have parked a lane.
    pub async fn replay(self) -> Result<()> {
        let Self { queue, group } = self;
        let shown = queue.output.api.request(Method::GET, &queue.route(""), None).await?;
        let route = match group {
            Some(group) if shown["takes_dead_letters"] == false && shown["parked_groups"] != 0 => {
                queue.lane_route(&group, "replay")
            }
            Some(group) => queue.route(&format!("/replay?group={}", encoded(&group))),
            None => queue.route("/replay"),
        };
        queue.run_job("replay", "replayed", Method::POST, &route, None).await
    }
}

impl Destructive {
    async fn confirm(&self, verb: &str) -> Result<()> {
        if self.yes || !std::io::stdin().is_terminal() {
            return Ok(());
        }
        let shown = self.queue.output.api.request(Method::GET, &self.queue.route(""), None).await?;
        let count: u64 = ["ready", "delayed"].iter().filter_map(|key| shown[key].as_u64()).sum();
        eprint!("{verb} {:?}, and lose the {count} messages that wait in it? [y/N] ", self.queue.name);
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }

    pub async fn purge(self) -> Result<()> {
        self.confirm("Purge").await?;
        self.queue.run_job("purge", "purged", Method::POST, &self.queue.route("/purge"), None).await
    }

    pub async fn delete(self) -> Result<()> {
        self.confirm("Delete").await?;
        self.queue.run_job("delete", "deleted with the queue", Method::DELETE, &self.queue.route(""), None).await
    }
}

impl DeadLetter {
    pub async fn run(self) -> Result<()> {
        let route = self.queue.lane_route(&self.group, "dead-letter");
        self.queue.run_job("dead-letter", "dead-lettered", Method::POST, &route, None).await
    }
}

impl Rebalance {
    pub async fn run(self) -> Result<()> {
        let QueueOrLane { queue, group } = self.lanes;
        let Some(group) = group else {
            return queue.run_job("rebalance", "handed over", Method::POST, &queue.route("/rebalance"), None).await;
        };
        let (route, body) = (queue.lane_route(&group, "move"), json!({ "to": self.to }));
        let reply = queue.output.api.request(Method::POST, &route, Some(body)).await?;
        queue
            .output
            .print(&reply, |reply| format!("The lane goes to {} once it has settled.", table::cell(reply, "to")))
    }
}
