//! Finds the addresses that a machine's scratchpads hold in a program, and serves the accesses to them.

use std::ops::Range;

use whyslow_machine::runtime::{Misses, Served};
use whyslow_machine::{Machine, Scratchpad};
use whyslow_profile::custom;
use whyslow_symbols::nearest_names;

use super::core::Core;
use crate::functions::{FunctionMap, Module};

/// Consecutive addresses of one scratchpad.
pub struct Region {
    pub range: Range<u64>,
    /// For a load, and for a store.
    pub served: [Served; 2],
    owner: usize,
}

#[derive(Default)]
pub struct Scratchpads {
    /// By address.
    pub regions: Vec<Region>,
    /// The parts of them that hold code.
    code: Vec<Range<u64>>,
    /// They have been found in the program that is running now.
    pub are_placed: bool,
    pub filling: Vec<custom::Scratchpad>,
}

impl Scratchpads {
    /// `None` if the address is in no scratchpad.
    #[inline]
    pub fn serve(&self, address: u64, write: bool, misses: &mut Misses) -> Option<Served> {
        let next = self.regions.get(self.regions.partition_point(|region| region.range.end <= address))?;
        let served = next.range.contains(&address).then_some(next.served[usize::from(write)])?;
        misses.cycles += u64::from(served.stall);
        Some(served)
    }

    fn place(machine: &Machine, functions: &FunctionMap) -> Result<Self, String> {
        // After an `exec` of another program, the names no longer mean anything.
        let is_mapped = |program: &&Module| functions.mapped().any(|(module, _)| std::ptr::eq(module, *program));
        let program = functions.modules().first().filter(is_mapped);
        let mut placed = Self::default();
        for (owner, scratchpad) in machine.scratchpads.iter().enumerate() {
            let Scratchpad { name, origin, size, base, .. } = scratchpad;
            let ranges = match (base, program) {
                (&Some(base), _) => std::iter::once(base..base + size).collect(),
                (None, Some(program)) => contents(scratchpad, program)?,
                (None, None) => Vec::new(),
            };
            let used: u64 = ranges.iter().map(|range| range.end - range.start).sum();
            if used > *size {
                return Err(format!(
                    "{origin}: scratchpad `{name}` has {size} bytes, but what it is to hold takes {used}; \
                     raise its `size`, or put less in it"
                ));
            }
            let served = [false, true].map(|write| Served::by_scratchpad(machine, scratchpad.latency, write));
            placed.regions.extend(ranges.into_iter().map(|range| Region { range, served, owner }));
            placed.filling.push(custom::Scratchpad {
                name: name.clone(),
                size: *size,
                used: base.is_none().then_some(used),
            });
        }
        placed.regions.sort_by_key(|region| region.range.start);
        if let Some([a, b]) = placed.regions.array_windows().find(|[a, b]| b.range.start < a.range.end) {
            let (first, second) = (&machine.scratchpads[a.owner], &machine.scratchpads[b.owner]);
            return Err(format!(
                "{}: scratchpads `{}` and `{}` both hold address {:#x}; take it out of one",
                second.origin, first.name, second.name, b.range.start
            ));
        }
        for (_, mapped) in functions.mapped() {
            let shared = |region: &Region| region.range.start.max(mapped.start)..region.range.end.min(mapped.end);
            placed.code.extend(placed.regions.iter().map(shared).filter(|range| !range.is_empty()));
        }
        Ok(placed)
    }
}

/// The run-time addresses of a scratchpad's symbols and sections, in order and with neighbours joined.
fn contents(scratchpad: &Scratchpad, program: &Module) -> Result<Vec<Range<u64>>, String> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    // The top of the stack and the room reserved for it, where the section only stands in for that.
    let mut stack: Option<(u64, u64)> = None;
    for (kind, wanted, extents, lister) in [
        ("symbol", &scratchpad.symbols, program.image.symbol_extents(), "`nm -S` lists those that have a size"),
        ("section", &scratchpad.sections, program.image.section_extents(), "`readelf -S` lists them"),
    ] {
        for wanted in wanted {
            let before = ranges.len();
            ranges.extend(extents.iter().filter(|(name, _)| name == wanted).map(|(_, range)| range.clone()));
            if ranges.len() == before {
                let nearest = nearest(wanted, extents.iter().map(|(name, _)| name.clone()));
                let Scratchpad { name, origin, .. } = scratchpad;
                return Err(format!(
                    "{origin}: the program has no {kind} `{wanted}` for scratchpad `{name}`{nearest}; {lister}"
                ));
            }
            if kind == "section" && wanted == ".stack" {
                let section = ranges[before].clone();
                if let Some(top) = program.image.label_address("__stack").filter(|&top| top > section.end) {
                    stack = Some((top, section.end - section.start));
                    ranges.truncate(before);
                }
            }
        }
    }
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, joined| {
        let touches = next.start <= joined.end;
        joined.end = if touches { joined.end.max(next.end) } else { joined.end };
        touches
    });
    if let Some((top, reserved)) = stack {
        let used: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        ranges.push(top - reserved.min(scratchpad.size.saturating_sub(used))..top);
    }
    let relocated = |range: Range<u64>| range.start.wrapping_add(program.bias)..range.end.wrapping_add(program.bias);
    Ok(ranges.into_iter().map(relocated).filter(|range| !range.is_empty()).collect())
}

/// ` (nearest: a, b)`, or nothing.
pub fn nearest(wanted: &str, names: impl Iterator<Item = String>) -> String {
    let nearest = nearest_names(wanted, names);
    if nearest.is_empty() { String::new() } else { format!(" (nearest: {})", nearest.join(", ")) }
}

impl Core {
    /// Comes once the program is mapped, before any of it is translated. After an error there are no scratchpads.
    pub fn place_scratchpads(&mut self) -> Result<(), String> {
        let old = std::mem::take(&mut self.scratchpads);
        old.code.into_iter().for_each(|range| self.memory_model.pin_code(range, false));
        self.scratchpads.are_placed = true;
        self.scratchpads =
            Scratchpads { are_placed: true, ..Scratchpads::place(&self.blocks.machine, &self.functions)? };
        self.scratchpads.code.iter().for_each(|range| self.memory_model.pin_code(range.clone(), true));
        Ok(())
    }
}
