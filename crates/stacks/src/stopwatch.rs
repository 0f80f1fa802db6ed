//! Times single calls, interrupts and stretches with interrupts masked, for any source that follows call stacks.
//!
//! The source says which task each core is in, and how deep its stack is. Whatever began deeper has then ended. Each
//! task has a clock of its own, which stands still while the task waits and is put back when an interrupt ends. So a
//! call's own time is the difference of two readings, however often it was pre-empted.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::worst::{Durations, Occasion, Series, Spread, Timed, WorstCases};
use whyslow_symbols::Image;

/// Nothing deeper in a stack is timed.
const MAX_DEPTH: usize = 1 << 16;
/// Ended tasks look like waiting ones, so the oldest are forgotten past so many, or so many open calls in all.
const MAX_TASKS: usize = 4096;
const MAX_WAITING_CALLS: usize = 1 << 18;
/// Past so many handlers and places that mask, new ones share a series.
const MAX_SERIES: usize = 256;

/// A place in the code, in the source's own terms.
pub type Spot = u64;

/// What a series of times is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    /// An index into the chosen names.
    Function(usize),
    /// The handler, and the cause.
    Interrupt(Spot, &'static str),
    /// The instruction that masks, or else a handler and its cause.
    Masked(Spot, Option<&'static str>),
    Others(Timed),
}

/// Where a core is.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub core: usize,
    pub time: u64,
    /// The same for as long as a stack lives, and never another's.
    pub task: u64,
    pub depth: usize,
}

#[derive(Clone, Copy, Default)]
struct Start {
    time: u64,
    core: usize,
    from: Option<Spot>,
}

#[derive(Default)]
struct Times {
    durations: Durations,
    slowest: Start,
}

impl Times {
    fn record(&mut self, duration: u64, start: Start) {
        if self.durations.record(duration) {
            self.slowest = start;
        }
    }
}

struct Record {
    subject: Subject,
    own: Times,
    elapsed: Times,
    begun: u64,
    preempted: u64,
    is_inferred: bool,
}

/// A call or an interrupt in progress.
struct Open {
    /// `None` if it is not to be counted, or has been.
    record: Option<usize>,
    /// `None` for an interrupt.
    function: Option<usize>,
    depth: usize,
    start: Start,
    /// Its task's clock at the start.
    reading: u64,
}

#[derive(Default)]
struct Task {
    open: Vec<Open>,
    /// Its clock while it waits. While it runs, how far that is behind the core's.
    clock: u64,
}

#[derive(Default)]
struct Core {
    time: u64,
    id: u64,
    task: Task,
    masked: Option<(usize, Start)>,
}

/// The times of all cores.
#[derive(Default)]
pub struct Stopwatch {
    functions: Vec<String>,
    records: Vec<Record>,
    index: FxHashMap<Subject, usize>,
    cores: Vec<Core>,
    /// Only those with a call in progress.
    waiting: BTreeMap<u64, Task>,
    waiting_calls: usize,
    idle: u64,
}

impl Stopwatch {
    /// [`Self::call`] takes an index into `functions`.
    pub fn new(functions: Vec<String>) -> Self {
        let mut stopwatch = Self { functions, ..Self::default() };
        (0..stopwatch.functions.len()).for_each(|function| _ = stopwatch.record_of(Subject::Function(function)));
        stopwatch
    }

    /// Starts afresh, with the same functions.
    pub fn clear(&mut self) {
        *self = Self::new(std::mem::take(&mut self.functions));
    }

    /// Must follow every return from a timed call or handler, and every change of task.
    #[inline]
    pub fn reach(&mut self, now: Moment) {
        if self.core(now.core).id != now.task {
            self.switch(now);
        }
        let core = &mut self.cores[now.core];
        core.time = now.time;
        while let Some(open) = core.task.open.pop_if(|open| open.depth > now.depth) {
            open.count(&mut self.records, now.time, core.task.clock);
            if open.function.is_none() {
                core.task.clock = now.time.wrapping_sub(open.reading);
            }
        }
    }

    /// A chosen function's first instruction is about to run. Coming back to it in one frame is only a loop.
    pub fn call(&mut self, now: Moment, function: usize, from: Option<Spot>, counted: bool) {
        self.reach(now);
        let mut in_frame = self.cores[now.core].task.open.iter().rev().take_while(|open| open.depth == now.depth);
        if !in_frame.any(|open| open.function == Some(function)) {
            self.open(now, Some(function), counted.then_some(Subject::Function(function)), from);
        }
    }

    /// A handler's first instruction is about to run. One that is not `counted` still stops its task's clock.
    pub fn interrupt(&mut self, now: Moment, handler: Spot, cause: &'static str, from: Option<Spot>, counted: bool) {
        self.reach(Moment { depth: now.depth.saturating_sub(1), ..now });
        self.open(now, None, counted.then_some(Subject::Interrupt(handler, cause)), from);
    }

    /// The instruction at `spot` has masked interrupts, or else a `trap` has led there. It does nothing if they were.
    pub fn mask(&mut self, now: Moment, spot: Spot, trap: Option<&'static str>, from: Option<Spot>) {
        if self.core(now.core).masked.is_none() {
            let record = self.begin(Subject::Masked(spot, trap));
            self.cores[now.core].masked = Some((record, Start { time: now.time, core: now.core, from }));
        }
    }

    pub fn unmask(&mut self, core: usize, time: u64) {
        if let Some((record, start)) = self.core(core).masked.take() {
            self.records[record].own.record(time.saturating_sub(start.time), start);
        }
    }

    /// The present stretch rests on a guess.
    pub fn doubt_mask(&mut self, core: usize) {
        if let Some((record, _)) = self.core(core).masked {
            self.records[record].is_inferred = true;
        }
    }

    /// The present stretch has ended, and nothing says when.
    pub fn lose_mask(&mut self, core: usize) {
        self.core(core).masked = None;
    }

    /// The same for all that the core has in progress.
    pub fn lose(&mut self, core: usize) {
        self.lose_mask(core);
        self.cores[core].task.open.clear();
    }

    /// The core sleeps from `time` to `end`. An interrupt wakes it even if masked, so the stretch begins anew.
    pub fn sleep(&mut self, core: usize, time: u64, end: u64, counted: bool) {
        self.idle += if counted { end - time } else { 0 };
        if let Some((record, start)) = self.core(core).masked {
            self.unmask(core, time);
            self.records[record].begun += u64::from(counted);
            self.cores[core].masked = counted.then_some((record, Start { time: end, ..start }));
        }
    }

    fn core(&mut self, index: usize) -> &mut Core {
        if index >= self.cores.len() {
            self.cores.resize_with(index + 1, Core::default);
        }
        &mut self.cores[index]
    }

    fn open(&mut self, now: Moment, function: Option<usize>, subject: Option<Subject>, from: Option<Spot>) {
        let record = subject.map(|subject| self.begin(subject));
        let (task, start) = (&mut self.cores[now.core].task, Start { time: now.time, core: now.core, from });
        if now.depth < MAX_DEPTH {
            task.open.push(Open {
                record,
                function,
                depth: now.depth,
                start,
                reading: now.time.wrapping_sub(task.clock),
            });
        }
    }

    fn begin(&mut self, subject: Subject) -> usize {
        let has_room = self.records.len() < self.functions.len() + MAX_SERIES || self.index.contains_key(&subject);
        let record = self.record_of(if has_room { subject } else { Subject::Others(subject.kind()) });
        self.records[record].begun += 1;
        record
    }

    fn record_of(&mut self, subject: Subject) -> usize {
        *self.index.entry(subject).or_insert_with(|| {
            let (own, elapsed, begun, preempted, is_inferred) = Default::default();
            self.records.push(Record { subject, own, elapsed, begun, preempted, is_inferred });
            self.records.len() - 1
        })
    }

    #[cold]
    fn switch(&mut self, now: Moment) {
        let core = &mut self.cores[now.core];
        let mut next = self.waiting.remove(&now.task).unwrap_or_default();
        self.waiting_calls -= next.open.len();
        next.clock = now.time.wrapping_sub(next.clock);
        let (id, mut task) = (std::mem::replace(&mut core.id, now.task), std::mem::replace(&mut core.task, next));
        // A handler that gives the core to another task has done its work, though its frames wait with the old one.
        let mut behind = task.clock;
        for open in task.open.iter_mut().rev().filter(|open| open.function.is_none()) {
            open.count(&mut self.records, now.time, behind);
            (open.record, behind) = (None, now.time.wrapping_sub(open.reading));
        }
        if task.open.iter().any(|open| open.function.is_some()) {
            task.clock = now.time.wrapping_sub(task.clock);
            self.waiting_calls += task.open.len();
            self.waiting.insert(id, task);
        }
        while self.waiting.len() > MAX_TASKS || self.waiting_calls > MAX_WAITING_CALLS {
            self.waiting_calls -= self.waiting.pop_first().map_or(0, |(_, task)| task.open.len());
        }
    }

    /// The results so far, unless there are none. `describe` gives a spot's function, and its line if that is known.
    pub fn results(
        &self,
        cores: &[String],
        mut describe: impl FnMut(Spot) -> (String, Option<String>),
    ) -> Option<WorstCases> {
        let longest = self.longest_unfinished();
        let mut cases = WorstCases { series: Vec::new(), idle: self.idle };
        for (record, longest_unfinished) in self.records.iter().zip(longest) {
            let (name, detail) = match record.subject {
                Subject::Function(function) => (self.functions[function].clone(), None),
                Subject::Interrupt(spot, cause) | Subject::Masked(spot, Some(cause)) => {
                    (describe(spot).0, Some(cause.to_owned()))
                }
                Subject::Masked(spot, None) => describe(spot),
                Subject::Others(_) => ("[others]".to_owned(), None),
            };
            let [own, elapsed] = [&record.own, &record.elapsed].map(|Times { durations, slowest }| {
                let from = slowest.from.map(&mut describe).map_or(String::new(), |(function, line)| match line {
                    Some(line) => format!("{function} ({line})"),
                    None => function,
                });
                let core = cores.get(slowest.core).filter(|_| cores.len() > 1).cloned().unwrap_or_default();
                Spread { durations: durations.clone(), slowest: Occasion { at: slowest.time, core, from } }
            });
            // A name that is given twice is one function.
            if matches!(record.subject, Subject::Function(function) if self.functions[..function].contains(&name)) {
                continue;
            }
            cases.add(&Series {
                kind: record.subject.kind(),
                name,
                detail: detail.unwrap_or_default(),
                preempted: record.preempted,
                unfinished: record.begun - own.durations.count(),
                longest_unfinished,
                is_inferred: record.is_inferred,
                own,
                elapsed,
            });
        }
        (cases != WorstCases::default()).then_some(cases)
    }

    /// By record.
    fn longest_unfinished(&self) -> Vec<u64> {
        let mut longest = vec![0; self.records.len()];
        let running = self.cores.iter().map(|core| (&core.task, core.time.wrapping_sub(core.task.clock)));
        for (task, mut reading) in running.chain(self.waiting.values().map(|task| (task, task.clock))) {
            for open in task.open.iter().rev() {
                if let Some(record) = open.record {
                    longest[record] = longest[record].max(since(open.reading, reading));
                }
                reading = if open.function.is_none() { open.reading } else { reading };
            }
        }
        for core in &self.cores {
            if let Some((record, start)) = core.masked {
                longest[record] = longest[record].max(core.time.saturating_sub(start.time));
            }
        }
        longest
    }
}

/// What [`Stopwatch::results`] needs to know of a link-time address: its compiled function, and its innermost line.
pub fn describe(image: &Image, address: u64) -> (String, Option<String>) {
    let frame = image.frames(address).pop().filter(|frame| frame.line > 0);
    let line = frame.and_then(|frame| Some(format!("{}:{}", frame.file?.rsplit('/').next()?, frame.line)));
    (image.function_at(address).name, line)
}

/// A trace's clock may step back.
fn since(start: u64, end: u64) -> u64 {
    (end.wrapping_sub(start) as i64).max(0) as u64
}

impl Open {
    /// It ends at `time`, when its task's clock is so far `behind`.
    fn count(&self, records: &mut [Record], time: u64, behind: u64) {
        let Some(record) = self.record.map(|index| &mut records[index]) else { return };
        let (own, elapsed) = (since(self.reading, time.wrapping_sub(behind)), since(self.start.time, time));
        record.own.record(own, self.start);
        record.elapsed.record(elapsed.max(own), self.start);
        record.preempted += u64::from(elapsed > own);
    }
}

impl Subject {
    fn kind(self) -> Timed {
        match self {
            Self::Function(_) => Timed::Function,
            Self::Interrupt(..) => Timed::Interrupt,
            Self::Masked(..) => Timed::Masked,
            Self::Others(kind) => kind,
        }
    }
}
