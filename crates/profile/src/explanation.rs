//! What the dependence graph says of a run: why it took as long as it did, and what a fix would buy.
//!
//! Every quantity is scaled to the whole run and is a sum, never a share or a mean, so that two runs add up.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::{Categories, Category, Estimate, FunctionId, Location, LocationId, Stitching, TopDown};

/// The findings of the dependence graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    /// What the graph saw of the run.
    pub sampling: Sampling,
    /// Of the whole run.
    pub whole: Breakdown,
    /// Each function's part of [`Self::whole`], for its own instructions. An inlined function is one of its own.
    pub functions: BTreeMap<FunctionId, Breakdown>,
    /// By the instruction's innermost location.
    pub instructions: BTreeMap<LocationId, Criticality>,
    /// By the name of a kind of execution unit, as users should read it.
    pub units: BTreeMap<String, UnitUse>,
    /// The candidates that were evaluated, in any order.
    pub fixes: Vec<Fix>,
    /// By two positions in [`Self::fixes`], the lower first: the saving of both, less the saving of each alone.
    pub fix_interactions: BTreeMap<(usize, usize), Estimate>,
    /// Present if the run also stitched fragments.
    pub stitching: Option<Stitching>,
}

/// What the graph saw of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampling {
    /// The instructions that the explanation stands for.
    pub instructions: u64,
    /// Those among them that went through the graph, less any warm-up.
    pub sampled_instructions: u64,
    /// The stretches that they came in.
    pub windows: u64,
}

/// The cycles of a run or a function, divided in two ways.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breakdown {
    /// With nothing removed.
    pub cycles: Estimate,
    /// In cycles, which are slots divided by the width. A node that the model cannot tell is left out.
    pub topdown: BTreeMap<TopDown, Estimate>,
    /// For each non-empty set that was evaluated.
    pub costs: BTreeMap<Categories, Cost>,
}

/// The cost of a set of categories.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// The cycles that go when all of the set is removed.
    pub cycles: Estimate,
    /// The variance of the set's interaction cost. Costs are correlated, so it does not follow from theirs.
    pub interaction_variance: f64,
}

/// How much the timing of an instruction matters. Each field is a sum over its executions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Criticality {
    /// How often it ran, as the samples have it.
    pub executions: f64,
    /// How often it was on a critical path.
    pub critical: f64,
    /// The cycles by which it could slip without delaying any other instruction.
    pub local_slack: f64,
    /// The cycles by which it could slip without lengthening the run.
    pub global_slack: f64,
}

/// The work of one kind of execution unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UnitUse {
    /// The operations that it ran.
    pub operations: f64,
    /// Those that could all take twice as long without lengthening the run.
    pub half_speed: f64,
}

/// One category removed in one place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fix {
    /// The innermost location of the instruction that stands for the place.
    pub location: LocationId,
    /// How far around that instruction the category was removed.
    pub extent: Extent,
    /// What was removed.
    pub category: Category,
    /// The cycles that go with this fix alone.
    pub saving: Estimate,
}

/// The instructions that a [`Fix`] covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// One.
    Instruction,
    /// All on its source line.
    Line,
    /// All in its function.
    Function,
}

impl Extent {
    /// The word that JSON and the file use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Instruction => "instruction",
            Self::Line => "line",
            Self::Function => "function",
        }
    }
}

impl Breakdown {
    /// The cycles that go when all of `set` is removed, if that was evaluated.
    pub fn cost(&self, set: impl Into<Categories>) -> Option<Estimate> {
        self.costs.get(&set.into()).map(|cost| cost.cycles)
    }

    /// The part of the cost of `set` that none of its proper subsets accounts for, if all were evaluated.
    pub fn interaction(&self, set: Categories) -> Option<Estimate> {
        let term = |subset: Categories| {
            let sign = if (set.size() - subset.size()).is_multiple_of(2) { 1.0 } else { -1.0 };
            Some(sign * self.cost(subset)?.value)
        };
        let cost = self.costs.get(&set)?;
        let variance = if set.size() == 1 { cost.cycles.variance } else { cost.interaction_variance };
        Some(Estimate { value: set.subsets().map(term).sum::<Option<f64>>()?, variance })
    }

    /// Adds an independent part.
    pub fn absorb(&mut self, part: &Self) {
        self.cycles += part.cycles;
        add_all(&mut self.topdown, part.topdown.clone());
        add_all(&mut self.costs, part.costs.clone());
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.cycles += other.cycles;
        self.interaction_variance += other.interaction_variance;
    }
}

impl AddAssign for Criticality {
    fn add_assign(&mut self, other: Self) {
        self.executions += other.executions;
        self.critical += other.critical;
        self.local_slack += other.local_slack;
        self.global_slack += other.global_slack;
    }
}

impl AddAssign for UnitUse {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.half_speed += other.half_speed;
    }
}

fn add_all<K: Ord, V: Default + AddAssign>(sums: &mut BTreeMap<K, V>, terms: impl IntoIterator<Item = (K, V)>) {
    terms.into_iter().for_each(|(key, term)| *sums.entry(key).or_default() += term);
}

/// The ids that a part's functions and locations have in the profile that absorbs it.
pub(crate) struct Renumbering<'a> {
    pub functions: &'a [FunctionId],
    pub locations: &'a [LocationId],
    /// The absorbing profile's table.
    pub table: &'a [Location],
}

impl Explanation {
    /// Adds to a function's part. Several compiled functions may go by one name.
    pub fn add_function(&mut self, function: FunctionId, part: Breakdown) {
        self.functions.entry(function).and_modify(|whole| whole.absorb(&part)).or_insert(part);
    }

    /// Adds the findings of an independent run.
    pub(crate) fn absorb(&mut self, part: &Self, ids: &Renumbering) {
        let (sampling, more) = (&mut self.sampling, part.sampling);
        sampling.instructions = sampling.instructions.saturating_add(more.instructions);
        sampling.sampled_instructions = sampling.sampled_instructions.saturating_add(more.sampled_instructions);
        sampling.windows = sampling.windows.saturating_add(more.windows);
        part.stitching.iter().for_each(|score| self.stitching.get_or_insert_default().absorb(score));

        // A cost that only one of the two evaluated is not a cost of the whole.
        let (known, was_empty) = (self.whole.costs.clone(), self.whole.cycles.value == 0.0);
        let is_whole = |set: &Categories| {
            (was_empty || known.contains_key(set))
                && (part.whole.cycles.value == 0.0 || part.whole.costs.contains_key(set))
        };
        self.whole.absorb(&part.whole);
        for (function, breakdown) in &part.functions {
            self.functions.entry(ids.functions[function.index()]).or_default().absorb(breakdown);
        }
        for breakdown in self.functions.values_mut().chain([&mut self.whole]) {
            breakdown.costs.retain(|set, _| is_whole(set));
        }

        add_all(&mut self.instructions, part.instructions.iter().map(|(id, &sums)| (ids.locations[id.index()], sums)));
        add_all(&mut self.units, part.units.clone());
        self.absorb_fixes(part, ids);
    }

    fn absorb_fixes(&mut self, part: &Self, ids: &Renumbering) {
        let identity = |fix: &Fix| {
            let at = &ids.table[fix.location.index()];
            let line = (fix.extent != Extent::Function).then_some((at.file, at.line));
            (fix.category, fix.extent, at.function, line, (fix.extent == Extent::Instruction).then_some(at.address))
        };
        let mut known: BTreeMap<_, _> = self.fixes.iter().map(identity).zip(0..).collect();
        let mut positions = Vec::with_capacity(part.fixes.len());
        for fix in &part.fixes {
            let unsaved = Fix { location: ids.locations[fix.location.index()], saving: Estimate::default(), ..*fix };
            let position = *known.entry(identity(&unsaved)).or_insert_with(|| {
                self.fixes.push(unsaved);
                self.fixes.len() - 1
            });
            self.fixes[position].saving += fix.saving;
            positions.push(position);
        }
        for (&(first, second), &interaction) in &part.fix_interactions {
            let (first, second) = (positions[first], positions[second]);
            if first == second {
                self.fixes[first].saving += interaction;
            } else {
                *self.fix_interactions.entry((first.min(second), first.max(second))).or_default() += interaction;
            }
        }
    }
}
