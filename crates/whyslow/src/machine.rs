//! `whyslow machine`: the shipped descriptions, any description with its overrides applied, this computer's, and fits.

mod fit;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use whyslow_machine::Machine;

use crate::output::{check_room, tell, to_file, to_stdout};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow machine list")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the shipped machines, and `host` once it is calibrated
    #[command(after_help = "Example:\n  whyslow machine list")]
    List,
    /// Check a machine and print it as TOML, ready to save and edit
    #[command(after_help = "Example:\n  whyslow machine show rocket --set l1d.size=32K > mine.toml")]
    Show {
        /// A shipped name, `host` or the path of a TOML file
        machine: String,
        /// Override a key, such as l1d.size=32K; KEY=absent removes a key or table
        #[arg(long = "set", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    /// Measure this computer, and save its description for `-m host`
    #[command(after_help = "Example:\n  whyslow machine calibrate && whyslow run -m host -- ./program")]
    Calibrate {
        /// Save it here instead, for `-m FILE`
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Tune a description to RTL commit traces, and list where the two still disagree
    Fit(Box<fit::Args>),
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let text = match args.action {
        Action::List => list()?,
        Action::Show { machine, overrides } => Machine::load(&machine, &overrides)?.text,
        Action::Calibrate { output } => calibrate(output)?,
        Action::Fit(args) => return fit::main(*args),
    };
    to_stdout(|out| out.write_all(text.as_bytes()))
}

fn calibrate(output: Option<PathBuf>) -> anyhow::Result<String> {
    let (name, path) = match output {
        Some(path) => (path.display().to_string(), path),
        None => ("host".into(), Machine::host_path()?),
    };
    let cannot_write = || format!("cannot write {}; name another file with -o", path.display());
    anyhow::ensure!(!path.is_dir(), cannot_write());
    // Made first, so that a folder which cannot be written wastes none of the user's time.
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).and_then(|()| check_room(folder)).with_context(cannot_write)?;

    let calibration = whyslow_explore::calibrate(|what| tell(&format!("Measuring {what}...\n")))?;
    if !calibration.unclear.is_empty() {
        tell(&format!(
            "whyslow: no clear reading for {}, so nothing there was changed; try again with less running\n",
            calibration.unclear.join(", ")
        ));
    }
    to_file(&path, |out| out.write_all(calibration.machine.text.as_bytes()))?;
    Ok(format!("{}\nSaved in {}. Use it with `whyslow run -m {name}`.\n", calibration.machine.summary, path.display()))
}

fn list() -> anyhow::Result<String> {
    let width = Machine::shipped_names().map(str::len).max().unwrap_or(0);
    let row = |name| {
        let machine = Machine::load(name, &[])?;
        let isa = format!("{}{}", machine.isa, if machine.is_default { " (default)" } else { "" }).to_lowercase();
        Ok(format!("{name:width$}  {isa:16}  {}\n", machine.summary))
    };
    let host = Machine::host_path().is_ok_and(|path| path.exists()).then_some("host");
    Machine::shipped_names().chain(host).map(row).collect()
}
