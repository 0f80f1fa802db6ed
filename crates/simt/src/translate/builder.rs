//! Walks a function's scopes, labels and declarations, and collects the blocks.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_ptx::{Directive, Function, Instruction, Linkage, Names, Operand, Space, Statement, Type, Variable};

use super::ir::*;
use super::{Refusal, Unit};
use crate::module::Origin;
use crate::run::Special;
use crate::scalar::Pure;
use crate::{FaultKind, MAX_PARAMETER_BYTES, MAX_STACK_BYTES};

/// What a name stands for.
#[derive(Clone, Copy)]
pub(super) enum Binding {
    /// Registers, which are made when first used.
    Registers {
        group: u32,
        ty: Type,
        vector: u32,
    },
    /// A parameter of a call, kept in registers of four bytes each.
    Words {
        group: u32,
        count: u32,
    },
    KernelParameter {
        offset: u32,
        bytes: u32,
    },
    Memory {
        space: Space,
        address: Value,
    },
    /// A local variable, at this offset in the frame.
    Frame(u32),
}

/// The state that belongs to one function's text, whether inlined or not.
#[derive(Default)]
pub(super) struct Scope<'m> {
    pub item: usize,
    pub names: Names<Binding>,
    /// For each open scope: a label's block, and the directive that it names, if any.
    labels: Vec<FxHashMap<&'m str, (usize, Option<&'m Directive>)>>,
    instructions: usize,
    pub caller: Option<u32>,
    /// Where `ret` leads; nowhere in a kernel.
    pub return_block: Option<usize>,
    pub is_instrumentation: bool,
}

pub(super) struct Builder<'u, 'm> {
    pub unit: &'u mut Unit<'m>,
    pub body: Body,
    pub scope: Scope<'m>,
    /// The items of the functions being lowered, outermost first.
    pub inlining: Vec<usize>,
    pub current: usize,
    pub guard: Option<Guard>,
    pub origin: u32,
    pub lowered: usize,
    pub frame_top: u32,
    pub carry: Register,
    groups: u32,
    pub named: FxHashMap<(u32, u32, u32), Register>,
}

pub(super) fn lower(unit: &mut Unit, item: usize) -> Result<Body, Refusal> {
    let function = unit.module.function(item).ok_or("it is not a function")?;
    let origin = unit.origins.len() as u32;
    unit.origins.push(Origin { function: item, instruction: 0, caller: None });
    let mut builder = Builder {
        unit,
        body: Body { blocks: vec![Block::default()], registers: 1, ..Body::default() },
        scope: Scope::default(),
        inlining: Vec::new(),
        current: 0,
        guard: None,
        origin,
        lowered: 0,
        frame_top: 0,
        carry: Register { number: 0, wide: false },
        groups: 0,
        named: FxHashMap::default(),
    };
    if function.is_kernel {
        builder.kernel(item, function)?;
    } else {
        builder.callable(item, function)?;
    }
    Ok(builder.body)
}

impl<'m> Builder<'_, 'm> {
    fn kernel(&mut self, item: usize, function: &'m Function) -> Result<(), Refusal> {
        self.scope.item = item;
        self.inlining.push(item);
        for (parameter, place) in function.parameters.iter().zip(&self.unit.parameters) {
            let binding = Binding::KernelParameter { offset: place.start as u32, bytes: place.len() as u32 };
            self.scope.names.declare(parameter, binding);
        }
        self.statements(function.body.as_deref().unwrap_or_default())?;
        self.end(Transfer::Exit, Vec::new(), Vec::new());
        Ok(())
    }

    pub fn statements(&mut self, statements: &'m [Statement]) -> Result<(), Refusal> {
        let mut labels = FxHashMap::default();
        for (index, statement) in statements.iter().enumerate() {
            if let Statement::Label(name) = statement {
                let directive =
                    if let Some(Statement::Directive(d)) = statements.get(index + 1) { Some(d) } else { None };
                labels.insert(name.as_str(), (self.new_block(), directive));
            }
        }
        self.scope.labels.push(labels);
        self.scope.names.enter();
        for statement in statements {
            match statement {
                Statement::Label(name) => {
                    let (block, _) = self.label(name)?;
                    self.continue_at(block);
                    self.scope.is_instrumentation |= name.starts_with("$whyslow_begin");
                    self.scope.is_instrumentation &= !name.starts_with("$whyslow_end");
                }
                Statement::Variable(variable) => _ = self.declare(variable)?,
                Statement::Instruction(instruction) => self.instruction(instruction),
                Statement::Scope(inner) => self.statements(inner)?,
                Statement::Loc(_) | Statement::Directive(_) => {}
            }
        }
        self.scope.names.leave();
        self.scope.labels.pop();
        Ok(())
    }

    fn label(&self, name: &str) -> Result<(usize, Option<&'m Directive>), Refusal> {
        let found = self.scope.labels.iter().rev().find_map(|labels| labels.get(name));
        found.copied().ok_or_else(|| format!("the label {name} is not defined"))
    }

    pub fn declare(&mut self, variable: &'m Variable) -> Result<Binding, Refusal> {
        self.groups += 1;
        let binding = match variable.space {
            Space::Reg if variable.ty == Type::B128 => {
                Binding::Registers { group: self.groups, ty: Type::B64, vector: 2 }
            }
            Space::Reg => Binding::Registers { group: self.groups, ty: variable.ty, vector: variable.vector },
            Space::Param if variable.bytes() > MAX_PARAMETER_BYTES => {
                return Err(format!("{} takes more than {MAX_PARAMETER_BYTES} bytes", variable.name));
            }
            Space::Param => Binding::Words { group: self.groups, count: variable.bytes().div_ceil(4) as u32 },
            Space::Local => Binding::Frame(self.frame_place(variable)?),
            _ => self.static_variable(variable)?,
        };
        self.scope.names.declare(variable, binding);
        Ok(binding)
    }

    pub fn frame_place(&mut self, variable: &Variable) -> Result<u32, Refusal> {
        let start = u64::from(self.frame_top).next_multiple_of(variable.alignment().max(8));
        let end = start.saturating_add(variable.bytes());
        if end > MAX_STACK_BYTES.into() {
            return Err(format!("its local variables take more than {MAX_STACK_BYTES} bytes"));
        }
        self.frame_top = end as u32;
        self.body.frame_bytes = self.body.frame_bytes.max(self.frame_top);
        Ok(start as u32)
    }

    pub fn static_variable(&mut self, variable: &'m Variable) -> Result<Binding, Refusal> {
        let unit = &mut *self.unit;
        let address = match variable.space {
            Space::Shared if variable.linkage == Some(Linkage::Extern) => {
                unit.dynamic_alignment = unit.dynamic_alignment.max(variable.alignment());
                Value::Constant { constant: Constant::DynamicSharedAddress, wide: false }
            }
            Space::Shared => {
                let address = unit.shared_addresses.entry(variable).or_insert_with(|| {
                    let start = unit.shared_bytes.next_multiple_of(variable.alignment());
                    unit.shared_bytes = start + variable.bytes().min(u32::MAX.into());
                    start
                });
                Value::bits(*address, false)
            }
            _ => match unit.module.globals.get(&variable.name) {
                Some(range) => Value::bits(range.start, true),
                None => return Err(format!("{} is defined in another module", variable.name)),
            },
        };
        Ok(Binding::Memory { space: variable.space, address })
    }

    pub fn frame_address(&mut self, offset: u32) -> Result<Value, Refusal> {
        let offset = Value::bits(offset.into(), false);
        if self.inlining[0] == self.unit.functions[0] {
            return Ok(offset);
        }
        let base = self.step(Action::Special(Special::Frame), false, Vec::new());
        self.compute("add.u32", &[base, offset])
    }

    /// What cannot be translated becomes a step that fails, so that it matters only if a thread reaches it.
    fn instruction(&mut self, instruction: &'m Instruction) {
        let Scope { item, instructions, caller, .. } = self.scope;
        self.origin = self.unit.origins.len() as u32;
        self.unit.origins.push(Origin { function: item, instruction: instructions, caller });
        self.scope.instructions += 1;
        self.lowered += 1;
        self.body.blocks[self.current].weight += 1;
        if let Err(refusal) = self.guarded(instruction) {
            self.effect(Action::Fail(FaultKind::Unsupported, refusal), Vec::new());
        }
        self.guard = None;
    }

    fn guarded(&mut self, instruction: &'m Instruction) -> Result<(), Refusal> {
        let Some(guard) = &instruction.guard else { return self.dispatch(instruction) };
        let mut predicate = self.source(&Operand::Name(guard.predicate.clone()), Type::Pred)?;
        let opcode = instruction.opcode.as_str();
        let waits = matches!(opcode, "bar" | "barrier" | "shfl" | "vote" | "match" | "redux" | "elect");
        if waits || matches!(opcode, "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt") {
            let transfer = Transfer::Branch { first_if: guard.negated == (opcode == "bra") };
            if let ("bra", [Operand::Name(label)]) = (opcode, &instruction.operands[..]) {
                let (next, taken) = (self.new_block(), self.label(label)?.0);
                self.end(transfer, vec![predicate], vec![next, taken]);
                self.current = next;
                return Ok(());
            }
            let (inside, after) = (self.new_block(), self.new_block());
            self.end(transfer, vec![predicate], vec![inside, after]);
            self.current = inside;
            if let Err(refusal) = self.dispatch(instruction) {
                self.effect(Action::Fail(FaultKind::Unsupported, refusal), Vec::new());
            }
            self.continue_at(after);
            return Ok(());
        }
        if instruction.written().contains(&guard.predicate.as_str()) {
            predicate = self.step(Action::Copy, false, vec![predicate]);
        }
        self.guard = Some(Guard { predicate, negated: guard.negated });
        self.dispatch(instruction)
    }

    fn dispatch(&mut self, instruction: &'m Instruction) -> Result<(), Refusal> {
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            ("bra", [Operand::Name(label)]) => self.end(Transfer::Jump, Vec::new(), vec![self.label(label)?.0]),
            ("brx", [index, Operand::Name(table)]) => {
                let labels = self.label(table)?.1.ok_or("its table of targets is missing")?.arguments();
                let targets = labels.map(|label| Ok(self.label(label)?.0)).collect::<Result<_, Refusal>>()?;
                let index = self.source(index, Type::U32)?;
                self.end(Transfer::Switch, vec![index], targets);
            }
            ("ret", []) if self.scope.return_block.is_some() => {
                self.end(Transfer::Jump, Vec::new(), Vec::from_iter(self.scope.return_block));
            }
            ("ret" | "exit", []) => self.end(Transfer::Exit, Vec::new(), Vec::new()),
            ("trap" | "brkpt", []) => {
                self.effect(Action::Fail(FaultKind::Trap, "the kernel trapped".into()), Vec::new());
                self.end(Transfer::Unreachable, Vec::new(), Vec::new());
            }
            ("call", _) => self.call(instruction)?,
            ("ld" | "ldu" | "st" | "atom" | "red" | "cvta" | "isspacep", _) => self.memory(instruction)?,
            ("cp", _) => self.copy(instruction)?,
            ("mbarrier", _) => self.memory_barrier(instruction)?,
            ("bar" | "barrier" | "shfl" | "vote" | "match" | "redux" | "elect" | "activemask", _) => {
                self.cooperate(instruction)?;
            }
            // Memory is sequentially consistent, and there are no caches or timers to steer.
            ("membar" | "fence" | "prefetch" | "prefetchu" | "applypriority" | "discard", _)
            | ("nanosleep" | "pmevent" | "griddepcontrol" | "setmaxnreg", _) => {}
            ("createpolicy", [policy, ..]) => self.assign(policy, Value::bits(0, true), Type::B64)?,
            _ => self.computation(instruction)?,
        }
        Ok(())
    }

    pub fn new_block(&mut self) -> usize {
        self.body.blocks.push(Block::default());
        self.body.blocks.len() - 1
    }

    /// Ends the current block. What follows is unreachable until a label.
    pub fn end(&mut self, transfer: Transfer, sources: Vec<Value>, targets: Vec<usize>) {
        self.body.blocks[self.current].end = End { transfer, sources, targets, origin: self.origin, ..End::default() };
        self.current = self.new_block();
    }

    /// Ends the current block with a transfer that comes back with narrow results.
    pub fn suspend(&mut self, transfer: Transfer, sources: Vec<Value>, results: usize) -> Vec<Value> {
        let results: Vec<Register> = (0..results).map(|_| self.register(false)).collect();
        let values = results.iter().copied().map(Value::Register).collect();
        let next = self.new_block();
        let end = End { transfer, sources, results, targets: vec![next], join: None, origin: self.origin };
        self.body.blocks[std::mem::replace(&mut self.current, next)].end = end;
        values
    }

    pub fn continue_at(&mut self, block: usize) {
        let end = End { transfer: Transfer::Jump, targets: vec![block], origin: self.origin, ..End::default() };
        self.body.blocks[std::mem::replace(&mut self.current, block)].end = end;
    }

    pub fn register(&mut self, wide: bool) -> Register {
        self.body.registers += 1;
        Register { number: self.body.registers - 1, wide }
    }

    fn push(&mut self, action: Action, result: Option<Register>, merges: bool, sources: Vec<Value>) {
        let step =
            Step { action, guard: self.guard, result, merges, is_for_leader: false, sources, origin: self.origin };
        self.body.blocks[self.current].steps.push(step);
    }

    pub fn effect(&mut self, action: Action, sources: Vec<Value>) {
        self.push(action, None, false, sources);
    }

    /// A step into a new register.
    pub fn step(&mut self, action: Action, wide: bool, sources: Vec<Value>) -> Value {
        let result = self.register(wide);
        self.push(action, Some(result), false, sources);
        Value::Register(result)
    }

    /// A step into a register that may hold something already.
    pub fn step_into(&mut self, result: Register, action: Action, sources: Vec<Value>) {
        self.push(action, Some(result), self.guard.is_some(), sources);
    }

    pub fn pure(&mut self, name: &str) -> Result<Arc<Pure>, Refusal> {
        if !self.unit.library.contains_key(name) {
            self.unit.library.insert(name.into(), Pure::named(name).map(Arc::new));
        }
        self.unit.library[name].clone().ok_or_else(|| format!("it lacks `{name}`"))
    }

    pub fn compute(&mut self, name: &str, sources: &[Value]) -> Result<Value, Refusal> {
        let pure = self.pure(name)?;
        let fitted = sources.iter().zip(&pure.sources).map(|(&value, ty)| self.resize(value, ty.bytes() == 8, false));
        let sources = fitted.collect::<Result<_, _>>()?;
        Ok(self.step(Action::Pure(pure.clone()), pure.result.bytes() == 8, sources))
    }
}
