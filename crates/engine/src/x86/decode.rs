//! Cuts guest code into blocks, and says how each ends.

use iced_x86::{Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use whyslow_guest::{Exception, Memory};

pub const MAX_INSTRUCTIONS: usize = 64;
pub const MAX_LENGTH: usize = 15;

/// What the last instruction of a block does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Fall,
    Branch,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// Rust runs it, because the host's answer would not be the guest's.
    Emulated,
}

impl Ending {
    pub fn of(insn: &Instruction) -> Self {
        match insn.flow_control() {
            _ if is_emulated(insn) || is_refused(insn) => Self::Emulated,
            FlowControl::ConditionalBranch => Self::Branch,
            FlowControl::UnconditionalBranch if insn.is_jmp_short_or_near() => Self::Jump,
            FlowControl::Call if insn.is_call_near() => Self::Call,
            FlowControl::IndirectBranch => Self::IndirectJump,
            FlowControl::IndirectCall => Self::IndirectCall,
            FlowControl::Return if insn.mnemonic() == Mnemonic::Ret => Self::Return,
            // The rest of what changes the flow is privileged or undefined, so the host raises the right fault.
            _ => Self::Fall,
        }
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    pub fn is_indirect(self) -> bool {
        matches!(self, Self::IndirectJump | Self::IndirectCall)
    }
}

fn is_emulated(insn: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        insn.mnemonic(),
        Syscall | Cpuid | Xgetbv | Rdtsc | Rdtscp | Rdpid | Rdrand | Rdseed | Xbegin | Int1 | Int3 | Int
    ) || matches!(insn.mnemonic(), Rdfsbase | Rdgsbase | Wrfsbase | Wrgsbase | Pushf | Pushfq | Popf | Popfq)
}

/// Whether running it would wreck the host's own segments or protection keys, or leave 64-bit code.
pub fn is_refused(insn: &Instruction) -> bool {
    use Mnemonic::*;
    let is_thread_segment = |register| matches!(register, Register::FS | Register::GS);
    match insn.mnemonic() {
        Retf | Iret | Iretd | Iretq | Sysenter | Lfs | Lgs | Wrpkru => true,
        Int => insn.immediate8() == 0x80,
        Jmp | Call => insn.is_jmp_far_indirect() || insn.is_call_far_indirect(),
        Mov | Pop => insn.op0_kind() == OpKind::Register && is_thread_segment(insn.op0_register()),
        // These name their address implicitly, so a segment's base cannot be added to it.
        Xlatb | Maskmovq | Maskmovdqu | Vmaskmovdqu => is_thread_segment(insn.segment_prefix()),
        _ => insn.is_string_instruction() && is_thread_segment(insn.segment_prefix()),
    }
}

/// The instruction at the start of `bytes`, which lie at `pc`.
pub fn decode(bytes: &[u8], pc: u64) -> Instruction {
    Decoder::with_ip(64, bytes, pc, DecoderOptions::NONE).decode()
}

/// An instruction from guest memory, and its bytes.
pub fn fetch(pc: u64, memory: &Memory) -> Result<(Instruction, Vec<u8>), Exception> {
    // It may lie across two mappings.
    let byte = |address| memory.code(address).and_then(|(code, _)| code.first().copied());
    let mut bytes: Vec<u8> = (0..MAX_LENGTH as u64).map_while(|offset| byte(pc.wrapping_add(offset))).collect();
    let mut decoder = Decoder::with_ip(64, &bytes, pc, DecoderOptions::NONE);
    let insn = decoder.decode();
    match decoder.last_error() {
        DecoderError::None => {}
        DecoderError::NoMoreBytes => return Err(Exception::FetchFault { address: pc + bytes.len() as u64 }),
        _ => return Err(Exception::IllegalInstruction { bits: first_bits(&bytes) }),
    }
    bytes.truncate(insn.len());
    Ok((insn, bytes))
}

/// Up to four bytes, as a little-endian number.
pub fn first_bits(bytes: &[u8]) -> u32 {
    bytes.iter().take(4).rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte))
}

/// Straight-line code, as it is in memory now.
pub struct Decoded {
    pub insns: Vec<Instruction>,
    pub bytes: Vec<u8>,
    /// The guest can change it without a system call.
    pub is_writable: bool,
}

impl Decoded {
    /// Stops at `limit`, and before an instruction that `starts_block`, given its address and [`first_bits`].
    pub fn at(
        pc: u64,
        limit: u64,
        memory: &Memory,
        starts_block: impl Fn(u64, u32) -> bool,
    ) -> Result<Self, Exception> {
        let (code, is_writable) = memory.code(pc).ok_or(Exception::FetchFault { address: pc })?;
        let mut decoder = Decoder::with_ip(64, code, pc, DecoderOptions::NONE);
        let (mut insns, mut length) = (Vec::with_capacity(16), 0);
        while insns.len() < MAX_INSTRUCTIONS {
            // What cannot be decoded faults only if it is reached, as the start of the next block.
            let insn = decoder.decode();
            let own = &code[length..length + insn.len()];
            if insn.code() == Code::INVALID || length > 0 && starts_block(insn.ip(), first_bits(own)) {
                break;
            }
            insns.push(insn);
            length += insn.len();
            // A gather's translation is long, and writable code may patch the very next instruction.
            let may_patch = is_writable && insn.op0_kind() == OpKind::Memory && insn.memory_base() != Register::RSP;
            if Ending::of(&insn) != Ending::Fall || insn.is_vsib() || may_patch || insn.next_ip() >= limit {
                break;
            }
        }
        if insns.is_empty() {
            let (insn, bytes) = fetch(pc, memory)?;
            return Ok(Self { insns: vec![insn], bytes, is_writable: true });
        }
        Ok(Self { insns, bytes: code[..length].to_vec(), is_writable })
    }

    pub fn pc(&self) -> u64 {
        self.insns[0].ip()
    }

    pub fn last(&self) -> &Instruction {
        &self.insns[self.insns.len() - 1]
    }

    pub fn bytes_of(&self, insn: &Instruction) -> &[u8] {
        &self.bytes[(insn.ip() - self.pc()) as usize..][..insn.len()]
    }
}
