//! What is rare: new code, traps, blocks that are cut short, devices, task switches and sleep.

use whyslow_isa::Control;
use whyslow_machine::Carry;
use whyslow_qemu_stream::Record;
use whyslow_trace::fold::Step;

use super::{Cpu, System};
use crate::blocks::Link;
use crate::code::{CodeId, NONE};
use crate::decode::{Ending, Progress};
use crate::folding::Order;
use crate::metrics::{LOADS, STORES};
use crate::tasks::Switch;

impl Cpu {
    /// Goes on to the next block by a way that is new, or that is never kept.
    #[inline(never)]
    pub(super) fn find_way(&mut self, translation: u32, system: &mut System) {
        let code = system.blocks.codes.running(translation, &mut system.blocks.planner.pages);
        let next = if self.version == NONE { Some(self.unlinked(code, system)) } else { self.leave_for(code, system) };
        if let Some(next) = next {
            self.enter(next, &system.blocks);
        }
    }

    /// The version to enter, unless `code` only goes on with a repeated string instruction.
    fn leave_for(&mut self, code: CodeId, system: &mut System) -> Option<u32> {
        let blocks = &mut system.blocks;
        let (from, details) = (&blocks.versions[self.version as usize], &blocks.details[self.version as usize]);
        let (ending, control, end, last) = (from.ending, from.front_end.control, from.front_end.end, from.last);
        let (from_code, from_pc, target) = (details.code, details.pc, details.target);
        let faulted =
            details.accesses.iter().find(|&&access| access > self.progress).map(|access| access.instruction());
        if let Some(instruction) = self.repeated_for_device.take().filter(|&instruction| instruction < last) {
            return Some(self.cut(instruction + 1, code, system));
        }

        let lap = (ending == Ending::Repeat).then(|| blocks.address_of(self.version, last));
        if lap.is_some_and(|pc| blocks.codes.is_at(code, pc, from_code, from_pc)) {
            blocks.versions[self.version as usize].links[1] = Link { code, version: NONE, cycles: 0 };
            return None;
        }
        let falls = matches!(control, Control::None | Control::Branch) || ending == Ending::Trap;
        let ways = [(true, target), (false, falls.then_some(end))].into_iter();
        let way = ways
            .filter_map(|(taken, pc)| Some((taken, pc?)))
            .find(|&(_, pc)| blocks.codes.is_at(code, pc, from_code, from_pc));
        let (taken, next) = match (ending, way, faulted) {
            (Ending::Direct | Ending::Repeat, Some((taken, pc)), _) => {
                (taken, blocks.link(self.version, taken, code, pc, &mut system.folder).version)
            }
            (_, None, Some(instruction)) => return Some(self.cut(instruction, code, system)),
            (Ending::Indirect, ..) if !self.is_handler(code, system) => {
                let next = self.unlinked(code, system);
                system.blocks.codes.set_entry(code, next);
                (true, next)
            }
            _ => return Some(self.leave_by_system(ending, way.map(|(_, pc)| pc), code, system)),
        };
        if self.is_x86 {
            self.leave::<true>(taken, next, &mut system.blocks);
        } else {
            self.leave::<false>(taken, next, &mut system.blocks);
        }
        Some(next)
    }

    fn is_handler(&self, code: CodeId, system: &mut System) -> bool {
        // Planning may find it out.
        self.unlinked(code, system);
        system.blocks.codes.all[code as usize].is_handler
    }

    fn unlinked(&self, code: CodeId, system: &mut System) -> u32 {
        system.blocks.version(code, system.blocks.codes.address(code), Carry::default(), &mut system.folder)
    }

    /// Leaves a whole block by a trap or the return from one, or after sleeping. `next` is known if no trap came.
    fn leave_by_system(&mut self, ending: Ending, next: Option<u64>, code: CodeId, system: &mut System) -> u32 {
        let from = &system.blocks.versions[self.version as usize];
        self.transfers += u64::from(from.calls_or_returns);
        if matches!(ending, Ending::Trap | Ending::TrapReturn) {
            self.steps.push(Step::Stall { instruction: from.last, cycles: from.links[1].cycles });
        }
        match ending {
            Ending::Wait => self.wake(system),
            Ending::TrapReturn => {
                if let Some(switch) = self.watch.trap_return(self.transfers) {
                    self.switch(switch, system);
                }
                if !self.is_handler(code, system) {
                    return self.resume(Some(system.blocks.codes.address(code)), code, system);
                }
            }
            _ => {}
        }
        self.resume(next, code, system)
    }

    /// Ends the current block after so many of its instructions.
    fn cut(&mut self, retired: u16, code: CodeId, system: &mut System) -> u32 {
        let blocks = &mut system.blocks;
        self.instructions -= u64::from(blocks.versions[self.version as usize].last + 1 - retired);
        self.steps.push(Step::Cut { retired });
        let (pc, details) = (blocks.address_of(self.version, retired), &blocks.details[self.version as usize]);
        let next = blocks.codes.is_at(code, pc, details.code, details.pc).then_some(pc);
        self.resume(next, code, system)
    }

    /// Starts afresh at `pc`, or else in a trap handler.
    fn resume(&mut self, pc: Option<u64>, code: CodeId, system: &mut System) -> u32 {
        self.predictor.mispredicted = false;
        if let Some(pc) = pc {
            return system.blocks.version(code, pc, Carry::default(), &mut system.folder);
        }
        self.watch.trap(self.transfers);
        system.blocks.codes.mark_handler(code);
        self.unlinked(code, system)
    }

    fn wake(&mut self, system: &mut System) {
        self.fold(system);
        system.folder.order(Order::Wake { cpu: self.number });
    }

    fn switch(&mut self, switch: Switch, system: &mut System) {
        self.fold(system);
        let leaving = self.watch.task.identity;
        self.watch.switch(switch, &mut system.parked);
        system.folder.order(Order::Switch { cpu: self.number, leaving, coming: self.watch.task.identity });
    }

    /// Takes a record that is neither a block nor a plain access. Returns false for a ticket that it may not use yet.
    #[inline(never)]
    pub(super) fn take_unusual(&mut self, record: Record, system: &mut System) -> bool {
        if let Some(ticket) = record.as_ticket() {
            let may_use = (ticket, Some(self.number)) == (system.next_ticket, system.ticket_holder);
            system.next_ticket += u64::from(may_use);
            return may_use;
        }
        let Some(block) = system.blocks.versions.get(self.version as usize) else { return true };
        if record.has(Record::REPEATED) {
            self.take_element(record, block.last, system);
        } else if record.has(Record::DEVICE) && record.has(Record::ALONE) && block.last > 0 {
            self.note_repetition(system);
        } else {
            self.progress = self.progress.max(Progress::of(record));
            if !record.has(Record::DEVICE) {
                self.access(record, record.instruction(), &system.blocks);
            }
            if let Some(switch) = self.watch.access(record.stack_use(), record.address(), self.transfers) {
                self.switch(switch, system);
            }
        }
        true
    }

    /// QEMU has left the block at the first access that is still to come, and has made that one on its own.
    fn note_repetition(&mut self, system: &System) {
        let accesses = &system.blocks.details[self.version as usize].accesses;
        let Some(&access) = accesses.iter().find(|&&access| access > self.progress) else { return };
        if access.instruction() == system.blocks.versions[self.version as usize].last {
            self.progress = access;
        } else {
            self.repeated_for_device.get_or_insert(access.instruction());
        }
    }

    /// A repeated string instruction counts one access for each line that it covers.
    fn take_element(&mut self, record: Record, instruction: u16, system: &System) {
        let stores = record.has(Record::STORE);
        let line = record.address() >> self.filter.line_shift;
        if record.has(Record::DEVICE) || std::mem::replace(&mut self.string_lines[usize::from(stores)], line) == line {
            return;
        }
        // A copy pays once, on the side of its stores.
        let bytes = &system.blocks.codes.all[system.blocks.details[self.version as usize].code as usize].bytes;
        let is_copy = matches!(bytes.last(), Some(0xa4 | 0xa5));
        let cycles = if is_copy && !stores { 0 } else { system.blocks.planner.machine.string_cost().1 };
        self.charge(instruction, cycles.into(), [(if stores { STORES } else { LOADS }, 1)]);
        self.access(record, instruction, &system.blocks);
    }
}
