//! `whyslow diff`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::ensure;
use whyslow_profile::diff::{Diff, Threshold};
use whyslow_report::{Comparison, DiffFormat, Page};

use crate::output::{has_colour, tell, to_file_or_stdout};
use crate::{input, page};

const ROWS_FOR_A_READER: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow diff old.whyslow new.whyslow
  whyslow diff old.whyslow new.whyslow --fail-above instructions=1% --format markdown")]
pub struct Args {
    /// The profile to compare with
    old: PathBuf,
    /// The profile of the change
    new: PathBuf,
    /// Exit with status 1 if a total grew by more than this, as in instructions=1%, or a region's, as in 'allocations@parse*=0';
    /// repeatable
    #[arg(long, value_name = "METRIC[@REGION]=LIMIT")]
    fail_above: Vec<Threshold>,
    /// The metric to sort and draw by [default: that of the first --fail-above, or cycles]
    #[arg(long, value_name = "M")]
    metric: Option<String>,
    /// Show at most N functions, or all if 0 [default: 20 in Markdown and on a terminal, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// What to write [default: as the name of OUT suggests, or text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: input::Args,
    #[command(flatten)]
    page: page::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Tables for a terminal
    Text,
    /// Tables for a pull request
    #[value(alias = "md")]
    Markdown,
    /// Every function and metric
    Json,
    /// A differential flame graph
    Svg,
    /// The page of `whyslow view OLD NEW`, as one file that works offline
    Html,
}

impl Args {
    /// `None` for the page.
    fn format(&self) -> Option<DiffFormat> {
        let suggested = || clap::ValueEnum::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        match self.format.or(self.json.then_some(Format::Json)).or_else(suggested) {
            Some(Format::Text) | None => Some(DiffFormat::Text),
            Some(Format::Markdown) => Some(DiffFormat::Markdown),
            Some(Format::Json) => Some(DiffFormat::Json),
            Some(Format::Svg) => Some(DiffFormat::Svg),
            Some(Format::Html) => None,
        }
    }
}

pub fn main(mut args: Args) -> anyhow::Result<()> {
    for threshold in &mut args.fail_above {
        // The region that was chosen is the whole of what is compared.
        let own =
            threshold.metric.split_once('@').filter(|(_, name)| Some(name.trim()) == args.input.region.as_deref());
        threshold.metric.truncate(own.map_or(threshold.metric.len(), |(metric, _)| metric.trim_end().len()));
    }
    let (old, new) = (args.input.load(&args.old)?, args.input.load(&args.new)?);
    let diff = Diff::new(&old, &new)?;
    let limits = diff.limits(&args.fail_above)?;
    let metric = match (&args.metric, limits.first()) {
        (Some(name), _) => diff.metric(name)?,
        (None, Some(limit)) => limit.metric,
        (None, None) => diff.metric("cycles").unwrap_or(0),
    };
    let (format, on_stdout) = (args.format(), args.output.is_none());
    let on_terminal = format == Some(DiffFormat::Text) && on_stdout && io::stdout().is_terminal();
    let default_limit = (on_terminal || format == Some(DiffFormat::Markdown)).then_some(ROWS_FOR_A_READER);
    let limit = args.limit.or(default_limit).filter(|&limit| limit > 0);
    let comparison = Comparison { diff: &diff, metric, limit, limits, colour: on_stdout && has_colour(&io::stdout()) };
    let (output, profiles) = (args.output.as_deref(), [args.old.as_path(), &args.new]);
    match format {
        Some(format) => to_file_or_stdout(output, &profiles, |out| comparison.write(format, out))?,
        None => page::export(&Page::comparing(&diff, metric, &args.page.options()?), output, &profiles)?,
    }
    tell(&comparison.remarks(has_colour(&io::stderr())));
    ensure!(!comparison.has_regressed(), "the new profile exceeds a limit of --fail-above");
    Ok(())
}
