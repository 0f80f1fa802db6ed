//! Runs traces through the graph and through the tests' cycle-by-cycle pipeline, for `bench/pipeline.py`.
//!
//! Usage: `pipeline MACHINE TRACE...`. A trace is a number, which seeds a synthetic one, or a file from
//! `whyslow run --save-windows`. Each gives a line of JSON that has every figure as `[pipeline, graph]`.

#[path = "../tests/pipeline/model/mod.rs"]
mod model;

use std::error::Error;

use model::trace::{Run, Trace, Window};
use whyslow_critpath::{Access, Category, Kind};
use whyslow_isa::{Class, Control, Fusion, MemoryRef, Op, Reg};
use whyslow_machine::Machine;
use whyslow_machine::runtime::Served;

const SYNTHETIC_INSTRUCTIONS: usize = 30_000;
/// Of one file, evenly spaced.
const WINDOWS: usize = 24;

fn named<T: std::fmt::Debug>(name: &str, values: impl IntoIterator<Item = T>) -> Option<T> {
    values.into_iter().find(|value| format!("{value:?}") == name)
}

fn op(text: &str) -> Option<Op> {
    use Control::{Branch, Call, IndirectCall, IndirectJump, Jump, Return, Trap};
    let fields: [&str; 16] = text.split(',').collect::<Vec<_>>().try_into().ok()?;
    let [class, len, control, fusion, vector_bytes, bytes, reads, writes, registers @ ..] = fields;
    let [dest, carry, flags, a, b, c, d, e] = registers.map(|number| number.parse().ok().map(Reg));
    let memory = MemoryRef { bytes: bytes.parse().ok()?, reads: reads == "1", writes: writes == "1", offset: 0 };
    Some(Op {
        len: len.parse().ok()?,
        dest,
        sources: [a, b, c],
        also_reads: [d, e],
        also_writes: [carry, flags],
        memory: (memory.reads || memory.writes).then_some(memory),
        control: named(control, [Control::None, Branch, Jump, Call, IndirectJump, IndirectCall, Return, Trap])?,
        fusion: named(fusion, [Fusion::None, Fusion::Micro, Fusion::Compare, Fusion::Arithmetic])?,
        vector_bytes: vector_bytes.parse().ok()?,
        ..Op::new(Class::ALL.into_iter().find(|known| known.name() == class)?)
    })
}

fn access(text: &str) -> Option<Access> {
    let [instruction, kind, address, level, prefetched, tlb] = text.split(',').collect::<Vec<_>>().try_into().ok()?;
    let (level, tlb_cycles) = (level.parse().ok()?, tlb.parse().ok()?);
    Some(Access {
        instruction: instruction.parse().ok()?,
        kind: named(kind, [Kind::Load, Kind::Store, Kind::Fetch])?,
        address: address.parse().ok()?,
        served: Served { level, prefetched: prefetched == "1", tlb_cycles, stall: 0 },
    })
}

/// Keeps some of the sampled windows. The first, which is the program's start, is left out.
fn read(text: &str) -> Option<Trace> {
    let mut trace = Trace::default();
    for line in text.lines() {
        let mut words = line.split(' ');
        match words.next()? {
            "block" => trace.blocks.push((words.next()?.parse().ok()?, words.map(op).collect::<Option<_>>()?)),
            "gap" => trace.windows.push(Window::default()),
            "run" => {
                let [block, weight, taken, wrong] = words.next()?.split(',').collect::<Vec<_>>().try_into().ok()?;
                let (window, accesses) = (trace.windows.last_mut()?, words.map(access).collect::<Option<_>>()?);
                window.warm_up += usize::from(weight == "0" && window.warm_up == window.runs.len());
                window.runs.push(Run {
                    block: block.parse().ok()?,
                    accesses,
                    taken: taken == "1",
                    mispredicted: wrong == "1",
                });
            }
            _ => return None,
        }
    }
    trace.windows.retain(|window| (1..window.runs.len()).contains(&window.warm_up));
    let step = trace.windows.len().div_ceil(WINDOWS).max(1);
    trace.windows = trace.windows.into_iter().step_by(step).collect();
    (!trace.windows.is_empty()).then_some(trace)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let machine = Machine::load(&arguments.next().ok_or("usage: pipeline MACHINE TRACE...")?, &[])?;
    for name in arguments {
        let trace = match name.parse() {
            Ok(seed) => model::synthetic::trace(seed, SYNTHETIC_INSTRUCTIONS),
            Err(_) => read(&std::fs::read_to_string(&name)?).ok_or(format!("{name} holds no sampled windows"))?,
        };
        let (cycles, costs) = model::compare(&machine, &trace);
        let figures = [("cycles", cycles)].into_iter().chain(Category::ALL.map(Category::name).into_iter().zip(costs));
        let fields: Vec<_> =
            figures.map(|(key, both)| format!("{key:?}: [{}, {}]", both.pipeline, both.graph)).collect();
        println!("{{{}}}", fields.join(", "));
    }
    Ok(())
}
