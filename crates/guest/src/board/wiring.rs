//! A board as one of several in a system, whose interrupts may also come from outside.

use super::Board;
use super::clint::{SOFTWARE, TIMER};
use super::csr::EXTERNAL;
use crate::{Clock, SharedRam};

const OUTSIDE_LINES: u64 = SOFTWARE | TIMER | EXTERNAL;

/// How a board is joined to others.
#[derive(Clone, Debug, Default)]
pub struct Wiring {
    /// The value of `mhartid`.
    pub hart: u32,
    /// Each at the start of a page, over the board's own RAM.
    pub shared_ram: Vec<(u64, SharedRam)>,
    /// A program that nothing can move on does not halt, so that the system can report a deadlock.
    pub must_exit: bool,
    /// For advice: the key of the system's description that lists overrides of the machine.
    pub overrides_key: Option<String>,
}

impl Board {
    pub(super) fn wire(&mut self, wiring: &Wiring) {
        (self.is_wired, self.must_exit) = (true, wiring.must_exit);
        (self.csrs.hart, self.devices.clint.hart) = (wiring.hart.into(), wiring.hart.into());
        self.host.unfinished_line = Some(Vec::new());
    }

    /// One that is stuck in the handler of a fault always may, since that gives the fault's status.
    fn may_halt(&self) -> bool {
        !self.must_exit || self.open_trap.is_some()
    }

    /// Whether a jump to itself is the system's to end or to report.
    pub(super) fn leaves_loop_to_system(&self) -> bool {
        !self.may_halt() || (self.is_wired && self.csrs.takes_interrupts() && self.csrs.enables(OUTSIDE_LINES))
    }

    /// Until an enabled interrupt is pending, if the outside changes nothing.
    pub(super) fn cycles_to_own_interrupt(&self, now: Clock) -> Option<u64> {
        if self.csrs.enables(self.devices.pending(now.cycles)) { Some(0) } else { self.cycles_to_change(now.cycles) }
    }

    /// A `wfi` that traps or halts the program is over at once.
    pub(super) fn end_of_wait(&self, now: Clock) -> Option<u64> {
        let has_request = self.htif.as_ref().is_some_and(|htif| htif.has_request(&self.memory));
        if has_request || !self.csrs.may_wait() || (self.may_halt() && !self.csrs.enables(OUTSIDE_LINES)) {
            return Some(now.cycles);
        }
        self.cycles_to_own_interrupt(now).map(|cycles| now.cycles + cycles)
    }
}
