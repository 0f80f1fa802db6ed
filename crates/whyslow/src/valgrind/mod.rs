//! `whyslow valgrind`: a stand-in for `valgrind --tool=callgrind`.

mod files;
mod flags;

use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use whyslow_engine::callgrind::Callgrind;
use whyslow_engine::{Analysis, Options};
use whyslow_guest::elf::{self, Program};
use whyslow_isa::Isa;
use whyslow_machine::Machine;
use whyslow_profile::Destination;

use self::files::{Files, Template};
use self::flags::{Flags, Geometry};
use crate::output::{tell, to_stdout};
use crate::run::{OWN_FAILURE, check_output, exit_with, load_machine};

/// Started under one of these names, whyslow is this command.
const NAMES: [&str; 2] = ["valgrind", "whyslow-valgrind"];
const PROFILE: &str = "callgrind.whyslow";
const USAGE_ERROR: i32 = 2;

#[derive(clap::Args)]
#[command(after_help = "\
It takes Callgrind's flags, writes Callgrind's files, and refuses by name a flag that it cannot honour. It also saves a
profile of its own, callgrind.whyslow, beside them. A link to whyslow called whyslow-valgrind or valgrind is this command.

Flags of its own:
  --whyslow-machine=MACHINE  As run's -m [default: zen3]
  --whyslow-set=KEY=VALUE    As run's --set
  --whyslow-detail=DETAIL    fast, shotgun or full [default: fast]
  --whyslow-heap=yes         As run's --heap
  --whyslow-profile=FILE     Where its own profile goes, or `no`

Examples:
  whyslow valgrind --tool=callgrind --cache-sim=yes --toggle-collect=solve ./program")]
pub struct Args {
    /// Valgrind's flags, then an x86-64 program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
    words: Vec<OsString>,
}

/// The command line, with this subcommand put in if the program's name stands for it.
pub fn command_line() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let name = words.first().and_then(|first| Path::new(first).file_name());
    if name.is_some_and(|name| NAMES.iter().any(|own| name == *own)) {
        words.splice(..1, ["whyslow".into(), "valgrind".into()]);
    }
    words
}

/// Ends the process with the program's status.
pub fn main(Args { words }: Args) -> ! {
    if words.iter().take_while(|word| word.as_encoded_bytes().starts_with(b"-")).any(|word| word == "--version") {
        exit_with(to_stdout(|out| writeln!(out, "whyslow-valgrind {}", env!("CARGO_PKG_VERSION"))).map(|()| 0));
    }
    match Flags::parse(&std::env::var("VALGRIND_OPTS").unwrap_or_default(), &words) {
        Ok(flags) => exit_with(profile(flags)),
        Err(error) => {
            tell(&format!("whyslow: {error:#}\n"));
            std::process::exit(USAGE_ERROR)
        }
    }
}

fn profile(flags: Flags) -> anyhow::Result<i32> {
    let program = elf::inspect(Path::new(&flags.command[0]))?;
    let path = program.path.clone();
    ensure!(program.isa == Isa::X86_64, "{} is not an x86-64 program; profile it with `whyslow run`", path.display());
    let machine = machine(&flags, &program)?;
    let files = Rc::new(Files::new(flags, &machine)?);
    let (flags, out) = (&files.flags, files.out.path(false, ""));
    check_output(&out, &path, "costs", "--callgrind-out-file")?;
    files.log.iter().try_for_each(|log| check_output(&log.path(false, ""), &path, "log", "--log-file").map(drop))?;
    let own = match flags.profile.as_deref() {
        Some("no") => "/dev/null".into(),
        Some(text) => Template::new("--whyslow-profile", text)?.path(false, ""),
        None if out.exists() && !out.is_file() => "/dev/null".into(),
        None => out.with_file_name(PROFILE),
    };
    let output = Destination::replacing(check_output(&own, &path, "profile", "--whyslow-profile")?);
    let writer = Rc::clone(&files);
    let callgrind = Callgrind {
        rules: flags.rules.clone(),
        untraced: if flags.traces_children { flags.skipped_children.clone() } else { vec!["*".into()] },
        save: Box::new(move |ending| writer.save(ending)),
    };
    let options = Options {
        args: flags.command[1..].to_vec(),
        env: std::env::vars_os().collect(),
        analysis: Analysis { detail: flags.detail, ..Analysis::default() },
        heap: flags.heap,
        callgrind: Some(callgrind),
        output: output.clone(),
        ..Options::new(program, machine)
    };
    whyslow_guest::install_signal_handlers();
    // Freeing the profile would only delay the end of the process.
    let outcome = ManuallyDrop::new(whyslow_engine::run(options, &mut |_| {})?);
    crate::output::save_at(&outcome.profile, &output)?;
    if let Some(unsupported) = &outcome.unsupported {
        bail!("{unsupported}");
    }
    Ok(if files.has_failed.get() { OWN_FAILURE } else { outcome.status.shell_code() })
}

/// The chosen machine, with the caches that the flags give it. `--LL` is its last level.
fn machine(flags: &Flags, program: &Program) -> anyhow::Result<Machine> {
    let load = |overrides: &[String]| load_machine(flags.machine.as_deref(), overrides, program.isa, &program.path);
    let (mut machine, mut overrides) = (load(&flags.overrides)?, flags.overrides.clone());
    let given: Vec<&Geometry> = flags.caches.iter().flatten().collect();
    let named = || given.iter().map(|cache| cache.flag.as_str()).collect::<Vec<_>>().join(" ");
    if let Some(first) = given.first() {
        let is_alike = given.iter().all(|cache| cache.line == first.line);
        ensure!(is_alike, "whyslow cannot honour {}; give all caches one length of line", named());
        overrides.push(format!("memory.line={}", first.line));
        let has_middle = |last: &Geometry| machine.outer.len() > 1 && machine.outer[0].size < last.size;
        let last = if flags.caches[2].as_ref().is_none_or(has_middle) { "l3" } else { "l2" };
        overrides.extend((last == "l2" && machine.outer.len() > 1).then(|| "l3=absent".into()));
        for (key, cache) in ["l1i", "l1d", last].into_iter().zip(&flags.caches) {
            let keys = |it: &Geometry| [format!("{key}.size={}", it.size), format!("{key}.ways={}", it.ways)];
            overrides.extend(cache.iter().flat_map(keys));
        }
        machine = load(&overrides).with_context(|| format!("whyslow cannot honour {}", named()))?;
    }
    machine.counts_prefetched_lines = !flags.simulates_prefetcher;
    machine.pose_as_valgrind();
    Ok(machine)
}
