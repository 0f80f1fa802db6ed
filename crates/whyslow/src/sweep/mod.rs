//! `whyslow sweep`: runs a program on many machines, and compares them.

mod plan;
mod results;
mod runs;

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::value_parser;
use whyslow_explore::sweep::{Cost, MAX_POINTS, Parameter, Space, SpaceFile};
use whyslow_profile::DEFAULT_PATH;
use whyslow_profile::sweep::TIME;
use whyslow_report::SweepReport;

use self::plan::Plan;
use self::runs::Runs;
use crate::output::{has_colour, tell, to_stdout};
use crate::run::{Conditions, check_output_among};
use crate::subject;

const ROWS_ON_A_TERMINAL: usize = 40;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow sweep --vary l1d.size=4K..64K:x2 --vary l1d.ways=1,4 -- ./program
  whyslow sweep -m ibex -m dsp -m vliw4 filter.c")]
pub struct Args {
    /// A key and its values, as in l1d.size=8K,32K, l1d.size=4K..64K:x2 or ops.mul.latency=1..4. The key may also be
    /// machine or cflags
    #[arg(long, value_name = "KEY=V1,V2,...")]
    vary: Vec<String>,
    /// A TOML file with more keys to vary, and a cost
    #[arg(long, value_name = "FILE")]
    space: Option<PathBuf>,
    /// Run only this many points of the grid, chosen at random by --seed
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_POINTS as i64))]
    sample: Option<u32>,
    /// What a machine costs, for the Pareto front, as in 'l1d.size/1K + 20*pipeline.issue_width'
    #[arg(long, value_name = "FORMULA", allow_hyphen_values = true)]
    cost: Option<String>,
    /// What to rank by [default: cycles, or time if the clocks differ]
    #[arg(long, value_name = "M")]
    metric: Option<String>,
    /// A name from `whyslow machine list`, or a TOML file. Several are compared [default: as for `whyslow run`]
    #[arg(short, long, value_delimiter = ',')]
    machine: Vec<String>,
    /// Override a key of every machine, as in l1d.ways=8
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// How many points to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Give up on a point after this long, as in 90s or 5min
    #[arg(long, value_name = "TIME", value_parser = whyslow_manners::parse_time)]
    timeout: Option<Duration>,
    /// Forget the points that have already run
    #[arg(long)]
    fresh: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    conditions: Conditions,
    /// Where to save the results, with the first point's profile. FILE.points is what a sweep resumes from
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PATH)]
    output: PathBuf,
    #[command(flatten)]
    pub subject: subject::Args,
}

impl Args {
    /// Also the formula, and where it was written.
    fn space(&self) -> anyhow::Result<(Space, Option<(String, String)>)> {
        let file = self.space.as_deref().map(SpaceFile::read).transpose()?.unwrap_or_default();
        let mut parameters = Vec::new();
        if self.machine.len() > 1 {
            parameters.push(Parameter::new("machine", self.machine.iter().map(String::as_str), "-m".into())?);
        }
        parameters.extend(file.parameters);
        for text in &self.vary {
            parameters.push(Parameter::parse(text)?);
        }
        if let ([name], Some(varied)) = (&self.machine[..], parameters.iter().find(|it| it.key == "machine")) {
            bail!("{} lists the machines; add {name} there, or leave out -m", varied.origin);
        }
        let cost = self.cost.clone().map(|formula| (formula, "--cost".to_owned()));
        Ok((Space::new(parameters)?, cost.or(file.cost)))
    }

    fn check_output(&self, inputs: &[PathBuf]) -> anyhow::Result<PathBuf> {
        let ending = self.output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let remedy = match &*ending {
            "csv" | "json" => format!("write --{ending} > {}", self.output.display()),
            "html" => "run `whyslow export --format html` afterwards".to_owned(),
            "toml" => "choose another file".to_owned(),
            _ => return check_output_among(&self.output, inputs, "results", "-o"),
        };
        bail!("-o names a profile, and {} looks like something else; {remedy}", self.output.display())
    }
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let metrics: Vec<_> = whyslow_engine::metric_names().collect();
    let measure = args.metric.as_ref().map(|name| name.to_lowercase());
    if let Some(name) = measure.as_deref().filter(|name| *name != TIME && !metrics.contains(name)) {
        bail!("there is no metric `{name}`; use {TIME}, {}", metrics.join(", "));
    }
    let subject = args.subject.resolve()?;
    let (space, formula) = args.space()?;
    let output = args.check_output(subject.files())?;
    let mut plan = Plan::new(&args, space, &subject)?;
    let priced = |(text, origin): &(String, String)| {
        Cost::new(text, plan.machines(), &metrics, plan.seed.is_some()).context(origin.clone())
    };
    let cost = formula.as_ref().map(priced).transpose()?;
    plan.build(&args, &subject)?;

    let runs = Runs::new(&args, &plan, &subject, &output)?;
    let question = results::Question { measure, cost: formula.map(|(text, _)| text).zip(cost) };
    let finished = runs.finish(&question);

    let report = SweepReport::new(&finished.sweep, None);
    let limit = io::stdout().is_terminal().then_some(ROWS_ON_A_TERMINAL);
    to_stdout(|out| match (args.json, args.csv) {
        (true, _) => report.write_json(out),
        (_, true) => report.write_csv(out),
        _ => out.write_all(report.text(limit, has_colour(&io::stdout())).as_bytes()),
    })?;
    if args.json || args.csv {
        tell(&report.doubts(has_colour(&io::stderr())));
    }
    let is_saved = finished.is_saved?;
    if is_saved {
        let path = args.output.to_string_lossy();
        let quoted = shlex::try_quote(&path).unwrap_or_default();
        let file = if path == DEFAULT_PATH { String::new() } else { format!(" {quoted}") };
        tell(&format!("Saved {path}. The plots: whyslow view{file}\n"));
    }
    if let Some(signal) = finished.signal {
        tell("Stopped. The same command goes on from here.\n");
        std::process::exit(128 + signal);
    }
    ensure!(finished.sweep.points.iter().any(|point| !point.totals.is_empty()), "every point failed");
    Ok(())
}
