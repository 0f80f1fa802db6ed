//! The manual: one page, with a section for each command.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

const DESCRIPTION: &str = "whyslow runs an unmodified x86-64 or RISC-V program on a described CPU, and says where the \
    cycles go and what a fix would buy. It also profiles RTL simulations, systems in QEMU, CUDA kernels and real \
    machines. Every source gives the same kind of profile, which report, explain, view, diff and export read.";

const ENDINGS: [(&str, &[(&str, &str)]); 3] = [
    (
        "EXIT STATUS",
        &[
            ("The program's", "From a command that runs one. It is 128+N if signal N ended the program."),
            ("125", "whyslow itself failed in such a command."),
            ("1", "Any other command failed, or diff found a regression."),
            ("2", "The command line is wrong."),
        ],
    ),
    (
        "ENVIRONMENT",
        &[
            ("NO_COLOR", "Turns colours off."),
            ("DEBUGINFOD_URLS", "Servers from which to download missing debug files."),
            ("CUDA_HOME", "The CUDA toolkit, whose nvcc compiles handlers."),
            (
                "WHYSLOW_SERVER, WHYSLOW_TOKEN, WHYSLOW_CA",
                "The fleet's server, its token, and the certificates to trust.",
            ),
        ],
    ),
    (
        "FILES",
        &[
            (whyslow_profile::DEFAULT_PATH, "The profile, unless another is named."),
            ("~/.config/whyslow/host.toml", "The machine called host. XDG_CONFIG_HOME moves it."),
            ("~/.cache/whyslow", "Compiled programs and unpacked libraries, safe to delete. XDG_CACHE_HOME moves it."),
        ],
    ),
];

pub fn write(root: Command, out: &mut dyn Write) -> io::Result<()> {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    let man = Man::new(root.clone()).title("WHYSLOW");
    man.render_title(out)?;
    man.render_name_section(out)?;
    man.render_synopsis_section(out)?;
    Roff::new().control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]).to_writer(out)?;
    write_examples(&root, out)?;
    root.get_subcommands().try_for_each(|command| write_command(command, out))?;
    let mut roff = Roff::new();
    for (heading, entries) in ENDINGS {
        roff.control("SH", [heading]);
        for &(term, meaning) in entries {
            roff.control("TP", []).text([bold(term)]).text([roman(meaning)]);
        }
    }
    roff.to_writer(out)
}

fn write_command(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    if command.is_hide_set() {
        return Ok(());
    }
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let usage = command.clone().render_usage().to_string();
    let mut roff = Roff::new();
    roff.control("SH", [name.to_uppercase().as_str()]).text([bold(usage.trim_start_matches("Usage: "))]);
    roff.control("PP", []).text([roman(about)]).to_writer(out)?;
    write_examples(command, out)?;

    let own = command.clone().mut_args(|arg| if arg.get_id() == "help" { arg.hide(true) } else { arg });
    if own.get_arguments().any(|arg| !arg.is_hide_set()) {
        let mut options = Vec::new();
        Man::new(own).render_options_section(&mut options)?;
        // They are written as for a page of their own.
        out.write_all(String::from_utf8_lossy(&options).replace("\n.SH ", "\n.SS ").as_bytes())?;
    }
    command.get_subcommands().try_for_each(|below| write_command(below, out))
}

fn write_examples(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let Some(text) = command.get_after_help() else { return Ok(()) };
    Roff::new().control("PP", []).control("EX", []).text([roman(text.to_string())]).control("EE", []).to_writer(out)
}
