//! Finds out whether a block needs the arithmetic flags that it is entered with. Probes may clobber those it does not.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, RflagsBits};
use whyslow_guest::Memory;

use super::decode::{Decoded, Ending, is_repeated};

const ALL: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
/// Instructions past the block that are searched for a write of the flags.
const LOOK_AHEAD: u32 = 40;

pub fn touches(insn: &Instruction) -> bool {
    (insn.rflags_read() | insn.rflags_modified()) & ALL != 0
}

/// Takes from `open` the flags that `insn` surely overwrites. `None` if it reads one of them.
fn step(insn: &Instruction, open: u32) -> Option<u32> {
    use Mnemonic::*;
    let is_shift = matches!(insn.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    let count_may_be_zero = is_repeated(insn) || is_shift && insn.op_kind(insn.op_count() - 1) == OpKind::Register;
    // Processors may keep the flags that they leave undefined, and a copy should behave as the original does.
    let written =
        if count_may_be_zero { 0 } else { insn.rflags_modified() & !(insn.rflags_undefined() & !RflagsBits::AF) };
    (insn.rflags_read() & open == 0).then_some(open & !written)
}

pub fn are_needed(block: &Decoded, memory: &Memory) -> bool {
    if block.is_writable {
        return true;
    }
    let mut open = ALL;
    for insn in &block.insns {
        match step(insn, open) {
            None => return true,
            Some(0) => return false,
            Some(rest) => open = rest,
        }
    }
    needed_after(block.last(), open, memory, &mut LOOK_AHEAD.clone())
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
        match step(&insn, open) {
            Some(0) => return false,
            Some(rest) if *fuel > 0 && insn.code() != Code::INVALID => (open, *fuel) = (rest, *fuel - 1),
            _ => return true,
        }
        if Ending::of(&insn) != Ending::Fall {
            return needed_after(&insn, open, memory, fuel);
        }
    }
    true
}
