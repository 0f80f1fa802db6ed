//! Takes the cycles out of one event's call graph.
//!
//! Cost flows from callers to callees, and what enters a function leaves it or is spent there. That stays true when
//! the same amount is taken off every call of a cycle, and taking the least of them breaks the cycle.

use super::graph::Graph;

/// Cost that went round.
pub struct Cycle {
    /// Items, each of which calls the vertex of the next.
    pub calls: Vec<usize>,
    pub amount: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    /// At this depth of the search.
    Open(usize),
    Done,
}

/// Lowers the `costs` of items until the calls that have any form no cycle. Returns the vertices with callees before
/// their callers, and the cycles.
pub fn remove(graph: &Graph, costs: &mut [u64]) -> (Vec<usize>, Vec<Cycle>) {
    // Past this many steps round cycles, the call that closes one is just dropped.
    let mut steps_left = 100_000 + 8 * graph.items.len();
    let (mut order, mut cycles) = (Vec::new(), Vec::new());
    let mut states = vec![State::Unseen; graph.vertices.len()];
    // By vertex, the position of the item that is being followed. Those before it lead to no cycle.
    let mut next = vec![0; graph.vertices.len()];
    let mut path = Vec::new();
    for root in 0..graph.vertices.len() {
        if states[root] == State::Unseen {
            states[root] = State::Open(0);
            path.push(root);
        }
        while let Some(&vertex) = path.last() {
            let Some(&item) = graph.vertices[vertex].items.get(next[vertex]) else {
                states[vertex] = State::Done;
                order.extend(path.pop());
                continue;
            };
            match graph.items[item].callee.filter(|_| costs[item] > 0).map(|callee| (callee, states[callee])) {
                None | Some((_, State::Done)) => next[vertex] += 1,
                Some((callee, State::Unseen)) => {
                    states[callee] = State::Open(path.len());
                    path.push(callee);
                }
                Some((_, State::Open(depth))) if path.len() - depth > steps_left => costs[item] = 0,
                Some((_, State::Open(depth))) => {
                    steps_left -= path.len() - depth;
                    let calls: Vec<_> = path[depth..].iter().map(|&on| graph.vertices[on].items[next[on]]).collect();
                    let lightest = (0..calls.len()).min_by_key(|&step| costs[calls[step]]).unwrap_or(0);
                    let amount = costs[calls[lightest]];
                    calls.iter().for_each(|&call| costs[call] -= amount);
                    // What lies beyond the broken call is searched again, from where it had got to.
                    path.drain(depth + lightest + 1..).for_each(|left| states[left] = State::Unseen);
                    cycles.push(Cycle { calls, amount });
                }
            }
        }
    }
    (order, cycles)
}
