//! The steady cost on an out-of-order core, one bound at a time.

use whyslow_isa::{Class, Control, Fusion, MemoryRef, Op, Reg};
use whyslow_machine::{Beyond, CYCLE_FRACTIONS, Carry, Machine};

const CYCLE: u32 = CYCLE_FRACTIONS;
const CORE: &str = r#"
isa = "rv64"
clock = "1GHz"
predictor = { mispredict_penalty = 10, indirect_penalty = 12 }
out_of_order = { dispatch_width = 4, fetch_width = 8, window = 64, store_forwarding = 6, ports = ["a", "b", "c", "d"] }
ops.mul = { ports = "a", latency = 3 }
ops.shift = { ports = ["a", "b"] }
ops.select = { ports = ["b", "c"] }
ops.load = { latency = 4 }
ops.shuffle = { ports = "d", bytes = 16 }
"#;

fn load(overrides: &[&str]) -> Result<Machine, String> {
    let overrides: Vec<String> = overrides.iter().map(|&text| text.into()).collect();
    Machine::parse("core.toml", CORE, &overrides).map_err(|error| error.to_string())
}

fn total(overrides: &[&str], ops: &[Op], loops: bool) -> u32 {
    load(overrides).unwrap().steady_cost(ops, loops).iter().sum()
}

fn op(class: Class, dest: u8, source: u8) -> Op {
    Op { dest: Some(Reg(dest)), sources: [Some(Reg(source)), None, None], ..Op::new(class) }
}

fn branch(source: Reg) -> Op {
    Op { sources: [Some(source), None, None], control: Control::Branch, ..Op::new(Class::Branch) }
}

#[test]
fn a_block_costs_what_its_tightest_resource_needs() {
    let (alu, mul) = (op(Class::Alu, 1, 2), op(Class::Mul, 3, 2));
    assert_eq!(total(&[], &[alu; 6], false), 6 * CYCLE / 4);
    assert_eq!(total(&["out_of_order.fetch_width=2"], &[alu; 6], false), 3 * CYCLE);
    assert_eq!(total(&[], &[Op { control: Control::Jump, ..Op::new(Class::Jump) }], false), CYCLE);
    assert_eq!(total(&[], &[Op { vector_bytes: 64, ..Op::new(Class::Shuffle) }], false), 4 * CYCLE);
    let overlapping = [[op(Class::Shift, 1, 2); 3], [op(Class::Select, 1, 2); 3]].concat();
    assert_eq!(total(&[], &overlapping, false), 2 * CYCLE);
    assert_eq!(load(&[]).unwrap().steady_cost(&[mul, alu, mul], false), [56, 16, 56]);
    assert_eq!(total(&[], &[], true), 0);
}

#[test]
fn a_loop_pays_for_its_chain_and_charges_its_links() {
    let ops = [op(Class::Mul, 1, 1), op(Class::Alu, 1, 1), op(Class::Load, 2, 1), branch(Reg(2))];
    assert_eq!(load(&[]).unwrap().steady_cost(&ops, true), [160, 64, 16, 16]);
    assert_eq!(total(&[], &ops, false), CYCLE);
    assert_eq!(total(&["out_of_order.wake_up=2"], &ops, true), 5 * CYCLE);
    let over_two_laps = [op(Class::Mul, 3, 1), op(Class::Alu, 1, 2), op(Class::Mul, 2, 3)];
    assert_eq!(total(&[], &over_two_laps, true), 7 * CYCLE / 2);
}

#[test]
fn a_long_operation_beside_a_chain_does_not_hide_it() {
    let sum = Op { sources: [Some(Reg(1)), Some(Reg(2)), None], ..op(Class::Mul, 1, 0) };
    let ops = [op(Class::Alu, 3, 3), op(Class::Div, 2, 3), sum];
    assert_eq!(total(&["ops.div.latency=100"], &ops, true), 3 * CYCLE);
}

#[test]
fn a_chain_runs_through_memory_that_stays_put() {
    let memory = |reads: bool| Some(MemoryRef { bytes: 8, reads, writes: !reads, offset: 16 });
    let store = Op { sources: [Some(Reg(2)), Some(Reg(1)), None], memory: memory(false), ..Op::new(Class::Store) };
    let ops = [Op { memory: memory(true), ..op(Class::Load, 1, 2) }, op(Class::Mul, 1, 1), store];
    assert_eq!(total(&[], &ops, true), 9 * CYCLE);
    assert_eq!(total(&["out_of_order.renames_memory=true"], &ops, true), 3 * CYCLE);
    assert_eq!(total(&[], &[&ops[..], &[op(Class::Alu, 2, 2)]].concat(), true), CYCLE);
}

#[test]
fn fusion_saves_slots_and_elimination_saves_time() {
    let fusing = |fusion| Op { fusion, ..op(Class::Alu, 1, 2) };
    let slots = |key: &str, ops: &[Op]| total(&["out_of_order.dispatch_width=1", key], ops, false) / CYCLE;
    for (kind, expected) in [("none", [2, 2]), ("compare", [1, 2]), ("arithmetic", [1, 1])] {
        let key = format!("out_of_order.macro_fusion={kind}");
        assert_eq!(
            [Fusion::Compare, Fusion::Arithmetic].map(|by| slots(&key, &[fusing(by), branch(Reg::FLAGS)])),
            expected
        );
        assert_eq!(slots(&key, &[fusing(Fusion::Compare), branch(Reg(1))]), 2);
    }
    let pair = [fusing(Fusion::Micro), op(Class::Alu, 3, 1)];
    assert_eq!([false, true].map(|on| slots(&format!("out_of_order.micro_fusion={on}"), &pair)), [2, 1]);
    let copies = [op(Class::Mul, 1, 2), op(Class::Move, 2, 1)];
    assert_eq!(
        [false, true].map(|on| total(&[&format!("out_of_order.eliminates_moves={on}")], &copies, true) / CYCLE),
        [4, 3]
    );
}

#[test]
fn a_plan_has_the_steady_cost_and_the_penalties() {
    let machine = load(&[]).unwrap();
    let ops = [op(Class::Mul, 1, 1), op(Class::Alu, 1, 1), branch(Reg(1))];
    let plan =
        |ops: &[Op], target| machine.plan_within(64, ops, &Carry::default(), Beyond { target, ..Beyond::UNKNOWN });
    let (looping, leaving) = (plan(&ops, Some(64)), plan(&ops, Some(0)));
    assert_eq!((looping.cycles.iter().sum::<u32>(), leaving.cycles.iter().sum::<u32>()), (4, 1));
    assert_eq!((looping.taken.mispredict_penalty, looping.not_taken.mispredict_penalty), (10, 10));
    let returning = plan(&[Op { control: Control::Return, ..Op::new(Class::IndirectJump) }], None);
    assert_eq!(returning.taken.mispredict_penalty, 12);
    assert_eq!(plan(&ops[1..2], None).cycles, [1], "no block is free");
}

#[test]
fn a_bad_key_is_told_what_would_do() {
    for (assignment, expected) in [
        ("out_of_order.window=0", "must be a whole number from 1 to 4096"),
        ("out_of_order.window=absent", "`out_of_order.window` is missing"),
        ("window=128", "the nearest valid key is `out_of_order.window`"),
        ("ops.mul.ports=e", "from `out_of_order.ports` (a, b, c, d)"),
        ("out_of_order.ports=['a', 'a']", "different names"),
        ("tage.min_history=500", "at least `tage.min_history`, which is 500"),
        ("pipeline.issue_width=2", "`pipeline` describes an in-order core"),
    ] {
        let message = load(&[assignment]).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
    for (name, assignment, expected) in [
        ("rocket", "out_of_order.window=64", "describes an in-order core"),
        ("zen3", "isa=amd64", "must be one of"),
        ("rocket", "isa=x86-64", "an x86-64 core is out of order"),
        ("skylake", "predictor.history_bits=16", "must be at least 65536, to hold 16 bits of history"),
    ] {
        let message = Machine::load(name, &[assignment.into()]).unwrap_err().to_string();
        assert!(message.starts_with(&format!("--set {assignment}: ")) && message.contains(expected), "{message}");
    }
}
