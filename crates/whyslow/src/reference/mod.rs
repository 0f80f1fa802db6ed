//! `whyslow completions` and `whyslow manual`, which both derive from the command line's definition.

mod manual;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::output::to_stdout;
use crate::{Cli, fleet};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow completions bash > ~/.local/share/bash-completion/completions/whyslow
  whyslow completions fish > ~/.config/fish/completions/whyslow.fish")]
pub struct Completions {
    /// The shell that will read them
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow manual | man -l -
  whyslow manual > ~/.local/share/man/man1/whyslow.1")]
pub struct Manual {}

pub fn completions(args: Completions) -> anyhow::Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut all_commands(), "whyslow", &mut script);
    to_stdout(|out| out.write_all(&script))
}

pub fn manual(_: Manual) -> anyhow::Result<()> {
    to_stdout(|out| manual::write(all_commands(), out))
}

/// With the fleet's, if that program is installed.
fn all_commands() -> Command {
    let Some(outline) = fleet::outline() else { return Cli::command() };
    Cli::command().mut_subcommand("fleet", |_| outline.into_command().name("fleet"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_that_parses() {
        assert_eq!(whyslow_help::faulty_examples(&Cli::command()).join("\n"), "");
    }
}
