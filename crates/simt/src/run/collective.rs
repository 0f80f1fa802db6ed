//! Votes, shuffles, matches and reductions across a warp's lanes.

use std::marker::PhantomData;

use whyslow_ptx::Type;

use super::context::Context;
use super::lanes::{ALL, Isa, LANES, Lanes, Word, each, first, has, lanes_of, truth};
use super::select::{Operation, built};
use super::{Flow, Op, Run};
use crate::Engine;
use crate::translate::ir::Action;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Collective {
    /// `bar.warp.sync`
    Meet,
    Ballot,
    All,
    Any,
    Uniform,
    MatchAny,
    MatchAll,
    Elect,
    Shuffle(Shuffle),
    /// A shuffle's second result.
    InRange(Shuffle),
    Reduce(Reduction),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reduction {
    Add,
    And,
    Or,
    Xor,
    /// The least value after flipping these bits, which gives the minimum and the maximum of both signs.
    Least(u32),
}

impl Shuffle {
    pub fn named(name: &str) -> Option<Self> {
        let modes = [("up", Self::Up), ("down", Self::Down), ("bfly", Self::Butterfly), ("idx", Self::Index)];
        modes.into_iter().find(|mode| mode.0 == name).map(|mode| mode.1)
    }

    /// Each lane's source lane, or `LANES` if that is out of range.
    #[inline(always)]
    fn sources(self, b: &Lanes<u32>, c: &Lanes<u32>) -> Lanes<u32> {
        each(
            #[inline(always)]
            |index| {
                let (lane, b, segment) = (index as i32, b[index] as i32 & 31, c[index] as i32 >> 8 & 31);
                let bound = lane & segment | c[index] as i32 & 31 & !segment;
                let (source, valid) = match self {
                    Self::Up => (lane - b, lane - b >= bound),
                    Self::Down => (lane + b, lane + b <= bound),
                    Self::Butterfly => (lane ^ b, lane ^ b <= bound),
                    Self::Index => (lane & segment | b & !segment, lane & segment | b & !segment <= bound),
                };
                if valid { source as u32 } else { LANES as u32 }
            },
        )
    }
}

impl Reduction {
    pub fn named(name: &str, ty: Type) -> Option<Self> {
        let sign = u32::from(ty.is_signed()) << 31;
        match name {
            _ if ty.is_float() => None,
            "add" => Some(Self::Add),
            "and" => Some(Self::And),
            "or" => Some(Self::Or),
            "xor" => Some(Self::Xor),
            "min" => Some(Self::Least(sign)),
            "max" => Some(Self::Least(!sign)),
            _ => None,
        }
    }

    #[inline(always)]
    fn over(self, values: &Lanes<u32>, mask: u32) -> u32 {
        #[inline(always)]
        fn fold(values: Lanes<u32>, mask: u32, neutral: u32, combine: impl Fn(u32, u32) -> u32) -> u32 {
            let mut total = neutral;
            for value in each(|lane| if has(mask, lane) { values[lane] } else { neutral }) {
                total = combine(total, value);
            }
            total
        }
        match self {
            Self::Add => fold(*values, mask, 0, u32::wrapping_add),
            Self::And => fold(*values, mask, ALL, |a, b| a & b),
            Self::Or => fold(*values, mask, 0, |a, b| a | b),
            Self::Xor => fold(*values, mask, 0, |a, b| a ^ b),
            Self::Least(flip) => fold(each(|lane| values[lane] ^ flip), mask, ALL, u32::min) ^ flip,
        }
    }
}

/// The lanes that the active ones name as members.
pub(super) fn members(context: &Context, op: &Op, mask: u32) -> u32 {
    Reduction::Or.over(context.read(op.sources[0]), mask)
}

/// Computes each lane's result, given the lanes that are present and their first operands.
trait Exchange<W> {
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<W>) -> Lanes<u32>;
}

struct Cooperate<E, W>(PhantomData<(E, W)>);

impl<E: Exchange<W>, W: Word> Operation for Cooperate<E, W> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        let gathered;
        let (present, values) = match &context.meeting {
            Some(meeting) => {
                gathered = each(|lane| W::truncate(meeting.values[lane]));
                (meeting.lanes, &gathered)
            }
            None if must_wait::<I>(context, op, mask) => return Flow::Wait,
            None => (mask, context.read(op.sources[1])),
        };
        let results = E::results::<I>(context, op, present, values);
        context.write(op.result, results, mask)
    }
}

#[inline(always)]
fn must_wait<I: Isa>(context: &Context, op: &Op, mask: u32) -> bool {
    let (absent, members) = (context.live & !mask, context.read::<u32>(op.sources[0]));
    absent != 0
        && matches!(op.action, Action::Collective { converged: false, .. })
        && I::nonzero(&each(|lane| members[lane] & absent)) & mask != 0
}

struct Meet;

impl Operation for Meet {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        if context.meeting.is_none() && must_wait::<I>(context, op, mask) { Flow::Wait } else { Flow::Next }
    }
}

fn kind(op: &Op) -> Collective {
    if let Action::Collective { kind, .. } = op.action { kind } else { unreachable!() }
}

struct Vote;

impl Exchange<u32> for Vote {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<u32>) -> Lanes<u32> {
        let (members, holds) = (context.read::<u32>(op.sources[0]), I::nonzero(values));
        let (ayes, noes) = (holds & present, !holds & present);
        match kind(op) {
            Collective::Ballot => each(|lane| members[lane] & ayes),
            Collective::Any => each(|lane| truth(members[lane] & ayes != 0)),
            Collective::All => each(|lane| truth(members[lane] & noes == 0)),
            Collective::Uniform => each(|lane| truth(members[lane] & ayes == 0 || members[lane] & noes == 0)),
            _ => each(|lane| (members[lane] & present).trailing_zeros()),
        }
    }
}

struct Match;

impl<W: Word> Exchange<W> for Match {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<W>) -> Lanes<u32> {
        // Only the first lane of each run of equal values need be compared with the others.
        let continuing = W::equal::<I>(values, &each(|lane| values[lane.saturating_sub(1)])) & present << 1;
        let mut peers = [0; LANES];
        for head in lanes_of(present & !continuing) {
            let equal = W::equal::<I>(values, &[values[head]; LANES]);
            peers = each(|lane| if has(equal, lane) { equal } else { peers[lane] });
        }
        let members = context.read::<u32>(op.sources[0]);
        if kind(op) == Collective::MatchAny {
            return each(|lane| peers[lane] & members[lane] & present);
        }
        each(|lane| members[lane] & truth(members[lane] & present & !peers[lane] == 0))
    }
}

struct Move;

impl Exchange<u32> for Move {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<u32>) -> Lanes<u32> {
        let (Collective::Shuffle(shuffle) | Collective::InRange(shuffle)) = kind(op) else { unreachable!() };
        let (b, c) = (context.read(op.sources[2]), context.read(op.sources[3]));
        let sources = match shuffle {
            Shuffle::Up => Shuffle::Up.sources(b, c),
            Shuffle::Down => Shuffle::Down.sources(b, c),
            Shuffle::Butterfly => Shuffle::Butterfly.sources(b, c),
            Shuffle::Index => Shuffle::Index.sources(b, c),
        };
        if let Collective::InRange(_) = kind(op) {
            return each(|lane| truth(sources[lane] < LANES as u32));
        }
        // What an absent lane gives is undefined. Zero repeats.
        let offered = each(|lane| values[lane] & truth(has(present, lane)));
        I::permute(&offered, &each(|lane| if sources[lane] < LANES as u32 { sources[lane] } else { lane as u32 }))
    }
}

struct Reduce;

impl Exchange<u32> for Reduce {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<u32>) -> Lanes<u32> {
        let Collective::Reduce(reduction) = kind(op) else { unreachable!() };
        let members = context.read::<u32>(op.sources[0]);
        let (mut results, mut remaining) = ([0; LANES], present);
        while remaining != 0 {
            let group = members[first(remaining)];
            let (total, same) = (reduction.over(values, group & present), I::equal_32(members, &[group; LANES]));
            if remaining == present && present & !same == 0 {
                return [total; LANES];
            }
            results = each(|lane| if has(same, lane) { total } else { results[lane] });
            remaining &= !same;
        }
        results
    }
}

pub(super) fn select(kind: Collective, wide: bool, engine: Engine) -> Run {
    match kind {
        Collective::Meet => built::<Meet>(engine),
        Collective::MatchAny | Collective::MatchAll if wide => built::<Cooperate<Match, u64>>(engine),
        Collective::MatchAny | Collective::MatchAll => built::<Cooperate<Match, u32>>(engine),
        Collective::Shuffle(_) | Collective::InRange(_) => built::<Cooperate<Move, u32>>(engine),
        Collective::Reduce(_) => built::<Cooperate<Reduce, u32>>(engine),
        _ => built::<Cooperate<Vote, u32>>(engine),
    }
}
