//! Parsing and printing. The tests of `whyslow gpu` also give `ptxas` what is printed of nvcc's modules.

use whyslow_ptx::{Initial, Instruction, Operand, parse};

const MODULE: &str = r#"
.version 9.0
.target sm_90a, debug // A comment
.address_size 64
.file 1 "caf\303\251 \"1\".cu", 1700000000, 12
.global .attribute(.managed) .align 8 .u64 table[2][2] = {{generic(table)+8, 010}, {1 << 4 | 0b11, -WARP_SZ}};
.const .u8 bytes[] = {0xFF00(generic(table)), 2};
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 r) vprintf (.param .b64 f, .param .b64 a);
.visible .entry kernel(.param .u64 .ptr .global .align 4 data, .param .align 8 .b8 pair[16]) .maxntid 256, 1, 1
{
    .reg .b32 %r<4>, other; /* Two at once */
    .loc 1 3 5, function_name $L__name+2, inlined_at 1 9 1
top: @!%p1 ld.global.nc.L2::128B.v2.f32 {%f1, _}, [%rd1+-8];
    { .param .b32 out; call.uni (out), vprintf, (a, b); }
    targets: .branchtargets top, top;
    setp.lt.and.f64 %p1|%p2, %fd1, -1.5e-3, !%p3;
    tex.1d.v4.f32.s32 {%f1, %f2, %f3, %f4}, [%rd1, {%r1}];
    .pragma "nounroll";
}
.section .debug_str { $L__name: .b8 102, 0 }
"#;

#[test]
fn printing_loses_nothing() {
    let printed = parse(MODULE).unwrap().to_string();
    let module = parse(&printed).unwrap();
    assert_eq!(module.to_string(), printed);
    assert_eq!(module.files()[&1], "café \"1\".cu");
    assert_eq!(module.debug_strings()["$L__name"], "f");
    let table = module.variables().next().unwrap();
    let Some(Initial::List(rows)) = &table.initial else { panic!("{table:?}") };
    assert_eq!((table.managed, table.bytes()), (true, 32));
    assert_eq!(rows[1], Initial::List(vec![Initial::Int(19), Initial::Int(-32)]));
    for phrase in [".maxntid 256, 1, 1", "L2::128B", "inlined_at 1 9 1", "%p1|%p2", "!%p3", "\"nounroll\""] {
        assert!(printed.contains(phrase), "{phrase}\n{printed}");
    }
    assert_eq!(parse(&format!("\u{feff}{}", MODULE.replace('\n', "\r\n"))).unwrap().to_string(), printed);
}

#[test]
fn instructions_say_what_they_read_and_write() {
    let cases: [(&str, &[&str], &[&str]); 5] = [
        ("st.global.v2.b32 [a+4], {b, c};", &[], &["a", "b", "c"]),
        ("@p shfl.sync.up.b32 a|q, b, 1, 0, m;", &["a", "q"], &["p", "b", "m"]),
        ("bar.sync n;", &[], &["n"]),
        ("bar.red.popc.u32 a, 0, !p;", &["a"], &["p"]),
        ("call (r), f, (a);", &["r"], &["f", "a"]),
    ];
    for (text, written, read) in cases {
        let instruction: Instruction = text.parse().unwrap();
        assert_eq!((&instruction.written()[..], &instruction.read()[..]), (written, read), "{text}");
    }
    assert_eq!("mov.f32 a, -0f3F800000;".parse::<Instruction>().unwrap().operands[1], Operand::F32(0xbf80_0000));
}

#[test]
fn damage_is_reported_with_its_line() {
    let error = parse(&MODULE.replace("%r<4>", "%r<four>")).unwrap_err();
    assert_eq!(error.to_string(), "line 12 of the PTX: expected a number, found \"four\"");
    assert!(parse(&format!(".entry k() {}", "{".repeat(100_000))).unwrap_err().problem.contains("nest"));
    for at in 0..MODULE.len() {
        for damage in ["", "-", "{", "\"", "é", "0"] {
            if let Ok(module) = parse(&[&MODULE[..at], damage, &MODULE[at + 1..]].concat()) {
                parse(&module.to_string()).unwrap_or_else(|error| panic!("{error}\n{module}"));
            }
        }
    }
}

#[test]
fn a_directive_does_not_start_with_a_digit() {
    for text in [".func f.0b {}", ".entry k .maxntid 1 .0b {}"] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains("expected a directive, found \".0b\""), "{error}");
    }
}
