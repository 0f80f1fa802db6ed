//! A RISC-V core inside someone else's system: it runs a quantum at a time, and asks its caller about chosen addresses.
//!
//! The caller describes a [`Core`] with a [`Setup`], whose [`Region`]s are the addresses that it wants to hear of.
//! All others belong to the machine's board, as in [`crate::run`]: its RAM, timer, console and semihosting. Then it
//! calls [`Core::run`] again and again, and does what each [`Pause`] says:
//!
//! ```no_run
//! # fn demonstrate(setup: whyslow_engine::attached::Setup) -> Result<(), whyslow_engine::Error> {
//! use whyslow_engine::attached::{Answer, Core, Pause};
//!
//! let mut core = Core::new(setup)?;
//! let mut until = 1000;
//! loop {
//!     match core.run(until) {
//!         // Let the rest of the system catch up with `core.cycles()`.
//!         Pause::Time => until = core.cycles() + 1000,
//!         // Here every load gives 42, and every access takes three cycles more than the machine's own RAM would.
//!         Pause::Access(_) => core.answer(&Answer { value: 42, delay: 3, ..Answer::default() }),
//!         // In `wfi`. Pass time up to the core's timer, or up to a call of `core.set_interrupts`.
//!         Pause::Idle { wakes_at: Some(cycle) } => core.idle_until(cycle, Default::default()),
//!         Pause::Idle { wakes_at: None } | Pause::Exited(_) => break,
//!     }
//! }
//! let profile = core.finish().profile;
//! # Ok(()) }
//! ```
//!
//! - **Time** is the core's own cycles from reset, delays and sleep included. [`Access::cycle`] is exact whatever the
//!   quantum. A quantum ends only at a loop edge or a call, so it overshoots a little.
//! - **No callbacks.** The caller may do anything between calls, such as run other cores or switch coroutines. Any
//!   number of cores up to [`MOST_CORES`] may exist at once. They are not `Sync`; one may be used from different host
//!   threads only if those take strict turns.
//! - **Delays** add to the machine's own latency, stall the core for their whole length, and are charged to the
//!   instruction and calling context that suffered them. So are [`Counts`] of the caller's own metrics.
//! - **Code** must be in RAM. It cannot be fetched from a [`Target::Device`].
//! - **Interrupts** are levels, taken at the next loop edge or call. An access that waits is not interrupted.
//! - **[`Core::finish`]** may come at any pause, even one that has not been answered. The profile is that of
//!   `--detail fast`, with a timeline in nanoseconds.
//! - **The host process** gets handlers for SIGSEGV, SIGBUS and SIGFPE. The board's console is its standard output,
//!   written a line at a time.
//!
//! A caller that models caches and coherence also has [`Target::Cached`], [`Core::need`] and [`Core::snoop`]. One that
//! does not can ignore them, and will only meet loads and stores.

use std::ffi::OsString;
use std::ops::Range;

use whyslow_guest::elf::Program;
use whyslow_guest::{ExitStatus, SharedRam};
use whyslow_machine::Machine;
use whyslow_profile::Metric;
use whyslow_stacks::ContextId;

pub use crate::session::attached::Core;

/// Translated code and predictors must lie in the host's lowest 2 GiB, which hold no more.
pub const MOST_CORES: usize = 32;
pub const MOST_METRICS: usize = 6;

/// The bits of `mip` that [`Core::set_interrupts`] can drive.
pub const SOFTWARE_INTERRUPT: u64 = 1 << 3;
pub const TIMER_INTERRUPT: u64 = 1 << 7;
pub const EXTERNAL_INTERRUPT: u64 = 1 << 11;

/// An amount of each of [`Setup::metrics`].
pub type Counts = [u64; MOST_METRICS];

/// What a core runs, and what it is connected to.
#[derive(Clone)]
pub struct Setup {
    /// Of the machine's instruction set, which must be RISC-V.
    pub program: Program,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    pub machine: Machine,
    /// The value of `mhartid`.
    pub hart: u32,
    /// Where they overlap the first counts. A device may hide one of the board's, but not RAM.
    pub regions: Vec<Region>,
    /// RAM that other cores may have too, each at the start of a page. It hides the board's, and the program may load
    /// into it.
    pub shared_ram: Vec<(u64, SharedRam)>,
    /// At most [`MOST_METRICS`] for the profile. One that has the name of a usual metric replaces it.
    pub metrics: Vec<Metric>,
    /// Use the interpreter even if the host can run translated code.
    pub interpret: bool,
    /// A `wfi` or a jump to itself that no interrupt can end goes on for ever, and does not halt the program.
    pub must_exit: bool,
    /// For advice: the key of the caller's own description that lists overrides of the machine.
    pub overrides_key: Option<String>,
}

impl Setup {
    /// Hart 0 with no arguments and no regions.
    pub fn new(program: Program, machine: Machine) -> Self {
        let (args, regions, shared_ram, metrics) = Default::default();
        Self {
            program,
            args,
            machine,
            hart: 0,
            regions,
            shared_ram,
            metrics,
            interpret: false,
            must_exit: false,
            overrides_key: None,
        }
    }
}

/// Addresses that the caller hears of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u64>,
    pub target: Target,
}

/// What lies in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The caller has the data, and gives it and a delay for every access. An atomic operation is a load and a store.
    Device,
    /// RAM has the data. The caller gives a delay for every access.
    Uncached,
    /// RAM has the data, and the machine's first level caches it. The caller gives a delay for each line that moves. If
    /// it `is_shared`, the caller also hears of stores to clean lines. Without a data cache this is [`Self::Uncached`].
    Cached { is_shared: bool },
}

/// Why [`Core::run`] has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// The quantum is over. This also comes, early, before a system call or a call to the host, so that those of
    /// several cores can take effect in order.
    Time,
    /// [`Core::answer`] must follow.
    Access(Access),
    /// The core has nothing to do before this cycle, if ever, unless an interrupt or another thread wakes it. Time
    /// passes only by [`Core::idle_until`].
    Idle { wakes_at: Option<u64> },
    /// The program has ended, crashed or been stopped by Ctrl-C. Every later call says so again.
    Exited(ExitStatus),
}

/// What the core wants of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    pub atomicity: Atomicity,
    /// It may be misaligned, and so reach past the region.
    pub address: u64,
    /// 1, 2, 4 or 8, or 0 for a whole line.
    pub bytes: u8,
    /// What a store to a device writes, zero-extended.
    pub value: u64,
    /// An index into [`Setup::regions`].
    pub region: usize,
    /// When the access begins.
    pub cycle: u64,
    pub spot: Spot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load,
    Store,
    /// A line of code has been refilled from a cached region since the last pause.
    Fetch,
    /// A dirty line of a cached region has been evicted since the last pause.
    Writeback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomicity {
    None,
    /// A load-reserved. Its reservation stands until [`Core::break_reservation`] or [`Core::snoop`] ends it.
    Reserves,
    /// A store-conditional whose reservation stood when the core paused. On a device it then always succeeds.
    Conditional,
    /// An atomic operation, or on a device either half of one.
    Locked,
}

/// The caller's reply to an [`Access`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Answer {
    /// What a load from a device reads.
    pub value: u64,
    /// Cycles that the core stalls.
    pub delay: u64,
    /// The device refuses, so the access traps as one to an unmapped address does.
    pub is_fault: bool,
    /// In a cached region: pause at the next access to this line too, even if it hits.
    pub watches: bool,
    pub counts: Counts,
}

/// What must come from outside for an access to complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It hits a line that is watched.
    Nothing,
    /// It is a store to a clean line.
    Ownership,
    Line,
    /// It bypasses the cache, or is written through.
    Word,
    /// It is a store-conditional that has lost its reservation, and touches nothing.
    Failure,
}

/// An instruction in one calling context of one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub(crate) context: ContextId,
    pub(crate) pc: u64,
}

/// One level of a call stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub function: String,
    /// Empty, and 0, without debug information.
    pub file: String,
    pub line: u32,
}
