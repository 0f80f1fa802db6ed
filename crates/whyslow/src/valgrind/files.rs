//! Writes what Callgrind would for one process: its dumps, and its log.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::parent_id;
use std::path::{self, PathBuf};
use std::process;

use anyhow::{Context, bail};
use whyslow_engine::callgrind::{Dump, EVENTS, Ending};
use whyslow_formats::{DumpOptions, single_line, write_callgrind_dump};
use whyslow_machine::Machine;
use whyslow_profile::Profile;
use wildmatch::WildMatch;

use super::flags::Flags;
use crate::output::tell;

/// A file's name, in which `%p` is the process's id and `%q{NAME}` a variable of the environment.
pub struct Template {
    /// What lies between the process ids.
    pieces: Vec<String>,
    folder: PathBuf,
}

impl Template {
    pub fn new(flag: &str, text: &str) -> anyhow::Result<Self> {
        let (mut pieces, mut piece, mut rest) = (Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once('%') {
            piece += before;
            rest = if let Some(after) = after.strip_prefix('p') {
                pieces.push(std::mem::take(&mut piece));
                after
            } else if let Some(after) = after.strip_prefix('%') {
                piece.push('%');
                after
            } else if let Some((name, after)) = after.strip_prefix("q{").and_then(|it| it.split_once('}')) {
                piece += &std::env::var(name).with_context(|| format!("{flag}={text} needs the variable {name}"))?;
                after
            } else {
                bail!("whyslow cannot honour {flag}={text}; after % write p, q{{NAME}} or %");
            };
        }
        pieces.push(piece + rest);
        // The program may move elsewhere.
        Ok(Self { pieces, folder: path::absolute(".")? })
    }

    /// A child adds its id to a name that lacks it, where Callgrind would overwrite its parent's file.
    pub fn path(&self, is_child: bool, suffix: &str) -> PathBuf {
        let id = process::id().to_string();
        let added = if is_child && self.pieces.len() == 1 { format!(".{id}") } else { String::new() };
        self.folder.join(self.pieces.join(&id) + &added + suffix)
    }
}

pub struct Files {
    pub out: Template,
    pub log: Option<Template>,
    pub flags: Flags,
    /// The lines that describe the caches.
    caches: String,
    pub has_failed: Cell<bool>,
}

impl Files {
    pub fn new(flags: Flags, machine: &Machine) -> anyhow::Result<Self> {
        let levels = [("I1", machine.l1i), ("D1", machine.l1d), ("LL", machine.outer.last().copied())];
        let describe = |(name, cache): (&str, Option<whyslow_machine::Cache>)| {
            let cache = cache.filter(|_| flags.simulates_caches);
            let shape = cache.map(|it| format!("{} B, {} B, {}-way associative", it.size, it.line, it.ways));
            format!("desc: {name} cache: {}\n", shape.unwrap_or_default())
        };
        Ok(Self {
            out: Template::new("--callgrind-out-file", &flags.out_file)?,
            log: flags.log_file.as_ref().map(|text| Template::new("--log-file", text)).transpose()?,
            caches: levels.map(describe).concat(),
            has_failed: Cell::new(false),
            flags,
        })
    }

    /// A child has nobody to hand an error to, so this reports it.
    pub fn save(&self, ending: &Ending) {
        if let Err(error) = self.write(ending) {
            self.has_failed.set(true);
            tell(&format!("whyslow: {error:#}\n"));
        }
    }

    /// In Callgrind's order, each with what its values are divided by.
    fn events(&self) -> Vec<(&'static str, u64)> {
        let Flags { simulates_caches, simulates_branches, system_time_unit: unit, .. } = self.flags;
        let chosen = |&(name, _): &(&'static str, _)| match name {
            "Ir" => Some((name, 1)),
            "sysCount" => unit.map(|_| (name, 1)),
            "sysTime" => unit.map(|unit| (name, unit)),
            "sysCpuTime" => (unit == Some(1)).then_some((name, 1)),
            _ if name.starts_with('B') => simulates_branches.then_some((name, 1)),
            _ => simulates_caches.then_some((name, 1)),
        };
        EVENTS.iter().filter_map(chosen).collect()
    }

    fn write(&self, ending: &Ending) -> anyhow::Result<()> {
        let flags = &self.flags;
        let patterns = |texts: &[String]| texts.iter().map(|text| WildMatch::new(text)).collect::<Vec<_>>();
        let (functions, objects) = (patterns(&flags.skipped_functions), patterns(&flags.skipped_objects));
        let is_skipped = |name: &str, module: &str| {
            flags.skips_plt && name.ends_with("@plt")
                || functions.iter().any(|pattern| pattern.matches(name))
                || objects.iter().any(|pattern| pattern.matches(module))
        };
        let options = DumpOptions { events: self.events(), layout: flags.layout, is_skipped: &is_skipped };
        let command = single_line(&ending.command.join(" ".as_ref()).to_string_lossy());
        let (mut totals, mut cycles, mut parts) = (vec![0; options.events.len()], 0, 0);
        ending.try_for_each(|dump, profile| {
            let part = dump.trigger.as_ref().map(|_| format!(".{}", dump.part));
            let suffix = part.into_iter().chain(dump.thread.map(|thread| format!("-{thread:02}"))).collect::<String>();
            let path = self.out.path(ending.is_child, if flags.combines_dumps { "" } else { &suffix });
            let continues = flags.combines_dumps && parts > 0;
            let write = || {
                let mut out = BufWriter::new(
                    File::options().create(true).write(true).append(continues).truncate(!continues).open(&path)?,
                );
                self.write_header(dump, profile, (!continues).then_some(&command), &mut out)?;
                write_callgrind_dump(profile, &options, &mut out)?;
                out.flush()
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            for (sum, &(name, unit)) in totals.iter_mut().zip(&options.events) {
                *sum += profile.metric(name).map_or(0, |metric| profile.total(metric) / unit);
            }
            (cycles, parts) = (cycles + profile.total(profile.default_metric()), parts + 1);
            anyhow::Ok(())
        })?;
        // A child that only went on to a program that is not traced.
        if ending.is_child && (parts == 0 || flags.are_children_silent) {
            return Ok(());
        }
        let names: Vec<_> = options.events.iter().map(|event| event.0).collect();
        let collected: Vec<_> = totals.iter().map(u64::to_string).collect();
        let lines = [
            format!("whyslow {}, standing in for Callgrind", env!("CARGO_PKG_VERSION")),
            format!("Command: {command}"),
            format!("Parent PID: {}", parent_id()),
            String::new(),
            format!("Events    : {}", names.join(" ")),
            format!("Collected : {}", collected.join(" ")),
            String::new(),
            format!("I   refs:      {}", totals[0]),
            format!("Cycles:        {}", describe_cycles(cycles, ending.profile)),
        ];
        self.write_log(ending, if flags.is_quiet { &[] } else { &lines })
    }

    /// The lines that open a file are written only with its `command`.
    fn write_header(
        &self,
        dump: &Dump,
        profile: &Profile,
        command: Option<&String>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if let Some(command) = command {
            let (version, id) = (env!("CARGO_PKG_VERSION"), process::id());
            writeln!(out, "# callgrind format\nversion: 1\ncreator: whyslow {version}\npid: {id}\ncmd: {command}")?;
        }
        writeln!(out, "{}part: {}", if command.is_some() { "" } else { "\n" }, dump.part)?;
        dump.thread.map_or(Ok(()), |thread| writeln!(out, "thread: {thread}"))?;
        if command.is_some() {
            write!(out, "\n{}", self.caches)?;
            warnings(profile).try_for_each(|warning| writeln!(out, "desc: Warning: {warning}"))?;
        }
        writeln!(out, "\ndesc: Cycles: {}", describe_cycles(profile.total(profile.default_metric()), profile))?;
        writeln!(out, "desc: Trigger: {}\n", single_line(dump.trigger.as_deref().unwrap_or("Program termination")))?;
        let Some(unit) = self.flags.system_time_unit else { return Ok(()) };
        writeln!(out, "event: sysTime : sysTime (elapsed {})", ["ns", "us", "ms"][unit.ilog10() as usize / 3])?;
        if unit == 1 { writeln!(out, "event: sysCpuTime : sysCpuTime (system cpu ns)") } else { Ok(()) }
    }

    /// Warnings go to standard error as well, since harnesses seldom show a log.
    fn write_log(&self, ending: &Ending, lines: &[String]) -> anyhow::Result<()> {
        let prefixed = |line: String| format!("=={}== {line}\n", process::id());
        let warnings: String =
            warnings(ending.profile).map(|warning| prefixed(format!("Warning: {warning}"))).collect();
        let text = lines.iter().cloned().map(prefixed).collect::<String>() + &warnings;
        let Some(path) = self.log.as_ref().map(|log| log.path(ending.is_child, "")) else {
            tell(&text);
            return Ok(());
        };
        tell(&warnings);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn warnings(profile: &Profile) -> impl Iterator<Item = String> {
    profile.run().into_iter().flat_map(|run| &run.warnings).map(|warning| single_line(warning))
}

fn describe_cycles(cycles: u64, profile: &Profile) -> String {
    let kind = profile.metrics()[profile.default_metric()].kind.name();
    let (machine, detail) = profile.run().map_or(("", ""), |run| (&run.machine, &run.detail));
    format!("{cycles} ({kind} on {}, at detail {detail})", single_line(machine))
}
