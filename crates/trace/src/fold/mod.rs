//! Folds a stream of commits into a profile.

mod input;

use rustc_hash::FxHashMap;
use whyslow_profile::{Location, Metric, MetricKind, Profile, ProfileBuilder, RunDetails, StringId, Track};
pub use whyslow_stacks::{Trigger, TriggerError};

pub use self::input::{Block, Commit, Elf, Event, Instruction, Lane, Mark, Options, Privilege, Step};

/// Why a trace has no profile.
#[derive(Debug, thiserror::Error)]
pub enum FoldError {
    #[error("{text} is neither a file nor FILE@ADDRESS with a hexadecimal address")]
    Address { text: String },
    #[error(transparent)]
    Trigger(#[from] TriggerError),
}

/// Takes the commits of every core, and gives their profile.
pub struct Folder {
    options: Options,
    lanes: u32,
    blocks: Vec<u64>,
    counts: FxHashMap<u64, u64>,
}

impl Folder {
    pub fn new(options: Options) -> Result<Self, FoldError> {
        Ok(Self { options, lanes: 0, blocks: Vec::new(), counts: FxHashMap::default() })
    }

    pub fn lane(&mut self, _name: &str) -> Lane {
        self.lanes += 1;
        Lane(self.lanes - 1)
    }

    pub fn counters(&mut self, _lane: Option<Lane>, _tracks: Vec<Track>) {}

    pub fn commits(&mut self, _lane: Lane, commits: impl IntoIterator<Item = Commit>) {
        commits.into_iter().for_each(|commit| *self.counts.entry(commit.pc).or_default() += 1);
    }

    pub fn commits_with_events(&mut self, lane: Lane, commits: &[Commit], _events: &[Event]) {
        self.commits(lane, commits.iter().copied());
    }

    pub fn repeat(&mut self, _lane: Lane, _times: u64) {}

    pub fn address_of(&self, _symbol: &str) -> Option<u64> {
        None
    }

    pub fn isa(&self) -> whyslow_isa::Isa {
        whyslow_isa::Isa::Rv64
    }

    pub fn gap(&mut self, _lane: Lane) {}

    pub fn enter(&mut self, _lane: Lane, _cycle: u64, _depth: Option<u32>, _name: &str) {}

    pub fn leave(&mut self, _lane: Lane, _cycle: u64, _depth: Option<u32>, _name: &str) {}

    pub fn block(&mut self, pc: u64, _instructions: &[Instruction]) -> Block {
        self.blocks.push(pc);
        Block(self.blocks.len() as u32 - 1)
    }

    pub fn steps(&mut self, _lane: Lane, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            if let Step::Run(block) = step {
                *self.counts.entry(self.blocks[block.0 as usize]).or_default() += 1;
            }
        }
    }

    pub fn wait_until(&mut self, _lane: Lane, _cycle: u64) {}

    pub fn now(&self, _lane: Lane) -> u64 {
        0
    }

    pub fn task(&mut self, _lane: Lane, _identity: u64) {}

    pub fn finish(self, details: RunDetails) -> Result<Profile, FoldError> {
        let _ = self.options;
        let mut builder = ProfileBuilder::new(vec![Metric::new("instructions", MetricKind::Counted)]);
        let function = builder.function("[code]", "", "");
        for (address, count) in self.counts {
            let at = builder.location(Location { function, file: StringId::EMPTY, line: 0, address, inlined: false });
            let node = builder.node(None, at);
            builder.add(node, &[count]);
        }
        builder.run(details);
        Ok(builder.finish())
    }
}
