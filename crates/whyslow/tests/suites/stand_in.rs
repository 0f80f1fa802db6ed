//! `whyslow valgrind` beside Callgrind, given the same flags.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::build;
use crate::profiled::{Folder, LINUX_GCC, assert_says};
use crate::tools::WHYSLOW;

pub const CACHES: &str = "--cache-sim=yes --I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64";

/// One dump: its `part`, `thread`, `desc` and `cmd` lines, and its total of each event.
#[derive(Debug, Default)]
pub struct Part {
    pub header: Vec<String>,
    pub totals: BTreeMap<String, u64>,
}

pub fn parts_of(file: &Path) -> Vec<Part> {
    let (mut parts, mut part, mut events) = (Vec::new(), Part::default(), Vec::new());
    for line in fs::read_to_string(file).unwrap().lines() {
        let words = || line.split_whitespace().skip(1);
        match line.split(':').next().unwrap() {
            "part" | "thread" | "positions" => part.header.push(line.to_owned()),
            "desc" if line.contains("Trigger") || line.contains("cache") => {
                part.header.push(line.trim_end().to_owned())
            }
            "cmd" => part.header.push(words().collect::<Vec<_>>().join(" ")),
            "events" => events = words().map(str::to_owned).collect(),
            "totals" => {
                let counts = words().map(|count| count.parse().unwrap()).chain(std::iter::repeat(0));
                part.totals = events.iter().cloned().zip(counts).collect();
                parts.push(std::mem::take(&mut part));
            }
            _ => {}
        }
    }
    parts
}

/// The files that start with `stem` and are not empty, by the rest of their names.
fn files(folder: &Folder, stem: &str) -> BTreeMap<String, Vec<Part>> {
    let entries = fs::read_dir(folder.path("")).unwrap().map(Result::unwrap);
    let own = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix(stem)?.to_owned(), parts_of(&entry.path())))
    };
    entries.filter_map(own).filter(|(_, parts)| !parts.is_empty()).collect()
}

/// A level's misses of reads and of writes, for an event that is either.
fn both_ways(part: &Part, event: &str) -> u64 {
    let level = &event[..event.len() - 1];
    part.totals.iter().filter(|(name, _)| name.starts_with(level)).map(|(_, count)| count).sum()
}

/// Instructions and accesses are within 1%, or two at a request. Addresses differ, so misses are only near.
#[track_caller]
pub fn assert_alike(ours: &[Part], theirs: &[Part]) {
    assert_eq!(Vec::from_iter(ours.iter().map(|it| &it.header)), Vec::from_iter(theirs.iter().map(|it| &it.header)));
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert!(ours.totals.keys().eq(theirs.totals.keys()), "{ours:?} and {theirs:?}");
        for (event, &expected) in &theirs.totals {
            let allowed = match event.as_str() {
                "Ir" => expected / 100,
                "Dr" | "Dw" | "Bc" | "Bi" | "sysCount" => 2 + expected / 100,
                "Bcm" | "Bim" | "sysTime" | "sysCpuTime" => continue,
                _ => 16 + both_ways(theirs, event) / 5,
            };
            assert!(ours.totals[event].abs_diff(expected) <= allowed, "{event} of {ours:?} and {theirs:?}");
        }
    }
}

/// Returns our files, and what we said.
fn compare(folder: &Folder, flags: &str, mode: &str) -> (BTreeMap<String, Vec<Part>>, String) {
    let line = |stem| format!("--tool=callgrind --callgrind-out-file={stem}-{mode} {flags} ./program {mode}");
    let theirs = folder.command("valgrind", &line("theirs")).output().unwrap();
    let ours = folder.whyslow(&format!("valgrind {}", line("ours"))).output().unwrap();
    assert_eq!((ours.status.code(), &ours.stdout), (Some(3), &theirs.stdout), "{ours:?}");
    let [found, expected] = ["ours", "theirs"].map(|stem| files(folder, &format!("{stem}-{mode}")));
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    found.values().zip(expected.values()).for_each(|(ours, theirs)| assert_alike(ours, theirs));
    (found, String::from_utf8_lossy(&ours.stderr).into_owned())
}

fn program() -> Folder {
    build("gcc", "requests.c", "-Wl,-z,now")
}

#[test]
fn the_c_library_tunes_itself_as_under_valgrind() {
    let folder = Folder::new();
    let line = "--tool=callgrind -q /lib64/ld-linux-x86-64.so.2 --list-diagnostics";
    let tuning = |said: String| {
        let is_tuning = |line: &&str| ["threshold", "cache_size", "preferred"].iter().any(|word| line.contains(word));
        Vec::from_iter(said.lines().filter(is_tuning).map(str::to_owned))
    };
    let theirs = tuning(folder.tool("valgrind", line));
    assert!(theirs.len() > 10, "{theirs:?}");
    assert_eq!(tuning(folder.tool(WHYSLOW, &format!("valgrind {line}"))), theirs);
}

#[test]
fn toggles_follow_recursion_tail_calls_and_longjmp_and_events_are_callgrinds() {
    let folder = program();
    let (_, said) = compare(&folder, &format!("{CACHES} --branch-sim=yes --toggle-collect=job_*"), "jobs");
    assert_says(&said, &["Events : Ir Dr Dw I1mr", "Cycles:"]);
    let listed = |stem| {
        let listing = folder
            .tool("callgrind_annotate", &format!("--inclusive=yes --auto=no --show=Ir --threshold=100 {stem}-jobs"));
        let cost = |name| {
            listing.lines().find(|line| line.contains(name)).unwrap().split_whitespace().next().unwrap().to_owned()
        };
        [":job_plain", ":job_memory", ":job_nesting"].map(cost)
    };
    assert_eq!(listed("ours"), listed("theirs"));
    let report = |file| {
        serde_json::from_str::<serde_json::Value>(&folder.tool(WHYSLOW, &format!("report --json {file}"))).unwrap()
    };
    let (own, exported) = (report("callgrind.whyslow"), report("ours-jobs"));
    assert!(own["totals"]["cycles"].as_u64() > Some(0) && own["totals"].get("Ir").is_none(), "{}", own["totals"]);
    assert_eq!(own["totals"]["l1d_misses"], exported["totals"]["l1d_misses"]);
    compare(
        &folder,
        "--cache-sim=yes --I1=16384,4,32 --D1=4096,2,32 --LL=131072,8,32 --toggle-collect=job_memory",
        "jobs",
    );
}

#[test]
fn the_counts_are_the_same_at_every_detail() {
    let folder = program();
    let totals = |detail| {
        let flags = format!(
            "--tool=callgrind --callgrind-out-file=out {CACHES} --toggle-collect=job_* --whyslow-detail={detail}"
        );
        assert_eq!(
            folder.whyslow(&format!("valgrind {flags} ./program jobs")).output().unwrap().status.code(),
            Some(3)
        );
        parts_of(&folder.path("out")).remove(0).totals
    };
    assert_eq!(totals("fast"), totals("shotgun"));
}

#[test]
fn requests_and_function_hooks_make_callgrinds_dumps() {
    for (flags, mode, count) in [
        ("--instr-atstart=no --dump-instr=yes", "dumps", 5),
        ("--instr-atstart=no --combine-dumps=yes --collect-systime=nsec --dump-line=no", "dumps", 1),
        ("--collect-atstart=no", "toggles", 1),
        (
            "--toggle-collect=job_* --dump-after=job_tail --dump-before=job_memory --zero-before=job_recursive",
            "jobs",
            3,
        ),
        ("--toggle-collect=job_* --separate-threads=yes", "threads", 2),
    ] {
        assert_eq!(compare(&program(), flags, mode).0.len(), count, "{flags}");
    }
}

#[test]
fn each_process_writes_files_of_its_own() {
    for (flags, expected) in [
        ("--trace-children=yes", &[("./program children", 4000), ("./program child", 2000)][..]),
        ("--trace-children=yes --trace-children-skip=*/prog*", &[("./program children", 4000)]),
        ("", &[("./program children", 4000)]),
    ] {
        let folder = program();
        let own = "--callgrind-out-file=out --log-file=log.%p --toggle-collect=job_tail --toggle-collect=job_plain";
        let run =
            folder.whyslow(&format!("valgrind --tool=callgrind {own} {flags} ./program children")).output().unwrap();
        let (written, said) = (files(&folder, "out"), String::from_utf8_lossy(&run.stderr));
        let found: Vec<_> =
            written.values().map(|it| (it[0].header[0].as_str(), it[0].totals["Ir"] / 100 * 100)).collect();
        assert_eq!(found, expected, "{flags}");
        assert_eq!(said.contains("--toggle-collect=job_plain never fired"), expected.len() == 1, "{said}");
    }
}

#[test]
fn a_pattern_that_matches_nothing_is_named_wherever_the_user_may_look() {
    let folder = program();
    let flags = "-q --tool=callgrind --callgrind-out-file=out --log-file=log --toggle-collect=job_plane";
    let run = folder.whyslow(&format!("valgrind {flags} ./program jobs")).output().unwrap();
    for text in [run.stderr, fs::read(folder.path("log")).unwrap(), fs::read(folder.path("out")).unwrap()] {
        assert_says(&String::from_utf8_lossy(&text), &["--toggle-collect=job_plane matches no function", "job_plain"]);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_before_the_program_runs() {
    let folder = program();
    for (flags, phrase) in [
        ("--tool=dhat", "cannot honour --tool=dhat"),
        ("-q", "add --tool=callgrind"),
        ("--tool=callgrind --collect-jumps=yes", "cannot honour --collect-jumps=yes"),
        ("--tool=callgrind --separate-callers3=f", "cannot honour --separate-callers3"),
        ("--tool=callgrind --cache-sim=maybe", "write --cache-sim=yes or"),
        ("--tool=callgrind --D1=32768,8", "--D1=32768,8: write"),
        ("--tool=callgrind --D1=30000,8,64", "cannot honour --D1=30000,8,64"),
        ("--tool=callgrind --I1=32768,8,64 --D1=32768,8,32", "one length of line"),
        ("--tool=callgrind --callgrind-out-file=out.%n", "cannot honour --callgrind-out-file=out.%n"),
        ("--tool=callgrind --log-file=%q{UNSET}", "the variable UNSET"),
        ("--tool=callgrind --log-file=no/folder", "--log-file"),
    ] {
        let run = folder.whyslow(&format!("valgrind {flags} ./program jobs")).output().unwrap();
        assert!(!run.status.success() && run.stdout.is_empty(), "{flags}");
        assert_says(&String::from_utf8_lossy(&run.stderr), &[phrase]);
    }
    let other =
        build(LINUX_GCC, "regions.c", "-static").whyslow("valgrind --tool=callgrind ./program").output().unwrap();
    assert_says(&String::from_utf8_lossy(&other.stderr), &["not an x86-64 program"]);
}

#[test]
fn collecting_nothing_is_a_warning() {
    let folder = program();
    for (flags, cause) in [
        ("--instr-atstart=no --toggle-collect=job_plain", Some("drop --instr-atstart=no")),
        ("--collect-atstart=no", Some("drop --collect-atstart=no")),
        ("--toggle-collect=job_plain", None),
        ("", None),
    ] {
        let run = folder.whyslow(&format!("valgrind -q --tool=callgrind {flags} ./program jobs")).output().unwrap();
        let said = String::from_utf8_lossy(&run.stderr);
        assert!(cause.map_or(said.is_empty(), |cause| said.contains(cause)), "{flags}: {said}");
    }
    assert_says(&folder.tool(WHYSLOW, "valgrind --tool=callgrind --version"), &["whyslow-valgrind"]);
}
