//! Builds a program in a folder of its own, profiles it, and reads the profile back.
#![allow(dead_code, reason = "each test program uses a part")]

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::tools::{WHYSLOW, command_in, succeed, text_of};

pub const LINUX_GCC: &str = "riscv64-linux-gnu-gcc";
pub const BARE_GCC: &str = "riscv64-unknown-elf-gcc";
const PROFILE: &str = "profile.whyslow";

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Commands run here, and their arguments are split at spaces.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A folder that holds `name` from `tests/programs`, compiled to `program`.
    pub fn build(compiler: &str, name: &str, flags: &str) -> Self {
        let folder = Self::new();
        succeed(folder.command(compiler, &format!("-O2 -o program {flags}")).arg(source(name)));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        command_in(self.0.path(), program, arguments.split_whitespace())
    }

    /// The output of a command that must succeed.
    pub fn tool(&self, program: &str, arguments: &str) -> String {
        text_of(&mut self.command(program, arguments))
    }

    pub fn whyslow(&self, arguments: &str) -> Command {
        self.command(WHYSLOW, arguments)
    }

    pub fn address_of(&self, symbol: &str) -> u64 {
        let symbols = self.tool("riscv64-linux-gnu-nm", "program");
        let line = symbols.lines().find(|line| line.rsplit(' ').next() == Some(symbol)).expect(symbol);
        u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap()
    }

    /// Profiles with the JIT and the interpreter, which must agree on everything.
    pub fn profile(&self, arguments: &str) -> Run {
        let [translated, interpreted] =
            ["", "--interpret"].map(|engine| self.profile_once(&format!("{engine} {arguments}")));
        assert_eq!((translated.status, &translated.stdout), (interpreted.status, &interpreted.stdout));
        assert_eq!(translated.stacks, interpreted.stacks, "the JIT and the interpreter");
        assert_eq!(translated.report, interpreted.report, "the JIT and the interpreter");
        translated
    }

    pub fn profile_once(&self, arguments: &str) -> Run {
        self.read_run(self.whyslow(&format!("run --clean-env {arguments}")).output().unwrap())
    }

    /// The report on the profile that the last run left.
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.tool(WHYSLOW, "report --json")).unwrap()
    }

    /// Sends Ctrl-C once the program has printed a line.
    pub fn interrupt(&self, arguments: &str) -> Run {
        let mut command = self.whyslow(&format!("run {arguments}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
        self.read_run(child.wait_with_output().unwrap())
    }

    /// Takes the profile that a run left, and checks that its parts add up.
    pub fn read_run(&self, output: Output) -> Run {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(self.has_profile(), "no profile after {}: {stderr}", output.status);
        let stacks = text_of(&mut self.whyslow("export --format folded --metric instructions"));
        let stacks = stacks.lines().map(|line| line.rsplit_once(' ').unwrap());
        let run = Run {
            status: output.status.code().expect("whyslow itself is not killed"),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr,
            report: serde_json::from_str(&text_of(&mut self.whyslow("report --json --by line"))).unwrap(),
            stacks: stacks.fold(BTreeMap::new(), |mut stacks, (stack, cost)| {
                *stacks.entry(stack.to_owned()).or_default() += cost.parse::<u64>().unwrap();
                stacks
            }),
        };
        fs::remove_file(self.path(PROFILE)).unwrap();
        for metric in run.report["totals"].as_object().unwrap().keys() {
            let own: u64 = run.rows("functions").map(|function| function["self"][metric].as_u64().unwrap()).sum();
            assert_eq!(own, run.total(metric), "self {metric}");
        }
        assert_eq!(run.stacks.values().sum::<u64>(), run.total("instructions"));
        run
    }

    pub fn has_profile(&self) -> bool {
        self.path(PROFILE).exists()
    }
}

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub report: Value,
    /// Instructions by folded stack.
    pub stacks: BTreeMap<String, u64>,
}

impl Run {
    pub fn total(&self, metric: &str) -> u64 {
        self.report["totals"][metric].as_u64().expect(metric)
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Value> {
        self.report[table].as_array().expect(table).iter()
    }

    pub fn function(&self, name: &str) -> &Value {
        self.rows("functions").find(|function| function["name"] == name).expect(name)
    }

    #[track_caller]
    pub fn assert_ends(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, status, "{}", self.stderr);
        assert_says(&self.stderr, phrases);
    }
}

/// Line breaks in `message` count as spaces.
#[track_caller]
pub fn assert_says(message: &str, phrases: &[&str]) {
    let unwrapped = message.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(unwrapped.contains(phrase), "expected {phrase:?} in:\n{message}");
    }
}
