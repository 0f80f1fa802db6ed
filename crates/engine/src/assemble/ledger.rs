//! Adds what an attached core's caller has charged.

use std::collections::BTreeMap;

use whyslow_profile::{Axis, Resolution, Timeline};

use super::Assembler;
use crate::costs::{Costs, Executed};
use crate::ledger::Ledger;

impl<E: Executed> Assembler<'_, E> {
    /// This changes the metrics, so it comes last.
    pub(super) fn add_ledger(&mut self, ledger: &Ledger) {
        let charges: BTreeMap<_, _> = ledger.charges.iter().collect();
        let mut counts = Vec::new();
        for (spot, charge) in charges {
            let node = self.node(spot.context, spot.pc);
            self.add(node, &Costs { cycles: charge.cycles, ..Costs::default() });
            counts.push((node, charge.counts));
        }
        let slices = ledger.slices().rekey(|spot| self.node(spot.context, spot.pc));
        let mut metrics = vec![0, 1];
        for (index, metric) in ledger.metrics.iter().enumerate() {
            let costs = counts.iter().map(|(node, counts)| (*node, counts[index]));
            metrics.push(self.builder.set_metric(metric.clone(), costs));
        }
        let empty = Timeline::new(Axis::Nanoseconds, Resolution::Sampled, metrics);
        self.builder.timeline(Timeline { lanes: vec!["core".into()], slices, ..empty });
    }
}
