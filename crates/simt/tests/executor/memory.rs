//! Loads, stores and atomics in every state space, against an array of bytes.

use crate::{ALL, Case, lanes};

const BYTES: u32 = 1024;

/// Offsets for a warp, in one of the patterns that the vector code tells apart, or nearly so.
fn pattern(random: &mut fastrand::Rng, size: u32) -> [u32; 32] {
    let items = BYTES / size;
    let starts = [random.u32(..items), random.u32(..items)];
    let (halves, stride) = (random.bool(), random.choice([0, 1, 1, 2, 7]).unwrap());
    let mut offsets: [u32; 32] = std::array::from_fn(|lane| match halves {
        true => starts[lane / 16] + lane as u32 % 16 * stride,
        false => starts[0] + lane as u32 * stride,
    });
    if random.u8(..4) == 0 {
        offsets[random.usize(..32)] = random.u32(..items);
    }
    offsets.map(|item| item % items * size)
}

#[test]
fn accesses_of_every_shape_size_and_space_reach_their_bytes() {
    // The array holds two offsets and a value for each lane, then what each loads, then the bytes of global memory.
    let spaces = [
        (".global", "add.u64 %d0, %data, 1024;"),
        ("", "add.u64 %d0, %data, 1024;"),
        (".shared", "mov.u64 %d0, tile;"),
        ("", "cvta.shared.u64 %d0, tile;"),
        (".local", "mov.u64 %d0, stack;"),
        ("", "cvta.local.u64 %d0, stack;"),
    ];
    let types = [("u8", 1), ("s8", 1), ("u16", 2), ("s16", 2), ("u32", 4), ("s32", 4), ("u64", 8)];
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..1500 {
        let ((space, base), (ty, size)) = (spaces[round % 6], types[round % 7]);
        let mask = random.choice([ALL, ALL, 0xffff_0000, 0x7fff_fffe, 1 << 20, 0x5a5a_a5a5]).unwrap();
        let stores = pattern(&mut random, size);
        let loads = if random.bool() { stores } else { pattern(&mut random, size) };
        let values = [(); 32].map(|()| random.u64(..));
        let body = format!(
            ".shared .align 8 .b8 tile[{BYTES}]; .local .align 8 .b8 stack[{BYTES}]; {base}
            and.b32 %r0, %lanemask_eq, {mask}; setp.ne.u32 %p0, %r0, 0; mad.wide.u32 %d9, %t, 8, %data;
            ld.global.u32 %d1, [%own]; ld.global.u32 %d2, [%own+128]; ld.global.u64 %d3, [%d9+256];
            add.u64 %d1, %d1, %d0; add.u64 %d2, %d2, %d0; mov.u64 %d4, 77;
            // An access takes a shortcut once it knows its allocation. The first round leaves wrong values.
            not.b64 %d5, %d3; again: @%p0 st{space}.{ty} [%d1], %d5; @%p0 ld{space}.{ty} %d4, [%d2];
            setp.ne.u64 %p1, %d5, %d3; mov.b64 %d5, %d3; @%p1 bra again; st.global.u64 [%d9+512], %d4;"
        );
        let data = [&stores[..], &loads, bytemuck::cast_slice(&values), &[0; 384]].concat();
        let result = Case::new(32, body).data(data).run();

        let mut expected = [77; 32];
        for lane in lanes(mask).map(|lane| lane as usize) {
            // Of several stores to one address, the highest lane's stays.
            let writers = lanes(mask).map(|other| other as usize).filter(|&other| stores[other] == loads[lane]);
            let writer = writers.filter(|&other| other == lane || !base.contains("stack")).last();
            let (top, spare) = (writer.map_or(0, |other| values[other]) << (64 - 8 * size), 64 - 8 * size);
            expected[lane] = if ty.starts_with('s') { (top as i64 >> spare) as u64 } else { top >> spare };
        }
        assert_eq!(result[128..192], *bytemuck::cast_slice::<u64, u32>(&expected), "round {round}");
    }
}

#[test]
fn one_generic_access_can_reach_three_spaces() {
    let body = ".shared .u32 tile[32]; .local .u32 stack;
        rem.u32 %r0, %t, 3; setp.eq.u32 %p1, %r0, 1; setp.eq.u32 %p2, %r0, 2; mov.u64 %d0, %own;
        cvta.shared.u64 %d1, tile; @%p1 mad.wide.u32 %d0, %t, 4, %d1; @%p2 cvta.local.u64 %d0, stack;
        st.u32 [%d0], %t; ld.u32 %r0, [%d0];
        isspacep.shared %p0, %d0; @%p0 add.u32 %r0, %r0, 100;
        isspacep.local %p0, %d0; @%p0 add.u32 %r0, %r0, 200; st.global.u32 [%own], %r0;";
    Case::new(32, body).gives(|t| t + t % 3 * 100);
}

#[test]
fn variables_start_with_their_initial_values() {
    let declarations = ".const .align 4 .u16 table[2][3] = {{1, 2}, {4, 5, 6}};
        .global .u32 target[2] = {7, 9};
        .global .u64 pointer = generic(target) + 4;";
    let body = "mov.u64 %d0, table; mad.wide.u32 %d0, %t, 2, %d0; ld.const.u16 %r0, [%d0];
        ld.global.u64 %d0, [pointer]; ld.u32 %r1, [%d0]; mad.lo.u32 %r0, %r0, 10, %r1; st.global.u32 [%own], %r0;";
    assert_eq!(Case::new(6, body).declaring(declarations).run(), [19, 29, 9, 49, 59, 69]);
}

#[test]
fn asynchronous_copies_fill_what_the_source_lacks() {
    let body = ".shared .align 16 .u32 tile[32]; mad.lo.u32 %r0, %t, 4, tile; st.shared.u32 [%r0], -1;
        rem.u32 %r1, %t, 5; cp.async.ca.shared.global [%r0], [%own], 4, %r1; cp.async.wait_all;
        ld.shared.u32 %r0, [%r0]; st.global.u32 [%own], %r0;";
    Case::new(32, body).data([0x4433_2211; 32]).gives(|t| [0, 0x11, 0x2211, 0x33_2211, 0x4433_2211][t as usize % 5]);
}

#[test]
fn atomics_take_turns_in_the_order_of_threads() {
    type Update = fn(u32, u32) -> u32;
    let updates: [(&str, Update); 11] = [
        ("add.u32", u32::wrapping_add),
        ("and.b32", |old, b| old & b),
        ("or.b32", |old, b| old | b),
        ("xor.b32", |old, b| old ^ b),
        ("min.u32", u32::min),
        ("max.s32", |old, b| (old as i32).max(b as i32) as u32),
        ("inc.u32", |old, b| if old >= b { 0 } else { old + 1 }),
        ("dec.u32", |old, b| if old == 0 || old > b { b } else { old - 1 }),
        ("exch.b32", |_, b| b),
        ("cas.b32", |old, b| if old == b { 2 } else { old }),
        ("add.f32", |old, b| (f32::from_bits(old) + f32::from_bits(b)).to_bits()),
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for (name, update) in updates {
        let mut operand = |_| if name == "add.f32" { random.f32().to_bits() } else { random.i32(-2..6) as u32 };
        let operands: Vec<u32> = (0..80).map(&mut operand).collect();
        let (mut cells, mut expected) = ([0; 3], Vec::new());
        for (thread, &operand) in operands.iter().enumerate() {
            expected.push(cells[thread % 3]);
            cells[thread % 3] = update(cells[thread % 3], operand);
        }
        for (space, cells) in [("global", ".global .u32 cells[3];"), ("shared", ".shared .u32 cells[3];")] {
            let body = format!(
                "rem.u32 %r0, %t, 3; mov.u64 %d0, cells; mad.wide.u32 %d0, %r0, 4, %d0; ld.global.u32 %r1, [%own];
                atom.{space}.{name} %r0, [%d0], %r1{}; st.global.u32 [%own], %r0;",
                if name == "cas.b32" { ", 2" } else { "" }
            );
            assert_eq!(Case::new(80, body).declaring(cells).data(operands.clone()).run(), expected, "{space} {name}");
        }
    }
}

#[test]
fn initial_values_have_the_form_that_their_use_expects() {
    let declarations = ".const .u32 table[2] = {5, 6}; .global .u64 second = generic(table)+4; .global .b32 one = 1.0;";
    let body = "ld.global.u64 %d0, [second]; cvta.const.u64 %d1, table; sub.u64 %d1, %d0, %d1;
        st.global.u64 [%data], %d1; ld.u32 %r0, [%d0]; ld.global.b32 %r1, [one]; st.global.v2.b32 [%data+8], {%r0, %r1};";
    assert_eq!(Case::new(1, body).declaring(declarations).data([0; 4]).run(), [4, 0, 6, 1f32.to_bits()]);
}
