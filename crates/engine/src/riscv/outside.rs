//! Decides which of an attached core's accesses its caller must hear of, and holds them until it has.

use std::collections::VecDeque;
use std::ops::Range;

use whyslow_guest::{Hart, Memory};
use whyslow_isa::riscv::{Insn, Kind};
use whyslow_machine::runtime::{Holding, Misses, Record};
use whyslow_machine::{Machine, WritePolicy};

use super::block::{Block, BlockId, Probe};
use super::core::Core;
use super::interpreter::{Flow, Probed, Stopped, misses, operands};
use super::semantics;
use crate::attached::{AccessKind, Atomicity, Need, Region, Spot, Target};

/// An instruction that accesses memory, with all that a pause there needs.
#[derive(Clone, Copy)]
pub struct Site {
    pub block: BlockId,
    pub probe: Probe,
    pub insn: Insn,
    pub pc: u64,
    pub bytes: u8,
    /// The block's planned cycles before it.
    pub cycles_before: u64,
    /// Where translated code goes on after it, or 0 if the interpreter was running.
    pub after: u32,
}

impl Site {
    pub fn new(id: BlockId, block: &Block, probe: Probe) -> Self {
        let insn = block.insns[probe.op];
        let (pc, cycles_before) = (block.address_of(probe.op), block.cycles_before(probe.op));
        Self { block: id, probe, insn, pc, bytes: bytes_of(&insn), cycles_before, after: 0 }
    }

    pub fn atomicity(&self) -> Atomicity {
        match self.insn.kind {
            Kind::LoadReserved { .. } => Atomicity::Reserves,
            Kind::StoreConditional { .. } => Atomicity::Conditional,
            Kind::Amo { .. } => Atomicity::Locked,
            _ => Atomicity::None,
        }
    }
}

impl Block {
    /// The instruction that pays for fetching from `address`.
    pub fn fetcher_of(&self, address: u64) -> u64 {
        if address == self.pc { address } else { self.address_of(self.op_at(address)) }
    }
}

/// The width of an access, or 0 for any other instruction.
pub fn bytes_of(insn: &Insn) -> u8 {
    match insn.kind {
        Kind::Load { bytes, .. } | Kind::Store { bytes } | Kind::Amo { bytes, .. } => bytes,
        Kind::LoadReserved { bytes } | Kind::StoreConditional { bytes } => bytes,
        Kind::FloatLoad(precision) | Kind::FloatStore(precision) => precision.bytes(),
        _ => 0,
    }
}

/// An access before which the core has paused.
#[derive(Clone, Copy)]
pub struct Held {
    pub site: Site,
    pub address: u64,
    pub region: usize,
    /// What the first half of an atomic operation has read from a device.
    pub loaded: Option<u64>,
}

/// A line that moved without the core pausing for it.
#[derive(Clone, Copy)]
pub struct Passed {
    pub kind: AccessKind,
    pub address: u64,
    pub region: usize,
    pub spot: Spot,
}

pub struct Outside {
    pub regions: Vec<Region>,
    /// The board's RAM.
    ram: Vec<Range<u64>>,
    /// That of the first level of data, if there is one.
    pub write_policy: Option<WritePolicy>,
    pub held: Option<Held>,
    pub passed: VecDeque<Passed>,
}

impl Outside {
    pub fn new(regions: Vec<Region>, machine: &Machine) -> Self {
        let (ram, write_policy) = (machine.board.ram.clone(), machine.l1d.map(|cache| cache.write));
        Self { regions, ram, write_policy, held: None, passed: VecDeque::new() }
    }

    #[inline]
    pub fn region_at(&self, address: u64) -> Option<usize> {
        self.regions.iter().position(|region| region.range.contains(&address))
    }

    fn cached_region_at(&self, address: u64) -> Option<usize> {
        self.region_at(address).filter(|&index| matches!(self.regions[index].target, Target::Cached { .. }))
    }

    /// The largest RAM that no region touches.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub fn local_ram(&self) -> Range<u64> {
        let is_local = |ram: &&Range<u64>| {
            self.regions.iter().all(|Region { range, .. }| range.end <= ram.start || ram.end <= range.start)
        };
        self.ram.iter().filter(is_local).max_by_key(|ram| ram.end - ram.start).cloned().unwrap_or(0..0)
    }
}

impl Core {
    pub fn outside(&mut self) -> &mut Outside {
        self.outside.as_mut().expect("the core is attached")
    }

    /// Whether accesses to a region go through the first level.
    #[inline]
    pub fn caches(&self, region: usize) -> bool {
        self.outside.as_ref().is_some_and(|outside| {
            outside.write_policy.is_some() && matches!(outside.regions[region].target, Target::Cached { .. })
        })
    }

    /// What an access would have to get from outside just now.
    #[inline]
    pub fn need(&self, site: &Site, address: u64, region: usize) -> Need {
        if matches!(site.insn.kind, Kind::StoreConditional { .. }) && self.hart.reservation != address {
            return Need::Failure;
        }
        let writes_through = || self.outside.as_ref().is_some_and(|it| it.write_policy == Some(WritePolicy::Through));
        if !self.caches(region) || site.probe.write && writes_through() {
            return Need::Word;
        }
        match self.memory_model.holding(address) {
            Holding::Absent => Need::Line,
            Holding::Clean if site.probe.write => Need::Ownership,
            Holding::Clean | Holding::Dirty => Need::Nothing,
        }
    }

    /// Takes the place of an attached core's data probe. Returns whether the core must pause before the access.
    #[inline]
    pub fn gate(&mut self, site: &Site, address: u64) -> bool {
        if !self.scratchpads.regions.is_empty()
            && let Some(served) =
                self.scratchpads.serve(address, site.probe.write, misses(self.stacks.counters(), site.probe.slot))
        {
            self.cycles += u64::from(served.stall);
            return false;
        }
        let Some(region) = self.outside().region_at(address) else {
            // A device of the board may share its line with one of the caller's, whose probes must never pass.
            if self.outside().ram.iter().any(|ram| ram.contains(&address)) {
                self.serve(site, address);
            }
            return false;
        };
        let is_misaligned = site.atomicity() != Atomicity::None && !address.is_multiple_of(site.bytes.into());
        let is_shared = self.outside().regions[region].target == Target::Cached { is_shared: true };
        // A request in `tohost` must not stay half written while another hart looks at it.
        let is_for_host = site.probe.write && Self::watches(self.watched_line, address);
        match self.need(site, address, region) {
            Need::Failure => return false,
            _ if is_misaligned || is_for_host => return false,
            Need::Line | Need::Word => {}
            Need::Ownership if is_shared => {}
            _ if self.memory_model.is_watched(address) => {}
            Need::Ownership | Need::Nothing => {
                self.serve(site, address);
                return false;
            }
        }
        self.hart.pc = site.pc;
        self.outside().held = Some(Held { site: *site, address, region, loaded: None });
        true
    }

    /// [`Core::run_block`] for an attached core, once the fetches have been probed.
    pub(super) fn run_gated(&mut self, id: BlockId, from_op: usize, probed: Probed, memory: &mut Memory) -> Flow {
        self.hart.pc = self.blocks[id].address_of(from_op);
        let mut taken = self.blocks[id].can_jump();
        for op in from_op..self.blocks[id].insns.len() {
            let (block, stopped) = (&self.blocks[id], Flow::Stopped(Stopped::At { block: id, op }));
            let insn = block.insns[op];
            let address = semantics::effective_address(&insn, self.xlen, &self.hart);
            if let Some(index) = block.plan.variable.iter().position(|variable| variable.op == op) {
                let (variable, (a, b)) = (&block.plan.variable[index], operands(&insn, &self.hart));
                let extra = u64::from(variable.extra.get(a, b).saturating_sub(variable.slack));
                self.stacks.counters()[block.variable_slots[index] as usize] += extra;
                self.cycles += extra;
            }
            let probe = block.probes.iter().find(|probe| probe.op == op && (op, probed) != (from_op, Probed::Current));
            if probe.map(|&probe| Site::new(id, block, probe)).is_some_and(|site| self.gate(&site, address)) {
                return stopped;
            }
            let (a, b) = (self.hart.x[usize::from(insn.rs1)], self.hart.x[usize::from(insn.rs2)]);
            if semantics::execute(&insn, self.xlen, &mut self.hart, memory).is_err() {
                return stopped;
            }
            match insn.kind {
                Kind::Branch(condition) => taken = semantics::holds(condition, a, b),
                Kind::Store { .. } if Self::watches(self.watched_line, address) => self.end_quantum(),
                _ => {}
            }
        }
        self.leave_block(id, taken)
    }

    /// Takes an access through the core's own caches.
    #[inline]
    pub fn serve(&mut self, site: &Site, address: u64) {
        if self.predictor.description.data_miss_replays && !self.memory_model.holds_data(address) {
            self.predictor.replay();
        }
        let kind = if site.probe.write { Record::STORE } else { Record::LOAD };
        let counts: &mut Misses = misses(self.stacks.counters(), site.probe.slot);
        self.cycles += u64::from(self.memory_model.serve(address, kind, counts).stall);
        if let Some(victim) = self.memory_model.take_written_back() {
            self.pass(AccessKind::Writeback, victim, site.pc);
        }
    }

    /// Comes before the probe of a fetch from `address`, which the instruction at `pc` pays for.
    pub fn note_fetch(&mut self, address: u64, pc: u64) {
        if self.outside.is_some() && self.memory_model.lacks_code(address) {
            self.pass(AccessKind::Fetch, address, pc);
        }
    }

    fn pass(&mut self, kind: AccessKind, address: u64, pc: u64) {
        if let Some(region) = self.outside().cached_region_at(address) {
            let spot = Spot { context: self.stacks.current_context(), pc };
            self.outside().passed.push_back(Passed { kind, address, region, spot });
        }
    }

    /// Another core has written to `range`. Returns whether that ended a reservation.
    pub fn break_reservation(&mut self, range: Range<u64>) -> bool {
        let is_broken = range.contains(&self.hart.reservation);
        if is_broken {
            self.hart.reservation = Hart::NO_RESERVATION;
        }
        is_broken
    }
}
