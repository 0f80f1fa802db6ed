//! Probe files with mistakes, and as people really write them.

use std::fs;

use crate::profiled::{Folder, assert_says, source};
use crate::tools::succeed;

fn toy() -> String {
    fs::read_to_string(source("rtl/toy.toml")).unwrap()
}

fn generated(text: &str) -> [Vec<u8>; 3] {
    let folder = Folder::new();
    fs::write(folder.path("probes.toml"), text).unwrap();
    succeed(folder.whyslow("rtl probe probes.toml -o out --design").arg(source("rtl/toy.sv")));
    ["probe.sv", "probe_bind.sv", "probe_host.cpp"].map(|name| fs::read(folder.path("out").join(name)).unwrap())
}

#[test]
fn line_ends_a_byte_order_mark_and_the_spelling_of_keys_change_nothing() {
    let respelt =
        toy().replace("pc_bits", "PC-Bits").replace("[[event]]", "[[Events]]").replace("identity", "Identity");
    assert_eq!(generated(&format!("\u{feff}{}", respelt.replace('\n', "\r\n\r\n"))), generated(&toy()));
}

#[test]
fn each_mistake_gets_its_line_and_a_remedy_and_writes_nothing() {
    let cases: [(&str, &str, &[&str]); 11] = [
        ("\"miss\"\ndelay", "\"mis\"\ndelay", &["probes.toml:24", "no `mis`", "nearest: miss"]),
        ("\"toy\"", "\"toys\"", &["probes.toml:1", "nearest: toy"]),
        ("valid[0]", "valid[0] = 1", &["probes.toml:8", "only reads"]),
        ("valid[0]", "valid[0", &["never closed"]),
        ("pc_bits = 32", "", &["`pc_bits = 32`"]),
        ("period = 1000", "period = 0", &["probes.toml:5", "from 1 to"]),
        ("period = 1000", "periode = 1", &["`periode`", "`period`"]),
        ("period = 1000", "start = 'func:main'", &["--elf"]),
        ("period = 1000", "start = 'later'", &["signal:EXPRESSION"]),
        ("\"late\"", "\"misses\"", &["`misses` is taken"]),
        ("\"late\"", "\"a\\\"); system(\"", &["is no name"]),
    ];
    for (old, new, phrases) in cases {
        let folder = Folder::new();
        fs::write(folder.path("probes.toml"), toy().replacen(old, new, 1)).unwrap();
        let mut command = folder.whyslow("rtl probe probes.toml -o out --design");
        let output = command.arg(source("rtl/toy.sv")).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{new}");
        assert_says(&String::from_utf8_lossy(&output.stderr), phrases);
        assert!(!folder.path("out").exists());
    }
}
