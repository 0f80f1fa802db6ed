//! Counts on x86-64 against Valgrind's. `bench/callgrind.py` makes the full comparison.
#![cfg(target_arch = "x86_64")]

mod tools;

use std::process::Command;

use tools::{WHYSLOW, repository};

#[test]
fn instructions_and_data_misses_agree_with_valgrind() {
    let output = Command::new(repository().join("bench/callgrind.py"))
        .args(["--only", "counts", "--scale", "1", "--whyslow", WHYSLOW, "--programs", "graph", "zlib"])
        .output()
        .unwrap();
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{table}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(table.matches(": met").count(), 2, "{table}");
}
