//! Runs and counts blocks one instruction at a time: the checker of translated code, and its slow path.

use whyslow_guest::{Exception, Hart, Memory};
use whyslow_isa::Control;
use whyslow_isa::riscv::{Insn, Kind, Precision};
use whyslow_machine::Carry;
use whyslow_machine::runtime::{BtbIndex, Foresight, Misses, Record, Served};
use whyslow_stacks::Site;

use super::block::BlockId;
use super::core::{Core, SP};
use super::front_end::{EntryMisses, WrongPathMisses};
use super::semantics;
use crate::regions::Request;

/// The alternate link register. Its callees are millicode, which may return with another stack pointer.
pub const MILLICODE_LINK: u8 = 5;

/// The register that points at the words of a request.
const REQUEST: usize = 14;

/// Why the instruction at `hart.pc` needs the guest's world.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped {
    /// It cannot be fetched or decoded.
    Undecodable(Exception),
    /// It is operation `op` of a block. Those before it have run, and [`Core::count_stopped`] must count them.
    At { block: BlockId, op: usize },
}

/// How a block ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// `hart.pc` and `carry` say which block is next.
    Next,
    /// As `Next`, but the exit found the budget spent.
    QuantumOver,
    Stopped(Stopped),
}

/// Which probes were made before the interpreter took over a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probed {
    /// None: the block is entered afresh.
    Nothing,
    /// The fetch probes, and those of the operations before the first one to run.
    Earlier,
    /// Those, and that of the first operation to run.
    Current,
}

impl Core {
    /// Runs until the quantum is over or an instruction stops.
    pub fn interpret(&mut self, memory: &mut Memory) -> Flow {
        loop {
            let flow = self.step(memory);
            if flow != Flow::Next {
                return flow;
            }
        }
    }

    /// Runs the block at `hart.pc`.
    pub fn step(&mut self, memory: &mut Memory) -> Flow {
        match self.block_here(memory) {
            Ok(id) => {
                self.fire_mark(id, memory);
                self.run_block::<false>(id, 0, Probed::Nothing, memory)
            }
            Err(exception) => Flow::Stopped(Stopped::Undecodable(exception)),
        }
    }

    /// Comes before a block is entered afresh.
    pub fn fire_mark(&mut self, id: BlockId, memory: &Memory) {
        if let Some(mark) = self.blocks[id].mark {
            self.triggers.fire(mark, &mut self.stacks);
            if self.triggers.is_over() {
                self.end_quantum();
            }
            let (isa, block) = (self.blocks.machine.isa, self.xlen.address(self.hart.x[REQUEST]));
            if mark.may_be_request
                && let Some(request) = Request::read(isa, self.blocks[id].pc, block, memory)
            {
                // Only Callgrind's rules have replies, and they are for x86-64.
                self.triggers.regions.follow(request, &mut self.stacks);
            }
            self.tell_heap_of_region();
        }
        if let Some(signature) = self.blocks[id].allocator {
            self.enter_allocator(signature);
        }
        if self.blocks[id].is_timed {
            for function in self.triggers.timed_at(self.blocks[id].pc) {
                self.stacks.time_call(function, self.cycles);
            }
        }
    }

    /// Runs a block from operation `from_op`, which may be its length, and takes its exit. Sets `hart.pc` itself, and
    /// `notes` if `TRACED`.
    pub fn run_block<const TRACED: bool>(
        &mut self,
        id: BlockId,
        from_op: usize,
        probed: Probed,
        memory: &mut Memory,
    ) -> Flow {
        if let accelerator @ Some(_) = self.blocks[id].accelerator {
            self.offload.reached = accelerator;
            self.end_quantum();
            return Flow::QuantumOver;
        }
        if TRACED {
            self.notes.clear();
        }
        for line in 0..if probed == Probed::Nothing { self.blocks[id].lines.len() } else { 0 } {
            let served = self.probe_fetch(id, line);
            if TRACED && served != Served::HIT {
                self.notes.fetches.push((self.blocks[id].lines[line].0, served));
            }
        }
        if self.outside.is_some() {
            return self.run_gated(id, from_op, probed, memory);
        }
        let block = &self.blocks[id];
        self.hart.pc = block.address_of(from_op);
        let first_probe = from_op + usize::from(probed == Probed::Current);
        let mut probes = block.probes.iter().skip_while(|probe| probe.op < first_probe).peekable();
        let variables = block.plan.variable.iter().zip(&block.variable_slots);
        let mut variables = variables.skip_while(|(variable, _)| variable.op < from_op).peekable();
        let counters = self.stacks.counters();
        let mut taken = block.can_jump();
        let mut stored_to_watched = false;
        let mut stopped_at = None;
        for (op, insn) in block.insns.iter().enumerate().skip(from_op) {
            let (a, b) = (self.hart.x[usize::from(insn.rs1)], self.hart.x[usize::from(insn.rs2)]);
            let address = semantics::effective_address(insn, self.xlen, &self.hart);
            if TRACED {
                self.notes.addresses[op] = address;
            }
            if let Some(probe) = probes.next_if(|probe| probe.op == op) {
                let misses = misses(counters, probe.slot);
                let before = *misses;
                let served = self.scratchpads.serve(address, probe.write, misses).unwrap_or_else(|| {
                    if self.predictor.description.data_miss_replays && !self.memory_model.holds_data(address) {
                        self.predictor.replay();
                    }
                    self.memory_model.serve(address, if probe.write { Record::STORE } else { Record::LOAD }, misses)
                });
                if let Some(watch) = self.heap.as_mut().filter(|_| misses.first_level > before.first_level) {
                    watch.miss(&mut self.miss_log, address, misses.last_level - before.last_level);
                }
                self.cycles += u64::from(served.stall);
                if TRACED && served != Served::HIT {
                    self.notes.misses.push((op, served));
                }
            }
            if let Some((variable, &slot)) = variables.next_if(|(variable, _)| variable.op == op) {
                let (a, b) = operands(insn, &self.hart);
                let extra = variable.extra.get(a, b).saturating_sub(variable.slack);
                if TRACED {
                    self.notes.extra_cycles += variable.extra.get(a, b);
                }
                counters[slot as usize] += u64::from(extra);
                self.cycles += u64::from(extra);
            }
            if semantics::execute(insn, self.xlen, &mut self.hart, memory).is_err() {
                stopped_at = Some(op);
                break;
            }
            match insn.kind {
                Kind::Branch(condition) => taken = semantics::holds(condition, a, b),
                Kind::Store { .. } => stored_to_watched |= Self::watches(self.watched_line, address),
                _ => {}
            }
        }
        if stored_to_watched {
            self.end_quantum();
        }
        if let Some(op) = stopped_at {
            return Flow::Stopped(Stopped::At { block: id, op });
        }
        self.leave_block(id, taken)
    }

    pub(super) fn leave_block(&mut self, id: BlockId, taken: bool) -> Flow {
        self.count_exit(id, taken);
        self.predict(id, taken);
        let looks_at_budget = self.transfer(id, taken);
        self.stacks.reach(self.cycles);
        if looks_at_budget && self.budget <= 0 { Flow::QuantumOver } else { Flow::Next }
    }

    /// Counts a block that stopped at `op`, once the world has said whether that instruction `retired`.
    pub fn count_stopped(&mut self, id: BlockId, op: usize, retired: bool) {
        self.predictor.mispredicted = false;
        let block = &self.blocks[id];
        let ops = op + usize::from(retired);
        if ops == block.insns.len() {
            return self.count_exit(id, block.can_jump());
        }
        self.budget -= ops as i64;
        self.cycles += block.cycles_before(ops);
        self.carry = Carry::default();
        let slot = self.blocks.cut_short_slot(id, ops, &mut self.stacks);
        self.stacks.counters()[slot as usize] += 1;
    }

    fn count_exit(&mut self, id: BlockId, taken: bool) {
        let block = &self.blocks[id];
        let (edge, slots) = block.exit(taken);
        self.stacks.counters()[slots.runs as usize] += 1;
        self.budget -= block.insns.len() as i64;
        self.cycles += u64::from(block.cycles + edge.cycles);
        self.carry.clone_from(&edge.carry);
    }

    fn probe_fetch(&mut self, id: BlockId, line: usize) -> Served {
        let (address, slot) = self.blocks[id].lines[line];
        if self.outside.is_some() {
            self.note_fetch(address, self.blocks[id].fetcher_of(address));
        }
        if line > 0 {
            let served = self.memory_model.serve(address, Record::FETCH, misses(self.stacks.counters(), slot));
            self.cycles += u64::from(served.stall);
            return served;
        }
        let entry = self.stacks.counters()[slot as usize..].as_mut_ptr().cast::<EntryMisses>();
        // SAFETY: the block reserved slots for this record of `u64`s, and a fetch does not touch the tallies.
        self.fetch_entry(address, unsafe { &mut *entry })
    }

    fn predict(&mut self, id: BlockId, taken: bool) {
        let block = &self.blocks[id];
        let btb = if block.can_jump() { self.predictor.btb_index(block.last_pc()) } else { BtbIndex::default() };
        match self.predictor.foresee(&block.front_end, btb, taken, self.hart.pc) {
            Foresight::Right => {}
            Foresight::TargetMiss => {
                self.stacks.counters()[block.taken.target_misses as usize] += 1;
                self.cycles += u64::from(block.plan.taken.target_miss_penalty);
            }
            Foresight::Wrong => {
                let (edge, slots) = block.exit(taken);
                self.stacks.counters()[slots.mispredicts() as usize] += 1;
                self.cycles += u64::from(edge.mispredict_penalty);
                self.fetch_wrong_path(id, taken);
            }
        }
    }

    fn fetch_wrong_path(&mut self, id: BlockId, taken: bool) {
        let block = &self.blocks[id];
        let path = &block.front_end.wrong_paths[usize::from(taken)];
        if let Some(address) = path.line {
            let last_line = block.lines.len() - 1;
            let counts = self.stacks.counters()[block.wrong_path_slot as usize..].as_mut_ptr();
            self.note_fetch(address, block.last_pc());
            // SAFETY: the block reserved slots for this record of `u64`s, and a fetch does not touch the tallies.
            self.fetch_wrong_line(address, unsafe { &mut *counts.cast::<WrongPathMisses>() });
            // Translated code relies on the block's last line being the one fetched last.
            self.probe_fetch(id, last_line);
        }
    }

    /// Moves the call stack along an exit that has led to `hart.pc`. Returns whether the exit looks at the budget.
    fn transfer(&mut self, id: BlockId, taken: bool) -> bool {
        let block = &self.blocks[id];
        let (pc, sp) = (self.hart.pc, self.hart.x[SP]);
        let site = Site {
            pc: block.last_pc(),
            link: if taken { block.link_slot } else { block.fall_link_slot },
            indirect: matches!(block.control, Control::IndirectJump | Control::IndirectCall),
        };
        match block.control {
            Control::None | Control::Branch | Control::Jump | Control::Trap => {
                if !block.function_range.contains(&pc) {
                    self.stacks.jump(site, self.functions.target(pc));
                }
                return taken && pc <= site.pc;
            }
            Control::Call | Control::IndirectCall => {
                let sp = if block.last().rd == MILLICODE_LINK { 0 } else { sp };
                self.stacks.call(site, self.functions.target(pc), block.end, sp);
            }
            Control::IndirectJump => self.stacks.indirect_jump(site, self.functions.target(pc), sp),
            Control::Return => {
                if self.stacks.try_return(pc, sp) {
                    return false;
                }
                self.stacks.unmatched_return(self.functions.target(pc), sp);
            }
        }
        true
    }
}

pub(super) fn misses(counters: &mut [u64], slot: u32) -> &mut Misses {
    let slots = &mut counters[slot as usize..][..Misses::SLOTS as usize];
    // SAFETY: `Misses` is `repr(C)` and consists of that many `u64`s.
    unsafe { &mut *slots.as_mut_ptr().cast() }
}

/// What the latency of a multiplication, a division or a root depends on.
pub(super) fn operands(insn: &Insn, hart: &Hart) -> (u64, u64) {
    let (rs1, rs2) = (usize::from(insn.rs1), usize::from(insn.rs2));
    match insn.kind {
        Kind::Float(_, Precision::Single) => (u64::from((hart.f[rs1] as u32) << 1 != 0), 0),
        Kind::Float(_, Precision::Double) => (u64::from(hart.f[rs1] << 1 != 0), 0),
        Kind::Reg(op) if op.is_word() => (hart.x[rs1] as i32 as u64, hart.x[rs2] as i32 as u64),
        _ => (hart.x[rs1], hart.x[rs2]),
    }
}
