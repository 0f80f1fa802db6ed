use whyslow_trace::fold::Commit;

use crate::run::{KERNEL, MEMORY, Run, description};
use crate::writers::{PC_MASK, TRACERV_HEADER, tracerv_binary, tracerv_records};

fn with_header(records: &[u8]) -> Vec<u8> {
    [TRACERV_HEADER.as_bytes(), records].concat()
}

#[test]
fn every_layout_and_width_is_found() {
    for width in 1..=9 {
        for calls in [3, 2000] {
            let run = Run::new(if width % 2 == 0 { MEMORY } else { KERNEL }, width, calls);
            for (slots, flag) in [(7, 40), (width.min(7), 40), (width.min(7), 63)] {
                let profile = run.read(with_header(&tracerv_records(&run.commits, width, slots, 1 << flag)));
                assert_eq!(run.check(&profile, &[&run.unmarked()]), "");
                let layout = description(&profile);
                assert!(
                    layout.contains(&format!("{slots} commit slot")) && layout.contains(&format!("bit {flag}")),
                    "{layout}"
                );
            }
        }
    }
}

#[test]
fn the_oldest_layout_has_every_core_and_every_cycle() {
    let mut run = Run::short();
    run.commits.iter_mut().for_each(|commit| commit.cycle += 5000);
    let (first, second) = (run.unmarked(), &run.unmarked()[..50]);
    let slot = |commits: &[Commit], cycle| commits.iter().find(|it| it.cycle == cycle).map_or(0, |it| it.pc | 1 << 40);
    let records = (0..=first.last().unwrap().cycle)
        .flat_map(|cycle| [slot(&first, cycle), slot(second, cycle), 0, 0, 0, 0, 0, cycle]);
    let profile = run.read(records.flat_map(u64::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(run.check(&profile, &[&first, second]), "");
}

#[test]
fn an_ambiguous_layout_asks_for_the_width() {
    let mut run = Run::short();
    let commits = run.unmarked()[..4].to_vec();
    run.refuses(tracerv_binary(&commits), "could have 1 or 3 or 7 commit slots; settle it with --commit-width");
    run.options.commit_width = Some(1);
    run.expect(tracerv_binary(&commits), &commits);
    run.options.commit_width = Some(2);
    run.refuses(tracerv_binary(&run.commits), "do not have 2 commit slots");
}

#[test]
fn the_old_flag_is_above_a_pc_of_any_width() {
    let mut run = Run::short();
    let trace = with_header(&tracerv_records(&run.commits, 1, 7, 1 << 34));
    run.refuses(&trace, "need --pc-bits");
    run.options.fold.pc_bits = Some(34);
    run.expect(&trace, &run.unmarked());
}

#[test]
fn a_record_that_is_cut_off_or_damaged_is_skipped() {
    let run = Run::long();
    let mut commits = run.unmarked();
    let mut trace = tracerv_binary(&commits);
    trace.truncate(trace.len() - 5);
    commits.pop();
    assert_eq!(run.check(&run.read(&trace), &[&commits]), "skipped its last record, which is cut off");
    for (index, cycle) in [(20_000, u64::MAX), (15_000, PC_MASK), (10_000, 0)] {
        trace[TRACERV_HEADER.len() + 16 * index..][..8].copy_from_slice(&cycle.to_le_bytes());
        commits.remove(index);
    }
    let warnings = run.check(&run.read(&trace), &[&commits]);
    assert!(
        warnings.contains("damaged records: 1") && warnings.contains("2 commits whose cycle is out of order"),
        "{warnings}"
    );
}
