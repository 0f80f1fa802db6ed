//! Where translated code keeps its state. `rax`, `rcx`, `xmm0` and `xmm1` are scratch, `rsp` is the top of the
//! shadow stack, and `gs` points at the memory model's data map.

use std::mem::offset_of;

use iced_x86::{MemoryOperand, Register};
use whyslow_guest::Hart;
use whyslow_isa::riscv::Precision;

use crate::riscv::Core;
use crate::x64::{Operand, at, resized};

/// Points into the [`Core`], at the middle of the integer registers, so that each is a one-byte offset away.
pub const CORE: Register = Register::RBP;
pub const CORE_BIAS: i32 = (offset_of!(Core, hart) + offset_of!(Hart, x) + 128) as i32;
/// The start of guest memory plus the line shift, so that it also serves as that shift's count.
pub const GUEST_MEMORY: Register = Register::R15;
/// The counters of the current function in the current calling context.
pub const TALLY: Register = Register::R14;
/// `(budget - 1) << 8 | branch history`: negative once the budget is spent.
pub const BUDGET: Register = Register::RBX;
pub const HISTORY: Register = Register::BL;
pub const BUDGET_SHIFT: u32 = 8;

/// The guest registers that compilers use most (sp, s0, s1 and a0 to a5), and the host registers they live in.
pub const PINNED: [(u8, Register); 9] = [
    (2, Register::R12),
    (8, Register::R13),
    (9, Register::R11),
    (10, Register::R8),
    (11, Register::R9),
    (12, Register::R10),
    (13, Register::RDX),
    (14, Register::RSI),
    (15, Register::RDI),
];

/// The floating-point registers that have a copy in `xmm2` and up. Writes go to the hart as well, so the copies can
/// be dropped at any time; reading them spares the wait for a store to be forwarded.
pub const MIRRORED: [u8; 14] = [15, 14, 13, 12, 11, 10, 8, 9, 0, 1, 2, 3, 4, 18];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Word,
    Full,
}

impl From<Precision> for Width {
    fn from(precision: Precision) -> Self {
        if precision == Precision::Single { Self::Word } else { Self::Full }
    }
}

impl Width {
    pub fn pick<T>(self, word: T, full: T) -> T {
        if self == Width::Word { word } else { full }
    }

    pub fn of(self, register: Register) -> Register {
        self.pick(resized(register, 4), register)
    }
}

pub fn pinned(guest: u8) -> Option<Register> {
    PINNED.iter().find(|pair| pair.0 == guest).map(|pair| pair.1)
}

/// A field of the [`Core`], by its offset.
pub fn core_field(offset: usize) -> MemoryOperand {
    at(CORE, offset as i32 - CORE_BIAS)
}

pub fn hart_field(offset: usize) -> MemoryOperand {
    core_field(offset_of!(Core, hart) + offset)
}

/// Where the hart stores an integer register. That of `x0` always holds zero.
pub fn stored(guest: u8) -> MemoryOperand {
    hart_field(offset_of!(Hart, x) + 8 * usize::from(guest))
}

/// Where an integer register is while translated code runs.
pub fn home(guest: u8, width: Width) -> Operand {
    pinned(guest).map_or(stored(guest).into(), |register| width.of(register).into())
}

pub fn float(guest: u8) -> MemoryOperand {
    hart_field(offset_of!(Hart, f) + 8 * usize::from(guest))
}

pub fn mirror(guest: u8) -> Option<Register> {
    MIRRORED.iter().position(|&mirrored| mirrored == guest).map(|index| Register::XMM2 + index as u32)
}

/// The quickest place to read a floating-point register from.
pub fn float_source(guest: u8) -> Operand {
    mirror(guest).map_or(float(guest).into(), Operand::from)
}

/// The upper half of a floating-point register: all ones around a single.
pub fn float_box(guest: u8) -> MemoryOperand {
    hart_field(offset_of!(Hart, f) + 8 * usize::from(guest) + 4)
}

/// The data map's byte for the line in a register.
pub fn data_state(line: Register) -> MemoryOperand {
    MemoryOperand { segment_prefix: Register::GS, ..at(line, 0) }
}

pub fn slot(index: u32) -> MemoryOperand {
    at(TALLY, 8 * index as i32)
}
