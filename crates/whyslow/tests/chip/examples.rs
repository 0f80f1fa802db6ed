//! The examples do what `docs/system.md` says of them.

use crate::profiled::{Folder, Run};
use crate::tools::{WHYSLOW, repository, succeed};

fn example(folder: &Folder, name: &str, options: &str) -> Run {
    let file = repository().join(format!("examples/{name}/system.toml"));
    folder.read_run(folder.system_command(options).arg(file).output().unwrap())
}

#[test]
fn the_media_pipelines_profile_shows_a_better_mapping() {
    let folder = Folder::new();
    let before = example(&folder, "media", "");
    let swap = "--set programs.filter.core=dsp0 --set programs.decode.core=risc";
    before.assert_ends(0, &["filter on risc sets the pace", swap]);
    let after = example(&folder, "media", swap);
    assert!(before.stdout.starts_with("200 frames") && after.stdout == before.stdout);
    assert!(
        after.nanoseconds() * 5 < before.nanoseconds() && after.system()["remapping"].is_null(),
        "{}",
        after.stderr
    );
    assert!(example(&folder, "media", swap).report == after.report, "a run repeats");
}

#[test]
fn no_swap_is_suggested_between_cores_that_are_alike() {
    let run = example(&Folder::new(), "media", "--set cores.dsp.machine=ibex --set cores.dsp.clock=200MHz");
    assert!(run.status == 0 && run.system()["remapping"].is_null(), "{}", run.stderr);
}

#[test]
fn false_sharing_is_named_and_padding_ends_it() {
    let folder = Folder::new();
    let shared = example(&folder, "sharing", "");
    shared
        .assert_ends(0, &["tallies[0].small cpu0 writes at count.c:21", "tallies[3].small cpu3 writes at count.c:21"]);
    assert!(shared.at_line("count.c", 21, "false_sharing_misses") * 10 > shared.total("coherence_misses") * 9);
    let padded = example(&folder, "sharing", "--set programs.count.cflags=-DPADDED");
    assert!(!padded.stderr.contains("False sharing") && padded.stdout == shared.stdout, "{}", padded.stderr);
    assert!(padded.nanoseconds() * 2 < shared.nanoseconds());

    // The quantum bounds what can be out of order, and here that hardly matters.
    let exact = example(&folder, "sharing", "--set quantum=10");
    assert!(exact.nanoseconds().abs_diff(shared.nanoseconds()) * 50 < exact.nanoseconds());
}

#[test]
fn the_page_shows_the_system() {
    let folder = Folder::new();
    succeed(folder.system_command("").arg(repository().join("examples/sharing/system.toml")));
    let mut node = folder.command(repository().join("scripts/web").to_str().unwrap(), "node tests/system.js");
    succeed(node.env("WHYSLOW", WHYSLOW).env("FOLDER", folder.path("")));
}
