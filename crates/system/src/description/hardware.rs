//! The keys for cores, memories, the shared cache and the bus.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use whyslow_engine::attached::MOST_CORES;
use whyslow_guest::Memory as AddressSpace;
use whyslow_isa::Isa;
use whyslow_machine::settings::{BYTES, HERTZ, Settings};
use whyslow_machine::{Machine, Origin};

use super::addresses::address;
use super::{Arbitration, Bus, Core, Description, Memory, SharedCache, Written, choices, each_table, list, text};

pub(super) const MOST_LATENCY: u32 = 100_000;
const DEFAULT_QUANTUM: u32 = 2000;
const DEFAULT_LINE: u32 = 64;
const LOCAL: &str = "local";
const MOST_MEMORIES: usize = 64;

struct CoreTable {
    name: String,
    origin: Origin,
    machine: Written<String>,
    overrides: Option<Written<Vec<String>>>,
    clock_hz: Option<u64>,
    count: Option<u32>,
    ram: Option<Written<String>>,
}

/// The tables as they were read.
pub(super) struct Hardware {
    quantum: u32,
    /// Its clock is 0 unless given.
    bus: Bus,
    l2: Option<Written<SharedCache>>,
    memories: Vec<Memory>,
    cores: Vec<CoreTable>,
}

pub(super) fn read(s: &mut Settings) -> Hardware {
    let policies = [
        ("round-robin", Arbitration::RoundRobin),
        ("priority", Arbitration::Priority),
        ("oldest", Arbitration::Oldest),
    ];
    Hardware {
        quantum: s.number_or("quantum", 1..=1_000_000, DEFAULT_QUANTUM),
        bus: Bus {
            is_crossbar: s.choice_or_first("bus.kind", &[("bus", false), ("crossbar", true)]),
            arbitration: s.choice_or_first("bus.arbitration", &policies),
            clock_hz: clock(s, "bus.clock").unwrap_or(0),
            width: s.optional("bus.width", |s, key| s.power_of_two(key, 1..=256)).unwrap_or(8),
            latency: s.number_or("bus.latency", 0..=MOST_LATENCY, 0),
            snoop_latency: s.number_or("bus.snoop_latency", 0..=MOST_LATENCY, 4),
        },
        l2: s.optional("l2", |s, table| Written {
            value: SharedCache {
                size: s.quantity("l2.size", BYTES, 256..=256 << 20, "a size from 256 bytes to 256M, like \"512K\""),
                ways: s.number("l2.ways", 1..=64),
                latency: s.number("l2.latency", 0..=MOST_LATENCY),
            },
            origin: s.latest_origin(&[table, "l2.size"]),
        }),
        memories: each_table(s, "memories", memory),
        cores: each_table(s, "cores", core),
    }
}

fn clock(s: &mut Settings, key: &str) -> Option<u64> {
    let expected = "a frequency from 1kHz to 100GHz, like \"200MHz\"";
    s.optional(key, |s, key| s.quantity(key, HERTZ, 1000..=100_000_000_000, expected))
}

fn memory(s: &mut Settings, table: &str, name: String, origin: Origin) -> Memory {
    let key = |name: &str| format!("{table}.{name}");
    let size = |s: &mut Settings, key: &str| s.quantity(key, BYTES, 1..=AddressSpace::SIZE, "a size like \"64K\"");
    let base = s.optional(&key("base"), |s, key| address(s, key, AddressSpace::PAGE));
    let size = if base.is_some() { size(s, &key("size")) } else { s.optional(&key("size"), size).unwrap_or(0) };
    if !size.is_multiple_of(AddressSpace::PAGE) {
        s.reject(&key("size"), &[], "a multiple of 4K");
    }
    if name.eq_ignore_ascii_case(LOCAL) {
        s.reject(table, &[], "called something else, since \"local\" means a core's own RAM");
    }
    Memory {
        name,
        origin: if base.is_some() { s.latest_origin(&[&key("base")]) } else { origin },
        range: base.map(|base| base..base + size),
        latency: s.number_or(&key("latency"), 0..=MOST_LATENCY, 0),
        is_pipelined: s.flag_or(&key("pipelined"), false),
        is_cached: s.flag_or(&key("cached"), true),
    }
}

fn core(s: &mut Settings, table: &str, name: String, origin: Origin) -> CoreTable {
    let key = |name: &str| format!("{table}.{name}");
    CoreTable {
        name,
        origin,
        machine: Written { value: s.text(&key("machine")), origin: s.latest_origin(&[&key("machine")]) },
        overrides: list(s, &key("set")),
        clock_hz: clock(s, &key("clock")),
        count: s.optional(&key("count"), |s, key| s.number(key, 1..=MOST_CORES as u32)),
        ram: text(s, &key("ram")),
    }
}

impl CoreTable {
    fn load_machine(&self, folder: &Path) -> Result<Machine> {
        let Written { value: name, origin } = &self.machine;
        let beside = folder.join(name);
        let is_shipped = Machine::shipped_names().any(|shipped| shipped.eq_ignore_ascii_case(name));
        let is_path = !is_shipped && (name.contains(['/', '.']) || beside.is_file());
        let name = if is_path { beside.to_string_lossy().into_owned() } else { name.clone() };
        let mut machine = Machine::load(&name, &[]).with_context(|| origin.to_string())?;
        if let Some(Written { value, origin }) = &self.overrides {
            machine = Machine::load(&name, value).with_context(|| origin.to_string())?;
        }
        ensure!(
            machine.isa != Isa::X86_64,
            "{origin}: {} is an x86-64 machine, and the cores of a system are RISC-V; see `whyslow machine list`",
            machine.name
        );
        machine.clock_hz = self.clock_hz.unwrap_or(machine.clock_hz);
        Ok(machine)
    }

    fn find_ram(&self, machine: &Machine, memories: &[Memory]) -> Result<Option<usize>> {
        let Some(Written { value, origin }) = &self.ram else {
            return Ok(main_memory(memories).filter(|_| machine.l1d.is_some()));
        };
        let found = memories.iter().position(|memory| memory.name.eq_ignore_ascii_case(value));
        let names = || choices([LOCAL.to_owned()].iter().chain(memories.iter().map(|memory| &memory.name)));
        ensure!(
            found.is_some() || value.eq_ignore_ascii_case(LOCAL),
            "{origin}: no memory is called `{value}`; use {}",
            names()
        );
        Ok(found)
    }
}

pub(super) fn main_memory(memories: &[Memory]) -> Option<usize> {
    memories.iter().position(|memory| memory.range.is_none())
}

impl Hardware {
    /// A description that has no software yet.
    pub fn build(self, path: &Path, text: String, folder: &Path) -> Result<Description> {
        let Self { quantum, mut bus, l2, memories, cores: tables } = self;
        if let Some(extra) = memories.get(MOST_MEMORIES) {
            bail!("{}: a system has at most {MOST_MEMORIES} memories", extra.origin);
        }
        let mut cores: Vec<Core> = Vec::new();
        for table in &tables {
            let CoreTable { name: group, origin, count, .. } = table;
            let machine = table.load_machine(folder)?;
            let ram = table.find_ram(&machine, &memories)?;
            let names = count.map_or(vec![group.clone()], |count| (0..count).map(|n| format!("{group}{n}")).collect());
            for name in names {
                if let Some(other) = cores.iter().find(|other| other.name.eq_ignore_ascii_case(&name)) {
                    bail!("{origin}: there is already a core called `{name}`, at {}; rename one", other.origin);
                }
                ensure!(cores.len() < MOST_CORES, "{origin}: a system has at most {MOST_CORES} cores");
                let (group, origin, machine) = (group.clone(), origin.clone(), machine.clone());
                cores.push(Core { name, group, origin, machine, ram, has_default_ram: table.ram.is_none() });
            }
        }
        let Some(fastest) = cores.iter().map(|core| core.machine.clock_hz).max() else {
            bail!(
                "{}:1: the system has no core; add a table such as [cores.cpu] with machine = \"ibex\"",
                path.display()
            );
        };
        if bus.clock_hz == 0 {
            bus.clock_hz = fastest;
        }
        let line =
            cores.iter().find_map(|core| core.machine.l1d.or(core.machine.l1i)).map_or(DEFAULT_LINE, |it| it.line);
        if let Some(Written { value: SharedCache { size, ways, .. }, origin }) = &l2 {
            let set = u64::from(ways * line);
            ensure!(
                size.is_multiple_of(set) && (size / set).is_power_of_two(),
                "{origin}: `l2.size` must be {ways} ways of {line}-byte lines times a power of two, like {}",
                (size / set).next_power_of_two() * set
            );
            ensure!(
                memories.iter().any(|memory| memory.is_cached),
                "{origin}: the shared cache has no memory behind it; add a table such as [memories.dram]"
            );
        }
        let (path, quantum, l2) = (path.into(), quantum.into(), l2.map(|l2| l2.value));
        Ok(Description {
            path,
            text,
            quantum,
            bus,
            l2,
            memories,
            cores,
            programs: Vec::new(),
            channels: Vec::new(),
            line,
        })
    }
}

/// Where a core caches the system's memory, the system's levels take the place of all that lies behind its first.
pub(super) fn join_caches(description: &mut Description) -> Result<()> {
    let used: Vec<usize> = description.used_cores().map(|(index, _)| index).collect();
    let Description { cores, memories, line, .. } = description;
    let addressed = memories.iter().find(|memory| memory.is_cached && memory.range.is_some());
    for (index, Core { name, origin, machine, ram, .. }) in cores.iter_mut().enumerate() {
        let Some(cache) = machine.l1d.or(machine.l1i).filter(|_| addressed.is_some() || ram.is_some()) else {
            continue;
        };
        ensure!(
            cache.line == *line,
            "{origin}: core `{name}` has {}-byte cache lines, and an earlier core has {line}-byte ones; \
             give it set = [\"memory.line={line}\"]",
            cache.line
        );
        let has_own_levels = !machine.outer.is_empty() || machine.memory_latency > 0;
        if let Some(Memory { name: memory, .. }) = addressed.filter(|_| ram.is_none() && has_own_levels) {
            ensure!(
                machine.l1d.is_none() || !used.contains(&index),
                "{origin}: core `{name}` caches memory `{memory}`, so the system must time its other misses too, but \
                 its RAM is local; give it a main memory, such as [memories.dram] with a `latency`, or set \
                 `memories.{memory}.cached` to false"
            );
            continue;
        }
        machine.outer.clear();
        (machine.prefetcher, machine.memory_latency) = (None, 0);
    }
    Ok(())
}
