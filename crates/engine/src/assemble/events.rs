//! Adds Callgrind's events.

use whyslow_profile::{Metric, NodeId};

use super::Assembler;
use super::rows::Source;
use crate::callgrind::{EVENTS, Events};
use crate::costs::Executed;

impl<E: Executed> Assembler<'_, E> {
    /// At the nodes that these sources' rows have.
    pub(super) fn find_events(&mut self, sources: &[Source]) -> Vec<(NodeId, Events)> {
        let mut rows = Vec::<(NodeId, Events)>::new();
        for Source { function, tally, is_summarised } in sources {
            let entry = self.functions.function(*function).entry;
            let blocks = self.blocks;
            blocks.for_each_event(*function, tally, |pc, events| {
                let node = self.node(tally.context, if *is_summarised { entry } else { pc });
                match rows.last_mut().filter(|row| row.0 == node) {
                    Some((_, sums)) => sums.iter_mut().zip(events).for_each(|(sum, count)| *sum += count),
                    None => rows.push((node, events)),
                }
            });
        }
        rows
    }

    /// This adds metrics, so no costs can follow it.
    pub(super) fn add_events(&mut self, rows: &[(NodeId, Events)]) {
        for (index, &(name, kind)) in EVENTS.iter().enumerate() {
            self.builder.set_metric(Metric::new(name, kind), rows.iter().map(|(node, events)| (*node, events[index])));
        }
    }
}
