//! The RISC-V side of an attached core: performing the access at which it paused, and going on from there.

use std::io;

use whyslow_guest::{Memory, ThreadId, World};
use whyslow_isa::riscv::Kind;
use whyslow_machine::Machine;
use whyslow_machine::runtime::MemoryModel;

use super::RiscV;
use crate::attached::{Access, AccessKind, Answer, Atomicity, Need, Region, Spot, Target};
use crate::riscv::core::Core;
use crate::riscv::executor::Executor;
use crate::riscv::interpreter::{Flow, Probed, Stopped};
use crate::riscv::outside::{Held, Outside, Site};
use crate::riscv::semantics::{complete_access, execute, written_value};

/// What became of a held access once it was answered.
pub enum Performed {
    Done(Site),
    /// It is still held, for its second half.
    Half,
    /// The core has stopped there, and its world takes the exception.
    Faulted,
}

impl RiscV {
    /// Sends the accesses to `regions` to the caller. Nothing may have run or been translated yet.
    pub fn attach(&mut self, machine: &Machine, regions: Vec<Region>, interpret: bool) -> io::Result<()> {
        self.core.memory_model = MemoryModel::coherent(machine, self.paged)?;
        self.core.blocks.probes_every_access = true;
        self.core.outside = Some(Box::new(Outside::new(regions, machine)));
        self.executor = Executor::new(&mut self.core, interpret)?;
        Ok(())
    }

    #[inline]
    pub fn core(&mut self) -> &mut Core {
        &mut self.core
    }

    /// The kind of the instruction that has stopped, if it could be decoded, and its block's cycles before it.
    pub fn stopped_at(&self) -> Option<(Kind, u64)> {
        let Stopped::At { block, op } = self.stopped? else { return None };
        let block = &self.core.blocks[block];
        Some((block.insns[op].kind, block.cycles_before(op)))
    }

    #[inline]
    pub fn held_access(&mut self) -> Option<Access> {
        let core = &mut *self.core;
        let outside = core.outside.as_ref()?;
        let Held { site, address, region, loaded } = outside.held.as_ref()?;
        let atomicity = site.atomicity();
        let is_device = outside.regions[*region].target == Target::Device;
        let writes = site.probe.write && !(is_device && atomicity == Atomicity::Locked && loaded.is_none());
        Some(Access {
            kind: if writes { AccessKind::Store } else { AccessKind::Load },
            atomicity,
            address: *address,
            bytes: site.bytes,
            value: if writes && is_device { written_value(&site.insn, &core.hart, loaded.unwrap_or(0)) } else { 0 },
            region: *region,
            cycle: core.cycles + site.cycles_before,
            spot: Spot { context: core.stacks.current_context(), pc: site.pc },
        })
    }

    #[inline]
    pub fn need(&self) -> Option<Need> {
        let held = self.core.outside.as_ref()?.held.as_ref()?;
        Some(self.core.need(&held.site, held.address, held.region))
    }

    /// Performs the held access.
    #[inline]
    pub fn perform(&mut self, answer: &Answer, memory: &mut Memory) -> Performed {
        let core = &mut *self.core;
        let held = core.outside().held.take().expect("an access is held");
        let Held { ref site, address, region, loaded } = held;
        if core.outside().regions[region].target == Target::Device {
            if answer.is_fault {
                return Performed::Faulted;
            }
            if site.atomicity() == Atomicity::Locked && loaded.is_none() {
                core.outside().held = Some(Held { loaded: Some(answer.value), ..held });
                return Performed::Half;
            }
            complete_access(&site.insn, core.xlen, &mut core.hart, address, loaded.unwrap_or(answer.value));
            return Performed::Done(held.site);
        }
        let is_cached = core.caches(region) && core.need(site, address, region) != Need::Failure;
        if execute(&site.insn, core.xlen, &mut core.hart, memory).is_err() {
            return Performed::Faulted;
        }
        if is_cached {
            core.memory_model.watch(address, false);
            core.serve(site, address);
            core.memory_model.watch(address, answer.watches);
        }
        Performed::Done(held.site)
    }

    /// Runs the rest of the quantum after the access at `site`. Returns whether an instruction stopped it.
    #[inline]
    pub fn resume(&mut self, site: &Site, world: &mut dyn World, thread: ThreadId) -> bool {
        let (core, memory) = (&mut *self.core, world.memory());
        let flow = match &mut self.executor {
            #[cfg(target_arch = "x86_64")]
            Executor::Jit(jit) if site.after != 0 => jit.run_after(core, site.after, memory),
            executor => match core.run_block::<false>(site.block, site.probe.op + 1, Probed::Earlier, memory) {
                Flow::Next => executor.run(core, memory),
                flow => flow,
            },
        };
        core.start_offload(thread);
        self.stopped = if let Flow::Stopped(stopped) = flow { Some(stopped) } else { None };
        if core.outside().held.is_none() {
            world.hart(thread).clone_from(&core.hart);
        }
        self.stopped.is_some()
    }

    /// Counts the block in which the core has stopped for good. The instruction there may have `retired`.
    pub fn abandon(&mut self, retired: bool) {
        if let Some(Stopped::At { block, op }) = self.stopped.take() {
            self.core.count_stopped(block, op, retired);
        }
    }
}
