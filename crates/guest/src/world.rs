//! What the engine sees of everything around the instructions it runs.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use whyslow_isa::Isa;

use crate::board::Incident;
use crate::x86::Registers;
use crate::{Exception, Hart, Memory, host_signals};

/// How far the run has come, over all threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// Instructions retired.
    pub instructions: u64,
    /// Modelled cycles, or 0 unless [`World::observes_cycles`].
    pub cycles: u64,
}

/// A guest thread. The first is 0, and a process never uses a number twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// How a guest ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// It exited with this code.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
}

impl ExitStatus {
    /// The status as a shell reports it: 128 + N for signal N.
    pub fn shell_code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }

    /// Ends the host process the same way, running no destructors, so that a parent's `wait` sees this status.
    pub fn end_process(self) -> ! {
        if let Self::Signal(signal) = self {
            host_signals::die_of(signal);
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(self.shell_code()) }
    }
}

/// What the engine does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Run `thread` for at most `instructions`, which is at least 1.
    Run { thread: ThreadId, instructions: u64 },
    /// The guest has ended.
    Exit(ExitStatus),
}

/// Something that changes the engine's code cache, its call stacks or the profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Part of an ELF file is now mapped executable.
    ImageMapped { path: PathBuf, range: Range<u64>, file_offset: u64 },
    /// Executable memory was unmapped, replaced, reprotected or flushed: translations of it are stale.
    CodeChanged(Range<u64>),
    /// Executable memory is gone.
    Unmapped(Range<u64>),
    /// A thread exists from now on.
    ThreadStarted(ThreadId),
    /// A thread will not run again.
    ThreadExited(ThreadId),
    /// A signal or exception was taken. The hart already points at the handler.
    HandlerEntered(ThreadId),
    /// A handler ended with `sigreturn` or `mret`.
    HandlerReturned(ThreadId),
    /// This host process is the child of a fork: counts restart.
    ForkedChild,
    /// This host process has made a child.
    ForkedParent,
    /// `exec` replaced all memory and threads, to run this path and arguments. `ImageMapped` and `ThreadStarted` follow.
    Replaced { command: Vec<OsString> },
    /// The next [`World::schedule`] replaces the host process with a program that is not profiled, because it is
    /// `reason`: "a 32-bit program", for example.
    LeavingForHostProgram { program: PathBuf, reason: &'static str },
    /// The guest is writing the names of its generated code to this file, in perf's format.
    PerfMap(PathBuf),
    /// Something that happens only on a board.
    Board(Incident),
    /// `wfi` skipped this many cycles.
    Idle { cycles: u64 },
    /// Something the user should hear about.
    Warning(String),
    /// Why another run may give other counts.
    NotRepeatable(String),
    /// Nothing handles this exception. [`Step::Exit`] follows.
    Crashed { thread: ThreadId, exception: Exception },
}

/// A Linux process or a bare-metal board. The engine drains [`World::take_events`] after every other call.
pub trait World {
    /// The instruction set, which `exec` does not change.
    fn isa(&self) -> Isa;

    /// The guest's memory. Its [`Memory::base`] never changes.
    fn memory(&mut self) -> &mut Memory;

    /// Delivers signals or interrupts, then picks a thread. Blocks while none can run.
    fn schedule(&mut self, now: Clock) -> Step;

    /// The registers of a live RISC-V thread. The engine copies them in and out around a quantum.
    fn hart(&mut self, thread: ThreadId) -> &mut Hart;

    /// The registers of a live x86-64 thread.
    fn registers(&mut self, _thread: ThreadId) -> &mut Registers {
        unreachable!("only a Linux process runs x86-64 code")
    }

    /// The program counter and the stack pointer of a live thread.
    fn position(&mut self, thread: ThreadId) -> (u64, u64) {
        self.hart(thread).position()
    }

    /// What a thread calls itself, if it is alive and this world has names.
    fn thread_name(&self, _thread: ThreadId) -> Option<String> {
        None
    }

    /// The guest's monotonic clock in nanoseconds, for `rdtsc`.
    fn timestamp(&mut self, _now: Clock) -> u64 {
        unreachable!("only a Linux process runs x86-64 code")
    }

    /// The next of the guest's random numbers, for `rdrand`.
    fn random(&mut self) -> u64 {
        unreachable!("only a Linux process runs x86-64 code")
    }

    /// Handles a system call or fault at the thread's program counter, and moves that on.
    fn exception(&mut self, thread: ThreadId, exception: Exception, now: Clock);

    /// Reads a CSR other than `fflags`, `frm` and `fcsr`. `None` is an illegal instruction.
    fn csr_read(&mut self, csr: u16, now: Clock) -> Option<u64>;

    /// Writes a CSR other than `fflags`, `frm` and `fcsr`. `None` is an illegal instruction.
    fn csr_write(&mut self, csr: u16, value: u64, now: Clock) -> Option<()>;

    /// Executes `mret`, setting `pc`. `None` is an illegal instruction.
    fn trap_return(&mut self, thread: ThreadId) -> Option<()>;

    /// Executes `wfi`; the engine advances `pc`. `None` is an illegal instruction.
    fn wait_for_interrupt(&mut self, now: Clock) -> Option<()>;

    /// A load that [`Memory`] refused. `None` is a fault.
    fn device_load(&mut self, address: u64, bytes: u8, now: Clock) -> Option<u64>;

    /// A store that [`Memory`] refused. `None` is a fault.
    fn device_store(&mut self, address: u64, bytes: u8, value: u64, now: Clock) -> Option<()>;

    /// The address of `tohost`. The engine ends the quantum soon after a store to it.
    fn watched_line(&self) -> Option<u64>;

    /// Whether the guest can see [`Clock::cycles`].
    fn observes_cycles(&self) -> bool;

    /// What happened since the last call, oldest first.
    fn take_events(&mut self) -> Vec<Event>;

    // The rest is for a core among others, which must neither block nor let time pass by itself.

    /// Says which of a process's cores the calls that follow are for.
    fn select_core(&mut self, _core: usize) {}

    /// The cycle at which a `wfi` would end, or a process's core would have a thread to run. `None` if that takes
    /// another core or an outside interrupt.
    fn wakes_at(&mut self, now: Clock) -> Option<u64>;

    /// Whether a timer or another thread could take the core out of an endless loop.
    fn has_plans(&self, now: Clock) -> bool;

    /// The registers that always read the same.
    fn stubs(&self) -> Vec<crate::board::Stub> {
        Vec::new()
    }

    /// The value of `mip`, if only something outside could change it.
    fn steady_mip(&mut self, _now: Clock) -> Option<u64> {
        None
    }

    /// Sets the bits of `mip` that something outside holds high.
    fn drive_interrupts(&mut self, _lines: u64) {}

    /// Writes out any unfinished line.
    fn flush_console(&mut self) {}
}
