//! Rebuilds a fragment of the execution from the samples and the program, and gives it to a graph.

use rustc_hash::FxHashMap;
use whyslow_isa::Control;

use super::listing::{Known, Listing};
use super::sampler::{ACTIVE, Detailed, MISSED, Measured, REACH, Skeleton, extend_path};
use crate::{Access, Block, Categories, Execution, Graph, Instruction, Kind};

/// The detailed samples of one instruction that are searched. They are chosen at random.
const MAX_CANDIDATES: usize = 1024;
/// Straight-line code is cut into blocks of at most this many instructions.
const MAX_BLOCK: usize = 128;

/// Why a walk gave no fragment.
pub enum Failure {
    /// It met an instruction that cannot have the signature's bits.
    Inconsistent,
    /// It met an indirect jump without a sample, or left the code that was seen to run.
    Stranded,
}

pub struct Fragment<'a> {
    /// Each instruction, its detailed sample if it has one, and whether it jumped.
    pub steps: Vec<(u32, Option<&'a Detailed>, bool)>,
    /// A digest of the addresses.
    pub path: u64,
}

pub struct Walker<'a> {
    listing: &'a Listing,
    /// By instruction.
    candidates: Vec<Vec<&'a Detailed>>,
    line_bytes: u64,
    random: fastrand::Rng,
    /// By first instruction and length.
    blocks: FxHashMap<(u32, usize), Block>,
}

fn is_possible(known: &Known, bits: u8) -> bool {
    if bits & ACTIVE != 0 {
        known.uses_memory || known.always_jumps() || known.control == Control::Branch
    } else if known.uses_memory {
        bits & MISSED != 0
    } else {
        !known.always_jumps()
    }
}

/// The bits around an instruction as a detailed sample would have them, and which of them the skeleton covers.
fn surroundings(bits: &[u8], middle: usize) -> (u64, u64) {
    let around = (0..=2 * REACH).map(|place| bits.get((middle + place).wrapping_sub(REACH)));
    around.fold((0, 0), |(signature, covered), bits| {
        (signature << 2 | bits.map_or(0, |&bits| bits.into()), covered << 2 | bits.map_or(0, |_| 3))
    })
}

impl<'a> Walker<'a> {
    pub fn new(listing: &'a Listing, samples: &'a [Detailed], line_bytes: u64, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let mut candidates = vec![Vec::new(); listing.instructions.len()];
        samples.iter().for_each(|sample| candidates[sample.id as usize].push(sample));
        for candidates in &mut candidates {
            random.shuffle(candidates);
            candidates.truncate(MAX_CANDIDATES);
        }
        Self { listing, candidates, line_bytes, random, blocks: FxHashMap::default() }
    }

    /// One of the samples that agree with the skeleton in the most places. Those taken within the skeleton itself are
    /// passed over: hardware that samples a whole run would hardly ever have them.
    fn best_sample(&mut self, id: u32, skeleton: &Skeleton, index: usize) -> Option<&'a Detailed> {
        let candidates = &self.candidates[id as usize];
        let (signature, covered) = surroundings(&skeleton.bits, index);
        let (before, after) = candidates.split_at(self.random.usize(..candidates.len().max(1)));
        let (mut best, mut fewest) = (None, u32::MAX);
        for &sample in after.iter().chain(before).filter(|sample| sample.within != skeleton.number) {
            let differences = ((sample.signature ^ signature) & covered).count_ones();
            if differences < fewest {
                (best, fewest) = (Some(sample), differences);
            }
            if fewest == 0 {
                break;
            }
        }
        best
    }

    pub fn walk(&mut self, skeleton: &Skeleton) -> Result<Fragment<'a>, Failure> {
        let mut fragment = Fragment { steps: Vec::with_capacity(skeleton.bits.len()), path: 0 };
        let (mut pc, mut calls) = (Some(skeleton.start), Vec::new());
        for (index, &bits) in skeleton.bits.iter().enumerate() {
            let id = pc.and_then(|pc| self.listing.at(pc)).ok_or(Failure::Stranded)?;
            let known = &self.listing.instructions[id as usize];
            if !is_possible(known, bits) {
                return Err(Failure::Inconsistent);
            }
            let sample = self.best_sample(id, skeleton, index);
            let taken = known.always_jumps() || (known.control == Control::Branch && bits & ACTIVE != 0);
            let sampled_target = sample.map(|sample| sample.next);
            pc = match known.control {
                _ if !taken => Some(known.end),
                Control::Return => calls.pop().or(sampled_target),
                Control::IndirectJump | Control::IndirectCall => sampled_target,
                _ => known.target,
            };
            if matches!(known.control, Control::Call | Control::IndirectCall) {
                calls.push(known.end);
            }
            fragment.steps.push((id, sample, taken));
            fragment.path = extend_path(fragment.path, known.pc);
        }
        Ok(fragment)
    }

    /// Runs a fragment as a window of `graph`. An instruction without a sample hits and is predicted.
    pub fn evaluate(&mut self, fragment: &Fragment, weight: u64, graph: &mut Graph) {
        let known = |id: u32| &self.listing.instructions[id as usize];
        let mut addresses = Addresses { line_bytes: self.line_bytes, unused: 0, used: Vec::new() };
        let (mut accesses, mut is_warm) = (Vec::new(), false);
        graph.begin_window();
        let runs = fragment.steps.split_inclusive(|step| known(step.0).control != Control::None);
        for steps in runs.flat_map(|run| run.chunks(MAX_BLOCK)) {
            if !is_warm && 4 * addresses.used.len() >= fragment.steps.len() {
                graph.measure(weight);
                is_warm = true;
            }
            let block = self.blocks.entry((steps[0].0, steps.len())).or_insert_with(|| {
                let instruction = |&(site, ..): &(u32, _, _)| Instruction { site, ops: &known(site).ops };
                let instructions: Vec<_> = steps.iter().map(instruction).collect();
                let mut block = graph.prepare(&instructions, Categories::NONE);
                graph.place(&mut block, &instructions, known(steps[0].0).pc);
                block
            });
            accesses.clear();
            for (&(id, sample, _), instruction) in steps.iter().zip(0..) {
                addresses.used.push(Used::default());
                for measured in sample.iter().flat_map(|sample| &sample.accesses) {
                    let Measured { kind, served, .. } = *measured;
                    let address = if kind == Kind::Fetch { known(id).pc } else { addresses.invent(measured) };
                    accesses.push(Access { instruction, kind, address, served });
                }
            }
            let (_, last, taken) = steps[steps.len() - 1];
            let mispredicted = last.is_some_and(|sample| sample.mispredicted);
            let extra_cycles = last.map_or(0, |sample| sample.extra_cycles);
            let execution = Execution { accesses: &accesses, taken, mispredicted, extra_cycles, ..Default::default() };
            graph.execute(block, &execution);
        }
    }
}

/// The addresses that one instruction was given.
#[derive(Clone, Copy, Default)]
struct Used {
    stored: Option<u64>,
    missed: Option<u64>,
}

/// Makes up addresses that have the measured dependences. Any other access gets a line of its own.
struct Addresses {
    line_bytes: u64,
    unused: u64,
    /// By instruction of the fragment, up to the current one.
    used: Vec<Used>,
}

impl Addresses {
    fn invent(&mut self, access: &Measured) -> u64 {
        let current = self.used.len() - 1;
        let earlier = |distance: u16| current.checked_sub(distance.into()).filter(|_| distance > 0);
        let stored = earlier(access.store_distance).and_then(|index| self.used[index].stored);
        let missed = earlier(access.miss_distance).and_then(|index| self.used[index].missed);
        self.unused += self.line_bytes;
        let line = missed.map_or(self.unused, |address| address - address % self.line_bytes);
        let address = stored.unwrap_or(line + u64::from(access.offset_in_line));
        if access.kind == Kind::Store {
            self.used[current].stored = Some(address);
        }
        if access.served.level > 0 {
            self.used[current].missed = Some(address);
        }
        address
    }
}
