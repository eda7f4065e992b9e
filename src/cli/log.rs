//! The broker's log, on standard error.

use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::terminal::escape_bare_controls;

#[derive(Args)]
pub struct Log {
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How the log is written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Log {
    pub fn start(&self) {
        let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => lines.with_writer(|| JsonLines).json().flatten_event(true).boxed(),
        };
        // The database tells the cause of a failure in its own threads only to the log.
        let database = [("fjall", Level::ERROR), ("lsm_tree", Level::ERROR)];
        let targets = Targets::new().with_target("lanemq", self.log_level).with_targets(database);
        tracing_subscriber::registry().with(lines).with(targets).init();
    }
}

struct JsonLines;

impl Write for JsonLines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape_bare_controls(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
