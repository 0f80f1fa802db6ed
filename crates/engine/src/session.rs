//! The loop around the core: asks the world what to run, and follows what happens to threads, code and processes.

pub mod attached;
mod ending;
mod firmware;
mod lent;

use std::ffi::OsString;
use std::ops::Range;
use std::time::Instant;

use rustc_hash::FxHashMap;
use whyslow_guest::{Clock, Event, ExitStatus, Step, ThreadId, World};
use whyslow_profile::{Exit, RunDetails};
use whyslow_stacks::Stacks;

use self::lent::Lent;
use crate::parts::Parts;
use crate::processor::{Books, Processor};
use crate::riscv::Offloaded;
use crate::timeline::{Sampler, Spot};
use crate::windows::unknown_function;
use crate::{Error, Options, Outcome, diagnosis};

const EVERYWHERE: Range<u64> = 0..u64::MAX;
/// Within this many cycles of a `cycle:` trigger, blocks run one by one.
const NEAR_TRIGGER_CYCLES: u64 = 1 << 16;
/// Further away, no stretch of code is taken to cost more cycles an instruction than this.
const WORST_CYCLES_PER_INSTRUCTION: u64 = 512;
const PROGRESS_INSTRUCTIONS: u64 = 1 << 24;
/// Saving a profile this large needs the memory of the tallies. For a smaller one, freeing them is not worth the time.
const MANY_NODES: usize = 1 << 19;
/// A guest can provoke any number of different warnings.
const MAX_WARNINGS: usize = 100;

/// Where a thread was when it last left the core, which is where a handler interrupts it.
#[derive(Clone, Copy)]
struct Position {
    pc: u64,
    sp: u64,
}

pub struct Session {
    options: Options,
    world: Lent,
    processor: Box<dyn Processor>,
    threads: FxHashMap<ThreadId, Position>,
    last_thread: ThreadId,
    details: RunDetails,
    /// The program that runs now, and its arguments.
    command: Vec<OsString>,
    sampler: Sampler,
    parts: Parts,
    is_forked_child: bool,
    unsupported: Option<String>,
    started: Instant,
}

impl Session {
    pub fn new(options: Options, world: Box<dyn World>) -> Result<Self, Error> {
        let mut processor = options.processor(&*world)?;
        processor.books().functions.prefetches = !options.analysis.totals_only;
        Self::around(options, world, processor)
    }

    fn around(options: Options, world: Box<dyn World>, processor: Box<dyn Processor>) -> Result<Self, Error> {
        let (started, details) = (Instant::now(), options.details());
        let command = [options.program.path.clone().into()].into_iter().chain(options.args.clone()).collect();
        let mut session = Self {
            command,
            options,
            processor,
            world: Lent::new(world),
            threads: FxHashMap::default(),
            last_thread: ThreadId::default(),
            details,
            sampler: Sampler::new(),
            parts: Parts::new().map_err(Error::Parts)?,
            is_forked_child: false,
            unsupported: None,
            started,
        };
        session.follow_events();
        session.number_tasks();
        let Books { functions, triggers, .. } = session.processor.books();
        functions.totals_only = session.options.analysis.totals_only;
        triggers.check(functions, session.world.isa())?;
        session.processor.as_riscv().map_or(Ok(()), |it| it.core().check_hardware()).map_err(Error::Hardware)?;
        session.start_stopwatch();
        Ok(session)
    }

    /// Runs the guest to its end. In a forked child this ends the host process instead of returning.
    pub fn run(mut self, progress: &mut dyn FnMut(u64)) -> Outcome {
        let mut next_progress = PROGRESS_INSTRUCTIONS;
        let status = loop {
            if self.has_reached_its_end() {
                break ExitStatus::Code(0);
            }
            let now = self.clock();
            let step = self.world.schedule(now);
            self.follow_events();
            match step {
                Step::Run { thread, instructions } => self.run_quantum(thread, instructions),
                Step::Exit(status) => break status,
            }
            if self.processor.instructions() >= next_progress && !self.is_forked_child {
                progress(self.processor.instructions());
                next_progress = self.processor.instructions() + PROGRESS_INSTRUCTIONS;
            }
        };
        self.details.exit = Some(match status {
            ExitStatus::Code(code) => Exit::Code(code),
            ExitStatus::Signal(signal) => Exit::Signal(signal),
        });
        self.finish_samples();
        self.processor.retire();
        let profile = self.profile(true);
        if profile.nodes().len() > MANY_NODES {
            *self.processor.books().stacks = Stacks::new();
        }
        if self.is_forked_child {
            self.parts.save(&profile);
            status.end_process();
        }
        let profile = self.parts.merge_into(profile);
        let unknown_function =
            unknown_function(&self.options.analysis.ideal, self.processor.books().functions, &profile);
        // The process is about to end, and freeing every block, tally and line table would only delay that.
        std::mem::forget(self.processor);
        Outcome { profile, status, unsupported: self.unsupported, unknown_function }
    }

    fn clock(&self) -> Clock {
        let cycles = if self.world.observes_cycles() { self.processor.cycles() } else { 0 };
        Clock { instructions: self.processor.instructions(), cycles }
    }

    fn run_quantum(&mut self, thread: ThreadId, mut instructions: u64) {
        self.last_thread = thread;
        let cycles = self.processor.cycles();
        let Books { stacks, triggers, .. } = self.processor.books();
        stacks.select_thread(thread.0);
        triggers.regions.select(thread, stacks);
        stacks.reach(cycles);
        triggers.reach_cycle(cycles, stacks);
        if triggers.is_over() {
            return;
        }
        if let Some(to_trigger) = triggers.next_cycle().map(|cycle| cycle.saturating_sub(cycles)) {
            let is_near = to_trigger <= NEAR_TRIGGER_CYCLES;
            instructions = if is_near { 0 } else { instructions.min(to_trigger / WORST_CYCLES_PER_INSTRUCTION) };
        }
        // The timeline leaves out the instructions that accelerators stand for.
        let before = self.offloaded();
        let start = self.processor.instructions() - before.instructions;
        let stopped = self.processor.run(&mut *self.world, thread, instructions.min(self.sampler.allowance(thread)));
        self.observe(thread);
        // A call to an accelerator ends with its quantum.
        let cycles = self.processor.cycles();
        self.processor.books().stacks.reach(cycles);
        let after = self.offloaded();
        let end = self.processor.instructions() - after.instructions;
        if after.cycles > before.cycles {
            let spot = Spot { context: self.processor.books().stacks.current_context(), pc: self.threads[&thread].pc };
            self.sampler.charge(thread, end, spot, after.cycles - before.cycles);
        }
        if !self.processor.books().stacks.is_counting() {
            self.sampler.skip(thread, end);
        } else if self.sampler.ran(thread, start..end) {
            self.sample(thread);
            if self.sampler.is_due_for_reading() {
                self.processor.show_tallies(&mut self.sampler);
            }
        }
        if stopped && !self.processor.books().triggers.is_over() {
            let now = self.clock();
            self.processor.complete(&mut *self.world, thread, now);
            self.follow_events();
            for renamed in self.processor.books().functions.refresh_perf_map() {
                self.processor.forget(&renamed);
            }
        }
    }

    fn offloaded(&mut self) -> Offloaded {
        self.processor.as_riscv().map_or_else(Offloaded::default, |it| it.core().offload.total)
    }

    fn sample(&mut self, thread: ThreadId) {
        let is_offloading = self.processor.as_riscv().is_some_and(|it| it.core().is_at_accelerator(thread));
        let stacks = self.processor.books().stacks;
        stacks.select_thread(thread.0);
        let spot = Spot { context: stacks.current_context(), pc: self.threads[&thread].pc };
        // What the core ran on its way to an accelerator is not the accelerator's.
        let caller = stacks.context(spot.context).0.filter(|_| is_offloading);
        let spot = caller.map_or(spot, |caller| Spot { context: caller.context, pc: caller.pc });
        self.sampler.sample(thread, self.world.thread_name(thread), spot);
    }

    fn finish_samples(&mut self) {
        self.thread_ids(|_| true).into_iter().for_each(|thread| self.sample(thread));
        self.processor.show_tallies(&mut self.sampler);
    }

    fn follow_events(&mut self) {
        for warning in self.processor.take_warnings() {
            self.warn(warning);
        }
        for event in self.world.take_events() {
            self.follow(event);
        }
    }

    fn follow(&mut self, event: Event) {
        match event {
            Event::ImageMapped { path, range, file_offset } => {
                self.processor.forget(&range);
                let Books { functions, triggers, .. } = self.processor.books();
                let mapped = functions.map_image(&path, range.clone(), file_offset);
                triggers.resolve(functions);
                let module = functions.module_at(range.start).filter(|_| triggers.follows_heap).cloned();
                module.zip(self.processor.heap()).into_iter().for_each(|(it, heap)| heap.statics.add_module(&it));
                if let Err(warning) = mapped {
                    self.warn(warning);
                }
            }
            Event::CodeChanged(range) => self.processor.revalidate(&range, self.world.memory()),
            Event::Unmapped(range) => self.unmap(range),
            Event::ThreadStarted(thread) => {
                let Position { pc, sp } = self.observe(thread);
                let Books { stacks, functions, triggers } = self.processor.books();
                stacks.start_thread(thread.0, functions.target(pc), sp);
                triggers.regions.start_thread(thread);
                if let Some((heap, stack)) = self.processor.heap().zip(self.world.memory().stack_below(sp)) {
                    heap.statics.add_stack(thread, stack);
                }
                self.details.threads += 1;
            }
            Event::ThreadExited(thread) => self.end_threads(|id| id == thread),
            Event::HandlerEntered(thread) => {
                let interrupted = self.threads[&thread];
                let Position { pc, sp } = self.observe(thread);
                // The stacks leave out the return address that an x86-64 function finds on top.
                let sp = sp + if self.world.isa() == whyslow_isa::Isa::X86_64 { 8 } else { 0 };
                let Books { stacks, functions, .. } = self.processor.books();
                stacks.select_thread(thread.0);
                stacks.relocate(functions.target(interrupted.pc));
                stacks.enter_handler(interrupted.pc, interrupted.sp, functions.target(pc), sp);
            }
            Event::HandlerReturned(thread) => {
                let (Position { pc, sp }, now) = (self.observe(thread), self.processor.cycles());
                let Books { stacks, functions, .. } = self.processor.books();
                stacks.select_thread(thread.0);
                stacks.time_handler_return(now);
                stacks.leave_handler(functions.target(pc), sp);
                stacks.reach(now);
            }
            Event::ForkedChild => {
                let forking = self.last_thread;
                self.processor.books().triggers.enter_child();
                self.end_threads(|id| id != forking);
                self.processor.enter_child();
                self.processor.heap().into_iter().for_each(|heap| heap.enter_child());
                self.sampler = Sampler::new();
                self.parts.enter_child();
                self.is_forked_child = true;
                self.details.threads = 1;
                self.details.warnings.clear();
            }
            Event::ForkedParent => self.processor.books().functions.preload_lines(),
            Event::Replaced { command } => {
                self.command = command;
                self.end_threads(|_| true);
                self.processor.books().triggers.regions.replace_program();
                self.processor.heap().into_iter().for_each(|heap| heap.replace_program());
                self.unmap(EVERYWHERE);
                // The new program's first thread carries on from the one that called `exec`.
                self.details.threads -= 1;
            }
            Event::LeavingForHostProgram { program, reason } => self.save_before_leaving(&program, reason),
            Event::PerfMap(path) => {
                if let Err(warning) = self.processor.books().functions.follow_perf_map(&path) {
                    self.warn(warning);
                }
            }
            Event::Board(incident) => self.follow_incident(incident),
            Event::Idle { cycles } => self.sleep(cycles),
            Event::Warning(warning) => self.warn(warning),
            Event::NotRepeatable(reason) => {
                self.details.repeatable = false;
                self.warn(format!("another run may count differently, because {reason}"));
            }
            Event::Crashed { thread, exception } => {
                let Position { pc, sp } = self.threads[&thread];
                self.unsupported = self.processor.unsupported(exception, pc, self.world.memory());
                if let Some(warning) = self.unsupported.clone() {
                    self.warn(warning);
                } else {
                    let place = diagnosis::place(pc, self.processor.books().functions);
                    let warning = diagnosis::crash(exception, &place, self.world.isa().xlen().address(sp));
                    // First, since the summary has room for only a few.
                    self.details.warnings.insert(0, warning);
                }
            }
        }
    }

    /// Notes where the world has put a thread.
    fn observe(&mut self, thread: ThreadId) -> Position {
        let (pc, sp) = self.world.position(thread);
        let position = Position { pc, sp };
        self.threads.insert(thread, position);
        position
    }

    fn thread_ids(&self, chosen: impl Fn(ThreadId) -> bool) -> Vec<ThreadId> {
        self.threads.keys().copied().filter(|&thread| chosen(thread)).collect()
    }

    fn end_threads(&mut self, chosen: impl Fn(ThreadId) -> bool) {
        for thread in self.thread_ids(chosen) {
            self.sample(thread);
            self.sampler.end_thread(thread);
            self.threads.remove(&thread);
            let Books { stacks, triggers, .. } = self.processor.books();
            stacks.end_thread(thread.0);
            triggers.regions.end_thread(thread);
            self.processor.heap().into_iter().for_each(|heap| heap.statics.remove_stack(thread));
        }
    }

    fn unmap(&mut self, range: Range<u64>) {
        self.processor.forget(&range);
        self.processor.books().functions.unmap(range);
    }

    fn warn(&mut self, warning: String) {
        let warnings = &mut self.details.warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}
