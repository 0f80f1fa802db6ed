//! The graph against a cycle-by-cycle pipeline, and the findings of Fields et al. on both.

mod model;

use model::trace::{Run, Trace, Window};
use model::{Both, compare, graph_cycles, pipeline_cycles, synthetic};
use whyslow_critpath::{Access, Categories, Category, Kind};
use whyslow_isa::{Class, MemoryRef, Op, Reg};
use whyslow_machine::Machine;
use whyslow_machine::runtime::Served;

const TURNS: u64 = 600;

fn machine(name: &str, overrides: &[&str]) -> Machine {
    Machine::load(name, &overrides.iter().map(|&text| text.to_owned()).collect::<Vec<_>>()).unwrap()
}

fn op(class: Class, dest: u8, source: u8) -> Op {
    let memory = (class == Class::Load).then_some(MemoryRef { bytes: 8, reads: true, writes: false, offset: 0 });
    Op { dest: Some(Reg(dest)), sources: [Some(Reg(source)), None, None], memory, ..Op::new(class) }
}

/// A loop in which each load has a line of its own.
fn repeated(ops: Vec<Op>, served: Served, mispredicted: bool) -> Trace {
    let run = |turn: u64| {
        let loads = (0..).zip(&ops).filter(|(_, op)| op.memory.is_some());
        let address = |instruction| 64 * (turn * ops.len() as u64 + u64::from(instruction));
        let access = |(instruction, _)| Access { instruction, kind: Kind::Load, address: address(instruction), served };
        Run { block: 0, accesses: loads.map(access).collect(), taken: false, mispredicted }
    };
    let window = Window { runs: (0..2 * TURNS).map(run).collect(), warm_up: TURNS as usize };
    Trace { blocks: vec![(0, ops)], windows: vec![window] }
}

#[test]
fn the_pipeline_gives_times_worked_out_on_paper() {
    let (hit, far) = (Served::HIT, Served { level: Served::MEMORY, ..Served::HIT });
    let (chase, independent) = (op(Class::Load, 1, 1), op(Class::Load, 1, 2));
    let cases: [(_, &[&str], _, _, _); _] = [
        ("three wide", &[], [[op(Class::Alu, 1, 2); 5].as_slice(), &[independent]].concat(), hit, 2.0),
        ("one multiplier", &[], vec![op(Class::Mul, 1, 2); 2], hit, 2.0),
        ("a divider that is not pipelined", &[], vec![op(Class::Div, 1, 2)], hit, 34.0),
        ("a chain", &[], vec![op(Class::Mul, 1, 1), op(Class::Alu, 1, 1), chase], hit, 3.0 + 1.0 + 4.0),
        ("a slow wake-up", &["out_of_order.wake_up=2"], vec![op(Class::Alu, 1, 1)], hit, 2.0),
        ("a chain of walks", &[], vec![chase], Served { tlb_cycles: 20, ..hit }, 4.0 + 20.0),
        ("a chain of misses", &[], vec![chase], far, 4.0 + 20.0 + 100.0),
        ("four miss slots", &[], vec![independent], far, 120.0 / 4.0),
        ("the bus", &["out_of_order.outstanding_misses=24"], vec![independent], far, 64.0 / 8.0),
        ("two in the window", &["out_of_order.window=2"], vec![independent], far, (1.0 + 124.0) / 2.0),
    ];
    for (name, overrides, ops, served, expected) in cases {
        let cycles = pipeline_cycles(&machine("boom", overrides), &repeated(ops, served, false), Categories::NONE);
        assert_eq!(cycles as f64 / TURNS as f64, expected, "{name}");
    }
    let mispredicted = repeated(vec![op(Class::Branch, 1, 2)], hit, true);
    assert_eq!(pipeline_cycles(&machine("boom", &[]), &mispredicted, Categories::NONE), TURNS * (1 + 1 + 12));
}

#[test]
fn the_graph_agrees_with_the_pipeline() {
    let error = |both: &Both| (both.graph / both.pipeline - 1.0).abs();
    let mean = |errors: &[f64]| errors.iter().sum::<f64>() / errors.len() as f64;
    for (name, seeds) in [("zen3", 100..108), ("skylake", 108..116), ("boom", 116..124)] {
        let (machine, mut cycle_errors, mut cost_errors) = (machine(name, &[]), Vec::new(), Vec::new());
        for seed in seeds {
            let (cycles, costs) = compare(&machine, &synthetic::trace(seed, 9000));
            cycle_errors.push(error(&cycles));
            cost_errors.extend(costs.iter().filter(|cost| cost.pipeline > 0.05 * cycles.pipeline).map(error));
        }
        assert!(cost_errors.len() >= 12, "{name}: too few costs are large");
        assert!(mean(&cycle_errors) <= 0.03, "{name}: cycles are off by {cycle_errors:.3?}");
        assert!(mean(&cost_errors) <= 0.10, "{name}: costs are off by {cost_errors:.3?}");
    }
}

#[test]
fn a_division_does_not_slip_into_a_gap_that_is_too_short() {
    let classes = [Class::FloatSqrt64, Class::FloatMul64, Class::FloatMul64, Class::FloatMul64, Class::FloatDiv64];
    let chain = classes.into_iter().zip([41, 40, 40, 40, 40]).map(|(class, source)| op(class, 40, source));
    let trace = repeated(chain.chain([op(Class::Alu, 1, 2); 80]).collect(), Served::HIT, false);
    let (cycles, _) = compare(&machine("boom", &[]), &trace);
    assert!(cycles.pipeline > 1.05 * (TURNS * (26 + 18)) as f64, "the divider is never idle: {cycles:?}");
    assert!((cycles.graph / cycles.pipeline - 1.0).abs() < 0.03, "{cycles:?}");
}

/// On a loop of independent chains of `link`, `slow` must cost far less with a larger window, and both models must
/// foretell that by a negative interaction.
fn assert_window_hides(slow: &str, link: Class, category: Category) {
    let chain = [op(link, 1, 2)].into_iter().chain([op(link, 1, 1); 15]);
    let trace = repeated(chain.chain([op(Class::Mul, 3, 2), op(Class::Alu, 3, 2)]).collect(), Served::HIT, false);
    type Model = fn(&Machine, &Trace, Categories) -> u64;
    let models: [Model; 2] = [pipeline_cycles, |machine, trace, ideal| graph_cycles(machine, trace)(ideal)];
    for model in models {
        let cycles = |overrides: &[&str], ideal| {
            model(&machine("skylake", &[overrides, &["out_of_order.load_queue=absent"]].concat()), &trace, ideal) as f64
        };
        let (small, large) = ("out_of_order.window=32", "out_of_order.window=256");
        let harm = |window| cycles(&[window, slow], Categories::NONE) - cycles(&[window], Categories::NONE);
        assert!(harm(small) > 0.2 * cycles(&[small], Categories::NONE), "{slow} costs {}", harm(small));
        assert!(harm(large) < 0.2 * harm(small), "{slow} costs {} and {}", harm(small), harm(large));

        let (category, win) = (Categories::from(category), Categories::from(Category::Win));
        let cost = |ideal| cycles(&[small, slow], Categories::NONE) - cycles(&[small, slow], ideal);
        assert!(cost(category | win) - cost(category) - cost(win) < -0.5 * cost(category));
    }
}

#[test]
fn a_larger_window_hides_a_slower_cache() {
    assert_window_hides("ops.load.latency=7", Class::Load, Category::Dl1);
}

#[test]
fn a_larger_window_hides_a_slower_wake_up() {
    assert_window_hides("out_of_order.wake_up=2", Class::Alu, Category::Shalu);
}
