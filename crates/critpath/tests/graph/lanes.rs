//! Every kind of vector against the scalar twin.

use whyslow_critpath::{Lanes, Options, Scenarios};

use crate::stream::{random, run_with, shipped};

#[test]
fn all_lanes_agree_with_the_scalar_twin() {
    let cases = [("zen3", Scenarios::Pairs), ("boom", Scenarios::AllSubsets), ("u74", Scenarios::Pairs)];
    for (seed, (name, scenarios)) in (0..).zip(cases) {
        let (machine, steps) = (shipped(name), random(seed, 40_000));
        let results = |lanes| {
            let graph = run_with(&machine, Options { lanes, scenarios, ..Options::default() }, &steps);
            (graph.functions(), graph.cycles().to_vec())
        };
        let twin = results(Lanes::Scalar);
        assert!(twin.1.iter().sum::<u64>() > 1 << 15, "{name} never rebased");
        for lanes in [Lanes::Widest, Lanes::Narrow, Lanes::Portable] {
            assert!(results(lanes) == twin, "{lanes:?} on {name}");
        }
    }
}
