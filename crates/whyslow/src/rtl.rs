//! `whyslow rtl`

use std::fs;
use std::path::PathBuf;

use anyhow::anyhow;
use whyslow_trace::probe::{self, Lookup};

use crate::output::{tell, to_file};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow rtl probe probes.toml -o probes")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Generate counters and a trace port that bind to a Verilog design
    #[command(after_help = "Example:\n  whyslow rtl probe probes.toml -o probes --design rtl/*.v")]
    Probe {
        /// The file that names the clock, the commit signals and the events
        #[arg(value_name = "PROBES.toml")]
        file: PathBuf,
        /// The folder to write to
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// A program in which to find the functions of `func:` triggers
        #[arg(long, value_name = "ELF")]
        elf: Vec<PathBuf>,
        /// The design's Verilog, to check the signals' names against
        #[arg(long, value_name = "FILE", num_args = 1..)]
        design: Vec<PathBuf>,
    },
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let Command::Probe { file, output, elf, design } = args.command;
    let files = probe::generate(&file, &Lookup { elfs: &elf, sources: &design })?;
    fs::create_dir_all(&output)
        .map_err(|cause| anyhow!("cannot make the folder {}: {cause}; choose another with -o", output.display()))?;
    let mut list = String::new();
    for (name, text) in files {
        let path = output.join(name);
        // A new time on the same text would make the simulator's build start again.
        if !fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            to_file(&path, |out| out.write_all(text.as_bytes()))?;
        }
        list += &format!("  {}\n", path.display());
    }
    tell("Add these to the simulator's sources, run it, and give the files that it writes to `whyslow trace`:\n");
    tell(&list);
    Ok(())
}
