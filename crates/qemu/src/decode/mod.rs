//! From the bytes of a block to what each run of it costs, and where it can lead.

mod riscv;
mod x86;

use rustc_hash::FxHashMap;
use whyslow_isa::{Control, Isa};
use whyslow_machine::runtime::FrontEnd;
use whyslow_machine::{CYCLE_FRACTIONS, Carry, Edge, Machine};
use whyslow_qemu_stream::Record;

/// How a block leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// To the next instruction, or to a target that is fixed.
    Direct,
    Indirect,
    /// By a repeated string instruction, which QEMU runs as a loop of blocks.
    Repeat,
    Trap,
    TrapReturn,
    /// The CPU sleeps until an interrupt comes.
    Wait,
}

impl Ending {
    fn of(control: Control) -> Self {
        match control {
            Control::None | Control::Branch | Control::Jump | Control::Call => Self::Direct,
            Control::IndirectJump | Control::IndirectCall | Control::Return => Self::Indirect,
            Control::Trap => Self::Trap,
        }
    }
}

/// Orders the accesses of a block: by instruction, and a load before a store. 0 is before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Progress(u32);

impl Progress {
    #[inline(always)]
    pub fn of(access: Record) -> Self {
        Self(access.rank() + 1)
    }

    pub fn after(instruction: u16, stores: bool) -> Self {
        Self(2 * u32::from(instruction) + u32::from(stores) + 1)
    }

    pub fn instruction(self) -> u16 {
        ((self.0 - 1) / 2) as u16
    }
}

/// What one instruction adds each time that it runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub length: u8,
    pub cycles: u32,
    pub loads: bool,
    pub stores: bool,
}

pub struct Planned {
    /// Without the instructions that QEMU lists but can never reach.
    pub costs: Vec<Cost>,
    /// The last access of each instruction that cannot retire without one.
    pub accesses: Vec<Progress>,
    pub ending: Ending,
    pub front_end: FrontEnd,
    pub target: Option<u64>,
    /// Indexed by whether a transfer is taken. Penalties are in whole cycles.
    pub edges: [Edge; 2],
    /// Only the start of a trap handler looks like this.
    pub is_handler: bool,
}

/// Cycles are counted in this many parts.
pub fn cycle_fractions(isa: Isa) -> u32 {
    if isa == Isa::X86_64 { CYCLE_FRACTIONS } else { 1 }
}

pub struct Planner {
    pub machine: Machine,
    /// What each virtual page of code last held.
    pub pages: FxHashMap<u64, Vec<u8>>,
    factory: iced_x86::InstructionInfoFactory,
}

impl Planner {
    pub fn new(machine: Machine) -> Self {
        Self { machine, pages: FxHashMap::default(), factory: iced_x86::InstructionInfoFactory::new() }
    }

    /// Plans the instructions of these `lengths` at `pc`, entered with the hazards in `entry`.
    pub fn plan(&mut self, pc: u64, lengths: &[u8], mut bytes: &[u8], entry: &Carry) -> Planned {
        let split = lengths.iter().map_while(|&length| bytes.split_off(..usize::from(length)));
        let instructions: Vec<&[u8]> = split.collect();
        match self.machine.isa {
            Isa::X86_64 => x86::plan(&self.machine, &mut self.factory, pc, &instructions),
            Isa::Rv32 | Isa::Rv64 => riscv::plan(&self.machine, &self.pages, pc, &instructions, entry),
        }
    }
}
