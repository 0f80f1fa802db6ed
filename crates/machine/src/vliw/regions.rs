//! Joins basic blocks into regions that run without a branch: if-conversion.

use whyslow_isa::Control;

use super::Target;
use super::flow::{Flow, MAX_INSTRUCTIONS};

/// One block of a region.
#[derive(Clone, Copy)]
pub struct Piece {
    pub block: usize,
    /// If it runs under a predicate, the branch at the top of its conditional.
    pub under: Option<usize>,
    /// The branch or jump that ends it stays within the region.
    pub is_joined: bool,
}

/// Each block is in one region, whose pieces are in the order in which they run.
pub fn find(flow: &Flow, target: Target) -> Vec<Vec<Piece>> {
    let mut is_taken = vec![false; flow.blocks.len()];
    let mut regions = Vec::new();
    for &first in &flow.order {
        if !is_taken[first] {
            let region = grow(flow, target, first, &is_taken);
            region.iter().for_each(|piece| is_taken[piece.block] = true);
            regions.push(region);
        }
    }
    regions
}

fn grow(flow: &Flow, target: Target, first: usize, is_taken: &[bool]) -> Vec<Piece> {
    let (mut pieces, mut block) = (Vec::new(), first);
    loop {
        let top = pieces.len();
        pieces.push(Piece { block, under: None, is_joined: false });
        if !flow.is_plain(block) {
            return pieces;
        }
        let next = match flow.control(block) {
            Control::Branch => predicate(flow, target, &mut pieces, is_taken),
            _ => flow.blocks[block].successors().next(),
        };
        let Some(next) = next else {
            pieces.truncate(top + 1);
            return pieces;
        };
        let length: usize = pieces.iter().map(|piece| flow.blocks[piece.block].range.len()).sum();
        let goes_on =
            follows(flow, &pieces, next, is_taken) && length + flow.blocks[next].range.len() <= MAX_INSTRUCTIONS;
        pieces[top].is_joined = goes_on || flow.control(block) == Control::Branch;
        if !goes_on {
            return pieces;
        }
        block = next;
    }
}

/// Whether only `pieces` lead to `block`, and it can join them.
fn follows(flow: &Flow, pieces: &[Piece], block: usize, is_taken: &[bool]) -> bool {
    let is_piece = |block: usize| pieces.iter().any(|piece| piece.block == block);
    let candidate = &flow.blocks[block];
    !(is_taken[block] || is_piece(block) || candidate.is_entry || candidate.is_barrier)
        && candidate.predecessors.iter().copied().all(is_piece)
}

/// Adds the blocks between the last piece's branch and the block where its ways meet again, and returns that one.
fn predicate(flow: &Flow, target: Target, pieces: &mut Vec<Piece>, is_taken: &[bool]) -> Option<usize> {
    let top = &flow.blocks[pieces.last()?.block];
    let mut room = Some(target.vliw.if_conversion).filter(|&room| room > 0)?;
    let mut ahead: Vec<usize> = top.successors().collect();
    loop {
        ahead.sort_unstable();
        ahead.dedup();
        if let [meeting] = ahead[..] {
            return Some(meeting);
        }
        let block = ahead.swap_remove(ahead.iter().position(|&block| follows(flow, pieces, block, is_taken))?);
        let instructions = flow.blocks[block].range.len() - usize::from(flow.control(block) == Control::Jump);
        room = room.checked_sub(instructions).filter(|_| flow.is_plain(block))?;
        pieces.push(Piece { block, under: Some(top.last()), is_joined: true });
        ahead.extend(flow.blocks[block].successors());
    }
}
