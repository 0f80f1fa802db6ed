//! The state of one RISC-V hardware thread, and the ways an instruction can fail.

use std::fmt;

/// The registers that user code sees. Translated code addresses the fields by offset.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hart {
    /// Integer registers. RV32 values are held sign-extended.
    pub x: [u64; 32],
    /// Floating-point registers. Single-precision values are NaN-boxed.
    pub f: [u64; 32],
    pub pc: u64,
    pub fflags: u32,
    pub frm: u32,
    /// The address of the last load-reserved, or [`Hart::NO_RESERVATION`].
    pub reservation: u64,
}

impl Hart {
    pub const NO_RESERVATION: u64 = u64::MAX;

    /// The program counter and the stack pointer.
    pub(crate) fn position(&self) -> (u64, u64) {
        (self.pc, self.x[2])
    }
}

impl Default for Hart {
    fn default() -> Self {
        Self { x: [0; 32], f: [0; 32], pc: 0, fflags: 0, frm: 0, reservation: Self::NO_RESERVATION }
    }
}

/// Why the instruction at the program counter did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    IllegalInstruction {
        bits: u32,
    },
    Breakpoint,
    EnvironmentCall,
    FetchFault {
        address: u64,
    },
    LoadFault {
        address: u64,
    },
    StoreFault {
        address: u64,
    },
    MisalignedAtomic {
        address: u64,
    },
    /// What the host's kernel reported for an x86-64 instruction, with the processor's exception number and error code.
    Signal {
        signal: i32,
        code: i32,
        address: u64,
        trap: u8,
        error: u32,
    },
    /// The engine cannot run this instruction, so the process ends whatever its handlers.
    Unsupported,
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IllegalInstruction { bits } => write!(f, "illegal instruction {bits:#010x}"),
            Self::Breakpoint => write!(f, "breakpoint (ebreak)"),
            Self::EnvironmentCall => write!(f, "environment call (ecall)"),
            Self::FetchFault { address } => write!(f, "jump to invalid address {address:#x}"),
            Self::LoadFault { address } => write!(f, "load from invalid address {address:#x}"),
            Self::StoreFault { address } => write!(f, "store to invalid address {address:#x}"),
            Self::MisalignedAtomic { address } => write!(f, "atomic access to misaligned address {address:#x}"),
            Self::Signal { signal, code, address, error, .. } => match *signal {
                libc::SIGSEGV if *code == libc::SI_KERNEL => {
                    write!(f, "general protection fault (a wild or misaligned address, or a privileged instruction)")
                }
                libc::SIGSEGV | libc::SIGBUS if error & 2 != 0 => Self::StoreFault { address: *address }.fmt(f),
                libc::SIGSEGV | libc::SIGBUS => Self::LoadFault { address: *address }.fmt(f),
                libc::SIGFPE => write!(f, "arithmetic exception, such as a division by zero"),
                libc::SIGTRAP => write!(f, "breakpoint (int3)"),
                _ => write!(f, "illegal instruction"),
            },
            Self::Unsupported => write!(f, "unsupported instruction"),
        }
    }
}
