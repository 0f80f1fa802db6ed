//! One mechanism at a time, on a machine that has only that mechanism. Every expected figure is worked out by hand.

use whyslow_isa::{Class, Control, MemoryRef, Op, Reg};
use whyslow_machine::{Beyond, Carry, Machine, Plan};

const BARE: &str = "isa = 'rv64'\nclock = '1GHz'\npredictor.mispredict_penalty = 3";
const ITERATIVE: &str = "units.m.count=1 ops.default.pipelined=false ops.mul.unit=m ops.div.unit=m";

/// A machine on which everything takes a cycle, but for the space-separated overrides.
fn machine(overrides: &str) -> Machine {
    Machine::parse("bare", BARE, &overrides.split_whitespace().map(String::from).collect::<Vec<_>>()).unwrap()
}

/// Register 0 stands for none.
fn op(class: Class, dest: u8, sources: &[u8]) -> Op {
    let reg = |number: u8| (number != 0).then_some(Reg(number));
    let sources = std::array::from_fn(|at| sources.get(at).copied().and_then(reg));
    let control = match class {
        Class::Branch => Control::Branch,
        Class::Jump => Control::Jump,
        Class::IndirectJump => Control::Return,
        _ => Control::None,
    };
    Op { dest: reg(dest), sources, control, ..Op::new(class) }
}

fn alu(dest: u8, source: u8) -> Op {
    op(Class::Alu, dest, &[source])
}

fn load(dest: u8, base: u8, offset: i32) -> Op {
    Op { memory: Some(MemoryRef { bytes: 8, reads: true, writes: false, offset }), ..op(Class::Load, dest, &[base]) }
}

fn store(base: u8, offset: i32) -> Op {
    Op { memory: Some(MemoryRef { bytes: 8, reads: false, writes: true, offset }), ..op(Class::Store, 0, &[base]) }
}

fn branch() -> Op {
    op(Class::Branch, 0, &[])
}

fn short(op: Op) -> Op {
    Op { len: 2, ..op }
}

fn plan(machine: &Machine, ops: &[Op]) -> Plan {
    plan_at(machine, 0, ops, &Carry::default())
}

fn plan_at(machine: &Machine, address: u64, ops: &[Op], entry: &Carry) -> Plan {
    machine.plan_within(address, ops, entry, Beyond::UNKNOWN)
}

/// The third pass through a loop at `address`.
fn looping(machine: &Machine, address: u64, ops: &[Op]) -> Plan {
    let starts =
        || ops.iter().scan(address, |next, op| Some((std::mem::replace(next, *next + u64::from(op.len)), *op)));
    let op_at = |wanted| starts().find(|&(start, _)| start == wanted).map(|(_, op)| op);
    let pass = |entry| machine.plan_within(address, ops, &entry, Beyond { target: Some(address), op_at: &op_at });
    pass(pass(pass(Carry::default()).taken.carry).taken.carry)
}

fn cycles(machine: &Machine, ops: &[Op]) -> Vec<u32> {
    plan(machine, ops).cycles
}

/// The cycles from `op` to a user of register 1 right behind it.
fn latency(machine: &Machine, op: Op, a: i64, b: i64) -> u32 {
    let plan = plan(machine, &[op, alu(2, 1)]);
    let extra = plan.variable.iter().map(|v| v.extra.get(a as u64, b as u64).saturating_sub(v.slack));
    plan.cycles.iter().copied().chain(extra).sum::<u32>() - 1
}

#[test]
fn a_user_waits_for_its_operand_and_other_work_hides_the_wait() {
    let machine = machine("ops.load.latency=3");
    assert_eq!(cycles(&machine, &[load(1, 9, 0), alu(2, 1)]), [1, 3]);
    assert_eq!(cycles(&machine, &[load(1, 9, 0), alu(3, 3), alu(2, 1)]), [1, 1, 2]);
    assert_eq!(cycles(&machine, &[load(1, 9, 0), alu(1, 3)]), [1, 3], "results are written in order");
}

#[test]
fn without_forwarding_a_result_goes_through_the_register_file() {
    let chain = [alu(1, 1), alu(2, 1)];
    assert_eq!(cycles(&machine("pipeline.writeback=3"), &chain), [1, 1]);
    assert_eq!(cycles(&machine("pipeline.writeback=3 pipeline.forwarding=false"), &chain), [1, 3]);
}

#[test]
fn two_independent_operations_share_a_cycle() {
    let machine = machine("pipeline.issue_width=2");
    assert_eq!(cycles(&machine, &[alu(1, 1), alu(2, 2), alu(3, 3), alu(4, 3), alu(5, 5)]), [1, 0, 1, 1, 0]);
    let first = plan(&machine, &[branch()]);
    assert_eq!(plan_at(&machine, 4, &[alu(1, 1)], &first.not_taken.carry).cycles, [0]);
    assert_eq!(plan_at(&machine, 64, &[alu(1, 1)], &first.taken.carry).cycles, [1]);
}

#[test]
fn a_late_alu_hides_a_load_but_delays_its_own_result() {
    let machine = machine("ops.load.latency=3 ops.alu.late_operands=2");
    // The addition issues in cycle 2, gets its operand in cycle 4 and has a result for cycle 5.
    assert_eq!(cycles(&machine, &[load(1, 9, 0), alu(2, 1), load(3, 2, 0)]), [1, 1, 3]);
}

#[test]
fn units_limit_throughput() {
    let muls = [1, 2, 3, 4].map(|dest| op(Class::Mul, dest, &[]));
    let unit = "units.m.count=1 ops.mul.unit=m ops.mul.latency=5";
    assert_eq!(cycles(&machine(unit), &muls), [1, 1, 1, 1]);
    assert_eq!(cycles(&machine(&format!("{unit} ops.mul.interval=2")), &muls), [1, 2, 2, 2]);
    assert_eq!(cycles(&machine(&format!("{unit} ops.mul.pipelined=false")), &muls), [1, 5, 5, 5]);
    assert_eq!(cycles(&machine(&format!("{unit} ops.mul.pipelined=false units.m.count=2")), &muls), [1, 1, 4, 1]);
}

#[test]
fn a_blocking_operation_is_charged_its_whole_latency() {
    let machine = machine("ops.load.latency=4 ops.load.blocking=true");
    assert_eq!(cycles(&machine, &[load(1, 9, 0), alu(2, 2), alu(3, 1)]), [4, 1, 1]);
}

#[test]
fn a_busy_unit_can_replay_instead_of_stalling() {
    let machine = machine("units.f.when_busy=replay ops.mul.unit=f ops.mul.interval=8 pipeline.replay_penalty=5");
    // The unit is free in cycle 9. The second tries in cycles 2, 7 and 12.
    assert_eq!(cycles(&machine, &[op(Class::Mul, 1, &[]), op(Class::Mul, 2, &[])]), [1, 11]);
}

#[test]
fn two_results_cannot_take_the_write_port_in_one_cycle() {
    let machine = machine(
        "ops.float_add64.write_slot=4 ops.float_move.write_slot=2 ops.float_div64.needs_idle_port=true \
         pipeline.replay_penalty=5",
    );
    let (add, copy) = (op(Class::FloatAdd64, 33, &[]), op(Class::FloatMove, 34, &[]));
    assert_eq!(cycles(&machine, &[add, copy]), [1, 1]);
    assert_eq!(cycles(&machine, &[add, alu(1, 1), copy]), [1, 1, 6]);
    assert_eq!(cycles(&machine, &[add, op(Class::FloatDiv64, 35, &[])]), [1, 6]);
}

#[test]
fn a_borrowed_write_port_waits_for_a_gap_in_the_writes() {
    let machine = machine("ops.mul.latency=4 ops.mul.borrows_write_port=true pipeline.writeback=3");
    let (mul, other, user) = (op(Class::Mul, 1, &[]), alu(2, 2), alu(3, 1));
    // The product is there in cycle 5, but the four additions write in cycles 5 to 8.
    assert_eq!(cycles(&machine, &[mul, other, other, other, other, user]), [1, 1, 1, 1, 1, 4]);
    assert_eq!(cycles(&machine, &[mul, store(9, 0), other, other, other, user]), [1; 6]);
}

#[test]
fn a_load_replays_while_its_bytes_are_in_the_store_buffer() {
    let machine = machine("pipeline.store_to_load=2 pipeline.replay_penalty=5");
    let (other, reload) = (alu(2, 2), load(1, 9, 0));
    assert_eq!(cycles(&machine, &[store(9, 0), reload]), [1, 6]);
    assert_eq!(cycles(&machine, &[store(9, 0), other, reload]), [1, 1, 6]);
    assert_eq!(cycles(&machine, &[store(9, 0), other, other, reload]), [1; 4]);
    assert_eq!(cycles(&machine, &[store(9, 0), other, load(3, 8, 0), reload]), [1, 1, 1, 6], "a load holds it back");
    assert_eq!(cycles(&machine, &[store(9, 8), reload]), [1, 1]);
    assert_eq!(cycles(&machine, &[store(9, 0), alu(9, 9), reload]), [1; 3], "the base has moved");
}

#[test]
fn stores_wait_for_room_in_the_queue_to_the_bus() {
    let single = machine("pipeline.store_interval=3");
    assert_eq!(cycles(&single, &[store(9, 0), store(9, 8), alu(1, 1), store(9, 16)]), [1, 4, 1, 3]);
    let double = machine("pipeline.store_interval=2 pipeline.store_queue=2");
    assert_eq!(cycles(&double, &[store(9, 0); 5]), [1, 1, 2, 2, 2]);
    assert_eq!(cycles(&double, &[[store(9, 0), alu(1, 1)]; 3].concat()), [1; 6]);
    let backlog = plan(&double, &[store(9, 0), store(9, 8)]).not_taken.carry;
    assert_eq!(plan_at(&double, 8, &[store(9, 16)], &backlog).cycles, [2]);
}

#[test]
fn the_result_of_a_blocking_operation_can_come_after_the_pipeline_moves_on() {
    let machine = machine("ops.div.latency=10 ops.div.blocking=true ops.div.late_result=1");
    let divide = op(Class::Div, 1, &[2, 3]);
    assert_eq!(cycles(&machine, &[divide, alu(2, 1)]), [10, 2]);
    assert_eq!(cycles(&machine, &[divide, alu(2, 2), alu(2, 1)]), [10, 1, 1]);
}

#[test]
fn each_wrong_direction_has_its_penalty() {
    let plan = plan(&machine("predictor.wrongly_taken_penalty=5"), &[branch()]);
    assert_eq!([plan.taken.mispredict_penalty, plan.not_taken.mispredict_penalty], [3, 5]);
}

#[test]
fn a_redirect_is_late_if_it_finds_the_wrong_path_waiting() {
    let machine = machine("ops.load.latency=3 predictor.wrong_path_words=2 predictor.stalled_redirect_penalty=1");
    let penalty = |behind: [Op; 3]| {
        let op_at = |address: u64| behind.get((address as usize / 4).checked_sub(1)?).copied();
        let beyond = Beyond { target: Some(64), op_at: &op_at };
        machine.plan_within(0, &[branch()], &Carry::default(), beyond).taken.mispredict_penalty
    };
    assert_eq!(penalty([load(1, 9, 0), alu(2, 1), alu(3, 3)]), 4);
    assert_eq!(penalty([load(1, 9, 0), alu(3, 3), alu(2, 1)]), 3, "the wait has not begun");
}

#[test]
fn a_jump_to_an_instruction_across_two_fetch_groups_costs_a_cycle() {
    let machine = machine("fetch.bytes=4");
    let after_jump = plan(&machine, &[op(Class::Jump, 0, &[])]).taken.carry;
    assert_eq!(plan_at(&machine, 64, &[alu(1, 1), alu(2, 2)], &after_jump).cycles, [1, 1]);
    assert_eq!(plan_at(&machine, 66, &[alu(1, 1), alu(2, 2)], &after_jump).cycles, [2, 1]);
    assert_eq!(plan_at(&machine, 66, &[short(alu(1, 1)), alu(2, 2)], &after_jump).cycles, [1, 1]);
    let beyond = Beyond { target: None, op_at: &|_| Some(alu(1, 1)) };
    let falling = machine.plan_within(0, &[short(branch())], &Carry::default(), beyond).not_taken.carry;
    assert_eq!(plan_at(&machine, 2, &[alu(1, 1)], &falling).cycles, [1], "its first half came with the branch");
}

#[test]
fn a_compressed_branch_lets_decode_start_on_its_target() {
    let machine = machine("fetch.bytes=4 fetch.runs_ahead=true");
    let (long, half) = (alu(1, 1), short(alu(2, 2)));
    assert_eq!(looping(&machine, 2, &[long, long, branch()]).cycles, [2, 1, 1]);
    assert_eq!(looping(&machine, 2, &[long, half, branch()]).cycles, [2, 1, 1]);
    assert_eq!(looping(&machine, 2, &[long, long, short(branch())]).cycles, [1, 1, 1]);
    assert_eq!(looping(&machine, 2, &[long, half, short(branch())]).cycles, [1, 1, 1]);
    assert_eq!(looping(&machine, 2, &[long, short(branch())]).taken.mispredict_penalty, 3 + 1, "unless mispredicted");
    assert_eq!(looping(&machine, 0, &[half, short(branch())]).taken.carry, Carry::default(), "of no use if aligned");
}

#[test]
fn a_fetch_queue_hides_a_missing_target() {
    let machine = machine("fetch.bytes=4 fetch.runs_ahead=true ops.load.latency=2 predictor.target_miss_penalty=1");
    assert_eq!(plan(&machine, &[load(1, 9, 0), alu(2, 2), branch()]).taken.target_miss_penalty, 1);
    assert_eq!(plan(&machine, &[load(1, 9, 0), alu(2, 1), branch()]).taken.target_miss_penalty, 0);
}

#[test]
fn a_store_is_carried_only_to_a_load_that_meets_it() {
    let machine = machine("pipeline.store_to_load=2 pipeline.replay_penalty=5");
    assert_eq!(looping(&machine, 0, &[load(1, 9, 0), store(9, 0), branch()]).cycles, [6, 1, 1]);
    assert_eq!(looping(&machine, 0, &[load(1, 9, 8), store(9, 0), branch()]).taken.carry, Carry::default());
}

#[test]
fn a_product_used_in_the_next_iteration_has_until_then() {
    let machine = machine(&format!("{ITERATIVE} ops.mul.latency=10 multiplier.bits_per_cycle=8"));
    let other = alu(2, 2);
    // The user is six cycles behind, and the shortest multiplication takes four.
    let plan = looping(&machine, 0, &[other, other, other, other, alu(1, 1), op(Class::Mul, 1, &[1]), branch()]);
    assert_eq!((plan.variable[0].op, plan.variable[0].slack), (5, 2));
}

#[test]
fn each_way_out_has_its_penalties() {
    let machine = machine("predictor.indirect_penalty=5 predictor.target_miss_penalty=2 predictor.taken_penalty=1");
    let exits = plan(&machine, &[branch()]);
    assert_eq!((exits.taken.cycles, exits.taken.mispredict_penalty, exits.taken.target_miss_penalty), (1, 3, 2));
    assert_eq!((exits.not_taken.cycles, exits.not_taken.mispredict_penalty), (0, 3));
    assert_eq!(plan(&machine, &[op(Class::IndirectJump, 0, &[1])]).taken.mispredict_penalty, 5);
}

#[test]
fn hazards_cross_direct_edges_and_are_charged_on_indirect_ones() {
    let machine = machine("ops.mul.latency=10");
    let mul = op(Class::Mul, 1, &[]);
    let carry = plan(&machine, &[mul, branch()]).taken.carry;
    assert_eq!(plan_at(&machine, 64, &[alu(2, 1)], &carry).cycles, [9]);
    assert_eq!(plan_at(&machine, 64, &[alu(2, 2)], &carry).cycles, [1]);
    let returning = plan(&machine, &[mul, op(Class::IndirectJump, 0, &[])]).taken;
    assert_eq!((returning.cycles, returning.carry), (9 - 3, Carry::default()));
    assert_eq!(plan(&machine, &[alu(1, 1), branch()]).taken.carry, Carry::default());
}

#[test]
fn a_multiplier_stops_at_the_end_of_its_first_operand() {
    let machine = machine(&format!("{ITERATIVE} ops.mul.latency=10 multiplier.bits_per_cycle=8"));
    let mul = op(Class::Mul, 1, &[5, 6]);
    let by = |op, a| latency(&machine, op, a, -1);
    assert_eq!([0, 255, 256, 1 << 40, 1 << 48, -1].map(|a| by(mul, a)), [4, 4, 5, 9, 10, 10]);
    assert_eq!([1, 256, -1].map(|a| by(Op { word: true, ..mul }, a)), [4, 5, 6]);

    let hidden = |others: usize| plan(&machine, &[&[mul], &[alu(2, 2); 9][..others], &[alu(3, 1)]].concat()).variable;
    assert_eq!(hidden(5)[0].slack, 2);
    assert!(hidden(9).is_empty());
}

#[test]
fn a_divider_skips_what_its_operands_allow() {
    let (unsigned, signed) = (op(Class::Div, 1, &[5, 6]), Op { signed: true, ..op(Class::Div, 1, &[5, 6]) });
    let divider = |keys: &str| machine(&format!("{ITERATIVE} ops.div.latency=67 divider.early_exit={keys}"));
    let times = |machine: Machine, op| {
        [(1000, 3), (3, 3), (3, 1000), (-1000, 3), (5, 0)].map(|(a, b)| latency(&machine, op, a, b))
    };
    assert_eq!(times(divider("never"), signed), [67; 5]);
    assert_eq!(times(divider("zero-divisor"), signed), [67, 67, 67, 67, 2]);
    // 1000 is eight bits longer than 3. Equal lengths save 62 steps.
    assert_eq!(times(divider("leading-zeros"), signed), [13, 5, 5, 13, 67]);
    assert_eq!(times(divider("leading-zeros"), unsigned), [13, 5, 5, 67, 67]);
    assert_eq!(times(divider("leading-zeros-wrapping divider.sign_cycles=true"), signed), [13, 5, 61, 15, 67]);
}

#[test]
fn dividing_a_floating_point_zero_is_quick() {
    let machine = machine("ops.float_div64.latency=50 ops.float_div64.zero_latency=4");
    let divide = op(Class::FloatDiv64, 1, &[33, 34]);
    assert_eq!([0, 1, 1 << 62].map(|dividend| latency(&machine, divide, dividend, 0)), [4, 50, 50]);
}

/// A carry loses nothing: cutting straight-line code anywhere leaves every operation's cost as it was.
#[test]
fn cutting_a_block_changes_no_cost() {
    let classes = [Class::Alu, Class::Load, Class::Mul, Class::FloatAdd64, Class::FloatMove, Class::FloatDiv32];
    let mut random = fastrand::Rng::with_seed(7);
    let is_interlocked = |machine: Machine| machine.in_order().is_some() && machine.vliw.is_none();
    for name in Machine::shipped_names().filter(|name| is_interlocked(Machine::load(name, &[]).unwrap())) {
        // Both of these are settled at the end of their block.
        let exact = ["ops.mul.borrows_write_port=false", "ops.float_div32.zero_latency=absent"];
        let machine = Machine::load(name, &exact.map(String::from)).unwrap();
        for _ in 0..2000 {
            let mut any = || Op {
                len: 2 * random.u8(1..=2),
                ..op(classes[random.usize(..classes.len())], random.u8(..8), &[random.u8(..8)])
            };
            let ops: Vec<Op> = (0..12).map(|_| any()).collect();
            let (head, tail) = ops.split_at(random.usize(1..ops.len()));
            let starts = ops.iter().scan(0, |next, op| Some((std::mem::replace(next, *next + u64::from(op.len)), *op)));
            let op_at = |wanted| starts.clone().find(|&(start, _)| start == wanted).map(|(_, op)| op);
            let first = machine.plan_within(0, head, &Carry::default(), Beyond { target: None, op_at: &op_at });
            let second = plan_at(&machine, head.iter().map(|op| u64::from(op.len)).sum(), tail, &first.not_taken.carry);
            assert_eq!([first.cycles, second.cycles].concat(), cycles(&machine, &ops), "{name}: {head:?} | {tail:?}");
        }
    }
}
