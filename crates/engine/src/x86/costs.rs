//! Multiplies a block's counters by its static costs, giving the cost of each instruction.

use whyslow_isa::x86;
use whyslow_machine::{CYCLE_FRACTIONS, Machine};
use whyslow_stacks::{FunctionId, Tally};

use super::block::{Block, Blocks, Route};
use super::decode::{Ending, MAX_LENGTH, decode};
use super::probes::Extent;
use crate::callgrind::Events;
use crate::costs::{CallSite, Costs, Executed, misses_at};
use crate::functions::FunctionMap;

impl Block {
    /// How often the block ran to its end, and how many of those runs were mispredicted.
    pub fn runs(&self, tally: &[u64]) -> (u64, u64) {
        if self.has_leave_slots() {
            let [foreseen, mispredicted] = [0, 1].map(|offset| tally[self.leave_slot as usize + offset]);
            return (foreseen + mispredicted, mispredicted);
        }
        let (mut runs, mut mispredicted) = (0, 0);
        for route in &self.routes {
            runs += tally[route.runs as usize];
            mispredicted += if route.is_predicted { tally[route.mispredicted() as usize] } else { 0 };
        }
        (runs, mispredicted)
    }

    /// The cycles that a misprediction of its last instruction costs.
    pub fn penalty(&self, machine: &Machine) -> u32 {
        if self.ending == Ending::Branch { machine.mispredict_penalty() } else { machine.indirect_penalty() }
    }
}

impl Blocks {
    /// Fills `costs` with one entry per instruction, or with none if the block never ran.
    fn costs(&self, block: &Block, tally: &[u64], costs: &mut Vec<Costs>) {
        costs.clear();
        let (complete, mispredicted) = block.runs(tally);
        if complete == 0 && block.cut_short.is_empty() {
            return;
        }
        // Fractions carry over to the next instruction, so that the block's cycles are rounded only once.
        let mut fractions = u128::from(CYCLE_FRACTIONS / 2);
        costs.extend(block.steps.iter().zip(0..).map(|(step, insn)| {
            let cut_later = block.cut_short.iter().filter(|cut| insn < cut.0).map(|cut| tally[cut.1 as usize]);
            let runs = complete + cut_later.sum::<u64>();
            fractions += u128::from(runs) * u128::from(step.cost);
            let cycles = (fractions / u128::from(CYCLE_FRACTIONS)) as u64;
            fractions %= u128::from(CYCLE_FRACTIONS);
            let [loads, stores] = [step.loads, step.stores].map(|each| runs * u64::from(each));
            Costs { cycles, instructions: runs, loads, stores, ..Costs::default() }
        }));

        let last = &mut costs[block.steps.len() - 1];
        last.branches = if block.ending == Ending::Branch { complete } else { 0 };
        last.branch_misses = mispredicted;
        last.cycles += mispredicted * u64::from(block.penalty(&self.machine));
        let (start_cycles, line_cycles) = self.machine.string_cost();
        for (index, probe) in block.probes.iter().enumerate() {
            let cost = &mut costs[usize::from(probe.insn)];
            // Nothing waits for a prefetch, and its misses are not the program's.
            if probe.reads || probe.writes {
                cost.add_data_misses(misses_at(tally, probe.slot));
            }
            if probe.extent == Extent::One {
                continue;
            }
            let amount = tally[probe.amount() as usize];
            cost.loads += amount * u64::from(probe.reads);
            cost.stores += amount * u64::from(probe.writes);
            if probe.extent == Extent::Lines && block.probes[..index].iter().all(|other| other.insn != probe.insn) {
                cost.cycles += cost.instructions * u64::from(start_cycles) + amount * u64::from(line_cycles);
            }
        }
        let (mut insn, mut end) = (0, block.pc + u64::from(block.steps[0].len));
        for (address, slot) in block.lines(self.line) {
            while end <= address {
                insn += 1;
                end += u64::from(block.steps[insn].len);
            }
            costs[insn].add_fetch_misses(misses_at(tally, slot));
        }
    }
}

impl Executed for Blocks {
    type Block = Block;
    /// Its bytes, and zeros.
    type Insn = [u8; MAX_LENGTH];

    const MAX_ROWS: usize = 320_000;

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn of_function(&self, function: FunctionId) -> impl Iterator<Item = &Block> {
        self.by_function.get(&function).into_iter().flatten().map(|&id| &self[id])
    }

    fn reached(&self, function: FunctionId, tally: &Tally) -> Vec<&Block> {
        let (owners, mut ids) = (self.owners.of(function), Vec::with_capacity(32));
        tally.nonzero().for_each(|(slot, _)| ids.push(owners[slot as usize]));
        ids.dedup();
        ids.sort_unstable_by_key(|id| id.0);
        ids.dedup();
        ids.into_iter().map(|id| &self[id]).collect()
    }

    fn start(block: &Block) -> u64 {
        block.pc
    }

    fn instructions(block: &Block) -> usize {
        block.steps.len()
    }

    fn for_each_cost<'a>(
        &'a self,
        code: impl Iterator<Item = &'a Block>,
        tally: &[u64],
        mut visit: impl FnMut(u64, &Self::Insn, &Costs),
    ) {
        let mut costs = Vec::new();
        for block in code {
            self.costs(block, tally, &mut costs);
            let mut offset = 0;
            for (step, cost) in block.steps.iter().zip(&costs) {
                let (mut bytes, len) = ([0; MAX_LENGTH], usize::from(step.len));
                bytes[..len].copy_from_slice(&block.bytes[offset..][..len]);
                if *cost != Costs::default() {
                    visit(block.pc + offset as u64, &bytes, cost);
                }
                offset += len;
            }
        }
    }

    fn for_each_event(&self, function: FunctionId, tally: &Tally, mut visit: impl FnMut(u64, Events)) {
        let (counters, mut costs) = (tally.counters(), Vec::new());
        for block in self.reached(function, tally) {
            self.costs(block, &counters, &mut costs);
            let mut pc = block.pc;
            for (step, events) in block.steps.iter().zip(self.events(block, &counters, &costs)) {
                if events != Events::default() {
                    visit(pc, events);
                }
                pc += u64::from(step.len);
            }
        }
    }

    fn call_sites(&self, function: FunctionId, _: &FunctionMap) -> Vec<CallSite> {
        let mut sites = Vec::new();
        for block in self.of_function(function).filter(|block| block.ending != Ending::Fall) {
            let is_tail = !block.ending.is_call();
            let is_call = |route: &&Route| !is_tail || (route.target.is_entry && route.target.function != function);
            sites.extend(block.routes.iter().filter(is_call).map(|route| CallSite {
                pc: block.last_pc(),
                slots: route.runs..route.runs + 1,
                callee: route.target.function,
                is_tail,
            }));
        }
        sites
    }

    fn disassemble(bytes: &Self::Insn, address: u64) -> String {
        x86::disassemble(&decode(bytes, address))
    }
}
