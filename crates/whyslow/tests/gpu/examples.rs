//! Every example under every study.

use std::collections::BTreeSet;
use std::fs;

use crate::profiled::assert_says;
use crate::tools::{build_cuda, repository};
use crate::{Folder, Run, USUAL_BUILD, command};

/// A block of 1,024 threads can have no more for each.
const MOST_REGISTERS: u32 = 64;

fn study(example: &str, options: &str, size: Option<&str>) -> Run {
    let (folder, program) = (Folder::new(), build_cuda(&format!("examples/gpu/{example}.cu"), &USUAL_BUILD));
    Run::of(&folder, command(&folder, options, &program).args(size))
}

fn every_example_stays_correct_and_lean(options: &str) {
    let files = fs::read_dir(repository().join("examples/gpu")).unwrap().map(|entry| entry.unwrap().file_name());
    let examples: Vec<_> = files.filter_map(|name| Some(name.to_str()?.strip_suffix(".cu")?.to_owned())).collect();
    assert!(examples.len() >= 10);
    for example in examples {
        let size = match &*example {
            "spmv_csr" | "spmv_ell" => "4",
            "bfs" | "histogram" | "reduction" | "thrust_sort" => "300",
            _ => "40",
        };
        let run = study(&example, options, Some(size));
        assert!(run.stdout.contains("correct") && run.rows("lines").count() > 0, "{example}: {}", run.stdout);
        for kernel in run.kernels.iter().filter(|kernel| kernel.name.ends_with("__instrumented")) {
            assert!(kernel.spilled_bytes == 0 && kernel.registers <= MOST_REGISTERS, "{kernel:?}");
        }
    }
}

#[test]
fn under_branches() {
    every_example_stays_correct_and_lean("--study branches");
}

#[test]
fn under_memory() {
    every_example_stays_correct_and_lean("--study memory");
}

#[test]
fn under_values() {
    every_example_stays_correct_and_lean("--study values");
}

#[test]
fn under_faults() {
    every_example_stays_correct_and_lean("--study faults --injections 1 --timeout 2");
}

#[test]
fn the_instances_of_a_template_are_told_apart() {
    let summary = study("transpose", "--study memory", Some("32")).stderr;
    // Each of 32 warps reads a column of the tile, which lies in one bank unless the tile is padded.
    assert_says(&summary, &["64 992 transpose_tiled<0>", "0.0% 64 transpose_tiled<1>"]);
}

/// The sectors that ELL's warps take from the vector. A row holds its neighbours in a cube, and then itself as padding.
fn gathered_sectors() -> u64 {
    let column = |row: i32, slot: usize| {
        let near = |axis: i32| (axis - 1).max(0)..(axis + 2).min(16);
        let plane = move |z| near(row / 16 % 16).flat_map(move |y| near(row % 16).map(move |x| (z * 16 + y) * 16 + x));
        near(row / 256).flat_map(plane).nth(slot).unwrap_or(row)
    };
    let sectors =
        |warp: i32, slot| (0..32).map(|lane| column(32 * warp + lane, slot) / 8).collect::<BTreeSet<_>>().len();
    (0..128).flat_map(|warp| (0..27).map(move |slot| sectors(warp, slot) as u64)).sum()
}

/// docs/gpu.md shows these figures.
#[test]
fn csr_takes_several_times_the_sectors_of_ell() {
    let sectors = |example| {
        let totals = study(example, "--study memory", None).report["totals"].take();
        ["global_requests", "global_sectors"].map(|metric| totals[metric].as_u64().unwrap())
    };
    let ([csr_requests, csr], [ell_requests, ell]) = (sectors("spmv_csr"), sectors("spmv_ell"));
    // 128 warps each load three arrays 27 times, and store once.
    assert_eq!((ell_requests, ell), (128 * (3 * 27 + 1), 128 * (2 * 27 + 1) * 4 + gathered_sectors()));
    assert!(csr > 18 * csr_requests && ell < 6 * ell_requests, "{csr} / {csr_requests}, {ell} / {ell_requests}");
}
