//! Runs a grid with the outcome of running its blocks in order, on several host threads where that changes nothing.
//!
//! Threads take blocks in rounds. A round is kept if its footprints show that the threads were independent. If not, or
//! if anything faults or waits, it is undone and the launch goes on in order. So how blocks fell to threads never shows.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashSet, FxHasher};

use super::Stop;
use super::block::Block;
use super::context::{Grid, Inputs, Worker};
use super::footprint::{self, Footprint, Round, Verdict};
use crate::{MAX_RESIDENT_BLOCKS, Statistics};

/// In warp instructions: the least work that is worth starting threads for, the first round's and the largest round's
/// for each thread, and what a thread takes at a time.
const PARALLEL_WORK: u64 = 150_000;
const FIRST_ROUND: u64 = 500_000;
const LARGEST_ROUND: u64 = 64_000_000;
const CHUNK: u64 = 20_000;
/// A speculative block may see values that cannot occur, and loop. It is given up at this multiple of the longest yet.
const RUNAWAY: u64 = 64;
const FOOTPRINT_BYTES: usize = 8 << 20;
/// Spinning blocks are deadlocked when they have come back to earlier states this often in a row,
const REPEATED_STATES: u32 = 64;
/// and the host program, which shares memory with them, has had this long to step in.
const PATIENCE: Duration = Duration::from_secs(2);

/// What is kept from launch to launch, to save allocating it.
#[derive(Default)]
pub(crate) struct Pool {
    /// One for each host thread.
    blocks: Vec<Block>,
    round: Arc<Round>,
}

pub(crate) struct Outcome {
    pub statistics: Statistics,
    pub stop: Option<Box<Stop>>,
    /// Whether a round had to be undone.
    pub collided: bool,
}

struct Runner<'a> {
    grid: &'a Grid<'a>,
    pool: &'a mut Pool,
    worker: Worker,
    /// The blocks that have not started.
    blocks: Range<u64>,
    statistics: Statistics,
    longest_block: u64,
    output: &'a mut Vec<u8>,
}

pub(crate) fn run(inputs: &Inputs, pool: &mut Pool, threads: usize, output: &mut Vec<u8>) -> Outcome {
    let grid = Grid::new(inputs);
    pool.blocks.resize_with(pool.blocks.len().max(threads), Block::default);
    let blocks = 0..inputs.launch.grid.iter().map(|&size| u64::from(size)).product();
    let worker = new_worker(&grid, None);
    let mut runner =
        Runner { grid: &grid, pool, worker, blocks, statistics: Statistics::default(), longest_block: 0, output };
    let (mut collided, mut stop, mut round_work) = (false, None, FIRST_ROUND);
    while !runner.blocks.is_empty() && stop.is_none() {
        let remaining = runner.blocks.end - runner.blocks.start;
        if threads == 1 || collided || remaining < 2 || remaining.saturating_mul(runner.mean_work()) < PARALLEL_WORK {
            stop = runner.run_in_order().err();
            continue;
        }
        match runner.run_round(threads, round_work) {
            Verdict::Independent => round_work = LARGEST_ROUND.min(round_work * 4),
            Verdict::Collided => collided = true,
            Verdict::Unwatched => {}
        }
    }
    Outcome { statistics: runner.statistics, stop, collided }
}

fn new_worker(grid: &Grid, footprint: Option<Footprint>) -> Worker {
    let sites = grid.inputs.program.access_sites;
    Worker { windows: vec![Default::default(); sites], counters: vec![None; sites], footprint, ..Worker::default() }
}

/// What one thread did in a round.
struct Share {
    worker: Worker,
    statistics: Statistics,
    longest_block: u64,
}

/// What the threads of a round take their blocks from.
struct Supply {
    next: AtomicU64,
    end: u64,
    chunk: u64,
    block_budget: u64,
    is_enough: AtomicBool,
    has_failed: AtomicBool,
}

impl Supply {
    fn work(&self, grid: &Grid, block: &mut Block, round: Arc<Round>) -> Share {
        let worker = new_worker(grid, Some(Footprint::new(round)));
        let mut share = Share { worker, statistics: Statistics::default(), longest_block: 0 };
        while !self.is_enough.load(Relaxed) {
            let start = self.next.fetch_add(self.chunk, Relaxed);
            for number in start..self.end.min(start + self.chunk) {
                block.start(grid, number);
                if self.has_failed.load(Relaxed)
                    || !matches!(block.run(grid, &mut share.worker, self.block_budget), Ok(true))
                {
                    self.has_failed.store(true, Relaxed);
                    return share;
                }
                share.statistics.warp_instructions += block.executed;
                share.statistics.early_releases += block.early_releases;
                share.longest_block = share.longest_block.max(block.executed);
            }
            if start >= self.end || share.worker.footprint.as_ref().is_some_and(|f| f.bytes() > FOOTPRINT_BYTES) {
                self.is_enough.store(true, Relaxed);
            }
        }
        share
    }
}

impl Runner<'_> {
    fn mean_work(&self) -> u64 {
        self.statistics.warp_instructions.checked_div(self.blocks.start).unwrap_or(0)
    }

    fn budget(&self) -> u64 {
        self.grid.inputs.launch.budget.unwrap_or(u64::MAX).saturating_sub(self.statistics.warp_instructions)
    }

    fn run_round(&mut self, threads: usize, work: u64) -> Verdict {
        let (mean, remaining) = (self.mean_work(), self.blocks.end - self.blocks.start);
        let count = remaining.min((work / mean).max(4) * threads as u64);
        let supply = Supply {
            next: self.blocks.start.into(),
            end: self.blocks.start + count,
            chunk: (CHUNK / mean).max(1),
            block_budget: self.longest_block.saturating_mul(RUNAWAY).max(LARGEST_ROUND).min(self.budget()),
            is_enough: false.into(),
            has_failed: false.into(),
        };
        Arc::get_mut(&mut self.pool.round).expect("the last round's footprints are gone").reset(&self.worker.written);
        let (grid, round, supply) = (self.grid, &self.pool.round, &supply);
        let (own, others) = self.pool.blocks[..threads.min(count as usize)].split_at_mut(1);
        let mut shares = std::thread::scope(|scope| {
            let spawn = |block| {
                std::thread::Builder::new().spawn_scoped(scope, || supply.work(grid, block, round.clone())).ok()
            };
            let helpers: Vec<_> = others.iter_mut().filter_map(spawn).collect();
            let mut shares = vec![supply.work(grid, &mut own[0], round.clone())];
            shares.extend(
                helpers
                    .into_iter()
                    .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            );
            shares
        });

        let mut footprints: Vec<Footprint> =
            shares.iter_mut().filter_map(|share| share.worker.footprint.take()).collect();
        self.worker.written.extend(shares.iter().flat_map(|share| &share.worker.written));
        let executed: u64 = shares.iter().map(|share| share.statistics.warp_instructions).sum();
        let allocation_of = |address| grid.inputs.memory.region(address).map_or(address, |region| region.start);
        let verdict = match supply.has_failed.load(Relaxed) || executed > self.budget() {
            true => Verdict::Collided,
            false => footprint::judge(&footprints, &self.worker.written, allocation_of),
        };
        if !matches!(verdict, Verdict::Independent) {
            footprints.iter().for_each(footprint::undo);
            return verdict;
        }
        footprint::commit(&mut footprints);
        let end = supply.next.load(Relaxed).min(supply.end);
        self.statistics.parallel_blocks += end - std::mem::replace(&mut self.blocks.start, end);
        self.statistics.warp_instructions += executed;
        for share in shares {
            self.statistics.early_releases += share.statistics.early_releases;
            self.longest_block = self.longest_block.max(share.longest_block);
            self.worker.output.extend(share.worker.output);
        }
        self.worker.output.sort_by_key(|&(block, _)| block);
        self.print();
        verdict
    }

    fn print(&mut self) {
        self.output.extend(self.worker.output.drain(..).flat_map(|(_, text)| text));
    }

    /// Returns whether the block has finished.
    fn advance(&mut self, block: &mut Block) -> Result<bool, Box<Stop>> {
        let (before, budget) = (block.executed, self.budget());
        let finished = block.run(self.grid, &mut self.worker, budget);
        self.statistics.warp_instructions += block.executed - before;
        self.statistics.early_releases += std::mem::take(&mut block.early_releases);
        self.longest_block = self.longest_block.max(block.executed);
        self.print();
        finished
    }

    /// Runs the next block, and beside it as many later ones as it waits for.
    fn run_in_order(&mut self) -> Result<(), Box<Stop>> {
        let mut resident = VecDeque::new();
        let mut watch = Watch::default();
        loop {
            let can_admit = resident.len() < MAX_RESIDENT_BLOCKS && !self.blocks.is_empty();
            if can_admit {
                let mut block = std::mem::take(&mut self.pool.blocks[0]);
                block.start(self.grid, self.blocks.start);
                self.blocks.start += 1;
                if self.advance(&mut block)? {
                    self.pool.blocks[0] = block;
                } else {
                    resident.push_back(block);
                    continue;
                }
            }
            let waiting = resident.len();
            for _ in 0..waiting {
                let Some(mut block) = resident.pop_front() else { break };
                if !self.advance(&mut block)? {
                    resident.push_back(block);
                }
            }
            let Some(oldest) = resident.front() else { return Ok(()) };
            if can_admit || resident.len() < waiting {
                watch = Watch::default();
            } else if watch.is_hopeless(&resident, self.grid.inputs.launch.budget.is_none()) {
                let cause = match self.blocks.is_empty() {
                    true => "a value that no other thread will write".into(),
                    false => format!("blocks that cannot start, as {MAX_RESIDENT_BLOCKS} are running; launch fewer"),
                };
                return Err(oldest.spins_for_ever(
                    self.grid.inputs.program,
                    format!("deadlock: this thread spins, waiting for {cause}"),
                ));
            }
        }
    }
}

/// Tells blocks that spin for ever from blocks that compute while they poll.
#[derive(Default)]
struct Watch {
    states: FxHashSet<u64>,
    repeats: u32,
    since: Option<Instant>,
}

impl Watch {
    fn is_hopeless(&mut self, blocks: &VecDeque<Block>, is_patient: bool) -> bool {
        let mut hasher = FxHasher::default();
        blocks.iter().for_each(|block| block.hash_state(&mut hasher));
        if self.states.len() > 1 << 16 {
            self.states.clear();
        }
        if self.states.insert(hasher.finish()) {
            (self.repeats, self.since) = (0, None);
        }
        self.repeats = self.repeats.saturating_add(1);
        self.repeats > REPEATED_STATES
            && (!is_patient || self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE)
    }
}
