//! `whyslow qemu`, on a small system of our own and on bare-metal programs, in Debian's QEMU 7.2 and 10.0.

mod command;
mod model;
#[path = "../profiled/mod.rs"]
mod profiled;
mod system;
#[path = "../tools/mod.rs"]
mod tools;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use profiled::{Folder, Run};

/// The guest's clock counts its instructions.
const COUNTED: &str = "-icount shift=0,sleep=off";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Qemu {
    Old,
    New,
}

impl Qemu {
    const BOTH: [Self; 2] = [Self::Old, Self::New];

    fn program(self, target: &str) -> PathBuf {
        let mut fetch = Command::new(tools::repository().join("scripts/fetch-qemu"));
        // Only Debian 12 can run the backport. Elsewhere both are the installed one.
        let is_bookworm = std::fs::read_to_string("/etc/os-release").is_ok_and(|text| text.contains("=bookworm"));
        fetch.args((self == Self::New && is_bookworm).then_some("bookworm-backports"));
        PathBuf::from(tools::text_of(&mut fetch).trim_end()).join(format!("qemu-system-{target}"))
    }

    /// `whyslow qemu OPTIONS -- qemu-system-TARGET ARGUMENTS`
    fn command(self, folder: &Folder, options: &str, target: &str, arguments: &str) -> Command {
        let mut command = folder.whyslow(&format!("qemu {options} --"));
        let program = self.program(target);
        command.arg(&program).arg("-L").arg(program.with_file_name("../share/qemu"));
        command.args(arguments.split_whitespace()).stdin(Stdio::null());
        command
    }

    fn profile(self, folder: &Folder, options: &str, target: &str, arguments: &str) -> Run {
        folder.read_run(self.command(folder, options, target, arguments).output().unwrap())
    }
}
