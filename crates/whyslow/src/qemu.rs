//! `whyslow qemu`: profiles a whole system that runs in QEMU.

use std::ffi::OsString;
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use whyslow_machine::Machine;
use whyslow_qemu::{Emulator, Options};
use whyslow_trace::fold::{Elf, Trigger};

use crate::libraries::QEMU_PLUGIN;
use crate::output::{has_colour, save, tell};
use crate::progress::Progress;
use crate::run::{check_output, exit_with, load_machine};
use crate::trace::elf_parser;

#[derive(clap::Args)]
#[command(after_help = "Example:
  whyslow qemu --elf fw_jump.elf vmlinux -- qemu-system-riscv64 -M virt -nographic -bios fw_jump.elf -kernel Image")]
pub struct Args {
    /// A name from `whyslow machine list`, or a TOML file [default: zen3 for x86-64, rocket for RV64, ibex for RV32]
    #[arg(short, long)]
    machine: Option<String>,
    /// Override a key of the machine, as in l1d.size=32K
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Firmware, a kernel, a module or a user program, with the address it is loaded at if its file does not say
    #[arg(long, value_name = "FILE[@ADDRESS]", num_args = 1.., value_parser = elf_parser())]
    elf: Vec<Elf>,
    /// Count from func:NAME, pc:ADDR, cycle:N or insn:VALUE/MASK
    #[arg(long, value_name = "TRIGGER")]
    start: Option<Trigger>,
    /// Stop counting at this trigger, until --start fires again
    #[arg(long, value_name = "TRIGGER")]
    stop: Option<Trigger>,
    /// Where to save the profile
    #[arg(short, long, value_name = "FILE", default_value = whyslow_profile::DEFAULT_PATH)]
    output: PathBuf,
    /// qemu-system-riscv64, -riscv32 or -x86_64, and its arguments
    #[arg(required = true, last = true, value_name = "QEMU")]
    command: Vec<OsString>,
}

/// Ends the process with QEMU's status.
pub fn main(args: Args) -> ! {
    exit_with(profile(args))
}

fn profile(args: Args) -> anyhow::Result<i32> {
    let program = PathBuf::from(&args.command[0]);
    let inputs = args.elf.iter().map(|elf| elf.path.as_path()).chain(args.command.iter().map(Path::new));
    for input in inputs {
        check_output(&args.output, input, "profile", "-o")?;
    }
    let plugin = QEMU_PLUGIN.find()?;
    let emulator = Emulator::inspect(args.command, plugin.path())?;
    let machine = match (emulator.isa, &args.machine) {
        (Some(isa), name) => load_machine(name.as_deref(), &args.set, isa, &program)?,
        (None, Some(name)) => Machine::load(name, &args.set)?,
        (None, None) => bail!("the name {} does not say what it emulates; choose a machine with -m", program.display()),
    };
    if let Some(refusal) = machine.refusal_by("`whyslow qemu`") {
        bail!(refusal);
    }
    if machine.vliw.is_some() {
        bail!(
            "`whyslow qemu` cannot schedule whole functions, as the VLIW machine {} needs; use `whyslow run`",
            machine.name
        );
    }
    let options = Options { emulator, machine, elfs: args.elf, start: args.start, stop: args.stop };

    whyslow_guest::install_signal_handlers();
    let mut progress = Progress::new();
    let outcome = whyslow_qemu::profile(options, &mut |instructions| {
        progress.update(instructions);
        whyslow_guest::interrupted()
    });
    drop(progress);
    // Freeing the profile would only delay the end of the process.
    let outcome = ManuallyDrop::new(outcome?);
    match &outcome.profile {
        Some(profile) => {
            save(profile, &args.output)?;
            tell(&whyslow_report::summary(profile, &args.output, has_colour(&io::stderr())));
        }
        None => tell("whyslow: QEMU ended before the guest ran any code, so there is no profile\n"),
    }
    let signalled = outcome.status.signal().map(|signal| 128 + signal);
    outcome.status.code().or(signalled).context("QEMU has no status")
}
