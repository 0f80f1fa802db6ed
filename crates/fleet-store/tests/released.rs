//! A store that version 0.1.0 wrote. It stands for users' stores: never change or regenerate it.
//!
//! Its log begins at a checkpoint, and goes on through merges and a change of rules. It was sent:
//!
//! - from 00:00, by Pyroscope's API, 210 times `main;malloc 3` and `main;größe 1` at 100 Hz, ten seconds apart;
//! - at 01:00, with the key `board`, the profile of a trace: 16 cycles, 6 instructions and 9 stalls;
//! - at 01:00 and ten seconds later, a heap of 700 and of 300 bytes.

use std::fs::File;
use std::process::Command;

use parquet::file::reader::{FileReader, SerializedFileReader};
use tempfile::TempDir;
use whyslow_fleet_store::{Compaction, Place, Selection, Store, Table};
use whyslow_fleet_upload::{Labels, Receipt, UploadBuilder};

/// 2026-01-05, in milliseconds.
const MIDNIGHT: i64 = 1_767_571_200_000;
const HOUR: i64 = 3_600_000;

fn unpacked() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/0.1.0.tar.gz");
    assert!(Command::new("tar").args(["-xzf", archive, "-C"]).arg(folder.path()).status().unwrap().success());
    let store = Store::create(&Place::Folder(folder.path().into()), None).unwrap();
    (folder, store)
}

fn of(metric: &str) -> Selection {
    Selection { metric: Some(metric.into()), ..Selection::default() }
}

fn folded(store: &Store, metric: &str) -> Vec<String> {
    let profile = store.merged(&of(metric)).unwrap();
    let costly = profile.nodes().zip(profile.self_costs(0)).filter(|(_, cost)| **cost > 0);
    let line = |((leaf, _), cost)| {
        let mut names: Vec<_> =
            profile.stack(leaf).map(|it| profile.function_name(profile.location_of(it).function)).collect();
        names.reverse();
        format!("{} {cost}", names.join(";"))
    };
    sorted(costly.map(line))
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}

/// Every column of every row, as Parquet's own reader gives them.
fn rows(store: &Store, table: Table) -> Vec<String> {
    sorted(store.snapshot().unwrap().segments.iter().flat_map(|segment| {
        let file = SerializedFileReader::new(File::open(store.place().locate(&segment.file(table))).unwrap()).unwrap();
        file.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect::<Vec<_>>()
    }))
}

#[test]
fn it_holds_what_was_sent() {
    let (_folder, store) = unpacked();
    let series = store.series(&Selection::default()).unwrap();
    let series = series.iter().map(|it| {
        let labels: Vec<_> = it.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        format!("{} {} {} {} {} {}", it.metric, it.unit, it.kind, it.gauge, labels.join(","), it.profile_type)
    });
    let expected = [
        "cpu nanoseconds measured false service=api,version=2 process_cpu:cpu:nanoseconds:cpu:nanoseconds",
        "cycles count counted false core=rv64,host=board,service=firmware ",
        "instructions count counted false core=rv64,host=board,service=firmware ",
        "inuse_space bytes measured true service=db memory:inuse_space:bytes:space:bytes",
        "samples count measured false service=api,version=2 process_cpu:samples:count:cpu:nanoseconds",
        "stalls count estimated false core=rv64,host=board,service=firmware ",
    ];
    assert_eq!(sorted(series), expected);
    assert_eq!(folded(&store, "cpu"), ["main;größe 2100000000", "main;malloc 6300000000"]);
    assert_eq!(folded(&store, "cycles"), ["mix 16"]);
    assert_eq!(folded(&store, "inuse_space"), ["main;load 500"]);
    let curves = store.curves(&Selection { from: Some(MIDNIGHT), ..of("samples") }, HOUR / 2, &[]).unwrap();
    assert_eq!(curves[0].points, [(MIDNIGHT, 720.0), (MIDNIGHT + HOUR / 2, 120.0)]);
    let snapshot = store.snapshot().unwrap();
    assert!(snapshot.stale == 0 && snapshot.rules.contains("signal"));
}

#[test]
fn it_recognises_a_repeat_and_takes_more() {
    let (_folder, store) = unpacked();
    let profile = store.merged(&of("cycles")).unwrap();
    let upload = |key| {
        let mut builder = UploadBuilder::new(key, (MIDNIGHT + HOUR) * 1_000_000, 0);
        builder.add(&profile, &Labels::new());
        builder.finish()
    };
    let receipts = store.ingest(vec![vec![upload("board"), upload("another")]]).remove(0).unwrap();
    assert_eq!(receipts, [Receipt::Repeat, Receipt::Stored]);
    assert_eq!(folded(&store, "cycles"), ["mix 32"]);
}

#[test]
fn writing_it_afresh_changes_no_row() {
    let (_folder, store) = unpacked();
    let (before, old) = (Table::ALL.map(|table| rows(&store, table)), store.snapshot().unwrap());
    assert_eq!(before.each_ref().map(Vec::len), [210 * 4 + 18 + 2, 210 * 2 + 3 + 2]);
    store.set_rules(&format!("{}\n[[rule]]\ncategory = \"unused\"\nfunctions = [\"absent\"]\n", old.rules)).unwrap();
    let mut compaction = Compaction::thorough();
    while store.compact(&mut compaction).unwrap() {}
    assert!(store.snapshot().unwrap().segments.iter().all(|segment| !old.segments.contains(segment)));
    assert_eq!(Table::ALL.map(|table| rows(&store, table)), before);
}
