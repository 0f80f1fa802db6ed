//! Profiles that version 0.1.0 wrote, which between them have every section, and the JSON that it printed for each.
//! They stand for users' files: never change or regenerate them.

use std::io::Read;
use std::path::PathBuf;
use std::{fs, iter};

use flate2::read::GzDecoder;
use serde_json::{Map, Value};
use whyslow_profile::Profile;

use crate::profiled::Folder;
use crate::tools::{repository, succeed, text_of};

const HEADER_BYTES: usize = 12;

fn profiles() -> Vec<PathBuf> {
    let files = fs::read_dir(repository().join("crates/whyslow/tests/shipped/0.1.0")).unwrap();
    let mut paths: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension() == Some("whyslow".as_ref()));
    assert_eq!(paths.len(), 13);
    paths
}

fn unzipped(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}

/// A reader skips what it does not know, so only writing a profile again shows that all of it was understood.
#[test]
fn no_field_is_lost_in_reading() {
    for path in profiles() {
        let (old, mut new) = (fs::read(&path).unwrap(), Vec::new());
        Profile::load(&path).unwrap().write(&mut new).unwrap();
        assert!(unzipped(&old[HEADER_BYTES..]) == unzipped(&new[HEADER_BYTES..]), "{}", path.display());
    }
}

/// There may be more keys, and sentences may be reworded.
fn assert_kept(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), _) => old.iter().for_each(|(key, old)| {
            let place = format!("{place}.{key}");
            assert_kept(old, new.get(key).expect(&place), &place);
        }),
        (Value::Array(old), Value::Array(new)) => {
            assert_eq!(old.len(), new.len(), "{place}");
            iter::zip(old, new).for_each(|(old, new)| assert_kept(old, new, &format!("{place}[]")));
        }
        (Value::String(old), Value::String(_)) if old.split(' ').count() > 3 => {}
        (Value::Number(old), Value::Number(new)) => {
            let [old, new] = [old, new].map(|number| number.as_f64().unwrap());
            assert!((old - new).abs() <= old.abs() * 1e-12, "{place} was {old}, and is {new}");
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

#[test]
fn they_mean_what_they_meant() {
    let folder = Folder::new();
    for path in profiles() {
        let printed = unzipped(&fs::read(path.with_extension("json.gz")).unwrap());
        for (command, old) in serde_json::from_slice::<Map<_, _>>(&printed).unwrap() {
            let new = serde_json::from_str(&text_of(folder.whyslow(&command).arg(&path))).unwrap();
            assert_kept(&old, &new, &format!("{command} {}: ", path.display()));
        }
        for command in ["report", "export --format html", "export --format pprof"] {
            assert!(!succeed(folder.whyslow(command).arg(&path)).stdout.is_empty());
        }
    }
}
