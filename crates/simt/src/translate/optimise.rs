//! Removes the work that inlining exposes: copies, constants, repeated and unused computations.
//!
//! Joins are fixed beforehand and blocks keep their weights, so nothing here changes what a kernel can observe.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::fuse::fuse;
use super::ir::{Action, Block, Body, Register, Step, Transfer, Value};
use super::{flow, leader};
use crate::run::Special;
use crate::scalar::Pure;

const ROUNDS: usize = 4;
/// Fusing needs the copies gone, and one fusion can lead to another.
const FIRST_FUSING_ROUND: usize = 3;

pub(super) fn optimise(body: &mut Body) {
    for round in 1..=ROUNDS {
        flow::merge_blocks(body);
        if round >= FIRST_FUSING_ROUND {
            fuse(body);
        }
        let mut facts = Facts::new(body);
        body.blocks.iter_mut().for_each(|block| facts.simplify(block));
        flow::order_blocks(body);
        remove_unused(body);
    }
    flow::merge_blocks(body);
    leader::find_reductions(body);
    remove_unused(body);
    leader::find_operands(body);
}

/// A value, and how often its register had been written when the value was taken.
type Version = (Value, u32);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Computation {
    Pure(*const Pure, Vec<Version>),
    Special(Special),
}

struct Facts {
    definitions: Vec<u32>,
    writes: Vec<u32>,
    /// Registers that are written once, with a constant. These facts hold everywhere, the others within a block.
    constants: Vec<Option<Value>>,
    copies: FxHashMap<Register, Version>,
    available: FxHashMap<Computation, Version>,
    computed: FxHashMap<Register, (Arc<Pure>, Vec<Version>)>,
}

impl Facts {
    fn new(body: &Body) -> Self {
        let count = body.registers as usize;
        let mut definitions = vec![0; count];
        let results = body.blocks.iter().flat_map(|b| b.steps.iter().flat_map(|s| &s.result).chain(&b.end.results));
        results.chain(&body.parameters).for_each(|register| definitions[register.number as usize] += 1);
        let (copies, available, computed) = Default::default();
        Self { definitions, writes: vec![0; count], constants: vec![None; count], copies, available, computed }
    }

    fn version(&self, value: Value) -> Version {
        (value, value.register().map_or(0, |register| self.writes[register.number as usize]))
    }

    fn if_current(&self, version: Version) -> Option<Value> {
        (self.version(version.0) == version).then_some(version.0)
    }

    fn resolve(&self, value: Value) -> Value {
        let Some(register) = value.register() else { return value };
        let copy = || self.if_current(*self.copies.get(&register)?);
        self.constants[register.number as usize].or_else(copy).unwrap_or(value)
    }

    fn simplify(&mut self, block: &mut Block) {
        (self.copies, self.available, self.computed) = Default::default();
        block.steps.retain_mut(|step| self.simplify_step(step));
        let end = &mut block.end;
        end.sources.iter_mut().for_each(|source| *source = self.resolve(*source));
        if let Transfer::Branch { first_if } = end.transfer
            && let Some(bits) = end.sources[0].known()
        {
            end.targets = vec![end.targets[usize::from((bits != 0) != first_if)]];
            (end.transfer, end.sources, end.join) = (Transfer::Jump, Vec::new(), None);
        }
    }

    /// Returns whether the step is still needed.
    fn simplify_step(&mut self, step: &mut Step) -> bool {
        step.sources.iter_mut().for_each(|source| *source = self.resolve(*source));
        if let Some(guard) = &mut step.guard {
            guard.predicate = self.resolve(guard.predicate);
            match guard.predicate.known() {
                Some(bits) if (bits != 0) == guard.negated => return false,
                Some(_) => (step.guard, step.merges) = (None, false),
                None => {}
            }
        }
        let active_mask = Computation::Special(Special::ActiveMask);
        if let Action::Collective { converged, .. } = &mut step.action {
            *converged |= self.available.get(&active_mask) == Some(&self.version(step.sources[0]));
            if !*converged {
                // Other lanes may join here.
                self.available.remove(&active_mask);
            }
        }
        let Some(result) = step.result else { return true };
        let versions: Vec<Version> = step.sources.iter().map(|&source| self.version(source)).collect();
        let computation = match &step.action {
            Action::Pure(pure) => Some(Computation::Pure(Arc::as_ptr(pure), versions.clone())),
            Action::Special(special) if step.guard.is_none() => Some(Computation::Special(*special)),
            _ => None,
        };
        let earlier = computation.as_ref().and_then(|computation| self.if_current(*self.available.get(computation)?));
        if let Some(value) = earlier.or_else(|| self.fold(step, result)) {
            (step.action, step.sources) = (Action::Copy, vec![value]);
        }
        let copied = matches!(step.action, Action::Copy).then(|| self.version(step.sources[0]));
        if copied.is_some_and(|(value, _)| value == Value::Register(result)) {
            return false;
        }

        self.writes[result.number as usize] += 1;
        self.copies.remove(&result);
        self.computed.remove(&result);
        if step.guard.is_some() {
            return true;
        }
        if let Some(copied) = copied {
            self.copies.insert(result, copied);
            if copied.0.register().is_none() && self.definitions[result.number as usize] == 1 {
                self.constants[result.number as usize] = Some(copied.0);
            }
        } else if let Some(computation) = computation {
            self.available.insert(computation, self.version(Value::Register(result)));
            if let Action::Pure(pure) = &step.action {
                self.computed.insert(result, (pure.clone(), versions));
            }
        }
        true
    }

    /// Source `index` of the function `name`, if that computed `value` and the source still stands.
    fn source_of(&self, value: Value, name: &str, index: usize) -> Option<Value> {
        let (pure, sources) = self.computed.get(&value.register()?)?;
        if pure.name == name { self.if_current(sources[index]) } else { None }
    }

    /// A value that the step's result is known to equal.
    fn fold(&self, step: &Step, result: Register) -> Option<Value> {
        let Action::Pure(pure) = &step.action else { return None };
        let sources = &step.sources[..];
        if sources.iter().all(|source| source.known().is_some()) {
            let values = std::array::from_fn(|i| sources.get(i).and_then(|source| source.known()).unwrap_or(0));
            return Some(Value::bits(pure.apply(values), result.wide));
        }
        let ones = Value::bits(u64::MAX, result.wide);
        let zero = Value::bits(0, result.wide);
        let opcode = pure.name.split('.').next().filter(|_| !pure.result.is_float() && pure.result.bytes() != 2);
        match (pure.name.as_str(), opcode, sources) {
            (name, _, &[a, b, condition]) if name.starts_with("selp") => {
                condition.known().map(|bits| if bits != 0 { a } else { b })
            }
            (_, Some("add" | "or" | "xor"), &[a, b] | &[b, a]) if b == zero => Some(a),
            (_, Some("sub" | "shl" | "shr"), &[a, b]) if b.known() == Some(0) => Some(a),
            (_, Some("and"), &[a, b] | &[b, a]) if b == ones || a == zero => Some(a),
            (_, Some("or"), &[a, _] | &[_, a]) if a == ones => Some(a),
            ("pack.b32", _, &[low, high]) => self
                .source_of(low, "cvt.u32.u64", 0)
                .filter(|&whole| self.source_of(high, "high.b32", 0) == Some(whole)),
            ("cvt.u32.u64", _, &[whole]) => {
                ["pack.b32", "cvt.u64.u32", "cvt.s64.s32"].iter().find_map(|name| self.source_of(whole, name, 0))
            }
            ("high.b32", _, &[whole]) => self.source_of(whole, "pack.b32", 1),
            _ => None,
        }
    }
}

/// Removes steps whose result nothing reads, and turns such atomics into reductions.
fn remove_unused(body: &mut Body) {
    let mut reads = vec![0u32; body.registers as usize];
    for block in &body.blocks {
        let at_end = block.end.sources.iter().filter_map(|source| source.register());
        block.steps.iter().flat_map(Step::reads).chain(at_end).for_each(|read| reads[read.number as usize] += 1);
    }
    for block in body.blocks.iter_mut().rev() {
        let mut overwritten = FxHashSet::default();
        let mut kept = Vec::with_capacity(block.steps.len());
        while let Some(mut step) = block.steps.pop() {
            // A poll does not count as a use of the atomic before it.
            if let (Action::Poll, Some(Step { action: Action::Atomic(..), .. })) = (&step.action, block.steps.last())
                && let Some(value) = step.sources[0].register()
                && (reads[value.number as usize] == 1 || overwritten.contains(&value))
            {
                step.reads().for_each(|read| reads[read.number as usize] -= 1);
                continue;
            }
            let is_unused = |result: Register| {
                reads[result.number as usize] == u32::from(step.merges) || overwritten.contains(&result)
            };
            if step.result.is_some_and(is_unused) {
                match step.action {
                    Action::Copy
                    | Action::Pure(_)
                    | Action::Special(_)
                    | Action::Collective { converged: true, .. } => {
                        step.reads().for_each(|read| reads[read.number as usize] -= 1);
                        continue;
                    }
                    Action::Atomic(..) => (step.result, step.merges) = (None, false),
                    _ => {}
                }
            }
            overwritten.extend(step.result);
            step.reads().for_each(|read| _ = overwritten.remove(&read));
            kept.push(step);
        }
        kept.reverse();
        block.steps = kept;
    }
}
