//! Gives an instruction form random operands, and points its memory accesses at the data.

use fastrand::Rng;
use iced_x86::Register::{self, *};
use iced_x86::{Code, EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpKind, RoundingControl};

use crate::assembler::{Assembler, at, decode, encode};
use crate::catalogue::has_memory_operand;
use crate::layout::{CODE, FS_BASE, GS_BASE, INDICES, OPERANDS, UNMAPPED};
use crate::values;

/// Any but `rsp`. The JIT keeps its own state in the upper ones, so they come up most.
pub fn general(rng: &mut Rng) -> Register {
    let number = if rng.bool() { rng.u32(10..16) } else { rng.u32(..16) };
    if number == 4 { general(rng) } else { RAX + number }
}

fn like(register: Register, rng: &mut Rng) -> Register {
    let number = if rng.u8(..40) == 0 { 4 } else { general(rng).number() as u32 };
    match register.base() {
        AL if rng.u8(..4) == 0 => AH + rng.u32(..4),
        AL => AL + (if number < 4 { number } else { number + 4 }),
        base @ (AX | EAX | RAX) => base + number,
        base @ (XMM0 | YMM0 | ZMM0) => base + [rng.u32(..4), rng.u32(..16), rng.u32(..32)][rng.usize(..3)],
        base @ (ST0 | MM0 | K0) => base + rng.u32(..8),
        _ => register,
    }
}

/// Makes the change if the instruction can still be encoded.
fn attempt(instruction: &mut Instruction, change: impl FnOnce(&mut Instruction)) -> bool {
    let mut changed = *instruction;
    change(&mut changed);
    let is_valid = encode(&changed, CODE).is_some_and(|bytes| decode(&bytes, CODE).code() == instruction.code());
    if is_valid {
        *instruction = changed;
    }
    is_valid
}

/// Chooses everything but the address.
pub fn vary(mut instruction: Instruction, rng: &mut Rng) -> Instruction {
    instruction.set_segment_prefix(None);
    instruction.set_has_rep_prefix(false);
    instruction.set_has_repne_prefix(false);
    for operand in 0..instruction.op_count() {
        let (register, value) = (like(instruction.op_register(operand), rng), values::integer(rng));
        attempt(&mut instruction, |it| match it.op_kind(operand) {
            OpKind::Register => it.set_op_register(operand, register),
            _ => _ = it.try_set_immediate_u64(operand, value),
        });
    }
    if instruction.mnemonic() == Mnemonic::Enter {
        instruction.set_immediate16(rng.u16(..64));
        instruction.set_immediate8_2nd(rng.u8(..4));
    }
    if instruction.is_string_instruction() && rng.u8(..4) > 0 {
        let compares = instruction.rflags_modified() != 0;
        if compares && rng.bool() {
            instruction.set_has_repne_prefix(true)
        } else {
            instruction.set_has_rep_prefix(true)
        }
    }
    if instruction.encoding() == EncodingKind::EVEX {
        let [mask, zeroing, broadcast, rounding] = [2, 3, 3, 8].map(|odds| rng.u8(..odds) == 0);
        attempt(&mut instruction, |it| it.set_op_mask(if mask { K1 + rng.u32(..7) } else { None }));
        attempt(&mut instruction, |it| it.set_zeroing_masking(zeroing));
        attempt(&mut instruction, |it| it.set_is_broadcast(broadcast));
        attempt(&mut instruction, |it| {
            it.set_rounding_control([RoundingControl::None, RoundingControl::RoundUp][usize::from(rounding)])
        });
    }
    attempt(&mut instruction, |it| it.set_has_lock_prefix(rng.u8(..4) == 0));
    instruction
}

/// Emits what makes the instruction's accesses land in the data, or now and then fault. Leaves the flags alone.
pub fn aim(instruction: &mut Instruction, rng: &mut Rng, code: &mut Assembler) {
    let mut taken = vec![RSP];
    if matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && instruction.op1_kind() == OpKind::Register
        && has_memory_operand(instruction)
    {
        // The number of the bit is part of the address.
        taken.push(instruction.op1_register().full_register());
        code.set(instruction.op1_register(), rng.i64(-999..999) as u64);
    }
    if has_memory_operand(instruction) && instruction.mnemonic() != Mnemonic::Xlatb {
        return aim_operand(instruction, &taken, rng, code);
    }
    if instruction.is_string_instruction() {
        let count = if rng.bool() { rng.u64(..4) } else { rng.u64(..100) };
        code.set(RCX, count);
    }
    let narrow = rng.u8(..6) == 0;
    for operand in 0..instruction.op_count() {
        match instruction.op_kind(operand) {
            OpKind::MemorySegRSI if narrow => instruction.set_op_kind(operand, OpKind::MemorySegESI),
            OpKind::MemorySegRDI if narrow => instruction.set_op_kind(operand, OpKind::MemorySegEDI),
            OpKind::MemoryESRDI if narrow => instruction.set_op_kind(operand, OpKind::MemoryESEDI),
            _ => {}
        }
    }
    // No `fs` or `gs` here, since whyslow refuses them on an implicit address.
    for access in InstructionInfoFactory::new().info(instruction).used_memory() {
        if access.base() != RSP {
            code.set(access.base(), with_junk(target(rng), access.base().is_gpr32(), rng));
        }
    }
}

fn aim_operand(instruction: &mut Instruction, taken: &[Register], rng: &mut Rng, code: &mut Assembler) {
    let size = instruction.memory_size().size() as u64;
    loop {
        let segment = [FS, GS, None, None, None, None, None, None][rng.usize(..8)];
        let address = target(rng) - segment_base(segment);
        let (narrow, scale) = (rng.u8(..8) == 0, 1 << rng.u32(..4));
        let sized = |register: Register| if narrow && register != None { register.full_register32() } else { register };
        let [base, index] = [8, 2].map(|odds| if rng.u8(..odds) == 0 { None } else { general(rng) });
        let (mut base, mut index) = (sized(base), sized(index));
        let mut displacement = [0, rng.i8(..).into(), rng.i32(-0x10_0000..0x10_0000)][rng.usize(..3)] as u64;
        if instruction.is_vsib() {
            index = like(instruction.memory_index(), rng);
        } else if segment == None && rng.u8(..8) == 0 && !instruction.is_stack_instruction() && taken.len() == 1 {
            // In the red zone, and short of the return address above it.
            (base, index, displacement) = (RSP, None, (size + rng.u64(..128)).wrapping_neg());
        } else if rng.u8(..6) == 0 {
            (base, index) = (if narrow { EIP } else { RIP }, None);
        }
        let sets_base = base.is_gpr() && base != RSP;
        if !base.is_gpr() {
            displacement = address;
        }
        let clashes = |register: Register| taken.contains(&register.full_register());
        if (sets_base && (clashes(base) || base == index)) || clashes(index) {
            continue;
        }
        let is_valid = attempt(instruction, |it| {
            it.set_segment_prefix(segment);
            it.set_memory_base(base);
            it.set_memory_index(index);
            it.set_memory_index_scale(if index == None { 1 } else { scale });
            it.set_memory_displacement64(if narrow && base != RSP { displacement & 0xffff_ffff } else { displacement });
            it.set_memory_displ_size(if displacement == 0 {
                0
            } else if base.is_gpr() {
                1
            } else if narrow {
                4
            } else {
                8
            });
        });
        if !is_valid {
            continue;
        }
        let mut offset = 0;
        if instruction.is_vsib() {
            let load = match instruction.encoding() {
                EncodingKind::EVEX => Instruction::with2(
                    Code::EVEX_Vmovdqu32_zmm_k1z_zmmm512,
                    ZMM0 + index.number() as u32,
                    indices(instruction),
                ),
                _ => Instruction::with2(
                    Code::VEX_Vmovdqu_ymm_ymmm256,
                    YMM0 + index.number() as u32,
                    indices(instruction),
                ),
            };
            code.emit(load);
        } else if index != None {
            let value = if sets_base { values::integer(rng) } else { 0 };
            code.set(index, with_junk(value, narrow, rng));
            offset = value.wrapping_mul(scale.into());
        }
        if sets_base {
            code.set(base, with_junk(address.wrapping_sub(displacement).wrapping_sub(offset), narrow, rng));
        }
        return;
    }
}

fn indices(gather: &Instruction) -> iced_x86::MemoryOperand {
    at(if gather.is_vsib64() { INDICES + 64 } else { INDICES })
}

fn target(rng: &mut Rng) -> u64 {
    match rng.u8(..60) {
        0 => UNMAPPED + rng.u64(..4096),
        1 => INDICES + 0x800,
        2..20 => rng.u64(OPERANDS),
        _ => rng.u64(OPERANDS) & !63,
    }
}

fn segment_base(segment: Register) -> u64 {
    match segment {
        FS => FS_BASE,
        GS => GS_BASE,
        _ => 0,
    }
}

/// A 32-bit address must ignore the upper half of its registers.
fn with_junk(value: u64, narrow: bool, rng: &mut Rng) -> u64 {
    if narrow { value & 0xffff_ffff | rng.u64(..) << 32 } else { value }
}
