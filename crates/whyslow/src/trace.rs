//! `whyslow trace`: turns a simulator's traces into a profile.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use whyslow_trace::fold::{self, Elf, Trigger};
use whyslow_trace::read::{self, Format, Signals};

use crate::output::{has_colour, save, tell};
use crate::progress::Progress;
use crate::run::check_output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow trace --elf program.elf commits.log
  whyslow trace --elf program.elf --clock clk_i --valid rvfi_valid --pc rvfi_pc_rdata dump.fst")]
pub struct Args {
    /// Code that ran: firmware, kernel, module or program. FILE@ADDRESS says where it was loaded. May be repeated
    #[arg(long, value_name = "ELF", value_parser = elf_parser())]
    elf: Vec<Elf>,
    /// An AutoCounter file. May be repeated
    #[arg(long, value_name = "CSV")]
    counters: Vec<PathBuf>,
    /// Count from func:NAME, pc:ADDR, cycle:N, insn:VALUE/MASK or firesim-start-trigger
    #[arg(long, value_name = "TRIGGER")]
    start: Option<Trigger>,
    /// Stop counting at this trigger, or at firesim-end-trigger, until --start fires again
    #[arg(long, value_name = "TRIGGER")]
    stop: Option<Trigger>,
    /// Time each call of these functions: minimum, median, 99th percentile and maximum
    #[arg(long, value_name = "FUNCTION,...", value_delimiter = ',')]
    worst: Vec<String>,
    /// Sign-extend PCs from this width [default: found from the ELFs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(16..=64))]
    pc_bits: Option<u32>,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
    /// A trace for each core: a file, a pipe, or - for standard input. Plain, gzip, zstd or xz
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

// How to read a trace.
#[derive(clap::Args)]
pub struct Reading {
    /// The format of the traces [default: recognised by their content]
    #[arg(long, value_name = "F", value_parser = formats(), ignore_case = true)]
    format: Option<Format>,
    /// The core's commit width, which sets the layout of a binary TracerV trace [default: found from the trace]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    commit_width: Option<u16>,
    /// The length of a cycle in a gem5 log [default: what divides its ticks]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    ticks_per_cycle: Option<u64>,
    /// The core's clock, by its path or the end of that
    #[arg(long, value_name = "SIGNAL", help_heading = "Waveforms")]
    clock: Option<String>,
    /// 1 when an instruction commits. Give one for each commit slot, oldest first
    #[arg(long, value_name = "SIGNAL,...", value_delimiter = ',', help_heading = "Waveforms")]
    valid: Vec<String>,
    /// Its address, for each slot. NAME[63:0] takes a part of a signal
    #[arg(long, value_name = "SIGNAL,...", value_delimiter = ',', help_heading = "Waveforms")]
    pc: Vec<String>,
    /// Its instruction word, for each slot, to check the ELFs against
    #[arg(long, value_name = "SIGNAL,...", value_delimiter = ',', help_heading = "Waveforms")]
    instruction: Vec<String>,
}

impl Reading {
    pub fn options(self) -> read::Options {
        read::Options {
            format: self.format,
            commit_width: self.commit_width.map(usize::from),
            ticks_per_cycle: self.ticks_per_cycle,
            signals: Signals { clock: self.clock, valid: self.valid, pc: self.pc, instruction: self.instruction },
            ..read::Options::default()
        }
    }
}

/// `FILE` or `FILE@ADDRESS`. A path need not be UTF-8.
fn elf(word: OsString) -> anyhow::Result<Elf> {
    Ok(word.to_str().map_or_else(|| Ok(Elf { path: word.clone().into(), address: None }), str::parse)?)
}

pub fn elf_parser() -> impl TypedValueParser<Value = Elf> {
    OsStringValueParser::new().try_map(elf)
}

fn formats() -> impl TypedValueParser<Value = Format> {
    let values = Format::ALL.iter().map(|&(_, name, description)| PossibleValue::new(name).help(description));
    PossibleValuesParser::new(values).try_map(|given| {
        let named = Format::ALL.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(&given));
        named.map(|&(format, ..)| format).context("no such format")
    })
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let (mut elfs, mut traces) = (args.elf, Vec::new());
    for path in args.traces {
        // So that `--elf A B TRACE` and `--elf *.ko TRACE` work.
        match elf(path.clone().into()).ok().filter(|elf| is_elf(&elf.path)) {
            Some(elf) => elfs.push(elf),
            None => traces.push(path),
        }
    }
    ensure!(!traces.is_empty(), "all the files given are ELFs; name a trace too, or - for standard input");
    let inputs = traces.iter().chain(&args.counters).chain(elfs.iter().map(|elf| &elf.path));
    check_inputs(&inputs.map(PathBuf::as_path).collect::<Vec<_>>(), Some(&args.output), "profile")?;
    let output = check_output(&args.output, &traces[0], "profile", "-o")?;

    let (interrupt, signal) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    for number in whyslow_manners::stop_signals() {
        signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
        signal_hook::flag::register(number, interrupt.clone())?;
    }
    let options = read::Options {
        traces,
        counters: args.counters,
        fold: fold::Options {
            elfs,
            start: args.start,
            stop: args.stop,
            worst: Some(args.worst),
            pc_bits: args.pc_bits,
            ..Default::default()
        },
        interrupt,
        ..args.reading.options()
    };
    let mut progress = Progress::new();
    let profile = read::profile(&options, &mut |instructions| progress.update(instructions));
    drop(progress);
    // Freeing the profile would only delay the end of the process.
    let profile = ManuallyDrop::new(profile?);
    save(&profile, &output)?;
    tell(&whyslow_report::summary(&profile, &args.output, has_colour(&io::stderr())));
    match signal.load(Ordering::Relaxed) {
        0 => Ok(()),
        number => std::process::exit(128 + number as i32),
    }
}

/// Checks that the files and streams are there, and that saving `what` as `output` would lose none.
pub fn check_inputs(inputs: &[&Path], output: Option<&Path>, what: &str) -> anyhow::Result<()> {
    let from_stdin = inputs.iter().filter(|&&path| path == Path::new("-")).count();
    ensure!(from_stdin <= 1, "standard input can be read only once; use named pipes for the rest");
    ensure!(from_stdin == 0 || !io::stdin().is_terminal(), "standard input is a terminal; pipe a trace into it");
    let existing = output.and_then(|output| output.canonicalize().ok());
    for &input in inputs {
        // A pipe may not speak for hours, so what is missing should be told now.
        ensure!(input == Path::new("-") || input.exists(), "there is no file {}", input.display());
        let is_output = existing.is_some() && existing == input.canonicalize().ok();
        ensure!(!is_output, "the {what} would replace {}; choose another file with -o", input.display());
    }
    Ok(())
}

pub fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && &magic == b"\x7fELF"
}
