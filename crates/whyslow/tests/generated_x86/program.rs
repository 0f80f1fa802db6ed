//! A set of cases, as the files from which they are linked with `runner.c`.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use iced_x86::Instruction;
use whyslow_isa::riscv::Precision;

use crate::assembler::{Assembler, decode};
use crate::layout::{self, CODE, DATA, DATA_BYTES, INDICES, ROUNDS, XSAVE_BYTES};
use crate::sequence::Sequence;
use crate::tools::{command_in, succeed};
use crate::values;

/// The 64-bit fields at the start of what the runner prints for a round.
const FIELDS: &str = "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 flags \
                      signals signal_hash signal si_code si_addr signal_rip unused";
const EXTENDED: usize = 192;
const ROUND_BYTES: usize = EXTENDED + XSAVE_BYTES + DATA_BYTES as usize;

pub struct Program {
    rng: Rng,
    code: Assembler,
    /// The entry of each, and the flags that are defined at its end.
    cases: Vec<(u64, u64)>,
    labels: Vec<u64>,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), code: Assembler::default(), cases: Vec::new(), labels: Vec::new() }
    }

    pub fn add_case(&mut self, fill: impl FnOnce(&mut Sequence)) {
        let entry = self.code.here();
        let mut sequence = Sequence::new(&mut self.rng, &mut self.code, &mut self.labels);
        fill(&mut sequence);
        self.cases.push((entry, sequence.finish()));
    }

    pub fn instruction_at(&self, address: u64) -> Instruction {
        decode(&self.code.bytes[(address - CODE) as usize..], address)
    }

    /// The start of the function that holds `address`.
    pub fn function_at(&self, address: u64) -> u64 {
        self.labels[self.labels.partition_point(|&label| label <= address) - 1]
    }

    /// Links `folder/program`. The JIT must keep checking code that is `writable`.
    pub fn build(&mut self, folder: &Path, writable: bool) {
        self.labels.dedup();
        let mut source =
            format!(".section .generated, \"ax{}\"\ncode: .incbin \"code\"\n", if writable { "w" } else { "" });
        source += ".globl code_end, lengths, random_words, first_extended, case_count, cases\n";
        for label in &self.labels {
            writeln!(source, ".set at_{label:x}, code + {}\n.type at_{label:x}, @function", label - CODE).unwrap();
        }
        let indices: Vec<_> = (0..24).map(|_| self.rng.i32(-99..99).to_string()).collect();
        let (narrow, wide) = (indices[..16].join(", "), indices[16..].join(", "));
        writeln!(source, ".section .indices, \"a\"\n.long {narrow}\n.quad {wide}\n.balign 4096").unwrap();
        writeln!(source, ".section .operands, \"aw\", @nobits\n.zero {}", DATA_BYTES + 0x2000).unwrap();
        source += ".section .note.GNU-stack\n.section .rodata\n";
        let random = self.random_bytes(8 * 2100);
        let extended = self.first_extended();
        for (name, bytes) in [("random_words", &random), ("first_extended", &extended), ("lengths", &self.code.lengths)]
        {
            fs::write(folder.join(name), bytes).unwrap();
            writeln!(source, "{name}: .incbin \"{name}\"").unwrap();
        }
        writeln!(
            source,
            ".balign 8\ncode_end: .quad {}\ncase_count: .quad {}\ncases:",
            self.code.here(),
            self.cases.len()
        )
        .unwrap();
        self.cases.iter().for_each(|(entry, flags)| writeln!(source, ".quad {entry}, {flags}").unwrap());
        fs::write(folder.join("code"), &self.code.bytes).unwrap();
        fs::write(folder.join("cases.s"), source).unwrap();
        fs::write(folder.join("runner.c"), include_str!("runner.c")).unwrap();
        let sections = [("generated", CODE), ("operands", DATA), ("indices", INDICES)];
        let places: String = sections.map(|(name, at)| format!(" -Wl,--section-start=.{name}={at:#x}")).concat();
        let flags = "-O2 -static -nostdlib -ffreestanding -fno-pie -fno-stack-protector -mgeneral-regs-only";
        let arguments = format!("{flags} {} {places} runner.c cases.s -o program", layout::macros());
        succeed(&mut command_in(folder, "gcc", arguments.split_whitespace()));
    }

    /// Says where the outputs first differ, and lists that case.
    pub fn compare(&self, actual: &[u8], expected: &[u8]) -> Result<(), String> {
        assert_eq!(expected.len(), self.cases.len() * ROUNDS * ROUND_BYTES);
        let words = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect::<Vec<_>>();
        let mut actual = actual.chunks(ROUND_BYTES);
        for (run, expected) in expected.chunks(ROUND_BYTES).enumerate() {
            let differences = match actual.next() {
                Some(actual) if actual == expected => continue,
                Some(actual) => (words(actual).into_iter().zip(words(expected)).enumerate())
                    .filter(|(_, (actual, expected))| actual != expected)
                    .map(|(word, (actual, expected))| format!("{} is {actual:#x}, not {expected:#x}\n", field(word)))
                    .take(12)
                    .collect(),
                None => "the program ended\n".to_owned(),
            };
            let case = run / ROUNDS;
            let end = self.cases.get(case + 1).map_or(self.code.here(), |next| next.0);
            return Err(format!(
                "round {} of case {case}:\n{differences}{}",
                run % ROUNDS,
                self.list(self.cases[case].0..end)
            ));
        }
        Ok(())
    }

    pub fn list(&self, range: std::ops::Range<u64>) -> String {
        let starts = range.filter(|address| self.code.lengths.get((address - CODE) as usize).is_some_and(|&it| it > 0));
        starts.map(|address| format!("{address:x}  {}\n", self.instruction_at(address))).collect()
    }

    fn random_bytes(&mut self, count: usize) -> Vec<u8> {
        let rng = &mut self.rng;
        let mut word = || match rng.u8(..5) {
            0 => values::float(rng, Precision::Double),
            1 => values::float(rng, Precision::Single) << 32 | values::float(rng, Precision::Single) & 0xffff_ffff,
            2 => rng.u64(..),
            _ => values::integer(rng),
        };
        (0..count / 8).flat_map(|_| word().to_le_bytes()).collect()
    }

    /// An image for `xrstor`, with half of the x87 stack in use.
    fn first_extended(&mut self) -> Vec<u8> {
        let mut image = self.random_bytes(XSAVE_BYTES);
        image[..32].fill(0);
        // The control word, the top of the stack, the tags and MXCSR.
        image[..5].copy_from_slice(&[0x7f, 0x03, 0, 4 << 3, 0xf0]);
        image[24..26].copy_from_slice(&[0x80, 0x1f]);
        for register in image[32..160].as_chunks_mut::<16>().0 {
            register[7] |= 0x80;
            register[8..10].copy_from_slice(&self.rng.u16(0x3ff0..0x4010).to_le_bytes());
        }
        image[512..576].fill(0);
        image[512] = if std::arch::is_x86_feature_detected!("avx512f") { 0xe7 } else { 7 };
        image
    }
}

fn field(word: usize) -> String {
    match 8 * word {
        ..EXTENDED => FIELDS.split(' ').nth(word).unwrap().to_owned(),
        offset if offset < EXTENDED + XSAVE_BYTES => format!("the xsave image at {}", offset - EXTENDED),
        offset => format!("memory at {:#x}", DATA as usize + offset - EXTENDED - XSAVE_BYTES),
    }
}
