//! Profiles from Go's runtime, against `go tool pprof`.

use crate::samples::{Sample, costs_by_name};
use crate::tools::{succeed, text_of};
use crate::{program, summed};

#[test]
fn cpu_heap_and_difference() {
    let sample = Sample::nothing();
    succeed(&mut sample.command("go", &["run", &program("profiled.go")]));
    let pprof = |options: &[&str]| text_of(sample.command("go", &["tool", "pprof", "-symbolize=none"]).args(options));
    for (file, metric) in [("cpu", "samples"), ("late", "alloc_objects")] {
        let top = pprof(&["-top", "-nodefraction=0", "-sample_index", metric, file]);
        let rows = || top.lines().skip_while(|line| !line.contains("flat%")).skip(1);
        // A sample without a stack is in pprof's total, but in none of its rows.
        let number = |word: &str| word.parse::<u64>().unwrap();
        let total = number(top.split_once(" total\n").unwrap().0.rsplit(' ').next().unwrap());
        let stackless = total - rows().map(|row| number(row.split_whitespace().next().unwrap())).sum::<u64>();
        for (costs, column) in [("self", 0), ("total", 3)] {
            let rows = rows().map(|row| row.split_whitespace().collect::<Vec<_>>());
            let theirs = summed(rows.map(|words| (words[5], number(words[column]))).chain([("[unknown]", stackless)]));
            assert_eq!(costs_by_name(&sample.json(&[file]), costs, metric), theirs);
        }
    }
    assert!(sample.text(&["report", "cpu"]).contains("label job: spinning"));

    pprof(&["-proto", "-output", "difference", "-base", "early", "late"]);
    let difference = sample.json(&["difference"]);
    assert!(costs_by_name(&difference, "self", "inuse_space_increase")["main.late"] >= 5 << 20);
    assert!(costs_by_name(&difference, "self", "inuse_space_decrease")["main.early"] >= 3 << 20);
}
