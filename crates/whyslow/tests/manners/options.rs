//! Options that mean the same in every command, hints, and progress.

use std::fs;

use crate::profiled::assert_says;
use crate::tools::text_of;
use crate::{Place, assert_ends, commands};

#[test]
fn the_same_spellings_serve_everywhere() {
    let place = Place::new();
    let lines = [
        "sweep -j 1 --timeout 600 --vary ops.mul.latency=1 IN/brief",
        "sweep --jobs 1 --timeout 10min --vary ops.mul.latency=2 IN/brief",
        "gpu -j 1 --timeout 5s --on cpu --study faults --injections 1 --where line=victim.cu:10 IN/victim /dev/null",
        "system --for 0.000001 IN/endless.toml",
        "system --duration 1us IN/endless.toml",
        "export --format SVG IN/profile",
        "report --by Line IN/profile",
        "run --detail Fast IN/brief",
    ];
    for line in lines {
        assert_ends(&mut place.whyslow(line), 0, &[]);
    }
}

#[test]
fn the_name_of_an_export_suggests_its_format() {
    let place = Place::new();
    for (options, name, format) in
        [("", "a.SVG", "svg"), ("", "a.folded", "folded"), (" --format folded", "b.svg", "folded")]
    {
        assert_ends(&mut place.whyslow(&format!("export IN/profile -o {name}{options}")), 0, &[]);
        let expected = text_of(&mut place.whyslow(&format!("export IN/profile --format {format}")));
        assert_eq!(fs::read_to_string(place.path(name)).unwrap(), expected);
    }
    assert_ends(&mut place.whyslow("export IN/profile -o a.txt"), 2, &["--format"]);
    assert_ends(&mut place.whyslow("export missing -o a.txt"), 2, &["--format"]);
    assert_ends(&mut place.whyslow("export IN/profile"), 2, &["--format"]);
}

#[test]
fn no_file_is_named_after_standard_output() {
    let place = Place::new();
    for (line, _) in commands().filter(|(line, _)| line.contains("-o OUT") && !line.starts_with("rtl")) {
        place.whyslow(&line.replace("OUT", "-")).output().unwrap();
        assert!(!place.path("-").exists(), "{line}");
    }
}

#[test]
fn a_program_in_place_of_a_command_gets_a_tip() {
    let place = Place::new();
    assert_ends(&mut place.whyslow("./brief"), 2, &["whyslow run -- ./brief"]);
    assert!(!assert_ends(&mut place.whyslow("reprot"), 2, &["report"]).contains("whyslow run"));
}

#[test]
fn explain_says_how_to_get_source_lines() {
    let place = Place::new();
    assert_ends(&mut place.whyslow("run -o IN/stripped -m rocket IN/main.c"), 0, &[]);
    assert_says(&text_of(&mut place.whyslow("explain IN/stripped")), &["For source lines in", "-g"]);
    for line in ["explain --source-dir absent IN/profile", "report --annotate _start --source-dir absent IN/profile"] {
        assert_ends(&mut place.whyslow(line), 0, &["absent is not a directory"]);
    }
}

#[test]
fn a_terminal_hears_of_slow_work() {
    // `script` gives a command a terminal, and takes it as one word.
    const ON_A_TERMINAL: [&str; 4] =
        ["sh", "-c", "TERM=xterm script -qc \"$(printf \"'%s' \" \"$@\")\" /dev/null", "sh"];
    let place = Place::new();
    place.script("slow-gcc", "case \"$*\" in *main.c*) sleep 3;; esac; exec riscv64-linux-gnu-gcc \"$@\"");
    place.script("slow-kernels", "./victim /dev/null; sleep 3");
    for (line, news) in [
        ("run --cc IN/slow-gcc IN/main.c", "[whyslow: compiling, "),
        ("gpu --on cpu --study branches IN/slow-kernels", "[whyslow: running, "),
        ("sweep --timeout 3 --vary ops.mul.latency=1 IN/endless", "[whyslow: 0 of 1 points]"),
    ] {
        assert_says(&text_of(&mut place.under(&ON_A_TERMINAL, line)), &[news]);
    }
}
