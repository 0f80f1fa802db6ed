//! The registers and memory that an instruction truly depends on and changes.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use iced_x86::{Instruction, InstructionInfo, OpAccess, OpKind, Register, RflagsBits, UsedMemory};

use crate::Reg;

pub(super) const RCX: Reg = Reg(1);
pub(super) const RSP: Reg = Reg(4);
pub(super) const RBP: Reg = Reg(5);
pub(super) const RSI: Reg = Reg(6);
pub(super) const RDI: Reg = Reg(7);

/// A set of registers, which iterates in ascending order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Regs(u64);

impl Regs {
    pub const NONE: Self = Self(0);
    pub const GENERAL: Self = Self(0xffff);
    pub const MASKS: Self = Self(0xff << 16);
    pub const FLAGS: Self = Self(1 << Reg::CARRY.0 | 1 << Reg::FLAGS.0);
    /// With the x87 stack.
    pub const FLOATS: Self = Self(!0 << 32 | 1 << Reg::X87.0);

    pub fn of(reg: impl Into<Option<Reg>>) -> Self {
        Self(reg.into().map_or(0, |reg| 1 << reg.0))
    }

    pub fn size(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn meets(self, other: Self) -> bool {
        self & other != Self::NONE
    }
}

impl Iterator for Regs {
    type Item = Reg;

    fn next(&mut self) -> Option<Reg> {
        let lowest = (self.0 != 0).then(|| Reg(self.0.trailing_zeros() as u8))?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}

impl BitOr for Regs {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Regs {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Regs {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Regs {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// Where an access goes.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub offset: i32,
    pub bytes: u8,
}

impl Access {
    fn of(memory: &UsedMemory, instruction: &Instruction) -> Self {
        // A repeated string instruction's access has no size of its own.
        let size = Some(memory.memory_size().size()).filter(|&size| size > 0);
        Self {
            base: reg(memory.base()),
            index: reg(memory.index()),
            offset: memory.displacement() as i32,
            bytes: size.unwrap_or(instruction.memory_size().size()).clamp(1, 64) as u8,
        }
    }

    /// The operand of an instruction that names memory without using it.
    pub fn named_by(instruction: &Instruction) -> Self {
        let (base, index) = (reg(instruction.memory_base()), reg(instruction.memory_index()));
        Self { base, index, offset: instruction.memory_displacement32() as i32, bytes: 1 }
    }

    fn registers(self) -> Regs {
        Regs::of(self.base) | Regs::of(self.index)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// Without the registers that only make up an access's address.
    pub reads: Regs,
    pub writes: Regs,
    pub load: Option<Access>,
    pub store: Option<Access>,
    /// Its widest vector operand.
    pub vector_bytes: u8,
}

impl Usage {
    pub fn of(instruction: &Instruction, info: &InstructionInfo) -> Self {
        let mut usage = Self::default();
        for memory in info.used_memory() {
            let (reads, writes) = effects(memory.access());
            let access = Some(Access::of(memory, instruction));
            usage.load = usage.load.or(access.filter(|_| reads));
            usage.store = usage.store.or(access.filter(|_| writes));
        }
        let mut read_twice = Regs::NONE;
        for used in info.used_registers() {
            let (register, (reads, writes)) = (used.register(), effects(used.access()));
            let regs = Regs::of(reg(register));
            // What a write may leave in place is an input too.
            let merges = used.access() == OpAccess::CondWrite || register.is_gpr8() || register.is_gpr16();
            if reads || writes && merges {
                read_twice |= usage.reads & regs;
                usage.reads |= regs;
            }
            if writes {
                usage.writes |= regs;
            }
        }
        let addresses = [usage.load, usage.store].map(|access| access.map_or(Regs::NONE, Access::registers));
        usage.reads = (usage.reads - addresses[0] - addresses[1]) | read_twice;
        usage.reads |= flags(instruction.rflags_read());
        usage.writes |= flags(instruction.rflags_modified());
        usage.follow_stacks(instruction);
        usage.vector_bytes = vector_bytes(instruction);
        usage
    }

    fn follow_stacks(&mut self, instruction: &Instruction) {
        // The front end keeps the stack pointer's offset itself, so pushes and pops form no chain.
        let pops_stack_pointer = instruction.op0_register() == Register::RSP && self.load.is_some();
        if instruction.stack_pointer_increment() != 0 && !pops_stack_pointer {
            self.writes = self.writes - Regs::of(RSP);
        }
        let x87 = Regs::of(Reg::X87);
        if self.writes.meets(x87) || instruction.fpu_stack_increment_info().increment() < 0 {
            self.reads |= x87;
            self.writes |= x87;
        }
    }
}

/// Whether it may read, and whether it may write.
fn effects(access: OpAccess) -> (bool, bool) {
    match access {
        OpAccess::Read | OpAccess::CondRead => (true, false),
        OpAccess::Write | OpAccess::CondWrite => (false, true),
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
        OpAccess::None | OpAccess::NoMemAccess => (false, false),
    }
}

fn flags(bits: u32) -> Regs {
    const OTHERS: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::PF;
    let group = |members: u32, reg: Reg| Regs::of((bits & members != 0).then_some(reg));
    group(RflagsBits::CF, Reg::CARRY) | group(OTHERS, Reg::FLAGS)
}

fn vector_bytes(instruction: &Instruction) -> u8 {
    let memory = instruction.memory_size();
    if !memory.is_packed() && !memory.is_broadcast() && (1..16).contains(&memory.size()) && !instruction.is_vsib() {
        return 0;
    }
    let registers = (0..instruction.op_count()).filter(|&at| instruction.op_kind(at) == OpKind::Register);
    let vectors = registers.map(|at| instruction.op_register(at)).filter(|register| register.is_vector_register());
    vectors.map(|register| register.size() as u8).max().unwrap_or(0)
}

/// `None` for the segment, control and other registers that are not renamed.
pub(super) fn reg(register: Register) -> Option<Reg> {
    let number = || register.full_register().number() as u8;
    Some(match register {
        _ if register.is_gpr() => Reg(number()),
        _ if register.is_vector_register() => Reg(32 + number()),
        _ if register.is_k() => Reg(16 + number()),
        // MMX borrows the last vectors: no program uses both at once.
        _ if register.is_mm() => Reg(56 + number()),
        _ if register.is_st() => Reg::X87,
        _ => return None,
    })
}
