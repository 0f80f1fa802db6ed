//! Gives the timeline's samples their nodes.

use rustc_hash::FxHashMap;
use whyslow_profile::{Axis, NodeId, Resolution, Slices, Timeline};
use whyslow_stacks::ContextId;

use super::Assembler;
use super::cycles::Apportionment;
use crate::costs::Executed;
use crate::timeline::{Sampler, Spot};

/// The nodes that the rows of each sampled context have, by address.
pub struct SampledRows(FxHashMap<ContextId, Vec<(u64, NodeId)>>);

impl SampledRows {
    pub fn new(sampler: &Sampler) -> Self {
        Self(sampler.slices.entries().map(|entry| (entry.key.context, Vec::new())).collect())
    }

    pub fn wants(&self, context: ContextId) -> bool {
        self.0.contains_key(&context)
    }

    pub fn note(&mut self, context: ContextId, rows: impl IntoIterator<Item = (u64, NodeId)>) {
        if let Some(known) = self.0.get_mut(&context) {
            known.extend(rows);
        }
    }

    /// A sample names the instruction that was to run next, which need not have a row.
    fn nearest(&self, Spot { context, pc }: Spot) -> Option<NodeId> {
        let rows = &self.0[&context];
        rows.get(rows.partition_point(|row| row.0 < pc)).or(rows.last()).map(|row| row.1)
    }
}

impl<E: Executed> Assembler<'_, E> {
    pub(super) fn add_timeline(&mut self, sampler: &Sampler, apportionment: &Apportionment) {
        self.sampled_rows.0.values_mut().for_each(|rows| rows.sort_unstable());
        let mut slices = Slices::of_at_least(sampler.slices.length());
        slices.cover(sampler.slices.span());
        for entry in sampler.slices.entries() {
            let Some(node) = self.sampled_rows.nearest(entry.key) else { continue };
            let mut weights: Vec<_> = self.columns.iter().map(|&column| entry.weights[column]).collect();
            let function = self.stacks.context(entry.key.context).1;
            weights[0] = (weights[0] as f64 * apportionment.ratio(function)).round() as u64;
            slices.add(entry.lane, entry.time.max(slices.span().start)..0, node, &weights);
        }
        if !sampler.lanes.is_empty() {
            let empty = Timeline::new(Axis::Instructions, Resolution::Sampled, (0..self.columns.len()).collect());
            self.builder.timeline(Timeline { lanes: sampler.lanes.clone(), slices, ..empty });
        }
    }
}
