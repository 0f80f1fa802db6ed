//! Regions, the heap, and the stand-in for Callgrind: against counts on paper, Callgrind and DHAT.

mod harnesses;
mod heap;
#[path = "../profiled/mod.rs"]
mod profiled;
mod recipe;
mod regions;
mod stand_in;
#[path = "../tools/mod.rs"]
mod tools;

use profiled::{Folder, Run};
use serde_json::Value;

/// A folder with `program`, built from a source that marks regions.
fn build(compiler: &str, name: &str, flags: &str) -> Folder {
    let include = tools::repository().join("crates/regions/include");
    Folder::build(compiler, &format!("suites/{name}"), &format!("-g -Wall -Werror -I{} {flags}", include.display()))
}

/// The row called `name` in one of a report's tables.
fn row<'a>(report: &'a Value, table: &str, name: &str) -> &'a Value {
    let rows = report[table].as_array().expect(table);
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}

/// The rounds that `spin` ran beneath each path of regions.
fn rounds(run: &Run) -> Vec<(String, u64)> {
    let mut sums = std::collections::BTreeMap::<String, u64>::new();
    for (stack, instructions) in run.stacks.iter().filter(|(stack, _)| stack.ends_with(";spin")) {
        let names = stack.split(';').filter_map(|frame| frame.strip_prefix("[region ")?.strip_suffix(']'));
        *sums.entry(names.collect::<Vec<_>>().join("/")).or_default() += instructions;
    }
    // Every count of rounds is a multiple of ten, and no path has twenty calls.
    sums.into_iter().map(|(path, instructions)| (path, instructions / 20 * 10)).collect()
}

#[track_caller]
fn assert_rounds(run: &Run, expected: &[(&str, u64)]) {
    assert_eq!(rounds(run), expected.iter().map(|&(path, rounds)| (path.to_owned(), rounds)).collect::<Vec<_>>());
}
