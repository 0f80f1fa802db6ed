//! The Rust end of the stream of records: drains it through the caches, and adds what translated code does not.

use iced_x86::{OpKind, Register};
use whyslow_machine::runtime::Record;

use super::block::{BlockId, Probe};
use super::core::Core;
use super::jit::{BATCH_RECORDS, DIRECTION_FLAG};

/// The operands of string instructions with 32-bit addresses, which count in `ecx`.
const NARROW: [OpKind; 2] = [OpKind::MemorySegESI, OpKind::MemoryESEDI];

/// The kind of record for an access.
pub fn kind(probe: &Probe, tell_stores: bool) -> u64 {
    // The core waits for what it reads, even if it then writes there.
    if probe.writes && (tell_stores || !probe.reads) { Record::STORE } else { Record::LOAD }
}

impl Core {
    /// Must come before anything that may move a tally, since records point into them.
    pub fn drain(&mut self) {
        let context = self.jit.context();
        // SAFETY: each site is the address of `Misses` in a tally, none of which has moved since it was recorded.
        let stalls = unsafe { self.caches.drain(context.take_records()) };
        context.cycles += stalls;
    }

    pub fn drain_if_due(&mut self) {
        if self.jit.context().record_count() >= BATCH_RECORDS {
            self.drain();
        }
    }

    fn record(&mut self, address: u64, slot: u32, kind: u64) {
        self.drain_if_due();
        let site = self.stacks.thread.tally.wrapping_add(slot as usize).expose_provenance() as u64 + kind;
        self.jit.context().push_record(Record { address, site });
    }

    /// For a block that is entered from Rust rather than along an edge.
    pub fn record_fetches(&mut self, id: BlockId) {
        self.blocks[id].lines(self.blocks.line).for_each(|(address, slot)| self.record(address, slot, Record::FETCH));
    }

    /// Records the lines that the repeated string instruction `insn` of a block has just covered.
    pub fn record_string(&mut self, id: BlockId, insn: u8) {
        let (block, line, context) = (&self.blocks[id], self.blocks.line, self.jit.context());
        let instruction = block.instruction(insn.into());
        let element = instruction.memory_size().size() as u64;
        let is_narrow = [instruction.op0_kind(), instruction.op1_kind()].iter().any(|kind| NARROW.contains(kind));
        let elements = context.spill.wrapping_sub(context.gpr[Register::RCX.number()]);
        let bytes = element * if is_narrow { u64::from(elements as u32) } else { elements };
        if bytes == 0 {
            return;
        }
        let backwards = context.rflags & DIRECTION_FLAG != 0;
        let sides = block.probes.iter().filter(|probe| probe.insn == insn).map(|&probe| {
            let after = context.gpr[probe.base.number()];
            let lowest = if backwards { after.wrapping_add(element) } else { after.wrapping_sub(bytes) };
            (probe, lowest / line, (lowest % line + bytes).div_ceil(line))
        });
        let sides: Vec<(Probe, u64, u64)> = sides.collect();
        let (start_cycles, line_cycles) = self.blocks.machine.string_cost();
        context.cycles += u64::from(start_cycles) + sides[0].2 * u64::from(line_cycles);
        for step in 0..sides.iter().map(|side| side.2).max().unwrap_or(0) {
            for (probe, first, lines) in sides.iter().filter(|side| step < side.2) {
                let number = first + if backwards { lines - 1 - step } else { step };
                self.record(number * line, probe.slot, kind(probe, self.blocks.tell_stores));
            }
        }
        sides.iter().for_each(|(probe, _, lines)| self.stacks.counters()[probe.amount() as usize] += lines);
    }
}
