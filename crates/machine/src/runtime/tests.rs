//! Checks the models against slow twins that search lists, and that are never spared an access.

mod memory;
mod twin;

use std::collections::VecDeque;

use fastrand::Rng;

use super::{BtbIndex, Predictor};
use crate::description::{self, Direction, Machine};

fn predictor(direction: Direction) -> Predictor {
    let shipped = Machine::load("rocket", &[]).unwrap().predictor;
    Predictor::new(description::Predictor { direction, btb_entries: 4, return_stack: 3, ..shipped }).unwrap()
}

/// The twin indexes one flat table as hardware does, shifting outcomes in from the top.
#[test]
fn counters_predict_what_a_flat_table_does() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (index_bits, counter_bits, history_bits) = (rng.u8(8..=10), rng.u8(1..=2), rng.u8(..=8));
        let history_hash_bits = rng.u8(..=history_bits);
        let entries = 1 << index_bits;
        let mut model = predictor(Direction::Counters { entries, counter_bits, history_bits, history_hash_bits });
        let (mut table, mut history) = (vec![0i32; entries as usize], 0u32);
        let branches: Vec<_> = (0..60).map(|_| (2 * rng.u32(..1 << 14), rng.f32())).collect();
        for step in 0..2000 {
            let (address, bias) = branches[rng.usize(..branches.len())];
            let taken = rng.f32() < bias;
            // 221 / 256 is √3/2 rounded down.
            let product = (221 >> (8 - history_bits)) * history % (1 << history_bits);
            let dropped = history_bits - history_hash_bits;
            let hash = if dropped == 0 { history } else { product >> dropped };
            let word = address / 4;
            let index = (word % entries) ^ (word / entries % 4) ^ (hash << (index_bits - history_hash_bits));
            let counter = &mut table[index as usize];
            let foreseen = (*counter >= 1 << (counter_bits - 1)) == taken;
            *counter = (*counter + if taken { 1 } else { -1 }).clamp(0, (1 << counter_bits) - 1);
            history = (history + (u32::from(taken) << history_bits)) / 2;
            assert_eq!(model.branch(address.into(), rng.bool(), taken), foreseen, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn static_directions_learn_nothing() {
    let (mut not_taken, mut backward_taken) = (predictor(Direction::NotTaken), predictor(Direction::BackwardTaken));
    for _ in 0..3 {
        assert!(not_taken.branch(0, true, false) && !not_taken.branch(0, true, true));
        assert!(backward_taken.branch(0, true, true) && !backward_taken.branch(0, false, true));
    }
}

#[test]
fn the_btb_is_a_queue_of_jumps_and_their_last_targets() {
    let mut rng = Rng::with_seed(1);
    let mut model = predictor(Direction::NotTaken);
    let mut queue = VecDeque::new();
    for _ in 0..2000 {
        let (pc, target) = (rng.u64(..7), rng.u64(..2));
        let held = queue.iter_mut().find(|(held, _)| *held == pc).map(|(_, old)| std::mem::replace(old, target));
        if held.is_none() {
            queue.push_front((pc, target));
            queue.truncate(4);
        }
        if pc < 3 {
            assert_eq!(model.direct_jump(BtbIndex(pc as u32)), held.is_some());
        } else {
            assert_eq!(model.indirect_jump(BtbIndex(pc as u32), target), held == Some(target));
        }
    }
}

#[test]
fn the_return_stack_forgets_the_oldest_calls() {
    let mut rng = Rng::with_seed(2);
    let mut model = predictor(Direction::NotTaken);
    let mut stack = VecDeque::new();
    // Returns outnumber calls, as after wrong paths, so the ring wraps around many times.
    for address in 1..5000 {
        if rng.u8(..5) < 2 {
            model.push_return(address.into());
            stack.push_front(address);
            stack.truncate(3);
        } else {
            assert_eq!(model.pop_return(), stack.pop_front().unwrap_or(0));
        }
    }
}

#[test]
fn only_an_empty_return_stack_leaves_returns_to_the_btb() {
    let mut model = predictor(Direction::NotTaken);
    assert_eq!([Some(8), Some(8), None].map(|jump| model.return_to(0x100, jump.map(BtbIndex))), [false, true, false]);
    model.push_return(0x200);
    assert!(!model.return_to(0x100, Some(BtbIndex(8))));
}

#[test]
fn a_settled_loop_loses_its_race_once_a_period() {
    let mut model =
        predictor(Direction::Counters { entries: 16, counter_bits: 1, history_bits: 4, history_hash_bits: 2 });
    for leaves_by_lower in [false, true, false] {
        let lost: Vec<_> = (1..=14).filter(|_| !model.race(10, 3, true)).collect();
        assert_eq!(lost, [7, 10, 13]);
        if leaves_by_lower {
            model.claim_word(8, false);
        } else {
            assert!(model.race(10, 3, false));
        }
    }
}

#[test]
fn the_upper_jump_of_a_word_hides_the_lower_one_once() {
    let mut model = predictor(Direction::NotTaken);
    let claims = [(8, false), (10, true), (12, false), (8, false), (8, false)];
    assert_eq!(claims.map(|(address, upper)| model.claim_word(address, upper)), [true, true, true, false, true]);
}
