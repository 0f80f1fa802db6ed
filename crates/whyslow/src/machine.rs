//! `whyslow machine`: the shipped descriptions, and any description with its overrides applied.

use std::io::{self, Write};

use clap::Subcommand;
use whyslow_machine::Machine;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the shipped machines
    List,
    /// Check a machine and print it as TOML, ready to save and edit
    Show {
        /// A shipped name or the path of a TOML file
        machine: String,
        /// Override a key, such as l1d.size=32K; KEY=absent removes a key or table
        #[arg(long = "set", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let text = match args.action {
        Action::List => list()?,
        Action::Show { machine, overrides } => Machine::load(&machine, &overrides)?.text,
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn list() -> anyhow::Result<String> {
    let width = Machine::shipped_names().map(str::len).max().unwrap_or(0);
    let row = |name| {
        let machine = Machine::load(name, &[])?;
        let isa = format!("{}{}", machine.isa, if machine.is_default { " (default)" } else { "" }).to_lowercase();
        Ok(format!("{name:width$}  {isa:16}  {}\n", machine.summary))
    };
    Machine::shipped_names().map(row).collect()
}
