//! Drives [`Stacks`] as an engine would, and checks where it says that control is.

use std::collections::BTreeMap;

use whyslow_stacks::{ContextId, FunctionId, INDIRECT_LINK_SLOTS, Site, Stacks, Target};

const TOP: u64 = 1 << 40;
const FRAME: u64 = 32;

/// Functions are letters. Each has a counter in slot 0, and a link for each site that it has used.
struct Guest {
    stacks: Stacks,
    sp: u64,
    /// The return address, stack pointer and function of each call in progress.
    calls: Vec<(u64, u64, char)>,
    function: char,
    links: BTreeMap<(char, u64), u32>,
}

fn entry(function: char) -> Target {
    Target { pc: u64::from(function) << 16, function: FunctionId(function.into()), is_entry: true }
}

fn inside(function: char, pc: u64) -> Target {
    Target { pc, is_entry: false, ..entry(function) }
}

fn letter(function: FunctionId) -> char {
    char::from_u32(function.0).unwrap()
}

impl Guest {
    fn new(mut stacks: Stacks) -> Self {
        ('a'..='z').for_each(|function| assert_eq!(stacks.reserve(entry(function).function, 1), 0));
        stacks.start_thread(0, entry('m'), TOP);
        Self { stacks, sp: TOP - FRAME, calls: Vec::new(), function: 'm', links: BTreeMap::new() }
    }

    fn site(&mut self, offset: u64, indirect: bool) -> Site {
        let function = entry(self.function);
        let reserve = || self.stacks.reserve(function.function, INDIRECT_LINK_SLOTS);
        let link = *self.links.entry((self.function, offset)).or_insert_with(reserve);
        Site { pc: function.pc + offset * 4, link, indirect }
    }

    fn call_from(&mut self, site: Site, callee: char) {
        self.stacks.call(site, entry(callee), site.pc + 4, self.sp);
        self.calls.push((site.pc + 4, self.sp, self.function));
        (self.function, self.sp) = (callee, self.sp - FRAME);
    }

    fn call(&mut self, callees: &str) {
        for callee in callees.chars() {
            let site = self.site(callee.into(), false);
            self.call_from(site, callee);
        }
    }

    fn call_indirectly(&mut self, callee: char) {
        let site = self.site(1, true);
        // Translated code tries this first, and it must change no result.
        if self.calls.len().is_multiple_of(2) {
            self.stacks.relink(site.link, entry(callee).pc, entry(callee).function);
        }
        self.call_from(site, callee);
    }

    fn tail_call(&mut self, callee: char) {
        let site = self.site(2, true);
        self.stacks.indirect_jump(site, entry(callee), self.sp + FRAME);
        self.function = callee;
    }

    /// Returns as the call at `depth` would, skipping any above it. The result says whether that was predicted.
    fn return_to(&mut self, depth: usize) -> bool {
        let pc;
        (pc, self.sp, self.function) = self.calls[depth];
        self.calls.truncate(depth);
        let matched = self.stacks.try_return(pc, self.sp);
        if !matched {
            self.stacks.unmatched_return(inside(self.function, pc), self.sp);
        }
        matched
    }

    fn ret(&mut self) -> bool {
        self.return_to(self.calls.len() - 1)
    }

    fn path_of(&self, context: ContextId) -> String {
        let (caller, function) = self.stacks.context(context);
        let mut path = caller.map_or_else(String::new, |caller| self.path_of(caller.context));
        path.push(letter(function));
        path
    }

    fn counts(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        let tallies = ('a'..='z').flat_map(|function| self.stacks.tallies(entry(function).function));
        for tally in tallies.filter(|tally| tally.counters()[0] > 0) {
            *counts.entry(self.path_of(tally.context)).or_default() += tally.counters()[0];
        }
        counts
    }

    /// The path that a cost would be charged to now.
    fn path(&mut self) -> String {
        self.stacks.counters()[0] += 1;
        let path = self.counts().into_keys().collect();
        self.stacks.counters()[0] -= 1;
        path
    }
}

#[test]
fn recursion_folds_and_unfolds() {
    let mut guest = Guest::new(Stacks::new());
    guest.call("abca");
    assert_eq!(guest.path(), "ma");
    guest.call("d");
    assert_eq!(guest.path(), "mad");
    assert!(guest.ret() && guest.ret());
    assert_eq!(guest.path(), "mabc");
}

#[test]
fn a_tail_call_replaces_only_the_innermost_activation() {
    let mut guest = Guest::new(Stacks::new());
    guest.call("aa");
    guest.tail_call('b');
    assert_eq!(guest.path(), "mab");
    assert!(guest.ret());
    guest.tail_call('b');
    assert_eq!(guest.path(), "mb");
}

#[test]
fn a_handler_is_a_callee_and_may_jump_out_of_its_own_stack() {
    for handler_sp in [TOP - 4096, TOP * 2, TOP / 2] {
        let mut guest = Guest::new(Stacks::new());
        guest.call("ab");
        let (interrupted, sp) = (inside('b', entry('b').pc + 2), guest.sp);
        guest.stacks.enter_handler(interrupted.pc, sp, entry('h'), handler_sp);
        assert_eq!(guest.path(), "mabh");
        guest.stacks.unmatched_return(entry('t'), handler_sp);
        assert_eq!(guest.path(), "mabt");
        guest.stacks.leave_handler(interrupted, sp);
        assert_eq!(guest.path(), "mab");

        guest.stacks.enter_handler(interrupted.pc, sp, entry('h'), handler_sp);
        (guest.function, guest.sp) = ('h', handler_sp - FRAME);
        guest.call("l");
        guest.return_to(1);
        assert_eq!(guest.path(), "ma");
        assert!(guest.ret());
    }
}

#[test]
fn a_coroutine_is_a_root_and_keeps_its_frames() {
    // The second stack is an array in the first one's outermost frame.
    for stack in [TOP / 2, TOP - 16] {
        let mut guest = Guest::new(Stacks::new());
        guest.sp -= 1 << 16;
        guest.call("as");
        let site = guest.site(3, true);
        guest.stacks.indirect_jump(site, entry('c'), stack);
        let mut other = std::mem::take(&mut guest.calls);
        (guest.function, guest.sp) = ('c', stack - FRAME);
        guest.call("y");
        for expected in ["ma", "cy", "ma", "cy", "ma"] {
            guest.call("s");
            std::mem::swap(&mut guest.calls, &mut other);
            guest.ret();
            assert_eq!(guest.path(), expected);
        }
        assert!(guest.ret());
        assert_eq!(guest.path(), "m");
    }
}

#[test]
fn a_trap_handler_may_switch_tasks() {
    let mut guest = Guest::new(Stacks::new());
    guest.call("ab");
    let first = (inside('b', entry('b').pc + 2), guest.sp);
    let second = (inside('t', entry('t').pc + 2), TOP / 2 - FRAME);
    for (from, to, expected) in [(first, (entry('t'), TOP / 2), "t"), (second, first, "mab"), (first, second, "t")] {
        guest.stacks.enter_handler(from.0.pc, from.1, entry('h'), from.1);
        guest.stacks.leave_handler(to.0, to.1);
        assert_eq!(guest.path(), expected);
    }
}

#[test]
fn recursion_deeper_than_the_shadow_stack_comes_back() {
    let mut guest = Guest::new(Stacks::new());
    guest.call("o");
    (0..600_000).for_each(|_| guest.call("ab"));
    while guest.calls.len() > 1 {
        guest.ret();
        assert_eq!(letter(guest.stacks.function()), guest.function);
        if guest.calls.len() % 100_000 == 2 {
            assert_eq!(guest.path(), "moa");
        }
    }
    assert_eq!(guest.path(), "mo");
    assert!(guest.ret());
}

/// The checker keeps every frame's folded path as a string.
#[derive(Default)]
struct Checker {
    /// Each frame's path, and whether recursion folded it.
    frames: Vec<(String, bool)>,
    counts: BTreeMap<String, u64>,
    calls: BTreeMap<char, u64>,
}

impl Checker {
    fn enter(&mut self, caller: &str, callee: char) {
        let earlier = caller.find(callee);
        let path = earlier.map_or_else(|| format!("{caller}{callee}"), |index| caller[..=index].to_owned());
        self.frames.push((path, earlier.is_some()));
    }
}

fn random_walk(seed: u64, stacks: Stacks) -> (Guest, Checker) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut guest = Guest::new(stacks);
    let mut checker = Checker { frames: vec![("m".into(), false)], ..Checker::default() };
    for _ in 0..5000 {
        let callee = random.char('a'..='g');
        let (path, reentered) = checker.frames.last().unwrap().clone();
        let counted = u64::from(guest.stacks.is_counting());
        let depth = guest.calls.len();
        match random.u32(..20) {
            0..5 => {
                guest.call(&callee.to_string());
                checker.enter(&path, callee);
            }
            5..9 => {
                guest.call_indirectly(callee);
                checker.enter(&path, callee);
                *checker.calls.entry(callee).or_default() += counted;
            }
            9..11 if depth > 0 && callee != guest.function => {
                guest.tail_call(callee);
                checker.frames.pop();
                checker.enter(&path[..path.len() - usize::from(!reentered)], callee);
                *checker.calls.entry(callee).or_default() += counted;
            }
            11..17 if depth > 0 => assert!(guest.ret()),
            17 if depth > 0 => {
                guest.call("l");
                assert!(!guest.return_to(random.usize(..depth)));
            }
            18 if seed % 2 == 1 && random.u32(..4) == 0 => guest.stacks.pack(),
            18 => guest.stacks.set_counting(random.bool()),
            _ => _ = guest.stacks.reserve(entry(callee).function, random.u32(..4)),
        }
        checker.frames.truncate(guest.calls.len() + 1);
        guest.stacks.counters()[0] += 1;
        if guest.stacks.is_counting() {
            *checker.counts.entry(checker.frames.last().unwrap().0.clone()).or_default() += 1;
        }
    }
    checker.calls.retain(|_, count| *count > 0);
    (guest, checker)
}

#[test]
fn random_programs_agree_with_the_checker() {
    for seed in 0..30 {
        let (mut guest, checker) = random_walk(seed, Stacks::new());
        assert_eq!(guest.counts(), checker.counts, "seed {seed}");
        let mut calls = BTreeMap::new();
        for (_, callee, count) in guest.stacks.indirect_calls() {
            *calls.entry(letter(callee)).or_default() += count;
        }
        assert_eq!(calls, checker.calls, "seed {seed}");
        assert!(!guest.stacks.lost_callers());
    }
}

#[test]
fn packing_keeps_the_callers_that_a_full_budget_would_lose() {
    let loses_callers = |packs| {
        let mut guest = Guest::new(Stacks::with_budget(1 << 20));
        guest.stacks.reserve(entry('z').function, 20_000);
        for caller in ('a'..='l').chain('a'..='l') {
            guest.call(&format!("{caller}z"));
            guest.stacks.counters()[0] += 1;
            assert!(guest.ret() && guest.ret());
            if packs && guest.stacks.is_worth_packing() {
                guest.stacks.pack();
            }
        }
        assert_eq!(guest.counts().values().sum::<u64>(), 24);
        guest.stacks.lost_callers()
    };
    assert!(loses_callers(false) && !loses_callers(true));
}

#[test]
fn a_full_budget_loses_callers_but_no_counts() {
    let by_function = |counts: BTreeMap<String, u64>| {
        let mut sums = BTreeMap::<_, u64>::new();
        counts.into_iter().for_each(|(path, count)| *sums.entry(path.chars().last()).or_default() += count);
        sums
    };
    for seed in 0..30 {
        let budget = 1 << (12 + seed % 6);
        let (guest, checker) = random_walk(seed, Stacks::with_budget(budget));
        assert!(guest.stacks.lost_callers(), "seed {seed}");
        assert_eq!(by_function(guest.counts()), by_function(checker.counts), "seed {seed}");
    }
}
