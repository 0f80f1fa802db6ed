//! One kernel's counters on the device.
//!
//! Atomics on one address take turns, so multiprocessors get copies (shards) of their own, which are summed here.

use std::ops::Range;

use crate::Backend;

/// More shards are not worth the time that reading them takes.
const SHARDED_BYTES: usize = 4 << 20;
/// No two shards share a cache line.
const LINE_WORDS: usize = 32;

pub(super) struct Counters {
    /// The words that are sets of bits, not sums.
    masks: Vec<Range<usize>>,
    /// What device memory held when it was last given up.
    carried: Vec<u64>,
    pub shards: usize,
    /// What was allocated, and where the shards begin in it.
    address: Option<(u64, u64)>,
}

impl Counters {
    pub fn new(words: usize, masks: Vec<Range<usize>>, multiprocessors: u32) -> Self {
        let mut counters = Self { masks, carried: vec![0; words], shards: 1, address: None };
        let affordable = 1 << (SHARDED_BYTES / counters.shard_bytes()).max(1).ilog2();
        counters.shards = (multiprocessors as usize).next_power_of_two().min(affordable);
        counters
    }

    pub fn shard_bytes(&self) -> usize {
        8 * self.carried.len().max(1).next_multiple_of(LINE_WORDS)
    }

    /// All of their addresses have one high half, which spares rewritten machine code a carry.
    pub fn address(&mut self, backend: &mut dyn Backend) -> Result<u64, String> {
        if let Some((_, address)) = self.address {
            return Ok(address);
        }
        let bytes = self.shards * self.shard_bytes();
        let boundary_in =
            |start: u64| Some((start + bytes as u64 - 1) >> 32 << 32).filter(|&boundary| boundary > start);
        let mut start = backend.allocate(bytes)?;
        if boundary_in(start).is_some() {
            backend.free(start)?;
            start = backend.allocate(2 * bytes)?;
        }
        Ok(self.address.insert((start, boundary_in(start).unwrap_or(start))).1)
    }

    pub fn totals(&self, backend: &mut dyn Backend) -> Result<Vec<u64>, String> {
        let mut totals = self.carried.clone();
        let Some((_, address)) = self.address else { return Ok(totals) };
        let mut words = vec![0u64; self.shards * self.shard_bytes() / 8];
        backend.read(address, bytemuck::cast_slice_mut(&mut words))?;
        for shard in words.chunks_mut(self.shard_bytes() / 8) {
            for word in self.masks.iter().cloned().flatten() {
                shard[word] &= !totals[word];
            }
            totals.iter_mut().zip(shard).for_each(|(total, part)| *total = total.wrapping_add(*part));
        }
        Ok(totals)
    }

    pub fn release(&mut self, backend: &mut dyn Backend) -> Result<(), String> {
        let totals = self.totals(backend);
        let Some((address, _)) = self.address.take() else { return Ok(()) };
        self.carried = totals?;
        backend.free(address)
    }
}
