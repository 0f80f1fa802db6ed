//! Keeps the schedules of a VLIW machine, which are made for a function at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use whyslow_guest::Memory;
use whyslow_isa::riscv::Insn;
use whyslow_isa::{Fusion, Op};
use whyslow_machine::{Machine, Plan, Role, Schedule};
use whyslow_stacks::FunctionId;

use super::decode_at;

/// A longer function, or code without symbols, is scheduled in parts of this many bytes.
const PART_BYTES: u64 = 1 << 16;
/// How often a part is scheduled afresh because its code has changed. After that each block is scheduled alone.
const MAX_VERSIONS: usize = 4;

/// A block's share of a schedule.
pub struct Scheduled {
    pub plan: Plan,
    /// With the fused instructions marked.
    pub ops: Vec<Op>,
    /// The core still has the transfer that ends the block, and so must predict it.
    pub transfers: bool,
}

/// A function, and the address of a part of it.
type Part = (u32, u64);

/// The latest version of each part is the last.
#[derive(Default)]
pub struct Schedules(RefCell<BTreeMap<Part, Vec<Arc<Schedule>>>>);

impl Schedules {
    /// Plans the `insns` at `pc`. `None` unless this is a VLIW machine.
    pub fn plan(
        &self,
        machine: &Machine,
        pc: u64,
        insns: &[Insn],
        (id, function): (FunctionId, &Range<u64>),
        memory: &Memory,
    ) -> Option<Scheduled> {
        machine.vliw.as_ref()?;
        let block = pc..pc + insns.iter().map(|insn| u64::from(insn.len)).sum::<u64>();
        let share = |schedule: &Arc<Schedule>| share_of(schedule, pc, insns);
        let schedule = |range: Range<u64>| machine.schedule(decode(machine, range, memory)).map(Arc::new);
        let start = block.start - block.start.saturating_sub(function.start) % PART_BYTES;
        let part = start..function.end.min(start.saturating_add(PART_BYTES));
        let mut parts = self.0.borrow_mut();
        let versions = parts.entry((id.0, start)).or_default();
        if let Some(scheduled) = versions.last().and_then(share) {
            return Some(scheduled);
        }
        if versions.len() < MAX_VERSIONS && block.end <= part.end {
            versions.extend(schedule(part));
        }
        versions.last().and_then(share).or_else(|| share(&schedule(block.clone())?))
    }

    pub fn of(&self, function: FunctionId) -> Vec<Arc<Schedule>> {
        let parts = self.0.borrow();
        parts.range((function.0, 0)..=(function.0, u64::MAX)).filter_map(|part| part.1.last().cloned()).collect()
    }

    pub fn around(&self, function: FunctionId, pc: u64) -> Option<Arc<Schedule>> {
        self.0.borrow().range((function.0, 0)..=(function.0, pc)).next_back()?.1.last().cloned()
    }
}

fn share_of(schedule: &Schedule, mut pc: u64, insns: &[Insn]) -> Option<Scheduled> {
    let (plan, transfers) = schedule.plan(pc, insns)?;
    let op = |insn: &Insn| {
        let role = schedule.role(pc);
        pc += u64::from(insn.len);
        match role {
            Some((Role::Fused(index), _)) => Op { fusion: Fusion::Described(index as u8), ..insn.op() },
            _ => insn.op(),
        }
    };
    Some(Scheduled { plan, ops: insns.iter().map(op).collect(), transfers })
}

/// Skips what is no instruction.
fn decode(machine: &Machine, range: Range<u64>, memory: &Memory) -> Vec<(u64, Insn)> {
    let (mut code, mut pc) = (Vec::new(), range.start);
    while pc < range.end {
        let insn = decode_at(pc, machine.isa.xlen(), memory).ok();
        code.extend(insn.map(|insn| (pc, insn)));
        pc = pc.saturating_add(insn.map_or(2, |insn| insn.len.into()));
    }
    code
}
