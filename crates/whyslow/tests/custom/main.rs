//! Hardware that a description adds to a core. The expected cycles are worked out on paper, on the machine below.

mod accelerators;
mod fused;
mod patterns;
#[path = "../profiled/mod.rs"]
mod profiled;
mod scratchpads;
#[path = "../tools/mod.rs"]
mod tools;

use std::fs;

use profiled::{Folder, LINUX_GCC, Run, assert_says};
use serde_json::Value;

/// One instruction at a time, each of one cycle but a multiplication of three. Branches and memory never stall.
const PAPER: &str = "isa = 'rv64'
clock = '1GHz'
predictor.mispredict_penalty = 0
fetch.bytes = 4
ops.default.blocking = true
ops.mul.latency = 3
";
const LAPS: u64 = 1000;

/// A Linux program that runs `lap` again and again, then `after`. With one cycle for each instruction, the loop adds
/// two to a lap, and the program one before and three after. `rest` holds other functions and data.
fn looping(lap: &str, after: &str, rest: &str) -> Folder {
    let folder = Folder::new();
    let text = format!(
        ".option norvc; .option norelax; .globl _start; .type _start, @function
        _start: li s0, {LAPS}
        1: {lap}
        addi s0, s0, -1; bnez s0, 1b
        {after}
        li a0, 0; li a7, 93; ecall
        .size _start, . - _start
        {rest}
        "
    );
    fs::write(folder.path("program.S"), text).unwrap();
    folder.tool(LINUX_GCC, "-g -nostdlib -static -o program program.S");
    folder
}

fn shipped(name: &str) -> String {
    Folder::new().tool(tools::WHYSLOW, &format!("machine show {name}"))
}

impl Folder {
    fn describe(&self, machine: &str) -> &Self {
        fs::write(self.path("m.toml"), machine).unwrap();
        self
    }

    /// With the JIT and the interpreter, which must agree.
    fn on(&self, machine: &str) -> Run {
        let run = self.describe(machine).profile("-m m.toml ./program");
        run.assert_ends(0, &[]);
        run
    }

    /// Runs the program, and then `command` on its profile.
    fn json_after(&self, machine: &str, flags: &str, command: &str) -> Value {
        self.describe(machine).tool(tools::WHYSLOW, &format!("run --clean-env -m m.toml {flags} ./program"));
        serde_json::from_str(&self.tool(tools::WHYSLOW, &format!("{command} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, machine: &str, phrases: &[&str]) {
        let output = self.describe(machine).whyslow("run -m m.toml ./program").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(125), "{message}");
        assert_says(&message, phrases);
    }
}
