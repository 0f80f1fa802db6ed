//! Each importer on small files whose right reading is known, and on damaged and oversized ones.

mod callgrind;
mod damage;
mod folded;
mod labelled;
mod perf_data;
mod perf_script;
mod pprof;
mod recorder;

use std::io::Write;

use whyslow_formats::{from_bytes, write_folded};
use whyslow_profile::Profile;

#[track_caller]
fn read(bytes: impl AsRef<[u8]>) -> Profile {
    from_bytes("input", bytes.as_ref()).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, phrases: &[&str]) {
    let message = from_bytes("input", bytes.as_ref()).map(drop).unwrap_err().to_string();
    assert!(phrases.iter().chain(&["input"]).all(|phrase| message.contains(phrase)), "{phrases:?} in {message}");
}

/// `name=total`, for each metric.
fn totals(profile: &Profile) -> String {
    let total =
        |(index, metric): (usize, &whyslow_profile::Metric)| format!("{}={}", metric.name, profile.total(index));
    profile.metrics().iter().enumerate().map(total).collect::<Vec<_>>().join(" ")
}

/// The folded stacks of a metric, with commas between them.
#[track_caller]
fn stacks(profile: &Profile, metric: &str) -> String {
    let mut text = Vec::new();
    write_folded(profile, profile.metric(metric).unwrap(), &mut text).unwrap();
    String::from_utf8(text).unwrap().trim_end().replace('\n', ", ")
}

fn warnings(profile: &Profile) -> String {
    profile.run().unwrap().warnings.join("\n")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    for text in [folded::TEXT, perf_script::TEXT, callgrind::TEXT] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let variants: [Vec<u8>; 7] = [
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("\n\n{}", text.replace('\n', "\n\n")).into(),
            text.replace("\n\n", "\n").into(),
            text.replace('\n', " \n").into(),
            text.trim_end().into(),
            gzip(marked.as_bytes()),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert!(read(variant) == read(text), "variant {index} of {text}");
        }
        assert_refused(text.replace('\n', "\r"), &["lines end in CR alone"]);
    }
}
