//! Puts a plan and the outcomes of its points together.

use std::collections::BTreeMap;

use whyslow_explore::sweep::{Cost, Totals};
use whyslow_profile::MetricKind;
use whyslow_profile::sweep::{Column, Parameter, Point, Sweep};

use super::plan::Plan;

/// Points may each warn of something else.
const MAX_WARNINGS: usize = 10;

/// What the user wants to know of the points.
pub struct Question {
    pub measure: Option<String>,
    /// With its formula.
    pub cost: Option<(String, Cost)>,
}

/// `outcome` is by fingerprint, and `None` for a point that has not run.
pub fn gather<'a>(
    plan: &'a Plan,
    question: &Question,
    outcome: impl Fn(u64) -> Option<Result<&'a Totals, &'a str>>,
    warnings: &[String],
) -> Sweep {
    let outcomes: Vec<_> = (plan.points.iter())
        .map(|point| point.machine.as_ref().map_or_else(|why| Some(Err(why.as_str())), |_| outcome(point.fingerprint)))
        .collect();
    let usual = usual_exit_code(outcomes.iter().flatten().flatten().map(|totals| totals.exit_code));
    let parameters =
        plan.space.parameters.iter().map(|it| Parameter { key: it.key.clone(), values: it.values.clone() });
    let mut sweep = Sweep {
        parameters: parameters.collect(),
        seed: plan.seed,
        cost_formula: question.cost.as_ref().map(|(formula, _)| formula.clone()),
        measure: question.measure.clone(),
        ..Sweep::default()
    };
    let of_cost = question.cost.iter().flat_map(|(_, cost)| &cost.warnings);
    plan.warnings.iter().chain(of_cost).chain(warnings).for_each(|warning| warn(&mut sweep, warning));
    if usual != 0 {
        warn(&mut sweep, &format!("the program's exit status is {usual}; `whyslow run` shows what it prints"));
    }
    for (index, (planned, outcome)) in plan.points.iter().zip(outcomes).enumerate() {
        let mut point = Point {
            choices: planned.choices.clone(),
            options: planned.options.clone(),
            fingerprint: planned.fingerprint,
            clock_hz: planned.machine.as_ref().map_or(0, |machine| machine.clock_hz),
            ..Point::default()
        };
        match outcome {
            None => {}
            Some(Err(failure)) => point.failure = Some(failure.to_owned()),
            // A program that gives up early, say for lack of memory, must not pass for a fast one.
            Some(Ok(Totals { exit_code, .. })) if *exit_code != usual => {
                point.failure = Some(format!("the program's exit status is {exit_code} here, and {usual} elsewhere"));
            }
            Some(Ok(totals)) => {
                add_totals(&mut sweep, &mut point, totals);
                point.cost = question.cost.as_ref().and_then(|(_, cost)| cost.of(index, &point));
                if question.cost.is_some() && point.cost.is_none() {
                    warn(&mut sweep, "some costs are not finite numbers, and those points are left off the front");
                }
            }
        }
        sweep.points.push(point);
    }
    sweep
}

/// 0 if any point has that, and otherwise the commonest.
fn usual_exit_code(codes: impl Iterator<Item = i32>) -> i32 {
    let mut counts = BTreeMap::<i32, usize>::new();
    codes.for_each(|code| *counts.entry(code).or_default() += 1);
    counts.into_iter().rev().max_by_key(|&(code, count)| (code == 0, count)).map_or(0, |(code, _)| code)
}

fn add_totals(sweep: &mut Sweep, point: &mut Point, totals: &Totals) {
    for (name, kind, total) in &totals.metrics {
        point.totals.insert(name.clone(), *total);
        match sweep.metrics.iter_mut().find(|column| column.name == *name) {
            Some(column) if kind == MetricKind::Estimated.name() => column.kind.clone_from(kind),
            Some(_) => {}
            None => sweep.metrics.push(Column { name: name.clone(), kind: kind.clone() }),
        }
    }
    point.margin = totals.margin;
    totals.warnings.iter().for_each(|warning| warn(sweep, warning));
}

fn warn(sweep: &mut Sweep, warning: &str) {
    if sweep.warnings.len() < MAX_WARNINGS && !sweep.warnings.iter().any(|earlier| earlier == warning) {
        sweep.warnings.push(warning.to_owned());
    }
}
