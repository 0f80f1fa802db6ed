//! `examples/fleet/run`, briefly.

use std::process::Command;

use serde_json::Value;

use crate::support::{repository, succeeds};

#[test]
fn the_example_ends_with_a_study_of_its_four_services() {
    let folder = tempfile::tempdir().unwrap();
    let mut example = Command::new(repository().join("examples/fleet/run"));
    example.arg("5").current_dir(&folder).env("TMPDIR", folder.path());
    succeeds(example.env("WHYSLOW_FLEET", env!("CARGO_BIN_EXE_whyslow-fleet")).env("WHYSLOW", ""));

    let study: Value = serde_json::from_slice(&std::fs::read(folder.path().join("study.json")).unwrap()).unwrap();
    let services = study["tax"]["services"].as_array().unwrap();
    let share = |service: &str, category: &str| {
        let found = services.iter().find(|it| it["service"] == service).unwrap_or_else(|| panic!("{services:?}"));
        found["categories"][category].as_f64().unwrap_or(0.0)
    };
    assert_eq!(services.len(), 4, "{services:?}");
    assert!(share("compressor", "compression") > 0.5, "{services:?}");
    assert!(share("redis", "application") > 0.0 && share("nginx", "compression") > 0.0, "{services:?}");
    assert!(share("python", "serialisation") > 0.0, "{services:?}");
    let mut left: Vec<_> = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["study.html", "study.json"]);
}
