//! No file may cause a panic, or take time or memory out of proportion to its size.

use std::io;

use whyslow_formats::{from_bytes, write_callgrind, write_firefox, write_folded, write_perfetto, write_pprof};
use whyslow_profile::Profile;

use crate::pprof::{field, numbers, sample};
use crate::{assert_refused, callgrind, folded, gzip, perf_data, perf_script, pprof, read};

/// `WHYSLOW_FUZZ_ROUNDS` asks for a longer search.
fn rounds() -> usize {
    std::env::var("WHYSLOW_FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap())
}

fn mutate(rng: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    const TOKENS: [&[u8]; 9] =
        [b"\n", b" ", b"-", b"\t", b"(1)", b"9223372036854775807", &[0xff; 8], &[0; 8], b"\xc3\xa9"];
    let (at, other) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
    let token = TOKENS[rng.usize(..TOKENS.len())];
    match rng.u32(..6) {
        0 => bytes[at] = rng.u8(..),
        1 => bytes[at] ^= 1 << rng.u32(..8),
        2 => bytes[at] = bytes[other],
        3 => bytes.iter_mut().skip(at).zip(token).for_each(|(byte, new)| *byte = *new),
        4 => drop(bytes.splice(at..at, token.iter().copied())),
        _ => drop(bytes.splice(at..at + 1, bytes[other..bytes.len().min(other + rng.usize(1..60))].to_vec())),
    }
}

fn check(bytes: &[u8]) {
    match from_bytes("input", bytes) {
        Ok(profile) => {
            for write in [write_folded, write_pprof, write_callgrind, write_firefox, write_perfetto] {
                write(&profile, 0, &mut io::sink()).unwrap();
            }
        }
        Err(error) => {
            let message = error.to_string();
            let has_position = ["line ", "byte ", "its end", "is empty"].iter().any(|word| message.contains(word));
            assert!(message.contains("input") && has_position && !message.contains(char::is_control), "{message}");
        }
    }
}

fn fuzz(original: &[u8]) {
    (0..original.len()).for_each(|length| check(&original[..length]));
    let mut rng = fastrand::Rng::with_seed(original.len() as u64);
    for _ in 0..rounds() {
        let mut bytes = original.to_vec();
        (0..rng.u32(1..5)).for_each(|_| mutate(&mut rng, &mut bytes));
        assert!(std::panic::catch_unwind(|| check(&bytes)).is_ok(), "on {}", bytes.escape_ascii());
    }
}

#[test]
fn mutated_text() {
    [folded::TEXT, perf_script::TEXT, callgrind::TEXT].into_iter().for_each(|text| fuzz(text.as_bytes()));
}

#[test]
fn mutated_pprof() {
    fuzz(&pprof::example());
    fuzz(&gzip(&pprof::example()));
}

#[test]
fn mutated_perf_data() {
    let mut recorder = perf_data::example(true);
    fuzz(&perf_data::example(false).file());
    fuzz(&recorder.piped());
    recorder.compress();
    fuzz(&recorder.file());
}

#[test]
fn what_is_imported_is_a_valid_profile_file() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("imported.whyslow");
    let odd_events = "events: 1st a-b a_b é\nfn=f\n1 1 -2 3 4\n";
    for bytes in [odd_events.into(), perf_script::TEXT.into(), pprof::example(), perf_data::example(false).file()] {
        let profile = read(bytes);
        profile.save(&path).unwrap();
        assert_eq!(Profile::load(&path).unwrap(), profile);
        assert_eq!(read(gzip(&std::fs::read(&path).unwrap())), profile);
    }
}

#[test]
fn foreign_files_are_named_as_such() {
    assert_refused("", &["empty"]);
    assert_refused("\nDear reader,\nthis is prose.\n", &["is not a whyslow profile", "line 2", "Dear reader"]);
    assert_refused("# captured on: today\n# Total Lost Samples: 0\n", &["line 2", "`perf report`"]);
    assert_refused("\na: file format elf64\n\nDisassembly of section .init:\n", &["line 4", "a disassembly"]);
    for text in ["all:\n\tcc -o a a.c\n", "Version 2.0:\nFaster.\n"] {
        assert_refused(text, &["is not a whyslow profile", "line 1"]);
    }
    assert_refused("{\"traceEvents\": [1, 2]}", &["line 1"]);
    assert_refused(b"\x7fELF\x02\x01\x01\0", &["it is a program"]);
    assert_refused(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", &["byte 0"]);
    assert_refused(gzip(&[0; 100_000]), &["byte 0"]);
    let packed = gzip(folded::TEXT.as_bytes());
    assert_refused(&packed[..40], &["cannot unpack", "byte 40", "cut short"]);
}

#[test]
fn traces_are_sent_to_their_command() {
    for trace in [
        "# Clock Domain: baseClock\n",
        "Cycle: 0000000000000079 I0: 0000000000010040\n",
        "booting\nC0:         19 [1] pc=[0000000000010040] inst=[fc1ff06f] DASM(fc1ff06f)\n",
        "Time\tCycle\tPC\tInsn\n     0\t   5\t80000080\t00800117\tauipc\tx2,0x800\n",
        "                 286 0x80000000 M (0x0800006f) DASM(0800006f)\n",
        "core   0: 0x0000000080000000 (0x00000297) auipc   t0, 0\n",
        "    500: system.cpu: T0 : 0x10078 @_start    : auipc gp, 2   : IntAlu :  D=0x0000000000012078\n",
        "$date today $end\n$timescale 1ps $end\n",
    ] {
        assert_refused(trace, &["whyslow trace --elf"]);
    }
    for unmarked in [
        "    5720ns      286 M 0000000080000000 0 0800006f j pc + 128\n    5760ns      288 M 0000000080000080 0 00800117 nop\n",
        "3 0x0000000080000000 (0x00000297) x 5 0x0000000080000000\n3 0x0000000080000004 (0x00000013)\n",
    ] {
        assert_refused(unmarked, &["is not a whyslow profile"]);
    }
}

#[test]
fn stacks_may_be_as_deep_as_the_limit() {
    let inputs = |depth: usize| {
        [
            format!("{}f 1\n", "f;".repeat(depth - 1)).into_bytes(),
            format!("a 1 1.0: cycles:\n{}", "\t10 f (m)\n".repeat(depth)).into_bytes(),
            pprof::file(&[[1, 2]], &[sample(&vec![1; depth], &[1])]),
        ]
    };
    inputs(100_000).iter().for_each(|input| assert_eq!(read(input).nodes().len(), 100_000));
    inputs(100_001).iter().for_each(|input| assert_refused(input, &["deeper than the limit of 100000"]));
}

#[test]
fn unpacking_stops_at_the_limit() {
    let member = gzip(&b"a;b 1\n".repeat(1 << 20));
    assert_refused(member.repeat(400), &["cannot unpack", "limit of 2 GiB"]);
    let mut recorder = perf_data::example(false);
    let frame = zstd::encode_all(&vec![0; 1 << 24][..], 1).unwrap();
    (0..200).for_each(|_| recorder.record(81, 0, &frame));
    assert_refused(recorder.file(), &["perf.data", "limit of 2 GiB"]);
}

#[test]
fn a_small_file_cannot_ask_for_a_huge_tree() {
    let inlined = field(4, &[numbers(&[9]), field(4, &numbers(&[1, 1])).repeat(1000)].concat());
    let samples = (1..100).map(|callers| sample(&[vec![9; 90], vec![1; callers]].concat(), &[1]));
    assert_refused(pprof::file(&[[1, 2]], &samples.chain([inlined]).collect::<Vec<_>>()), &["out of all proportion"]);

    let mut recorder = perf_data::example(false);
    (0..3000).for_each(|page| recorder.map(5, 1, page << 12, 0x1000, "/a"));
    for child in 2..3000 {
        recorder.fork(6, 1, child);
        recorder.map(6, child, 0, 1, "/b");
    }
    assert_refused(recorder.file(), &["address spaces"]);
    assert_refused(
        (0..2000).map(|event| format!("a 1 1.0: e{event}:\n")).collect::<String>(),
        &["line 1025", "events"],
    );
    assert_refused(format!("a;b 1\n{}", "x".repeat(65 << 20)), &["line 2", "limit of 64 MiB"]);
}
