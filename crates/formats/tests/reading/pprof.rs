use prost::encoding::encode_varint;
use whyslow_profile::{Metric, MetricKind, ProfileBuilder, Unit};

use crate::{assert_refused, gzip, read, stacks, totals};

pub fn field(tag: u64, body: &[u8]) -> Vec<u8> {
    [&varints(&[(tag << 3 | 2) as i64, body.len() as i64]), body].concat()
}

fn varints(numbers: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.iter().for_each(|&number| encode_varint(number as u64, &mut bytes));
    bytes
}

/// Fields 1, 2 and so on.
pub fn numbers(values: &[i64]) -> Vec<u8> {
    (1..).zip(values).flat_map(|(tag, &value)| varints(&[tag << 3, value])).collect()
}

pub fn sample(stack: &[i64], values: &[i64]) -> Vec<u8> {
    field(2, &[field(1, &varints(stack)), field(2, &varints(values))].concat())
}

/// Location 1 is `main`, 2 is `square` inlined into `work`, and 3 has no function.
pub fn file(sample_types: &[[i64; 2]], more: &[Vec<u8>]) -> Vec<u8> {
    let strings = ["", "samples", "count", "wall", "milliseconds", "main", "_Z4worki", "square", "a.c", "/lib/libz.so"];
    let line = |function, line| field(4, &numbers(&[function, line]));
    let tables = [
        field(3, &numbers(&[1, 0x7000, 0x9000, 0x1000, 9])),
        field(4, &[numbers(&[1]), line(1, 3)].concat()),
        field(4, &[numbers(&[2]), line(3, 9), line(2, 5)].concat()),
        field(4, &numbers(&[3, 1, 0x7010])),
        field(5, &numbers(&[1, 5, 0, 8])),
        field(5, &numbers(&[2, 0, 6, 8])),
        field(5, &numbers(&[3, 7, 0, 8])),
    ];
    let types = sample_types.iter().map(|sample_type| field(1, &numbers(sample_type)));
    let strings = strings.iter().map(|text| field(6, text.as_bytes()));
    types.chain(more.iter().cloned()).chain(tables).chain(strings).flatten().collect()
}

pub fn example() -> Vec<u8> {
    file(&[[1, 2], [3, 4]], &[sample(&[2, 1], &[3, 30]), sample(&[3, 2, 1], &[1, 10]), sample(&[], &[1, 5])])
}

#[test]
fn inlining_missing_names_and_units() {
    let profile = read(example());
    assert_eq!(totals(&profile), "wall=45000000 samples=5");
    assert_eq!(profile.metrics()[0].unit, Unit::Nanoseconds);
    assert_eq!(stacks(&profile, "samples"), "[unknown] 1, main;work(int);square 3, main;work(int);square;[libz.so] 1");
    let places: Vec<_> = profile.locations().map(|(_, at)| (at.line, at.address, at.inlined)).take(4).collect();
    assert_eq!(places, [(3, 0, false), (5, 0, false), (9, 0, true), (0, 0x1010, false)]);
    assert_eq!(read(gzip(&example())), profile);
}

#[test]
fn the_default_sample_type_comes_first() {
    assert_eq!(totals(&read([example(), varints(&[14 << 3, 1])].concat())), "samples=5 wall=45000000");
}

#[test]
fn counts_become_time_only_by_the_files_period() {
    let counted = file(&[[1, 2]], &[sample(&[1], &[4])]);
    let with_period = |unit| read([counted.clone(), field(11, &numbers(&[3, unit])), varints(&[12 << 3, 10])].concat());
    assert_eq!(totals(&read(&counted)), "samples=4");
    assert_eq!(totals(&with_period(2)), "samples=4");
    assert_eq!(totals(&with_period(4)), "samples=4 wall=40000000");
}

#[test]
fn units_are_spelled_as_pprof_allows() {
    for (unit, expected) in [("s", 2_000_000_000u64), ("ms", 2_000_000), ("μs", 2000), ("GB", 2 << 30), ("m", 2)] {
        let bytes = [file(&[[3, 10]], &[sample(&[1], &[2])]), field(6, unit.as_bytes())].concat();
        assert_eq!(totals(&read(bytes)), format!("wall={expected}"), "{unit}");
    }
}

#[test]
fn an_export_keeps_how_each_metric_was_obtained() {
    use MetricKind::*;
    let metrics = [("a", Modelled), ("b", Counted), ("c", Measured), ("d", Estimated), ("e", Modelled)];
    let original = ProfileBuilder::new(metrics.map(|(name, kind)| Metric::new(name, kind)).into()).finish();
    let mut exported = Vec::new();
    whyslow_formats::write_pprof(&original, 0, &mut exported).unwrap();
    let profile = read(exported);
    assert_eq!(Vec::from_iter(profile.metrics().iter().map(|metric| (metric.name.as_str(), metric.kind))), metrics);
    assert_eq!(profile.run().unwrap().facts, []);
}

#[test]
fn a_merged_metric_is_as_inexact_as_its_worst_part() {
    let comments = ["whyslow modelled: wall", "whyslow counted: wall samples"].map(|text| field(6, text.as_bytes()));
    let profile = read([example(), comments.concat(), field(13, &[10, 11])].concat());
    let kinds = Vec::from_iter(profile.metrics().iter().map(|metric| metric.kind));
    assert_eq!(kinds, [MetricKind::Modelled, MetricKind::Counted]);
}

#[test]
fn the_older_formats_are_sent_to_pprof() {
    assert_refused("heap profile: 1: 16 [1: 16] @ heap/1048576\n1: 16 [1: 16] @ 0x40b2c5\n", &["go tool pprof -proto"]);
    assert_refused([0u64, 3, 0, 10_000, 0, 0, 1, 0].map(u64::to_le_bytes).concat(), &["go tool pprof -proto"]);
}

#[test]
fn labels_are_summed_up() {
    let labelled = field(2, &[field(1, &[1]), field(2, &[3]), field(3, &numbers(&[3, 5]))].concat());
    let profile = read(file(&[[1, 2]], &[labelled, sample(&[1], &[1])]));
    assert_eq!(profile.run().unwrap().facts, [("label wall".to_owned(), "main 75%".to_owned())]);
}

#[test]
fn defects_are_named() {
    assert_refused(file(&[[1, 2]], &[sample(&[9], &[1])]), &["pprof", "byte 6", "location 9"]);
    assert_refused(file(&[[1, 2]], &[sample(&[1], &[1, 2])]), &["byte 6", "2 values for 1 sample types"]);
    assert_refused(file(&[[1, 77]], &[]), &["string 77"]);
    assert_refused(&example()[..16], &["byte 12", "cut short"]);
}
