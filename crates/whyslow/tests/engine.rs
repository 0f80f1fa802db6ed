//! Counts that can be worked out by hand from the programs in `programs/engine`.

mod profiled;
mod tools;

use profiled::{Folder, LINUX_GCC};

fn build(name: &str, flags: &str) -> Folder {
    Folder::build(LINUX_GCC, &format!("engine/{name}.S"), &format!("-nostdlib -static {flags}"))
}

#[test]
fn rewritten_code_runs_and_keeps_its_counts() {
    for flags in ["", "-DBY_SYSTEM_CALL"] {
        let run = build("rewrite", flags).profile("./program");
        run.assert_ends(50 * (1 + 2), &[]);
        assert_eq!(run.stacks["_start;patched"], 100 * 2);
    }
}

#[test]
fn a_fault_counts_only_the_instructions_before_it() {
    let run = build("fault", "").profile("./program");
    run.assert_ends(139, &["_start", "load from invalid address 0x8"]);
    assert_eq!(["instructions", "loads", "stores"].map(|metric| run.total(metric)), [5, 1, 1]);
}

#[test]
fn a_sweep_misses_in_every_pass_or_only_the_first() {
    let folder = build("sweep", "");
    let misses = |size: &str, entries: u32| {
        let run = folder.profile(&format!(
            "--set l1d.replacement=lru --set l1d.size={size} --set dtlb.entries={entries} ./program"
        ));
        assert_eq!((run.total("loads"), run.total("branches")), (10 * 1024, 10 * 1025));
        (run.total("l1d_misses"), run.total("dtlb_misses"))
    };
    assert_eq!(misses("32K", 8), (10 * 1024, 10 * 16));
    assert_eq!(misses("64K", 16), (1024, 16));
}

#[test]
fn looking_ahead_of_a_gather_into_unmapped_memory_changes_nothing() {
    let run = build("gather", "").profile("./program");
    run.assert_ends(10, &[]);
    assert_eq!(run.total("loads"), 10 * 1024 * 2);
}
