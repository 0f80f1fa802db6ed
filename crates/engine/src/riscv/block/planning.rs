//! Decodes and plans a block, and hands out the tally slots that count it.

use std::ops::Range;

use whyslow_guest::Exception;
use whyslow_isa::riscv::{Insn, Kind};
use whyslow_isa::{Control, Op};
use whyslow_machine::runtime::{FrontEnd, Misses};
use whyslow_machine::{Beyond, Carry};
use whyslow_stacks::{DIRECT_LINK_SLOTS, FunctionId, INDIRECT_LINK_SLOTS};

use super::{Block, Blocks, ExitSlots, MAX_INSTRUCTIONS, Probe, Surroundings, decode_at, direct_target};
use crate::heap::Signature;
use crate::riscv::front_end::{EntryMisses, WrongPathMisses};
use crate::riscv::probe_choice::probed_ops;
use crate::triggers::Mark;

/// fflags, frm and fcsr: the only CSRs that a hart handles without its world.
const FLOAT_CSRS: Range<i32> = 1..4;

/// A block that is decoded but not yet planned.
pub(super) struct Code {
    end: u64,
    pub function: FunctionId,
    function_range: Range<u64>,
    pub insns: Vec<Insn>,
    ops: Vec<Op>,
    pub mark: Option<Mark>,
    needs_rust: bool,
}

impl Blocks {
    pub(super) fn decode(&self, pc: u64, around: &mut Surroundings) -> Result<Code, Exception> {
        let memory = around.memory;
        let first = decode_at(pc, self.xlen, memory)?;
        let function = around.functions.target(pc).function;
        let function_range = around.functions.range(pc);
        let mark = around.triggers.mark(pc, first.bits);
        let needs_rust = mark.is_some() || always_stops(&first);
        let mut insns = vec![first];
        let mut ops = vec![first.op()];
        let mut end = pc + u64::from(first.len);
        while !needs_rust && insns.len() < MAX_INSTRUCTIONS && end < function_range.end {
            if ops[ops.len() - 1].control != Control::None {
                break;
            }
            // What cannot be decoded faults only if it is reached, as the start of the next block.
            let Ok(insn) = decode_at(end, self.xlen, memory) else { break };
            if always_stops(&insn) || around.triggers.mark(end, insn.bits).is_some() {
                break;
            }
            end += u64::from(insn.len);
            ops.push(insn.op());
            insns.push(insn);
        }
        Ok(Code { end, function, function_range, insns, ops, mark, needs_rust })
    }

    pub(super) fn plan(&self, pc: u64, entry: Carry, code: Code, around: &mut Surroundings) -> Block {
        let Code { end, function, function_range, insns, ops, mark, needs_rust } = code;
        let memory = around.memory;
        let control = ops[ops.len() - 1].control;
        let target = direct_target(&insns[insns.len() - 1], end, self.xlen);
        let op_at = &|address| decode_at(address, self.xlen, memory).ok().map(|insn| insn.op());
        let insn_at = &|address| decode_at(address, self.xlen, memory).ok();
        let (plan, fused_ops, transfers) =
            match self.schedules.plan(&self.machine, pc, &insns, (function, &function_range), memory) {
                Some(scheduled) => (scheduled.plan, scheduled.ops, scheduled.transfers),
                None => {
                    let ops = self.machine.fuse(pc, &insns, insn_at);
                    (self.machine.plan_within(pc, &ops, &entry, Beyond { target, op_at }), ops, true)
                }
            };
        let front_end = if transfers {
            FrontEnd::of(pc, &insns, &self.machine, insn_at)
        } else {
            FrontEnd::plain(Control::None, end)
        };
        let probed = if self.probes_every_access {
            insns.iter().enumerate().filter_map(|(op, insn)| Some((op, insn.op().memory?.writes))).collect()
        } else {
            self.data_line_shift.map_or_else(Vec::new, |shift| probed_ops(&insns, &ops, 1 << shift))
        };
        let lines: Vec<u64> = self.fetch_line_shift.map_or_else(Vec::new, |shift| {
            (pc >> shift..=(end - 1) >> shift).map(|line| pc.max(line << shift)).collect()
        });

        let link_slots = match control {
            Control::Branch | Control::Jump | Control::Call => DIRECT_LINK_SLOTS,
            Control::IndirectJump | Control::IndirectCall => INDIRECT_LINK_SLOTS,
            Control::None | Control::Return | Control::Trap => 0,
        };
        let is_timed = around.triggers.timed_at(pc).next().is_some();
        let allocator = around.triggers.follows_heap.then(|| Signature::at(pc, function, around.functions)).flatten();
        // Laid out twice, to measure and then to place. Slots that most runs touch come first, to share a host line.
        let mut block = Block {
            pc,
            end,
            function,
            insns,
            fused_ops: if self.machine.fused.is_empty() { Vec::new() } else { fused_ops },
            control,
            entry,
            cycles: plan.cycles.iter().sum(),
            plan,
            probes: Vec::new(),
            lines: Vec::new(),
            front_end,
            wrong_path_slot: 0,
            variable_slots: Vec::new(),
            not_taken: ExitSlots::default(),
            taken: ExitSlots::default(),
            link_slot: 0,
            fall_link_slot: 0,
            needs_rust: needs_rust || is_timed,
            mark,
            accelerator: None,
            is_timed,
            allocator,
            cut_short: Vec::new(),
            function_range,
        };
        let (falls, jumps) = (block.can_fall(), block.can_jump());
        let mut lay_out = |mut next: u32| {
            let mut take = |slots: u32| {
                next += slots;
                next - slots
            };
            block.not_taken.runs = take(2 * u32::from(falls));
            block.taken.runs = take(2 * u32::from(jumps));
            block.taken.target_misses = take(jumps.into());
            block.link_slot = take(link_slots);
            block.fall_link_slot = take((falls && end >= block.function_range.end).into());
            block.variable_slots = block.plan.variable.iter().map(|_| take(1)).collect();
            block.probes = probed.iter().map(|&(op, write)| Probe { op, write, slot: take(Misses::SLOTS) }).collect();
            let line_slots = |line| if line == pc { slots_of::<EntryMisses>() } else { Misses::SLOTS };
            block.lines = lines.iter().map(|&line| (line, take(line_slots(line)))).collect();
            block.wrong_path_slot =
                take(u32::from(block.front_end.fetches_wrong_lines()) * slots_of::<WrongPathMisses>());
            next
        };
        let slots = lay_out(0);
        lay_out(around.stacks.reserve(function, slots));
        block
    }
}

const fn slots_of<Counters>() -> u32 {
    (size_of::<Counters>() / size_of::<u64>()) as u32
}

/// Whether only the guest's world can complete this instruction.
fn always_stops(insn: &Insn) -> bool {
    match insn.kind {
        Kind::Ecall | Kind::Ebreak | Kind::Mret | Kind::Wfi | Kind::FenceI => true,
        Kind::Csr { .. } => !FLOAT_CSRS.contains(&insn.imm),
        _ => false,
    }
}
