//! The instruction fetches whose cost depends on prediction.

use whyslow_machine::runtime::{Misses, Record, Served};

use super::core::Core;

/// What the probe of a block's first line has met.
#[repr(C)]
pub struct EntryMisses {
    pub misses: Misses,
    /// The misses that found the pipeline running, and not already emptied by a misprediction.
    pub unannounced: u64,
}

/// The cache misses of a block's wrong paths.
#[repr(C)]
pub struct WrongPathMisses {
    pub first_level: u64,
    pub last_level: u64,
}

impl Core {
    /// Probes the first line of a block.
    pub fn fetch_entry(&mut self, address: u64, entry: &mut EntryMisses) -> Served {
        let before = entry.misses.first_level;
        let served = self.memory_model.serve(address, Record::FETCH, &mut entry.misses);
        self.cycles += u64::from(served.stall);
        if !self.predictor.mispredicted {
            entry.unannounced += entry.misses.first_level - before;
        }
        served
    }

    /// The right path goes on during such a refill, so it has a penalty of its own.
    pub fn fetch_wrong_line(&mut self, address: u64, counts: &mut WrongPathMisses) {
        let mut misses = Misses::default();
        self.memory_model.fetch(address, &mut misses);
        counts.first_level += misses.first_level;
        counts.last_level += misses.last_level;
        self.cycles += misses.first_level * u64::from(self.predictor.description.wrong_path_miss_penalty);
    }
}
