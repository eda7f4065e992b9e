//! Runs `lanemq top`.

mod figures;
mod screen;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::api::Api;
use super::terminal;
use figures::Figures;
use screen::Screen;

/// A broker that is silent for this long is shown as such.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Top {
    /// Only queues with this text in their name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    search: String,
    /// The time between two looks
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print this many looks one below the other, and end
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    api: Api,
}

impl Top {
    async fn look(&self) -> Result<Figures> {
        tokio::time::timeout(PATIENCE, Figures::fetch(&self.api, &self.search))
            .await
            .context("the broker does not answer")?
    }

    async fn pause(&self) {
        tokio::time::sleep(self.interval.max(Duration::from_millis(100))).await;
    }

    pub async fn run(self) -> Result<()> {
        let first = self.look().await?;
        if self.count.is_some() || !std::io::stdout().is_terminal() {
            return self.print_looks(first).await;
        }
        let (screen, mut terminate) = (Screen::enter()?, signal(SignalKind::terminate())?);
        tokio::select! {
            result = self.draw_looks(&screen, first) => result,
            result = screen.until_quit() => result,
            _ = terminate.recv() => Ok(()),
        }
    }

    async fn print_looks(&self, mut earlier: Figures) -> Result<()> {
        for _ in 0..self.count.unwrap_or(usize::MAX) {
            self.pause().await;
            let figures = self.look().await?;
            if !terminal::print(figures.describe(&earlier) + "\n")? {
                break;
            }
            earlier = figures;
        }
        Ok(())
    }

    async fn draw_looks(&self, screen: &Screen, mut earlier: Figures) -> Result<()> {
        let (mut text, mut answered_at) = (earlier.describe(&earlier), Instant::now());
        let mut status = String::from("q ends this view.");
        loop {
            screen.draw(&format!("{status}\n{text}"))?;
            self.pause().await;
            status = match self.look().await {
                Ok(figures) => {
                    (text, answered_at) = (figures.describe(&earlier), Instant::now());
                    earlier = figures;
                    "q ends this view.".into()
                }
                Err(error) => {
                    let cause = terminal::printable(&format!("{error:#}"));
                    format!("THESE FIGURES ARE {} s OLD: {cause}", answered_at.elapsed().as_secs())
                }
            };
        }
    }
}
