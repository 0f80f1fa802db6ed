use whyslow_profile::Unit;

use crate::{assert_refused, read, stacks, totals, warnings};

pub const TEXT: &str = "\
# ========
# captured on    : some day
# cmdline : /usr/bin/perf record -g ./my app
# event : name = instructions:u, , size = 128, { sample_period, sample_freq } = 1000, sample_type = IP
# ========
#
my app 7/7 [000] 10.000000:        500 cpu-clock: 
\tffffffff81000010 sys_read+0x10 ([kernel.kallsyms])
\t            11a4 square+0x4 (inlined)
\t            11a4 work(int)+0x1b (/bin/my app)
\t            1200 main+0x8 (/bin/my app)

worker 1 7/8 [001] 10.002000:        300 cpu-clock: 
\t            4000 [unknown] (/lib/libz.so)
\t               0 [unknown] ([unknown])

my app 7/7 [000] 10.003000: instructions:u: 
\t            1200 main+0x8 (/bin/my app)

";

#[test]
fn events_frames_and_threads() {
    let profile = read(TEXT);
    assert_eq!(
        totals(&profile),
        "cpu_clock=800 instructions=1000 samples=3 cpu_clock_samples=2 instructions_samples=1"
    );
    assert_eq!(profile.metrics()[0].unit, Unit::Nanoseconds);
    assert_eq!(stacks(&profile, "cpu_clock"), "[unknown];[libz.so] 300, main;work(int);square;sys_read 500");
    let (_, inlined) = profile.locations().find(|(_, location)| location.inlined).unwrap();
    assert_eq!(profile.string(profile.function(inlined.function).module), "/bin/my app");
    let timeline = profile.timeline().unwrap();
    assert_eq!(timeline.lanes, ["my app 7", "worker 1 8"]);
    let length = timeline.slices.length();
    let entries: Vec<_> = timeline.slices.entries().map(|entry| (entry.time, entry.lane, entry.weights[0])).collect();
    assert_eq!(entries, [(0, 0, 500), (2_000_000 / length * length, 1, 300), (3_000_000 / length * length, 0, 0)]);
    assert_eq!(read(TEXT.replace('\t', "        ")), profile);
}

#[test]
fn counts_become_time_only_by_the_files_period() {
    assert_eq!(totals(&read("a 1 1.0: cpu-clock:\n\t10 f (m)\n")), "samples=1");
    let by_frequency = TEXT.replace("sample_type = IP", "sample_type = IP, freq = 1");
    assert!(read(by_frequency).metric("instructions").is_none());
}

#[test]
fn the_parts_of_a_hybrid_event_add_up() {
    let profile = read("a 1 1.0: 5 cpu_core/cycles/P:\n\t10 f (m)\na 1 2.0: 2 cpu_atom/cycles/P:\n\t10 f (m)\n");
    assert!(totals(&profile).starts_with("cycles=7 cpu_core_cycles_P=5 cpu_atom_cycles_P=2 samples=2"));
}

#[test]
fn other_records_and_stray_lines_are_no_samples() {
    let profile =
        read(format!("{TEXT}a 7 11.0: PERF_RECORD_LOST lost 12\nWarning:\n1 out of order events recorded.\n"));
    assert_eq!(totals(&profile), totals(&read(TEXT)));
    assert!(warnings(&profile).contains("lost 12") && warnings(&profile).contains("skipped: 2"));
}

#[test]
fn a_cut_or_garbled_frame_is_refused() {
    assert_refused(&TEXT[..TEXT.len() - 6], &["perf script", "line 18", "cut short"]);
    assert_refused(format!("{TEXT}my app 7/7 [000] 10.0"), &["line 20", "cut short"]);
    assert_refused(TEXT.replace("4000", "40g0"), &["line 14", "is not a frame"]);
}

#[test]
fn a_title_above_the_samples_is_not_one() {
    for title in ["Profile of run 3", "baseline", "#\u{a0}captured"] {
        let profile = read(format!("{title}\napp 7 1.5: 100 cycles:\n\t10 f (m)\n"));
        assert_eq!(stacks(&profile, "samples"), "f 1", "{title}");
        assert!(warnings(&profile).contains("skipped: 1"), "{title}");
    }
}
