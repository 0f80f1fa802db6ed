//! In-order cores, against their static schedule.

use whyslow_critpath::Category::{Bmisp, Dl1, Dmiss, Win};
use whyslow_critpath::{Categories, Execution, Graph, Instruction, Options};
use whyslow_isa::Class;
use whyslow_machine::runtime::Served;
use whyslow_machine::{Beyond, Carry};

use crate::stream::{MEMORY, Step, add, branch, cost, load, op, repeat, run, shipped, store};

#[test]
fn the_graph_is_close_to_the_schedule() {
    for name in ["rocket", "ibex", "u74"] {
        let machine = shipped(name);
        let mut random = fastrand::Rng::with_seed(1);
        let (mut steps, mut scheduled, mut carry) = (Vec::new(), 0, Carry::default());
        for block in 0..1000 {
            let (length, taken) = (random.usize(2..12), random.bool());
            let step = |index: usize| {
                let [a, b, c] = [(); 3].map(|()| random.u8(1..10));
                let mut step = match random.u8(0..20) {
                    _ if index + 1 == length => branch(a, taken, false),
                    0..5 => load(a, b, 0, Served::HIT),
                    5..7 => store(a, 64, Served::HIT),
                    7 => op(Class::Mul, a, [b, c]),
                    _ => op(Class::Alu, a, [b, c]),
                };
                step.op.memory.iter_mut().for_each(|memory| memory.offset = 8 * index as i32);
                step
            };
            let body: Vec<_> = (0..length).map(step).collect();
            let ops: Vec<_> = body.iter().map(|step| step.op).collect();
            let plan = machine.plan_within(block * 64, &ops, &carry, Beyond::UNKNOWN);
            let edge = if taken { plan.taken } else { plan.not_taken };
            scheduled += plan.cycles.iter().sum::<u32>() + edge.cycles;
            carry = edge.carry;
            steps.extend(body);
        }
        let ratio = run(&machine, &steps).total().cycles[0] as f64 / f64::from(scheduled);
        assert!((0.88..1.05).contains(&ratio), "{name}: {ratio}");
    }
}

#[test]
fn stalls_cost_what_the_schedule_charges_and_no_window_would_hide_them() {
    let machine = shipped("rocket");
    let miss = Served { stall: 30, ..MEMORY };
    let graph = run(&machine, &repeat(100, |_| [load(1, 0, 0, miss), add(2, 1), branch(0, false, true), add(3, 0)]));
    let penalty = i64::from(machine.mispredict_penalty());
    assert_eq!([Dmiss, Bmisp, Dl1, Win].map(|category| cost(&graph, category)), [3000, 100 * penalty, 100, 0]);
    assert_eq!(graph.total().cycles[0] as i64, 100 * (4 + 1 + 30 + penalty));
}

#[test]
fn operands_can_lengthen_a_division() {
    let cycles = |extra_cycles| {
        let mut graph = Graph::new(&shipped("rocket"), Options::default());
        let steps: [Step; 3] = [add(1, 0), op(Class::Div, 1, [1, 0]), add(1, 1)];
        let instructions = steps.each_ref().map(|step| Instruction { site: 0, ops: std::slice::from_ref(&step.op) });
        let block = graph.prepare(&instructions, Categories::NONE);
        graph.execute(&block, &Execution { extra_cycles, ..Execution::default() });
        graph.end_window().cycles[0]
    };
    assert_eq!(cycles(40) - cycles(0), 40);
}
