//! Logs of Rocket, Ibex and CVA6 running one program: `fib(7)`, and then twice each a tail call and a plain one.

use std::fs;

use crate::profiled::{Folder, Run};
use crate::tools::outside_sample;
use crate::trace;

/// Each log, its ELF, and the column that has the cycle.
const LOGS: [(&str, &str, usize); 3] =
    [("rocket.log", "rocket.elf", 1), ("ibex.log", "ibex.elf", 1), ("cva6.dasm", "cva6.elf", 0)];

fn samples() -> Option<Folder> {
    let folder = Folder::new();
    for file in fs::read_dir(outside_sample("traces")?).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path(file.file_name().to_str().unwrap())).unwrap();
    }
    Some(folder)
}

fn callers<'a>(run: &'a Run, function: &str) -> Vec<&'a str> {
    run.stacks.keys().filter_map(|stack| stack.strip_suffix(function)?.strip_suffix(';')).collect()
}

#[test]
fn real_logs_have_their_cycles_and_stacks() {
    let Some(folder) = samples() else { return };
    for (log, elf, column) in LOGS {
        let run = trace(&folder, &format!("--elf {elf} {log}"));
        let text = fs::read_to_string(folder.path(log)).unwrap();
        let cycles: Vec<u64> =
            text.lines().filter_map(|line| line.split_whitespace().nth(column)?.parse().ok()).collect();
        assert_eq!(run.total("cycles"), cycles[cycles.len() - 1] - cycles[0] + 1, "{log}");
        assert!(!run.stderr.contains("arning") && !run.stderr.contains("Gaps"), "{log}: {}", run.stderr);
        for function in ["gcd", "touch"] {
            assert_eq!(run.function(function)["calls"], 2, "{log}: {function}");
            assert!(
                matches!(callers(&run, function)[..], [only] if only.ends_with(";main;bench")),
                "{:#?}",
                run.stacks
            );
        }
        // The compiler turned one of the two calls into a loop, and fib(7) goes down to fib(1) by the other.
        assert_eq!(run.stacks.keys().map(|stack| stack.matches(";fib").count()).max(), Some(7), "{log}");
    }
}

#[test]
fn another_cores_build_is_refused() {
    let Some(folder) = samples() else { return };
    let output = folder.whyslow("trace --elf ibex.elf rocket.log").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("ibex.elf does not match the trace"), "{output:?}");
    assert!(output.status.code() == Some(1) && !folder.has_profile());
}
