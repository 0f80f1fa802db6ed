//! A byte that chooses a command, then a profile in any format. Our own has its message plain after the magic number.

#![no_main]

use std::io::{Write, sink};

use flate2::Compression;
use flate2::write::GzEncoder;
use whyslow_formats::{Labelled, from_bytes};
use whyslow_fuzz::{accepted, protobuf, save_and_load};
use whyslow_profile::diff::Diff;
use whyslow_profile::{FunctionId, Profile};
use whyslow_report::{Comparison, DiffFormat, Explainer, LoopExplainer, Options, Page, PageOptions, SweepReport, View};

const MAGIC: &[u8] = b"WHYSLOW\0";

whyslow_fuzz::target!(check);

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    let is_ours = buffer[..size].get(1..).is_some_and(|file| file.starts_with(MAGIC));
    protobuf::mutate(1 + if is_ours { MAGIC.len() } else { 0 }, buffer, size, most, seed)
});

fn check(input: &[u8]) {
    let Some((&choice, file)) = input.split_first() else { return };
    let packed = file.strip_prefix(MAGIC).map(pack);
    let Some(profile) = &accepted(from_bytes("input", packed.as_deref().unwrap_or(file))) else { return };
    let metric = (usize::from(choice >> 4) + profile.default_metric()) % profile.metrics().len();
    let functions = || profile.functions().map(|(id, _)| id).collect();
    match choice & 15 {
        0 => report(profile, metric, View::Functions),
        1 => report(profile, metric, View::Lines),
        2 => report(profile, metric, View::Stacks),
        3 => report(profile, metric, View::Annotated(functions())),
        4 => explain(profile, Vec::new()),
        5 => explain(profile, functions()),
        6 => Page::of(profile, metric, &PageOptions::default()).write(&mut sink()).unwrap(),
        7 => export(profile, metric),
        8 => compare(profile),
        9 => drop(accepted(profile.merge(std::slice::from_ref(profile)))),
        10 => drop(accepted(Labelled::from_pprof("input", file, 1000))),
        _ => save_and_load(profile),
    }
}

fn pack(message: &[u8]) -> Vec<u8> {
    let mut file = GzEncoder::new([MAGIC, &1u32.to_le_bytes()].concat(), Compression::none());
    file.write_all(message).unwrap();
    file.finish().unwrap()
}

fn report(profile: &Profile, metric: usize, view: View) {
    let is_metric_chosen = metric != profile.default_metric();
    let options = Options { view, metric, is_metric_chosen, limit: None, source_directory: None, colour: false };
    accepted(whyslow_report::write_text(profile, &options, &mut sink()));
    accepted(whyslow_report::write_json(profile, &options, &mut sink()));
}

fn explain(profile: &Profile, functions: Vec<FunctionId>) {
    if let Some(explainer) = LoopExplainer::new(profile, &functions) {
        accepted(explainer.write_text(None, false, &mut sink()));
        accepted(explainer.write_json(&mut sink()));
    } else if let Some(explainer) = accepted(Explainer::new(profile, functions)) {
        accepted(explainer.write_text(None, false, &mut sink()));
        accepted(explainer.write_json(&mut sink()));
    }
}

fn export(profile: &Profile, metric: usize) {
    use whyslow_formats::{write_callgrind, write_firefox, write_folded, write_perfetto, write_pprof};
    let svg = whyslow_report::write_flame_graph;
    for write in [svg, write_folded, write_pprof, write_callgrind, write_firefox, write_perfetto] {
        accepted(write(profile, metric, &mut sink()));
    }
    if let Some(sweep) = profile.sweep() {
        accepted(SweepReport::new(sweep, None).write_csv(&mut sink()));
    }
}

fn compare(profile: &Profile) {
    let Some(diff) = &accepted(Diff::new(profile, profile)) else { return };
    let thresholds = [format!("{}=1%", profile.metrics()[0].name).parse().unwrap()];
    let limits = accepted(diff.limits(&thresholds)).unwrap_or_default();
    let comparison = Comparison { diff, metric: 0, limit: None, limits, colour: false };
    for format in [DiffFormat::Text, DiffFormat::Markdown, DiffFormat::Json, DiffFormat::Svg] {
        accepted(comparison.write(format, &mut sink()));
    }
    assert!(!comparison.has_regressed(), "{}", comparison.remarks(false));
    Page::comparing(diff, 0, &PageOptions::default()).write(&mut sink()).unwrap();
}
