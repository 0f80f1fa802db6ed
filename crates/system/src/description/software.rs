//! The keys for programs, and for the channels between them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use whyslow_isa::Isa;
use whyslow_machine::Origin;
use whyslow_machine::settings::Settings;

use super::addresses::address;
use super::hardware::{MOST_LATENCY, main_memory};
use super::{CHANNEL_BYTES, Channel, Code, Description, Program, Sharing, Written, choices, each_table, list, text};

const MOST_CHANNELS: usize = 128;

struct ProgramTable {
    name: String,
    origin: Origin,
    executable: Option<PathBuf>,
    sources: Option<Vec<PathBuf>>,
    flags: Option<Written<Vec<String>>>,
    is_for_linux: Option<bool>,
    args: Vec<String>,
    core: Option<Written<String>>,
    cores: Option<Written<Vec<String>>>,
    has_copies: bool,
    is_background: bool,
}

struct ChannelTable {
    /// Its ends are yet to be found.
    channel: Channel,
    table: Origin,
    reader: Option<Written<String>>,
    writer: Option<Written<String>>,
}

/// The tables as they were read.
pub(super) struct Software {
    programs: Vec<ProgramTable>,
    channels: Vec<ChannelTable>,
}

pub(super) fn read(s: &mut Settings, folder: &Path) -> Software {
    let programs = each_table(s, "programs", |s, table, name, origin| {
        let key = |name: &str| format!("{table}.{name}");
        ProgramTable {
            name,
            origin,
            executable: text(s, &key("elf")).map(|path| in_folder(folder, &path.value)),
            sources: list(s, &key("source")).map(|paths| paths.value.iter().map(|path| folder.join(path)).collect()),
            flags: list(s, &key("cflags")),
            is_for_linux: s.optional(&key("linux"), |s, key| s.flag_or(key, false)),
            args: list(s, &key("args")).map(|args| args.value).unwrap_or_default(),
            core: text(s, &key("core")),
            cores: list(s, &key("cores")),
            has_copies: s.flag_or(&key("copies"), false),
            is_background: s.flag_or(&key("background"), false),
        }
    });
    let mut channels = each_table(s, "fifos", |s, table, name, origin| channel(s, table, name, origin, true));
    channels.extend(each_table(s, "mailboxes", |s, table, name, origin| channel(s, table, name, origin, false)));
    Software { programs, channels }
}

/// Never a bare name, which would be looked for on the `PATH`.
fn in_folder(folder: &Path, path: &str) -> PathBuf {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }.join(path)
}

fn channel(s: &mut Settings, table: &str, name: String, origin: Origin, is_fifo: bool) -> ChannelTable {
    let key = |name: &str| format!("{table}.{name}");
    ChannelTable {
        channel: Channel {
            name,
            origin: s.latest_origin(&[&key("base")]),
            address: address(s, &key("base"), CHANNEL_BYTES),
            depth: s.number_or(&key("depth"), 1..=1 << 20, if is_fifo { 16 } else { 1 }),
            latency: if is_fifo { s.number_or(&key("latency"), 0..=MOST_LATENCY, 1) } else { 0 },
            reader: 0,
            writer: is_fifo.then_some(0),
            names_core: false,
        },
        table: origin,
        reader: text(s, &key("reader")),
        writer: if is_fifo { text(s, &key("writer")) } else { None },
    }
}

impl Software {
    pub fn place_on(self, description: &mut Description) -> Result<()> {
        for table in self.programs {
            let program = table.place(description)?;
            description.programs.push(program);
        }
        ensure!(
            description.programs.iter().any(|program| !program.is_background),
            "{}: the system has no program that ends it; add a table such as [programs.main] with `source` and `core`, \
             and without `background`",
            description
                .programs
                .first()
                .map_or(format!("{}:1", description.path.display()), |it| it.origin.to_string())
        );
        if let Some(extra) = self.channels.get(MOST_CHANNELS) {
            bail!("{}: a system has at most {MOST_CHANNELS} FIFOs and mailboxes", extra.table);
        }
        description.channels = self.channels.into_iter().map(|table| table.join(description)).collect::<Result<_>>()?;
        Ok(())
    }
}

/// The core of this name, or all those of the table.
fn cores_called(name: &str, description: &Description) -> Vec<usize> {
    let matching = |name_of: fn(&super::Core) -> &String| -> Vec<usize> {
        let cores = description.cores.iter().enumerate();
        cores.filter(|(_, core)| name_of(core).eq_ignore_ascii_case(name)).map(|(index, _)| index).collect()
    };
    Some(matching(|core| &core.name)).filter(|found| !found.is_empty()).unwrap_or_else(|| matching(|core| &core.group))
}

impl ProgramTable {
    fn place(self, description: &mut Description) -> Result<Program> {
        let Self { name, origin, .. } = &self;
        let (names, at, sharing) = match (&self.core, &self.cores) {
            (Some(core), None) => (std::slice::from_ref(&core.value), &core.origin, Sharing::Copies),
            (None, Some(cores)) if !cores.value.is_empty() => {
                (&cores.value[..], &cores.origin, if self.has_copies { Sharing::Copies } else { Sharing::Threads })
            }
            _ => bail!("{origin}: program `{name}` needs either `core`, or `cores` for its threads or copies"),
        };
        let mut mapping = Vec::new();
        for wanted in names {
            let found = cores_called(wanted, description);
            let all = || choices(description.cores.iter().map(|core| &core.name));
            ensure!(!found.is_empty(), "{at}: no core is called `{wanted}`; use {}", all());
            mapping.extend(found);
        }
        ensure!(
            self.core.is_none() || mapping.len() == 1,
            "{at}: `{}` is {} cores; name one, or write `cores` for threads or copies",
            names[0],
            mapping.len()
        );
        for (position, &core) in mapping.iter().enumerate() {
            let (core_name, taken) = (&description.cores[core].name, description.program_on(core));
            if let Some(other) = taken.map(|other| &description.programs[other].name) {
                bail!("{at}: core `{core_name}` runs program `{other}` already, and cannot run `{name}`; move one");
            }
            let is_repeated = sharing == Sharing::Copies && mapping[..position].contains(&core);
            ensure!(!is_repeated, "{at}: core `{core_name}` can run only one copy of `{name}`; list it once");
        }
        if sharing == Sharing::Threads {
            share_ram(&mapping, at, description)?;
        }
        let code = self.code(sharing, description.cores[mapping[0]].machine.isa)?;
        let Self { name, origin, args, is_background, core, .. } = self;
        Ok(Program { name, origin, code, args, mapping, sharing, is_background, is_movable: core.is_some() })
    }

    fn code(&self, sharing: Sharing, isa: Isa) -> Result<Code> {
        let Self { name, origin, .. } = self;
        let files = match (&self.executable, &self.sources) {
            (Some(path), None) => {
                let is_plain = self.flags.is_none() && self.is_for_linux.is_none();
                ensure!(
                    is_plain,
                    "{origin}: `cflags` and `linux` are for sources, and `{name}` has `elf`; remove them"
                );
                return Ok(Code::Executable(path.clone()));
            }
            (None, Some(files)) if !files.is_empty() => files.clone(),
            _ => bail!("{origin}: program `{name}` needs either `source` or `elf`"),
        };
        let mut flags = Vec::new();
        if let Some(Written { value, origin }) = &self.flags {
            for text in value {
                flags.extend(shlex::split(text).with_context(|| format!("{origin}: close the quotation mark"))?);
            }
        }
        let has_own_start = flags.iter().any(|flag| ["-nostartfiles", "-nostdlib"].contains(&flag.as_str()));
        let needs_start = sharing == Sharing::Threads && !has_own_start;
        let is_for_linux = self.is_for_linux.unwrap_or(needs_start && isa == Isa::Rv64);
        ensure!(
            !is_for_linux || isa == Isa::Rv64,
            "{origin}: a Linux program needs RV64 cores, and `{name}` has {isa}"
        );
        ensure!(
            is_for_linux || !needs_start,
            "{origin}: every core of bare-metal `{name}` would start on the same stack; give it start-up code that \
             reads mhartid, with -nostartfiles in `cflags`, or set `copies = true`"
        );
        Ok(Code::Sources { files, flags, is_for_linux })
    }
}

/// Threads have one address space, so their cores need one RAM, in one memory.
fn share_ram(mapping: &[usize], at: &Origin, description: &mut Description) -> Result<()> {
    if mapping.iter().all(|&core| core == mapping[0]) {
        return Ok(());
    }
    let main = main_memory(&description.memories);
    for &core in mapping {
        let core = &mut description.cores[core];
        core.ram = if core.has_default_ram { main } else { core.ram };
    }
    let first = &description.cores[mapping[0]];
    for core in mapping.iter().map(|&core| &description.cores[core]) {
        let (one, other) = (&first.name, &core.name);
        ensure!(
            core.ram.is_some(),
            "{at}: threads share their RAM, and that of core `{other}` is local; add a main memory such as \
             [memories.dram], with no `base`, and leave out the core's `ram`"
        );
        ensure!(core.ram == first.ram, "{at}: threads share their RAM; give `{one}` and `{other}` the same `ram`");
        ensure!(
            (core.machine.isa, &core.machine.board.ram) == (first.machine.isa, &first.machine.board.ram),
            "{at}: threads share their code; give `{one}` and `{other}` machines with the same `isa` and `board.ram`"
        );
    }
    Ok(())
}

impl ChannelTable {
    fn join(self, description: &Description) -> Result<Channel> {
        let Self { mut channel, table, reader, writer } = self;
        let (kind, name) = (channel.kind(), channel.name.clone());
        let programs = || choices(description.programs.iter().map(|program| &program.name));
        let mut end = |role: &str, written: Option<Written<String>>| {
            let Some(Written { value, origin }) = written else {
                bail!("{table}: {kind} `{name}` has no {role}; set `{role}` to {}", programs());
            };
            let program = description.programs.iter().find(|program| program.name.eq_ignore_ascii_case(&value));
            channel.names_core |= program.is_none();
            match program.map_or_else(|| cores_called(&value, description), Program::cores)[..] {
                [core] if description.program_on(core).is_some() => Ok(core),
                [_] => {
                    bail!("{origin}: {kind} `{name}` has no {role}, since core `{value}` runs no program; give it one")
                }
                [] => bail!(
                    "{origin}: {kind} `{name}` has no {role}, since nothing is called `{value}`; use {}",
                    programs()
                ),
                _ => bail!("{origin}: `{value}` has several cores, and a {kind} has one {role}; name the core"),
            }
        };
        let reader = end("reader", reader)?;
        let writer = if kind == "FIFO" { Some(end("writer", writer)?) } else { None };
        Ok(Channel { reader, writer, ..channel })
    }
}
