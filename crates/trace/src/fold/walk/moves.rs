//! Carries out plans: changes the stack, finds the context and its tally, and remembers the way.

use super::plan::{Move, Plan};
use super::stack::{Cause, Frame, MAX_FRAMES, Reason, Root, Stack};
use super::tallies::{Edge, TallyId};
use super::{After, Walker};
use crate::fold::code::decode::Flow;
use crate::fold::code::{Arrival, Code, Role, SiteId, Source};
use crate::fold::queue::Ask;
use crate::fold::tree::{Caller, Place};

/// The address under which a call or trap from `site` appears.
fn calling_address(code: &Code, site: SiteId, is_retired: bool) -> Option<u64> {
    let detail = &code.details[site];
    let last = if is_retired { detail.last.wrapping_sub(detail.pc) } else { 0 };
    code.function_of(site).program.map(|_| detail.address.wrapping_add(last))
}

impl Walker<'_> {
    /// Moves the lane to the site of `at`, and fires its triggers.
    pub(super) fn arrive(&mut self, at: &Arrival) -> Result<(), Ask> {
        let code = &mut self.shared.code;
        code.has_kernel |= code.is_upper(at.pc);
        self.switch_by_name(at)?;
        let plan = self.plan(at)?;
        if matches!(plan.step, Move::Reveal { .. } | Move::Start { parked: Some(_) }) && self.ahead.is_none() {
            return Err(Ask::Ahead);
        }
        // The sleep is the sleeper's, not that of whatever runs next.
        let has_slept = self.shared.code.sites[self.core.site].flow == Flow::Wait && self.core.after == After::Retired;
        if has_slept && self.end > self.core.now + 1 && !matches!(plan.step, Move::Lost) {
            self.time_sleep(self.end - 1);
            self.spend(self.end - 1);
        }
        let previous = self.core.site;
        self.time_departure(at);
        self.carry_out(plan, at);

        let (code, site) = (&mut self.shared.code, self.core.site);
        let detail = code.details[site];
        self.core.after = After::Retired;
        self.core.has_system_calls |= code.sites[site].flow == Flow::SystemCall;
        if !code.is_user(detail.placement) && !code.is_upper(at.pc) {
            code.note_system_page(at.pc);
        }
        if !detail.is_special() && !code.sites[site].is_page {
            code.recent[Code::recent_index(at.key())] = site;
        }
        // A handler's own entry and exit load the stack pointer too.
        if detail.loads_stack && !self.core.stack.frames.last().is_some_and(Frame::is_trap) {
            self.core.stack.begin_switch(code.function_of(site).role == Role::Switch, None);
        }
        self.fire(detail.watch);
        self.time_arrival(previous, at);
        Ok(())
    }

    pub(super) fn carry_out(&mut self, Plan { resumed, step, to, is_lasting }: Plan, at: &Arrival) {
        if let Some(depth) = resumed {
            self.return_to(depth);
            self.time_returns();
        }
        let code = &self.shared.code;
        let is_lasting =
            is_lasting && !self.is_inferred && !code.details[to].is_special() && !code.details[self.core.site].is_part;
        let key = is_lasting.then(|| at.key());
        match step {
            Move::Jump => self.jump(to, key),
            Move::Call => self.call(to, key),
            Move::Return(depth) => {
                let call = self.core.stack.frames[depth].site;
                self.return_to(depth);
                if self.shared.code.details[call].function != self.shared.code.details[to].function {
                    self.jump(to, None);
                } else if is_lasting {
                    self.shared.code.sites[call].back = to;
                }
            }
            Move::Trap(cause) => {
                let is_retired = self.core.after == After::Retired;
                self.push(Reason::Trap { cause, is_retired });
                if cause == Cause::SystemCall && self.shared.code.function_of(self.core.site).role == Role::Fork {
                    self.remember_fork();
                }
                self.enter_handler(to);
            }
            Move::Redirect(depth, cause) => {
                let is_retired = self.core.stack.frames[depth].is_retired();
                self.return_to(depth);
                self.push(Reason::Trap { cause, is_retired });
                self.enter_handler(to);
            }
            Move::Start { parked } => self.start_stack(to, parked),
            Move::Reveal { .. } if self.is_settled => self.jump(to, None),
            Move::Reveal { reason, parked } => return self.reveal(reason, parked, at, to),
            Move::Missing(path) => return self.make_up(&path, at, to),
            Move::Lost => self.restart(to, at),
        }
        self.core.site = to;
    }

    /// Plans the step again, now that the stack or the site has changed.
    pub(super) fn replan(&mut self, at: &Arrival, to: SiteId) {
        let was_settled = std::mem::replace(&mut self.is_settled, true);
        let ahead = self.ahead.replace(self.ahead.unwrap_or_default());
        let plan = self.plan(at).or_else(|_| Plan::once(Move::Jump, to));
        plan.into_iter().for_each(|plan| self.carry_out(plan, at));
        (self.is_settled, self.ahead) = (was_settled, ahead);
    }

    fn make_up(&mut self, path: &[u64], at: &Arrival, to: SiteId) {
        self.note_break();
        self.shared.incidents.missing += if self.core.rehearsal.is_none() { path.len() as u64 } else { 0 };
        self.is_inferred = true;
        for &pc in path {
            let missing = Arrival::new(pc, Source::Word(0));
            let site = self.shared.code.site(self.shared.code.details[self.core.site].placement, &missing);
            self.replan(&missing, site);
        }
        self.replan(at, to);
        self.is_inferred = false;
    }

    pub(super) fn note_break(&mut self) {
        if let Some(program) = self.shared.code.function_of(self.core.site).program {
            self.shared.code.programs[program].agreement.gaps += 1;
        }
    }

    fn place(&self) -> Place {
        self.core.tallies.all[self.core.tally].place
    }

    fn tally_at(&mut self, caller: Option<Caller>, site: SiteId) -> TallyId {
        let (function, shared) = (self.shared.code.details[site].function, &mut *self.shared);
        let place =
            if self.core.is_counting { shared.tree.enter(&mut shared.code, caller, function) } else { Place::NONE };
        self.core.tallies.find(place, function)
    }

    /// Goes to `to` as `caller` leads to it, counts that as a call, and keeps it as an edge if there is a key.
    fn cross(&mut self, caller: Option<Caller>, to: SiteId, is_call: bool, key: Option<u64>) {
        let (tally, callee) = (self.tally_at(caller, to), self.shared.code.details[to].function);
        // Nothing says whether a step between pages of unknown code was a call.
        let counted = caller.filter(|_| is_call || self.shared.code.sites[self.core.site].flow != Flow::Opaque);
        self.shared.tree.count_calls(counted, callee, 1);
        if let Some(key) = key {
            let edge = Edge { key, to, tally, is_call, count: 0, caller: counted, callee };
            self.core.tallies.link(self.core.tally, self.core.site, edge);
        }
        self.core.use_tally(tally);
        self.core.site = to;
    }

    fn jump(&mut self, to: SiteId, key: Option<u64>) {
        let (code, from) = (&mut self.shared.code, self.core.site);
        let callee = code.details[to].function;
        if callee != code.details[from].function {
            let address = calling_address(code, from, true);
            let caller = self.core.is_counting.then(|| self.shared.tree.tail_caller(self.place(), address)).flatten();
            return self.cross(caller, to, false, key);
        }
        let (Some(key), flow) = (key, code.sites[from].flow) else { return self.core.site = to };
        // The frames, or what follows a sleep, need a look first.
        let is_plain = !matches!(flow, Flow::Return | Flow::Opaque | Flow::Wait) && !code.sites[to].is_page;
        let successors = &mut code.sites[from].successors;
        match successors.iter_mut().find(|successor| [to, SiteId::VACANT].contains(successor)) {
            Some(successor) if is_plain => *successor = to,
            _ if flow == Flow::Wait => {}
            _ => {
                let edge = Edge { key, to, tally: self.core.tally, is_call: false, count: 0, caller: None, callee };
                self.core.tallies.link(self.core.tally, from, edge);
            }
        }
        self.core.site = to;
    }

    fn push(&mut self, reason: Reason) {
        if self.core.stack.frames.len() >= MAX_FRAMES {
            self.core.stack.forget_outer_half();
        }
        let (site, tally, epoch) = (self.core.site, self.core.tally, self.core.tallies.epoch);
        let frame = Frame { site, reason, place: self.place(), epoch, tally };
        self.core.stack.frames.push(frame);
    }

    pub(super) fn call(&mut self, to: SiteId, key: Option<u64>) {
        self.push(Reason::Call);
        let caller = self.caller_above(self.core.stack.frames.len());
        self.cross(caller, to, true, key);
    }

    fn enter_handler(&mut self, to: SiteId) {
        self.time_trap(to);
        let caller = self.caller_above(self.core.stack.frames.len());
        if let Some(marker) = caller.map(|caller| &self.shared.tree.contexts[caller.context]) {
            let (interrupted, function) = (marker.caller, marker.function);
            self.shared.tree.count_calls(interrupted, function, 1);
        }
        self.cross(caller, to, true, None);
    }

    /// The caller of the function that runs on top of so many frames, if anything is being counted.
    pub(super) fn caller_above(&mut self, depth: usize) -> Option<Caller> {
        let (code, tree) = (&mut self.shared.code, &mut self.shared.tree);
        if !self.core.is_counting {
            return None;
        }
        let Some(frame) = depth.checked_sub(1).map(|index| self.core.stack.frames[index]) else {
            let name = match self.core.stack.root {
                Root::Nothing => return None,
                Root::Awaited { context, .. } => return Some(Caller { context, address: None }),
                Root::Unknown => "[unknown callers]",
                Root::Ambiguous => "[ambiguous task]",
            };
            let marker = code.marker(name, Role::Marker);
            return Some(Caller {
                context: tree.enter(code, None, code.details[marker].function).context(),
                address: None,
            });
        };
        let address = calling_address(code, frame.site, frame.is_retired());
        let caller = Caller { context: frame.place.context(), address };
        let Reason::Trap { cause, .. } = frame.reason else { return Some(caller) };
        let marker = cause.marker(code);
        let place = tree.enter_trap(code, caller, code.details[marker].function, cause == Cause::SystemCall);
        Some(Caller { context: place.context(), address: None })
    }

    /// Goes on in the frame at `depth`.
    pub(super) fn return_to(&mut self, depth: usize) {
        let frame = self.core.stack.frames[depth];
        self.core.stack.frames.truncate(depth);
        self.core.stack.switching.take_if(|switching| switching.depth > depth);
        let place = if self.core.is_counting { frame.place } else { Place::NONE };
        let tally = self.core.tallies.find(place, self.shared.code.details[frame.site].function);
        self.core.use_tally(tally);
        self.core.site = frame.site;
    }

    pub(super) fn install(&mut self, stack: Stack, site: SiteId) {
        (self.core.stack, self.core.site) = (stack, site);
        self.settle();
    }

    /// Works out the contexts of the frames that have none, and finds the present site's tally.
    pub(super) fn settle(&mut self) {
        let depth = self.core.stack.frames.len();
        if self.core.is_counting {
            let known = self.core.stack.frames.iter().rposition(|frame| frame.place != Place::NONE);
            for index in known.map_or(0, |last| last + 1)..depth {
                let caller = self.caller_above(index);
                let (shared, frame) = (&mut *self.shared, &mut self.core.stack.frames[index]);
                let function = shared.code.details[frame.site].function;
                frame.place = shared.tree.enter(&mut shared.code, caller, function);
            }
        }
        let caller = self.caller_above(depth);
        let tally = self.tally_at(caller, self.core.site);
        self.core.use_tally(tally);
    }
}
