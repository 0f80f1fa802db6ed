//! Slack and fixes, which come from the sample that the graph keeps.

use whyslow_critpath::Category::{Bmisp, Dmiss, Lgalu};
use whyslow_critpath::{Categories, Options};
use whyslow_isa::Class;

use crate::stream::{MEMORY, Step, add, branch, core, load, op, random, repeat, run, run_with, shipped};

#[test]
fn local_and_global_slack_are_those_found_on_paper() {
    // The multiplications end at 4 and 7, and the division, which the addition also waits for, at 101.
    let steps = repeat(1, |_| {
        [op(Class::Div, 1, [0, 0]), op(Class::Mul, 2, [0, 0]), op(Class::Mul, 2, [2, 0]), op(Class::Alu, 3, [1, 2])]
    });
    let slack = run(&core(&[]), &steps).slack();
    let found: Vec<_> = slack.sites.iter().map(|site| [site.critical, site.local, site.global]).collect();
    assert_eq!(found, [[1.0, 0.0, 0.0], [0.0, 0.0, 94.0], [0.0, 94.0, 94.0], [1.0, 0.0, 0.0]]);
}

#[test]
fn units_share_the_slack_that_lets_them_run_at_half_speed() {
    // Twenty multiplications beside a division have 40 cycles to spare: enough for 13 to take 3 more.
    let steps = [&[op(Class::Div, 1, [0, 0])], &[op(Class::Mul, 2, [2, 0]); 20][..]].concat();
    let units = run(&core(&[]), &steps).slack().units;
    let found: Vec<_> = units.iter().map(|unit| (unit.kind, unit.operations, unit.at_half_speed)).collect();
    assert_eq!(found, [("multiply", 20.0, 13.0), ("divide", 1.0, 0.0)]);
}

#[test]
fn a_long_stream_has_each_execution_judged_once() {
    let steps = repeat(10_000, |_| [op(Class::Mul, 1, [1, 0]), add(2, 1)]);
    let sites = run(&core(&[]), &steps).slack().sites;
    assert_eq!((sites[0].executions, sites[1].executions), (10_000.0, 10_000.0));
    assert_eq!((sites[0].critical, sites[0].critical_cycles[Lgalu as usize]), (10_000.0, 30_000.0));
    assert!(sites[1].critical <= 1.0);
}

#[test]
fn the_best_fix_is_not_the_most_frequent_event() {
    let steps = repeat(5000, |turn| {
        let (hidden, wrong) = (load(2, 0, turn * 64, MEMORY), branch(0, false, turn % 50 == 0));
        [hidden, op(Class::Div, 1, [1, 0]), wrong]
    });
    let graph = run(&core(&[]), &steps);
    let fixes = graph.fixes(&graph.slack(), |site, _| site);
    assert_eq!((fixes.singles[0].place, fixes.singles[0].category), (1, Lgalu));
    let saving = |category| fixes.singles.iter().find(|fix| fix.category == category).unwrap().saving;
    assert!(saving(Lgalu) > 0.98 && saving(Dmiss) < 0.001 && saving(Bmisp) < 0.001);
}

#[test]
fn two_chains_side_by_side_pay_only_together() {
    let steps = repeat(5000, |turn| [load(2, 2, turn * 64, MEMORY), op(Class::Div, 1, [1, 0]), add(3, 0)]);
    let graph = run(&core(&[]), &steps);
    let fixes = graph.fixes(&graph.slack(), |site, _| site + 10);
    let pair = fixes.pairs[0];
    let (first, second) = (fixes.singles[pair.first], fixes.singles[pair.second]);
    assert_eq!([(first.place, first.category), (second.place, second.category)], [(10, Dmiss), (11, Lgalu)]);
    assert!((pair.saving - 100.0 / 104.0).abs() < 0.01 && first.saving + second.saving < 0.05);
}

#[test]
fn the_sample_predicts_what_running_again_with_the_fix_saves() {
    let machine = shipped("boom");
    // A phase in which the fix pays, and one in which it cannot.
    let steps = [random(5, 150_000), vec![Step { site: 99, ..op(Class::Mul, 1, [1, 0]) }; 100_000]].concat();
    let graph = run(&machine, &steps);
    let sampled = run_with(&machine, Options { retain: 60_000, ..Options::default() }, &steps);
    let line = |site: u32| if site < 99 { site % 7 } else { site };
    for (place, category) in [(0, Dmiss), (4, Lgalu), (99, Lgalu)] {
        let fix = |step: &Step| if line(step.site) == place { category.into() } else { Categories::NONE };
        let fixed: Vec<_> = steps.iter().map(|step| Step { ideal: fix(step), ..*step }).collect();
        let saved = 1.0 - run(&machine, &fixed).total().cycles[0] as f64 / graph.total().cycles[0] as f64;
        let [exact, estimate] =
            [&graph, &sampled].map(|graph| graph.what_if(&[vec![(place, category)]], |site, _| line(site))[0]);
        assert!(saved > 0.05 && (exact / saved - 1.0).abs() < 0.01, "{place}: {exact} for {saved}");
        assert!((estimate - saved).abs() < 0.03, "{place}: {estimate} for {saved}");
    }
}
