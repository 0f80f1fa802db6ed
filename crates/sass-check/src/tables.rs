//! Whether the ELF's relocations, attributes and symbols have followed the instructions that moved.

use std::collections::BTreeSet;

use crate::elf::{Relocation, Tables};
use crate::matching::Change;
use crate::program::{Program, Section};
use crate::{Fault, Kind};

const EXITS: u8 = 0x1c;
const COOPERATIVE: u8 = 0x28;
const COOPERATIVE_MASKS: u8 = 0x29;
const INDIRECT_BRANCHES: u8 = 0x34;
const SYSTEM_CALLS: u8 = 0x46;
const ANNOTATIONS: u8 = 0x55;

/// The attributes that list instructions: code, name, and words per record.
const LISTS: [(u8, &str, usize); 17] = [
    (EXITS, "EXIT_INSTR_OFFSETS", 1),
    (0x1d, "S2RCTAID_INSTR_OFFSETS", 1),
    (0x25, "LD_CACHEMOD_INSTR_OFFSETS", 1),
    (0x27, "ATOM_SYS_INSTR_OFFSETS", 1),
    (COOPERATIVE, "COOP_GROUP_INSTR_OFFSETS", 1),
    (0x2d, "ATOMF16_EMUL_INSTR_OFFSETS", 1),
    (0x2e, "ATOM16_EMUL_INSTR_REG_MAP", 2),
    (0x31, "INT_WARP_WIDE_INSTR_OFFSETS", 1),
    (INDIRECT_BRANCHES, "INDIRECT_BRANCH_TARGETS", 3),
    (0x39, "MBARRIER_INSTR_OFFSETS", 4),
    (0x44, "UNUSED_LOAD_BYTE_OFFSET", 2),
    (SYSTEM_CALLS, "SYSCALL_OFFSETS", 1),
    (0x47, "SW_WAR_MEMBAR_SYS_INSTR_OFFSETS", 1),
    (ANNOTATIONS, "ANNOTATIONS", 2),
    (0x57, "STACK_CANARY_TRAP_OFFSETS", 1),
    (0x59, "LOCAL_CTA_ASYNC_STORE_OFFSETS", 1),
    (0x65, "IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS", 1),
];

/// Each instruction's offset in a list, with the rest of its record.
fn records(tables: &Tables, code: u8, width: usize) -> Vec<(u32, Vec<u32>)> {
    let words_of = |wanted| tables.attributes.iter().filter(move |entry| entry.0 == wanted).flat_map(|entry| &entry.1);
    let (words, mut masks) = (Vec::from_iter(words_of(code).copied()), words_of(COOPERATIVE_MASKS));
    let (mut rest, mut found) = (&words[..], Vec::new());
    while rest.len() >= width {
        let targets = if code == INDIRECT_BRANCHES { rest[2] as usize } else { 0 };
        let (record, after) = rest.split_at(rest.len().min(width + targets));
        let mut record = record.to_vec();
        if code == COOPERATIVE {
            record.extend(masks.next());
        }
        found.push((record.remove(usize::from(code == ANNOTATIONS)), record));
        rest = after;
    }
    found
}

fn fault(kind: Kind, section: &Section, address: u32, sentence: String) -> Fault {
    Fault { kind, function: section.tables.name.clone(), address, sentence }
}

/// Checks the lists whose instructions have a known opcode.
pub fn check(program: &Program, faults: &mut Vec<Fault>) {
    for section in &program.sections {
        for (code, name, width) in LISTS {
            let opcode = match code {
                EXITS => "EXIT",
                INDIRECT_BRANCHES => "BRX",
                SYSTEM_CALLS => "CALL",
                _ => continue,
            };
            for (offset, _) in records(&section.tables, code, width) {
                if !section.index_of(offset).is_some_and(|index| program.code[index].opcode().starts_with(opcode)) {
                    faults.push(fault(Kind::Attribute, section, offset, format!("is in {name}, but is no {opcode}")));
                }
            }
        }
    }
}

pub fn compare(original: &Program, rewritten: &Program, change: &Change, faults: &mut Vec<Fault>) {
    let [Some(before), Some(after)] = [original, rewritten].map(|program| program.section_named(&change.name)) else {
        return;
    };
    let moved = |offset| change.moved.get(&offset).copied().unwrap_or(offset);
    let mut report = |kind, address, sentence| faults.push(fault(kind, after, address, sentence));
    let displaced = BTreeSet::from_iter(change.moved.values().copied());
    let is_in_handler = |offset| u64::from(offset) >= before.tables.size && !displaced.contains(&offset);

    for (code, name, width) in LISTS {
        let wanted = records(&before.tables, code, width).into_iter().map(|(offset, rest)| (moved(offset), rest));
        let (wanted, found) = (BTreeSet::from_iter(wanted), BTreeSet::from_iter(records(&after.tables, code, width)));
        for (offset, _) in wanted.difference(&found) {
            report(Kind::Attribute, *offset, format!("{name} has lost or changed its record of this instruction"));
        }
        for (offset, _) in found.difference(&wanted).filter(|record| !is_in_handler(record.0)) {
            report(Kind::Attribute, *offset, format!("{name} has a record here that the original does not explain"));
        }
    }

    let wanted =
        before.tables.relocations.iter().map(|entry| Relocation { offset: moved(entry.offset), ..entry.clone() });
    let (wanted, found) = (BTreeSet::from_iter(wanted), BTreeSet::from_iter(after.tables.relocations.iter().cloned()));
    for lost in wanted.difference(&found).filter(|entry| entry.is_to_function) {
        report(Kind::Relocation, lost.offset, format!("has lost its relocation to {}", lost.symbol));
    }
    for stray in found.difference(&wanted).filter(|entry| !is_in_handler(entry.offset)) {
        report(Kind::Relocation, stray.offset, format!("has a relocation to {} that belongs elsewhere", stray.symbol));
    }

    if before.tables.symbol_size == before.tables.size && after.tables.symbol_size != after.tables.size {
        report(Kind::Attribute, after.tables.symbol_size as u32, "the function's symbol ends before its code".into());
    }
}
