//! Branch prediction. The state is plain and public, because translated code updates it in place.

use std::io;

use rustc_hash::FxHashMap;

use super::mapping::Mapping;
use crate::description::{self, Direction};

/// Branches are told apart by the word of this many bytes that they end in.
pub const FETCH_WORD: u64 = 4;
/// Words that lie this many apart have the same [`SharedWord`].
const SHARED_WORDS: usize = 1 << 20;
/// Beyond this many jumps, new ones share the records of old ones. With more, the predictors and the code of a system's
/// 32 cores would not always fit in the gigabyte of low addresses.
const BTB_SITES: usize = 1 << 19;
const WORDS_AT: usize = BTB_SITES * size_of::<BtbSite>();
const TABLE_BYTES: usize = 256;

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
    /// The value of the BTB's clock, which counts insertions, at which the jump drops out.
    pub expiry: u64,
    pub target: u64,
}

/// Which [`BtbSite`] a jump has. Jumps are numbered from 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct BtbIndex(pub u32);

/// The state of a fetch word in which two jumps end. Taking the lower one zeroes it.
#[repr(C, align(4))]
#[derive(Debug, Default)]
pub struct SharedWord {
    /// Whether the word's BTB entry points at the upper jump.
    pub upper_owns: bool,
    /// How often in a row the upper one has been taken, if it closes a loop that races.
    pub laps: u8,
}

/// A direction predictor, a BTB and a return stack.
#[repr(C)]
pub struct Predictor {
    /// The last eight outcomes, the newest in bit 0. Only the low byte counts.
    pub history: u64,
    pub btb_clock: u64,
    /// Whether the way out of the last block was mispredicted.
    pub mispredicted: bool,
    /// The index of the newest entry of `returns`.
    pub return_top: u8,
    /// The return stack: a ring of the low halves of addresses, with zeros for all that it does not hold.
    pub returns: [u32; 256],
    /// A counter predicts "taken" in the upper half of its range. All start at 0. Beside each is its complement,
    /// so that one-bit counters hold the verdict on either outcome.
    pub counters: *mut [u8; 2],
    pub description: description::Predictor,
    index_bits: u32,
    hash_bits: u32,
    /// The hash of the history, xor-ed with each possible value of the address bits that it overlaps.
    tables: *const [u8; TABLE_BYTES],
    btb_sites: FxHashMap<u64, BtbIndex>,
    /// The BTB's records, the shared words, the tables and the counters. On x86-64, `new` gives all 31-bit addresses.
    mapping: Mapping,
}

impl Predictor {
    /// Fails if the host refuses the memory.
    pub fn new(description: description::Predictor) -> io::Result<Self> {
        Self::placed(description, Mapping::low)
    }

    /// For a core that has no translated code. The low addresses that such code needs hold only some seventy predictors.
    pub fn unprobed(description: description::Predictor) -> io::Result<Self> {
        Self::placed(description, Mapping::new)
    }

    fn placed(description: description::Predictor, map: fn(usize) -> io::Result<Mapping>) -> io::Result<Self> {
        let (entries, history_bits, hash_bits) = match description.direction {
            Direction::Counters { entries, history_bits, history_hash_bits, .. } => {
                let history_bits = u32::from(history_bits);
                (entries, history_bits, history_bits.min(history_hash_bits.into()).min(entries.ilog2()))
            }
            Direction::NotTaken | Direction::BackwardTaken => (1, 0, 0),
        };
        let tables_at = WORDS_AT + SHARED_WORDS * size_of::<SharedWord>();
        let counters_at = tables_at + (TABLE_BYTES << hash_bits);
        let mapping = map(counters_at + 2 * entries as usize)?;
        let counters = mapping.start().wrapping_add(counters_at).cast();
        // SAFETY: the mapping ends with that many counters.
        unsafe { std::slice::from_raw_parts_mut(counters, entries as usize) }.fill([0, 1]);
        let tables = mapping.start().wrapping_add(tables_at).cast::<[u8; TABLE_BYTES]>();
        for address in 0..1 << hash_bits {
            let table = std::array::from_fn(|history| (hash(history as u8, history_bits, hash_bits) ^ address) as u8);
            // SAFETY: the mapping has room for `1 << hash_bits` tables.
            unsafe { tables.add(address as usize).write(table) };
        }
        Ok(Self {
            history: 0,
            btb_clock: 0,
            mispredicted: false,
            return_top: 0,
            returns: [0; 256],
            counters,
            description,
            index_bits: entries.ilog2(),
            hash_bits,
            tables,
            btb_sites: FxHashMap::default(),
            mapping,
        })
    }

    /// The counters of the branch whose last halfword is at `address`.
    #[inline]
    pub fn site(&self, address: u64) -> BranchSite {
        let word = (address / FETCH_WORD) as usize;
        let index = (word ^ (word >> self.index_bits & 3)) & ((1 << self.index_bits) - 1);
        // The history hash overlaps the top bits of the index. Storing those last keeps a branch's counters adjacent.
        let low_bits = self.index_bits - self.hash_bits;
        BranchSite {
            table: self.tables.wrapping_add(index >> low_bits),
            base: (index & ((1 << low_bits) - 1)) << self.hash_bits,
        }
    }

    /// The BTB's record of the jump at `pc`. It stays where it is as long as the predictor.
    pub fn btb_site(&mut self, pc: u64) -> *mut BtbSite {
        let jump = self.btb_index(pc);
        self.btb_record(jump)
    }

    /// Numbers the jump at `pc`. A caller may number all jumps itself instead.
    pub fn btb_index(&mut self, pc: u64) -> BtbIndex {
        let fresh = BtbIndex(self.btb_sites.len() as u32);
        *self.btb_sites.entry(pc).or_insert(fresh)
    }

    #[inline]
    fn btb_record(&self, jump: BtbIndex) -> *mut BtbSite {
        self.mapping.start().cast::<BtbSite>().wrapping_add(jump.0 as usize % BTB_SITES)
    }

    /// Learns the outcome of the branch whose last halfword is at `address`. Returns whether it was foreseen.
    #[inline]
    pub fn branch(&mut self, address: u64, backward: bool, taken: bool) -> bool {
        let counter_bits = match self.description.direction {
            Direction::NotTaken => return !taken,
            Direction::BackwardTaken => return taken == backward,
            Direction::Counters { counter_bits, .. } => counter_bits,
        };
        let site = self.site(address);
        // SAFETY: `site` points at one of our tables, whose values added to its base stay within the counters.
        let [counter, complement] =
            unsafe { &mut *self.counters.add(site.base + usize::from((*site.table)[usize::from(self.history as u8)])) };
        let predicted = *counter >> (counter_bits - 1) != 0;
        *counter = if taken { (*counter + 1).min((1 << counter_bits) - 1) } else { counter.saturating_sub(1) };
        *complement = *counter ^ 1;
        self.history = (self.history << 1 | u64::from(taken)) & 0xff;
        predicted == taken
    }

    /// Whether the BTB held this taken branch or direct jump. It does afterwards.
    #[inline]
    pub fn direct_jump(&mut self, jump: BtbIndex) -> bool {
        self.look_up(jump).0
    }

    /// Whether the BTB held this jump with this target. It does afterwards.
    #[inline]
    pub fn indirect_jump(&mut self, jump: BtbIndex, target: u64) -> bool {
        let (held, site) = self.look_up(jump);
        held & (std::mem::replace(&mut site.target, target) == target)
    }

    #[inline]
    fn look_up(&mut self, jump: BtbIndex) -> (bool, &mut BtbSite) {
        // SAFETY: the record lies in our mapping, where zeros are a valid value, and `&mut self` excludes other users.
        let site = unsafe { &mut *self.btb_record(jump) };
        let held = self.btb_clock < site.expiry;
        if !held {
            self.btb_clock += 1;
            site.expiry = self.btb_clock + u64::from(self.description.btb_entries);
        }
        (held, site)
    }

    /// The record of the word that holds `address`. It stays where it is as long as the predictor.
    #[inline]
    pub fn shared_word(&self, address: u64) -> *mut SharedWord {
        let words = self.mapping.start().wrapping_add(WORDS_AT).cast::<SharedWord>();
        words.wrapping_add((address / FETCH_WORD) as usize % SHARED_WORDS)
    }

    #[inline]
    fn word_mut(&mut self, address: u64) -> &mut SharedWord {
        // SAFETY: the record lies in our mapping, where zeros are a valid value, and `&mut self` excludes other users.
        unsafe { &mut *self.shared_word(address) }
    }

    /// Gives a word's BTB entry to its `upper` or its lower jump. Returns false if the front end ran past the lower
    /// one, because the entry pointed at the upper.
    #[inline]
    pub fn claim_word(&mut self, address: u64, upper: bool) -> bool {
        let word = self.word_mut(address);
        word.upper_owns |= upper;
        upper || !std::mem::take(word).upper_owns
    }

    /// Whether the prediction for the word that holds `address` is meant for its upper jump.
    #[inline]
    pub fn upper_owns(&mut self, address: u64) -> bool {
        self.word_mut(address).upper_owns
    }

    /// The laps that it takes a loop to fill the history, and from then on to use a single counter.
    pub fn laps_to_settle(&self) -> u8 {
        match self.description.direction {
            Direction::Counters { history_bits, .. } => history_bits,
            Direction::NotTaken | Direction::BackwardTaken => 0,
        }
    }

    /// Counts a lap of a loop whose two last branches write opposite outcomes to one counter. Returns false on every
    /// `period`th lap of the settled loop, when fetch reads the counter between the two writes.
    pub fn race(&mut self, address: u64, period: u8, taken: bool) -> bool {
        let settled = self.laps_to_settle();
        let word = self.word_mut(address);
        word.laps = if taken { word.laps + 1 } else { 0 };
        let lost = word.laps >= settled + period;
        if lost {
            word.laps = settled;
        }
        !lost
    }

    /// Branches that are fetched a second time enter the history twice. One "not taken" stands for them.
    #[inline]
    pub fn replay(&mut self) {
        self.history = self.history << 1 & 0xff;
    }

    #[inline]
    pub fn push_return(&mut self, address: u64) {
        self.return_top = self.return_top.wrapping_add(1);
        self.returns[usize::from(self.return_top)] = address as u32;
        self.returns[usize::from(self.return_top.wrapping_sub(self.description.return_stack))] = 0;
    }

    /// The low half of the newest return address, or 0 if the stack is empty.
    #[inline]
    pub fn pop_return(&mut self) -> u32 {
        let newest = std::mem::take(&mut self.returns[usize::from(self.return_top)]);
        self.return_top = self.return_top.wrapping_sub(1);
        newest
    }

    /// Whether a return to `target` was foreseen. With the stack empty it is the indirect `jump`, if any.
    #[inline]
    pub fn return_to(&mut self, target: u64, jump: Option<BtbIndex>) -> bool {
        let newest = self.pop_return();
        newest == target as u32 || newest == 0 && jump.is_some_and(|jump| self.indirect_jump(jump, target))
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
