//! The board's devices, sleep, `--until`, tasks and worst cases, on the programs in `programs/firmware`.

mod devices;
mod paper;
#[path = "../profiled/mod.rs"]
mod profiled;
mod rtos;
#[path = "../stepped/mod.rs"]
mod stepped;
#[path = "../tools/mod.rs"]
mod tools;
mod until;

use profiled::{BARE_GCC, Folder, Run, assert_says, source};
use serde_json::Value;

const RV32: &str = "-march=rv32imac -mabi=ilp32";
const RV64: &str = "-march=rv64imac -mabi=lp64";
const IN_RAM: &str = "-g -misa-spec=2.2 -mcmodel=medany -Wl,--no-relax,-Ttext=0x80000000";
const VIRT: &str = "-M virt -bios none -device loader,file=program,cpu-num=0";

fn build(name: &str, flags: &str) -> Folder {
    let folder =
        Folder::build(BARE_GCC, &format!("firmware/{name}"), &format!("-ffreestanding -nostdlib {IN_RAM} {flags}"));
    add_one_cycle_machine(&folder);
    folder
}

fn add_one_cycle_machine(folder: &Folder) {
    std::fs::copy(source("firmware/one_cycle.toml"), folder.path("one_cycle.toml")).unwrap();
}

fn trace(folder: &Folder, arguments: &str) -> Run {
    folder.read_run(folder.whyslow(&format!("trace {arguments}")).output().unwrap())
}

#[track_caller]
fn assert_refused(folder: &Folder, arguments: &str, phrases: &[&str]) {
    let output = folder.whyslow(arguments).output().unwrap();
    assert!(!output.status.success() && !folder.has_profile(), "{output:?}");
    assert_says(&String::from_utf8_lossy(&output.stderr), phrases);
}

/// The row of worst cases whose name, or whose name and detail, is `label`.
#[track_caller]
fn series<'a>(run: &'a Run, kind: &str, label: &str) -> &'a Value {
    let is_it = |row: &&Value| {
        let [name, detail] = ["name", "detail"].map(|key| row[key].as_str().unwrap());
        label == name || label == format!("{name} ({detail})")
    };
    let rows = &run.report["worst_cases"][kind];
    rows.as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("no {label} in {rows:#}"))
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn spread(row: &Value) -> [u64; 4] {
    ["min", "median", "p99", "max"].map(|key| number(&row[key]))
}

/// The same from all the durations.
fn spread_of(mut durations: Vec<u64>) -> [u64; 4] {
    durations.sort_unstable();
    [0, 50, 99, 100].map(|percent| durations[(durations.len() * percent).div_ceil(100).max(1) - 1])
}
