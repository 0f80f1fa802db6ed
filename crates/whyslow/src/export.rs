//! `whyslow export`

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::error::ErrorKind;
use whyslow_profile::DEFAULT_PATH;
use whyslow_report::{Page, SweepReport};

use crate::output::{is_terminal, to_file_or_stdout};
use crate::{input, page};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow export -o profile.html
  whyslow export perf.data --format svg -o flame.svg")]
pub struct Args {
    /// The profile to read
    #[arg(default_value = DEFAULT_PATH)]
    file: PathBuf,
    /// What to write [default: as the name of OUT suggests]
    #[arg(long, value_enum, ignore_case = true, required_unless_present = "output")]
    format: Option<Format>,
    /// The metric to draw, or for pprof and callgrind to show first [default: cycles]
    #[arg(long, value_name = "M")]
    metric: Option<String>,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: input::Args,
    #[command(flatten)]
    page: page::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The page of `whyslow view`, as one file that works offline
    Html,
    /// A flame graph, with zoom and search in a browser
    Svg,
    /// Folded stacks, one per line
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// For callgrind_annotate and KCachegrind
    Callgrind,
    /// For the Firefox Profiler
    Firefox,
    /// For the Perfetto UI and its trace processor
    Perfetto,
    /// The points of a sweep, one per row
    Csv,
}

impl Args {
    fn format(&self) -> Format {
        let suggested = || clap::ValueEnum::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        let mistake = "give --format, or a name that ends in a format, as in -o flame.svg\n";
        let refuse = || clap::Error::raw(ErrorKind::MissingRequiredArgument, mistake).exit();
        self.format.or_else(suggested).unwrap_or_else(refuse)
    }
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let format = args.format();
    let profile = args.input.load(&args.file)?;
    let metric = whyslow_report::find_metric(&profile, args.metric.as_deref())?;
    let write = match format {
        Format::Html => {
            let page = Page::of(&profile, metric, &args.page.options()?);
            return page::export(&page, args.output.as_deref(), &[&args.file]);
        }
        Format::Csv => {
            let sweep = profile.sweep().context("CSV is for the results of `whyslow sweep`; choose another format")?;
            let report = SweepReport::new(sweep, args.metric.as_ref().map(|_| &*profile.metrics()[metric].name));
            return to_file_or_stdout(args.output.as_deref(), &[&args.file], |out| report.write_csv(out));
        }
        Format::Svg => whyslow_report::write_flame_graph,
        Format::Folded => whyslow_formats::write_folded,
        Format::Pprof => whyslow_formats::write_pprof,
        Format::Callgrind => whyslow_formats::write_callgrind,
        Format::Firefox => whyslow_formats::write_firefox,
        Format::Perfetto => whyslow_formats::write_perfetto,
    };
    let garbles = matches!(format, Format::Pprof | Format::Perfetto) && is_terminal(args.output.as_deref());
    ensure!(!garbles, "this format is binary; name a file with -o, or redirect the output");
    to_file_or_stdout(args.output.as_deref(), &[&args.file], |out| write(&profile, metric, out))
}
