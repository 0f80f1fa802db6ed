//! An assembly program that fills a log and prints it, with a note on where each part of the log came from.

use std::collections::HashSet;
use std::fmt::Write;

use whyslow_isa::Xlen;
use whyslow_isa::riscv::{self, FloatOp, Insn, Kind, Precision};

/// Bytes that loads and stores may use: enough to overflow first-level caches and TLBs. Printed after the log.
pub const ARENA: usize = 256 << 10;

/// Where a program is meant to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Linux,
    BareMetal(Xlen),
}

impl Target {
    pub fn xlen(self) -> Xlen {
        match self {
            Self::Linux => Xlen::Rv64,
            Self::BareMetal(xlen) => xlen,
        }
    }

    pub fn load_address(self) -> u64 {
        if self == Self::Linux { 0x2_0000 } else { 0x8000_0000 }
    }
}

pub struct Program {
    pub target: Target,
    /// The main line of code, which falls off its end to finish.
    pub text: String,
    pub subroutines: String,
    pub data: String,
    /// How often `text` runs and the output is printed.
    rounds: usize,
    log_size: usize,
    notes: Vec<(usize, String)>,
}

impl Program {
    pub fn new(target: Target, rounds: usize) -> Self {
        let [text, subroutines, data] = Default::default();
        Self { target, text, subroutines, data, rounds, log_size: 0, notes: Vec::new() }
    }

    /// Sets aside `bytes` of the log and gives their address as an expression.
    pub fn record(&mut self, bytes: usize, note: String) -> String {
        self.notes.push((self.log_size, note));
        self.log_size += bytes;
        format!("log + {}", self.log_size - bytes)
    }

    pub fn output_size(&self) -> usize {
        self.rounds * (self.log_size + ARENA)
    }

    /// Says what wrote the output at `offset`.
    pub fn explain(&self, offset: usize) -> String {
        let (round, offset) = (offset / (self.log_size + ARENA), offset % (self.log_size + ARENA));
        let place = match self.notes.iter().rfind(|(start, _)| *start <= offset) {
            Some((start, note)) if offset < self.log_size => format!("doubleword {} of {note}", (offset - start) / 8),
            _ => format!("arena + {}", offset - self.log_size),
        };
        format!("round {round}, {place}")
    }

    pub fn source(&self) -> String {
        let (load, store) = if self.target.xlen() == Xlen::Rv32 { ("lw", "sw") } else { ("ld", "sd") };
        let mut source = format!(
            ".set ROUNDS, {}\n.set BARE_METAL, {}\n.set LOG_SIZE, {}\n.set ARENA_SIZE, {ARENA}\n.set WORD, {}\n",
            self.rounds,
            u8::from(self.target != Target::Linux),
            self.log_size,
            self.target.xlen().bits() / 8
        );
        for (name, instruction) in [("load", load), ("store", store)] {
            writeln!(source, ".macro {name} operands:vararg\n{instruction} \\operands\n.endm").unwrap();
        }
        let frame = include_str!("frame.s").replace("@text", &self.text).replace("@subroutines", &self.subroutines);
        source + &frame.replace("@data", &self.data)
    }
}

/// One instruction of every kind, found by sweeping the fields that select an operation.
pub fn every_kind(xlen: Xlen) -> Vec<Insn> {
    let mut seen = HashSet::new();
    (0..1 << 20)
        .map(|index: u32| (index >> 8) << 20 | (index >> 5 & 7) << 12 | (index & 31) << 2 | 3)
        .filter_map(|bits| riscv::decode(bits, xlen))
        .filter(|insn| seen.insert(insn.kind))
        .collect()
}

/// The rounding modes that the assembler takes for an instruction: none but the first where it is always exact.
pub fn rounding_modes(kind: Kind) -> &'static [u8] {
    match kind {
        Kind::Float(FloatOp::Convert | FloatOp::FromInt { bytes: 4, .. }, Precision::Double) => &[0],
        Kind::Float(op, _) if op.rounds() => &[0, 1, 2, 3, 4, riscv::DYNAMIC_ROUNDING],
        _ => &[0],
    }
}
