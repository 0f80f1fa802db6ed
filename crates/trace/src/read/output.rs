//! What a reader writes to: batches for the folding thread, and notes for the user.

use std::mem;
use std::ops::Range;
use std::sync::mpsc::{self, SyncSender};

use whyslow_profile::{Metric, MetricKind};

use super::error::excerpt;
use crate::fold::{Commit, Event, Mark, Packed, Privilege};

/// Cores in one file.
pub(super) const MAX_CORES: usize = 4096;
/// So many commits in a row, all earlier than the one before them, are no accident.
const CONVINCING: usize = 8;
const WRAP: u64 = 1 << 32;

/// What kind of trace follows.
#[derive(Clone)]
pub(super) struct Header {
    /// Reads well after "it is", as in "a Rocket log".
    pub format: &'static str,
    pub cycles: Option<MetricKind>,
    pub events: Vec<Metric>,
    /// It has PCs, and not names.
    pub needs_code: bool,
}

impl Header {
    pub fn with_cycles(format: &'static str) -> Self {
        Self { format, cycles: Some(MetricKind::Counted), events: Vec::new(), needs_code: true }
    }
}

/// A core of this trace, numbered from 0 in order of appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Core(pub usize);

pub(super) struct Label {
    pub enters: bool,
    pub cycle: u64,
    pub depth: Option<u32>,
    /// A part of the batch's names.
    pub name: Range<usize>,
}

pub(super) enum Message {
    /// Comes first.
    Header(Header),
    /// Announces the next [`Core`], by a name unless it is the trace's only one.
    Core(Option<String>),
    Commits {
        core: Core,
        commits: Vec<Commit>,
        events: Vec<Event>,
    },
    Packed {
        core: Core,
        commits: Packed,
    },
    /// The core's last commit ran so many more times.
    Repeat {
        core: Core,
        times: u64,
    },
    /// Commits are missing here.
    Gap(Core),
    Labels {
        core: Core,
        labels: Vec<Label>,
        names: String,
    },
    AddressOf {
        symbol: String,
        reply: SyncSender<Option<u64>>,
    },
}

/// What the user should know about one file.
#[derive(Default)]
pub(super) struct Notes {
    /// Adds to the name of the format, as in "2 commit slots".
    pub detail: Option<String>,
    pub warnings: Vec<String>,
    /// `None` if the format has no lines.
    pub skipped_lines: Option<u64>,
    first_skipped: Option<(u64, String)>,
    out_of_order: u64,
}

impl Notes {
    #[cold]
    pub fn skip(&mut self, number: u64, line: &[u8]) {
        *self.skipped_lines.get_or_insert(0) += 1;
        self.first_skipped.get_or_insert_with(|| (number, excerpt(line)));
    }

    /// Turns the counts into warnings.
    pub fn conclude(&mut self, failure: Option<String>) {
        let count = |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        if let (Some(skipped), Some((number, text))) = (self.skipped_lines, &self.first_skipped) {
            let (lines, first) = (count(skipped, "line"), if skipped == 1 { "" } else { "the first is " });
            self.warnings.push(format!("skipped {lines}, cut off or of other output: {first}line {number}, `{text}`"));
        }
        if self.out_of_order > 0 {
            let what = count(self.out_of_order, if self.skipped_lines.is_some() { "line" } else { "commit" });
            self.warnings.push(format!("skipped {what} whose cycle is out of order"));
            self.skipped_lines = self.skipped_lines.map(|skipped| skipped + self.out_of_order);
        }
        self.warnings.extend(failure.map(|failure| format!("{failure}; the profile covers what came before")));
    }
}

/// A core's commits that are not yet sent.
#[derive(Default)]
struct Pending {
    commits: Vec<Commit>,
    /// The cycle of the latest commit in order.
    cycle: u64,
    /// Commits since then that are earlier.
    behind: Vec<Commit>,
    /// What the trace's counter has lost by wrapping.
    carry: u64,
}

impl Pending {
    /// Returns how many commits this discards. A whole commit would be passed in memory, which stalls the common case.
    #[cold]
    fn push_in_disorder(&mut self, cycle: u64, pc: u64, word: u32, privilege: Privilege, mark: Mark) -> u64 {
        let commit = Commit { cycle, pc, word, privilege, mark };
        if commit.cycle < self.cycle {
            self.behind.push(commit);
            return if self.behind.len() == CONVINCING { self.settle() } else { 0 };
        }
        self.cycle = commit.cycle;
        self.commits.push(commit);
        mem::take(&mut self.behind).len() as u64
    }

    /// Decides why `behind` went back in time, and returns how many commits that discards.
    #[cold]
    fn settle(&mut self) -> u64 {
        let Some(first) = self.behind.first().map(|commit| commit.cycle) else { return 0 };
        let ahead = self.commits.iter().rev().take(CONVINCING).take_while(|commit| commit.cycle > first).count();
        let mut discarded = 0;
        if ahead < self.behind.len() && ahead > 0 {
            // Other output that looked like commits of the future.
            self.commits.truncate(self.commits.len() - ahead);
            discarded = ahead;
        } else if self.cycle - self.carry < WRAP && self.cycle - first > WRAP / 2 {
            self.carry += WRAP;
            self.behind.iter_mut().for_each(|commit| commit.cycle += WRAP);
        } else if self.behind.len() < CONVINCING {
            return mem::take(&mut self.behind).len() as u64;
        }
        // Otherwise the clock was reset, which the folder reports.
        self.commits.append(&mut self.behind);
        self.cycle = self.commits.last().map_or(0, |commit| commit.cycle);
        discarded as u64
    }
}

pub(super) struct Output {
    sender: SyncSender<Message>,
    cores: Vec<Pending>,
    has_content: bool,
    pub notes: Notes,
}

impl Output {
    pub fn new(sender: SyncSender<Message>) -> Self {
        Self { sender, cores: Vec::new(), has_content: false, notes: Notes::default() }
    }

    /// Sends past the commits that [`Self::push`] holds.
    pub fn send(&mut self, message: Message) {
        self.has_content |=
            matches!(message, Message::Commits { .. } | Message::Packed { .. } | Message::Labels { .. });
        // Whoever stops listening also interrupts the input.
        let _ = self.sender.send(message);
    }

    pub fn begin(&mut self, header: Header) {
        self.send(Message::Header(header));
    }

    /// Adds a core, which needs a name if the format can hold several.
    pub fn core(&mut self, name: Option<String>) -> Core {
        self.send(Message::Core(name));
        self.cores.push(Pending::default());
        Core(self.cores.len() - 1)
    }

    /// Adds a commit. A 32-bit cycle count may wrap, and a few commits that are out of order are discarded.
    #[inline(always)]
    pub fn push(&mut self, core: Core, Commit { cycle, pc, word, privilege, mark }: Commit) {
        let pending = &mut self.cores[core.0];
        let cycle = cycle.saturating_add(pending.carry);
        if cycle < pending.cycle || !pending.behind.is_empty() {
            self.notes.out_of_order += pending.push_in_disorder(cycle, pc, word, privilege, mark);
        } else {
            pending.cycle = cycle;
            pending.commits.push(Commit { cycle, pc, word, privilege, mark });
        }
    }

    /// The cycle of a core's latest commit, if what follows it needs no correction.
    pub fn settled_cycle(&self, core: Core) -> Option<u64> {
        let pending = &self.cores[core.0];
        (pending.behind.is_empty() && pending.carry == 0).then_some(pending.cycle)
    }

    /// Sends commits that go on from [`Self::settled_cycle`].
    pub fn send_packed(&mut self, core: Core, commits: Packed) {
        self.flush_core(core, 0);
        self.cores[core.0].cycle = commits.cycles.end;
        self.send(Message::Packed { core, commits });
    }

    /// Adds something that the trace gives no cycle for, at the cycle of the commit before it.
    pub fn push_undated(&mut self, core: Core, commit: Commit) {
        let carry = self.cores[core.0].carry;
        if let Some(cycle) = self.last(core).map(|last| last.cycle - carry) {
            self.push(core, Commit { cycle, ..commit });
        }
    }

    /// The latest commit, which may still be changed.
    #[inline]
    pub fn last(&mut self, core: Core) -> Option<&mut Commit> {
        let pending = &mut self.cores[core.0];
        pending.behind.last_mut().or(pending.commits.last_mut())
    }

    /// The latest commit was only a part of its instruction, and another part ends at `cycle`.
    pub fn prolong(&mut self, core: Core, cycle: u64) {
        let pending = &mut self.cores[core.0];
        if let Some(last) = pending.behind.pop().or_else(|| pending.commits.pop()) {
            let cycle = cycle.max(last.cycle - pending.carry);
            self.push(core, Commit { cycle, ..last });
        }
    }

    /// Discards the commits after `cycle` as out of order, unless they are too many for an accident.
    pub fn discard_few_after(&mut self, core: Core, cycle: u64) {
        let pending = &mut self.cores[core.0];
        let cycle = cycle.saturating_add(pending.carry);
        let late = pending.commits.iter().rev().take(CONVINCING).take_while(|commit| commit.cycle > cycle).count();
        if late < CONVINCING {
            pending.commits.truncate(pending.commits.len() - late);
            self.notes.out_of_order += late as u64;
        }
    }

    /// Sends all of a core's commits, and then `message`.
    pub fn send_after_commits(&mut self, core: Core, message: Message) {
        self.flush_core(core, 0);
        self.send(message);
    }

    /// Sends all but the last few commits of each core, which what follows may yet correct.
    pub fn flush(&mut self) {
        (0..self.cores.len()).for_each(|core| self.flush_core(Core(core), CONVINCING));
    }

    /// Sends everything, and says whether there ever was anything.
    pub fn finish(&mut self) -> bool {
        (0..self.cores.len()).for_each(|core| self.flush_core(Core(core), 0));
        self.has_content
    }

    fn flush_core(&mut self, core: Core, keep: usize) {
        let pending = &mut self.cores[core.0];
        if keep == 0 {
            self.notes.out_of_order += pending.settle();
        }
        let count = pending.commits.len();
        if count > keep {
            let mut kept = Vec::with_capacity(count + count / 8);
            kept.extend(pending.commits.drain(count - keep..));
            let commits = mem::replace(&mut pending.commits, kept);
            self.send(Message::Commits { core, commits, events: Vec::new() });
        }
    }

    /// Asks the ELFs, which is slow.
    pub fn address_of(&mut self, symbol: &str) -> Option<u64> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(Message::AddressOf { symbol: symbol.to_owned(), reply });
        answer.recv().ok()?
    }
}

/// The cores that a format numbers, each with a state of the reader's.
#[derive(Default)]
pub(super) struct Harts<State = ()>(Vec<Option<(Core, State)>>);

impl<State: Default> Harts<State> {
    /// `None` if the number is beyond belief.
    #[inline(always)]
    pub fn get(&mut self, number: u64, output: &mut Output) -> Option<(Core, &mut State)> {
        let index = usize::try_from(number).ok().filter(|&index| index < MAX_CORES)?;
        if !matches!(self.0.get(index), Some(Some(_))) {
            self.add(index, output);
        }
        self.0[index].as_mut().map(|(core, state)| (*core, state))
    }

    #[cold]
    fn add(&mut self, index: usize, output: &mut Output) {
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index] = Some((output.core(Some(format!("core {index}"))), State::default()));
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut (Core, State)> {
        self.0.iter_mut().flatten()
    }
}
