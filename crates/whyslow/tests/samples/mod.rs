//! Profiles for the tests of `report` and `export`: a few with known costs, and real ones of the workloads.

#![allow(dead_code, reason = "each test file uses some of these")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use whyslow_profile::{Exit, Location, Metric, MetricKind, Profile, ProfileBuilder, RunDetails};

use crate::tools::{WHYSLOW, command_in, quietly, repository, succeed};

pub const AWKWARD_NAMES: [&str; 8] = [
    "std::map<int, char>::operator[](int const&)",
    "std::map<int, char>::operator[](int&&)",
    "<[u8; 4] as core::fmt::Debug>::fmt",
    "</text><script>alert(\"]]>\")</script>",
    "(1) looks compressed",
    "two\nlines \x1b[31m",
    "größe::計算",
    "",
];

/// The path of a workload, which is built if need be.
pub fn workload(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
    succeed(Command::new(repository().join("bench/workloads/build")).arg(&directory));
    directory.join("riscv64").join(name)
}

/// A directory that holds `profile.whyslow`.
pub struct Sample(TempDir);

impl Sample {
    pub fn nothing() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn of(profile: &Profile) -> Self {
        let sample = Self::nothing();
        profile.save(&sample.path("profile.whyslow")).unwrap();
        sample
    }

    /// Profiles a program, and also returns what the run printed.
    pub fn run(program: &Path, arguments: &[&str]) -> (Self, Output) {
        let sample = Self::nothing();
        let output = succeed(sample.whyslow(&["run", "-m", "rocket", "--"]).arg(program).args(arguments));
        (sample, output)
    }

    /// 1,000 cycles, with recursion, inlining, a function without lines and a source file that is missing.
    pub fn known() -> Self {
        let sample = Self::nothing();
        let source = sample.path("tree.c");
        let lines: String = (1..=30).map(|line| format!("\tstatement_{line}();\n")).collect();
        fs::write(&source, lines).unwrap();
        let source = source.to_str().unwrap();
        let main = |line, address| Frame { name: "main", file: source, line, address, inlined: false };
        let walk = |line, address| Frame { name: "ns::walk(Tree*)", ..main(line, address) };
        let square = Frame { name: "square", file: "/gone/square.h", line: 2, address: 0x208, inlined: true };
        let memcpy = Frame { name: "memcpy", file: "", line: 0, address: 0x900, inlined: false };
        let profile = build(&[
            (&[main(25, 0x100)], [50, 50, 0], 0),
            (&[main(26, 0x104), walk(3, 0x200)], [100, 50, 1], 1),
            (&[main(26, 0x104), walk(12, 0x204), walk(3, 0x200)], [400, 100, 2], 6),
            (&[main(26, 0x104), walk(12, 0x204), walk(13, 0x208), square], [300, 100, 0], 0),
            (&[main(27, 0x108), memcpy], [150, 100, 17], 3),
        ]);
        profile.save(&sample.path("profile.whyslow")).unwrap();
        sample
    }

    /// Ten cycles in each of the awkward names, called from code whose file exists but whose line is unknown.
    pub fn awkward() -> Self {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        let main = Frame { name: "main", file, line: 0, address: 0, inlined: false };
        let callee = |name| Frame { name, file: "odd\nfile: (2).c", line: 1, address: u64::MAX, inlined: false };
        let stacks = AWKWARD_NAMES.map(|name| [main, callee(name)]);
        Self::of(&build(&stacks.each_ref().map(|stack| (stack.as_slice(), [10, 5, 1], 0))))
    }

    pub fn empty() -> Self {
        Self::of(&build(&[]))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that runs in this directory.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        command_in(self.0.path(), program, arguments.iter().copied())
    }

    pub fn whyslow(&self, arguments: &[&str]) -> Command {
        self.command(WHYSLOW, arguments)
    }

    pub fn text(&self, arguments: &[&str]) -> String {
        quietly(&mut self.whyslow(arguments))
    }

    pub fn json(&self, options: &[&str]) -> Value {
        serde_json::from_str(&quietly(self.whyslow(&["report", "--json"]).args(options))).unwrap()
    }

    /// The message of a command that must fail with status 1.
    pub fn error(&self, arguments: &[&str]) -> String {
        let output = self.whyslow(arguments).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{arguments:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub address: u64,
    pub inlined: bool,
}

/// Each entry is a stack, its cycles, instructions and L1D misses, and the calls that reached its last frame.
pub fn build(stacks: &[(&[Frame], [u64; 3], u64)]) -> Profile {
    let mut builder = ProfileBuilder::new(vec![
        Metric::new("cycles", MetricKind::Modelled),
        Metric::new("instructions", MetricKind::Counted),
        Metric::new("l1d_misses", MetricKind::Modelled),
    ]);
    for (frames, costs, calls) in stacks {
        let mut parent = None;
        for (depth, &Frame { name, file, line, address, inlined }) in frames.iter().enumerate() {
            let function = builder.function(name, "/bin/tree", file);
            let file = builder.string(file);
            let location = builder.location(Location { function, file, line, address, inlined });
            builder.instruction("/bin/tree", address, &format!("op_{address:x}"));
            if let Some(site) = parent.filter(|_| depth + 1 == frames.len()) {
                builder.add_calls(site, function, *calls);
            }
            parent = Some(builder.node(parent, location));
        }
        builder.add(parent.unwrap(), costs);
    }
    builder.run(RunDetails {
        command: vec!["./tree".to_owned(), "<a&b>\n".to_owned()],
        machine: "toy".to_owned(),
        clock_hz: 2_000_000,
        exit: Some(Exit::Code(3)),
        warnings: vec!["mind the gap".to_owned()],
        repeatable: true,
        ..RunDetails::default()
    });
    builder.finish()
}

/// The sum of one kind of cost (`self` or `total`) for each name among a JSON report's functions, less the zeros.
pub fn costs_by_name(report: &Value, kind: &str, metric: &str) -> BTreeMap<String, u64> {
    let mut costs = BTreeMap::new();
    for function in report["functions"].as_array().unwrap() {
        let name = function["name"].as_str().unwrap().to_owned();
        *costs.entry(name).or_default() += function[kind][metric].as_u64().unwrap();
    }
    costs.retain(|_, cost| *cost > 0);
    costs
}
