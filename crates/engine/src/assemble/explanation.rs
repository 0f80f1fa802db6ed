//! Puts the graph's findings into the profile, under the profile's own functions and locations.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_critpath::Slack;
use whyslow_profile::{Criticality, Estimate, Explanation, Extent, Fix, LocationId, UnitUse, Variances};
use whyslow_stacks::FunctionId;

use super::Assembler;
use crate::costs::Executed;
use crate::windows::Findings;

/// What one fix changes: a source line, or an instruction that has none.
struct Place {
    /// Of the instruction with the most cycles on a critical path, and those cycles.
    location: LocationId,
    critical_cycles: f64,
    extent: Extent,
}

impl<E: Executed> Assembler<'_, E> {
    pub(super) fn explain(&mut self, mut findings: Findings) {
        if findings.is_estimated {
            let variances = self.variances(&findings);
            self.builder.variances(0, variances);
        }
        let whole = std::mem::take(&mut findings.whole);
        let mut explanation = Explanation { sampling: findings.sampling, whole, ..Explanation::default() };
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
        let mut place_of = vec![u32::MAX; findings.sites.len()];
        for (site, &location) in slack.sites.iter().zip(locations) {
            let at = self.builder.location_at(location);
            let extent = if at.line > 0 { Extent::Line } else { Extent::Instruction };
            let key = (at.function, at.file, at.line, (at.line == 0).then_some(at.address));
            let critical_cycles = site.critical_cycles.iter().sum();
            let id = *ids.entry(key).or_insert(places.len());
            match places.get_mut(id) {
                None => places.push(Place { location, critical_cycles, extent }),
                Some(place) if critical_cycles > place.critical_cycles => {
                    *place = Place { location, critical_cycles, extent }
                }
                Some(_) => {}
            }
            place_of[site.site as usize] = id as u32;
        }
        let fixes = findings.graph.fixes(slack, |site| place_of[site as usize]);
        let cycles = explanation.whole.cycles;
        let part = |share: f64| Estimate { value: share * cycles.value, variance: share * share * cycles.variance };
        for fix in &fixes.singles {
            let Place { location, extent, .. } = places[fix.place as usize];
            explanation.fixes.push(Fix { location, extent, category: fix.category, saving: part(fix.saving) });
        }
        for pair in &fixes.pairs {
            let alone = fixes.singles[pair.first].saving + fixes.singles[pair.second].saving;
            explanation.fix_interactions.insert((pair.first, pair.second), part(pair.saving - alone));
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
