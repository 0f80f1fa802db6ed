//! `whyslow fleet`: hands over to `whyslow-fleet`, a program of its own because its SQL engine is large.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{anyhow, ensure};
use whyslow_help::Outline;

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
    let program = program();
    Err(not_started(&program, Command::new(&program).args(args.arguments).exec()))
}

pub fn version() -> anyhow::Result<String> {
    ask("--version")
}

/// Its commands and options, if it is installed and recent enough to tell.
pub fn outline() -> Option<Outline> {
    serde_json::from_str(&ask("outline").ok()?).ok()
}

fn program() -> PathBuf {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name(PROGRAM));
    beside.filter(|path| path.is_file()).unwrap_or(PROGRAM.into())
}

fn ask(argument: &str) -> anyhow::Result<String> {
    let program = program();
    let answer = Command::new(&program).arg(argument).stdin(Stdio::null()).output();
    let answer = answer.map_err(|error| not_started(&program, error))?;
    let [said, complaint] =
        [&answer.stdout, &answer.stderr].map(|text| String::from_utf8_lossy(text).trim().to_owned());
    ensure!(answer.status.success(), "{} fails ({complaint}); install it again", program.display());
    Ok(said)
}

fn not_started(program: &Path, error: io::Error) -> anyhow::Error {
    if program.is_relative() && error.kind() == ErrorKind::NotFound {
        return anyhow!(
            "{PROGRAM} is neither beside whyslow nor on the PATH; `cargo install` it from where whyslow came, or in a \
             checkout run `scripts/build-fleet`"
        );
    }
    anyhow!(error).context(format!("cannot run {}", program.display()))
}
