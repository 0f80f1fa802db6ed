//! Stacks that are put aside, and which of them resumes.
//!
//! PCs do not name a task, but its returns do. A *rehearsal* follows the trace ahead without counting, on an empty stack,
//! and notes each frame that control returns into. Those frames pick the task, or stand for callers that were never seen.

use rustc_hash::{FxHashMap, FxHashSet};

use super::stack::{Cause, Fit, Frame, Reason, Root, Stack, find, fit};
use super::{After, Core, Walker, sprint};
use crate::fold::Mark;
use crate::fold::code::decode::Flow;
use crate::fold::code::{Arrival, Code, Role, SiteId, Source};
use crate::fold::queue::{Ask, Input, LOOK_AHEAD};
use crate::fold::tree::MAX_DEPTH;

/// Ended tasks look like waiting ones, so the oldest are forgotten past so many, or so many frames in all.
const MAX_PARKED: usize = 4096;
const MAX_NAMED: usize = 1 << 16;
const MAX_PARKED_FRAMES: usize = 1 << 21;
const MAX_ALTERNATIVES: usize = 16;
/// Roots that can still be moved beneath their callers.
const MAX_AWAITED: usize = 4096;
/// A rehearsal looks for its answer after each of its first so many frames.
const EARLY_FRAMES: usize = 64;

struct Parked {
    stack: Stack,
    /// The number of tasks that wait like this. A fork's stack, which any child may copy, has none.
    copies: u32,
    /// When the first was put aside.
    time: u64,
    /// The one lane on which it can resume.
    lane: Option<u32>,
}

#[derive(Default)]
pub struct Tasks {
    parked: Vec<Parked>,
    named: FxHashMap<u64, Stack>,
    frames: usize,
    /// Every task has been seen since it began.
    is_complete: bool,
    awaited: usize,
    no_handlers: FxHashSet<u64>,
}

/// A frame that control has returned into.
#[derive(Clone, Copy)]
struct Revealed {
    frame: Frame,
    pc: u64,
    to: SiteId,
}

#[derive(Default)]
pub struct Rehearsal {
    /// Innermost first.
    revealed: Vec<Revealed>,
    /// Control has left the stack.
    is_over: bool,
}

/// How far a stack goes along with the frames that were revealed.
struct Agreement {
    matched: usize,
    first: Fit,
    is_contradicted: bool,
    /// What is left of the stack: so many of its frames, and a call that a trap held up.
    depth: usize,
    held_call: Option<SiteId>,
}

fn compare(code: &Code, stack: &Stack, revealed: &[Revealed]) -> Agreement {
    let (mut depth, mut held_call, mut first) = (stack.frames.len(), None, Fit::Exact);
    for (matched, seen) in revealed.iter().enumerate() {
        let frames = &stack.frames[..depth];
        let stop = |is_contradicted| Agreement { matched, first, is_contradicted, depth, held_call };
        if seen.frame.is_trap() {
            let trap = find(frames, Frame::is_trap).next().filter(|&trap| matched > 0 || trap + 1 == depth);
            let Some(trap) = trap else { return stop(matched == 0) };
            let fits = fit(code, &frames[..=trap], seen.pc, Some(seen.to));
            if fits == Fit::No {
                return stop(true);
            }
            let (frame, detail) = (frames[trap], &code.details[frames[trap].site]);
            let flow = code.sites[frame.site].flow;
            let is_done = frame.is_retired() && (fits == Fit::Exact || !(detail.pc..=detail.last).contains(&seen.pc));
            first = if matched == 0 { fits } else { first };
            held_call = (is_done && flow.is_call()).then_some(frame.site);
            depth = trap - usize::from(is_done && flow == Flow::Return && trap > 0 && !frames[trap - 1].is_trap());
        } else if let Some(call) = held_call {
            if !Frame::new(call, Reason::Call).returns_to_site(code, seen.to) {
                return stop(true);
            }
            held_call = None;
        } else {
            match frames.last() {
                Some(frame) if frame.returns_to_site(code, seen.to) => depth -= 1,
                Some(_) => return stop(true),
                None => return stop(matched == 0 || stack.root == Root::Nothing),
            }
        }
    }
    Agreement { matched: revealed.len(), first, is_contradicted: false, depth, held_call }
}

/// How many of their innermost frames look the same.
fn in_common(code: &Code, one: &[Frame], other: &[Frame]) -> usize {
    one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one.is_like(code, other)).count()
}

fn is_like(code: &Code, one: &Stack, other: &Stack) -> bool {
    let length = one.frames.len();
    one.root == other.root && length == other.frames.len() && in_common(code, &one.frames, &other.frames) == length
}

impl Tasks {
    fn waiting(&self) -> impl Iterator<Item = &[Frame]> {
        self.parked.iter().filter(|parked| parked.copies > 0).map(|parked| &parked.stack.frames[..])
    }

    pub fn has_caller_at(&self, code: &Code, to: SiteId) -> bool {
        self.waiting().any(|frames| frames.last().is_some_and(|top| top.returns_to_site(code, to)))
    }

    pub fn best_fit(&self, code: &Code, pc: u64, to: SiteId) -> Fit {
        let trapped = self.waiting().filter(|frames| frames.last().is_some_and(Frame::is_trap));
        trapped.map(|frames| fit(code, frames, pc, Some(to))).max().unwrap_or(Fit::No)
    }

    pub fn is_no_handler(&self, pc: u64) -> bool {
        self.no_handlers.contains(&pc)
    }

    pub fn note_no_handler(&mut self, pc: u64) {
        if self.no_handlers.len() == 1 << 20 {
            self.no_handlers.clear();
        }
        self.no_handlers.insert(pc);
    }

    /// `is_new` says that it is a task of its own, and not another guess at one that may be here already.
    fn add(&mut self, code: &Code, parked: Parked, is_new: bool) {
        let is_same = |old: &&mut Parked| {
            (old.lane, old.copies == 0) == (parked.lane, parked.copies == 0) && is_like(code, &old.stack, &parked.stack)
        };
        if let Some(old) = self.parked.iter_mut().rev().find(is_same) {
            old.copies = old.copies.saturating_add(u32::from(is_new) * parked.copies);
            return;
        }
        self.frames += parked.stack.frames.len();
        self.parked.push(parked);
        while self.parked.len() > MAX_PARKED || (self.frames > MAX_PARKED_FRAMES && !self.parked.is_empty()) {
            self.frames -= self.parked.remove(0).stack.frames.len();
            self.is_complete = false;
        }
    }

    fn take(&mut self, index: usize) -> Stack {
        let parked = &mut self.parked[index];
        if parked.copies != 1 {
            parked.copies = parked.copies.saturating_sub(1);
            return parked.stack.clone();
        }
        self.frames -= parked.stack.frames.len();
        self.parked.remove(index).stack
    }

    /// The stack of the task that the revealed frames belong to, or what all that they could belong to have in common.
    fn choose(&mut self, code: &Code, candidates: &[usize], revealed: &[Revealed]) -> Option<Stack> {
        let compared = candidates.iter().map(|&index| (index, compare(code, &self.parked[index].stack, revealed)));
        let is_possible = |it: &Agreement| !it.is_contradicted || (self.is_complete && it.matched > 0);
        let mut best: Vec<_> = compared.filter(|(_, agreement)| is_possible(agreement)).collect();
        let rank = |agreement: &Agreement| (agreement.matched, !agreement.is_contradicted, agreement.first);
        let top = best.iter().map(|(_, agreement)| rank(agreement)).max()?;
        best.retain(|(_, agreement)| rank(agreement) == top);
        let rest = |(index, agreement): &(usize, Agreement)| {
            let stack = &self.parked[*index].stack;
            let held = agreement.held_call.map(|site| Frame::new(site, Reason::Call));
            Stack::new(stack.root, stack.frames[..agreement.depth].iter().copied().chain(held).collect())
        };
        let mut alternatives: Vec<_> = best.iter().map(rest).collect();
        if alternatives.iter().all(|other| is_like(code, &alternatives[0], other)) {
            return Some(self.take(best[0].0));
        }
        let common = alternatives.iter().map(|other| in_common(code, &alternatives[0].frames, &other.frames)).min()?;
        let mut frames = alternatives[0].frames[alternatives[0].frames.len() - common..].to_vec();
        frames.extend(revealed[..top.0].iter().rev().map(|seen| seen.frame));
        alternatives.iter_mut().for_each(|other| other.frames.truncate(other.frames.len() - common));
        if alternatives.len() > MAX_ALTERNATIVES {
            alternatives.clear();
        }
        let mut stack = Stack { alternatives, ..Stack::new(Root::Ambiguous, frames) };
        stack.forget_places();
        Some(stack)
    }
}

impl Walker<'_> {
    /// Ends a rehearsal, if this is one.
    fn ends_rehearsal(&mut self, to: SiteId) -> bool {
        let Some(rehearsal) = &mut self.core.rehearsal else { return false };
        rehearsal.is_over = true;
        self.install(Stack::default(), to);
        true
    }

    fn has_role(&self, stack: &Stack, role: Role) -> bool {
        find(&stack.frames, |frame| self.shared.code.function_of(frame.site).role == role).next().is_some()
    }

    fn park(&mut self, mut stack: Stack, depth: usize) {
        stack.frames.truncate(depth);
        if self.has_role(&stack, Role::Dead) {
            return;
        }
        let lane = self.has_role(&stack, Role::Idle).then_some(self.core.lane);
        let (shared, time) = (&mut *self.shared, self.core.now);
        if stack.alternatives.is_empty() && !stack.frames.is_empty() {
            stack.switching = None;
            return shared.tasks.add(&shared.code, Parked { stack, copies: 1, time, lane }, true);
        }
        for mut whole in std::mem::take(&mut stack.alternatives) {
            whole.frames.extend(stack.frames.iter().map(|frame| Frame::new(frame.site, frame.reason)));
            shared.tasks.add(&shared.code, Parked { stack: whole, copies: 1, time, lane }, false);
        }
    }

    pub(super) fn remember_fork(&mut self) {
        if self.core.rehearsal.is_none() {
            let stack = Stack::new(self.core.stack.root, self.core.stack.frames.clone());
            self.shared.tasks.add(&self.shared.code, Parked { stack, copies: 0, time: 0, lane: None }, false);
        }
    }

    /// Changes to the task that the source has named, if this is the step that resumes it.
    pub(super) fn switch_by_name(&mut self, at: &Arrival) -> Result<(), Ask> {
        let Some((depth, task)) = self.core.stack.switching.and_then(|it| Some((it.depth, it.task?))) else {
            return Ok(());
        };
        let resumes = match self.shared.code.sites[self.core.site].flow {
            Flow::TrapReturn => true,
            Flow::Return | Flow::IndirectJump => !self.shared.code.vectors.contains(&at.pc),
            _ => false,
        };
        if !resumes || self.core.stack.frames.len() > depth || self.core.after != After::Retired {
            return Ok(());
        }
        if self.ahead.is_none() && self.shared.waiting > 0 {
            return Err(Ask::Turn);
        }
        self.core.stack.switching = None;
        if self.ends_rehearsal(self.core.site) || self.core.task == Some(task) {
            return Ok(());
        }
        let old = std::mem::take(&mut self.core.stack);
        let (is_dead, tasks) = (self.has_role(&old, Role::Dead), &mut self.shared.tasks);
        if tasks.named.len() >= MAX_NAMED {
            tasks.named.clear();
        }
        if let Some(name) = self.core.task.replace(task).filter(|_| !is_dead) {
            tasks.named.insert(name, old);
        }
        let mut stack = tasks.named.remove(&task).unwrap_or_default();
        // A task that has ended may have had the same name.
        let code = &self.shared.code;
        let is_return = code.sites[self.core.site].flow == Flow::Return;
        if is_return && !stack.frames.last().is_some_and(|top| top.returns_to(code, at.pc)) {
            stack = Stack::default();
        }
        self.install(stack, self.core.site);
        Ok(())
    }

    pub(super) fn start_stack(&mut self, to: SiteId, parked: Option<usize>) {
        if self.ends_rehearsal(to) {
            return;
        }
        let old = std::mem::take(&mut self.core.stack);
        parked.into_iter().for_each(|depth| self.park(old.clone(), depth));
        self.note_start(to);
        self.install(Stack::default(), to);
    }

    fn note_start(&mut self, to: SiteId) {
        let code = &self.shared.code;
        let is_boot = code.is_start(to) && !code.is_user(code.details[to].placement);
        self.shared.tasks.is_complete |= is_boot && self.shared.tasks.parked.is_empty();
    }

    /// Goes on at `to`, which the trace begins with or which follows a gap.
    pub(super) fn restart(&mut self, to: SiteId, at: &Arrival) {
        if self.ends_rehearsal(to) {
            return;
        }
        let is_first = self.core.after == After::Start;
        if !is_first {
            self.note_break();
            self.shared.incidents.gaps += 1;
            self.shared.tasks.is_complete = false;
            if self.end > self.core.now + 1 {
                let gap = self.shared.code.marker("[gap]", Role::Marker);
                self.install(Stack::default(), gap);
                self.spend(self.end - 1);
            }
        }
        if self.shared.code.is_start(to) {
            return self.start_stack(to, None);
        }
        let (rehearsal, is_cut_short) = self.rehearse(None, to, at, &[]);
        let code = &self.shared.code;
        // Code that never returns, and is seen from its first instruction, is as good as a root.
        let seems_root = is_first && rehearsal.revealed.is_empty() && (code.is_entry(to) || code.is_nameless(to));
        let root = if is_cut_short || seems_root { self.awaited_root(0) } else { Root::Unknown };
        if let (Root::Awaited { context, .. }, true) = (root, seems_root) {
            self.shared.tree.grafts.insert(context, None);
        }
        self.install(Stack::new(root, rehearsal.frames()), to);
    }

    fn awaited_root(&mut self, grafts: u16) -> Root {
        let shared = &mut *self.shared;
        if shared.tasks.awaited >= MAX_AWAITED || grafts >= MAX_DEPTH {
            return Root::Unknown;
        }
        shared.tasks.awaited += 1;
        let marker = shared.code.marker("[unknown callers]", Role::Marker);
        Root::Awaited { context: shared.tree.private_root(shared.code.details[marker].function), grafts }
    }

    /// Goes to `to`, which is in a frame that the stack does not have.
    pub(super) fn reveal(&mut self, reason: Reason, parked: Option<usize>, at: &Arrival, to: SiteId) {
        let first = Revealed { frame: self.frame_at(reason, to), pc: at.pc, to };
        if let Some(rehearsal) = self.core.rehearsal.as_mut().filter(|_| parked.is_none()) {
            rehearsal.revealed.push(first);
            return self.install(Stack::new(Root::Unknown, Vec::new()), to);
        }
        if self.ends_rehearsal(to) {
            return;
        }
        let old = std::mem::take(&mut self.core.stack);
        let (old_root, is_certain) = (old.root, old.switching.is_some_and(|switching| switching.is_certain));
        // A task that is sure to have been left is no candidate.
        let mut old = Some((old, parked.unwrap_or(0)));
        old.take_if(|_| !is_certain).into_iter().for_each(|(stack, depth)| self.park(stack, depth));
        let candidates = self.candidates(&first, old_root == Root::Nothing && parked.is_none());
        let (rehearsal, is_cut_short) = self.rehearse(Some(first), to, at, &candidates);
        let chosen = self.shared.tasks.choose(&self.shared.code, &candidates, &rehearsal.revealed);
        old.into_iter().for_each(|(stack, depth)| self.park(stack, depth));

        let awaited = match old_root {
            Root::Awaited { context, grafts } if parked.is_none() => Some((context, grafts)),
            _ => None,
        };
        let is_thread = reason != Reason::Call && self.shared.code.function_of(to).name.contains("clone");
        let stack = chosen.unwrap_or_else(|| {
            let root = match awaited {
                _ if is_thread && old_root == Root::Nothing && rehearsal.revealed.len() == 1 => Root::Nothing,
                _ if !is_cut_short => Root::Unknown,
                Some((_, grafts)) => self.awaited_root(grafts + 1),
                None => self.awaited_root(0),
            };
            Stack::new(root, rehearsal.frames())
        });
        self.shared.incidents.ambiguous_switches += u64::from(stack.root == Root::Ambiguous);
        self.install(stack, self.core.site);
        if let Some((context, _)) = awaited.filter(|_| self.core.is_counting) {
            let caller = self.caller_above(self.core.stack.frames.len());
            self.shared.tree.graft(context, caller);
        }
        self.replan(at, to);
    }

    /// The frame that waits for control to come to `to`.
    fn frame_at(&mut self, reason: Reason, to: SiteId) -> Frame {
        if reason == Reason::Call {
            return Frame::new(self.call_before(to).unwrap_or(to), reason);
        }
        let code = &mut self.shared.code;
        let detail = code.details[to];
        match code.before(detail.placement, detail.pc, |decoded| decoded.flow == Flow::SystemCall) {
            Some(pc) => {
                let call = code.site(detail.placement, &Arrival::new(pc, Source::Word(0)));
                Frame::new(call, Reason::Trap { cause: Cause::SystemCall, is_retired: true })
            }
            None => Frame::new(to, reason),
        }
    }

    fn candidates(&self, first: &Revealed, is_new_task: bool) -> Vec<usize> {
        let (code, parked) = (&self.shared.code, &self.shared.tasks.parked);
        let shares_clock = self.core.is_timed && code.blocks.is_empty();
        let is_candidate = |parked: &Parked| {
            (parked.copies > 0 || is_new_task)
                && parked.lane.is_none_or(|lane| lane == self.core.lane)
                && (!shares_clock || parked.time <= self.end)
                && compare(code, &parked.stack, std::slice::from_ref(first)).matched == 1
        };
        (0..parked.len()).filter(|&index| is_candidate(&parked[index])).collect()
    }

    /// Follows the trace on from `to`. Also says whether the input ended before the stack was left.
    fn rehearse(
        &mut self,
        first: Option<Revealed>,
        to: SiteId,
        at: &Arrival,
        candidates: &[usize],
    ) -> (Rehearsal, bool) {
        let ahead = self.ahead.unwrap_or_default();
        let mut core = self.shared.understudy.take().unwrap_or_else(|| Box::new(Core::new(self.shared, 0)));
        core.rehearsal = Some(Rehearsal { revealed: first.into_iter().collect(), is_over: false });
        (core.is_counting, core.has_system_calls) = (false, self.core.has_system_calls);
        core.after =
            if matches!(at.mark, Mark::None | Mark::Handler) { After::Retired } else { After::Trapped(Cause::Unknown) };
        let mut walker = Walker::new(self.shared, &mut core, Some(ahead));
        walker.skip_to(self.end);
        walker.install(Stack::new(Root::Unknown, Vec::new()), to);
        walker.catch_up();

        // If every task is known, one candidate is enough. Otherwise a stranger could still be returning the same way.
        let may_stop = self.shared.tasks.is_complete && self.shared.lanes == 1 && first.is_some();
        let (mut inputs, mut left, mut checked) = (ahead[..ahead.len().min(LOOK_AHEAD)].iter(), candidates.to_vec(), 0);
        let is_cut_short = loop {
            let rehearsal = core.rehearsal.as_ref().expect("it was set above");
            let revealed = &rehearsal.revealed[..rehearsal.revealed.len().min(EARLY_FRAMES)];
            if may_stop && std::mem::replace(&mut checked, revealed.len()) < checked {
                let parked = &self.shared.tasks.parked;
                left.retain(|&index| !compare(&self.shared.code, &parked[index].stack, revealed).is_contradicted);
            }
            if rehearsal.is_over || (may_stop && left.len() == 1) {
                break false;
            }
            let Some(input) = sprint(&mut self.shared.code, &mut core, &mut inputs.by_ref().copied()) else {
                break true;
            };
            let rest = &ahead[ahead.len().min(LOOK_AHEAD) - inputs.len()..];
            if matches!(input, Input::Gap) || Walker::new(self.shared, &mut core, Some(rest)).step(input).is_err() {
                break false;
            }
        };
        let rehearsal = core.rehearsal.take().unwrap_or_default();
        self.shared.understudy = Some(core);
        (rehearsal, is_cut_short)
    }
}

impl Rehearsal {
    fn frames(&self) -> Vec<Frame> {
        self.revealed.iter().rev().map(|seen| seen.frame).collect()
    }
}
