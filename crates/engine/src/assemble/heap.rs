//! Adds the heap's metrics, at the calls of its allocators, and the misses of all data.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyslow_profile::MetricKind::{Counted, Modelled};
use whyslow_profile::{Location, Metric, NodeId, StringId, Unit, heap};
use whyslow_stacks::RegionId;

use super::Assembler;
use crate::costs::Executed;
use crate::heap::{Data, Static, Usage};

impl<E: Executed> Assembler<'_, E> {
    /// This adds metrics, so no costs can follow it.
    pub(super) fn add_heap(&mut self, rows: &[(RegionId, Data, Usage)]) {
        let nodes: Vec<_> = rows.iter().map(|(region, data, _)| self.node_of_data(*region, data)).collect();
        self.add_peaks_of_regions(&nodes, rows);
        let has_cache = self.blocks.machine().l1d.is_some();
        let mut add = |name, kind, unit, cost: fn(&Usage) -> u64| {
            let costs = nodes.iter().zip(rows).map(|(&node, (.., usage))| (node, cost(usage)));
            self.builder.set_metric(Metric { unit, ..Metric::new(name, kind) }, costs);
        };
        add(heap::ALLOCATIONS, Counted, Unit::Count, |usage| usage.allocations);
        add(heap::ALLOCATED_BYTES, Counted, Unit::Bytes, |usage| usage.bytes);
        add(heap::PEAK_BYTES, Counted, Unit::Bytes, |usage| usage.peaks.first().map_or(0, |peak| peak.1));
        add(heap::SHORT_LIVED_BLOCKS, Counted, Unit::Count, |usage| usage.short_lived);
        if has_cache {
            add(heap::L1D_MISSES_BY_DATA, Modelled, Unit::Count, |usage| usage.misses[0]);
            add(heap::LLC_MISSES_BY_DATA, Modelled, Unit::Count, |usage| usage.misses[1]);
        }
    }

    /// Dumps and zeroings cut a region into stretches, each with a peak. Its frame gets the highest.
    fn add_peaks_of_regions(&mut self, nodes: &[NodeId], rows: &[(RegionId, Data, Usage)]) {
        let mut stretches = BTreeMap::<RegionId, Vec<(NodeId, u64)>>::new();
        for (&node, (.., usage)) in nodes.iter().zip(rows) {
            for (region, bytes) in usage.peaks.iter().filter_map(|&(region, bytes)| Some((region?, bytes))) {
                stretches.entry(region).or_default().push((node, bytes));
            }
        }
        let mut stretches = Vec::from_iter(stretches.into_iter().filter(|&(region, _)| self.regions.is_named(region)));
        stretches.sort_by_cached_key(|(_, held)| Reverse(held.iter().map(|(_, bytes)| bytes).sum::<u64>()));
        let mut filled = BTreeSet::new();
        for (region, held) in stretches {
            if let Some(frame) = self.regions.frame(region, &mut self.builder).filter(|&frame| filled.insert(frame)) {
                held.into_iter().for_each(|(node, bytes)| self.builder.add_peak(frame, node, bytes));
            }
        }
    }

    fn node_of_data(&mut self, region: RegionId, data: &Data) -> NodeId {
        let (name, module) = match data {
            &Data::Site(context) => {
                return match self.stacks.context(context) {
                    (Some(caller), _) => self.node(caller.context, caller.pc),
                    (None, allocator) => self.node(context, self.functions.function(allocator).entry),
                };
            }
            Data::Static(Static::Variable { module, symbol }) => {
                (format!("[variable {}]", whyslow_symbols::demangled(symbol)), module.as_str())
            }
            Data::Static(Static::Unnamed { module }) => {
                (format!("[unnamed data of {}]", module.rsplit('/').next().unwrap_or_default()), module.as_str())
            }
            Data::Static(Static::Stack) => ("[stack]".to_owned(), ""),
            Data::Static(Static::Other) => ("[other data]".to_owned(), ""),
        };
        let (outer, function) =
            (self.regions.frame(region, &mut self.builder), self.builder.function(&name, module, ""));
        let at =
            self.builder.location(Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false });
        self.builder.node(outer, at)
    }
}
