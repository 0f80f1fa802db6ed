//! A Linux process: its loader, system calls, threads, signals and clock.
//!
//! Each system call is a method of [`Process`]. One that would block returns a `Wait` instead and is tried again
//! later, so that other threads keep running. Descriptors and the working directory are the guest's own, apart from
//! the host process's. Everything that depends on the guest's ISA is in `riscv`.

mod call;
mod children;
mod descriptors;
mod exec;
mod files;
mod forward;
mod futex;
mod io;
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
mod threads;
mod time;
mod timers;
mod user;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use whyslow_isa::Xlen;

use self::riscv as arch;
use crate::{Clock, Event, Exception, ExitStatus, Hart, LoadError, Memory, Step, ThreadId, World};

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The executable, which is also `argv[0]`.
    pub program: PathBuf,
    /// The arguments after `argv[0]`.
    pub args: Vec<OsString>,
    /// The whole environment, as names and values.
    pub env: Vec<(OsString, OsString)>,
    /// A directory whose files take the place of the host's. By default, wherever a cross toolchain put the loader.
    pub sysroot: Option<PathBuf>,
}

/// A running RV64 Linux program.
pub struct Process {
    memory: Memory,
    image: loader::Image,
    sysroot: Option<PathBuf>,
    /// `None` until the guest leaves the host's working directory.
    directory: Option<OwnedFd>,
    descriptors: descriptors::Table,
    threads: threads::Threads,
    turn: scheduler::Turn,
    attempt: call::Attempt,
    futex_waiters: Vec<futex::Waiter>,
    signals: signals::Signals,
    clock: time::VirtualClock,
    timers: timers::Timers,
    family: children::Family,
    settings: system::Settings,
    random: fastrand::Rng,
    host_program: Option<exec::Command>,
    exit: Option<ExitStatus>,
    events: Vec<Event>,
    already_said: HashSet<String>,
}

impl Process {
    /// Loads the program, which inherits the host process's open descriptors.
    pub fn start(options: Options) -> Result<Self, LoadError> {
        let mut sysroot = options.sysroot.map(|path| path.canonicalize().unwrap_or(path));
        let executable = loader::Executable::open(&options.program, &mut sysroot)?;
        let command = exec::Command::new(options.program, options.args, options.env);
        system::raise_host_descriptor_limit();
        let mut process = Self {
            memory: Memory::new().map_err(LoadError::Memory)?,
            image: loader::Image::default(),
            sysroot,
            directory: None,
            descriptors: descriptors::Table::inherited(),
            threads: threads::Threads::default(),
            turn: scheduler::Turn::default(),
            attempt: call::Attempt::default(),
            futex_waiters: Vec::new(),
            signals: signals::Signals::inherited(),
            clock: time::VirtualClock::default(),
            timers: timers::Timers::default(),
            family: children::Family::founded(),
            settings: system::Settings::default(),
            random: fastrand::Rng::with_seed(0),
            host_program: None,
            exit: None,
            events: Vec::new(),
            already_said: HashSet::new(),
        };
        let hart = process.load(&executable, &command)?;
        process.start_main_thread(hart);
        Ok(process)
    }

    fn warn_once(&mut self, text: String) {
        if self.already_said.insert(text.clone()) {
            self.events.push(Event::Warning(text));
        }
    }

    fn mark_not_repeatable(&mut self, reason: &str) {
        if !self.already_said.contains(reason) {
            self.already_said.insert(reason.into());
            self.events.push(Event::NotRepeatable(reason.into()));
        }
    }

    fn end(&mut self, status: ExitStatus) {
        self.release_vfork_parent();
        self.settings.restore_host();
        self.exit.get_or_insert(status);
    }
}

impl World for Process {
    fn xlen(&self) -> Xlen {
        Xlen::Rv64
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn schedule(&mut self, now: Clock) -> Step {
        self.catch_up(now);
        self.next_step()
    }

    fn hart(&mut self, thread: ThreadId) -> &mut Hart {
        self.threads.hart(thread)
    }

    fn exception(&mut self, thread: ThreadId, exception: Exception, now: Clock) {
        self.catch_up(now);
        let Some(index) = self.threads.position(thread) else { return };
        self.threads.select(index);
        self.threads.current().hart.reservation = Hart::NO_RESERVATION;
        match arch::signal_for(exception, self.threads.current().hart.pc, &self.memory) {
            Some(info) => self.fault(info, exception),
            None => self.system_call(),
        }
    }

    fn csr_read(&mut self, csr: u16, now: Clock) -> Option<u64> {
        self.catch_up(now);
        arch::read_counter(csr, &self.clock)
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
        false
    }

    fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }
}
