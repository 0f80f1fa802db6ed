//! What the predictor can and cannot learn.

use whyslow_critpath::Predictor;
use whyslow_isa::Control;

use crate::stream::{core, shipped};

const TURNS: u64 = 20_000;

/// Mispredictions per turn, once trained.
fn rate(mut turn: impl FnMut(&mut Predictor, u64) -> bool) -> f64 {
    let mut predictor = Predictor::new(&shipped("zen3")).unwrap();
    (0..2 * TURNS).filter(|&number| turn(&mut predictor, number) && number >= TURNS).count() as f64 / TURNS as f64
}

fn branch(predictor: &mut Predictor, pc: u64, taken: bool) -> bool {
    predictor.mispredicts(pc, pc + 2, Control::Branch, taken, if taken { pc + 64 } else { pc + 2 })
}

/// The branch ends a turn of a loop.
fn in_loop(predictor: &mut Predictor, taken: bool) -> bool {
    branch(predictor, 0x1000, taken) | branch(predictor, 0x2000, true)
}

#[test]
fn a_loop_s_exit_is_learnt_while_the_history_spans_it() {
    let exits_missed = |trips: u64| rate(|predictor, turn| in_loop(predictor, turn % trips != 0)) * trips as f64;
    assert_eq!([3, 20, 90].map(exits_missed), [0.0; 3]);
    assert!(exits_missed(500) >= 1.0);
}

#[test]
fn a_long_pattern_is_learnt_but_noise_is_not() {
    let mut random = fastrand::Rng::with_seed(1);
    let pattern: Vec<_> = (0..500).map(|_| random.bool()).collect();
    assert!(rate(|predictor, turn| in_loop(predictor, pattern[turn as usize % 500])) < 0.01);
    assert!((rate(|predictor, _| in_loop(predictor, random.bool())) - 0.5).abs() < 0.02);
    let biased = rate(|predictor, _| in_loop(predictor, random.u8(0..10) > 0));
    assert!((0.09..0.125).contains(&biased), "{biased}");
}

#[test]
fn a_branch_that_repeats_an_earlier_one_is_free() {
    let mut random = fastrand::Rng::with_seed(2);
    let second = rate(|predictor, _| {
        let taken = random.bool();
        branch(predictor, 0x500, taken);
        in_loop(predictor, taken)
    });
    assert!(second < 0.01, "{second}");
}

#[test]
fn an_interpreter_s_dispatch_is_learnt_from_its_path() {
    let mut random = fastrand::Rng::with_seed(3);
    let program: Vec<_> = (0..200).map(|_| random.u64(0..8)).collect();
    let dispatch = |predictor: &mut Predictor, opcode: u64| {
        let handler = 0x4000 + opcode * 32;
        predictor.mispredicts(0x1000, 0x1002, Control::IndirectJump, true, handler)
            | predictor.mispredicts(handler + 8, handler + 10, Control::Jump, true, 0x1000)
    };
    let repeating = rate(|predictor, turn| dispatch(predictor, program[turn as usize % 200]));
    assert!(repeating < 0.02, "{repeating}");
    assert!(rate(|predictor, _| dispatch(predictor, random.u64(0..8))) > 0.8);
}

#[test]
fn returns_are_right_as_deep_as_the_stack_even_if_their_calls_were_only_followed() {
    let mut predictor = Predictor::new(&core(&[])).unwrap();
    (1..=6).for_each(|depth| predictor.follow(depth * 100, depth * 100 + 4, Control::Call, true, 0));
    let wrong = (1..=6).rev().map(|depth| predictor.mispredicts(8, 12, Control::Return, true, depth * 100 + 4));
    assert_eq!(wrong.collect::<Vec<_>>(), [false, false, false, false, true, true]);
}
