//! Whether code stays within the registers and the stack that its kernels declare.

use crate::matching::Change;
use crate::operands::number;
use crate::place::File;
use crate::program::{Program, Section};
use crate::{Fault, Kind};

/// The hardware keeps the top two of a thread's registers.
const RESERVED_REGISTERS: u32 = 2;
const MOST_REGISTERS: u32 = 255;
/// What the linker declares for a kernel with recursion.
const UNBOUNDED_STACK: u32 = u32::MAX;

pub fn check(program: &Program, faults: &mut Vec<Fault>) {
    for (kernel, _) in program.kernels() {
        match kernel.tables.registers {
            Some(declared @ ..=MOST_REGISTERS) => check_registers(program, kernel, declared, faults),
            _ => faults.push(program.fault(Kind::Registers, kernel.code.start, "no valid register count".into())),
        }
    }
}

/// Follows the flow of control, because USETMAXREG changes the count on the way.
fn check_registers(program: &Program, kernel: &Section, declared: u32, faults: &mut Vec<Fault>) {
    let mut least = vec![u32::MAX; program.code.len()];
    let mut work = vec![(kernel.code.start, declared)];
    while let Some((index, mut count)) = work.pop() {
        if count >= least[index] {
            continue;
        }
        least[index] = count;
        let instruction = &program.code[index];
        let places = instruction.reads.iter().chain(&instruction.writes).map(|access| access.place);
        let highest = places.filter(|place| place.file() == File::Register).max();
        if let Some(place) = highest.filter(|place| u32::from(place.number()) + RESERVED_REGISTERS >= count) {
            let sentence = format!("uses {place}, but {} has {count} registers, two reserved", kernel.tables.name);
            return faults.push(program.fault(Kind::Registers, index, sentence));
        }
        if instruction.opcode() == "USETMAXREG" {
            count = instruction.syntax().operands.last().and_then(|last| number(last)).map_or(count, |new| new as u32);
        }
        let called =
            program.calls.get(&index).into_iter().flat_map(|call| call.callees.iter().chain([&call.returns_to]));
        work.extend(program.successors[index].iter().chain(called).map(|&next| (next, count)));
    }
}

/// A cubin that was rewritten for some kernels is not used for the others, though they may share its functions.
pub fn forget_untouched_kernels(rewritten: &mut Program, changes: &[Change]) {
    let is_touched =
        |kernel: &Section| changes.iter().any(|each| each.name == kernel.tables.name && !each.moved.is_empty());
    if rewritten.sections.iter().any(|section| section.tables.is_kernel && is_touched(section)) {
        rewritten.sections.iter_mut().for_each(|section| section.tables.is_kernel &= is_touched(section));
    }
}

/// A handler may run where the program's stack is deepest, so its bytes come on top.
pub fn compare_stacks(original: &Program, rewritten: &Program, changes: &[Change], faults: &mut Vec<Fault>) {
    for (kernel, sections) in original.kernels() {
        let Some(now) = rewritten.section_named(&kernel.tables.name).filter(|now| now.tables.is_kernel) else {
            continue;
        };
        let is_used = |change: &&Change| sections.iter().any(|section| section.tables.name == change.name);
        let added = changes.iter().filter(is_used).map(|change| change.stack_bytes).max().unwrap_or(0);
        let [before, declared] = [kernel, now].map(|section| section.tables.stack_bytes.unwrap_or(0));
        if declared != UNBOUNDED_STACK && declared < before.saturating_add(added) {
            let sentence =
                format!("declares {declared} bytes of stack, but uses {before} and its handlers {added} more");
            faults.push(rewritten.fault(Kind::Stack, now.code.start, sentence));
        }
    }
}
