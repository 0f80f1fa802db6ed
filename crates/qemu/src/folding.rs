//! Runs the folder on a thread of its own, because finding the stacks takes as long as timing the blocks.

use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};

use rustc_hash::FxHashMap;
use whyslow_profile::{Profile, RunDetails};
use whyslow_trace::fold::{Block, FoldError, Folder, Instruction, Lane, Options, Step};

use crate::decode::Cost;
use crate::metrics::{BRANCHES, LOADS, STORES};

/// Steps and orders that are sent at a go.
const BATCH: usize = 1 << 14;
/// The model runs on for so many while the folder is held up by new code.
const WAITING_BATCHES: usize = 128;

/// CPUs are known by QEMU's numbers.
pub enum Order {
    /// A CPU runs for the first time.
    Start { cpu: usize, task: u64 },
    /// Sleep costs nothing, but a CPU wakes no earlier than the others have got to.
    Wake { cpu: usize },
    /// A task resumes no earlier than it left its last CPU.
    Switch { cpu: usize, leaving: u64, coming: u64 },
}

enum Item {
    Order(Order),
    Block {
        pc: u64,
        bytes: Box<[u8]>,
        costs: Vec<Cost>,
        ends_in_branch: bool,
    },
    /// The batch's next steps.
    Steps {
        cpu: usize,
        count: usize,
    },
    Finish(Box<RunDetails>),
}

#[derive(Default)]
struct Batch {
    items: Vec<Item>,
    steps: Vec<Step>,
}

pub struct Folding {
    batch: Batch,
    blocks: u32,
    sender: SyncSender<Batch>,
    /// Emptied, because fresh memory would cost page faults.
    used: Receiver<Batch>,
    thread: JoinHandle<Result<Option<Profile>, FoldError>>,
}

impl Folding {
    /// Returns once the ELFs and the triggers have been checked.
    pub fn start(options: Options) -> Result<Self, FoldError> {
        let ((sender, batches), (ready, is_ready)) = (sync_channel(WAITING_BATCHES), sync_channel(1));
        let (give_back, used) = channel();
        let thread = thread::spawn(move || {
            let folder = Folder::new(options)?;
            ready.send(()).ok();
            fold(folder, &batches, &give_back)
        });
        match is_ready.recv() {
            Ok(()) => Ok(Self { batch: Batch::default(), blocks: 0, sender, used, thread }),
            Err(_) => Err(join(thread).expect_err("only an error ends the thread before it is ready")),
        }
    }

    pub fn order(&mut self, order: Order) {
        self.batch.items.push(Item::Order(order));
    }

    /// Defines a block. The folder numbers them in order.
    pub fn block(&mut self, pc: u64, bytes: &[u8], costs: Vec<Cost>, ends_in_branch: bool) -> Block {
        self.batch.items.push(Item::Block { pc, bytes: bytes.into(), costs, ends_in_branch });
        self.blocks += 1;
        Block(self.blocks - 1)
    }

    /// Takes all of `steps`.
    pub fn steps(&mut self, cpu: usize, steps: &mut Vec<Step>) {
        self.batch.items.push(Item::Steps { cpu, count: steps.len() });
        self.batch.steps.append(steps);
        if self.batch.steps.len() + self.batch.items.len() >= BATCH {
            let fresh = self.used.try_recv().unwrap_or_default();
            // If the thread has failed, `finish` says why.
            self.sender.send(std::mem::replace(&mut self.batch, fresh)).ok();
        }
    }

    pub fn finish(mut self, details: RunDetails) -> Result<Option<Profile>, FoldError> {
        self.batch.items.push(Item::Finish(details.into()));
        self.sender.send(self.batch).ok();
        join(self.thread)
    }
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// There is no profile if the batches end unfinished.
fn fold(
    mut folder: Folder,
    batches: &Receiver<Batch>,
    give_back: &Sender<Batch>,
) -> Result<Option<Profile>, FoldError> {
    let mut lanes = FxHashMap::<usize, Lane>::default();
    // The time of the CPU that is furthest ahead, and that at which each waiting task left its CPU.
    let (mut latest, mut left_at) = (0, FxHashMap::<u64, u64>::default());
    for mut batch in batches {
        let mut steps = &batch.steps[..];
        for item in batch.items.drain(..) {
            match item {
                Item::Steps { cpu, count } => {
                    folder.steps(lanes[&cpu], steps.split_off(..count).unwrap_or_default().iter().copied());
                    latest = latest.max(folder.now(lanes[&cpu]));
                }
                Item::Block { pc, bytes, costs, ends_in_branch } => {
                    folder.block(pc, &describe(&bytes, &costs, ends_in_branch));
                }
                Item::Order(Order::Start { cpu, task }) => {
                    let lane = *lanes.entry(cpu).or_insert(folder.lane(&format!("CPU {cpu}")));
                    folder.wait_until(lane, latest);
                    folder.task(lane, task);
                }
                Item::Order(Order::Wake { cpu }) => folder.wait_until(lanes[&cpu], latest),
                Item::Order(Order::Switch { cpu, leaving, coming }) => {
                    let lane = lanes[&cpu];
                    left_at.insert(leaving, folder.now(lane));
                    folder.wait_until(lane, left_at.remove(&coming).unwrap_or(0));
                    folder.task(lane, coming);
                }
                Item::Finish(details) => return folder.finish(*details).map(Some),
            }
        }
        batch.steps.clear();
        give_back.send(batch).ok();
    }
    Ok(None)
}

fn describe<'a>(mut bytes: &'a [u8], costs: &[Cost], ends_in_branch: bool) -> Vec<Instruction<'a>> {
    let describe = |(cost, number): (&Cost, usize)| {
        let events: &[(u8, u32)] = match (cost.loads, cost.stores) {
            _ if number == costs.len() && ends_in_branch => &[(BRANCHES, 1)],
            (true, true) => &[(LOADS, 1), (STORES, 1)],
            (true, false) => &[(LOADS, 1)],
            (false, true) => &[(STORES, 1)],
            (false, false) => &[],
        };
        let bytes = bytes.split_off(..usize::from(cost.length)).unwrap_or_default();
        Instruction { bytes, cycles: cost.cycles, events }
    };
    costs.iter().zip(1..).map(describe).collect()
}
