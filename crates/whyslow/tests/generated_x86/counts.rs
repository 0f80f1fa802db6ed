//! What a profile should count, given the instructions that single-stepping saw retire.

use std::collections::BTreeMap;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess};
use serde_json::Value;

use crate::program::Program;

const METRICS: [&str; 4] = ["instructions", "branches", "loads", "stores"];

#[derive(Default)]
struct Counts {
    values: [u64; 4],
    /// The number of accesses depends on values that the steps do not show.
    has_variable_accesses: bool,
}

/// Compares each generated function's own counts in `report` with those of `steps`, which are 32-bit addresses.
pub fn compare(program: &Program, steps: &[u8], report: &Value) -> Result<(), String> {
    let mut expected: BTreeMap<u64, Counts> = BTreeMap::new();
    let mut info = InstructionInfoFactory::new();
    for instruction in retired(program, steps) {
        let counts = expected.entry(program.function_at(instruction.ip())).or_default();
        let accesses = info.info(&instruction).used_memory();
        let count = |kinds: [OpAccess; 2]| {
            let both = [OpAccess::ReadWrite, OpAccess::ReadCondWrite];
            accesses.iter().filter(|it| kinds.contains(&it.access()) || both.contains(&it.access())).count() as u64
        };
        let is_branch = instruction.flow_control() == FlowControl::ConditionalBranch;
        let values = [
            1,
            is_branch.into(),
            count([OpAccess::Read, OpAccess::CondRead]),
            count([OpAccess::Write, OpAccess::CondWrite]),
        ];
        counts.values.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        // One that faults does not retire, but its lanes count.
        let precedes_gather = program.instruction_at(instruction.next_ip()).is_vsib();
        let is_nested_enter = instruction.mnemonic() == Mnemonic::Enter && instruction.immediate8_2nd() > 0;
        counts.has_variable_accesses |= is_repeated(&instruction) || precedes_gather || is_nested_enter;
    }
    let rows = report["functions"].as_array().unwrap().iter();
    let own: BTreeMap<_, _> = rows.map(|row| (row["name"].as_str().unwrap(), &row["self"])).collect();
    assert!(!expected.is_empty());
    for (function, counts) in expected {
        let name = format!("at_{function:x}");
        for (metric, expected) in
            METRICS.iter().zip(counts.values).take(if counts.has_variable_accesses { 2 } else { 4 })
        {
            let actual = own.get(name.as_str()).map_or(0, |own| own[metric].as_u64().unwrap());
            if actual != expected {
                let end = (function..function + 999).find(|&address| program.function_at(address) != function);
                let listing = program.list(function..end.unwrap_or(function + 999));
                return Err(format!("{name} has {actual} {metric}, not {expected}:\n{listing}"));
            }
        }
    }
    Ok(())
}

fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

fn retired(program: &Program, steps: &[u8]) -> Vec<Instruction> {
    let mut retired: Vec<Instruction> = Vec::new();
    for &step in steps.as_chunks().0 {
        let instruction = program.instruction_at(u32::from_le_bytes(step).into());
        match retired.last() {
            // The processor stops after each iteration.
            Some(last) if last.ip() == instruction.ip() && is_repeated(last) => continue,
            // It does not stop after a system call.
            Some(last) if last.mnemonic() == Mnemonic::Syscall && last.next_ip() != instruction.ip() => {
                retired.push(program.instruction_at(last.next_ip()));
            }
            _ => {}
        }
        retired.push(instruction);
    }
    retired
}
