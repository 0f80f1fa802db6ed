//! `whyslow gpu`: runs a CUDA program with handlers injected into its kernels.

use std::ffi::OsString;
use std::io;
use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::error::ErrorKind;
use clap::{ArgGroup, ValueEnum, value_parser};
use whyslow_cuda::Mode;
use whyslow_cuda::driver::{Driver, ModernDriver};
use whyslow_gpu::{Campaign, Compiler, Outcome, Request, Selection, Study, Target};
use whyslow_profile::Exit;

use crate::libraries::CUDA_SHIM;
use crate::output::{has_colour, save, tell, to_stdout};
use crate::progress::{self, Progress};
use crate::run::{OWN_FAILURE, check_output};

const USUAL_INJECTIONS: u32 = 200;
const MOST_HANDLER_BYTES: u64 = 16 << 20;
const FAULTS: &str = "For --study faults";

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").required(true)))]
#[command(after_help = "Examples:
  whyslow gpu --study branches -- ./cuda-program
  whyslow gpu --print memory > mine.cu && whyslow gpu --handler mine.cu -- ./cuda-program")]
pub struct Args {
    /// A built-in study
    #[arg(long, value_enum, ignore_case = true, group = "what")]
    study: Option<BuiltIn>,
    /// Your own handlers, written against whyslow.cuh
    #[arg(long, value_name = "FILE.cu", group = "what")]
    handler: Option<PathBuf>,
    /// Print the handlers' header, or a study's handlers to start from
    #[arg(long, value_enum, ignore_case = true, group = "what", exclusive = true, value_name = "TEXT")]
    print: Option<Text>,
    /// Where the kernels run [default: the device, if there is one]
    #[arg(long, value_enum, ignore_case = true)]
    on: Option<On>,
    /// The code that is instrumented
    #[arg(long, value_enum, ignore_case = true, default_value_t = Level::Ptx)]
    level: Level,
    /// Profile only kernels of this name, which may hold * and ?
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    /// Pass over this many launches of those kernels first
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Profile at most this many launches
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Profile one in this many launches of each kernel, beginning with the first
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    every: u64,
    /// Run handlers only at such instructions, as in load,store or opcode=fma or line=bfs.cu:10-20
    #[arg(long = "where", value_name = "CONDITION")]
    filters: Vec<String>,
    /// Give a value to a WHYSLOW_SETTING of your handlers
    #[arg(long, value_name = "NAME=N", value_parser = setting, conflicts_with = "study")]
    set: Vec<(String, u64)>,
    /// The compiler for handlers [default: from $CUDA_HOME, the PATH or /usr/local/cuda]
    #[arg(long, value_name = "FILE")]
    nvcc: Option<PathBuf>,
    /// An option for it, as in --nvcc-option=-DLIMIT=8
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    nvcc_option: Vec<String>,
    /// Save the instrumented PTX in this folder, to read or to give to ptxas
    #[arg(long, value_name = "DIR")]
    keep_ptx: Option<PathBuf>,
    /// Save the rewritten cubins and their originals in this folder, to give to nvdisasm
    #[arg(long, value_name = "DIR", conflicts_with = "keep_ptx")]
    keep_sass: Option<PathBuf>,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
    /// A CUDA program, or a script that runs some, and its arguments
    #[arg(required_unless_present = "print", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = FAULTS)]
    faults: Faults,
}

#[derive(clap::Args, Default, PartialEq)]
struct Faults {
    /// How many runs to make, each with one bit flipped [default: 200]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    injections: Option<u32>,
    /// Another number chooses other faults
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Make only the injection with this number, and show what the program then prints
    #[arg(long, value_name = "NUMBER", value_parser = value_parser!(u32).range(..1_000_000))]
    replay: Option<u32>,
    /// How many runs at once [default: one for each core, or one on a device]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// The processor time after which a run hangs [default: from the runs without a fault]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Do not compare lines of output or files that match, as in '*seconds*' or '*.log'
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<String>,
    /// Let runs write outside their copy of the working folder
    #[arg(long)]
    unconfined: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BuiltIn {
    /// Each kernel's duration, registers, spills and occupancy, on a device
    Time,
    /// Divergence and warp efficiency
    Branches,
    /// Coalescing and bank conflicts
    Memory,
    /// Constant bits and warp-uniform results
    Values,
    /// What single bit flips do to the program
    Faults,
}

#[derive(Clone, Copy, ValueEnum)]
enum Text {
    Header,
    Branches,
    Memory,
    Values,
    Faults,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum On {
    Cpu,
    Device,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Level {
    /// nvcc's virtual instructions
    Ptx,
    /// The machine code that an sm_90 device runs. Not yet tried on a real one
    Sass,
}

fn setting(text: &str) -> Result<(String, u64), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=N")?;
    Ok((name.trim().to_owned(), whyslow_gpu::number(value)?))
}

/// Linux limits processor time in whole seconds.
fn timeout(text: &str) -> Result<Duration, String> {
    let time = whyslow_manners::parse_time(text)?;
    let is_usable = (1..=365 * 86_400).contains(&time.as_secs());
    is_usable.then_some(time).ok_or_else(|| "it must be from a second to a year".to_owned())
}

/// Ends the process with the program's status.
pub fn main(args: Args) -> anyhow::Result<()> {
    if let Some(text) = args.print {
        let study = match text {
            Text::Header => None,
            Text::Branches => Study::Branches.source(),
            Text::Memory => Study::Memory.source(),
            Text::Values => Study::Values.source(),
            Text::Faults => Study::Faults.source(),
        };
        return to_stdout(|out| out.write_all(study.unwrap_or(whyslow_gpu::HEADER).as_bytes()));
    }
    if let Some(mistake) = misuse(&args) {
        clap::Error::raw(ErrorKind::ArgumentConflict, format!("{mistake}\n")).exit();
    }
    let status = match profile(args) {
        Ok(Exit::Code(code)) => code,
        Ok(Exit::Signal(signal)) => 128 + signal,
        Err(error) => {
            tell(&format!("whyslow: {error:#}\n"));
            OWN_FAILURE
        }
    };
    std::process::exit(status)
}

fn misuse(args: &Args) -> Option<&'static str> {
    let is_timed = args.study == Some(BuiltIn::Time);
    let is_sass = args.level == Level::Sass;
    let mistakes = [
        (is_sass && args.on == Some(On::Cpu), "--level sass needs a device: machine code is never run on the CPU"),
        (is_sass && args.keep_ptx.is_some(), "--level sass makes no PTX; use --keep-sass"),
        (!is_sass && args.keep_sass.is_some(), "--keep-sass needs --level sass"),
        (is_timed && args.on == Some(On::Cpu), "--study time needs a device: the CPU executor models no time"),
        (
            is_timed && (!args.filters.is_empty() || args.keep_ptx.is_some() || args.keep_sass.is_some()),
            "--study time instruments nothing, so --where, --keep-ptx and --keep-sass do not apply",
        ),
        (
            args.faults != Faults::default() && args.study != Some(BuiltIn::Faults),
            "--injections, --seed, --replay, --jobs, --timeout, --ignore and --unconfined are for --study faults",
        ),
    ];
    mistakes.into_iter().find_map(|(is_made, mistake)| is_made.then_some(mistake))
}

fn target(on: Option<On>, level: Level, study: &Study) -> anyhow::Result<Target> {
    if on == Some(On::Cpu) {
        return Ok(Target::Cpu);
    }
    match Driver::get() {
        Ok(_) => Ok(Target::Device),
        Err(reason) if *study == Study::Time => {
            bail!("--study time needs a device, and {reason}; the other studies also run with `--on cpu`")
        }
        Err(reason) if level == Level::Sass => {
            bail!("--level sass needs a device, and {reason}; use `--level ptx`")
        }
        Err(reason) if on.is_some() => bail!("{reason}; use `--on cpu`"),
        Err(_) => Ok(Target::Cpu),
    }
}

/// Takes the SASS level if the device and the request allow it, and otherwise notes why not.
fn try_sass(request: &mut Request) -> anyhow::Result<()> {
    let architecture = Driver::get().map_err(str::to_owned).and_then(|driver| driver.architecture(0));
    let usable = architecture.and_then(whyslow_sass::Architecture::get).and(ModernDriver::get().map_err(str::to_owned));
    let obstacle = match usable {
        Err(reason) => Some(reason),
        Ok(_) => request.obstacle_to_sass()?,
    };
    match obstacle {
        Some(reason) => request.fallback = Some(reason),
        None => request.level = whyslow_gpu::Level::Sass,
    }
    Ok(())
}

fn profile(args: Args) -> anyhow::Result<Exit> {
    let study = match args.study {
        Some(BuiltIn::Time) => Study::Time,
        Some(BuiltIn::Branches) => Study::Branches,
        Some(BuiltIn::Memory) => Study::Memory,
        Some(BuiltIn::Values) => Study::Values,
        Some(BuiltIn::Faults) => Study::Faults,
        None => Study::Handler(args.handler.unwrap_or_default()),
    };
    let program = path::absolute(whyslow_guest::elf::locate(Path::new(&args.command[0]))?)?;
    program.metadata().with_context(|| format!("cannot run {}", args.command[0].display()))?;
    let output = check_output(&args.output, &program, "profile", "-o")?;
    if let Study::Handler(handlers) = &study {
        let is_same = handlers.canonicalize().is_ok_and(|it| output.canonicalize().is_ok_and(|output| output == it));
        ensure!(!is_same, "{} holds the handlers; choose another file with -o", args.output.display());
        // nvcc would read any amount.
        let is_huge = handlers.metadata().is_ok_and(|file| file.len() > MOST_HANDLER_BYTES);
        ensure!(!is_huge, "{} is too large for a source; give --handler a .cu file", handlers.display());
    }
    let target = target(args.on, args.level, &study)?;
    let mut request = Request {
        environment: Vec::new(),
        level: whyslow_gpu::Level::Ptx,
        fallback: None,
        program,
        command: args.command,
        study,
        compiler: Compiler { nvcc: args.nvcc, options: args.nvcc_option },
        settings: args.set,
        filter: args.filters.join(" "),
        selection: Selection { kernels: args.kernel, skip: args.skip, count: args.count },
        every: args.every,
        kept: args.keep_ptx.or(args.keep_sass),
    };
    let is_timed = request.study == Study::Time;
    if args.level == Level::Sass && !is_timed {
        try_sass(&mut request)?;
    }
    let mode = match (target, request.level) {
        (Target::Cpu, _) => Mode::Cpu,
        (Target::Device, whyslow_gpu::Level::Ptx) => Mode::Runtime,
        (Target::Device, whyslow_gpu::Level::Sass) => Mode::Driver,
    };
    if let Err(problem) = whyslow_cuda::check_program(&request.program, mode, mode != Mode::Driver && !is_timed) {
        let obstacle = request.fallback.iter().map(|reason| format!("{reason}, and "));
        bail!("{}{problem}", obstacle.collect::<String>());
    }
    let shim = CUDA_SHIM.find()?;
    let prepare = |parent: &Path| {
        let scratch = tempfile::tempdir_in(parent)?;
        io::Result::Ok((whyslow_cuda::environment(shim.path(), scratch.path(), mode)?, scratch))
    };
    // The loader cannot name a library under a TMPDIR that has a space.
    let prepared = prepare(&std::env::temp_dir()).or_else(|error| prepare(Path::new("/tmp")).map_err(|_| error));
    let (environment, _scratch) = prepared.context("cannot use the temporary folder; set TMPDIR to another")?;
    request.environment = environment;

    whyslow_gpu::catch_interruptions();
    let Outcome { profile, exit, refusal } = match (&request.study, args.faults.replay) {
        (Study::Faults, Some(number)) => return replay(&request, &campaign(args.faults, &output), number),
        (Study::Faults, None) => inject(&request, &campaign(args.faults, &output))?,
        _ => progress::during("running", || whyslow_gpu::profile(&request))?,
    };
    save(&profile, &output)?;
    if let Some(refusal) = refusal {
        bail!("{refusal}. The profile up to there is in {}", args.output.display());
    }
    tell(&whyslow_report::summary(&profile, &args.output, has_colour(&io::stderr())));
    Ok(exit)
}

fn campaign(faults: Faults, output: &Path) -> Campaign {
    let is_a_file = output.metadata().map_or(true, |existing| existing.is_file());
    Campaign {
        injections: faults.injections.unwrap_or(USUAL_INJECTIONS),
        seed: faults.seed,
        jobs: faults.jobs,
        timeout: faults.timeout,
        ignored: faults.ignore,
        is_confined: !faults.unconfined,
        log: is_a_file.then(|| output.with_added_extension("log")),
    }
}

fn inject(request: &Request, campaign: &Campaign) -> anyhow::Result<Outcome> {
    let progress = Mutex::new(Progress::new());
    whyslow_gpu::campaign(request, campaign, &|done| {
        if let Ok(mut progress) = progress.lock() {
            progress.show(|| format!("{done} of {} injections", campaign.injections));
        }
    })
}

fn replay(request: &Request, campaign: &Campaign, number: u32) -> anyhow::Result<Exit> {
    let replay = whyslow_gpu::replay(request, campaign, number)?;
    tell(&format!("Injection {number} with seed {}\n", campaign.seed));
    for (label, value) in replay.facts {
        tell(&format!("  {label:11}  {}\n", value.replace(char::is_control, " ")));
    }
    Ok(replay.exit)
}
