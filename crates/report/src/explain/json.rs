//! An explanation for programs. Its keys are a contract, listed in `docs/explain.md`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_profile::{Breakdown, Estimate, FunctionId, Location, TopDown};

use super::causes::{remainder, terms};
use super::slack::Timing;
use super::stitching::Score;
use super::{Explainer, fixes, fraction, topdown};
use crate::criticality::Means;
use crate::json::{Object, Place, Run, write_pretty};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    part: Part,
    other: i64,
    cost_of_sets: Object<String, i64>,
    fixes: Vec<Fix<'a>>,
    fix_pairs: Vec<Pair>,
    half_speed: Object<&'a str, f64>,
    sampling: Sampling,
    #[serde(skip_serializing_if = "Option::is_none")]
    stitching: Option<Score>,
    run: Option<Run<'a>>,
    functions: Vec<Function<'a>>,
    lines: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct Part {
    #[serde(flatten)]
    values: Figures,
    margin: Figures,
}

#[derive(Serialize)]
struct Figures {
    cycles: i64,
    topdown: Object<&'static str, f64>,
    topdown_level2: Object<&'static str, f64>,
    cost: Object<String, i64>,
    icost: Object<String, i64>,
}

#[derive(Serialize)]
struct Site<'a> {
    function: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    address: String,
}

#[derive(Serialize)]
struct Saving {
    saving: i64,
    margin: i64,
    speedup: Option<f64>,
}

#[derive(Serialize)]
struct Fix<'a> {
    category: &'static str,
    #[serde(flatten)]
    site: Site<'a>,
    extent: &'static str,
    #[serde(flatten)]
    saving: Saving,
    advice: String,
}

#[derive(Serialize)]
struct Pair {
    fixes: [usize; 2],
    #[serde(flatten)]
    saving: Saving,
    icost: i64,
    relation: &'static str,
}

#[derive(Serialize)]
struct Sampling {
    instructions: u64,
    sampled_instructions: u64,
    windows: u64,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    #[serde(flatten)]
    part: Part,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    site: Site<'a>,
    cycles: u64,
    instructions: i64,
    #[serde(flatten)]
    means: Option<Means>,
}

fn rounded(cycles: f64) -> i64 {
    cycles.round() as i64
}

impl Part {
    fn new(breakdown: &Breakdown) -> Self {
        let mut terms = terms(breakdown);
        terms.sort_by_cached_key(|(set, _)| (set.size(), set.to_string()));
        let is_known = |node: &TopDown| breakdown.topdown.contains_key(node);
        let figures = |figure: fn(Estimate) -> f64| {
            let share =
                |node: TopDown| (node.name(), fraction(figure(topdown(breakdown, node)), breakdown.cycles.value));
            let level2 = TopDown::TREE.into_iter().flat_map(|(_, children)| children);
            let costs = |are_single: bool| {
                let chosen = terms.iter().filter(|(set, _)| (set.size() == 1) == are_single);
                chosen.map(|&(set, cost)| (set.to_string(), rounded(figure(cost)))).collect()
            };
            Figures {
                cycles: rounded(figure(breakdown.cycles)),
                topdown: TopDown::TREE.into_iter().map(|(node, _)| node).filter(is_known).map(share).collect(),
                topdown_level2: level2.filter(is_known).map(share).collect(),
                cost: costs(true),
                icost: costs(false),
            }
        };
        Self { values: figures(|estimate| estimate.value), margin: figures(Estimate::margin) }
    }
}

impl<'a> Explainer<'a> {
    /// Writes the explanation as JSON.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { profile, found, breakdown, ranking, .. } = self;
        let whyslow_profile::Sampling { instructions, sampled_instructions, windows } = found.sampling;
        let function = |(id, part): (FunctionId, _)| Function {
            name: profile.function_name(id),
            place: Place::new(profile, profile.function(id).file, 0),
            part: Part::new(part),
        };
        let line = |Timing { location, cycles, sums }| Line {
            cycles,
            site: self.json_site(location),
            instructions: rounded(sums.executions),
            means: Means::of(&sums),
        };
        let units = found.units.iter().filter(|(_, work)| work.operations > 0.0);
        let report = Report {
            part: Part::new(breakdown),
            other: rounded(remainder(breakdown, &terms(breakdown))),
            cost_of_sets: breakdown.costs.iter().map(|(set, it)| (set.to_string(), rounded(it.cycles.value))).collect(),
            fixes: ranking.all.iter().map(|&fix| self.json_fix(&found.fixes[fix])).collect(),
            fix_pairs: ranking.pairs.iter().map(|pair| self.json_pair(pair)).collect(),
            half_speed: units.map(|(name, work)| (name.as_str(), work.half_speed / work.operations)).collect(),
            sampling: Sampling { instructions, sampled_instructions, windows },
            stitching: found.stitching.as_ref().map(Score::new),
            run: profile.run().map(Run::new),
            functions: self.hottest_functions().into_iter().map(function).collect(),
            lines: self.lines().into_iter().map(line).collect(),
        };
        write_pretty(&report, out)
    }

    fn json_site(&self, location: &Location) -> Site<'a> {
        Site {
            function: self.profile.function_name(location.function),
            place: Place::new(self.profile, location.file, location.line),
            address: format!("{:#x}", location.address),
        }
    }

    fn json_saving(&self, saving: Estimate) -> Saving {
        Saving { saving: rounded(saving.value), margin: rounded(saving.margin()), speedup: self.speedup(saving.value) }
    }

    fn json_fix(&self, fix: &whyslow_profile::Fix) -> Fix<'a> {
        Fix {
            category: fix.category.name(),
            site: self.json_site(self.location(fix.location)),
            extent: fix.extent.name(),
            saving: self.json_saving(fix.saving),
            advice: self.remedy(fix),
        }
    }

    fn json_pair(&self, pair: &fixes::Pair) -> Pair {
        let mut fixes = pair.fixes.map(|fix| self.ranking.number(fix) - 1);
        fixes.sort_unstable();
        let (saving, icost) = (self.json_saving(pair.saving), rounded(pair.interaction.value));
        Pair { fixes, saving, icost, relation: pair.relation.kind() }
    }
}
