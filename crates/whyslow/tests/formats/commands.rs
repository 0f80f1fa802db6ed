//! Every command reads every format, from wherever it comes.

use std::fs;

use crate::samples::{Sample, costs_by_name};
use crate::stacks;
use crate::tools::{WHYSLOW, quietly, succeed};

#[test]
fn exports_read_back_the_same() {
    let sample = Sample::known();
    let original = sample.json(&[]);
    for format in ["pprof", "callgrind", "folded"] {
        sample.text(&["export", "--format", format, "-o", format]);
    }
    for metric in ["cycles", "instructions", "l1d_misses"] {
        assert_eq!(stacks(&sample, "pprof", metric), stacks(&sample, "profile.whyslow", metric));
        for costs in ["self", "total"] {
            assert_eq!(
                costs_by_name(&sample.json(&["callgrind"]), costs, metric),
                costs_by_name(&original, costs, metric)
            );
        }
    }
    assert_eq!(stacks(&sample, "folded", "samples"), stacks(&sample, "profile.whyslow", "cycles"));
    assert_eq!(sample.json(&["pprof", "--by", "line"])["lines"], sample.json(&["--by", "line"])["lines"]);
}

#[test]
fn exports_for_a_browser_are_refused_with_the_remedy() {
    let sample = Sample::known();
    for format in ["html", "svg", "firefox", "perfetto"] {
        succeed(&mut sample.whyslow(&["export", "--format", format, "-o", format]));
        let message = sample.error(&["report", format]);
        assert!(message.contains("name the profile that it was made from"), "{format}: {message}");
    }
}

#[test]
fn exports_keep_units() {
    let sample = Sample::nothing();
    fs::write(sample.path("text"), "a 1 1.0: 2500000 cpu-clock:\n\t10 f (m)\n").unwrap();
    for format in ["pprof", "callgrind"] {
        sample.text(&["export", "text", "--format", format, "-o", format]);
        assert!(sample.text(&["report", format]).contains("2.50 ms"), "{format}");
    }
    assert!(quietly(&mut sample.command("go", &["tool", "pprof", "-top", "pprof"])).contains("2.50ms"));
}

#[test]
fn pipes_and_gzip_serve_as_well_as_files() {
    let sample = Sample::known();
    sample.text(&["export", "--format", "callgrind", "-o", "text"]);
    sample.text(&["export", "--format", "pprof", "-o", "binary"]);
    for (source, file) in [("cat", "profile.whyslow"), ("cat", "binary"), ("gzip -dc <", "binary"), ("gzip -c", "text")]
    {
        for name in ["-", "/dev/stdin"] {
            let script = format!("{source} {file} | \"$0\" report --json {name}");
            let piped = quietly(&mut sample.command("sh", &["-c", &script, WHYSLOW]));
            assert_eq!(piped, sample.text(&["report", "--json", file]), "{script}");
        }
    }
}

#[test]
fn an_imported_profile_serves_every_command() {
    let sample = Sample::known();
    fs::write(sample.path("theirs"), "creator: callgrind\ncmd: ./tree 5\nevents: Ir\nfn=main\n1 300\ntotals: 300\n")
        .unwrap();
    assert!(sample.text(&["report", "theirs", "--metric", "Ir"]).contains("300"));
    assert!(sample.text(&["export", "theirs", "--format", "html"]).contains("<html"));
    let advice = sample.error(&["explain", "theirs"]);
    assert!(
        advice.contains("from callgrind") && advice.contains("whyslow run --detail shotgun -- ./tree 5"),
        "{advice}"
    );

    let diff = succeed(&mut sample.whyslow(&["diff", "theirs", "profile.whyslow", "--fail-above", "Ir=34%"]));
    let remarks = String::from_utf8(diff.stderr).unwrap();
    assert!(
        remarks.contains("different tools") && !remarks.contains("-m") && !remarks.contains("repeatable"),
        "{remarks}"
    );
    let stricter = sample.whyslow(&["diff", "theirs", "profile.whyslow", "--fail-above", "instructions=33%"]).output();
    assert_eq!(stricter.unwrap().status.code(), Some(1));
}

#[test]
fn metrics_in_different_units_are_not_compared() {
    let sample = Sample::nothing();
    fs::write(sample.path("counted"), "events: t\nfn=f\n1 5\n").unwrap();
    fs::write(sample.path("timed"), "event: t : t (ns)\nevents: t\nfn=f\n1 5\n").unwrap();
    assert!(sample.error(&["diff", "counted", "timed"]).contains("t in nanoseconds"));
}
