//! The arithmetic of times. The graph is written once over [`Clock`], and so runs on vectors, on scalars and on a tape.

#[cfg(target_arch = "x86_64")]
pub mod x86;

use std::marker::PhantomData;

use crate::Category;

/// Times and spans in every scenario at once. Time zero is long past.
pub trait Clock {
    type Time: Copy;
    /// A number of cycles, or a mask of all ones where something is real and zeros where it is ideal.
    type Span: Copy;

    fn origin() -> Self::Time;
    fn span(cycles: u16) -> Self::Span;
    fn masked(span: Self::Span, mask: Self::Span) -> Self::Span;
    fn after(time: Self::Time, span: Self::Span) -> Self::Time;
    /// `time`, or zero where `mask` is.
    fn only(time: Self::Time, mask: Self::Span) -> Self::Time;
    /// `time` where `a` is later than `b`, and zero elsewhere.
    fn where_later(time: Self::Time, a: Self::Time, b: Self::Time) -> Self::Time;
    /// `time` where `a` is no later than `b`, and zero elsewhere.
    fn unless_later(time: Self::Time, a: Self::Time, b: Self::Time) -> Self::Time;
    /// `cycles` before `time`, or zero.
    fn before(time: Self::Time, cycles: u16) -> Self::Time;
    fn latest(&mut self, a: Self::Time, b: Self::Time) -> Self::Time;

    /// An edge whose weight `category` can idealise.
    #[inline(always)]
    fn delay(&mut self, time: Self::Time, cycles: u16, masks: &Masks<Self::Span>, category: Category) -> Self::Time {
        Self::after(time, Self::masked(Self::span(cycles), masks.real(category)))
    }

    /// The delay from an operation's issue to its result.
    #[inline(always)]
    fn execute(&mut self, issue: Self::Time, cycles: u16, masks: &Masks<Self::Span>, category: Category) -> Self::Time {
        self.delay(issue, cycles, masks, category)
    }
}

/// What is real in each scenario, for one group of nodes.
#[derive(Clone, Copy)]
pub struct Masks<S> {
    pub real: [S; Category::COUNT],
    /// One cycle where widths are real.
    pub tick: S,
}

impl<S: Copy> Masks<S> {
    #[inline(always)]
    pub fn real(&self, category: Category) -> S {
        self.real[category as usize]
    }
}

/// Unsigned 16-bit lanes. Sums and differences saturate.
pub trait Vector: Copy + Send + 'static {
    const LANES: usize;

    fn splat(value: u16) -> Self;
    fn read(lanes: &[u16]) -> Self;
    fn write(self, lanes: &mut [u16]);
    fn first(self) -> u16;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn most(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn where_greater(self, a: Self, b: Self) -> Self;
    fn unless_greater(self, a: Self, b: Self) -> Self;
}

/// The clock with a scenario in each lane of `V`.
pub struct SideBySide<V>(pub PhantomData<V>);

impl<V: Vector> Clock for SideBySide<V> {
    type Time = V;
    type Span = V;

    #[inline(always)]
    fn origin() -> V {
        V::splat(0)
    }
    #[inline(always)]
    fn span(cycles: u16) -> V {
        V::splat(cycles)
    }
    #[inline(always)]
    fn masked(span: V, mask: V) -> V {
        span.and(mask)
    }
    #[inline(always)]
    fn after(time: V, span: V) -> V {
        time.plus(span)
    }
    #[inline(always)]
    fn only(time: V, mask: V) -> V {
        time.and(mask)
    }
    #[inline(always)]
    fn where_later(time: V, a: V, b: V) -> V {
        time.where_greater(a, b)
    }
    #[inline(always)]
    fn unless_later(time: V, a: V, b: V) -> V {
        time.unless_greater(a, b)
    }
    #[inline(always)]
    fn before(time: V, cycles: u16) -> V {
        time.minus(V::splat(cycles))
    }
    #[inline(always)]
    fn latest(&mut self, a: V, b: V) -> V {
        a.most(b)
    }
}

/// Unlike `array::from_fn`, this is always inlined, and so vectorised.
#[inline(always)]
fn each_lane<const N: usize>(value: impl Fn(usize) -> u16) -> [u16; N] {
    let mut lanes = [0; N];
    for (lane, slot) in lanes.iter_mut().enumerate() {
        *slot = value(lane);
    }
    lanes
}

/// Plain integers: one is the scalar twin, and several suit any host's compiler to vectorise.
impl<const N: usize> Vector for [u16; N] {
    const LANES: usize = N;

    #[inline(always)]
    fn splat(value: u16) -> Self {
        [value; N]
    }
    #[inline(always)]
    fn read(lanes: &[u16]) -> Self {
        each_lane(|lane| lanes[lane])
    }
    #[inline(always)]
    fn write(self, lanes: &mut [u16]) {
        lanes[..N].copy_from_slice(&self);
    }
    #[inline(always)]
    fn first(self) -> u16 {
        self[0]
    }
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        each_lane(|lane| self[lane].saturating_add(other[lane]))
    }
    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        each_lane(|lane| self[lane].saturating_sub(other[lane]))
    }
    #[inline(always)]
    fn most(self, other: Self) -> Self {
        each_lane(|lane| self[lane].max(other[lane]))
    }
    #[inline(always)]
    fn least(self, other: Self) -> Self {
        each_lane(|lane| self[lane].min(other[lane]))
    }
    #[inline(always)]
    fn and(self, other: Self) -> Self {
        each_lane(|lane| self[lane] & other[lane])
    }
    #[inline(always)]
    fn where_greater(self, a: Self, b: Self) -> Self {
        each_lane(|lane| if a[lane] > b[lane] { self[lane] } else { 0 })
    }
    #[inline(always)]
    fn unless_greater(self, a: Self, b: Self) -> Self {
        each_lane(|lane| if a[lane] > b[lane] { 0 } else { self[lane] })
    }
}
