//! The `lanemq` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::Arguments::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // A broker's reasons can quote what its other clients wrote.
            eprintln!("lanemq: {}", cli::terminal::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
