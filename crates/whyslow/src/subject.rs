//! What `run` and `sweep` are to run: a program, or sources to compile for the machine.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use clap::error::{ContextKind, ContextValue};
use whyslow_compile::{Executable, Recipe};
use whyslow_guest::elf::{self, Program};
use whyslow_isa::Isa;
use whyslow_machine::Machine;
use whyslow_profile::{Profile, RunDetails};

use crate::output::tell;
use crate::progress;
use crate::run::load_machine;

#[derive(clap::Args)]
#[group(id = "subject")]
pub struct Args {
    /// More flags for compiling and linking sources, as in '-O3 -DN=64 -Iinclude'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cflags: Vec<String>,
    /// The GCC to compile sources with [default: Debian's for the machine]
    #[arg(long, value_name = "PROGRAM")]
    cc: Option<PathBuf>,
    /// Compile sources for an RV64 machine's board, as for RV32, and not for Linux
    #[arg(long)]
    bare_metal: bool,
    /// A Linux program or script (x86-64 or RV64), or a bare-metal RISC-V program, and its arguments. Or C and C++
    /// sources, then -- and the arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Parses the command line. `subject` finds these arguments in it, if the subcommand has them.
///
/// Whatever follows a program is its own, but options may follow sources. That takes a second pass.
pub fn parse<Cli: Parser>(mut words: Vec<OsString>, subject: fn(&mut Cli) -> Option<&mut Args>) -> Cli {
    let mut cli = Cli::try_parse_from(&words).unwrap_or_else(|error| with_tip_to_run(error).exit());
    let Some(args) = subject(&mut cli).filter(|args| names_source(args.command[0].as_ref())) else { return cli };
    let arguments = args.command.split_off(args.end_of_sources());
    words.truncate(words.len() - arguments.len());
    let with_options_anywhere = |it: clap::Command| it.mut_arg("command", |command| command.trailing_var_arg(false));
    let matches = Cli::command().mut_subcommand(words[1].to_string_lossy(), with_options_anywhere);
    let mut cli = Cli::from_arg_matches(&matches.get_matches_from(&words)).unwrap_or_else(|error| error.exit());
    if let Some(args) = subject(&mut cli) {
        args.command.extend(arguments);
    }
    cli
}

/// For `whyslow ./program`.
fn with_tip_to_run(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
        && elf::inspect(Path::new(word)).is_ok()
    {
        let tip = format!("to profile that program, write: whyslow run -- {word}");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// An executable or a script is a program, whatever it is called.
fn names_source(word: &Path) -> bool {
    let runs = |path: PathBuf| {
        let mut start = [0; 4];
        let is_read = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
        is_read && (start == *b"\x7fELF" || start.starts_with(b"#!"))
    };
    whyslow_compile::is_source(word) && !elf::locate(word).is_ok_and(runs)
}

impl Args {
    fn end_of_sources(&self) -> usize {
        self.command.iter().position(|word| word == "--").unwrap_or(self.command.len())
    }

    pub fn resolve(&self) -> anyhow::Result<Subject> {
        let first = Path::new(&self.command[0]);
        if !names_source(first) {
            let program = elf::inspect(first)?;
            ensure!(
                self.cflags.is_empty() && self.cc.is_none() && !self.bare_metal,
                "--cflags, --cc and --bare-metal are for sources, and {} is a program; leave them out",
                first.display()
            );
            return Ok(Subject { origin: Origin::Program(program), args: self.command[1..].to_vec() });
        }
        let (sources, rest) = self.command.split_at(self.end_of_sources());
        let sources: Vec<PathBuf> = sources.iter().map(PathBuf::from).collect();
        if let Some(stray) = sources.iter().find(|word| !whyslow_compile::is_input(word)) {
            bail!(
                "{} is not a C or C++ source; write -- between the sources and the program's arguments",
                stray.display()
            );
        }
        let flags = self.cflags.iter().map(|text| split_flags(text)).collect::<anyhow::Result<Vec<_>>>()?.concat();
        let recipe = Recipe { sources, flags, compiler: self.cc.clone(), bare_metal: self.bare_metal };
        Ok(Subject { origin: Origin::Sources(recipe), args: rest.iter().skip(1).cloned().collect() })
    }
}

fn split_flags(text: &str) -> anyhow::Result<Vec<String>> {
    shlex::split(text).with_context(|| format!("--cflags {text}: close the quotation mark"))
}

#[derive(Clone)]
pub struct Subject {
    pub origin: Origin,
    pub args: Vec<OsString>,
}

#[derive(Clone)]
pub enum Origin {
    Program(Program),
    Sources(Recipe),
}

impl Subject {
    /// The named machine, or else the default one. Sources have no instruction set, and get RV64's.
    pub fn machine(&self, name: Option<&str>, overrides: &[String]) -> anyhow::Result<Machine> {
        match &self.origin {
            Origin::Program(program) => load_machine(name, overrides, program.isa, &program.path),
            Origin::Sources(_) => {
                Ok(Machine::load(name.map_or_else(|| Machine::default_for(Isa::Rv64), Ok)?, overrides)?)
            }
        }
    }

    /// The user's files, which no output may replace.
    pub fn files(&self) -> &[PathBuf] {
        match &self.origin {
            Origin::Program(program) => std::slice::from_ref(&program.path),
            Origin::Sources(recipe) => &recipe.sources,
        }
    }

    /// With more flags for its sources.
    pub fn with_flags(&self, text: &str) -> anyhow::Result<Self> {
        let mut subject = self.clone();
        if let Origin::Sources(recipe) = &mut subject.origin {
            recipe.flags.extend(split_flags(text)?);
        }
        Ok(subject)
    }

    /// Whether one program serves both machines.
    pub fn is_alike_for(&self, one: &Machine, other: &Machine) -> bool {
        match &self.origin {
            Origin::Program(_) => true,
            Origin::Sources(recipe) => recipe.is_alike_for(one, other),
        }
    }

    /// Compiles if need be, and passes on the compiler's warnings.
    pub fn build(&self, machine: &Machine) -> anyhow::Result<Built> {
        let recipe = match &self.origin {
            Origin::Program(program) => return Ok(Built { program: program.clone(), compiled: None }),
            Origin::Sources(recipe) => recipe,
        };
        let executable = progress::during("compiling", || whyslow_compile::compile(recipe, machine))?;
        tell(&executable.warnings);
        let name = executable.path().file_name().unwrap_or_default().to_owned();
        let program = Program { name, ..elf::inspect(executable.path())? };
        ensure!(
            program.isa == machine.isa,
            "the compiler made an {} program, and {} is an {} machine; check --cc and --cflags",
            program.isa,
            machine.name,
            machine.isa
        );
        let sources = recipe.sources.iter().map(|source| source.to_string_lossy().into_owned());
        let command = executable.command.iter().cloned().chain(sources).collect::<Vec<_>>().join(" ");
        Ok(Built { program, compiled: Some((executable, command)) })
    }
}

/// A program that is ready for a machine.
pub struct Built {
    pub program: Program,
    compiled: Option<(Executable, String)>,
}

impl Built {
    /// Has a compiled program's profile say how it was made, rather than where it is cached.
    pub fn describe_in(&self, profile: &mut Profile) {
        let (Some((_, command)), Some(run)) = (&self.compiled, profile.run_mut()) else { return };
        if let Some(path) = run.command.first_mut() {
            *path = self.program.name.to_string_lossy().into_owned();
        }
        run.facts.push((RunDetails::COMPILED_WITH.into(), command.clone()));
    }
}
