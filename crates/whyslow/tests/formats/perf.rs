//! Fresh recordings, against what perf itself reads in them.

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::Value;

use crate::samples::{Sample, costs_by_name};
use crate::tools::{succeed, text_of};
use crate::{Costs, compiled, program, summed};

struct Perf(Sample);

impl Perf {
    /// `None`, with a note, where the system does not let perf record.
    fn with_program(options: &[&str]) -> Option<Self> {
        let perf = Self(compiled("sampled.c", options));
        let trial =
            perf.command("perf", "record -e cpu-clock -o trial true").output().expect("scripts/test installs perf");
        if !trial.status.success() {
            let _ = writeln!(std::io::stderr(), "skipped: perf cannot record here: {}", trial.stderr.escape_ascii());
        }
        trial.status.success().then_some(perf)
    }

    /// perf keeps its copies of binaries under the home directory.
    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.0.command(program, &arguments.split_whitespace().collect::<Vec<_>>());
        command.env("HOME", self.0.path("")).env_remove("PERF_BUILDID_DIR");
        command
    }

    fn record(&self, options: &str) {
        // Without -o, perf would write to its standard output because that is a pipe. A later -o wins.
        let output = succeed(&mut self.command("perf", &format!("record -o perf.data {options} ./program")));
        fs::write(self.0.path("piped"), output.stdout).unwrap();
    }

    /// Leaves the text in the file `text`.
    fn script(&self, options: &str) -> String {
        let text = text_of(&mut self.command("perf", &format!("script {options}")));
        fs::write(self.0.path("text"), &text).unwrap();
        text
    }

    fn whyslow(&self, arguments: &str) -> String {
        text_of(&mut self.command(crate::tools::WHYSLOW, arguments))
    }

    fn report(&self, file: &str) -> Value {
        serde_json::from_str(&self.whyslow(&format!("report --json {file}"))).unwrap()
    }

    /// The samples by stack, of which only the program's own functions are kept: libraries have aliases.
    fn stacks(&self, file: &str) -> Costs {
        let is_own = |name: &&str| ["main", "in_thread", "in_child", "middle", "leaf"].contains(name);
        let text = self.whyslow(&format!("export --format folded --metric samples {file}"));
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        summed(lines.map(|(stack, count)| {
            (stack.split(';').filter(is_own).collect::<Vec<_>>().join(";"), count.parse().unwrap())
        }))
    }

    /// Checks a recording against perf's text of it, and returns its stacks.
    fn check(&self, file: &str) -> Costs {
        let periods = self.script(&format!("-i {file} -F period"));
        // Of a piped recording, perf prints the frames even so.
        let periods = periods.lines().filter(|line| !line.starts_with('\t')).flat_map(str::split_whitespace);
        let periods: Vec<u64> = periods.map(|period| period.parse().unwrap()).collect();
        let totals = &self.report(file)["totals"];
        assert_eq!([&totals["samples"], &totals["cpu_clock"]], [periods.len() as u64, periods.iter().sum()]);
        self.script(&format!("-i {file} --no-inline"));
        assert_eq!(self.stacks(file), self.stacks("text"));
        self.stacks(file)
    }
}

fn assert_has_all_three(stacks: &Costs) {
    for stack in ["main;middle;leaf", "in_thread;middle;leaf", "main;in_child;middle;leaf"] {
        assert!(stacks.contains_key(stack), "{stack} in {stacks:?}");
    }
}

/// Even a leaf gets a frame.
const FRAME_POINTERS: &[&str] = &["-O0", "-fno-omit-frame-pointer"];

#[test]
fn files_pipes_compression_and_directories() {
    let Some(perf) = Perf::with_program(FRAME_POINTERS) else { return };
    for (options, file) in [
        ("-g", "perf.data"),
        ("-g -z --buildid-mmap", "perf.data"),
        ("-g --buildid-mmap -o -", "piped"),
        ("-g --threads -o folder", "folder"),
    ] {
        perf.record(&format!("-e cpu-clock -F 1000 {options}"));
        assert_has_all_three(&perf.check(file));
    }
    let profile = whyslow_formats::load(&perf.0.path("folder")).unwrap();
    assert_eq!((profile.timeline().unwrap().lanes.len(), profile.run().unwrap().processes), (3, 2));
    assert!(perf.whyslow("report --by line folder").contains("sampled.c:13"));
}

#[test]
fn copied_stacks_are_unwound() {
    let Some(perf) = Perf::with_program(&["-fomit-frame-pointer"]) else { return };
    // Otherwise a library that no sample ends in has no build id.
    perf.record("-e cpu-clock:u -F 2000 --buildid-mmap --call-graph dwarf,1024");
    perf.script("--no-inline");
    // perf gives up in the C library's `clone3`, which has no rules, so only the program's own work is compared.
    let at_work = |file| perf.stacks(file).into_iter().filter(|(stack, _)| stack.contains("middle")).collect::<Costs>();
    assert_eq!(at_work("perf.data"), at_work("text"));
    assert_has_all_three(&at_work("perf.data"));
}

#[test]
fn the_kernels_functions_are_those_that_perf_finds() {
    let Some(perf) = Perf::with_program(&[]) else { return };
    perf.record("-e cpu-clock");
    perf.script("");
    let in_kernel = |file| {
        let report = perf.report(file);
        let functions = report["functions"].as_array().unwrap().iter().filter(|it| it["module"] == "[kernel.kallsyms]");
        let mut counts: Vec<_> = functions.map(|it| it["self"]["samples"].as_u64().unwrap()).collect();
        counts.sort_unstable();
        counts
    };
    // Counts and not names, since one address may have several.
    assert_eq!(in_kernel("perf.data"), in_kernel("text"));
}

#[test]
fn every_layout_of_the_text() {
    let Some(perf) = Perf::with_program(FRAME_POINTERS) else { return };
    for graph in ["-g", "--sample-cpu -d"] {
        perf.record(&format!("-e cpu-clock:u -F 300 {graph}"));
        let (stacks, totals) = (perf.check("perf.data"), perf.report("perf.data")["totals"].clone());
        for fields in [
            "--header --ns",
            "--show-mmap-events --show-task-events",
            "-F +pid,+misc,+srcline",
            "-F +insn,+srccode",
            "-F comm,tid,ip,sym",
            "-F ip,sym,dso",
            "-F tid,period,ip,sym,symoff",
            "-F comm,period,event,ip,sym",
            "-F time,ip,sym",
        ] {
            let text = perf.script(&format!("--no-inline {fields}"));
            let report = perf.report("text");
            assert_eq!(perf.stacks("text"), stacks, "{fields}");
            assert_eq!(report["run"]["warnings"], serde_json::json!([]), "{fields}");
            assert_eq!(report["totals"].get("cpu_clock"), text.contains("cpu-clock").then_some(&totals["cpu_clock"]));
        }
    }
}

#[test]
fn only_the_recorded_build_gives_names() {
    let Some(perf) = Perf::with_program(&[]) else { return };
    perf.record("-e cpu-clock:u");
    let recorded = perf.stacks("perf.data");
    assert!(recorded.contains_key("leaf"));
    let bytes = fs::read(perf.0.path("perf.data")).unwrap();
    let sealed = whyslow_formats::from_bytes("upload", &bytes).unwrap();
    assert!(sealed.functions().all(|(function, _)| sealed.function_name(function).starts_with('[')));

    fs::remove_file(perf.0.path("program")).unwrap();
    succeed(&mut perf.0.command("gcc", &["-O2", "-pthread", "-o", "program", &program("sampled.c")]));
    assert_eq!(perf.stacks("perf.data"), recorded, "from perf's copy");
    fs::remove_dir_all(perf.0.path(".debug")).unwrap();
    let report = perf.report("perf.data");
    assert!(!perf.stacks("perf.data").contains_key("leaf"));
    assert!(report["run"]["warnings"][0].as_str().unwrap().contains("no function names in [program]"));
}

#[test]
fn a_perf_map_names_generated_code() {
    let Some(perf) = Perf::with_program(&[]) else { return };
    let output = succeed(&mut perf.command("perf", "record -q -o perf.data -e cpu-clock:u ./program generate"));
    let costs = costs_by_name(&perf.report("perf.data"), "self", "samples");
    fs::remove_file(String::from_utf8(output.stderr).unwrap().trim()).unwrap();
    assert!(costs.contains_key("generated"), "{costs:?}");
}
