//! Encodes instructions straight into a code buffer with a hot and a cold section.

use std::io;
use std::ops::Range;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::{NearMemory, Placement};

pub(crate) const JUMP_BYTES: u32 = 5;
/// More than the longest block and its edge can take in either section.
const HEADROOM: u32 = 64 << 10;

/// Rare paths go to `Cold`, so that they do not dilute the host's instruction cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Hot,
    Cold,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Immediate(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<MemoryOperand> for Operand {
    fn from(memory: MemoryOperand) -> Self {
        Self::Memory(memory)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Immediate(value)
    }
}

/// `[base + offset]`
pub(crate) fn at(base: Register, offset: i32) -> MemoryOperand {
    indexed(base, Register::None, 1, offset)
}

/// `[base + index * scale + offset]`
pub(crate) fn indexed(base: Register, index: Register, scale: u32, offset: i32) -> MemoryOperand {
    let whole = if index.is_gpr32() { 4 } else { 8 };
    let size = if base == Register::None { whole } else { u32::from(offset != 0) };
    MemoryOperand::with_base_index_scale_displ_size(base, index, scale, offset.into(), size)
}

/// `[address]`, for an address below 2 GiB.
pub(crate) fn absolute(address: u32) -> MemoryOperand {
    at(Register::None, address as i32)
}

/// A jump or call with a 32-bit displacement, known by where it ends, that can be aimed later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Jump {
    end: u32,
    code: Code,
}

impl Jump {
    pub fn end(self) -> u32 {
        self.end
    }

    pub fn start(self) -> u32 {
        self.end - JUMP_BYTES - u32::from(!self.is_unconditional())
    }

    pub fn code(self) -> Code {
        self.code
    }

    pub fn is_unconditional(self) -> bool {
        self.code == Code::Jmp_rel32_64
    }
}

/// The code that a short jump passes over.
pub(crate) struct Skip {
    start: u32,
}

pub(crate) struct Assembler {
    memory: NearMemory,
    section_bytes: u32,
    encoder: Encoder,
    cursors: [u32; 2],
    section: Section,
}

impl Assembler {
    pub fn new(section_bytes: u32, placement: Placement) -> io::Result<Self> {
        let memory = NearMemory::code(2 * section_bytes, placement)?;
        let cursors = [memory.start(), memory.start() + section_bytes];
        Ok(Self { memory, section_bytes, encoder: Encoder::new(64), cursors, section: Section::Hot })
    }

    pub fn range(&self) -> Range<u32> {
        self.memory.start()..self.memory.end()
    }

    pub fn host_address(&self, address: u32) -> usize {
        self.memory.host_address(address)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.cursors[0] + HEADROOM > self.memory.start() + self.section_bytes
            || self.cursors[1] + HEADROOM > self.memory.end()
    }

    /// Returns the section that was current.
    pub fn switch_to(&mut self, section: Section) -> Section {
        std::mem::replace(&mut self.section, section)
    }

    pub fn here(&self) -> u32 {
        self.cursors[self.section as usize]
    }

    pub fn cursor(&self, section: Section) -> u32 {
        self.cursors[section as usize]
    }

    /// Zeroes all the code, and gives its memory back to the host.
    pub fn release(&mut self) {
        self.memory.release();
    }

    /// Discards what follows `address` in `section`.
    pub fn rewind(&mut self, section: Section, address: u32) {
        self.cursors[section as usize] = address;
    }

    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        let instruction = instruction.expect("the translator pairs each opcode with its operands");
        self.instruction(&instruction).expect("the translator emits only encodable instructions");
    }

    pub fn instruction(&mut self, instruction: &Instruction) -> Result<(), IcedError> {
        let encoded = self.encoder.encode(instruction, self.here().into());
        let mut bytes = self.encoder.take_buffer();
        if encoded.is_ok() {
            self.bytes(&bytes);
        }
        bytes.clear();
        self.encoder.set_buffer(bytes);
        encoded.map(drop)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.memory.write(self.here(), bytes);
        self.cursors[self.section as usize] += bytes.len() as u32;
    }

    pub fn op0(&mut self, code: Code) {
        self.put(Ok(Instruction::with(code)));
    }

    pub fn op1(&mut self, code: Code, a: impl Into<Operand>) {
        self.put(match a.into() {
            Operand::Register(a) => Instruction::with1(code, a),
            Operand::Memory(a) => Instruction::with1(code, a),
            Operand::Immediate(a) => Instruction::with1(code, a),
        });
    }

    pub fn op2(&mut self, code: Code, a: impl Into<Operand>, b: impl Into<Operand>) {
        self.two_operands(code, a.into(), b.into());
    }

    fn two_operands(&mut self, code: Code, a: Operand, b: Operand) {
        use Operand::{Immediate, Memory, Register};
        self.put(match (a, b) {
            (Register(a), Register(b)) => Instruction::with2(code, a, b),
            (Register(a), Memory(b)) => Instruction::with2(code, a, b),
            (Register(a), Immediate(b)) => Instruction::with2(code, a, b),
            (Memory(a), Register(b)) => Instruction::with2(code, a, b),
            (Memory(a), Immediate(b)) => Instruction::with2(code, a, b),
            operands => unreachable!("{code:?} cannot take {operands:?}"),
        });
    }

    pub fn op3(&mut self, code: Code, a: Register, b: impl Into<Operand>, c: impl Into<Operand>) {
        use Operand::{Immediate, Memory, Register};
        self.put(match (b.into(), c.into()) {
            (Register(b), Register(c)) => Instruction::with3(code, a, b, c),
            (Register(b), Memory(c)) => Instruction::with3(code, a, b, c),
            (Register(b), Immediate(c)) => Instruction::with3(code, a, b, c),
            (Memory(b), Register(c)) => Instruction::with3(code, a, b, c),
            (Memory(b), Immediate(c)) => Instruction::with3(code, a, b, c),
            operands => unreachable!("{code:?} cannot take {operands:?}"),
        });
    }

    /// A scalar comparison of `a` with `b` into a mask in `xmm0`.
    pub fn compare_floats(&mut self, code: Code, a: Register, b: Register, predicate: i32) {
        self.put(Instruction::with4(code, Register::XMM0, a, b, predicate));
    }

    /// Loads a constant in the fewest bytes, leaving the flags alone.
    pub fn constant(&mut self, register: Register, value: u64) {
        if let Ok(small) = u32::try_from(value) {
            self.put(Instruction::with2(Code::Mov_r32_imm32, resized(register, 4), small));
        } else if let Ok(negative) = i32::try_from(value as i64) {
            self.op2(Code::Mov_rm64_imm32, register, negative);
        } else {
            self.put(Instruction::with2(Code::Mov_r64_imm64, register, value));
        }
    }

    pub fn jump(&mut self, code: Code, target: u32) -> Jump {
        self.put(Instruction::with_branch(code, target.into()));
        Jump { end: self.here(), code }
    }

    /// A jump whose target `aim` or `land` supplies later.
    pub fn jump_ahead(&mut self, code: Code) -> Jump {
        self.jump(code, self.here())
    }

    /// A short jump over what is emitted until `end_skip`.
    pub fn skip_if(&mut self, condition: Code) -> Skip {
        self.put(Instruction::with_branch(condition.as_short_branch(), self.here().into()));
        Skip { start: self.here() }
    }

    pub fn end_skip(&mut self, Skip { start }: Skip) {
        let length = i8::try_from(self.here() - start).expect("the translator skips only short sequences");
        self.memory.write(start - 1, &length.to_le_bytes());
    }

    pub fn aim(&mut self, jump: Jump, target: u32) {
        self.memory.write(jump.end - 4, &target.wrapping_sub(jump.end).to_le_bytes());
    }

    /// Overwrites the code at `address` with a jump. Returns that jump, and the bytes that it replaced.
    pub fn divert(&mut self, address: u32, target: u32) -> (Jump, [u8; JUMP_BYTES as usize]) {
        let (jump, old) = (Jump { end: address + JUMP_BYTES, code: Code::Jmp_rel32_64 }, self.memory.read(address));
        self.patch(address, &[0xe9]);
        self.aim(jump, target);
        (jump, old)
    }

    pub fn patch(&mut self, address: u32, bytes: &[u8]) {
        self.memory.write(address, bytes);
    }

    pub fn land(&mut self, jump: Jump) {
        self.aim(jump, self.here());
    }
}

/// The low `bytes` of a 64-bit register.
pub(crate) fn resized(register: Register, bytes: usize) -> Register {
    let number = register.number() as u32;
    match bytes {
        1 if number < 4 => Register::AL + number,
        1 => Register::SPL + (number - 4),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => register,
    }
}
