//! `whyslow explain`

use std::io;
use std::path::PathBuf;

use whyslow_profile::DEFAULT_PATH;
use whyslow_report::{Explainer, LoopExplainer, find_functions};

use crate::output::{has_colour, to_stdout};
use crate::{input, progress};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow explain
  whyslow explain old.whyslow --function parse")]
pub struct Args {
    /// The profile to read
    #[arg(default_value = DEFAULT_PATH)]
    file: PathBuf,
    /// Explain this function alone, with the code inlined into it
    #[arg(long, value_name = "F")]
    function: Option<String>,
    /// Look for source files under this directory first
    #[arg(long, value_name = "DIR")]
    source_dir: Option<PathBuf>,
    /// Print JSON, with every fix, function and line
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let profile = progress::during("reading the profile", || whyslow_formats::load(&args.file))?;
    input::check_source_dir(args.source_dir.as_deref());
    let functions = args.function.map(|name| find_functions(&profile, &name)).transpose()?.unwrap_or_default();
    if let Some(explainer) = LoopExplainer::new(&profile, &functions) {
        return to_stdout(|out| match args.json {
            true => explainer.write_json(out),
            false => explainer.write_text(args.source_dir.as_deref(), has_colour(&io::stdout()), out),
        });
    }
    let explainer = Explainer::new(&profile, functions)?;
    to_stdout(|out| match args.json {
        true => explainer.write_json(out),
        false => explainer.write_text(args.source_dir.as_deref(), has_colour(&io::stdout()), out),
    })
}
