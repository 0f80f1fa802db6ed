//! The command line: parse, call, print.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Says where a program's cycles go on a described CPU.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn main() -> ExitCode {
    let outcome: anyhow::Result<()> = match Cli::parse().command {};
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("whyslow: {error:#}");
            ExitCode::FAILURE
        }
    }
}
