//! Computing instructions: corner cases worked out from the manual, and the vector code against its scalar twin.

use crate::Case;

/// An instruction on constants, then its result. `%r0`, `%h0`, `%d0` or `%p0` must be the destination.
const WORKED_OUT: &str = "
add.sat.s32 %r0, 0x7fffffff, 1 = 7fffffff
sub.sat.s32 %r0, 0x80000000, 1 = 80000000
add.s16x2 %r0, 0x0001ffff, 0x00010001 = 20000
mul.hi.s32 %r0, -2, 3 = ffffffff
mul.hi.u64 %d0, -1, -1 = fffffffffffffffe
mul.hi.s64 %d0, -1, -1 = 0
mul.wide.s16 %r0, -2, 0x7fff = ffff0002
mad.hi.sat.s32 %r0, 0x7fffffff, 0x7fffffff, 0x7fffffff = 7fffffff
mul24.lo.s32 %r0, 0x00ffffff, 2 = fffffffe
mul24.hi.u32 %r0, 0xffffff, 0xffffff = fffffe00
sad.s32 %r0, -3, 4, 10 = 11
div.s32 %r0, -7, 2 = fffffffd
div.s32 %r0, 0x80000000, -1 = 80000000
rem.s32 %r0, -7, 2 = ffffffff
abs.s32 %r0, 0x80000000 = 80000000
min.relu.s32 %r0, -5, 3 = 0
popc.b64 %r0, -1 = 40
clz.b32 %r0, 0 = 20
clz.b64 %r0, 1 = 3f
bfind.s32 %r0, -1 = ffffffff
bfind.s32 %r0, 0xffff7fff = f
bfind.shiftamt.u32 %r0, 1 = 1f
fns.b32 %r0, 0xaaaaaaaa, 3, 1 = 3
fns.b32 %r0, 0xaaaaaaaa, 3, -1 = 3
fns.b32 %r0, 0xaaaaaaaa, 2, 1 = 3
fns.b32 %r0, 0xaaaaaaaa, 2, -1 = 1
brev.b64 %d0, 6 = 6000000000000000
bfe.s32 %r0, 0x00000a00, 8, 4 = fffffffa
bfe.s32 %r0, 0x80000000, 40, 4 = ffffffff
bfe.u32 %r0, 0xf0000000, 28, 8 = f
bfe.s32 %r0, -1, 4, 0 = 0
bfi.b32 %r0, 0xff, 0x12345678, 28, 8 = f2345678
bmsk.wrap.b32 %r0, 1, 2 = 6
bmsk.clamp.b32 %r0, 28, 40 = f0000000
szext.wrap.u32 %r0, 0xffffffff, 0 = 0
szext.clamp.s32 %r0, 0x1f, 5 = ffffffff
dp4a.s32.u32 %r0, 0xff020304, 0xff010101, 1000 = 2f2
dp2a.hi.u32.s32 %r0, 0x00020003, 0xff040000, 0 = a
shl.b32 %r0, 1, 32 = 0
shr.s32 %r0, 0x80000000, 100 = ffffffff
shr.s16 %h0, 0x8000, 1 = c000
shr.u16 %h0, 0x8000, 1 = 4000
shf.l.wrap.b32 %r0, 0x80000000, 1, 33 = 3
shf.r.clamp.b32 %r0, 5, 7, 40 = 7
lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a = 1a
cnot.b32 %r0, 0 = 1
prmt.b32 %r0, 0x03020180, 0x07060504, 0x8071 = ff800701
prmt.b32.f4e %r0, 0x03020100, 0x07060504, 1 = 4030201
prmt.b32.b4e %r0, 0x03020100, 0x07060504, 0 = 5060700
slct.b32.f32 %r0, 1, 2, 0f80000000 = 1
slct.b32.f32 %r0, 1, 2, 0f7fc00000 = 2
set.lt.f32.s32 %r0, -1, 0 = 3f800000
set.lt.u32.u32 %r0, 0, -1 = ffffffff
setp.lt.u16 %p0, 1, 0xffff = 1
setp.ne.f32 %p0, 0f7fc00000, 0f00000000 = 0
setp.neu.f32 %p0, 0f7fc00000, 0f00000000 = 1
setp.eq.ftz.f32 %p0, 0f00000001, 0f80000000 = 1
testp.normal.f32 %p0, 0f00000000 = 1
testp.subnormal.f64 %p0, 0d0000000000000001 = 1
add.rz.f32 %r0, 0f7f7fffff, 0f7f7fffff = 7f7fffff
add.rp.f32 %r0, 0f3f800000, 0f00000001 = 3f800001
add.rm.f32 %r0, 0f3f800000, 0fbf800000 = 80000000
add.ftz.f32 %r0, 0f80000001, 0f80000001 = 80000000
add.sat.f32 %r0, 0f7fc00000, 0f3f800000 = 0
mul.sat.f32 %r0, 0f40000000, 0f40000000 = 3f800000
fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002 = 28800000
min.f32 %r0, 0f00000000, 0f80000000 = 80000000
max.f32 %r0, 0f7fc00000, 0f3f800000 = 3f800000
max.NaN.f32 %r0, 0f7fc00000, 0f3f800000 = 7fffffff
min.xorsign.abs.f32 %r0, 0fc0000000, 0f3f800000 = bf800000
copysign.f32 %r0, 0f80000000, 0f3f800000 = bf800000
div.rp.f64 %d0, 1.0, 3.0 = 3fd5555555555556
sqrt.rz.f64 %d0, 2.0 = 3ff6a09e667f3bcc
rcp.approx.f32 %r0, 0f80000000 = ff800000
rsqrt.approx.f32 %r0, 0f40800000 = 3f000000
lg2.approx.f32 %r0, 0f00000000 = ff800000
ex2.approx.f32 %r0, 0fff800000 = 0
add.f16 %h0, 0x7bff, 0x4c00 = 7c00
fma.rn.relu.f16x2 %r0, 0x3c00bc00, 0x40004000, 0 = 40000000
mul.bf16 %h0, 0x3fc0, 0x3fc0 = 4010
cvt.rni.s32.f32 %r0, 0f40200000 = 2
cvt.rmi.s32.f32 %r0, 0fbe800000 = ffffffff
cvt.rzi.u32.f32 %r0, 0fbf800000 = 0
cvt.rzi.s32.f32 %r0, 0f7f800000 = 7fffffff
cvt.rzi.s32.f32 %r0, 0f7fc00000 = 0
cvt.rzi.s32.f64 %r0, 0d7ff8000000000000 = 80000000
cvt.rzi.s64.f32 %d0, 0f7fc00000 = 8000000000000000
cvt.rzi.s8.f32 %r0, 0fc3800000 = ffffff80
cvt.sat.u8.s32 %r0, 300 = ff
cvt.s64.s8 %d0, 0x80 = ffffffffffffff80
cvt.rz.f32.u32 %r0, 0xffffffff = 4f7fffff
cvt.rn.f32.u64 %r0, 0x8000008000000001 = 5f000001
cvt.rn.f16.f32 %h0, 0f33000000 = 0
cvt.rn.f16.f32 %h0, 0f33000001 = 1
cvt.rn.satfinite.f16.f32 %h0, 0f7f800000 = 7bff
cvt.rn.f16x2.f32 %r0, 0f3f800000, 0f40000000 = 3c004000
cvt.rna.tf32.f32 %r0, 0f3f801000 = 3f802000
cvt.rn.satfinite.e4m3x2.f32 %h0, 0f47000000, 0f3f800000 = 7e38
cvt.pack.sat.u8.s32.b32 %r0, 300, -1, 0x1234 = 1234ff00
cvt.pack.sat.s4.s32.b32 %r0, 300, -9, 0x123456 = 12345678
cvt.pack.sat.u2.s32.b32 %r0, 300, 1, 1 = 1d
div.approx.f32 %r0, 0f7f000000, 0fff000000 = 80000000
div.approx.ftz.f32 %r0, 0f7f800000, 0f7f000000 = 7fffffff
div.approx.f32 %r0, 0f7f000000, 0f7e800000 = 40000000
rcp.approx.ftz.f64 %d0, 3.0 = 3fd5555500000000
rsqrt.approx.ftz.f64 %d0, 0d40100000ffffffff = 3fe0000000000000
rsqrt.approx.ftz.f64 %d0, -1.0 = 7fffffff00000000
max.f32 %r0, 1.0, 0f7fc00000, 2.0 = 40000000
min.abs.f32 %r0, -4.0, 2.0, -1.0 = 3f800000
sub.rn.f32.f16 %r0, 0x4000, 0.5 = 3fc00000
fma.rn.f32.bf16 %r0, 0x4000, 0x4040, 1.0 = 40e00000
mov.u64 %d0, ~0 >> 60 = f
mov.u64 %d0, -16U >> 60 = f
mov.u64 %d0, (-16 & -1) >> 60 = ffffffffffffffff
mov.u64 %d0, (.s64)0xf000000000000000 >> 60 = ffffffffffffffff
mov.u64 %d0, -7 % 4 = 1
mov.u64 %d0, -8 / 2U = 7ffffffffffffffc
mov.u64 %d0, -1 < 1U ? 5 : 1.5 <= 2.0 ? 6 : 7 = 6
mov.u64 %d0, 2 | 2 == 2 && 2 != 2 || 3 >= 3 = 1
mov.f32 %r0, -(1.5 + 1e0) * 2. / .5 = c1200000
vabsdiff4.u32.u32.u32.add %r0, 0x01020304, 0x04030201, 1 = 9
vadd2.s32.s32.s32.sat %r0, 0x7fff8000, 0x0001ffff, 0 = 7fff8000
";

/// Stores the destination as the thread's two words.
fn store_result(register: &str) -> String {
    let widen = match register {
        "%r0" => "cvt.u64.u32 %d0, %r0;",
        "%h0" => "cvt.u64.u16 %d0, %h0;",
        "%p0" => "selp.b64 %d0, 1, 0, %p0;",
        _ => "",
    };
    format!("{widen} mad.wide.u32 %d9, %g, 8, %data; st.global.b64 [%d9], %d0;")
}

#[test]
fn corner_cases_are_as_the_manual_defines_them() {
    let mut wrong = Vec::new();
    for (instruction, expected) in WORKED_OUT.lines().filter_map(|line| line.split_once(" = ")) {
        let destination = instruction.split([' ', ',']).nth(1).unwrap();
        let words = Case::new(1, format!("{instruction}; {}", store_result(destination))).data([0; 2]).run();
        let result = format!("{:x}", u64::from(words[1]) << 32 | u64::from(words[0]));
        wrong.extend((result != expected).then(|| format!("{instruction} = {result}, not {expected}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn lop3_can_give_a_predicate_too() {
    let body = "setp.eq.u32 %p1, %t, 0; lop3.or.b32 %r0|%p0, %t, 2, 0, 0xc0, %p1;
        @%p0 add.u32 %r0, %r0, 100; st.global.u32 [%own], %r0;";
    Case::new(4, body).gives(|thread| [100, 0, 102, 102][thread as usize]);
}

#[test]
fn wide_shifts_by_a_constant_stop_at_the_width() {
    let value = 0x9234_5678_9abc_def1u64;
    for amount in [1, 33, 63, 64, 200] {
        for (name, expected) in [("shl.b64", value.unbounded_shl(amount)), ("shr.u64", value.unbounded_shr(amount))] {
            let body = format!("ld.global.b64 %d0, [%data]; {name} %d0, %d0, {amount}; st.global.b64 [%data], %d0;");
            let words = Case::new(1, body).data(bytemuck::cast::<_, [u32; 2]>(value)).run();
            assert_eq!(words, bytemuck::cast::<_, [u32; 2]>(expected), "{name} by {amount}");
        }
    }
}

#[test]
fn carries_chain_through_words() {
    let values = [u128::MAX, 1, u64::MAX.into(), 0x1234_5678_ffff_ffff_0000_0000_8000_0001];
    for (a, b) in values.iter().flat_map(|&a| values.map(|b| (a, b))) {
        for (name, expected) in [("add", a.wrapping_add(b)), ("sub", a.wrapping_sub(b))] {
            let body = format!(
                "ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%data]; ld.global.v4.b32 {{%r4, %r5, %r6, %r7}}, [%data+16];
                {name}.cc.u32 %r0, %r0, %r4; {name}c.cc.u32 %r1, %r1, %r5;
                {name}c.cc.u32 %r2, %r2, %r6; {name}c.u32 %r3, %r3, %r7;
                st.global.v4.b32 [%data], {{%r0, %r1, %r2, %r3}};"
            );
            let words = Case::new(1, body).data(bytemuck::cast::<_, [u32; 8]>([a, b])).run();
            assert_eq!(words[..4], bytemuck::cast::<_, [u32; 4]>(expected));
        }
    }
}

/// Opcodes, the types that each goes with, and the registers: `t` has that type, and `h`, `r`, `d` and `p` are as named.
const FORMS: [(&str, &str, &str); 31] = [
    ("add sub mul.lo mul.hi min max div rem", "u16 s16 u32 s32 u64 s64", "ttt"),
    ("mad.lo", "u16 s16 u32 s32 u64 s64", "tttt"),
    ("neg abs", "s16 s32 s64 f32 f64", "tt"),
    ("and or xor", "b16 b32 b64 pred", "ttt"),
    ("not", "b16 b32 b64 pred", "tt"),
    ("shl", "b16 b32 b64", "ttr"),
    ("shr", "u16 s16 u32 s32 u64 s64", "ttr"),
    ("selp", "b16 b32 b64 f32 f64", "tttp"),
    ("setp.eq setp.ne setp.lt setp.le setp.gt setp.ge", "u16 s16 u32 s32 u64 s64 f32 f64", "ptt"),
    ("setp.lo setp.ls setp.hi setp.hs", "u32 u64", "ptt"),
    ("setp.equ setp.neu setp.ltu setp.leu setp.gtu setp.geu", "f32 f64", "ptt"),
    ("add sub mul add.rn sub.rn mul.rn div.rn min max", "f32 f64", "ttt"),
    ("fma.rn mad.rn", "f32 f64", "tttt"),
    ("rcp.rn sqrt.rn", "f32 f64", "tt"),
    ("div.full div.approx add.ftz sub.ftz mul.ftz div.approx.ftz", "f32", "ttt"),
    ("fma.rn.ftz fma.rm fma.rz fma.rp", "f32", "tttt"),
    ("rcp.approx sqrt.approx rsqrt.approx rcp.approx.ftz sqrt.approx.ftz rsqrt.approx.ftz", "f32", "tt"),
    ("mul.wide", "u32 s32", "dtt"),
    ("mul.wide", "u16 s16", "rtt"),
    ("mad.wide", "u32 s32", "dttd"),
    ("popc clz brev", "b32", "tt"),
    ("bfind bfind.shiftamt", "u32 s32", "tt"),
    ("bfe", "u32 s32", "ttrr"),
    ("bfi", "b32", "tttrr"),
    ("shf.l.wrap shf.r.wrap prmt", "b32", "tttt"),
    ("cvt.rn.f32 cvt.u32 cvt.s32", "u8 s8 u16 s16 u32 s32 u64 s64", "rt"),
    ("cvt.rn.f64 cvt.u64 cvt.s64", "u16 s16 u32 s32 u64 s64", "dt"),
    ("cvt.u16", "u32 u64", "ht"),
    ("cvt.rzi.s32 cvt.rzi.u32 cvt.rni.s32 cvt.rn.f32", "f32 f64", "rt"),
    ("cvt.rni.f32 cvt.rzi.f32 cvt.rmi.f32 cvt.rpi.f32 cvt.sat.f32", "f32", "rt"),
    ("cvt.f64", "f32", "dt"),
];

fn awkward_bits(random: &mut fastrand::Rng, ty: &str) -> u64 {
    let floats = [0.0, 1.0, 0.5, 2.5, 3e-39, 1e-310, 3e9, 1e30, f64::INFINITY, f64::NAN, random.f64() * 100.0];
    let float = random.choice(floats).unwrap() * random.choice([1.0, -1.0]).unwrap();
    match (random.u8(..4), ty) {
        (0, _) => random.u64(..),
        (_, "f32") => (float as f32).to_bits().into(),
        (_, "f64") => float.to_bits(),
        (1, _) => random.i64(-70..70) as u64,
        _ => (1u64 << random.choice([0, 7, 8, 15, 16, 31, 32, 63]).unwrap()).wrapping_add_signed(random.i64(-1..=1)),
    }
}

#[test]
fn vector_code_agrees_with_its_scalar_twin() {
    const THREADS: u32 = 512;
    let mut random = fastrand::Rng::with_seed(1);
    for (opcodes, types, registers) in FORMS {
        for (opcode, ty) in opcodes.split(' ').flat_map(|opcode| types.split(' ').map(move |ty| (opcode, ty))) {
            let own = [("pred", 'p'), ("16", 'h'), ("64", 'd')].iter().find(|(end, _)| ty.ends_with(end));
            let kinds = registers.chars().map(|kind| if kind == 't' { own.map_or('r', |own| own.1) } else { kind });
            let operands: Vec<String> = kinds.enumerate().map(|(index, kind)| format!("%{kind}{index}")).collect();
            let mut body = String::from("mad.wide.u32 %d9, %g, 8, %data;");
            for index in 0..operands.len() {
                // Narrow registers get rubbish above their bits, which must not show.
                body += &format!(
                    "ld.global.b64 %d{index}, [%d9+{}]; cvt.u32.u64 %r{index}, %d{index};
                    cvt.u16.u32 %h{index}, %r{index}; add.u16 %h{index}, %h{index}, 0xffff;
                    setp.lt.s32 %p{index}, %r{index}, 0;",
                    index * 8 * THREADS as usize
                );
            }
            // The first warp is whole. The others keep the old result in some lanes.
            body += &format!(
                "rem.u32 %r9, %t, 7; setp.ne.u32 %p7, %r9, 0; setp.lt.or.u32 %p7, %t, 32, %p7;
                @%p7 {opcode}.{ty} {}; {}",
                operands.join(", "),
                store_result(&operands[0])
            );
            let values: Vec<u64> = (0..5 * THREADS).map(|_| awkward_bits(&mut random, ty)).collect();
            Case::new(THREADS, body).data(bytemuck::cast_slice(&values).to_vec()).run();
        }
    }
}
