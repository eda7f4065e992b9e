//! `lanemq serve` and `lanemq check`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use lanemq::{Broker, Config, Listening};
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
        let (mut hangup, mut terminate, mut interrupt) = (hangup?, terminate?, interrupt?);
        let mut broker = Broker::start(config).await?;
        // A closed standard output is no reason to stop, and nor is a service manager out of reach.
        let _ = std::io::stdout().write_all(greeting(broker.listeners()).as_bytes());
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        loop {
            tokio::select! {
                error = broker.failure() => return Err(error.into()),
                _ = hangup.recv() => match async { broker.reload(self.config.load()?).await }.await {
                    Ok(()) => tracing::info!("reloaded certificates, users and rules"),
                    Err(error) => tracing::warn!("the old configuration stays in use: {error}"),
                },
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        broker.stop().await?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn greeting(listeners: &[Listening]) -> String {
    let mut text = format!("lanemq {} listens on\n", env!("CARGO_PKG_VERSION"));
    for Listening { scheme, address, .. } in listeners {
        let _ = writeln!(text, "  {scheme}://{address}");
    }
    let plain = |scheme| listeners.iter().find(|listener| listener.scheme == scheme);
    if let Some(Listening { scheme, address, .. }) = plain("amqp").or(plain("mqtt")) {
        let url = Some(format!("{scheme}://{address}")).filter(|url| url != lanemq_client::DEFAULT_URL);
        let url = url.map(|url| format!(" --url {url}")).unwrap_or_default();
        let queue = if scheme == "amqp" { "orders" } else { "queue://orders" };
        let _ =
            writeln!(text, "Try\n  lanemq send {queue} 'buy 5' --group IBM{url}\n  lanemq receive {queue} --json{url}");
    }
    if let Some(Listening { scheme, address, .. }) = plain("http").or(plain("https")) {
        let _ = writeln!(text, "The console is at {scheme}://{address}/");
    }
    text + "Ready.\n"
}
