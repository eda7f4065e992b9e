//! Runs `lanemq import`.

mod input;
mod mosquitto;
mod output;
mod rabbitmq;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Import {
    /// Read what `rabbitmqctl export_definitions` has written
    Rabbitmq { definitions: PathBuf },
    /// Read a mosquitto.conf, with the password and ACL files that it names
    Mosquitto { configuration: PathBuf },
}

impl Import {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Rabbitmq { definitions: file } => {
                let definitions = serde_json::from_str(&input::read_text(&file)?);
                rabbitmq::convert(
                    &definitions.with_context(|| format!("{file:?} does not hold RabbitMQ's definitions"))?,
                )
            }
            Self::Mosquitto { configuration } => mosquitto::convert(&configuration),
        }?
        .print()
    }
}
