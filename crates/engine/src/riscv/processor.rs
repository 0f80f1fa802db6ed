//! A RISC-V core as a session sees it.

mod attached;

use std::io;
use std::ops::Range;

use whyslow_guest::{Clock, Exception, Memory, ThreadId, World};
use whyslow_isa::riscv::Kind;
use whyslow_machine::Machine;
use whyslow_profile::{Profile, RunDetails};

pub use self::attached::Performed;
use super::core::Core;
use super::executor::Executor;
use super::interpreter::{Flow, Stopped};
use super::semantics::execute_in_world;
use super::trace::Tracer;
use crate::heap::Heap;
use crate::processor::{Books, Processor};
use crate::timeline::Sampler;
use crate::triggers::Triggers;
use crate::windows::Windows;
use crate::{assemble, diagnosis};

pub struct RiscV {
    /// Boxed because translated code holds its address.
    core: Box<Core>,
    executor: Executor,
    /// Absent at `--detail fast`.
    tracer: Option<Tracer>,
    /// The thread that `core.hart` and `core.carry` were last used for.
    last_thread: ThreadId,
    stopped: Option<Stopped>,
    paged: bool,
    warnings: Vec<String>,
}

impl RiscV {
    /// TLBs take part only if the program is `paged`. Fails if the host refuses memory.
    pub fn new(
        machine: &Machine,
        world: &dyn World,
        paged: bool,
        triggers: Triggers,
        windows: Option<Box<Windows>>,
        interpret: bool,
    ) -> io::Result<Self> {
        let mut core = Box::new(Core::new(machine, world.isa().xlen(), paged, triggers)?);
        core.live_cycles |= world.observes_cycles();
        core.watched_line = world.watched_line();
        core.pauses_at_marks = windows.is_some();
        let (executor, tracer) = (Executor::new(&mut core, interpret)?, windows.map(Tracer::new));
        Ok(Self {
            core,
            executor,
            tracer,
            last_thread: ThreadId::default(),
            stopped: None,
            paged,
            warnings: Vec::new(),
        })
    }
}

impl Processor for RiscV {
    fn books(&mut self) -> Books<'_> {
        let Core { stacks, functions, triggers, .. } = &mut *self.core;
        Books { stacks, functions, triggers }
    }

    fn as_riscv(&mut self) -> Option<&mut RiscV> {
        Some(self)
    }

    fn heap(&mut self) -> Option<&mut Heap> {
        Some(self.core.heap.as_mut()?.settle(&mut self.core.miss_log))
    }

    fn instructions(&self) -> u64 {
        self.core.instructions()
    }

    fn cycles(&self) -> u64 {
        self.core.cycles
    }

    fn idle(&mut self, cycles: u64) {
        self.core.cycles += cycles;
    }

    fn run(&mut self, world: &mut dyn World, thread: ThreadId, instructions: u64) -> bool {
        let core = &mut *self.core;
        if !core.scratchpads.are_placed {
            self.warnings.extend(core.place_scratchpads().err());
        }
        let hart = world.hart(thread);
        if std::mem::replace(&mut self.last_thread, thread) != thread || hart.pc != core.hart.pc {
            core.carry = Default::default();
        }
        core.hart.clone_from(hart);
        core.begin_quantum(instructions);
        core.begin_heap_turn(thread);
        let offloaded =
            if core.offload.is_serving(thread) { core.continue_offload(thread, world.memory()) } else { None };
        let flow = offloaded.unwrap_or_else(|| match (&mut self.tracer, instructions) {
            (None, 0) => core.step(world.memory()),
            (None, _) => self.executor.run(core, world.memory()),
            (Some(tracer), 0) => tracer.step(core, world.memory()),
            (Some(tracer), _) => tracer.run(core, &mut self.executor, world.memory()),
        });
        core.start_offload(thread);
        if let Some((tracer, transfer)) = self.tracer.as_mut().zip(core.offload.returned.take()) {
            tracer.follow_return(transfer);
        }
        self.stopped = if let Flow::Stopped(stopped) = flow { Some(stopped) } else { None };
        core.end_heap_turn(thread, self.stopped.is_some());
        world.hart(thread).clone_from(&core.hart);
        self.stopped.is_some()
    }

    fn complete(&mut self, world: &mut dyn World, thread: ThreadId, mut now: Clock) {
        match self.stopped.take().expect("an instruction has stopped") {
            Stopped::Undecodable(exception) => {
                let warning = self.unsupported(exception, self.core.hart.pc, world.memory());
                self.warnings.extend(warning);
                world.exception(thread, exception, now);
            }
            Stopped::At { block: id, op } => {
                let block = &self.core.blocks[id];
                let insn = block.insns[op];
                if !self.core.offload.has_stopped() {
                    now.instructions += op as u64;
                    now.cycles += if world.observes_cycles() { block.cycles_before(op) } else { 0 };
                }
                let retired = execute_in_world(&insn, thread, now, world);
                if !self.core.complete_offloaded(retired) {
                    self.core.count_stopped(id, op, retired);
                    self.tracer.iter_mut().for_each(|tracer| tracer.complete(&self.core, op + usize::from(retired)));
                }
                if retired {
                    self.core.hart.pc += u64::from(insn.len);
                }
                if insn.kind == Kind::FenceI {
                    self.revalidate(&(0..u64::MAX), world.memory());
                }
            }
        }
    }

    fn enter_child(&mut self) {
        self.core.stacks.clear_counts();
        self.core.offload.clear_counts();
        self.tracer.iter_mut().for_each(Tracer::restart);
    }

    fn revalidate(&mut self, range: &Range<u64>, memory: &Memory) {
        if self.core.blocks.revalidate(range, memory) {
            self.executor.flush(&mut self.core);
        }
    }

    fn forget(&mut self, range: &Range<u64>) {
        if self.core.blocks.forget(range) {
            self.executor.flush(&mut self.core);
        }
        if *range == (0..u64::MAX) {
            self.core.scratchpads.are_placed = false;
            self.core.offload.abandon_calls();
        }
        // Links are kept by site, and other code may come to lie at their targets.
        self.core.stacks.forget_links();
    }

    fn unsupported(&mut self, exception: Exception, pc: u64, _: &Memory) -> Option<String> {
        diagnosis::unsupported(exception, self.core.xlen, || diagnosis::place(pc, &mut self.core.functions))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    fn show_tallies(&mut self, sampler: &mut Sampler) {
        sampler.read(&self.core.blocks, &self.core.stacks);
    }

    fn profile(&mut self, sampler: &Sampler, mut details: RunDetails) -> Profile {
        let Core { blocks, stacks, functions, triggers, heap, miss_log, .. } = &mut *self.core;
        blocks.describe_packets(stacks, functions, &mut details);
        let windows = self.tracer.as_mut().map(|tracer| &mut *tracer.windows);
        let heap = heap.as_mut().map(|watch| watch.settle(miss_log));
        assemble::profile(blocks, Books { stacks, functions, triggers }, heap, self.paged, windows, sampler, details)
    }
}
