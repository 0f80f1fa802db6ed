//! What RISC-V instructions reveal about functions when no symbol does.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::functions::Code;

const LOAD: u32 = 0x03;
const OP_IMM: u32 = 0x13;
const AUIPC: u32 = 0x17;
const BRANCH: u32 = 0x63;
const JALR: u32 = 0x67;
const JAL: u32 = 0x6f;

/// The address of each PLT entry and of the slot that it jumps through. The psABI fixes an entry as
/// `auipc t3, ..; l[wd] t3, ..(t3); jalr t1, t3; nop`.
pub(crate) fn plt_entries(plt: Code<'_>) -> impl Iterator<Item = (u64, u64)> {
    const T3: u32 = 28;
    plt.bytes.as_chunks::<16>().0.iter().enumerate().filter_map(move |(index, entry)| {
        let address = plt.address.wrapping_add(16 * index as u64);
        let [upper, load] = [0, 1].map(|word| u32::from_le_bytes(entry.as_chunks().0[word]));
        let is_entry = opcode(upper) == AUIPC && rd(upper) == T3 && opcode(load) == LOAD;
        is_entry.then(|| (address, pc_relative(address, upper, load)))
    })
}

/// Likely entry points, from one linear pass: the targets of direct calls, and what follows the end of a path if its
/// address is taken or it opens a stack frame, unless a branch leads there.
pub(crate) fn function_starts(code: &[Code], is_rv64: bool) -> Vec<u64> {
    let (mut starts, mut after_exits) = (Vec::new(), Vec::new());
    let (mut branch_targets, mut hinted) = (FxHashSet::default(), FxHashSet::default());
    for &code in code {
        let (mut previous, mut path_ended) = (0, true);
        for (address, bits) in instructions(code) {
            let effect = if bits & 3 == 3 { full_effect(address, bits, previous) } else { short_effect(bits, is_rv64) };
            previous = bits;
            match effect {
                Effect::Padding => continue,
                Effect::Call(offset) | Effect::FarJump(offset) => starts.push(address.wrapping_add_signed(offset)),
                Effect::Branch(offset) => _ = branch_targets.insert(address.wrapping_add_signed(offset)),
                Effect::TakesAddress(target) => _ = hinted.insert(target),
                Effect::OpensFrame if path_ended => _ = hinted.insert(address),
                _ => {}
            }
            if path_ended {
                after_exits.push(address);
            }
            // A call may never return. One that links in t0 only saves registers, before its caller opens a frame.
            let links_in_t0 = bits & 3 == 3 && rd(bits) == 5;
            path_ended = match effect {
                Effect::Call(_) => !links_in_t0,
                other => matches!(other, Effect::Jump | Effect::FarJump(_)),
            };
        }
    }
    starts.extend(after_exits.into_iter().filter(|start| hinted.contains(start) && !branch_targets.contains(start)));
    starts
}

/// Offsets count from the instruction's own address.
#[derive(Clone, Copy)]
enum Effect {
    Call(i64),
    /// `auipc` and `jr`, which compilers use only for tail calls.
    FarJump(i64),
    /// Any other jump, a return or a trap.
    Jump,
    Branch(i64),
    TakesAddress(u64),
    OpensFrame,
    Padding,
    Other,
}

fn full_effect(address: u64, bits: u32, previous: u32) -> Effect {
    const ADDI_SP_SP: u32 = 0x0001_0113;
    let completes_auipc = opcode(previous) == AUIPC && rd(previous) == field(bits, 15..20);
    let far_target = pc_relative(address.wrapping_sub(4), previous, bits);
    let far_offset = far_target.wrapping_sub(address) as i64;
    match opcode(bits) {
        JAL if rd(bits) != 0 => Effect::Call(immediate(bits, &[31..32, 12..20, 20..21, 21..31])),
        JALR if completes_auipc && rd(bits) != 0 => Effect::Call(far_offset),
        JALR if completes_auipc => Effect::FarJump(far_offset),
        JAL | JALR if rd(bits) == 0 => Effect::Jump,
        BRANCH => Effect::Branch(immediate(bits, &[31..32, 7..8, 25..31, 8..12])),
        OP_IMM if bits == OP_IMM => Effect::Padding,
        OP_IMM if bits & 0xf_ffff == ADDI_SP_SP && (bits as i32) < 0 => Effect::OpensFrame,
        OP_IMM if completes_auipc && field(bits, 12..15) == 0 => Effect::TakesAddress(far_target),
        _ => Effect::Other,
    }
}

fn short_effect(bits: u32, is_rv64: bool) -> Effect {
    const SP: u32 = 2;
    let negative = field(bits, 12..13) == 1;
    const EBREAK: u32 = 0x9002;
    match (field(bits, 0..2), field(bits, 13..16)) {
        _ if bits == EBREAK => Effect::Jump,
        _ if bits <= 1 => Effect::Padding,
        (1, 0 | 3) if rd(bits) == SP && negative => Effect::OpensFrame,
        (1, 1) if !is_rv64 => Effect::Call(immediate(bits, &[12..13, 8..9, 9..11, 6..7, 7..8, 2..3, 11..12, 3..6])),
        (1, 5) => Effect::Jump,
        (1, 6 | 7) => Effect::Branch(immediate(bits, &[12..13, 5..7, 2..3, 10..12, 3..5])),
        (2, 4) if !negative && field(bits, 2..7) == 0 => Effect::Jump,
        _ => Effect::Other,
    }
}

fn instructions(code: Code<'_>) -> impl Iterator<Item = (u64, u32)> {
    let mut halves = code.bytes.as_chunks().0.iter().map(|half| u32::from(u16::from_le_bytes(*half))).zip(0u64..);
    std::iter::from_fn(move || {
        let (low, index) = halves.next()?;
        let high = if low & 3 == 3 { halves.next()?.0 } else { 0 };
        Some((code.address.wrapping_add(2 * index), high << 16 | low))
    })
}

/// The address that an `auipc` at `address` and the instruction after it add up to.
fn pc_relative(address: u64, upper: u32, lower: u32) -> u64 {
    address.wrapping_add_signed(i64::from((upper & !0xfff) as i32) + i64::from(lower as i32 >> 20))
}

/// A signed, even offset gathered from `pieces`, most significant first.
fn immediate(bits: u32, pieces: &[Range<u32>]) -> i64 {
    let sign = -i64::from(field(bits, pieces[0].clone()));
    pieces.iter().fold(sign, |value, piece| value << piece.len() | i64::from(field(bits, piece.clone()))) << 1
}

fn field(bits: u32, range: Range<u32>) -> u32 {
    (bits >> range.start) & ((1 << range.len()) - 1)
}

fn opcode(bits: u32) -> u32 {
    field(bits, 0..7)
}

fn rd(bits: u32) -> u32 {
    field(bits, 7..12)
}
