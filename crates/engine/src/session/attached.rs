//! A session that returns to its caller at every pause. [`crate::attached`] has the contract.

mod whereabouts;

use std::ffi::OsString;
use std::ops::Range;
use std::rc::Rc;

use whyslow_guest::board::{Board, Layout, Wiring};
use whyslow_guest::elf::ProgramKind;
use whyslow_guest::{Clock, ExitStatus, Hart, Memory, Step, ThreadId, World, linux};
use whyslow_isa::Isa;
use whyslow_isa::riscv::Kind;
use whyslow_machine::runtime::Holding;
use whyslow_profile::Exit;

use super::Session;
use super::lent::Shelf;
use crate::attached::{Access, Answer, Atomicity, Counts, MOST_METRICS, Need, Pause, Setup, Spot, Target};
use crate::ledger::{Charge, Ledger};
use crate::riscv::{Passed, Performed, RiscV, Site};
use crate::triggers::Triggers;
use crate::{Analysis, Detail, Error, Options, Outcome};

/// Cycles per instruction are kept in these fractions.
const FRACTIONS: u64 = 256;
/// A shorter quantum says too little about the pace.
const TELLING_INSTRUCTIONS: u64 = 32;
/// Keeps sums of cycles far from overflowing.
const LAST_CYCLE: u64 = 1 << 60;

#[derive(Clone, Copy)]
enum State {
    BetweenQuanta,
    /// Before an access that the caller must answer.
    Held,
    /// After one, in the middle of a quantum.
    Answered(Site),
    /// At an instruction that needs the world.
    Stopped {
        has_paused: bool,
    },
    Exited(ExitStatus),
}

/// One core, its program and its profile so far.
pub struct Core {
    session: Session,
    /// For a Linux process: where its world is between calls, and which of its cores this is.
    process: Option<(Shelf, usize)>,
    state: State,
    /// What the caller has yet to answer, and whether the core has already gone past it.
    asked: Option<(Access, bool)>,
    ledger: Ledger,
    /// Where the core last stopped, unless that thread has ended.
    resting: Option<Spot>,
    /// Of the last quantum, without its delays, in [`FRACTIONS`].
    pace: u64,
    /// When the present quantum began. Its delays are added to the cycles.
    began: Clock,
    has_lost_reservation: bool,
}

impl Core {
    /// Loads a bare-metal program, and resets the core to its entry point.
    pub fn new(setup: Setup) -> Result<Self, Error> {
        let options = options(&setup, ProgramKind::BareMetal)?;
        let devices = setup.regions.iter().filter(|region| region.target == Target::Device);
        let shared = setup.shared_ram.iter().map(|(base, ram)| *base..base.saturating_add(ram.size()));
        let ram: Vec<_> = setup.machine.board.ram.iter().cloned().chain(shared).collect();
        for Range { start, end } in devices.map(|device| &device.range) {
            if let Some(ram) = ram.iter().find(|ram| ram.start < *end && *start < ram.end) {
                return Err(Error::Attach(format!(
                    "the device at {start:#x}..{end:#x} overlaps RAM at {ram:#x?}; move it, or change board.ram"
                )));
            }
        }
        let wiring = Wiring {
            hart: setup.hart,
            shared_ram: setup.shared_ram.clone(),
            must_exit: setup.must_exit,
            overrides_key: setup.overrides_key.clone(),
        };
        let board =
            Board::start(&setup.program.path, &setup.args, Layout { wiring: Some(wiring), ..options.layout() })?;
        Self::within(Box::new(board), options, setup)
    }

    /// Loads the Linux program of the first setup, and gives it a core for each. Its thread `n`, counted from 0, runs
    /// on core `mapping[n % mapping.len()]`. Its clock follows modelled time, and it can neither fork nor exec.
    pub fn for_threads(
        setups: Vec<Setup>,
        mapping: &[usize],
        env: Vec<(OsString, OsString)>,
    ) -> Result<Vec<Self>, Error> {
        assert!(!mapping.is_empty() && mapping.iter().all(|&core| core < setups.len()), "threads map to cores");
        let Setup { program, args, .. } = setups[0].clone();
        options(&setups[0], ProgramKind::Linux)?;
        let (program, name) = (program.path, program.name);
        let mut process = linux::Process::start(linux::Options {
            program,
            name,
            args,
            env,
            default_signals: true,
            ..linux::Options::default()
        })?;
        process.spread(&setups.iter().map(|setup| setup.machine.clock_hz).collect::<Vec<_>>(), mapping);
        let shelf = Shelf::new(Some(Box::new(process) as Box<dyn World>).into());
        let seat = |(index, setup): (usize, Setup)| {
            let mut world = shelf.take().expect("the last core has put it back");
            world.select_core(index);
            let mut core = Self::within(world, options(&setup, ProgramKind::Linux)?, setup)?;
            core.session.world.put_on(&shelf);
            Ok(Self { process: Some((Rc::clone(&shelf), index)), ..core })
        };
        setups.into_iter().enumerate().map(seat).collect()
    }

    fn within(world: Box<dyn World>, options: Options, setup: Setup) -> Result<Self, Error> {
        assert!(setup.metrics.len() <= MOST_METRICS, "a core has room for the caller's metrics");
        let (machine, triggers) = (&setup.machine, Triggers::new(None, None));
        let mut riscv =
            RiscV::new(machine, &*world, options.is_paged(), triggers, None, true).map_err(Error::HostMemory)?;
        riscv.attach(machine, setup.regions, setup.interpret).map_err(Error::HostMemory)?;
        Ok(Self {
            session: Session::around(options, world, Box::new(riscv))?,
            process: None,
            state: State::BetweenQuanta,
            asked: None,
            ledger: Ledger::new(setup.metrics, machine.clock_hz.max(1)),
            resting: None,
            pace: 2 * FRACTIONS,
            began: Clock::default(),
            has_lost_reservation: false,
        })
    }

    #[inline]
    fn riscv(&mut self) -> &mut RiscV {
        self.session.processor.as_riscv().expect("an attached core is RISC-V")
    }

    #[inline]
    fn with_world<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if let Some((shelf, index)) = &self.process {
            self.session.world.take_from(shelf);
            self.session.world.select_core(*index);
        }
        let result = work(self);
        if let Some((shelf, _)) = &self.process {
            self.session.world.put_on(shelf);
        }
        result
    }

    /// The present cycle.
    #[inline]
    pub fn cycles(&mut self) -> u64 {
        let (state, riscv) = (self.state, self.riscv());
        let in_block = match state {
            State::Held => riscv.core().outside().held.as_ref().map_or(0, |held| held.site.cycles_before),
            State::Answered(site) => site.cycles_before,
            State::Stopped { .. } => riscv.stopped_at().map_or(0, |(_, cycles)| cycles),
            State::BetweenQuanta | State::Exited(_) => 0,
        };
        riscv.core().cycles + in_block
    }

    /// The RAM of a core from [`Self::new`].
    pub fn memory(&mut self) -> &Memory {
        self.session.world.memory()
    }

    /// Instructions retired, up to the start of the present block.
    pub fn instructions(&self) -> u64 {
        self.session.processor.instructions()
    }

    /// Runs until about cycle `until`, or until something needs the caller.
    ///
    /// # Panics
    /// If the last pause was an access that has not been answered.
    #[inline]
    pub fn run(&mut self, until: u64) -> Pause {
        assert!(self.asked.is_none(), "an access is answered before the core runs on");
        self.with_world(|core| core.advance(until))
    }

    #[inline]
    fn advance(&mut self, until: u64) -> Pause {
        loop {
            if let Some(Passed { kind, address, region, spot }) = self.riscv().core().outside().passed.pop_front() {
                let (atomicity, cycle) = (Atomicity::None, self.cycles());
                let access = Access { kind, atomicity, address, bytes: 0, value: 0, region, cycle, spot };
                self.asked = Some((access, true));
                return Pause::Access(access);
            }
            let pause = match self.state {
                State::Held => {
                    let access = self.riscv().held_access().expect("an access is held");
                    self.asked = Some((access, false));
                    Some(Pause::Access(access))
                }
                State::Answered(site) => {
                    let Session { processor, world, last_thread, .. } = &mut self.session;
                    let riscv = processor.as_riscv().expect("an attached core is RISC-V");
                    if riscv.core().cycles >= until {
                        riscv.core().end_quantum();
                    }
                    let stopped = riscv.resume(&site, &mut **world, *last_thread);
                    self.after_running(stopped);
                    None
                }
                State::Stopped { has_paused } => self.complete(has_paused),
                State::BetweenQuanta => self.begin_quantum(until),
                State::Exited(status) => Some(Pause::Exited(status)),
            };
            if let Some(pause) = pause {
                return pause;
            }
        }
    }

    fn clock(&mut self) -> Clock {
        Clock { instructions: self.instructions(), cycles: self.cycles() }
    }

    fn sleep(&mut self) -> Option<Pause> {
        let now = self.clock();
        let wakes_at = self.session.world.wakes_at(now).filter(|&cycle| cycle < LAST_CYCLE);
        wakes_at.is_none_or(|cycle| cycle > now.cycles).then_some(Pause::Idle { wakes_at })
    }

    fn begin_quantum(&mut self, until: u64) -> Option<Pause> {
        if self.process.is_some()
            && let Some(idle) = self.sleep()
        {
            return Some(idle);
        }
        let now = self.clock();
        if now.cycles >= until {
            return Some(Pause::Time);
        }
        let step = self.session.world.schedule(now);
        self.session.follow_events();
        let (thread, allowed) = match step {
            Step::Run { thread, instructions } => (thread, instructions),
            Step::Exit(status) => {
                self.state = State::Exited(status);
                return None;
            }
        };
        let cycles = until.min(self.ledger.next_sample()).saturating_sub(now.cycles).min(u32::MAX.into());
        // Falling just short would cost a second quantum.
        let instructions = ((cycles + cycles / 16) * FRACTIONS / self.pace + 1).min(allowed);
        self.began = now;
        self.apply_lost_reservation(thread);
        let session = &mut self.session;
        session.last_thread = thread;
        session.processor.books().stacks.select_thread(thread.0);
        let stopped = session.processor.run(&mut *session.world, thread, instructions);
        self.after_running(stopped);
        None
    }

    /// Between quanta the registers are in the world.
    fn apply_lost_reservation(&mut self, thread: ThreadId) {
        if std::mem::take(&mut self.has_lost_reservation) {
            self.session.world.hart(thread).reservation = Hart::NO_RESERVATION;
        }
    }

    #[inline]
    fn after_running(&mut self, stopped: bool) {
        if self.riscv().core().outside().held.is_some() {
            self.state = State::Held;
        } else {
            self.after_quantum(stopped);
        }
    }

    fn after_quantum(&mut self, stopped: bool) {
        self.state = if stopped { State::Stopped { has_paused: false } } else { State::BetweenQuanta };
        self.has_lost_reservation = false;
        let pc = self.session.observe(self.session.last_thread).pc;
        self.resting = Some(Spot { context: self.riscv().core().stacks.current_context(), pc });
        let now = self.clock();
        let instructions = now.instructions - self.began.instructions;
        if instructions >= TELLING_INSTRUCTIONS {
            self.pace = (now.cycles.saturating_sub(self.began.cycles) * FRACTIONS / instructions).max(1);
        }
        if now.cycles >= self.ledger.next_sample() {
            self.ledger.sample(self.resting, (now.cycles, now.instructions));
        }
    }

    fn complete(&mut self, has_paused: bool) -> Option<Pause> {
        match self.riscv().stopped_at() {
            Some((Kind::Ecall | Kind::Ebreak, _)) if !has_paused => {
                self.state = State::Stopped { has_paused: true };
                return Some(Pause::Time);
            }
            Some((Kind::Wfi, _)) if self.process.is_none() => {
                if let Some(idle) = self.sleep() {
                    return Some(idle);
                }
            }
            _ => {}
        }
        let (thread, now) = (self.session.last_thread, self.session.clock());
        self.apply_lost_reservation(thread);
        self.session.processor.complete(&mut *self.session.world, thread, now);
        self.session.follow_events();
        self.state = State::BetweenQuanta;
        if !self.session.threads.contains_key(&thread) {
            let now = self.clock();
            self.ledger.sample(self.resting.take(), (now.cycles, now.instructions));
        }
        None
    }

    /// What the access that awaits its answer needs just now. A [`Self::snoop`] can change that.
    #[inline]
    pub fn need(&mut self) -> Need {
        match self.asked {
            Some((_, true)) => Need::Line,
            _ => self.riscv().need().unwrap_or(Need::Nothing),
        }
    }

    /// Completes the access of the last pause. One to RAM takes effect now, for all cores that share it.
    ///
    /// # Panics
    /// If there is none.
    #[inline]
    pub fn answer(&mut self, answer: &Answer) {
        let (access, has_passed) = self.asked.take().expect("the last pause was an access");
        self.stall(Some(access.spot), access.cycle, answer.delay, answer.counts);
        if has_passed {
            return;
        }
        self.with_world(|core| {
            let Session { processor, world, last_thread, .. } = &mut core.session;
            let riscv = processor.as_riscv().expect("an attached core is RISC-V");
            match riscv.perform(answer, world.memory()) {
                Performed::Done(site) => core.state = State::Answered(site),
                Performed::Half => {}
                Performed::Faulted => {
                    world.hart(*last_thread).clone_from(&riscv.core().hart);
                    core.after_quantum(true);
                }
            }
        });
    }

    /// Lets time pass after [`Pause::Idle`], or before the first run. It is charged to [`Self::spot`].
    pub fn idle_until(&mut self, cycle: u64, counts: Counts) {
        let now = self.cycles();
        self.stall(self.spot(), now, cycle.saturating_sub(now), counts);
        let end = self.cycles();
        if end > now && matches!(self.state, State::Stopped { .. }) {
            self.session.processor.books().stacks.time_sleep(now..end);
        }
    }

    /// Charges what has come to light only afterwards to one of this core's spots.
    pub fn count(&mut self, spot: Spot, counts: Counts) {
        self.ledger.add(spot, &Charge { cycles: 0, counts });
    }

    /// Whether the last [`Pause::Time`] was for a system call or a call to the host.
    pub fn is_calling(&self) -> bool {
        matches!(self.state, State::Stopped { has_paused: true })
    }

    #[inline]
    fn stall(&mut self, spot: Option<Spot>, now: u64, cycles: u64, counts: Counts) {
        let charge = Charge { cycles: cycles.min(LAST_CYCLE.saturating_sub(now)), counts };
        if charge.cycles == 0 && counts == Counts::default() {
            return;
        }
        let core = self.riscv().core();
        core.cycles += charge.cycles;
        let instructions = core.instructions();
        self.began.cycles += charge.cycles;
        match spot {
            Some(spot) => self.ledger.charge(spot, &charge, (now, instructions)),
            None => self.ledger.sample(None, (now + charge.cycles, instructions)),
        }
    }

    /// Sets the levels of the interrupt lines, as bits of `mip`. They add to those of the board's own devices.
    pub fn set_interrupts(&mut self, lines: u64) {
        self.with_world(|core| core.session.world.drive_interrupts(lines));
        if lines != 0 {
            self.riscv().core().end_quantum();
        }
    }

    /// Someone else has written to `range`, so a store-conditional there must fail.
    #[inline]
    pub fn break_reservation(&mut self, range: Range<u64>) {
        self.has_lost_reservation |= self.riscv().core().break_reservation(range);
    }

    /// Another core reads the line of `address`, or `writes` it and so takes it away. If the line stays, it is watched
    /// from now on if the caller `watches`. Says how it was held.
    pub fn snoop(&mut self, address: u64, writes: bool, watches: bool) -> Holding {
        let model = &mut self.riscv().core().memory_model;
        if writes {
            let (holding, line) = (model.invalidate(address), 1 << model.line_shift());
            self.break_reservation(address & !(line - 1)..(address | (line - 1)) + 1);
            return holding;
        }
        let holding = model.share(address);
        if watches && holding != Holding::Absent {
            model.watch(address, true);
        }
        holding
    }

    /// The profile up to now. If the program has not ended, its status is 0 and the profile gives none.
    pub fn finish(mut self) -> Outcome {
        let (state, spot, now) = (self.state, self.spot(), self.clock());
        self.ledger.sample(spot, (now.cycles, now.instructions));
        self.riscv().abandon(matches!(state, State::Answered(_)));
        let status = if let State::Exited(status) = state { Some(status) } else { None };
        self.session.details.exit = status.map(|status| match status {
            ExitStatus::Code(code) => Exit::Code(code),
            ExitStatus::Signal(signal) => Exit::Signal(signal),
        });
        self.with_world(|core| {
            core.session.world.flush_console();
            core.session.follow_events();
        });
        self.session.sampler.ledger = Some(self.ledger);
        let profile = self.session.profile(true);
        let (status, unsupported) = (status.unwrap_or(ExitStatus::Code(0)), self.session.unsupported);
        Outcome { profile, status, unsupported, unknown_function: None }
    }
}

fn options(setup: &Setup, kind: ProgramKind) -> Result<Options, Error> {
    let Setup { program, machine, .. } = setup;
    let (path, name) = (program.path.display(), &machine.name);
    let refuse = |problem| Err(Error::Attach(problem));
    if program.isa == Isa::X86_64 {
        return refuse(format!("{path} is an x86-64 program, and only RISC-V cores can be part of a system"));
    } else if program.isa != machine.isa {
        let (own, other) = (program.isa, machine.isa);
        return refuse(format!("{path} is an {own} program and {name} is an {other} machine; choose one that matches"));
    } else if program.kind != kind {
        let wanted = if kind == ProgramKind::Linux { "a Linux" } else { "a bare-metal" };
        return refuse(format!("{path} is not {wanted} program; build it as one"));
    }
    Ok(Options {
        args: setup.args.clone(),
        analysis: Analysis { detail: Detail::Fast, ..Analysis::default() },
        default_signals: true,
        interpret: setup.interpret,
        ..Options::new(program.clone(), machine.clone())
    })
}
