//! What the caller asks of a core, checked and turned into the engine's setup.

use std::ffi::{OsString, c_int};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use whyslow_engine::attached::{Region, Setup, Target};
use whyslow_guest::{Memory, SharedRam, elf};
use whyslow_isa::Isa;
use whyslow_machine::overlap;
use whyslow_machine::{Board, Machine};

/// The kinds of range in the header's order, and what a profile calls them.
pub const TARGETS: [(Target, &str); 3] = [
    (Target::Device, "The platform's devices"),
    (Target::Uncached, "RAM timed by the platform"),
    (Target::Cached { is_shared: false }, "Cached RAM timed by the platform"),
];

#[derive(Default)]
pub struct Config {
    pub program: PathBuf,
    pub machine: Option<String>,
    pub overrides: Vec<String>,
    pub args: Vec<OsString>,
    pub hart: u32,
    pub interpret: bool,
    pub maps_rest: bool,
    regions: Vec<Region>,
    shared_ram: Vec<(u64, SharedRam)>,
}

impl Config {
    pub fn new(program: PathBuf) -> Self {
        Self { program, ..Self::default() }
    }

    pub fn map(&mut self, base: u64, size: u64, kind: c_int) -> Result<()> {
        let Some(&(target, _)) = usize::try_from(kind).ok().and_then(|kind| TARGETS.get(kind)) else {
            bail!("{kind} is no kind of range; give WHYSLOW_DEVICE, WHYSLOW_TIMED or WHYSLOW_CACHED");
        };
        let range = range_of(base, size)?;
        if let Some(Region { range: other, .. }) = self.regions.iter().find(|other| overlap(&other.range, &range)) {
            bail!("the range {range:#x?} overlaps {other:#x?}, which is mapped already; map each address once");
        }
        self.regions.push(Region { range, target });
        Ok(())
    }

    pub fn share(&mut self, base: u64, ram: &SharedRam) -> Result<()> {
        ensure!(base.is_multiple_of(Memory::PAGE), "shared RAM cannot begin at {base:#x}; give a multiple of 4096");
        let range = range_of(base, ram.size())?;
        if let Some(other) = shared_ranges(&self.shared_ram).find(|other| overlap(other, &range)) {
            bail!("the shared RAM at {range:#x?} overlaps that at {other:#x?}; move one");
        }
        self.shared_ram.push((base, ram.clone()));
        Ok(())
    }

    pub fn setup(&self) -> Result<Setup> {
        let program = elf::inspect(&self.program)?;
        let name = self.machine.as_deref().map_or_else(|| Machine::default_for(program.isa), Ok)?;
        let mut machine = Machine::load(name, &self.overrides)?;
        let ram = machine.board.ram.iter().cloned().chain(shared_ranges(&self.shared_ram));
        let (last, ram_limit) = if machine.isa == Isa::Rv32 { (1 << 32, 1 << 32) } else { (u64::MAX, Memory::SIZE) };
        if let Some(range) = shared_ranges(&self.shared_ram).find(|range| range.end > ram_limit) {
            bail!("the shared RAM at {range:#x?} ends beyond {ram_limit:#x}, the limit for {name}; move it down");
        }
        let not_ram = without(0..last, ram.collect());
        for Region { range, target } in &self.regions {
            ensure!(range.end <= last, "the range {range:#x?} is beyond the 32 bits of {name}; move it down");
            if let Some(gap) = not_ram.iter().find(|gap| *target != Target::Device && overlap(gap, range)) {
                bail!(
                    "the timed range {range:#x?} has no RAM at {:#x}; share RAM there, change board.ram, or map it as \
                     a device",
                    gap.start.max(range.start)
                );
            }
        }

        let mut regions = self.regions.clone();
        if self.maps_rest {
            regions.extend(not_ram.into_iter().map(|range| Region { range, target: Target::Device }));
        }
        remove_hidden_devices(&mut machine.board, &regions);
        Ok(Setup {
            args: self.args.clone(),
            hart: self.hart,
            regions,
            shared_ram: self.shared_ram.clone(),
            interpret: self.interpret,
            ..Setup::new(program, machine)
        })
    }
}

/// Or they would serve the accesses that the caller refuses.
fn remove_hidden_devices(board: &mut Board, regions: &[Region]) {
    let is_hidden = |base: &u64| regions.iter().any(|it| it.target == Target::Device && it.range.contains(base));
    for device in [&mut board.clint, &mut board.plic, &mut board.uart] {
        device.take_if(|base| is_hidden(base));
    }
    board.stubs.retain(|stub| !is_hidden(&stub.range.start));
}

/// Whose each address is, as labels and values for the profile.
pub fn address_map(setup: &Setup) -> Vec<(String, String)> {
    let shared: Vec<_> = shared_ranges(&setup.shared_ram).collect();
    let own = setup.machine.board.ram.iter().flat_map(|ram| without(ram.clone(), shared.clone())).collect();
    let mapped = TARGETS.map(|(target, label)| {
        (label, setup.regions.iter().filter(|it| it.target == target).map(|it| it.range.clone()).collect())
    });
    let fact = |(label, ranges): (&str, Vec<Range<u64>>)| {
        let ranges: Vec<_> = ranges.iter().map(|range| format!("{range:#x?}")).collect();
        (!ranges.is_empty()).then(|| (label.to_owned(), ranges.join(", ")))
    };
    [("The core's own RAM", own), ("Shared RAM", shared)].into_iter().chain(mapped).filter_map(fact).collect()
}

fn range_of(base: u64, size: u64) -> Result<Range<u64>> {
    ensure!(size > 0, "the range at {base:#x} is empty; give its size in bytes");
    let end = base.checked_add(size);
    Ok(base..end.with_context(|| format!("{size:#x} bytes at {base:#x} reach the last address; give fewer"))?)
}

fn shared_ranges(shared_ram: &[(u64, SharedRam)]) -> impl Iterator<Item = Range<u64>> {
    shared_ram.iter().map(|(base, ram)| *base..base + ram.size())
}

/// The parts of `whole` that lie in none of `holes`.
fn without(whole: Range<u64>, mut holes: Vec<Range<u64>>) -> Vec<Range<u64>> {
    holes.sort_by_key(|hole| hole.start);
    let (mut parts, mut start) = (Vec::new(), whole.start);
    for hole in holes {
        parts.push(start..hole.start.min(whole.end));
        start = start.max(hole.end);
    }
    parts.push(start..whole.end);
    parts.retain(|part| !part.is_empty());
    parts
}
