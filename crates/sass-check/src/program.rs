//! A cubin's instructions in one list, and the ways that control passes between them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use crate::elf::{self, Tables};
use crate::instruction::{BYTES, Instruction};
use crate::{Fault, Kind, listing};

pub struct Section {
    pub tables: Tables,
    pub code: Range<usize>,
}

impl Section {
    /// Where the instruction at an offset is in the program's list.
    pub fn index_of(&self, address: u32) -> Option<usize> {
        Some(self.code.start + (address / BYTES) as usize)
            .filter(|index| address.is_multiple_of(BYTES) && self.code.contains(index))
    }
}

pub struct Call {
    /// The first instruction of each function that it may call.
    pub callees: Vec<usize>,
    /// Whether it may call a function that the driver supplies.
    pub may_be_external: bool,
    pub returns_to: usize,
}

#[derive(Default)]
pub struct Program {
    pub sections: Vec<Section>,
    pub code: Vec<Instruction>,
    /// What may run after each instruction, without going into a call or out of a function.
    pub successors: Vec<Vec<usize>>,
    pub calls: BTreeMap<usize, Call>,
    /// The calls that each return may end.
    pub callers: HashMap<usize, Vec<usize>>,
    pub is_reachable: Vec<bool>,
}

impl Program {
    pub fn read(nvdisasm: &Path, cubin: &[u8]) -> Result<Self, Fault> {
        let unreadable = |sentence| Fault { kind: Kind::Unreadable, function: String::new(), address: 0, sentence };
        let text = listing::run(nvdisasm, &["-c", "-hex"], cubin).map_err(unreadable)?;
        let mut listed = listing::parse(&text).map_err(unreadable)?;
        let mut program = Self::default();
        for tables in elf::read(cubin).map_err(|error| unreadable(error.to_string()))? {
            let start = program.code.len();
            program.code.extend(listed.remove(tables.name.as_str()).unwrap_or_default());
            let code = start..program.code.len();
            if code.is_empty() || code.len() as u64 * u64::from(BYTES) != tables.size {
                return Err(unreadable(format!("nvdisasm does not print all of {}", tables.name)));
            }
            program.sections.push(Section { tables, code });
        }
        program.link([]);
        Ok(program)
    }

    /// Works out the flow of control. `returns` pairs each moved call with the instruction that it returns to.
    pub fn link(&mut self, returns: impl IntoIterator<Item = (usize, usize)>) {
        let returns: HashMap<_, _> = returns.into_iter().collect();
        let (mut successors, mut calls) = (Vec::with_capacity(self.code.len()), BTreeMap::new());
        for section in &self.sections {
            for index in section.code.clone() {
                let instruction = &self.code[index];
                let next = Some(index + 1).filter(|next| section.code.contains(next));
                let mut following = Vec::from_iter(next.filter(|_| instruction.may_continue()));
                if instruction.opcode() != "CALL" {
                    following.extend(instruction.targets.iter().filter_map(|&target| section.index_of(target)));
                } else if let Some(returns_to) = returns.get(&index).copied().or(next) {
                    calls.insert(index, self.call(section, instruction, returns_to));
                }
                successors.push(following);
            }
        }
        (self.successors, self.calls) = (successors, calls);

        let (mut returns_of, mut callers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (&index, call) in &self.calls {
            for &callee in &call.callees {
                let ends = returns_of.entry(callee).or_insert_with(|| {
                    let body = self.reach([callee], false);
                    Vec::from_iter((0..body.len()).filter(|&end| body[end] && self.code[end].opcode() == "RET"))
                });
                ends.iter().for_each(|&end| callers.entry(end).or_default().push(index));
            }
        }
        self.callers = callers;
        self.is_reachable = self.reach(self.sections.iter().map(|section| section.code.start), true);
    }

    fn call(&self, section: &Section, instruction: &Instruction, returns_to: usize) -> Call {
        let entry = |section: &Section| section.code.start;
        let named = section.tables.relocations.iter().find(|relocation| relocation.offset == instruction.address);
        let (callees, may_be_external) = match (named, instruction.targets.first()) {
            (Some(named), _) => {
                let callee = self.section_named(&named.symbol);
                (Vec::from_iter(callee.map(entry)), callee.is_none())
            }
            (None, Some(&target)) => (Vec::from_iter(section.index_of(target)), false),
            (None, None) if instruction.mnemonic().contains(".REL") => {
                // The assembler's own routines have no address in the program.
                let own = section.tables.subroutines.iter().filter(|(_, name)| !name.contains("$__internal"));
                (own.filter_map(|&(offset, _)| section.index_of(offset)).collect(), false)
            }
            (None, None) => (self.sections.iter().filter(|each| each.tables.is_pointed_at).map(entry).collect(), true),
        };
        Call { callees, may_be_external, returns_to }
    }

    /// Marks what can run from `starts` onwards.
    pub fn reach(&self, starts: impl IntoIterator<Item = usize>, enters_calls: bool) -> Vec<bool> {
        let (mut seen, mut work) = (vec![false; self.code.len()], Vec::from_iter(starts));
        while let Some(index) = work.pop() {
            if std::mem::replace(&mut seen[index], true) {
                continue;
            }
            work.extend(&self.successors[index]);
            if let Some(call) = self.calls.get(&index) {
                work.push(call.returns_to);
                work.extend(call.callees.iter().filter(|_| enters_calls));
            }
        }
        seen
    }

    /// What may issue straight after an instruction, also in a callee or a caller.
    pub fn followers(&self, index: usize) -> impl Iterator<Item = usize> {
        let may_leave = self.code[index].may_leave();
        let call = may_leave.then(|| self.calls.get(&index)).flatten();
        let callers = may_leave.then(|| self.callers.get(&index)).flatten();
        (self.successors[index].iter().chain(call.into_iter().flat_map(|call| &call.callees)).copied())
            .chain(callers.into_iter().flatten().map(|caller| self.calls[caller].returns_to))
    }

    pub fn reachable(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.code.len()).filter(|&index| self.is_reachable[index])
    }

    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.tables.name == name)
    }

    fn section_number(&self, index: usize) -> usize {
        self.sections.partition_point(|section| section.code.end <= index)
    }

    /// Each kernel, with all the sections that it may run, its own among them.
    pub fn kernels(&self) -> impl Iterator<Item = (&Section, Vec<&Section>)> {
        let kernels = self.sections.iter().enumerate().filter(|(_, section)| section.tables.is_kernel);
        kernels.map(|(number, kernel)| {
            let (mut used, mut work) = (BTreeSet::new(), vec![number]);
            while let Some(number) = work.pop() {
                if used.insert(number) {
                    let calls = self.calls.range(self.sections[number].code.clone());
                    work.extend(calls.flat_map(|(_, call)| &call.callees).map(|&callee| self.section_number(callee)));
                }
            }
            (kernel, used.into_iter().map(|number| &self.sections[number]).collect())
        })
    }

    pub fn fault(&self, kind: Kind, index: usize, sentence: String) -> Fault {
        let function = self.sections[self.section_number(index)].tables.name.clone();
        Fault { kind, function, address: self.code[index].address, sentence }
    }

    /// An instruction, for a fault's sentence.
    pub fn quote(&self, index: usize) -> String {
        format!("\"{}\" at {:#x}", self.code[index].text, self.code[index].address)
    }

    /// Reports what the other checks could not see through.
    pub fn check(&self, faults: &mut Vec<Fault>) {
        for index in self.reachable() {
            let instruction = &self.code[index];
            let section = &self.sections[self.section_number(index)];
            let (kind, problem) = if instruction.unit.is_none() {
                (Kind::Unreadable, "is unknown to the checker")
            } else if matches!(instruction.opcode(), "BRX" | "BRXU") && instruction.targets.is_empty() {
                (Kind::Attribute, "has no list of targets")
            } else if instruction.opcode() == "BRA" && instruction.targets.is_empty()
                || instruction.targets.iter().any(|&target| section.index_of(target).is_none())
                || instruction.may_continue() && index + 1 == section.code.end
            {
                (Kind::Order, "leads out of the section")
            } else {
                continue;
            };
            faults.push(self.fault(kind, index, format!("\"{}\" {problem}", instruction.text)));
        }
    }
}
