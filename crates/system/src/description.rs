//! A system as its file describes it. Every value has passed the checks in the modules below.

mod addresses;
mod hardware;
mod software;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::Value;
use whyslow_machine::settings::Settings;
use whyslow_machine::{Machine, Origin};
use whyslow_manners::read_settings;

/// The bytes that a FIFO or a mailbox takes in the address space.
pub(crate) const CHANNEL_BYTES: u64 = 16;

/// Cores, what joins them, and what they run.
pub struct Description {
    pub(crate) path: PathBuf,
    /// With the overrides applied.
    pub(crate) text: String,
    /// The most cycles of the fastest clock that a core runs ahead of the others.
    pub(crate) quantum: u64,
    pub(crate) bus: Bus,
    pub(crate) l2: Option<SharedCache>,
    pub(crate) memories: Vec<Memory>,
    pub(crate) cores: Vec<Core>,
    pub(crate) programs: Vec<Program>,
    pub(crate) channels: Vec<Channel>,
    /// The bytes in a line of every cache that holds a memory of the system.
    pub(crate) line: u32,
}

/// Latencies, here and in what lies on the bus, are cycles of its clock.
pub(crate) struct Bus {
    pub is_crossbar: bool,
    pub arbitration: Arbitration,
    pub clock_hz: u64,
    /// Bytes a cycle.
    pub width: u32,
    pub latency: u32,
    pub snoop_latency: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arbitration {
    RoundRobin,
    Priority,
    Oldest,
}

pub(crate) struct SharedCache {
    pub size: u64,
    pub ways: u32,
    pub latency: u32,
}

pub(crate) struct Memory {
    pub name: String,
    pub origin: Origin,
    /// Absent for main memory, which holds the cores' own RAM.
    pub range: Option<Range<u64>>,
    pub latency: u32,
    pub is_pipelined: bool,
    pub is_cached: bool,
}

pub(crate) struct Core {
    pub name: String,
    /// The name of its table, which differs if that has a `count`.
    pub group: String,
    pub origin: Origin,
    pub machine: Machine,
    /// The memory that holds its RAM, unless that is local.
    pub ram: Option<usize>,
    /// The file does not say where its RAM is.
    pub has_default_ram: bool,
}

pub(crate) struct Program {
    pub name: String,
    pub origin: Origin,
    pub code: Code,
    pub args: Vec<String>,
    /// The core of each thread or copy. Threads may share one.
    pub mapping: Vec<usize>,
    pub sharing: Sharing,
    pub is_background: bool,
    /// It has a `core`, and not `cores`.
    pub is_movable: bool,
}

pub(crate) enum Code {
    Executable(PathBuf),
    Sources { files: Vec<PathBuf>, flags: Vec<String>, is_for_linux: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// One core, or a copy of its own on each.
    Copies,
    /// One address space for all its cores.
    Threads,
}

/// A FIFO, or a mailbox.
pub(crate) struct Channel {
    pub name: String,
    pub origin: Origin,
    pub address: u64,
    pub depth: u32,
    /// In cycles of the writer's clock.
    pub latency: u32,
    pub reader: usize,
    /// A mailbox has none, since any core may write to it.
    pub writer: Option<usize>,
    /// An end is given as a core, and so stays behind when a program moves.
    pub names_core: bool,
}

impl Channel {
    pub fn kind(&self) -> &'static str {
        if self.writer.is_some() { "FIFO" } else { "mailbox" }
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address + CHANNEL_BYTES
    }
}

impl Program {
    /// Each once, in the order of their first threads.
    pub fn cores(&self) -> Vec<usize> {
        let is_first = |&(thread, core): &(usize, &usize)| !self.mapping[..thread].contains(core);
        self.mapping.iter().enumerate().filter(is_first).map(|(_, &core)| core).collect()
    }
}

impl Description {
    /// Reads a TOML file, and applies `KEY=VALUE` overrides in order. Paths in it start from its folder.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        let cannot = || format!("cannot read the system file {}", path.display());
        ensure!(path.metadata().with_context(cannot)?.is_file(), "{}: it is not a plain file", cannot());
        let text = File::open(path).and_then(read_settings);
        let text = text.with_context(|| format!("{}, which must be TOML in UTF-8", cannot()))?;
        let mut settings = Settings::parse(&path.to_string_lossy(), &text)?;
        overrides.iter().try_for_each(|assignment| settings.apply(assignment))?;
        let folder = path.parent().unwrap_or(Path::new(""));

        // Misspelt keys and bad values are reported before what follows from them.
        let hardware = hardware::read(&mut settings);
        let software = software::read(&mut settings, folder);
        let text = settings.finish()?;
        let mut description = hardware.build(path, text, folder)?;
        software.place_on(&mut description)?;
        hardware::join_caches(&mut description)?;
        addresses::check(&description)?;
        Ok(description)
    }

    /// The files that it names, which no output may replace.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let code = self.programs.iter().flat_map(|program| match &program.code {
            Code::Executable(path) => std::slice::from_ref(path),
            Code::Sources { files, .. } => files,
        });
        code.chain([&self.path])
    }

    pub(crate) fn program_on(&self, core: usize) -> Option<usize> {
        self.programs.iter().position(|program| program.mapping.contains(&core))
    }

    /// Whether any cache can hold a line that another core may use.
    pub(crate) fn has_coherence(&self) -> bool {
        let is_addressed = self.memories.iter().any(|memory| memory.is_cached && memory.range.is_some());
        self.programs.iter().any(|program| {
            let has_threads = program.sharing == Sharing::Threads && program.cores().len() > 1;
            let is_shared = |core: &Core| has_threads && core.ram.is_some_and(|ram| self.memories[ram].is_cached);
            let mut cores = program.mapping.iter().map(|&core| &self.cores[core]);
            cores.any(|core| core.machine.l1d.is_some() && (is_addressed || is_shared(core)))
        })
    }

    /// The cores that have a program.
    pub(crate) fn used_cores(&self) -> impl Iterator<Item = (usize, &Core)> + Clone {
        self.cores.iter().enumerate().filter(|&(index, _)| self.program_on(index).is_some())
    }
}

/// Reads each table under `kind`, in the order of the file.
fn each_table<T>(s: &mut Settings, kind: &str, read: impl Fn(&mut Settings, &str, String, Origin) -> T) -> Vec<T> {
    let mut tables: Vec<_> = (s.names_in(kind).into_iter())
        .map(|name| (s.latest_origin(&[&format!("{kind}.{name}")]), format!("{kind}.{name}"), name))
        .collect();
    tables.sort();
    if tables.is_empty() {
        // So that its keys can be suggested.
        let origin = s.latest_origin(&[]);
        s.optional(&format!("{kind}.NAME"), |s, table| read(s, table, String::new(), origin));
    }
    let read_one = |(origin, table, name): (Origin, String, String)| {
        let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        if !is_word || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            s.reject(&table, &[], "named with a letter and then letters, digits, _ and -");
        }
        read(s, &table, name, origin)
    };
    tables.into_iter().map(read_one).collect()
}

/// Text from the file, and where it was written.
#[derive(Clone)]
struct Written<T> {
    value: T,
    origin: Origin,
}

fn text(s: &mut Settings, key: &str) -> Option<Written<String>> {
    s.optional(key, |s, key| Written { value: s.text(key), origin: s.latest_origin(&[key]) })
}

/// A list of strings, or one alone. Whole numbers count as their digits.
fn list(s: &mut Settings, key: &str) -> Option<Written<Vec<String>>> {
    let word = |value: &Value| value.as_str().map(String::from).or_else(|| Some(value.as_integer()?.to_string()));
    let words = |value: &Value| match value.as_array() {
        Some(list) => list.iter().map(word).collect(),
        None => Some(vec![word(value)?]),
    };
    s.optional(key, |s, key| {
        let value = s.get(key, || "text in quotes, or a list of such".into(), words).unwrap_or_default();
        Written { value, origin: s.latest_origin(&[key]) }
    })
}

/// `a, b or c`, for a message that offers these names.
fn choices<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    match names.split_last() {
        None => "one that the file describes".into(),
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
    }
}
