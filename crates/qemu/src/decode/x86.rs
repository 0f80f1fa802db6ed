//! An x86 block's steady cost, as `whyslow run --detail fast` has it.

use iced_x86::{
    Decoder, DecoderError, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};
use whyslow_isa::{Control, Op, x86};
use whyslow_machine::runtime::FrontEnd;
use whyslow_machine::{CYCLE_FRACTIONS, Edge, Machine};

use super::{Cost, Ending, Planned, Progress};

pub fn plan(machine: &Machine, factory: &mut InstructionInfoFactory, pc: u64, code: &[&[u8]]) -> Planned {
    let insns = decode(code);
    let (mut ops, mut costs, mut accesses) = (Vec::<Op>::new(), Vec::with_capacity(insns.len()), Vec::new());
    for ((insn, bytes), index) in insns.iter().zip(code).zip(0..) {
        let first = ops.len();
        x86::lower(insn, factory, &mut ops);
        let memory = || ops[first..].iter().filter_map(|op| op.memory).filter(|_| !x86::is_repeated(insn));
        let (loads, stores) = (memory().any(|memory| memory.reads), memory().any(|memory| memory.writes));
        costs.push(Cost { length: bytes.len() as u8, cycles: 0, loads, stores });
        accesses.extend(last_access(insn, factory).map(|stores| Progress::after(index, stores)));
    }
    let last = &insns[insns.len() - 1];
    let end = pc.wrapping_add(costs.iter().map(|cost| u64::from(cost.length)).sum());
    let target = displacement(last).map(|displacement| end.wrapping_add_signed(displacement));
    let control = match ops[ops.len() - 1].control {
        Control::Jump if target.is_none() => Control::IndirectJump,
        _ if last.is_call_far() => Control::IndirectCall,
        control => control,
    };
    let mut owners = ops.iter().scan(0, |started, op| {
        *started += usize::from(op.starts_instruction());
        Some(*started - 1)
    });
    for (cycles, owner) in machine.steady_cost(&ops, target == Some(pc)).into_iter().zip(&mut owners) {
        costs[owner].cycles += cycles;
    }

    use Mnemonic::*;
    let ending = match last.mnemonic() {
        Iret | Iretd | Iretq | Sysret | Sysretq | Sysexit | Sysexitq | Rsm => Ending::TrapReturn,
        Hlt | Mwait => Ending::Wait,
        _ if x86::is_repeated(last) => Ending::Repeat,
        _ => Ending::of(control),
    };
    if ending == Ending::Repeat {
        costs[insns.len() - 1].cycles += machine.string_cost().0 * CYCLE_FRACTIONS;
    }
    let penalty = if control == Control::Branch { machine.mispredict_penalty() } else { machine.indirect_penalty() };
    let edge = Edge { mispredict_penalty: penalty, ..Edge::default() };
    let is_backward = target.is_some_and(|target| target < end);
    let front_end = FrontEnd { is_backward, ..FrontEnd::plain(control, end) };
    Planned { costs, accesses, ending, front_end, target, edges: [edge.clone(), edge], is_handler: false }
}

/// QEMU does not say which mode the CPU is in, but the lengths that it found do.
fn decode(code: &[&[u8]]) -> Vec<Instruction> {
    let in_mode = |bits| {
        let one = |(bytes, index): (&&[u8], usize)| {
            let mut decoder = Decoder::new(bits, bytes, DecoderOptions::NO_INVALID_CHECK);
            let insn = decoder.decode();
            // Up to 8.1 it also lists an instruction that it has left to the next block, for lying in two pages.
            let is_left = index > 0 && index + 1 == code.len() && decoder.last_error() == DecoderError::NoMoreBytes;
            (!is_left).then_some(insn)
        };
        code.iter().zip(0..).filter_map(one).collect::<Vec<_>>()
    };
    let fitting = |insns: &[Instruction]| {
        insns.iter().zip(code).filter(|(insn, bytes)| !insn.is_invalid() && insn.len() == bytes.len()).count()
    };
    let mut best = in_mode(64);
    for bits in [32, 16] {
        if fitting(&best) < code.len() {
            best = std::cmp::max_by_key(in_mode(bits), best, |insns| fitting(insns));
        }
    }
    best
}

/// From the end of a branch, or of a direct jump or call, to its target.
fn displacement(insn: &Instruction) -> Option<i64> {
    let distance = insn.near_branch_target().wrapping_sub(insn.next_ip());
    match insn.op0_kind() {
        OpKind::NearBranch16 => Some((distance as i16).into()),
        OpKind::NearBranch32 | OpKind::NearBranch64 => Some((distance as i32).into()),
        _ => None,
    }
}

/// Whether the last access that `insn` is sure to make is a store, if it is sure to make any. That leaves out the
/// system's instructions, for which QEMU may reach memory in ways that a plugin does not see.
fn last_access(insn: &Instruction, factory: &mut InstructionInfoFactory) -> Option<bool> {
    use Mnemonic::*;
    let is_unseen = matches!(insn.mnemonic(), Clflush | Clflushopt | Clwb | Iret | Iretd | Iretq | Retf | Monitor);
    if is_unseen || insn.is_privileged() || insn.is_save_restore_instruction() || x86::is_repeated(insn) {
        return None;
    }
    let stores = factory.info(insn).used_memory().iter().filter_map(|used| match used.access() {
        OpAccess::Read | OpAccess::ReadCondWrite => Some(false),
        OpAccess::Write | OpAccess::ReadWrite => Some(true),
        _ => None,
    });
    stores.max()
}
