//! Where the windows lie.
//!
//! The run is cut into strata, and each gets one window at a random place. So every instruction of a stratum is as
//! likely to be seen as any other, whatever period the program has, and no phase is passed over. Strata grow with the
//! square root of the position: the length of the run need not be known, a longer run gets narrower intervals, and it
//! spends a smaller share of its time on them.

/// While the cycles' interval is narrower than this share, strata are longer, up to so many times.
const MARGIN_ENOUGH: f64 = 0.008;
const MOST_THINNING: f64 = 4.0;

/// A stretch of the run that the graph measures. Positions count instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: u64,
    pub end: u64,
    /// How many like it make up its stratum.
    pub weight: u64,
}

pub struct Schedule {
    length: u64,
    /// A stratum at position `n` is this many times `√n` long.
    spread: u64,
    next_stratum: u64,
    random: fastrand::Rng,
}

impl Schedule {
    /// Windows of `length` for all that follows the `first` instructions.
    pub fn new(first: u64, length: u64, spread: u64, seed: u64) -> Self {
        Self { length, spread, next_stratum: first, random: fastrand::Rng::with_seed(seed) }
    }

    /// `margin` is the relative half-width of the cycles' interval so far, if that can be told.
    pub fn draw(&mut self, margin: Option<f64>) -> Window {
        let thinning = margin.map_or(1.0, |margin| (MARGIN_ENOUGH / margin).clamp(1.0, MOST_THINNING));
        let weight = ((thinning * (self.spread * self.next_stratum.isqrt()) as f64) as u64).div_ceil(self.length).max(1);
        let start = self.next_stratum + self.length * self.random.u64(..weight);
        self.next_stratum += self.length * weight;
        Window { start, end: start + self.length, weight }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(seed: u64, run: u64) -> impl Iterator<Item = Window> {
        let mut schedule = Schedule::new(1 << 20, 1 << 13, 100, seed);
        std::iter::repeat_with(move || schedule.draw(None)).take_while(move |window| window.end <= run)
    }

    #[test]
    fn weights_add_up_to_any_length_of_run_on_average() {
        for run in [1_500_000, 7_654_321, 300_000_000] {
            let stood_for: u64 = (0..500).flat_map(|seed| windows(seed, run)).map(|window| window.weight << 13).sum();
            let ratio = stood_for as f64 / 500.0 / (run - (1 << 20)) as f64;
            assert!((ratio - 1.0).abs() < 0.02, "{run}: {ratio}");
        }
    }

    #[test]
    fn windows_do_not_lock_on_to_a_period() {
        for period in [1 << 14, 1 << 16, 1 << 20, 3 << 13, 100_000, 1_000_000] {
            let middles: Vec<_> = windows(1, 10_000_000_000).map(|window| window.start + (1 << 12)).collect();
            let early = middles.iter().filter(|&middle| 2 * (middle % period) < period).count();
            let expected = if period == 3 << 13 { 1.0 / 3.0 } else { 0.5 };
            assert!((early as f64 / middles.len() as f64 - expected).abs() < 0.05, "{period}: {early}");
        }
    }

    #[test]
    fn a_steady_program_gets_fewer_windows() {
        let weight = |margin| Schedule::new(1 << 26, 1 << 13, 100, 0).draw(margin).weight;
        assert_eq!([None, Some(0.05), Some(0.004), Some(0.0)].map(weight), [100, 100, 200, 400]);
    }

    #[test]
    fn a_run_a_hundred_times_as_long_gets_about_ten_times_the_windows() {
        let [short, long] = [1_000_000_000, 100_000_000_000].map(|run| windows(0, run).count());
        assert!((9 * short..11 * short).contains(&long), "{short}, {long}");
    }
}
