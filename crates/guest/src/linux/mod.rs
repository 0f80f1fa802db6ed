//! A Linux process: its loader, system calls, threads, signals and clock.
//!
//! Each system call is a method of [`Process`]. One that would block returns a `Wait` instead and is tried again
//! later, so that other threads keep running. Descriptors and the working directory are the guest's own, apart from
//! the host process's. Everything that depends on the guest's ISA is in `riscv` and `x86`, and `abi` chooses
//! between them.

mod abi;
mod call;
mod child_exits;
mod children;
mod cores;
mod descriptors;
mod exec;
mod files;
mod forward;
mod futex;
mod io;
mod ioctl;
mod ipc;
mod loader;
mod mapping;
mod paths;
mod poll;
mod procfs;
mod riscv;
mod scheduler;
mod signal_calls;
mod signals;
mod sockets;
mod system;
mod table;
mod threads;
mod time;
mod timers;
mod user;
mod x86;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use whyslow_isa::Isa;

use crate::x86::Registers;
use crate::{Clock, Event, Exception, ExitStatus, Hart, LoadError, Memory, Step, ThreadId, World};

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The executable or script.
    pub program: PathBuf,
    /// `argv[0]`.
    pub name: OsString,
    /// The arguments after `argv[0]`.
    pub args: Vec<OsString>,
    /// The whole environment, as names and values.
    pub env: Vec<(OsString, OsString)>,
    /// A directory whose files take the place of the host's. By default, wherever a cross toolchain put the loader.
    pub sysroot: Option<PathBuf>,
    /// Give the program the host's clocks and random bytes, so that runs do not repeat.
    pub real_time: bool,
    /// Start every signal at its default action. Those that the caller ignores still cannot end the program.
    pub default_signals: bool,
    /// The text of `/proc/cpuinfo`, for x86-64.
    pub cpu_info: String,
    /// Patterns for the paths of programs that `exec` runs natively.
    pub untraced: Vec<String>,
}

/// A running Linux program, for RV64 or x86-64.
pub struct Process {
    isa: Isa,
    cpu_info: String,
    memory: Memory,
    image: loader::Image,
    sysroot: Option<PathBuf>,
    /// `None` until the guest leaves the host's working directory.
    directory: Option<OwnedFd>,
    descriptors: descriptors::Table,
    threads: threads::Threads,
    turn: scheduler::Turn,
    /// Absent unless the threads are spread over the cores of a system.
    cores: Option<cores::Cores>,
    attempt: call::Attempt,
    futex_waiters: Vec<futex::Waiter>,
    signals: signals::Signals,
    clock: time::VirtualClock,
    timers: timers::Timers,
    family: children::Family,
    child_exits: child_exits::ChildExits,
    settings: system::Settings,
    random: fastrand::Rng,
    untraced: Vec<wildmatch::WildMatch>,
    host_program: Option<exec::Command>,
    exit: Option<ExitStatus>,
    events: Vec<Event>,
    already_said: HashSet<String>,
    is_repeatable: bool,
}

impl Process {
    /// Loads the program, which inherits the host process's open descriptors.
    pub fn start(options: Options) -> Result<Self, LoadError> {
        let mut sysroot = options.sysroot.map(|path| path.canonicalize().unwrap_or(path));
        let command = exec::Command::new(options.program, options.name, options.args, options.env).through_scripts()?;
        let executable = loader::Executable::open(paths::as_path(&command.path), &mut sysroot)?;
        let isa = executable.isa();
        let memory = if isa == Isa::X86_64 { Memory::identity() } else { Memory::new() };
        system::raise_host_descriptor_limit();
        let mut process = Self {
            isa,
            cpu_info: if isa == Isa::X86_64 { options.cpu_info } else { riscv::CPU_INFO.into() },
            memory: memory.map_err(LoadError::Memory)?,
            image: loader::Image::default(),
            sysroot,
            directory: None,
            descriptors: descriptors::Table::inherited(),
            threads: threads::Threads::default(),
            turn: scheduler::Turn::default(),
            cores: None,
            attempt: call::Attempt::default(),
            futex_waiters: Vec::new(),
            signals: signals::Signals::inherited(options.default_signals),
            clock: time::VirtualClock::new(options.real_time),
            timers: timers::Timers::default(),
            family: children::Family::founded(),
            child_exits: child_exits::ChildExits::default(),
            settings: system::Settings::default(),
            random: if options.real_time { fastrand::Rng::new() } else { fastrand::Rng::with_seed(0) },
            untraced: options.untraced.iter().map(|pattern| wildmatch::WildMatch::new(pattern)).collect(),
            host_program: None,
            exit: None,
            events: Vec::new(),
            already_said: HashSet::new(),
            is_repeatable: true,
        };
        let cpu = process.load(&executable, &command)?;
        process.start_main_thread(cpu);
        if options.real_time {
            process.mark_not_repeatable("--real-time gave the program the true clock");
        }
        Ok(process)
    }

    fn warn_once(&mut self, text: String) {
        if self.already_said.insert(text.clone()) {
            self.events.push(Event::Warning(text));
        }
    }

    fn mark_not_repeatable(&mut self, reason: &str) {
        self.is_repeatable = false;
        if !self.already_said.contains(reason) {
            self.already_said.insert(reason.into());
            self.events.push(Event::NotRepeatable(reason.into()));
        }
    }

    fn end(&mut self, status: ExitStatus) {
        self.release_all_robust_locks();
        self.release_vfork_parent();
        self.settings.restore_host();
        self.exit.get_or_insert(status);
    }
}

impl World for Process {
    fn isa(&self) -> Isa {
        self.isa
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn schedule(&mut self, now: Clock) -> Step {
        self.catch_up(now);
        if self.cores.is_some() { self.next_step_on_core(now) } else { self.next_step() }
    }

    fn hart(&mut self, thread: ThreadId) -> &mut Hart {
        self.threads.hart(thread)
    }

    fn registers(&mut self, thread: ThreadId) -> &mut Registers {
        self.threads.registers(thread)
    }

    fn position(&mut self, thread: ThreadId) -> (u64, u64) {
        self.threads.cpu(thread).position()
    }

    fn thread_name(&self, thread: ThreadId) -> Option<String> {
        Some(self.threads.all[self.threads.position(thread)?].name())
    }

    fn timestamp(&mut self, now: Clock) -> u64 {
        self.catch_up(now);
        self.clock.monotonic
    }

    fn random(&mut self) -> u64 {
        self.random.u64(..)
    }

    fn exception(&mut self, thread: ThreadId, exception: Exception, now: Clock) {
        self.catch_up(now);
        let Some(index) = self.threads.position(thread) else { return };
        self.threads.select(index);
        let cpu = &mut self.threads.current().cpu;
        cpu.drop_reservation();
        match cpu.signal_for(exception, &self.memory) {
            Some(info) => self.fault(info, exception),
            None => self.system_call(),
        }
    }

    fn csr_read(&mut self, csr: u16, now: Clock) -> Option<u64> {
        self.catch_up(now);
        riscv::read_counter(csr, &self.clock)
    }

    fn csr_write(&mut self, _csr: u16, _value: u64, _now: Clock) -> Option<()> {
        None
    }

    fn trap_return(&mut self, _thread: ThreadId) -> Option<()> {
        None
    }

    fn wait_for_interrupt(&mut self, _now: Clock) -> Option<()> {
        None
    }

    fn device_load(&mut self, _address: u64, _bytes: u8, _now: Clock) -> Option<u64> {
        None
    }

    fn device_store(&mut self, _address: u64, _bytes: u8, _value: u64, _now: Clock) -> Option<()> {
        None
    }

    fn watched_line(&self) -> Option<u64> {
        None
    }

    fn observes_cycles(&self) -> bool {
        self.cores.is_some()
    }

    fn take_events(&mut self) -> Vec<Event> {
        let events = std::mem::take(&mut self.events);
        match &mut self.cores {
            Some(cores) => cores.route(events),
            None => events,
        }
    }

    fn select_core(&mut self, core: usize) {
        self.cores.iter_mut().for_each(|cores| cores.select(core, &mut self.turn));
    }

    fn wakes_at(&mut self, now: Clock) -> Option<u64> {
        self.core_wakes_at(now)
    }

    fn has_plans(&self, _: Clock) -> bool {
        self.core_has_plans()
    }
}
