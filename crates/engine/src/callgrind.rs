//! What it takes to count as Callgrind would.

use std::ffi::OsString;

use whyslow_profile::MetricKind::{self, Counted, Measured, Modelled};
use whyslow_profile::{Divider, NodeId, Profile};

/// Callgrind's events, which such a run has as metrics after its usual ones. Times are in nanoseconds.
pub const EVENTS: [(&str, MetricKind); 16] = [
    ("Ir", Counted),
    ("Dr", Counted),
    ("Dw", Counted),
    ("I1mr", Modelled),
    ("D1mr", Modelled),
    ("D1mw", Modelled),
    ("ILmr", Modelled),
    ("DLmr", Modelled),
    ("DLmw", Modelled),
    ("Bc", Counted),
    ("Bcm", Modelled),
    ("Bi", Counted),
    ("Bim", Modelled),
    ("sysCount", Counted),
    ("sysTime", Measured),
    ("sysCpuTime", Measured),
];

/// A count for each of [`EVENTS`].
pub(crate) type Events = [u64; EVENTS.len()];

/// Callgrind's rules for what is collected. They hold for x86-64 programs alone.
#[derive(Clone)]
pub struct Rules {
    pub instruments_at_start: bool,
    pub collects_at_start: bool,
    pub separates_threads: bool,
    /// Each with a pattern of function names, in which `*` and `?` are wild.
    pub hooks: Vec<(Hook, String)>,
    pub times_system_calls: bool,
}

/// What happens at a function, unless it is already on the thread's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    ToggleCollect,
    DumpBefore,
    ZeroBefore,
    DumpAfter,
}

impl Hook {
    pub fn flag(self) -> &'static str {
        match self {
            Self::ToggleCollect => "--toggle-collect",
            Self::DumpBefore => "--dump-before",
            Self::ZeroBefore => "--zero-before",
            Self::DumpAfter => "--dump-after",
        }
    }
}

/// Makes a run Callgrind's.
pub struct Callgrind {
    pub rules: Rules,
    /// Patterns for the paths of programs that `exec` runs natively.
    pub untraced: Vec<String>,
    /// Called in each process, as it ends or leaves for a native program.
    pub save: Box<dyn Fn(&Ending)>,
}

/// What one process has collected.
pub struct Ending<'a> {
    /// Of this process alone.
    pub profile: &'a Profile,
    pub command: &'a [OsString],
    pub is_child: bool,
    pub(crate) dumps: Vec<(Dump, Contents)>,
}

/// One of the parts that Callgrind writes.
#[derive(Clone, Debug)]
pub struct Dump {
    pub part: u32,
    /// Present if threads are separated. The first is 1.
    pub thread: Option<u32>,
    /// What caused it, unless the program's end did.
    pub trigger: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Contents {
    Nothing,
    Everything,
    Beneath(NodeId),
}

impl Ending<'_> {
    /// Visits each dump with its costs, in order.
    pub fn try_for_each<E>(&self, mut visit: impl FnMut(&Dump, &Profile) -> Result<(), E>) -> Result<(), E> {
        let divider = std::cell::LazyCell::new(|| Divider::new(self.profile));
        self.dumps.iter().try_for_each(|(dump, contents)| match *contents {
            Contents::Everything => visit(dump, self.profile),
            Contents::Nothing => visit(dump, &divider.beneath(&[])),
            Contents::Beneath(root) => visit(dump, &divider.beneath(&[root])),
        })
    }
}
