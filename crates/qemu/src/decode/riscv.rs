//! A RISC-V block's schedule, as `whyslow run` makes it.

use rustc_hash::FxHashMap;
use whyslow_isa::riscv::{self, CsrOp, Insn, IntOp, Kind};
use whyslow_isa::{Control, Xlen};
use whyslow_machine::runtime::FrontEnd;
use whyslow_machine::{Beyond, Carry, Machine, Variable};
use whyslow_qemu_stream::PAGE_BYTES;

use super::{Cost, Ending, Planned, Progress};

const SYSTEM: u32 = 0x73;
const SRET: u32 = 0x1020_0073;
/// sscratch and mscratch.
const SCRATCH_CSRS: [i32; 2] = [0x140, 0x340];

pub fn plan(machine: &Machine, pages: &FxHashMap<u64, Vec<u8>>, pc: u64, code: &[&[u8]], entry: &Carry) -> Planned {
    let xlen = machine.isa.xlen();
    let mut insns: Vec<Insn> = code.iter().map(|bytes| decode(bytes, xlen)).collect();
    if let Some(last) = insns.iter().position(|insn| insn.kind == Kind::Wfi || insn.op().control != Control::None) {
        insns.truncate(last + 1);
    }
    let (first, last) = (insns[0], insns[insns.len() - 1]);

    let at = &|address| nearby(pages, address, xlen);
    let ops = machine.fuse(pc, &insns, at);
    let front_end = FrontEnd::of(pc, &insns, machine, at);
    let offset = i64::from(last.imm) - i64::from(last.len);
    let target = xlen.address(front_end.end.wrapping_add_signed(offset));
    let target = matches!(last.kind, Kind::Branch(_) | Kind::Jal).then_some(target);
    let op_at = &|address| at(address).map(|insn| insn.op());
    let mut plan = machine.plan_within(pc, &ops, entry, Beyond { target, op_at });
    plan.variable.iter().for_each(|variable| plan.cycles[variable.op] += mean_extra(variable, xlen));

    let ending = match last.kind {
        Kind::Mret => Ending::TrapReturn,
        Kind::Wfi => Ending::Wait,
        _ => Ending::of(front_end.control),
    };
    let (mut costs, mut accesses) = (Vec::with_capacity(ops.len()), Vec::new());
    for (((insn, op), cycles), index) in insns.iter().zip(&ops).zip(plan.cycles).zip(0..) {
        let (loads, stores) = op.memory.map_or((false, false), |memory| (memory.reads, memory.writes));
        costs.push(Cost { length: insn.len, cycles, loads, stores });
        // One that fails accesses nothing. Only a fixed successor tells that from a fault.
        let may_fail = matches!(insn.kind, Kind::StoreConditional { .. }) && ending != Ending::Direct;
        accesses.extend(((loads || stores) && !may_fail).then(|| Progress::after(index, stores)));
    }
    let swaps = matches!(first.kind, Kind::Csr { op: CsrOp::Write, .. }) && first.rd != 0 && first.rd == first.rs1;
    let is_handler = swaps && SCRATCH_CSRS.contains(&first.imm);
    Planned { costs, accesses, ending, front_end, target, edges: [plan.not_taken, plan.taken], is_handler }
}

/// An instruction that the decoder lacks is timed as the nearest that it has.
fn decode(bytes: &[u8], xlen: Xlen) -> Insn {
    let bits = bytes.iter().take(4).rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    let len = bytes.len() as u8;
    riscv::decode(bits, xlen).filter(|insn| insn.len == len).unwrap_or_else(|| {
        let kind = match bits {
            SRET => Kind::Mret,
            _ if bits & 0x7f == SYSTEM => Kind::Fence,
            _ => Kind::Imm(IntOp::Add),
        };
        Insn { kind, rd: 0, rs1: 0, rs2: 0, rs3: 0, rm: 0, len: len.max(1), imm: 0, bits }
    })
}

fn nearby(pages: &FxHashMap<u64, Vec<u8>>, address: u64, xlen: Xlen) -> Option<Insn> {
    let half = |address: u64| {
        let rest = pages.get(&(address / PAGE_BYTES))?.get((address % PAGE_BYTES) as usize..)?;
        rest.first_chunk().copied().map(u16::from_le_bytes).map(u32::from)
    };
    let low = half(address)?;
    let high = if riscv::length(low as u16) == 2 { 0 } else { half(address.wrapping_add(2))? };
    riscv::decode(high << 16 | low, xlen)
}

/// QEMU shows no operands, so every length of them is taken to be as likely as any other.
fn mean_extra(variable: &Variable, xlen: Xlen) -> u32 {
    let operands = || (0..xlen.bits() - 1).map(|bit| 1 << bit);
    let pairs = || operands().flat_map(|first| operands().map(move |second| (first, second)));
    let total: u32 =
        pairs().map(|(first, second)| variable.extra.get(first, second).saturating_sub(variable.slack)).sum();
    let count = pairs().count() as u32;
    (total + count / 2) / count
}
