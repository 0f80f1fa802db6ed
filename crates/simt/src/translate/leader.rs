//! Finds work that only a warp's first active lane needs, so that it runs on one lane instead of 32.
//!
//! That is the usual way to count with one atomic for each warp: the atomic, and what computes its operands.

use rustc_hash::{FxHashMap, FxHashSet};

use super::fuse::{Uses, count_uses, pure};
use super::ir::{Action, Body, Guard, Register, Step, Value};
use crate::run::Special;

/// What a register is known to hold.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Active,
    /// The active lanes below each lane.
    ActiveBelow,
    /// A predicate that holds at most in the first active lane, and there if this other one does.
    Leads(Option<Value>),
}

/// The runs of steps in which the active lanes cannot change.
fn stretches(body: &mut Body) -> impl Iterator<Item = &mut [Step]> {
    body.blocks.iter_mut().flat_map(|block| block.steps.split_mut(Step::may_regroup))
}

/// Marks the reductions whose guard lets only the first lane through.
pub(super) fn find_reductions(body: &mut Body) {
    let uses = count_uses(body);
    for steps in stretches(body) {
        let mut roles: FxHashMap<Value, Role> = FxHashMap::default();
        let mut conditions = FxHashSet::default();
        for step in steps {
            if let (Action::Atomic(..), None, Some(Guard { predicate, negated: false })) =
                (&step.action, step.result, step.guard)
                && let Some(&Role::Leads(condition)) = roles.get(&predicate)
            {
                step.guard = condition.map(|predicate| Guard { predicate, negated: false });
                step.is_for_leader = true;
            }
            let Some(result) = step.result.map(Value::Register) else { continue };
            let role = role_of(step, &roles, &uses);
            roles.remove(&result);
            roles.extend(role.map(|role| (result, role)));
            if conditions.contains(&result) || role == Some(Role::Leads(Some(result))) {
                roles.retain(|_, role| *role != Role::Leads(Some(result)));
            }
            if let Some(Role::Leads(Some(condition))) = role {
                conditions.insert(condition);
            }
        }
    }
}

fn role_of(step: &Step, roles: &FxHashMap<Value, Role>, uses: &[Uses]) -> Option<Role> {
    let is = |value: &Value, role| roles.get(value) == Some(&role);
    let is_lower_lanes = |value: &Value| value.register().is_some_and(|it| uses[it.number as usize].is_lower_lanes);
    match (&step.action, pure(step)) {
        _ if step.guard.is_some() => None,
        (Action::Special(Special::ActiveMask), _) => Some(Role::Active),
        (_, ("and.b32", [a, b] | [b, a])) if is(a, Role::Active) && is_lower_lanes(b) => Some(Role::ActiveBelow),
        (_, ("setp.eq.s32" | "setp.eq.u32" | "setp.eq.b32", [a, b]))
            if is(a, Role::ActiveBelow) && b.known() == Some(0) =>
        {
            Some(Role::Leads(None))
        }
        (_, ("and.pred", [a, b] | [b, a])) if is(a, Role::Leads(None)) => Some(Role::Leads(Some(*b))),
        _ => None,
    }
}

/// Marks the computations whose results only marked steps read.
pub(super) fn find_operands(body: &mut Body) {
    let uses = count_uses(body);
    for steps in stretches(body) {
        let mut reads: FxHashMap<Register, u32> = FxHashMap::default();
        for step in steps.iter_mut().rev() {
            if let (Action::Pure(_), Some(result), None) = (&step.action, step.result, step.guard) {
                let uses = uses[result.number as usize];
                step.is_for_leader = uses.writes == 1 && reads.get(&result) == Some(&uses.reads);
            }
            if step.is_for_leader {
                step.reads().for_each(|read| *reads.entry(read).or_default() += 1);
            }
        }
    }
}
