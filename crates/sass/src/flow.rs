//! What holds at each instruction, on every path: which registers are live, and which the hardware is still using.

use std::ops::Range;

use crate::listing::Instruction;
use crate::registers::Registers;
use crate::word::{BYTES, SCOREBOARDS};

/// The instructions that can follow each one. An extra node at the end stands for every return, and every call whose
/// target is not plain. It leads to each function but the first, and to the instruction after each call.
pub(crate) struct Graph(pub Vec<Vec<usize>>);

impl Graph {
    pub fn new(instructions: &[Instruction], functions: impl Iterator<Item = Range<usize>>) -> Graph {
        let hub = instructions.len();
        let mut edges = vec![Vec::new(); hub + 1];
        edges[hub].extend(functions.skip(1).map(|function| function.start));
        for (index, instruction) in instructions.iter().enumerate() {
            let opcodes = &instruction.word.architecture.opcodes;
            let first = index - (instruction.address / BYTES) as usize;
            let within =
                |to: usize| instructions.get(to).is_some_and(|it| it.section == instruction.section).then_some(to);
            let is_plain = instruction.traits.is_indirect || !instruction.reads.meets(Registers::GENERAL);
            if instruction.is(&opcodes.returns)
                || instruction.is(&opcodes.between_sections)
                || instruction.traits.is_call && !is_plain
            {
                edges[index].push(hub);
            } else if instruction.traits.is_control {
                edges[index]
                    .extend(instruction.targets.iter().filter_map(|target| within(first + (target / BYTES) as usize)));
            }
            edges[index].extend(within(index + 1).filter(|_| instruction.falls_through()));
            edges[hub].extend(within(index + 1).filter(|_| instruction.traits.is_call));
        }
        Graph(edges)
    }

    /// The state before each instruction. `step` takes it past one, and `join` adds a state to another.
    pub fn forwards<T: Clone + Default + PartialEq>(
        &self,
        step: impl Fn(usize, &mut T),
        join: impl Fn(&mut T, &T),
    ) -> Vec<T> {
        let hub = self.0.len() - 1;
        let (mut states, mut is_due) = (vec![T::default(); hub + 1], vec![true; hub + 1]);
        while is_due.contains(&true) {
            for (index, successors) in self.0.iter().enumerate() {
                if !std::mem::take(&mut is_due[index]) {
                    continue;
                }
                let mut state = states[index].clone();
                if index != hub {
                    step(index, &mut state);
                }
                for &next in successors {
                    let old = states[next].clone();
                    join(&mut states[next], &state);
                    is_due[next] |= states[next] != old;
                }
            }
        }
        states
    }
}

/// The registers whose values may yet be read, before and after an instruction.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Live {
    pub before: Registers,
    pub after: Registers,
}

pub(crate) fn liveness(instructions: &[Instruction], graph: &Graph) -> Vec<Live> {
    let mut live = vec![Live::default(); graph.0.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (index, successors) in graph.0.iter().enumerate().rev() {
            let after = successors.iter().fold(Registers::NONE, |all, &next| all | live[next].before);
            let before = match instructions.get(index) {
                None => after,
                // The other function may be one that we cannot see.
                Some(it) if it.is(&it.word.architecture.opcodes.between_sections) => Registers::ALL,
                Some(it) if it.is_conditional() => after | it.reads,
                Some(it) => (after - it.writes) | it.reads,
            };
            has_changed |= std::mem::replace(&mut live[index], Live { before, after }).before != before;
        }
    }
    live
}

/// Stands for a scoreboard where an instruction has none.
const UNTRACKED: usize = SCOREBOARDS;

/// The registers that earlier instructions may not yet have read or written, by the scoreboard that will tell.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Pending {
    reads: [Registers; SCOREBOARDS + 1],
    writes: [Registers; SCOREBOARDS + 1],
}

impl Pending {
    /// Before each instruction has waited.
    pub fn throughout(instructions: &[Instruction], graph: &Graph) -> Vec<Pending> {
        let join = |all: &mut Pending, other: &Pending| {
            let others = other.reads.iter().chain(&other.writes);
            all.reads.iter_mut().chain(&mut all.writes).zip(others).for_each(|(all, &other)| *all |= other);
        };
        graph.forwards(|index, pending: &mut Pending| pending.pass(&instructions[index]), join)
    }

    pub fn wait_for(&mut self, scoreboards: u8) {
        for number in (0..SCOREBOARDS).filter(|number| scoreboards >> number & 1 == 1) {
            (self.reads[number], self.writes[number]) = (Registers::NONE, Registers::NONE);
        }
    }

    fn pass(&mut self, instruction: &Instruction) {
        let word = instruction.word;
        self.wait_for(word.waits());
        // The assembler knows more than the scoreboards do, and has seen to it that these are free.
        if !instruction.is_conditional() {
            self.reads[UNTRACKED] -= instruction.writes;
            self.writes[UNTRACKED] -= instruction.reads | instruction.writes;
        }
        let unless_fixed = (!instruction.is(&word.architecture.opcodes.fixed)).then_some(UNTRACKED);
        if let Some(number) = word.write_scoreboard().or(unless_fixed) {
            self.writes[number] |= instruction.writes;
        }
        // Predicates and uniform registers are read as the instruction issues.
        if let Some(number) = word.read_scoreboard().or(word.write_scoreboard()).or(unless_fixed) {
            self.reads[number] |= instruction.reads & Registers::GENERAL;
        }
    }

    /// What to wait for before reading some registers and writing others.
    pub fn waits(&self, reads: Registers, writes: Registers) -> u8 {
        let is_in_the_way =
            |&number: &usize| self.writes[number].meets(reads | writes) || self.reads[number].meets(writes);
        (0..SCOREBOARDS).filter(is_in_the_way).fold(0, |all, number| all | 1 << number)
    }

    pub fn tracked(&self) -> Registers {
        self.reads[..UNTRACKED].iter().chain(&self.writes[..UNTRACKED]).fold(Registers::NONE, |all, &some| all | some)
    }

    /// No wait makes it safe to overwrite these.
    pub fn untracked(&self) -> Registers {
        self.reads[UNTRACKED] | self.writes[UNTRACKED]
    }

    /// All scoreboards, with those first at which a wait holds up least.
    pub fn idlest(&self) -> [usize; SCOREBOARDS] {
        let mut numbers = std::array::from_fn(|number| number);
        numbers.sort_by_key(|&number| (self.writes[number] != Registers::NONE, self.reads[number] != Registers::NONE));
        numbers
    }
}
