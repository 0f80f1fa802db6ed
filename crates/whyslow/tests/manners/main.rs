//! What must hold for every command: with odd paths, closed pipes, a full disk, signals, and input past its limits.

mod limits;
mod options;
#[path = "../profiled/mod.rs"]
mod profiled;
mod signals;
mod surroundings;
#[path = "../tools/mod.rs"]
mod tools;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use profiled::{BARE_GCC, Folder, assert_says, source};
use tools::{WHYSLOW, build_cuda, cuda_toolkit, repository, succeed, text_of};

const OWN_FAILURE: i32 = 125;

/// A use of each command that succeeds, and its status if it fails. It reads from `IN/` and writes `OUT`.
const COMMANDS: [(&str, i32); 23] = [
    ("run -o OUT IN/brief", OWN_FAILURE),
    ("run -o OUT -m ibex IN/main.c", OWN_FAILURE),
    ("sweep -o OUT --vary ops.mul.latency=1,2 IN/brief", 1),
    ("system -o OUT IN/brief.toml", OWN_FAILURE),
    ("qemu -o OUT --elf IN/brief -- QEMU IN/brief", OWN_FAILURE),
    ("trace -o OUT --elf IN/brief IN/trace", 1),
    ("gpu -o OUT --on cpu --study branches IN/victim /dev/null", OWN_FAILURE),
    ("gpu -o OUT --on cpu --study faults --injections 1 --where line=victim.cu:10 IN/victim /dev/null", OWN_FAILURE),
    ("record -o OUT true", OWN_FAILURE),
    ("valgrind --tool=callgrind --callgrind-out-file=OUT IN/native", OWN_FAILURE),
    ("report IN/profile", 1),
    ("explain IN/profile", 1),
    ("diff IN/profile IN/profile", 1),
    ("diff -o OUT IN/profile IN/profile", 1),
    ("export --format folded IN/profile", 1),
    ("export -o OUT --format html IN/profile", 1),
    ("rtl probe -o OUT IN/probes.toml", 1),
    ("machine fit -o OUT --vary ops.mul.latency=1..2 --elf IN/brief IN/trace", 1),
    ("machine list", 1),
    ("machine show ibex", 1),
    ("gpu --print header", 1),
    ("completions bash", 1),
    ("manual", 1),
];

fn is_able(what: &str, command: &mut Command) -> bool {
    let is_able = command.output().is_ok_and(|output| output.status.success());
    if !is_able {
        // The test harness would swallow `eprintln!`.
        let _ = writeln!(std::io::stderr(), "skipped: {what} is not allowed here");
    }
    is_able
}

fn can_run(line: &str) -> bool {
    static SAMPLES: LazyLock<bool> =
        LazyLock::new(|| is_able("sampling", Command::new(WHYSLOW).args(["record", "-o", "/dev/null", "true"])));
    !line.starts_with("record") || *SAMPLES
}

fn commands() -> impl Iterator<Item = (&'static str, i32)> {
    COMMANDS.into_iter().filter(|(line, _)| can_run(line))
}

/// A folder of inputs, and one that serves as TMPDIR.
struct Place {
    folder: Folder,
    inputs: PathBuf,
}

impl Place {
    fn new() -> Self {
        Self::named("inputs".as_ref())
    }

    fn named(name: &OsStr) -> Self {
        static VICTIM: LazyLock<PathBuf> =
            LazyLock::new(|| build_cuda("crates/whyslow/tests/programs/gpu/victim.cu", &["-arch=sm_90", "-lineinfo"]));
        let folder = Folder::new();
        let place = Self { inputs: folder.path("").join(name), folder };
        fs::create_dir_all(place.temporary()).unwrap();
        for (name, flags) in [("brief", ""), ("endless", "-DENDLESS")] {
            let flags = format!("-nostdlib -march=rv32im -mabi=ilp32 -Wl,-Ttext=0x80000000 {flags} -o");
            succeed(place.folder.command(BARE_GCC, &flags).arg(place.path(name)).arg(source("brief.S")));
            let system = format!("cores.cpu.machine = 'ibex'\nprograms.one = {{ elf = '{name}', core = 'cpu' }}");
            place.write(&format!("{name}.toml"), &system);
        }
        place.write("native.s", ".globl _start\n_start: mov $60, %eax\nxor %edi, %edi\nsyscall\n");
        succeed(place.folder.command("gcc", "-nostdlib -static -o native native.s").current_dir(&place.inputs));
        place.write("main.c", "int main(void) { return 0; }");
        place.write("trace", "1 80000000\n2 80000004\n3 80000008\n");
        symlink(repository().join("examples/rtl/vexriscv.toml"), place.path("probes.toml")).unwrap();
        symlink(&*VICTIM, place.path("victim")).unwrap();
        succeed(&mut place.whyslow("run -o IN/profile IN/brief"));
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.inputs.join(name)
    }

    fn temporary(&self) -> PathBuf {
        self.path("tmp")
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn script(&self, name: &str, text: &str) {
        self.write(name, &format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn output(&self) -> PathBuf {
        self.path("results/out")
    }

    fn whyslow(&self, line: &str) -> Command {
        self.under(&[], line)
    }

    /// whyslow, started by `wrapper`, with an empty folder for `OUT`.
    fn under(&self, wrapper: &[&str], line: &str) -> Command {
        static TOOLKIT: LazyLock<PathBuf> = LazyLock::new(cuda_toolkit);
        static QEMU: LazyLock<String> =
            LazyLock::new(|| text_of(&mut Command::new(repository().join("scripts/fetch-qemu"))));
        let _ = fs::remove_dir_all(self.path("results"));
        fs::create_dir(self.path("results")).unwrap();
        let mut command = self.folder.command("env", "--default-signal");
        command.args(wrapper).arg(WHYSLOW).current_dir(&self.inputs).stdin(Stdio::null());
        command.env("TMPDIR", self.temporary()).env("CUDA_HOME", &*TOOLKIT);
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        for word in line.split(' ') {
            match (word, word.strip_prefix("IN/")) {
                _ if word.ends_with("OUT") => command
                    .arg([word.trim_end_matches("OUT").into(), self.output().into_os_string()].join(OsStr::new(""))),
                ("QEMU", _) => command
                    .arg(Path::new(QEMU.trim_end()).join("qemu-system-riscv32"))
                    .args("-M virt -nodefaults -display none -serial stdio -bios".split(' ')),
                (_, Some(name)) => command.arg(self.path(name)),
                _ => command.arg(word),
            };
        }
        command
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect()
}

/// Gives what it said on standard error.
#[track_caller]
fn assert_ends(command: &mut Command, status: i32, phrases: &[&str]) -> String {
    let Output { status: ending, stderr, .. } = command.output().unwrap();
    let said = String::from_utf8_lossy(&stderr).into_owned();
    assert_eq!(ending.code(), Some(status), "{command:?}\n{said}");
    assert_says(&said, phrases);
    said
}

#[test]
fn the_table_has_every_command() {
    // These serve, measure this computer, or are another program's.
    const APART: [&str; 4] = ["view", "doctor", "fleet", "help"];
    let help = text_of(Command::new(WHYSLOW).arg("--help"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<_> = listed.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"run"), "{help}");
    for name in names.into_iter().filter(|name| !APART.contains(name)) {
        assert!(COMMANDS.iter().any(|(line, _)| line.split(' ').next() == Some(name)), "add `{name}` to COMMANDS");
    }
}
