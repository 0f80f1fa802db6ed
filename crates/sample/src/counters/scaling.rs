//! From the counts of groups that took turns on the counters to estimates for the whole time.

use std::collections::BTreeMap;

use super::description::CYCLES;
use super::formula::Values;

/// The kernel changes the groups at every tick, which is up to 10 ms, and a file has up to a dozen.
const TIME_FOR_A_TURN: u64 = 150_000_000;

/// What a group counted in one place: a thread or a CPU.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    /// The nanoseconds for which it wanted to count.
    pub enabled: u64,
    /// Those for which it did.
    pub running: u64,
    pub values: Vec<u64>,
}

/// What a group counted in all places.
pub(super) struct Tally<'a> {
    pub events: &'a [String],
    pub places: Vec<Counts>,
}

impl Tally<'_> {
    pub fn enabled(&self) -> u64 {
        self.places.iter().map(|place| place.enabled).sum()
    }

    /// Takes `stays`, if there are any, for the time that the group could have counted in each place.
    pub fn within(mut self, stays: &[u64]) -> Self {
        for (place, &stay) in self.places.iter_mut().zip(stays) {
            place.enabled = stay.max(place.running);
        }
        self
    }

    /// Whether it waited all the time, and long enough to have had a turn.
    pub fn is_starved(&self) -> bool {
        self.running() == 0 && self.places.iter().any(|place| place.enabled >= TIME_FOR_A_TURN)
    }

    fn running(&self) -> u64 {
        self.places.iter().map(|place| place.running).sum()
    }

    /// Each place is scaled by its own times. Those in which the group had no turn are taken to be like the others.
    fn scaled_by_time(&self) -> Option<Vec<f64>> {
        let ran = || self.places.iter().filter(|place| place.running > 0);
        let covered = Some(ran().map(|place| place.enabled).sum::<u64>()).filter(|&time| time > 0)?;
        let scaled = |event: usize| {
            let sum: f64 = ran().map(|it| it.values[event] as f64 * it.enabled as f64 / it.running as f64).sum();
            sum * self.enabled() as f64 / covered as f64
        };
        Some((0..self.events.len()).map(scaled).collect())
    }
}

/// Each event's count over the whole time, if its group ever had a turn.
///
/// One group's turns may fall on busier moments than another's. So those that count cycles are all scaled to the same
/// number of cycles, and their events can meet in one formula.
pub(super) fn estimates(tallies: &[Tally]) -> Values {
    let mut groups: Vec<_> = tallies.iter().filter_map(|tally| Some((tally, tally.scaled_by_time()?))).collect();
    if let Some(&cycles) = means(&groups).get(CYCLES).filter(|&&cycles| cycles > 0.0) {
        groups.retain_mut(|(tally, values)| {
            let Some(position) = tally.events.iter().position(|event| event == CYCLES) else { return true };
            let factor = cycles / values[position];
            values.iter_mut().for_each(|value| *value *= factor);
            factor.is_finite()
        });
    }
    means(&groups)
}

/// An event of several groups gets their mean, weighted by the time that each ran.
fn means(groups: &[(&Tally, Vec<f64>)]) -> Values {
    let mut sums = BTreeMap::<&String, (f64, f64)>::new();
    for (tally, values) in groups {
        let weight = tally.running() as f64;
        for (event, value) in tally.events.iter().zip(values) {
            let (sum, weights) = sums.entry(event).or_default();
            *sum += weight * value;
            *weights += weight;
        }
    }
    sums.into_iter().map(|(event, (sum, weights))| (event.clone(), sum / weights)).collect()
}
