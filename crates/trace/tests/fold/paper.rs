//! Programs and traces that are short enough to follow by eye.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::process::Command;

use tempfile::TempDir;
use whyslow_profile::{MetricKind, Profile, RunDetails};
use whyslow_trace::fold::{Commit, Elf, Folder, Mark, Options};

pub const RAM: u64 = 0x8000_0000;
pub const KERNEL: u64 = 0xffff_ffff_8020_0000;
pub const PROCESS: u64 = 0x1_0000;

/// The cost of each stack, whose frames are joined by semicolons.
pub type Folded = BTreeMap<String, u64>;

pub struct System {
    folder: TempDir,
    symbols: HashMap<String, u64>,
    pub options: Options,
}

impl System {
    pub fn new() -> Self {
        let options = Options { cycles: Some(MetricKind::Counted), ..Options::default() };
        Self { folder: TempDir::new().unwrap(), symbols: HashMap::new(), options }
    }

    pub fn bare(listing: &str) -> Self {
        Self::new().with("program", RAM, listing)
    }

    /// Adds a program that runs where it is linked.
    pub fn with(self, name: &str, address: u64, listing: &str) -> Self {
        self.with_file(name, &format!("-Wl,-e,{address:#x},-Ttext={address:#x}"), 0, listing)
    }

    /// Each line of `listing` is `function: instruction; instruction`, or else goes to the assembler as it is. The
    /// file runs `bias` bytes above its symbols, and the folder is not told so.
    pub fn with_file(mut self, name: &str, flags: &str, bias: u64, listing: &str) -> Self {
        let line = |line: &str| match line.trim().split_once(": ") {
            Some((name, code)) if !name.starts_with('.') => {
                format!(".type {name}, @function\n{name}: {code}\n.size {name}, . - {name}\n")
            }
            _ => format!("{line}\n"),
        };
        let source = ".option norvc\n.option norelax\n".to_owned() + &listing.lines().map(line).collect::<String>();
        fs::write(self.folder.path().join("source.s"), source).unwrap();
        self.run("riscv64-linux-gnu-gcc", &format!("-nostdlib -no-pie -Wl,--build-id=none {flags} -o {name} source.s"));
        for line in self.run("riscv64-linux-gnu-nm", &format!("--defined-only {name}")).lines() {
            let address = u64::from_str_radix(&line[..16], 16).unwrap();
            self.symbols.insert(line[19..].to_owned(), address.wrapping_add(bias));
        }
        self.options.elfs.push(Elf { path: self.folder.path().join(name), address: None });
        self
    }

    fn run(&self, program: &str, arguments: &str) -> String {
        let output = Command::new(program).args(arguments.split_whitespace()).current_dir(&self.folder).output();
        let output = output.expect("scripts/test installs the cross compiler");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn address(&self, name: &str) -> u64 {
        name.strip_prefix("0x").map_or_else(|| self.symbols[name], |digits| u64::from_str_radix(digits, 16).unwrap())
    }

    /// `f:2-4` is the third to fifth instruction of `f`, or from an address, and `f` its first. They commit one a
    /// cycle from cycle 100. `+9` waits nine cycles more, `&` commits the next in the same cycle, and a final `!` or `?`
    /// marks a commit as trapped or interrupted.
    pub fn commits(&self, trace: &str) -> Vec<Commit> {
        let (mut commits, mut cycle) = (Vec::new(), 100);
        for word in trace.split_whitespace() {
            if let Some(wait) = word.strip_prefix('+') {
                cycle += wait.parse::<u64>().unwrap();
                continue;
            } else if word == "&" {
                cycle -= 1;
                continue;
            }
            let marks = [('!', Mark::Trapped), ('?', Mark::Interrupted)];
            let marked = marks.into_iter().find_map(|(sign, mark)| Some((word.strip_suffix(sign)?, mark)));
            let (word, mark) = marked.unwrap_or((word, Mark::None));
            let (name, range) = word.split_once(':').unwrap_or((word, "0"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for index in first.parse::<u64>().unwrap()..=last.parse().unwrap() {
                commits.push(Commit { mark, ..Commit::at(cycle, self.address(name) + 4 * index) });
                cycle += 1;
            }
        }
        commits
    }

    /// Folds what `feed` gives with and without the fast path, which must agree.
    pub fn try_fold(&self, feed: impl Fn(&mut Folder)) -> Result<Profile, String> {
        let fold = |mut folder: Folder| {
            feed(&mut folder);
            folder.finish(RunDetails::default()).map_err(|error| error.to_string())
        };
        let new = || Folder::new(self.options.clone()).map_err(|error| error.to_string());
        let (fast, slow) = (fold(new()?)?, fold(new()?.without_fast_path())?);
        let (fast_rows, slow_rows) = (rows(&fast), rows(&slow));
        let mut keys = fast_rows.keys().chain(slow_rows.keys());
        if let Some(key) = keys.find(|&key| fast_rows.get(key) != slow_rows.get(key)) {
            panic!("{key}: the fast path has {:?}, and the slow one {:?}", fast_rows.get(key), slow_rows.get(key));
        }
        Ok(fast)
    }

    pub fn try_commits(&self, commits: &[Commit]) -> Result<Profile, String> {
        self.try_fold(|folder| {
            let lane = folder.lane("core");
            commits.chunks(1000).for_each(|batch| folder.commits(lane, batch.iter().copied()));
        })
    }

    pub fn profile(&self, trace: &str) -> Profile {
        self.try_commits(&self.commits(trace)).unwrap()
    }

    /// `expected` has a line `STACK CYCLES` for each stack.
    #[track_caller]
    pub fn expect(&self, trace: &str, expected: &str) -> Profile {
        let profile = self.profile(trace);
        assert_folded(&profile, "cycles", expected);
        profile
    }
}

#[track_caller]
pub fn assert_folded(profile: &Profile, metric: &str, expected: &str) {
    let lines = expected.lines().filter_map(|line| line.trim().rsplit_once(' '));
    let expected: Folded = lines.map(|(stack, cost)| (stack.to_owned(), cost.parse().unwrap())).collect();
    let found = folded(profile, metric);
    assert!(found == expected, "{metric}: {found:#?}");
}

pub fn folded(profile: &Profile, metric: &str) -> Folded {
    let (mut folded, costs) = (Folded::new(), profile.self_costs(profile.metric(metric).expect(metric)));
    for (node, _) in profile.nodes().filter(|(node, _)| costs[node.index()] > 0) {
        let name = |frame| profile.function_name(profile.location_of(frame).function);
        let mut names: Vec<_> = profile.stack(node).map(name).collect();
        names.reverse();
        *folded.entry(names.join(";")).or_default() += costs[node.index()];
    }
    folded
}

/// Every metric of every stack of addresses.
fn rows(profile: &Profile) -> Folded {
    let (mut rows, mut stacks) = (Folded::new(), Vec::<String>::new());
    for (node, _) in profile.nodes() {
        let (at, caller) = (profile.location_of(node), profile.stack(node).nth(1));
        let callers = caller.map_or("", |caller| &stacks[caller.index()]);
        stacks.push(format!("{callers};{}@{:x}", profile.function_name(at.function), at.address));
        for metric in (0..profile.metrics().len()).filter(|&metric| profile.self_costs(metric)[node.index()] > 0) {
            let key = format!("{} {}", stacks[node.index()], profile.metrics()[metric].name);
            *rows.entry(key).or_default() += profile.self_costs(metric)[node.index()];
        }
    }
    rows
}

pub fn total(profile: &Profile, metric: &str) -> u64 {
    profile.total(profile.metric(metric).expect(metric))
}

pub fn fact<'a>(profile: &'a Profile, label: &str) -> Option<&'a str> {
    profile.run().unwrap().facts.iter().find(|fact| fact.0 == label).map(|fact| fact.1.as_str())
}

pub fn warnings(profile: &Profile) -> String {
    profile.run().unwrap().warnings.join("\n")
}
