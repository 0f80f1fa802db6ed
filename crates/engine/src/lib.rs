//! Runs a guest program under a machine description, and returns its profile.
//!
//! The caller supplies a program, a machine and optional triggers to [`run`]. The guest keeps the host's standard
//! streams. A guest that crashes or is interrupted is not an error: its status and profile come back all the same.
//!
//! It is fast because nothing is recorded per instruction. Each block is decoded and scheduled once, a run of it adds
//! one to a counter of the current calling context, and counts are multiplied by costs when the program ends. On
//! x86-64 hosts with AVX2, BMI2 and FMA, blocks are translated along with their cache and predictor probes. Elsewhere
//! an interpreter follows the same plans and gives the same numbers.
//!
//! Beyond [`Detail::Fast`], windows of the run also go through the dependence graph, which explains the cycles and, on
//! an out-of-order core, supplies them.
//!
//! [`attached`] has a core that runs a quantum at a time, as part of a larger system. [`replay`] times the path of
//! a commit trace. [`callgrind`] makes a run count by Callgrind's rules.
//!
//! A guest's `fork` forks the host process, so the caller must have no other threads. The child never returns.

mod assemble;
pub mod attached;
pub mod callgrind;
mod costs;
mod diagnosis;
mod functions;
mod heap;
mod ledger;
mod parts;
mod prefetch;
mod processor;
mod regions;
mod riscv;
mod session;
mod timeline;
mod triggers;
mod windows;
#[cfg(target_arch = "x86_64")]
mod x64;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ffi::OsString;
use std::hash::{BuildHasher, Hash, Hasher};
use std::io;
use std::path::PathBuf;

use rustc_hash::{FxBuildHasher, FxHasher};
use whyslow_guest::elf::{Program, ProgramKind};
use whyslow_guest::{ExitStatus, LoadError, World, board, linux};
use whyslow_isa::Isa;
use whyslow_machine::{Cpuid, Machine};
use whyslow_profile::{Destination, Profile, RunDetails};

use processor::Processor;
pub use riscv::replay;
use session::Session;
use triggers::Triggers;
pub use whyslow_critpath::Stitch;
pub use whyslow_stacks::{Trigger, TriggerError};
use windows::Windows;
pub use windows::{Analysis, Detail, Ideal};

/// What to run, and on what.
pub struct Options {
    pub program: Program,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// Where a dynamic program's loader and libraries are, if not in the cross toolchain's usual place.
    pub sysroot: Option<PathBuf>,
    pub machine: Machine,
    pub analysis: Analysis,
    pub start: Option<Trigger>,
    pub stop: Option<Trigger>,
    /// Ends the program.
    pub until: Option<Trigger>,
    /// The functions whose calls are timed one by one.
    pub worst: Vec<String>,
    /// Follow allocations, and charge data misses to their data too.
    pub heap: bool,
    pub callgrind: Option<callgrind::Callgrind>,
    /// Give a Linux program the true clock.
    pub real_time: bool,
    /// Hide from a Linux program which signals its caller ignores.
    pub default_signals: bool,
    /// Use the interpreter even if the host can run translated code.
    pub interpret: bool,
    /// Where the profile goes if the guest executes a host program, in which case [`run`] never returns.
    pub output: Destination,
}

/// How a run ended.
pub struct Outcome {
    /// Includes the child processes that ended before the first one.
    pub profile: Profile,
    pub status: ExitStatus,
    /// The cause and remedy, if the first process ended on an instruction that whyslow lacks.
    pub unsupported: Option<String>,
    /// The complaint, if a function that was to be idealised turned out not to exist.
    pub unknown_function: Option<String>,
}

/// Why a program could not be run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Trigger(#[from] TriggerError),
    #[error("cannot reserve memory for the machine model: {0}; check that `ulimit -v` is unlimited")]
    HostMemory(io::Error),
    #[error("an x86-64 program can be profiled only on an x86-64 computer with XSAVE (2011 or later); move to one")]
    UnfitHost,
    #[error("x86-64 programs are always translated; leave out --interpret")]
    NoInterpreter,
    #[error("--worst needs a RISC-V program, since x86-64 cycles are only estimated; build it for RISC-V")]
    NoStopwatch,
    #[error("{0} needs the dependence graph; leave out --detail fast")]
    NoGraph(&'static str),
    #[error("{0} needs the dependence graph, which does not apply to {1}, a VLIW machine; price a change with --set")]
    Scheduled(&'static str, String),
    #[error("cannot make a temporary folder for child processes' profiles: {0}; set TMPDIR to a writable folder")]
    Parts(io::Error),
    /// The machine's scratchpads or accelerators do not fit the program.
    #[error("{0}")]
    Hardware(String),
    #[error("--patterns searches RISC-V code; give the program's source, or build it for RISC-V")]
    NoPatterns,
    #[error("{0}")]
    Attach(String),
}

/// The metrics that a run may have.
pub fn metric_names() -> impl Iterator<Item = &'static str> {
    costs::METRICS.iter().map(|&(name, ..)| name)
}

/// Runs a program to its end. `progress` hears now and then how many instructions have retired.
pub fn run(options: Options, progress: &mut dyn FnMut(u64)) -> Result<Outcome, Error> {
    let Analysis { detail, ideal, stitch, save_windows, .. } = &options.analysis;
    let flags =
        [("--ideal", !ideal.is_empty()), ("--stitch", stitch.is_some()), ("--save-windows", save_windows.is_some())];
    let mut for_graph = flags.into_iter().chain([("--all-subsets", options.analysis.all_subsets)]);
    if let Some((flag, _)) = for_graph.find(|&(_, is_given)| is_given && options.machine.vliw.is_some()) {
        return Err(Error::Scheduled(flag, options.machine.name));
    }
    if let Some((flag, _)) = flags.into_iter().find(|&(_, is_given)| is_given && *detail == Detail::Fast) {
        return Err(Error::NoGraph(flag));
    }
    if options.analysis.patterns && options.program.isa == Isa::X86_64 {
        return Err(Error::NoPatterns);
    }
    let world = options.start_world()?;
    Ok(Session::new(options, world)?.run(progress))
}

impl Options {
    /// The program alone, without arguments or an environment.
    pub fn new(program: Program, machine: Machine) -> Self {
        Self {
            program,
            args: Vec::new(),
            env: Vec::new(),
            sysroot: None,
            machine,
            analysis: Analysis::default(),
            start: None,
            stop: None,
            until: None,
            worst: Vec::new(),
            heap: false,
            callgrind: None,
            real_time: false,
            default_signals: false,
            interpret: false,
            output: Destination::default(),
        }
    }

    /// Whether the program's addresses go through TLBs.
    fn is_paged(&self) -> bool {
        self.program.kind == ProgramKind::Linux
    }

    fn start_world(&self) -> Result<Box<dyn World>, LoadError> {
        Ok(match self.program.kind {
            ProgramKind::Linux => Box::new(linux::Process::start(linux::Options {
                program: self.program.path.clone(),
                name: self.program.name.clone(),
                real_time: self.real_time,
                default_signals: self.default_signals,
                cpu_info: if self.program.isa == Isa::X86_64 {
                    Cpuid::new(&self.machine).cpuinfo()
                } else {
                    String::new()
                },
                args: self.args.clone(),
                env: self.env.clone(),
                sysroot: self.sysroot.clone(),
                untraced: self.callgrind.iter().flat_map(|it| it.untraced.clone()).collect(),
            })?),
            ProgramKind::BareMetal => Box::new(board::Board::start(&self.program.path, &self.args, self.layout())?),
        })
    }

    fn layout(&self) -> board::Layout {
        board_layout(&self.machine)
    }

    fn processor(&self, world: &dyn World) -> Result<Box<dyn Processor>, Error> {
        let triggers = Triggers::new(self.start.clone(), self.stop.clone()).until(self.until.clone());
        let rules = self.callgrind.as_ref().map(|it| it.rules.clone());
        let triggers = triggers.timing(&self.worst).following(rules, self.heap);
        let windows = Windows::new(&self.machine, &self.analysis);
        Ok(match world.isa() {
            Isa::Rv32 | Isa::Rv64 => {
                let core = riscv::RiscV::new(&self.machine, world, self.is_paged(), triggers, windows, self.interpret);
                Box::new(core.map_err(Error::HostMemory)?)
            }
            Isa::X86_64 if !self.worst.is_empty() => return Err(Error::NoStopwatch),
            Isa::X86_64 if self.interpret => return Err(Error::NoInterpreter),
            #[cfg(target_arch = "x86_64")]
            Isa::X86_64 if is_x86_feature_detected!("xsave") => {
                Box::new(x86::Core::new(&self.machine, triggers, windows).map_err(Error::HostMemory)?)
            }
            Isa::X86_64 => return Err(Error::UnfitHost),
        })
    }

    /// What is known of the run before it starts.
    fn details(&self) -> RunDetails {
        let path = &self.program.path;
        let words = [path.as_os_str()].into_iter().chain(self.args.iter().map(OsString::as_os_str));
        let detail = if self.machine.vliw.is_some() { Detail::Fast } else { self.analysis.detail };
        let in_vain = (self.analysis.detail == Detail::Full && detail == Detail::Fast).then(|| {
            format!("--detail full changes nothing on {}: a VLIW machine has no dependence graph", self.machine.name)
        });
        RunDetails {
            command: words.map(|word| word.to_string_lossy().into_owned()).collect(),
            machine: self.machine.name.clone(),
            machine_fingerprint: FxBuildHasher.hash_one(&self.machine.text),
            clock_hz: self.machine.clock_hz,
            detail: detail.name().into(),
            warnings: in_vain.into_iter().collect(),
            idealised: self.analysis.ideal.iter().map(Ideal::to_string).collect(),
            repeatable: true,
            inputs_fingerprint: self.fingerprint(),
            processes: 1,
            ..RunDetails::default()
        }
    }

    /// Leaves out the program itself, which is what two profiles are compared for.
    fn fingerprint(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.args.hash(&mut hasher);
        if self.program.kind == ProgramKind::Linux {
            (&self.env, &self.sysroot).hash(&mut hasher);
        }
        // These count only when given, so that profiles saved without them still compare.
        for (name, trigger) in [("start", &self.start), ("stop", &self.stop), ("until", &self.until)] {
            trigger.iter().for_each(|trigger| (name, trigger.to_string()).hash(&mut hasher));
        }
        if self.callgrind.is_some() {
            "callgrind".hash(&mut hasher);
        }
        if self.real_time {
            "real time".hash(&mut hasher);
        }
        if self.program.isa == Isa::X86_64 {
            Cpuid::new(&self.machine).withheld().hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn board_layout(machine: &Machine) -> board::Layout {
    let whyslow_machine::Board { ram, clint, plic, uart, uart_stride, uart_irq, uart_baud, cycles_per_tick, stubs } =
        machine.board.clone();
    let stubs = stubs.into_iter().map(|stub| board::Stub { range: stub.range, value: stub.value }).collect();
    let (clock_hz, wiring) = (machine.clock_hz, None);
    board::Layout { ram, clint, plic, uart, uart_stride, uart_irq, uart_baud, stubs, cycles_per_tick, clock_hz, wiring }
}
