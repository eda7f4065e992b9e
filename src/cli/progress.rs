//! Showing how far a long request has come. It goes to standard error, and only once the request has taken a while.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::Method;
use indicatif::{HumanCount, ProgressBar};
use serde_json::Value;

use super::api::Api;

const INTERVAL: Duration = Duration::from_millis(500);
/// Where the output is a file, each report is a line of its own.
const INTERVAL_OF_LINES: Duration = Duration::from_secs(5);

pub struct Progress {
    spinner: Option<ProgressBar>,
    next_report_at: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { spinner: None, next_report_at: Instant::now() + INTERVAL }
    }

    pub fn report(&mut self, count: u64, what: &str) {
        if Instant::now() < self.next_report_at {
            return;
        }
        let text = format!("{} {what} so far", HumanCount(count));
        if std::io::stderr().is_terminal() {
            self.spinner.get_or_insert_with(ProgressBar::new_spinner).set_message(text);
        } else {
            eprintln!("{text}");
            self.next_report_at = Instant::now() + INTERVAL_OF_LINES;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(spinner) = &self.spinner {
            spinner.finish_and_clear();
        }
    }
}

/// Names one of the API's jobs.
pub struct Job<'a> {
    pub kind: &'a str,
    pub queue: &'a str,
    /// This says what has been done to those that it counts, such as `purged`.
    pub done: &'a str,
}

impl Job<'_> {
    /// Waits for the request that has started the job.
    pub async fn follow(&self, api: &Api, request: impl Future<Output = Result<Value>>) -> Result<Value> {
        tokio::select! {
            reply = request => reply,
            never = self.report_for_ever(api) => never,
        }
    }

    async fn report_for_ever(&self, api: &Api) -> Result<Value> {
        let mut progress = Progress::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            // The request itself says what is wrong.
            let jobs = api.request(Method::GET, "jobs", None).await.unwrap_or_default();
            let mut jobs = jobs["items"].as_array().into_iter().flatten();
            if let Some(job) = jobs.rfind(|job| job["kind"] == self.kind && job["queue"] == self.queue) {
                progress.report(job["done"].as_u64().unwrap_or(0), self.done);
            }
        }
    }
}
