//! The loop around the core: asks the world what to run, and follows what happens to threads, code and processes.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use rustc_hash::FxHashMap;
use whyslow_guest::{Clock, Event, Exception, ExitStatus, Step, ThreadId, World};
use whyslow_isa::riscv::Kind;
use whyslow_profile::{Exit, Profile, RunDetails};

use crate::parts::Parts;
use crate::riscv::semantics::execute_in_world;
use crate::riscv::{Core, Executor, Flow, SP, Stopped};
use crate::triggers::Triggers;
use crate::{Error, Options, Outcome, assemble, diagnosis};

const EVERYWHERE: Range<u64> = 0..u64::MAX;
/// Within this many cycles of a `cycle:` trigger, blocks run one by one.
const NEAR_TRIGGER_CYCLES: u64 = 1 << 16;
/// Further away, no stretch of code is taken to cost more cycles an instruction than this.
const WORST_CYCLES_PER_INSTRUCTION: u64 = 512;
const PROGRESS_INSTRUCTIONS: u64 = 1 << 24;
/// A guest can provoke any number of different warnings.
const MAX_WARNINGS: usize = 100;

/// Where a thread was when it last left the core, which is where a handler interrupts it.
#[derive(Clone, Copy)]
struct Position {
    pc: u64,
    sp: u64,
}

pub struct Session<'a> {
    options: &'a Options,
    world: Box<dyn World>,
    /// Boxed because translated code holds its address.
    core: Box<Core>,
    executor: Executor,
    threads: FxHashMap<ThreadId, Position>,
    /// The thread that `core.hart` and `core.carry` were last used for.
    last_thread: ThreadId,
    details: RunDetails,
    parts: Parts,
    is_forked_child: bool,
    unsupported: Option<String>,
    started: Instant,
}

impl<'a> Session<'a> {
    pub fn new(options: &'a Options, world: Box<dyn World>, details: RunDetails) -> Result<Self, Error> {
        let started = Instant::now();
        let triggers = Triggers::new(options.start.clone(), options.stop.clone());
        let core = Core::new(&options.machine, world.isa().xlen(), options.is_paged(), triggers);
        let mut core = Box::new(core.map_err(Error::HostMemory)?);
        core.live_cycles |= world.observes_cycles();
        core.watched_line = world.watched_line();
        let mut session = Self {
            options,
            executor: Executor::new(&mut core, options.interpret).map_err(Error::HostMemory)?,
            world,
            core,
            threads: FxHashMap::default(),
            last_thread: ThreadId::default(),
            details,
            parts: Parts::new().map_err(Error::Parts)?,
            is_forked_child: false,
            unsupported: None,
            started,
        };
        session.follow_events();
        session.core.triggers.check(&session.core.functions)?;
        Ok(session)
    }

    /// Runs the guest to its end. In a forked child this ends the host process instead of returning.
    pub fn run(mut self, progress: &mut dyn FnMut(u64)) -> Outcome {
        let mut next_progress = PROGRESS_INSTRUCTIONS;
        let status = loop {
            let step = self.world.schedule(self.clock());
            self.follow_events();
            match step {
                Step::Run { thread, instructions } => self.run_quantum(thread, instructions),
                Step::Exit(status) => break status,
            }
            if self.core.instructions() >= next_progress && !self.is_forked_child {
                progress(self.core.instructions());
                next_progress = self.core.instructions() + PROGRESS_INSTRUCTIONS;
            }
        };
        self.details.exit = Some(match status {
            ExitStatus::Code(code) => Exit::Code(code),
            ExitStatus::Signal(signal) => Exit::Signal(signal),
        });
        let profile = self.profile();
        if self.is_forked_child {
            self.parts.save(&profile);
            status.end_process();
        }
        // The process is about to end, and freeing every block, tally and line table would only delay that.
        std::mem::forget(self.core);
        Outcome { profile: self.parts.merge_into(profile), status, unsupported: self.unsupported }
    }

    fn clock(&self) -> Clock {
        let cycles = if self.world.observes_cycles() { self.core.cycles } else { 0 };
        Clock { instructions: self.core.instructions(), cycles }
    }

    fn run_quantum(&mut self, thread: ThreadId, instructions: u64) {
        let core = &mut *self.core;
        let hart = self.world.hart(thread);
        if std::mem::replace(&mut self.last_thread, thread) != thread || hart.pc != core.hart.pc {
            core.carry = Default::default();
        }
        core.hart.clone_from(hart);
        core.stacks.select_thread(thread.0);
        if core.triggers.next_cycle().is_some() {
            core.triggers.reach_cycle(core.cycles, &mut core.stacks);
        }
        let to_trigger = core.triggers.next_cycle().map_or(u64::MAX, |cycle| cycle.saturating_sub(core.cycles));
        core.begin_quantum(instructions.min(to_trigger / WORST_CYCLES_PER_INSTRUCTION));
        let stopped = if to_trigger > NEAR_TRIGGER_CYCLES {
            self.executor.run(core, self.world.memory())
        } else if let Flow::Stopped(stopped) = core.step(self.world.memory()) {
            Some(stopped)
        } else {
            None
        };
        self.world.hart(thread).clone_from(&core.hart);
        self.threads.insert(thread, Position { pc: core.hart.pc, sp: core.hart.x[SP] });
        if let Some(stopped) = stopped {
            self.complete(thread, stopped);
            self.follow_events();
        }
    }

    /// Lets the world complete the instruction that stopped, or take its exception.
    fn complete(&mut self, thread: ThreadId, stopped: Stopped) {
        let mut now = self.clock();
        match stopped {
            Stopped::Undecodable(exception) => {
                self.warn_if_unsupported(exception, self.core.hart.pc);
                self.world.exception(thread, exception, now);
            }
            Stopped::At { block: id, op } => {
                let block = &self.core.blocks[id];
                let insn = block.insns[op];
                now.instructions += op as u64;
                if self.world.observes_cycles() {
                    now.cycles += block.cycles_before(op);
                }
                let retired = execute_in_world(&insn, thread, now, &mut *self.world);
                self.core.count_stopped(id, op, retired);
                if retired {
                    self.core.hart.pc += u64::from(insn.len);
                }
                if insn.kind == Kind::FenceI {
                    self.revalidate(&EVERYWHERE);
                }
            }
        }
    }

    fn follow_events(&mut self) {
        for event in self.world.take_events() {
            self.follow(event);
        }
    }

    fn follow(&mut self, event: Event) {
        match event {
            Event::ImageMapped { path, range, file_offset } => {
                self.forget_code(&range);
                if let Err(warning) = self.core.functions.map_image(&path, range, file_offset) {
                    self.warn(warning);
                }
                self.core.triggers.resolve(&self.core.functions);
            }
            Event::CodeChanged(range) => self.revalidate(&range),
            Event::Unmapped(range) => self.unmap(range),
            Event::ThreadStarted(thread) => {
                let Position { pc, sp } = self.observe(thread);
                self.core.stacks.start_thread(thread.0, self.core.functions.target(pc), sp);
                self.details.threads += 1;
            }
            Event::ThreadExited(thread) => self.end_threads(|id| id == thread),
            Event::HandlerEntered(thread) => {
                let interrupted = self.threads[&thread];
                let Position { pc, sp } = self.observe(thread);
                let Core { stacks, functions, .. } = &mut *self.core;
                stacks.select_thread(thread.0);
                stacks.relocate(functions.target(interrupted.pc));
                stacks.enter_handler(interrupted.pc, interrupted.sp, functions.target(pc), sp);
            }
            Event::HandlerReturned(thread) => {
                let Position { pc, sp } = self.observe(thread);
                self.core.stacks.select_thread(thread.0);
                self.core.stacks.leave_handler(self.core.functions.target(pc), sp);
            }
            Event::ForkedChild => {
                let forking = self.last_thread;
                self.end_threads(|id| id != forking);
                self.core.stacks.clear_counts();
                self.parts.enter_child();
                self.is_forked_child = true;
                self.details.threads = 1;
                self.details.warnings.clear();
            }
            Event::Replaced { .. } => {
                self.end_threads(|_| true);
                self.unmap(EVERYWHERE);
                // The new program's first thread carries on from the one that called `exec`.
                self.details.threads -= 1;
            }
            Event::LeavingForHostProgram { program, reason } => self.save_before_leaving(&program, reason),
            Event::PerfMap(_) => {}
            Event::Idle { cycles } => {
                self.core.cycles += cycles;
                self.core.stacks.charge(self.threads[&self.last_thread].pc, cycles);
            }
            Event::Warning(warning) => self.warn(warning),
            Event::NotRepeatable(reason) => {
                self.details.repeatable = false;
                self.warn(format!("another run may count differently, because {reason}"));
            }
            Event::Crashed { thread, exception } => {
                let Position { pc, sp } = self.threads[&thread];
                self.unsupported = self.warn_if_unsupported(exception, pc);
                if self.unsupported.is_none() {
                    let warning = diagnosis::crash(exception, &self.place(pc), self.core.xlen.address(sp));
                    // First, since the summary has room for only a few.
                    self.details.warnings.insert(0, warning);
                }
            }
        }
    }

    /// Notes where the world has put a thread.
    fn observe(&mut self, thread: ThreadId) -> Position {
        let hart = self.world.hart(thread);
        let position = Position { pc: hart.pc, sp: hart.x[SP] };
        self.threads.insert(thread, position);
        position
    }

    fn end_threads(&mut self, chosen: impl Fn(ThreadId) -> bool) {
        for (thread, _) in self.threads.extract_if(|&thread, _| chosen(thread)) {
            self.core.stacks.end_thread(thread.0);
        }
    }

    fn revalidate(&mut self, range: &Range<u64>) {
        if self.core.blocks.revalidate(range, self.world.memory()) {
            self.executor.flush(&mut self.core);
        }
    }

    fn forget_code(&mut self, range: &Range<u64>) {
        if self.core.blocks.forget(range) {
            self.executor.flush(&mut self.core);
        }
    }

    fn unmap(&mut self, range: Range<u64>) {
        self.forget_code(&range);
        self.core.functions.unmap(range);
        self.core.stacks.forget_links();
    }

    /// The host process is about to become another program, so nobody will be left to save the profile.
    fn save_before_leaving(&mut self, program: &Path, reason: &str) {
        let warning = format!("{} is {reason}, so it ran without being profiled", program.display());
        self.warn(warning.clone());
        let profile = self.profile();
        if self.is_forked_child {
            return self.parts.save(&profile);
        }
        let message = match self.parts.merge_into(profile).save(&self.options.output) {
            Ok(()) => format!("{warning}; the profile up to there is in {}", self.options.output.display()),
            Err(error) => error.to_string(),
        };
        // The host program must still run if stderr is closed.
        let _ = writeln!(io::stderr(), "whyslow: {message}");
    }

    fn profile(&mut self) -> Profile {
        let Core { blocks, stacks, functions, triggers, .. } = &mut *self.core;
        let mut details = self.details.clone();
        details.host_seconds = self.started.elapsed().as_secs_f64();
        if !self.is_forked_child {
            details.warnings.extend(triggers.warnings(functions));
        }
        assemble::profile(blocks, stacks, functions, self.options.is_paged(), details)
    }

    fn warn_if_unsupported(&mut self, exception: Exception, pc: u64) -> Option<String> {
        let warning = diagnosis::unsupported(exception, self.core.xlen, || self.place(pc))?;
        self.warn(warning.clone());
        Some(warning)
    }

    fn place(&mut self, pc: u64) -> String {
        format!("at {pc:#x} in {}", self.core.functions.describe(pc))
    }

    fn warn(&mut self, warning: String) {
        let warnings = &mut self.details.warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}
