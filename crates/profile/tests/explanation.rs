//! Intervals and the graph's findings: in the file, and when profiles are merged.

use std::collections::BTreeMap;

use whyslow_profile::Category::{Bmisp, Dl1, Dmiss, Win};
use whyslow_profile::{
    Breakdown, Categories, Cost, Criticality, Defect, Error, Estimate, Explanation, Extent, Fix, Location, Metric,
    MetricKind, Profile, ProfileBuilder, Sampling, TopDown, UnitUse, Variances,
};

fn breakdown(costs: &[(Categories, f64)]) -> Breakdown {
    let cost = |value| Cost { cycles: Estimate::within(value, 3.0), interaction_variance: 4.0 };
    Breakdown {
        cycles: Estimate::within(100.0, 6.0),
        topdown: [(TopDown::Retiring, Estimate::exact(40.0)), (TopDown::CoreBound, Estimate::within(60.0, 1.0))].into(),
        costs: costs.iter().map(|&(set, value)| (set, cost(value))).collect(),
    }
}

/// Each function has 100 cycles and a fix on one line, at `address`. Neighbouring fixes interact.
fn process(names: &[&str], address: u64, edit: impl FnOnce(&mut Explanation)) -> Profile {
    let mut builder = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Estimated)]);
    let part = breakdown(&[(Dmiss.into(), 30.0), (Win.into(), 20.0), (Dmiss | Win, 35.0)]);
    let sampling = Sampling { instructions: 1000, sampled_instructions: 100, windows: 2 };
    let units = [("load".to_owned(), UnitUse { operations: 8.0, half_speed: 2.0 })].into();
    let (mut found, mut variances) = (Explanation { sampling, units, ..Explanation::default() }, Variances::default());
    for (position, name) in names.iter().enumerate() {
        let (function, file) = (builder.function(name, "a.out", "a.c"), builder.string("a.c"));
        let location = builder.location(Location { function, file, line: 7, address, inlined: false });
        let node = builder.node(None, location);
        builder.add(node, &[100]);
        variances.total += part.cycles.variance;
        variances.functions.insert(function, part.cycles.variance);
        found.whole.absorb(&part);
        found.functions.insert(function, part.clone());
        let sums = Criticality { executions: 10.0, critical: 4.0, local_slack: 1.0, global_slack: 9.0 };
        found.instructions.insert(location, sums);
        found.fixes.push(Fix { location, extent: Extent::Line, category: Dmiss, saving: Estimate::within(25.0, 3.0) });
        found.fix_interactions.extend(position.checked_sub(1).map(|last| ((last, position), Estimate::exact(-5.0))));
    }
    edit(&mut found);
    builder.variances(0, variances);
    builder.explanation(found);
    builder.finish()
}

fn reloaded(profile: &Profile) -> Result<Profile, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    profile.save(file.path()).unwrap();
    Profile::load(file.path())
}

#[track_caller]
fn assert_near(estimate: Estimate, value: f64, margin: f64) {
    assert!(estimate.value == value && (estimate.margin() - margin).abs() < 1e-9, "{estimate:?}");
}

#[test]
fn they_load_unchanged() {
    let profile = process(&["f", "g", "h"], 16, |found| {
        let (stitched, exact) = (found.whole.clone(), Default::default());
        found.stitching = Some(whyslow_profile::Stitching {
            detailed_samples: 1,
            accepted: 2,
            astray: 3,
            inconsistent: 4,
            stranded: 5,
            instructions: 6,
            unsampled: 7,
            stitched,
            exact,
        });
    });
    assert_eq!(reloaded(&profile).unwrap(), profile);
}

#[test]
fn an_impossible_number_or_reference_is_refused() {
    let foreign = process(&["a", "b", "c"], 16, |_| {}).explanation().unwrap().clone();
    let edits: [&dyn Fn(&mut Explanation); 9] = [
        &|found| found.whole.cycles.value = f64::NAN,
        &|found| found.whole.cycles.variance = -1.0,
        &|found| found.fixes[0].saving.value = f64::INFINITY,
        &|found| found.instructions.values_mut().for_each(|sums| sums.global_slack = -1.0),
        &|found| found.fix_interactions = [((1, 1), Estimate::default())].into(),
        &|found| found.fix_interactions = foreign.fix_interactions.clone(),
        &|found| found.fixes = foreign.fixes.clone(),
        &|found| found.functions = foreign.functions.clone(),
        &|found| found.instructions = foreign.instructions.clone(),
    ];
    for edit in edits {
        let outcome = reloaded(&process(&["f", "g"], 16, edit));
        assert!(matches!(outcome, Err(Error::Damaged { defect: Defect::Value(_) | Defect::Reference { .. }, .. })));
    }
}

#[test]
fn merging_adds_values_and_variances() {
    let merged = process(&["f", "g"], 16, |_| {}).merge(&[process(&["h", "g", "f"], 20, |_| {})]).unwrap();
    let found = merged.explanation().unwrap();
    assert_near(found.whole.cycles, 500.0, 6.0 * 5f64.sqrt());
    assert_near(found.whole.interaction(Dmiss | Win).unwrap(), -75.0, 1.96 * 20f64.sqrt());
    assert_near(Estimate::within(0.0, merged.margin(0, None).unwrap()), 0.0, 6.0 * 5f64.sqrt());
    assert_eq!((found.sampling.windows, found.sampling.instructions, found.units["load"].half_speed), (4, 2000, 4.0));
    assert_eq!(found.instructions.values().map(|sums| sums.critical).collect::<Vec<_>>(), [4.0; 5]);

    // One line is one fix, whichever of its instructions stands for it.
    let name = |fix: usize| merged.function_name(merged.location(found.fixes[fix].location).function);
    assert_eq!((0..found.fixes.len()).map(name).collect::<Vec<_>>(), ["f", "g", "h"]);
    for (fix, parts) in found.fixes.iter().zip([2f64, 2.0, 1.0]) {
        let function = merged.location(fix.location).function;
        assert_near(fix.saving, 25.0 * parts, 3.0 * parts.sqrt());
        assert_near(found.functions[&function].cost(Dmiss).unwrap(), 30.0 * parts, 3.0 * parts.sqrt());
        assert_near(Estimate::within(0.0, merged.margin(0, Some(function)).unwrap()), 0.0, 6.0 * parts.sqrt());
    }
    assert_eq!(
        found.fix_interactions,
        BTreeMap::from([((0, 1), Estimate::exact(-10.0)), ((1, 2), Estimate::exact(-5.0))])
    );
}

#[test]
fn a_cost_that_one_part_lacks_is_dropped() {
    let (fewer, more) =
        (process(&["f"], 16, |it| it.whole.costs.retain(|set, _| set.size() == 1)), process(&["f"], 16, |_| {}));
    for merged in [fewer.merge(std::slice::from_ref(&more)), more.merge(std::slice::from_ref(&fewer))] {
        let whole = merged.unwrap().explanation().unwrap().whole.clone();
        assert_eq!((whole.cost(Dmiss).unwrap().value, whole.cost(Dmiss | Win)), (60.0, None));
    }
}

#[test]
fn a_modelled_part_without_a_graph_joins_an_estimated_one() {
    let (plain, sampled) =
        (ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Modelled)]), process(&["f"], 16, |_| {}));
    assert_eq!(plain.finish().merge(std::slice::from_ref(&sampled)).unwrap(), sampled);
    let counted = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Counted)]).finish();
    assert!(matches!(sampled.merge(&[counted]), Err(Error::DifferentMetrics { .. })));
}

#[test]
fn three_delays_side_by_side_interact_only_as_three() {
    let all = Bmisp | Dl1 | Dmiss;
    let mut costs: Vec<_> = all.subsets().map(|set| (set, if set == all { 100.0 } else { 0.0 })).collect();
    let interactions = |costs: &[_]| [Bmisp | Dl1, all].map(|set| Some(breakdown(costs).interaction(set)?.value));
    assert_eq!(interactions(&costs), [Some(0.0), Some(100.0)]);
    costs.retain(|&(set, _)| set != Dl1 | Dmiss);
    assert_eq!(interactions(&costs), [Some(0.0), None]);
}
