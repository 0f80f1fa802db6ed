//! One core in the simulation: what it is doing, and where its time has gone.

use whyslow_engine::attached::{Access, Answer, Core, Counts, Spot};
use whyslow_guest::ExitStatus;
use whyslow_profile::system::{self, WHOLE};
use whyslow_profile::{Metric, MetricKind};

use crate::description::Description;
use crate::time::{Period, Series};

/// Indices into [`Counts`].
const TRANSFER: usize = 0;
const CONTENTION: usize = 1;
const WAITING: usize = 2;
pub(super) const COHERENCE_MISSES: usize = 3;
pub(super) const FALSE_SHARING_MISSES: usize = 4;
pub(super) const LLC_MISSES: usize = 5;

const LONG_STALL: u64 = 1000;

/// What the system charges to instructions.
pub fn metrics(description: &Description) -> Vec<Metric> {
    let all = [
        (system::TRANSFER, "Stalled while the bus and the memory worked for this core"),
        (system::CONTENTION, "Stalled while they worked for another"),
        (system::WAITING, "At a FIFO or a mailbox, in wfi, or in a system call"),
        (system::COHERENCE_MISSES, "Misses and upgrades that another core's use of the line caused"),
        (system::FALSE_SHARING_MISSES, "Those in which no data passed between the cores"),
        ("llc_misses", "Misses of the shared cache"),
    ];
    let metric =
        |&(name, text): &(&str, &str)| Metric { description: text.into(), ..Metric::new(name, MetricKind::Modelled) };
    all[..LLC_MISSES + usize::from(description.l2.is_some())].iter().map(metric).collect()
}

/// Where one of a core's regions leads.
#[derive(Clone, Copy)]
pub enum Route {
    /// `space` is added to an address, to keep it apart from the same one in another program's RAM.
    Memory {
        memory: usize,
        space: u64,
        is_shared: bool,
    },
    Channel(usize),
    /// The CLINT's `msip` of each hart of the program.
    SoftwareInterrupts {
        base: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// At the end of a quantum.
    Running,
    /// At an access that may or may not need the bus, depending on what happens before its time.
    Arriving,
    /// For a port of the bus.
    Queued,
    /// At a full or an empty channel.
    Blocked,
    Asleep,
    Exiting(ExitStatus),
    Done,
}

/// When an access could begin, and what held it up from then on, in ticks.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub ready: u64,
    pub contention: u64,
    /// When the core goes on.
    pub done: u64,
}

pub struct Seat {
    pub(super) core: Core,
    /// Its index among the description's cores, and that of its program.
    pub place: usize,
    pub(super) program: usize,
    /// By region.
    pub(super) routes: Vec<Route>,
    pub(super) is_linux: bool,
    pub(super) period: Period,
    /// In its own cycles.
    pub(super) quantum: u64,
    pub(super) state: State,
    /// Its timer may have fired meanwhile, which it notices only between quanta.
    pub(super) has_stalled_long: bool,
    /// When it paused.
    pub(super) since: u64,
    pub(super) access: Option<Access>,
    /// When that began to queue for the bus.
    pub(super) ready: u64,
    /// The interrupts that the system holds high.
    pub(super) lines: u64,
    /// Where it polls for good, and what.
    pub(super) spin: Option<(Spot, Option<u64>)>,
    /// Indexed as [`Counts`].
    stalls: [Series; 3],
    coherence_misses: u64,
    /// When it ended, and how.
    ended: (u64, Option<ExitStatus>),
}

impl Seat {
    pub fn new(core: Core, place: usize, program: usize, routes: Vec<Route>, is_linux: bool) -> Self {
        Self {
            core,
            place,
            program,
            routes,
            is_linux,
            period: Period::default(),
            quantum: 1,
            state: State::Running,
            has_stalled_long: false,
            since: 0,
            access: None,
            ready: 0,
            lines: 0,
            spin: None,
            stalls: Default::default(),
            coherence_misses: 0,
            ended: (0, None),
        }
    }

    #[inline]
    pub(super) fn access(&self) -> &Access {
        self.access.as_ref().expect("the core has paused at an access")
    }

    #[inline]
    pub(super) fn route(&self) -> Route {
        self.routes[self.access().region]
    }

    pub(super) fn last_active(&self) -> u64 {
        if self.state == State::Done { self.ended.0 } else { self.since }
    }

    /// The cycles that the core would stall for an access of this timing.
    #[inline]
    pub(super) fn delay(&self, timing: &Timing) -> u64 {
        self.period.cycles(timing.done.saturating_sub(self.since))
    }

    /// Completes the access. Its stall is divided into waiting, contention and transfer, in that order.
    #[inline]
    pub(super) fn answer(&mut self, timing: Timing, mut answer: Answer) {
        answer.delay = self.delay(&timing);
        self.has_stalled_long = answer.delay > self.quantum.min(LONG_STALL);
        if answer.delay > 0 {
            let waiting = self.period.cycles(timing.ready - self.since).min(answer.delay);
            let contention = self.period.cycles(timing.contention).min(answer.delay - waiting);
            for (kind, cycles) in
                [(WAITING, waiting), (CONTENTION, contention), (TRANSFER, answer.delay - waiting - contention)]
            {
                answer.counts[kind] = cycles;
                self.spend(kind, cycles);
            }
        }
        self.coherence_misses += answer.counts[COHERENCE_MISSES];
        self.core.answer(&answer);
    }

    #[inline]
    fn spend(&mut self, kind: usize, cycles: u64) {
        let start = self.since;
        self.since += self.period.ticks(cycles);
        self.stalls[kind].add(start..self.since);
    }

    pub(super) fn wait_until(&mut self, time: u64) {
        let mut counts = Counts::default();
        counts[WAITING] = self.period.cycles(time.saturating_sub(self.since));
        self.spend(WAITING, counts[WAITING]);
        self.core.idle_until(self.period.cycles(self.since), counts);
    }

    pub(super) fn end(&mut self, time: u64, status: Option<ExitStatus>) {
        if matches!(self.state, State::Asleep | State::Blocked) {
            self.wait_until(time);
        }
        if std::mem::replace(&mut self.state, State::Done) != State::Done {
            self.ended = (time, status);
        }
    }

    /// For a run that lasted until `end`.
    pub(super) fn report(mut self, description: &Description, end: u64) -> (system::Core, whyslow_engine::Outcome) {
        let (described, cycles) = (&description.cores[self.place], self.core.cycles());
        let mut alive = Series::default();
        alive.add(0..self.ended.0);
        let [transfer, contention, waiting] = self.stalls.each_ref().map(|series| series.columns(end));
        let stalled = |column: usize| (transfer[column] + contention[column] + waiting[column]).min(WHOLE);
        let running = alive.columns(end).into_iter().enumerate().map(|(at, alive)| alive.saturating_sub(stalled(at)));
        let running = running.collect();
        let [transfer_cycles, contention_cycles, waiting_cycles] = self.stalls.map(|it| self.period.cycles(it.total));
        let outcome = self.core.finish();
        let core = system::Core {
            name: described.name.clone(),
            machine: described.machine.name.clone(),
            clock_hz: described.machine.clock_hz,
            program: description.programs[self.program].name.clone(),
            ram: described.ram.map_or_else(String::new, |memory| description.memories[memory].name.clone()),
            instructions: outcome.profile.metric("instructions").map_or(0, |metric| outcome.profile.total(metric)),
            cycles,
            transfer_cycles,
            contention_cycles,
            waiting_cycles,
            coherence_misses: self.coherence_misses,
            status: self.ended.1.map(ExitStatus::shell_code),
            wait: None,
            running,
            transfer,
            contention,
            waiting,
        };
        (core, outcome)
    }
}
