//! Keeps what the intervals need of the windows, in memory that does not depend on their number.
//!
//! Neighbouring strata are taken in pairs, and the square of the difference between their windows estimates the
//! variance that they add. Differences with random signs can be summed before they are squared, so a fixed number of
//! sums is enough. The sums are linear, so any combination of the quantities can be formed when the run has ended.

use whyslow_critpath::Totals;
use whyslow_profile::{Categories, Estimate};

use super::schedule::Progress;
use super::values::{SLOT_KINDS, quantities};

const SUMS: usize = 64;
/// Fewer windows say little of the variance.
const FEWEST_FOR_MARGIN: u64 = 32;

/// The sums of one quantity.
#[derive(Clone, Copy)]
pub struct Sums([f64; SUMS]);

impl Sums {
    pub const ZERO: Self = Self([0.0; SUMS]);

    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.0.iter_mut().zip(&other.0).for_each(|(sum, term)| *sum += factor * term);
    }

    /// The variance of the quantity's estimate, widened as Student's t is for the few terms that it may rest on.
    pub fn variance(&self) -> f64 {
        let [squares, fourths] = [2, 4].map(|power| self.0.iter().map(|sum| sum.powi(power)).sum::<f64>());
        if fourths == 0.0 {
            return 0.0;
        }
        // Satterthwaite's degrees of freedom, and a series for the quantile. When one sum dwarfs the rest, a pair has
        // lain across a change of phase, which overstates the variance already.
        let freedom = (3.0 * squares * squares / fourths - 2.0).clamp(5.0, SUMS as f64);
        let quantile = 1.96 + 2.37 / freedom + 2.82 / freedom.powi(2) + 2.56 / freedom.powi(3);
        Estimate::within(0.0, quantile * squares.sqrt()).variance
    }
}

/// The weighted totals of one function, and their sums.
#[derive(Default)]
pub struct Tap {
    pub cycles: f64,
    /// A measure of the same code whose total over the whole run is known.
    pub yardstick: f64,
    /// The windows that have met it.
    pub windows: u64,
    latest_window: Option<u64>,
    /// Of `cycles` and `yardstick`. Absent until a sampled window has met it.
    pub sums: Option<Box<[Sums; 2]>>,
}

pub struct Spread {
    /// For each of [`quantities`].
    pub sums: Vec<Sums>,
    /// Those that were drawn.
    windows: u64,
    /// Those that measured anything.
    pub measured: u64,
    latest_measured: Option<u64>,
    weight: f64,
    /// What the current window's unweighted results are multiplied by.
    factor: f64,
    random: fastrand::Rng,
    /// For [`Spread::progress`]: the weighted cycles, and how far they were from what each function's earlier
    /// windows would have foretold.
    cycles: f64,
    surprises: Sums,
    /// Weighted cycles that are due to the predictor's short training.
    pub doubtful_cycles: f64,
}

impl Spread {
    /// The first window is the start of the run, which stands for nothing but itself.
    pub fn new(scenarios: &[Categories], seed: u64) -> Self {
        let (sums, random) = (vec![Sums::ZERO; scenarios.len() + SLOT_KINDS], fastrand::Rng::with_seed(!seed));
        Self {
            sums,
            windows: 0,
            measured: 0,
            latest_measured: None,
            weight: 1.0,
            factor: 0.0,
            random,
            cycles: 0.0,
            surprises: Sums::ZERO,
            doubtful_cycles: 0.0,
        }
    }

    pub fn next_window(&mut self, weight: u64) {
        let is_negative = if self.windows.is_multiple_of(2) { self.random.bool() } else { self.factor > 0.0 };
        self.windows += 1;
        self.weight = weight as f64;
        // The window itself is known, so only the rest of its stratum is uncertain.
        self.factor = (self.weight * (self.weight - 1.0)).sqrt() * if is_negative { -1.0 } else { 1.0 };
    }

    /// Roughly, were the run to end now.
    pub fn progress(&self) -> Progress {
        let margin = Estimate { value: 0.0, variance: self.surprises.variance() }.margin().hypot(self.doubtful_cycles);
        let [margin, doubt] = [margin, self.doubtful_cycles].map(|cycles| cycles / self.cycles.max(1.0));
        Progress { margin: (self.windows >= FEWEST_FOR_MARGIN).then_some(margin), doubt }
    }

    fn index(&self) -> usize {
        self.windows.div_ceil(2) as usize % SUMS
    }

    /// Adds unweighted results of the current window.
    pub fn add_totals(&mut self, totals: &Totals) {
        self.measured += u64::from(self.latest_measured.replace(self.windows) != Some(self.windows));
        let index = self.index();
        self.sums.iter_mut().zip(quantities(totals)).for_each(|(sums, value)| sums.0[index] += self.factor * value);
    }

    /// Brings a function up to its new weighted totals, whose growth is from the current window.
    pub fn add_function(&mut self, tap: &mut Tap, cycles: f64, yardstick: f64) {
        let growth = [cycles - tap.cycles, yardstick - tap.yardstick];
        let foretold = growth[1] * if tap.yardstick > 0.0 { tap.cycles / tap.yardstick } else { 1.0 };
        self.cycles += growth[0];
        self.surprises.0[self.index()] += self.factor * (growth[0] - foretold) / self.weight;
        (tap.cycles, tap.yardstick) = (cycles, yardstick);
        tap.windows += u64::from(tap.latest_window.replace(self.windows) != Some(self.windows));
        if self.factor != 0.0 {
            let sums = tap.sums.get_or_insert_with(|| Box::new([Sums::ZERO; 2]));
            sums.iter_mut()
                .zip(growth)
                .for_each(|(sums, value)| sums.0[self.index()] += self.factor * value / self.weight);
        }
    }
}
