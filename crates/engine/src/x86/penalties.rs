//! What the cheap predictor charged a block lately.
//!
//! The stream does not say which runs it missed, but the tallies say how many. That is enough for a yardstick.

use rustc_hash::FxHashMap;
use whyslow_machine::Machine;

use super::block::{Block, BlockId};
use super::decode::Ending;

#[derive(Default)]
struct Reading {
    batch: u64,
    runs: u64,
    mispredicted: u64,
    cycles_per_run: f64,
}

#[derive(Default)]
pub struct Penalties {
    /// By block and the number of its tally, whose address is the allocator's choice and would not repeat.
    readings: FxHashMap<(BlockId, u32), Reading>,
    /// Goes up whenever the guest has run.
    pub batch: u64,
}

impl Penalties {
    /// The mean over the block's runs in this tally, from the last batch that asked up to the end of this one.
    #[inline]
    pub fn per_run(&mut self, key: (BlockId, u32), block: &Block, tally: &[u64], machine: &Machine) -> f64 {
        if matches!(block.ending, Ending::Fall | Ending::Jump | Ending::Call | Ending::Emulated) {
            return 0.0;
        }
        let reading = self.readings.entry(key).or_default();
        if std::mem::replace(&mut reading.batch, self.batch) != self.batch {
            let (runs, mispredicted) = block.runs(tally);
            if runs > reading.runs {
                let share = mispredicted.saturating_sub(reading.mispredicted) as f64 / (runs - reading.runs) as f64;
                reading.cycles_per_run = share.min(1.0) * f64::from(block.penalty(machine));
            }
            (reading.runs, reading.mispredicted) = (runs, mispredicted);
        }
        reading.cycles_per_run
    }
}
