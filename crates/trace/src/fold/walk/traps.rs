//! Plans for entering and leaving handlers, and for leaving code that is unknown.

use super::plan::{Departure, Move, Plan};
use super::stack::{Cause, Fit, Frame, Reason, Root, find, fit};
use super::{After, Walker};
use crate::fold::code::decode::Flow;
use crate::fold::code::{Arrival, Origin, PlacementId, SiteId, Source};
use crate::fold::queue::{Ask, Input};
use crate::fold::{Mark, Privilege};

const MAX_VECTORS: usize = 1024;
/// Where RISC-V systems have their RAM, and Linux on 64 bits puts no process.
pub(super) const FIRMWARE: std::ops::Range<u64> = 1 << 31..1 << 32;
/// Commits within which a boot ROM reaches it.
const BOOT_ROM: usize = 64;

impl Walker<'_> {
    /// Of a trap that follows `site`, and that the trace does not explain.
    pub(super) fn cause(&self, site: SiteId) -> Cause {
        let code = &self.shared.code;
        let detail = &code.details[site];
        let next = || code.decode(detail.placement, detail.next).map(|decoded| decoded.flow);
        match code.sites[site].flow {
            Flow::SystemCall => Cause::SystemCall,
            Flow::Break => Cause::Exception,
            Flow::Wait => Cause::Interrupt,
            // An instruction that traps does not retire, so some logs leave it out.
            Flow::Next if !self.core.has_system_calls && code.blocks.is_empty() && next() == Some(Flow::SystemCall) => {
                Cause::SystemCall
            }
            _ => Cause::Unknown,
        }
    }

    pub(super) fn is_surely_trap(&self, from: SiteId, at: &Arrival) -> bool {
        let code = &self.shared.code;
        let detail = &code.details[from];
        let has_risen =
            detail.privilege == Privilege::User && matches!(at.privilege, Privilege::Supervisor | Privilege::Machine);
        let has_left_process = code.is_user(detail.placement) && code.is_upper(at.pc);
        // The step out of a process may be a gap in the trace, unless the kernel's code is unknown.
        let is_whole = !code.blocks.is_empty() || code.flow_at(at) == Flow::Opaque;
        code.vectors.contains(&at.pc) || ((has_risen || has_left_process) && is_whole)
    }

    pub(super) fn trap(&mut self, at: &Arrival, cause: Cause) -> Result<Plan, Ask> {
        let placement = self.shared.code.details[self.core.site].placement;
        let is_user = cause == Cause::Signal && self.shared.code.is_user(placement);
        let to = self.site(Origin { expected: Some(placement), crossing: None, is_user }, at)?;
        if cause != Cause::Signal && self.shared.code.vectors.len() < MAX_VECTORS {
            self.shared.code.vectors.insert(at.pc);
        }
        Plan::once(Move::Trap(cause), to)
    }

    /// A kernel turns its MMU on by trapping to the same code at its new address.
    pub(super) fn trap_unless_moved(&mut self, from: Departure, at: &Arrival, cause: Cause) -> Result<Plan, Ask> {
        let code = &self.shared.code;
        let detail = code.details[from.site];
        let is_early_kernel = code.function_of(from.site).program.is_some_and(|it| code.programs[it].is_patched())
            && code.is_upper(at.pc) != code.is_upper(detail.pc);
        if is_early_kernel && !code.vectors.contains(&at.pc) {
            let to = self.site_near(from.site, at)?;
            if self.shared.code.details[to].function == detail.function {
                return Plan::once(Move::Jump, to);
            }
        }
        if self.shared.code.sites[from.site].flow == Flow::TrapReturn && self.core.after == After::Retired {
            let plan = self.trap(at, cause)?;
            return Plan::once(self.redirect(from), plan.to);
        }
        self.trap(at, cause)
    }

    pub(super) fn after_trapped(&mut self, from: Departure, at: &Arrival, cause: Cause) -> Result<Plan, Ask> {
        let (code, detail) = (&self.shared.code, self.shared.code.details[from.site]);
        let is_skipped = at.pc == detail.next
            && detail.pc == detail.last
            && cause != Cause::Interrupt
            && !code.vectors.contains(&at.pc);
        // The simulator handled it.
        if (at.pc == detail.pc || is_skipped) && at.mark != Mark::Handler {
            return Plan::once(Move::Jump, self.site_near(from.site, at)?);
        }
        self.trap_unless_moved(from, at, cause)
    }

    fn innermost_trap(&self, from: Departure) -> Option<usize> {
        find(self.frames(from), Frame::is_trap).next()
    }

    /// For a trap that is taken before anything has run since the return from the last.
    fn redirect(&self, from: Departure) -> Move {
        // A new task has no earlier trap.
        let first = if self.core.stack.root == Root::Nothing { Move::Trap(Cause::Unknown) } else { Move::Jump };
        self.innermost_trap(from).map_or(first, |depth| Move::Redirect(depth, Cause::Unknown))
    }

    /// Whether `at`, which nothing is known to have led to, is in a process.
    pub(super) fn seems_user(&self, at: &Arrival, ahead: &[Input]) -> bool {
        let code = &self.shared.code;
        let next = ahead.iter().filter_map(|input| code.arrival(input)).take(BOOT_ROM);
        let mut below = std::iter::once(*at).chain(next).take_while(|at| !code.is_upper(at.pc));
        let is_booting = matches!(at.source, Source::Block(..)) && self.core.after == After::Start;
        code.has_kernel
            && !code.is_upper(at.pc)
            && match at.privilege {
                Privilege::Unknown => {
                    !is_booting && !code.is_system_page(at.pc) && !below.any(|at| FIRMWARE.contains(&at.pc))
                }
                known => known == Privilege::User,
            }
    }

    /// Whether a handler at `from` has gone to a process.
    fn resumes_user(&self, from: Departure, at: &Arrival) -> bool {
        let code = &self.shared.code;
        let is_user = |site: SiteId| code.is_user(code.details[site].placement);
        let interrupted = self.innermost_trap(from).map(|depth| self.frames(from)[depth].site);
        let is_firmware = || {
            let is_opaque = code.sites[from.site].flow == Flow::Opaque;
            code.vectors.contains(&at.pc) || (is_opaque && (code.is_system_page(at.pc) || FIRMWARE.contains(&at.pc)))
        };
        code.has_kernel
            && !code.is_upper(at.pc)
            && match at.privilege {
                Privilege::Unknown => {
                    let is_bound = code.is_upper(code.details[from.site].pc) || interrupted.is_some_and(is_user);
                    (is_bound || is_user(from.site)) && !is_firmware()
                }
                known => known == Privilege::User,
            }
    }

    fn fit_at(&self, depth: usize, at: &Arrival, to: Option<SiteId>) -> Fit {
        fit(&self.shared.code, &self.core.stack.frames[..=depth], at.pc, to)
    }

    pub(super) fn trap_return(&mut self, from: Departure, at: &Arrival) -> Result<Plan, Ask> {
        let innermost = self.innermost_trap(from);
        // The return from a signal's handler is a system call, which resumes what the signal interrupted.
        let signals = find(self.frames(from), Frame::is_signal);
        let sure = innermost.into_iter().chain(signals).find(|&depth| self.fit_at(depth, at, None) >= Fit::Near);
        let is_user = self.resumes_user(from, at);
        let expected = sure.map(|depth| self.frames(from)[depth].site).or((!is_user).then_some(from.site));
        let expected = expected.map(|site| self.shared.code.details[site].placement);
        let to = self.site(Origin { expected, crossing: None, is_user }, at)?;

        let code = &mut self.shared.code;
        if sure.is_none() && (code.vectors.contains(&at.pc) || code.opens_handler(to)) {
            let to = self.trap(at, Cause::Unknown)?.to;
            return Plan::once(self.redirect(from), to);
        }
        // A new program may start at the very address that the old one's `exec` would have returned to.
        if code.is_start(to) && (sure.is_none() || Some(code.details[to].placement) != expected) {
            return Plan::once(Move::Start { parked: None }, to);
        }
        // Linux changes tasks in one place, so its returns from traps never do.
        let may_switch = !self.shared.code.is_linux && !self.is_settled;
        let best = sure.or(innermost);
        let own = best.map_or(Fit::No, |depth| self.fit_at(depth, at, Some(to)));
        let rival = if may_switch { self.shared.tasks.parked.best_fit(&self.shared.code, at.pc, to) } else { Fit::No };
        let parked = innermost.filter(|_| may_switch).map(|depth| depth + 1);
        let reason = Reason::Trap { cause: Cause::Unknown, is_retired: false };
        if rival > Fit::No && (own < Fit::Exact || rival == Fit::Exact) {
            return Plan::once(Move::Reveal { reason, parked }, to);
        }
        let code = &self.shared.code;
        let (is_entry, is_nameless) = (code.is_entry(to), code.is_nameless(to));
        let Some(depth) = best else {
            let is_local = code.details[to].function == code.details[from.site].function;
            let is_resumed = match self.core.stack.root {
                Root::Nothing => is_user && !is_nameless,
                _ => is_user || !is_nameless,
            };
            // A first instruction begins a task, unless one was interrupted there.
            let is_awaited = || match self.core.rehearsal {
                Some(_) => self.shared.tasks.parked.has_trap_at(code, at.pc),
                None => self.core.stack.root == Root::Ambiguous,
            };
            let step = match (is_resumed && (!is_entry || is_awaited()), is_local) {
                (true, false) => Move::Reveal { reason, parked: None },
                (_, true) => Move::Jump,
                _ => Move::Start { parked: None },
            };
            return Plan::once(step, to);
        };
        let step = if own > Fit::No {
            return self.resume(depth, at, to);
        } else if is_entry && is_user && code.is_linux {
            Move::Redirect(depth, Cause::Signal)
        } else if let Some(outer) = self.activation(Departure { depth: depth + 1, ..from }, to).filter(|_| !is_entry) {
            // The handler has chosen a way to recover.
            Move::Return(outer)
        } else if is_entry || is_nameless {
            Move::Start { parked }
        } else {
            Move::Reveal { reason, parked }
        };
        Plan::once(step, to)
    }

    /// Ends the trap at `depth`, and completes the transfer that it held up.
    fn resume(&mut self, depth: usize, at: &Arrival, to: SiteId) -> Result<Plan, Ask> {
        let (code, frame) = (&self.shared.code, self.core.stack.frames[depth]);
        let (detail, flow) = (code.details[frame.site], code.sites[frame.site].flow);
        let from = Departure { site: frame.site, depth };
        let is_after = |start: u64| at.pc.wrapping_sub(start) <= 4;
        let caller = self.frames(from).last().filter(|caller| !caller.is_trap());
        let is_back = |next: u64| at.pc == next || (flow == Flow::Return && is_after(next));
        let has_returned = caller.is_some_and(|caller| is_back(code.details[caller.site].next));
        let is_retry = (detail.pc..=detail.last).contains(&at.pc);
        let is_unknown = detail.placement == PlacementId::USER && code.is_nameless(to);
        let is_entry = code.is_entry(to);
        let step = match flow {
            _ if !frame.is_retired() => Move::Jump,
            Flow::Return if self.is_switching(from) && !is_retry => self.leave(from, at)?.step,
            Flow::Return | Flow::IndirectJump | Flow::Opaque if has_returned => Move::Return(depth - 1),
            _ if is_unknown => Move::Jump,
            Flow::Call if code.leads_to(frame.site, at.pc) => self.leave(from, at)?.step,
            Flow::Call if detail.target.is_some_and(is_after) && !is_retry => Move::Call,
            Flow::IndirectCall if !is_retry => Move::Call,
            Flow::Opaque if is_entry => Move::Call,
            Flow::Return if !is_retry || self.call_before(to).is_some() => self.stray_return(from, at, to)?.step,
            _ => Move::Jump,
        };
        Ok(Plan { resumed: Some(depth), step, to, is_lasting: false })
    }

    /// Whether `at` begins a handler, going by how the trace first comes back to where `from` leads.
    pub(super) fn comes_back(&mut self, from: Departure, at: &Arrival, to: SiteId) -> Result<Option<Cause>, Ask> {
        let code = &self.shared.code;
        if (!code.is_entry(to) && !code.is_nameless(to)) || self.shared.tasks.is_no_handler(at.pc) {
            return Ok(None);
        }
        let ahead = self.ahead.ok_or(Ask::Ahead)?;
        let trapped = Frame::new(from.site, Reason::Trap { cause: Cause::Unknown, is_retired: true });
        let frames: Vec<_> = self.frames(from).last().copied().into_iter().chain([trapped]).collect();
        let mut previous = *at;
        let ahead = ahead.iter().take(self.shared.tasks.search_length());
        let mut next = ahead.take_while(|it| !matches!(it, Input::Gap)).filter_map(|it| code.arrival(it));
        let back = next.find(|next| {
            // Firmware is left only by a return from the trap.
            let has_left = code.is_nameless(to) && code.is_upper(next.pc) && !code.is_upper(at.pc);
            let is_back = has_left || fit(code, &frames, next.pc, None) >= Fit::Near;
            previous = if is_back { previous } else { *next };
            is_back
        });
        let cause =
            match back.filter(|back| fit(code, &frames, back.pc, None) >= Fit::Near).map(|_| code.flow_at(&previous)) {
                Some(Flow::TrapReturn) => Some(self.cause(from.site)),
                Some(Flow::Opaque) if code.is_nameless(to) => Some(self.cause(from.site)),
                Some(Flow::Opaque | Flow::SystemCall) if !code.has_kernel => Some(Cause::Signal),
                _ => None,
            };
        self.shared.tasks.vain_searches += usize::from(back.is_none());
        if cause.is_none() {
            self.shared.tasks.note_no_handler(at.pc);
        }
        Ok(cause)
    }

    /// Any instruction may have been there, so only where it led can tell.
    pub(super) fn leave_opaque(&mut self, from: Departure, at: &Arrival) -> Result<Plan, Ask> {
        let (code, top) = (&self.shared.code, self.frames(from).last().copied());
        let detail = code.details[from.site];
        let in_handler = top.is_some_and(|top| top.is_trap() && !(top.is_signal() && code.has_kernel));
        let was_user = code.is_user(detail.placement);
        if in_handler && !was_user && self.fit_at(from.depth - 1, at, None) >= Fit::Near {
            return self.trap_return(from, at);
        }
        if self.is_surely_trap(from.site, at) && (code.vectors.contains(&at.pc) || was_user) {
            // Firmware hands a trap on to the kernel.
            let is_handed_on = in_handler && code.is_upper(at.pc) && !code.is_upper(detail.pc) && !was_user;
            return if is_handed_on { self.trap_return(from, at) } else { self.trap(at, Cause::Unknown) };
        }
        if was_user && FIRMWARE.contains(&at.pc) && code.isa == whyslow_isa::Isa::Rv64 && !FIRMWARE.contains(&detail.pc)
        {
            return self.trap(at, Cause::Unknown);
        }
        let is_user = self.resumes_user(from, at);
        let crossing = (is_user == was_user).then_some(from.site);
        let to = self.site(Origin { expected: Some(detail.placement), crossing, is_user }, at)?;
        let code = &mut self.shared.code;
        let (arrival, is_entry) = (code.details[to], code.is_entry(to));
        let changes_side = code.is_upper(at.pc) != code.is_upper(detail.pc);
        if code.is_start(to) {
            return Plan::once(Move::Start { parked: None }, to);
        } else if code.is_nameless(to) && arrival.placement == detail.placement && !changes_side {
            return Plan::lasting(Move::Jump, to);
        } else if is_user != was_user && is_user {
            return self.trap_return(from, at);
        } else if code.opens_handler(to) || (was_user && code.may_open_handler(to) && changes_side) {
            return if in_handler && !was_user { self.trap_return(from, at) } else { self.trap(at, Cause::Unknown) };
        }
        let is_nameless = code.is_nameless(to);
        if let Some(depth) = self.caller_at(from, to) {
            return Plan::once(Move::Return(depth), to);
        }
        if in_handler && !is_nameless && (!is_entry || self.fit_at(from.depth - 1, at, Some(to)) > Fit::No) {
            return self.trap_return(from, at);
        }
        match (is_entry, is_nameless) {
            _ if was_user && changes_side => self.lost(at),
            (true, _) => Plan::once(if in_handler { Move::Jump } else { Move::Call }, to),
            (_, true) => Plan::once(Move::Jump, to),
            _ if top.is_none() && self.call_before(to).is_none() => self.trap_return(from, at),
            _ => self.stray_return(from, at, to),
        }
    }
}
