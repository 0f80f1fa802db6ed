//! The assembler's output, and the disassembler.
#![allow(dead_code, reason = "each test program uses a part")]

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub static NVDISASM: LazyLock<PathBuf> = LazyLock::new(|| script("fetch-cuda", &[]).join("bin/nvdisasm"));

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// The path that a script prints.
fn script(name: &str, arguments: &[&str]) -> PathBuf {
    let mut command = Command::new(repository().join("scripts").join(name));
    let output = command.args(arguments).current_dir(repository()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

pub fn cubin(source: &str, options: &[&str]) -> Vec<u8> {
    fs::read(script("build-cuda", &[&[source, "-cubin"], options].concat())).unwrap()
}

/// All the examples in one cubin, because each run of `nvdisasm` takes half a second to start.
pub fn examples() -> Vec<u8> {
    const SOURCE: &str = "crates/sass-check/tests/programs/examples.cu";
    let gathered = fs::read_to_string(repository().join(SOURCE)).unwrap();
    let paths = fs::read_dir(repository().join("examples/gpu")).unwrap().map(|entry| entry.unwrap().path());
    // The cache of builds would not see the examples change.
    let mut contents = DefaultHasher::new();
    for path in BTreeSet::from_iter(paths) {
        assert!(gathered.contains(path.file_name().unwrap().to_str().unwrap()), "{SOURCE} lacks {}", path.display());
        fs::read(path).unwrap().hash(&mut contents);
    }
    cubin(SOURCE, &["-arch=sm_90", "-O2", "-lineinfo", "-Iexamples/gpu", &format!("-DCONTENTS={}", contents.finish())])
}

pub fn forms() -> Vec<u8> {
    cubin("crates/sass-check/tests/programs/forms.cu", &["-arch=sm_90a", "-O2"])
}

/// With `-O2` the functions share their kernel's section. With `-G` each has its own, and calls are relocated.
pub fn calls(option: &str) -> Vec<u8> {
    cubin("crates/sass-check/tests/programs/calls.cu", &["-arch=sm_90", option])
}
