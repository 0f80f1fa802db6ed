//! What a run of several cores found beyond its metrics. It refers to nothing by id, and is stored just as it is.

use prost::{Enumeration, Message};

use crate::Defect;

/// A series over time has this many equal columns,
pub const COLUMNS: usize = 240;
/// and each is a share of its column in these parts.
pub const WHOLE: u32 = 1000;

/// The metric of cycles in which the bus and the memory worked for the core.
pub const TRANSFER: &str = "transfer_cycles";
/// The metric of cycles in which it waited while they worked for another.
pub const CONTENTION: &str = "contention_cycles";
/// The metric of cycles at a FIFO or a mailbox, in `wfi` or in a system call.
pub const WAITING: &str = "waiting_cycles";
/// The metric of misses and upgrades that another core caused.
pub const COHERENCE_MISSES: &str = "coherence_misses";
/// The metric of those in which no data passed between the cores.
pub const FALSE_SHARING_MISSES: &str = "false_sharing_misses";

/// The cores of a system, and what lies between them.
#[derive(Clone, PartialEq, Message)]
pub struct System {
    /// The modelled length of the run.
    #[prost(uint64, tag = "1")]
    pub nanoseconds: u64,
    /// An [`Ending`].
    #[prost(enumeration = "Ending", tag = "2")]
    pub ending: i32,
    /// Those that had a program.
    #[prost(message, repeated, tag = "3")]
    pub cores: Vec<Core>,
    /// Those that carried anything.
    #[prost(message, repeated, tag = "4")]
    pub links: Vec<Link>,
    /// FIFOs, then mailboxes.
    #[prost(message, repeated, tag = "5")]
    pub channels: Vec<Channel>,
    /// The dearest cache lines, from the worst.
    #[prost(message, repeated, tag = "6")]
    pub false_sharing: Vec<FalseSharing>,
    /// A mapping that promises to be quicker.
    #[prost(message, optional, tag = "7")]
    pub remapping: Option<Remapping>,
}

/// Why a run stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Ending {
    /// Every program that was to end did.
    Finished = 0,
    /// One crashed, or exited with a status other than 0.
    Failure = 1,
    /// No core could go on.
    Deadlock = 2,
    /// The time that the user allowed was up.
    Limit = 3,
    /// By Ctrl-C.
    Interrupted = 4,
}

/// One core. Cycles are of its own clock.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Core {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub machine: String,
    #[prost(uint64, tag = "3")]
    pub clock_hz: u64,
    #[prost(string, tag = "4")]
    pub program: String,
    /// The memory that holds its RAM, or empty if that is local.
    #[prost(string, tag = "5")]
    pub ram: String,
    #[prost(uint64, tag = "6")]
    pub instructions: u64,
    /// Until it ended. They include the next three.
    #[prost(uint64, tag = "7")]
    pub cycles: u64,
    #[prost(uint64, tag = "8")]
    pub transfer_cycles: u64,
    #[prost(uint64, tag = "9")]
    pub contention_cycles: u64,
    #[prost(uint64, tag = "10")]
    pub waiting_cycles: u64,
    #[prost(uint64, tag = "11")]
    pub coherence_misses: u64,
    /// As a shell reports it, if its program ended.
    #[prost(int32, optional, tag = "12")]
    pub status: Option<i32>,
    /// If the run stopped early while it waited.
    #[prost(message, optional, tag = "13")]
    pub wait: Option<Wait>,
    /// This and the rest are series over time.
    #[prost(uint32, repeated, tag = "14")]
    pub running: Vec<u32>,
    #[prost(uint32, repeated, tag = "15")]
    pub transfer: Vec<u32>,
    #[prost(uint32, repeated, tag = "16")]
    pub contention: Vec<u32>,
    #[prost(uint32, repeated, tag = "17")]
    pub waiting: Vec<u32>,
}

/// What a core waits for.
#[derive(Clone, PartialEq, Message)]
pub struct Wait {
    /// In words that can follow "waits for".
    #[prost(string, tag = "1")]
    pub what: String,
    /// Innermost first.
    #[prost(message, repeated, tag = "2")]
    pub stack: Vec<Place>,
    /// The core's other threads, if it has several that wait.
    #[prost(message, repeated, tag = "3")]
    pub others: Vec<Wait>,
}

/// A source line. The file is empty, and the line 0, if unknown.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Place {
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(string, tag = "2")]
    pub file: String,
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

/// The bus, a port of the crossbar, or a memory behind the shared cache.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Link {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub transfers: u64,
    #[prost(uint64, tag = "3")]
    pub busy_nanoseconds: u64,
    /// Summed over all transfers: the time that they queued behind other cores'.
    #[prost(uint64, tag = "4")]
    pub contention_nanoseconds: u64,
    /// A series over time.
    #[prost(uint32, repeated, tag = "5")]
    pub busy: Vec<u32>,
}

/// A FIFO or a mailbox.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Channel {
    #[prost(string, tag = "1")]
    pub name: String,
    /// `FIFO` or `mailbox`.
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(uint32, tag = "3")]
    pub depth: u32,
    /// Those that were read.
    #[prost(uint64, tag = "4")]
    pub words: u64,
    #[prost(uint32, tag = "5")]
    pub most_held: u32,
    /// How long writers waited for room.
    #[prost(uint64, tag = "6")]
    pub full_nanoseconds: u64,
    /// How long the reader waited for a word.
    #[prost(uint64, tag = "7")]
    pub empty_nanoseconds: u64,
}

/// A cache line that moved between cores for nothing.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "the names say it")]
pub struct FalseSharing {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint64, tag = "2")]
    pub misses: u64,
    #[prost(uint64, tag = "3")]
    pub cycles: u64,
    /// The dearest, by address.
    #[prost(message, repeated, tag = "4")]
    pub sharers: Vec<Sharer>,
}

/// The false misses of one core, at one source line, on one variable.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Sharer {
    #[prost(string, tag = "1")]
    pub core: String,
    #[prost(string, tag = "2")]
    pub variable: String,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, required, tag = "4")]
    pub place: Place,
    #[prost(bool, tag = "5")]
    pub writes: bool,
    #[prost(uint64, tag = "6")]
    pub misses: u64,
    #[prost(uint64, tag = "7")]
    pub cycles: u64,
}

/// Two programs on each other's cores.
#[derive(Clone, PartialEq, Message)]
pub struct Remapping {
    /// The busiest core, and the other.
    #[prost(string, repeated, tag = "1")]
    pub cores: Vec<String>,
    /// The values of `--set` that make the change.
    #[prost(string, repeated, tag = "2")]
    pub overrides: Vec<String>,
    /// A rough estimate of the run's length after it.
    #[prost(uint64, tag = "3")]
    pub nanoseconds: u64,
}

impl Core {
    /// The cycles that were not spent on anything outside the core.
    pub fn running_cycles(&self) -> u64 {
        let stalls = [self.transfer_cycles, self.contention_cycles, self.waiting_cycles];
        stalls.into_iter().fold(self.cycles, u64::saturating_sub)
    }
}

impl System {
    /// Reads the section, and checks its series.
    pub(crate) fn unpack(body: &[u8]) -> Result<Self, Defect> {
        let system = Self::decode(body)?;
        let of_cores = system.cores.iter().flat_map(|it| [&it.running, &it.transfer, &it.contention, &it.waiting]);
        let is_sound = (of_cores.chain(system.links.iter().map(|link| &link.busy)))
            .all(|series| series.len() == COLUMNS && series.iter().all(|&share| share <= WHOLE));
        if is_sound { Ok(system) } else { Err(Defect::Ragged("system")) }
    }
}
