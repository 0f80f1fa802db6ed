//! Whatever is done to a file, it gives a profile or an error, and never a panic.

use fastrand::Rng;

use crate::run::{MEMORY, Run};
use crate::writers::{self, WRITERS};
use crate::{counters, logs, waves};

fn mutate(original: &[u8], random: &mut Rng) -> Vec<u8> {
    const EXTREMES: [&[u8]; 6] =
        [b"18446744073709551615", b"ffffffffffffffff", &[0xff; 8], &[0; 8], b"\n", b"4294967295"];
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        let end = (at + random.usize(1..20)).min(bytes.len());
        match random.u8(..6) {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[at] = random.u8(..),
            2 => bytes.truncate(end),
            3 => drop(bytes.drain(at + 1..end)),
            4 => drop(bytes.splice(at..end, random.choice(EXTREMES).unwrap().iter().copied())),
            _ => bytes[at..end].fill(random.u8(..)),
        }
    }
    bytes
}

/// Some damage must be harmless, or the test would show nothing about the code past the first check.
fn survive(original: &[u8], rounds: u64, mut read: impl FnMut(&[u8]) -> bool) {
    let readable = (0..rounds).filter(|&seed| read(&mutate(original, &mut Rng::with_seed(seed)))).count();
    assert!(readable > 0);
}

/// A longer search sets this.
fn rounds(usual: u64) -> u64 {
    std::env::var("WHYSLOW_MUTATIONS").map_or(usual, |rounds| rounds.parse().unwrap())
}

#[test]
fn damaged_logs_and_records() {
    let run = Run::new(MEMORY, 2, 2);
    let others = [
        logs::LABELS.into(),
        writers::tracerv_binary(&run.commits),
        writers::tracerv_records(&run.commits, 2, 7, 1 << 40),
        (WRITERS[10].write(&run.commits[..3]) + "core   0: Executed 12 times\n").repeat(2).into_bytes(),
    ];
    for trace in WRITERS.iter().map(|writer| writer.write(&run.commits).into_bytes()).chain(others) {
        survive(&trace, rounds(60), |bytes| run.try_read(bytes).is_ok());
    }
}

#[test]
fn damaged_waveforms() {
    let mut run = Run::new(MEMORY, 2, 10);
    run.commits.iter_mut().for_each(|commit| commit.cycle -= 980);
    run.options.signals = waves::signals("clock", "player.valid[0]", "packed_pc[63:0]", "insn0");
    for format in ["-vcd", "-fst", "-fst-speed", "-fst-space"] {
        let dump = waves::icarus(&run, format);
        survive(&dump, rounds(400), |bytes| run.try_read(bytes).is_ok());
    }
}

#[test]
fn damaged_counter_files() {
    let mut run = Run::short();
    let trace = [run.save("trace", WRITERS[0].write(&run.commits))];
    for file in [counters::TABLE, counters::LISTING, "CYCLE: 1010 [AutoCounter] a: 0\nCYCLE: 1020 [AutoCounter] a: 2\n"]
    {
        survive(file.as_bytes(), rounds(200), |bytes| {
            run.options.counters = vec![run.save("counters", bytes)];
            run.try_files(&trace).is_ok()
        });
    }
}
