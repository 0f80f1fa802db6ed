//! An x86-64 core as a session sees it: enters translated code, and deals with each way that it leaves.

use std::io;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_guest::{Clock, Exception, Memory, ThreadId, World};
use whyslow_machine::keeper::Keeper;
use whyslow_machine::runtime::BatchModel;
use whyslow_machine::{Cpuid, Machine};
use whyslow_profile::{Profile, RunDetails};
use whyslow_stacks::Stacks;

use super::behind::{Batch, Behind, Events};
use super::block::{BlockId, Blocks};
use super::jit::{Exit, Jit, Pending, Reason};
use super::trace::Tracer;
use crate::assemble;
use crate::functions::FunctionMap;
use crate::heap::{Heap, RegionWatch};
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
    pub(super) handed_over: Batch,
    /// What the heap is to hear, by position in the stream.
    pub(super) heap_events: Events,
    /// Present if allocations are followed.
    pub(super) heap_region: Option<RegionWatch>,
    /// The calls of allocators that other threads are in.
    suspended_calls: FxHashMap<ThreadId, Pending>,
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

fn new_model(jit: &Jit, machine: &Machine) -> io::Result<BatchModel> {
    if jit.first_level.is_inline() { BatchModel::behind_first_level(machine) } else { BatchModel::new(machine) }
}

/// The elapsed time and the CPU time of this thread, each since some fixed point.
fn host_times() -> [Duration; 2] {
    [libc::CLOCK_MONOTONIC, libc::CLOCK_THREAD_CPUTIME_ID].map(|clock| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a whole `timespec`.
        unsafe { libc::clock_gettime(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    })
}

impl Core {
    /// The core belongs to the calling thread. Fails if the host refuses memory.
    pub fn new(machine: &Machine, triggers: Triggers, windows: Option<Box<Windows>>) -> io::Result<Self> {
        let cpuid = Cpuid::new(machine);
        let blocks = Blocks::new(machine);
        let jit = Jit::new(&blocks, cpuid.xcr0(), triggers.next_cycle().is_some(), triggers.follows_heap)?;
        let mut stacks = Stacks::with_budget(TALLY_BYTES);
        stacks.set_counting(triggers.counts_from_entry());
        stacks.set_foreign_resume(jit.foreign_resume());
        let withheld = cpuid.withheld().join(", ");
        let warning = format!(
            "this computer lacks {withheld}, which {} has, so the program was told to do without; its counts may \
             differ on a computer that has them",
            machine.name
        );
        let heap = triggers.follows_heap.then(|| Box::new(Heap::new()));
        Ok(Self {
            heap_region: heap.is_some().then(RegionWatch::default),
            caches: Keeper::new(Behind { model: new_model(&jit, machine)?, heap }),
            handed_over: Batch::default(),
            heap_events: Events::new(),
            suspended_calls: FxHashMap::default(),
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
        if self.heap_region.is_some() {
            self.collect_calls(grant);
        }
        self.instructions += (grant as i64 - left) as u64;
        exit
    }

    pub(super) fn empty_caches(&mut self) {
        self.drain();
        let first_level = self.jit.first_level;
        first_level.evict_all(&mut self.jit.context().lines);
        match new_model(&self.jit, &self.blocks.machine) {
            Ok(model) => self.caches.settle().model = model,
            Err(error) => self.warnings.push(format!("the outer caches stayed warm, for want of memory: {error}")),
        }
    }

    /// Has the world make the system call that ends a block, and times that as Callgrind does.
    fn time_system_call(&mut self, id: BlockId, call: impl FnOnce()) {
        let before = host_times();
        call();
        let ([elapsed, cpu], slots) = (host_times(), self.blocks[id].system_call_slots());
        let counts = [1, (elapsed - before[0]).as_nanos() as u64, cpu.saturating_sub(before[1]).as_nanos() as u64];
        self.stacks.counters()[slots].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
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
                self.fire(id, mark, memory);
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

    fn heap(&mut self) -> Option<&mut Heap> {
        self.heap_region.as_ref()?;
        self.drain();
        self.caches.settle().heap.as_deref_mut()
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
        self.jit.context().pending = self.suspended_calls.remove(&thread).unwrap_or_default();
        self.tell_heap_of_region();
        self.stopped = self.run_quantum(world.memory(), instructions);
        self.suspended_calls.extend(Some((thread, self.jit.context().pending)).filter(|(_, call)| call.frame != 0));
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
        let stopped = self.stopped.take().expect("an instruction has stopped");
        let exception = match stopped {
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
            let mut take = || world.exception(thread, exception, now);
            let is_timed = self.triggers.regions.rules().is_some_and(|rules| rules.times_system_calls);
            match (stopped, exception) {
                (Stopped::Emulated(id), Exception::EnvironmentCall) if is_timed => self.time_system_call(id, take),
                _ => take(),
            }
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
        let books = Books { stacks: &mut self.stacks, functions: &mut self.functions, triggers: &mut self.triggers };
        let heap = self.caches.settle().heap.as_deref_mut();
        assemble::profile(&self.blocks, books, heap, true, windows, sampler, details)
    }
}
