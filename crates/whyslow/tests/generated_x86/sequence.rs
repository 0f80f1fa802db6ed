//! Random code that always ends: single instructions inside branches, loops, calls and jump tables.
//!
//! A flag that the manuals leave undefined is never read, since the JIT may rightly change it.

use fastrand::Rng;
use iced_x86::Code::{self, *};
use iced_x86::Register::{self, *};
use iced_x86::{Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpAccess, RflagsBits};

use crate::assembler::{Assembler, at};
use crate::catalogue::CATALOGUE;
use crate::layout::{OPERANDS, SAVE_AREA, SCRATCH};
use crate::operands::{self, general};

/// Each flag as iced names it, and its bit in the register.
const FLAGS: [(u32, u32); 7] = [
    (RflagsBits::CF, 1),
    (RflagsBits::PF, 1 << 2),
    (RflagsBits::AF, 1 << 4),
    (RflagsBits::ZF, 1 << 6),
    (RflagsBits::SF, 1 << 7),
    (RflagsBits::DF, 1 << 10),
    (RflagsBits::OF, 1 << 11),
];
const TRAP_FLAG: i32 = 1 << 8;
/// Holds the address where a case goes when it has ended.
const EXIT: u64 = SCRATCH;
const SAVED_RSP: u64 = SCRATCH + 8;
const TEMPORARY: u64 = SCRATCH + 16;

pub struct Sequence<'a> {
    rng: &'a mut Rng,
    code: &'a mut Assembler,
    /// Places that get a symbol, and so start a function.
    labels: &'a mut Vec<u64>,
    undefined: u32,
    /// The flags that may be undefined where paths meet.
    tolerated: u32,
    next_slot: u64,
    /// Each finished subroutine, and how many bytes of arguments it pops.
    subroutines: Vec<(u64, i64)>,
}

impl<'a> Sequence<'a> {
    pub fn new(rng: &'a mut Rng, code: &'a mut Assembler, labels: &'a mut Vec<u64>) -> Self {
        let tolerated = if rng.bool() { RflagsBits::AF } else { 0 };
        labels.push(code.here());
        Self { rng, code, labels, undefined: 0, tolerated, next_slot: TEMPORARY + 8, subroutines: Vec::new() }
    }

    /// Ends the case, and returns the bits of the flags register that are defined.
    pub fn finish(self) -> u64 {
        self.code.emit(Instruction::with1(Jmp_rm64, at(EXIT)));
        self.defined_bits().into()
    }

    pub fn body(&mut self, depth: u32) {
        for _ in 0..self.rng.u32(depth..=2 + depth) {
            match self.rng.u8(..if depth == 0 { 14 } else { 24 }) {
                0..12 => self.any_instruction(),
                12 => self.reload(),
                13 => self.rarity(),
                14..17 => self.choice(depth - 1),
                17..19 => self.repetition(depth - 1),
                19..22 => self.call(depth - 1),
                22 => self.table(),
                _ => self.indirect_jump(),
            }
        }
    }

    pub fn instruction(&mut self, form: Instruction) {
        let mut instruction = operands::vary(form, self.rng);
        if instruction.rflags_read() & self.undefined != 0 {
            self.define_flags();
        }
        let moves_stack = InstructionInfoFactory::new()
            .info(&instruction)
            .used_registers()
            .iter()
            .any(|used| used.register().full_register() == RSP && used.access() != OpAccess::Read)
            || (0..instruction.op_count()).any(|operand| instruction.op_register(operand).full_register() == RSP);
        if moves_stack {
            self.code.emit(Instruction::with2(Mov_rm64_r64, at(SAVED_RSP), RSP));
        }
        operands::aim(&mut instruction, self.rng, self.code);
        self.code.emit(Ok(instruction));
        self.note_flags(&instruction);
        if moves_stack {
            self.code.emit(Instruction::with2(Mov_rm64_r64, at(self.rng.u64(OPERANDS)), RSP));
            self.code.emit(Instruction::with2(Mov_r64_rm64, RSP, at(SAVED_RSP)));
        }
    }

    fn any_instruction(&mut self) {
        let form = CATALOGUE.choose(self.rng);
        self.instruction(form);
    }

    fn note_flags(&mut self, instruction: &Instruction) {
        use Mnemonic::*;
        // With a count of zero these change no flag.
        let may_keep = instruction.is_string_instruction()
            || matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
        if !may_keep {
            self.undefined &= !instruction.rflags_modified();
        }
        // The manuals leave it undefined even after a rotation all the way round, which iced takes for no change.
        if matches!(instruction.mnemonic(), Rol | Ror | Rcl | Rcr) {
            self.undefined |= RflagsBits::OF;
        }
        self.undefined |= instruction.rflags_undefined() & FLAGS.iter().fold(0, |all, (flag, _)| all | flag);
    }

    fn defined_bits(&self) -> u32 {
        FLAGS.iter().filter(|(flag, _)| self.undefined & flag == 0).map(|(_, bit)| bit).sum()
    }

    fn define_flags(&mut self) {
        let code = [Cmp_r64_rm64, Add_r64_rm64, Sub_r64_rm64][self.rng.usize(..3)];
        self.code.emit(Instruction::with2(code, general(self.rng), general(self.rng)));
        self.undefined = 0;
    }

    /// Comes before every transfer and every target, so that all paths agree on what is defined.
    fn settle(&mut self) {
        if self.undefined & !self.tolerated != 0 {
            self.define_flags();
        }
        self.undefined = self.tolerated;
    }

    /// A place where paths meet, which is sometimes the start of a function.
    fn label(&mut self) -> u64 {
        self.settle();
        if self.rng.u8(..6) == 0 {
            self.labels.push(self.code.here());
        }
        self.code.here()
    }

    fn slot(&mut self) -> MemoryOperand {
        self.next_slot += 8;
        at(self.next_slot)
    }

    fn move_stack(&mut self, bytes: i64) {
        self.code.emit(Instruction::with2(Lea_r64_m, RSP, MemoryOperand::with_base_displ(RSP, bytes)));
    }

    /// Fresh bits, since results tend towards zeros and NaNs.
    fn reload(&mut self) {
        let source = at(self.rng.u64(OPERANDS));
        self.code.emit(Instruction::with2(Mov_r64_rm64, general(self.rng), source));
    }

    fn condition(&mut self) -> Code {
        let conditions: Vec<_> = Code::values().filter(|code| code.is_jcc_near()).collect();
        // They come in threes, for 16, 32 and 64 bits.
        conditions[3 * self.rng.usize(..16) + 2]
    }

    fn choice(&mut self, depth: u32) {
        self.settle();
        let skip = if self.rng.u8(..5) == 0 {
            let count = self.rng.u64(..3) | self.rng.u64(..2) << 32;
            self.code.set(RCX, count);
            let codes = [
                Jrcxz_rel8_64,
                Jecxz_rel8_64,
                Loop_rel8_64_RCX,
                Loop_rel8_64_ECX,
                Loope_rel8_64_RCX,
                Loopne_rel8_64_RCX,
            ];
            let hop = self.code.forward(codes[self.rng.usize(..codes.len())]);
            let skip = self.code.forward(Jmp_rel32_64);
            self.code.land(hop);
            skip
        } else {
            let condition = self.condition();
            self.code.forward(condition)
        };
        self.body(depth);
        self.label();
        if self.rng.bool() {
            return self.code.land(skip);
        }
        let end = self.code.forward(Jmp_rel32_64);
        self.code.land(skip);
        self.body(depth);
        self.label();
        self.code.land(end);
    }

    /// Some loops are long enough to fill the JIT's buffers and to outlast a time slice.
    fn repetition(&mut self, depth: u32) {
        let is_long = depth == 0 && self.subroutines.is_empty() && self.rng.u8(..8) == 0;
        let (counter, count) = (self.slot(), self.rng.i32(1..if is_long { 150 } else { 5 }));
        self.code.emit(Instruction::with2(Mov_rm64_imm32, counter, count));
        if self.rng.bool() {
            let top = self.label();
            self.body(depth);
            // The carry stays live around the loop.
            let decrement = Instruction::with1(Dec_rm64, counter).unwrap();
            self.code.emit(Ok(decrement));
            self.note_flags(&decrement);
            if self.undefined & !self.tolerated != 0 {
                self.code.plain(Stc);
            }
            self.undefined = self.tolerated;
            return self.code.branch(Jne_rel32_64, top);
        }
        // All flags stay live around this one.
        let exchange = || Instruction::with2(Xchg_rm64_r64, counter, RCX);
        self.settle();
        self.code.emit(exchange());
        let top = self.label();
        self.code.emit(exchange());
        self.body(depth);
        self.settle();
        self.code.emit(exchange());
        if self.code.here() - top < 120 {
            self.code.branch(Loop_rel8_64_RCX, top);
        } else {
            self.code.emit(Instruction::with2(Lea_r64_m, RCX, MemoryOperand::with_base_displ(RCX, -1)));
            let done = self.code.forward(Jrcxz_rel8_64);
            self.code.branch(Jmp_rel32_64, top);
            self.code.land(done);
        }
        self.code.emit(exchange());
    }

    fn subroutine(&mut self, depth: u32) -> (u64, i64) {
        self.settle();
        let over = self.code.forward(Jmp_rel32_64);
        let (entry, popped) = (self.code.here(), if self.rng.u8(..4) == 0 { 8 * self.rng.i64(1..4) } else { 0 });
        if self.rng.u8(..4) > 0 {
            self.labels.push(entry);
        }
        self.body(depth);
        self.settle();
        match self.rng.u8(..8) {
            _ if popped > 0 => self.code.emit(Instruction::with1(Retnq_imm16, popped as i32)),
            0 => self.code.raw(&[0xf3, 0xc3]),
            1 => {
                let register = general(self.rng);
                self.code.emit(Instruction::with1(Pop_r64, register));
                self.code.emit(Instruction::with1(Jmp_rm64, register));
            }
            _ => self.code.plain(Retnq),
        }
        self.code.land(over);
        self.subroutines.push((entry, popped));
        (entry, popped)
    }

    fn call(&mut self, depth: u32) {
        let known = self.rng.choice(&self.subroutines).copied().filter(|_| self.rng.bool());
        let (entry, popped) = known.unwrap_or_else(|| self.subroutine(depth));
        self.settle();
        if popped > 0 {
            self.move_stack(-popped);
        }
        if self.rng.bool() {
            return self.code.branch(Call_rel32_64, entry);
        }
        let register = general(self.rng);
        self.code.set(register, entry);
        self.transfer_through(Call_rm64, register);
    }

    /// Calls or jumps to the address in `register`, perhaps by way of memory.
    fn transfer_through(&mut self, code: Code, register: Register) {
        let base = general(self.rng);
        let place = match self.rng.u8(..5) {
            0 => at(TEMPORARY),
            // A call reads its target before it pushes over it.
            1 => MemoryOperand::with_base_displ(RSP, -8),
            2 if base != register => {
                self.code.set(base, TEMPORARY);
                MemoryOperand::with_base(base)
            }
            _ => return self.code.emit(Instruction::with1(code, register)),
        };
        self.code.emit(Instruction::with2(Mov_rm64_r64, place, register));
        self.code.emit(Instruction::with1(code, place));
    }

    fn indirect_jump(&mut self) {
        self.settle();
        let register = general(self.rng);
        if self.rng.u8(..4) == 0 {
            // A call that never returns.
            let next = self.code.forward(Call_rel32_64);
            self.code.land(next);
            return self.code.emit(Instruction::with1(Pop_r64, register));
        }
        let target = self.code.forward_address(register);
        if self.rng.bool() {
            self.transfer_through(Jmp_rm64, register);
        } else {
            // A return that no call matches.
            self.code.emit(Instruction::with1(Push_r64, register));
            self.code.plain(Retnq);
        }
        self.code.plain(Ud2);
        self.label();
        self.code.land(target);
    }

    /// A loop that jumps to each of many targets in turn.
    fn table(&mut self) {
        let (counter, count) = (self.slot(), self.rng.i32(2..24));
        self.settle();
        self.code.emit(Instruction::with2(Mov_rm64_imm32, counter, count));
        let start = self.code.forward(Jmp_rel32_64);
        let (mut targets, mut backs) = (Vec::new(), Vec::new());
        for _ in 1..count {
            targets.push(self.label());
            self.any_instruction();
            self.settle();
            backs.push(self.code.forward(Jmp_rel32_64));
        }
        self.rng.shuffle(&mut targets);
        let table = self.code.here();
        targets.iter().for_each(|target| self.code.raw(&target.to_le_bytes()));
        backs.into_iter().chain([start]).for_each(|jump| self.code.land(jump));
        let (base, index) = (R8 + self.rng.u32(..4), R12 + self.rng.u32(..4));
        self.code.emit(Instruction::with2(Mov_r64_rm64, RCX, counter));
        self.code.emit(Instruction::with2(Lea_r64_m, RCX, MemoryOperand::with_base_displ(RCX, -1)));
        self.code.emit(Instruction::with2(Mov_rm64_r64, counter, RCX));
        let done = self.code.forward(Jrcxz_rel8_64);
        self.code.emit(Instruction::with2(Mov_r64_rm64, index, RCX));
        self.code.set(base, table - 8);
        self.code.emit(Instruction::with1(Jmp_rm64, MemoryOperand::with_base_index_scale(base, index, 8)));
        self.code.land(done);
    }

    fn rarity(&mut self) {
        let top = MemoryOperand::with_base(RSP);
        match self.rng.u8(..7) {
            0 => {
                self.code.plain(Pushfq);
                self.code.emit(Instruction::with2(And_rm64_imm32, top, self.defined_bits() as i32));
                self.code.emit(Instruction::with1(Pop_r64, general(self.rng)));
                self.undefined = RflagsBits::AF;
            }
            1 => {
                // Single-stepping must go on, and leave no trace on the stack.
                self.undefined = 0;
                self.code.plain(Pushfq);
                self.code.emit(Instruction::with2(And_rm64_imm32, top, TRAP_FLAG));
                self.code.emit(Instruction::with2(Or_rm64_imm32, top, (self.rng.u32(..) & self.defined_bits()) as i32));
                self.code.plain(Popfq);
                self.code.emit(Instruction::with2(Mov_rm64_imm32, MemoryOperand::with_base_displ(RSP, -8), 0));
            }
            2 => {
                const NO_SUCH_CALL: u64 = 184;
                self.code.set(RAX, NO_SUCH_CALL);
                self.code.plain(Syscall);
                // It holds the flags, undefined ones too.
                self.code.set(R11, 0);
            }
            3 => {
                // The runner defines all flags when it resumes.
                self.code.plain([Ud2, Int3, Hlt][self.rng.usize(..3)]);
                self.undefined = 0;
            }
            4 => {
                // Any rounding and flushing, with every exception masked.
                let control = self.rng.i32(..) & 0xe040 | 0x1f80;
                self.code.emit(Instruction::with2(Mov_rm32_imm32, at(TEMPORARY), control));
                self.code.emit(Instruction::with1(Ldmxcsr_m32, at(TEMPORARY)));
            }
            _ => {
                let pairs = [(Xsave64_mem, Xrstor64_mem), (Fxsave64_m512byte, Fxrstor64_m512byte)];
                let ((save, restore), base) = (pairs[self.rng.usize(..2)], R10 + self.rng.u32(..6));
                for code in [save, restore] {
                    // x87, SSE and AVX, which every description has.
                    self.code.set(RAX, 7);
                    self.code.set(RDX, 0);
                    self.code.set(base, SAVE_AREA);
                    self.code.emit(Instruction::with1(code, MemoryOperand::with_base(base)));
                    self.any_instruction();
                }
            }
        }
    }
}
