//! The assembler's output, and the disassembler.
#![allow(dead_code, reason = "the library's own tests use a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub static NVDISASM: LazyLock<PathBuf> = LazyLock::new(|| script("fetch-cuda", &[]).join("bin/nvdisasm"));

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// The path that a script prints.
fn script(name: &str, arguments: &[&str]) -> PathBuf {
    let mut command = Command::new(repository().join("scripts").join(name));
    let output = command.args(arguments).current_dir(repository()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

fn cubin(source: &str, options: &[&str]) -> Vec<u8> {
    fs::read(script("build-cuda", &[&[source, "-cubin"], options].concat())).unwrap()
}

pub fn example(name: &str) -> Vec<u8> {
    cubin(&format!("examples/gpu/{name}.cu"), &["-arch=sm_90", "-O2", "-lineinfo"])
}

pub fn example_names() -> Vec<String> {
    let paths = fs::read_dir(repository().join("examples/gpu")).unwrap().map(|entry| entry.unwrap().path());
    let name = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".cu")?.to_owned());
    let mut names: Vec<_> = paths.filter_map(name).collect();
    names.sort();
    names
}

pub fn forms() -> Vec<u8> {
    cubin("crates/sass-check/tests/programs/forms.cu", &["-arch=sm_90a", "-O2"])
}

/// With `-O2` the functions share their kernel's section. With `-G` each has its own, and calls are relocated.
pub fn calls(option: &str) -> Vec<u8> {
    cubin("crates/sass-check/tests/programs/calls.cu", &["-arch=sm_90", option])
}
