//! A launch has the outcome of running its blocks in order, however many host threads share them.

use whyslow_simt::Engine;

use crate::Case;

const BLOCKS: u32 = 300;
/// Makes the grid worth sharing, and its blocks unequal.
const WORK: &str = "rem.u32 %r9, %ctaid.x, 7; mad.lo.u32 %r9, %r9, 40, 200;
    work: sub.u32 %r9, %r9, 1; setp.ne.u32 %p7, %r9, 0; @%p7 bra work;";

/// Returns the array, and whether any blocks ran side by side.
#[track_caller]
fn repeats(declarations: &str, body: &str) -> (Vec<u32>, bool) {
    let case = Case::new(64, format!("{WORK} {body}")).declaring(declarations).blocks(BLOCKS);
    let (data, text, outcome) = case.launch(Engine::Reference, 1);
    let mut was_shared = false;
    for host_threads in [2, 3, 8] {
        let shared = case.launch(Engine::Fastest, host_threads);
        assert!(shared.0 == data && shared.1 == text, "{host_threads} threads:\n{body}");
        let statistics = shared.2.unwrap();
        assert_eq!(statistics.warp_instructions, outcome.as_ref().unwrap().warp_instructions);
        was_shared |= statistics.parallel_blocks > 0;
    }
    (data, was_shared)
}

#[test]
fn independent_blocks_are_shared_out() {
    let body = "ld.global.u32 %r0, [%own]; add.u32 %r0, %r0, %g; st.global.u32 [%own], %r0;";
    assert_eq!(repeats("", body), ((0..64 * BLOCKS).collect(), true));
}

#[test]
fn counters_and_sums_are_shared_out_too() {
    let body = "and.b32 %r0, %g, 3; mad.wide.u32 %d0, %r0, 8, %data; red.global.add.u64 [%d0], 1;
        atom.global.max.u32 %r0, [%data+32], %g;
        cvt.rn.f32.u32 %r0, %g; mul.f32 %r0, %r0, 0f3dcccccd; red.global.add.f32 [%data+36], %r0;";
    let sum = (0..64 * BLOCKS).fold(0.0, |sum, thread| sum + thread as f32 * 0.1);
    let (data, was_shared) = repeats("", body);
    assert_eq!(data[..10], [&[16 * BLOCKS, 0].repeat(4)[..], &[64 * BLOCKS - 1, sum.to_bits()]].concat());
    assert!(was_shared);
}

#[test]
fn races_between_blocks_end_the_same_way() {
    let races = [
        // Tickets, the last writer, a counter that is also read, and updates that do not commute.
        "atom.global.add.u32 %r0, [%data], 1; setp.ne.u32 %p0, %g, 0; @%p0 st.global.u32 [%own], %r0;",
        "rem.u32 %r0, %g, 1000; mad.wide.u32 %d0, %r0, 4, %data; st.global.u32 [%d0], %g;",
        "red.global.add.u64 [%data], 1; ld.global.u32 %r0, [%data]; setp.gt.u32 %p0, %g, 1; @%p0 st.global.u32 [%own], %r0;",
        "red.global.add.u64 [%data], 3; cvt.u64.u32 %d0, %g; red.global.xor.b64 [%data], %d0;",
        "red.global.add.u64 [%data], 0xfffffff; red.global.add.u32 [%data+4], %g; red.global.or.b32 [%data], 64;",
        // Each block reads what the one before has written, but only late in the grid.
        "mov.u32 %r0, %g; setp.gt.u32 %p0, %ctaid.x, 250; @%p0 ld.global.u32 %r0, [%own+-256];
        add.u32 %r0, %r0, 1; st.global.u32 [%own], %r0;",
        // The first blocks only read the array.
        "ld.global.u32 %r0, [%data]; setp.gt.u32 %p0, %ctaid.x, 40; add.u32 %r0, %r0, %g; @%p0 st.global.u32 [%data], %r0;",
    ];
    for race in races {
        assert!(repeats("", race).0.iter().any(|&word| word != 0));
    }
}

#[test]
fn text_is_printed_in_the_order_of_blocks() {
    let declarations = ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);
        .global .b8 format[4] = {37, 100, 32, 0};";
    let body = "st.global.u32 [%own], %ctaid.x; mov.u64 %d0, format; setp.eq.u32 %p0, %t, 0;
        @%p0 call (%r0), vprintf, (%d0, %own);";
    assert!(repeats(declarations, body).1);
    let case = Case::new(64, format!("{WORK} {body}")).declaring(declarations).blocks(BLOCKS);
    assert_eq!(case.launch(Engine::Fastest, 4).1, String::from_iter((0..BLOCKS).map(|block| format!("{block} "))));
}

#[test]
fn the_first_fault_in_order_is_the_one_reported() {
    let body = format!("{WORK} st.global.u32 [%own], 1; setp.ge.u32 %p0, %g, {}; @%p0 trap;", 200 * 64 + 5);
    let case = Case::new(64, body).blocks(BLOCKS);
    let fault = case.fault();
    assert_eq!((fault.block, fault.thread), ([200, 0, 0], [5, 0, 0]));
    assert_eq!(case.launch(Engine::Fastest, 8).0.iter().sum::<u32>(), 200 * 64 + 32);
}
