//! `whyslow fleet`: hands over to `whyslow-fleet`, a program of its own because its SQL engine is large.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, bail};

const PROGRAM: &str = "whyslow-fleet";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
#[command(after_help = "Example:\n  whyslow fleet serve --data fleet-data")]
pub struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Returns only if it could not be started.
pub fn main(args: Args) -> anyhow::Result<()> {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name(PROGRAM)).filter(|path| path.is_file());
    let program = beside.clone().unwrap_or(PROGRAM.into());
    let error = Command::new(&program).args(args.arguments).exec();
    if beside.is_none() && error.kind() == ErrorKind::NotFound {
        bail!("{PROGRAM} is neither beside whyslow nor on the PATH; `scripts/build-fleet` builds it");
    }
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
