//! The arithmetic of costs and interaction costs.

use crate::Categories;

/// Which sets of categories to evaluate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scenarios {
    /// Only the empty set.
    Baseline,
    /// The empty set, every category and every pair: 37.
    #[default]
    Pairs,
    /// All 256.
    AllSubsets,
}

impl Scenarios {
    /// Smaller sets come first.
    pub(crate) fn sets(self) -> Vec<Categories> {
        let largest = match self {
            Self::Baseline => 0,
            Self::Pairs => 2,
            Self::AllSubsets => Categories::ALL.size(),
        };
        let mut sets: Vec<_> = Categories::ALL.subsets().filter(|set| set.size() <= largest).collect();
        sets.push(Categories::NONE);
        sets.sort_by_cached_key(|set| (set.size(), set.to_string()));
        sets
    }
}

/// The run times of some scenarios, read as costs.
#[derive(Clone, Copy, Debug)]
pub struct Costs<'a> {
    scenarios: &'a [Categories],
    cycles: &'a [u64],
}

/// A run time as a sum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breakdown {
    /// The cost of each category and the interaction cost of each larger set.
    pub terms: Vec<(Categories, i64)>,
    /// What no category covers, and the interactions of sets that were not evaluated. It may be negative.
    pub other: i64,
}

impl<'a> Costs<'a> {
    /// `cycles` has the run time of each scenario. The first is the baseline.
    pub fn new(scenarios: &'a [Categories], cycles: &'a [u64]) -> Self {
        Self { scenarios, cycles }
    }

    pub fn cycles(&self) -> u64 {
        self.cycles.first().copied().unwrap_or(0)
    }

    /// The cycles saved by idealising all of `set`, if it was evaluated.
    pub fn cost(&self, set: impl Into<Categories>) -> Option<i64> {
        let set = set.into();
        let (_, &cycles) = self.scenarios.iter().zip(self.cycles).find(|(scenario, _)| **scenario == set)?;
        Some(self.cycles() as i64 - cycles as i64)
    }

    /// The part of the cost of `set` that none of its proper subsets accounts for, if all were evaluated. For a pair
    /// it is positive when the two pay only together, and negative when either is enough.
    pub fn interaction(&self, set: impl Into<Categories>) -> Option<i64> {
        let set = set.into();
        let sign = |subset: Categories| if (set.size() - subset.size()).is_multiple_of(2) { 1 } else { -1 };
        set.subsets().map(|subset| Some(sign(subset) * self.cost(subset)?)).sum()
    }

    pub fn breakdown(&self) -> Breakdown {
        let sets = self.scenarios.iter().filter(|&&set| set != Categories::NONE);
        let terms: Vec<_> = sets.filter_map(|&set| Some((set, self.interaction(set)?))).collect();
        let other = self.cycles() as i64 - terms.iter().map(|(_, cycles)| cycles).sum::<i64>();
        Breakdown { terms, other }
    }
}
