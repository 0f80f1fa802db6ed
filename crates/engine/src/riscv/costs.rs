//! Multiplies a block's counters by its plan, giving the cost of each instruction.

use whyslow_isa::Control;
use whyslow_isa::riscv::Insn;
use whyslow_machine::Predictor;
use whyslow_machine::runtime::Misses;

use super::block::{Block, Blocks};

/// What one instruction cost in one calling context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs {
    pub cycles: u64,
    pub instructions: u64,
    pub loads: u64,
    pub stores: u64,
    /// Conditional branches.
    pub branches: u64,
    /// Wrong directions, wrong targets, and the instruction misses that the core treats as one.
    pub branch_misses: u64,
    pub l1i_misses: u64,
    pub l1d_misses: u64,
    pub llc_misses: u64,
    pub dtlb_misses: u64,
}

impl Blocks {
    /// Visits the instructions of `code` that cost anything in one tally of its function. An address comes up once for
    /// each block that holds it.
    pub fn for_each_cost<'a>(
        &self,
        code: impl Iterator<Item = &'a Block>,
        tally: &[u64],
        mut visit: impl FnMut(u64, &Insn, &Costs),
    ) {
        let mut costs = Vec::new();
        for block in code.filter(|block| block.may_have_run(tally)) {
            block.costs(tally, &self.machine().predictor, &mut costs);
            let mut address = block.pc;
            for (insn, cost) in block.insns.iter().zip(&costs) {
                if cost.instructions > 0 || *cost != Costs::default() {
                    visit(address, insn, cost);
                }
                address += u64::from(insn.len);
            }
        }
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
        let misses = |slot: u32| [at(slot), at(slot + 1), at(slot + 2), at(slot + 3)];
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
            let [first_level, last_level, tlb, cycles] = misses(probe.slot);
            let cost = &mut costs[probe.op];
            cost.l1d_misses += first_level;
            cost.llc_misses += last_level;
            cost.dtlb_misses += tlb;
            cost.cycles += cycles;
        }
        for &(address, slot) in &self.lines {
            let [first_level, last_level, _, cycles] = misses(slot);
            let cost = &mut costs[self.op_at(address)];
            cost.l1i_misses += first_level;
            if predictor.fetch_miss_redirects {
                cost.branch_misses += if address == self.pc { at(slot + Misses::SLOTS) } else { first_level };
            }
            cost.llc_misses += last_level;
            cost.cycles += cycles;
        }
    }
}
