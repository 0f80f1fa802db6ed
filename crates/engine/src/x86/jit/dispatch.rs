//! Leads an indirect transfer, whose target is in [`SPARE`], to the edge for that target.
//!
//! Each *case* compares with one target and otherwise goes on to the next. A site with few targets has one chain of
//! them, and one with many a hash table of chains.

use iced_x86::Code::*;

use super::context::{Flags, SCRATCH, SPARE, field};
use super::emitter::Emitter;
use super::{EdgeId, Jit, Reason};
use crate::x64::{Jump, resized};
use crate::x86::block::{BlockId, Blocks, Way};

const LONGEST_CHAIN: usize = 3;
/// Larger sites get longer chains.
const MAX_BUCKETS: usize = 1 << 18;
/// 2^32 over the golden ratio.
const MULTIPLIER: u32 = 0x9e37_79b9;
const FIVE_BYTE_NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];

struct Case {
    target: u64,
    code: u32,
    /// Taken for any other target.
    onwards: Jump,
    edge: EdgeId,
}

pub struct Dispatch {
    /// The jump that ends the block.
    jump: Jump,
    new_target: u32,
    flags: Flags,
    cases: Vec<Case>,
    /// The entries of the context's `dispatch` that are its table, if it has one.
    table: std::ops::Range<usize>,
}

pub fn hash(target: u64, bits: u32) -> u32 {
    (target as u32).wrapping_mul(MULTIPLIER) >> (32 - bits)
}

impl Emitter<'_> {
    pub fn open_dispatch(&mut self) {
        let exit = self.exit(Reason::NewTarget);
        let new_target = self.jit.cold_exit(exit, |asm| asm.op2(Mov_rm64_r64, field!(rip), SPARE));
        let (jump, flags) = (self.jit.asm.jump(Jmp_rel32_64, new_target), self.flags);
        self.jit.dispatches.insert(self.id, Dispatch { jump, new_target, flags, cases: Vec::new(), table: 0..0 });
    }
}

impl Jit {
    /// Adds a case to the indirect transfer that ends a block, and returns its edge.
    pub fn add_case(&mut self, id: BlockId, target: u64, blocks: &Blocks) -> EdgeId {
        let mut dispatch = self.dispatches.remove(&id).expect("the block ends with an indirect transfer");
        let count = dispatch.cases.len() + 1;
        if count > LONGEST_CHAIN && 2 * count > dispatch.table.len() && dispatch.table.len() < MAX_BUCKETS {
            self.build_table(&mut dispatch, (4 * count).next_power_of_two().min(MAX_BUCKETS));
        }
        if let [only] = &dispatch.cases[..] {
            self.start_predicting(only.edge);
        }

        let code = self.asm.here();
        let mut emitter = Emitter { jit: self, blocks, id, block: &blocks[id], flags: dispatch.flags };
        if let Ok(small) = i32::try_from(target) {
            emitter.op2(Cmp_rm64_imm32, SPARE, small);
        } else {
            emitter.jit.asm.constant(SCRATCH, target);
            emitter.op2(Cmp_r64_rm64, SPARE, SCRATCH);
        }
        let onwards = emitter.jit.asm.jump(Jne_rel32_64, dispatch.new_target);
        let case = Case { target, code, onwards, edge: emitter.open_edge(Jmp_rel32_64, Way::Taken, target) };
        match dispatch.cases.last() {
            None => self.lead(dispatch.jump, code),
            Some(last) if dispatch.table.is_empty() => self.asm.aim(last.onwards, code),
            Some(_) => self.insert(&dispatch, &case),
        }
        let edge = case.edge;
        dispatch.cases.push(case);
        self.dispatches.insert(id, dispatch);
        edge
    }

    fn lead(&mut self, jump: Jump, code: u32) {
        if jump.end() == code {
            self.asm.patch(jump.start(), &FIVE_BYTE_NOP);
        } else {
            self.asm.divert(jump.start(), code);
        }
    }

    fn build_table(&mut self, dispatch: &mut Dispatch, buckets: usize) {
        dispatch.table = self.dispatch_entries..self.dispatch_entries + buckets;
        self.dispatch_entries += buckets;
        let empty = self.asm.host_address(dispatch.new_target);
        self.context().dispatch[dispatch.table.clone()].fill(empty);
        dispatch.cases.iter().for_each(|case| self.insert(dispatch, case));

        self.lead(dispatch.jump, self.asm.here());
        self.asm.op3(Imul_r32_rm32_imm32, resized(SCRATCH, 4), resized(SPARE, 4), MULTIPLIER as i32);
        self.asm.op2(Shr_rm32_imm8, resized(SCRATCH, 4), 32 - buckets.ilog2() as i32);
        self.asm.op1(Jmp_rm64, field!(dispatch, SCRATCH, 8, 8 * dispatch.table.start));
    }

    fn insert(&mut self, dispatch: &Dispatch, case: &Case) {
        let bucket = dispatch.table.start + hash(case.target, dispatch.table.len().ilog2()) as usize;
        let (origin, code) = (self.asm.host_address(0), self.asm.host_address(case.code));
        let next = std::mem::replace(&mut self.context().dispatch[bucket], code);
        self.asm.aim(case.onwards, (next - origin) as u32);
    }
}
