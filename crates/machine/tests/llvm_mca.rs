//! Lowering, the x86-64 descriptions and the steady cost together, against LLVM's simulation of the same loops.

use std::fs;
use std::process::Command;

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory};
use whyslow_machine::{CYCLE_FRACTIONS, Machine};

/// Each kernel is repeated this often in its loop, so that the taken branch, which LLVM leaves out, is never the bound.
const COPIES: usize = 8;
const TOLERANCE: f64 = 0.15;

fn field(region: &str, name: &str) -> f64 {
    region.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
}

/// For each kernel, its bytes and LLVM's cycles for one copy.
fn simulate(cpu: &str, width: u32, kernels: &[&str]) -> Vec<(Vec<u8>, f64)> {
    let region = |kernel: &&str| format!("# LLVM-MCA-BEGIN\n{}\n# LLVM-MCA-END\n", kernel.replace("; ", "\n"));
    let source = tempfile::NamedTempFile::new().unwrap();
    fs::write(&source, format!(".intel_syntax noprefix\n{}", kernels.iter().map(region).collect::<String>())).unwrap();
    let output = Command::new("llvm-mca")
        .args(["-mtriple=x86_64", "-show-encoding", "-resource-pressure=false", "-iterations=600"])
        .args([format!("-mcpu={cpu}"), format!("-dispatch={width}")])
        .arg(source.path())
        .output()
        .expect("llvm-mca, which scripts/test installs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let parse = |region: &str| {
        let (heading, rows) = region.split_at(region.find("Encodings:").unwrap());
        let column = heading.lines().last().unwrap().len();
        let encodings = rows.lines().skip(1).filter_map(|row| row.get(column..)?.split("  ").next());
        let bytes = encodings.flat_map(str::split_whitespace).map(|byte| u8::from_str_radix(byte, 16).unwrap());
        (bytes.collect(), field(region, "Total Cycles:") / field(region, "Iterations:"))
    };
    String::from_utf8(output.stdout).unwrap().split("Code Region").skip(1).map(parse).collect()
}

fn compare(name: &str, cpu: &str) {
    let machine = Machine::load(name, &[]).unwrap();
    let rows = include_str!("kernels.txt").lines().filter(|row| !row.is_empty() && !row.starts_with('#'));
    let kernels: Vec<&str> = rows
        .filter(|row| !row.contains(&format!("not {name}")))
        .map(|row| row.split(" #").next().unwrap().trim())
        .collect();
    let simulated = simulate(cpu, machine.out_of_order.as_ref().unwrap().dispatch_width, &kernels);
    assert_eq!(simulated.len(), kernels.len());
    let mut wrong = Vec::new();
    for (kernel, (bytes, expected)) in kernels.iter().zip(simulated) {
        let (mut factory, mut ops) = (InstructionInfoFactory::new(), Vec::new());
        for instruction in Decoder::new(64, &bytes.repeat(COPIES), DecoderOptions::NONE) {
            whyslow_isa::x86::lower(&instruction, &mut factory, &mut ops);
        }
        let found =
            f64::from(machine.steady_cost(&ops, true).iter().sum::<u32>()) / f64::from(CYCLE_FRACTIONS) / COPIES as f64;
        if (found / expected - 1.0).abs() > TOLERANCE {
            wrong.push(format!("{kernel}: {found:.2} cycles, and LLVM has {expected:.2}"));
        }
    }
    assert!(wrong.is_empty(), "{} of {}:\n{}", wrong.len(), kernels.len(), wrong.join("\n"));
}

#[test]
fn zen3() {
    compare("zen3", "znver3");
}

#[test]
fn skylake() {
    compare("skylake", "skylake-avx512");
}
