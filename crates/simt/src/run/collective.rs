//! Votes, shuffles, matches and reductions across a warp's lanes.

use std::marker::PhantomData;

use whyslow_ptx::Type;

use super::context::Context;
use super::lanes::{ALL, Isa, LANES, Lanes, Portable, Word, each, first, has, lanes_of, truth};
use super::select::{Operation, built};
use super::{Flow, Op, Run};
use crate::Engine;
use crate::translate::ir::Action;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Collective {
    /// `bar.warp.sync`
    Meet,
    Ballot,
    /// The bits of a ballot, counted.
    Count,
    All,
    Any,
    Uniform,
    MatchAny,
    MatchAll,
    /// Whether no lower lane matches.
    IsFirst,
    /// How many lanes are such. Its members are always the active lanes.
    Distinct,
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
    fn over<I: Isa>(self, values: &Lanes<u32>, mask: u32) -> u32 {
        #[inline(always)]
        fn fold<I: Isa>(values: &Lanes<u32>, mask: u32, neutral: u32, combine: impl Fn(u32, u32) -> u32) -> u32 {
            let (mut values, mut masked, mut total) = (values, None, neutral);
            if mask != ALL {
                let masked = masked.insert([neutral; LANES]);
                I::blend(masked, values, mask);
                values = masked;
            }
            for &value in values {
                total = combine(total, value);
            }
            total
        }
        match self {
            Self::Add => fold::<I>(values, mask, 0, u32::wrapping_add),
            Self::And => fold::<I>(values, mask, ALL, |a, b| a & b),
            Self::Or => fold::<I>(values, mask, 0, |a, b| a | b),
            Self::Xor => fold::<I>(values, mask, 0, |a, b| a ^ b),
            Self::Least(0) => fold::<I>(values, mask, ALL, u32::min),
            Self::Least(ALL) => fold::<I>(values, mask, 0, u32::max),
            Self::Least(flip) => fold::<I>(&each(|lane| values[lane] ^ flip), mask, ALL, u32::min) ^ flip,
        }
    }
}

/// The lanes that the active ones name as members.
pub(super) fn members(context: &Context, op: &Op, mask: u32) -> u32 {
    Reduction::Or.over::<Portable>(context.read(op.sources[0]), mask)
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
        context.write::<I, _>(op.result, results, mask)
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

/// Whether one lane names all that are present. PTX then requires that they all name the same.
#[inline(always)]
fn is_one_group(members: &Lanes<u32>, present: u32) -> bool {
    present & !members[first(present)] == 0
}

struct Count;

impl Exchange<u32> for Count {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<u32>) -> Lanes<u32> {
        let (members, ayes) = (context.read::<u32>(op.sources[0]), I::nonzero(values) & present);
        if is_one_group(members, present) {
            return [ayes.count_ones(); LANES];
        }
        each(|lane| (members[lane] & ayes).count_ones())
    }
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

/// The first lane of each run of equal values. Only these need be compared with the others.
#[inline(always)]
fn heads<I: Isa, W: Word>(values: &Lanes<W>, present: u32) -> u32 {
    present & !(W::equal::<I>(values, &each(|lane| values[lane.saturating_sub(1)])) & present << 1)
}

/// The lowest lane with each value.
#[inline(always)]
fn firsts<I: Isa, W: Word>(values: &Lanes<W>, present: u32) -> u32 {
    let mut firsts = heads::<I, W>(values, present);
    let mut greatest = values[first(firsts)];
    for head in lanes_of(firsts & (firsts - 1)) {
        // Addresses mostly rise from lane to lane, and then each is new.
        if values[head] > greatest {
            greatest = values[head];
        } else if has(firsts, head) {
            let equal = W::equal::<I>(values, &[values[head]; LANES]) & firsts;
            firsts &= !(equal & (equal - 1));
        }
    }
    firsts
}

struct Distinct;

impl<W: Word> Exchange<W> for Distinct {
    #[inline(always)]
    fn results<I: Isa>(_: &Context, _: &Op, present: u32, values: &Lanes<W>) -> Lanes<u32> {
        [firsts::<I, W>(values, present).count_ones(); LANES]
    }
}

struct IsFirst;

impl<W: Word> Exchange<W> for IsFirst {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<W>) -> Lanes<u32> {
        if !is_one_group(context.read(op.sources[0]), present) {
            let peers = <Match as Exchange<W>>::results::<I>(context, op, present, values);
            return each(|lane| truth(peers[lane] & !(ALL << lane) == 0));
        }
        I::expand(firsts::<I, W>(values, present))
    }
}

struct Match;

impl<W: Word> Exchange<W> for Match {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<W>) -> Lanes<u32> {
        let mut peers = [0; LANES];
        for head in lanes_of(heads::<I, W>(values, present)) {
            let equal = W::equal::<I>(values, &[values[head]; LANES]);
            let are_equal = I::expand(equal);
            peers = each(|lane| peers[lane] | equal & are_equal[lane]);
        }
        let members = context.read::<u32>(op.sources[0]);
        if kind(op) != Collective::MatchAll {
            return each(|lane| peers[lane] & members[lane] & present);
        }
        each(|lane| members[lane] & present & truth(members[lane] & present & !peers[lane] == 0))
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
        let are_present = I::expand(present);
        let offered = each(|lane| values[lane] & are_present[lane]);
        I::permute(&offered, &each(|lane| if sources[lane] < LANES as u32 { sources[lane] } else { lane as u32 }))
    }
}

struct Reduce;

impl Exchange<u32> for Reduce {
    #[inline(always)]
    fn results<I: Isa>(context: &Context, op: &Op, present: u32, values: &Lanes<u32>) -> Lanes<u32> {
        let Collective::Reduce(reduction) = kind(op) else { unreachable!() };
        let members = context.read::<u32>(op.sources[0]);
        if is_one_group(members, present) {
            return [reduction.over::<I>(values, present); LANES];
        }
        let (mut results, mut remaining) = ([0; LANES], present);
        while remaining != 0 {
            let group = members[first(remaining)];
            let (total, same) = (reduction.over::<I>(values, group & present), I::equal_32(members, &[group; LANES]));
            I::blend(&mut results, &[total; LANES], same);
            remaining &= !same;
        }
        results
    }
}

pub(super) fn select(kind: Collective, wide: bool, engine: Engine) -> Run {
    match kind {
        Collective::Meet => built::<Meet>(engine),
        Collective::Count => built::<Cooperate<Count, u32>>(engine),
        Collective::Distinct if wide => built::<Cooperate<Distinct, u64>>(engine),
        Collective::Distinct => built::<Cooperate<Distinct, u32>>(engine),
        Collective::IsFirst if wide => built::<Cooperate<IsFirst, u64>>(engine),
        Collective::IsFirst => built::<Cooperate<IsFirst, u32>>(engine),
        Collective::MatchAny | Collective::MatchAll if wide => built::<Cooperate<Match, u64>>(engine),
        Collective::MatchAny | Collective::MatchAll => built::<Cooperate<Match, u32>>(engine),
        Collective::Shuffle(_) | Collective::InRange(_) => built::<Cooperate<Move, u32>>(engine),
        Collective::Reduce(_) => built::<Cooperate<Reduce, u32>>(engine),
        _ => built::<Cooperate<Vote, u32>>(engine),
    }
}
