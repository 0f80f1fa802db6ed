//! Where things lie, and that no two lie in the same place or go by the same name.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use toml_edit::Value;
use whyslow_guest::Memory as AddressSpace;
use whyslow_machine::Origin;
use whyslow_machine::settings::Settings;

use super::{Core, Description};
use crate::programs::macro_name;

/// A number, or in quotes a hexadecimal one.
pub(super) fn address(s: &mut Settings, key: &str, alignment: u64) -> u64 {
    let convert = |value: &Value| {
        let quoted =
            || u64::from_str_radix(&value.as_str()?.to_lowercase().strip_prefix("0x")?.replace('_', ""), 16).ok();
        let address = value.as_integer().map_or_else(quoted, |number| u64::try_from(number).ok())?;
        (address < AddressSpace::SIZE && address.is_multiple_of(alignment)).then_some(address)
    };
    let expected =
        || format!("an address like 0x4000_0000: a multiple of {alignment:#x} below {:#x}", AddressSpace::SIZE);
    s.get(key, expected, convert).unwrap_or(0)
}

/// What a core's machine puts in its address space.
fn board_of(core: &Core) -> Vec<(&'static str, Range<u64>)> {
    let board = &core.machine.board;
    board.ram.iter().map(|ram| ("RAM", ram.clone())).chain(board.devices()).collect()
}

pub(super) fn check(description: &Description) -> Result<()> {
    let memories = description.memories.iter();
    let memories = memories.filter_map(|it| Some((&it.origin, "memory", &it.name, it.range.clone()?)));
    let channels = description.channels.iter().map(|it| (&it.origin, it.kind(), &it.name, it.range()));
    let mut placed: Vec<(&Origin, _, _, _)> = memories.chain(channels).collect();
    placed.sort_by_key(|&(origin, ..)| origin);
    let overlap = |a: &Range<u64>, b: &Range<u64>| a.start < b.end && b.start < a.end;
    for (index, (origin, kind, name, range)) in placed.iter().enumerate() {
        let this = format!("{origin}: {kind} `{name}` at {range:#x?}");
        for (other_origin, other_kind, other, taken) in &placed[..index] {
            let that = format!("{other_kind} `{other}` at {taken:#x?} ({other_origin})");
            ensure!(!overlap(range, taken), "{this} overlaps {that}; move one of them");
            ensure!(macro_name(name) != macro_name(other), "{this} has the name of {that}; rename one of them");
        }
        for (_, core) in description.used_cores() {
            let Core { name, origin, machine, .. } = core;
            if let Some((what, taken)) = board_of(core).iter().find(|(_, taken)| overlap(range, taken)) {
                bail!(
                    "{this} overlaps the {what} of core `{name}` at {taken:#x?} ({origin}); move it, or change that \
                     core's `board` with `set`"
                );
            }
            let limit = AddressSpace::SIZE.min(1 << machine.isa.xlen().bits().min(63));
            ensure!(range.end <= limit, "{this} is beyond the reach of core `{name}`; move it below {limit:#x}");
        }
    }
    Ok(())
}
