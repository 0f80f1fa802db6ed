//! A perf map that grows while it is read.

use std::io::Write;

use tempfile::NamedTempFile;
use whyslow_symbols::PerfMap;

fn followed(old_text: &str) -> (NamedTempFile, PerfMap) {
    let (mut file, mut map) = (NamedTempFile::new().unwrap(), PerfMap::default());
    file.write_all(old_text.as_bytes()).unwrap();
    map.follow(file.path()).unwrap();
    (file, map)
}

fn name(map: &PerfMap, address: u64) -> Option<String> {
    map.function_at(address).ok().map(|function| function.name)
}

#[test]
fn lines_read_as_runtimes_write_them() {
    let (mut file, mut map) = followed("");
    file.write_all(b"1000 10 JS:*fib /a b.js:1\n\n0x2000  0X1F\tpy::f \r\nnonsense\n3000 0 empty\n").unwrap();
    file.write_all(b"ffffffffffffffff 2 wraps\n4000 8 caf\xe9\n5000 8\n").unwrap();
    assert_eq!(map.refresh(), [0x1000..0x1010, 0x2000..0x201f, 0x4000..0x4008]);
    let names = [0x100f, 0x2000, 0x4000].map(|address| name(&map, address).unwrap());
    assert_eq!(names, ["JS:*fib /a b.js:1", "py::f", "caf\u{fffd}"]);
    assert_eq!(map.function_at(0x1010), Err(0x1010..0x2000));
}

#[test]
fn a_line_counts_once_it_is_whole() {
    let (mut file, mut map) = followed("");
    file.write_all(b"1000 10 fir").unwrap();
    assert_eq!((map.refresh(), name(&map, 0x1000)), (vec![], None));
    // Some runtimes open the file again for every line.
    map.follow(file.path()).unwrap();
    file.write_all(b"st\n").unwrap();
    assert_eq!((map.refresh().len(), name(&map, 0x1000).unwrap().as_str()), (1, "first"));
}

#[test]
fn later_entries_replace_all_that_they_overlap() {
    let (mut file, mut map) = followed("");
    file.write_all(b"1000 20 a\n1020 20 b\n1040 20 c\n").unwrap();
    map.refresh();
    file.write_all(b"1040 20 c\n1010 18 d\n1040 8 e\n").unwrap();
    assert_eq!(map.refresh(), [0x1000..0x1040, 0x1040..0x1060]);
    let names = [0x1000, 0x1010, 0x1030, 0x1040, 0x1050].map(|address| name(&map, address).unwrap_or_default());
    assert_eq!(names, ["", "d", "", "e", ""]);
}

#[test]
fn lines_from_an_earlier_process_are_ignored() {
    let (mut file, mut map) = followed("1000 10 stale\n");
    file.write_all(b"2000 10 new\n").unwrap();
    map.refresh();
    assert_eq!((name(&map, 0x1000), name(&map, 0x2000)), (None, Some("new".into())));
}

#[test]
fn only_the_latest_entries_around_some_addresses_are_kept() {
    let map = PerfMap::around(&b"1000 20 old\n2000 10 unwanted\n1008 8 new\r\n3000 8 caf\xe9"[..], &[0x1009, 0x3007]);
    let names = [0x1009, 0x2000, 0x3007].map(|address| name(&map, address));
    assert_eq!(names, [Some("new".to_owned()), None, Some("caf\u{fffd}".to_owned())]);
}
