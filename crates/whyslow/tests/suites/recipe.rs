//! The script behind the reusable workflow, on a repository with a regression in it.

use std::fs;
use std::path::Path;

use crate::profiled::{Folder, assert_says, source};
use crate::tools::{WHYSLOW, repository, succeed};

#[test]
fn a_regression_fails_and_leaves_the_page_and_the_summary() {
    let folder = Folder::new();
    let git =
        |arguments: &str| folder.tool("git", &format!("-c user.name=test -c user.email=test@example.com {arguments}"));
    git("init --quiet");
    for mode in ["nest", "slower"] {
        fs::write(folder.path("mode"), mode).unwrap();
        git("add mode");
        git("commit --quiet --message next");
    }
    let include = repository().join("crates/regions/include");
    let benchmark = format!(
        "gcc -O2 -g -static -I'{}' -o bench '{}'\nprofile --detail fast ./bench $(cat mode)",
        include.display(),
        source("suites/regions.c").display()
    );
    let path = format!("{}:{}", Path::new(WHYSLOW).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let compare = |revisions: &str, results: &str, benchmark: &str| {
        let mut command = folder.command(repository().join("scripts/compare-revisions").to_str().unwrap(), revisions);
        command.env("PATH", &path).args([results, benchmark, "instructions@*=2%\r\n\n cycles=50%"]);
        command
    };
    assert_eq!(compare("HEAD^ HEAD", "résultats 1", &benchmark).output().unwrap().status.code(), Some(1));
    let read = |name| fs::read_to_string(folder.path("résultats 1").join(name)).unwrap();
    assert_says(
        &read("summary.md"),
        &["**FAILED:** instructions in `bench/frame/physics` changed by +1,200", "limit of 50%"],
    );
    assert_says(&read("diff.html"), &["<html"]);

    succeed(&mut compare("HEAD HEAD", "same", &benchmark));
    assert_says(&fs::read_to_string(folder.path("same/summary.md")).unwrap(), &["no change in `instructions`"]);
    for (name, broken, phrase) in
        [("idle", "true", "nothing was profiled"), ("red", "false\ntrue", "failed on the base")]
    {
        assert_says(&String::from_utf8_lossy(&compare("HEAD^ HEAD", name, broken).output().unwrap().stderr), &[phrase]);
    }
    let mixed = format!("{benchmark}\nprofile --heap --detail fast /bin/true");
    assert_eq!(compare("HEAD HEAD", "mixed", &mixed).output().unwrap().status.code(), Some(2), "no regression");
    assert_eq!(git("worktree list").lines().count(), 1);
}
