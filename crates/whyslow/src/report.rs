//! `whyslow report`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use whyslow_profile::DEFAULT_PATH;
use whyslow_report::{Options, View, find_functions, find_metric, write_json, write_text};

use crate::input;
use crate::output::{has_colour, to_stdout};

const ROWS_ON_A_TERMINAL: usize = 30;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow report --by line --metric l1d_misses
  whyslow report --annotate main")]
pub struct Args {
    /// The profile to read
    #[arg(default_value = DEFAULT_PATH)]
    file: PathBuf,
    /// What each row is
    #[arg(long, value_enum, ignore_case = true, default_value_t = By::Function)]
    by: By,
    /// Show this function's source and assembly with their costs
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "limit"])]
    annotate: Option<String>,
    /// The metric to sort by, such as l1d_misses [default: cycles]
    #[arg(long, value_name = "M")]
    metric: Option<String>,
    /// Show at most N rows, or all if 0 [default: 30 of a table on a terminal, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Look for source files under this directory first
    #[arg(long, value_name = "DIR", requires = "annotate")]
    source_dir: Option<PathBuf>,
    /// Print JSON, with every metric
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: input::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    Line,
    Stack,
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let profile = args.input.load(&args.file)?;
    let terminal = io::stdout().is_terminal();
    input::check_source_dir(args.source_dir.as_deref());
    let options = Options {
        view: match (&args.annotate, args.by) {
            (Some(name), _) => View::Annotated(find_functions(&profile, name)?),
            (None, By::Function) => View::Functions,
            (None, By::Line) => View::Lines,
            (None, By::Stack) => View::Stacks,
        },
        metric: find_metric(&profile, args.metric.as_deref())?,
        is_metric_chosen: args.metric.is_some(),
        limit: args.limit.or((terminal && !args.json).then_some(ROWS_ON_A_TERMINAL)).filter(|&limit| limit > 0),
        source_directory: args.source_dir,
        colour: has_colour(&io::stdout()),
    };
    let write = if args.json { write_json } else { write_text };
    to_stdout(|out| write(&profile, &options, out))
}
