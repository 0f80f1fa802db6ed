//! What x86-64 instructions reveal about functions when no symbol does.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashSet;

use crate::functions::Code;

/// The address of each PLT entry and of the slot that it jumps through.
///
/// Linkers differ in the size of an entry and in what leads up to its jump. What pushes before it jumps is the header
/// or the way to it, which lazy binding takes once.
pub(crate) fn plt_entries(plt: Code) -> Vec<(u64, u64)> {
    let mut entries = Vec::new();
    let (mut start, mut pushes) = (None, false);
    for instruction in instructions(plt).filter(|instruction| !is_padding(instruction)) {
        let entry = *start.get_or_insert(instruction.ip());
        pushes |= instruction.mnemonic() == Mnemonic::Push;
        if instruction.mnemonic() == Mnemonic::Jmp {
            if instruction.is_ip_rel_memory_operand() && !pushes {
                entries.push((entry, instruction.ip_rel_memory_address()));
            }
            (start, pushes) = (None, false);
        }
    }
    entries
}

/// Likely entry points in stretches of code that nothing describes: the first instruction of each, and what follows the
/// end of a path if it is called, has its address taken, opens a frame or `is_named`.
///
/// Names only choose among places that no instruction falls into, so they never change where a basic block ends.
pub(crate) fn function_starts(stretches: &[Code], is_named: impl Fn(u64) -> bool) -> Vec<u64> {
    const OPEN_FRAME: &[u8] = b"\x55\x48\x89\xe5";
    let (mut starts, mut after_exits, mut hinted) = (Vec::new(), Vec::new(), FxHashSet::default());
    for &code in stretches {
        let mut previous = None;
        for instruction in instructions(code).filter(|instruction| !is_padding(instruction)) {
            let address = instruction.ip();
            match previous.replace(instruction.flow_control()) {
                None => starts.push(address),
                Some(FlowControl::Next | FlowControl::ConditionalBranch) => {}
                // A call may never return.
                Some(_) => {
                    after_exits.push(address);
                    if code.bytes[address.wrapping_sub(code.address) as usize..].starts_with(OPEN_FRAME) {
                        hinted.insert(address);
                    }
                }
            }
            if instruction.is_call_near() {
                hinted.insert(instruction.near_branch_target());
            } else if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
                hinted.insert(instruction.ip_rel_memory_address());
            }
        }
    }
    starts.extend(after_exits.into_iter().filter(|&start| hinted.contains(&start) || is_named(start)));
    starts
}

fn instructions(code: Code<'_>) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter()
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}
