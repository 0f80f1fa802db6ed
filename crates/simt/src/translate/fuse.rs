//! Lets a vote or a match give at once what is usually wanted of it, which is far cheaper than its general result.
//!
//! The fused step stands where the vote or the match stood, so lanes meet there as they did. The rest become copies.

use rustc_hash::FxHashMap;

use super::ir::{Action, Body, Step, Value};
use crate::run::{Collective, Special};

const LOWER_LANES: Special = Special::LaneMask { below: true, own: false, above: false };

#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    pub reads: u32,
    pub writes: u32,
    pub is_lower_lanes: bool,
}

pub(super) fn fuse(body: &mut Body) {
    let uses = count_uses(body);
    let is_lower_lanes = |value: Value| value.register().is_some_and(|it| uses[it.number as usize].is_lower_lanes);
    for block in &mut body.blocks {
        // The steps so far whose result has one reader.
        let mut makers: FxHashMap<Value, usize> = FxHashMap::default();
        for index in 0..block.steps.len() {
            let steps = &mut block.steps[..=index];
            let Step { result: Some(result), guard: None, .. } = steps[index] else { continue };
            let maker = |value: &Value| makers.get(value).copied();
            let fusion = match pure(&steps[index]) {
                // This merges two meetings, so neither may have to wait.
                (_, [_, flags]) if is_converged(&steps[index], Collective::Count) => maker(flags)
                    .filter(|&at| {
                        is_converged(&steps[at], Collective::IsFirst) && !steps[at..].iter().any(Step::may_regroup)
                    })
                    .map(|at| (Collective::IsFirst, Collective::Distinct, vec![at, index])),
                ("popc.b32", [ballot]) => {
                    maker(ballot).map(|vote| (Collective::Ballot, Collective::Count, vec![vote, index]))
                }
                ("setp.eq.s32" | "setp.eq.u32" | "setp.eq.b32", [earlier, zero]) if zero.known() == Some(0) => {
                    maker(earlier).and_then(|and| match pure(&steps[and]) {
                        ("and.b32", [peers, lower] | [lower, peers]) if is_lower_lanes(*lower) => {
                            Some((Collective::MatchAny, Collective::IsFirst, vec![maker(peers)?, and, index]))
                        }
                        _ => None,
                    })
                }
                _ => None,
            };
            if let Some((general, fused, chain)) = fusion
                && let Action::Collective { kind, .. } = &mut steps[chain[0]].action
                && *kind == general
            {
                *kind = fused;
                for link in chain.windows(2) {
                    let source = Vec::from_iter(steps[link[0]].result.map(Value::Register));
                    (steps[link[1]].action, steps[link[1]].sources) = (Action::Copy, source);
                }
            }
            if let Uses { reads: 1, writes: 1, .. } = uses[result.number as usize] {
                makers.insert(Value::Register(result), index);
            }
        }
    }
}

fn is_converged(step: &Step, wanted: Collective) -> bool {
    matches!(step.action, Action::Collective { kind, converged: true } if kind == wanted)
}

/// The name and the sources of a step that only computes. Others have no name.
pub(super) fn pure(step: &Step) -> (&str, &[Value]) {
    (if let Action::Pure(pure) = &step.action { &pure.name } else { "" }, &step.sources)
}

pub(super) fn count_uses(body: &Body) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); body.registers as usize];
    body.parameters.iter().for_each(|register| uses[register.number as usize].writes += 1);
    for block in &body.blocks {
        let at_end = block.end.sources.iter().filter_map(|source| source.register());
        block.steps.iter().flat_map(Step::reads).chain(at_end).for_each(|read| uses[read.number as usize].reads += 1);
        let results = block.steps.iter().flat_map(|step| &step.result).chain(&block.end.results);
        results.for_each(|register| uses[register.number as usize].writes += 1);
    }
    for step in body.blocks.iter().flat_map(|block| &block.steps).filter(|step| step.guard.is_none()) {
        let Some(result) = step.result.filter(|result| uses[result.number as usize].writes == 1) else { continue };
        uses[result.number as usize].is_lower_lanes = match (&step.action, &step.sources[..]) {
            (Action::Copy, [Value::Register(source)]) => uses[source.number as usize].is_lower_lanes,
            (action, _) => matches!(action, Action::Special(LOWER_LANES)),
        };
    }
    uses
}
