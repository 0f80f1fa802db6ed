//! Seeded loops, each with its own mix of operations, dependences, misses and mispredictions.

use fastrand::Rng;
use whyslow_critpath::{Access, Kind};
use whyslow_isa::{Class, Control, MemoryRef, Op, Reg};
use whyslow_machine::runtime::Served;

use super::trace::{Run, Trace, Window};

const LINE: u64 = 64;
/// Stack slots lie below this, and each load's or store's own data above.
const HEAP: u64 = 1 << 20;

/// How one static load or store picks its addresses.
#[derive(Clone, Copy)]
enum Pattern {
    /// Always the same word, which others use too.
    Slot(u64),
    /// The next word each time. A new line is served like this.
    Stream(Served),
    /// Another line each time, which is served like this once in so many times.
    Scattered(Served, u32),
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn pattern(random: &mut Rng, miss_period: u32) -> Pattern {
    let (near, far) = (Served { level: 1, ..Served::HIT }, Served { level: Served::MEMORY, ..Served::HIT });
    match random.u32(..8) {
        0..3 => Pattern::Slot(8 * random.u64(..16)),
        3 => Pattern::Stream(pick(random, &[Served::HIT, near, Served { prefetched: true, ..far }])),
        _ => Pattern::Scattered(pick(random, &[near, near, far, Served { tlb_cycles: 30, ..far }]), miss_period),
    }
}

/// Few registers make long chains.
fn block(random: &mut Rng, registers: u8, memory_share: f32, slow_share: f32) -> Vec<Op> {
    let mut ops = Vec::new();
    for _ in 0..random.u32(2..14) {
        let [a, b, c] = [(); 3].map(|()| Some(Reg(random.u8(1..=registers))));
        let [x, y, z] = [a, b, c].map(|register| register.map(|Reg(number)| Reg(32 + number)));
        let memory = |reads| Some(MemoryRef { bytes: 8, reads, writes: !reads, offset: 0 });
        let (class, dest, sources, memory) = match (random.f32() < memory_share, random.f32() < slow_share) {
            (true, _) if random.u32(..4) == 0 => (Class::Store, None, [b, c], memory(false)),
            (true, _) => (Class::Load, a, [b.filter(|_| random.bool()), None], memory(true)),
            (false, true) if random.u32(..3) == 0 => {
                (pick(random, &[Class::Mul, Class::Mul, Class::Mul, Class::Div]), a, [b, c], None)
            }
            (false, true) => (pick(random, &[Class::FloatAdd64, Class::FloatMul64]), x, [y, z], None),
            (false, false) => {
                (pick(random, &[Class::Alu, Class::Alu, Class::Shift]), a, [b, c.filter(|_| random.bool())], None)
            }
        };
        ops.push(Op { dest, sources: [sources[0], sources[1], None], memory, ..Op::new(class) });
    }
    let sources = [Some(Reg(random.u8(1..=registers))), None, None];
    ops.push(Op { sources, control: Control::Branch, ..Op::new(Class::Branch) });
    ops
}

/// About `length` instructions, of which the first third are warm-up.
pub fn trace(seed: u64, length: usize) -> Trace {
    let random = &mut Rng::with_seed(seed);
    let registers = pick(random, &[3, 6, 12, 24]);
    let (memory_share, slow_share) = (pick(random, &[0.15, 0.3, 0.5]), pick(random, &[0.0, 0.1, 0.5]));
    let [miss_period, mispredict_period, fetch_miss_period] =
        [[6, 40, u32::MAX], [10, 60, u32::MAX], [12, u32::MAX, u32::MAX]].map(|periods| pick(random, &periods));
    let blocks: Vec<_> = (0..random.u32(2..12)).map(|_| block(random, registers, memory_share, slow_share)).collect();
    let patterns: Vec<Vec<_>> =
        blocks.iter().map(|ops| ops.iter().map(|_| pattern(random, miss_period)).collect()).collect();

    let (mut runs, mut instructions) = (Vec::new(), 0);
    while instructions < length {
        let (turn, block) = ((runs.len() / blocks.len()) as u64, runs.len() % blocks.len());
        let mut accesses = Vec::new();
        if random.u32(..fetch_miss_period) == 0 {
            let served = Served { level: 1, ..Served::HIT };
            accesses.push(Access { instruction: 0, kind: Kind::Fetch, address: 0, served });
        }
        for ((op, &pattern), instruction) in blocks[block].iter().zip(&patterns[block]).zip(0..) {
            let Some(memory) = op.memory else { continue };
            let base = HEAP + (16 * block as u64 + u64::from(instruction)) * (HEAP + 37 * LINE);
            let (address, served) = match pattern {
                Pattern::Slot(address) => (address, None),
                Pattern::Stream(served) => (base + 8 * turn, (8 * turn).is_multiple_of(LINE).then_some(served)),
                Pattern::Scattered(served, period) => {
                    (base + LINE * turn, (random.u32(..period) == 0).then_some(served))
                }
            };
            let kind = if memory.reads { Kind::Load } else { Kind::Store };
            accesses.push(Access { instruction, kind, address, served: served.unwrap_or(Served::HIT) });
        }
        let mispredicted = random.u32(..mispredict_period) == 0;
        runs.push(Run { block, accesses, taken: random.bool() || block + 1 == blocks.len(), mispredicted });
        instructions += blocks[block].len();
    }
    let mut end = 0;
    let place = |ops: Vec<Op>| {
        let start = end;
        end += 4 * ops.len() as u64;
        (start, ops)
    };
    let blocks = blocks.into_iter().map(place).collect();
    Trace { blocks, windows: vec![Window { warm_up: runs.len() / 3, runs }] }
}
