//! Random structured programs, against a model that runs their syntax tree under masks.
//!
//! In such a program a branch's post-dominator is the end of its statement, so the model needs no graph. Each thread
//! hashes the active mask wherever it passes.

use crate::{ALL, Case, lanes, lanes_where};

const VARIABLES: usize = 4;

enum Statement {
    /// `a = a * 5 + b + active mask`
    Mix(usize, usize),
    /// `a = b`, for the threads that have a bit of `c` set.
    GuardedCopy(usize, usize, usize),
    /// `a` takes the first active lane's `b`.
    Broadcast(usize, usize),
    Constant(usize, u32),
    If(usize, Vec<Statement>, Vec<Statement>),
    /// From one to four rounds.
    Loop(usize, Vec<Statement>),
    Switch(usize, [Vec<Statement>; 4]),
}

fn generate(random: &mut fastrand::Rng, depth: u32) -> Vec<Statement> {
    let statement = |random: &mut fastrand::Rng| {
        let [a, b, c] = [(); 3].map(|()| random.usize(..VARIABLES));
        match random.u8(..if depth == 0 { 6 } else { 11 }) {
            0..3 => Statement::Mix(a, b),
            3 => Statement::GuardedCopy(a, b, c),
            4 => Statement::Broadcast(a, b),
            5 => Statement::Constant(a, random.u32(..64)),
            6..9 => Statement::If(a, generate(random, depth - 1), generate(random, depth - 1)),
            9 => Statement::Loop(a, generate(random, depth - 1)),
            _ => Statement::Switch(a, [(); 4].map(|()| generate(random, depth - 1))),
        }
    };
    (0..random.usize(..5)).map(|_| statement(random)).collect()
}

/// Labels and loop counters are local to their braces.
fn compile(statements: &[Statement]) -> String {
    let text = |statement: &Statement| match statement {
        Statement::Mix(a, b) => {
            format!("activemask.b32 %r9; mad.lo.u32 %r{a}, %r{a}, 5, %r{b}; add.u32 %r{a}, %r{a}, %r9;")
        }
        Statement::GuardedCopy(a, b, c) => {
            format!("and.b32 %r9, %r{c}, 2; setp.ne.u32 %p0, %r9, 0; @%p0 mov.b32 %r{a}, %r{b};")
        }
        Statement::Broadcast(a, b) => format!(
            "activemask.b32 %r9; brev.b32 %r8, %r9; clz.b32 %r8, %r8; shfl.sync.idx.b32 %r{a}, %r{b}, %r8, 31, %r9;"
        ),
        Statement::Constant(a, value) => format!("mov.b32 %r{a}, {value};"),
        Statement::If(a, then, otherwise) => format!(
            "{{ and.b32 %r9, %r{a}, 4; setp.ne.u32 %p0, %r9, 0; @!%p0 bra no; {} bra end; no: {} end: }}",
            compile(then),
            compile(otherwise)
        ),
        Statement::Loop(a, body) => format!(
            "{{ .reg .b32 %n; and.b32 %n, %r{a}, 3; top: {} add.s32 %n, %n, -1; setp.ge.s32 %p0, %n, 0; @%p0 bra top; }}",
            compile(body)
        ),
        Statement::Switch(a, cases) => format!(
            "{{ bfe.u32 %r9, %r{a}, 3, 2; table: .branchtargets c0, c1, c2, c3; brx.idx %r9, table; {} end: }}",
            String::from_iter(cases.iter().zip(0..).map(|(case, n)| format!("c{n}: {} bra end;", compile(case))))
        ),
    };
    statements.iter().map(text).collect::<Vec<_>>().join("\n")
}

fn model(statements: &[Statement], mask: u32, threads: &mut [[u32; VARIABLES]; 32]) {
    for statement in statements.iter().filter(|_| mask != 0) {
        let before = *threads;
        let having = |a: usize, holds: &dyn Fn(u32) -> bool| mask & lanes_where(|lane| holds(before[lane as usize][a]));
        let mut assign = |a: usize, value: &dyn Fn([u32; VARIABLES]) -> u32| {
            lanes(mask).for_each(|lane| threads[lane as usize][a] = value(before[lane as usize]));
        };
        match *statement {
            Statement::Mix(a, b) => assign(a, &|own| own[a].wrapping_mul(5).wrapping_add(own[b]).wrapping_add(mask)),
            Statement::GuardedCopy(a, b, c) => assign(a, &|own| if own[c] & 2 != 0 { own[b] } else { own[a] }),
            Statement::Broadcast(a, b) => assign(a, &|_| before[mask.trailing_zeros() as usize][b]),
            Statement::Constant(a, value) => assign(a, &|_| value),
            Statement::If(a, ref then, ref otherwise) => {
                model(then, having(a, &|value| value & 4 != 0), threads);
                model(otherwise, having(a, &|value| value & 4 == 0), threads);
            }
            Statement::Loop(a, ref body) => {
                (0..4).for_each(|round| model(body, having(a, &|value| value & 3 >= round), threads));
            }
            Statement::Switch(a, ref cases) => {
                (0..4).for_each(|n| model(&cases[n as usize], having(a, &|value| value >> 3 & 3 == n), threads));
            }
        }
    }
}

#[test]
fn threads_part_and_meet_as_the_program_is_nested() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (program, count) = (generate(&mut random, 3), if seed % 4 == 0 { random.u32(1..32) } else { 32 });
        let mut threads = [(); 32].map(|()| [(); VARIABLES].map(|()| random.u32(..)));
        let body = format!(
            "mad.wide.u32 %d0, %t, 16, %data; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0]; {}
            st.global.v4.b32 [%d0], {{%r0, %r1, %r2, %r3}};",
            compile(&program)
        );
        let result = Case::new(count, body).data(threads.concat()).run();
        model(&program, ALL >> (32 - count), &mut threads);
        assert_eq!(result, threads.concat(), "seed {seed}");
    }
}

#[test]
fn a_way_out_of_a_branch_moves_its_join_to_the_post_dominator() {
    // Lanes from 8 skip `inner`, so it post-dominates nothing, and the lanes below 8 pass it in two groups.
    let body = "setp.lt.u32 %p0, %t, 4; @%p0 bra inner; setp.ge.u32 %p0, %t, 8; @%p0 bra outer;
        inner: activemask.b32 %r0; st.global.u32 [%own], %r0;
        outer: activemask.b32 %r0; st.global.u32 [%own+128], %r0;";
    Case::new(32, body).data([0; 64]).gives(|word| match word {
        0..4 => 0x0f,
        4..8 => 0xf0,
        8..32 => 0,
        _ => ALL,
    });
}

#[test]
fn a_path_that_traps_does_not_keep_the_others_apart() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra join; setp.eq.u32 %p0, %t, 99; @%p0 trap;
        join: activemask.b32 %r0; st.global.u32 [%own], %r0;";
    Case::new(32, body).gives(|_| ALL);
}

#[test]
fn a_loop_with_two_entries_ends_for_every_thread() {
    let body = "mov.u32 %r0, 0; and.b32 %r1, %t, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra second;
        first: add.u32 %r0, %r0, 1;
        second: add.u32 %r0, %r0, 2; setp.lt.u32 %p0, %r0, %t; @%p0 bra first;
        activemask.b32 %r1; add.u32 %r0, %r0, %r1; st.global.u32 [%own], %r0;";
    Case::new(32, body).gives(|t| (3 - t % 2..).step_by(3).find(|&sum| sum >= t).unwrap() - 1);
}

#[test]
fn instructions_are_counted_once_for_each_group_of_lanes() {
    // Four before the body and two at the branch; two and one on its sides; one after the join.
    let body = "setp.lt.u32 %p0, %t, 8; @%p0 bra low; mov.u32 %r0, 1; bra join; low: mov.u32 %r0, 2; join: ret;";
    let statistics = Case::new(64, body).launch(Default::default(), 1).2.unwrap();
    assert_eq!(statistics.warp_instructions, (6 + 2 + 1 + 1) + (6 + 2 + 1));
}
