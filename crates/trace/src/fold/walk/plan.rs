//! Decides what a step from one site to the next did to the stack. Nothing here counts or moves.

use super::stack::{Cause, Frame, Reason, find};
use super::traps::FIRMWARE;
use super::{After, Walker};
use crate::fold::Mark;
use crate::fold::code::decode::{Flow, Hint};
use crate::fold::code::{Arrival, Origin, PlacementId, SiteId, Source};
use crate::fold::queue::Ask;

/// So many commits may be missing, as in a garbled line, within so many cycles, without the stack being lost.
const MAX_MISSING: usize = 4;
const MAX_MISSING_CYCLES: u64 = 256;

pub enum Move {
    /// Stays in the frame. Another function takes it over, as a tail call.
    Jump,
    Call,
    /// To the frame at this depth.
    Return(usize),
    Trap(Cause),
    /// Another handler takes over the trap at this depth.
    Redirect(usize, Cause),
    /// A new stack begins. So many frames of the old one may be resumed.
    Start {
        parked: Option<usize>,
    },
    /// Control is in a frame that this stack does not have: an unknown caller's, or another task's.
    Reveal {
        reason: Reason,
        parked: Option<usize>,
    },
    /// These commits must have come first.
    Missing(Vec<u64>),
    /// Nothing connects the two.
    Lost,
}

pub struct Plan {
    /// The depth of the trap that ends first. The step is then from its site.
    pub resumed: Option<usize>,
    pub step: Move,
    pub to: SiteId,
    /// The same step will always mean the same.
    pub is_lasting: bool,
}

impl Plan {
    pub fn once(step: Move, to: SiteId) -> Result<Self, Ask> {
        Ok(Self { resumed: None, step, to, is_lasting: false })
    }

    pub fn lasting(step: Move, to: SiteId) -> Result<Self, Ask> {
        Ok(Self { resumed: None, step, to, is_lasting: true })
    }
}

/// A site that retired, with so many frames beneath it.
#[derive(Clone, Copy)]
pub struct Departure {
    pub site: SiteId,
    pub depth: usize,
}

impl Walker<'_> {
    pub(super) fn plan(&mut self, at: &Arrival) -> Result<Plan, Ask> {
        let from = Departure { site: self.core.site, depth: self.core.stack.frames.len() };
        match self.core.after {
            After::Start | After::Gap => self.lost(at),
            After::Trapped(cause) => self.after_trapped(from, at, cause),
            After::Retired if at.mark == Mark::Handler && !self.is_settled => {
                self.trap_unless_moved(from, at, self.cause(from.site))
            }
            After::Retired => self.leave(from, at),
        }
    }

    pub(super) fn frames(&self, from: Departure) -> &[Frame] {
        &self.core.stack.frames[..from.depth]
    }

    /// The site of `at`, if control came from `from`'s code, or returns to it.
    pub(super) fn site_near(&mut self, from: SiteId, at: &Arrival) -> Result<SiteId, Ask> {
        let placement = self.shared.code.details[from].placement;
        let is_user = self.shared.code.is_user(placement) && !self.shared.code.is_upper(at.pc);
        self.site(Origin { expected: Some(placement), crossing: Some(from), is_user }, at)
    }

    pub(super) fn site(&mut self, origin: Origin, at: &Arrival) -> Result<SiteId, Ask> {
        let placement = self.shared.code.place(origin, at, self.ahead)?;
        Ok(self.shared.code.site(placement, at))
    }

    pub(super) fn lost(&mut self, at: &Arrival) -> Result<Plan, Ask> {
        let is_user = self.seems_user(at, self.ahead.ok_or(Ask::Ahead)?);
        Plan::once(Move::Lost, self.site(Origin { expected: None, crossing: None, is_user }, at)?)
    }

    pub(super) fn leave(&mut self, from: Departure, at: &Arrival) -> Result<Plan, Ask> {
        let code = &self.shared.code;
        let (detail, flow) = (code.details[from.site], code.sites[from.site].flow);
        if code.leads_to(from.site, at.pc) {
            return self.direct(from.site, at);
        }
        let may_return = matches!(flow, Flow::Return | Flow::IndirectJump | Flow::Opaque | Flow::Unknown);
        let top = self.frames(from).last().filter(|top| may_return && top.returns_to(code, at.pc)).copied();
        if let Some(top) = top.filter(|_| !self.is_switching(from)) {
            return Plan::lasting(Move::Return(from.depth - 1), self.site_near(top.site, at)?);
        }
        if flow == Flow::TrapReturn {
            return self.trap_return(from, at);
        }
        if flow != Flow::Opaque && top.is_none() && self.is_surely_trap(from.site, at) {
            return self.trap_unless_moved(from, at, self.cause(from.site));
        }
        if flow == Flow::Opaque {
            return self.leave_opaque(from, at);
        }
        let to = self.site_near(top.map_or(from.site, |top| top.site), at)?;
        if top.is_none() && self.shared.code.opens_handler(to) && !self.returns_to_unseen_call(from, to) {
            return self.trap(at, self.cause(from.site));
        }
        let code = &mut self.shared.code;
        if flow.is_indirect() {
            code.note_exit(from.site, true);
        }
        // A boot ROM enters the firmware through t0, which looks like a return.
        let leaves_rom = flow == Flow::Return && from.depth == 0 && at.pc == FIRMWARE.start && detail.pc < at.pc;
        if leaves_rom || (code.is_start(to) && !flow.is_call() && code.details[to].placement != detail.placement) {
            return Plan::once(Move::Start { parked: None }, to);
        }
        // Without names, a process's frames would all look the same.
        if flow.is_indirect()
            && (detail.placement, code.details[to].placement) == (PlacementId::USER, PlacementId::USER)
        {
            return Plan::lasting(Move::Jump, to);
        }
        match flow {
            Flow::IndirectCall => Plan::lasting(Move::Call, to),
            Flow::IndirectJump | Flow::Return if self.is_switching(from) => self.switch(from, to, top.is_some()),
            Flow::IndirectJump => self.indirect_jump(from, to),
            Flow::Return => self.stray_return(from, at, to),
            _ => self.unexplained(from, at, to),
        }
    }

    /// A handler may swap its stack pointer back straight after a call, just as it did on entry.
    fn returns_to_unseen_call(&mut self, from: Departure, to: SiteId) -> bool {
        let code = &self.shared.code;
        let is_return = code.sites[from.site].flow == Flow::Return && from.depth == 0;
        is_return && !code.is_entry(to) && self.call_before(to).is_some()
    }

    fn direct(&mut self, from: SiteId, at: &Arrival) -> Result<Plan, Ask> {
        let code = &mut self.shared.code;
        let detail = code.details[from];
        let stays_unknown = detail.placement == PlacementId::USER
            || (detail.placement == PlacementId::SYSTEM
                && detail.next == at.pc
                && code.is_plain_page(detail.placement, at.pc));
        let to = if stays_unknown { code.site(detail.placement, at) } else { self.site_near(from, at)? };
        let code = &mut self.shared.code;
        if !self.is_inferred {
            code.note_exit(from, true);
        }
        // A call into the middle of its own function is a retpoline, or only wants the return address.
        let is_inward = code.details[to].function == detail.function && !code.is_entry(to);
        let is_call = code.sites[from].flow == Flow::Call
            && (!is_inward || (code.is_nameless(to) && detail.placement != PlacementId::USER));
        Plan::lasting(if is_call { Move::Call } else { Move::Jump }, to)
    }

    /// The innermost frame of `to`'s function.
    pub(super) fn activation(&self, from: Departure, to: SiteId) -> Option<usize> {
        let details = &self.shared.code.details;
        find(self.frames(from), |frame| details[frame.site].function == details[to].function).next()
    }

    /// The frame that returns to `to`, with none but calls above it.
    pub(super) fn caller_at(&self, from: Departure, to: SiteId) -> Option<usize> {
        let is_final = |frame: &Frame| frame.is_trap() || frame.returns_to_site(&self.shared.code, to);
        find(self.frames(from), is_final).next().filter(|&depth| !self.frames(from)[depth].is_trap())
    }

    fn indirect_jump(&mut self, from: Departure, to: SiteId) -> Result<Plan, Ask> {
        let code = &self.shared.code;
        if code.details[to].function == code.details[from.site].function || code.is_entry(to) || code.is_nameless(to) {
            return Plan::lasting(Move::Jump, to);
        }
        Plan::once(self.activation(from, to).map_or(Move::Jump, Move::Return), to)
    }

    /// The call that returns to `to`. For unknown code that is `to` itself.
    pub(super) fn call_before(&mut self, to: SiteId) -> Option<SiteId> {
        let code = &mut self.shared.code;
        let detail = code.details[to];
        if code.is_nameless(to) {
            return Some(to);
        }
        let pc = code.before(detail.placement, detail.pc, |decoded| decoded.flow.is_call())?;
        let call = code.site(detail.placement, &Arrival::new(pc, Source::Word(0)));
        let inward = code.details[call].target.and_then(|target| code.in_file(detail.placement, target));
        let is_inward = inward.is_some_and(|(program, address)| {
            let entry = code.programs[program].image.function_at(address).entry;
            entry != address && entry == code.function_of(call).entry
        });
        (!is_inward).then_some(call)
    }

    /// A return to somewhere other than the innermost call.
    pub(super) fn stray_return(&mut self, from: Departure, at: &Arrival, to: SiteId) -> Result<Plan, Ask> {
        if let Some(depth) = self.caller_at(from, to) {
            return Plan::lasting(Move::Return(depth), to);
        }
        let is_after_call = self.call_before(to).is_some();
        let (code, top) = (&self.shared.code, self.frames(from).last().copied());
        let (is_entry, is_nameless) = (code.is_entry(to), code.is_nameless(to));
        let is_local = code.details[to].function == code.details[from.site].function;
        if !is_after_call && (is_local || is_entry) {
            if !code.blocks.is_empty() || top.is_some_and(|top| top.is_trap()) {
                return Plan::lasting(Move::Jump, to);
            }
            // A trigger's window often ends at a return, and the next begins in the same function.
            let is_gap = (top.is_none() && is_local && is_entry) || self.end - self.core.now > MAX_MISSING_CYCLES;
            return if is_gap && !self.is_settled && !self.is_inferred {
                self.lost(at)
            } else {
                Plan::once(Move::Jump, to)
            };
        }
        if is_nameless
            && top.is_some_and(|top| !top.is_trap())
            && let Some(cause) = self.comes_back(from, at, to)?
        {
            return self.trap(at, cause);
        }
        let outer = self.activation(from, to).filter(|_| !is_entry && !is_nameless);
        match (top, outer) {
            // A handler's own code may set up any return address, but only a signal's can jump out of it.
            (Some(top), _) if top.is_trap() && !(top.is_signal() && outer.is_some()) => Plan::once(Move::Jump, to),
            (Some(_), _) if let Some(path) = self.missing(from, at) => Plan::once(Move::Missing(path), to),
            (_, Some(depth)) => Plan::once(Move::Return(depth), to),
            (None, _) if is_after_call => Plan::once(Move::Reveal { reason: Reason::Call, parked: None }, to),
            (Some(_), _) if is_entry || is_nameless => Plan::once(Move::Jump, to),
            (Some(_), _) if self.shared.tasks.parked.has_caller_at(&self.shared.code, to) => {
                Plan::once(Move::Reveal { reason: Reason::Call, parked: Some(from.depth) }, to)
            }
            (None, _) if !is_entry && self.shared.code.has_kernel && self.shared.code.is_upper(at.pc) => {
                Plan::once(Move::Jump, to)
            }
            _ => self.lost(at),
        }
    }

    pub(super) fn is_switching(&self, from: Departure) -> bool {
        self.core.stack.switching.is_some_and(|switching| from.depth <= switching.depth)
    }

    /// The first return or jump since the stack pointer was replaced.
    fn switch(&mut self, from: Departure, to: SiteId, is_own_return: bool) -> Result<Plan, Ask> {
        let is_certain = self.core.stack.switching.is_some_and(|switching| switching.is_certain);
        let (is_after_call, code, parked) = (self.call_before(to).is_some(), &self.shared.code, Some(from.depth));
        let step = if is_own_return || self.shared.tasks.parked.has_caller_at(code, to) {
            Move::Reveal { reason: Reason::Call, parked }
        } else if code.is_entry(to) {
            Move::Start { parked }
        } else if let Some(depth) = self.activation(from, to).filter(|_| !is_certain) {
            Move::Return(depth)
        } else if is_after_call {
            Move::Reveal { reason: Reason::Call, parked }
        } else {
            Move::Start { parked }
        };
        Plan::once(step, to)
    }

    /// A step that the instruction cannot have taken: a trap, a patch, or commits that are missing.
    fn unexplained(&mut self, from: Departure, at: &Arrival, to: SiteId) -> Result<Plan, Ask> {
        let code = &mut self.shared.code;
        let (detail, flow, arrival) = (code.details[from.site], code.sites[from.site].flow, code.details[to]);
        let is_local = arrival.function == detail.function && !code.is_nameless(to);
        // It is tried again, or the MMU has been turned on.
        if (detail.pc..=detail.last).contains(&at.pc) || (is_local && arrival.placement != detail.placement) {
            return Plan::once(Move::Jump, to);
        }
        if flow == Flow::SystemCall
            && self.frames(from).last().is_some_and(Frame::is_signal)
            && !self.shared.code.has_kernel
        {
            return self.trap_return(from, at);
        }
        let code = &mut self.shared.code;
        let is_called = matches!(flow, Flow::SystemCall | Flow::Break) && code.is_nameless(to);
        let enters_kernel = code.is_upper(at.pc) && !code.is_upper(detail.pc) && code.is_nameless(to);
        if matches!(at.source, Source::Block(..)) || is_called || enters_kernel || code.may_open_handler(to) {
            return self.trap(at, self.cause(from.site));
        }
        if let Some(plan) = self.patched(from, to) {
            return Ok(plan);
        }
        if let Some(cause) = self.comes_back(from, at, to)? {
            return self.trap(at, cause);
        }
        if flow == Flow::Unknown && at.pc.wrapping_sub(detail.pc) > 4 {
            return if self.shared.code.is_entry(to) {
                Plan::once(Move::Jump, to)
            } else {
                self.indirect_jump(from, to)
            };
        }
        let plan = match self.missing(from, at) {
            Some(path) => Plan::once(Move::Missing(path), to)?,
            None if self.is_fault(from.site, to) => return self.trap(at, Cause::Signal),
            None => self.lost(at)?,
        };
        // A process that turns out to be another program says nothing against the file.
        if !self.shared.code.is_user(detail.placement) && !self.is_inferred {
            self.shared.code.note_exit(from.site, false);
        }
        Ok(plan)
    }

    /// Whether a lone process went from a load or store straight to a function: a signal's handler that never returns.
    fn is_fault(&self, from: SiteId, to: SiteId) -> bool {
        let (code, detail) = (&self.shared.code, &self.shared.code.details[from]);
        matches!(detail.hint, Hint::Load | Hint::Store)
            && code.is_entry(to)
            && !code.has_kernel
            && self.core.has_system_calls
            && self.end - self.core.now <= MAX_MISSING_CYCLES
    }

    /// What a kernel may have rewritten an instruction to, going by where it led.
    fn patched(&mut self, from: Departure, to: SiteId) -> Option<Plan> {
        let code = &self.shared.code;
        let (detail, flow, arrival) = (&code.details[from.site], code.sites[from.site].flow, &code.details[to]);
        let program = &code.programs[code.function_of(from.site).program?];
        let is_patchable = detail.hint == Hint::Nop || matches!(flow, Flow::Jump | Flow::Call);
        if !program.is_patched() || detail.source != Source::Word(0) || code.is_nameless(to) {
            return None;
        }
        let is_close = arrival.pc.wrapping_sub(detail.pc) < 16;
        let step = if flow == Flow::Jump && self.frames(from).last().is_some_and(|top| top.returns_to(code, arrival.pc))
        {
            // A return thunk has become a return.
            self.shared.code.sites[from.site].flow = Flow::Return;
            self.shared.code.details[from.site].target = None;
            Move::Return(from.depth - 1)
        } else if is_patchable && code.is_entry(to) && !is_close {
            if flow == Flow::Jump { Move::Jump } else { Move::Call }
        } else if is_close || (is_patchable && arrival.function == detail.function) {
            Move::Jump
        } else {
            return None;
        };
        self.shared.code.note_exit(from.site, false);
        Plan::lasting(step, to).ok()
    }

    /// The fewest commits that lead to `at`, if they are very few.
    fn missing(&self, from: Departure, at: &Arrival) -> Option<Vec<u64>> {
        let code = &self.shared.code;
        if self.is_inferred || self.is_settled || self.end - self.core.now > MAX_MISSING_CYCLES {
            return None;
        }
        let placement = code.details[from.site].placement;
        let top = self.frames(from).last().filter(|top| !top.is_trap()).map(|top| code.details[top.site].next);
        let successors = |pc: u64| {
            let decoded = code.decode(placement, pc)?;
            let other = match decoded.flow {
                Flow::Return => top,
                Flow::IndirectCall | Flow::IndirectJump => code.starts_function(placement, at.pc).then_some(at.pc),
                _ => decoded.offset.map(|offset| code.offset(pc, offset)),
            };
            Some([decoded.flow.can_fall_through().then(|| code.offset(pc, decoded.length.into())), other])
        };
        let mut paths = vec![vec![code.details[from.site].last]];
        for _ in 0..=MAX_MISSING {
            let mut longer = Vec::new();
            for path in paths {
                for next in successors(path[path.len() - 1]).into_iter().flatten().flatten() {
                    if next == at.pc && path.len() > 1 {
                        return Some(path[1..].to_vec());
                    }
                    longer.push([&path[..], &[next]].concat());
                }
            }
            paths = longer;
        }
        None
    }
}
