//! Rebuilds what ran from the stream of records, for the dependence graph.
//!
//! While tracing, each block's head adds a marker to the stream. The block's fetches come before its marker and its
//! data accesses after, and the next marker says where it went.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory};
use rustc_hash::FxHashMap;
use whyslow_critpath::{Access, Kind};
use whyslow_isa::{Control, x86};
use whyslow_machine::CYCLE_FRACTIONS;
use whyslow_machine::runtime::{Record, Served};
use whyslow_stacks::{ContextId, Stacks};

use super::block::{Block, BlockId, Blocks};
use super::decode::{Ending, decode};
use super::jit::{MARKER, Tracing};
use super::penalties::Penalties;
use super::probes::{self, Extent};
use super::stream::Caches;
use crate::functions::FunctionMap;
use crate::windows::{Code, Pass, Stage, Transfer, Windows};

/// The low bits of a record's site.
const KIND: u64 = 7;

/// An access that lies at a fixed distance from one that is recorded.
struct Derived {
    instruction: u16,
    kind: Kind,
    /// Among the records of the block.
    record: u16,
    distance: i64,
    /// The record is this access's own, and so is what the caches said.
    is_recorded: bool,
    /// The end of a wide access, which the graph needs only if it missed.
    is_tail: bool,
}

/// Some instructions of a block: all of them, unless a string instruction or a fault divides it.
struct Part {
    code: Code,
    accesses: Box<[Derived]>,
    /// If it ends with a gather or a scatter: which, and the records before those of its lanes.
    lanes: Option<(Kind, usize)>,
    /// Where each instruction ends.
    ends: Box<[u64]>,
    static_cycles: f64,
}

/// The block that is running.
#[derive(Clone, Copy)]
struct Open {
    id: BlockId,
    /// Known once the graph is to have the block.
    context: ContextId,
    stage: Stage,
    /// The first instruction that the graph has not had.
    next: u8,
    /// What the cheap predictor charges it, on average.
    penalty: f64,
}

/// What the tracer reads of the core.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub blocks: &'a Blocks,
    pub stacks: &'a Stacks,
    pub functions: &'a FunctionMap,
}

pub struct Tracer {
    pub windows: Box<Windows>,
    pub tracing: Tracing,
    penalties: Penalties,
    open: Option<Open>,
    /// The data records of the open block.
    data: Vec<(u64, Served)>,
    /// The fetches that missed, of the open block and of the next.
    fetches: Vec<(u64, Served)>,
    next_fetches: Vec<(u64, Served)>,
    /// By block.
    whole: Vec<Option<Box<Part>>>,
    parts: FxHashMap<(BlockId, Range<u8>), Part>,
    accesses: Vec<Access>,
    /// Records that only the caches need.
    backlog: Vec<Record>,
    factory: InstructionInfoFactory,
}

fn kind(writes: bool) -> Kind {
    if writes { Kind::Store } else { Kind::Load }
}

fn transfer(block: &Block, target: u64) -> Transfer {
    let control = match block.ending {
        Ending::Fall | Ending::Emulated => Control::None,
        Ending::Branch => Control::Branch,
        Ending::Jump => Control::Jump,
        Ending::Call => Control::Call,
        Ending::IndirectJump => Control::IndirectJump,
        Ending::IndirectCall => Control::IndirectCall,
        Ending::Return => Control::Return,
    };
    Transfer { pc: block.last_pc(), end: block.end(), control, target }
}

impl Part {
    fn new(
        id: BlockId,
        range: Range<usize>,
        windows: &mut Windows,
        factory: &mut InstructionInfoFactory,
        program: Program,
    ) -> Self {
        let (blocks, block) = (program.blocks, &program.blocks[id]);
        let at = |pc: u64| (pc < block.end()).then(|| decode(&block.bytes[(pc - block.pc) as usize..], pc));
        let insns: Vec<Instruction> = std::iter::successors(at(block.pc), |insn| at(insn.next_ip())).collect();
        let mut ops = Vec::new();
        insns[range.clone()].iter().for_each(|insn| x86::lower(insn, factory, &mut ops));

        let all = probes::accesses(&insns, factory, blocks.line, blocks.tell_stores);
        let recorded: Vec<_> = all.iter().filter(|access| access.is_probed && access.extent == Extent::One).collect();
        let (mut accesses, mut lanes) = (Vec::new(), None);
        for access in all.iter().filter(|access| range.contains(&access.insn)) {
            if access.extent == Extent::Lanes {
                lanes = Some((kind(access.writes), recorded.len()));
            }
            let is_anchor = |other: &&probes::Access| match access.is_probed {
                true => std::ptr::eq(*other, access),
                false => other.run == access.run,
            };
            let Some(record) = recorded.iter().position(is_anchor) else { continue };
            let kinds = [(access.reads || !access.writes, Kind::Load), (access.writes, Kind::Store)];
            accesses.extend(kinds.iter().filter(|kind| kind.0).enumerate().map(|(index, &(_, kind))| Derived {
                instruction: (access.insn - range.start) as u16,
                kind,
                record: record as u16,
                distance: access.offset.wrapping_sub(recorded[record].offset),
                is_recorded: access.is_probed && index == 0,
                is_tail: access.is_tail,
            }));
        }
        let cost: u32 = block.steps[range.clone()].iter().map(|step| step.cost).sum();
        Self {
            code: windows.prepare(block.function, insns[range.start].ip(), &ops, program.functions),
            accesses: accesses.into(),
            lanes,
            ends: insns[range].iter().map(Instruction::next_ip).collect(),
            static_cycles: f64::from(cost) / f64::from(CYCLE_FRACTIONS),
        }
    }
}

/// How a part of a block ends.
#[derive(Default)]
struct Finish<'a> {
    taken: bool,
    mispredicted: bool,
    /// Lines that its last instruction, a string instruction, has covered: whether each was written, and how.
    lines: &'a [(bool, u64, Served)],
    /// What `--detail fast` charges for those lines, or for mispredictions.
    fast_cycles: f64,
}

impl Tracer {
    pub fn new(windows: Box<Windows>) -> Self {
        Self {
            windows,
            tracing: Tracing::Off,
            penalties: Penalties::default(),
            open: None,
            data: Vec::new(),
            fetches: Vec::new(),
            next_fetches: Vec::new(),
            whole: Vec::new(),
            parts: FxHashMap::default(),
            accesses: Vec::new(),
            backlog: Vec::new(),
            factory: InstructionInfoFactory::new(),
        }
    }

    /// Starts afresh in a forked child.
    pub fn restart(&mut self) {
        self.windows.restart();
        // Freeing them would copy the pages that the child shares with its parent.
        std::mem::forget((
            std::mem::take(&mut self.whole),
            std::mem::take(&mut self.parts),
            std::mem::take(&mut self.penalties),
        ));
    }

    /// The stream must be empty.
    pub fn switch(&mut self, tracing: Tracing) {
        self.tracing = tracing;
        self.open.take_if(|_| tracing == Tracing::Off);
        self.next_fetches.clear();
    }

    /// Does what [`whyslow_machine::runtime::BatchModel::drain`] does, and follows the markers.
    ///
    /// # Safety
    /// As for that. No tally may have moved since a marker was recorded.
    pub unsafe fn drain(&mut self, records: &[Record], mut caches: Caches, program: Program) -> u64 {
        let (mut stalls, has_hits) = (0, self.tracing == Tracing::Accesses);
        self.penalties.batch += 1;
        for &record in records {
            if record.site & KIND == MARKER {
                let id = BlockId((record.address >> 32) as u32);
                self.close(program.blocks[id].pc, program);
                let tally = std::ptr::with_exposed_provenance_mut((record.site - MARKER) as usize);
                // SAFETY: the marker holds the tally that was current, which has not moved.
                self.open(id, || unsafe { program.stacks.tally_at(tally) }, program);
                if has_hits {
                    caches.start_block();
                }
            } else if !has_hits {
                self.backlog.push(record);
            } else if caches.hits(record) {
                if record.site & KIND != Record::FETCH {
                    self.data.push((record.address, Served::HIT));
                }
            } else if self.open.is_some_and(|open| open.stage < Stage::Warm) {
                self.backlog.push(record);
            } else {
                if !self.backlog.is_empty() {
                    // SAFETY: the caller vouches for the sites.
                    stalls += unsafe { caches.behind.drain(&self.backlog, &mut Vec::new()) };
                    self.backlog.clear();
                }
                // SAFETY: the caller vouches for this record's site.
                let served = unsafe { caches.behind.access(record) };
                stalls += u64::from(served.stall);
                if record.site & KIND != Record::FETCH {
                    self.data.push((record.address, served));
                } else if served != Served::HIT {
                    self.next_fetches.push((record.address, served));
                }
            }
        }
        // SAFETY: the backlog holds only records whose sites the caller vouches for.
        stalls += unsafe { caches.behind.drain(&self.backlog, &mut Vec::new()) };
        self.backlog.clear();
        stalls
    }

    /// A trigger has fired at the head of a block.
    pub fn reopen(&mut self, id: BlockId, program: Program) {
        // SAFETY: it is the current tally.
        self.open(id, || unsafe { program.stacks.tally_at(program.stacks.thread.tally) }, program);
    }

    #[inline]
    fn open<'a>(&mut self, id: BlockId, tally: impl FnOnce() -> (u32, ContextId, &'a [u64]), program: Program) {
        let block = &program.blocks[id];
        let stage = self.windows.advance(block.steps.len() as u64, program.stacks.is_counting());
        // Most traced blocks only train the predictor, and looking their tallies up would miss the host's cache.
        let (number, context, tally) = if stage >= Stage::Warm { tally() } else { (0, ContextId(0), &[][..]) };
        let is_charged = stage >= Stage::Warm && self.windows.is_sampling();
        let penalty =
            if is_charged { self.penalties.per_run((id, number), block, tally, &program.blocks.machine) } else { 0.0 };
        if self.open.replace(Open { id, context, stage, next: 0, penalty }).is_none() {
            self.fetches.clear();
            if !self.next_fetches.is_empty() {
                std::mem::swap(&mut self.fetches, &mut self.next_fetches);
            }
        }
        self.data.clear();
    }

    /// The open block has run to its end, and gone to `target`.
    #[inline]
    pub fn close(&mut self, target: u64, program: Program) {
        let Some(open) = self.open.take().filter(|open| open.stage > Stage::Skip) else { return };
        let block = &program.blocks[open.id];
        let transfer = transfer(block, target);
        let mispredicted = self.windows.mispredicts(transfer).unwrap_or(false);
        let finish = Finish { taken: transfer.is_taken(), mispredicted, lines: &[], fast_cycles: open.penalty };
        self.feed(open, block.steps.len() as u8, finish, program);
    }

    /// Only the first `retired` instructions of the open block have run.
    pub fn cut_short(&mut self, retired: u8, program: Program) {
        if let Some(open) = self.open.take() {
            self.feed(open, retired, Finish::default(), program);
        }
    }

    /// The string instruction `insn` of a block has covered these lines, and may go on to more.
    pub fn string(&mut self, id: BlockId, insn: u8, lines: &[(bool, u64, Served)], cycles: u64, program: Program) {
        let context = program.stacks.current_context();
        let unopened = Open { id, context, stage: Stage::Skip, next: insn + 1, penalty: 0.0 };
        let mut open = self.open.map_or(unopened, |open| Open { context, ..open });
        let (finish, work) = (Finish { lines, fast_cycles: cycles as f64, ..Finish::default() }, lines.len() as u64);
        open.stage = self.windows.advance(work, program.stacks.is_counting());
        self.feed(open, insn + 1, finish, program);
        self.open = Some(Open { next: insn + 1, ..open });
    }

    /// Gives the graph the open block's instructions before `end`, or more lines of the last if it has had them.
    #[inline]
    fn feed(&mut self, open: Open, end: u8, finish: Finish, program: Program) {
        let continues = open.next >= end;
        if open.stage < Stage::Warm || (continues && finish.lines.is_empty()) {
            return;
        }
        let (id, start) = (open.id, if continues { end - 1 } else { open.next });
        let mut new = || Part::new(id, start.into()..end.into(), &mut self.windows, &mut self.factory, program);
        let part: &Part = if start == 0 && usize::from(end) == program.blocks[id].steps.len() {
            if self.whole.len() <= id.0 as usize {
                self.whole.resize_with(id.0 as usize + 1, || None);
            }
            self.whole[id.0 as usize].get_or_insert_with(|| Box::new(new()))
        } else {
            self.parts.entry((id, start..end)).or_insert_with(new)
        };

        let (accesses, last) = (&mut self.accesses, part.ends.len() as u16 - 1);
        accesses.clear();
        for (address, served) in self.fetches.drain(..) {
            let instruction = (part.ends.partition_point(|&end| end <= address) as u16).min(last);
            accesses.push(Access { instruction, kind: Kind::Fetch, address, served });
        }
        for &Derived { instruction, kind, record, distance, is_recorded, is_tail } in &part.accesses {
            if let Some(&(address, served)) = self.data.get(usize::from(record)) {
                let served = if is_recorded { served } else { Served::HIT };
                if is_tail && served == Served::HIT {
                    continue;
                }
                accesses.push(Access { instruction, kind, address: address.wrapping_add_signed(distance), served });
            }
        }
        let at_end = |kind, address, served| Access { instruction: last, kind, address, served };
        if let Some((kind, first)) = part.lanes {
            accesses.extend(self.data.iter().skip(first).map(|&(address, served)| at_end(kind, address, served)));
        }
        accesses.extend(finish.lines.iter().map(|&(writes, address, served)| at_end(kind(writes), address, served)));

        let stalls: u64 = accesses.iter().map(|access| u64::from(access.served.stall)).sum();
        let fast_cycles = stalls as f64 + finish.fast_cycles + if continues { 0.0 } else { part.static_cycles };
        let Finish { taken, mispredicted, .. } = finish;
        let pass =
            Pass { context: open.context, accesses, taken, mispredicted, extra_cycles: 0, fast_cycles, continues };
        self.windows.execute(&part.code, pass);
    }
}
