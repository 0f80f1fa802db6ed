//! Seeded random programs. Translated code and the interpreter must print the same bytes and give the same profile,
//! and those bytes must be QEMU's.
//!
//! `WHYSLOW_SEED=N` tries other programs. A failure leaves its source and outputs in the folder it names.

mod program;
mod sequence;
mod sweep;
#[path = "../tools/mod.rs"]
mod tools;
mod values;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use program::{Program, Target};
use serde_json::Value;
use tools::{WHYSLOW, command_in, succeed};
use values::seed;
use whyslow_isa::Xlen;

const RV32: Target = Target::BareMetal(Xlen::Rv32);
const RV64: Target = Target::BareMetal(Xlen::Rv64);

/// Small structures, so that short programs evict from them, in every policy.
const VARIATIONS: [&str; 6] = [
    "l1d.size=2K l1d.replacement=lru l1i.size=1K l1i.replacement=lru predictor.direction=not-taken",
    "l1d.size=4K l1d.replacement=plru l1i.replacement=plru l1i.size=2K predictor.direction=backward-taken",
    "l1d.replacement=fifo l1d.write=through l1i.replacement=fifo l1i.size=1K predictor.btb_entries=0 predictor.fetches_past_indirect=true",
    "l1d.ways=1 l1d.size=1K l1i.ways=1 l1i.size=512 predictor.history_bits=0 predictor.history_hash_bits=0 predictor.return_stack=0 predictor.fetches_past_indirect=true",
    "memory.line=16 l1d.size=2K l1d.ways=16 l1d.replacement=lru dtlb.entries=2 itlb.entries=2 predictor.entries=16 predictor.fetches_past_indirect=true",
    "memory.line=256 l1d.ways=2 l1d.write=through l1d.replacement=lru predictor.counter_bits=2 predictor.return_stack=2",
];

fn options(machine: &str, settings: &str) -> String {
    settings.split_whitespace().fold(format!("-m {machine}"), |options, setting| options + " --set " + setting)
}

struct Case {
    program: Program,
    folder: PathBuf,
}

impl Case {
    fn new(name: &str, program: Program) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("generated").join(name);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("program.s"), program.source()).unwrap();
        let case = Self { program, folder };
        case.build("program", &[]);
        case
    }

    fn command(&self, tool: &str, args: &str) -> Command {
        command_in(&self.folder, tool, args.split_whitespace())
    }

    fn build(&self, name: &str, flags: &[&str]) {
        let (bits, text) = (self.program.target.xlen().bits(), self.program.target.load_address());
        let assemble = format!("-march=rv{bits}gc_zba_zbb_zbs -mno-relax -o {name}.o program.s");
        succeed(self.command("riscv64-unknown-elf-as", &assemble).args(flags));
        let link = format!("-m elf{bits}lriscv -Ttext={text:#x} -Tdata={:#x} -o {name} {name}.o", text + (8 << 20));
        succeed(&mut self.command("riscv64-unknown-elf-ld", &link));
    }

    fn under_qemu(&self) -> Vec<u8> {
        self.build("for-qemu", &["--defsym", "QEMU=1"]);
        succeed(&mut self.command(&format!("qemu-riscv{}", self.program.target.xlen().bits()), "for-qemu")).stdout
    }

    /// What the program prints, and the profile's totals, functions and stacks.
    fn under_whyslow(&self, options: &str) -> (Vec<u8>, BTreeMap<String, Value>) {
        let whyslow = |args: &str| succeed(&mut self.command(WHYSLOW, args)).stdout;
        let output = whyslow(&format!("run {options} -o profile -- ./program"));
        let report: Value = serde_json::from_slice(&whyslow("report profile --json")).unwrap();
        assert!(report["totals"]["cycles"].as_u64().unwrap() > 0);
        let functions = report["functions"].as_array().unwrap().iter();
        let mut rows: BTreeMap<_, _> = functions.map(|row| (row["name"].to_string(), row.clone())).collect();
        rows.insert("totals".into(), report["totals"].clone());
        for line in String::from_utf8(whyslow("export profile --format folded")).unwrap().lines() {
            let (stack, cycles) = line.rsplit_once(' ').unwrap();
            rows.insert(format!("stack {stack}"), cycles.into());
        }
        (output, rows)
    }

    fn assert_same_output(&self, what: &str, actual: &[u8], expected: &[u8]) {
        let folder = self.folder.display();
        assert_eq!([actual.len(), expected.len()], [self.program.output_size(); 2], "{what} in {folder}");
        let mut pairs = actual.as_chunks().0.iter().zip(expected.as_chunks().0).enumerate();
        if let Some((index, (actual, expected))) = pairs.find(|(_, (actual, expected))| actual != expected) {
            let [actual, expected] = [actual, expected].map(|&bytes| u64::from_le_bytes(bytes));
            panic!("{what} in {folder}: {actual:#x} should be {expected:#x} at {}", self.program.explain(8 * index));
        }
    }

    /// Checks translated code against the interpreter, and that against `expected` if there is one.
    fn check(&self, options: &str, expected: Option<&[u8]>) {
        let (interpreted, interpreted_rows) = self.under_whyslow(&format!("{options} --interpret"));
        if let Some(expected) = expected {
            self.assert_same_output(&format!("{options} --interpret against QEMU"), &interpreted, expected);
        }
        let (translated, translated_rows) = self.under_whyslow(options);
        self.assert_same_output(&format!("{options} against --interpret"), &translated, &interpreted);
        for (name, row) in &interpreted_rows {
            let folder = self.folder.display();
            assert_eq!(translated_rows.get(name), Some(row), "{name}: {options} against --interpret in {folder}");
        }
        assert_eq!(translated_rows.len(), interpreted_rows.len());
    }

    fn check_with_qemu(&self, machine: &str, settings: &[&str]) {
        let expected = self.under_qemu();
        settings.iter().for_each(|settings| self.check(&options(machine, settings), Some(&expected)));
    }
}

#[test]
fn operands_rv64() {
    Case::new("operands-rv64", sweep::generate(Target::Linux, seed(0), 600)).check_with_qemu("rocket", &[""]);
}

#[test]
fn operands_rv32() {
    Case::new("operands-rv32", sweep::generate(RV32, seed(1), 300)).check_with_qemu("ibex", &[""]);
}

#[test]
fn sequences_on_linux() {
    Case::new("linux", sequence::generate(Target::Linux, seed(2), 1000, false)).check_with_qemu("rocket", &[""]);
}

#[test]
fn sequences_on_two_pipelines() {
    Case::new("dual-issue", sequence::generate(Target::Linux, seed(3), 500, false)).check_with_qemu("u74", &[""]);
}

#[test]
fn sequences_on_bare_rv64() {
    Case::new("bare-rv64", sequence::generate(RV64, seed(4), 500, false)).check_with_qemu("rocket", &[""]);
}

#[test]
fn sequences_on_bare_rv32() {
    Case::new("bare-rv32", sequence::generate(RV32, seed(5), 1000, false)).check_with_qemu("ibex", &[""]);
}

#[test]
fn sequences_with_traps_interrupts_and_counters() {
    for (machine, target, salt) in [("rocket", RV64, 6), ("u74", RV64, 7), ("ibex", RV32, 8), ("vexriscv", RV32, 12)] {
        Case::new(&format!("traps-{machine}"), sequence::generate(target, seed(salt), 500, true))
            .check(&options(machine, "board.cycles_per_tick=1"), None);
    }
}

#[test]
fn variations_of_rocket() {
    let case = Case::new("varied-rocket", sequence::generate(Target::Linux, seed(9), 300, false));
    case.check_with_qemu("rocket", &VARIATIONS);
}

#[test]
fn variations_of_u74() {
    let small_l2 = ["lru", "plru", "fifo"].iter().cycle().map(|policy| format!("l2.size=32K l2.replacement={policy}"));
    let case = Case::new("varied-u74", sequence::generate(RV64, seed(10), 300, true));
    for (variation, l2) in VARIATIONS.iter().zip(small_l2) {
        case.check(&options("u74", &format!("{variation} {l2} board.cycles_per_tick=3")), None);
    }
}

#[test]
fn triggers_fire_at_the_same_instructions() {
    const MULTIPLY_OR_DIVIDE: &str = "insn:0x02000033/0xfe00007f";
    const ATOMIC: &str = "insn:0x2f/0x7f";
    let case = Case::new("triggers", sequence::generate(Target::Linux, seed(11), 300, false));
    for (start, stop) in [(MULTIPLY_OR_DIVIDE, "func:dump"), ("func:dump", ATOMIC), ("cycle:550000", "cycle:700000")] {
        case.check(&format!("--start {start} --stop {stop}"), None);
    }
}
