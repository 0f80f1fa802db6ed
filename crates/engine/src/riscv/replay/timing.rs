//! Takes a recorded path through the blocks, caches and predictor of a core, as the interpreter would.

use whyslow_isa::Control;
use whyslow_machine::runtime::{BtbIndex, Foresight, Misses, Record};
use whyslow_machine::{Carry, Machine};

use super::{Recording, Step};
use crate::Error;
use crate::riscv::Core;
use crate::riscv::block::{BlockId, Surroundings};
use crate::riscv::front_end::WrongPathMisses;
use crate::triggers::Triggers;

/// What is remembered of a block, so that most runs of it look nothing up.
#[derive(Clone, Copy, Default)]
struct Links {
    btb: Option<BtbIndex>,
    /// The block that each way out led to last, by whether it is taken.
    next: [Option<BlockId>; 2],
}

struct Replay<'a> {
    core: Core,
    recording: &'a mut Recording,
    /// By step.
    cycles: Vec<u64>,
    is_straight: Vec<bool>,
    /// By block.
    links: Vec<Links>,
}

impl Recording {
    /// What [`Step::cycles`] would be on an in-order `machine`, for each step. As in a trace, the cost of a jump or a
    /// misprediction falls on the instruction after it.
    pub fn cycles_on(&mut self, machine: &Machine) -> Result<Vec<u64>, Error> {
        let core = Core::new(machine, machine.isa.xlen(), false, Triggers::new(None, None));
        let mut core = core.map_err(Error::HostMemory)?;
        // The core only borrows the functions, to find what its scratchpads hold.
        std::mem::swap(&mut core.functions, &mut self.functions);
        let placed = core.place_scratchpads();
        std::mem::swap(&mut core.functions, &mut self.functions);
        placed.map_err(Error::Hardware)?;
        let (cycles, is_straight) = (vec![0; self.steps.len()], self.steps.iter().map(Step::is_straight).collect());
        let mut replay = Replay { core, recording: self, cycles, is_straight, links: Vec::new() };
        replay.run();
        let timed = |(cycles, step): (u64, &Step)| if step.from.is_some() { cycles } else { 0 };
        Ok(replay.cycles.into_iter().zip(&self.steps).map(timed).collect())
    }
}

impl Replay<'_> {
    fn run(&mut self) {
        let (mut at, mut way) = (0, None);
        while at < self.recording.path.len() {
            let Some(id) = self.block_at(self.pc(at), way.take()) else {
                // The program has overwritten this code since.
                at += 1;
                continue;
            };
            let length = self.core.blocks[id].insns.len();
            let rest = self.recording.path[at + 1..].iter().take(length - 1);
            let retired = 1 + rest.take_while(|&&step| self.is_straight[step as usize]).count();
            self.pass(id, at, retired);
            at += retired;
            if let Some(&next) = self.recording.path.get(at).filter(|_| retired == length) {
                let (block, target) = (&self.core.blocks[id], self.pc(at));
                let taken = block.can_jump() && (block.control != Control::Branch || target != block.end);
                self.cycles[next as usize] += self.leave(id, taken, target);
                way = Some((id, taken));
            }
        }
    }

    fn pc(&self, commit: usize) -> u64 {
        self.recording.steps[self.recording.path[commit] as usize].to.pc
    }

    /// The block at `pc`, for the hazards that the `way` out of another brings.
    fn block_at(&mut self, pc: u64, way: Option<(BlockId, bool)>) -> Option<BlockId> {
        let Core { blocks, triggers, stacks, .. } = &mut self.core;
        let last_time = way.and_then(|(from, taken)| self.links[from.0 as usize].next[usize::from(taken)]);
        if last_time.is_some_and(|id| blocks[id].pc == pc) {
            return last_time;
        }
        let carry = way.map_or_else(Carry::default, |(from, taken)| blocks[from].exit(taken).0.carry.clone());
        let Recording { memory, functions, .. } = &mut *self.recording;
        let id = blocks.get(pc, &carry, &mut Surroundings { memory, functions, triggers, stacks }).ok()?;
        self.links.resize(self.links.len().max(id.0 as usize + 1), Links::default());
        if let Some((from, taken)) = way {
            self.links[from.0 as usize].next[usize::from(taken)] = Some(id);
        }
        Some(id)
    }

    /// Charges the first `retired` instructions of a block, which start at commit `at`.
    fn pass(&mut self, id: BlockId, at: usize, retired: usize) {
        let Core { blocks, memory_model, predictor, scratchpads, .. } = &mut self.core;
        let (block, misses) = (&blocks[id], &mut Misses::default());
        let (path, details) = (&self.recording.path[at..][..retired], &self.recording.details[at..][..retired]);
        let cycles = &mut self.cycles[..];
        let mut charge = |op: usize, amount: u32| cycles[path[op] as usize] += u64::from(amount);
        for &(address, _) in &block.lines {
            let stall = memory_model.fetch(address, misses);
            if stall > 0 {
                charge(block.op_at(address).min(retired - 1), stall);
            }
        }
        for (op, &planned) in block.plan.cycles[..retired].iter().enumerate() {
            charge(op, planned);
        }
        for probe in block.probes.iter().filter(|probe| probe.op < retired) {
            let address = details[probe.op];
            if let Some(served) = scratchpads.serve(address, probe.write, misses) {
                charge(probe.op, served.stall);
                continue;
            }
            if predictor.description.data_miss_replays && !memory_model.holds_data(address) {
                predictor.replay();
            }
            let kind = if probe.write { Record::STORE } else { Record::LOAD };
            charge(probe.op, memory_model.serve(address, kind, misses).stall);
        }
        for variable in block.plan.variable.iter().filter(|variable| variable.op < retired) {
            let extra = variable.extra.0.get(details[variable.op] as usize).map_or(0, |&extra| u32::from(extra));
            charge(variable.op, extra.saturating_sub(variable.slack));
        }
    }

    /// The cycles of a way out of a block, to `target`.
    fn leave(&mut self, id: BlockId, taken: bool, target: u64) -> u64 {
        let core = &mut self.core;
        let block = &core.blocks[id];
        let edge = block.exit(taken).0;
        let btb = &mut self.links[id.0 as usize].btb;
        let btb = *btb.get_or_insert_with(|| core.predictor.btb_index(block.last_pc()));
        let foresight = core.predictor.foresee(&block.front_end, btb, taken, target);
        let penalty = match foresight {
            Foresight::Right => 0,
            Foresight::TargetMiss => edge.target_miss_penalty,
            Foresight::Wrong => edge.mispredict_penalty,
        };
        core.cycles = u64::from(edge.cycles + penalty);
        let wrong_path = block.front_end.wrong_path(taken).filter(|_| foresight == Foresight::Wrong);
        if let Some((address, &(last_line, _))) = wrong_path.and_then(|path| path.line).zip(block.lines.last()) {
            core.fetch_wrong_line(address, &mut WrongPathMisses { first_level: 0, last_level: 0 });
            core.cycles += u64::from(core.memory_model.fetch(last_line, &mut Misses::default()));
        }
        core.cycles
    }
}
