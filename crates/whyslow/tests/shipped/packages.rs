use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::tools::repository;

/// The Rust files under `path`, but for modules of tests.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.is_file() && path.extension() == Some("rs".as_ref())).then(|| path.to_owned())),
    }
}

/// A package holds only its crate's folder. To use a file from elsewhere, make a symbolic link to it there.
#[test]
fn no_crate_is_built_from_files_outside_its_folder() {
    let mut paths = 0;
    for folder in fs::read_dir(repository().join("crates")).unwrap().map(|entry| entry.unwrap().path()) {
        for source in [sources(&folder.join("src")), sources(&folder.join("build.rs"))].concat() {
            let depth = source.strip_prefix(&folder).unwrap().components().count() - 1;
            let text = fs::read_to_string(&source).unwrap();
            let is_script = depth == 0;
            let reads = |line: &&str| is_script || line.contains("include") || line.contains("#[path");
            let built = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().filter(reads);
            for path in built.flat_map(|line| line.split('"').skip(1).step_by(2)) {
                let ups = Path::new(path).components().filter(|part| *part == Component::ParentDir).count();
                assert!(ups <= depth, "{} reads {path}", source.display());
                paths += usize::from(ups > 0);
            }
        }
    }
    assert!(paths > 5, "the search finds too little");
}
