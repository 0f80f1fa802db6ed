//! What a board tells the engine beyond what a process would: interrupts, masking, and accesses to nothing.

use whyslow_isa::riscv::{self, Kind};

use super::csr::Cause;
use super::{Board, THREAD};
use crate::{Event, Exception};

/// A program that probes for memory may fault at many places.
const MOST_UNSERVED: usize = 3;

/// In these a `handler` is where the work starts, past the jump in a table of vectors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incident {
    /// The hart already points at the vector.
    Interrupt {
        cause: &'static str,
        handler: u64,
    },
    /// The latest instruction has masked interrupts.
    Masked,
    /// A trap that was taken at `from` has.
    MaskedByTrap {
        cause: &'static str,
        handler: u64,
        from: u64,
    },
    Unmasked,
    /// The latest instruction is about to fault. `access` is like "load from 0x4000".
    Unserved {
        access: String,
        remedy: String,
    },
}

impl Board {
    fn report(&mut self, incident: Incident) {
        self.host.events.push(Event::Board(incident));
    }

    /// Follows whatever may have changed the mode or `mstatus`.
    pub(super) fn report_masking(&mut self, if_masked: Incident) {
        let is_masked = !self.csrs.takes_interrupts();
        if std::mem::replace(&mut self.is_masked, is_masked) != is_masked {
            self.report(if is_masked { if_masked } else { Incident::Unmasked });
        }
    }

    /// The hart has just gone to its vector.
    pub(super) fn report_trap(&mut self, cause: Cause, from: u64) {
        let first = self.memory.load(self.hart.pc, 4).and_then(|bits| riscv::decode(bits as u32, self.xlen));
        let jump = first.filter(|insn| insn.kind == Kind::Jal && insn.rd == 0).map_or(0, |insn| insn.imm);
        let handler = self.xlen.address(self.hart.pc.wrapping_add_signed(jump.into()));
        if cause.is_interrupt {
            self.report(Incident::Interrupt { cause: cause.name(), handler });
        } else {
            self.host.events.push(Event::HandlerEntered(THREAD));
        }
        self.report_masking(Incident::MaskedByTrap { cause: cause.name(), handler, from });
    }

    /// A handler may hide the fault, or end the program with no word of where it was, so it is told regardless.
    pub(super) fn report_unserved(&mut self, exception: Exception) {
        let (access, address, is_load) = match exception {
            Exception::LoadFault { address } => ("load from", address, true),
            Exception::StoreFault { address } => ("store to", address, false),
            _ => return,
        };
        if self.unserved.len() < MOST_UNSERVED && !self.unserved.contains(&self.hart.pc) {
            self.unserved.push(self.hart.pc);
            let (access, remedy) = (format!("{access} {address:#x}"), self.devices.remedy(address, is_load));
            self.report(Incident::Unserved { access, remedy });
        }
    }
}
