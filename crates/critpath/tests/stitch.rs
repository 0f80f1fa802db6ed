//! Stitching, on small programs whose true costs the graph gives.

use whyslow_critpath::{Access, Categories, Category, Execution, Graph, Instruction, Kind, Options, Stitch, Stitcher};
use whyslow_isa::{Class, Control, MemoryRef, Op, Reg};
use whyslow_machine::Machine;
use whyslow_machine::runtime::Served;
use whyslow_profile::Stitching;

const STITCH: Stitch = Stitch { length: 1000, period: 16 };
const FAR: Served = Served { level: Served::MEMORY, ..Served::HIT };
/// Block `n` lies at `n` times this, so every block must end in a jump.
const SPACING: u64 = 0x100;

fn op(class: Class, dest: u8, source: u8) -> Op {
    let (reads, writes) = (class == Class::Load, class == Class::Store);
    let memory = (reads || writes).then_some(MemoryRef { bytes: 8, reads, writes, offset: 0 });
    let (dest, source) = (Some(Reg(dest)), Some(Reg(source)));
    match writes {
        true => Op { sources: [dest, source, None], memory, ..Op::new(class) },
        false => Op { dest, sources: [source, None, None], memory, ..Op::new(class) },
    }
}

fn add() -> Op {
    op(Class::Alu, 9, 8)
}

fn jump(control: Control) -> Op {
    Op { control, ..Op::new(Class::Jump) }
}

/// One execution of the block at `pc`. All of its accesses go to one address, and the first is served like this.
#[derive(Clone, Copy, Default)]
struct Visit {
    pc: u64,
    address: u64,
    served: Served,
    mispredicted: bool,
}

fn at(pc: u64) -> Visit {
    Visit { pc, ..Visit::default() }
}

/// `program` has each block's address and instructions.
fn stitched(program: &[(u64, Vec<Op>)], visits: impl IntoIterator<Item = Visit>, stitch: Stitch) -> Stitching {
    let (machine, options) = (Machine::load("boom", &[]).unwrap(), Options { retain: 0, ..Options::default() });
    let (mut graph, mut stitcher) = (Graph::new(&machine, options), Stitcher::new(&machine, options, stitch));
    let prepare = |(pc, ops): &(u64, Vec<Op>)| {
        let instructions: Vec<_> = ops.chunks(1).map(|ops| Instruction { site: 0, ops }).collect();
        (graph.prepare(&instructions, Categories::NONE), stitcher.learn(*pc, &instructions))
    };
    let blocks: Vec<_> = program.iter().map(prepare).collect();
    let mut visits = visits.into_iter().peekable();
    while let (Some(Visit { pc, address, mut served, mispredicted }), Some(next)) = (visits.next(), visits.peek()) {
        let index = program.iter().position(|block| block.0 == pc).unwrap();
        let ops = &program[index].1;
        let access = |(op, instruction): (&Op, u16)| {
            let kind = if op.memory?.reads { Kind::Load } else { Kind::Store };
            Some(Access { instruction, kind, address, served: std::mem::take(&mut served) })
        };
        let accesses: Vec<_> = ops.iter().zip(0..).filter_map(access).collect();
        let taken = next.pc != pc + 4 * ops.len() as u64;
        let execution = Execution { accesses: &accesses, taken, mispredicted, ..Execution::default() };
        graph.execute(&blocks[index].0, &execution);
        stitcher.observe(&blocks[index].1, &execution, next.pc, 1);
    }
    let instructions = graph.end_window().instructions;
    stitcher.score(&graph, instructions)
}

#[track_caller]
fn assert_faithful(score: &Stitching, category: Category, tolerance: f64) {
    assert!(score.accepted >= 20, "{} fragments", score.accepted);
    assert_eq!((score.inconsistent, score.stranded, score.astray), (0, 0, 0));
    let error = score.error(category).expect("it is a large cost");
    let cycles = score.stitched.cycles.value / score.exact.cycles.value - 1.0;
    assert!(error.abs() < tolerance && cycles.abs() < tolerance, "cost {error:+.3}, cycles {cycles:+.3}");
}

#[test]
fn signatures_steer_the_walk_and_pick_the_samples() {
    // The branch is mispredicted when it falls through, and the load behind it sometimes misses.
    let rare = vec![op(Class::Load, 1, 1), add(), jump(Control::Jump)];
    let program = [(0, vec![add(), add(), jump(Control::Branch)]), (12, rare)];
    let mut random = fastrand::Rng::with_seed(1);
    let visits = (0..20_000).flat_map(|turn| match random.u8(..16) {
        0 => vec![Visit { mispredicted: true, ..at(0) }, Visit { address: 64 * turn, served: FAR, ..at(12) }],
        1..4 => vec![Visit { mispredicted: true, ..at(0) }, at(12)],
        _ => vec![at(0)],
    });
    let score = stitched(&program, visits, STITCH);
    assert_faithful(&score, Category::Dmiss, 0.05);
    assert_faithful(&score, Category::Bmisp, 0.1);
    assert_eq!(score.unsampled, 0);
}

#[test]
fn dependences_through_memory_survive_without_addresses() {
    let counter = vec![op(Class::Load, 1, 2), op(Class::Mul, 1, 1), op(Class::Store, 2, 1), jump(Control::Jump)];
    assert_faithful(&stitched(&[(0, counter)], [at(0); 8000], STITCH), Category::Lgalu, 0.02);

    // The chain runs through a hit on the line that the load before it misses.
    let list = vec![op(Class::Load, 3, 1), op(Class::Load, 1, 1), jump(Control::Jump)];
    let visits = (0..8000).map(|turn| Visit { address: 64 * turn, served: FAR, ..at(0) });
    assert_faithful(&stitched(&[(0, list)], visits, STITCH), Category::Dmiss, 0.02);
}

/// Two callers of a function that is too long for a detailed sample to tell them apart.
fn calls(call: Control, back: Control) -> Stitching {
    let program = [
        (0, vec![jump(call)]),
        (4, vec![op(Class::Load, 2, 3), jump(call)]),
        (12, vec![add(), jump(Control::Jump)]),
        (SPACING, [vec![op(Class::Mul, 1, 1); 12], vec![jump(back)]].concat()),
    ];
    stitched(&program, [0, SPACING, 4, SPACING, 12].map(at).into_iter().cycle().take(10_000), STITCH)
}

#[test]
fn the_call_stack_and_sampled_targets_find_the_way() {
    assert_faithful(&calls(Control::Call, Control::Return), Category::Lgalu, 0.02);
    assert_faithful(&calls(Control::IndirectCall, Control::Return), Category::Lgalu, 0.02);
}

/// An interpreter whose two handlers start with `padding` alike, and then have these instructions.
fn interpreter(padding: usize, ends: [Op; 2]) -> Stitching {
    let handler = |end| [vec![add(); padding], vec![end, jump(Control::Jump)]].concat();
    let program =
        [(0, vec![jump(Control::IndirectJump)]), (SPACING, handler(ends[0])), (2 * SPACING, handler(ends[1]))];
    let mut random = fastrand::Rng::with_seed(2);
    stitched(&program, (0..4000).flat_map(|_| [at(0), at(SPACING * random.u64(1..=2))]), Stitch { period: 2, ..STITCH })
}

#[test]
fn the_check_rejects_wrong_walks_that_show_in_the_bits() {
    let different = [op(Class::Load, 1, 2), op(Class::Mul, 1, 1)];
    let told_apart = interpreter(6, different);
    assert!(told_apart.accepted >= 20 && told_apart.inconsistent == 0, "{told_apart:?}");

    let caught = interpreter(12, different);
    assert!(caught.inconsistent >= 20 && caught.accepted == 0, "{caught:?}");
    assert_eq!(caught.mean_error(), None);

    let unnoticed = interpreter(12, [add(), op(Class::Mul, 1, 1)]);
    assert!(unnoticed.astray >= 20 && unnoticed.inconsistent == 0, "{unnoticed:?}");
}

#[test]
fn an_instruction_without_a_sample_hits_but_an_indirect_jump_strands_the_walk() {
    let never = Stitch { period: u32::MAX, ..STITCH };
    let visits = || (0..5000).map(|turn| Visit { address: 64 * turn, served: FAR, ..at(0) });
    let score = stitched(&[(0, vec![op(Class::Load, 1, 1), jump(Control::Jump)])], visits(), never);
    assert_eq!((score.accepted, score.instructions, score.unsampled), (9, 9000, 9000));
    assert_eq!(score.error(Category::Dmiss), Some(-1.0));
    assert!(score.shares(Category::Dl1).unwrap().1 > 0.5);

    let score = stitched(&[(0, vec![op(Class::Load, 1, 1), jump(Control::IndirectJump)])], visits(), never);
    assert_eq!((score.accepted, score.stranded), (0, 9));
}

#[test]
fn a_long_run_keeps_a_bounded_and_fair_share_of_its_samples() {
    let body = |class| [vec![op(class, 1, 1); 49], vec![jump(Control::IndirectJump)]].concat();
    let program = [(0, body(Class::Alu)), (SPACING, body(Class::Mul))];
    let visits = (0..60_001).map(|turn| at(if turn < 40_000 { 0 } else { SPACING }));
    let score = stitched(&program, visits, Stitch { period: 8, ..STITCH });
    assert_eq!((score.detailed_samples, score.accepted), (1 << 18, (1 << 21) / 1000));
    assert!(score.mean_error().unwrap() < 0.05, "{:?}", score.mean_error());
}
