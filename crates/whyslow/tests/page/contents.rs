//! Which source text goes into a page.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::samples::{Frame, Sample, build};
use crate::tools::{WHYSLOW, succeed};

/// All that an exported page holds of its profile, and what the export said.
fn export(sample: &Sample, options: &[&str]) -> (String, String) {
    let output = succeed(sample.whyslow(&["export", "--format", "html"]).args(options));
    let html = String::from_utf8(output.stdout).unwrap();
    let base64 = html.split_once("octet-stream\">").unwrap().1.split_once('<').unwrap().0;
    let mut data = Vec::new();
    flate2::read::GzDecoder::new(&BASE64_STANDARD.decode(base64).unwrap()[..]).read_to_end(&mut data).unwrap();
    (String::from_utf8_lossy(&data).into_owned(), String::from_utf8(output.stderr).unwrap())
}

/// A profile with these cycles on the first line of each file.
fn naming(files: &[(&str, u64)]) -> Sample {
    let frames: Vec<_> =
        files.iter().map(|&(file, _)| [Frame { name: "f", file, line: 1, address: 0, inlined: false }]).collect();
    let stacks = frames.iter().zip(files).map(|(frames, &(_, cycles))| (&frames[..], [cycles, 0, 0], 0));
    Sample::of(&build(&stacks.collect::<Vec<_>>()))
}

#[test]
fn only_source_near_samples_is_embedded() {
    let others = ["cold.c", "notes.txt", "link.c", ".ssh/key.c", "binary.c", "pipe.c"];
    let mut files = vec![("hot.c", 5)];
    files.extend(others.map(|file| (file, u64::from(file != "cold.c"))));
    let sample = naming(&files);
    fs::create_dir(sample.path(".ssh")).unwrap();
    fs::write(sample.path("hot.c"), format!("wanted();{}private", "\n".repeat(50))).unwrap();
    for file in ["cold.c", "notes.txt", ".ssh/key.c"] {
        fs::write(sample.path(file), "private").unwrap();
    }
    fs::write(sample.path("binary.c"), "private\n\0").unwrap();
    symlink("notes.txt", sample.path("link.c")).unwrap();
    succeed(&mut sample.command("mkfifo", &["pipe.c"]));

    let (data, said) = export(&sample, &[]);
    assert!(data.contains("wanted();") && !data.contains("private"), "{data}");
    assert!(said.contains("quotes 1 source file;"), "{said}");
    let (data, said) = export(&sample, &["--no-source"]);
    assert!(data.contains("hot.c") && !data.contains("wanted") && said.is_empty(), "{said}{data}");
}

#[test]
fn moved_source_is_found_under_a_directory() {
    let sample = naming(&[("/build/gone/src/a.c", 1)]);
    fs::create_dir_all(sample.path("checkout/src")).unwrap();
    fs::write(sample.path("checkout/src/a.c"), "wanted();\r\n").unwrap();
    assert!(!export(&sample, &[]).0.contains("wanted"));
    assert!(export(&sample, &["--source-dir", "checkout"]).0.contains("\"wanted();\""));
    assert!(sample.error(&["export", "--format", "html", "--source-dir", "typo"]).contains("typo is not a directory"));
}

#[test]
fn a_profile_always_gives_the_same_page() {
    let sample = Sample::known();
    assert!(export(&sample, &[]) == export(&sample, &[]));
}

#[test]
fn a_terminal_is_not_given_the_page() {
    let sample = Sample::known();
    for words in ["export", "export -o -", "diff profile.whyslow profile.whyslow -o -"] {
        let line = format!("'{WHYSLOW}' {words} --format html");
        let output = sample.command("script", &["--quiet", "--command", &line, "/dev/null"]).output().unwrap();
        assert!(output.stdout.starts_with(b"whyslow: the page is not for a terminal"), "{words}");
    }
}
