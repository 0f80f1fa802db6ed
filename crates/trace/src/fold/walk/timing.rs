//! Tells the stopwatch what happens on a lane. Its spots are sites.

use whyslow_stacks::{Moment, Stopwatch};

use super::masking::{Change, Trap};
use super::stack::{Cause, Frame, Reason, find};
use super::{After, Walker};
use crate::fold::Mark;
use crate::fold::code::decode::Flow;
use crate::fold::code::{Arrival, Code, SiteId};

/// In a spot: it stands for where the site's jump leads, as in a table of vectors.
const THROUGH_JUMP: u64 = 1 << 32;
/// The length of `ecall`.
const SYSTEM_CALL_BYTES: u64 = 4;

/// A spot's function, and its line if that is known.
pub fn describe(code: &Code, spot: u64) -> (String, Option<String>) {
    let site = SiteId(spot as u32);
    let detail = &code.details[site];
    let pc = detail.target.filter(|_| spot & THROUGH_JUMP != 0).unwrap_or(detail.pc);
    match code.in_file(detail.placement, pc) {
        Some((program, address)) => whyslow_stacks::describe(&code.programs[program].image, address),
        None => (code.function_of(site).name.clone(), None),
    }
}

impl Walker<'_> {
    fn is_timing(&self) -> bool {
        self.shared.stopwatch.is_some() && self.core.rehearsal.is_none()
    }

    /// Does something with the stopwatch, at so many frames of the present stack.
    fn time(&mut self, depth: usize, act: impl FnOnce(&mut Stopwatch, Moment)) {
        let (shared, core) = (&mut *self.shared, &mut *self.core);
        let Some(stopwatch) = shared.stopwatch.as_mut().filter(|_| core.rehearsal.is_none()) else { return };
        if core.stack.identity == 0 {
            shared.identities += 1;
            core.stack.identity = shared.identities;
        }
        act(stopwatch, Moment { core: core.lane as usize, time: core.now, task: core.stack.identity, depth });
    }

    pub(super) fn time_returns(&mut self) {
        self.time(self.core.stack.frames.len(), Stopwatch::reach);
    }

    fn innermost_handler(&self) -> Option<usize> {
        find(&self.core.stack.frames, Frame::is_trap).next()
    }

    /// Comes before the step to `at`, which may put the present stack aside.
    pub(super) fn time_departure(&mut self, at: &Arrival) {
        let flow = self.shared.code.sites[self.core.site].flow;
        if flow != Flow::TrapReturn || self.core.after != After::Retired || !self.is_timing() {
            return;
        }
        let handler = self.innermost_handler();
        let change = self.core.masking.leave_trap(at.pc, handler.is_some());
        self.time(handler.unwrap_or(self.core.stack.frames.len()), |stopwatch, now| {
            stopwatch.reach(now);
            if change == Change::Unmask {
                stopwatch.unmask(now.core, now.time);
            }
        });
    }

    /// Follows the step from `previous` to the present site.
    pub(super) fn time_arrival(&mut self, previous: SiteId, at: &Arrival) {
        if !self.is_timing() {
            return;
        }
        self.time_returns();
        let (code, site) = (&self.shared.code, self.core.site);
        self.core.masking.note_reset(|| code.is_start(site));
        let detail = code.details[site];
        if !detail.is_timed || matches!(at.mark, Mark::Trapped | Mark::Interrupted) {
            return;
        }
        let depth = self.core.stack.frames.len();
        let top = self.core.stack.frames.last_mut().filter(|top| !top.is_trap());
        let from = top.map(|top| {
            // This keeps its return from the fast path.
            top.epoch = 0;
            u64::from(top.site.0)
        });
        let is_counting = self.core.is_counting;
        let functions: Vec<_> = code.triggers.timed_at(code.in_file(detail.placement, detail.pc)).collect();
        // The call may have begun before the trace, or in a gap.
        let is_loop = code.details[previous].function == detail.function
            && matches!(code.sites[previous].flow, Flow::Branch | Flow::Jump | Flow::IndirectJump);
        let words = [previous, site].map(|site| code.sites[site].word);
        let in_handler = self.innermost_handler().is_some();
        let written = self.core.masking.write(code.isa.xlen(), words, detail.pc, in_handler);
        let (written, end) = (written.filter(|_| !code.has_kernel), self.end);
        self.time(depth, |stopwatch, now| {
            functions.into_iter().for_each(|function| stopwatch.call(now, function, from, is_counting && !is_loop));
            let Some((change, is_guess)) = written else { return };
            if change == Change::Mask && is_counting {
                stopwatch.mask(Moment { time: end, ..now }, site.0.into(), None, from);
            }
            if is_guess {
                stopwatch.doubt_mask(now.core);
            }
            if change == Change::Unmask {
                stopwatch.unmask(now.core, end);
            }
        });
    }

    /// The trap's frame has been pushed, and `handler` is next.
    pub(super) fn time_trap(&mut self, handler: SiteId) {
        let (code, frames) = (&self.shared.code, &self.core.stack.frames);
        let Some(&Frame { site, reason: Reason::Trap { cause, is_retired }, .. }) = frames.last() else { return };
        if cause == Cause::Signal || !self.is_timing() {
            return;
        }
        let (detail, flow, depth) = (code.details[site], code.sites[site].flow, frames.len());
        let (is_interrupt, name) = match cause {
            Cause::SystemCall => (false, "system call"),
            Cause::Unknown if code.has_kernel => (true, "interrupt or fault"),
            Cause::Unknown if self.core.masking.is_surely_masked() => (false, "exception"),
            Cause::Unknown | Cause::Interrupt => (true, "interrupt"),
            Cause::Exception | Cause::Signal => (false, "exception"),
        };
        // The instruction that traps may be left out of the trace, and be tried again or skipped.
        let resumes = match flow {
            _ if !is_retired => [detail.pc, detail.next],
            Flow::SystemCall | Flow::Break => [detail.next; 2],
            _ if cause == Cause::SystemCall => [detail.next + SYSTEM_CALL_BYTES; 2],
            _ => [detail.next, detail.next + SYSTEM_CALL_BYTES],
        };
        let change =
            self.core.masking.enter_trap(if is_interrupt { Trap::Interrupt } else { Trap::Exception(resumes) });
        let spot = u64::from(handler.0) | if code.sites[handler].flow == Flow::Jump { THROUGH_JUMP } else { 0 };
        // The interrupted function's last instruction has already ended its call.
        let has_returned = is_retired && flow == Flow::Return && depth > 1 && !frames[depth - 2].is_trap();
        let (is_counting, from) = (self.core.is_counting, Some(u64::from(site.0)));
        let masks = change == Change::Mask && is_counting && !code.has_kernel;
        self.time(depth, |stopwatch, now| {
            stopwatch.reach(Moment { depth: depth - 1 - usize::from(has_returned), ..now });
            if is_interrupt {
                // They cannot have been masked after all.
                stopwatch.lose_mask(now.core);
                stopwatch.interrupt(now, spot, name, from, is_counting);
            }
            if masks {
                stopwatch.mask(now, spot, Some(name), from);
            }
        });
    }

    pub(super) fn time_sleep(&mut self, end: u64) {
        let is_counting = self.core.is_counting;
        self.time(0, |stopwatch, now| stopwatch.sleep(now.core, now.time, end, is_counting));
    }

    /// Whatever was in progress may have ended in the gap.
    pub(super) fn time_gap(&mut self) {
        self.core.masking = Default::default();
        self.time(0, |stopwatch, now| stopwatch.lose(now.core));
    }

    /// Follows each change to a lane's labels, with the name of the one that it `opened`.
    pub(super) fn time_labels(&mut self, opened: Option<&str>) {
        let (shared, core) = (&mut *self.shared, &*self.core);
        let Some(stopwatch) = &mut shared.stopwatch else { return };
        let (lane, depth) = (core.lane as usize, core.label_depths.len());
        let now = Moment { core: lane, time: core.now, task: u64::MAX - lane as u64, depth };
        stopwatch.reach(now);
        if let Some(function) = opened.and_then(|it| shared.code.triggers.timed_label(it)) {
            stopwatch.call(
                now,
                function,
                core.stack.frames.last().map(|caller| caller.site.0.into()),
                core.is_counting,
            );
        }
    }
}
