//! An out-of-order pipeline that steps one cycle at a time, and its comparison with the graph.
//!
//! It shares no code with the graph. Both follow the machine's description, and get the same instructions, cache
//! outcomes and mispredictions. A cost is found here by running again with a mechanism changed.

mod decode;
mod memory;
mod pipeline;
pub mod synthetic;
pub mod trace;

use whyslow_critpath::{Categories, Category, Execution, Graph, Instruction, Options};
use whyslow_machine::Machine;

use self::trace::Trace;

/// The cycles of the measured parts of a trace on the pipeline.
pub fn pipeline_cycles(machine: &Machine, trace: &Trace, ideal: Categories) -> u64 {
    let window_cycles = |window: &trace::Window| {
        let (uops, warm_up) = decode::decode(machine, trace, window, ideal);
        let commits = pipeline::run(machine, &uops, ideal);
        commits[uops.len() - 1] - commits[..warm_up].last().unwrap_or(&0)
    };
    trace.windows.iter().map(window_cycles).sum()
}

/// The same by the graph, for every single category and pair.
pub fn graph_cycles(machine: &Machine, trace: &Trace) -> impl Fn(Categories) -> u64 + use<> {
    let mut graph = Graph::new(machine, Options { retain: 0, ..Options::default() });
    let prepare = |(address, ops): &(u64, Vec<_>)| {
        let instructions: Vec<_> = trace::instructions(ops).map(|ops| Instruction { site: 0, ops }).collect();
        let mut block = graph.prepare(&instructions, Categories::NONE);
        graph.place(&mut block, &instructions, *address);
        block
    };
    let blocks: Vec<_> = trace.blocks.iter().map(prepare).collect();
    for window in &trace.windows {
        graph.begin_window();
        for (index, run) in window.runs.iter().enumerate() {
            if index == window.warm_up {
                graph.measure(1);
            }
            let trace::Run { block, ref accesses, taken, mispredicted } = *run;
            graph.execute(&blocks[block], &Execution { accesses, taken, mispredicted, ..Execution::default() });
        }
    }
    graph.end_window();
    let (scenarios, cycles) = (graph.scenarios().to_vec(), graph.total().cycles);
    move |ideal| cycles[scenarios.iter().position(|&set| set == ideal).unwrap()]
}

/// One figure, found both ways.
#[derive(Clone, Copy, Debug)]
pub struct Both {
    pub pipeline: f64,
    pub graph: f64,
}

/// The cycles, and the cost of each of [`Category::ALL`].
pub fn compare(machine: &Machine, trace: &Trace) -> (Both, [Both; Category::COUNT]) {
    let graph = graph_cycles(machine, trace);
    let both = |ideal| Both { pipeline: pipeline_cycles(machine, trace, ideal) as f64, graph: graph(ideal) as f64 };
    let cycles = both(Categories::NONE);
    let cost = |rest: Both| Both { pipeline: cycles.pipeline - rest.pipeline, graph: cycles.graph - rest.graph };
    (cycles, Category::ALL.map(|category| cost(both(category.into()))))
}
