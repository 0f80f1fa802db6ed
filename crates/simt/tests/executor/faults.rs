//! What stops a launch, and how that is reported.

use whyslow_simt::{Engine, Error, FaultKind};

use crate::Case;

#[track_caller]
fn assert_stops(case: &Case, kind: FaultKind, thread: u32, phrase: &str) {
    let fault = case.fault();
    assert_eq!((fault.kind, fault.thread), (kind, [thread, 0, 0]), "{fault}");
    assert!(fault.to_string().contains(phrase), "{fault}");
}

#[test]
fn an_overrun_by_one_names_its_kernel_thread_and_lines() {
    let body = ".loc 1 30 1\n.loc 1 12 1, function_name f, inlined_at 1 30 1\nst.global.u32 [%own+4], 1;";
    let text = Case::new(64, body).blocks(3).fault().to_string();
    let (first, rest) = text.split_once('\n').unwrap();
    assert!(first.starts_with("out-of-bounds write of 4 bytes of global memory"), "{text}");
    assert!(first.ends_with("(offset 768 of an allocation of 768 bytes)"), "{text}");
    let place = "  in kernel test, block (2,0,0), thread (63,0,0)\n  at case.cu:12\n  from case.cu:30\n  at `st.global";
    assert!(rest.starts_with(place), "{text}");
}

#[test]
fn every_space_has_its_bounds_and_alignment_checked() {
    let variables = ".shared .align 16 .u32 tile[20]; .local .align 16 .u32 stack[10];
        mad.lo.u32 %r1, %t, 4, tile; mad.lo.u32 %r2, %t, 4, stack; mul.wide.u32 %d1, %t, 4;";
    let cases = [
        ("ld.global.u32 %r0, [%own+-4];", FaultKind::OutOfBounds, 0, "offset -4 of"),
        ("ld.global.u32 %r0, [%d1];", FaultKind::OutOfBounds, 0, "null, freed or host pointer"),
        ("add.u64 %d1, %d1, %own; ld.u32 %r0, [%d1];", FaultKind::OutOfBounds, 16, "offset 128 of"),
        (
            "again: ld.global.u32 %r0, [%own]; add.u64 %own, %own, 4; bra again;",
            FaultKind::OutOfBounds,
            31,
            "offset 128",
        ),
        ("again: st.global.u32 [%own], 0; add.u64 %own, %own, -4; bra again;", FaultKind::OutOfBounds, 0, "offset -4"),
        (
            "again: ld.global.u32 %r0, [%data]; add.u64 %data, %data, 1; bra again;",
            FaultKind::Misaligned,
            0,
            "multiple",
        ),
        ("red.global.add.u32 [%own+64], 1;", FaultKind::OutOfBounds, 16, "global"),
        ("add.u64 %d1, %d1, %own; red.global.add.u64 [%d1], 1;", FaultKind::OutOfBounds, 16, "global"),
        ("red.global.add.u64 [%own], 1;", FaultKind::Misaligned, 1, "multiple of the size"),
        ("ld.shared.u32 %r0, [%r1];", FaultKind::OutOfBounds, 20, "the block has 80 bytes"),
        ("st.shared.u32 [%r1+-4], 0;", FaultKind::OutOfBounds, 0, "shared"),
        ("st.local.u32 [%r2], 0;", FaultKind::OutOfBounds, 10, "the thread has 40 bytes"),
        ("ld.global.u32 %r0, [%own+2];", FaultKind::Misaligned, 0, "multiple of the size"),
        ("ld.global.v2.u32 {%r0, %r3}, [%own];", FaultKind::Misaligned, 1, "of 8 bytes"),
    ];
    for (access, kind, thread, phrase) in cases {
        assert_stops(&Case::new(32, format!("{variables} {access}")), kind, thread, phrase);
    }
}

#[test]
fn deadlocks_name_a_waiting_thread_and_its_line() {
    let cases = [
        ("shr.u32 %r0, %t, 5; bar.sync %r0;", 0, "1 of 2 warps have arrived, and the others wait at other barriers"),
        ("bar.sync 1, 96;", 0, "2 of 3 warps have arrived, and the block has no more"),
        ("setp.lt.u32 %p0, %t, 40; @%p0 bra a; bar.sync 1; ret; a: bar.sync 2;", 40, "wait at different barriers"),
        ("setp.lt.u32 %p0, %t, 8; @%p0 bra a; bar.sync 0; ret; a: bar.warp.sync -1;", 0, "lanes 0xffffff00"),
        (
            "a: ld.volatile.global.u32 %r0, [%own]; setp.eq.u32 %p0, %r0, 0; @%p0 bra a;",
            0,
            "no other thread will write",
        ),
    ];
    for (body, thread, phrase) in cases {
        let case = Case { budget: Some(1 << 30), ..Case::new(64, format!(".loc 1 7 1\n{body}")) };
        assert_stops(&case, FaultKind::Deadlock, thread, phrase);
        assert_eq!(case.fault().source, [("case.cu".into(), 7)]);
    }
}

#[test]
fn an_unsupported_instruction_matters_only_when_reached() {
    let instructions = [
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%d0, %d1}, {%d2}, {%d3}, {%d4, %d5};",
        "tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r4}];",
        "add.unheard.f32 %r0, %r0, %r0;",
        "cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3;",
    ];
    for instruction in instructions {
        let case = |threads| Case::new(threads, format!("setp.eq.u32 %p0, %t, 5; @%p0 {instruction}"));
        case(5).run();
        assert_stops(&case(6), FaultKind::Unsupported, 5, instruction.split(' ').next().unwrap());
        assert_stops(&case(6), FaultKind::Unsupported, 5, "--on device");
    }
}

#[test]
fn runaway_threads_are_stopped() {
    let endless = Case::new(1, "call again;").declaring(".func again() { call again; ret; }");
    assert_stops(&endless, FaultKind::StackOverflow, 0, "4096 open calls");
    assert_stops(&Case { budget: Some(1000), ..Case::new(1, "top: bra top;") }, FaultKind::Budget, 0, "never ends");
    let wild = Case::new(1, "form: .callprototype _ (); call %data, (), form;");
    assert_stops(&wild, FaultKind::IllegalInstruction, 0, "not a target");
}

#[test]
fn a_block_that_is_too_large_does_not_start() {
    let (data, _, outcome) = Case::new(1025, "st.global.u32 [%own], 1;").launch(Engine::Fastest, 1);
    assert!(matches!(outcome, Err(Error::Launch { problem, .. }) if problem.contains("1024 threads")));
    assert!(data.iter().all(|&word| word == 0));
}

#[test]
fn no_damage_to_an_instruction_causes_a_panic() {
    let instructions = [
        "ld.global.v2.u32 {%r0, %r1}, [%data+8];",
        "st.shared.v4.b16 [tile], {%h0, %h1, %h2, %h3};",
        "atom.global.cas.b64 %d0, [%data], %d1, 3;",
        "mov.b64 {%r0, %r1}, %d0;",
        "setp.lt.and.f16x2 %p0|%p1, %r0, %r1, !%p2;",
        "shfl.sync.up.b32 %r0|%p0, %r1, 1, 0, -1;",
        "match.all.sync.b64 %r0|%p0, %d1, -1;",
        "bar.red.popc.u32 %r0, 0, 32, %p0;",
        "cvt.rn.sat.f32.s64 %r0, %d0;",
        "madc.hi.cc.u32 %r0, %r1, %r2, %r3;",
        "vmad.s32.u32.s32.sat %r0, %r1.b0, %r2.h1, %r3;",
        "cp.async.ca.shared.global [tile], [%data], 16, %r0;",
        "mbarrier.arrive.shared.b64 %d0, [tile], 1;",
        "call (%d0), malloc, (%d1);",
    ];
    let split = |text: &'static str| text.split_inclusive([' ', '.']);
    let pieces: Vec<&str> = instructions.into_iter().flat_map(split).chain(["b128 ", "pred ", "_, ", "u8 "]).collect();
    let (mut random, mut ran) = (fastrand::Rng::with_seed(5), 0);
    for round in 0..20_000 {
        let mut words: Vec<&str> = split(instructions[round % instructions.len()]).collect();
        for _ in 0..random.u8(1..3) {
            let at = random.usize(..words.len());
            words[at] = if random.u8(..4) == 0 { "" } else { pieces[random.usize(..pieces.len())] };
        }
        let case = Case { budget: Some(1000), ..Case::new(32, words.concat()) }
            .declaring(".shared .align 16 .b8 tile[64]; .extern .func (.param .b64 r) malloc(.param .b64 n);");
        if whyslow_ptx::parse(&case.text()).is_ok() {
            let outcome = std::panic::catch_unwind(|| case.launch(Engine::Fastest, 1).2.is_ok());
            ran += u32::from(outcome.unwrap_or_else(|_| panic!("{}", case.body)));
        }
    }
    assert!(ran > 500, "{ran}");
}
