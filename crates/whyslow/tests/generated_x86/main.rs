//! Seeded random x86-64 code. Under whyslow it must leave the registers and memory that it leaves natively, and the
//! profile must count what single-stepping counts.
//!
//! `WHYSLOW_SEED=N` tries other programs. A failure lists its case, and leaves the program in the folder it names.
#![cfg(target_arch = "x86_64")]

mod assembler;
mod catalogue;
mod counts;
mod layout;
mod operands;
mod program;
mod sequence;
#[path = "../tools/mod.rs"]
mod tools;
#[path = "../generated/values.rs"]
#[allow(dead_code, reason = "the operands of RISC-V's instructions are not needed")]
mod values;

use std::fs;
use std::path::Path;

use catalogue::CATALOGUE;
use program::Program;
use tools::{WHYSLOW, command_in, succeed};
use values::seed;

const FAST: &str = "--detail fast ./program";
const INTERRUPTED: &str = "--detail fast ./program interrupt";
/// A trigger that never fires, and a machine that takes the other paths through the probes and the predictor.
const WITH_LIVE_CYCLES: &str = "--detail fast --stop cycle:1000000000000 -m skylake --set l1d.write=through \
                                --set predictor.history_bits=8 ./program";

fn check(name: &str, mut program: Program, writable: bool, variations: &[&str]) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("generated_x86").join(name);
    fs::create_dir_all(&folder).unwrap();
    program.build(&folder, writable);
    let command = |tool: &str, arguments: &str| command_in(&folder, tool, arguments.split_whitespace());
    let native = |arguments| succeed(&mut command(folder.join("program").to_str().unwrap(), arguments)).stdout;
    let (expected, steps) = (native(""), native("step"));
    for options in variations {
        // Without the feature, `xsave` would leave out the registers of AVX-512.
        let run = command(WHYSLOW, &format!("run --set features.avx512=true -o profile {options}")).output().unwrap();
        let verdict = program.compare(&run.stdout, &expected).and_then(|()| {
            let report = succeed(&mut command(WHYSLOW, "report profile --json")).stdout;
            counts::compare(&program, &steps, &serde_json::from_slice(&report).unwrap())
        });
        if let Err(difference) = verdict {
            panic!("{options} in {}: {difference}{}", folder.display(), String::from_utf8_lossy(&run.stderr));
        }
        assert!(run.status.success());
    }
}

fn sequences(seed: u64, cases: usize) -> Program {
    let mut program = Program::new(seed);
    for case in 0..cases {
        program.add_case(|sequence| sequence.body(1 + case as u32 % 3));
    }
    program
}

#[test]
fn every_instruction_form() {
    let forms: Vec<_> = CATALOGUE.all().collect();
    let of_avx512 = forms.iter().filter(|form| form.encoding() == iced_x86::EncodingKind::EVEX).count();
    println!("this host executes {} forms, {of_avx512} of them from AVX-512", forms.len());
    assert!(forms.len() > 2000);
    let mut program = Program::new(seed(0));
    for group in forms.chunks(6) {
        program.add_case(|sequence| group.iter().for_each(|&&form| sequence.instruction(form)));
    }
    check("forms", program, false, &[FAST]);
}

#[test]
fn sequences_in_fixed_code() {
    check("fixed", sequences(seed(1), 400), false, &[FAST, INTERRUPTED, WITH_LIVE_CYCLES, "./program"]);
}

#[test]
fn sequences_in_writable_code() {
    check("writable", sequences(seed(2), 150), true, &[FAST, INTERRUPTED]);
}
