//! A bare-metal machine: one hart with machine and user mode, RAM, a few devices and ways to reach the host.
//!
//! There is no supervisor mode and no address translation, and physical memory protection is not enforced.

mod clint;
mod csr;
mod devices;
mod host;
mod htif;
mod incidents;
mod loader;
mod plic;
mod semihosting;
mod serial_line;
mod uart;
mod wiring;

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;

use whyslow_isa::{Isa, Xlen};

use self::csr::{Cause, Csrs};
use self::devices::Devices;
pub use self::devices::Stub;
use self::host::Host;
use self::htif::Htif;
pub use self::incidents::Incident;
use self::semihosting::Semihosting;
pub use self::wiring::Wiring;
use crate::elf::Elf;
use crate::{Clock, Event, Exception, ExitStatus, Hart, LoadError, Memory, Step, ThreadId, World, interrupted};

const THREAD: ThreadId = ThreadId(0);
/// Bounds how late Ctrl-C and an endless loop are noticed.
const LONGEST_QUANTUM: u64 = 1 << 16;
/// A quantum is counted in instructions and the timer in cycles. Assuming slow code approaches a deadline from below.
const SLOWEST_CYCLES_PER_INSTRUCTION: u64 = 32;
/// How often one instruction may trap, with no `mret` to anywhere else, before that counts as a loop.
const TRAP_LOOP_LIMIT: u32 = 1000;

/// What a board has and where. Nothing in it overlaps.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Zeroed memory that may also hold code, widened to whole pages.
    pub ram: Vec<Range<u64>>,
    /// The base of a SiFive CLINT: the timer and the software interrupt.
    pub clint: Option<u64>,
    /// The base of a PLIC.
    pub plic: Option<u64>,
    /// The base of a 16550 serial port.
    pub uart: Option<u64>,
    /// Bytes from one of its registers to the next.
    pub uart_stride: u64,
    /// Its source at the PLIC, from 1 to 1,023.
    pub uart_irq: u32,
    /// The speed at which standard input reaches it.
    pub uart_baud: u64,
    pub stubs: Vec<Stub>,
    /// Core cycles for each increment of `mtime`.
    pub cycles_per_tick: u64,
    /// The core's frequency, for the semihosting clock.
    pub clock_hz: u64,
    /// Present if the board is part of a larger system.
    pub wiring: Option<Wiring>,
}

/// An exception that the handler has not got past yet.
#[derive(Clone, Copy)]
struct OpenTrap {
    pc: u64,
    exception: Exception,
    times: u32,
}

/// A bare-metal program and the hardware around it.
pub struct Board {
    xlen: Xlen,
    memory: Memory,
    hart: Hart,
    csrs: Csrs,
    devices: Devices,
    htif: Option<Htif>,
    semihosting: Semihosting,
    host: Host,
    open_trap: Option<OpenTrap>,
    /// As the engine last heard.
    is_masked: bool,
    /// The instructions whose access to nothing has been reported.
    unserved: Vec<u64>,
    is_wired: bool,
    must_exit: bool,
}

impl Board {
    /// Loads `program` and resets the hart to its entry point. Semihosting offers `args`, which omit the program's name.
    pub fn start(program: impl AsRef<Path>, args: &[impl AsRef<OsStr>], layout: Layout) -> Result<Self, LoadError> {
        let path = program.as_ref();
        let elf = Elf::open(path)?;
        let mut host = Host::default();
        let memory = loader::load(path, &elf, &layout, &mut host.events)?;
        host.events.push(Event::ThreadStarted(THREAD));
        // picolibc makes up its own `argv[0]`, where other C libraries take it from the command line.
        let name = elf.address_of("sys_semihost_get_cmdline").is_none().then_some(path.as_os_str());
        let command_line: Vec<_> = name.into_iter().chain(args.iter().map(AsRef::as_ref)).collect();
        if name.is_none() {
            semihosting::check_picolibc_arguments(&command_line, &mut host);
        }
        let mut board = Self {
            xlen: elf.isa.xlen(),
            memory,
            hart: Hart { pc: elf.entry, ..Hart::default() },
            csrs: Csrs::new(elf.isa.xlen()),
            devices: Devices::new(&layout),
            htif: Htif::find(&elf),
            semihosting: Semihosting::new(elf.isa.xlen(), &command_line, layout.clock_hz),
            host,
            open_trap: None,
            is_masked: true,
            unserved: Vec::new(),
            is_wired: false,
            must_exit: false,
        };
        layout.wiring.iter().for_each(|wiring| board.wire(wiring));
        Ok(board)
    }

    /// False, with nothing changed, if `mtvec` does not lead to memory.
    fn enter_handler(&mut self, cause: Cause) -> bool {
        let Some(handler) = self.csrs.handler(cause).filter(|&handler| self.memory.fetch(handler).is_some()) else {
            return false;
        };
        self.csrs.enter_trap(cause, self.hart.pc);
        let from = std::mem::replace(&mut self.hart.pc, handler);
        self.hart.reservation = Hart::NO_RESERVATION;
        self.report_trap(cause, from);
        true
    }

    fn take_interrupt(&mut self, now: Clock) {
        self.devices.advance(now.cycles, &mut self.host);
        if let Some(cause) = self.csrs.interrupt_to_take(self.devices.pending(now.cycles))
            && !self.enter_handler(cause)
        {
            self.host
                .warn("an interrupt arrived with no handler; point mtvec at one before enabling interrupts".into());
            self.crash(Exception::FetchFault { address: self.csrs.handler(cause).unwrap_or(0) });
        }
    }

    fn crash(&mut self, exception: Exception) {
        self.host.events.push(Event::Crashed { thread: THREAD, exception });
        self.host.exit = Some(status_after(exception));
    }

    /// Ends a run that nothing can ever move on, as firmware without an exit call ends.
    fn halt(&mut self, how: &str) {
        let pc = self.hart.pc;
        let (detail, status) = match self.open_trap {
            Some(trap) => {
                (format!("it was handling this: {} at {:#x}", trap.exception, trap.pc), status_after(trap.exception))
            }
            None => ("exit through tohost or semihosting to give a status".into(), ExitStatus::Code(0)),
        };
        self.host.warn(format!("the program halted at {pc:#x}, in {how} that no interrupt can end; {detail}"));
        self.host.exit = Some(status);
    }

    fn jumps_to_itself(&self) -> bool {
        const COMPRESSED: u64 = 0xa001;
        const FULL: u64 = 0x6f;
        self.memory.load(self.hart.pc, 2) == Some(COMPRESSED) || self.memory.load(self.hart.pc, 4) == Some(FULL)
    }

    /// Cycles until an interrupt that `mie` lets through may become pending.
    fn cycles_to_change(&self, now: u64) -> Option<u64> {
        self.devices.cycles_to_change(now, self.csrs.enabled())
    }

    /// Blocks for input that could interrupt, and says whether it did. A board among others must not hold them up.
    fn await_input(&mut self, now: u64) -> bool {
        !self.is_wired && self.devices.await_input(now, self.csrs.enabled(), &mut self.host)
    }

    /// When a `wfi` at `time` ends, with the devices brought up to then.
    fn sleep(&mut self, mut time: u64) -> u64 {
        loop {
            self.devices.advance(time, &mut self.host);
            if self.csrs.enables(self.devices.pending(time)) || interrupted() {
                return time;
            }
            if let Some(cycles) = self.cycles_to_change(time) {
                time += cycles;
            } else if self.htif.as_ref().is_some_and(|htif| htif.has_request(&self.memory)) {
                return time;
            } else if !self.await_input(time) {
                self.halt("a wfi");
                return time;
            }
        }
    }
}

/// The signal that Linux would send, so that scripts see the same status from both kinds of program.
fn status_after(exception: Exception) -> ExitStatus {
    ExitStatus::Signal(match exception {
        Exception::IllegalInstruction { .. } | Exception::Unsupported => libc::SIGILL,
        Exception::Signal { signal, .. } => signal,
        Exception::Breakpoint => libc::SIGTRAP,
        Exception::EnvironmentCall => libc::SIGSYS,
        Exception::MisalignedAtomic { .. } => libc::SIGBUS,
        Exception::FetchFault { .. } | Exception::LoadFault { .. } | Exception::StoreFault { .. } => libc::SIGSEGV,
    })
}

impl World for Board {
    fn isa(&self) -> Isa {
        if self.xlen == Xlen::Rv32 { Isa::Rv32 } else { Isa::Rv64 }
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn schedule(&mut self, now: Clock) -> Step {
        if let Some(htif) = &self.htif {
            htif.serve(&mut self.memory, &mut self.host);
        }
        if interrupted() {
            self.host.exit.get_or_insert(ExitStatus::Signal(libc::SIGINT));
        }
        if self.host.exit.is_none() {
            self.take_interrupt(now);
        }
        let mut deadline = self.cycles_to_change(now.cycles).filter(|_| self.csrs.takes_interrupts());
        if self.host.exit.is_none() && deadline.is_none() && self.jumps_to_itself() && !self.leaves_loop_to_system() {
            if self.csrs.takes_interrupts() && self.await_input(now.cycles) {
                deadline = Some(0);
            } else {
                self.halt("a loop");
            }
        }
        if let Some(status) = self.host.exit {
            self.host.flush();
            return Step::Exit(status);
        }
        let instructions = deadline.map_or(u64::MAX, |cycles| cycles / SLOWEST_CYCLES_PER_INSTRUCTION);
        Step::Run { thread: THREAD, instructions: instructions.clamp(1, LONGEST_QUANTUM) }
    }

    fn hart(&mut self, _: ThreadId) -> &mut Hart {
        &mut self.hart
    }

    fn exception(&mut self, _: ThreadId, exception: Exception, now: Clock) {
        let pc = self.hart.pc;
        if exception == Exception::Breakpoint && semihosting::is_call(&self.memory, pc) {
            return self.semihosting.call(&mut self.hart, &mut self.memory, &mut self.host, now);
        }
        self.report_unserved(exception);
        let times = self.open_trap.filter(|trap| trap.pc == pc).map_or(1, |trap| trap.times + 1);
        self.open_trap = Some(OpenTrap { pc, exception, times });
        if times > TRAP_LOOP_LIMIT {
            self.host.warn(format!(
                "trap loop: the instruction at {pc:#x} trapped {TRAP_LOOP_LIMIT} times in a row; the handler must \
                 remove the cause or advance mepc, and must not fault itself"
            ));
            self.crash(exception);
        } else if !self.enter_handler(self.csrs.cause_of(exception, pc, &self.memory)) {
            self.host.warn("the program trapped with no handler: mtvec does not point into RAM".into());
            self.crash(exception);
        }
    }

    fn csr_read(&mut self, csr: u16, now: Clock) -> Option<u64> {
        let value = self.csrs.read(csr, now, &self.devices.clint)?;
        if csr != csr::MIP {
            return Some(value);
        }
        self.devices.advance(now.cycles, &mut self.host);
        Some(self.devices.pending(now.cycles))
    }

    fn csr_write(&mut self, csr: u16, value: u64, now: Clock) -> Option<()> {
        self.csrs.write(csr, value, now, &self.devices.clint)?;
        self.report_masking(Incident::Masked);
        Some(())
    }

    fn trap_return(&mut self, _: ThreadId) -> Option<()> {
        let pc = self.csrs.leave_trap()?;
        self.hart.pc = pc;
        self.open_trap.take_if(|trap| trap.pc != pc);
        // Outside a handler it may change tasks, as some kernels have it do.
        self.host.events.push(Event::HandlerReturned(THREAD));
        self.report_masking(Incident::Masked);
        Some(())
    }

    fn wait_for_interrupt(&mut self, now: Clock) -> Option<()> {
        if !self.csrs.may_wait() {
            return None;
        }
        if let cycles @ 1.. = self.sleep(now.cycles) - now.cycles {
            self.host.events.push(Event::Idle { cycles });
        }
        Some(())
    }

    fn device_load(&mut self, address: u64, bytes: u8, now: Clock) -> Option<u64> {
        self.devices.load(address, bytes, now.cycles, &mut self.host)
    }

    fn device_store(&mut self, address: u64, bytes: u8, value: u64, now: Clock) -> Option<()> {
        self.devices.store(address, bytes, value, now.cycles, &mut self.host)
    }

    fn watched_line(&self) -> Option<u64> {
        self.htif.as_ref().map(|htif| htif.tohost)
    }

    fn observes_cycles(&self) -> bool {
        true
    }

    fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.host.events)
    }

    fn wakes_at(&mut self, now: Clock) -> Option<u64> {
        self.devices.advance(now.cycles, &mut self.host);
        self.end_of_wait(now)
    }

    fn has_plans(&self, now: Clock) -> bool {
        self.csrs.takes_interrupts() && self.cycles_to_own_interrupt(now).is_some()
    }

    fn stubs(&self) -> Vec<Stub> {
        self.devices.stubs.clone()
    }

    fn steady_mip(&mut self, now: Clock) -> Option<u64> {
        let value = self.csr_read(csr::MIP, now)?;
        self.devices.cycles_to_change(now.cycles, u64::MAX).is_none().then_some(value)
    }

    fn drive_interrupts(&mut self, lines: u64) {
        self.devices.clint.outside_lines = lines;
    }

    fn flush_console(&mut self) {
        self.host.flush();
    }
}
