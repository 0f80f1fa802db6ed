//! The shipped machines against their cores' RTL. `bench/accuracy.py` makes the full comparison.

mod profiled;
mod tools;

use std::process::Command;

use profiled::{BARE_GCC, Folder, assert_says};
use tools::{WHYSLOW, repository};

const ON_ROCKET: &str = "-march=rv64gc -mabi=lp64d -nostdlib -Wl,--nmagic,--no-relax,-Ttext=0x80000000";
const EVENT_TOLERANCE: f64 = 0.15;

/// The tables of a comparison that meets its targets. The small cores build in under a minute, so their RTL really runs.
fn compare(core: &str, programs: &[&str]) -> String {
    let output = Command::new(repository().join("bench/accuracy.py"))
        .args(["--core", core, "--whyslow", WHYSLOW])
        .args(programs)
        .output()
        .unwrap();
    let tables = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{tables}{}", String::from_utf8_lossy(&output.stderr));
    tables
}

#[test]
fn ibex_takes_the_cycles_that_its_rtl_takes() {
    let tables = compare("ibex", &["coremark", "divide", "interpreter", "multiply", "strings"]);
    assert_says(&tables, &["mean 0.0%, worst 0.0%"]);
}

#[test]
fn vexriscv_meets_its_targets_on_programs_that_it_was_not_fitted_to() {
    let tables = compare("vexriscv", &["balanced_tree", "compress", "life", "shortest_paths"]);
    assert!(tables.contains("held-out programs") && !tables.contains("development"), "{tables}");
}

/// The relative errors of a kernel of `front_end.S`, with and `without` the mechanism that it provokes.
///
/// Rocket takes longer to build, so its counts are `recorded`. `$(bench/rtl/build rocket) PROGRAM` prints them.
fn errors(kernel: &str, metric: &str, recorded: u32, without: &str) -> [f64; 2] {
    let folder = Folder::build(BARE_GCC, "front_end.S", &format!("{ON_ROCKET} -DKERNEL={kernel}"));
    [String::new(), format!("--set predictor.{without}")].map(|options| {
        let count = folder.profile(&format!("-m rocket {options} ./program")).total(metric);
        (count as f64 / f64::from(recorded) - 1.0).abs()
    })
}

#[track_caller]
fn assert_needed([with, without]: [f64; 2]) {
    assert!(with < EVENT_TOLERANCE && without > EVENT_TOLERANCE, "off by {with} with it, and {without} without");
}

#[test]
fn a_return_on_a_wrong_path_spoils_the_return_stack() {
    assert_needed(errors("wrong_return", "branch_misses", 812, "wrong_path_words=0"));
}

#[test]
fn wrong_paths_fetch_lines_that_never_run() {
    assert_needed(errors("wrong_lines", "l1i_misses", 169, "wrong_path_words=0"));
}

#[test]
fn instruction_misses_redirect() {
    assert_needed(errors("straight", "branch_misses", 131, "fetch_miss_redirects=false"));
}

#[test]
fn fetch_can_read_a_counter_between_two_updates() {
    assert_needed(errors("race", "branch_misses", 806, "run_ahead_words=0"));
}

/// In the model the upper jump always takes the entry over, and in the RTL only mostly.
#[test]
fn jumps_in_one_word_fight_over_its_btb_entry() {
    let [with, without] = errors("shared_word", "branch_misses", 1088, "btb_by_word=false");
    assert!(with < 2.0 * EVENT_TOLERANCE && with < without, "off by {with} with it, and {without} without");
}

/// One bit stands for all that a replay adds to the history, which is right only on average over many branches.
#[test]
fn data_misses_disturb_the_history() {
    let [with, without] = errors("replay", "branch_misses", 1218, "data_miss_replays=false");
    assert!(with < EVENT_TOLERANCE && with != without, "off by {with} with it, and {without} without");
}
