//! `whyslow run`: profiles a program on a described machine.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::{Context, bail};
use clap::{ValueEnum, value_parser};
use whyslow_engine::{Analysis, Ideal, Options, Stitch, Trigger};
use whyslow_guest::elf::Program;
use whyslow_isa::Isa;
use whyslow_machine::Machine;
use whyslow_profile::Destination;

use crate::output::{check_room, save_at, tell};
use crate::progress::Progress;
use crate::subject;

/// whyslow's own failure, as opposed to the program's. `env` and `timeout` use it likewise.
pub const OWN_FAILURE: i32 = 125;
const CLEAN_ENVIRONMENT: [(&str, &str); 3] = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C"), ("TZ", "UTC")];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow run -- gzip --keep data.txt
  whyslow run --set l1d.size=64K -o larger.whyslow -- ./program
  whyslow run -m ibex filter.c")]
pub struct Args {
    /// A name from `whyslow machine list`, or a TOML file [default: zen3 for x86-64, rocket for RV64 and for sources, ibex for RV32]
    #[arg(short, long)]
    machine: Option<String>,
    /// Override a key of the machine, as in l1d.size=32K
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
    /// Count allocations by stack, and charge data-cache misses to variables and allocation sites too
    #[arg(long)]
    heap: bool,
    /// Rank the dataflow patterns that would save most cycles as new RISC-V instructions
    #[arg(long)]
    patterns: bool,
    /// Evaluate all 255 sets of categories, not only singles and pairs
    #[arg(long)]
    all_subsets: bool,
    /// Also stitch fragments from the samples that hardware could take, and have `explain` score them
    #[arg(long, conflicts_with = "ideal")]
    stitch: bool,
    /// The instructions in a signature sample
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "stitch", value_parser = value_parser!(u32).range(256..=65536))]
    stitch_length: u32,
    /// Take a detailed sample of one in this many instructions of the windows
    #[arg(long, value_name = "N", default_value_t = 16, requires = "stitch", value_parser = value_parser!(u32).range(1..))]
    stitch_period: u32,
    /// Write the windows' micro-operations and accesses to a text file, for another model to run
    #[arg(long, value_name = "FILE")]
    save_windows: Option<PathBuf>,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
    /// Save it in this folder instead, under the program's name and beside any others
    #[arg(long, value_name = "DIR", conflicts_with = "output")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    pub subject: subject::Args,
}

/// The options that `sweep` shares.
#[derive(clap::Args, Debug)]
pub struct Conditions {
    /// How much to model
    #[arg(long, value_enum, ignore_case = true, default_value_t = Detail::Shotgun)]
    detail: Detail,
    /// Run as if a category of delay did not exist, in one function or everywhere, as in dmiss@search,bmisp
    #[arg(long, value_name = "CATEGORY[@FUNCTION],...", value_parser = Ideal::list)]
    ideal: Vec<Ideals>,
    /// Another number puts the sampled windows elsewhere
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Count from func:NAME, pc:ADDR, cycle:N or insn:VALUE/MASK
    #[arg(long, value_name = "TRIGGER")]
    start: Option<Trigger>,
    /// Stop counting at this trigger, until --start fires again
    #[arg(long, value_name = "TRIGGER")]
    stop: Option<Trigger>,
    /// End the program at this trigger, with status 0
    #[arg(long, value_name = "TRIGGER")]
    until: Option<Trigger>,
    /// Time each call of these functions: minimum, median, 99th percentile and maximum
    #[arg(long, value_name = "FUNCTION,...", value_delimiter = ',')]
    worst: Vec<String>,
    /// Where a dynamic program's loader and libraries are [default: Debian's cross toolchain]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Give the program a fixed, minimal environment instead of yours
    #[arg(long)]
    pub clean_env: bool,
    /// Give the program the true clock and true random bytes, so that runs no longer repeat
    #[arg(long)]
    real_time: bool,
    /// Use the interpreter: much slower, with the same results
    #[arg(long)]
    interpret: bool,
}

/// The value of one `--ideal`. Under this name clap does not take it for several.
type Ideals = Vec<Ideal>;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Detail {
    /// Each block's static schedule, with caches and the branch predictor
    Fast,
    /// Also the dependence graph on sampled windows, which `whyslow explain` needs
    Shotgun,
    /// The graph on every instruction: much slower, without sampling error
    Full,
}

/// Ends the process with the program's status.
pub fn main(args: Args) -> ! {
    exit_with(profile(args))
}

/// Ends the process with the status of a program that it has run, or with its own failure.
pub fn exit_with(status: anyhow::Result<i32>) -> ! {
    let status = status.unwrap_or_else(|error| {
        tell(&format!("whyslow: {error:#}\n"));
        OWN_FAILURE
    });
    std::process::exit(status)
}

impl Conditions {
    pub fn options(&self, program: Program, args: Vec<OsString>, machine: Machine, output: PathBuf) -> Options {
        let env = if self.clean_env {
            CLEAN_ENVIRONMENT.iter().map(|&(name, value)| (name.into(), value.into())).collect()
        } else {
            std::env::vars_os().collect()
        };
        let detail = match self.detail {
            Detail::Fast => whyslow_engine::Detail::Fast,
            Detail::Shotgun => whyslow_engine::Detail::Shotgun,
            Detail::Full => whyslow_engine::Detail::Full,
        };
        Options {
            args,
            env,
            sysroot: self.sysroot.clone(),
            analysis: Analysis {
                detail,
                seed: self.seed,
                all_subsets: false,
                ideal: self.ideal.concat(),
                stitch: None,
                save_windows: None,
                totals_only: false,
                patterns: false,
            },
            start: self.start.clone(),
            stop: self.stop.clone(),
            until: self.until.clone(),
            worst: self.worst.clone(),
            default_signals: self.clean_env,
            real_time: self.real_time,
            interpret: self.interpret,
            output: Destination::replacing(output),
            ..Options::new(program, machine)
        }
    }
}

fn profile(args: Args) -> anyhow::Result<i32> {
    let subject = args.subject.resolve()?;
    let machine = subject.machine(args.machine.as_deref(), &args.set)?;
    let (named, flag) = match &args.output_dir {
        Some(folder) => (file_in(folder, &subject.files()[0])?, "--output-dir"),
        None => (args.output, "-o"),
    };
    let output = check_output_among(&named, subject.files(), "profile", flag)?;
    let built = subject.build(&machine)?;
    let save_windows = args.save_windows.map(|path| start_recording(&path, subject.files())).transpose()?;
    let mut options = args.conditions.options(built.program.clone(), subject.args, machine, output.clone());
    options.analysis.all_subsets = args.all_subsets;
    options.analysis.stitch = args.stitch.then_some(Stitch { length: args.stitch_length, period: args.stitch_period });
    options.analysis.save_windows = save_windows;
    options.analysis.patterns = args.patterns;
    options.heap = args.heap;
    if args.output_dir.is_some() {
        options.output = Destination::beside(output.clone());
    }
    let destination = options.output.clone();

    whyslow_guest::install_signal_handlers();
    let mut progress = Progress::new();
    let outcome = whyslow_engine::run(options, &mut |instructions| progress.update(instructions));
    drop(progress);
    // Freeing the profile would only delay the end of the process.
    let mut outcome = ManuallyDrop::new(outcome?);
    built.describe_in(&mut outcome.profile);

    if let Some(complaint) = &outcome.unknown_function {
        bail!("{complaint}");
    }

    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let summarise = || whyslow_report::summary(&outcome.profile, &named, colour);
    let (saved, summary) = thread::scope(|scope| {
        // The guest shares our limits, and may have left no room for a thread.
        let beside = thread::Builder::new().spawn_scoped(scope, summarise).ok();
        let saved = save_at(&outcome.profile, &destination)?;
        if saved != output {
            let saved = named.with_file_name(saved.file_name().unwrap_or_default());
            return Ok((saved.clone(), whyslow_report::summary(&outcome.profile, &saved, colour)));
        }
        anyhow::Ok((named.clone(), beside.and_then(|thread| thread.join().ok()).unwrap_or_else(summarise)))
    })?;
    if let Some(unsupported) = &outcome.unsupported {
        bail!("{unsupported}. The profile up to there is in {}", saved.display());
    }
    tell(&summary);
    Ok(outcome.status.shell_code())
}

/// The profile of `program` in a folder, which is made if need be.
fn file_in(folder: &Path, program: &Path) -> anyhow::Result<PathBuf> {
    let cannot = || format!("cannot make the folder {}; choose another with --output-dir", folder.display());
    std::fs::create_dir_all(folder).with_context(cannot)?;
    // Cargo ends the names of tests and benchmarks with a hash, which changes with their dependencies.
    let is_hash = |ending: &str| ending.len() == 16 && ending.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let lasting = name.rsplit_once('-').filter(|(_, ending)| is_hash(ending)).map_or(&*name, |(stem, _)| stem);
    Ok(folder.join(lasting).with_added_extension("whyslow"))
}

/// The named machine, or else the default one, for the code that `program` runs.
pub fn load_machine(name: Option<&str>, overrides: &[String], isa: Isa, program: &Path) -> anyhow::Result<Machine> {
    let name = name.map_or_else(|| Machine::default_for(isa), Ok)?;
    let machine = Machine::load(name, overrides)?;
    if machine.isa != isa {
        let only_width_differs = ![isa, machine.isa].contains(&Isa::X86_64);
        let change = format!(", or change this one with --set isa=rv{}", isa.xlen().bits());
        bail!(
            "{} is an {isa} program and {name} is an {} machine; choose another with -m \
             (see `whyslow machine list`){}",
            program.display(),
            machine.isa,
            if only_width_differs { &change } else { "" }
        );
    }
    Ok(machine)
}

/// Makes the empty file that the windows are added to.
fn start_recording(path: &Path, inputs: &[PathBuf]) -> anyhow::Result<PathBuf> {
    let absolute = check_output_among(path, inputs, "windows", "--save-windows")?;
    File::create(&absolute).with_context(|| format!("cannot save the windows as {}", path.display()))?;
    Ok(absolute)
}

/// As [`check_output`], for a program that is made of several files.
pub fn check_output_among(output: &Path, inputs: &[PathBuf], what: &str, flag: &str) -> anyhow::Result<PathBuf> {
    inputs.iter().try_fold(PathBuf::new(), |_, input| check_output(output, input, what, flag))
}

/// Finds out before the run whether its result could be saved. The path returned survives the program's `chdir`.
pub fn check_output(output: &Path, program: &Path, what: &str, flag: &str) -> anyhow::Result<PathBuf> {
    let cannot = || format!("cannot save the {what} as {}", output.display());
    let remedy = format!("choose another file with {flag}");
    anyhow::ensure!(output != Path::new("-"), "{}: standard output cannot take it; {remedy}", cannot());
    let absolute = path::absolute(output).with_context(cannot)?;
    if absolute.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/") {
        bail!("{}: it names a folder; {remedy}", cannot());
    }
    if absolute.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A device or pipe, such as /dev/null, is written in place.
        return Ok(absolute);
    }
    if absolute.canonicalize().is_ok_and(|existing| program.canonicalize().is_ok_and(|program| program == existing)) {
        bail!("{}: that is the program itself; {remedy}", cannot());
    }
    let folder = absolute.parent().unwrap_or(&absolute);
    if !folder.is_dir() {
        bail!("{}: there is no folder {}; create it, or {remedy}", cannot(), folder.display());
    }
    if let Err(error) = check_room(folder) {
        bail!("{}: no file can be made in {} ({}); {remedy}", cannot(), folder.display(), error.kind());
    }
    Ok(absolute)
}
