//! `whyslow machine fit`, on traces of VexRiscv's RTL and on the same paths with cycles worked out by rule.

mod input;
#[path = "../profiled/mod.rs"]
mod profiled;
mod recovery;
#[path = "../tools/mod.rs"]
mod tools;

use std::fs;

use profiled::{BARE_GCC, Folder, source};
use serde_json::Value;
use tools::{WHYSLOW, repository, succeed, text_of};

const TARGET: &str = "--specs=picolibc.specs -mcmodel=medany -misa-spec=2.2 -march=rv32im -mabi=ilp32 -nostartfiles";

#[derive(Clone, Copy)]
struct Commit {
    cycle: u64,
    pc: u32,
    word: u32,
}

/// Compiles `fitted.c` to `NAME`, and has the RTL write `NAME.trace`.
fn simulate(folder: &Folder, name: &str, flags: &str) -> Vec<Commit> {
    let support = repository().join("bench/programs/support");
    let mut gcc = folder.command(BARE_GCC, &format!("{TARGET} -O2 {flags} -Wl,--defsym=__ram=0x40000000 -o {name}"));
    gcc.arg("-I").arg(&support).arg("-T").arg(support.join("link.ld"));
    succeed(gcc.arg(support.join("start.S")).arg(source("fitted.c")));
    let simulator = text_of(&mut folder.command(repository().join("bench/rtl/build").to_str().unwrap(), "vexriscv"));
    folder.tool(simulator.trim(), &format!("{name} {name}.trace"));
    let commit = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let [pc, word] = [fields[1], fields[2]].map(|field| u32::from_str_radix(field, 16).unwrap());
        Commit { cycle: fields[0].parse().unwrap(), pc, word }
    };
    fs::read_to_string(folder.path(&format!("{name}.trace"))).unwrap().lines().map(commit).collect()
}

/// A folder with `program` and `program.trace`.
fn traced() -> (Folder, Vec<Commit>) {
    let folder = Folder::new();
    let commits = simulate(&folder, "program", "");
    (folder, commits)
}

fn write(folder: &Folder, name: &str, commits: &[Commit], line: impl Fn(&Commit) -> String) {
    fs::write(folder.path(name), commits.iter().map(line).collect::<String>()).unwrap();
}

fn columns(Commit { cycle, pc, word }: &Commit) -> String {
    format!("{cycle} {pc:08x} {word:08x}\n")
}

fn fit(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.tool(WHYSLOW, &format!("machine fit --json {arguments}"))).unwrap()
}
