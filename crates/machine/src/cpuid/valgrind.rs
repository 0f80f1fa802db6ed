//! The processor that Valgrind shows its programs on a host with AVX2: a Haswell.

use super::{Features, Identity, Offer, Vendor};
use crate::{Cache, Machine, Replacement, WritePolicy};

const BEYOND_LEVEL_3: [&str; 6] = ["aes", "pclmulqdq", "rdrand", "rdseed", "rdtscp", "erms"];
/// The size and ways of the data cache, the instruction cache and the outer levels.
const CACHES: [(u64, u32); 4] = [(32 << 10, 8), (32 << 10, 8), (256 << 10, 8), (8 << 20, 16)];

impl Machine {
    /// Has `cpuid` answer as under Valgrind, so that libraries choose the routines that they do there. No timing changes.
    pub fn pose_as_valgrind(&mut self) {
        let cache = |(size, ways)| {
            let (replacement, write) = (Replacement::Lru, WritePolicy::Back);
            Some(Cache { size, ways, line: 64, replacement, write, miss_penalty: 0, writeback_penalty: 0 })
        };
        self.identity = Identity {
            vendor: Vendor::Intel,
            family: 6,
            model: 0x3c,
            stepping: 3,
            brand: "whyslow, as Valgrind's Haswell".into(),
            features: Features::such_that(|feature, _| {
                matches!(feature.offer, Offer::Level(..=3)) || BEYOND_LEVEL_3.contains(&feature.name)
            }),
            caches: Some(CACHES.map(cache)),
            neighbours: 7,
        };
    }
}
