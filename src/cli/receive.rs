//! Runs `lanemq receive`. A message is acknowledged only once it has been printed.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::Args;
use lanemq_runtime::json::Received;
use tokio::signal::unix::{SignalKind, signal};

use lanemq_client::{ConnectOptions, Connection, Endpoint, Incoming, Role};

use super::terminal;

const CREDIT: u32 = 100;

#[derive(Args)]
pub struct Receive {
    /// A queue, a topic filter such as topic://devices/#, or $share/NAME/FILTER
    address: String,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print each message as one line of JSON, with its fields
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    endpoint: Endpoint,
    /// The namespace, in place of the user's own. It needs an AMQP URL
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
}

impl Receive {
    pub async fn run(self) -> Result<()> {
        let mut left = self.count.unwrap_or(u64::MAX);
        let options = ConnectOptions::new(&self.address, Role::Receive { credit: CREDIT, max: left });
        let mut connection =
            Connection::open(&self.endpoint.in_namespace(self.namespace.as_deref())?, &options).await?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        while left > 0 {
            let take = |message: Incoming| {
                let is_printed = left > 0 && self.print(&message)?;
                left = if is_printed { left - 1 } else { 0 };
                Ok(is_printed)
            };
            tokio::select! {
                turn = connection.turn(take) => turn?,
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
            }
        }
        connection.close().await
    }

    /// Returns false if nobody reads the output any more.
    fn print(&self, message: &Incoming) -> Result<bool> {
        let (delivery, envelope, content) = message.decode()?;
        let mut line = if self.json {
            let mut received = Received::new(&delivery, &envelope, &content, envelope.arrived_at);
            received.epoch = message.epoch();
            terminal::json(&serde_json::to_value(received)?).into()
        } else {
            content.body.to_vec()
        };
        if io::stdout().is_terminal() {
            line = terminal::printable(&String::from_utf8_lossy(&line)).into();
        }
        terminal::print(line)
    }
}
