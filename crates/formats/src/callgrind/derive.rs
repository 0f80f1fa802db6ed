//! Derives stacks from a call graph, one event at a time.
//!
//! A function's contexts and its items are the margins of a table whose cells the file does not give. Any filling that
//! keeps both margins makes every self cost and every call's cost exact. The large cells are filled in proportion. The
//! rest is dealt out in order, which takes one cell for each context and item instead of one for each pair.

use std::collections::VecDeque;

use whyslow_profile::NodeId;

use super::cycles::{self, Cycle};
use super::graph::Graph;
use crate::columns::{Column, apportion};
use crate::error::Cause;
use crate::limits;
use crate::tree::Tree;

/// A cell is large if it is at least this fraction of the total.
const GRAIN: u64 = 20_000;
/// Cost is sent round the cycles of one function this many times at most.
const MOST_TURNS: u64 = 4;

/// Some of a function's cost, and the call that it is under.
#[derive(Clone, Copy)]
struct Context {
    site: Option<NodeId>,
    amount: u64,
}

pub struct Deriver<'a> {
    graph: &'a Graph,
    tree: &'a mut Tree,
    /// By vertex, its heaviest context in the first event that gave it one.
    homes: Vec<Option<Option<NodeId>>>,
    /// Past this many cells for one event, or nodes in all, contexts are merged to save room.
    room: usize,
    /// That has happened.
    pub has_merged: bool,
    pub has_cycles: bool,
}

impl<'a> Deriver<'a> {
    pub fn new(graph: &'a Graph, tree: &'a mut Tree) -> Self {
        let room = (400_000 + 8 * graph.items.len()).min(tree.most_nodes() / 2);
        Self { graph, tree, homes: vec![None; graph.vertices.len()], room, has_merged: false, has_cycles: false }
    }

    /// Adds `costs`, which are by item and sum to less than 2^63 without the calls, to `column` with this sign.
    pub fn spread(&mut self, mut costs: Vec<u64>, sign: i128, column: &mut Column) -> Result<(), Cause> {
        let graph = self.graph;
        let (order, mut cycles) = cycles::remove(graph, &mut costs);
        let (flows, roots) = reconcile(graph, &order, &mut costs);
        let grain = (roots.iter().sum::<u64>() / GRAIN).max(1);
        self.has_cycles |= cycles.iter().any(|cycle| cycle.calls.len() > 1);
        // Only a function's outermost calls make its total, so a cycle of inner ones can stay out.
        let matters = |&call: &usize| !graph.vertices[graph.items[call].vertex].is_recursion;
        cycles.retain(|cycle| cycle.amount >= grain && cycle.calls.len() > 1 && cycle.calls.iter().any(matters));
        cycles.sort_by_key(|cycle| std::cmp::Reverse(cycle.amount));
        let mut detours: Vec<Vec<Cycle>> = graph.vertices.iter().map(|_| Vec::new()).collect();
        for mut cycle in cycles {
            let vertex = |step: usize| graph.items[cycle.calls[step]].vertex;
            let busiest = (0..cycle.calls.len()).max_by_key(|&step| flows[vertex(step)]).unwrap_or(0);
            let pivot = vertex(busiest);
            cycle.calls.rotate_left(busiest);
            detours[pivot].push(cycle);
        }

        let as_root = |&amount: &u64| Vec::from_iter((amount > 0).then_some(Context { site: None, amount }));
        let mut arrivals: Vec<Vec<Context>> = roots.iter().map(as_root).collect();
        let mut cells = 0;
        for &vertex in order.iter().rev().filter(|&&vertex| flows[vertex] > 0) {
            let mut contexts = merged(std::mem::take(&mut arrivals[vertex]));
            let used = self.tree.nodes().max(cells) * 100 / self.room;
            let heaviest = contexts[contexts.len() - 1].site;
            self.homes[vertex].get_or_insert(heaviest);
            if used >= 100 {
                self.has_merged |= contexts.len() > 1;
                contexts = vec![Context { site: self.homes[vertex].flatten(), amount: flows[vertex] }];
            } else if !detours[vertex].is_empty() {
                contexts = merged(self.send_round(contexts, &detours[vertex], flows[vertex], &mut cells)?);
            }
            let mut items: Vec<_> = graph.vertices[vertex].items.iter().map(|&item| (item, costs[item])).collect();
            items.retain(|&(_, cost)| cost > 0);
            let grain = if used < 50 { grain } else { grain.saturating_mul(GRAIN / 100) };
            for (site, item, amount) in fill(graph, contexts, items, grain) {
                let (item, site) = (graph.items[item], site.filter(|_| self.tree.depth(site) < limits::DEPTH));
                let node = self.tree.child(site, item.location)?;
                match item.callee {
                    Some(callee) => arrivals[callee].push(Context { site: Some(node), amount }),
                    None => column.add(node, sign * i128::from(amount))?,
                }
                cells += 1;
            }
        }
        Ok(())
    }

    /// Puts cycles back: each takes its amount from the front of a queue of contexts, and adds it at the back.
    fn send_round(
        &mut self,
        contexts: Vec<Context>,
        cycles: &[Cycle],
        flow: u64,
        cells: &mut usize,
    ) -> Result<Vec<Context>, Cause> {
        let mut queue: VecDeque<_> = contexts.into_iter().rev().collect();
        let mut allowance = flow.saturating_mul(MOST_TURNS);
        for cycle in cycles {
            let mut due = cycle.amount.min(flow).min(allowance);
            allowance -= due;
            while due > 0
                && self.tree.nodes().max(*cells) + cycle.calls.len() < self.room
                && let Some(front) = queue.front_mut()
                && self.tree.depth(front.site) + cycle.calls.len() < limits::DEPTH
            {
                let (mut site, amount) = (front.site, front.amount.min(due));
                (front.amount, due) = (front.amount - amount, due - amount);
                queue.pop_front_if(|front| front.amount == 0);
                for item in cycle.calls.iter().map(|&call| self.graph.items[call]) {
                    self.homes[item.vertex].get_or_insert(site);
                    site = Some(self.tree.child(site, item.location)?);
                }
                *cells += cycle.calls.len();
                queue.push_back(Context { site, amount });
            }
        }
        Ok(queue.into())
    }

    /// Records each count of calls, in its caller's heaviest context.
    pub fn count_calls(&mut self) -> Result<(), Cause> {
        for item in self.graph.items.iter().filter(|item| item.calls > 0) {
            let home = self.homes[item.vertex].flatten().filter(|&site| self.tree.depth(Some(site)) < limits::DEPTH);
            if let Some(callee) = item.callee {
                let site = self.tree.child(home, item.location)?;
                self.tree.builder.add_calls(site, self.graph.vertices[callee].function, item.calls);
                self.homes[callee].get_or_insert(Some(site));
            }
        }
        Ok(())
    }
}

/// Makes the calls into each function cost no more than it does. Returns each function's cost with its callees, and
/// the part of that which no call accounts for.
fn reconcile(graph: &Graph, order: &[usize], costs: &mut [u64]) -> (Vec<u64>, Vec<u64>) {
    let mut callers = vec![Vec::new(); graph.vertices.len()];
    for (index, item) in graph.items.iter().enumerate().filter(|&(index, _)| costs[index] > 0) {
        item.callee.into_iter().for_each(|callee| callers[callee].push(index));
    }
    let (mut flows, mut roots) = (vec![0; graph.vertices.len()], vec![0; graph.vertices.len()]);
    for &vertex in order {
        let flow: u64 = graph.vertices[vertex].items.iter().map(|&item| costs[item]).sum();
        let claims: Vec<_> = callers[vertex].iter().map(|&call| costs[call]).collect();
        let claimed = claims.iter().fold(0u64, |sum, &claim| sum.saturating_add(claim));
        if claimed > flow {
            callers[vertex].iter().zip(apportion(flow, &claims)).for_each(|(&call, share)| costs[call] = share);
        }
        (flows[vertex], roots[vertex]) = (flow, flow.saturating_sub(claimed));
    }
    (flows, roots)
}

/// One context for each site, the lightest first.
fn merged(mut contexts: Vec<Context>) -> Vec<Context> {
    contexts.sort_unstable_by_key(|context| context.site);
    contexts.dedup_by(|later, first| {
        let is_same = later.site == first.site;
        first.amount += if is_same { later.amount } else { 0 };
        is_same
    });
    contexts.sort_unstable_by_key(|context| (context.amount, context.site));
    contexts
}

/// The cells that are not zero. `contexts` has the lightest first, and the same sum as `items`.
fn fill(
    graph: &Graph,
    mut contexts: Vec<Context>,
    mut items: Vec<(usize, u64)>,
    grain: u64,
) -> Vec<(Option<NodeId>, usize, u64)> {
    let flow: u128 = contexts.iter().map(|context| u128::from(context.amount)).sum();
    items.sort_unstable_by_key(|&(item, cost)| (std::cmp::Reverse(cost), item));
    let mut left = items.clone();
    let mut cells = Vec::new();
    for context in &mut contexts {
        let whole = u128::from(context.amount);
        let shares = items.iter().map(|&(_, cost)| (whole * u128::from(cost) / flow) as u64);
        for (share, (item, left)) in shares.take_while(|&share| share >= grain).zip(&mut left) {
            (context.amount, *left) = (context.amount - share, *left - share);
            cells.push((context.site, *item, share));
        }
    }
    // Light contexts get self costs, which end their stacks. The heavy ones carry the light calls on.
    left.sort_by_key(|&(item, _)| graph.items[item].callee.is_some());
    let mut contexts = contexts.into_iter().filter(|context| context.amount > 0).peekable();
    for (item, mut cost) in left {
        while let Some(context) = contexts.peek_mut().filter(|_| cost > 0) {
            let amount = context.amount.min(cost);
            (context.amount, cost) = (context.amount - amount, cost - amount);
            cells.push((context.site, item, amount));
            contexts.next_if(|context| context.amount == 0);
        }
    }
    cells
}
