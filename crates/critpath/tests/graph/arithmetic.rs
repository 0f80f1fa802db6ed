//! Costs and interaction costs of graphs solved on paper. Every event takes 100 cycles.

use whyslow_critpath::Category::{Dl1, Dmiss, Lgalu, Shalu};
use whyslow_critpath::{Categories, Costs, Graph, Options, Scenarios};
use whyslow_isa::Class;
use whyslow_machine::runtime::Served;

use crate::stream::{MEMORY, Step, add, core, cost, interaction, load, op, random, run_with, shipped};

fn a(dest: u8) -> Step {
    load(dest, 0, 0, MEMORY)
}

fn b(source: u8) -> Step {
    op(Class::Div, 2, [source, 0])
}

fn c() -> Step {
    load(3, 0, 4096, Served::HIT)
}

/// `a` is a miss, `b` a division and `c` an operation of a third category.
fn solve(steps: &[Step]) -> Graph {
    let machine = core(&["ops.load.latency=0", "ops.load_narrow.latency=100"]);
    let narrow = |step: &Step| if step.address == c().address { Class::LoadNarrow } else { step.op.class };
    let steps: Vec<_> =
        steps.iter().map(|step| Step { op: whyslow_isa::Op { class: narrow(step), ..step.op }, ..*step }).collect();
    run_with(&machine, Options { scenarios: Scenarios::AllSubsets, ..Options::default() }, &steps)
}

fn row(graph: &Graph) -> [i64; 4] {
    [cost(graph, Dmiss), cost(graph, Lgalu), cost(graph, Dmiss | Lgalu), interaction(graph, Dmiss | Lgalu)]
}

#[test]
fn independent_events_are_parallel() {
    assert_eq!(row(&solve(&[a(1), b(0)])), [0, 0, 100, 100]);
}

#[test]
fn a_dependence_alone_is_no_interaction() {
    assert_eq!(row(&solve(&[a(1), b(1)])), [100, 100, 200, 0]);
}

#[test]
fn a_competing_path_makes_dependent_events_serial() {
    assert_eq!(row(&solve(&[a(1), b(1), c()])), [100, 100, 100, -100]);
}

#[test]
fn three_independent_events_interact_only_as_three() {
    let graph = solve(&[a(1), b(0), c()]);
    assert_eq!(row(&graph), [0, 0, 0, 0]);
    assert_eq!(interaction(&graph, Dmiss | Lgalu | Dl1), 100);
}

#[test]
fn a_breakdown_adds_up_and_all_subsets_leave_only_what_no_category_covers() {
    for (scenarios, terms) in [(Scenarios::Baseline, 0), (Scenarios::Pairs, 36), (Scenarios::AllSubsets, 255)] {
        let graph = run_with(&shipped("boom"), Options { scenarios, ..Options::default() }, &random(1, 5000));
        let total = graph.total();
        let costs = Costs::new(graph.scenarios(), &total.cycles);
        let breakdown = costs.breakdown();
        assert_eq!(breakdown.terms.len(), terms);
        assert_eq!(breakdown.terms.iter().map(|term| term.1).sum::<i64>() + breakdown.other, costs.cycles() as i64);
        match costs.cost(Categories::ALL) {
            Some(all) => assert!(breakdown.other == costs.cycles() as i64 - all && breakdown.other < 10),
            None => assert_eq!(costs.interaction(Categories::ALL), None),
        }
    }
}

#[test]
fn an_ideal_baseline_is_that_scenario() {
    let (machine, steps) = (shipped("zen3"), random(2, 5000));
    let real = run_with(&machine, Options::default(), &steps);
    let ideal = run_with(&machine, Options { ideal: Dmiss.into(), ..Options::default() }, &steps);
    assert_eq!(ideal.total().cycles[0] as i64, real.total().cycles[0] as i64 - cost(&real, Dmiss));
    assert_eq!(cost(&ideal, Dmiss), 0);
    assert_eq!(cost(&ideal, Lgalu), cost(&real, Dmiss | Lgalu) - cost(&real, Dmiss));
}

#[test]
fn a_category_can_be_ideal_in_one_function() {
    let chain = |ideal: Categories| vec![Step { ideal, ..add(1, 1) }; 50];
    let graph = solve(&[chain(Categories::NONE), chain(Shalu.into()), chain(Categories::NONE)].concat());
    assert_eq!(graph.total().cycles[0], 101);
}
