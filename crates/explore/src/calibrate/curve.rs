//! Reads capacities off measured curves.

/// Cycles against a growing number of instructions, pages or bytes.
#[derive(Clone, Debug, Default)]
pub struct Curve(pub Vec<(u64, f64)>);

impl Curve {
    /// Noise adds time, and more work never takes less: each point is at most the best of those after it.
    fn floor(&self) -> Vec<(f64, f64)> {
        let mut least = f64::INFINITY;
        let lowered = self.0.iter().rev().map(|&(amount, cycles)| {
            least = least.min(cycles);
            (amount as f64, least)
        });
        let mut points: Vec<_> = lowered.collect();
        points.reverse();
        points
    }

    /// The amount at which the curve passes `cycles`. `None` if it starts above that or never gets there.
    pub fn crossing(&self, cycles: f64) -> Option<f64> {
        let points = self.floor();
        let [(x0, y0), (x1, y1)] = *points.array_windows().find(|[low, high]| low.1 < cycles && cycles <= high.1)?;
        Some(x0 + (x1 - x0) * (cycles - y0) / (y1 - y0))
    }

    /// The middle of the curve's steepest stretch, if that rises by a third of where the curve starts.
    pub fn step(&self) -> Option<f64> {
        let points = self.floor();
        let stretches = points.array_windows().map(|[low, _, _, high]| (low.1, high.1));
        let (low, high) = stretches.max_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)))?;
        self.crossing(low.midpoint(high)).filter(|_| high - low > points[0].1 / 3.0)
    }

    /// The cycles at the first point that is at least `amount`, or else at the last.
    pub fn at(&self, amount: f64) -> Option<f64> {
        let points = self.floor();
        points.iter().find(|point| point.0 >= amount).or(points.last()).map(|point| point.1)
    }

    /// The most bytes that were nearly all found in a cache, given the cycles of a `hit` in it and of a `miss`.
    ///
    /// Past its size a cache may keep nothing of a sweep, or as much as fits. Both give the same answer here.
    pub fn capacity(&self, hit: f64, miss: f64) -> Option<f64> {
        let held = |(bytes, cycles): (f64, f64)| {
            let hits = ((miss - cycles) / (miss - hit)).min(1.0);
            // Further on, a shared cache owes its hits to the speed of the sweep, which few programs match.
            (hits >= 0.9).then_some(bytes * hits)
        };
        self.floor().into_iter().filter(|_| miss > hit).filter_map(held).max_by(f64::total_cmp)
    }
}

/// From `first` to at most `last`, in `per_doubling` equal steps between one power of two and the next.
pub fn ladder(first: u64, last: u64, per_doubling: u64) -> impl Iterator<Item = u64> {
    let next = move |amount: &u64| Some(amount + ((1 << amount.ilog2()) / per_doubling).max(1));
    std::iter::successors(Some(first), next).take_while(move |amount| *amount <= last)
}

/// The sample that this share of them are below.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let index = ((samples.len() - 1) as f64 * share).round() as usize;
    *samples.select_nth_unstable_by(index, f64::total_cmp).1
}
