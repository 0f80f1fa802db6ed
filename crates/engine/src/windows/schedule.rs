//! Where the windows lie, and how long their stages are.
//!
//! The run is cut into strata, and each gets one window at a random place. So every instruction of a stratum is as
//! likely to be seen as any other, whatever period the program has, and no phase is passed over. Strata grow with the
//! cube root of the position: the length of the run need not be known, a longer run gets narrower intervals, and it
//! spends a smaller share of its time on them. A stratum is fixed before it starts, from what earlier ones showed.

use whyslow_isa::Isa;
use whyslow_machine::Machine;

/// Once the cycles' interval is narrower than this share, strata grow faster.
const MARGIN_ENOUGH: f64 = 0.015;
/// They stay below the position divided by this, since the program may change its ways at any time.
const FEWEST_STRATA: u64 = 48;
/// The predictor trains for longer while more than this share of the cycles is put down to its training.
const DOUBT_ENOUGH: f64 = 0.002;
/// Below this share it has nothing to learn, and only needs its history.
const DOUBT_NEGLIGIBLE: f64 = 0.0002;
const SHORTEST_TRAINING: u64 = 1 << 12;
const USUAL_TRAINING: u64 = 1 << 14;

/// A stretch of the run that the graph measures. Positions count instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: u64,
    pub end: u64,
    /// How many like it make up its stratum.
    pub weight: u64,
    /// The instructions before its warm-up that train the predictor.
    pub training: u64,
}

/// How the estimate of an out-of-order core's cycles stands, in shares of them.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The half-width of the interval, once that can be told.
    pub margin: Option<f64>,
    /// What is put down to the predictor's short training.
    pub doubt: f64,
}

pub struct Schedule {
    /// Of a window.
    pub length: u64,
    /// A stratum at position `n` is this many times `∛n` long.
    spacing: u64,
    longest_training: u64,
    next_stratum: u64,
    random: fastrand::Rng,
}

/// Rounded down. Floating point might not round alike on every host.
fn cube_root(number: u64) -> u64 {
    let fits = |root: u64| root.checked_pow(3).is_some_and(|cube| cube <= number);
    (0..22).rev().fold(0, |root, bit| if fits(root | 1 << bit) { root | 1 << bit } else { root })
}

impl Schedule {
    /// For all that follows the `first` instructions.
    pub fn new(machine: &Machine, first: u64, seed: u64) -> Self {
        let (length, spacing, longest_training) = match (&machine.out_of_order, machine.isa) {
            (None, _) => (1 << 10, 500, 0),
            (Some(_), Isa::X86_64) => (1 << 12, 1300, 6 * USUAL_TRAINING),
            // The interpreter makes training several times as dear.
            (Some(_), _) => (1 << 12, 1300, 2 * USUAL_TRAINING),
        };
        Self { length, spacing, longest_training, next_stratum: first, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn draw(&mut self, Progress { margin, doubt }: Progress) -> Window {
        let usual = self.spacing * cube_root(self.next_stratum);
        let enough = margin.map_or(0, |margin| ((MARGIN_ENOUGH / margin).powi(2) * usual as f64) as u64);
        let weight = enough.min(self.next_stratum / FEWEST_STRATA).max(usual).div_ceil(self.length);
        let start = self.next_stratum + self.length * self.random.u64(..weight);
        self.next_stratum += self.length * weight;
        let training = match margin {
            Some(_) if doubt.abs() < DOUBT_NEGLIGIBLE => SHORTEST_TRAINING,
            _ => (USUAL_TRAINING as f64 * (doubt / DOUBT_ENOUGH).max(1.0)) as u64,
        };
        Window { start, end: start + self.length, weight, training: training.min(self.longest_training) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: u64 = 1 << 20;

    fn windows(machine: &Machine, seed: u64, run: u64, progress: Progress) -> impl Iterator<Item = Window> + use<> {
        let mut schedule = Schedule::new(machine, FIRST, seed);
        std::iter::repeat_with(move || schedule.draw(progress)).take_while(move |window| window.end <= run)
    }

    fn zen3() -> Machine {
        Machine::load("zen3", &[]).unwrap()
    }

    #[test]
    fn weights_add_up_to_any_length_of_run_on_average() {
        let machine = zen3();
        for run in [1_500_000, 7_654_321, 300_000_000] {
            let all = (0..500).flat_map(|seed| windows(&machine, seed, run, Progress::default()));
            let stood_for: u64 = all.map(|window| window.weight * (window.end - window.start)).sum();
            let ratio = stood_for as f64 / 500.0 / (run - FIRST) as f64;
            assert!((ratio - 1.0).abs() < 0.02, "{run}: {ratio}");
        }
    }

    #[test]
    fn windows_do_not_lock_on_to_a_period() {
        let all: Vec<_> = windows(&zen3(), 1, 10_000_000_000, Progress::default()).collect();
        for period in [1 << 13, 1 << 16, 1 << 20, 3 << 13, 100_000, 1_000_000] {
            let early = all.iter().filter(|window| (window.start + window.end) % (2 * period) < period).count();
            assert!((early as f64 / all.len() as f64 - 0.5).abs() < 0.03, "{period}: {early}");
        }
    }

    #[test]
    fn windows_thin_out_and_more_so_in_a_steady_program() {
        let count = |run, margin| windows(&zen3(), 0, run, Progress { margin, doubt: 0.0 }).count();
        let (short, long) = (count(1_000_000_000, None), count(27_000_000_000, None));
        assert!((8 * short..10 * short).contains(&long), "{short}, {long}");
        assert_eq!(count(1_000_000_000, Some(0.05)), short);
        assert!((FEWEST_STRATA as usize..long / 10).contains(&count(27_000_000_000, Some(0.0))));
    }

    #[test]
    fn training_follows_the_doubt_within_limits() {
        let training = |doubt| Schedule::new(&zen3(), FIRST, 0).draw(Progress { margin: Some(0.01), doubt }).training;
        assert_eq!(
            [-0.1, 0.0, 0.001, 0.004, 0.5].map(training),
            [4, 1, 4, 8, 24].map(|times| times * SHORTEST_TRAINING)
        );
    }
}
