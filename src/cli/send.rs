//! Runs `lanemq send`. It ends only when the broker has confirmed every message.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use lanemq_runtime::without_bom;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use lanemq_client::{ConnectOptions, Connection, Endpoint, Outgoing, Role};

const WINDOW: u64 = 1000;

#[derive(Args)]
pub struct Send {
    /// A queue such as orders, or a topic such as topic://devices/7/temp
    address: String,
    /// Without it, each line of standard input is a message
    #[arg(allow_negative_numbers = true)]
    body: Option<String>,
    /// Messages of one group go to one consumer at a time, in order
    #[arg(long)]
    group: Option<String>,
    /// From 0 to 9, higher first; 4 if not given
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
    /// How long the message may wait, such as 30s or 1h
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    endpoint: Endpoint,
    /// The namespace, in place of the user's own. It needs an AMQP URL
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
}

impl Send {
    pub async fn run(self) -> Result<()> {
        ensure!(self.ttl.is_none_or(|ttl| ttl >= Duration::from_millis(1)), "--ttl must be at least 1ms");
        let mut connection = Connection::open(
            &self.endpoint.in_namespace(self.namespace.as_deref())?,
            &ConnectOptions::new(&self.address, Role::Send),
        )
        .await?;
        let result = self.send_all(&mut connection).await;
        let confirmed = connection.confirmed();
        result.with_context(|| format!("sending stopped with {confirmed} confirmed"))?;
        connection.close().await
    }

    async fn send_all(&self, connection: &mut Connection) -> Result<()> {
        let mut lines = BufReader::new(stdin()).split(b'\n');
        let mut next = self.body.clone().map(String::into_bytes);
        let mut has_ended = self.body.is_some();
        let mut is_first_line = true;
        loop {
            if let Some(body) = next.take_if(|_| connection.can_send() && connection.unconfirmed() < WINDOW) {
                let group = self.group.as_deref();
                let priority = self.priority;
                let ttl = self.ttl;
                connection.send(&Outgoing {
                    body: &body,
                    is_text: str::from_utf8(&body).is_ok(),
                    group,
                    priority,
                    ttl,
                })?;
            }
            if has_ended && next.is_none() && connection.unconfirmed() == 0 {
                return Ok(());
            }
            tokio::select! {
                            biased;
                            line = lines.next_segment(), if next.is_none() && !has_ended => match line? {
                                Some(line) => {
                                    let line = if is_first_line { without_bom(&line) } else { &line };
                                    next = Some(line.strip_suffix(b"\r").unwrap_or(line).into());
            is_first_line = false;
                                }
                                None => has_ended = true,
                            },
                            turn = connection.turn(|_| Ok(false)) => turn?,
                        }
        }
    }
}
