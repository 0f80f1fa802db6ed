//! Finds patterns in a block's dataflow.

use std::cmp::Reverse;

use super::dataflow::{Dataflow, Value};
use super::pattern::{Operation, Pattern, Term};
use super::{Fused, operations};

/// Instructions that one fused instruction replaces.
pub struct Match {
    /// Which of the machine's it is.
    pub instruction: usize,
    pub root: usize,
    pub absorbed: Vec<usize>,
    pub(super) inputs: Vec<Value>,
}

/// Matches that share no instruction. Larger patterns choose first, and among those of a size, earlier results.
pub fn cover(flow: &Dataflow, fused: &[Fused]) -> Vec<Match> {
    let mut order: Vec<usize> = (0..fused.len()).collect();
    order.sort_by_key(|&instruction| Reverse(fused[instruction].pattern.operations));
    let (mut is_taken, mut matches) = (vec![false; flow.insns.len()], Vec::new());
    for alike in order.chunk_by(|&a, &b| fused[a].pattern.operations == fused[b].pattern.operations) {
        for (root, &instruction) in (0..flow.insns.len()).flat_map(|root| alike.iter().map(move |it| (root, it))) {
            let Some(found) = find(flow, &fused[instruction].pattern, root, &is_taken) else { continue };
            found.members.iter().for_each(|&member| is_taken[member] = true);
            let (absorbed, inputs) = (found.members[1..].to_vec(), found.inputs.into_iter().flatten().collect());
            matches.push(Match { instruction, root, absorbed, inputs });
        }
    }
    matches
}

/// One way to lay part of a pattern over the block.
#[derive(Clone)]
struct Binding {
    /// The root comes first.
    members: Vec<usize>,
    inputs: Vec<Option<Value>>,
}

fn find(flow: &Dataflow, pattern: &Pattern, root: usize, is_taken: &[bool]) -> Option<Binding> {
    let empty = Binding { members: Vec::new(), inputs: vec![None; pattern.inputs] };
    let can_replace = |binding: &Binding| {
        let is_member = |at: usize| binding.members.contains(&at);
        binding.members.iter().all(|&member| !is_taken[member])
            && !binding.inputs.iter().any(|input| matches!(input, Some(Value::Result(from)) if is_member(*from)))
            && binding.members[1..].iter().all(|&member| flow.is_private(member, is_member))
    };
    bind_operation(flow, &pattern.root, root, empty).into_iter().find(can_replace)
}

/// Every way to extend `binding` so that `operation` is instruction `at`.
fn bind_operation(flow: &Dataflow, operation: &Operation, at: usize, mut binding: Binding) -> Vec<Binding> {
    let kind = flow.insns[at].kind;
    if !operation.kinds.contains(&kind) {
        return Vec::new();
    }
    if !binding.members.contains(&at) {
        binding.members.push(at);
    }
    let bind_operands = |values: &[Value]| {
        operation.operands.iter().zip(values).fold(vec![binding.clone()], |bindings, (term, &value)| {
            bindings.into_iter().flat_map(|binding| bind(flow, term, value, binding)).collect()
        })
    };
    let mut values = flow.operands[at].clone();
    let mut bindings: Vec<Binding> = bind_operands(&values);
    if operations::commutes(kind) && values[0] != values[1] {
        values.swap(0, 1);
        bindings.extend(bind_operands(&values));
    }
    bindings
}

fn bind(flow: &Dataflow, term: &Term, value: Value, mut binding: Binding) -> Vec<Binding> {
    let fits = match (term, value) {
        (Term::Operation(operation), Value::Result(at)) => return bind_operation(flow, operation, at, binding),
        (Term::Constant(wanted), Value::Immediate(found)) => *wanted == found,
        (Term::Constant(0), Value::Zero) | (Term::AnyImmediate, Value::Immediate(_)) => true,
        (Term::Input(_), Value::Immediate(_)) => false,
        (Term::Input(input), _) => *binding.inputs[*input].get_or_insert(value) == value,
        _ => false,
    };
    if fits { vec![binding] } else { Vec::new() }
}
