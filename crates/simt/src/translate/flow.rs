//! The control-flow graph: its order, its post-dominators, and tidying it.

use super::ir::{Block, Body, Transfer};

/// The nodes that `root` reaches, each after those that it leads to, loops aside.
fn post_order<'a>(nodes: usize, root: usize, successors: impl Fn(usize) -> &'a [usize]) -> Vec<usize> {
    let (mut seen, mut order) = (vec![false; nodes], Vec::new());
    let mut open = vec![(root, successors(root).iter().rev())];
    seen[root] = true;
    while let Some((node, rest)) = open.last_mut() {
        match rest.next() {
            Some(&next) if !std::mem::replace(&mut seen[next], true) => {
                open.push((next, successors(next).iter().rev()))
            }
            Some(_) => {}
            None => {
                order.push(*node);
                open.pop();
            }
        }
    }
    order
}

pub(super) fn predecessors(blocks: &[Block]) -> Vec<Vec<usize>> {
    let mut predecessors = vec![Vec::new(); blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        block.end.targets.iter().for_each(|&target| predecessors[target].push(index));
    }
    predecessors
}

/// Sets each branch's join to its immediate post-dominator, by the iteration of Cooper, Harvey and Kennedy.
/// Paths that end in a trap never reach the exit, and so have no say.
pub(super) fn find_joins(blocks: &mut [Block]) {
    let exit = blocks.len();
    let leaves = |block: &Block| matches!(block.end.transfer, Transfer::Return | Transfer::Exit);
    let mut reversed = predecessors(blocks);
    reversed.push((0..exit).filter(|&index| leaves(&blocks[index])).collect());
    let order = post_order(exit + 1, exit, |node| &reversed[node]);
    let mut rank = vec![0; exit + 1];
    order.iter().enumerate().for_each(|(position, &node)| rank[node] = position);

    const UNKNOWN: usize = usize::MAX;
    let mut dominator = vec![UNKNOWN; exit + 1];
    dominator[exit] = exit;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &node in order.iter().rev().skip(1) {
            let known = blocks[node].end.targets.iter().copied().filter(|&next| dominator[next] != UNKNOWN);
            let common = known.reduce(|mut a, mut b| {
                while a != b {
                    if rank[a] < rank[b] { a = dominator[a] } else { b = dominator[b] }
                }
                a
            });
            let common = common.unwrap_or(exit);
            changed |= std::mem::replace(&mut dominator[node], common) != common;
        }
    }
    for (block, dominator) in blocks.iter_mut().zip(dominator) {
        block.end.join = Some(dominator).filter(|&join| join < exit && block.end.targets.len() > 1);
    }
}

/// Drops unreachable blocks, and puts the others in reverse post-order.
pub(super) fn order_blocks(body: &mut Body) {
    let mut order = post_order(body.blocks.len(), 0, |node| &body.blocks[node].end.targets);
    order.reverse();
    let mut place = vec![None; body.blocks.len()];
    order.iter().enumerate().for_each(|(new, &old)| place[old] = Some(new));
    body.blocks = order.iter().map(|&old| std::mem::take(&mut body.blocks[old])).collect();
    for block in &mut body.blocks {
        block.end.targets = block.end.targets.iter().filter_map(|&target| place[target]).collect();
        block.end.join = block.end.join.and_then(|join| place[join]);
    }
}

/// Appends to each block the blocks that only it jumps to.
pub(super) fn merge_blocks(body: &mut Body) {
    order_blocks(body);
    let blocks = &mut body.blocks;
    let mut references = vec![0; blocks.len()];
    references[0] = 1;
    blocks.iter().flat_map(|block| block.end.targets.iter().chain(&block.end.join)).for_each(|&to| references[to] += 1);
    for index in 0..blocks.len() {
        while let (Transfer::Jump, &[next]) = (blocks[index].end.transfer, &blocks[index].end.targets[..])
            && references[next] == 1
        {
            let Block { steps, end, weight } = std::mem::take(&mut blocks[next]);
            blocks[index].steps.extend(steps);
            blocks[index].weight += weight;
            blocks[index].end = end;
        }
    }
    order_blocks(body);
}
