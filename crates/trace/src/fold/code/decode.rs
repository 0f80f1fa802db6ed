//! What an instruction does to the flow of control, in terms that are the same for RISC-V and x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use whyslow_isa::riscv::{self, CsrOp, Insn, Kind};
use whyslow_isa::{Control, Isa, Xlen, x86};

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
    /// Raises an exception on purpose.
    Break,
    TrapReturn,
    /// Sleeps until an interrupt.
    Wait,
    /// Its length is known, but not its meaning.
    Unknown,
    /// Nothing is known.
    Opaque,
}

impl Flow {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    pub fn can_fall_through(self) -> bool {
        matches!(self, Self::Next | Self::Branch | Self::SystemCall | Self::Break | Self::Wait | Self::Unknown)
    }

    pub fn is_indirect(self) -> bool {
        matches!(self, Self::IndirectJump | Self::IndirectCall | Self::Return | Self::Opaque)
    }
}

/// What else an instruction tells about the code around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    None,
    Nop,
    Load,
    Store,
    /// Computes a register other than the stack pointer, which a handler would have to save first.
    Overwrites,
    /// Takes the stack pointer from a saved context, as a task switch or `longjmp` does.
    LoadsStack,
    /// Reads a register that describes a trap.
    ReadsTrap,
    /// Only the start of a trap handler, or its very end, does this.
    SwapsScratch,
}

#[derive(Clone, Copy, Debug)]
pub struct Decoded {
    pub length: u8,
    pub flow: Flow,
    /// Of a direct transfer, from the instruction's own address. `None` if a loader fills it in.
    pub offset: Option<i64>,
    pub hint: Hint,
}

impl Decoded {
    pub const OPAQUE: Self = Self { length: 0, flow: Flow::Opaque, offset: None, hint: Hint::None };
}

/// The instruction at the start of `bytes`, unless they end first.
pub fn decode(isa: Isa, bytes: &[u8]) -> Option<Decoded> {
    if isa == Isa::X86_64 {
        return decode_x86(bytes);
    }
    let length = riscv::length(u16::from_le_bytes(*bytes.first_chunk()?));
    let bits = word(bytes.get(..length.into())?);
    let Some(insn) = riscv::decode(bits, isa.xlen()) else {
        let flow = if privileged_return(bits).is_some() { Flow::TrapReturn } else { Flow::Unknown };
        return Some(Decoded { length, flow, ..Decoded::OPAQUE });
    };
    let flow = match (insn.kind, insn.op().control) {
        (Kind::Ecall, _) => Flow::SystemCall,
        (Kind::Ebreak, _) => Flow::Break,
        (Kind::Mret, _) => Flow::TrapReturn,
        (Kind::Wfi, _) => Flow::Wait,
        (_, Control::Branch) => Flow::Branch,
        (_, Control::Jump) => Flow::Jump,
        (_, Control::Call) => Flow::Call,
        (_, Control::IndirectJump) => Flow::IndirectJump,
        (_, Control::IndirectCall) => Flow::IndirectCall,
        (_, Control::Return) => Flow::Return,
        (_, Control::None | Control::Trap) => Flow::Next,
    };
    let offset = matches!(flow, Flow::Branch | Flow::Jump | Flow::Call).then_some(insn.imm.into());
    Some(Decoded { length, flow, offset, hint: riscv_hint(&insn) })
}

/// The transfer that the RISC-V pair `auipc` and `jalr` at the start of `bytes` makes, as that of the `jalr`.
pub fn far_transfer(isa: Isa, bytes: &[u8]) -> Option<(Flow, i64)> {
    let [first, second] = [bytes.get(..4)?, bytes.get(4..8)?].map(word);
    let register = first >> 7 & 31;
    let is_pair = first & 0x7f == 0x17 && second & 0x707f == 0x67 && register != 0 && second >> 15 & 31 == register;
    let offset = i64::from((first & !0xfff) as i32) + i64::from(second as i32 >> 20) - 4;
    let flow = || if decode(isa, &bytes[4..]).is_some_and(|it| it.flow.is_call()) { Flow::Call } else { Flow::Jump };
    (is_pair && isa != Isa::X86_64).then(|| (flow(), offset & !1))
}

/// A RISC-V instruction that reads or writes `mstatus`, what it does to it, and whether its operand is a constant.
pub fn status_access(xlen: Xlen, bits: u32) -> Option<(Insn, CsrOp, bool)> {
    const MSTATUS: u32 = 0x300;
    let insn = (bits >> 20 == MSTATUS).then(|| riscv::decode(bits, xlen))??;
    if let Kind::Csr { op, immediate } = insn.kind { Some((insn, op, immediate)) } else { None }
}

/// The first four bytes as a little-endian number, with zeros past the end.
pub fn word(bytes: &[u8]) -> u32 {
    bytes.iter().take(4).rev().fold(0, |word, &byte| word << 8 | u32::from(byte))
}

/// A RISC-V instruction without what follows it, if it is compressed.
#[inline]
pub fn trimmed(word: u32) -> u32 {
    std::hint::select_unpredictable(word & 3 == 3, word, word & 0xffff)
}

/// Whether `long` is what the compressed instruction `short` stands for. Some cores log that in its place.
pub fn is_expansion(isa: Isa, short: u32, long: u32) -> bool {
    let meaning = |bits| riscv::decode(bits, isa.xlen()).map(|insn| Insn { len: 0, bits: 0, ..insn });
    short & 3 != 3 && meaning(short).is_some_and(|short| Some(short) == meaning(long))
}

pub fn disassemble(isa: Isa, bytes: &[u8], address: u64) -> String {
    if isa == Isa::X86_64 {
        return x86::disassemble(&Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode());
    }
    let bits = trimmed(word(bytes));
    match (riscv::decode(bits, isa.xlen()), privileged_return(bits)) {
        (Some(insn), _) => riscv::disassemble(&insn, address),
        (None, Some(name)) => name.to_owned(),
        (None, None) => format!(".insn {bits:#x}"),
    }
}

fn privileged_return(bits: u32) -> Option<&'static str> {
    match bits {
        0x1020_0073 => Some("sret"),
        0x7020_0073 => Some("mnret"),
        0x7b20_0073 => Some("dret"),
        _ => None,
    }
}

fn riscv_hint(insn: &Insn) -> Hint {
    const SP: u8 = 2;
    const TP: u8 = 4;
    const FRAME_POINTER: u8 = 8;
    const ARGUMENTS: std::ops::RangeInclusive<u8> = 10..=17;
    // The scratch register, the trapped PC and the cause, of supervisor and then machine mode.
    let trap_register = matches!(insn.imm, 0x140..=0x142 | 0x340..=0x342);
    match insn.kind {
        Kind::Load { .. } if insn.rd == SP && ![SP, TP, FRAME_POINTER].contains(&insn.rs1) => Hint::LoadsStack,
        // FreeRTOS points it at the task, whose first word is its stack pointer.
        Kind::Load { .. } if (insn.rd, insn.rs1, insn.imm) == (SP, SP, 0) => Hint::LoadsStack,
        Kind::Load { .. } => Hint::Load,
        Kind::Store { .. } => Hint::Store,
        Kind::Imm(_) if insn.rd == 0 => Hint::Nop,
        Kind::Imm(_) if insn.rd == SP && insn.imm == 0 && ARGUMENTS.contains(&insn.rs1) => Hint::LoadsStack,
        Kind::Reg(_) if insn.rd == SP && insn.rs1 == 0 && ARGUMENTS.contains(&insn.rs2) => Hint::LoadsStack,
        Kind::Csr { .. } if trap_register && insn.imm & 0xff == 0x40 && insn.rs1 != 0 => {
            // Ordinary code sets it too.
            if insn.rd == 0 { Hint::Store } else { Hint::SwapsScratch }
        }
        Kind::Csr { .. } if trap_register && insn.rd != 0 => Hint::ReadsTrap,
        _ if ![0, SP].contains(&insn.rd) => Hint::Overwrites,
        _ => Hint::None,
    }
}

fn decode_x86(bytes: &[u8]) -> Option<Decoded> {
    let insn = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    if insn.is_invalid() {
        return None;
    }
    let is_direct = insn.op0_kind() == OpKind::NearBranch64;
    // Simulators show each round of a string instruction.
    let repeats = x86::is_repeated(&insn);
    let flow = match (insn.mnemonic(), insn.flow_control()) {
        (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, _) => Flow::SystemCall,
        (Mnemonic::Iret | Mnemonic::Iretd | Mnemonic::Iretq | Mnemonic::Sysret | Mnemonic::Sysretq, _)
        | (Mnemonic::Sysexit | Mnemonic::Sysexitq, _) => Flow::TrapReturn,
        (Mnemonic::Hlt | Mnemonic::Mwait, _) => Flow::Wait,
        (Mnemonic::Retf, _) | (_, FlowControl::IndirectBranch) => Flow::IndirectJump,
        (_, FlowControl::Interrupt | FlowControl::Exception) => Flow::Break,
        (_, FlowControl::Return) => Flow::Return,
        (_, FlowControl::IndirectCall) => Flow::IndirectCall,
        (_, FlowControl::Call) if is_direct => Flow::Call,
        (_, FlowControl::UnconditionalBranch) if is_direct => Flow::Jump,
        _ if is_direct || repeats => Flow::Branch,
        _ => Flow::Next,
    };
    let offset = if is_direct { Some(insn.near_branch64() as i64) } else { repeats.then_some(0) };
    Some(Decoded { length: insn.len() as u8, flow, offset, hint: x86_hint(&insn) })
}

fn x86_hint(insn: &iced_x86::Instruction) -> Hint {
    let loads = insn.op1_kind() == OpKind::Memory;
    let is_context = !matches!(insn.memory_base(), Register::RSP | Register::RBP) && !insn.has_segment_prefix();
    match insn.mnemonic() {
        Mnemonic::Mov if loads && is_context && insn.op0_register() == Register::RSP => Hint::LoadsStack,
        Mnemonic::Mov if loads => Hint::Load,
        Mnemonic::Pop => Hint::Load,
        Mnemonic::Push => Hint::Store,
        Mnemonic::Nop | Mnemonic::Endbr64 => Hint::Nop,
        Mnemonic::Swapgs => Hint::SwapsScratch,
        _ => Hint::None,
    }
}
