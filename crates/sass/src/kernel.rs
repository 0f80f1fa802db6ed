//! A kernel, with the functions that it calls.

use std::ops::Range;

use crate::architecture::Architecture;
use crate::attributes::REGISTER_COUNT;
use crate::cubin::{Cubin, DAMAGED};
use crate::lines::{Lines, Position};
use crate::listing::{self, Instruction};
use crate::registers::Registers;
use crate::tools::Tools;
use crate::word::BYTES;

/// The analysis keeps about a kilobyte for each.
const MOST_INSTRUCTIONS: usize = 500_000;

pub struct Kernel {
    pub architecture: &'static Architecture,
    /// The kernel's own come first.
    pub instructions: Vec<Instruction>,
    /// One for each instruction.
    pub places: Vec<Place>,
    pub functions: Vec<Function>,
    /// Of a thread.
    pub registers: u32,
    /// Of each section's first function.
    pub(crate) symbols: Vec<usize>,
}

pub struct Function {
    /// Mangled.
    pub name: String,
    pub instructions: Range<usize>,
    /// The number of its first instruction in the whole cubin.
    pub first_id: usize,
}

/// An instruction's surroundings.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// Other threads may be active here than at the instruction before.
    pub begins_block: bool,
    /// Why it must stay where it is.
    pub pinned: Option<&'static str>,
    /// Threads gather for it, so they need not be those of the rest of its block.
    pub is_collective: bool,
    /// For a call to code that is not among the functions, what it calls.
    pub unseen_callee: Option<String>,
    /// From the outermost inwards.
    pub positions: Vec<Position>,
}

impl Kernel {
    pub fn read(cubin: &Cubin, name: &str, tools: &Tools) -> Result<Kernel, String> {
        let architecture = Architecture::get(cubin.architecture)?;
        let symbol = cubin.function(name).ok_or("its cubin does not hold it")?;
        let registers =
            cubin.number(REGISTER_COUNT, symbol).filter(|&it| it <= architecture.registers.most).ok_or(DAMAGED)?;
        let symbols = reachable(cubin, symbol);
        let sections: Vec<_> = symbols.iter().map(|&symbol| cubin.symbols[symbol].section).collect();
        if sections.iter().map(|&section| cubin.data(section).len()).sum::<usize>() > MOST_INSTRUCTIONS * BYTES as usize
        {
            return Err(format!("it has more than {MOST_INSTRUCTIONS} instructions"));
        }
        let lines = Lines::read(cubin, &sections);
        let listings = listing::read(cubin, &symbols, tools)?;
        let (instructions, places, functions) = Default::default();
        let mut kernel = Kernel { architecture, instructions, places, functions, registers, symbols };
        for (section, instructions) in sections.into_iter().zip(listings) {
            if instructions.is_empty() {
                return Err(DAMAGED.to_owned());
            }
            if let Some(jump) = instructions.iter().find(|it| it.traits.is_indirect && it.targets.is_empty()) {
                return Err(format!("the targets of `{}` are not known", jump.text));
            }
            kernel.add_functions(cubin, section, instructions.len());
            kernel.add_places(cubin, &instructions, lines.at(section, instructions.iter().map(|it| it.address)));
            kernel.instructions.extend(instructions);
        }
        Ok(kernel)
    }

    /// Without separate compilation, the functions that a kernel calls follow it in its section, as `$KERNEL$NAME`.
    fn add_functions(&mut self, cubin: &Cubin, section: usize, count: usize) {
        let inside = cubin.symbols.iter().filter(|it| it.is_function() && it.section == section);
        let mut starts: Vec<_> = inside.map(|it| ((it.value / u64::from(BYTES)) as usize, &it.name)).collect();
        starts.retain(|&(start, _)| start < count);
        starts.sort_by_key(|&(start, _)| start);
        starts.dedup_by_key(|&mut (start, _)| start);
        let (base, first_id) = (self.instructions.len(), cubin.sections[section].range.start / BYTES as usize);
        for (index, &(start, name)) in starts.iter().enumerate() {
            let end = starts.get(index + 1).map_or(count, |&(next, _)| next);
            let name = if name.starts_with('$') { name.rsplit('$').next().unwrap_or(name) } else { name };
            self.functions.push(Function {
                name: name.to_owned(),
                instructions: base + start..base + end,
                first_id: first_id + start,
            });
        }
    }

    fn add_places(&mut self, cubin: &Cubin, instructions: &[Instruction], positions: Vec<Vec<Position>>) {
        let opcodes = &self.architecture.opcodes;
        let (mut begins_block, mut is_collective) = (true, false);
        for (instruction, positions) in instructions.iter().zip(positions) {
            is_collective |= instruction.is(&opcodes.begins_collective);
            let relative = self.architecture.relative(&instruction.opcode);
            let target = relative.map(|it| i64::from(instruction.address + BYTES) + instruction.word.distance(it));
            let is_understood = instruction.traits.is_indirect
                || instruction.is(&opcodes.between_sections)
                || instruction.targets.iter().all(|&named| target == Some(named.into()));
            let reasons = [
                (is_collective, "in a sequence for which threads gather"),
                (instruction.is(&opcodes.immovable), "an instruction of a whole warpgroup"),
                (!is_understood, "an instruction whose target cannot be adjusted"),
            ];
            let is_seen = |name: &&str| cubin.function(name).is_some_and(|symbol| self.symbols.contains(&symbol));
            let leaves = instruction.traits.is_call && instruction.is(&opcodes.between_sections);
            let is_direct = !instruction.reads.meets(Registers::GENERAL);
            let callee = instruction
                .text
                .rsplit(' ')
                .next()
                .filter(|_| is_direct)
                .unwrap_or("a call to the driver or through a pointer");
            self.places.push(Place {
                begins_block: begins_block || instruction.is_labelled || !instruction.is_reachable(),
                pinned: reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason)),
                is_collective,
                unseen_callee: (leaves && !is_seen(&callee)).then(|| callee.to_owned()),
                positions,
            });
            is_collective &= !instruction.is(&opcodes.ends_collective);
            begins_block = instruction.traits.is_control || instruction.is(&opcodes.regroups);
        }
    }
}

/// The kernel, and the functions in other sections that its code names.
fn reachable(cubin: &Cubin, kernel: usize) -> Vec<usize> {
    let named: Vec<_> = cubin.relocations().filter(|it| cubin.symbols[it.symbol].is_function()).collect();
    let (mut found, mut done) = (vec![kernel], 0);
    while let Some(&symbol) = found.get(done) {
        for relocation in named.iter().filter(|it| it.section == cubin.symbols[symbol].section) {
            if found.iter().all(|&known| cubin.symbols[known].section != cubin.symbols[relocation.symbol].section) {
                found.push(relocation.symbol);
            }
        }
        done += 1;
    }
    found
}
