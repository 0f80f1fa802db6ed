//! Puts the graph's findings into the profile, under the profile's own functions and locations.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_critpath::Slack;
use whyslow_profile::{
    Category, Criticality, Estimate, Explanation, Extent, Fix, Location, LocationId, UnitUse, Variances,
};
use whyslow_stacks::FunctionId;

use super::Assembler;
use crate::costs::Executed;
use crate::windows::Findings;

/// How much a cycle off the critical path counts in the choice of the instruction that stands for a place.
const TIE_BREAK: f64 = 1e-3;

/// What one fix changes.
struct Place {
    /// Of the instruction that loses the most cycles to the fix's category, and those cycles.
    location: LocationId,
    cycles: f64,
    extent: Extent,
}

/// A fix is made to a line. Without lines, a miss or a branch still stands alone, but a chain of latencies does not.
fn extent(category: Category, at: &Location) -> Extent {
    match category {
        Category::Imiss => Extent::Function,
        _ if at.line > 0 => Extent::Line,
        Category::Bmisp | Category::Dmiss => Extent::Instruction,
        _ => Extent::Function,
    }
}

impl<E: Executed> Assembler<'_, E> {
    pub(super) fn explain(&mut self, mut findings: Findings) {
        if findings.is_estimated {
            let variances = self.variances(&findings);
            self.builder.variances(0, variances);
        }
        let whole = std::mem::take(&mut findings.whole);
        let mut explanation = Explanation { sampling: findings.sampling, whole, ..Explanation::default() };
        explanation.stitching = findings.stitching.take();
        for (index, share) in std::mem::take(&mut findings.functions).into_iter().enumerate() {
            let Some(share) = share else { continue };
            explanation.add_function(self.name(FunctionId(index as u32)), share.breakdown);
        }

        let slack = findings.graph.slack();
        let locate = |site: u32| {
            let (function, pc) = findings.sites[site as usize];
            *self.place(function, pc).last().expect("a place has its compiled function")
        };
        let locations: Vec<_> = slack.sites.iter().map(|site| site.site).map(locate).collect();
        for (site, &location) in slack.sites.iter().zip(&locations) {
            *explanation.instructions.entry(location).or_default() += Criticality {
                executions: site.executions,
                critical: site.critical,
                local_slack: site.local,
                global_slack: site.global,
            };
        }
        for unit in &slack.units {
            let used = UnitUse { operations: unit.operations, half_speed: unit.at_half_speed };
            explanation.units.insert(unit.kind.to_owned(), used);
        }
        self.add_fixes(&mut explanation, &findings, &slack, &locations);
        self.builder.explanation(explanation);
    }

    /// `locations` are those of the sites of `slack`.
    fn add_fixes(&self, explanation: &mut Explanation, findings: &Findings, slack: &Slack, locations: &[LocationId]) {
        let (mut places, mut ids) = (Vec::<Place>::new(), FxHashMap::default());
        let mut place_of = vec![[u32::MAX; Category::COUNT]; findings.sites.len()];
        for (site, &location) in slack.sites.iter().zip(locations) {
            let at = self.builder.location_at(location);
            for category in Category::ALL.into_iter().filter(|category| !category.is_hardware()) {
                let extent = extent(category, at);
                let within = match extent {
                    Extent::Instruction => Some((at.file, at.address)),
                    Extent::Line => Some((at.file, at.line.into())),
                    Extent::Function => None,
                };
                let id = *ids.entry((category, at.function, extent == Extent::Line, within)).or_insert(places.len());
                let cycles = site.critical_cycles[category as usize] + site.event_cycles[category as usize] * TIE_BREAK;
                match places.get_mut(id) {
                    None => places.push(Place { location, cycles, extent }),
                    Some(place) if cycles > place.cycles => *place = Place { location, cycles, extent },
                    Some(_) => {}
                }
                place_of[site.site as usize][category as usize] = id as u32;
            }
        }
        let fixes = findings.graph.fixes(slack, |site, category| place_of[site as usize][category as usize]);
        let cycles = explanation.whole.cycles;
        let part = |share: f64, variance: f64| Estimate {
            value: share * cycles.value,
            variance: share.powi(2) * cycles.variance + cycles.value.powi(2) * variance,
        };
        for fix in &fixes.singles {
            let Place { location, extent, .. } = places[fix.place as usize];
            explanation.fixes.push(Fix {
                location,
                extent,
                category: fix.category,
                saving: part(fix.saving, fix.variance),
            });
        }
        for pair in &fixes.pairs {
            let alone = fixes.singles[pair.first].saving + fixes.singles[pair.second].saving;
            explanation.fix_interactions.insert((pair.first, pair.second), part(pair.saving - alone, pair.variance));
        }
    }

    /// A function's self cycles leave out what was inlined into it, so each inlined part has its own.
    fn variances(&self, findings: &Findings) -> Variances {
        let mut functions = BTreeMap::new();
        for (&(compiled, innermost), &cycles) in &self.own_cycles {
            let Some(share) = &findings.functions[compiled.0 as usize] else { continue };
            let (part, whole) = (cycles as f64, share.cycles.max(1.0));
            // At worst, each window has met only one of the parts.
            let division = share.unseen * part * (whole - part).max(0.0) / (1 + share.windows) as f64 * part / whole;
            *functions.entry(innermost).or_default() += part / whole * share.breakdown.cycles.variance + division;
        }
        Variances { total: findings.whole.cycles.variance, functions }
    }
}
