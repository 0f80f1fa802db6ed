//! Encodes instructions one after another, and lets jumps be aimed afterwards.

use iced_x86::{Code, Decoder, DecoderOptions, Encoder, IcedError, Instruction, MemoryOperand, Register};

use crate::layout::CODE;

#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
    /// For each byte, the length of the instruction that starts there. The runner skips one that faults.
    pub lengths: Vec<u8>,
}

/// A jump or call that has no target yet.
#[must_use]
pub struct Forward {
    end: usize,
    width: usize,
}

pub fn encode(instruction: &Instruction, address: u64) -> Option<Vec<u8>> {
    let mut encoder = Encoder::new(64);
    encoder.encode(instruction, address).ok()?;
    Some(encoder.take_buffer())
}

pub fn decode(bytes: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
}

pub fn at(address: u64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, address as i64)
}

impl Assembler {
    pub fn here(&self) -> u64 {
        CODE + self.bytes.len() as u64
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let instruction = instruction.unwrap();
        self.raw(&encode(&instruction, self.here()).unwrap_or_else(|| panic!("cannot encode {instruction}")));
    }

    pub fn plain(&mut self, code: Code) {
        self.emit(Ok(Instruction::with(code)));
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.lengths.push(bytes.len() as u8);
        self.bytes.extend(bytes);
        self.lengths.resize(self.bytes.len(), 0);
    }

    /// Leaves the flags alone.
    pub fn set(&mut self, register: Register, value: u64) {
        self.emit(match u32::try_from(value) {
            Ok(value) => Instruction::with2(Code::Mov_r32_imm32, register.full_register32(), value),
            Err(_) => Instruction::with2(Code::Mov_r64_imm64, register.full_register(), value),
        });
    }

    pub fn branch(&mut self, code: Code, target: u64) {
        self.emit(Instruction::with_branch(code, target));
    }

    pub fn forward(&mut self, code: Code) -> Forward {
        self.branch(code, self.here());
        let is_near = code.is_jcc_near() || code.is_jmp_near() || code.is_call_near();
        Forward { end: self.bytes.len(), width: if is_near { 4 } else { 1 } }
    }

    /// Puts the address of a later place in a register.
    pub fn forward_address(&mut self, register: Register) -> Forward {
        self.emit(Instruction::with2(Code::Lea_r64_m, register, at(self.here())));
        Forward { end: self.bytes.len(), width: 4 }
    }

    pub fn land(&mut self, Forward { end, width }: Forward) {
        let distance = self.bytes.len() - end;
        assert!(distance < 1 << (8 * width - 1));
        self.bytes[end - width..end].copy_from_slice(&distance.to_le_bytes()[..width]);
    }
}
