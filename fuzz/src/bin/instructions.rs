//! Machine code. The first byte chooses the instruction set.

#![no_main]

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory};
use whyslow_isa::{Op, Xlen, riscv, x86};

whyslow_fuzz::target!(check);

fn check(input: &[u8]) {
    let Some((choice, code)) = input.split_first() else { return };
    // Near either end, where targets wrap.
    let address = if choice & 4 == 0 { 0 } else { u64::MAX - 15 };
    match choice & 3 {
        0 => check_riscv(code, Xlen::Rv32, address),
        1 => check_riscv(code, Xlen::Rv64, address),
        _ => check_x86(code, address),
    }
}

fn check_riscv(code: &[u8], xlen: Xlen, address: u64) {
    for &word in code.as_chunks().0 {
        let bits = u32::from_le_bytes(word);
        let lacking = riscv::extension_of(bits, xlen);
        let Some(insn) = riscv::decode(bits, xlen) else { continue };
        assert_eq!(lacking, None);
        if insn.len == 2 {
            assert_eq!(riscv::decode(bits & 0xffff, xlen), Some(insn), "it depends on the next instruction");
        }
        assert!(!riscv::disassemble(&insn, address).is_empty());
        check_registers(&insn.op());
    }
}

fn check_x86(code: &[u8], address: u64) {
    let mut factory = InstructionInfoFactory::new();
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let mut ops = Vec::new();
        x86::lower(&instruction, &mut factory, &mut ops);
        assert!(!ops.is_empty() && !x86::disassemble(&instruction).is_empty());
        ops.iter().for_each(check_registers);
    }
}

/// The models index tables with them.
fn check_registers(op: &Op) {
    assert!(op.inputs().chain(op.outputs()).all(|register| usize::from(register.0) < whyslow_isa::Reg::COUNT));
}
