//! Which region each thread is in, as the program's requests and Callgrind's rules have it.
//!
//! Without those rules everything is counted, and Callgrind's requests only mark regions. The first request to start or
//! toggle collection is then taken to turn it on.

mod hooks;
mod request;
mod table;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_guest::ThreadId;
use whyslow_profile::{NodeId, ProfileBuilder};
use whyslow_stacks::{RegionId, Stacks};

use self::hooks::{Call, Pattern};
pub use self::request::{Request, may_be_request, preamble};
use self::table::{FIRST, MOST_REGIONS, OUTSIDE, PathId, Table};
use crate::callgrind::{Contents, Dump, Rules};

/// Of different names, and of all that are open at once.
const DEEPEST_PATH: usize = 256;
const MOST_OPEN: usize = 1 << 20;
const MOST_WARNINGS: usize = 20;
/// Of a last period that Callgrind's requests have marked out.
const COLLECTED: &str = "collected";

struct Open {
    name: String,
    path: Option<PathId>,
    /// A parent process opened it, and may close it.
    is_inherited: bool,
}

#[derive(Default)]
struct Thread {
    /// While none of its own is open, it is in that one's region.
    starter: Option<ThreadId>,
    open: Vec<Open>,
    /// Callgrind's: the lowest that was free.
    number: u32,
    collects: bool,
    calls: Vec<Call>,
}

/// What the core must do about a request.
#[derive(PartialEq, Eq)]
pub enum Reply {
    Nothing,
    Answer(u64),
    EmptyCaches,
}

pub struct Regions {
    rules: Option<Rules>,
    patterns: Vec<Pattern>,
    table: Table,
    threads: FxHashMap<ThreadId, Thread>,
    selected: ThreadId,
    /// What the thread that called `exec` had inherited.
    carried: Vec<Open>,
    /// Until then, every thread stays in the first period.
    is_used: bool,
    is_instrumented: bool,
    collects_at_start: bool,
    has_collected: bool,
    has_instrumented: bool,
    has_toggled: bool,
    has_zeroed: bool,
    /// By thread number, which is always 1 unless threads are separated. One begins when something is collected.
    periods: BTreeMap<u32, Option<RegionId>>,
    dumps: Vec<(Dump, Option<RegionId>)>,
    /// Of the latest profile.
    frames: FxHashMap<RegionId, Option<NodeId>>,
    warnings: Vec<String>,
}

impl Regions {
    pub fn new(rules: Option<Rules>) -> Self {
        Self {
            patterns: rules.iter().flat_map(|rules| &rules.hooks).map(Pattern::new).collect(),
            table: Table::new(),
            threads: FxHashMap::default(),
            selected: ThreadId::default(),
            carried: Vec::new(),
            is_used: rules.is_some(),
            is_instrumented: rules.as_ref().is_none_or(|rules| rules.instruments_at_start),
            collects_at_start: rules.as_ref().is_none_or(|rules| rules.collects_at_start),
            has_collected: false,
            has_instrumented: false,
            has_toggled: false,
            has_zeroed: false,
            periods: [(1, Some(FIRST))].into(),
            dumps: Vec::new(),
            frames: FxHashMap::default(),
            warnings: Vec::new(),
            rules,
        }
    }

    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_ref()
    }

    /// A region, and those around it.
    pub fn chain(&self, region: RegionId) -> impl Iterator<Item = RegionId> {
        self.table.chain(region)
    }

    fn thread(&mut self) -> &mut Thread {
        self.threads.entry(self.selected).or_default()
    }

    fn thread_ids(&self) -> Vec<ThreadId> {
        let mut ids: Vec<_> = self.threads.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    fn separates_threads(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.separates_threads)
    }

    fn number(&mut self) -> u32 {
        if self.separates_threads() { self.thread().number } else { 1 }
    }

    /// The selected thread has started it, if it is not the first.
    pub fn start_thread(&mut self, id: ThreadId) {
        let mut number = 1;
        if self.separates_threads() {
            let mut taken: Vec<_> = self.threads.values().map(|thread| thread.number).collect();
            taken.sort_unstable();
            number += taken.into_iter().zip(1..).take_while(|(taken, lowest)| taken == lowest).count() as u32;
        }
        self.periods.entry(number).or_default();
        let starter = self.threads.contains_key(&self.selected).then_some(self.selected);
        let open = if self.threads.is_empty() { std::mem::take(&mut self.carried) } else { Vec::new() };
        self.threads.insert(id, Thread { starter, open, number, collects: self.collects_at_start, calls: Vec::new() });
    }

    pub fn end_thread(&mut self, id: ThreadId) {
        self.unwind(id);
        let Some(Thread { starter, mut open, .. }) = self.threads.remove(&id) else { return };
        for Open { name, .. } in open.extract_if(.., |open| !open.is_inherited) {
            self.warn(format!("the region `{name}` was left open, so it ran to the end of its thread; end it"));
        }
        if id == self.selected {
            self.carried = open;
        }
        self.threads.values_mut().filter(|it| it.starter == Some(id)).for_each(|it| it.starter = starter);
    }

    /// The stacks have selected this thread.
    #[inline]
    pub fn select(&mut self, id: ThreadId, stacks: &mut Stacks) {
        self.selected = id;
        if self.is_used {
            self.apply(stacks);
        }
    }

    /// The process is a forked child. Its other threads, which have not ended yet, leave nothing open.
    pub fn enter_child(&mut self) {
        let path = self.path();
        self.threads.retain(|&id, _| id == self.selected);
        let thread = self.thread();
        thread.starter = None;
        if thread.open.is_empty() && path.is_some() {
            thread.open.push(Open { name: String::new(), path, is_inherited: true });
        }
        thread.open.iter_mut().for_each(|open| open.is_inherited = true);
        let number = self.number();
        self.periods.retain(|&other, _| other == number);
        self.table.regions.iter_mut().for_each(|region| region.entries = 0);
        self.dumps.clear();
        self.warnings.clear();
    }

    /// Callgrind starts afresh in a new program.
    pub fn replace_program(&mut self) {
        let Some(rules) = &self.rules else {
            (self.is_instrumented, self.collects_at_start) = (true, true);
            return;
        };
        self.is_instrumented = rules.instruments_at_start;
        self.periods.clear();
    }

    fn path(&self) -> Option<PathId> {
        let first = self.threads.get(&self.selected);
        let mut starters = std::iter::successors(first, |thread| self.threads.get(&thread.starter?));
        starters.find_map(|thread| thread.open.last())?.path
    }

    fn period(&mut self) -> Option<RegionId> {
        let number = self.number();
        let period = self.periods.entry(number).or_default();
        *period = period.or_else(|| self.table.add(None, None));
        *period
    }

    fn apply(&mut self, stacks: &mut Stacks) {
        let collects = self.is_instrumented && self.thread().collects;
        self.has_collected |= collects;
        if !collects && self.rules.is_some() {
            return stacks.enter_region(OUTSIDE, true);
        }
        let top = collects.then(|| self.period()).flatten().unwrap_or(OUTSIDE);
        stacks.enter_region(self.table.place(top, self.path()), false);
    }

    /// Acts on a request of the selected thread.
    pub fn follow(&mut self, request: Request, stacks: &mut Stacks) -> Reply {
        let (mut reply, mut has_begun) = (Reply::Nothing, false);
        match request {
            Request::IsValgrind => return if self.rules.is_some() { Reply::Answer(1) } else { reply },
            Request::Begin(name) => has_begun = self.begin(name),
            Request::End(name) => self.end(&name),
            Request::Dump(None) => self.dump(None, "Client Request".into()),
            Request::Dump(Some(name)) => self.dump(Some(name.clone()), format!("Client Request: {name}")),
            Request::Zero => self.zero(),
            Request::Toggle => self.toggle(),
            Request::Instrument(is_on) => reply = self.instrument(is_on),
        }
        self.is_used = true;
        self.apply(stacks);
        if let Some(region) = stacks.region().filter(|_| has_begun) {
            self.table.get(region).entries += 1;
        }
        reply
    }

    /// Whether the thread is now in a region of that name.
    fn begin(&mut self, name: String) -> bool {
        let outer = self.path();
        let fits = self.table.outwards(outer).count() < DEEPEST_PATH && self.thread().open.len() < MOST_OPEN;
        if !fits {
            self.warn("regions are nested too deeply, so the deepest count as those around them; end each one".into());
        }
        let path = if fits { self.table.inside(outer, &name) } else { outer };
        let is_own = path.is_some_and(|path| self.table.name(path) == name);
        if self.thread().open.len() < MOST_OPEN {
            self.thread().open.push(Open { name, path, is_inherited: false });
        }
        is_own
    }

    fn end(&mut self, name: &str) {
        let Some(position) = self.thread().open.iter().rposition(|open| open.name == name) else {
            return self.warn(format!("the region `{name}` ended without having begun in that thread; begin it first"));
        };
        for inner in self.thread().open.split_off(position).into_iter().skip(1) {
            self.warn(format!("the region `{}` was left open, and ended with `{name}`; end it first", inner.name));
        }
    }

    fn zero(&mut self) {
        let number = self.number();
        self.periods.insert(number, None);
        self.has_zeroed = true;
    }

    fn dump(&mut self, name: Option<String>, trigger: String) {
        let (Some(period), number) = (self.period(), self.number()) else { return };
        self.periods.insert(number, None);
        let part = self.dumps.len() as u32 + 1;
        let region = self.table.get(period);
        (region.name, region.entries) = (Some(name.unwrap_or_else(|| format!("dump {part}"))), 1);
        let thread = self.separates_threads().then_some(number);
        self.dumps.push((Dump { part, thread, trigger: Some(trigger) }, Some(period)));
    }

    fn toggle(&mut self) {
        if self.rules.is_none() && !std::mem::replace(&mut self.has_toggled, true) {
            self.zero();
            self.collects_at_start = false;
            self.threads.values_mut().for_each(|thread| thread.collects = false);
        }
        self.thread().collects ^= true;
    }

    fn instrument(&mut self, is_on: bool) -> Reply {
        if !std::mem::replace(&mut self.has_instrumented, true) && self.rules.is_none() {
            if is_on {
                self.zero();
            }
            self.has_zeroed = true;
        }
        if std::mem::replace(&mut self.is_instrumented, is_on) == is_on || self.rules.is_none() {
            return Reply::Nothing;
        }
        // Callgrind forgets every stack here, as if its functions had returned.
        self.thread_ids().into_iter().for_each(|id| self.unwind(id));
        if is_on { Reply::EmptyCaches } else { Reply::Nothing }
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Closes what is still open, and returns all the warnings. Callgrind dumps the rest only if the program `has_ended`.
    pub fn finish(&mut self, has_ended: bool) -> Vec<String> {
        self.thread_ids().into_iter().for_each(|id| self.end_thread(id));
        if has_ended {
            self.dump_the_rest();
        }
        let full = format!(
            "the program has more than {MOST_REGIONS} regions, dumps and zeroings, and the later ones were not kept \
             apart; give regions names that repeat"
        );
        self.warnings.iter().cloned().chain(self.table.is_full.then_some(full)).collect()
    }

    fn dump_the_rest(&mut self) {
        let has_others = self.table.regions.iter().skip(2).any(|region| region.outer.is_none());
        let needs_name = if self.rules.is_some() { has_others } else { self.has_zeroed };
        let part = self.dumps.len() as u32 + 1;
        for (number, period) in std::mem::take(&mut self.periods) {
            let thread = self.separates_threads().then_some(number);
            if let Some(period) = period.filter(|_| needs_name) {
                let name = thread.map_or(COLLECTED.to_owned(), |number| format!("thread {number}"));
                self.table.get(period).name = Some(name);
            }
            self.dumps.push((Dump { part, thread, trigger: None }, period));
        }
    }

    /// Starts a profile with the frames of the regions that were entered, in that order.
    pub fn add_frames(&mut self, builder: &mut ProfileBuilder) {
        self.frames.clear();
        for id in (0..self.table.regions.len() as u32).map(RegionId) {
            if self.table.get(id).entries > 0 {
                self.frame(id, builder);
            }
        }
    }

    /// The frame that a region's stacks go beneath.
    pub fn frame(&mut self, id: RegionId, builder: &mut ProfileBuilder) -> Option<NodeId> {
        if let Some(&frame) = self.frames.get(&id) {
            return frame;
        }
        let outer = self.table.get(id).outer.and_then(|outer| self.frame(outer, builder));
        let region = &self.table.regions[id.0 as usize];
        // Callgrind writes dumps of one name apart.
        let instance = if self.rules.is_some() && region.outer.is_none() { id.0.into() } else { 0 };
        let frame = region.name.as_ref().map(|name| builder.region(outer, name, instance, region.entries)).or(outer);
        self.frames.insert(id, frame);
        frame
    }

    /// Whether a region has a frame of its own.
    pub fn is_named(&self, id: RegionId) -> bool {
        self.table.regions[id.0 as usize].name.is_some()
    }

    /// Where Callgrind's parts are in the latest profile.
    pub fn dumps(&self) -> Vec<(Dump, Contents)> {
        let contents = |period: Option<RegionId>| match period {
            Some(period) if !self.is_named(period) => Contents::Everything,
            _ => period.and_then(|it| *self.frames.get(&it)?).map_or(Contents::Nothing, Contents::Beneath),
        };
        self.dumps.iter().map(|(dump, period)| (dump.clone(), contents(*period))).collect()
    }
}
