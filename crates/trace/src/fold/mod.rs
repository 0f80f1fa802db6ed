//! Folds a stream of commits into a profile.
//!
//! Callers supply the ELFs, and each core's commits, blocks or labels in order. They get call stacks with inlined frames,
//! lines, call counts and a timeline. Reading any format is out of scope. `docs/trace-stacks.md` has the rules.
//!
//! It is fast because an instruction is decoded, and a step classified, only when it is first seen. After that a commit
//! costs a lookup and two additions.

/// An index into the vectors of some types.
macro_rules! table_index {
    ($name:ident, $($row:ty),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        $(impl std::ops::Index<$name> for Vec<$row> {
            type Output = $row;

            #[inline]
            fn index(&self, id: $name) -> &$row {
                &self[id.index()]
            }
        }

        impl std::ops::IndexMut<$name> for Vec<$row> {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut $row {
                &mut self[id.index()]
            }
        })+
    };
}

mod code;
mod input;
mod queue;
mod results;
mod tree;
mod triggers;
mod walk;

use std::path::PathBuf;

use whyslow_isa::Isa;
use whyslow_profile::{Metric, MetricKind, Profile, RunDetails, Track};
use whyslow_stacks::Stopwatch;
pub use whyslow_stacks::{Trigger, TriggerError};

use self::code::Code;
pub(crate) use self::input::Packed;
pub use self::input::{Block, Commit, Elf, Event, Instruction, Lane, Mark, Options, Privilege, Step};
use self::queue::{Ask, Input, LOOK_AHEAD, Queue};
use self::tree::Tree;
use self::walk::{Core, Shared, Walker, sprint, sprint_packed};

/// Why a trace has no profile.
#[derive(Debug, thiserror::Error)]
pub enum FoldError {
    #[error("{text} is neither a file nor FILE@ADDRESS with a hexadecimal address")]
    Address { text: String },
    #[error(transparent)]
    Symbols(#[from] whyslow_symbols::Error),
    #[error("cannot use {path}: {reason}")]
    Elf { path: PathBuf, reason: String },
    #[error(transparent)]
    Trigger(#[from] TriggerError),
    #[error("{0}")]
    Mismatch(String),
    #[error("the trace counts more than 2^56 cycles or instructions; check its format, and which column is the cycle")]
    TooLong,
}

/// Takes the commits of every core, and gives their profile.
pub struct Folder {
    options: Options,
    shared: Shared,
    names: Vec<String>,
    cores: Vec<Core>,
    queues: Vec<Queue>,
    /// About how many inputs there have been.
    stamp: u64,
}

impl Folder {
    pub fn new(options: Options) -> Result<Self, FoldError> {
        let shared = Shared {
            code: Code::new(&options)?,
            tree: Tree::new(options.events.len()),
            tasks: Default::default(),
            strips: Default::default(),
            counters: Default::default(),
            incidents: Default::default(),
            stopwatch: options.worst.clone().map(Stopwatch::new),
            identities: 0,
            is_timed: options.cycles.is_some(),
            fractions: options.cycle_fractions.max(1).into(),
            lanes: 0,
            waiting: 0,
            triggered: None,
            epoch: 0,
            understudy: None,
            sprints: true,
        };
        Ok(Self { options, shared, names: Vec::new(), cores: Vec::new(), queues: Vec::new(), stamp: 0 })
    }

    /// Takes every input the slow way, which must give the same profile.
    pub fn without_fast_path(mut self) -> Self {
        self.shared.sprints = false;
        self
    }

    pub fn isa(&self) -> Isa {
        self.shared.code.isa
    }

    /// Where the first function of that name is, in a file whose address is known.
    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        self.shared.code.address_of_symbol(symbol)
    }

    /// Adds a core. Tasks move between cores, so their inputs should be interleaved in order of time.
    pub fn lane(&mut self, name: &str) -> Lane {
        let lane = self.cores.len() as u32;
        self.shared.lanes += 1;
        self.cores.push(Core::new(&mut self.shared, lane));
        self.queues.push(Queue::default());
        self.names.push(name.to_owned());
        Lane(lane)
    }

    /// Adds the counters of one lane or of all, before any of their commits. Their times are on the trace's clock.
    pub fn counters(&mut self, lane: Option<Lane>, tracks: Vec<Track>) {
        let counters = &mut self.shared.counters;
        if !self.shared.is_timed {
            let warning = "the trace has no cycles, so the counters cannot be matched to it and are left out";
            return counters.warnings.extend((!tracks.is_empty()).then(|| warning.to_owned()));
        }
        let own = ["cycles", "instructions"].map(|name| Metric::new(name, MetricKind::Counted));
        counters.add(lane.map(|lane| lane.0), tracks, &[&own, &self.options.events[..]].concat());
        self.shared.tree.make_room_for(counters.metrics.len());
    }

    #[inline]
    pub fn commits(&mut self, lane: Lane, commits: impl IntoIterator<Item = Commit>) {
        self.feed(lane, commits.into_iter().map(Input::Commit));
    }

    pub(crate) fn packed(&mut self, lane: Lane, commits: &Packed) {
        let (index, mut cycle, mut words) = (lane.0 as usize, commits.cycles.start, &commits.words[..]);
        let unpack = |cycle: &mut u64, word| {
            let (pc, delay) = Packed::split(word);
            *cycle += delay;
            Commit::at(*cycle, pc)
        };
        while self.shared.sprints && self.queues[index].question.is_none() {
            self.walker(lane).catch_up();
            words = sprint_packed(&mut self.shared.code, &mut self.cores[index], &mut cycle, words);
            let Some(&word) = words.split_off_first() else { return };
            self.feed_one(lane, Input::Commit(unpack(&mut cycle, word)));
        }
        self.commits(lane, words.iter().map(|&word| unpack(&mut cycle, word)));
    }

    /// `events` are sorted by commit.
    pub fn commits_with_events(&mut self, lane: Lane, commits: &[Commit], events: &[Event]) {
        let (mut given, mut events) = (0, events.iter().peekable());
        let inputs = std::iter::from_fn(|| match events.next_if(|event| (event.commit as usize) < given) {
            Some(&Event { metric, amount, .. }) => Some(Input::Event { metric, amount }),
            None => commits.get(given).inspect(|_| given += 1).copied().map(Input::Commit),
        });
        self.feed(lane, inputs);
    }

    /// The lane's latest commit ran so many more times.
    pub fn repeat(&mut self, lane: Lane, times: u64) {
        self.feed_one(lane, Input::Repeat(times));
    }

    /// Commits are missing here.
    pub fn gap(&mut self, lane: Lane) {
        self.feed_one(lane, Input::Gap);
    }

    /// A function starts, in a log that has no PCs. Its depth counts from 1.
    pub fn enter(&mut self, lane: Lane, cycle: u64, depth: Option<u32>, name: &str) {
        self.walker(lane).enter_label(cycle, depth, name);
    }

    pub fn leave(&mut self, lane: Lane, cycle: u64, depth: Option<u32>, name: &str) {
        self.walker(lane).leave_label(cycle, depth, name);
    }

    /// Defines straight-line code, of which only the last instruction may transfer control.
    ///
    /// # Panics
    /// Unless there are 1 to 65,535 instructions.
    pub fn block(&mut self, pc: u64, instructions: &[Instruction]) -> Block {
        self.shared.code.blocks.add(self.shared.code.width.address(pc), instructions)
    }

    #[inline]
    pub fn steps(&mut self, lane: Lane, steps: impl IntoIterator<Item = Step>) {
        self.feed(lane, steps.into_iter().map(Input::Step));
    }

    /// Moves an idle lane's clock on, without charging anything.
    pub fn wait_until(&mut self, lane: Lane, time: u64) {
        self.feed_one(lane, Input::WaitUntil(time));
    }

    /// The time of a lane of blocks. It may be a block's cycles out.
    pub fn now(&self, lane: Lane) -> u64 {
        let (core, queue) = (&self.cores[lane.0 as usize], &self.queues[lane.0 as usize]);
        if queue.question.is_some() { queue.horizon } else { core.now }
    }

    /// Names the task that the lane's next return, or return from a trap, resumes. Before its first block, names the
    /// task that it starts with.
    pub fn task(&mut self, lane: Lane, identity: u64) {
        self.feed_one(lane, Input::Task(identity));
    }

    /// Adds facts and warnings to `details`.
    pub fn finish(mut self, details: RunDetails) -> Result<Profile, FoldError> {
        while let Some(lane) = self.earliest() {
            self.answer(lane);
        }
        drop(self.queues);
        self.cores.into_iter().for_each(|mut core| Walker::new(&mut self.shared, &mut core, None).finish());
        results::assemble(self.shared, &self.options, self.names, details)
    }

    fn walker(&mut self, lane: Lane) -> Walker<'_> {
        Walker::new(&mut self.shared, &mut self.cores[lane.0 as usize], None)
    }

    fn feed_one(&mut self, lane: Lane, input: Input) {
        self.feed(lane, std::iter::once(input));
    }

    #[inline]
    fn feed(&mut self, lane: Lane, mut inputs: impl Iterator<Item = Input>) {
        let index = lane.0 as usize;
        self.stamp += inputs.size_hint().0.max(1) as u64;
        loop {
            let (core, queue) = (&mut self.cores[index], &mut self.queues[index]);
            let mut held = None;
            if queue.question.is_none() {
                core.stamp = self.stamp;
                let Some((input, ask)) = run(&mut self.shared, core, &mut inputs) else { break };
                (queue.question, queue.horizon, held) = (Some(ask), core.now, Some(input));
                self.shared.waiting += 1;
            }
            let before = queue.waiting().len();
            queue.push(held.unwrap_or(Input::Stamp(self.stamp)));
            queue.fill(&mut inputs);
            queue.advance_horizon(&self.shared.code, before);
            if !queue.is_full() {
                break;
            }
            while self.queues[index].waiting().len() > LOOK_AHEAD {
                self.answer(self.earliest().expect("this lane waits"));
            }
        }
        while self.shared.waiting > 0
            && let Some(lane) = self.earliest().filter(|&lane| self.is_due(lane))
        {
            self.answer(lane);
        }
    }

    /// The lane whose question arose first.
    fn earliest(&self) -> Option<usize> {
        let shares_clock = self.shared.is_timed && self.shared.code.blocks.is_empty();
        let waiting = (0..self.cores.len()).filter(|&lane| self.queues[lane].question.is_some());
        waiting.min_by_key(|&lane| if shares_clock { self.cores[lane].now } else { self.cores[lane].stamp })
    }

    /// A lane of blocks that has fallen idle must not hold a trigger back from the others.
    fn is_due(&self, lane: usize) -> bool {
        let is_stale = self.stamp - self.cores[lane].stamp > (2 * LOOK_AHEAD * self.cores.len()) as u64;
        self.queues[lane].question == Some(Ask::Turn) || (is_stale && !self.shared.code.blocks.is_empty())
    }

    /// Settles a lane's question with the input that it has, and goes on to its next.
    fn answer(&mut self, lane: usize) {
        let (core, queue) = (&mut self.cores[lane], &mut self.queues[lane]);
        let (&first, ahead) = queue.waiting().split_first().expect("a question is about an input");
        self.shared.waiting -= 1;
        let answered = Walker::new(&mut self.shared, core, Some(ahead)).step(first);
        debug_assert!(answered.is_ok(), "nothing is asked twice");
        let mut inputs = ahead.iter().copied();
        let (left, question) = match run(&mut self.shared, core, &mut inputs) {
            Some((_, ask)) => (inputs.len() + 1, Some(ask)),
            None => (0, None),
        };
        queue.leave(left);
        queue.question = question;
        self.shared.waiting += usize::from(question.is_some());
    }
}

/// Takes inputs until they end, or one raises a question.
#[inline]
fn run(shared: &mut Shared, core: &mut Core, inputs: &mut impl Iterator<Item = Input>) -> Option<(Input, Ask)> {
    Walker::new(shared, core, None).catch_up();
    loop {
        let input = if shared.sprints { sprint(&mut shared.code, core, inputs) } else { inputs.next() }?;
        if let Err(ask) = Walker::new(shared, core, None).step(input) {
            return Some((input, ask));
        }
    }
}
