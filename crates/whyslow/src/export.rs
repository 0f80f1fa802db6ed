//! `whyslow export`

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use whyslow_profile::{DEFAULT_PATH, Profile};

use crate::output::to_stdout;

#[derive(clap::Args)]
pub struct Args {
    /// The profile to read
    #[arg(default_value = DEFAULT_PATH)]
    file: PathBuf,
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// The metric to draw, or for pprof and callgrind to show first [default: cycles]
    #[arg(long, value_name = "M")]
    metric: Option<String>,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A flame graph, with zoom and search in a browser
    Svg,
    /// Folded stacks, one per line
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// For callgrind_annotate and KCachegrind
    Callgrind,
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let profile = Profile::load(&args.file)?;
    let metric = whyslow_report::find_metric(&profile, args.metric.as_deref())?;
    let write = match args.format {
        Format::Svg => whyslow_report::write_flame_graph,
        Format::Folded => whyslow_formats::write_folded,
        Format::Pprof => whyslow_formats::write_pprof,
        Format::Callgrind => whyslow_formats::write_callgrind,
    };
    let Some(path) = args.output.filter(|path| path != Path::new("-")) else {
        let garbles = args.format == Format::Pprof && io::stdout().is_terminal();
        ensure!(!garbles, "the pprof format is binary; name a file with -o, or redirect the output");
        return to_stdout(|out| write(&profile, metric, out));
    };
    let is_the_profile = fs::canonicalize(&path).is_ok_and(|path| fs::canonicalize(&args.file).ok() == Some(path));
    ensure!(!is_the_profile, "{} is the profile itself; name another file with -o", path.display());
    let written = File::create(&path).map(BufWriter::new).and_then(|mut out| {
        write(&profile, metric, &mut out)?;
        out.flush()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
