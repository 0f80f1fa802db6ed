//! Times the graph's 37 scenarios in each kind of lane, as a ratio to the scalar twin on the same stream.
//!
//! Run it with `cargo bench -p whyslow-critpath`. It fails if the widest lanes are less than four times as fast.

use std::process::ExitCode;
use std::time::Duration;

use fastrand::Rng;
use whyslow_critpath::{Access, Block, Categories, Execution, Graph, Instruction, Kind, Lanes, Options};
use whyslow_isa::{Class, Control, MemoryRef, Op, Reg};
use whyslow_machine::Machine;
use whyslow_machine::runtime::Served;

const TARGET: f64 = 4.0;
const BLOCKS: usize = 40;
const TURNS: usize = 1000;
const ROUNDS: usize = 7;

/// A quarter of the operations load and a tenth store, as in compiled integer code.
fn block(random: &mut Rng) -> Vec<Op> {
    let length = random.usize(2..12);
    let op = |_| {
        let [dest, a, b] = [(); 3].map(|()| Some(Reg(random.u8(1..16))));
        let memory = |reads: bool| Some(MemoryRef { bytes: 8, reads, writes: !reads, offset: 0 });
        match random.u8(0..20) {
            0..5 => Op { dest, sources: [a, None, None], memory: memory(true), ..Op::new(Class::Load) },
            5..7 => Op { sources: [a, b, None], memory: memory(false), ..Op::new(Class::Store) },
            7 => Op { dest, sources: [a, b, None], ..Op::new(Class::Mul) },
            _ => Op { dest, sources: [a, b, None], ..Op::new(Class::Alu) },
        }
    };
    let branch = Op { control: Control::Branch, sources: [Some(Reg(1)), None, None], ..Op::new(Class::Branch) };
    (0..length).map(op).chain([branch]).collect()
}

fn accesses(ops: &[Op], random: &mut Rng) -> Vec<Access> {
    let access = |(instruction, op): (u16, &Op)| {
        let kind = if op.memory?.reads { Kind::Load } else { Kind::Store };
        let served = Served { level: u8::from(random.u8(0..30) == 0), ..Served::HIT };
        Some(Access { instruction, kind, address: random.u64(0..4096) * 8, served })
    };
    (0..).zip(ops).filter_map(access).collect()
}

fn prepare(graph: &mut Graph, ops: &[Op]) -> Block {
    let instructions: Vec<_> = (0..).zip(ops.chunks(1)).map(|(site, ops)| Instruction { site, ops }).collect();
    graph.prepare(&instructions, Categories::NONE)
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn main() -> Result<ExitCode, whyslow_machine::Error> {
    let machine = Machine::load("zen3", &[])?;
    let random = &mut Rng::with_seed(1);
    let code: Vec<_> = (0..BLOCKS).map(|_| block(random)).collect();
    let stream: Vec<_> = code.iter().cycle().take(BLOCKS * TURNS).map(|ops| accesses(ops, random)).collect();
    let instructions = (TURNS * code.iter().map(Vec::len).sum::<usize>()) as f64;

    let mut results =
        [Lanes::Scalar, Lanes::Portable, Lanes::Narrow, Lanes::Widest].map(|lanes| (lanes, Duration::MAX));
    for _ in 0..ROUNDS {
        for (lanes, best) in &mut results {
            let mut graph = Graph::new(&machine, Options { lanes: *lanes, retain: 0, ..Options::default() });
            let blocks: Vec<_> = code.iter().map(|ops| prepare(&mut graph, ops)).collect();
            let start = cpu_time();
            for (index, (block, accesses)) in blocks.iter().cycle().zip(&stream).enumerate() {
                let (taken, mispredicted) = (index % 2 == 0, index % 31 == 0);
                graph.execute(block, &Execution { accesses, taken, mispredicted, ..Execution::default() });
            }
            graph.end_window();
            *best = (cpu_time() - start).min(*best);
        }
    }
    println!("| Lanes | ns per instruction | Times as fast as scalar |\n|---|---|---|");
    let [(_, scalar), .., (_, widest)] = results;
    for (lanes, best) in results {
        println!("| {lanes:?} | {:.1} | {:.1} |", best.as_nanos() as f64 / instructions, scalar.div_duration_f64(best));
    }
    Ok(if scalar.div_duration_f64(widest) >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
