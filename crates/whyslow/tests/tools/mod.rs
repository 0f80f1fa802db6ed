//! Runs whyslow and the outside tools that every test needs.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub const WHYSLOW: &str = env!("CARGO_BIN_EXE_whyslow");

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// A command that runs in `folder`, without forced colours or downloads.
pub fn command_in<'a>(folder: &Path, program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).env_remove("CLICOLOR_FORCE").env_remove("DEBUGINFOD_URLS");
    command
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs the tools"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    output
}

/// What a command that must succeed prints.
#[track_caller]
pub fn text_of(command: &mut Command) -> String {
    String::from_utf8(succeed(command).stdout).unwrap()
}

/// What a command that must succeed, with nothing on stderr, prints.
#[track_caller]
pub fn quietly(command: &mut Command) -> String {
    let output = succeed(command);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A file or folder of other tools' real output, which is kept outside the repository, in `../shared/samples`.
/// Where it is missing the test reports a skip, except in CI.
pub fn outside_sample(name: &str) -> Option<PathBuf> {
    let path = repository().join("../shared/samples").join(name);
    if path.exists() {
        return Some(path);
    }
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is missing", path.display());
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "skipped: {} is missing", path.display());
    None
}

/// The folder of the pinned CUDA toolkit, with `bin/nvcc` and `bin/ptxas`.
pub fn cuda_toolkit() -> PathBuf {
    text_of(&mut Command::new(repository().join("scripts/fetch-cuda"))).trim_end().into()
}

/// Compiles a CUDA source, named from the repository's root, or finds it compiled.
pub fn build_cuda(source: &str, options: &[&str]) -> PathBuf {
    let mut build = Command::new(repository().join("scripts/build-cuda"));
    text_of(build.arg(repository().join(source)).args(options)).trim_end().into()
}
