//! Stacks that are put aside, and which of them resumes.
//!
//! PCs do not name a task, but its returns do. A *rehearsal* follows the trace ahead without counting, on an empty stack,
//! and notes each frame that control returns into. Those frames pick the task, or stand for callers that were never seen.

use rustc_hash::{FxHashMap, FxHashSet};

use super::parked::{Candidate, Parked, Revealed, Task};
use super::stack::{Cause, Frame, Reason, Root, Stack, find};
use super::{After, Core, Walker, sprint};
use crate::fold::Mark;
use crate::fold::code::decode::Flow;
use crate::fold::code::{Arrival, Role, SiteId, Source};
use crate::fold::queue::{Ask, Input, LOOK_AHEAD};
use crate::fold::tree::MAX_DEPTH;

const MAX_NAMED: usize = 1 << 16;
/// Roots that can still be moved beneath their callers.
const MAX_AWAITED: usize = 4096;
/// A rehearsal looks for its answer after each of its first so many frames.
const EARLY_FRAMES: usize = 64;
/// After so many searches for a handler's return have met none, the PCs are no program's, and later searches are short.
const MAX_VAIN_SEARCHES: usize = 1024;
const SHORT_SEARCH: usize = 256;

#[derive(Default)]
pub struct Tasks {
    pub(super) parked: Parked,
    named: FxHashMap<u64, Stack>,
    awaited: usize,
    no_handlers: FxHashSet<u64>,
    pub(super) vain_searches: usize,
}

#[derive(Default)]
pub struct Rehearsal {
    /// Innermost first.
    revealed: Vec<Revealed>,
    /// Control has left the stack.
    is_over: bool,
}

impl Tasks {
    pub fn is_no_handler(&self, pc: u64) -> bool {
        self.no_handlers.contains(&pc)
    }

    /// How many inputs to search for a handler's return.
    pub fn search_length(&self) -> usize {
        if self.vain_searches < MAX_VAIN_SEARCHES { usize::MAX } else { SHORT_SEARCH }
    }

    pub fn note_no_handler(&mut self, pc: u64) {
        if self.no_handlers.len() == 1 << 20 {
            self.no_handlers.clear();
        }
        self.no_handlers.insert(pc);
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
        let mut stacks = std::mem::take(&mut stack.alternatives);
        for whole in &mut stacks {
            whole.frames.extend(stack.frames.iter().map(|frame| Frame::new(frame.site, frame.reason)));
        }
        if stacks.is_empty() {
            stacks.push(Stack::new(stack.root, stack.frames));
        }
        stacks.retain(|stack| !stack.frames.is_empty());
        stacks.iter_mut().for_each(|whole| whole.identity = stack.identity);
        if !stacks.is_empty() {
            shared.tasks.parked.add(&shared.code, Task { stacks, copies: 1, time, lane });
        }
    }

    pub(super) fn remember_fork(&mut self) {
        if self.core.rehearsal.is_none() {
            let stack = Stack::new(self.core.stack.root, self.core.stack.frames.clone());
            self.shared
                .tasks
                .parked
                .add(&self.shared.code, Task { stacks: vec![stack], copies: 0, time: 0, lane: None });
        }
    }

    /// Changes to the task that the source has named, if this is the step that resumes it.
    pub(super) fn switch_by_name(&mut self, at: &Arrival) -> Result<(), Ask> {
        let Some((depth, task)) = self.core.stack.switching.and_then(|it| Some((it.depth, it.task?))) else {
            return Ok(());
        };
        let code = &self.shared.code;
        let leaves = |site: SiteId| {
            matches!(code.sites[site].flow, Flow::Return | Flow::IndirectJump) && !code.vectors.contains(&at.pc)
        };
        let ends_trap = code.sites[self.core.site].flow == Flow::TrapReturn;
        let above = self.core.stack.frames.get(depth..).unwrap_or_default();
        // A kernel cannot mask its firmware's interrupts, so one may hold up that very step.
        let is_held = ends_trap && matches!(above, [trap] if trap.is_trap() && trap.is_retired() && leaves(trap.site));
        let resumes = is_held || (above.is_empty() && (ends_trap || leaves(self.core.site)));
        if !resumes || self.core.after != After::Retired {
            return Ok(());
        }
        if self.ahead.is_none() && self.shared.waiting > 0 {
            return Err(Ask::Turn);
        }
        if is_held {
            self.return_to(depth);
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
        self.shared.tasks.parked.is_complete |= is_boot && self.shared.tasks.parked.is_empty();
    }

    /// Goes on at `to`, which the trace begins with or which follows a gap.
    pub(super) fn restart(&mut self, to: SiteId, at: &Arrival) {
        if self.ends_rehearsal(to) {
            return;
        }
        let is_first = self.core.after == After::Start;
        if !is_first {
            self.note_break();
            self.time_gap();
            self.shared.incidents.gaps += 1;
            self.shared.tasks.parked.is_complete = false;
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
        let is_whole = (code.is_entry(to) && is_cut_short) || code.is_nameless(to);
        let seems_root = is_first && rehearsal.revealed.is_empty() && is_whole;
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
        if let Some(rehearsal) = self.core.rehearsal.as_mut().filter(|it| parked.is_none() && !it.is_over) {
            rehearsal.revealed.push(first);
            return self.install(Stack::new(Root::Unknown, Vec::new()), to);
        }
        if self.ends_rehearsal(to) {
            return;
        }
        let old = std::mem::take(&mut self.core.stack);
        let (old_root, is_certain) = (old.root, old.switching.is_some_and(|switching| switching.is_certain));
        // A task that only goes on can be in no stack but its own.
        let goes_on =
            parked.is_none() && old_root != Root::Nothing && (reason == Reason::Call || self.shared.code.is_linux);
        let others = goes_on.then(|| self.shared.tasks.parked.set_aside());
        // A task that is sure to have been left is no candidate.
        let mut old = Some((old, parked.unwrap_or(0)));
        old.take_if(|_| !is_certain).into_iter().for_each(|(stack, depth)| self.park(stack, depth));
        let candidates = self.candidates(&first, old_root == Root::Nothing && parked.is_none());
        let (rehearsal, is_cut_short) = self.rehearse(Some(first), to, at, &candidates);
        let chosen = self.shared.tasks.parked.choose(&self.shared.code, &candidates, &rehearsal.revealed);
        old.into_iter().for_each(|(stack, depth)| self.park(stack, depth));
        if let Some(others) = others {
            self.shared.tasks.parked = others;
        }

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

    fn candidates(&self, first: &Revealed, is_new_task: bool) -> Vec<Candidate> {
        let shares_clock = self.core.is_timed && self.shared.code.blocks.is_empty();
        self.shared.tasks.parked.candidates(&self.shared.code, first, |task| {
            (task.copies > 0 || is_new_task)
                && task.lane.is_none_or(|lane| lane == self.core.lane)
                && (!shares_clock || task.time <= self.end)
        })
    }

    /// Follows the trace on from `to`. Also says whether the input ended before the stack was left.
    fn rehearse(
        &mut self,
        first: Option<Revealed>,
        to: SiteId,
        at: &Arrival,
        candidates: &[Candidate],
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
        let may_stop = self.shared.tasks.parked.is_complete && self.shared.lanes == 1 && first.is_some();
        let (mut inputs, mut left, mut checked) = (ahead[..ahead.len().min(LOOK_AHEAD)].iter(), candidates.to_vec(), 0);
        let is_cut_short = loop {
            let rehearsal = core.rehearsal.as_ref().expect("it was set above");
            let revealed = &rehearsal.revealed[..rehearsal.revealed.len().min(EARLY_FRAMES)];
            if may_stop && std::mem::replace(&mut checked, revealed.len()) < checked {
                let parked = &self.shared.tasks.parked;
                left.retain(|&candidate| !parked.is_contradicted(&self.shared.code, candidate, revealed));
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
