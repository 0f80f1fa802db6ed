//! `whyslow record`: samples a program on the real CPU.

use std::ffi::OsString;
use std::io;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::time::Duration;

use whyslow_profile::Exit;
use whyslow_sample::{Rate, Subject, counters};

use crate::output::{has_colour, save, tell};
use crate::progress::Progress;
use crate::run::{check_output, exit_with};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow record -- gzip --keep data.txt
  whyslow record --pid 1234 --duration 30s")]
pub struct Args {
    /// Samples in each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    frequency: u32,
    /// Sample this running process, with its threads and descendants, until it ends or Ctrl-C
    #[arg(short, long, conflicts_with = "command")]
    pid: Option<u32>,
    /// With --pid: stop after this long, as in 30, 500ms or 2m
    #[arg(short, long, value_name = "TIME", conflicts_with = "command", value_parser = whyslow_manners::parse_time)]
    duration: Option<Duration>,
    /// How much of each stack to copy for unwinding; 0 follows only frame pointers
    #[arg(long, value_name = "BYTES", default_value_t = 32_768, value_parser = clap::value_parser!(u32).range(..=65_536))]
    stack_bytes: u32,
    /// Hardware events and formulas to use instead of those shipped for this CPU
    #[arg(long, value_name = "FILE")]
    counters: Option<PathBuf>,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Ends the process with the program's status.
pub fn main(args: Args) -> ! {
    exit_with(profile(args))
}

fn profile(args: Args) -> anyhow::Result<i32> {
    let program = args.command.first().map_or(Path::new(""), Path::new);
    let output = check_output(&args.output, program, "profile", "-o")?;
    let subject = args.pid.map_or(Subject::Command(args.command), |pid| Subject::Process(pid, args.duration));
    let rate = Rate { frequency: args.frequency, stack_bytes: args.stack_bytes };
    let settings = counters::Settings { file: args.counters, ..Default::default() };

    let mut progress = Progress::new();
    let show = &mut |samples| progress.show(|| format!("{samples} samples"));
    let profile = whyslow_sample::record(&subject, rate, &settings, show);
    drop(progress);
    // Freeing the profile would only delay the end of the process.
    let profile = ManuallyDrop::new(profile?);
    save(&profile, &output)?;
    tell(&whyslow_report::summary(&profile, &args.output, has_colour(&io::stderr())));
    Ok(match profile.run().and_then(|run| run.exit) {
        Some(Exit::Code(code)) => code,
        Some(Exit::Signal(signal)) => 128 + signal,
        None => 0,
    })
}
