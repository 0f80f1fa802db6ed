//! A known run of a small program, and ways to profile it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use whyslow_profile::{MetricKind, Profile, RunDetails};
use whyslow_trace::fold::{self, Commit, Elf, Folder, Mark};
use whyslow_trace::read::{self, Options};

pub const MEMORY: u64 = 0x8000_0000;
pub const KERNEL: u64 = 0xffff_ffff_8000_0000;
pub const ECALL: u32 = 0x73;

/// The costs of each stack of addresses, from the leaf up.
pub type Costs = BTreeMap<Vec<(String, u64)>, Vec<u64>>;

pub struct Run {
    pub folder: TempDir,
    pub options: Options,
    /// An `ecall` is marked as trapped.
    pub commits: Vec<Commit>,
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; see scripts/test"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub fn test_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/read").join(name)
}

impl Run {
    /// At most `width` instructions commit in a cycle.
    pub fn new(base: u64, width: usize, calls: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let (elf, code) = (folder.path().join("program.elf"), folder.path().join("code"));
        let mut compile = Command::new("riscv64-unknown-elf-gcc");
        succeed(
            compile.args(["-nostdlib", &format!("-Wl,-Ttext={base:#x}"), "-o"]).arg(&elf).arg(test_file("program.S")),
        );
        succeed(Command::new("riscv64-unknown-elf-objcopy").args(["-Obinary", "-j.text"]).arg(&elf).arg(&code));
        let code = [fs::read(code).unwrap(), vec![0; 2]].concat();

        let mut random = fastrand::Rng::with_seed(7);
        let mut offsets = Vec::new();
        for _ in 0..calls {
            offsets.push(0);
            offsets.extend([0x08, 0x0c].repeat(random.usize(1..5)));
            offsets.extend([0x0e, 0x14, 0x18, 0x12, 0x04, 0x06]);
        }
        let (mut cycle, mut slot, mut has_trapped) = (990, 0, false);
        let commit = |offset: usize| {
            slot += 1;
            if slot >= width || has_trapped || random.u8(..4) == 0 {
                (cycle, slot) = (cycle + if has_trapped { 4 } else { random.u64(1..4) }, 0);
            }
            let word = u32::from_le_bytes(code[offset..offset + 4].try_into().unwrap());
            has_trapped = word == ECALL;
            let mark = if has_trapped { Mark::Trapped } else { Mark::None };
            Commit {
                word: if word & 3 == 3 { word } else { word & 0xffff },
                mark,
                ..Commit::at(cycle, base + offset as u64)
            }
        };
        let commits = offsets.into_iter().map(commit).collect();
        let fold = fold::Options { elfs: vec![Elf { path: elf, address: None }], ..fold::Options::default() };
        Self { folder, options: Options { fold, ..Options::default() }, commits }
    }

    pub fn short() -> Self {
        Self::new(MEMORY, 1, 20)
    }

    /// Longer than any buffer, in every format.
    pub fn long() -> Self {
        Self::new(MEMORY, 1, 3000)
    }

    /// The commits as a format without marks has them.
    pub fn unmarked(&self) -> Vec<Commit> {
        self.commits.iter().map(|&commit| Commit { mark: Mark::None, ..commit }).collect()
    }

    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    pub fn try_files(&self, traces: &[PathBuf]) -> Result<Profile, String> {
        let options = Options { traces: traces.to_vec(), interrupt: Default::default(), ..self.options.clone() };
        read::profile(&options, &mut |_| {}).map_err(|error| error.to_string())
    }

    pub fn try_read(&self, content: impl AsRef<[u8]>) -> Result<Profile, String> {
        self.try_files(&[self.save("trace", content)])
    }

    #[track_caller]
    pub fn read(&self, content: impl AsRef<[u8]>) -> Profile {
        self.try_read(content).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, content: impl AsRef<[u8]>, message: &str) {
        let error = self.try_read(content).map(drop).unwrap_err();
        assert!(error.contains(message), "{error}");
    }

    /// Checks a profile against these cores' commits, and returns its warnings about the file.
    #[track_caller]
    pub fn check(&self, profile: &Profile, cores: &[&[Commit]]) -> String {
        let cycles = profile.metric("cycles").map(|_| MetricKind::Counted);
        let mut folder = Folder::new(fold::Options { cycles, ..self.options.fold.clone() }).unwrap();
        for commits in cores {
            let lane = folder.lane("core");
            folder.commits(lane, commits.iter().copied());
        }
        let expected = folder.finish(RunDetails::default()).unwrap();
        assert_eq!(costs(profile), costs(&expected), "{:?}", profile.run());
        let place = self.folder.path().to_str().unwrap();
        let warnings = profile.run().unwrap().warnings.iter().filter(|warning| warning.starts_with(place));
        warnings.map(|warning| warning.split_once(": ").unwrap().1).collect::<Vec<_>>().join("\n")
    }

    /// The trace holds just these commits, and nothing to warn of.
    #[track_caller]
    pub fn expect(&self, content: impl AsRef<[u8]>, commits: &[Commit]) {
        assert_eq!(self.check(&self.read(content), &[commits]), "");
    }
}

pub fn costs(profile: &Profile) -> Costs {
    let mut costs = Costs::new();
    for (node, _) in profile.nodes() {
        let own: Vec<_> = (0..profile.metrics().len()).map(|metric| profile.self_costs(metric)[node.index()]).collect();
        if own.iter().any(|&cost| cost > 0) {
            let locations = profile.stack(node).map(|frame| profile.location_of(frame));
            let stack = locations.map(|at| (profile.function_name(at.function).to_owned(), at.address)).collect();
            let sums = costs.entry(stack).or_insert_with(|| vec![0; own.len()]);
            sums.iter_mut().zip(own).for_each(|(sum, cost)| *sum += cost);
        }
    }
    costs
}

pub fn total(profile: &Profile, metric: &str) -> u64 {
    profile.total(profile.metric(metric).unwrap())
}

/// What the profile says of its first trace.
pub fn description(profile: &Profile) -> &str {
    &profile.run().unwrap().facts.iter().find(|(label, _)| label == "Trace").unwrap().1
}
