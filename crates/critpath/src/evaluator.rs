//! Runs nodes through any number of scenarios, in the widest vectors that the host has.

use std::marker::PhantomData;
use std::ops::Range;

use crate::clock::{Masks, SideBySide, Vector};
use crate::node::Node;
use crate::shape::Shape;
use crate::timeline::{Now, Timeline};
use crate::{Categories, Category};

/// The time of the first dispatch, late enough for time zero to be long past.
pub const START: u16 = 256;
/// Lanes hold times relative to a base that follows commit at this distance. Earlier times round up to the base.
const PAST: u16 = 24 << 10;
/// Later times than this after commit round down.
const FUTURE: u16 = 16 << 10;
/// How far times can move before the base must.
const HEADROOM: u16 = u16::MAX - PAST - FUTURE;
const MOST_LANES: usize = 48;

/// What evaluates scenarios. All give the same results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lanes {
    /// The widest vectors that the host has.
    #[default]
    Widest,
    /// At most 256 bits.
    Narrow,
    /// Whatever the compiler makes of arrays.
    Portable,
    /// One scenario at a time.
    Scalar,
}

/// How the first scenario's times moved at one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub dispatch: u16,
    pub commit: u16,
    /// How long the window was empty before it.
    pub drained: u16,
    /// How long after the back end had room it was dispatched.
    pub starved: u16,
}

/// Consecutive nodes whose cycles go to one row of a table with a column for each scenario.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub end: usize,
    pub row: usize,
}

/// Nodes to evaluate.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub nodes: &'a [Node],
    /// They cover the nodes in order.
    pub stretches: &'a [Stretch],
    pub weight: u64,
}

pub struct Evaluator {
    shares: Vec<Box<dyn Share>>,
}

impl Evaluator {
    pub fn new(shape: &Shape, scenarios: usize, lanes: Lanes) -> Self {
        #[cfg(target_arch = "x86_64")]
        if scenarios > 1 {
            use crate::clock::x86;
            if lanes == Lanes::Widest && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl") {
                return Self::with::<x86::Avx512>(shape, scenarios, run_avx512);
            }
            if matches!(lanes, Lanes::Widest | Lanes::Narrow) && is_x86_feature_detected!("avx2") {
                return Self::with::<x86::Avx2>(shape, scenarios, run_avx2);
            }
        }
        if scenarios == 1 || lanes == Lanes::Scalar {
            return Self::with::<[u16; 1]>(shape, scenarios, Part::run);
        }
        Self::with::<[u16; 40]>(shape, scenarios, Part::run)
    }

    fn with<V: Vector>(shape: &Shape, scenarios: usize, run: Run<V>) -> Self {
        let part = |first: usize| -> Box<dyn Share> {
            let columns = first..scenarios.min(first + V::LANES);
            let (timeline, now) = Part::start(shape);
            let shape = shape.clone();
            Box::new(Part { shape, run, scenarios, columns, groups: Vec::new(), timeline, now, headroom: HEADROOM })
        };
        Self { shares: (0..scenarios).step_by(V::LANES).map(part).collect() }
    }

    /// Defines the next group of nodes by what each scenario idealises in it.
    pub fn add_group(&mut self, ideal: &[Categories]) {
        self.shares.iter_mut().for_each(|share| share.add_group(ideal));
    }

    /// Empties the core.
    pub fn restart(&mut self) {
        self.shares.iter_mut().for_each(|share| share.restart());
    }

    /// Adds each stretch's weighted cycles to its row of `table` and the whole batch's unweighted ones to `total`.
    /// `progress` is as long as the nodes, and gets the first scenario's.
    pub fn run(&mut self, batch: Batch, table: &mut [u64], total: &mut [u64], progress: &mut [Progress]) {
        // The first share writes `progress` last.
        self.shares.iter_mut().rev().for_each(|share| share.evaluate(batch, table, total, progress));
    }
}

/// As many scenarios as one vector holds.
trait Share: Send {
    fn add_group(&mut self, ideal: &[Categories]);
    fn restart(&mut self);
    fn evaluate(&mut self, batch: Batch, table: &mut [u64], total: &mut [u64], progress: &mut [Progress]);
}

type Run<V> = unsafe fn(&mut Part<V>, Batch, &mut [u64], &mut [u64], &mut [Progress]);

struct Part<V> {
    shape: Shape,
    run: Run<V>,
    scenarios: usize,
    columns: Range<usize>,
    groups: Vec<Masks<V>>,
    timeline: Timeline<V>,
    now: Now<V>,
    headroom: u16,
}

macro_rules! compiled_for {
    ($name:ident, $vector:ident, $features:literal) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        fn $name(
            part: &mut Part<crate::clock::x86::$vector>,
            batch: Batch,
            table: &mut [u64],
            total: &mut [u64],
            progress: &mut [Progress],
        ) {
            part.run(batch, table, total, progress)
        }
    };
}
compiled_for!(run_avx2, Avx2, "avx2");
compiled_for!(run_avx512, Avx512, "avx512bw,avx512vl");

impl<V: Vector> Share for Part<V> {
    fn add_group(&mut self, ideal: &[Categories]) {
        let real = Category::ALL.map(|category| {
            let mut lanes = [0; MOST_LANES];
            for (lane, ideal) in lanes.iter_mut().zip(&ideal[self.columns.clone()]) {
                *lane = if ideal.contains(category) { 0 } else { u16::MAX };
            }
            V::read(&lanes)
        });
        self.groups.push(Masks { real, tick: real[Category::Bw as usize].and(V::splat(1)) });
    }

    fn restart(&mut self) {
        (self.timeline, self.now) = Self::start(&self.shape);
        self.headroom = HEADROOM;
    }

    fn evaluate(&mut self, batch: Batch, table: &mut [u64], total: &mut [u64], progress: &mut [Progress]) {
        // SAFETY: `Evaluator::new` chose `run` for features that the host has.
        unsafe { (self.run)(self, batch, table, total, progress) }
    }
}

impl<V: Vector> Part<V> {
    fn start(shape: &Shape) -> (Timeline<V>, Now<V>) {
        (Timeline::new(shape, V::splat(0), V::splat(START)), Now::new(V::splat(START)))
    }

    #[inline(always)]
    fn run(&mut self, batch: Batch, table: &mut [u64], total: &mut [u64], progress: &mut [Progress]) {
        match self.shape.in_order {
            true => self.run_as::<true>(batch, table, total, progress),
            false => self.run_as::<false>(batch, table, total, progress),
        }
    }

    #[inline(always)]
    fn run_as<const IN_ORDER: bool>(
        &mut self,
        batch: Batch,
        table: &mut [u64],
        total: &mut [u64],
        progress: &mut [Progress],
    ) {
        let clock = &mut SideBySide(PhantomData);
        let (mut now, mut headroom) = (self.now, self.headroom);
        let mut next = 0;
        for stretch in batch.stretches {
            while next < stretch.end {
                let since = now.commit;
                let nodes = &batch.nodes[next..stretch.end];
                let mut done = nodes.len();
                for (index, (node, progress)) in nodes.iter().zip(&mut progress[next..stretch.end]).enumerate() {
                    let Some(left) = headroom.checked_sub(node.reach) else {
                        done = index;
                        break;
                    };
                    headroom = left;
                    let before = now;
                    let masks = &self.groups[usize::from(node.group)];
                    let passage = self.timeline.step::<_, IN_ORDER>(clock, &mut now, node, masks);
                    *progress = Progress {
                        dispatch: now.dispatch.minus(before.dispatch).first(),
                        commit: now.commit.minus(before.commit).first(),
                        drained: passage.dispatch.minus(before.commit).first(),
                        starved: passage.dispatch.minus(passage.room).first(),
                    };
                }
                next += done;
                let mut elapsed = [0; MOST_LANES];
                now.commit.minus(since).write(&mut elapsed);
                let row = &mut table[stretch.row * self.scenarios..][self.columns.clone()];
                for ((row, total), cycles) in row.iter_mut().zip(&mut total[self.columns.clone()]).zip(elapsed) {
                    *row += u64::from(cycles) * batch.weight;
                    *total += u64::from(cycles);
                }
                if next < stretch.end {
                    self.rebase(&mut now);
                    headroom = HEADROOM;
                }
            }
        }
        (self.now, self.headroom) = (now, headroom);
    }

    #[inline(always)]
    fn rebase(&mut self, now: &mut Now<V>) {
        let shift = now.commit.minus(V::splat(PAST));
        let limit = V::splat(PAST + FUTURE);
        for times in self.timeline.times() {
            for time in times {
                *time = time.minus(shift).least(limit);
            }
        }
        now.dispatch = now.dispatch.minus(shift);
        now.commit = now.commit.minus(shift);
    }
}
