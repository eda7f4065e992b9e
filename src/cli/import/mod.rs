//! Runs `lanemq import`.

mod output;
mod rabbitmq;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Import {
    /// Read what `rabbitmqctl export_definitions` has written
    Rabbitmq { definitions: PathBuf },
}

impl Import {
    pub fn run(self) -> Result<()> {
        let Self::Rabbitmq { definitions: file } = self;
        let text = std::fs::read_to_string(&file).with_context(|| format!("cannot read {file:?}"))?;
        let definitions = serde_json::from_slice(lanemq_runtime::without_bom(text.as_bytes()));
        rabbitmq::convert(&definitions.with_context(|| format!("{file:?} does not hold RabbitMQ's definitions"))?)?
            .print()
    }
}
