//! Runs `lanemq import`.

mod mosquitto;
mod output;
mod rabbitmq;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Import {
    /// Read what `rabbitmqctl export_definitions` has written
    Rabbitmq { definitions: PathBuf },
    /// Read a mosquitto.conf, with the password and ACL files that it names
    Mosquitto { configuration: PathBuf },
}

fn read_text(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    Ok(String::from_utf8(lanemq_runtime::without_bom(text.as_bytes()).into())?)
}

impl Import {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Rabbitmq { definitions: file } => {
                let definitions = serde_json::from_str(&read_text(&file)?);
                rabbitmq::convert(
                    &definitions.with_context(|| format!("{file:?} does not hold RabbitMQ's definitions"))?,
                )
            }
            Self::Mosquitto { configuration } => mosquitto::convert(&configuration),
        }?
        .print()
    }
}
