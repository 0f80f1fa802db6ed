//! Finds the places where a fix would save most, by evaluating the sample again with only that place idealised.

use rustc_hash::FxHashMap;

use whyslow_profile::Estimate;

use crate::evaluator::{Batch, Evaluator, Progress, Stretch};
use crate::sample::Sample;
use crate::shape::Shape;
use crate::{Categories, Category, Lanes, Slack};

/// Candidates taken for their cycles on a longest path.
const CRITICAL_CANDIDATES: usize = 32;
/// Candidates in all. The rest are taken for their cycles anywhere, since a fix can uncover them.
const CANDIDATES: usize = 47;
/// The fixes that are tried in pairs: those that save most, and those that promised most but save little alone.
const PAIRED_FOR_SAVING: usize = 6;
const PAIRED: usize = 10;

/// One category idealised in one place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fix {
    pub place: u32,
    pub category: Category,
    /// As a share of all cycles.
    pub saving: f64,
    /// Of `saving`, from the choice of the sample.
    pub variance: f64,
}

/// Two fixes made together. They pay only together if this saves more than their sum, and either is enough if less.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FixPair {
    /// Indexes in [`Fixes::singles`], the lower first.
    pub first: usize,
    pub second: usize,
    pub saving: f64,
    pub variance: f64,
}

/// Both lists have the largest saving first. Neither has a category that only hardware can change.
#[derive(Clone, Debug, Default)]
pub struct Fixes {
    pub singles: Vec<Fix>,
    pub pairs: Vec<FixPair>,
}

pub(crate) struct Trial<'a> {
    pub shape: &'a Shape,
    pub groups: &'a [Categories],
    pub sample: &'a Sample,
    pub lanes: Lanes,
    pub place_of: &'a dyn Fn(u32, Category) -> u32,
}

#[derive(Clone, Copy)]
struct Candidate {
    change: (u32, Category),
    critical_cycles: f64,
    event_cycles: f64,
    saving: Estimate,
}

fn most_first(candidates: &mut [Candidate], key: impl Fn(&Candidate) -> f64) {
    candidates.sort_by(|a, b| key(b).total_cmp(&key(a)).then(a.change.cmp(&b.change)));
}

impl Trial<'_> {
    pub fn search(&self, slack: &Slack) -> Fixes {
        let mut candidates = self.candidates(slack);
        let changes: Vec<_> = candidates.iter().map(|candidate| vec![candidate.change]).collect();
        candidates.iter_mut().zip(self.savings(&changes)).for_each(|(candidate, saving)| candidate.saving = saving);
        most_first(&mut candidates, |candidate| candidate.saving.value);

        let cycles = self.sample.cycles() as f64;
        let promise = |index: usize| {
            let candidate = &candidates[index];
            candidate.critical_cycles.max(candidate.event_cycles.min(cycles) / 2.0)
        };
        let mut paired: Vec<_> = (0..candidates.len()).collect();
        paired[PAIRED_FOR_SAVING.min(candidates.len())..].sort_by(|&a, &b| promise(b).total_cmp(&promise(a)));
        paired.truncate(PAIRED);
        paired.sort_unstable();
        let mut pairs = Vec::new();
        for (position, &first) in paired.iter().enumerate() {
            pairs.extend(paired[position + 1..].iter().map(|&second| FixPair {
                first,
                second,
                saving: 0.0,
                variance: 0.0,
            }));
        }
        let both = |pair: &FixPair| vec![candidates[pair.first].change, candidates[pair.second].change];
        let savings = self.savings(&pairs.iter().map(both).collect::<Vec<_>>());
        pairs
            .iter_mut()
            .zip(savings)
            .for_each(|(pair, saving)| (pair.saving, pair.variance) = (saving.value, saving.variance));
        pairs.sort_by(|a, b| b.saving.total_cmp(&a.saving));

        let fix = |Candidate { change: (place, category), saving, .. }| Fix {
            place,
            category,
            saving: saving.value,
            variance: saving.variance,
        };
        Fixes { singles: candidates.into_iter().map(fix).collect(), pairs }
    }

    fn candidates(&self, slack: &Slack) -> Vec<Candidate> {
        let mut found = FxHashMap::default();
        for site in &slack.sites {
            for category in Category::ALL.into_iter().filter(|category| !category.is_hardware()) {
                if site.event_cycles[category as usize] > 0.0 {
                    let change = ((self.place_of)(site.site, category), category);
                    let blank =
                        Candidate { change, critical_cycles: 0.0, event_cycles: 0.0, saving: Estimate::default() };
                    let candidate = found.entry(change).or_insert(blank);
                    candidate.critical_cycles += site.critical_cycles[category as usize];
                    candidate.event_cycles += site.event_cycles[category as usize];
                }
            }
        }
        let mut candidates: Vec<_> = found.into_values().collect();
        most_first(&mut candidates, |candidate| candidate.critical_cycles);
        if let Some(rest) = candidates.get_mut(CRITICAL_CANDIDATES..) {
            most_first(rest, |candidate| candidate.event_cycles);
        }
        candidates.truncate(CANDIDATES);
        candidates
    }

    pub fn savings(&self, changes: &[Vec<(u32, Category)>]) -> Vec<Estimate> {
        if changes.is_empty() {
            return Vec::new();
        }
        let scenarios = 1 + changes.len();
        let mut evaluator = Evaluator::new(self.shape, scenarios, self.lanes);
        let mut groups: FxHashMap<Vec<Categories>, u16> = FxHashMap::default();
        let mut group_of_site = FxHashMap::default();
        let (mut saved, mut latest) = (vec![Estimate::default(); changes.len()], vec![None; changes.len()]);
        let all_cycles = self.sample.cycles().max(1) as f64;
        let (mut nodes, mut progress) = (Vec::new(), Vec::new());
        for piece in &self.sample.pieces {
            nodes.clone_from(&piece.nodes);
            for node in &mut nodes {
                node.group = *group_of_site.entry((node.site, node.group)).or_insert_with(|| {
                    let ideal = self.ideal_at(node.site, self.groups[node.group as usize], changes);
                    let next = groups.len() as u16;
                    *groups.entry(ideal).or_insert_with_key(|ideal| {
                        evaluator.add_group(ideal);
                        next
                    })
                });
            }
            let stretches = &[Stretch { end: piece.lead, row: 0 }, Stretch { end: nodes.len(), row: 1 }];
            let mut table = vec![0; 3 * scenarios];
            let (table, total) = table.split_at_mut(2 * scenarios);
            progress.resize(nodes.len(), Progress::default());
            evaluator.restart();
            evaluator.run(Batch { nodes: &nodes, stretches, weight: 1 }, table, total, &mut progress);
            let baseline = table[scenarios] as f64;
            let weight = piece.stands_for as f64 / all_cycles;
            let unseen = 1.0 - piece.cycles as f64 / piece.stands_for as f64;
            for ((saved, latest), &cycles) in saved.iter_mut().zip(&mut latest).zip(&table[scenarios + 1..]) {
                let share = (baseline - cycles as f64) / baseline.max(1.0);
                // Neighbouring strata differ about as much as the pieces within one.
                let step = weight * (share - latest.replace(share).unwrap_or(share));
                *saved += Estimate { value: weight * share, variance: unseen * step * step / 2.0 };
            }
        }
        saved
    }

    /// What the baseline and each change idealise at `site`.
    fn ideal_at(&self, site: u32, always: Categories, changes: &[Vec<(u32, Category)>]) -> Vec<Categories> {
        let changed = changes.iter().map(|change| {
            change
                .iter()
                .filter(|&&(place, category)| place == (self.place_of)(site, category))
                .fold(always, |set, &(_, category)| set | category)
        });
        std::iter::once(always).chain(changed).collect()
    }
}
