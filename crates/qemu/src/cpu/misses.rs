//! The accesses that reach the model of the caches and TLBs.

use whyslow_machine::runtime::{Misses, Record};
use whyslow_qemu_stream::Record as Access;
use whyslow_trace::fold::Step;

use super::Cpu;
use crate::blocks::{Blocks, Version};
use crate::metrics::BRANCH_MISSES;

impl Cpu {
    #[inline(always)]
    fn serve(&mut self, address: u64, kind: u64) -> Misses {
        let mut misses = Misses::default();
        // A 64-bit x86 always translates, even where that changes nothing.
        if self.variety % 2 == 1 && !self.is_x86 {
            self.memory.serve_untranslated(address, kind, &mut misses);
        } else {
            self.memory.serve(address, kind, &mut misses);
        }
        misses
    }

    #[inline(always)]
    pub(super) fn charge<const N: usize>(&mut self, instruction: u16, cycles: u64, events: [(u8, u64); N]) {
        if cycles > 0 {
            self.steps.push(Step::Stall { instruction, cycles: cycles as u32 * self.fractions });
        }
        for (metric, amount) in events.into_iter().filter(|&(_, amount)| amount > 0) {
            self.steps.push(Step::Event { instruction, metric, amount: amount as u32 });
        }
    }

    #[inline(never)]
    pub(super) fn load_or_store(&mut self, access: Access, instruction: u16, blocks: &Blocks) {
        let (address, kind) = (access.address(), if access.has(Access::STORE) { Record::STORE } else { Record::LOAD });
        if self.predictor.description.data_miss_replays && !self.memory.holds_data(address) {
            self.predictor.replay();
        }
        let misses = self.serve(address, kind);
        if misses == Misses::default() {
            return;
        }
        // QEMU may report the accesses that deliver an interrupt as those of some earlier block.
        let Some(block) = blocks.versions.get(self.version as usize) else { return };
        let columns = self.columns;
        let events = [(columns.l1d, misses.first_level), (columns.llc, misses.last_level), (columns.dtlb, misses.tlb)];
        self.charge(instruction.min(block.last), misses.cycles, events);
    }

    /// Fetches each line of the block that has just been entered.
    #[inline(never)]
    pub(super) fn fetch(&mut self, blocks: &Blocks) {
        let block = &blocks.versions[self.version as usize];
        let (start, shift) = (block.physical, self.filter.line_shift);
        for line in start >> shift..=(start + u64::from(block.last_byte)) >> shift {
            let address = start.max(line << shift);
            if self.filter.passes_fetch(address, 0, self.variety) {
                continue;
            }
            let misses = self.serve(address, Record::FETCH);
            if misses == Misses::default() {
                continue;
            }
            // A miss that follows a misprediction finds the pipeline empty already.
            let is_announced = address == start && self.predictor.mispredicted;
            let redirects = self.predictor.description.fetch_miss_redirects && !is_announced;
            let events = [
                (self.columns.l1i, misses.first_level),
                (self.columns.llc, misses.last_level),
                (BRANCH_MISSES, misses.first_level * u64::from(redirects)),
            ];
            let instruction = match line - (start >> shift) {
                0 => 0,
                1 => block.second_line,
                _ => blocks.instruction_at(self.version, address - start),
            };
            self.charge(instruction, misses.cycles, events);
        }
    }

    /// The right path goes on during such a refill, so it has a penalty of its own.
    #[inline(never)]
    pub(super) fn fetch_wrong_line(&mut self, address: u64, block: &Version) {
        let misses = self.serve(block.physical.wrapping_add(address.wrapping_sub(block.pc())), Record::FETCH);
        let cycles = misses.first_level * u64::from(self.predictor.description.wrong_path_miss_penalty);
        self.charge(
            block.last,
            cycles,
            [(self.columns.l1i, misses.first_level), (self.columns.llc, misses.last_level)],
        );
        self.serve(block.physical + u64::from(block.last_byte), Record::FETCH);
    }
}
