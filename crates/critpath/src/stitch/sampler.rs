//! The sampling hardware, and the bounded buffers that it fills.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use whyslow_machine::runtime::Served;

use super::Stitch;
use super::listing::Known;
use crate::{Access, Kind};

/// The signature's bit for a taken branch, a load or a store, unless its data was beyond the second level.
pub const ACTIVE: u8 = 1;
/// The signature's bit for a miss in any cache or TLB.
pub const MISSED: u8 = 2;
/// A detailed sample has the signature bits of this many instructions on each side.
pub const REACH: usize = 10;

const MAX_DETAILED_SAMPLES: usize = 1 << 18;
/// In all signature samples together.
const MAX_INSTRUCTIONS: usize = 1 << 21;
/// Of one detailed sample. A gather has no more, but a string instruction can.
const MAX_ACCESSES: usize = 16;
/// The entries of each table that finds dependences through memory.
const RECENT: usize = 1 << 12;
/// Stores and loads meet in aligned words of this size.
const WORD_BYTES: u64 = 8;

/// One execution of one instruction.
pub struct Step<'a> {
    pub id: u32,
    pub known: &'a Known,
    pub next: u64,
    pub taken: bool,
    pub mispredicted: bool,
    /// Of its block's slowest operation.
    pub extra_cycles: u32,
}

/// A signature sample.
pub struct Skeleton {
    pub number: u64,
    pub start: u64,
    pub bits: Vec<u8>,
    /// A digest of the true addresses. It serves only to score the walk.
    pub path: u64,
    weight: u64,
}

/// A detailed sample.
pub struct Detailed {
    pub id: u32,
    /// The number of the signature sample that it lies in, or 0.
    pub within: u64,
    /// The bits around it, the earliest highest.
    pub signature: u64,
    pub next: u64,
    pub mispredicted: bool,
    pub extra_cycles: u32,
    pub accesses: Box<[Measured]>,
}

/// An access without its address. Distances count instructions back, and 0 is none.
pub struct Measured {
    pub kind: Kind,
    pub served: Served,
    pub offset_in_line: u8,
    /// To the store whose data it loads.
    pub store_distance: u16,
    /// To the miss that fetched its line.
    pub miss_distance: u16,
}

/// When some addresses were last used.
struct Recent(Box<[(u64, u64)]>);

impl Recent {
    fn new() -> Self {
        Self(vec![(u64::MAX, 0); RECENT].into())
    }

    fn note(&mut self, key: u64, position: u64) {
        self.0[key as usize % RECENT] = (key, position);
    }

    fn distance(&self, key: u64, position: u64) -> u16 {
        let (known, then) = self.0[key as usize % RECENT];
        if known == key { u16::try_from(position - then).unwrap_or(0) } else { 0 }
    }
}

pub fn extend_path(path: u64, pc: u64) -> u64 {
    FxBuildHasher.hash_one((path, pc))
}

pub struct Sampler {
    stitch: Stitch,
    line_bytes: u64,
    random: fastrand::Rng,
    position: u64,
    /// The position of the last interruption.
    resumed: u64,
    /// The bits of the latest instructions, the last lowest.
    history: u64,
    stores: Recent,
    misses: Recent,
    /// Detailed samples that wait for the bits after them, and their positions.
    open_samples: VecDeque<(u64, Detailed)>,
    samples: Vec<Detailed>,
    samples_taken: usize,
    open_skeleton: Option<Skeleton>,
    /// By priority, which is weight over a random fraction, and by number. Those of the lowest priority are dropped.
    skeletons: BTreeMap<(u64, u64), Skeleton>,
    highest_dropped: u64,
}

impl Sampler {
    pub fn new(stitch: Stitch, line_bytes: u64, seed: u64) -> Self {
        Self {
            stitch,
            line_bytes,
            random: fastrand::Rng::with_seed(seed),
            position: 0,
            resumed: 0,
            history: 0,
            stores: Recent::new(),
            misses: Recent::new(),
            open_samples: VecDeque::new(),
            samples: Vec::new(),
            samples_taken: 0,
            open_skeleton: None,
            skeletons: BTreeMap::new(),
            highest_dropped: 0,
        }
    }

    pub fn detailed_samples(&self) -> &[Detailed] {
        &self.samples
    }

    /// Each with its weight, raised to stand for those that were dropped (Duffield's priority sampling).
    pub fn skeletons(&self) -> impl Iterator<Item = (&Skeleton, u64)> {
        self.skeletons.values().map(|skeleton| (skeleton, skeleton.weight.max(self.highest_dropped)))
    }

    pub fn interrupt(&mut self) {
        // No dependence reaches across the gap.
        self.position += u64::from(u16::MAX);
        self.resumed = self.position;
        self.open_samples.clear();
        self.open_skeleton = None;
    }

    pub fn observe<'a>(&mut self, step: &Step, accesses: impl Iterator<Item = &'a Access>, weight: u64) {
        self.position += 1;
        let is_sampled = self.position > self.resumed + REACH as u64 && self.random.u32(..self.stitch.period) == 0;
        let (mut bits, mut measured) = (if step.taken || step.known.uses_memory { ACTIVE } else { 0 }, Vec::new());
        for access in accesses {
            if is_sampled && measured.len() < MAX_ACCESSES {
                measured.push(self.measure(access));
            }
            let Access { kind, address, served, .. } = *access;
            bits |= if served.level > 0 || served.tlb_cycles > 0 { MISSED } else { 0 };
            if kind != Kind::Fetch && served.level > 0 {
                bits &= if served.level > 1 && !served.prefetched { !ACTIVE } else { u8::MAX };
                self.misses.note(address / self.line_bytes, self.position);
            }
            if kind == Kind::Store {
                self.stores.note(address / WORD_BYTES, self.position);
            }
        }
        self.history = self.history << 2 | u64::from(bits);
        let within = self.extend_skeleton(step.known.pc, bits, weight);
        if is_sampled {
            let Step { id, next, mispredicted, extra_cycles, .. } = *step;
            let accesses = measured.into();
            let sample = Detailed { id, within, signature: 0, next, mispredicted, extra_cycles, accesses };
            self.open_samples.push_back((self.position, sample));
        }
        if let Some((_, sample)) = self.open_samples.pop_front_if(|open| open.0 + REACH as u64 == self.position) {
            self.keep(Detailed { signature: self.history, ..sample });
        }
    }

    fn measure(&self, &Access { kind, address, served, .. }: &Access) -> Measured {
        let distance =
            |recent: &Recent, bytes, applies| if applies { recent.distance(address / bytes, self.position) } else { 0 };
        Measured {
            kind,
            served,
            offset_in_line: (address % self.line_bytes) as u8,
            store_distance: distance(&self.stores, WORD_BYTES, kind == Kind::Load),
            miss_distance: distance(&self.misses, self.line_bytes, kind != Kind::Fetch && served.level == 0),
        }
    }

    /// Every sample so far is equally likely to be among those kept.
    fn keep(&mut self, sample: Detailed) {
        self.samples_taken += 1;
        if self.samples.len() < MAX_DETAILED_SAMPLES {
            self.samples.push(sample);
        } else if let Some(place) = self.samples.get_mut(self.random.usize(..self.samples_taken)) {
            *place = sample;
        }
    }

    /// Returns the number of the signature sample that the instruction joins, or 0.
    fn extend_skeleton(&mut self, pc: u64, bits: u8, weight: u64) -> u64 {
        let length = self.stitch.length as usize;
        if weight == 0 {
            self.open_skeleton = None;
            return 0;
        }
        // Weights are in sixteenths, so that rounding a priority hardly matters.
        let (number, weight) = (self.position, 16 * weight);
        let new = || Skeleton { number, start: pc, bits: Vec::with_capacity(length), path: 0, weight };
        let skeleton = self.open_skeleton.get_or_insert_with(new);
        skeleton.bits.push(bits);
        skeleton.path = extend_path(skeleton.path, pc);
        let number = skeleton.number;
        if let Some(skeleton) = self.open_skeleton.take_if(|skeleton| skeleton.bits.len() >= length) {
            let priority = skeleton.weight as f64 / (1.0 - self.random.f64());
            self.skeletons.insert((priority as u64, number), skeleton);
            if self.skeletons.len() * length > MAX_INSTRUCTIONS
                && let Some(((priority, _), _)) = self.skeletons.pop_first()
            {
                self.highest_dropped = self.highest_dropped.max(priority);
            }
        }
        number
    }
}
