//! The bits of one instruction.

use crate::architecture::{Architecture, Field, Relative};
use crate::registers::{Condition, Register};

pub(crate) const BYTES: u32 = 16;
pub(crate) const SCOREBOARDS: usize = 6;
const NO_SCOREBOARD: u64 = 7;
const LONGEST_STALL: u32 = 15;
/// Behind a longer stall, the assembler lets the scheduler take another warp.
const LONGEST_STAY: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Word {
    pub bits: u128,
    pub architecture: &'static Architecture,
}

impl Word {
    /// One of the data file's `emitted`, with no scoreboard.
    pub fn new(architecture: &'static Architecture, name: &str, registers: &[Register]) -> Word {
        let (bits, places) = architecture.emitted(name);
        let mut word = Word { bits, architecture };
        places.zip(registers).for_each(|(lowest, it)| word.set([lowest, it.file.field_bits()], it.number.into()));
        word.set(architecture.fields.write_scoreboard, NO_SCOREBOARD);
        word.set(architecture.fields.read_scoreboard, NO_SCOREBOARD);
        word.stall_for(1);
        word
    }

    pub fn get(self, [lowest, width]: Field) -> u64 {
        (self.bits >> lowest & ((1 << width) - 1)) as u64
    }

    pub fn set(&mut self, [lowest, width]: Field, value: u64) {
        let mask = ((1u128 << width) - 1) << lowest;
        self.bits = self.bits & !mask | u128::from(value) << lowest & mask;
    }

    pub fn with(mut self, field: Field, value: u64) -> Word {
        self.set(field, value);
        self
    }

    pub fn with_immediate(self, value: u32) -> Word {
        self.with(self.architecture.fields.immediate, value.into())
    }

    pub fn with_condition(self, condition: Condition) -> Word {
        self.with(self.architecture.fields.condition, condition.encoding())
    }

    /// The cycles until the next instruction may issue. 0 waits until the pipelines are empty.
    pub fn stall(self) -> u32 {
        self.get(self.architecture.fields.stall) as u32
    }

    /// Never shortens the stall. Returns the cycles that did not fit.
    pub fn stall_for(&mut self, cycles: u32) -> u32 {
        let stall = cycles.min(LONGEST_STALL);
        if stall > self.stall() {
            self.set(self.architecture.fields.stall, stall.into());
            self.set(self.architecture.fields.stays, (stall <= LONGEST_STAY).into());
        }
        cycles - stall
    }

    pub fn has_room_for_stall(self, more: u32) -> bool {
        self.stall() > 0 && self.stall() + more <= LONGEST_STALL
    }

    /// A bit for each scoreboard that must be zero before it issues.
    pub fn waits(self) -> u8 {
        self.get(self.architecture.fields.waits) as u8
    }

    pub fn wait_for(&mut self, scoreboards: u8) {
        self.set(self.architecture.fields.waits, (self.waits() | scoreboards).into());
    }

    fn scoreboard(self, field: Field) -> Option<usize> {
        Some(self.get(field) as usize).filter(|&number| number < SCOREBOARDS)
    }

    /// It is above zero until the results are written.
    pub fn write_scoreboard(self) -> Option<usize> {
        self.scoreboard(self.architecture.fields.write_scoreboard)
    }

    /// It is above zero until the operands are read.
    pub fn read_scoreboard(self) -> Option<usize> {
        self.scoreboard(self.architecture.fields.read_scoreboard)
    }

    pub fn raise(&mut self, field: Field, scoreboard: usize) {
        self.set(field, scoreboard as u64);
        self.stall_for(self.architecture.cycles.scoreboard);
    }

    /// A bit for each scoreboard that it raises.
    pub fn raised(self) -> u8 {
        self.write_scoreboard().into_iter().chain(self.read_scoreboard()).fold(0, |all, number| all | 1 << number)
    }

    pub fn rename_scoreboards(&mut self, names: &[usize; SCOREBOARDS]) {
        let fields = &self.architecture.fields;
        for field in [fields.write_scoreboard, fields.read_scoreboard] {
            self.scoreboard(field).into_iter().for_each(|old| self.set(field, names[old] as u64));
        }
        let waited = (0..SCOREBOARDS).filter(|old| self.waits() >> old & 1 == 1);
        self.set(fields.waits, waited.fold(0, |all, old| all | 1 << names[old]));
    }

    /// The bytes from the next instruction to its target.
    pub fn distance(self, relative: &Relative) -> i64 {
        let add = |(value, bits), &field: &Field| (value | self.get(field) << bits, bits + field[1]);
        let (value, bits) = relative.fields.iter().fold((0, 0), add);
        (value as i64) << (64 - bits) >> (64 - bits) << relative.shift
    }

    pub fn set_distance(&mut self, relative: &Relative, bytes: i64) {
        let mut rest = bytes >> relative.shift;
        for &field in &relative.fields {
            self.set(field, rest as u64);
            rest >>= field[1];
        }
    }
}

impl Architecture {
    pub(crate) fn relative(&self, opcode: &str) -> Option<&Relative> {
        self.relative.iter().find(|each| each.opcodes.has(opcode))
    }
}
