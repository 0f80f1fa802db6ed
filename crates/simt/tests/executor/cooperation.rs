//! Shuffles, votes, matches, reductions, barriers and locks.

use std::collections::BTreeSet;

use crate::{ALL, Case, lanes, lanes_where};

/// Runs `instructions` on `%r1` in the lanes of `%r2`, which are `members`. Returns each lane's `%r0`.
fn among(members: u32, values: &[u32; 32], instructions: &str) -> Vec<u32> {
    let body = format!(
        "mov.b32 %r2, {members}; and.b32 %r1, %r2, %lanemask_eq; setp.eq.u32 %p0, %r1, 0; @%p0 bra end;
        ld.global.u32 %r1, [%own]; {instructions} st.global.u32 [%own], %r0; end:"
    );
    Case::new(32, body).data(*values).run()
}

#[test]
fn shuffles_behave_as_the_programming_guide_s_intrinsics() {
    let values = std::array::from_fn(|lane| 100 + lane as u32);
    for width in [2, 8, 32] {
        for (mode, b) in ["up", "down", "bfly", "idx"].iter().flat_map(|&mode| [0, 1, 5, 8, 31].map(|b| (mode, b))) {
            let c = (32 - width) << 8 | if mode == "up" { 0 } else { 31 };
            let shuffle = format!("shfl.sync.{mode}.b32 %r0|%p1, %r1, {b}, {c}, %r2; @!%p1 add.u32 %r0, %r0, 1000;");
            let source = |lane: u32| match mode {
                "up" => (lane % width >= b).then(|| lane - b),
                "down" => (lane % width + b < width).then(|| lane + b),
                // Earlier groups can be reached, but not later ones.
                "bfly" => ((lane ^ b) / width <= lane / width).then_some(lane ^ b),
                _ => Some(lane / width * width + b % width),
            };
            let expected = (0..32).map(|lane| source(lane).map_or(1100 + lane, |source| 100 + source));
            assert_eq!(among(ALL, &values, &shuffle), Vec::from_iter(expected), "{shuffle}");
        }
    }
}

#[test]
fn votes_matches_and_reductions_cover_their_members() {
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..120 {
        let members = if round % 3 == 0 { ALL } else { random.u32(1..) };
        let mut values = [(); 32].map(|()| random.i32(-(round % 20)..=round % 20) as u32);
        if round % 2 == 0 {
            values.sort_unstable();
        }
        let of = |lane: u32| values[lane as usize];
        let present = || lanes(members).map(of);
        let having = |holds: &dyn Fn(u32) -> bool| members & lanes_where(|lane| holds(of(lane)));
        let odd = having(&|value| value % 2 == 1);
        let vote = |mode| {
            format!(
                "and.b32 %r3, %r1, 1; setp.ne.u32 %p1, %r3, 0; vote.sync.{mode}.pred %p1, %p1, %r2; selp.b32 %r0, 1, 0, %p1;"
            )
        };
        let firsts = "and.b32 %r3, %r3, %lanemask_lt; setp.eq.u32 %p1, %r3, 0; vote.sync.ballot.b32 %r0, %p1, %r2;";
        let are_first = members & lanes_where(|lane| having(&|value| value == of(lane)).trailing_zeros() == lane);
        let cases: [(&str, &dyn Fn(u32) -> u32); 15] = [
            ("and.b32 %r3, %r1, 1; setp.eq.u32 %p1, %r3, 0; vote.sync.ballot.b32 %r0, !%p1, %r2;", &|_| odd),
            (&vote("any"), &|_| (odd != 0).into()),
            (&vote("all"), &|_| (odd == members).into()),
            (&vote("uni"), &|_| (odd == 0 || odd == members).into()),
            ("match.any.sync.b32 %r0, %r1, %r2;", &|own| having(&|value| value == own)),
            ("mov.b64 %d0, {7, %r1}; match.any.sync.b64 %r0, %d0, %r2;", &|own| having(&|value| value == own)),
            (&format!("activemask.b32 %r2; match.any.sync.b32 %r3, %r1, %r2; {firsts}"), &|_| are_first),
            (
                &format!("activemask.b32 %r2; mov.b64 %d0, {{7, %r1}}; match.any.sync.b64 %r3, %d0, %r2; {firsts}"),
                &|_| are_first,
            ),
            ("match.all.sync.b32 %r0, %r1, %r2;", &|own| if present().all(|value| value == own) { members } else { 0 }),
            ("redux.sync.add.u32 %r0, %r1, %r2;", &|_| present().fold(0, u32::wrapping_add)),
            ("redux.sync.min.s32 %r0, %r1, %r2;", &|_| present().min_by_key(|&value| value as i32).unwrap()),
            ("redux.sync.max.u32 %r0, %r1, %r2;", &|_| present().max().unwrap()),
            ("activemask.b32 %r2; redux.sync.min.u32 %r0, %r1, %r2;", &|_| present().min().unwrap()),
            ("redux.sync.xor.b32 %r0, %r1, %r2;", &|_| present().fold(0, |a, b| a ^ b)),
            ("elect.sync %r0|%p1, %r2;", &|_| members.trailing_zeros()),
        ];
        for (instructions, expected) in cases {
            let results = among(members, &values, instructions);
            lanes(members).for_each(|lane| assert_eq!(results[lane as usize], expected(of(lane)), "{instructions}"));
        }
    }
}

#[test]
fn distinct_values_are_counted_in_one_group_or_two() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..90 {
        let (members, low) =
            (if round % 2 == 0 { ALL } else { random.u32(1..) }, [ALL, 0xffff, 0x5555_5555][round % 3]);
        let mut values = [(); 32].map(|()| random.u32(..=round as u32 / 2));
        values[..round % 33].sort_unstable();
        let group = |lane: u32| members & if low >> lane & 1 != 0 { low } else { !low };
        let distinct = |lane| BTreeSet::from_iter(lanes(group(lane)).map(|lane| values[lane as usize])).len() as u32;
        for matching in ["b32 %r10, %r1", "b64 %r10, %d0"] {
            let instructions = format!(
                "and.b32 %r4, %lanemask_eq, {low}; setp.ne.u32 %p2, %r4, 0; selp.b32 %r5, {low}, {}, %p2;
                and.b32 %r6, %r5, %r2; mov.b64 %d0, {{7, %r1}}; match.any.sync.{matching}, %r6;
                mov.b32 %r7, %lanemask_lt; and.b32 %r11, %r7, %r10; setp.eq.u32 %p1, %r11, 0;
                vote.sync.ballot.b32 %r12, %p1, %r6; popc.b32 %r0, %r12;",
                !low
            );
            let results = among(members, &values, &instructions);
            lanes(members).for_each(|lane| assert_eq!(results[lane as usize], distinct(lane), "{instructions}"));
        }
    }
}

#[test]
fn the_first_active_lane_counts_for_its_warp() {
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..60 {
        let members = if round % 3 == 0 { ALL } else { random.u32(1..) };
        let values = [(); 32].map(|()| random.u32(..=round / 2));
        // The last two cases overwrite the condition before its use, and read an operand in every lane.
        let extra = ["", "setp.eq.u32 %p2, %t, 99;", "st.global.u32 [%own], %r15;"][round as usize / 3 % 3];
        let body = format!(
            "and.b32 %r2, %lanemask_eq, {members}; setp.eq.u32 %p0, %r2, 0; @%p0 bra end; ld.global.u32 %r1, [%own];
            activemask.b32 %r3; mov.b32 %r4, %lanemask_lt; and.b32 %r5, %r3, %r4; setp.eq.u32 %p1, %r5, 0;
            match.any.sync.b32 %r6, %r1, %r3; and.b32 %r7, %r6, %r4; setp.eq.u32 %p4, %r7, 0;
            vote.sync.ballot.b32 %r8, %p4, %r3; popc.b32 %r9, %r8;
            add.u32 %r10, %r9, %t; mad.lo.u32 %r11, %r10, 5, %r1; shr.u32 %r12, %r11, 1; min.u32 %r13, %r12, 70;
            mad.wide.u32 %d0, %r13, 8, %data; add.u64 %d1, %d0, 128; sub.u32 %r15, %r11, %r9; cvt.u64.u32 %d2, %r15;
            setp.gt.u32 %p2, %r9, 4; and.pred %p3, %p1, %p2; {extra}
            @%p1 red.global.add.u64 [%d1], 1000; @%p3 red.global.add.u64 [%d1], %d2; end:"
        );
        let counters = Case::new(32, body).data(values.into_iter().chain([0; 142])).run().split_off(32);
        let distinct = BTreeSet::from_iter(lanes(members).map(|lane| values[lane as usize])).len() as u32;
        let leader = members.trailing_zeros();
        let (mut expected, number) = (vec![0; 142], (distinct + leader) * 5 + values[leader as usize]);
        expected[2 * (number / 2).min(70) as usize] = 1000 + if distinct > 4 { number - distinct } else { 0 };
        assert_eq!(counters, expected, "round {round}");
    }
}

#[test]
fn lanes_on_both_sides_of_a_branch_shuffle_together() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra low;
        add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bra end;
        low: add.u32 %r2, %t, 200; shfl.sync.bfly.b32 %r0, %r2, 16, 31, -1;
        end: st.global.u32 [%own], %r0;";
    Case::new(32, body).gives(|t| if t < 16 { 116 + t } else { 184 + t });
}

const TILE: &str = ".shared .align 4 .b8 tile[4096];";

#[test]
fn a_barrier_orders_warps_and_ignores_threads_that_have_exited() {
    let body = "setp.ge.u32 %p0, %t, 70; @%p0 exit;
        mad.lo.u32 %r0, %t, 4, tile; st.shared.u32 [%r0], %t; bar.sync 0;
        mad.lo.s32 %r0, %t, -4, tile; ld.shared.u32 %r1, [%r0+276]; st.global.u32 [%own], %r1;";
    Case::new(1024, body).declaring(TILE).gives(|t| 69u32.saturating_sub(t));
}

#[test]
fn barriers_reduce_over_the_block() {
    let body = "setp.lt.u32 %p0, %t, 45; bar.red.popc.u32 %r0, 0, %p0;
        bar.red.and.pred %p1, 0, %p0; @%p1 add.u32 %r0, %r0, 1000;
        bar.red.or.pred %p1, 0, !%p0; @%p1 add.u32 %r0, %r0, 100; st.global.u32 [%own], %r0;";
    Case::new(77, body).gives(|_| 145);
    Case::new(45, body).gives(|_| 1045);
}

#[test]
fn named_barriers_pass_values_from_a_producer_to_a_consumer() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 1; setp.lt.u32 %p0, %t, 32; @%p0 bra consume;
        produce: st.shared.u32 [tile], %r1; bar.arrive 1, 64; bar.sync 2, 64;
        add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, 4; @%p0 bra produce; exit;
        consume: bar.sync 1, 64; ld.shared.u32 %r2, [tile]; bar.arrive 2, 64; mad.lo.u32 %r0, %r0, 10, %r2;
        setp.lt.u32 %p0, %r2, 4; @%p0 bra consume; st.global.u32 [%own], %r0;";
    Case::new(64, body).declaring(TILE).gives(|t| if t < 32 { 1234 } else { 0 });
}

#[test]
fn a_lock_that_lanes_of_one_warp_compete_for_is_passed_on() {
    let body = "spin: atom.global.cas.b32 %r0, [%data], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.volatile.global.u32 %r1, [%data+4]; add.u32 %r1, %r1, 1; st.volatile.global.u32 [%data+4], %r1;
        atom.global.exch.b32 %r0, [%data], 0;";
    let case = Case::new(64, body).blocks(3).data([0; 2]);
    assert_eq!(case.run(), [0, 192]);
    assert!(case.launch(Default::default(), 2).2.unwrap().early_releases > 0);
}

#[test]
fn a_block_can_wait_for_later_ones() {
    let body = "setp.eq.u32 %p0, %t, 0; @%p0 red.global.add.u32 [%data+1024], 1;
        spin: ld.acquire.gpu.global.u32 %r0, [%data+1024]; setp.lt.u32 %p0, %r0, 8; @%p0 bra spin;
        st.global.u32 [%own], %r0;";
    Case::new(32, body).blocks(8).data([0; 257]).gives(|_| 8);
}

#[test]
fn a_match_of_all_leaves_out_the_lanes_that_have_exited() {
    let body = "setp.ge.u32 %p0, %t, 20; @%p0 exit; match.all.sync.b32 %r0, 7, -1; st.global.u32 [%own], %r0;";
    Case::new(32, body).gives(|thread| if thread < 20 { 0xf_ffff } else { 0 });
}
