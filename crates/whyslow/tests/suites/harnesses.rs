//! The suite of `bench/suite`, unchanged, under Callgrind and under whyslow.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::profiled::{Folder, assert_says};
use crate::row;
use crate::stand_in::{CACHES, assert_alike, parts_of};
use crate::tools::{WHYSLOW, repository, succeed, text_of};

static BUILT: LazyLock<PathBuf> =
    LazyLock::new(|| text_of(&mut Command::new(repository().join("scripts/build-suite"))).trim().into());

fn cargo_bench(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(repository().join("bench/suite")).env("CARGO_TARGET_DIR", &*BUILT);
    command.args(["bench", "--quiet", "--locked", "--bench", name]);
    command
}

/// A folder with a link to whyslow that harnesses can start.
fn with_link() -> (Folder, PathBuf) {
    let folder = Folder::new();
    let link = folder.path("whyslow-valgrind");
    std::os::unix::fs::symlink(WHYSLOW, &link).unwrap();
    (folder, link)
}

#[test]
fn gungraun_gets_callgrinds_counts_and_leaves_our_cycles() {
    let (folder, link) = with_link();
    let run = |valgrind: &Path, home: &str, more: &[&str]| {
        let mut command = cargo_bench("with_gungraun");
        command.env("GUNGRAUN_RUNNER", BUILT.join("bin/gungraun-runner")).env("GUNGRAUN_VALGRIND_BIN", valgrind);
        text_of(command.env("GUNGRAUN_HOME", folder.path(home)).args(["--", "*::short::*"]).args(more))
    };
    run(Path::new("valgrind"), "theirs", &[]);
    assert_says(
        &run(&link, "ours", &[]),
        &["Instructions:", "RAM Hits:", "Estimated Cycles:", "10 benchmarks finished"],
    );
    let report: Value = serde_json::from_str(&folder.tool(WHYSLOW, "report --json ours")).unwrap();
    for number in 1..=10 {
        let benchmark = format!("suite/with_gungraun/jobs/short.b{number:02}");
        let file = |home| folder.path(&format!("{home}/{benchmark}/callgrind.short.b{number:02}.out"));
        assert_alike(&parts_of(&file("ours")), &parts_of(&file("theirs")));
        assert!(row(&report, "regions", &benchmark)["totals"]["cycles"].as_u64() > Some(0));
    }
    // A baseline that Callgrind left serves.
    assert_says(&run(&link, "theirs", &["--callgrind-limits=ir=1%"]), &["10 without regressions"]);
}

#[test]
fn codspeed_gets_callgrinds_dumps() {
    let (folder, link) = with_link();
    let built = text_of(cargo_bench("with_codspeed").args(["--no-run", "--message-format=json"]));
    let executable = |line: &str| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.to_owned());
    let program = built.lines().find_map(executable).unwrap();
    let flags = format!(
        "-q --trace-children=yes {CACHES} --instr-atstart=no --collect-systime=nsec --read-inline-info=yes --tool=callgrind \
         --compress-strings=no --combine-dumps=yes --dump-line=no --trace-children-skip=*esbuild --log-file=log.%p"
    );
    let run = |valgrind: &str, more: &str, file: &str| {
        let said =
            text_of(folder.command(valgrind, &format!("{flags} {more} --callgrind-out-file={file}")).arg(&program));
        assert_says(&said, &["Measured: suite::sort"]);
        parts_of(&folder.path(file))
    };
    let ours = run(link.to_str().unwrap(), "--obj-skip=*/libc.so.6", "ours");
    assert_eq!(ours.len(), 6, "two of metadata, three benchmarks and the end");
    assert_alike(&ours, &run("valgrind", "", "theirs"));
    assert!(!std::fs::read_to_string(folder.path("ours")).unwrap().contains("libc.so.6"));

    succeed(folder.whyslow("run --detail fast").arg(&program));
    let counted = row(&folder.report(), "regions", "suite::sort")["totals"]["instructions"].as_u64().unwrap();
    // Callgrind counts each element of a `rep` copy.
    assert!(counted.abs_diff(ours[3].totals["Ir"]) < counted / 10, "{counted} and {:?}", ours[3]);
}
