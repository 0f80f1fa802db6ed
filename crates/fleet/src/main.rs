//! `whyslow fleet`: the server, its clients and its cluster. It is a program of its own so that `whyslow` need not be
//! built with DataFusion.

mod ask;
mod cluster;
mod connection;
mod offline;
mod push;
mod serve;
mod server;
mod sql;
mod study;
mod time;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use whyslow_help::Outline;

use crate::connection::Connected;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Profiles a fleet continuously, with SQL over everything.
#[derive(Parser)]
#[command(name = "whyslow fleet", bin_name = "whyslow fleet", version)]
#[command(after_help = "Examples:
  whyslow fleet serve --data fleet-data
  whyslow fleet agent")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Take profiles in, store them, and answer queries
    Serve(serve::Args),
    /// Sample this machine, or some of its cgroups or processes, without end
    Agent(Connected<whyslow_fleet_agent::Args>),
    /// Send profiles in any format that whyslow reads
    Push(Connected<push::Args>),
    /// Query the tables `samples` and `profiles`
    Sql(Connected<ask::Sql>),
    /// Write the analyses of the fleet as a page, or as JSON
    Study(Connected<study::Args>),
    /// Print or replace the rules that give samples their category
    Rules(Connected<ask::Rules>),
    /// List the Parquet files that count just now, for DuckDB or Spark
    Files(offline::Files),
    /// Merge a store's files as far as they go
    Compact(offline::Compact),
    /// Start the Ballista scheduler that shares queries among executors
    Scheduler(cluster::Scheduler),
    /// Start a Ballista executor
    Executor(cluster::Executor),
    /// Run one query for a server
    #[command(hide = true)]
    Worker,
    /// Print these commands as JSON, for whyslow's completions and manual
    #[command(hide = true)]
    Outline,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::main(args),
        Command::Agent(it) => it.run(whyslow_fleet_agent::main),
        Command::Push(it) => it.run(push::main),
        Command::Sql(it) => it.run(ask::sql),
        Command::Study(it) => it.run(study::main),
        Command::Rules(it) => it.run(ask::rules),
        Command::Files(args) => offline::files(args),
        Command::Compact(args) => offline::compact(args),
        Command::Scheduler(args) => cluster::scheduler(args),
        Command::Executor(args) => cluster::executor(args),
        Command::Worker => return sql::worker::main(),
        Command::Outline => print(serde_json::json!(Outline::of(&Cli::command())).to_string().as_bytes()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error. A server goes on even if that is closed, or its disk is full.
fn tell(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("whyslow: {message}\n").as_bytes());
}

/// Writes to standard output. A reader that stops early, as `head` does, is no error.
fn print(bytes: &[u8]) -> anyhow::Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => anyhow::Context::context(outcome, "cannot write to standard output"),
    }
}

/// A text file that a user wrote, or standard input for `-`.
fn read_text(path: &std::path::Path) -> anyhow::Result<String> {
    let read =
        |source: &mut dyn std::io::Read| whyslow_manners::read_settings(encoding_rs_io::DecodeReaderBytes::new(source));
    let text = match path.to_str() {
        Some("-") => read(&mut std::io::stdin()),
        _ => std::fs::File::open(path).and_then(|mut file| read(&mut file)),
    };
    anyhow::Context::with_context(text, || format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_that_parses() {
        assert_eq!(whyslow_help::faulty_examples(&Cli::command()).join("\n"), "");
    }

    #[test]
    fn the_outline_makes_a_sound_command() {
        Outline::of(&Cli::command()).into_command().debug_assert();
    }
}
