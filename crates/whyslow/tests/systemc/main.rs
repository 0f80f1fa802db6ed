//! The C API, and the SystemC module on top of it.

mod api;
mod example;
mod interrupts;
mod memory;
#[path = "../profiled/mod.rs"]
mod profiled;
mod timing;
#[path = "../tools/mod.rs"]
mod tools;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use profiled::{BARE_GCC, Folder, source};
use serde_json::Value;
use tools::{WHYSLOW, repository, succeed, text_of};

const RV32: &str = "-march=rv32ima -mabi=ilp32";
const RV64: &str = "-march=rv64ima -mabi=lp64";
/// In nanoseconds: none, less than a cycle, no whole number of cycles, and more than any of the programs takes.
const QUANTA: [u64; 5] = [0, 3, 125, 1000, 100_000_000];

/// The library and headers, as a user would install them.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("installed capi");
    let library = env::current_exe().unwrap().with_file_name("libwhyslow_capi.so");
    succeed(Command::new(repository().join("scripts/install-capi")).arg(&prefix).env("WHYSLOW_LIBRARY", library));
    prefix
});

/// `programs/systemc/rig.cpp`
static RIG: LazyLock<PathBuf> = LazyLock::new(|| {
    let rig = PREFIX.join("rig");
    let mut compile = Command::new("g++");
    compile.arg("-std=c++17").arg("-I").arg(repository().join("examples/systemc")).arg(source("systemc/rig.cpp"));
    succeed(link(&mut compile, "whyslow systemc").arg("-o").arg(&rig));
    rig
});

fn installed(command: &mut Command) -> &mut Command {
    command.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"))
}

fn link<'a>(compiler: &'a mut Command, packages: &str) -> &'a mut Command {
    let flags = text_of(installed(&mut Command::new("pkg-config")).args(["--cflags", "--libs", packages]));
    compiler.args(["-Wall", "-Wextra", "-Wpedantic", "-Werror"]).args(shlex::split(&flags).unwrap())
}

impl Folder {
    /// Assembles a program whose `body` starts on line 1, and then exits with the status in `a0`.
    fn assemble(self, name: &str, flags: &str, body: &str) -> Self {
        let start = ".globl _start; .type _start, @function; _start:";
        let exit = "slli a0, a0, 1; ori a0, a0, 1; la t0, tohost; sw a0, 0(t0); 9: j 9b; .size _start, . - _start";
        let text = format!("{start} {body}\n{exit}\n.bss; .balign 64; tohost: .zero 64\n");
        fs::write(self.path(&format!("{name}.S")), text).unwrap();
        let usual = "-misa-spec=2.2 -g -nostdlib -Wl,--no-relax,-n,-Ttext=0x80000000";
        self.tool(BARE_GCC, &format!("{usual} {flags} {name}.S -o {name}"));
        self
    }

    fn rig(&self, arguments: &str) -> Command {
        let mut command = self.command(RIG.to_str().unwrap(), arguments);
        command.env("SC_COPYRIGHT_MESSAGE", "DISABLE");
        command
    }

    fn simulate(&self, arguments: &str) -> Simulation {
        let output = succeed(&mut self.rig(arguments));
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let cores = (0..arguments.matches("program=").count()).map(|core| self.take(&format!("cpu_{core}.whyslow")));
        Simulation { stdout, stderr, cores: cores.collect() }
    }

    /// Simulates at every quantum and with the interpreter. The results must be the same.
    fn simulate_all(&self, arguments: &str) -> Simulation {
        let exact = self.simulate(&format!("{arguments} interpret"));
        for quantum in QUANTA {
            let other = self.simulate(&format!("{arguments} quantum={quantum}"));
            assert_eq!(other.events(), exact.events(), "quantum {quantum}");
            assert_eq!(other.cores, exact.cores, "quantum {quantum}");
        }
        exact
    }

    /// Reads a profile, and removes it.
    fn take(&self, file: &str) -> Costs {
        let report: Value =
            serde_json::from_str(&self.tool(WHYSLOW, &format!("report {file} --json --by line"))).unwrap();
        fs::remove_file(self.path(file)).unwrap();
        Costs { totals: report["totals"].clone(), lines: report["lines"].as_array().unwrap().clone() }
    }
}

#[derive(Debug, PartialEq)]
struct Costs {
    totals: Value,
    lines: Vec<Value>,
}

impl Costs {
    fn total(&self, metric: &str) -> u64 {
        self.totals[metric].as_u64().expect(metric)
    }

    fn at(&self, file: &str, line: u64, metric: &str) -> u64 {
        let is_it = |row: &&Value| row["line"] == line && row["file"].as_str().is_some_and(|it| it.ends_with(file));
        self.lines.iter().filter(is_it).map(|row| row["self"][metric].as_u64().expect(metric)).sum()
    }
}

struct Simulation {
    stdout: String,
    stderr: String,
    cores: Vec<Costs>,
}

impl Simulation {
    /// The transactions and exits by their time, which for a transaction includes its annotation.
    fn events(&self) -> Vec<(u64, &str)> {
        let lines =
            self.stdout.lines().filter(|line| line.starts_with("hart")).filter_map(|line| line.split_once(": "));
        let time = |text: &str| text.split(" + ").map(|part| part.parse::<f64>().unwrap()).sum::<f64>().round() as u64;
        let mut events: Vec<_> = lines.map(|(what, when)| (time(when), what)).collect();
        events.sort();
        events
    }

    fn times_of(&self, start: &str) -> Vec<u64> {
        self.events().into_iter().filter(|(_, what)| what.starts_with(start)).map(|(time, _)| time).collect()
    }

    #[track_caller]
    fn assert_exits(&self, hart: usize, status: i32) {
        assert!(self.stdout.contains(&format!("hart {hart} exits with {status}:")), "{}{}", self.stdout, self.stderr);
    }
}
