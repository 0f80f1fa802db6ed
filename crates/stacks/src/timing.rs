//! Tells a [`Stopwatch`] what happens on the shadow stacks of one core. Its spots are run-time addresses.

use std::ops::Range;

use crate::shadow::DETOUR;
use crate::{Caller, FunctionId, Moment, Stacks, Stopwatch};

/// An address this far before a return address is within the call.
const INSIDE_CALL: u64 = 2;

impl Stacks {
    fn moment(&mut self, time: u64) -> Moment {
        Moment { core: 0, time, task: self.thread.task, depth: self.thread.frames().len() }
    }

    fn call_site(&mut self) -> Option<u64> {
        let top = self.thread.frames().first()?;
        top.is_call().then(|| (top.return_address & !DETOUR).wrapping_sub(INSIDE_CALL))
    }

    /// Does something with the stopwatch, if there is one.
    #[inline(always)]
    fn with_stopwatch(&mut self, time: u64, act: impl FnOnce(&mut Stopwatch, Moment, Option<u64>)) {
        if self.stopwatch.is_some() {
            let (now, from) = (self.moment(time), self.call_site());
            if let Some(stopwatch) = &mut self.stopwatch {
                act(stopwatch, now, from);
            }
        }
    }

    /// Must follow each transfer that translated code did not make itself.
    #[inline]
    pub fn reach(&mut self, time: u64) {
        self.with_stopwatch(time, |stopwatch, now, _| stopwatch.reach(now));
    }

    /// A chosen function is about to start. Translated code will leave its return to [`Stacks::try_return`].
    pub fn time_call(&mut self, function: usize, time: u64) {
        let counted = self.counting;
        self.with_stopwatch(time, |stopwatch, now, from| stopwatch.call(now, function, from, counted));
        self.thread.frames()[0].return_address |= DETOUR;
    }

    /// Follows [`Stacks::enter_handler`] for an interrupt.
    pub fn time_interrupt(&mut self, handler: u64, cause: &'static str, interrupted: u64, time: u64) {
        let counted = self.counting;
        self.with_stopwatch(time, |it, now, _| it.interrupt(now, handler, cause, Some(interrupted), counted));
    }

    /// Comes before [`Stacks::leave_handler`], which may put the handler's task aside.
    pub fn time_handler_return(&mut self, time: u64) {
        if let Some(above) = self.handler_frame() {
            self.with_stopwatch(time, |it, now, _| it.reach(Moment { depth: now.depth - above - 1, ..now }));
        }
    }

    /// The instruction at `pc` has masked interrupts. Or else a trap has led there: its cause, and where it was taken.
    pub fn time_mask(&mut self, pc: u64, trap: Option<(&'static str, u64)>, time: u64) {
        let (cause, taken_at) = trap.unzip();
        if self.counting {
            self.with_stopwatch(time, |it, now, from| it.mask(now, pc, cause, taken_at.or(from)));
        }
    }

    pub fn time_unmask(&mut self, time: u64) {
        self.with_stopwatch(time, |stopwatch, now, _| stopwatch.unmask(now.core, time));
    }

    /// The instruction at `pc` sleeps, which is charged to a callee: `marker`.
    pub fn sleep(&mut self, pc: u64, marker: FunctionId, during: Range<u64>) {
        if self.counting {
            let caller = Caller { context: self.current_context(), pc };
            let tally = self.tree.enter(Some(caller), marker, self.scope());
            self.charge_in(self.tree.context_of(tally), 0, during.end - during.start);
        }
        self.time_sleep(during);
    }

    /// A sleep that the caller charges itself.
    pub fn time_sleep(&mut self, during: Range<u64>) {
        let counted = self.counting;
        self.with_stopwatch(during.start, |stopwatch, now, _| stopwatch.sleep(now.core, now.time, during.end, counted));
    }
}
