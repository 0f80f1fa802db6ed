//! Calls that are inlined, recursive or indirect, and the functions that a driver supplies.

use crate::{ALL, Case};

fn call(function: &str, argument: &str, result: &str) -> String {
    format!(
        "{{ .param .b32 in; .param .b32 out; st.param.b32 [in], {argument}; call (out), {function}, (in);
        ld.param.b32 {result}, [out]; }}"
    )
}

#[test]
fn recursion_keeps_registers_and_frames_apart() {
    let fibonacci = format!(
        ".func (.param .b32 result) fibonacci(.param .b32 n) {{
            .local .b32 kept; .reg .b32 %n, %a, %b; .reg .pred %small;
            ld.param.b32 %n, [n]; mov.b32 %a, %n; setp.lt.u32 %small, %n, 2; @%small bra end;
            sub.u32 %a, %n, 1; {} st.local.b32 [kept], %a;
            sub.u32 %b, %n, 2; {} ld.local.b32 %a, [kept]; add.u32 %a, %a, %b;
            end: st.param.b32 [result], %a; ret;
        }}",
        call("fibonacci", "%a", "%a"),
        call("fibonacci", "%b", "%b")
    );
    // The warp is whole again after the call, so the mask adds -1.
    let body = format!(
        "rem.u32 %r0, %t, 12; {} activemask.b32 %r1; sub.u32 %r0, %r0, %r1; st.global.u32 [%own], %r0;",
        call("fibonacci", "%r0", "%r0")
    );
    let expected = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89];
    Case::new(64, body).declaring(&fibonacci).gives(|t| expected[t as usize % 12] + 1);
}

#[test]
fn an_indirect_call_splits_the_warp_by_target() {
    let function = |name, operation| {
        format!(".func (.reg .b32 %y) {name}(.reg .b32 %x) {{ activemask.b32 %y; {operation}.b32 %y, %y, %x; ret; }}")
    };
    let declarations =
        function("first", "and") + &function("second", "xor") + ".global .u64 table[2] = {first, second};";
    let body = "and.b32 %r0, %t, 1; mov.u64 %d0, table; mad.wide.u32 %d0, %r0, 8, %d0; ld.global.u64 %d0, [%d0];
        mov.b32 %r1, 0xff; form: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (%r0), %d0, (%r1), form;
        st.global.u32 [%own], %r0;";
    Case::new(32, body).declaring(&declarations).gives(|t| if t % 2 == 0 { 0x55 } else { 0xaaaa_aa55 });
}

#[test]
fn a_thread_can_exit_inside_a_call() {
    let declarations = ".func leave(.reg .b32 %x) {
        .reg .pred %now; setp.eq.u32 %now, %x, 3; @%now exit; setp.eq.u32 %now, %x, 99; @%now call leave, (%x); ret; }";
    let body = "call leave, (%t); vote.sync.ballot.b32 %r0, 1, -1; st.global.u32 [%own], %r0;";
    Case::new(32, body).declaring(declarations).gives(|t| if t == 3 { 0 } else { ALL ^ 8 });
}

#[test]
fn the_heap_runs_out_and_is_reused() {
    let declarations = ".extern .func (.param .b64 r) malloc(.param .b64 n); .extern .func free(.param .b64 p);";
    let take = "call (%d0), malloc, (3000000); setp.ne.u64 %p0, %d0, 0; @%p0 add.u32 %r0, %r0, 1;";
    let body = format!("mov.u32 %r0, 0; {take} call free, (%d0); {take} st.global.u32 [%own], %r0;");
    assert_eq!(Case::new(3, body).declaring(declarations).run(), [2, 2, 0]);
}
