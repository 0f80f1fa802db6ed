//! `whyslow run`: profiles a program on a described machine.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::ValueEnum;
use whyslow_engine::{Options, Trigger};
use whyslow_guest::elf;
use whyslow_machine::Machine;

/// whyslow's own failure, as opposed to the program's. `env` and `timeout` use it likewise.
const OWN_FAILURE: i32 = 125;
const CLEAN_ENVIRONMENT: [(&str, &str); 3] = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("LANG", "C"), ("TZ", "UTC")];

#[derive(clap::Args)]
pub struct Args {
    /// A name from `whyslow machine list`, or a TOML file [default: rocket for RV64, ibex for RV32]
    #[arg(short, long)]
    machine: Option<String>,
    /// Override a key of the machine, as in l1d.size=32K
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// How much to model
    #[arg(long, value_enum, default_value_t = Detail::Fast)]
    detail: Detail,
    /// Count from func:NAME, pc:ADDR, cycle:N or insn:VALUE/MASK
    #[arg(long, value_name = "TRIGGER")]
    start: Option<Trigger>,
    /// Stop counting at this trigger, until --start fires again
    #[arg(long, value_name = "TRIGGER")]
    stop: Option<Trigger>,
    /// Where a dynamic program's loader and libraries are [default: Debian's cross toolchain]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Give the program a fixed, minimal environment instead of yours
    #[arg(long)]
    clean_env: bool,
    /// Use the interpreter: much slower, with the same results
    #[arg(long)]
    interpret: bool,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
    /// A RISC-V executable, for Linux or bare metal, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Detail {
    /// Each block's static schedule, with caches and the branch predictor
    Fast,
}

/// Ends the process with the program's status.
pub fn main(args: Args) -> ! {
    let status = profile(args).unwrap_or_else(|error| {
        tell(&format!("whyslow: {error:#}\n"));
        OWN_FAILURE
    });
    std::process::exit(status)
}

fn profile(args: Args) -> anyhow::Result<i32> {
    let program = elf::inspect(&args.command[0])?;
    let name = args.machine.as_deref().map_or_else(|| Machine::default_for(program.xlen), Ok)?;
    let machine = Machine::load(name, &args.set)?;
    if machine.xlen != program.xlen {
        let (path, bits) = (program.path.display(), program.xlen.bits());
        bail!(
            "{path} is a {bits}-bit program and {name} is a {}-bit machine; choose another with -m \
             (see `whyslow machine list`), or change this one with --set isa=rv{bits}",
            machine.xlen.bits()
        );
    }
    let output = check_output(&args.output, &program.path)?;
    let env = if args.clean_env {
        CLEAN_ENVIRONMENT.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    } else {
        std::env::vars_os().collect()
    };
    let options = Options {
        program,
        args: args.command[1..].to_vec(),
        env,
        sysroot: args.sysroot,
        machine,
        start: args.start,
        stop: args.stop,
        interpret: args.interpret,
        output: output.clone(),
    };

    whyslow_guest::install_signal_handlers();
    let mut progress = Progress::new();
    let outcome = whyslow_engine::run(options, &mut |instructions| progress.update(instructions));
    drop(progress);
    let outcome = outcome?;

    outcome.profile.save(&output)?;
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tell(&whyslow_report::summary(&outcome.profile, &args.output, colour));
    Ok(outcome.status.shell_code())
}

/// Finds out before the run whether its result could be saved. The path returned survives the program's `chdir`.
fn check_output(output: &Path, program: &Path) -> anyhow::Result<PathBuf> {
    let cannot = || format!("cannot save the profile as {}", output.display());
    let remedy = "choose another file with -o";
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
    if let Err(error) = tempfile::tempfile_in(folder) {
        bail!("{}: {}; {remedy}", cannot(), error.kind());
    }
    Ok(absolute)
}

/// Writes to stderr. If that is closed, the program's status must still get through.
fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A line on the terminal, for runs that take a while.
struct Progress {
    began: Instant,
    /// When to draw next, counted from `began`. `None` without a terminal.
    due: Option<Duration>,
    is_shown: bool,
    process: u32,
}

impl Progress {
    const FIRST: Duration = Duration::from_secs(2);
    const INTERVAL: Duration = Duration::from_millis(250);

    fn new() -> Self {
        let is_terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let due = is_terminal.then_some(Self::FIRST);
        Self { began: Instant::now(), due, is_shown: false, process: std::process::id() }
    }

    fn update(&mut self, instructions: u64) {
        let Some(due) = self.due else { return };
        let elapsed = self.began.elapsed();
        // A forked child inherits this object, but only the first process draws.
        if elapsed < due || std::process::id() != self.process {
            return;
        }
        self.due = Some(elapsed + Self::INTERVAL);
        self.is_shown = true;
        let text = format!("[whyslow: {}M instructions]", instructions / 1_000_000);
        // At the right margin, with the cursor put back, so that it keeps out of the way of the program's output.
        tell(&format!("\x1b7\x1b[999C\x1b[{}D{text}\x1b8", text.len()));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            tell("\x1b[K");
        }
    }
}
