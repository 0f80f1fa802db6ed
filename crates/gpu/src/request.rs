//! One run of a program under handlers, from the command's side.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use whyslow_profile::{Exit, Profile};

use crate::assemble::Assembly;
use crate::declarations::Declarations;
use crate::filter::Filter;
use crate::plan::Plan;
use crate::process::{interruption, wait_in_foreground};
use crate::ptx::Library;
use crate::results::Results;
use crate::{Compiler, PLAN_VARIABLE, Selection, names};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Study {
    Time,
    Branches,
    Memory,
    Values,
    Faults,
    Handler(PathBuf),
}

impl Study {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Branches => "branches",
            Self::Memory => "memory",
            Self::Values => "values",
            Self::Faults => "faults",
            Self::Handler(_) => "handler",
        }
    }

    /// A built-in study's handlers.
    pub fn source(&self) -> Option<&'static str> {
        match self {
            Self::Branches => Some(include_str!("../cuda/branches.cu")),
            Self::Memory => Some(include_str!("../cuda/memory.cu")),
            Self::Values => Some(include_str!("../cuda/values.cu")),
            Self::Faults => Some(include_str!("../cuda/faults.cu")),
            Self::Time | Self::Handler(_) => None,
        }
    }
}

/// The code that is instrumented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Ptx,
    Sass,
}

pub struct Request {
    /// The program's file.
    pub program: PathBuf,
    /// As typed, with its arguments.
    pub command: Vec<OsString>,
    /// What makes the program load the runtime that calls a [`Session`](crate::Session).
    pub environment: Vec<(&'static str, OsString)>,
    pub study: Study,
    pub level: Level,
    /// Why the level is not the one that was wanted.
    pub fallback: Option<String>,
    pub compiler: Compiler,
    pub settings: Vec<(String, u64)>,
    /// In the syntax of a handler's placement.
    pub filter: String,
    pub selection: Selection,
    /// Of each kernel's launches, one in so many is profiled.
    pub every: u64,
    /// A folder for a copy of each instrumented module.
    pub kept: Option<PathBuf>,
}

pub struct Outcome {
    pub profile: Profile,
    pub exit: Exit,
    /// Why the program was stopped early, if it was.
    pub refusal: Option<String>,
}

/// Runs the program once. It keeps our standard streams.
pub fn profile(request: &Request) -> Result<Outcome> {
    let (plan, declarations) = request.plan()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let began = Instant::now();
    let mut command = request.command(&plan, scratch.path())?;
    let child = command.args(&request.command[1..]).spawn().with_context(|| request.cannot_run())?;
    let exit = wait_in_foreground(child)?;
    let results = read_results(scratch.path())?;
    let refusal = results.iter().find_map(|process| process.refusal.clone());
    request.check_launches(&results, exit).map_err(|error| refusal.clone().map_or(error, |it| anyhow!(it)))?;
    let profile = Assembly::new(request, &declarations, &results, &[])?.finish(exit, began);
    Ok(Outcome { profile, exit, refusal })
}

pub(crate) fn read_results(scratch: &Path) -> Result<Vec<Results>> {
    Results::of_all(scratch).context("cannot read the counts")
}

impl Request {
    fn handlers_name(&self) -> String {
        match &self.study {
            Study::Handler(path) => path.display().to_string(),
            study => format!("the study {}", study.name()),
        }
    }

    /// The handlers' PTX, and that taken apart.
    fn compile(&self) -> Result<(Option<String>, Option<Library>)> {
        let name = self.handlers_name();
        let handlers = match &self.study {
            Study::Handler(path) => Some(self.compiler.file(path)?),
            study => study.source().map(|source| self.compiler.text(source, &name)).transpose()?,
        };
        let library = handlers.as_deref().map(Library::new).transpose();
        Ok((handlers, library.map_err(|problem| anyhow!("cannot use {name}: {problem}"))?))
    }

    /// What keeps this request from the SASS level, if anything does.
    pub fn obstacle_to_sass(&self) -> Result<Option<String>> {
        let reason = self.compile()?.1.and_then(|library| library.needs_ptx_level());
        Ok(reason.map(str::to_owned).or_else(|| self.compiler.tools().err().map(|error| error.to_string())))
    }

    pub(crate) fn plan(&self) -> Result<(Plan, Declarations)> {
        self.filter.parse::<Filter>().map_err(|problem| anyhow!("in --where, {problem}"))?;
        let ((handlers, library), name) = (self.compile()?, self.handlers_name());
        let declarations = library.map(|library| library.declarations).unwrap_or_default();
        Assembly::metrics(&declarations).with_context(|| format!("cannot use {name}"))?;
        let kept = self.kept.as_ref().map(|folder| {
            let made = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
            made.with_context(|| format!("cannot make the folder {}; name another", folder.display()))
        });
        let mut plan = Plan {
            handlers,
            filter: self.filter.clone(),
            settings: declarations.settings.iter().map(|&(_, usual)| usual).collect(),
            selection: self.selection.clone(),
            kept: kept.transpose()?,
            tools: (self.level == Level::Sass).then(|| self.compiler.tools()).transpose()?,
            every: self.every,
            is_timed: self.study == Study::Time,
            ..Plan::default()
        };
        self.settings.iter().try_for_each(|(name, value)| set(&mut plan, &declarations, name, *value))?;
        Ok((plan, declarations))
    }

    /// The program, still without its arguments, under `plan`. Its results will be in `scratch`.
    pub(crate) fn command(&self, plan: &Plan, scratch: &Path) -> Result<Command> {
        use std::os::unix::process::CommandExt;
        let path = std::path::absolute(scratch.join("plan.json"))?;
        fs::write(&path, serde_json::to_vec(plan)?).with_context(|| format!("cannot write {}", path.display()))?;
        let mut command = Command::new(&self.program);
        command.arg0(&self.command[0]).envs(self.environment.iter().cloned()).env(PLAN_VARIABLE, path);
        Ok(command)
    }

    pub(crate) fn cannot_run(&self) -> String {
        format!("cannot run {}", self.program.display())
    }

    /// A run that profiled nothing must not pass for one that found nothing.
    pub(crate) fn check_launches(&self, results: &[Results], exit: Exit) -> Result<()> {
        let kernels = || results.iter().flat_map(|process| &process.kernels);
        if kernels().any(|kernel| kernel.tally.profiled > 0) {
            return Ok(());
        }
        ensure!(interruption().is_none(), "stopped before any kernel was profiled");
        let (program, Selection { kernels: patterns, skip, .. }) = (self.command[0].display(), &self.selection);
        let matches = |name: &str| patterns.is_empty() || patterns.iter().any(|it| names::matches(it, name));
        let launches: u64 = kernels().filter(|kernel| matches(&kernel.name)).map(|kernel| kernel.tally.all).sum();
        if kernels().next().is_none() || self.level == Level::Sass && launches > *skip {
            let ending = match exit {
                _ if launches > 0 => format!("no kernel of {program} could be rewritten; try `--level ptx`"),
                Exit::Code(0) if self.level == Level::Sass => {
                    format!("{program} launched no kernel; check its arguments")
                }
                Exit::Code(0) => format!(
                    "{program} launched no kernel through the CUDA runtime; check its arguments. \
                     Programs that load modules through the driver API need `--level sass`"
                ),
                Exit::Code(code) => format!("{program} ended with status {code} before it launched a kernel"),
                Exit::Signal(signal) => format!("signal {signal} killed {program} before it launched a kernel"),
            };
            // No profile will show these, and they are the likely cause.
            let warnings: BTreeSet<_> =
                results.iter().flat_map(|process| &process.warnings).chain(&self.fallback).collect();
            bail!(warnings.into_iter().fold(ending, |text, warning| text + "\n  warning: " + warning));
        }
        ensure!(launches == 0, "--skip {skip} passes over every launch, of which there were {launches}; skip fewer");
        let mut launched: Vec<_> =
            kernels().map(|it| whyslow_profile::names::bare(&names::readable(&it.name))).collect();
        launched.sort();
        launched.dedup();
        bail!("no kernel matches --kernel {}; {program} launched {}", patterns.join(" or "), launched.join(", "))
    }
}

pub(crate) fn set(plan: &mut Plan, declarations: &Declarations, name: &str, value: u64) -> Result<()> {
    let names: Vec<_> = declarations.settings.iter().map(|(name, _)| name.as_str()).collect();
    match names.iter().position(|&known| known == name) {
        Some(index) => plan.settings[index] = value,
        None if names.is_empty() => bail!("there is no setting `{name}`; declare it with WHYSLOW_SETTING"),
        None => bail!("there is no setting `{name}`; use one of {}", names.join(", ")),
    }
    Ok(())
}
