//! Follows one lane through the code: [`sprint`] for what has been seen before, and a [`Walker`] for the rest.

mod clock;
mod labels;
mod masking;
mod moves;
mod parked;
mod plan;
mod sprint;
mod stack;
mod tallies;
mod tasks;
mod timing;
mod traps;

use whyslow_stacks::Stopwatch;

pub use self::sprint::{sprint, sprint_packed};
use self::stack::{Cause, Stack};
use self::tallies::{Tallies, TallyId};
pub use self::tasks::Tasks;
pub use self::timing::describe;
use super::code::decode::Flow;
use super::code::{Arrival, Code, Counted, SiteId, Slot, Source};
use super::queue::{Ahead, Ask, Input};
use super::results::{Counters, Cursor, Incidents, Strips};
use super::tree::Tree;
use super::triggers::Watch;
use super::{Mark, Step};

/// For the tallies of all lanes. When they are full, their counts go to the tree, which keeps only what is not zero.
const TALLY_BYTES: usize = 96 << 20;
/// Later times are refused, so that no sum overflows.
pub const MAX_TIME: u64 = 1 << 56;

/// What the lanes have in common.
pub struct Shared {
    pub code: Code,
    pub tree: Tree,
    pub tasks: Tasks,
    pub strips: Strips,
    pub counters: Counters,
    pub incidents: Incidents,
    pub stopwatch: Option<Stopwatch>,
    /// How many stacks have been given one.
    pub identities: u64,
    pub is_timed: bool,
    /// Units of time in a cycle.
    pub fractions: u64,
    pub lanes: usize,
    /// How many lanes have a question.
    pub waiting: usize,
    /// Lanes of blocks are one system, in order, so a trigger acts on all: its state, and the cycle triggers left.
    pub triggered: Option<(bool, usize)>,
    pub epoch: u32,
    /// The lane that rehearsals run on.
    pub understudy: Option<Box<Core>>,
    pub sprints: bool,
}

impl Shared {
    fn new_epoch(&mut self) -> u32 {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.epoch
    }
}

/// What became of a lane's latest site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum After {
    /// There is none.
    Start,
    Retired,
    Trapped(Cause),
    /// What followed is missing.
    Gap,
}

/// Where a lane is.
pub struct Core {
    lane: u32,
    site: SiteId,
    after: After,
    stack: Stack,
    /// The source's name for the running task.
    task: Option<u64>,
    tallies: Tallies,
    tally: TallyId,
    is_timed: bool,
    is_counting: bool,
    /// The first moment that has not been charged.
    pub now: u64,
    /// When the lane came to `tally`, and the instructions since.
    since: u64,
    retired: u64,
    /// The times of the last tick and the next.
    ticked: u64,
    deadline: u64,
    pub stamp: u64,
    cursors: Vec<Cursor>,
    /// The next is last.
    cycle_triggers: Vec<(u64, Watch)>,
    known_vectors: usize,
    has_system_calls: bool,
    masking: masking::Masking,
    /// Of each open label.
    label_depths: Vec<u32>,
    rehearsal: Option<tasks::Rehearsal>,
}

impl Core {
    pub fn new(shared: &mut Shared, lane: u32) -> Self {
        let in_time = |(cycle, watch): (u64, Watch)| (cycle.saturating_mul(shared.fractions), watch);
        Self {
            cycle_triggers: shared.code.triggers.cycles().into_iter().map(in_time).collect(),
            lane,
            site: SiteId::NONE,
            after: After::Start,
            stack: Stack::default(),
            task: None,
            tallies: Tallies::new(shared.new_epoch()),
            tally: TallyId(0),
            is_timed: shared.is_timed,
            is_counting: shared.code.triggers.counts_from_first(),
            now: 0,
            since: 0,
            retired: 0,
            ticked: 0,
            deadline: 0,
            stamp: 0,
            cursors: Vec::new(),
            known_vectors: 0,
            has_system_calls: false,
            masking: Default::default(),
            label_depths: Vec::new(),
            rehearsal: None,
        }
    }

    /// Credits the present tally with the time and instructions since the lane came to it, and goes on in `next`.
    #[inline(always)]
    fn use_tally(&mut self, next: TallyId) {
        let tally = &mut self.tallies.all[self.tally];
        tally.elapsed += self.now - self.since;
        tally.retired += self.retired;
        if !tally.is_listed {
            tally.is_listed = true;
            self.tallies.listed.push(self.tally);
        }
        (self.tally, self.since, self.retired) = (next, self.now, 0);
    }
}

/// Takes one input the slow way.
pub struct Walker<'a> {
    pub shared: &'a mut Shared,
    pub core: &'a mut Core,
    ahead: Ahead<'a>,
    /// When the commit at hand ends.
    end: u64,
    /// The stack has just been chosen, and is not to be questioned again.
    is_settled: bool,
    /// The step is not in the trace, but must have happened.
    is_inferred: bool,
}

impl<'a> Walker<'a> {
    pub fn new(shared: &'a mut Shared, core: &'a mut Core, ahead: Ahead<'a>) -> Self {
        Self { end: core.now, shared, core, ahead, is_settled: false, is_inferred: false }
    }

    /// On an error nothing has been counted, and the same input must come again.
    #[inline(never)]
    pub fn step(mut self, input: Input) -> Result<(), Ask> {
        match input {
            Input::Commit(commit) => {
                self.shared.code.learn_width(commit.pc);
                let at = self.shared.code.arrival(&input).expect("a commit runs");
                self.commit(commit.cycle, &at)?;
            }
            Input::Step(Step::Run(_)) => {
                self.finish_block(u16::MAX);
                self.run(&self.shared.code.arrival(&input).expect("a block runs"))?;
            }
            Input::Step(Step::Stall { instruction, cycles }) => {
                let (index, site) = (self.finish_block(instruction), self.core.site);
                self.add(self.shared.code.sites[site].slot + 1 + u32::from(index), cycles.into());
                self.core.now += u64::from(cycles);
            }
            Input::Step(Step::Event { instruction, metric, amount }) => {
                let index = self.finish_block(instruction);
                self.add_rare(index, Counted::Event(metric.into()), amount.into());
            }
            Input::Step(Step::Cut { retired }) => self.cut(retired),
            Input::Event { metric, amount } => self.add_rare(0, Counted::Event(metric), amount),
            Input::Repeat(times) => self.repeat(times),
            Input::Gap if self.core.after != After::Start => self.core.after = After::Gap,
            Input::Gap => {}
            Input::WaitUntil(time) => {
                self.finish_block(u16::MAX);
                self.skip_to(time.clamp(self.core.now, MAX_TIME.max(self.core.now)));
            }
            Input::Task(task) if self.core.after == After::Start => self.core.task = Some(task),
            Input::Task(task) => {
                self.finish_block(u16::MAX);
                self.core.stack.begin_switch(true, Some(task));
            }
            Input::Stamp(stamp) => self.core.stamp = stamp,
        }
        self.catch_up();
        Ok(())
    }

    /// Takes in what other lanes have changed, and keeps the tallies within their budget.
    pub fn catch_up(&mut self) {
        let (shared, core) = (&mut *self.shared, &mut *self.core);
        if std::mem::replace(&mut core.known_vectors, shared.code.vectors.len()) != core.known_vectors {
            core.tallies.unlink_vectors(&shared.code);
        }
        if let Some((is_counting, cycle_triggers)) = shared.triggered.filter(|_| core.rehearsal.is_none()) {
            core.cycle_triggers.truncate(cycle_triggers);
            self.set_counting(is_counting);
        }
        if self.core.tallies.bytes > TALLY_BYTES / self.shared.lanes.min(32) {
            self.hand_in();
            self.settle();
        }
    }

    /// Ends the lane.
    pub fn finish(mut self) {
        self.finish_block(u16::MAX);
        if self.shared.incidents.has_labels {
            self.time_labels(None);
        } else {
            self.time_returns();
        }
        self.hand_in();
        self.core.cursors.iter_mut().for_each(|cursor| self.shared.counters.close(cursor));
    }

    fn hand_in(&mut self) {
        self.flush();
        let tallies = std::mem::replace(&mut self.core.tallies, Tallies::new(self.shared.new_epoch()));
        self.core.tally = TallyId(0);
        tallies.hand_in(&self.shared.code, &mut self.shared.tree);
    }

    fn commit(&mut self, cycle: u64, at: &Arrival) -> Result<(), Ask> {
        let is_retired = !matches!(at.mark, Mark::Trapped | Mark::Interrupted);
        self.end = self.core.now + u64::from(is_retired);
        if self.core.is_timed && !self.reach(cycle) {
            return Ok(());
        }
        self.arrive(at)?;
        self.spend(self.end);
        if is_retired {
            self.add(self.shared.code.sites[self.core.site].slot, 1);
            self.core.retired += 1;
        } else {
            let is_call = self.shared.code.sites[self.core.site].flow == Flow::SystemCall;
            let exception = if is_call { Cause::SystemCall } else { Cause::Exception };
            self.core.after = After::Trapped(if at.mark == Mark::Trapped { exception } else { Cause::Interrupt });
        }
        Ok(())
    }

    fn run(&mut self, at: &Arrival) -> Result<(), Ask> {
        if self.core.now >= self.core.deadline {
            self.tick(self.core.now + 1);
        }
        self.arrive(at)?;
        let site = self.shared.code.sites[self.core.site];
        self.add(site.slot, 1);
        self.core.now += u64::from(site.word);
        self.core.retired += u64::from(site.instructions);
        Ok(())
    }

    /// Runs the parts of the latest block up to the one that holds `instruction`, and returns its index in that.
    fn finish_block(&mut self, instruction: u16) -> u16 {
        loop {
            let code = &self.shared.code;
            let Source::Block(block, first) = code.details[self.core.site].source else { return 0 };
            let end = first + code.sites[self.core.site].instructions;
            if instruction < end || end == code.blocks.length(block) || self.core.after != After::Retired {
                return instruction.clamp(first, end - 1) - first;
            }
            let at = Arrival::new(code.blocks.get(block, end).0, Source::Block(block, end));
            let part = Walker::new(self.shared, self.core, Some(&[])).run(&at);
            if part.is_err() || self.shared.code.details[self.core.site].source != at.source {
                return 0;
            }
        }
    }

    /// Takes back the instructions of the latest block from the one that trapped.
    fn cut(&mut self, retired: u16) {
        let index = self.finish_block(retired);
        let (code, core) = (&self.shared.code, &mut *self.core);
        let (detail, count) = (code.details[core.site], code.sites[core.site].instructions);
        let Source::Block(block, first) = detail.source else { return };
        if core.after != After::Retired || retired >= first + count {
            return;
        }
        let cycles = (first + index..first + count).map(|index| u64::from(code.blocks.get(block, index).1.cycles));
        // Part of it may have been credited already, if the tallies were handed in or another lane fired a trigger.
        core.now -= cycles.sum::<u64>().min(core.now - core.since);
        core.retired = core.retired.saturating_sub((count - index).into());
        let at = Arrival::new(code.blocks.get(block, first + index).0, Source::Block(block, first + index));
        self.add_rare(index, Counted::Cuts, 1);
        self.core.site = self.shared.code.site(detail.placement, &at);
        self.core.after = After::Trapped(Cause::Exception);
    }

    fn repeat(&mut self, times: u64) {
        if self.core.after != After::Retired {
            return;
        }
        let end = self.core.now.saturating_add(times);
        if end >= MAX_TIME {
            self.shared.incidents.is_too_long = true;
            return;
        }
        let slot = self.shared.code.sites[self.core.site].slot;
        let mut left = times;
        // Time is in instructions here, unless the source has cycles too.
        while left > 0 {
            if !self.core.is_timed && self.core.now >= self.core.deadline {
                self.tick(end);
            }
            let part = if self.core.is_timed { left } else { left.min(self.core.deadline - self.core.now) };
            self.add(slot, part);
            self.core.retired += part;
            self.core.now += if self.core.is_timed { 0 } else { part };
            left -= part;
        }
    }

    fn add(&mut self, slot: u32, amount: u64) {
        self.core.tallies.add(self.core.tally, slot as usize, amount);
    }

    fn add_rare(&mut self, instruction: u16, counted: Counted, amount: u64) {
        let slot = self.shared.code.slot(Slot { site: self.core.site, instruction, counted });
        self.add(slot, amount);
    }
}
