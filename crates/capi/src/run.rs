//! One core from its start to its saved profile. Calls that come out of order are refused here.

use std::ffi::CString;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::{Context, Result, anyhow, bail, ensure};
use whyslow_engine::attached::{self, Answer, Core, Counts, MOST_CORES, Setup, Spot, Target};
use whyslow_guest::{Memory, Protection};
use whyslow_profile::{Metric, MetricKind, Profile};

use crate::boundary::c_string;
use crate::config::{Config, address_map};
use crate::pause::{Access, Pause, Reason};

const LAST_CYCLE: u64 = 1 << 56;
const LINES: u64 = attached::SOFTWARE_INTERRUPT | attached::TIMER_INTERRUPT | attached::EXTERNAL_INTERRUPT;

const METRICS: [(&str, &str); 4] = [
    ("bus_cycles", "Stalled for the delays that the platform gave"),
    ("idle_cycles", "Asleep in wfi"),
    ("bus_accesses", "Loads, stores and cache lines that went to the platform"),
    ("bus_errors", "Those that it refused"),
];
/// Indices into those, and into [`Counts`].
const BUS_CYCLES: usize = 0;
const IDLE_CYCLES: usize = 1;
const BUS_ACCESSES: usize = 2;
const BUS_ERRORS: usize = 3;

static CORES: AtomicUsize = AtomicUsize::new(0);

/// One of the [`MOST_CORES`].
struct Seat;

impl Seat {
    fn take() -> Result<Self> {
        let (taken, seat) = (CORES.fetch_add(1, SeqCst), Self);
        ensure!(taken < MOST_CORES, "a process can have only {MOST_CORES} cores at once; free one first");
        Ok(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        CORES.fetch_sub(1, SeqCst);
    }
}

enum Stage {
    Running { core: Box<Core>, _seat: Seat },
    Finishing,
    Finished(Box<Profile>),
}

/// What the last pause asked of the caller.
#[derive(Clone, Copy)]
enum Awaited {
    Nothing,
    Answer { access: Access, cycle: u64, spot: Spot },
    Wakening,
}

pub struct Run {
    stage: Stage,
    awaited: Awaited,
    program: PathBuf,
    pub clock_hz: u64,
    line: u32,
    /// By region.
    targets: Vec<Target>,
    address_map: Vec<(String, String)>,
    first_refusal: Option<String>,
    pub summary: Option<CString>,
}

impl Run {
    pub fn new(config: &Config) -> Result<Self> {
        let metric =
            |(name, text): (&str, &str)| Metric { description: text.into(), ..Metric::new(name, MetricKind::Modelled) };
        let setup = Setup { metrics: METRICS.map(metric).into(), ..config.setup()? };
        let machine = &setup.machine;
        Ok(Self {
            awaited: Awaited::Nothing,
            program: setup.program.path.clone(),
            clock_hz: machine.clock_hz,
            line: machine.l1d.or(machine.l1i).map_or(1, |cache| cache.line),
            targets: setup.regions.iter().map(|region| region.target).collect(),
            address_map: address_map(&setup),
            first_refusal: None,
            summary: None,
            stage: Stage::Running { _seat: Seat::take()?, core: Box::new(Core::new(setup)?) },
        })
    }

    #[inline]
    pub fn advance(&mut self, until: u64) -> Result<Pause> {
        let core = self.stage.core()?;
        if let Awaited::Answer { access, .. } = self.awaited {
            bail!(
                "the {} at {:#x} awaits its answer; call whyslow_core_answer or whyslow_core_refuse first",
                access.kind.name(),
                access.address
            );
        }
        let paused = core.run(until);
        let plain = Pause { cycle: core.cycles(), ..Pause::default() };
        let pause;
        (pause, self.awaited) = match paused {
            attached::Pause::Time => (plain, Awaited::Nothing),
            attached::Pause::Access(asked) => {
                let (access, cycle) =
                    (Access::new(&asked, core.need(), self.targets[asked.region], self.line), asked.cycle);
                (
                    Pause { reason: Reason::Access, access, cycle, ..plain },
                    Awaited::Answer { access, cycle, spot: asked.spot },
                )
            }
            attached::Pause::Idle { wakes_at } => {
                let wakes_at = wakes_at.filter(|&cycle| cycle <= LAST_CYCLE).unwrap_or(u64::MAX);
                (Pause { reason: Reason::Idle, wakes_at, ..plain }, Awaited::Wakening)
            }
            attached::Pause::Exited(status) => {
                (Pause { reason: Reason::Exited, status: status.shell_code(), ..plain }, Awaited::Nothing)
            }
        };
        Ok(pause)
    }

    /// No `value` is a bus error.
    #[inline]
    pub fn answer(&mut self, value: Option<u64>, delay: u64) -> Result<()> {
        let core = self.stage.core()?;
        let Awaited::Answer { access, cycle, spot } = self.awaited else {
            bail!("no access awaits an answer; give one only after a pause for WHYSLOW_ACCESS, and only once");
        };
        ensure!(
            delay <= LAST_CYCLE.saturating_sub(cycle),
            "a delay of {delay} cycles would pass the last cycle, 2^56; check that it is not negative"
        );
        if value.is_none() && self.first_refusal.is_none() {
            let place = core.stack(spot).first().map_or_else(String::new, |frame| match frame.line {
                0 => format!(" in {}", frame.function),
                line => format!(" in {} ({}:{line})", frame.function, frame.file),
            });
            self.first_refusal = Some(format!(
                "the platform refused a {}-byte {} at {:#x}{place}, in cycle {cycle}; if that was not meant, check its \
                 address map. The metric bus_errors has every such access",
                access.size,
                access.kind.name(),
                access.address
            ));
        }
        let mut counts = Counts::default();
        (counts[BUS_CYCLES], counts[BUS_ACCESSES], counts[BUS_ERRORS]) = (delay, 1, value.is_none().into());
        let low_bytes = value.unwrap_or(0) & u64::MAX >> (64 - 8 * access.size.min(8));
        core.answer(&Answer { value: low_bytes, delay, is_fault: value.is_none(), watches: false, counts });
        self.awaited = Awaited::Nothing;
        Ok(())
    }

    pub fn idle(&mut self, until: u64) -> Result<()> {
        let core = self.stage.core()?;
        ensure!(
            matches!(self.awaited, Awaited::Wakening),
            "the core is not asleep; let time pass only after a pause for WHYSLOW_IDLE"
        );
        ensure!(
            until <= LAST_CYCLE,
            "cycle {until} is past the last, 2^56; if wakes_at is WHYSLOW_NEVER, raise an interrupt or end the run"
        );
        let mut counts = Counts::default();
        counts[IDLE_CYCLES] = until.saturating_sub(core.cycles());
        core.idle_until(until, counts);
        Ok(())
    }

    pub fn set_interrupts(&mut self, lines: u64) -> Result<()> {
        ensure!(
            lines & !LINES == 0,
            "{:#x} is no interrupt line; combine WHYSLOW_SOFTWARE_INTERRUPT, WHYSLOW_TIMER_INTERRUPT and \
             WHYSLOW_EXTERNAL_INTERRUPT",
            lines & !LINES
        );
        self.stage.core()?.set_interrupts(lines);
        Ok(())
    }

    #[inline]
    pub fn cancel_reservation(&mut self, base: u64, size: u64) -> Result<()> {
        self.stage.core()?.break_reservation(base..base.saturating_add(size));
        Ok(())
    }

    /// Where these bytes of the core's RAM are on the host.
    pub fn ram_at(&mut self, address: u64, size: usize) -> Result<*mut u8> {
        let memory: &Memory = self.stage.core()?.memory();
        memory.host(address, size as u64, Protection::WRITE).with_context(|| {
            format!(
                "the {size} bytes at {address:#x} are not all in the core's RAM; check board.ram and what is shared"
            )
        })
    }

    pub fn check_path(&self, path: &Path) -> Result<()> {
        let is_program = |real: PathBuf| self.program.canonicalize().is_ok_and(|program| program == real);
        let problem = if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            "it names a folder".to_owned()
        } else if path.canonicalize().is_ok_and(is_program) {
            "that is the program itself".to_owned()
        } else if path.exists() && !path.is_file() {
            return Ok(());
        } else {
            let Err(error) = tempfile::tempfile_in(path.with_file_name(".")) else { return Ok(()) };
            format!("no file can be made in its folder ({})", error.kind())
        };
        Err(cannot_save(path, &problem))
    }

    pub fn save(&mut self, path: &Path) -> Result<()> {
        self.check_path(path)?;
        let profile = match mem::replace(&mut self.stage, Stage::Finishing) {
            Stage::Running { core, .. } => Box::new(self.profile_of(*core)),
            Stage::Finished(profile) => profile,
            Stage::Finishing => unreachable!("a core is not used after a panic"),
        };
        let saved = profile.save(path).map(|()| whyslow_report::summary(&profile, path, false));
        self.stage = Stage::Finished(profile);
        self.summary = Some(c_string(&saved.map_err(|error| match error {
            whyslow_profile::Error::Write { cause, .. } => cannot_save(path, &cause.to_string()),
            other => other.into(),
        })?));
        Ok(())
    }

    fn profile_of(&mut self, core: Core) -> Profile {
        let mut outcome = core.finish();
        if let Some(run) = outcome.profile.run_mut() {
            run.facts.append(&mut self.address_map);
            // A summary shows only the first few, and a refusal may be the cause of the others.
            let unsupported = outcome.unsupported.filter(|text| !run.warnings.contains(text));
            run.warnings.splice(..0, self.first_refusal.take().into_iter().chain(unsupported));
        }
        outcome.profile
    }
}

impl Stage {
    #[inline]
    fn core(&mut self) -> Result<&mut Core> {
        match self {
            Self::Running { core, .. } => Ok(core),
            _ => {
                bail!("the run ended when its profile was saved; do this before whyslow_core_save, or make a new core")
            }
        }
    }
}

fn cannot_save(path: &Path, problem: &str) -> anyhow::Error {
    anyhow!("cannot save the profile as {}: {problem}; choose another file", path.display())
}
