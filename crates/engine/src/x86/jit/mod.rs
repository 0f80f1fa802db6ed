//! The cache of translated code: what is in it, how it is entered, and how stale parts are taken out.
//!
//! A block's translation starts at its *head*, which charges the budget. An *edge* leads from the end of one block to
//! the head of another: it counts, predicts, moves the shadow stack and records the target's lines. Edges are
//! translated when first taken, with their target right behind them, so the code follows the path that it runs. Each
//! target of an indirect transfer gets an edge of its own.

mod allocations;
mod body;
mod context;
mod dispatch;
mod edges;
mod emitter;
mod first_level;
mod look_ahead;
mod operands;
mod prediction;
mod probes;
mod routines;
mod strings;
mod traps;

use std::collections::BTreeMap;
use std::ops::Range;
use std::{io, mem};

use iced_x86::{InstructionInfoFactory, Register};
use rustc_hash::FxHashMap;
use whyslow_machine::CYCLE_FRACTIONS;
use whyslow_stacks::Thread;

pub use self::allocations::Pending;
pub use self::context::{ARITHMETIC_FLAGS, BATCH_RECORDS, BUDGET_SHIFT, CARRY_FLAG, DIRECTION_FLAG, MARKER, MAX_GRANT};
use self::context::{Context, DISPATCH_ENTRIES, Flags};
use self::dispatch::Dispatch;
pub use self::edges::{Arrival, Edge, EdgeId, NEAR_STACK_BYTES};
pub use self::first_level::{FirstLevel, Lines, Side};
use self::routines::{Enter, FAULTED, RETURNED, Routines};
use super::block::{BlockId, Blocks};
use super::decode::{Decoded, MAX_INSTRUCTIONS, MAX_LENGTH};
use super::flags::NeededFlags;
use super::probes::Access;
use crate::heap::Signature;
use crate::triggers::Mark;
use crate::x64::{Assembler, NearMemory, Placement, Section};

const SECTION_BYTES: u32 = 80 << 20;
const INSTRUCTIONS_PER_REDONE_BLOCK: u64 = 50_000;

/// A block that is about to be translated.
pub struct Fresh {
    pub code: Decoded,
    pub accesses: Vec<Access>,
    pub needs_flags: NeededFlags,
    pub mark: Option<Mark>,
    /// Present if it starts an allocator whose calls are logged.
    pub allocator: Option<Signature>,
}

/// What the stream holds besides the misses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracing {
    Off,
    /// A marker for each block.
    Blocks,
    /// Also the hits. The first level is then left to whoever drains the stream.
    Accesses,
}

/// Why translated code was left.
#[derive(Clone, Copy)]
pub enum Reason {
    /// The block has been charged, but has not started.
    OutOfBudget,
    /// The block's code has changed, or may have.
    Stale,
    Marked {
        mark: Mark,
        resume: u32,
    },
    /// This repeated string instruction has run.
    Repeated {
        insn: u8,
        resume: u32,
    },
    /// All but the last instruction have run.
    Emulated,
    Faulted {
        insn: u8,
    },
    /// A trap came between the guest's instructions, so its state is not known.
    Lost,
    Unlinked(EdgeId),
    /// The indirect transfer has not gone to `rip` before.
    NewTarget,
    /// The edge has been counted, but it cannot move the call stack itself or has no target.
    Transfer(EdgeId),
    /// A return to `rip` does not match the shadow stack.
    UnmatchedReturn,
    /// A return to `rip` matches a call that Rust made.
    Returned,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub reason: Reason,
    pub block: BlockId,
    flags: Flags,
}

/// A host instruction that does the work of one of the guest's, and so may fault.
#[derive(Clone, Copy)]
struct Site {
    code: u32,
    block: BlockId,
    insn: u8,
    flags: Flags,
    /// A register whose value is in [`Context::spill`].
    borrowed: Register,
}

#[derive(Default)]
struct Translation {
    head: u32,
    needs_flags: bool,
    checks_itself: bool,
    incoming: Vec<EdgeId>,
    /// Leaves as [`Reason::Stale`]; 0 until it is needed.
    stale: u32,
    /// While the head jumps there, the bytes that it had.
    suspended: Option<[u8; 5]>,
}

pub struct Jit {
    asm: Assembler,
    context: NearMemory,
    routines: Routines,
    pub first_level: FirstLevel,
    /// Where translations start in the hot and in the cold section.
    first_free: [u32; 2],
    /// The state components that the guest is told of.
    xcr0: u64,
    live_cycles: bool,
    logs_allocations: bool,
    factory: InstructionInfoFactory,
    /// By block.
    translations: Vec<Translation>,
    by_address: FxHashMap<u64, BlockId>,
    /// Those that are not suspended.
    active: BTreeMap<u64, BlockId>,
    edges: Vec<Edge>,
    dispatches: FxHashMap<BlockId, Dispatch>,
    dispatch_entries: usize,
    exits: Vec<Exit>,
    /// By host address.
    sites: Vec<Site>,
    /// Edges that were translated again, out of line.
    detours: u64,
}

impl Jit {
    /// With `live_cycles`, translated code keeps [`Jit::cycles`]. Fails if the host refuses memory.
    pub fn new(blocks: &Blocks, xcr0: u64, live_cycles: bool, logs_allocations: bool) -> io::Result<Self> {
        let mut asm = Assembler::new(SECTION_BYTES, Placement::High)?;
        let first_level = FirstLevel::new(&blocks.machine, blocks.tell_stores);
        let mut jit = Self {
            routines: Routines::emit(&mut asm, &first_level),
            first_level,
            first_free: [asm.cursor(Section::Hot), asm.cursor(Section::Cold)],
            asm,
            context: NearMemory::data(size_of::<Context>() as u32, Placement::High)?,
            xcr0,
            live_cycles,
            logs_allocations,
            factory: InstructionInfoFactory::new(),
            translations: Vec::new(),
            by_address: FxHashMap::default(),
            active: BTreeMap::new(),
            edges: Vec::new(),
            dispatches: FxHashMap::default(),
            dispatch_entries: 0,
            exits: Vec::new(),
            sites: Vec::new(),
            detours: 0,
        };
        let (code_origin, context) = (jit.asm.host_address(0), jit.context());
        context.clear_records();
        context.clear_calls();
        context.code_origin = code_origin;
        context.charges = std::array::from_fn(|length| (length as u64) << BUDGET_SHIFT | 1);
        first_level.empty(&mut context.lines);
        prediction::prepare(context, &blocks.machine);
        let code = [jit.first_free[0], jit.asm.range().end].map(|address| jit.asm.host_address(address));
        traps::catch(code, jit.asm.host_address(jit.routines.recover), &raw mut jit.context().fault)?;
        Ok(jit)
    }

    pub fn context(&mut self) -> &mut Context {
        // SAFETY: the mapping is as large as a context and started as zeros. Translated code needs `&mut self` to run.
        unsafe { &mut *(self.context.host_address(0) as *mut Context) }
    }

    pub fn cycles(&self) -> u64 {
        // SAFETY: as in `context`.
        let context = unsafe { &*(self.context.host_address(0) as *const Context) };
        context.cycles + context.cycle_fractions / u64::from(CYCLE_FRACTIONS)
    }

    /// The host address for shadow stack frames that translated code did not push.
    pub fn foreign_resume(&self) -> usize {
        self.asm.host_address(self.routines.foreign_resume)
    }

    pub fn find(&self, pc: u64) -> Option<BlockId> {
        self.by_address.get(&pc).copied()
    }

    pub fn head(&self, id: BlockId) -> u32 {
        self.translations[id.0 as usize].head
    }

    pub fn edge(&self, id: EdgeId) -> Edge {
        self.edges[id.0 as usize]
    }

    pub fn is_suspended(&self, id: BlockId) -> bool {
        self.translations[id.0 as usize].suspended.is_some()
    }

    pub fn checks_itself(&self, id: BlockId) -> bool {
        self.translations[id.0 as usize].checks_itself
    }

    /// While tracing, each block's head finds the budget negative, and so takes its cold path and adds a marker.
    /// For [`Tracing::Accesses`], each probe finds the clock later than any stamp, and so adds a record.
    pub fn trace(&mut self, tracing: Tracing) {
        self.context().floor = -(2 * MAX_GRANT as i64 * i64::from(tracing != Tracing::Off)) << BUDGET_SHIFT;
        self.context().records_all = tracing == Tracing::Accesses;
    }

    /// Runs from `code` for at most `grant` instructions, and returns how many of them are left.
    pub fn enter(&mut self, code: u32, grant: u64, thread: &mut Thread) -> (Exit, i64) {
        let (enter, code) = (self.asm.host_address(self.routines.enter), self.asm.host_address(code));
        let (first_level, context) = (self.first_level, self.context());
        first_level.wind(&mut context.lines);
        let clock = if context.records_all { u32::MAX } else { context.lines.clock };
        (context.top, context.limit, context.tally) = (thread.top, thread.limit, thread.tally);
        context.budget = (context.floor + ((grant as i64) << BUDGET_SHIFT)) | i64::from(clock);
        context.spread_flags();
        // SAFETY: `enter` is the routine of that type, and the tally is one of the function that `code` belongs to.
        // Our additions touch only the context, tallies and the shadow stack. The guest's own instructions can reach
        // the host's memory, but are told of no address in it.
        let index = unsafe { mem::transmute::<usize, Enter>(enter)(context, code) };
        (thread.top, thread.tally) = (context.top, context.tally);
        if !context.records_all {
            context.lines.clock = context.budget as u32;
        }
        let exit = match index {
            FAULTED => self.faulted(),
            RETURNED => Exit { reason: Reason::Returned, block: BlockId(0), flags: Flags::Saved },
            index => self.exits[index as usize],
        };
        let context = self.context();
        context.gather_flags(exit.flags);
        (exit, (context.budget - context.floor) >> BUDGET_SHIFT)
    }

    fn faulted(&mut self) -> Exit {
        let fault = self.context().fault;
        let code = (fault.code_address - self.asm.host_address(0)) as u32;
        let site = self.sites[self.sites.partition_point(|site| site.code <= code).saturating_sub(1)];
        let Site { block, insn, flags, borrowed, .. } = site;
        if site.code != code {
            return Exit { reason: Reason::Lost, block, flags };
        }
        if borrowed != Register::None {
            let context = self.context();
            context.gpr[borrowed.number()] = context.spill;
        }
        Exit { reason: Reason::Faulted { insn }, block, flags }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.asm.is_nearly_full() || self.dispatch_entries > DISPATCH_ENTRIES / 2
    }

    /// Whether translating afresh would straighten the code, at a small part of the cost of running `instructions`.
    pub fn is_worth_redoing(&self, instructions: u64) -> bool {
        self.detours > 0 && instructions > INSTRUCTIONS_PER_REDONE_BLOCK * self.by_address.len() as u64
    }

    /// Throws all translations away. The shadow stacks must then forget their resume addresses.
    pub fn flush(&mut self) {
        self.asm.rewind(Section::Hot, self.first_free[0]);
        self.asm.rewind(Section::Cold, self.first_free[1]);
        self.translations.clear();
        self.by_address.clear();
        self.active.clear();
        self.edges.clear();
        self.dispatches.clear();
        self.dispatch_entries = 0;
        self.exits.clear();
        self.sites.clear();
        self.detours = 0;
    }

    /// Gives the memory back to the host. Nothing can run after this.
    pub fn release(&mut self) {
        self.asm.release();
        self.context.release();
        (self.translations, self.by_address, self.active, self.edges) = Default::default();
        (self.dispatches, self.exits, self.sites) = Default::default();
    }

    /// Makes the blocks that overlap `range` leave as stale when they are next entered. Code generators take away and
    /// give back the right to execute all the time, so nothing is thrown away yet.
    pub fn suspend(&mut self, range: &Range<u64>, blocks: &Blocks) {
        let starts = range.start.saturating_sub((MAX_INSTRUCTIONS * MAX_LENGTH) as u64)..range.end;
        let overlapping: Vec<_> = self.active.extract_if(starts, |_, id| blocks[*id].end() > range.start).collect();
        for (_, id) in overlapping {
            let (head, stale) = (self.head(id), self.stale_exit(id));
            self.translations[id.0 as usize].suspended = Some(self.asm.divert(head, stale).1);
        }
    }

    /// Lets a block run again. False if it was not suspended.
    pub fn revive(&mut self, id: BlockId, pc: u64) -> bool {
        let translation = &mut self.translations[id.0 as usize];
        let Some(bytes) = translation.suspended.take() else { return false };
        self.asm.patch(translation.head, &bytes);
        self.active.insert(pc, id);
        true
    }

    /// Makes sure that a block's translation is never entered again.
    pub fn retire(&mut self, id: BlockId, pc: u64) {
        self.by_address.remove(&pc);
        self.active.remove(&pc);
        for edge in mem::take(&mut self.translations[id.0 as usize].incoming) {
            self.unlink(edge);
        }
    }
}
