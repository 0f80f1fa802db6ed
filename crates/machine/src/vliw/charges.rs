//! Divides a region's cycles among its instructions.

use super::graph::Graph;
use super::placement::Placement;

/// Every number of operations in a packet divides it.
const WHOLE_CYCLE: u64 = 840;

impl Graph<'_> {
    /// Pairs of an instruction and whole cycles, which add up to those of `placement`. The operations of a packet share
    /// its cycle and the empty ones before it. Rounding is carried along the code, so a line is off by less than a cycle
    /// for each stretch of its instructions.
    pub fn charges(&self, placement: &Placement) -> Vec<(usize, u32)> {
        let row = |node: usize| placement.period.map_or(placement.times[node], |period| placement.times[node] % period);
        let operations: Vec<usize> = (0..self.nodes.len()).filter(|&node| self.nodes[node].takes_slot()).collect();
        let mut rows: Vec<u32> = operations.iter().map(|&node| row(node)).collect();
        rows.sort_unstable();
        let weight = |&node: &usize| {
            let (first, end) =
                (rows.partition_point(|&it| it < row(node)), rows.partition_point(|&it| it <= row(node)));
            let cycles = first.checked_sub(1).map_or(row(node) + 1, |before| row(node) - rows[before]);
            WHOLE_CYCLE * u64::from(cycles) / (end - first) as u64
        };
        let total: u64 = operations.iter().map(weight).sum();
        if total == 0 {
            return self.nodes.last().map(|node| (node.payer, placement.cycles())).into_iter().collect();
        }
        let (mut sum, mut charged) = (0, 0);
        let charge = |node: &usize| {
            sum += weight(node);
            let due = ((sum * u64::from(placement.cycles()) + total / 2) / total) as u32;
            (self.nodes[*node].payer, due - std::mem::replace(&mut charged, due))
        };
        operations.iter().map(charge).collect()
    }
}
