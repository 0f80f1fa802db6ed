//! How well fragments stitched from hardware's samples did, against the exact windows of the same run.

use crate::{Breakdown, Categories, Category};

/// A category with a smaller share of the cycles is left out of the mean error.
const LARGE: f64 = 0.05;

/// The score of `run --stitch`. Every field is a sum, so that two runs add up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stitching {
    /// The detailed samples that were kept.
    pub detailed_samples: u64,
    /// Walks that gave a fragment.
    pub accepted: u64,
    /// Those among them that did not follow the true path.
    pub astray: u64,
    /// Walks that the consistency check rejected. All of them had left the true path.
    pub inconsistent: u64,
    /// Walks that found no way on.
    pub stranded: u64,
    /// In the accepted fragments.
    pub instructions: u64,
    /// Those among them that had no detailed sample.
    pub unsampled: u64,
    /// By the fragments, scaled to the run. A process without a fragment adds nothing here or to `exact`.
    pub stitched: Breakdown,
    /// By the exact windows, scaled alike.
    pub exact: Breakdown,
}

impl Stitching {
    /// The cost of `set` by the exact windows and by the fragments, each as a share of its own cycles.
    pub fn shares(&self, set: impl Into<Categories>) -> Option<(f64, f64)> {
        let set = set.into();
        let share = |of: &Breakdown| Some(of.cost(set)?.value / of.cycles.value).filter(|share| share.is_finite());
        Some((share(&self.exact)?, share(&self.stitched)?))
    }

    /// The relative error of a category's share, if that is above 5%.
    pub fn error(&self, category: Category) -> Option<f64> {
        self.shares(category).filter(|shares| shares.0 > LARGE).map(|(exact, stitched)| stitched / exact - 1.0)
    }

    /// The mean size of those errors.
    pub fn mean_error(&self) -> Option<f64> {
        let errors: Vec<_> = Category::ALL.into_iter().filter_map(|category| self.error(category)).collect();
        (!errors.is_empty()).then(|| errors.iter().map(|error| error.abs()).sum::<f64>() / errors.len() as f64)
    }

    /// Adds the score of an independent run.
    pub(crate) fn absorb(&mut self, part: &Self) {
        for (sum, term) in [
            (&mut self.detailed_samples, part.detailed_samples),
            (&mut self.accepted, part.accepted),
            (&mut self.astray, part.astray),
            (&mut self.inconsistent, part.inconsistent),
            (&mut self.stranded, part.stranded),
            (&mut self.instructions, part.instructions),
            (&mut self.unsampled, part.unsampled),
        ] {
            *sum = sum.saturating_add(term);
        }
        self.stitched.absorb(&part.stitched);
        self.exact.absorb(&part.exact);
    }
}
