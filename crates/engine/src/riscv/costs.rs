//! Multiplies a block's counters by its plan, giving the cost of each instruction.

use whyslow_isa::Control;
use whyslow_isa::riscv::{self, Insn, Kind};
use whyslow_machine::runtime::Misses;
use whyslow_machine::{Machine, Predictor};
use whyslow_stacks::{FunctionId, Tally};

use super::block::{Block, Blocks};
use crate::costs::{CallSite, Costs, Executed, misses_at};
use crate::functions::FunctionMap;

impl Executed for Blocks {
    type Block = Block;
    type Insn = Insn;

    const MAX_ROWS: usize = 500_000;

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn of_function(&self, function: FunctionId) -> impl Iterator<Item = &Block> {
        self.by_function.get(&function).into_iter().flatten().map(|&id| &self[id])
    }

    fn reached(&self, function: FunctionId, tally: &Tally) -> Vec<&Block> {
        let counters = tally.counters();
        self.of_function(function).filter(|block| block.may_have_run(&counters)).collect()
    }

    fn start(block: &Block) -> u64 {
        block.pc
    }

    fn instructions(block: &Block) -> usize {
        block.insns.len()
    }

    fn for_each_cost<'a>(
        &'a self,
        code: impl Iterator<Item = &'a Block>,
        tally: &[u64],
        mut visit: impl FnMut(u64, &Insn, &Costs),
    ) {
        let mut costs = Vec::new();
        for block in code.filter(|block| block.may_have_run(tally)) {
            block.costs(tally, &self.machine.predictor, &mut costs);
            let mut address = block.pc;
            for (insn, cost) in block.insns.iter().zip(&costs) {
                if cost.instructions > 0 || *cost != Costs::default() {
                    visit(address, insn, cost);
                }
                address += u64::from(insn.len);
            }
        }
    }

    fn call_sites(&self, function: FunctionId, functions: &FunctionMap) -> Vec<CallSite> {
        let call = |block: &Block| {
            let pc = block.last_pc();
            let (target, is_tail) = (pc.wrapping_add_signed(block.last().imm.into()), block.control != Control::Call);
            if is_tail && block.function_range.contains(&target) {
                return None;
            }
            let target = functions.seen_from(function, target)?;
            let is_call = !is_tail || (target.is_entry && target.function != function);
            let slots = block.taken.runs..block.taken.runs + 1;
            is_call.then_some(CallSite { pc, slots, callee: target.function, is_tail })
        };
        let is_direct = |block: &&Block| matches!(block.last().kind, Kind::Jal | Kind::Branch(_));
        self.of_function(function).filter(is_direct).filter_map(call).collect()
    }

    fn disassemble(insn: &Insn, address: u64) -> String {
        riscv::disassemble(insn, address)
    }

    fn remark(&self, function: FunctionId, pc: u64) -> Option<String> {
        self.fate(function, pc)
    }
}

impl Block {
    /// How often the block ran to its end.
    pub fn runs(&self, tally: &[u64]) -> u64 {
        let exits = [(self.can_fall(), self.not_taken), (self.can_jump(), self.taken)];
        exits.iter().filter(|exit| exit.0).map(|exit| exit.1.runs(tally)).sum()
    }

    /// Whether any of the block can have a cost.
    pub fn may_have_run(&self, tally: &[u64]) -> bool {
        self.runs(tally) > 0 || !self.cut_short.is_empty()
    }

    /// Fills `costs` with one entry per instruction.
    fn costs(&self, tally: &[u64], predictor: &Predictor, costs: &mut Vec<Costs>) {
        let at = |slot: u32| tally[slot as usize];
        let fell = if self.can_fall() { self.not_taken.runs(tally) } else { 0 };
        let jumped = if self.can_jump() { self.taken.runs(tally) } else { 0 };
        costs.clear();
        costs.extend(self.insns.iter().zip(&self.plan.cycles).enumerate().map(|(op, (insn, &cycles))| {
            let cut_later: u64 = self.cut_short.iter().filter(|cut| op < cut.0).map(|cut| at(cut.1)).sum();
            let runs = fell + jumped + cut_later;
            let access = insn.op().memory;
            Costs {
                cycles: runs * u64::from(cycles),
                instructions: runs,
                loads: runs * u64::from(access.is_some_and(|access| access.reads)),
                stores: runs * u64::from(access.is_some_and(|access| access.writes)),
                ..Costs::default()
            }
        }));

        let last = &mut costs[self.insns.len() - 1];
        let (taken, not_taken) = (&self.plan.taken, &self.plan.not_taken);
        last.cycles += fell * u64::from(not_taken.cycles) + jumped * u64::from(taken.cycles);
        if self.can_jump() {
            last.branch_misses += at(self.taken.mispredicts());
            last.cycles += at(self.taken.mispredicts()) * u64::from(taken.mispredict_penalty);
            last.cycles += at(self.taken.target_misses) * u64::from(taken.target_miss_penalty);
        }
        if self.control == Control::Branch {
            last.branches = fell + jumped;
            last.branch_misses += at(self.not_taken.mispredicts());
            last.cycles += at(self.not_taken.mispredicts()) * u64::from(not_taken.mispredict_penalty);
        }
        if self.front_end.fetches_wrong_lines() {
            last.l1i_misses += at(self.wrong_path_slot);
            last.llc_misses += at(self.wrong_path_slot + 1);
            last.cycles += at(self.wrong_path_slot) * u64::from(predictor.wrong_path_miss_penalty);
        }
        for (variable, &slot) in self.plan.variable.iter().zip(&self.variable_slots) {
            costs[variable.op].cycles += at(slot);
        }
        for probe in &self.probes {
            costs[probe.op].add_data_misses(misses_at(tally, probe.slot));
        }
        for &(address, slot) in &self.lines {
            let (cost, misses) = (&mut costs[self.op_at(address)], misses_at(tally, slot));
            cost.add_fetch_misses(misses);
            if predictor.fetch_miss_redirects {
                cost.branch_misses += if address == self.pc { at(slot + Misses::SLOTS) } else { misses.first_level };
            }
        }
    }
}
