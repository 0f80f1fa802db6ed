//! The platform-level interrupt controller, with one context: the hart's machine mode. Its gateways are level-triggered.

use std::collections::BTreeSet;

pub(super) const BYTES: u64 = 4 << 20;

/// Source 0 stands for none.
const SOURCES: usize = 1024;
const PENDING: u64 = 0x1000;
const PENDING_END: u64 = PENDING + SOURCES as u64 / 8;
const ENABLE: u64 = 0x2000;
const ENABLE_END: u64 = ENABLE + SOURCES as u64 / 8;
const THRESHOLD: u64 = 0x20_0000;
const CLAIM: u64 = 0x20_0004;
const HIGHEST_PRIORITY: u32 = 7;

pub(super) struct Plic {
    base: Option<u64>,
    priorities: [u8; SOURCES],
    enabled: [u32; SOURCES / 32],
    threshold: u8,
    pending: BTreeSet<usize>,
    /// A gateway lets nothing through between a claim and its completion.
    claimed: BTreeSet<usize>,
}

impl Plic {
    pub fn new(base: Option<u64>) -> Self {
        let (pending, claimed) = Default::default();
        Self { base, priorities: [0; _], enabled: [0; _], threshold: 0, pending, claimed }
    }

    /// The line of `source` is high. The request stays until it is claimed, even if the line falls.
    pub fn raise(&mut self, source: usize) {
        if !self.claimed.contains(&source) {
            self.pending.insert(source);
        }
    }

    /// Whether a request of `source` would reach the hart.
    pub fn passes(&self, source: usize) -> bool {
        self.is_enabled(source) && self.priorities[source] > self.threshold && !self.claimed.contains(&source)
    }

    pub fn interrupts(&self) -> bool {
        self.pending.iter().any(|&source| self.passes(source))
    }

    /// Start-up code written for larger chips clears other contexts, so those read as zero and ignore writes.
    pub fn load(&mut self, address: u64, bytes: u8) -> Option<u64> {
        let offset = self.offset(address, bytes)?;
        Some(u64::from(match offset {
            0..PENDING => self.priorities[offset as usize / 4].into(),
            PENDING..PENDING_END => {
                let first = (offset - PENDING) as usize * 8;
                self.pending.range(first..first + 32).map(|source| 1 << (source - first)).sum()
            }
            ENABLE..ENABLE_END => self.enabled[(offset - ENABLE) as usize / 4],
            THRESHOLD => self.threshold.into(),
            CLAIM => self.claim() as u32,
            _ => 0,
        }))
    }

    pub fn store(&mut self, address: u64, bytes: u8, value: u32) -> Option<()> {
        let priority = (value & HIGHEST_PRIORITY) as u8;
        match self.offset(address, bytes)? {
            offset @ 4..PENDING => self.priorities[offset as usize / 4] = priority,
            ENABLE => self.enabled[0] = value & !1,
            offset @ ENABLE..ENABLE_END => self.enabled[(offset - ENABLE) as usize / 4] = value,
            THRESHOLD => self.threshold = priority,
            CLAIM if self.is_enabled(value as usize) => _ = self.claimed.remove(&(value as usize)),
            _ => {}
        }
        Some(())
    }

    /// The threshold does not apply to a claim, and the lower number wins a tie.
    fn claim(&mut self) -> usize {
        let waiting = self.pending.iter().filter(|&&source| self.is_enabled(source) && self.priorities[source] > 0);
        let Some(&source) = waiting.rev().max_by_key(|&&source| self.priorities[source]) else { return 0 };
        self.pending.remove(&source);
        self.claimed.insert(source);
        source
    }

    fn is_enabled(&self, source: usize) -> bool {
        self.enabled.get(source / 32).is_some_and(|word| word >> (source % 32) & 1 == 1)
    }

    /// Its registers take only aligned words.
    fn offset(&self, address: u64, bytes: u8) -> Option<u64> {
        address.checked_sub(self.base?).filter(|&offset| offset < BYTES && offset.is_multiple_of(4) && bytes == 4)
    }
}
