//! The calls and traps in progress in one task.

use super::tallies::TallyId;
use crate::fold::code::decode::Flow;
use crate::fold::code::{Code, PlacementId, Role, SiteId};
use crate::fold::tree::{ContextId, Place};

/// A deeper stack forgets its outer half.
pub const MAX_FRAMES: usize = 1 << 19;
/// Frames that a search looks at.
const REACH: usize = 4096;
/// A handler that emulates an instruction resumes up to this many bytes further on.
const SKIP: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Unknown,
    SystemCall,
    Exception,
    Interrupt,
    Signal,
}

impl Cause {
    pub fn marker(self, code: &mut Code) -> SiteId {
        let name = match self {
            Self::Unknown => "[trap]",
            Self::SystemCall => "[trap: system call]",
            Self::Exception => "[trap: exception]",
            Self::Interrupt => "[trap: interrupt]",
            Self::Signal => "[signal]",
        };
        code.marker(name, Role::Trap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Call,
    /// If the site retired, the transfer that it began is completed when the handler returns.
    Trap {
        cause: Cause,
        is_retired: bool,
    },
}

/// A function that waits for a call or a handler.
#[derive(Clone, Copy)]
pub struct Frame {
    pub site: SiteId,
    pub reason: Reason,
    pub place: Place,
    /// `tally` is good while this is the epoch of the lane's tallies.
    pub epoch: u32,
    pub tally: TallyId,
}

/// How well a PC fits the place at which a trap left off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// A register said where to go.
    Possible,
    /// The instruction is tried again, or skipped.
    Near,
    Exact,
}

impl Frame {
    pub fn new(site: SiteId, reason: Reason) -> Self {
        Self { site, reason, place: Place::NONE, epoch: 0, tally: TallyId(0) }
    }

    pub fn is_trap(&self) -> bool {
        self.reason != Reason::Call
    }

    pub fn is_signal(&self) -> bool {
        matches!(self.reason, Reason::Trap { cause: Cause::Signal, .. })
    }

    pub fn is_retired(&self) -> bool {
        !matches!(self.reason, Reason::Trap { is_retired: false, .. })
    }

    pub fn returns_to(&self, code: &Code, pc: u64) -> bool {
        !self.is_trap() && code.details[self.site].next == pc && code.sites[self.site].flow != Flow::Opaque
    }

    /// As [`Self::returns_to`], also for a caller whose code is unknown or has since moved.
    pub fn returns_to_site(&self, code: &Code, to: SiteId) -> bool {
        let (caller, arrival) = (&code.details[self.site], &code.details[to]);
        let is_unknown = code.sites[self.site].flow == Flow::Opaque && code.is_nameless(to);
        let next = caller.address.wrapping_add(caller.next.wrapping_sub(caller.pc));
        let has_moved = caller.function == arrival.function && next == arrival.address && !code.is_nameless(to);
        self.returns_to(code, arrival.pc) || (!self.is_trap() && (is_unknown || has_moved))
    }

    /// Whether two tasks that wait in these look the same.
    pub fn is_like(&self, code: &Code, other: &Self) -> bool {
        let (own, others) = (&code.details[self.site], &code.details[other.site]);
        (own.function, self.is_trap()) == (others.function, other.is_trap())
            && (own.last == others.last || own.placement == PlacementId::USER)
    }
}

/// How well `pc` resumes the last of `frames`, which is a trap's. `to` is its site, if that is known yet.
pub fn fit(code: &Code, frames: &[Frame], pc: u64, to: Option<SiteId>) -> Fit {
    let [below @ .., frame] = frames else { return Fit::No };
    let (detail, flow) = (&code.details[frame.site], code.sites[frame.site].flow);
    let successors = match flow {
        _ if !frame.is_retired() => [Some(detail.pc), None],
        Flow::Return => [below.last().filter(|it| !it.is_trap()).map(|it| code.details[it.site].next), None],
        _ => [detail.target, flow.can_fall_through().then_some(detail.next)],
    };
    let distance = successors.into_iter().flatten().map(|successor| pc.wrapping_sub(successor)).min();
    let is_inside = (detail.pc..=detail.last).contains(&pc);
    let is_call = matches!(frame.reason, Reason::Trap { cause: Cause::SystemCall, .. });
    let is_possible = |to: SiteId| {
        let is_open = frame.is_retired() && flow.is_indirect() && (flow != Flow::Return || distance.is_none());
        let is_same = code.details[to].function == detail.function;
        (is_open && (code.is_entry(to) || code.is_nameless(to) || is_same))
            || (is_same && detail.placement == PlacementId::USER)
            || (flow == Flow::Opaque && below.last().is_some_and(|caller| caller.returns_to(code, pc)))
    };
    match distance {
        Some(0) => Fit::Exact,
        // A trace may leave out the call, or give it as not retired.
        Some(SKIP) if is_call => Fit::Exact,
        Some(..=SKIP) if !code.starts_function(detail.placement, pc) => Fit::Near,
        _ if is_inside => Fit::Near,
        _ if to.is_some_and(is_possible) => Fit::Possible,
        _ => Fit::No,
    }
}

/// The indices of the innermost frames that `is_wanted` takes, innermost first.
pub fn find(frames: &[Frame], is_wanted: impl Fn(&Frame) -> bool) -> impl Iterator<Item = usize> {
    (0..frames.len()).rev().take(REACH).filter(move |&index| is_wanted(&frames[index]))
}

/// What lies beneath a stack's frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Root {
    #[default]
    Nothing,
    Unknown,
    /// Unknown, under a context of its own, which is moved beneath the caller when a return shows that.
    Awaited {
        context: ContextId,
        grafts: u16,
    },
    /// The callers of one of several tasks.
    Ambiguous,
}

/// The stack pointer has been replaced, so the next return from this depth may be another task's.
#[derive(Clone, Copy)]
pub struct Switching {
    pub depth: usize,
    /// It is sure to be.
    pub is_certain: bool,
    /// Whose, if the source knows.
    pub task: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Stack {
    pub root: Root,
    pub frames: Vec<Frame>,
    /// What may lie beneath an ambiguous root.
    pub alternatives: Vec<Stack>,
    pub switching: Option<Switching>,
    /// Names it to the stopwatch. It is 0 until that is needed, and again once it could be another's.
    pub identity: u64,
}

impl Stack {
    pub fn new(root: Root, frames: Vec<Frame>) -> Self {
        Self { root, frames, ..Self::default() }
    }

    /// It stands for `other` too from now on.
    pub fn confuse_with(&mut self, other: &Self) {
        if self.identity != other.identity {
            self.identity = 0;
        }
    }

    pub fn begin_switch(&mut self, is_certain: bool, task: Option<u64>) {
        let depth = self.frames.len();
        let switching = self.switching.get_or_insert(Switching { depth, is_certain, task });
        // An earlier load of the stack pointer may have led to no return at all.
        if task.is_some() {
            (switching.depth, switching.task) = (depth, task);
        }
        // This keeps its return from the fast path.
        if let Some(frame) = self.frames.last_mut() {
            frame.epoch = 0;
        }
    }

    /// For when the frames move to another root.
    pub fn forget_places(&mut self) {
        self.frames.iter_mut().for_each(|frame| *frame = Frame::new(frame.site, frame.reason));
    }

    pub fn forget_outer_half(&mut self) {
        self.frames.drain(..MAX_FRAMES / 2);
        (self.root, self.switching, self.identity) = (Root::Unknown, None, 0);
        self.alternatives.clear();
    }
}
