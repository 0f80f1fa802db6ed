//! A sweep's ranking, sensitivities and Pareto front, as text, JSON and CSV.

mod data;
mod effects;
mod text;

use serde::Serialize;
use whyslow_profile::Profile;
use whyslow_profile::sweep::{Point, Sweep, TIME};

pub(crate) use self::data::{Json, PageData};
use self::effects::Effect;
use crate::Options;
use crate::text::{counted, duration, printable, whole_number};

/// A parameter that saves less than this share is said to change nothing.
const NEGLIGIBLE: f64 = 0.0005;

/// What a sweep says of one measure.
pub struct SweepReport<'a> {
    sweep: &'a Sweep,
    findings: Findings<'a>,
}

/// Points are named by their index.
#[derive(Clone, Serialize)]
struct Findings<'a> {
    /// A metric or `time`. Less is better.
    measure: &'a str,
    /// The points that have it, best first. The cheaper of two equals comes first.
    ranking: Vec<usize>,
    /// Those that no other beats in one of cost and measure without losing in the other, cheapest first.
    pareto: Vec<usize>,
    /// The parameter that matters most comes first.
    sensitivity: Vec<Effect<'a>>,
    /// The share of the measure's variance that the parameters account for one by one.
    explained: Option<f64>,
}

impl<'a> SweepReport<'a> {
    /// By `measure`, or else by what the sweep was asked for, if any point has it.
    pub fn new(sweep: &'a Sweep, measure: Option<&'a str>) -> Self {
        let is_known = |name: &&str| sweep.points.iter().any(|point| point.measure(name).is_some());
        let usual = if clocks_differ(sweep) { TIME } else { "cycles" };
        let measure = measure.or(sweep.measure.as_deref()).filter(is_known).unwrap_or(usual);
        let measured = sweep.points.iter().enumerate().filter_map(|(index, it)| Some((index, it.measure(measure)?)));
        let mut measured: Vec<(usize, f64)> = measured.collect();
        let (sensitivity, explained) = effects::fit(sweep, &measured);
        let cost = |index: usize| sweep.points[index].cost.unwrap_or(f64::MAX);
        measured.sort_by(|a, b| a.1.total_cmp(&b.1).then(cost(a.0).total_cmp(&cost(b.0))));

        let mut front: Vec<(usize, f64, f64)> = Vec::new();
        for &(index, value) in &measured {
            let Some(cost) = sweep.points[index].cost else { continue };
            if front.last().is_none_or(|&(_, last, least)| cost < least || (value, cost) == (last, least)) {
                front.push((index, value, cost));
            }
        }
        front.sort_by(|a, b| a.2.total_cmp(&b.2));
        let pareto = front.into_iter().map(|(index, ..)| index).collect();
        let ranking = measured.into_iter().map(|(index, _)| index).collect();
        Self { sweep, findings: Findings { measure, ranking, pareto, sensitivity, explained } }
    }

    pub(crate) fn of(profile: &'a Profile, options: &Options) -> Option<Self> {
        let chosen = options.is_metric_chosen.then(|| &*profile.metrics()[options.metric].name);
        Some(Self::new(profile.sweep()?, chosen))
    }

    /// The first point that ran, which the others are compared with.
    fn baseline(&self) -> Option<&'a Point> {
        self.sweep.points.iter().find(|point| !point.totals.is_empty())
    }

    /// In time, so that it holds across clocks.
    fn speedup(&self, point: &Point) -> Option<f64> {
        Some(self.baseline()?.measure(TIME)? / point.measure(TIME)?).filter(|ratio| ratio.is_finite())
    }

    /// For each point, whether it is on the front.
    fn front(&self) -> Vec<bool> {
        let mut front = vec![false; self.sweep.points.len()];
        self.findings.pareto.iter().for_each(|&index| front[index] = true);
        front
    }

    /// `l1d.size=32K l1d.ways=4`
    fn label(&self, point: &Point) -> String {
        self.sweep.values(point).map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    fn amount(&self, value: f64) -> String {
        if self.findings.measure == TIME { duration(value) } else { whole_number(value) }
    }

    /// The best point and the parameter that matters most, in two sentences.
    fn headline(&self) -> String {
        let Findings { measure, ranking, sensitivity, .. } = &self.findings;
        let Some(best) = ranking.first().map(|&index| &self.sweep.points[index]) else {
            return "No point has a result.".to_owned();
        };
        let (amount, points) =
            (self.amount(best.measure(measure).unwrap_or(0.0)), counted(ranking.len() as u64, "point"));
        let mut headline = match *measure {
            TIME => format!("The best of {points} takes {amount}"),
            "cycles" => format!("The best of {points} takes {amount} cycles"),
            _ => format!("The best of {points} has {amount} {measure}"),
        };
        headline += &match self.speedup(best).filter(|_| [TIME, "cycles"].contains(measure)) {
            Some(ratio) if ratio >= 1.005 => format!(", and is {ratio:.2}× as fast as the first."),
            _ => ".".to_owned(),
        };
        match &sensitivity[..] {
            [most, ..] if most.saving < NEGLIGIBLE => headline += " No parameter makes a difference by itself.",
            [most, _, ..] => headline += &format!(" {} matters most.", most.key),
            _ => {}
        }
        printable(&headline)
    }
}

fn clocks_differ(sweep: &Sweep) -> bool {
    let mut clocks = sweep.points.iter().map(|point| point.clock_hz).filter(|&clock| clock > 0);
    clocks.next().is_some_and(|first| clocks.any(|clock| clock != first))
}

/// The points of the whole grid.
fn combinations(sweep: &Sweep) -> u64 {
    sweep.parameters.iter().fold(1, |count, parameter| count.saturating_mul(parameter.values.len() as u64))
}

/// `32 points`, or `20 of 1,024 points, drawn with seed 0`
fn extent(sweep: &Sweep) -> String {
    match (sweep.seed, sweep.points.len() as u64) {
        (Some(seed), count) => format!("{count} of {}, drawn with seed {seed}", counted(combinations(sweep), "point")),
        (None, count) => counted(count, "point"),
    }
}
