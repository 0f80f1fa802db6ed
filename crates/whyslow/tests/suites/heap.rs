//! `run --heap`, against the programs' sources and DHAT.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::profiled::{BARE_GCC, Folder, LINUX_GCC, Run, source};
use crate::regions::SEMIHOSTED;
use crate::tools::{WHYSLOW, repository, succeed};
use crate::{build, row};

const METRICS: [&str; 4] = ["allocations", "allocated_bytes", "peak_bytes", "short_lived_blocks"];

fn heap_of(costs: &Value) -> [u64; 4] {
    METRICS.map(|metric| costs[metric].as_u64().unwrap())
}

fn in_function(run: &Run, name: &str) -> [u64; 4] {
    heap_of(&run.function(name)["total"])
}

/// Blocks, bytes and bytes at the peak: in all, and beneath each function.
fn dhat(folder: &Folder) -> BTreeMap<String, [u64; 3]> {
    succeed(&mut folder.command("valgrind", "--tool=dhat --num-callers=100 --dhat-out-file=dhat.json ./program"));
    let found: Value = serde_json::from_slice(&std::fs::read(folder.path("dhat.json")).unwrap()).unwrap();
    let mut sums = BTreeMap::<String, [u64; 3]>::new();
    for point in found["pps"].as_array().unwrap() {
        let frames = point["fs"].as_array().unwrap().iter().map(|at| &found["ftbl"][at.as_u64().unwrap() as usize]);
        let name = |frame: &Value| Some(frame.as_str()?.split_once(": ")?.1.rsplit_once(" (")?.0.to_owned());
        for name in frames.filter_map(name).chain(["".into()]).collect::<std::collections::BTreeSet<_>>() {
            let costs = ["tbk", "tb", "gb"].map(|key| point[key].as_u64().unwrap());
            sums.entry(name).or_default().iter_mut().zip(costs).for_each(|(sum, cost)| *sum += cost);
        }
    }
    sums
}

fn assert_agrees_with_dhat(folder: &Folder, run: &Run, functions: &[&str]) {
    assert!(!run.stderr.contains("warning: --heap"), "{}", run.stderr);
    let expected = dhat(folder);
    assert_eq!(heap_of(&run.report["totals"])[..3], expected[""]);
    functions.iter().for_each(|&name| assert_eq!(in_function(run, name)[..3], expected[name], "{name}"));
}

fn assert_as_on_paper(run: &Run) {
    run.assert_ends(0, &["allocated in", "brief heap.c:"]);
    assert_eq!(in_function(run, "brief"), [100, 2400, 0, 100]);
    assert_eq!(in_function(run, "lasting"), [10, 500, 0, 0]);
    assert_eq!(in_function(run, "growing"), [10, 100 + 51_000 + 1000, 1000, 0]);
    assert_eq!(in_function(run, "aligned"), [2, 940, 940, 0]);
    assert_eq!([in_function(run, "resizing"), in_function(run, "failing")], [[0; 4]; 2]);
    assert_eq!(in_function(run, "large"), [1, 1 << 18, 1 << 18, 0]);
    assert_eq!(heap_of(&row(&run.report, "regions", "small")["totals"]), [10, 500, 50, 0], "a region has its own peak");
}

#[test]
fn allocations_in_c_are_as_on_paper_and_as_dhats() {
    let x86 = build("gcc", "heap.c", "-Wl,-z,now");
    for detail in ["fast", "full"] {
        let run = x86.profile_once(&format!("--heap --detail {detail} ./program"));
        assert_as_on_paper(&run);
        assert_agrees_with_dhat(&x86, &run, &["brief", "lasting", "growing", "aligned", "large"]);
    }
    for riscv in [build(LINUX_GCC, "heap.c", "-Wl,-z,now"), build(BARE_GCC, "heap.c", SEMIHOSTED)] {
        for detail in ["fast", "shotgun"] {
            assert_as_on_paper(&riscv.profile(&format!("--heap --detail {detail} ./program")));
        }
    }
}

#[test]
fn misses_are_charged_to_the_variable_or_the_site_and_nothing_else_changes() {
    let (x86, riscv) = (build("gcc", "heap.c", "-static"), build(LINUX_GCC, "heap.c", "-static"));
    let cases = [
        (&x86, "--detail fast"),
        (&x86, ""),
        (&x86, "--set l1d.replacement=fifo"),
        (&riscv, "--detail fast"),
        (&riscv, "-m u74"),
    ];
    for (folder, options) in cases {
        let plain = folder.profile_once(&format!("{options} ./program"));
        succeed(&mut folder.whyslow(&format!("run --clean-env --heap {options} ./program")));
        let whole = folder.report();
        for (metric, total) in plain.report["totals"].as_object().unwrap() {
            assert_eq!(&whole["totals"][metric], total, "{metric} with {options}");
        }
        let sweeps: Value = serde_json::from_str(&folder.tool(WHYSLOW, "report --json --region sweeps")).unwrap();
        assert_eq!(sweeps["totals"]["l1d_misses_by_data"], sweeps["totals"]["l1d_misses"], "{options}");
        // Each array is 4,096 lines, far more than any of these caches holds.
        for (name, rounds) in [("large", 3.0), ("[variable table]", 5.0)] {
            let data = row(&sweeps, "data", name);
            let share = data["l1d_misses_by_data"].as_f64().unwrap() / (rounds * 4096.0);
            assert!((0.97..=1.0).contains(&share), "{data} with {options}");
            assert!(data["llc_misses_by_data"].as_u64().unwrap() > 0, "{data} with {options}");
        }
    }
}

#[test]
fn allocations_in_cpp_are_as_dhats_and_survive_exceptions_and_threads() {
    let x86 = build("g++", "heap.cpp", "");
    let run = x86.profile_once("--heap --detail fast ./program");
    assert_agrees_with_dhat(&x86, &run, &["containers()", "throwing()"]);
    assert!(!run.stderr.contains("left open"), "{}", run.stderr);
    let sites: Vec<_> = run.rows("data").filter(|site| site["allocations"].as_u64() > Some(100)).collect();
    assert!(sites.iter().all(|site| site["name"] == "containers()") && !sites.is_empty(), "{sites:?}");

    for folder in [x86, build("riscv64-linux-gnu-g++", "heap.cpp", "-static")] {
        let run = folder.profile_once("--heap --detail fast ./program more");
        assert_eq!(in_function(&run, "after_failure()")[..2], [1, 100]);
        let churned = run.rows("data").find(|site| site["allocations"].as_u64() > Some(10_000)).unwrap();
        assert_eq!(heap_of(churned)[..2], [40_000, 1_600_000]);
    }
}

#[test]
fn allocations_in_rust_are_counted_whatever_the_allocator() {
    let folder = Folder::new();
    let library = "--edition 2021 --crate-type lib --crate-name whyslow_regions";
    succeed(folder.command("rustc", library).arg(repository().join("crates/regions/src/lib.rs")));
    succeed(folder.command("rustc", "--edition 2024 --crate-type lib -O").arg(source("suites/bump.rs")));
    for allocator in ["system", "own", "inlined"] {
        let flags = format!("--edition 2024 -O -g --extern whyslow_regions -L . --cfg {allocator} -o program");
        succeed(folder.command("rustc", &flags).arg(source("suites/heap.rs")));
        let run = folder.profile_once("--heap --detail fast ./program");
        assert_eq!(run.stderr.contains("too few allocations"), allocator == "inlined", "{allocator}: {}", run.stderr);
        if allocator == "inlined" {
            continue;
        }
        // The outer vector has room for 4, 8, 16, 32 and 64 elements of 24 bytes.
        let expected = [64 + 5, 64 * 65 / 2 + 24 * 124, 64 * 65 / 2 + 24 * 64];
        assert_eq!(heap_of(&row(&run.report, "regions", "words")["totals"])[..3], expected, "{allocator}");
        if allocator == "system" {
            assert_eq!(in_function(&run, "heap::words")[..2], dhat(&folder)["heap::words"][..2]);
        }
    }
}

#[test]
fn a_child_counts_only_its_own_allocations_and_diff_gates_them() {
    let folder = build("gcc", "heap.c", "-static");
    succeed(&mut folder.whyslow("run --clean-env --heap --detail fast -o once ./program"));
    succeed(folder.whyslow("run --clean-env --heap --detail fast sh -c").arg("./program; ./program; true"));
    assert_eq!(heap_of(&row(&folder.report(), "functions", "brief")["total"]), [200, 4800, 0, 200]);
    let status =
        |limit| folder.whyslow(&format!("diff once profile.whyslow --fail-above {limit}")).output().unwrap().status;
    assert_eq!(["allocations@small=10", "allocations@small=9"].map(|limit| status(limit).success()), [true, false]);
}

#[test]
fn a_stripped_allocator_is_a_warning() {
    build("gcc", "heap.c", "-static -s")
        .profile_once("--heap --detail fast ./program")
        .assert_ends(0, &["keep its symbols"]);
}

#[test]
fn the_page_shows_regions_sites_and_data() {
    let folder = build("gcc", "heap.c", "-static");
    succeed(&mut folder.whyslow("run --heap --detail fast ./program"));
    let mut node = folder.command(repository().join("scripts/web").to_str().unwrap(), "node tests/regions.js");
    succeed(node.env("WHYSLOW", WHYSLOW).env("FOLDER", folder.path("")));
}

#[test]
fn a_region_in_stretches_peaks_at_the_highest_and_an_ending_thread_is_no_warning() {
    let folder = build("gcc", "periods.c", "-pthread");
    let run = folder.profile_once("--heap --detail fast ./program");
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    for name in ["dumped", "unnamed"] {
        assert_eq!(heap_of(&row(&run.report, "regions", name)["totals"])[..3], [3, 6000, 3000], "{name}");
    }
    folder.tool(WHYSLOW, "valgrind --tool=callgrind --whyslow-heap=yes ./program");
    let report = |options| {
        serde_json::from_str::<Value>(&folder.tool(WHYSLOW, &format!("report --json callgrind.whyslow {options}")))
            .unwrap()
    };
    assert_eq!(heap_of(&row(&report(""), "regions", "dumped")["totals"])[..3], [3, 6000, 3000]);
    assert_eq!(heap_of(&report("--region dumped")["totals"])[..3], [3, 6000, 3000]);
}
