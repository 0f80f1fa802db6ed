//! `whyslow gpu` on the CPU executor: handlers, studies and their reports.
//!
//! Every run keeps its instrumented PTX, which `ptxas` must accept.

#[path = "../profiled/mod.rs"]
mod profiled;
#[path = "../tools/mod.rs"]
mod tools;

mod assembler;
mod bad_input;
mod examples;
mod faults;
mod handlers;
mod reports;
mod studies;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use profiled::{Folder, assert_says, source};
use serde_json::Value;
use tools::{build_cuda, cuda_toolkit};

static TOOLKIT: LazyLock<PathBuf> = LazyLock::new(cuda_toolkit);
const USUAL_BUILD: [&str; 2] = ["-arch=sm_90", "-lineinfo"];
const KEPT: &str = "kept";

fn build_with(name: &str, options: &[&str]) -> PathBuf {
    build_cuda(&format!("crates/whyslow/tests/programs/gpu/{name}.cu"), options)
}

fn build(name: &str) -> PathBuf {
    build_with(name, &USUAL_BUILD)
}

/// The number of the line of a program that ends in `// @tag`.
fn line_of(program: &str, tag: &str) -> u64 {
    let text = fs::read_to_string(source(&format!("gpu/{program}.cu"))).unwrap();
    text.lines().position(|line| line.ends_with(&format!("// @{tag}"))).expect(tag) as u64 + 1
}

/// Arguments may follow.
fn command(folder: &Folder, options: &str, program: &Path) -> Command {
    let mut command = folder.whyslow(&format!("gpu --on cpu --keep-ptx {KEPT} {options} --"));
    command.arg(program).env("CUDA_HOME", &*TOOLKIT).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// A run that succeeded.
struct Run {
    stdout: String,
    stderr: String,
    report: Value,
    /// What `ptxas` made of each kernel.
    kernels: Vec<assembler::Kernel>,
}

impl Run {
    #[track_caller]
    fn of(folder: &Folder, command: &mut Command) -> Self {
        let output = tools::succeed(command);
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { stdout, stderr, report: folder.report(), kernels: assembler::assemble_all(&folder.path(KEPT)) }
    }

    #[track_caller]
    fn new(options: &str, program: &Path) -> Self {
        let folder = Folder::new();
        Self::of(&folder, &mut command(&folder, options, program))
    }

    fn rows(&self, table: &str) -> impl Iterator<Item = &Value> {
        self.report["gpu"][table].as_array().expect(table).iter()
    }

    fn kernel(&self, name: &str) -> &Value {
        self.rows("kernels").find(|kernel| kernel["name"].as_str().unwrap().starts_with(name)).expect(name)
    }

    fn line(&self, kernel: &str, line: u64) -> &Value {
        let is_it = |row: &&Value| row["kernel"].as_str().unwrap().starts_with(kernel) && row["line"] == line;
        self.rows("lines").find(is_it).unwrap_or_else(|| panic!("no line {line} in {kernel}"))
    }

    fn instruction(&self, kernel: &str, opcode: &str) -> &Value {
        let is_it = |row: &&Value| row["kernel"] == kernel && row["text"].as_str().unwrap().contains(opcode);
        self.rows("instructions").find(is_it).unwrap_or_else(|| panic!("no {opcode} in {kernel}"))
    }
}

fn counts<const N: usize>(row: &Value, metrics: [&str; N]) -> [u64; N] {
    metrics.map(|metric| row["counts"][metric].as_u64().expect(metric))
}

/// A study of paper.cu, made once.
fn on_paper(study: &str) -> &'static Run {
    static RUNS: [OnceLock<Run>; 3] = [const { OnceLock::new() }; 3];
    let index = ["branches", "memory", "values"].iter().position(|&known| known == study).unwrap();
    RUNS[index].get_or_init(|| Run::new(&format!("--study {study}"), &build("paper")))
}

#[track_caller]
fn assert_refused(command: &mut Command, phrases: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(125), "{said}");
    assert_says(&said, phrases);
}
