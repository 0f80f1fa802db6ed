//! CUDA programs under the shim: on the stand-in runtime, and on a mock of the device's.

#[path = "../profiled/mod.rs"]
mod profiled;
#[path = "../tools/mod.rs"]
mod tools;

mod bad_input;
mod device;
mod executor;
mod linking;
mod runtime;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use profiled::{Folder, assert_says};
use serde_json::Value;
use tools::{WHYSLOW, build_cuda, cuda_toolkit};

const PROGRAMS: &str = "crates/whyslow/tests/programs/cuda";

fn build(source: &str, options: &[&str]) -> PathBuf {
    build_cuda(&format!("{PROGRAMS}/{source}"), &[&["-arch=sm_90", "-lineinfo"], options].concat())
}

fn launches() -> PathBuf {
    build("launches.cu", &["-cudart", "shared"])
}

/// A library that Cargo built beside the tests.
fn library(name: &str) -> PathBuf {
    Path::new(WHYSLOW).with_file_name(format!("deps/libwhyslow_{name}.so"))
}

/// One `whyslow gpu`, in a folder of its own.
struct Study {
    folder: Folder,
    command: Command,
}

struct Outcome {
    folder: Folder,
    status: i32,
    stdout: String,
    stderr: String,
}

impl Study {
    fn new(options: &str, program: impl AsRef<Path>, arguments: &[&str]) -> Study {
        let folder = Folder::new();
        let mut command = folder.whyslow(&format!("gpu {options}"));
        command.arg("--").arg(program.as_ref()).args(arguments);
        command.env("CUDA_HOME", cuda_toolkit()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        Study { folder, command }
    }

    fn run(mut self) -> Outcome {
        let Output { status, stdout, stderr } = self.command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Outcome { folder: self.folder, status: status.code().unwrap(), stdout, stderr }
    }
}

fn on_cpu(program: impl AsRef<Path>, arguments: &[&str]) -> Outcome {
    Study::new("--study branches --on cpu", program, arguments).run()
}

impl Outcome {
    #[track_caller]
    fn correct(self) -> Self {
        assert!(self.status == 0 && self.stdout.ends_with("correct\n"), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, phrases: &[&str]) -> Self {
        assert_says(&self.stderr, phrases);
        self
    }

    #[track_caller]
    fn refused(self, phrases: &[&str]) {
        assert_eq!(self.status, 125, "{}{}", self.stdout, self.stderr);
        self.says(phrases);
    }

    fn totals(&self) -> Value {
        self.folder.report()["totals"].take()
    }

    fn instructions(&self) -> u64 {
        self.totals()["thread_instructions"].as_u64().unwrap()
    }
}

/// The instructions that one warp of launches.cu's `add` executes.
fn one_add() -> u64 {
    Study::new("--study branches --on cpu --count 1", launches(), &["threads"]).run().correct().instructions()
}
