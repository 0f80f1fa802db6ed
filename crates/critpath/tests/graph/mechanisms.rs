//! One mechanism of an out-of-order core at a time.

use whyslow_critpath::Category::{Bmisp, Bw, Dl1, Dmiss, Imiss, Lgalu, Shalu, Win};
use whyslow_critpath::{Access, Categories, Execution, Graph, Instruction, Kind, Options};
use whyslow_isa::{Class, Control, Fusion, MemoryRef, Reg};
use whyslow_machine::runtime::Served;

use crate::stream::{L2, MEMORY, Steady, Step, add, branch, core, interaction, load, op, repeat, run, store};

const HIT: Served = Served::HIT;

fn cycles(overrides: &[&str], steps: &[Step]) -> u64 {
    run(&core(overrides), steps).total().cycles[0]
}

#[test]
fn the_narrowest_stage_sets_the_pace() {
    for stage in ["fetch", "dispatch", "commit"] {
        let widths = ["fetch", "dispatch", "commit"]
            .map(|each| format!("out_of_order.{each}_width={}", if each == stage { 3 } else { 8 }));
        Steady::of(&widths.each_ref().map(String::as_str), |_| [add(1, 0); 6]).takes(2.0).without(Bw, 0.05);
    }
}

#[test]
fn fetch_takes_only_so_many_taken_branches() {
    let body = |_| [add(1, 0), branch(0, true, false)];
    Steady::of(&["out_of_order.taken_branches=1"], body).takes(1.0).without(Bw, 0.02);
    Steady::of(&["out_of_order.taken_branches=2"], body).takes(0.5);
}

#[test]
fn a_chain_takes_the_sum_of_its_latencies() {
    let body = |_| [add(1, 1), op(Class::Mul, 1, [1, 0]), load(1, 1, 0, HIT)];
    Steady::of(&[], body).takes(8.0).without(Shalu, 7.0).without(Lgalu, 5.0).without(Dl1, 4.0).without(Win, 8.0);
}

#[test]
fn a_slow_wake_up_stretches_only_short_operations() {
    let body = |_| [add(1, 1), op(Class::Mul, 1, [1, 0])];
    Steady::of(&["out_of_order.wake_up=2"], body).takes(5.0).without(Shalu, 3.0);
}

#[test]
fn the_window_and_the_load_queue_bound_how_many_misses_overlap() {
    // A miss is in the core for 105 cycles.
    let body = |turn| [load(1, 0, turn * 64, MEMORY), add(2, 0), add(2, 0), add(2, 0)];
    Steady::of(&["out_of_order.window=20"], body).takes(105.0 / 5.0).without(Win, 105.0 / 100.0);
    Steady::of(&["out_of_order.load_queue=3"], body).takes(105.0 / 3.0);
}

#[test]
fn a_store_miss_holds_the_store_queue_but_not_commit() {
    assert_eq!(cycles(&[], &[store(0, 0, MEMORY)]), 2);
    Steady::of(&["out_of_order.store_queue=4"], |turn| [store(0, turn * 64, MEMORY)]).takes(102.0 / 4.0);
}

#[test]
fn outstanding_misses_are_limited() {
    let few = ["out_of_order.outstanding_misses=5"];
    Steady::of(&few, |turn| [load(1, 0, turn * 64, MEMORY)]).takes(20.0).without(Win, 20.0).without(Dmiss, 1.0 / 32.0);
    // Quick misses pass a slow one.
    let mixed = |turn: u64| [0, 1, 2, 3, 4].map(|k| load(1, 0, (turn * 5 + k) * 64, if k == 0 { MEMORY } else { L2 }));
    Steady::of(&few, mixed).takes(140.0 / 5.0);
}

#[test]
fn a_hit_waits_for_a_line_in_flight() {
    let after_miss =
        |address| cycles(&[], &[load(1, 0, 0, MEMORY), load(2, 0, address, HIT), op(Class::Div, 2, [2, 0])]);
    assert_eq!((after_miss(8), after_miss(64)), (205, 105));
}

#[test]
fn a_page_walk_is_a_data_miss() {
    Steady::of(&[], |turn| [load(1, 1, turn << 12, Served { tlb_cycles: 30, ..HIT })]).takes(34.0).without(Dmiss, 4.0);
}

#[test]
fn the_bus_bounds_demanded_and_prefetched_lines_alike() {
    let prefetched = Served { prefetched: true, ..MEMORY };
    for served in [MEMORY, prefetched] {
        Steady::of(&["memory.bytes_per_cycle=10"], |turn| [load(1, 0, turn * 64, served)]).takes(6.4);
    }
    Steady::of(&[], |turn| [load(1, 1, turn * 64, prefetched)]).takes(14.0);
    Steady::of(&["prefetcher.fills_l1d=true"], |turn| [load(1, 1, turn * 64, prefetched)]).takes(4.0);
}

#[test]
fn nothing_waits_for_a_software_prefetch_but_a_load_of_its_line() {
    let mut hint = load(0, 0, 0, MEMORY);
    hint.op.class = Class::Prefetch;
    assert_eq!(cycles(&[], &[hint]), 2);
    assert_eq!(cycles(&[], &[hint, load(1, 0, 8, HIT)]), 102);
}

#[test]
fn a_store_forwards_to_the_loads_that_it_overlaps() {
    let slow = ["out_of_order.store_forwarding=6"];
    let through = |offset: u64| move |_| [load(1, 0, 64 + offset, HIT), add(1, 1), store(1, 64, HIT)];
    Steady::of(&slow, through(0)).takes(7.0).without(Dl1, 1.0);
    Steady::of(&slow, through(8)).takes(3.0 / 32.0);
    // Half of these bytes are elsewhere, so the load runs again.
    Steady::of(&slow, through(4)).takes(6.0 + 2.0 * 4.0 + 1.0);
}

#[test]
fn a_load_finds_its_bytes_inside_a_wide_store_and_beside_a_neighbour() {
    let sized = |mut step: Step, bytes| {
        step.op.memory = step.op.memory.map(|memory| MemoryRef { bytes, ..memory });
        step
    };
    for offset in (0..32).step_by(4) {
        let late = [op(Class::Div, 1, [0, 0]), sized(store(1, 64, HIT), 32), sized(store(0, 96, HIT), 4)];
        assert_eq!(cycles(&[], &[&late[..], &[sized(load(2, 0, 64 + offset, HIT), 4)]].concat()), 105);
    }
}

#[test]
fn renamed_memory_forwards_at_once() {
    let mut spill = store(1, 64, HIT);
    spill.op.sources[0] = Some(Reg(2));
    Steady::of(&["out_of_order.renames_memory=true"], |_| [load(1, 2, 64, HIT), add(1, 1), spill]).takes(1.0);
}

#[test]
fn ports_are_shared_between_classes() {
    let ports = [r#"ops.alu.ports=["a", "b", "c"]"#, r#"ops.mul.ports="a""#];
    let mul = op(Class::Mul, 2, [0, 0]);
    Steady::of(&ports, |_| [add(1, 0); 6]).takes(2.0).without(Bw, 0.05);
    Steady::of(&ports, |_| [mul, add(1, 0), add(1, 0)]).takes(1.0);
    Steady::of(&ports, |_| [mul, add(1, 0), add(1, 0), add(1, 0)]).takes(4.0 / 3.0);
    Steady::of(&ports, |_| [mul, mul, add(1, 0)]).takes(2.0);
}

#[test]
fn operations_woken_together_queue_for_their_port() {
    let burst = [&[op(Class::Div, 1, [0, 0])], &[add(2, 1); 20][..]].concat();
    assert_eq!(cycles(&[r#"ops.alu.ports=["a", "b"]"#], &burst), 101 + 10);
}

#[test]
fn a_waiting_operation_does_not_block_its_port() {
    let steps = [op(Class::Div, 1, [0, 0]), add(1, 1), add(2, 0), op(Class::Div, 2, [2, 0])];
    assert!(cycles(&[r#"ops.alu.ports="a""#], &steps) <= 103);
}

#[test]
fn contention_is_worked_out_in_each_scenario() {
    // The additions meet at their port only once the miss no longer keeps them apart.
    let steps = [&[load(1, 0, 0, MEMORY), load(2, 0, 64, HIT)], &[add(3, 2); 20][..], &[add(3, 1); 20]].concat();
    let graph = run(&core(&[r#"ops.alu.ports="a""#]), &steps);
    assert_eq!(graph.total().cycles[0], 105 + 20);
    assert_eq!(crate::stream::cost(&graph, Dmiss), 100 - 20);
}

#[test]
fn a_divider_is_held_for_its_interval() {
    let divider = [r#"ops.div.ports="a""#, "ops.div.interval=7"];
    Steady::of(&divider, |_| [op(Class::Div, 1, [0, 0])]).takes(7.0).without(Lgalu, 1.0);
}

#[test]
fn a_misprediction_costs_its_resolution_and_its_penalty() {
    let body = |_| [load(1, 0, 0, HIT), branch(1, false, true)];
    Steady::of(&[], body).takes(1.0 + 4.0 + 1.0 + 10.0).without(Dl1, 12.0).without(Bmisp, 2.0 / 32.0);
}

#[test]
fn an_instruction_miss_stops_dispatch() {
    let body = |_| [Step { fetch: L2, ..add(1, 0) }, branch(0, true, false)];
    Steady::of(&["out_of_order.taken_branches=1"], body).takes(11.0).without(Imiss, 1.0);
}

#[test]
fn a_system_call_runs_alone() {
    let division = op(Class::Div, 1, [0, 0]);
    assert_eq!(cycles(&[], &[division, op(Class::System, 0, [0, 0]), division]), 101 + 1 + 101);
}

#[test]
fn an_eliminated_move_adds_nothing_to_a_chain() {
    let body = |_| [add(1, 2), op(Class::Move, 2, [1, 0])];
    Steady::of(&[], body).takes(2.0);
    Steady::of(&["out_of_order.eliminates_moves=true"], body).takes(1.0);
}

/// The cycles of 100 executions of a block on a core one slot wide.
fn block_cycles(setting: &str, instructions: &[&[Step]], accesses: &[Access]) -> (u64, Vec<u64>) {
    let mut graph = Graph::new(
        &core(&["out_of_order.dispatch_width=1", "out_of_order.fetch_width=8", setting]),
        Options::default(),
    );
    let ops: Vec<Vec<_>> = instructions.iter().map(|steps| steps.iter().map(|step| step.op).collect()).collect();
    let instructions: Vec<_> = (0..).zip(&ops).map(|(site, ops)| Instruction { site, ops }).collect();
    let block = graph.prepare(&instructions, Categories::NONE);
    for weight in [0, 1] {
        graph.measure(weight);
        (0..100).for_each(|_| graph.execute(&block, &Execution { accesses, ..Execution::default() }));
    }
    let totals = graph.end_window();
    assert_eq!(totals.instructions, 100 * instructions.len() as u64);
    (totals.cycles[0], graph.cycles().to_vec())
}

#[test]
fn fused_operations_share_a_slot_and_microcode_takes_several() {
    let (mut operand, mut compare) = (load(1, 0, 0, HIT), add(Reg::FLAGS.0, 1));
    (operand.op.fusion, compare.op.fusion) = (Fusion::Micro, Fusion::Compare);
    let block: [&[Step]; 2] = [&[operand, compare], &[branch(Reg::FLAGS.0, false, false)]];
    let cycles = |setting| block_cycles(setting, &block, &[]).0;
    assert_eq!(cycles("out_of_order.micro_fusion=false"), 300);
    assert_eq!(cycles("out_of_order.micro_fusion=true"), 200);
    assert_eq!(cycles(r#"out_of_order.macro_fusion="compare""#), 200);
    assert_eq!(cycles("ops.alu.slots=5"), 700);
}

#[test]
fn each_further_access_of_an_instruction_is_a_micro_op_of_its_own() {
    let access = |address| Access { instruction: 1, kind: Kind::Load, address, served: HIT };
    let block: [&[Step]; 3] = [&[add(2, 0)], &[load(1, 0, 0, HIT)], &[add(2, 0)]];
    let strays = [Access { instruction: 0, ..access(0) }, Access { instruction: 9, ..access(0) }];
    let accesses = [&[0, 64, 128, 192].map(access)[..], &strays].concat();
    assert_eq!(block_cycles("ops.load.latency=1", &block, &accesses), (600, vec![100, 400, 100]));
}

#[test]
fn atomic_updates_of_one_word_form_a_chain_however_their_accesses_are_reported() {
    let mut update = op(Class::Atomic, 0, [0, 0]);
    update.op.memory = Some(MemoryRef { bytes: 8, reads: true, writes: true, offset: 0 });
    let both = [Kind::Load, Kind::Store].map(|kind| Access { instruction: 0, kind, address: 64, served: HIT });
    for accesses in [&both[..1], &both[1..], &both] {
        assert_eq!(block_cycles("out_of_order.store_forwarding=6", &[&[update]], accesses).0, 600);
    }
}

#[test]
fn the_longest_delays_neither_wrap_nor_stall_the_lanes() {
    let endless = Served { tlb_cycles: u16::MAX, ..MEMORY };
    let steps = repeat(100, |turn| [Step { fetch: endless, mispredicted: true, ..load(1, 1, turn * 64, endless) }]);
    assert_eq!(cycles(&[], &steps), 100 * (4000 + 1 + 4 + 4000 + 10) - 10);
}

#[test]
fn a_larger_window_hides_a_slow_cache_and_a_slow_wake_up_but_not_a_misprediction() {
    let lookups = |mispredicts: bool| {
        repeat(4000, move |turn| {
            let ends = branch(1, false, mispredicts && turn % 16 == 0);
            [
                load(1, 0, 0, HIT),
                add(1, 1),
                load(1, 1, 0, HIT),
                add(1, 1),
                add(1, 1),
                load(1, 1, 0, HIT),
                add(1, 1),
                ends,
            ]
        })
    };
    let machine = core(&["out_of_order.dispatch_width=4", "out_of_order.window=16", "out_of_order.wake_up=2"]);
    let graph = run(&machine, &lookups(false));
    assert!(interaction(&graph, Dl1 | Win) < -1000 && interaction(&graph, Shalu | Win) < -1000);
    assert!(interaction(&run(&machine, &lookups(true)), Bmisp | Win) > 1000);
}

/// The cycles of each turn of a block of 4-byte instructions at `address`, which ends in a transfer of this kind.
fn fetch_cycles(overrides: &[&str], address: u64, length: usize, control: Control) -> u64 {
    let (body, mut last) = ([add(1, 0).op], [branch(0, true, false).op]);
    last[0].control = control;
    let mut instructions = vec![Instruction { site: 0, ops: &body }; length - 1];
    instructions.push(Instruction { site: 0, ops: &last });
    let mut graph = Graph::new(&core(overrides), Options::default());
    let mut block = graph.prepare(&instructions, Categories::NONE);
    graph.place(&mut block, &instructions, address);
    let turn = Execution { function: 0, counters: 0, accesses: &[], taken: true, mispredicted: false, extra_cycles: 0 };
    (0..1000).for_each(|_| graph.execute(&block, &turn));
    (graph.end_window().cycles[0] + 500) / 1000
}

#[test]
fn fetch_stops_at_each_aligned_boundary() {
    let narrow = ["out_of_order.fetch_bytes=16", "out_of_order.taken_branches=1"];
    let cycles = |address, length| fetch_cycles(&narrow, address, length, Control::Jump);
    assert_eq!([cycles(64, 4), cycles(68, 4), cycles(78, 3), cycles(76, 10)], [1, 2, 1, 4]);
    assert_eq!(fetch_cycles(&narrow[1..], 76, 10, Control::Jump), 1);
}

#[test]
fn fetch_pauses_at_calls_and_returns_but_not_at_jumps() {
    let slow = ["out_of_order.call_bubble=2", "out_of_order.taken_branches=1"];
    let kinds = [Control::Call, Control::IndirectCall, Control::Return, Control::Jump];
    assert_eq!(kinds.map(|control| fetch_cycles(&slow, 0, 2, control)), [3, 3, 3, 1]);
}

#[test]
fn an_indirect_call_is_slower_once_it_has_shown_a_second_target() {
    let overrides = ["out_of_order.varying_call_bubble=3", "out_of_order.taken_branches=1"];
    for (wrong_guesses, cycles) in [(1, 1.0), (2, 4.0)] {
        let call = |turn| {
            let mut call = branch(0, true, turn < wrong_guesses);
            call.op.control = Control::IndirectCall;
            [call]
        };
        Steady::of(&overrides, call).takes(cycles);
    }
}

#[test]
fn misses_in_one_set_take_turns() {
    let spaced = ["l1d.size=32K", "l1d.ways=8", "out_of_order.set_interval=12"];
    let column = |stride: u64| Steady::of(&spaced, move |turn| [load(1, 0, turn * stride, L2)]);
    column(4096).takes(12.0).without(Dmiss, 1.0 / 32.0);
    column(1024).takes(3.0);
    assert!(column(4160).totals.cycles[0] < column(1024).totals.cycles[0] * 2 / 3);
}

#[test]
fn a_fused_comparison_needs_a_port_that_can_branch() {
    let overrides = ["out_of_order.macro_fusion=compare", "out_of_order.ports=['a', 'b']", "ops.branch.ports=a"];
    let (mut compare, mut jump) = (add(0, 1).op, branch(0, false, false).op);
    (compare.fusion, jump.sources[0]) = (Fusion::Compare, Some(Reg::FLAGS));
    let mut graph = Graph::new(&core(&overrides), Options::default());
    let pair = [Instruction { site: 0, ops: &[compare] }, Instruction { site: 1, ops: &[jump] }];
    let block = graph.prepare(&pair, Categories::NONE);
    let turn =
        Execution { function: 0, counters: 0, accesses: &[], taken: false, mispredicted: false, extra_cycles: 0 };
    (0..1000).for_each(|_| graph.execute(&block, &turn));
    assert_eq!(graph.end_window().cycles[0] / 100, 10);
}
