//! Whose the cycles and the slots are.

use whyslow_critpath::Category::{Dmiss, Lgalu};
use whyslow_critpath::{Costs, Graph, Options, TopDown};
use whyslow_isa::Class;

use crate::stream::{
    L2, MEMORY, SITES_PER_FUNCTION, Steady, Step, add, branch, core, feed, load, op, random, repeat, run, shipped,
};

#[test]
fn instructions_add_up_to_their_functions_and_slots_to_cycles() {
    for (name, width) in [("zen3", 6), ("boom", 3), ("u74", 2), ("rocket", 1)] {
        let graph = run(&shipped(name), &random(3, 30_000));
        for (function, sites) in graph.functions().iter().zip(graph.cycles().chunks(SITES_PER_FUNCTION as usize)) {
            assert_eq!(function.cycles[0], sites.iter().sum::<u64>(), "{name}");
        }
        let total = graph.total();
        assert_eq!((total.instructions, total.top_down.retiring() >= 30_000), (30_000, true));
        let ratio = total.top_down.slots() as f64 / (total.cycles[0] * width) as f64;
        assert!((0.98..=1.0).contains(&ratio), "{name}: {ratio}");
    }
}

#[test]
fn cycles_go_to_the_load_that_waits_and_to_the_branch_that_was_wrong() {
    let steps = repeat(100, |turn| [load(1, 0, turn * 64, MEMORY), add(2, 0), branch(1, true, true), add(2, 0)]);
    let graph = run(&core(&["out_of_order.taken_branches=1"]), &steps);
    assert_eq!(graph.cycles(), [103 * 100 + 2, 0, 11 * 100, 2 * 100]);
}

#[test]
fn each_function_has_its_share_of_a_cost() {
    let misses = repeat(100, |turn| [load(1, 1, turn * 64, MEMORY)]);
    let divisions = vec![Step { function: 1, ..op(Class::Div, 1, [1, 0]) }; 50];
    let graph = run(&core(&[]), &[misses, divisions].concat());
    let shares = |totals: &whyslow_critpath::Totals| {
        [Dmiss, Lgalu].map(|category| Costs::new(graph.scenarios(), &totals.cycles).cost(category).unwrap())
    };
    assert_eq!(graph.functions().iter().map(shares).collect::<Vec<_>>(), [[100 * 100, 0], [0, 50 * 100 - 1]]);
}

#[test]
fn top_down_names_each_bottleneck() {
    let narrow = ["out_of_order.dispatch_width=4", "out_of_order.taken_branches=1", "ops.mul.slots=4"];
    let share = |steady: Steady, part: fn(&TopDown) -> u64| {
        (100.0 * part(&steady.totals.top_down) as f64 / steady.totals.top_down.slots() as f64).round()
    };
    assert_eq!(share(Steady::of(&narrow, |_| [add(1, 0)]), |top| top.light_operations), 100.0);
    assert_eq!(share(Steady::of(&narrow, |_| [op(Class::Mul, 1, [0, 0])]), |top| top.heavy_operations), 100.0);
    assert_eq!(share(Steady::of(&narrow, |_| [add(1, 1)]), |top| top.core_bound), 75.0);
    assert_eq!(share(Steady::of(&narrow, |turn| [load(1, 1, turn * 64, L2)]), |top| top.memory_bound), 98.0);
    assert_eq!(share(Steady::of(&narrow, |_| [branch(0, true, false)]), |top| top.fetch_bandwidth), 75.0);
    assert_eq!(share(Steady::of(&narrow, |_| [Step { fetch: L2, ..add(1, 0) }]), |top| top.fetch_latency), 98.0);
    assert_eq!(share(Steady::of(&narrow, |_| [branch(0, false, true)]), |top| top.branch_mispredicts), 98.0);
    assert_eq!(share(Steady::of(&narrow, |_| [op(Class::System, 0, [0, 0])]), |top| top.machine_clears), 88.0);
}

#[test]
fn windows_are_independent_weighted_and_leave_out_their_warm_up() {
    let (machine, steps) = (shipped("zen3"), random(4, 12_000));
    let mut graph = Graph::new(&machine, Options::default());
    let windows = [2, 5].map(|weight| {
        graph.begin_window();
        feed(&mut graph, &steps[..7000]);
        graph.measure(weight);
        feed(&mut graph, &steps[7000..]);
        graph.end_window()
    });
    assert_eq!(windows[0], windows[1]);
    let total = graph.total();
    assert_eq!(total.instructions, 7 * 5000);
    assert_eq!(total.cycles, windows[0].cycles.iter().map(|cycles| 7 * cycles).collect::<Vec<_>>());
    assert_eq!(total.top_down.bad_speculation(), 7 * windows[0].top_down.bad_speculation());
    assert_eq!(graph.cycles().iter().sum::<u64>(), total.cycles[0]);
}

#[test]
fn a_window_long_enough_for_a_second_thread_gives_what_short_ones_do() {
    let (machine, steps) = (shipped("zen3"), random(5, 400_000));
    let [whole, in_pieces] = [steps.len(), 10_000].map(|length| {
        let mut graph = Graph::new(&machine, Options::default());
        for piece in steps.chunks(length) {
            feed(&mut graph, piece);
            graph.end_window();
        }
        (graph.total().cycles, graph.cycles().iter().sum::<u64>())
    });
    assert_eq!(whole, in_pieces);
}

#[test]
fn a_graph_that_saw_nothing_says_nothing() {
    let mut graph = run(&shipped("zen3"), &[]);
    let empty = graph.prepare(&[], Default::default());
    graph.execute(&empty, &Default::default());
    assert_eq!(graph.end_window().cycles, [0; 37]);
    assert!(graph.fixes(&graph.slack(), |site, _| site).singles.is_empty());
}
