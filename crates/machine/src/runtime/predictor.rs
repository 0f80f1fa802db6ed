//! Branch prediction. The state is plain and public, because translated code updates it in place.

use std::collections::HashMap;

use crate::description::{self, Direction};

/// Far enough ahead that a site which was never stamped is not in the BTB.
const FIRST_BTB_STAMP: u64 = 1 << 32;
/// Branches are told apart by the 4-byte fetch word that they end in.
const FETCH_WORD_SHIFT: u32 = 2;

/// Where a branch's counters are: the one in use is `counters[base + table[history]]`.
#[derive(Clone, Copy, Debug)]
pub struct BranchSite {
    /// Valid as long as the predictor.
    pub table: *const [u8; 256],
    pub base: usize,
}

/// What the BTB knows of one jump. It holds the jump until `btb_entries` others have entered, as a FIFO would.
#[repr(C)]
#[derive(Debug, Default)]
pub struct BtbSite {
    pub stamp: u64,
    pub target: u64,
}

/// A direction predictor, a BTB and a return stack.
#[repr(C)]
pub struct Predictor {
    /// The last eight outcomes, the newest in bit 0. Only the low byte counts.
    pub history: u64,
    pub btb_clock: u64,
    /// Valid entries of the return stack.
    pub return_depth: u64,
    /// A counter predicts "taken" in the upper half of its range. All start at 0.
    pub counters: Box<[u8]>,
    pub description: description::Predictor,
    /// The hash of the history, xor-ed with each possible value of the address bits that it overlaps.
    tables: Box<[[u8; 256]]>,
    btb_sites: HashMap<u64, Box<BtbSite>>,
}

impl Predictor {
    pub fn new(description: description::Predictor) -> Self {
        let (entries, history_bits, hash_bits) = match description.direction {
            Direction::Counters { entries, history_bits, history_hash_bits, .. } => {
                let history_bits = u32::from(history_bits);
                (entries, history_bits, history_bits.min(history_hash_bits.into()).min(entries.ilog2()))
            }
            Direction::NotTaken | Direction::BackwardTaken => (1, 0, 0),
        };
        let table = |address: u32| {
            std::array::from_fn(|history| (hash(history as u8, history_bits, hash_bits) ^ address) as u8)
        };
        Self {
            history: 0,
            btb_clock: FIRST_BTB_STAMP,
            return_depth: 0,
            counters: vec![0; entries as usize].into(),
            description,
            tables: (0..1 << hash_bits).map(table).collect(),
            btb_sites: HashMap::new(),
        }
    }

    /// The counters of the branch whose last halfword is at `address`.
    pub fn site(&self, address: u64) -> BranchSite {
        let (table, base) = self.locate(address);
        BranchSite { table: &self.tables[table], base }
    }

    /// The history hash overlaps the top bits of the index. Storing those last keeps a branch's counters adjacent.
    fn locate(&self, address: u64) -> (usize, usize) {
        let index_bits = self.counters.len().ilog2();
        let hash_bits = self.tables.len().ilog2();
        let word = (address >> FETCH_WORD_SHIFT) as usize;
        let index = (word ^ (word >> index_bits & 3)) & (self.counters.len() - 1);
        let low_bits = index_bits - hash_bits;
        (index >> low_bits, (index & ((1 << low_bits) - 1)) << hash_bits)
    }

    /// The BTB's record of the jump at `pc`. It stays where it is as long as the predictor.
    pub fn btb_site(&mut self, pc: u64) -> *mut BtbSite {
        &raw mut **self.btb_sites.entry(pc).or_default()
    }

    /// Learns the outcome of the branch whose last halfword is at `address`. Returns whether it was foreseen.
    pub fn branch(&mut self, address: u64, backward: bool, taken: bool) -> bool {
        let counter_bits = match self.description.direction {
            Direction::NotTaken => return !taken,
            Direction::BackwardTaken => return taken == backward,
            Direction::Counters { counter_bits, .. } => counter_bits,
        };
        let (table, base) = self.locate(address);
        let counter = &mut self.counters[base + usize::from(self.tables[table][usize::from(self.history as u8)])];
        let predicted = *counter >> (counter_bits - 1) != 0;
        *counter = if taken { (*counter + 1).min((1 << counter_bits) - 1) } else { counter.saturating_sub(1) };
        self.history = (self.history << 1 | u64::from(taken)) & 0xff;
        predicted == taken
    }

    /// Whether the BTB held this taken branch or direct jump. It does afterwards.
    pub fn direct_jump(&mut self, site: &mut BtbSite) -> bool {
        let hit = self.btb_clock - site.stamp < self.description.btb_entries.into();
        if !hit {
            self.btb_clock += 1;
            site.stamp = self.btb_clock;
        }
        hit
    }

    /// Whether the BTB held this jump with this target. It does afterwards.
    pub fn indirect_jump(&mut self, site: &mut BtbSite, target: u64) -> bool {
        self.direct_jump(site) & (std::mem::replace(&mut site.target, target) == target)
    }

    pub fn push_return(&mut self) {
        self.return_depth = (self.return_depth + 1).min(self.description.return_stack.into());
    }

    /// Whether the return stack still held the address of the call that is returning.
    pub fn pop_return(&mut self) -> bool {
        let held = self.return_depth > 0;
        self.return_depth -= u64::from(held);
        held
    }
}

/// Multiplicative hashing by √3/2, with the newest outcome as the most significant bit.
fn hash(history: u8, history_bits: u32, hash_bits: u32) -> u32 {
    let history = u32::from(history.reverse_bits()) >> (8 - history_bits);
    if hash_bits == history_bits {
        return history;
    }
    let multiplier = (0.75f64.sqrt() * f64::from(1 << history_bits)) as u32;
    ((multiplier * history) & ((1 << history_bits) - 1)) >> (history_bits - hash_bits)
}
