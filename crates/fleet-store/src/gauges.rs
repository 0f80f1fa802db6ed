//! How much each reading of a gauge counts in an average over time.

/// When one set of labels was read, in milliseconds.
#[derive(Clone, Copy)]
pub struct Readings {
    pub count: u64,
    pub first: i64,
    pub last: i64,
}

impl Readings {
    pub fn at(time: i64) -> Self {
        Self { count: 1, first: time, last: time }
    }

    pub fn and(self, other: Self) -> Self {
        Self { count: self.count + other.count, first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    fn interval(&self) -> Option<f64> {
        (self.last > self.first).then(|| (self.last - self.first) as f64 / (self.count - 1) as f64)
    }
}

/// What each set's readings are multiplied by, so that their sum is the mean over time of all sets together.
///
/// A set that came or went, as a replaced host does, counts for the time that it was there. One that misses no
/// reading at either end counts in full, however the hosts' schedules are staggered.
pub fn weights(sets: &[Readings]) -> Vec<f64> {
    let whole = sets.iter().copied().reduce(Readings::and).unwrap_or(Readings::at(0));
    let longest = sets.iter().filter_map(Readings::interval).reduce(f64::max);
    let weight = |set: &Readings| {
        let present = set.interval().or(longest).map_or(1.0, |interval| {
            let gaps = [set.first - whole.first, whole.last - set.last].map(|gap| gap as f64);
            // A lone reading has only the others' interval to go by, so it takes more to show that it was absent.
            let tolerated = if set.count > 1 { 1.5 } else { 3.5 } * interval;
            let absent: f64 = gaps.iter().filter(|&&gap| gap > tolerated).sum();
            1.0 - absent / ((whole.last - whole.first) as f64 + interval)
        });
        present / set.count as f64
    };
    sets.iter().map(weight).collect()
}
