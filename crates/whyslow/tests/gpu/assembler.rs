//! NVIDIA's assembler, as the judge of instrumented PTX.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::TOOLKIT;
use crate::tools::succeed;

#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    pub registers: u32,
    pub spilled_bytes: u32,
}

/// Optimising a library's kernels would take minutes, and rejects nothing more.
const LARGEST_OPTIMISED: usize = 400_000;

/// The kernels of the modules that were optimised.
pub fn assemble_all(folder: &Path) -> Vec<Kernel> {
    let modules: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!modules.is_empty(), "nothing was instrumented");
    modules.iter().flat_map(|module| assemble(module)).collect()
}

fn assemble(module: &Path) -> Vec<Kernel> {
    let text = fs::read_to_string(module).unwrap();
    let is_debug_build = text.lines().any(|line| line.starts_with(".target") && line.contains("debug"));
    let is_optimised = text.len() <= LARGEST_OPTIMISED && !is_debug_build;
    let mut ptxas = Command::new(TOOLKIT.join("bin/ptxas"));
    ptxas.args(["-arch=sm_90", "--verbose", "-o", "/dev/null", if is_optimised { "-O3" } else { "-O0" }]).arg(module);
    let said = String::from_utf8(succeed(&mut ptxas).stderr).unwrap();
    let kernel = |text: &str| {
        let number = |unit| text.split_once(unit).unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
        let name = text.split('\'').next().unwrap().to_owned();
        Kernel { name, registers: number(" registers"), spilled_bytes: number(" bytes spill stores") }
    };
    said.split("Compiling entry function '").skip(1).filter(|_| is_optimised).map(kernel).collect()
}
