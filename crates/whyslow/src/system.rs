//! `whyslow system`: profiles several cores at once.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use whyslow_profile::system::Ending;
use whyslow_system::{Description, News, Options};

use crate::output::{has_colour, save, tell};
use crate::progress::Progress;
use crate::run::{OWN_FAILURE, check_output, exit_with};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow system system.toml --set bus.kind=crossbar --for 20ms")]
pub struct Args {
    /// A TOML file that describes the cores, what joins them, and their programs
    #[arg(value_name = "SYSTEM.toml")]
    file: PathBuf,
    /// Override a key of the file, as in bus.kind=crossbar or programs.filter.core=dsp0
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Stop after this much modelled time, such as 20ms
    #[arg(long = "for", alias = "duration", value_name = "TIME", value_parser = whyslow_manners::parse_time)]
    limit: Option<Duration>,
    /// Use the interpreter: much slower, with the same results
    #[arg(long)]
    interpret: bool,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
}

/// Ends the process with the status of the first program to fail, or 0.
pub fn main(args: Args) -> ! {
    exit_with(profile(args))
}

fn profile(args: Args) -> anyhow::Result<i32> {
    let description = Description::load(&args.file, &args.set)?;
    let mut output = PathBuf::new();
    for file in description.files() {
        output = check_output(&args.output, file, "profile", "-o")?;
    }

    whyslow_guest::install_signal_handlers();
    let mut progress = Progress::new();
    let options = Options { limit: args.limit, interpret: args.interpret };
    let outcome = whyslow_system::run(&description, options, &mut |news| match news {
        News::Warnings(text) => tell(text),
        News::Progress(instructions) => progress.update(instructions),
    });
    drop(progress);
    let mut outcome = outcome?;
    if let Some(run) = outcome.profile.run_mut() {
        run.command.extend(args.set.iter().flat_map(|assignment| ["--set".to_owned(), assignment.clone()]));
    }
    save(&outcome.profile, &output)?;
    if let Some(unsupported) = &outcome.unsupported {
        bail!("{unsupported}. The profile up to there is in {}", args.output.display());
    }
    tell(&whyslow_report::summary(&outcome.profile, &args.output, has_colour(&io::stderr())));
    let is_deadlocked = outcome.profile.system().is_some_and(|system| system.ending() == Ending::Deadlock);
    Ok(if is_deadlocked { OWN_FAILURE } else { outcome.status })
}
