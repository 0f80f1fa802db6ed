//! Straight-line blocks, and the table that finds them by their address and their hazards.

mod packets;
mod planning;
mod schedules;

use std::hash::BuildHasher;
use std::ops::{Index, Range};

use rustc_hash::{FxBuildHasher, FxHashMap};
use whyslow_guest::{Exception, Memory};
use whyslow_isa::riscv::{self, Insn, Kind};
use whyslow_isa::{Control, Op, Xlen};
use whyslow_machine::runtime::FrontEnd;
use whyslow_machine::{Carry, Edge, Machine, Plan};
use whyslow_stacks::{FunctionId, Stacks};

pub use self::schedules::Schedules;
use super::code_pages::CodePages;
use super::offload::Replaced;
use crate::functions::FunctionMap;
use crate::heap::Signature;
use crate::triggers::{Mark, Triggers};

pub const MAX_INSTRUCTIONS: usize = 64;
/// Versions of one address, each planned from different hazards, before the rest share the default one.
const MAX_VERSIONS: usize = 6;

/// What planning needs to know about the program, and where it gets slots. Getting them may move tallies.
pub struct Surroundings<'a> {
    pub memory: &'a Memory,
    pub functions: &'a mut FunctionMap,
    pub triggers: &'a Triggers,
    pub stacks: &'a mut Stacks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId(pub u32);

/// A look at the data side of the memory model, made just before operation `op` accesses memory.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub op: usize,
    pub write: bool,
    /// Where its `Misses` are.
    pub slot: u32,
}

/// The counters of one way out of a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExitSlots {
    /// Counts its runs. The next slot counts those that were mispredicted.
    pub runs: u32,
    pub target_misses: u32,
}

impl ExitSlots {
    pub fn mispredicts(self) -> u32 {
        self.runs + 1
    }

    pub fn runs(self, tally: &[u64]) -> u64 {
        tally[self.runs as usize]
    }
}

/// Straight-line code within one function, planned from one entry state.
pub struct Block {
    pub pc: u64,
    /// The address after the last instruction.
    pub end: u64,
    pub function: FunctionId,
    pub function_range: Range<u64>,
    pub insns: Vec<Insn>,
    /// What `insns` become on a machine with fused instructions. Empty on any other.
    pub fused_ops: Vec<Op>,
    /// What the last instruction does. Without a transfer, the block leaves by `not_taken`.
    pub control: Control,
    pub entry: Carry,
    pub plan: Plan,
    /// The sum of `plan.cycles`.
    pub cycles: u32,
    /// In order of `op`, at most one each. Empty if the machine models nothing on the data side.
    pub probes: Vec<Probe>,
    /// An address in each fetched line, and where its `Misses` are. All are probed on entry. The first has
    /// `EntryMisses`.
    pub lines: Vec<(u64, u32)>,
    pub front_end: FrontEnd,
    /// Where the `WrongPathMisses` are, if a wrong path has a line.
    pub wrong_path_slot: u32,
    /// Per entry of `plan.variable`: the extra cycles so far.
    pub variable_slots: Vec<u32>,
    pub not_taken: ExitSlots,
    /// Exists only with a transfer.
    pub taken: ExitSlots,
    /// The link of a direct or indirect transfer. A return or a trap has none.
    pub link_slot: u32,
    /// Exists only if `end` is in another function.
    pub fall_link_slot: u32,
    /// A trigger or an instruction that always stops is here, so the block is always interpreted.
    pub needs_rust: bool,
    pub mark: Option<Mark>,
    /// It starts a function that this accelerator replaces, so it is never run as a block.
    pub accelerator: Option<usize>,
    /// A function that is timed starts here, which also needs the interpreter.
    pub is_timed: bool,
    /// Present if it starts an allocator whose calls are followed.
    pub allocator: Option<Signature>,
    /// Runs that a fault or a device cut short: how many instructions retired, and the slot that counts such runs.
    pub cut_short: Vec<(usize, u32)>,
}

impl Block {
    /// Operation `op` as the machine runs it.
    pub fn op(&self, op: usize) -> Op {
        self.fused_ops.get(op).copied().unwrap_or_else(|| self.insns[op].op())
    }

    /// The address of operation `op`.
    pub fn address_of(&self, op: usize) -> u64 {
        self.pc + self.insns[..op].iter().map(|insn| u64::from(insn.len)).sum::<u64>()
    }

    /// The operation whose bytes include `address`, or the number of operations if none does.
    pub fn op_at(&self, address: u64) -> usize {
        let mut end = self.pc;
        let before = |insn: &&Insn| {
            end += u64::from(insn.len);
            end <= address
        };
        self.insns.iter().take_while(before).count()
    }

    /// Whether the block has a `not_taken` exit.
    pub fn can_fall(&self) -> bool {
        matches!(self.control, Control::None | Control::Branch)
    }

    /// Whether the block has a `taken` exit.
    pub fn can_jump(&self) -> bool {
        self.control != Control::None
    }

    /// The planned cycles of the operations before `op`.
    pub fn cycles_before(&self, op: usize) -> u64 {
        self.plan.cycles[..op].iter().copied().map(u64::from).sum()
    }

    pub fn last(&self) -> &Insn {
        &self.insns[self.insns.len() - 1]
    }

    /// How many operations come before the transfer, if there is one.
    pub fn straight_ops(&self) -> usize {
        self.insns.len() - usize::from(self.control != Control::None)
    }

    pub fn is_in(&self, memory: &Memory) -> bool {
        let mut pc = self.pc;
        self.insns.iter().all(|insn| {
            let now = fetch(pc, memory);
            pc += u64::from(insn.len);
            now == Ok(insn.bits)
        })
    }

    pub fn last_pc(&self) -> u64 {
        self.end - u64::from(self.last().len)
    }

    /// Where the branch or direct jump that ends the block goes.
    pub fn direct_target(&self, xlen: Xlen) -> Option<u64> {
        direct_target(self.last(), self.end, xlen)
    }

    /// The cost and the counters of one way out.
    pub fn exit(&self, taken: bool) -> (&Edge, ExitSlots) {
        if taken { (&self.plan.taken, self.taken) } else { (&self.plan.not_taken, self.not_taken) }
    }
}

/// Every block planned so far. One whose code has changed is no longer found, but keeps its counts.
pub struct Blocks {
    pub machine: Machine,
    xlen: Xlen,
    /// Present for the sides of the memory model that want probes.
    data_line_shift: Option<u32>,
    fetch_line_shift: Option<u32>,
    /// Any access of an attached core may have to pause, and any may go to a scratchpad.
    pub probes_every_access: bool,
    replaced: Replaced,
    schedules: Schedules,
    blocks: Vec<Block>,
    versions: FxHashMap<u64, Vec<BlockId>>,
    /// The hazards that edges may bring to each address.
    admitted: FxHashMap<u64, Vec<Carry>>,
    pages: CodePages,
    /// By a hash of what a block was planned from. Code that comes back gets its old block, and takes no more memory.
    by_content: FxHashMap<u64, BlockId>,
    pub by_function: FxHashMap<FunctionId, Vec<BlockId>>,
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id.0 as usize]
    }
}

impl Blocks {
    pub fn new(machine: Machine, xlen: Xlen, data_line_shift: Option<u32>, fetch_line_shift: Option<u32>) -> Self {
        Self {
            machine,
            xlen,
            data_line_shift,
            fetch_line_shift,
            probes_every_access: false,
            replaced: Replaced::default(),
            schedules: Schedules::default(),
            blocks: Vec::new(),
            versions: FxHashMap::default(),
            admitted: FxHashMap::default(),
            pages: CodePages::default(),
            by_content: FxHashMap::default(),
            by_function: FxHashMap::default(),
        }
    }

    /// The block at `pc` for these hazards, if [`Blocks::get`] would not have to plan one.
    pub fn find(&self, pc: u64, carry: &Carry) -> Option<BlockId> {
        self.versions.get(&pc)?.iter().copied().find(|&id| self[id].entry == *carry)
    }

    /// The block at `pc`, planned on first use.
    pub fn get(&mut self, pc: u64, carry: &Carry, around: &mut Surroundings) -> Result<BlockId, Exception> {
        if let Some(id) = self.find(pc, carry) {
            return Ok(id);
        }
        let code = self.decode(pc, around)?;
        let bits: Vec<u32> = code.insns.iter().map(|insn| insn.bits).collect();
        let key = FxBuildHasher.hash_one((pc, carry, code.function, bits));
        let is_same = |block: &Block| {
            (block.pc, &block.entry, block.function, &block.insns, block.mark.is_some())
                == (pc, carry, code.function, &code.insns, code.mark.is_some())
        };
        let id = match self.by_content.get(&key) {
            Some(&id) if is_same(&self[id]) => id,
            _ => {
                let mut block = self.plan(pc, carry.clone(), code, around);
                block.accelerator = self.replaced.at(pc, block.function, around.functions, &self.machine);
                block.needs_rust |= block.accelerator.is_some();
                self.add(block, key)
            }
        };
        self.versions.entry(pc).or_default().push(id);
        self.pages.add(id, pc..self[id].end);
        Ok(id)
    }

    fn add(&mut self, mut block: Block, content: u64) -> BlockId {
        if let Some(target) = block.direct_target(self.xlen) {
            self.admit(target, &mut block.plan.taken);
        }
        if block.can_fall() {
            self.admit(block.end, &mut block.plan.not_taken);
        }
        let id = BlockId(self.blocks.len() as u32);
        self.by_content.insert(content, id);
        self.by_function.entry(block.function).or_default().push(id);
        self.blocks.push(block);
        id
    }

    /// Lets an edge bring its hazards to `target`, or has it wait them out if there are too many versions already.
    fn admit(&mut self, target: u64, edge: &mut Edge) {
        if edge.carry == Carry::default() {
            return;
        }
        let admitted = self.admitted.entry(target).or_default();
        if admitted.contains(&edge.carry) {
            return;
        }
        if admitted.len() < MAX_VERSIONS {
            admitted.push(edge.carry.clone());
        } else {
            edge.cycles += std::mem::take(&mut edge.carry).drain();
        }
    }

    /// The slot that counts runs of a block in which only `retired` instructions retired.
    pub fn cut_short_slot(&mut self, id: BlockId, retired: usize, stacks: &mut Stacks) -> u32 {
        let block = &mut self.blocks[id.0 as usize];
        if let Some(&(_, slot)) = block.cut_short.iter().find(|cut| cut.0 == retired) {
            return slot;
        }
        let slot = stacks.reserve(block.function, 1);
        block.cut_short.push((retired, slot));
        slot
    }

    /// Stops finding the blocks in `range` that `memory` no longer holds, or all without it. Returns whether there were any.
    fn retire(&mut self, range: &Range<u64>, memory: Option<&Memory>) -> bool {
        let mut any = false;
        self.pages.retain(range, memory, |id| {
            let block = &self.blocks[id.0 as usize];
            let overlaps = block.pc < range.end && range.start < block.end;
            let gone = overlaps && memory.is_none_or(|memory| !block.is_in(memory));
            if gone && let Some(versions) = self.versions.get_mut(&block.pc) {
                any |= versions.contains(&id);
                versions.retain(|&version| version != id);
            }
            !gone
        });
        any
    }

    /// Drops the blocks in `range`. Returns whether there were any.
    pub fn forget(&mut self, range: &Range<u64>) -> bool {
        self.admitted.retain(|target, _| !range.contains(target));
        self.retire(range, None)
    }

    /// Drops the blocks in `range` that memory no longer holds. Returns whether there were any.
    pub fn revalidate(&mut self, range: &Range<u64>, memory: &Memory) -> bool {
        self.retire(range, Some(memory))
    }
}

/// The target of a branch or direct jump that ends at `end`.
fn direct_target(insn: &Insn, end: u64, xlen: Xlen) -> Option<u64> {
    let pc = end - u64::from(insn.len);
    matches!(insn.kind, Kind::Branch(_) | Kind::Jal).then(|| xlen.address(pc.wrapping_add(insn.imm as u64)))
}

fn fetch(pc: u64, memory: &Memory) -> Result<u32, Exception> {
    let half = |address| memory.fetch(address).ok_or(Exception::FetchFault { address });
    let low = half(pc)?;
    let high = if riscv::length(low) == 2 { 0 } else { half(pc + 2)? };
    Ok(u32::from(high) << 16 | u32::from(low))
}

pub(super) fn decode_at(pc: u64, xlen: Xlen, memory: &Memory) -> Result<Insn, Exception> {
    let bits = fetch(pc, memory)?;
    riscv::decode(bits, xlen).ok_or(Exception::IllegalInstruction { bits })
}
