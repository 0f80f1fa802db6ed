//! The traces in memory, and how far a machine's cycles are from theirs.

use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::thread;

use whyslow_engine::replay::{Mismatch, Recorder, Recording, Step};
use whyslow_guest::elf::{self, ProgramKind};
use whyslow_machine::Machine;
use whyslow_trace::fold::Commit;
use whyslow_trace::read;

use super::{Error, Source};

/// Each holds an address space for its guest.
const MOST_TRACES: usize = 256;
/// Each holds a model, and few of those fit in the low addresses that they ask for.
const MOST_THREADS: usize = 16;
/// Of a trace's total, against its blocks. Below 1, so that a wrong cost never pays by cancelling another.
const WEIGHT_OF_TOTAL: f64 = 0.5;

/// By trace, then by step.
pub type Cycles = Vec<Vec<u64>>;

pub struct Trace {
    pub source: Source,
    pub recording: Recording,
    /// The sum over its steps.
    pub cycles: u64,
    /// By step, the basic block that it is in or leads to.
    blocks: Vec<usize>,
}

pub struct Traces(pub Vec<Trace>);

impl Traces {
    pub fn read(sources: Vec<Source>, machine: &Machine, reading: &read::Options, limit: usize) -> Result<Self, Error> {
        if let Some(Source { elf, .. }) = sources.get(MOST_TRACES) {
            let complaint = format!("a fit takes at most {MOST_TRACES} traces; leave some out");
            return Err(Error::Program { elf: elf.clone(), complaint });
        }
        // One by one, as a single writer may be filling several pipes in turn.
        sources
            .into_iter()
            .map(|source| Trace::read(source, machine, reading, limit))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn cycles_on(&mut self, machine: &Machine) -> Result<Cycles, whyslow_engine::Error> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS).min(self.0.len());
        let mut results: Vec<_> = self.0.iter().map(|_| Ok(Vec::new())).collect();
        let waiting = Mutex::new(self.0.iter_mut().zip(&mut results));
        let next = || waiting.lock().ok()?.next();
        let work = || std::iter::from_fn(next).for_each(|(trace, result)| *result = trace.recording.cycles_on(machine));
        thread::scope(|scope| {
            for _ in 1..threads {
                scope.spawn(work);
            }
            work();
        });
        results.into_iter().collect()
    }

    /// The error of each block and of each trace's total, as parts of that trace's cycles, so that traces weigh alike.
    pub fn residuals(&self, cycles: &Cycles) -> Vec<f32> {
        let mut residuals = Vec::new();
        for (trace, cycles) in self.0.iter().zip(cycles) {
            let errors = trace.errors_by_block(cycles);
            let total = WEIGHT_OF_TOTAL * errors.iter().sum::<f64>();
            residuals.extend(errors.into_iter().chain([total]).map(|error| (error / trace.cycles as f64) as f32));
        }
        residuals
    }
}

impl Trace {
    fn read(source: Source, machine: &Machine, reading: &read::Options, limit: usize) -> Result<Self, Error> {
        let program = elf::inspect(&source.elf)?;
        let refuse = |complaint| Err(Error::Program { elf: source.elf.clone(), complaint });
        if program.isa != machine.isa {
            let (isa, name) = (program.isa, &machine.name);
            return refuse(format!("it is for {isa}, and {name} is {}; choose another machine with -m", machine.isa));
        }
        if program.kind != ProgramKind::BareMetal {
            return refuse(
                "it is a Linux program, whose system calls a trace does not show; trace a bare-metal one".into(),
            );
        }
        let mut recorder = Recorder::new(&program, machine)?;
        let (mut commits, mut verdict) = (0, Ok(()));
        let mut visit = |commit: Option<Commit>| {
            commits += usize::from(commit.is_some());
            match commit {
                _ if commits > limit => return ControlFlow::Break(()),
                Some(Commit { cycle, pc, word, .. }) => verdict = recorder.commit(cycle, pc, word),
                None => recorder.gap(),
            }
            if verdict.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let warnings = read::timed_commits(&source.trace, &program.path, reading, &mut visit)?;
        let mut recording = match verdict.and_then(|()| recorder.finish()) {
            Ok(recording) => recording,
            Err(holes @ Mismatch::Holes { .. }) => {
                return Err(Error::Incomplete { trace: source.trace, holes, notes: warnings });
            }
            Err(mismatch) => return Err(Error::Mismatch { given: source, mismatch }),
        };
        recording.warnings.extend(warnings);
        if commits > limit {
            recording.warnings.push(format!("only its first {limit} instructions are used; --limit changes that"));
        }
        let cycles = recording.steps.iter().fold(0u64, |sum, step| sum.saturating_add(step.cycles));
        if cycles == 0 {
            return Err(Error::Timeless(source.trace));
        }
        Ok(Self { source, cycles, blocks: blocks_of(&recording.steps), recording })
    }

    /// Model less trace. Within a block, the two may well charge a stall to different instructions.
    pub fn errors_by_block(&self, cycles: &[u64]) -> Vec<f64> {
        let mut errors = vec![0.0; self.blocks.iter().max().map_or(0, |last| last + 1)];
        for ((step, &block), &modelled) in self.recording.steps.iter().zip(&self.blocks).zip(cycles) {
            errors[block] += modelled as f64 - step.cycles as f64;
        }
        errors
    }
}

/// Numbers the basic blocks. Steps come in the order of their first runs, so each starts where an earlier one ended.
fn blocks_of(steps: &[Step]) -> Vec<usize> {
    let leaders: HashSet<u64> = steps.iter().filter(|step| !step.is_straight()).map(|step| step.to.pc).collect();
    let (mut by_pc, mut count) = (HashMap::new(), 0);
    let block = |step: &Step| {
        let continued =
            step.from.filter(|_| !leaders.contains(&step.to.pc)).and_then(|from| by_pc.get(&from.pc).copied());
        *by_pc.entry(step.to.pc).or_insert_with(|| {
            count += usize::from(continued.is_none());
            continued.unwrap_or(count - 1)
        })
    };
    steps.iter().map(block).collect()
}
