//! `whyslow machine fit`: tunes a description to commit traces.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::value_parser;
use whyslow_explore::fit::{self, Source};
use whyslow_machine::Machine;

use crate::output::{has_colour, to_file, to_stdout};
use crate::progress::Progress;
use crate::run::check_output;
use crate::trace::{Reading, check_inputs, is_elf};

const DEFAULT_OUTPUT: &str = "fitted.toml";

#[derive(clap::Args)]
#[command(after_help = "Example:
  whyslow machine fit -m rocket --vary l1d.size --vary memory.latency=10..80 --elf program.elf commits.log")]
pub struct Args {
    /// The machine to start from: a shipped name or a TOML file [default: by the programs' instruction set]
    #[arg(short, long)]
    machine: Option<String>,
    /// Override a key first, such as l1d.size=32K; KEY=absent removes a key or table
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// A parameter to tune: KEY, KEY=LOW..HIGH or KEY=V1,V2,... May be repeated. Without any, only compare
    #[arg(long, value_name = "KEY[=VALUES]")]
    vary: Vec<String>,
    /// The bare-metal program that ran: one for all traces, or one for each in their order
    #[arg(long, value_name = "ELF")]
    elf: Vec<PathBuf>,
    /// The most instructions to take from each trace
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = value_parser!(u32).range(2..))]
    limit: u32,
    /// Where to save the fitted description [default: fitted.toml]
    #[arg(short, long, value_name = "FILE", requires = "vary")]
    output: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// A commit trace with cycles, in any format that `whyslow trace` reads
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn main(args: Args) -> anyhow::Result<()> {
    // So that `--elf *.elf *.trace` works.
    let (more_elfs, traces): (Vec<_>, Vec<_>) = args.traces.into_iter().partition(|path| is_elf(path));
    let elfs = [args.elf, more_elfs].concat();
    ensure!(!traces.is_empty(), "all the files given are ELFs; name a trace too, or - for standard input");
    ensure!(!elfs.is_empty(), "a trace lacks the addresses of loads and stores; name the program that ran with --elf");
    let output = (!args.vary.is_empty()).then(|| args.output.unwrap_or_else(|| DEFAULT_OUTPUT.into()));
    let inputs: Vec<&Path> = traces.iter().chain(&elfs).map(PathBuf::as_path).collect();
    check_inputs(&inputs, output.as_deref(), "description")?;
    ensure!(
        elfs.len() == 1 || elfs.len() == traces.len(),
        "the {} ELFs do not pair up with the traces, which number {}; give one for all, or one for each in their order",
        elfs.len(),
        traces.len()
    );
    if let Some(output) = &output {
        check_output(output, &elfs[0], "description", "-o")?;
    }

    let name = match args.machine.as_deref() {
        Some(name) => name,
        None => Machine::default_for(whyslow_guest::elf::inspect(&elfs[0])?.isa)?,
    };
    let sources = traces.into_iter().zip(elfs.iter().cycle()).map(|(trace, elf)| Source { trace, elf: elf.clone() });
    let options = fit::Options {
        machine: Machine::load(name, &args.overrides)?,
        vary: args.vary,
        sources: sources.collect(),
        reading: args.reading.options(),
        limit: args.limit as usize,
    };
    let mut progress = Progress::new();
    let (machine, report) = fit::fit(options, &mut |tried| progress.show(|| format!("{tried} machines tried")))?;
    drop(progress);
    if let Some(path) = &output {
        to_file(path, |out| out.write_all(machine.text.as_bytes()))?;
    }
    if args.json {
        return to_stdout(|out| report.write_json(out));
    }
    let text = report.text(output.as_deref(), has_colour(&io::stdout()));
    to_stdout(|out| out.write_all(text.as_bytes()))
}
