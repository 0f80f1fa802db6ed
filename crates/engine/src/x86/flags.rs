//! Finds out where the guest needs its arithmetic flags. Elsewhere probes may clobber them.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, RflagsBits};
use whyslow_guest::Memory;
use whyslow_isa::x86::is_repeated;

use super::decode::{Decoded, Ending};

const ALL: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
/// Instructions past the block that are searched for a write of the flags.
const LOOK_AHEAD: u32 = 40;

pub fn touches(insn: &Instruction) -> bool {
    (insn.rflags_read() | insn.rflags_modified()) & ALL != 0
}

/// The flags that `insn` surely overwrites.
fn written(insn: &Instruction) -> u32 {
    use Mnemonic::*;
    let is_shift = matches!(insn.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    let count_may_be_zero = is_repeated(insn) || is_shift && insn.op_kind(insn.op_count() - 1) == OpKind::Register;
    // Processors may keep the flags that they leave undefined, and a copy should behave as the original does.
    let kept = insn.rflags_undefined() & !RflagsBits::AF;
    if count_may_be_zero { 0 } else { insn.rflags_modified() & !kept }
}

/// A bit for each instruction of a block.
#[derive(Clone, Copy)]
pub struct NeededFlags(u64);

impl NeededFlags {
    pub fn of(block: &Decoded, memory: &Memory) -> Self {
        let backwards = |mut needed: u32| {
            block.insns.iter().rev().fold(0, |bits, insn| {
                needed = needed & !written(insn) | insn.rflags_read() & ALL;
                bits << 1 | u64::from(needed != 0)
            })
        };
        let cautious = backwards(ALL);
        // A branch needs the flags anyway, so what follows it matters only if the block does not overwrite them all.
        let is_settled = Ending::of(block.last()) == Ending::Branch && cautious.count_ones() < block.insns.len() as u32;
        let is_cautious = is_settled || needed_after(block.last(), ALL, memory, &mut LOOK_AHEAD.clone());
        let bits = if is_cautious { cautious } else { backwards(0) };
        // What replaces writable code may need them.
        Self(bits | u64::from(block.is_writable))
    }

    pub fn before(self, insn: usize) -> bool {
        self.0 >> insn & 1 != 0
    }
}

fn needed_after(insn: &Instruction, open: u32, memory: &Memory, fuel: &mut u32) -> bool {
    let mut needed_at = |pc| needed_at(pc, open, memory, fuel);
    match Ending::of(insn) {
        Ending::Fall => needed_at(insn.next_ip()),
        Ending::Jump | Ending::Call => needed_at(insn.near_branch_target()),
        Ending::Branch => needed_at(insn.next_ip()) || needed_at(insn.near_branch_target()),
        Ending::IndirectJump | Ending::IndirectCall | Ending::Return | Ending::Emulated => true,
    }
}

fn needed_at(pc: u64, mut open: u32, memory: &Memory, fuel: &mut u32) -> bool {
    let Some((code, false)) = memory.code(pc) else { return true };
    for insn in Decoder::with_ip(64, code, pc, DecoderOptions::NONE) {
        if insn.rflags_read() & open != 0 || insn.code() == Code::INVALID || *fuel == 0 {
            return true;
        }
        (open, *fuel) = (open & !written(&insn), *fuel - 1);
        if open == 0 {
            return false;
        }
        if Ending::of(&insn) != Ending::Fall {
            return needed_after(&insn, open, memory, fuel);
        }
    }
    true
}
