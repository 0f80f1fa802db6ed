//! Reports the blocks that the interpreter runs to the dependence graph.

use rustc_hash::FxHashMap;
use whyslow_critpath::{Access, Kind};
use whyslow_guest::Memory;
use whyslow_isa::{Control, Op};
use whyslow_machine::runtime::Served;
use whyslow_stacks::ContextId;

use super::block::{BlockId, MAX_INSTRUCTIONS};
use super::core::Core;
use super::executor::Executor;
use super::interpreter::{Flow, Probed, Stopped};
use crate::windows::{Code, Pass, Stage, Transfer, Windows};

/// Translated code looks at its budget only now and then, so it hands over this many instructions early.
const HANDOVER: u64 = 1024;

/// What the interpreter notes of one run of a block.
pub struct Notes {
    /// By operation. It means nothing for one that does not access memory.
    pub addresses: [u64; MAX_INSTRUCTIONS],
    /// The operations and the fetches that missed.
    pub misses: Vec<(usize, Served)>,
    pub fetches: Vec<(u64, Served)>,
    pub extra_cycles: u32,
}

impl Default for Notes {
    fn default() -> Self {
        Self { addresses: [0; MAX_INSTRUCTIONS], misses: Vec::new(), fetches: Vec::new(), extra_cycles: 0 }
    }
}

impl Notes {
    pub fn clear(&mut self) {
        self.misses.clear();
        self.fetches.clear();
        self.extra_cycles = 0;
    }
}

/// The first instructions of a block: all of them, unless one stopped.
struct Part {
    code: Code,
    /// Without their addresses and outcomes.
    accesses: Box<[Access]>,
}

/// A block that has started.
#[derive(Clone, Copy)]
struct Open {
    id: BlockId,
    context: ContextId,
    /// The core's cycles before it.
    cycles: u64,
}

pub struct Tracer {
    pub windows: Box<Windows>,
    /// By block.
    whole: Vec<Option<Part>>,
    parts: FxHashMap<(BlockId, usize), Part>,
    accesses: Vec<Access>,
    /// It waits for the world to complete one of its instructions.
    stopped: Option<Open>,
}

impl Part {
    fn new(core: &Core, id: BlockId, length: usize, windows: &mut Windows) -> Self {
        let block = &core.blocks[id];
        let ops: Vec<Op> = (0..length).map(|op| block.op(op)).collect();
        let mut accesses = Vec::new();
        for (memory, instruction) in ops.iter().zip(0..).filter_map(|(op, index)| Some((op.memory?, index))) {
            let kinds = [(memory.reads, Kind::Load), (memory.writes, Kind::Store)].into_iter().filter(|kind| kind.0);
            accesses.extend(kinds.map(|(_, kind)| Access { instruction, kind, address: 0, served: Served::HIT }));
        }
        Self { code: windows.prepare(block.function, block.pc, &ops, &core.functions), accesses: accesses.into() }
    }
}

impl Tracer {
    pub fn new(windows: Box<Windows>) -> Self {
        Self { windows, whole: Vec::new(), parts: FxHashMap::default(), accesses: Vec::new(), stopped: None }
    }

    /// Starts afresh in a forked child.
    pub fn restart(&mut self) {
        self.windows.restart();
        self.whole.clear();
        self.parts.clear();
    }

    /// Runs a quantum: translated between the windows, and interpreted in them.
    pub fn run(&mut self, core: &mut Core, executor: &mut Executor, memory: &mut Memory) -> Flow {
        loop {
            let is_counting = core.stacks.is_counting();
            let untraced = self.windows.untraced(is_counting).saturating_sub(HANDOVER);
            if untraced > 0 && executor.translates() {
                let before = core.instructions();
                let flow = core.limited(untraced, |core| executor.run(core, memory));
                // As in `step`, a block that stops counts in full.
                let stopped = match flow {
                    Flow::Stopped(Stopped::At { block, .. }) => core.blocks[block].insns.len() as u64,
                    _ => 0,
                };
                self.windows.skip(core.instructions() - before + stopped, is_counting);
                match flow {
                    Flow::Next => {}
                    Flow::QuantumOver if core.budget > 0 => continue,
                    _ => return flow,
                }
            }
            let flow = self.step(core, memory);
            if flow != Flow::Next {
                return flow;
            }
        }
    }

    /// Does what [`Core::step`] does, and follows it.
    pub fn step(&mut self, core: &mut Core, memory: &mut Memory) -> Flow {
        let id = match core.block_here(memory) {
            Ok(id) => id,
            Err(exception) => return Flow::Stopped(Stopped::Undecodable(exception)),
        };
        core.fire_mark(id, memory);
        if core.blocks[id].accelerator.is_some() {
            return core.run_block::<false>(id, 0, Probed::Nothing, memory);
        }
        let length = core.blocks[id].insns.len();
        let stage = self.windows.advance(length as u64, core.stacks.is_counting());
        let open = Open { id, context: core.stacks.current_context(), cycles: core.cycles };
        let flow = match stage {
            Stage::Skip | Stage::Train => core.run_block::<false>(id, 0, Probed::Nothing, memory),
            Stage::Warm | Stage::Measure => core.run_block::<true>(id, 0, Probed::Nothing, memory),
        };
        if let Flow::Stopped(_) = flow {
            self.stopped = Some(open).filter(|_| stage >= Stage::Warm);
        } else if stage > Stage::Skip {
            let block = &core.blocks[id];
            let transfer =
                Transfer { pc: block.last_pc(), end: block.end, control: block.control, target: core.hart.pc };
            let by_schedule = core.predictor.mispredicted && block.control != Control::None;
            let mispredicted = self.windows.mispredicts(transfer).unwrap_or(by_schedule);
            if stage >= Stage::Warm {
                self.feed(core, open, length, transfer.is_taken(), mispredicted);
            }
        }
        flow
    }

    /// An accelerator has returned. No block ran, but the return stack must follow.
    pub fn follow_return(&mut self, transfer: Transfer) {
        if self.windows.untraced(true) == 0 {
            self.windows.mispredicts(transfer);
        }
    }

    /// The block that stopped has been counted, with its first `retired` instructions.
    pub fn complete(&mut self, core: &Core, retired: usize) {
        if let Some(open) = self.stopped.take().filter(|_| retired > 0) {
            self.feed(core, open, retired, false, false);
        }
    }

    #[inline]
    fn feed(
        &mut self,
        core: &Core,
        Open { id, context, cycles }: Open,
        length: usize,
        taken: bool,
        mispredicted: bool,
    ) {
        let (block, notes, index) = (&core.blocks[id], &core.notes, id.0 as usize);
        let new = || Part::new(core, id, length, &mut self.windows);
        let part: &Part = if length == block.insns.len() {
            if self.whole.len() <= index {
                self.whole.resize_with(index + 1, || None);
            }
            self.whole[index].get_or_insert_with(new)
        } else {
            self.parts.entry((id, length)).or_insert_with(new)
        };

        let accesses = &mut self.accesses;
        accesses.clear();
        accesses.extend(notes.fetches.iter().map(|&(address, served)| Access {
            instruction: block.op_at(address).min(length - 1) as u16,
            kind: Kind::Fetch,
            address,
            served,
        }));
        let mut misses = notes.misses.iter().peekable();
        accesses.extend(part.accesses.iter().map(|&access| {
            let op = usize::from(access.instruction);
            let served = misses.next_if(|miss| miss.0 == op).map_or(Served::HIT, |miss| miss.1);
            Access { address: notes.addresses[op], served, ..access }
        }));
        let (extra_cycles, fast_cycles) = (notes.extra_cycles, (core.cycles - cycles) as f64);
        let pass = Pass { context, accesses, taken, mispredicted, extra_cycles, fast_cycles, continues: false };
        self.windows.execute(&part.code, pass);
    }
}
