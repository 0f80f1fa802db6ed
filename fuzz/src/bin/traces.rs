//! Two bytes of options, then a trace of `program.elf` in the working directory. After [`COUNTERS`] may follow an
//! AutoCounter file.

#![no_main]

use whyslow_fuzz::{accepted, file_of, save_and_load, split};
use whyslow_trace::fold::{self, Elf};
use whyslow_trace::read::{self, Format, Options, Signals};

const COUNTERS: &[u8] = b"\n--- counters\n";

whyslow_fuzz::target!(check);

fn check(input: &[u8]) {
    let Some((&[format, flags], rest)) = input.split_first_chunk() else { return };
    let (trace, counters) = split(rest, COUNTERS);
    let (trace, counters) = (file_of(trace), (!counters.is_empty()).then(|| file_of(counters)));
    let has = |bit: u8| flags >> bit & 1 == 1;
    let list = |names: [&str; 2]| names[..1 + usize::from(has(0))].iter().map(|&name| name.to_owned()).collect();
    let options = Options {
        traces: vec![trace.path().into(); 1 + usize::from(has(1))],
        counters: counters.iter().map(|file| file.path().into()).collect(),
        format: Format::ALL.get(usize::from(format)).map(|&(format, ..)| format),
        commit_width: has(2).then_some(2),
        ticks_per_cycle: has(2).then_some(500),
        signals: Signals {
            clock: Some("clock".to_owned()),
            valid: list(["player.valid[0]", "player.valid[1]"]),
            pc: list(["pc0", "packed_pc[143:80]"]),
            instruction: list(["insn0", "insn1"]),
        },
        fold: fold::Options {
            elfs: Vec::from_iter((!has(3)).then(|| Elf { path: "program.elf".into(), address: None })),
            worst: has(4).then(|| vec!["work".to_owned()]),
            start: has(5).then(|| "func:work".parse().unwrap()),
            stop: has(6).then(|| "cycle:20".parse().unwrap()),
            pc_bits: has(7).then_some(40),
            ..fold::Options::default()
        },
        interrupt: Default::default(),
    };
    if let Some(profile) = accepted(read::profile(&options, &mut |_| {})) {
        save_and_load(&profile);
    }
}
