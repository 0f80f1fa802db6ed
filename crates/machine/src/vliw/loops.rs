//! Finds a function's loops, and which of them know their number of laps when they start.

use rustc_hash::FxHashSet;
use whyslow_isa::{Control, Reg};

use super::flow::{Flow, as_sum, bit};
use super::{Obstacle, Target};

pub struct Loop {
    /// In the flow's order, so its head comes first.
    pub blocks: Vec<usize>,
    /// Those that go back to the head.
    pub latches: Vec<usize>,
    pub is_innermost: bool,
    pub counted: Result<Counted, Obstacle>,
    /// The core counts its laps.
    pub is_hardware: bool,
}

pub struct Counted {
    /// The block whose branch is the only way out.
    pub exit: usize,
    /// Whether the loop ends by taking that branch.
    pub exits_taken: bool,
    /// The instructions that do nothing but count.
    pub counters: Vec<usize>,
}

/// A register's value at the start of the lap (none for zero) plus a constant, where a value is known to be that.
type Sum = Option<(Option<Reg>, i64)>;

/// Inner loops come first.
pub fn find(flow: &Flow, target: Target) -> Vec<Loop> {
    let mut loops: Vec<Loop> = (0..flow.blocks.len()).flat_map(|head| headed_by(flow, head)).collect();
    loops.sort_by_key(|found| found.blocks.len());
    let mut is_nested = vec![false; flow.blocks.len()];
    // By block, the depth of the hardware loops within the outermost loop so far.
    let mut depths = vec![0; flow.blocks.len()];
    for found in &mut loops {
        found.is_innermost = found.blocks.iter().all(|&block| !is_nested[block]);
        found.counted = count(flow, found, |block| is_nested[block]);
        let depth = found.blocks.iter().map(|&block| depths[block]).max().unwrap_or(0);
        found.is_hardware = found.counted.is_ok() && depth < target.vliw.hardware_loops;
        for &block in &found.blocks {
            (is_nested[block], depths[block]) = (true, depth + u32::from(found.is_hardware));
        }
    }
    loops
}

/// Compilers let a loop share its head with the one around it, so the shortest way back may be a loop of its own.
fn headed_by(flow: &Flow, head: usize) -> impl Iterator<Item = Loop> {
    let mut latches = flow.blocks[head].predecessors.clone();
    latches.retain(|&block| flow.dominates(head, block));
    let first = latches.iter().copied().min_by_key(|&latch| flow.blocks[latch].rank).filter(|_| latches.len() > 1);
    let inner = first.and_then(|latch| closed_by(flow, head, vec![latch]));
    let inner = inner.filter(|inner| count(flow, inner, |_| false).is_ok());
    inner.into_iter().chain(closed_by(flow, head, latches))
}

fn closed_by(flow: &Flow, head: usize, latches: Vec<usize>) -> Option<Loop> {
    if latches.is_empty() {
        return None;
    }
    let (mut members, mut pending) = (FxHashSet::from_iter([head]), latches.clone());
    while let Some(block) = pending.pop() {
        if flow.blocks[block].rank < flow.blocks[head].rank {
            return None;
        }
        if members.insert(block) {
            pending.extend(&flow.blocks[block].predecessors);
        }
    }
    let mut blocks: Vec<usize> = members.into_iter().collect();
    blocks.sort_by_key(|&block| flow.blocks[block].rank);
    Some(Loop { blocks, latches, is_innermost: true, counted: Err(Obstacle::UnknownCount), is_hardware: false })
}

fn count(flow: &Flow, found: &Loop, is_nested: impl Fn(usize) -> bool) -> Result<Counted, Obstacle> {
    let rank = |block: &usize| flow.blocks[*block].rank;
    let is_inside =
        |block: Option<usize>| block.is_some_and(|it| found.blocks.binary_search_by_key(&rank(&it), rank).is_ok());
    let runs_once = |block: usize| !is_nested(block) && found.latches.iter().all(|&latch| flow.dominates(block, latch));
    if found.blocks.iter().any(|&block| matches!(flow.control(block), Control::Call | Control::IndirectCall)) {
        return Err(Obstacle::Call);
    }
    let leaves = |&&block: &&usize| {
        let ways = [flow.blocks[block].falls_to, flow.blocks[block].jumps_to];
        flow.control(block) == Control::Branch && !ways.into_iter().all(is_inside)
    };
    let exit = match found.blocks.iter().filter(leaves).collect::<Vec<_>>()[..] {
        [&exit] if runs_once(exit) => exit,
        [] | [_] => return Err(Obstacle::UnknownCount),
        _ => return Err(Obstacle::SeveralExits),
    };

    let branch = flow.blocks[exit].last();
    let mut sums: [Sum; Reg::COUNT] = std::array::from_fn(|number| Some((Some(Reg(number as u8)), 0)));
    let mut compared = [None; 2];
    for &block in &found.blocks {
        let runs_once = runs_once(block);
        for at in flow.blocks[block].range.clone() {
            let read = |register: Option<Reg>| register.map_or(Some((None, 0)), |it| sums[usize::from(it.0)]);
            if at == branch {
                compared = [0, 1].map(|operand| read(flow.ops[at].sources[operand]));
            }
            if let Some(dest) = flow.ops[at].dest {
                let sum = as_sum(&flow.insns[at]).filter(|_| runs_once);
                sums[usize::from(dest.0)] = sum.and_then(|(from, more)| read(from).map(|(root, it)| (root, it + more)));
            }
        }
    }
    let step = |sum: Sum| match sum?.0 {
        Some(root) => sums[usize::from(root.0)].filter(|end| end.0 == Some(root)).map(|end| end.1),
        None => Some(0),
    };
    let varying = match compared.map(step) {
        [Some(first), Some(second)] if (first == 0) != (second == 0) => usize::from(first == 0),
        _ => return Err(Obstacle::UnknownCount),
    };

    let registers = [compared[varying].and_then(|sum| sum.0), flow.ops[branch].sources[varying]];
    let registers = registers.into_iter().flatten().fold(0, |mask, register| mask | bit(register));
    let is_counter = |register: Reg| registers & bit(register) != 0;
    let all = found.blocks.iter().flat_map(|&block| flow.blocks[block].range.clone());
    let mut counters: Vec<usize> = all.filter(|&at| at != branch && flow.ops[at].inputs().any(is_counter)).collect();
    if !counters.iter().all(|&at| as_sum(&flow.insns[at]).is_some() && flow.ops[at].dest.is_some_and(is_counter)) {
        counters.clear();
    }
    Ok(Counted { exit, exits_taken: is_inside(flow.blocks[exit].falls_to), counters })
}
