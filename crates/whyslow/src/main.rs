//! The command line: parse, call, print.

mod diff;
mod doctor;
mod explain;
mod export;
mod fleet;
mod gpu;
mod input;
mod libraries;
mod machine;
mod output;
mod page;
mod progress;
mod qemu;
mod record;
mod reference;
mod report;
mod rtl;
mod run;
mod subject;
mod sweep;
mod system;
mod trace;
mod valgrind;
mod view;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Says where a program's cycles go on a described CPU.
#[derive(Parser)]
#[command(version)]
#[command(after_help = "Examples:
  whyslow run -- ./program && whyslow explain
  whyslow help run")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile a program, or C and C++ sources, on a described machine
    Run(run::Args),
    /// Run a program on a grid or a random sample of machines, and find the best for its cost
    Sweep(sweep::Args),
    /// Profile several cores at once, with their bus, caches and FIFOs
    System(system::Args),
    /// Stand in for `valgrind --tool=callgrind`, as for gungraun and CodSpeed's benchmarks
    Valgrind(valgrind::Args),
    /// Show a profile by function, line or stack, or annotate a function
    Report(report::Args),
    /// Say why the run took so long, and what each fix would buy
    Explain(explain::Args),
    /// Compare two profiles by function and metric, and fail on a regression
    Diff(diff::Args),
    /// Open a profile, or two side by side, in the browser
    View(view::Args),
    /// Write a profile as a page or a flame graph, or in another tool's format
    Export(export::Args),
    /// Profile a whole system in QEMU on a described machine: firmware, kernel and user space
    Qemu(qemu::Args),
    /// Add out-of-band counters and a trace port to a Verilog design
    Rtl(rtl::Args),
    /// List the machines, print one, or calibrate this computer
    Machine(machine::Args),
    /// Profile a simulator's trace: a commit log, a FireSim trace or a waveform
    Trace(trace::Args),
    /// Profile a CUDA program by injecting handlers into its kernels, with or without a GPU
    Gpu(gpu::Args),
    /// Sample a program or a running process on the real CPU
    Record(record::Args),
    /// Profile many machines continuously, query them with SQL, and find their datacenter tax
    Fleet(fleet::Args),
    /// Say which optional parts are usable here, and how to get the rest
    Doctor(doctor::Args),
    /// Print a shell's completions
    Completions(reference::Completions),
    /// Print the manual page
    Manual(reference::Manual),
}

fn main() -> ExitCode {
    let cli = subject::parse(valgrind::command_line(), |cli: &mut Cli| match &mut cli.command {
        Command::Run(args) => Some(&mut args.subject),
        Command::Sweep(args) => Some(&mut args.subject),
        _ => None,
    });
    let outcome = match cli.command {
        Command::Run(args) => run::main(args),
        Command::Sweep(args) => sweep::main(args),
        Command::System(args) => system::main(args),
        Command::Valgrind(args) => valgrind::main(args),
        Command::Report(args) => report::main(args),
        Command::Explain(args) => explain::main(args),
        Command::Diff(args) => diff::main(args),
        Command::View(args) => view::main(args),
        Command::Export(args) => export::main(args),
        Command::Qemu(args) => qemu::main(args),
        Command::Rtl(args) => rtl::main(args),
        Command::Machine(args) => machine::main(args),
        Command::Trace(args) => trace::main(args),
        Command::Gpu(args) => gpu::main(args),
        Command::Record(args) => record::main(args),
        Command::Fleet(args) => fleet::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Completions(args) => reference::completions(args),
        Command::Manual(args) => reference::manual(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::tell(&format!("whyslow: {error:#}\n"));
            ExitCode::FAILURE
        }
    }
}
