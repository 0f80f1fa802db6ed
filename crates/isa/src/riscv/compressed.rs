//! The 16-bit encodings, each expanded to the 32-bit instruction it stands for. Hints expand like the rest.

use super::decode::Encoding;
use super::{Cond, Insn, IntOp, Kind, Precision};
use crate::Xlen;

const RA: u8 = 1;
const SP: u8 = 2;

pub(super) fn expand(e: Encoding, xlen: Xlen) -> Option<Insn> {
    let (full, short_high, short_low) = (full_high(e), short_high(e), short_low(e));
    let small = e.signed([(12, 12, 5), (6, 2, 0)]);
    let add = |rd, rs1, imm| e.insn(Kind::Imm(IntOp::Add), rd, rs1, 0, imm);
    let jump = |rd| {
        let pieces = [(12, 12, 11), (11, 11, 4), (10, 9, 8), (8, 8, 10), (7, 7, 6), (6, 6, 7), (5, 3, 1), (2, 2, 5)];
        e.insn(Kind::Jal, rd, 0, 0, e.signed(pieces))
    };
    let branch = |cond| {
        let offset = e.signed([(12, 12, 8), (11, 10, 3), (6, 5, 6), (4, 3, 1), (2, 2, 5)]);
        e.insn(Kind::Branch(cond), 0, short_high, 0, offset)
    };
    let nonzero = |insn: Insn| (insn.imm != 0).then_some(insn);
    match (e.field(1, 0), e.field(15, 13)) {
        (0, 0) => nonzero(add(short_low, SP, e.unsigned([(12, 11, 4), (10, 7, 6), (6, 6, 2), (5, 5, 3)]))),
        (0, 4) => None,
        (1, 0) => Some(add(full, full, small)),
        (1, 1) if xlen == Xlen::Rv32 => Some(jump(RA)),
        (1, 1) => (full != 0).then_some(e.insn(Kind::Imm(IntOp::Addw), full, full, 0, small)),
        (1, 2) => Some(add(full, 0, small)),
        (1, 3) if full == SP => {
            nonzero(add(SP, SP, e.signed([(12, 12, 9), (6, 6, 4), (5, 5, 6), (4, 3, 7), (2, 2, 5)])))
        }
        (1, 3) => nonzero(e.insn(Kind::Lui, full, 0, 0, small << 12)),
        (1, 4) => arithmetic(e, small),
        (1, 5) => Some(jump(0)),
        (1, 6) => Some(branch(Cond::Eq)),
        (1, 7) => Some(branch(Cond::Ne)),
        (2, 0) => Some(e.insn(Kind::Imm(IntOp::Sll), full, full, 0, small & 63)),
        (2, 4) => jump_or_add(e),
        _ => access(e, xlen),
    }
}

/// The register named by five bits in the upper position.
fn full_high(e: Encoding) -> u8 {
    e.field(11, 7) as u8
}

fn full_low(e: Encoding) -> u8 {
    e.field(6, 2) as u8
}

/// The register, x8 to x15, named by three bits in the upper position.
fn short_high(e: Encoding) -> u8 {
    8 + e.field(9, 7) as u8
}

fn short_low(e: Encoding) -> u8 {
    8 + e.field(4, 2) as u8
}

fn arithmetic(e: Encoding, small: i32) -> Option<Insn> {
    use IntOp::*;
    let rd = short_high(e);
    Some(match e.field(11, 10) {
        0 => e.insn(Kind::Imm(Srl), rd, rd, 0, small & 63),
        1 => e.insn(Kind::Imm(Sra), rd, rd, 0, small & 63),
        2 => e.insn(Kind::Imm(And), rd, rd, 0, small),
        _ => {
            let op = *[Sub, Xor, Or, And, Subw, Addw].get(e.unsigned([(12, 12, 2), (6, 5, 0)]) as usize)?;
            e.insn(Kind::Reg(op), rd, rd, short_low(e), 0)
        }
    })
}

fn jump_or_add(e: Encoding) -> Option<Insn> {
    Some(match (e.field(12, 12), full_high(e), full_low(e)) {
        (0, 0, 0) => return None,
        (0, rs1, 0) => e.insn(Kind::Jalr, 0, rs1, 0, 0),
        (0, rd, rs2) => e.insn(Kind::Reg(IntOp::Add), rd, 0, rs2, 0),
        (_, 0, 0) => e.insn(Kind::Ebreak, 0, 0, 0, 0),
        (_, rs1, 0) => e.insn(Kind::Jalr, RA, rs1, 0, 0),
        (_, rd, rs2) => e.insn(Kind::Reg(IntOp::Add), rd, rd, rs2, 0),
    })
}

/// Loads and stores: through a short register in quadrant 0, and through the stack pointer in quadrant 2.
fn access(e: Encoding, xlen: Xlen) -> Option<Insn> {
    let (bytes, float) = match (e.field(14, 13), xlen) {
        (1, _) => (8, Some(Precision::Double)),
        (2, _) => (4, None),
        (_, Xlen::Rv32) => (4, Some(Precision::Single)),
        (_, Xlen::Rv64) => (8, None),
    };
    let is_store = e.field(15, 15) == 1;
    let (data, base, offset) = match (e.field(1, 0), is_store, bytes) {
        (0, _, 4) => (short_low(e), short_high(e), e.unsigned([(12, 10, 3), (6, 6, 2), (5, 5, 6)])),
        (0, _, _) => (short_low(e), short_high(e), e.unsigned([(12, 10, 3), (6, 5, 6)])),
        (_, false, 4) => (full_high(e), SP, e.unsigned([(12, 12, 5), (6, 4, 2), (3, 2, 6)])),
        (_, false, _) => (full_high(e), SP, e.unsigned([(12, 12, 5), (6, 5, 3), (4, 2, 6)])),
        (_, true, 4) => (full_low(e), SP, e.unsigned([(12, 9, 2), (8, 7, 6)])),
        (_, true, _) => (full_low(e), SP, e.unsigned([(12, 10, 3), (9, 7, 6)])),
    };
    if is_store {
        return Some(e.insn(float.map_or(Kind::Store { bytes }, Kind::FloatStore), 0, base, data, offset));
    }
    let kind = float.map_or(Kind::Load { bytes, signed: true }, Kind::FloatLoad);
    (float.is_some() || data != 0).then_some(e.insn(kind, data, base, 0, offset))
}
