use crate::recorder::{BRANCH_STACK, CALLCHAIN, Event, ID, IP_TID_TIME, KERNEL, READ, Recorder, USER};
use crate::{assert_refused, read, stacks, totals, warnings};

const IN_KERNEL: u64 = -128i64 as u64;
const IN_USER: u64 = -512i64 as u64;
const SYSTEM_CALL: u64 = 0xffff_ffff_8100_0000;

/// A shell forks, and its child becomes another program at the same addresses. The records are out of order.
pub fn example(is_big_endian: bool) -> Recorder {
    let event =
        |config, period| Event { config, period, sample_type: IP_TID_TIME | ID | CALLCHAIN, ..Event::default() };
    let mut recorder = Recorder { is_big_endian, events: vec![event(0, 100), event(1, 7)], ..Recorder::default() };
    recorder.sample(90, 2, USER, 0x1010, &[1, 2, IN_USER, 0x1010]);
    recorder.sample(40, 2, KERNEL, SYSTEM_CALL, &[1, 5, IN_KERNEL, SYSTEM_CALL, IN_USER, 0x2010, 0x1020]);
    recorder.sample(95, 2, USER, 0x2010, &[2, 0]);
    recorder.sample(99, 1, USER, 0x3010, &[2, 0]);
    recorder.exec(1, 1, "sh");
    recorder.map(2, 1, 0x1000, 0x3000, "/bin/sh");
    recorder.map(3, 1, 0x2000, 0x1000, "/lib/libc.so");
    recorder.fork(30, 1, 2);
    recorder.exec(50, 2, "ls");
    recorder.map(60, 2, 0x1000, 0x1000, "/bin/ls");
    recorder.record(2, 0, &recorder.words(&[1, 6]));
    recorder
}

#[test]
fn mappings_follow_forks_and_execs_in_order_of_time() {
    let profile = read(example(false).file());
    assert_eq!(totals(&profile), "cycles=200 instructions=14 samples=4 cycles_samples=2 instructions_samples=2");
    assert_eq!(stacks(&profile, "cycles"), "[ls] 100, [sh];[libc.so];[kernel.kallsyms] 100");
    assert_eq!(stacks(&profile, "instructions"), "[sh] 7, [unknown] 7");
    assert_eq!(profile.timeline().unwrap().lanes, ["ls 2", "sh 1"]);
    assert!(warnings(&profile).contains("lost 6 samples") && warnings(&profile).contains("--buildid-mmap"));
}

#[test]
fn byte_order_piping_and_compression_change_nothing() {
    for is_big_endian in [false, true] {
        let mut recorder = example(is_big_endian);
        let (file, piped) = (read(recorder.file()), read(recorder.piped()));
        assert_eq!(file, read(example(false).file()));
        assert_eq!(stacks(&piped, "samples"), stacks(&file, "samples"));
        recorder.compress();
        assert_eq!((read(recorder.file()), read(recorder.piped())), (file, piped));
    }
}

#[test]
fn a_branch_stack_of_calls_gives_the_callers() {
    let stacks_with = |branch_type| {
        let event =
            Event { period: 1, sample_type: IP_TID_TIME | CALLCHAIN | BRANCH_STACK, branch_type, ..Event::default() };
        let mut recorder = Recorder { events: vec![event], ..Recorder::default() };
        (1..).zip(["/main", "/work", "/leaf"]).for_each(|(page, path)| recorder.map(0, 1, page << 12, 0x1000, path));
        let chain = [4, IN_KERNEL, SYSTEM_CALL, IN_USER, 0x3010];
        recorder.sample(5, 1, KERNEL, SYSTEM_CALL, &[&chain[..], &[2, 0x2010, 0x3000, 0, 0x1010, 0x2000, 0]].concat());
        stacks(&read(recorder.file()), "cycles")
    };
    assert_eq!(stacks_with(1 << 11), "[main];[work];[leaf];[kernel.kallsyms] 1");
    assert_eq!(stacks_with(1 << 3), "[leaf];[kernel.kallsyms] 1");
}

fn with_chains() -> Recorder {
    let event = Event { period: 1, sample_type: IP_TID_TIME | CALLCHAIN, ..Event::default() };
    let mut recorder = Recorder { events: vec![event], ..Recorder::default() };
    (1..).zip(["/main", "/work", "/next"]).for_each(|(page, path)| recorder.map(0, 1, page << 12, 0x1000, path));
    recorder
}

#[test]
fn a_sample_belongs_to_its_own_instruction_wherever_its_chain_begins() {
    let stack = |mode, ip, chain: &[u64]| {
        let mut recorder = with_chains();
        recorder.sample(5, 1, mode, ip, &[&[chain.len() as u64], chain].concat());
        stacks(&read(recorder.file()), "cycles")
    };
    assert_eq!(stack(USER, 0x2010, &[IN_USER, 0x3010, 0x1010]), "[main];[work] 1");
    assert_eq!(stack(USER, 0x2010, &[IN_KERNEL, SYSTEM_CALL, IN_USER, 0x3010, 0x1010]), "[main];[work] 1");
    assert_eq!(stack(KERNEL, SYSTEM_CALL, &[IN_USER, 0x2010, 0x1010]), "[main];[work];[kernel.kallsyms] 1");
}

#[test]
fn time_off_the_cpu_does_not_stretch_the_recording() {
    let mut recorder = with_chains();
    [1000, 3000, u64::MAX << 32].into_iter().for_each(|time| recorder.sample(time, 1, USER, 0x1010, &[0]));
    let profile = read(recorder.file());
    assert!(profile.run().unwrap().facts.contains(&("duration".into(), "2.000µs".into())));
    assert_eq!(totals(&profile), "cycles=3 samples=3");
}

#[test]
fn samples_that_a_filter_dropped_are_not_lost() {
    let mut recorder = with_chains();
    recorder.record(13, 1 << 15, &recorder.words(&[500]));
    recorder.record(13, 0, &recorder.words(&[2]));
    assert!(warnings(&read(recorder.file())).contains("lost 2 samples"));
}

#[test]
fn the_kernels_build_id_may_be_filed_under_its_vmlinux() {
    let warning_with = |path: &str| {
        let mut recorder = with_chains();
        recorder.record(67, KERNEL, &[&[0xff; 4][..], &[7; 24], path.as_bytes(), &[0]].concat());
        recorder.sample(5, 1, KERNEL, SYSTEM_CALL, &[0]);
        warnings(&read(recorder.piped()))
    };
    assert!(warning_with("/usr/lib/debug/boot/vmlinux-6.1.0").contains("no symbols with the recorded build ids"));
    for module in ["/lib/modules/6.1.0/ext4.ko", "/lib/modules/6.1.0/ext4.ko.xz", "[ext4]"] {
        assert!(warning_with(module).contains("has no build ids"), "{module}");
    }
}

#[test]
fn a_leader_samples_for_its_group() {
    let event = |config| Event {
        config,
        period: 100,
        sample_type: IP_TID_TIME | ID | READ,
        read_format: 0b1100,
        branch_type: 0,
    };
    let mut recorder = Recorder { events: vec![event(0), event(5)], ..Recorder::default() };
    recorder.sample(1, 1, USER, 0, &[1, 2, 103, 1, 4, 2]);
    recorder.sample(2, 1, USER, 0, &[1, 2, 205, 1, 4, 2]);
    let expected = "cycles=205 branch_misses=4 samples=3 cycles_samples=2 branch_misses_samples=1";
    assert_eq!(totals(&read(recorder.file())), expected);
}

#[test]
fn what_a_killed_perf_wrote_is_kept() {
    let mut file = example(false).file();
    file[48..56].fill(0);
    file.truncate(file.len() - 40);
    let profile = read(file);
    assert!(totals(&profile).contains(" samples=4") && warnings(&profile).contains("did not finish"));
}

#[test]
fn defects_are_named() {
    let (file, piped) = (example(false).file(), example(false).piped());
    assert_refused(&file[..400], &["perf.data", "byte 312", "the data section", "cut short"]);
    assert_refused(&file[..file.len() - 1], &["a section of the header", "cut short"]);
    assert_refused(&piped[..220], &["byte 208", "a record", "cut short"]);
    assert_refused([&piped[..208], &[9, 0, 0, 0, 0, 0, 0, 0]].concat(), &["byte 208", "0 bytes"]);
    let mut recorder = example(false);
    recorder.sample(1, 1, USER, 0, &[1, u64::MAX]);
    assert_refused(recorder.file(), &["a call chain"]);
}
