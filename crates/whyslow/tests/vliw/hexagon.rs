//! `vliw4` against the packets that Clang makes for Hexagon, as QEMU counts them. `--nocapture` shows the tables.

use std::fs;
use std::path::{Path, PathBuf};

use crate::profiled::Folder;
use crate::tools::{repository, succeed};

const CLANG: &str = "--target=hexagon-unknown-linux-musl -mv67 -G0 -O2 -ffreestanding -fno-pic -fno-vectorize \
                     -fno-slp-vectorize -c -o program.o";
const MOST_MEAN_ERROR: f64 = 0.15;

/// The exit status, and the packets from the first of `kernel` to its last.
fn on_hexagon(folder: &Folder, source: &Path) -> (i32, u64) {
    succeed(folder.command("clang-19", CLANG).arg(source));
    folder.tool("ld.lld-19", "-static -o hexagon program.o");
    let status = folder.command("qemu-hexagon", "-singlestep -d exec,nochain -D log ./hexagon").status().unwrap();
    let log = fs::read_to_string(folder.path("log")).unwrap();
    let in_kernel: Vec<bool> = log.lines().map(|line| line.ends_with(" kernel")).collect();
    let (first, last) = (in_kernel.iter().position(|&it| it).unwrap(), in_kernel.iter().rposition(|&it| it).unwrap());
    (status.code().unwrap(), (last + 1 - first) as u64)
}

/// Returns the mean error over a folder of kernels.
fn compare(kernels: &str) -> f64 {
    let entries = fs::read_dir(repository().join(kernels)).unwrap().map(|entry| entry.unwrap().path());
    let mut sources: Vec<PathBuf> = entries.filter(|path| path.extension().is_some_and(|it| it == "c")).collect();
    sources.sort();
    let (mut table, mut sum) = (String::new(), 0.0);
    for source in &sources {
        let folder = Folder::new();
        let (status, packets) = on_hexagon(&folder, source);
        let run = folder.read_run(crate::compiling(&folder, "run -m vliw4").arg(source).output().unwrap());
        assert_eq!(run.status, status, "{}: both compute the same", source.display());
        let cycles = run.function("kernel")["total"]["cycles"].as_u64().unwrap();
        let error = cycles as f64 / packets as f64 - 1.0;
        sum += error.abs();
        table += &format!(
            "| `{}` | {packets} | {cycles} | {:+.1}% |\n",
            source.file_stem().unwrap().display(),
            100.0 * error
        );
    }
    let mean = sum / sources.len() as f64;
    println!("{table}| Mean | | | {:.1}% |", 100.0 * mean);
    assert!(sources.len() >= 6);
    mean
}

#[test]
fn the_kernels_take_as_many_cycles_as_hexagon_has_packets() {
    let mean = compare("bench/kernels");
    assert!(mean <= MOST_MEAN_ERROR, "{mean}");
}

/// Nothing was tuned to these, and nothing may be: the bound only catches a model that has broken.
#[test]
fn the_held_out_kernels_stay_near() {
    let mean = compare("bench/kernels/held_out");
    assert!(mean <= 2.0 * MOST_MEAN_ERROR, "{mean}");
}
