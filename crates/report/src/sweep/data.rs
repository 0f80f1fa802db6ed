//! A sweep for programs and for the page. The keys are a contract, listed in `docs/sweep.md`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_profile::sweep::{Point, Sweep, TIME};

use super::{Findings, SweepReport, combinations, extent, text};
use crate::json::{Object, write_pretty};

#[derive(Serialize)]
pub(crate) struct Json<'a> {
    parameters: Vec<Parameter<'a>>,
    combinations: u64,
    seed: Option<u64>,
    cost_formula: Option<&'a str>,
    metrics: Object<&'a str, &'a str>,
    points: Vec<Row<'a>>,
    #[serde(flatten)]
    findings: Findings<'a>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Parameter<'a> {
    key: &'a str,
    values: &'a [String],
}

#[derive(Serialize)]
struct Row<'a> {
    values: Object<&'a str, &'a str>,
    options: &'a [String],
    status: &'static str,
    error: Option<&'a str>,
    totals: Object<&'a str, u64>,
    cycles_margin: Option<f64>,
    seconds: Option<f64>,
    speedup: Option<f64>,
    cost: Option<f64>,
}

fn status(point: &Point) -> &'static str {
    match point.failure {
        Some(_) => "failed",
        None if point.totals.is_empty() => "pending",
        None => "ok",
    }
}

impl<'a> SweepReport<'a> {
    pub(crate) fn json(&self) -> Json<'a> {
        let sweep = self.sweep;
        let row = |point: &'a Point| Row {
            values: sweep.values(point).collect(),
            options: &point.options,
            status: status(point),
            error: point.failure.as_deref(),
            totals: sweep.metrics.iter().filter_map(|it| Some((&*it.name, *point.totals.get(&it.name)?))).collect(),
            cycles_margin: (point.margin > 0.0).then_some(point.margin),
            seconds: point.measure(TIME),
            speedup: self.speedup(point),
            cost: point.cost,
        };
        Json {
            parameters: sweep.parameters.iter().map(|it| Parameter { key: &it.key, values: &it.values }).collect(),
            combinations: combinations(sweep),
            seed: sweep.seed,
            cost_formula: sweep.cost_formula.as_deref(),
            metrics: sweep.metrics.iter().map(|column| (&*column.name, &*column.kind)).collect(),
            points: sweep.points.iter().map(row).collect(),
            findings: self.findings.clone(),
            warnings: &sweep.warnings,
        }
    }

    /// Writes one object.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        write_pretty(&self.json(), out)
    }

    /// Writes a row for each point, in the grid's order.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let (sweep, front) = (self.sweep, self.front());
        let keys = sweep.parameters.iter().map(|it| &*it.key).chain(sweep.metrics.iter().map(|it| &*it.name));
        let headings = keys.chain(["cycles_margin", "seconds", "speedup", "cost", "pareto", "status", "error"]);
        writeln!(out, "{}", headings.map(field).collect::<Vec<_>>().join(","))?;
        for (point, is_on_front) in sweep.points.iter().zip(front) {
            let mut fields: Vec<_> = sweep.values(point).map(|(_, value)| field(value)).collect();
            fields.extend(
                sweep.metrics.iter().map(|it| point.totals.get(&it.name).map_or(String::new(), u64::to_string)),
            );
            let margin = (point.margin > 0.0).then_some(point.margin.round());
            let numbers = [margin, point.measure(TIME), self.speedup(point), point.cost];
            fields.extend(numbers.map(|number| number.map_or(String::new(), |number| number.to_string())));
            fields.push(point.cost.map_or(String::new(), |_| is_on_front.to_string()));
            fields.extend([status(point).to_owned(), field(point.failure.as_deref().unwrap_or_default())]);
            writeln!(out, "{}", fields.join(","))?;
        }
        Ok(())
    }
}

/// Text that a spreadsheet would take for a formula gets an apostrophe.
fn field(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    let text = if is_formula { format!("'{text}") } else { text.to_owned() };
    if text.contains([',', ';', '\t', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

/// The page can switch between measures, so it gets the findings of each.
#[derive(Serialize)]
pub(crate) struct PageData<'a> {
    #[serde(flatten)]
    json: Json<'a>,
    extent: String,
    profiled: u32,
    /// By point, as typed.
    commands: Vec<String>,
    measures: Vec<Measure<'a>>,
}

#[derive(Serialize)]
struct Measure<'a> {
    headline: String,
    #[serde(flatten)]
    findings: Findings<'a>,
}

impl<'a> PageData<'a> {
    pub fn new(sweep: &'a Sweep) -> Self {
        let names = [TIME].into_iter().chain(sweep.metrics.iter().map(|column| &*column.name));
        let reports = names.map(|name| SweepReport::new(sweep, Some(name)));
        Self {
            json: SweepReport::new(sweep, None).json(),
            extent: extent(sweep),
            profiled: sweep.profiled,
            commands: sweep.points.iter().map(text::options).collect(),
            measures: reports
                .map(|report| Measure { headline: report.headline(), findings: report.findings })
                .collect(),
        }
    }
}
