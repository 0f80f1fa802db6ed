//! What is kept of each block that has run: its code, its static cost and the tally slots that count it.

use std::hash::BuildHasher;
use std::ops::{Index, Range};

use iced_x86::{Instruction, InstructionInfoFactory, Register};
use rustc_hash::{FxBuildHasher, FxHashMap};
use whyslow_isa::{Op, x86};
use whyslow_machine::runtime::Misses;
use whyslow_machine::{Machine, WritePolicy};
use whyslow_stacks::{DIRECT_LINK_SLOTS, FunctionId, Stacks, Target};

use super::decode::{Decoded, Ending, decode};
use super::probes::{self, Access, Extent};

const SYSTEM_CALL_SLOTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId(pub u32);

/// How control gets from one block to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// A taken branch, a jump or a call.
    Taken,
    /// Also the way out of a block that ends without a transfer.
    NotTaken,
    /// To the instruction after a call, once the callee is back. Nothing counts it.
    Returned,
}

/// The slots of one way out of a block to one target.
#[derive(Clone, Copy)]
pub struct Route {
    pub way: Way,
    pub target: Target,
    /// Counts its runs.
    pub runs: u32,
    /// If so, the next slot counts the runs that were mispredicted.
    pub is_predicted: bool,
    /// Whether a branch goes the way that it went the first time.
    pub agrees: bool,
}

impl Route {
    /// Exists only if the route calls, or leaves the function.
    pub fn link(&self) -> u32 {
        self.mispredicted() + u32::from(self.is_predicted)
    }

    pub fn mispredicted(&self) -> u32 {
        self.runs + 1
    }
}

/// What one instruction adds each time that it runs.
#[derive(Clone, Copy)]
pub struct Step {
    pub len: u8,
    pub loads: u8,
    pub stores: u8,
    /// The accesses that are among both.
    pub modifies: u8,
    /// In fractions of a cycle.
    pub cost: u32,
}

/// An access that the caches see.
#[derive(Clone, Copy)]
pub struct Probe {
    pub insn: u8,
    pub reads: bool,
    pub writes: bool,
    pub extent: Extent,
    pub base: Register,
    /// Where its [`Misses`] are. Unless its extent is one, the number of accesses follows, and then of elements.
    pub slot: u32,
}

impl Probe {
    pub fn amount(&self) -> u32 {
        self.slot + Misses::SLOTS
    }

    pub fn elements(&self) -> u32 {
        self.amount() + 1
    }
}

/// Straight-line code within one function.
pub struct Block {
    pub pc: u64,
    pub function: FunctionId,
    pub bytes: Box<[u8]>,
    pub steps: Box<[Step]>,
    /// That of the last step, which the tracer wants without a second miss of the host's cache.
    last_len: u8,
    pub ending: Ending,
    /// For the probed accesses, in their order.
    pub probes: Box<[Probe]>,
    /// The [`Misses`] of each line that it lies in.
    first_line_slot: u32,
    /// After a return or an emulated instruction, counts the foreseen runs. The next slot has the others.
    pub leave_slot: u32,
    pub routes: Vec<Route>,
    /// Runs that a fault cut short: how many instructions retired, and the slot that counts such runs.
    pub cut_short: Vec<(u8, u32)>,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.pc + self.bytes.len() as u64
    }

    pub fn address_of(&self, insn: usize) -> u64 {
        self.pc + self.steps[..insn].iter().map(|step| u64::from(step.len)).sum::<u64>()
    }

    pub fn last_pc(&self) -> u64 {
        self.end() - u64::from(self.last_len)
    }

    /// Where the branch that ends it goes.
    pub fn direct_target(&self) -> u64 {
        self.instruction(self.steps.len() - 1).near_branch_target()
    }

    pub fn instruction(&self, insn: usize) -> Instruction {
        let pc = self.address_of(insn);
        decode(&self.bytes[(pc - self.pc) as usize..], pc)
    }

    /// Whether it has left for more than one place. Until then, real cores do not predict it by history either.
    pub fn has_choice(&self) -> bool {
        self.routes.len() > 1
    }

    pub fn has_leave_slots(&self) -> bool {
        matches!(self.ending, Ending::Return | Ending::Emulated)
    }

    /// After an emulated instruction: the system calls that it made, and their elapsed and CPU time, if they are timed.
    pub fn system_call_slots(&self) -> Range<usize> {
        let first = self.leave_slot as usize + 2;
        first..first + SYSTEM_CALL_SLOTS as usize
    }

    /// The block's first address in each line of `line` bytes, and where the [`Misses`] of its fetch are.
    pub fn lines(&self, line: u64) -> impl Iterator<Item = (u64, u32)> + use<> {
        let (pc, slots) = (self.pc, (self.first_line_slot..).step_by(Misses::SLOTS as usize));
        (pc / line..=(self.end() - 1) / line).map(move |number| pc.max(number * line)).zip(slots)
    }
}

/// The block that each slot of each function's tallies belongs to.
#[derive(Default)]
pub struct Owners(FxHashMap<FunctionId, Vec<BlockId>>);

impl Owners {
    pub fn of(&self, function: FunctionId) -> &[BlockId] {
        self.0.get(&function).map_or(&[], Vec::as_slice)
    }

    fn reserve(&mut self, owner: BlockId, function: FunctionId, count: u32, stacks: &mut Stacks) -> u32 {
        let first = stacks.reserve(function, count);
        self.0.entry(function).or_default().resize((first + count) as usize, owner);
        first
    }
}

/// Every block so far. One whose code has changed keeps its counts, and comes back if the code does.
pub struct Blocks {
    pub machine: Machine,
    /// The bytes in a cache line.
    pub line: u64,
    /// Whether a store does more to the caches than a load.
    pub tell_stores: bool,
    blocks: Vec<Block>,
    by_content: FxHashMap<u64, BlockId>,
    pub by_function: FxHashMap<FunctionId, Vec<BlockId>>,
    /// Where each route of an indirect transfer is among its block's, by the target's address and function.
    indirect_routes: FxHashMap<(BlockId, u64, FunctionId), u32>,
    pub owners: Owners,
    /// The way that each branch went the first time.
    biases: FxHashMap<u64, Way>,
    factory: InstructionInfoFactory,
    ops: Vec<Op>,
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id.0 as usize]
    }
}

impl Blocks {
    pub fn new(machine: &Machine) -> Self {
        let mut caches = machine.l1d.iter().chain(&machine.outer);
        Self {
            machine: machine.clone(),
            line: machine.l1d.or(machine.l1i).map_or(64, |cache| cache.line.into()),
            tell_stores: caches.any(|cache| cache.write == WritePolicy::Through || cache.writeback_penalty > 0),
            blocks: Vec::new(),
            by_content: FxHashMap::default(),
            by_function: FxHashMap::default(),
            indirect_routes: FxHashMap::default(),
            owners: Owners::default(),
            biases: FxHashMap::default(),
            factory: InstructionInfoFactory::new(),
            ops: Vec::new(),
        }
    }

    /// The block of this code, and its accesses. Tallies may move.
    pub fn intern(&mut self, code: &Decoded, function: FunctionId, stacks: &mut Stacks) -> (BlockId, Vec<Access>) {
        let accesses = probes::accesses(&code.insns, &mut self.factory, self.line, self.tell_stores);
        let key = FxBuildHasher.hash_one((code.pc(), function, &code.bytes));
        let is_same = |block: &Block| (block.pc, block.function, &*block.bytes) == (code.pc(), function, &code.bytes);
        if let Some(&id) = self.by_content.get(&key).filter(|&&id| is_same(&self[id])) {
            return (id, accesses);
        }
        let (id, block) = (BlockId(self.blocks.len() as u32), self.plan(code, &accesses, function, stacks));
        self.blocks.push(block);
        self.by_content.insert(key, id);
        self.by_function.entry(function).or_default().push(id);
        (id, accesses)
    }

    fn plan(&mut self, code: &Decoded, accesses: &[Access], function: FunctionId, stacks: &mut Stacks) -> Block {
        let ending = Ending::of(code.last());
        let mut steps = self.steps(code, ending);
        for access in accesses.iter().filter(|access| access.extent == Extent::One && !access.is_tail) {
            steps[access.insn].loads += u8::from(access.reads);
            steps[access.insn].stores += u8::from(access.writes);
            steps[access.insn].modifies += u8::from(access.reads && access.writes);
        }
        let mut block = Block {
            pc: code.pc(),
            function,
            bytes: code.bytes.as_slice().into(),
            last_len: steps[steps.len() - 1].len,
            steps,
            ending,
            probes: Box::default(),
            first_line_slot: 0,
            leave_slot: 0,
            routes: Vec::new(),
            cut_short: Vec::new(),
        };
        let id = BlockId(self.blocks.len() as u32);
        let mut reserve = |slots| self.owners.reserve(id, function, slots, stacks);
        block.leave_slot = reserve(2 * u32::from(block.has_leave_slots()));
        reserve(SYSTEM_CALL_SLOTS * u32::from(ending == Ending::Emulated));
        block.first_line_slot = reserve(block.lines(self.line).count() as u32 * Misses::SLOTS);
        let probe = |&Access { insn, address, reads, writes, extent, .. }: &Access| {
            let slot = reserve(Misses::SLOTS + 2 * u32::from(extent != Extent::One));
            Probe { insn: insn as u8, reads, writes, extent, base: address.base.full_register(), slot }
        };
        block.probes = accesses.iter().filter(|access| access.is_probed).map(probe).collect();
        block
    }

    fn steps(&mut self, code: &Decoded, ending: Ending) -> Box<[Step]> {
        self.ops.clear();
        code.insns.iter().for_each(|insn| x86::lower(insn, &mut self.factory, &mut self.ops));
        let loops = matches!(ending, Ending::Branch | Ending::Jump) && code.last().near_branch_target() == code.pc();
        let mut steps = Vec::<Step>::with_capacity(code.insns.len());
        for (op, cost) in self.ops.iter().zip(self.machine.steady_cost(&self.ops, loops)) {
            match steps.last_mut() {
                Some(step) if !op.starts_instruction() => step.cost += cost,
                _ => steps.push(Step { len: op.len, loads: 0, stores: 0, modifies: 0, cost }),
            }
        }
        steps.into()
    }

    /// A route out of a block, which is added when it is first taken. Tallies may move.
    pub fn route(&mut self, id: BlockId, way: Way, target: Target, stacks: &mut Stacks) -> Route {
        let block = &mut self.blocks[id.0 as usize];
        let key = |way, target: Target| (way, target.pc, target.function);
        let known = if block.ending.is_indirect() {
            let index = self.indirect_routes.entry((id, target.pc, target.function));
            block.routes.get(*index.or_insert(block.routes.len() as u32) as usize)
        } else {
            block.routes.iter().find(|route| key(route.way, route.target) == key(way, target))
        };
        if let Some(&route) = known {
            return route;
        }
        let (is_predicted, agrees) = match block.ending {
            Ending::Branch => (true, *self.biases.entry(block.last_pc()).or_insert(way) == way),
            ending => (ending.is_indirect(), true),
        };
        let links = block.ending.is_call() || target.function != block.function;
        let slots = 1 + u32::from(is_predicted) + u32::from(links) * DIRECT_LINK_SLOTS;
        let runs = self.owners.reserve(id, block.function, slots, stacks);
        let route = Route { way, target, runs, is_predicted, agrees };
        block.routes.reserve_exact(usize::from(block.routes.len() < 2));
        block.routes.push(route);
        route
    }

    /// The slot that counts runs of a block in which only `retired` instructions retired. Tallies may move.
    pub fn cut_short_slot(&mut self, id: BlockId, retired: u8, stacks: &mut Stacks) -> u32 {
        let block = &mut self.blocks[id.0 as usize];
        if let Some(&(_, slot)) = block.cut_short.iter().find(|cut| cut.0 == retired) {
            return slot;
        }
        let slot = self.owners.reserve(id, block.function, 1, stacks);
        block.cut_short.push((retired, slot));
        slot
    }
}
