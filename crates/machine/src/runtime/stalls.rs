//! What an access met, and what that costs.

use super::batch::Record;
use super::memory::line_shift;
use crate::description::Machine;

/// What the accesses of one place in the program have met.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    pub first_level: u64,
    pub last_level: u64,
    pub tlb: u64,
    pub cycles: u64,
}

impl Misses {
    /// Its size in `u64`s.
    pub const SLOTS: u32 = (size_of::<Self>() / size_of::<u64>()) as u32;

    #[inline(always)]
    pub(super) fn add(&mut self, other: &Self) {
        self.first_level += other.first_level;
        self.last_level += other.last_level;
        self.tlb += other.tlb;
        self.cycles += other.cycles;
    }
}

/// How one access was served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    /// Where the line was: 0 is the first level, 1 and 2 the outer ones, or [`Served::MEMORY`].
    pub level: u8,
    /// The prefetcher had brought the line from there into level 1, or into level 0 if it `fills_l1d`.
    pub prefetched: bool,
    /// The latency that translation added.
    pub tlb_cycles: u16,
    /// The cycles charged for the access, after any overlap.
    pub stall: u32,
}

impl Served {
    pub const MEMORY: u8 = u8::MAX;
    pub const HIT: Self = Self { level: 0, prefetched: false, tlb_cycles: 0, stall: 0 };

    /// By a scratchpad of this latency. It delays the access as translation does, and so waits for no line.
    pub fn by_scratchpad(machine: &Machine, latency: u32, write: bool) -> Self {
        let stall = exposed(machine, if write { Record::STORE } else { Record::LOAD }, latency - 1, false);
        Self { tlb_cycles: (latency - 1) as u16, stall, ..Self::HIT }
    }
}

/// The sum of an access's kind and of the constants below.
pub type Outcome = u8;
const KIND: Outcome = 3;
/// Once for each level of cache that missed.
pub const CACHE_MISS: Outcome = 1 << 2;
/// Once for each level of TLB that missed.
pub const TLB_MISS: Outcome = 1 << 4;
pub const FORESEEN: Outcome = 1 << 6;
const OUTCOMES: usize = 1 << 7;

/// The price of every outcome.
pub struct Stalls {
    misses: [Misses; OUTCOMES],
    served: [Served; OUTCOMES],
}

impl Stalls {
    pub fn new(machine: &Machine) -> Box<Self> {
        let prices: [_; OUTCOMES] = std::array::from_fn(|outcome| price(machine, outcome as Outcome));
        Box::new(Self { misses: prices.map(|price| price.0), served: prices.map(|price| price.1) })
    }

    #[inline(always)]
    pub fn misses(&self, outcome: Outcome) -> &Misses {
        &self.misses[usize::from(outcome) % OUTCOMES]
    }

    #[inline(always)]
    pub fn charge(&self, outcome: Outcome, misses: &mut Misses) -> Served {
        misses.add(self.misses(outcome));
        self.served[usize::from(outcome) % OUTCOMES]
    }
}

fn price(machine: &Machine, outcome: Outcome) -> (Misses, Served) {
    let kind = u64::from(outcome & KIND);
    let [missed_caches, missed_tlbs] = [CACHE_MISS, TLB_MISS].map(|unit| usize::from(outcome / unit % 4));
    let (cache, tlb) = if kind == Record::FETCH { (machine.l1i, machine.itlb) } else { (machine.l1d, machine.dtlb) };
    let tlbs = tlb.iter().chain(&machine.l2tlb);
    let tlb_cycles: u32 = tlbs.clone().take(missed_tlbs).map(|tlb| tlb.miss_penalty).sum();

    let from_memory = missed_caches > machine.outer.len();
    let fills_first = kind != Record::FETCH && machine.prefetcher.is_some_and(|prefetcher| prefetcher.fills_l1d);
    let filled_level = usize::from(!fills_first);
    let prefetched = outcome & FORESEEN != 0 && missed_caches > filled_level;
    let waits_for_memory = from_memory && !prefetched;
    let levels = cache.iter().chain(&machine.outer).take(if prefetched { filled_level } else { missed_caches });
    let penalties: u32 = levels.map(|level| level.miss_penalty).sum();
    let latency = tlb_cycles + penalties + if waits_for_memory { machine.memory_latency } else { 0 };
    let stall = exposed(machine, kind, latency, from_memory);

    let misses = Misses {
        first_level: u64::from(missed_caches > 0),
        last_level: u64::from(waits_for_memory || from_memory && machine.counts_prefetched_lines),
        tlb: u64::from(missed_tlbs > 0 && missed_tlbs == tlbs.count()),
        cycles: stall.into(),
    };
    let level = if from_memory { Served::MEMORY } else { missed_caches as u8 };
    (misses, Served { level, prefetched, tlb_cycles: tlb_cycles.try_into().unwrap_or(u16::MAX), stall })
}

/// The part of a latency that stalls the core, for want of knowing what depends on the access.
fn exposed(machine: &Machine, kind: u64, latency: u32, from_memory: bool) -> u32 {
    let Some(core) = &machine.out_of_order else { return latency };
    let waiting = match kind {
        Record::FETCH => latency,
        // Dispatch goes on until the window is full.
        Record::LOAD => latency.saturating_sub(core.window / core.dispatch_width),
        _ => 0,
    };
    let transfer = if from_memory { (1u32 << line_shift(machine)).div_ceil(core.memory_bytes_per_cycle) } else { 0 };
    waiting.max(latency.div_ceil(core.outstanding_misses)).max(transfer)
}
