//! A machine as the rest of whyslow sees it. Every value has passed the checks in `schema`.

use std::ops::Range;

use whyslow_isa::Isa;

use crate::cpuid::Identity;
use crate::{Accelerator, Compiler, Fused, OutOfOrder, Pipeline, Scratchpad, Vliw};

/// One core with its caches, predictor and memory.
#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    /// One line for `machine list`.
    pub summary: String,
    pub isa: Isa,
    /// Whether a shipped machine is the default for programs of its instruction set.
    pub is_default: bool,
    pub clock_hz: u64,
    /// Absent when instructions come from memory that never stalls.
    pub l1i: Option<Cache>,
    /// Absent when data comes from memory that never stalls.
    pub l1d: Option<Cache>,
    /// The levels shared by instructions and data, nearest first.
    pub outer: Vec<Cache>,
    pub itlb: Option<Tlb>,
    pub dtlb: Option<Tlb>,
    /// Behind both first-level TLBs. It always has ways.
    pub l2tlb: Option<Tlb>,
    pub prefetcher: Option<Prefetcher>,
    /// Whether a line that the prefetcher brings from memory counts as a miss in the last level. No description says so.
    pub counts_prefetched_lines: bool,
    /// Stall cycles added by a miss in the last level.
    pub memory_latency: u32,
    pub predictor: Predictor,
    pub board: Board,
    pub compiler: Compiler,
    /// The instructions that it adds to RISC-V. See [`Machine::fuse`].
    pub fused: Vec<Fused>,
    pub scratchpads: Vec<Scratchpad>,
    pub accelerators: Vec<Accelerator>,
    /// The description as TOML, with its comments and any overrides. Loading it gives this machine again.
    pub text: String,
    /// Absent on an in-order core.
    pub out_of_order: Option<OutOfOrder>,
    /// Present if a compiler orders its operations. See [`Machine::schedule`].
    pub vliw: Option<Vliw>,
    /// An out-of-order core uses only its branch penalties.
    pub(crate) pipeline: Pipeline,
    /// What `cpuid` tells of an x86-64 machine.
    pub(crate) identity: Identity,
}

impl Machine {
    /// The pipeline of an in-order core.
    pub fn in_order(&self) -> Option<&Pipeline> {
        self.out_of_order.is_none().then_some(&self.pipeline)
    }

    /// The complaint of a `command` that models neither scratchpads nor accelerators, if the machine has some.
    pub fn refusal_by(&self, command: &str) -> Option<String> {
        let scratchpad = self.scratchpads.first().map(|it| (&it.origin, "scratchpads"));
        let (origin, table) = scratchpad.or(self.accelerators.first().map(|it| (&it.origin, "accelerators")))?;
        Some(format!("{origin}: {command} does not model {table}; remove the table `{table}`, or use `whyslow run`"))
    }

    /// Cycles lost to a wrong direction. On an out-of-order core they run from the branch's result to the next dispatch.
    pub fn mispredict_penalty(&self) -> u32 {
        self.pipeline.branches.mispredict
    }

    /// Cycles lost to a wrong target of an indirect jump or a return.
    pub fn indirect_penalty(&self) -> u32 {
        self.pipeline.branches.indirect_mispredict
    }

    /// The cycles that a repeated string instruction takes to start, and then for each cache line.
    pub fn string_cost(&self) -> (u32, u32) {
        self.out_of_order.as_ref().map_or((0, 0), |core| (core.string_start, core.string_cycles_per_line))
    }
}

/// One level of cache. Its number of sets is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    pub size: u64,
    pub ways: u32,
    /// A power of two from 16 to 256, the same in every level.
    pub line: u32,
    pub replacement: Replacement,
    pub write: WritePolicy,
    /// Stall cycles added by a miss here, besides the next level's.
    pub miss_penalty: u32,
    /// Stall cycles added when the victim is dirty.
    pub writeback_penalty: u32,
}

impl Cache {
    pub(crate) fn sets(&self) -> u32 {
        (self.size / u64::from(self.line * self.ways)) as u32
    }
}

/// Which line of a full set makes room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    Lru,
    /// Tree pseudo-LRU. The number of ways is a power of two.
    Plru,
    Fifo,
    Random,
}

/// What a store does to a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePolicy {
    /// Allocates the line and marks it dirty.
    Back,
    /// Goes on to the next level and allocates nothing.
    Through,
}

/// A TLB of 4 KiB pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tlb {
    pub entries: u32,
    pub miss_penalty: u32,
    /// Whether the oldest page is spared if it has been used since its last turn. If not, the TLB is a FIFO.
    pub second_chance: bool,
    /// Makes it set-associative and LRU, with a power of two of sets. Otherwise it is fully associative.
    pub ways: Option<u32>,
}

/// Watches the first level's misses, and brings streams into the second level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefetcher {
    /// The pages whose last misses it remembers, a power of two.
    pub streams: u32,
    /// The longest step, in lines, of a stream without a constant stride.
    pub max_gap: u32,
    /// Streams of data come all the way, into the first level.
    pub fills_l1d: bool,
}

/// How the front end guesses where control goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predictor {
    pub direction: Direction,
    /// Zero when there is no branch target buffer.
    pub btb_entries: u32,
    /// The targets that an x86-64 core keeps for indirect jumps: a power of two.
    pub indirect_entries: u32,
    /// Zero when there is no return stack.
    pub return_stack: u8,
    /// The BTB has one entry for each aligned 4-byte word, however many jumps end in it.
    pub btb_by_word: bool,
    /// The 4-byte words fetched past a mispredicted branch. Their calls, returns and cache misses take effect.
    pub wrong_path_words: u32,
    /// Stall cycles of an instruction miss on such a path.
    pub wrong_path_miss_penalty: u32,
    /// Cycles from a branch's issue until its counter changes. Zero if fetch never reads one between two updates.
    pub update_delay: u32,
    /// How many 4-byte words fetch can be ahead of an update.
    pub run_ahead_words: u32,
    /// The core redirects when its next instruction fails to arrive, and so counts that as a misprediction.
    pub fetch_miss_redirects: bool,
    /// A data miss fetches what follows it again, which shifts the branch history.
    pub data_miss_replays: bool,
}

/// How the direction of a conditional branch is guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    NotTaken,
    BackwardTaken,
    /// A power-of-two table of saturating counters of 1 or 2 bits. It is indexed by the branch's address and by the
    /// last `history_bits` outcomes: on RISC-V at most 8, hashed down to `history_hash_bits`, and on x86-64 at most 16.
    Counters {
        entries: u32,
        counter_bits: u8,
        history_bits: u8,
        history_hash_bits: u8,
    },
}

/// What a bare-metal program finds around the core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Board {
    pub ram: Vec<Range<u64>>,
    /// Address of the core-local timer.
    pub clint: Option<u64>,
    /// Address of the interrupt controller.
    pub plic: Option<u64>,
    /// Address of a 16550 console.
    pub uart: Option<u64>,
    /// Bytes from one of its registers to the next.
    pub uart_stride: u64,
    /// Its source at the interrupt controller.
    pub uart_irq: u32,
    /// The speed at which its input arrives.
    pub uart_baud: u64,
    /// Core cycles per tick of the timer.
    pub cycles_per_tick: u64,
    pub stubs: Vec<Stub>,
}

impl Board {
    pub(crate) const CLINT_BYTES: u64 = 0xc000;
    pub(crate) const PLIC_BYTES: u64 = 4 << 20;
    pub(crate) const UART_REGISTERS: u64 = 8;

    /// What each device or stub is, and its addresses.
    pub fn devices(&self) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        let placed = [
            ("CLINT", self.clint, Self::CLINT_BYTES),
            ("PLIC", self.plic, Self::PLIC_BYTES),
            ("UART", self.uart, Self::UART_REGISTERS * self.uart_stride),
        ];
        let placed = placed.into_iter().filter_map(|(what, base, bytes)| Some((what, base?..base? + bytes)));
        placed.chain(self.stubs.iter().map(|stub| ("stub", stub.range.clone())))
    }
}

/// Registers that read as one value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stub {
    pub range: Range<u64>,
    pub value: u64,
}
