//! Runs the calls that accelerators take over.
//!
//! The accelerator's time is charged when a call starts. The function then runs for its effects alone: nothing is
//! tallied, and the caches and the predictor do not see it. Its instructions still use up quanta, so the guest's clock
//! and the turns of its threads go on. Between quanta a call waits, while handlers and other threads run as usual.

use std::sync::Arc;

use whyslow_guest::{Memory, ThreadId};
use whyslow_isa::Control;
use whyslow_isa::riscv::Kind;
use whyslow_machine::{Accelerator, Carry, Machine};
use whyslow_profile::custom;
use whyslow_stacks::FunctionId;
use whyslow_symbols::Image;

use super::block::Surroundings;
use super::core::{Core, SP};
use super::interpreter::{Flow, Stopped};
use super::semantics;
use crate::functions::FunctionMap;
use crate::windows::Transfer;

const FIRST_ARGUMENT: usize = 10;
/// The world leaves a thread at most this far past an instruction that it has completed.
const LONGEST_STEP: u64 = 8;

/// The link-time addresses of the replaced functions in one image, each with its accelerator.
type Entries = Vec<(u64, usize)>;

/// Knows which functions the accelerators replace.
#[derive(Default)]
pub struct Replaced(Vec<(Arc<Image>, Entries)>);

impl Replaced {
    /// The accelerator that takes over when `function` is entered at `pc`.
    pub fn at(&mut self, pc: u64, function: FunctionId, functions: &FunctionMap, machine: &Machine) -> Option<usize> {
        let module = functions.module_of(function).filter(|_| !machine.accelerators.is_empty())?;
        let known = self.0.iter().position(|(image, _)| Arc::ptr_eq(image, &module.image)).unwrap_or_else(|| {
            let mut entries = Vec::new();
            for (index, accelerator) in machine.accelerators.iter().enumerate() {
                let found = accelerator.functions.iter().flat_map(|name| module.image.find(name));
                entries.extend(found.map(|entry| (entry, index)));
            }
            self.0.push((Arc::clone(&module.image), entries));
            self.0.len() - 1
        });
        self.0[known].1.iter().find(|entry| entry.0 == pc.wrapping_sub(module.bias)).map(|entry| entry.1)
    }
}

/// A call that has been paid for and has not returned.
struct Call {
    thread: ThreadId,
    accelerator: usize,
    is_counted: bool,
    entry_sp: u64,
    /// Where it last ran. A thread that is elsewhere is in a handler.
    pc: u64,
    sp: u64,
    /// Those of the calls that it has made itself.
    return_addresses: Vec<u64>,
}

/// The state of one accelerator.
#[derive(Clone, Default)]
pub struct Unit {
    /// The cycle from which it accepts another call.
    free_at: u64,
    pub was_called: bool,
    /// The arguments of some call held no size.
    pub lacked_size: bool,
    pub done: custom::Accelerator,
}

/// What all accelerators have done so far.
#[derive(Clone, Copy, Default)]
pub struct Offloaded {
    /// Counted or not.
    pub instructions: u64,
    /// Only those that were counted.
    pub cycles: u64,
}

#[derive(Default)]
pub struct Offload {
    pub units: Vec<Unit>,
    /// The accelerator whose function the last quantum ended at.
    pub reached: Option<usize>,
    /// The return that has just ended a call, for predictors other than the core's.
    pub returned: Option<Transfer>,
    pub total: Offloaded,
    calls: Vec<Call>,
    /// The call whose instruction waits for the world.
    stopped: Option<usize>,
}

impl Offload {
    pub fn new(machine: &Machine) -> Self {
        let unit = |accelerator: &Accelerator| Unit {
            done: custom::Accelerator { name: accelerator.name.clone(), ..Default::default() },
            ..Unit::default()
        };
        Self { units: machine.accelerators.iter().map(unit).collect(), ..Self::default() }
    }

    pub fn is_serving(&self, thread: ThreadId) -> bool {
        self.calls.iter().any(|call| call.thread == thread)
    }

    /// Whether the instruction that waits for the world is part of a call.
    pub fn has_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// The process is now a forked child, whose profile starts here.
    pub fn clear_counts(&mut self) {
        for Unit { done, .. } in &mut self.units {
            (done.calls, done.cycles, done.instructions) = (0, 0, 0);
        }
    }

    /// The process has become another program.
    pub fn abandon_calls(&mut self) {
        self.calls.clear();
    }
}

impl Core {
    /// Whether `thread` is in a call to an accelerator, or is about to start one.
    pub fn is_at_accelerator(&self, thread: ThreadId) -> bool {
        let next = || self.blocks.find(self.hart.pc, &self.carry).and_then(|id| self.blocks[id].accelerator);
        !self.offload.units.is_empty() && (self.offload.is_serving(thread) || next().is_some())
    }

    /// Pays for the call that the last quantum has reached, if any.
    pub fn start_offload(&mut self, thread: ThreadId) {
        let Some(index) = self.offload.reached.take() else { return };
        let (accelerator, unit) = (&self.blocks.machine.accelerators[index], &mut self.offload.units[index]);
        let work = accelerator.cycles(&self.hart.x[FIRST_ARGUMENT..]).unwrap_or_else(|latency| {
            unit.lacked_size = true;
            latency
        });
        let start = if accelerator.interval > 0 { unit.free_at.max(self.cycles) } else { self.cycles };
        let cycles = start - self.cycles + work;
        (unit.free_at, unit.was_called) = (start + u64::from(accelerator.interval), true);
        let (pc, sp, is_counted) = (self.hart.pc, self.hart.x[SP], self.stacks.is_counting());
        self.cycles += cycles;
        self.stacks.charge(pc, cycles);
        if is_counted {
            unit.done.calls += 1;
            unit.done.cycles += cycles;
            self.offload.total.cycles += cycles;
        }
        // One that a handler never came back to has lost its stack.
        self.offload.calls.retain(|call| (call.thread, call.entry_sp) != (thread, sp));
        let return_addresses = Vec::new();
        self.offload.calls.push(Call {
            thread,
            accelerator: index,
            is_counted,
            entry_sp: sp,
            pc,
            sp,
            return_addresses,
        });
    }

    /// Runs the quantum, if `thread` is in a call to an accelerator.
    pub fn continue_offload(&mut self, thread: ThreadId, memory: &mut Memory) -> Option<Flow> {
        let is_here = |call: &Call| {
            (call.thread, call.sp) == (thread, self.hart.x[SP]) && self.hart.pc.wrapping_sub(call.pc) <= LONGEST_STEP
        };
        let mut call = self.offload.calls.swap_remove(self.offload.calls.iter().position(is_here)?);
        let before = self.budget;
        let flow = self.run_unmodelled(&mut call, memory);
        self.count_offloaded(call.accelerator, call.is_counted, (before - self.budget) as u64);
        let Some(flow) = flow else {
            self.return_from_offload();
            return Some(Flow::QuantumOver);
        };
        (call.pc, call.sp) = (self.hart.pc, self.hart.x[SP]);
        self.offload.stopped = matches!(flow, Flow::Stopped(Stopped::At { .. })).then_some(self.offload.calls.len());
        self.offload.calls.push(call);
        Some(flow)
    }

    /// Counts the instruction that the world has dealt with, if it belongs to such a call.
    pub fn complete_offloaded(&mut self, retired: bool) -> bool {
        let Some(index) = self.offload.stopped.take() else { return false };
        let Call { accelerator, is_counted, .. } = self.offload.calls[index];
        self.budget -= i64::from(retired);
        self.count_offloaded(accelerator, is_counted, retired.into());
        true
    }

    fn count_offloaded(&mut self, accelerator: usize, is_counted: bool, instructions: u64) {
        self.offload.total.instructions += instructions;
        self.offload.units[accelerator].done.instructions += if is_counted { instructions } else { 0 };
    }

    /// `None` once the call has returned, or has been left by `longjmp` or an exception.
    fn run_unmodelled(&mut self, call: &mut Call, memory: &mut Memory) -> Option<Flow> {
        let Self { hart, blocks, functions, triggers, stacks, budget, .. } = self;
        let (carry, mut latest) = (Carry::default(), None);
        loop {
            let start = hart.pc;
            let id = match latest.filter(|&id| blocks[id].pc == start) {
                Some(id) => id,
                None => match blocks.get(start, &carry, &mut Surroundings { memory, functions, triggers, stacks }) {
                    Ok(id) => *latest.insert(id),
                    Err(exception) => return Some(Flow::Stopped(Stopped::Undecodable(exception))),
                },
            };
            let (block, mut stored_to_watched) = (&blocks[id], false);
            for (op, insn) in block.insns.iter().enumerate() {
                stored_to_watched |= matches!(insn.kind, Kind::Store { .. })
                    && Self::watches(self.watched_line, semantics::effective_address(insn, self.xlen, hart));
                if semantics::execute(insn, self.xlen, hart, memory).is_err() {
                    *budget -= op as i64;
                    return Some(Flow::Stopped(Stopped::At { block: id, op }));
                }
            }
            *budget -= block.insns.len() as i64;
            match block.control {
                Control::Call | Control::IndirectCall => call.return_addresses.push(block.end),
                Control::Return if call.return_addresses.pop_if(|address| *address == hart.pc).is_some() => {}
                Control::Return if hart.x[SP] >= call.entry_sp => {
                    let (pc, end) = (block.last_pc(), block.end);
                    self.offload.returned = Some(Transfer { pc, end, control: Control::Return, target: hart.pc });
                    return None;
                }
                _ => {}
            }
            if *budget <= 0 || stored_to_watched {
                return Some(Flow::QuantumOver);
            }
        }
    }

    fn return_from_offload(&mut self) {
        let (pc, sp) = (self.hart.pc, self.hart.x[SP]);
        if !self.stacks.try_return(pc, sp) {
            self.stacks.unmatched_return(self.functions.target(pc), sp);
        }
        self.predictor.pop_return();
        self.predictor.mispredicted = false;
        self.carry = Carry::default();
    }
}
