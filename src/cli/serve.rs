//! Runs `lanemq serve` and `lanemq check`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use lanemq::{Broker, Config, Listening};
use lanemq_client::DEFAULT_URL;
use sd_notify::NotifyState;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use super::log::Log;

#[derive(Args)]
pub struct ConfigFile {
    /// A TOML file. Without one, the broker listens on 127.0.0.1 and keeps its data in ./lanemq-data
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    log: Log,
}

#[derive(Args)]
pub struct AsCommand {
    #[command(flatten)]
    pub serve: Serve,
    /// It is only there to be refused with its remedy.
    #[arg(hide = true, value_name = "FILE", value_parser = refuse_bare_file)]
    bare_file: Option<PathBuf>,
}

fn refuse_bare_file(file: &str) -> Result<PathBuf, String> {
    Err(format!("a configuration file comes after --config: write --config {}", file.escape_debug()))
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config, lanemq::Error> {
        self.config.as_ref().map_or_else(Config::from_environment, Config::load)
    }
}

impl Serve {
    pub fn check(self) -> Result<()> {
        self.config.load()?;
        println!("The configuration is valid.");
        Ok(())
    }

    pub fn run(self) -> Result<()> {
        self.log.start();
        let config = self.config.load()?;
        let runtime = match config.threads() {
            1 => Builder::new_current_thread().enable_all().build()?,
            threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
        };
        runtime.block_on(self.serve(config))
    }

    async fn serve(&self, config: Config) -> Result<()> {
        let [hangup, terminate, interrupt] =
            [SignalKind::hangup(), SignalKind::terminate(), SignalKind::interrupt()].map(signal);
        let mut hangup = hangup?;
        let mut terminate = terminate?;
        let mut interrupt = interrupt?;
        let mut broker = Broker::start(config).await?;
        // A closed standard output is no reason to stop, and nor is a service manager out of reach.
        let _ =
            std::io::stdout().write_all(startup_banner(self.config.config.as_deref(), broker.listeners()).as_bytes());
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        loop {
            tokio::select! {
                error = broker.failure() => return Err(error.into()),
                _ = hangup.recv() => broker.reload_file().await,
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        broker.stop().await?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn startup_banner(file: Option<&Path>, listeners: &[Listening]) -> String {
    let source = file.map_or("no --config".into(), |file| format!("{file:?}"));
    let mut text = format!("lanemq {}, with {source}, listens on\n", env!("CARGO_PKG_VERSION"));
    for Listening { scheme, address, .. } in listeners {
        let _ = writeln!(text, "  {scheme}://{address}");
    }
    // Under a file's users and rules, these commands might be refused.
    if file.is_none() && listeners.iter().any(|it| format!("{}://{}", it.scheme, it.address) == DEFAULT_URL) {
        text += "Try\n  lanemq send orders 'buy 5' --group IBM\n  lanemq receive orders --json\n";
    }
    let _ = match listeners.iter().find(|listener| listener.scheme.starts_with("http")) {
        Some(Listening { scheme, address, .. }) => writeln!(text, "The console is at {scheme}://{address}/"),
        None => writeln!(text, "The console and commands such as `lanemq queues` need an http listener."),
    };
    text + "Ready.\n"
}
