//! The Rust end of the stream of records: drains it through the caches, and adds what translated code does not.

use iced_x86::{OpKind, Register};
use whyslow_machine::keeper::Model;
use whyslow_machine::runtime::{Record, Served};

use super::behind::Behind;
use super::block::{BlockId, Probe};
use super::core::Core;
use super::jit::{BATCH_RECORDS, DIRECTION_FLAG, FirstLevel, Lines, MAX_GRANT, Side, Tracing};
use super::trace::{Program, Tracer};

/// The operands of string instructions with 32-bit addresses, which count in `ecx`.
const NARROW: [OpKind; 2] = [OpKind::MemorySegESI, OpKind::MemoryESEDI];

/// The lines of each operand of a string instruction that the graph gets at a go.
const STRING_STRIDE: usize = 256;

/// Enough to be worth waking a thread for.
const HANDOVER_RECORDS: usize = 1 << 11;
/// Tracing starts this near a window. No block or stride of a string instruction is longer.
const NEAR_WINDOW: u64 = 2 * STRING_STRIDE as u64;
/// Keeps the stream in the host's cache while it holds every access.
const TRACED_GRANT: u64 = 4096;

/// The whole hierarchy, for records that translated code has not looked up.
pub struct Caches<'a> {
    first_level: FirstLevel,
    lines: &'a mut Lines,
    pub behind: &'a mut Behind,
}

impl Caches<'_> {
    pub fn start_block(&mut self) {
        self.lines.clock -= 1;
    }

    /// If not, the record must go to the levels behind.
    #[inline]
    pub fn hits(&mut self, record: Record) -> bool {
        self.first_level.touch(self.lines, Side::of(record.site % 8), record.address)
    }
}

/// The kind of record for an access.
pub fn kind(probe: &Probe, tell_stores: bool) -> u64 {
    // The core waits for what it reads, even if it then writes there.
    if probe.writes && (tell_stores || !probe.reads) { Record::STORE } else { Record::LOAD }
}

impl Core {
    /// Must come before anything that may move a tally, since records point into them.
    pub fn drain(&mut self) {
        let behind = self.caches.settle();
        if self.handed_over.len() > 0 {
            behind.take(&mut self.handed_over);
        }
        let (first_level, context) = (self.jit.first_level, self.jit.context());
        let (records, lines) = context.take_records();
        let program = Program { blocks: &self.blocks, stacks: &self.stacks, functions: &self.functions };
        let Some(tracer) = self.tracer.as_mut().filter(|tracer| tracer.tracing != Tracing::Off) else {
            // SAFETY: each site is the address of `Misses` in a tally, none of which has moved since it was recorded.
            context.cycles += unsafe { behind.drain(records, &mut self.heap_events) };
            return;
        };
        let (mut stalls, mut done) = (0, 0);
        for (end, event) in self.heap_events.drain(..).map(|(end, it)| (end, Some(it))).chain([(records.len(), None)]) {
            let part = &records[std::mem::replace(&mut done, end)..end];
            // SAFETY: each site is the address of `Misses` in a tally, none of which has moved since it was recorded.
            stalls += unsafe { tracer.drain(part, Caches { first_level, lines, behind }, program) };
            behind.heap.iter_mut().zip(event).for_each(|(heap, event)| heap.follow(event));
        }
        context.cycles += stalls;
    }

    fn tracing(&self) -> Tracing {
        self.tracer.as_ref().map_or(Tracing::Off, |tracer| tracer.tracing)
    }

    fn is_tracing(&self) -> bool {
        self.tracing() != Tracing::Off
    }

    /// If tracing is on, brings the tracer up to date and then calls `action`.
    pub fn with_tracer(&mut self, action: impl FnOnce(&mut Tracer, Program)) {
        if self.is_tracing() {
            self.drain();
            let program = Program { blocks: &self.blocks, stacks: &self.stacks, functions: &self.functions };
            action(self.tracer.as_mut().expect("tracing is on"), program);
        }
    }

    pub fn report_untraced(&mut self) {
        let run = self.instructions.saturating_sub(self.reported);
        self.reported = self.instructions;
        if let Some(tracer) = self.tracer.as_mut().filter(|tracer| tracer.tracing == Tracing::Off) {
            tracer.windows.skip(run, self.stacks.is_counting());
        }
    }

    /// Traces as much as the next window needs just now. Returns how far translated code may run before that changes.
    #[inline]
    pub fn steer_tracing(&mut self) -> u64 {
        self.report_untraced();
        self.with_tracer(|_, _| {});
        let Some(Tracer { windows, tracing, .. }) = &self.tracer else { return MAX_GRANT };
        let is_counting = self.stacks.is_counting();
        let (wanted, grant) = match (windows.untraced(is_counting), windows.before_graph(is_counting)) {
            (untraced @ NEAR_WINDOW.., _) => (Tracing::Off, untraced.min(MAX_GRANT)),
            (_, training @ NEAR_WINDOW..) => (Tracing::Blocks, training.min(TRACED_GRANT)),
            _ => (Tracing::Accesses, (windows.before_end().min(TRACED_GRANT)) + NEAR_WINDOW),
        };
        if wanted != *tracing {
            self.drain();
            self.jit.trace(wanted);
            self.tracer.iter_mut().for_each(|tracer| tracer.switch(wanted));
        }
        grant
    }

    /// Looks an access up in the first level, as translated code would.
    fn hits(&mut self, address: u64, kind: u64) -> bool {
        let (first_level, lines) = (self.jit.first_level, &mut self.jit.context().lines);
        first_level.wind(lines);
        first_level.touch(lines, Side::of(kind), address)
    }

    pub fn drain_if_due(&mut self) {
        if self.jit.context().record_count() + self.heap_events.len() >= BATCH_RECORDS {
            self.hand_over();
        }
    }

    /// Empties the stream. Unless something waits for the results, a second thread may work them out later.
    pub fn hand_over(&mut self) {
        if self.is_tracing() || self.triggers.next_cycle().is_some() {
            return self.drain();
        }
        self.handed_over.append(self.jit.context().take_records().0, &mut self.heap_events);
        if self.handed_over.len() >= HANDOVER_RECORDS {
            self.caches.submit(&mut self.handed_over);
        }
    }

    fn record(&mut self, address: u64, slot: u32, kind: u64) {
        if self.tracing() != Tracing::Accesses && self.hits(address, kind) {
            return;
        }
        self.drain_if_due();
        let record = self.new_record(address, slot, kind);
        self.jit.context().push_record(record);
    }

    fn new_record(&self, address: u64, slot: u32, kind: u64) -> Record {
        Record { address, site: self.stacks.thread.tally.wrapping_add(slot as usize).expose_provenance() as u64 + kind }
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
        let (steps, tell_stores) = (sides.iter().map(|side| side.2).max().unwrap_or(0), self.blocks.tell_stores);
        for from in (0..steps).step_by(STRING_STRIDE) {
            let stride = from..steps.min(from + STRING_STRIDE as u64);
            let cycles = u64::from(from == 0) * u64::from(start_cycles) + (stride.end - from) * u64::from(line_cycles);
            let covered = stride.flat_map(|step| {
                let address = move |first, lines: u64| (first + if backwards { lines - 1 - step } else { step }) * line;
                sides
                    .iter()
                    .filter(move |side| step < side.2)
                    .map(move |&(probe, first, lines)| (probe, address(first, lines)))
            });
            self.steer_tracing();
            if !self.is_tracing() {
                let lines =
                    covered.map(|(probe, address)| self.record(address, probe.slot, kind(&probe, tell_stores))).count();
                self.tracer.iter_mut().for_each(|tracer| tracer.windows.skip(lines as u64, self.stacks.is_counting()));
                continue;
            }
            self.drain();
            let serve = |(probe, address): (Probe, u64)| {
                if self.hits(address, Record::LOAD) {
                    return (probe.writes, address, Served::HIT);
                }
                let record = self.new_record(address, probe.slot, kind(&probe, tell_stores));
                // SAFETY: the site is the probe's `Misses` in the current tally.
                let served = unsafe { self.caches.settle().access(record) };
                self.jit.context().cycles += u64::from(served.stall);
                (probe.writes, address, served)
            };
            let lines: Vec<_> = covered.map(serve).collect();
            self.with_tracer(|tracer, program| tracer.string(id, insn, &lines, cycles, program));
        }
        for (probe, _, lines) in sides {
            self.stacks.counters()[probe.amount() as usize] += lines;
            self.stacks.counters()[probe.elements() as usize] += bytes / element;
        }
    }
}
