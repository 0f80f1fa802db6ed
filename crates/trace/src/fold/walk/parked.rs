//! The tasks that wait, and which of them the frames of a rehearsal fit.
//!
//! A task in doubt has several stacks, one of which is true. Each resumption removes one task, even if it is not known
//! which, so a doubt ends with the returns that settle it.

use super::stack::{Fit, Frame, Reason, Root, Stack, find, fit};
use crate::fold::code::decode::Flow;
use crate::fold::code::{Code, SiteId};

/// Ended tasks look like waiting ones, so the oldest are forgotten past so many, or so many frames in all.
const MAX_TASKS: usize = 4096;
const MAX_FRAMES: usize = 1 << 21;
/// Past so many stacks, a task's lose their outer frames.
const MAX_ALTERNATIVES: usize = 32;

pub struct Task {
    pub stacks: Vec<Stack>,
    /// The number of tasks that wait like this. A fork's stack, which any child may copy, has none.
    pub copies: u32,
    /// When the first was put aside.
    pub time: u64,
    /// The one lane on which it can resume.
    pub lane: Option<u32>,
}

impl Task {
    fn frame_count(&self) -> usize {
        self.stacks.iter().map(|stack| stack.frames.len()).sum()
    }
}

#[derive(Default)]
pub struct Parked {
    tasks: Vec<Task>,
    frames: usize,
    /// Every task has been seen since it began.
    pub is_complete: bool,
}

/// The indices of a task and of one of its stacks.
pub type Candidate = (usize, usize);

/// A frame that control has returned into.
#[derive(Clone, Copy)]
pub struct Revealed {
    pub frame: Frame,
    pub pc: u64,
    pub to: SiteId,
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

/// Without repeats, and cut short until they are few.
fn distinct(code: &Code, mut stacks: Vec<Stack>) -> Vec<Stack> {
    let mut depth = stacks.iter().map(|stack| stack.frames.len()).max().unwrap_or(0);
    loop {
        let mut kept = Vec::<Stack>::new();
        for mut stack in stacks {
            if stack.frames.len() > depth {
                stack = Stack::new(Root::Ambiguous, stack.frames.split_off(stack.frames.len() - depth));
                stack.forget_places();
            }
            match kept.iter_mut().find(|other| is_like(code, other, &stack)) {
                Some(other) => other.confuse_with(&stack),
                None => kept.push(stack),
            }
        }
        if kept.len() <= MAX_ALTERNATIVES || depth <= 1 {
            return kept;
        }
        (stacks, depth) = (kept, depth * 3 / 4);
    }
}

impl Parked {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Takes all the tasks out.
    pub fn set_aside(&mut self) -> Self {
        std::mem::replace(self, Self { is_complete: self.is_complete, ..Self::default() })
    }

    fn waiting(&self) -> impl Iterator<Item = &[Frame]> {
        self.tasks.iter().filter(|task| task.copies > 0).flat_map(|task| &task.stacks).map(|stack| &stack.frames[..])
    }

    pub fn has_caller_at(&self, code: &Code, to: SiteId) -> bool {
        self.waiting().any(|frames| frames.last().is_some_and(|top| top.returns_to_site(code, to)))
    }

    pub fn best_fit(&self, code: &Code, pc: u64, to: SiteId) -> Fit {
        let trapped = self.waiting().filter(|frames| frames.last().is_some_and(Frame::is_trap));
        trapped.map(|frames| fit(code, frames, pc, Some(to))).max().unwrap_or(Fit::No)
    }

    /// Whether the innermost trap of some task left off at `pc`.
    pub fn has_trap_at(&self, code: &Code, pc: u64) -> bool {
        let mut traps = self.waiting().filter_map(|frames| Some(&frames[..=find(frames, Frame::is_trap).next()?]));
        traps.any(|frames| fit(code, frames, pc, None) >= Fit::Near)
    }

    pub fn add(&mut self, code: &Code, task: Task) {
        let is_same = |old: &&mut Task| {
            (old.lane, old.copies == 0, old.stacks.len()) == (task.lane, task.copies == 0, task.stacks.len())
                && old.stacks.iter().zip(&task.stacks).all(|(one, other)| is_like(code, one, other))
        };
        if let Some(old) = self.tasks.iter_mut().rev().find(is_same) {
            old.copies = old.copies.saturating_add(task.copies);
            old.stacks.iter_mut().zip(&task.stacks).for_each(|(one, other)| one.confuse_with(other));
            return;
        }
        self.frames += task.frame_count();
        self.tasks.push(task);
        while self.tasks.len() > MAX_TASKS || (self.frames > MAX_FRAMES && !self.tasks.is_empty()) {
            self.frames -= self.tasks.remove(0).frame_count();
            self.is_complete = false;
        }
    }

    /// The stacks that end in `first`, of the tasks that `may_resume`.
    pub fn candidates(&self, code: &Code, first: &Revealed, may_resume: impl Fn(&Task) -> bool) -> Vec<Candidate> {
        let tasks = self.tasks.iter().enumerate().filter(|(_, task)| may_resume(task));
        let all = tasks.flat_map(|(index, task)| (0..task.stacks.len()).map(move |stack| (index, stack)));
        all.filter(|&it| compare(code, self.stack(it), std::slice::from_ref(first)).matched == 1).collect()
    }

    fn stack(&self, (task, stack): Candidate) -> &Stack {
        &self.tasks[task].stacks[stack]
    }

    pub fn is_contradicted(&self, code: &Code, candidate: Candidate, revealed: &[Revealed]) -> bool {
        compare(code, self.stack(candidate), revealed).is_contradicted
    }

    /// Resumes the task that the revealed frames belong to. Its stack is what all that fit them have in common.
    pub fn choose(&mut self, code: &Code, candidates: &[Candidate], revealed: &[Revealed]) -> Option<Stack> {
        let compared = candidates.iter().map(|&it| (it, compare(code, self.stack(it), revealed)));
        // If it can be no stranger, one that fits only at first has left its frames by a jump.
        let is_possible = |it: &Agreement| !it.is_contradicted || (self.is_complete && it.matched > 0);
        let mut best: Vec<_> = compared.filter(|(_, agreement)| is_possible(agreement)).collect();
        let rank = |it: &Agreement| (if it.is_contradicted { it.matched } else { usize::MAX }, it.first);
        let top = best.iter().map(|(_, agreement)| rank(agreement)).max()?;
        best.retain(|(_, agreement)| rank(agreement) == top);
        let matched = best.iter().map(|(_, agreement)| agreement.matched).max()?;
        let rest = |(candidate, agreement): &(Candidate, Agreement)| {
            let (stack, held) = (self.stack(*candidate), agreement.held_call.map(|it| Frame::new(it, Reason::Call)));
            if agreement.matched < matched {
                return Stack::new(Root::Unknown, Vec::new());
            }
            Stack::new(stack.root, stack.frames[..agreement.depth].iter().copied().chain(held).collect())
        };
        let mut alternatives = distinct(code, best.iter().map(rest).collect());
        let mut stack = if alternatives.len() == 1 {
            self.stack(best.iter().find(|(_, agreement)| agreement.matched == matched)?.0).clone()
        } else {
            let first = &alternatives[0].frames;
            let common = alternatives.iter().map(|other| in_common(code, first, &other.frames)).min()?;
            let mut frames = first[first.len() - common..].to_vec();
            frames.extend(revealed[..matched].iter().rev().map(|seen| seen.frame));
            alternatives.iter_mut().for_each(|other| other.frames.truncate(other.frames.len() - common));
            let mut stack = Stack { alternatives, ..Stack::new(Root::Ambiguous, frames) };
            stack.forget_places();
            stack
        };
        stack.identity = self.stack(best[0].0).identity;
        best.iter().for_each(|&(candidate, _)| stack.confuse_with(self.stack(candidate)));
        let mut tasks: Vec<_> = best.iter().map(|&((task, _), _)| task).collect();
        tasks.dedup();
        self.remove_one(code, &tasks);
        Some(stack)
    }

    /// Any of the others may be the one that resumed, so each may turn out to be the one that is removed.
    fn remove_one(&mut self, code: &Code, among: &[usize]) {
        let Some(&removed) = among.iter().min_by_key(|&&it| (self.tasks[it].copies > 0, self.tasks[it].stacks.len()))
        else {
            return;
        };
        let Task { ref stacks, copies: 1.., time, lane } = self.tasks[removed] else { return };
        let stacks = stacks.clone();
        for &index in among.iter().filter(|&&index| index != removed) {
            let task = &mut self.tasks[index];
            self.frames -= task.frame_count();
            task.stacks.extend_from_slice(&stacks);
            task.stacks = distinct(code, std::mem::take(&mut task.stacks));
            (task.time, task.lane) = (task.time.min(time), task.lane.filter(|_| task.lane == lane));
            self.frames += task.frame_count();
        }
        self.tasks[removed].copies -= 1;
        if self.tasks[removed].copies == 0 {
            self.frames -= self.tasks.remove(removed).frame_count();
        }
    }
}
