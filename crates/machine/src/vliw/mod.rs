//! What a compiler's back end would make of RISC-V code on a core that issues packets of operations.
//!
//! A function is scheduled whole. Short conditionals are joined into regions, each region becomes a dependence graph
//! over renamed values, and the graph is packed into slots: once for straight code, or overlapped with itself for a
//! loop. The cycles are then spread over the RISC-V instructions, so that a run costs no more to count than on any
//! in-order core. `docs/vliw.md` explains each mechanism.

mod charges;
mod combine;
mod dependences;
mod flow;
mod graph;
mod loops;
mod packets;
mod placement;
mod regions;
mod registers;
mod schedule;

pub use schedule::{Bound, Issue, Obstacle, Role, Schedule, ScheduledLoop};

/// The slots of a core, and what its compiler can do. Latencies and units are in the machine's pipeline.
#[derive(Clone, Debug)]
pub struct Vliw {
    pub slots: u32,
    /// In the order of the pipeline's units: each one's name, and a bit for every slot that has it.
    pub(crate) units: Vec<(String, u8)>,
    pub(crate) registers: u32,
    pub(crate) renaming: bool,
    pub(crate) software_pipelining: bool,
    /// The most instructions that one conditional may predicate.
    pub(crate) if_conversion: usize,
    /// How deep zero-overhead loops nest.
    pub(crate) hardware_loops: u32,
    pub(crate) loop_setup: u32,
    pub(crate) post_increment: PostIncrement,
    pub(crate) indexed_addressing: bool,
    /// A predicate, and a store's data, can be used in the packet that computes them.
    pub(crate) forwards_in_packet: bool,
    pub(crate) independent_pointers: bool,
}

/// The steps by which an access can advance its pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PostIncrement {
    None,
    Constant,
    Any,
}

impl Vliw {
    /// A bit for each slot that has all of these units.
    pub(crate) fn slots_with(&self, units: u8) -> u8 {
        let needed = self.units.iter().enumerate().filter(|(unit, _)| units >> unit & 1 != 0);
        needed.fold(u8::MAX >> (8 - self.slots), |slots, (_, unit)| slots & unit.1)
    }
}

/// The parts of a machine that scheduling reads.
#[derive(Clone, Copy)]
struct Target<'a> {
    machine: &'a crate::Machine,
    vliw: &'a Vliw,
}
