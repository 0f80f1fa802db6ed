//! Profiles a whole system that runs in QEMU, on a described machine.
//!
//! The caller supplies a QEMU command line, a machine and the guest's ELF files to [`profile`]. QEMU keeps the standard
//! streams. Its plugin only sends the blocks and the physical addresses of each CPU. This crate runs beside it, times
//! them as `whyslow run --detail fast` would, and hands them to the folder of `whyslow_trace`, which finds the stacks.
//!
//! It is fast because a block is planned once and linked to its successors, and because one byte says of most accesses
//! that they change nothing. The model never affects the guest, whose clock is QEMU's.

mod blocks;
mod code;
mod cpu;
mod decode;
mod emulator;
mod folding;
mod follower;
mod history;
mod metrics;
mod tasks;

use std::hash::BuildHasher;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;
use whyslow_machine::Machine;
use whyslow_profile::{Exit, MetricKind, Profile, RunDetails};
use whyslow_qemu_stream::Shared;
use whyslow_trace::fold::{self, Elf, FoldError, Trigger};

use blocks::Blocks;
use cpu::System;
pub use emulator::{Emulator, Version};
use folding::Folding;
use follower::Follower;

/// With fewer records than this at a go, it is better to let QEMU get ahead.
const FEW_RECORDS: usize = 20_000;
const SHORT_SLEEP: Duration = Duration::from_micros(200);
const LONG_SLEEP: Duration = Duration::from_millis(1);
/// How long QEMU has to end by itself once it has been asked to.
const PATIENCE: Duration = Duration::from_secs(5);

/// What to run, and on what.
pub struct Options {
    pub emulator: Emulator,
    pub machine: Machine,
    pub elfs: Vec<Elf>,
    pub start: Option<Trigger>,
    pub stop: Option<Trigger>,
}

/// How QEMU ended.
pub struct Outcome {
    pub status: ExitStatus,
    /// Absent if QEMU ended before the guest began.
    pub profile: Option<Profile>,
}

/// Why a system could not be profiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start {program}: {cause}; install QEMU, or give its path")]
    Start { program: String, cause: io::Error },
    #[error(
        "{program} does not seem to be QEMU: to --version it says {answer:?}; put a qemu-system-… command after --"
    )]
    NotQemu { program: String, answer: String },
    #[error("{program} (QEMU {version}) emulates no whole system; name a qemu-system-… command, or use `whyslow run`")]
    NotSystem { program: String, version: Version },
    #[error("{program} is QEMU {version}, and the plugin works with 7.2 to 10; use one of those")]
    Version { program: String, version: Version },
    #[error("{program} (QEMU {version}) takes no plugins: it says {answer:?}; use a build made with --enable-plugins")]
    NoPlugins { program: String, version: Version, answer: String },
    #[error("there is no timing model for {0} guests; use qemu-system-riscv64, -riscv32 or -x86_64")]
    Target(String),
    #[error("{0}")]
    Option(&'static str),
    #[error("the plugin cannot work in QEMU {0}, for the reason above")]
    Refused(Version),
    #[error("cannot reserve memory for the machine model: {0}; check that `ulimit -v` and `ulimit -f` are unlimited")]
    HostMemory(io::Error),
    #[error("cannot wait for QEMU: {0}")]
    Wait(io::Error),
    #[error(transparent)]
    Fold(#[from] FoldError),
}

/// Runs QEMU to its end. `watch` hears now and then how many instructions have retired, and says whether to stop.
pub fn profile(options: Options, watch: &mut dyn FnMut(u64) -> bool) -> Result<Outcome, Error> {
    let began = Instant::now();
    let mut details = options.details();
    let Options { emulator, machine, elfs, start, stop } = options;
    let (isa, events) = (machine.isa, metrics::of(&machine).0);
    let cycles = Some(MetricKind::Modelled);
    let (pc_bits, cycle_fractions) = (Some(isa.xlen().bits()), decode::cycle_fractions(isa));
    let folder = Folding::start(fold::Options {
        elfs,
        isa: Some(isa),
        start,
        stop,
        worst: None,
        pc_bits,
        cycles,
        events,
        cycle_fractions,
    })?;
    let system = System {
        blocks: Blocks::new(machine, emulator.shares_translations(isa)),
        folder,
        parked: tasks::Parked::default(),
        next_ticket: 0,
        ticket_holder: None,
    };
    let stream = Shared::create().map_err(Error::HostMemory)?;
    let shared = Shared::map(&stream).map_err(Error::HostMemory)?;
    let mut follower = Follower::new(shared, system);

    let mut child = emulator.start(isa, &stream)?;
    let started = Instant::now();
    let status = follow(&mut child, &mut follower, watch).inspect_err(|_| drop(child.kill()))?;
    if follower.is_refused() {
        return Err(Error::Refused(emulator.version));
    }
    if follower.instructions() == 0 {
        return Ok(Outcome { status, profile: None });
    }

    let parked = &follower.system.parked;
    details.exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
    details.threads = follower.cpus.iter().flatten().count() as u32;
    details.host_seconds = began.elapsed().as_secs_f64();
    details.facts = vec![
        ("QEMU".into(), format!("{}, for {:.2} s", emulator.version, started.elapsed().as_secs_f64())),
        ("CPUs".into(), details.threads.to_string()),
        ("Task switches".into(), parked.switches.to_string()),
    ];
    Ok(Outcome { status, profile: follower.system.folder.finish(details)? })
}

fn follow(child: &mut Child, follower: &mut Follower, watch: &mut dyn FnMut(u64) -> bool) -> Result<ExitStatus, Error> {
    let mut asked_to_end: Option<Instant> = None;
    loop {
        let records = follower.catch_up().map_err(Error::HostMemory)?;
        if let Some(status) = child.try_wait().map_err(Error::Wait)? {
            follower.finish().map_err(Error::HostMemory)?;
            return Ok(status);
        }
        match asked_to_end {
            Some(when) if when.elapsed() > PATIENCE => child.kill().map_err(Error::Wait)?,
            None if watch(follower.instructions()) || follower.is_refused() => {
                // SAFETY: the child has not been waited for, so the number is still its own.
                unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
                asked_to_end = Some(Instant::now());
            }
            _ => {}
        }
        if records < FEW_RECORDS {
            thread::sleep(if records == 0 { LONG_SLEEP } else { SHORT_SLEEP });
        }
    }
}

impl Options {
    /// What is known of the run before it starts.
    fn details(&self) -> RunDetails {
        let triggers = [&self.start, &self.stop].map(|trigger| trigger.as_ref().map(Trigger::to_string));
        let mut warnings = Vec::new();
        if !self.emulator.has_option("icount") {
            warnings.push(
                "The guest's clock was the host's, so profiling gave it more timer interrupts for the same work. \
                 QEMU's -icount shift=0,sleep=off prevents that."
                    .into(),
            );
        }
        RunDetails {
            source: "qemu".into(),
            command: self.emulator.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            machine: self.machine.name.clone(),
            machine_fingerprint: FxBuildHasher.hash_one(&self.machine.text),
            clock_hz: self.machine.clock_hz,
            detail: "fast".into(),
            inputs_fingerprint: FxBuildHasher.hash_one(triggers),
            warnings,
            ..RunDetails::default()
        }
    }
}
