//! Turns steps into operations: code chosen for the host, and operands as places in the register file.

use rustc_hash::FxHashMap;

use super::allocate::Allocation;
use super::ir::{Action, Body, Register, Step, Value};
use crate::Engine;
use crate::run::{Callable, Code, Op, Program, Slot, select};

struct Encoder<'p> {
    program: &'p mut Program,
    engine: Engine,
    narrow_slots: u32,
    constants: FxHashMap<Value, Slot>,
}

/// `bodies` come with their functions' addresses, the kernel first. All use the same slots, and a call saves the caller's.
pub(super) fn encode(program: &mut Program, bodies: Vec<(u64, Body)>, engine: Engine) {
    let allocations: Vec<Allocation> = bodies.iter().map(|(_, body)| Allocation::new(body)).collect();
    let [narrow_slots, wide_slots] = [0, 1].map(|class| allocations.iter().map(|a| a.counts[class]).max().unwrap_or(0));
    program.register_rows = (narrow_slots + 2 * wide_slots) as usize;
    program.true_lanes = select::true_lanes(engine);
    let mut encoder = Encoder { program, engine, narrow_slots, constants: FxHashMap::default() };
    for ((address, body), allocation) in bodies.into_iter().zip(&allocations) {
        encoder.function(address, body, allocation);
    }
}

impl Encoder<'_> {
    fn register(&self, register: Register, allocation: &Allocation) -> Slot {
        let slot = allocation.slots[register.number as usize];
        Slot::register(if register.wide { self.narrow_slots + 2 * slot } else { slot }, register.wide)
    }

    fn value(&mut self, value: Value, allocation: &Allocation) -> Slot {
        match value {
            Value::Register(register) => self.register(register, allocation),
            Value::Constant { constant, wide } => *self.constants.entry(value).or_insert_with(|| {
                self.program.constant_rows += 1 + usize::from(wide);
                let slot = Slot::constant(self.program.constant_rows as u32, wide);
                self.program.constants.push((slot, constant));
                slot
            }),
        }
    }

    fn function(&mut self, address: u64, body: Body, allocation: &Allocation) {
        let first = self.program.code.len();
        let slots = |registers: &[Register]| registers.iter().map(|&r| self.register(r, allocation)).collect();
        let (parameters, undefined) = (slots(&body.parameters), slots(&allocation.undefined));
        self.program.callables.insert(address, self.program.functions.len());
        self.program.functions.push(Callable {
            entry: first as u32,
            parameters,
            undefined,
            frame_bytes: body.frame_bytes,
        });
        for (index, block) in body.blocks.into_iter().enumerate() {
            let ops = block.steps.into_iter().map(|step| self.op(step, allocation)).collect();
            let end = block.end;
            let is_call = end.transfer == super::ir::Transfer::Call;
            let saved = is_call.then(|| allocation.live_across(index)).into_iter().flatten();
            let code = Code {
                ops,
                weight: block.weight,
                transfer: end.transfer,
                saved: saved.map(|register| self.register(register, allocation)).collect(),
                results: end.results.iter().map(|&register| self.register(register, allocation)).collect(),
                sources: end.sources.iter().map(|&value| self.value(value, allocation)).collect(),
                targets: end.targets.iter().map(|target| (first + target) as u32).collect(),
                join: end.join.map(|join| (first + join) as u32),
                origin: end.origin,
            };
            self.program.code.push(code);
        }
    }

    fn op(&mut self, step: Step, allocation: &Allocation) -> Op {
        let general = select::action(&step, self.engine);
        let run = select::shortcut(&step, self.engine).unwrap_or(general);
        let mut sources = [Slot::NONE; 4];
        sources.iter_mut().zip(&step.sources).for_each(|(slot, &value)| *slot = self.value(value, allocation));
        let counter = match step.action {
            Action::Load(_) | Action::Store(_) | Action::Atomic(..) => &mut self.program.access_sites,
            Action::Poll => &mut self.program.poll_sites,
            _ => &mut 0,
        };
        let site = std::mem::replace(counter, *counter + 1);
        Op {
            run: select::guard(&step, self.engine).unwrap_or(run),
            unguarded: run,
            general,
            guard: step.guard.map_or(Slot::NONE, |guard| self.value(guard.predicate, allocation)),
            result: step.result.map_or(Slot::NONE, |register| self.register(register, allocation)),
            sources,
            site: site as u32,
            origin: step.origin,
            action: step.action,
        }
    }
}
