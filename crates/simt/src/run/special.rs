//! Special registers, and noticing that lanes spin.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::context::{Context, Poll};
use super::lanes::{Isa, LANES, each, lanes_of, truth};
use super::select::{Operation, built};
use super::{Flow, Op, Run};
use crate::Engine;
use crate::translate::ir::Action;

/// How often a poll must see the same thing before other warps get a turn, and before its lanes count as stuck.
const YIELD_AFTER: u32 = 4;
const STUCK_AFTER: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Special {
    Thread(usize),
    Block(usize),
    Lane,
    Warp,
    LaneMask {
        below: bool,
        own: bool,
        above: bool,
    },
    ActiveMask,
    /// The block's warp instructions so far.
    Clock,
    /// Where the running function's local variables start.
    Frame,
}

struct ActiveMask;

impl Operation for ActiveMask {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        context.write::<I, _>(op.result, [mask; LANES], mask)
    }
}

struct Read;

impl Operation for Read {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        let Action::Special(special) = op.action else { unreachable!() };
        let values = match special {
            Special::Thread(axis) => context.grid.thread_indices[context.warp][axis].0,
            Special::Block(axis) => [context.block[axis]; LANES],
            Special::Lane => each(|lane| lane as u32),
            Special::Warp => [context.warp as u32; LANES],
            Special::LaneMask { below, own, above } => {
                each(|lane| truth(below) & !(!0 << lane) | truth(own) & 1 << lane | truth(above) & !1 << lane)
            }
            Special::ActiveMask => [mask; LANES],
            Special::Frame => [context.frame.start; LANES],
            Special::Clock => return context.write::<I, _>(op.result, [context.executed; LANES], mask),
        };
        context.write::<I, _>(op.result, values, mask)
    }
}

pub(super) fn select(special: Special, engine: Engine) -> Run {
    if special == Special::ActiveMask { built::<ActiveMask>(engine) } else { built::<Read>(engine) }
}

/// Lanes spin if they keep loading the same values from the same addresses.
pub(super) fn poll(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let [value, address, ..] = op.sources;
    let seen = lanes_of(mask).fold(u64::from(mask), |sum, lane| {
        sum.wrapping_add(FxBuildHasher.hash_one((lane, context.get(value, lane), context.get(address, lane))))
    });
    let poll = &mut context.polls[op.site as usize];
    *poll = Poll { seen, repeats: if poll.seen == seen { poll.repeats.wrapping_add(1) } else { 0 } };
    match poll.repeats {
        repeats if repeats == 0 || repeats % YIELD_AFTER != 0 => Flow::Next,
        ..STUCK_AFTER => Flow::Yield,
        _ => Flow::Stuck,
    }
}
