//! An x86-64 core as a session sees it: enters translated code, and deals with each way that it leaves.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashSet;
use whyslow_guest::{Clock, Exception, Memory, ThreadId, World};
use whyslow_machine::keeper::Keeper;
use whyslow_machine::runtime::{BatchModel, Record};
use whyslow_machine::{Cpuid, Machine};
use whyslow_profile::{Profile, RunDetails};
use whyslow_stacks::Stacks;

use super::block::{BlockId, Blocks};
use super::jit::{Exit, Jit, Reason};
use super::stream::Behind;
use super::trace::Tracer;
use crate::assemble;
use crate::functions::FunctionMap;
use crate::processor::{Books, Processor};
use crate::timeline::Sampler;
use crate::triggers::Triggers;
use crate::windows::Windows;

/// Idle tallies are packed, so this holds about 100,000 contexts.
const TALLY_BYTES: usize = 72 << 20;

/// Where the guest goes on.
#[derive(Clone, Copy)]
pub enum Next {
    /// With whatever is at `rip`.
    Lookup,
    /// With a block whose lines have been fetched.
    Head(BlockId),
    /// In the middle of translated code.
    Resume(u32),
    Stop(Stopped),
}

/// Why the instruction at `rip` needs the guest's world.
#[derive(Clone, Copy)]
pub enum Stopped {
    Exception(Exception),
    /// It ends this block, which has been counted.
    Emulated(BlockId),
}

pub struct Core {
    pub(super) jit: Jit,
    pub(super) blocks: Blocks,
    pub(super) caches: Keeper<Behind>,
    /// Records on their way from the stream to `caches`.
    pub(super) handed_over: Vec<Record>,
    pub(super) stacks: Stacks,
    pub(super) functions: FunctionMap,
    pub(super) triggers: Triggers,
    pub(super) cpuid: Cpuid,
    /// The features that the guest's instructions need, as far as they have been looked at.
    pub(super) features_seen: FxHashSet<iced_x86::CpuidFeature>,
    pub(super) warnings: Vec<String>,
    /// Absent at `--detail fast`.
    pub(super) tracer: Option<Tracer>,
    pub(super) instructions: u64,
    /// The instructions that the tracer knows of.
    pub(super) reported: u64,
    /// When all translations were last thrown away.
    pub(super) flushed_at: u64,
    stopped: Option<Stopped>,
}

impl Core {
    /// The core belongs to the calling thread. Fails if the host refuses memory.
    pub fn new(machine: &Machine, triggers: Triggers, windows: Option<Box<Windows>>) -> io::Result<Self> {
        let cpuid = Cpuid::new(machine);
        let blocks = Blocks::new(machine);
        let jit = Jit::new(&blocks, cpuid.xcr0(), triggers.next_cycle().is_some())?;
        let mut stacks = Stacks::with_budget(TALLY_BYTES);
        stacks.set_counting(triggers.counts_from_entry());
        stacks.set_foreign_resume(jit.foreign_resume());
        let withheld = cpuid.withheld().join(", ");
        let warning = format!(
            "this computer lacks {withheld}, which {} has, so the program was told to do without; its counts may \
             differ on a computer that has them",
            machine.name
        );
        let new_model = if jit.first_level.is_inline() { BatchModel::behind_first_level } else { BatchModel::new };
        Ok(Self {
            caches: Keeper::new(Behind(new_model(machine)?)),
            handed_over: Vec::new(),
            jit,
            blocks,
            stacks,
            functions: FunctionMap::new(),
            triggers,
            cpuid,
            features_seen: FxHashSet::default(),
            warnings: if withheld.is_empty() { Vec::new() } else { vec![warning] },
            tracer: windows.map(Tracer::new),
            instructions: 0,
            reported: 0,
            flushed_at: 0,
            stopped: None,
        })
    }

    /// Runs at least one block, and then those that fit in `instructions`.
    fn run_quantum(&mut self, memory: &Memory, instructions: u64) -> Option<Stopped> {
        let (start, mut next) = (self.instructions, Next::Lookup);
        loop {
            let left = instructions.saturating_sub(self.instructions - start);
            let exit = match next {
                Next::Lookup => {
                    next = self.look_up(memory);
                    continue;
                }
                Next::Head(id) => {
                    let length = self.blocks[id].steps.len() as u64;
                    if length > left && self.instructions > start {
                        return None;
                    }
                    self.enter(self.jit.head(id), left.max(length))
                }
                Next::Resume(code) => self.enter(code, left),
                Next::Stop(stopped) => return Some(stopped),
            };
            next = self.follow(exit, memory);
        }
    }

    fn enter(&mut self, code: u32, grant: u64) -> Exit {
        if self.stacks.is_worth_packing() {
            self.drain();
            self.stacks.pack();
        }
        self.drain_if_due();
        let grant = grant.min(self.steer_tracing());
        let (exit, left) = self.jit.enter(code, grant, &mut self.stacks.thread);
        self.instructions += (grant as i64 - left) as u64;
        exit
    }

    fn follow(&mut self, exit: Exit, memory: &Memory) -> Next {
        let id = exit.block;
        match exit.reason {
            Reason::OutOfBudget => {
                self.instructions -= self.blocks[id].steps.len() as u64;
                self.jit.context().rip = self.blocks[id].pc;
                Next::Head(id)
            }
            Reason::Marked { mark, resume } => {
                self.report_untraced();
                self.with_tracer(|_, _| {});
                self.triggers.fire(mark, &mut self.stacks);
                self.steer_tracing();
                self.with_tracer(|tracer, program| tracer.reopen(id, program));
                Next::Resume(resume)
            }
            Reason::Repeated { insn, resume } => {
                self.record_string(id, insn);
                Next::Resume(resume)
            }
            Reason::Emulated => {
                self.stacks.counters()[self.blocks[id].leave_slot as usize] += 1;
                self.jit.context().rip = self.blocks[id].last_pc();
                Next::Stop(Stopped::Emulated(id))
            }
            Reason::Faulted { insn } => Next::Stop(Stopped::Exception(self.cut_short(id, insn))),
            Reason::Lost => {
                self.jit.context().rip = self.blocks[id].pc;
                Next::Stop(Stopped::Exception(Exception::Unsupported))
            }
            Reason::Stale => self.check_stale(id, memory),
            Reason::Unlinked(edge) => self.link(edge, memory),
            Reason::NewTarget => self.link_new_target(id, memory),
            Reason::Transfer(edge) => self.transfer(edge, memory),
            Reason::UnmatchedReturn => self.unmatched_return(id),
            Reason::Returned => Next::Lookup,
        }
    }

    /// Counts a block whose instruction `insn` has faulted, and returns the fault as the guest would have had it.
    fn cut_short(&mut self, id: BlockId, insn: u8) -> Exception {
        self.drain();
        self.with_tracer(|tracer, program| tracer.cut_short(insn, program));
        let slot = self.blocks.cut_short_slot(id, insn, &mut self.stacks);
        self.stacks.counters()[slot as usize] += 1;
        let (block, context) = (&self.blocks[id], self.jit.context());
        self.instructions -= block.steps.len() as u64 - u64::from(insn);
        context.rip = block.address_of(insn.into());
        context.fault.exception(context.rip)
    }
}

impl Processor for Core {
    fn books(&mut self) -> Books<'_> {
        Books { stacks: &mut self.stacks, functions: &mut self.functions, triggers: &mut self.triggers }
    }

    fn instructions(&self) -> u64 {
        self.instructions
    }

    fn cycles(&self) -> u64 {
        self.jit.cycles()
    }

    fn idle(&mut self, cycles: u64) {
        self.jit.context().cycles += cycles;
    }

    fn run(&mut self, world: &mut dyn World, thread: ThreadId, instructions: u64) -> bool {
        self.jit.context().load(world.registers(thread));
        self.stopped = self.run_quantum(world.memory(), instructions);
        self.jit.context().store(world.registers(thread));
        // A system call may fork.
        if self.stopped.is_some() {
            self.drain()
        } else {
            self.hand_over()
        }
        let rip = self.jit.context().rip;
        self.with_tracer(|tracer, program| tracer.close(rip, program));
        self.report_untraced();
        self.stopped.is_some()
    }

    fn complete(&mut self, world: &mut dyn World, thread: ThreadId, now: Clock) {
        let exception = match self.stopped.take().expect("an instruction has stopped") {
            Stopped::Exception(exception) => Some(exception),
            Stopped::Emulated(id) => {
                let block = &self.blocks[id];
                let insn = block.instruction(block.steps.len() - 1);
                self.emulate(&insn, world, thread, now)
            }
        };
        if let Some(exception) = exception {
            let warning = self.unsupported(exception, world.position(thread).0, world.memory());
            self.warnings.extend(warning);
            world.exception(thread, exception, now);
        }
    }

    fn enter_child(&mut self) {
        self.stacks.clear_counts();
        self.tracer.iter_mut().for_each(Tracer::restart);
    }

    fn revalidate(&mut self, range: &Range<u64>, _: &Memory) {
        self.forget(range);
    }

    fn forget(&mut self, range: &Range<u64>) {
        self.jit.suspend(range, &self.blocks);
    }

    fn unsupported(&mut self, exception: Exception, pc: u64, memory: &Memory) -> Option<String> {
        self.diagnose(exception, pc, memory)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    fn retire(&mut self) {
        self.drain();
        self.jit.release();
        self.stacks.pack();
    }

    fn show_tallies(&mut self, sampler: &mut Sampler) {
        let row = self.caches.row();
        self.drain();
        self.caches.resume(row);
        sampler.read(&self.blocks, &self.stacks);
    }

    fn profile(&mut self, sampler: &Sampler, details: RunDetails) -> Profile {
        let windows = self.tracer.as_mut().map(|tracer| &mut *tracer.windows);
        assemble::profile(&self.blocks, &mut self.stacks, &self.functions, true, windows, sampler, details)
    }
}
