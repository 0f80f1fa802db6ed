//! The lines that the run waits for, and the work that could be slower at no cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyslow_profile::{Criticality, Location};

use super::{Explainer, NOTABLE, Page, fraction, percent};
use crate::costs::Line;
use crate::criticality::{HEADINGS, Means};
use crate::table::{Cell, Table};
use crate::text::{DIM, compact, shorten};

const HOTTEST_LINES: usize = 8;

/// A source line, or an instruction that has none.
pub(super) struct Timing<'a> {
    pub location: &'a Location,
    pub cycles: u64,
    pub sums: Criticality,
}

impl<'a> Explainer<'a> {
    /// Those in scope that the graph saw, the most cycles first.
    pub(super) fn lines(&self) -> Vec<Timing<'a>> {
        let key = |location: &Location| (Line::of(location), (location.line == 0).then_some(location.address));
        let mut lines = BTreeMap::new();
        for (&id, &sums) in self.found.instructions.iter().filter(|(id, _)| self.in_scope[id.index()]) {
            let location = self.location(id);
            lines.entry(key(location)).or_insert(Timing { location, cycles: 0, sums: Criticality::default() }).sums +=
                sums;
        }
        for ((_, node), cycles) in self.profile.nodes().zip(self.profile.self_costs(self.profile.default_metric())) {
            if self.in_scope[node.location.index()] {
                lines.entry(key(self.location(node.location))).and_modify(|line| line.cycles += cycles);
            }
        }
        let mut lines: Vec<_> = lines.into_values().filter(|line| line.sums.executions > 0.0).collect();
        lines.sort_by_key(|line| Reverse(line.cycles));
        lines
    }
}

impl Page<'_, '_> {
    pub(super) fn slack(&mut self) {
        let (mut lines, whole) = (self.of.lines(), self.of.breakdown.cycles.value);
        lines.retain(|line| line.cycles as f64 >= NOTABLE * whole);
        if lines.is_empty() {
            return;
        }
        self.heading("What the run waits for");
        self.legend(
            "An instruction is critical when any delay to it would lengthen the run. Otherwise it has slack: the \
             cycles it could lose before holding up another instruction (local) or the whole run (global). These are \
             means over each line, in which one slow, critical instruction can hide: `whyslow report --annotate` \
             shows each.",
        );
        let mut table =
            Table::new(["cycles", "instr"].into_iter().chain(HEADINGS).map(str::to_owned).collect(), "line");
        for Timing { location, cycles, sums } in lines.into_iter().take(HOTTEST_LINES) {
            let mut numbers =
                [percent(cycles as f64, whole), compact(sums.executions.round() as u64)].map(Cell::plain).to_vec();
            numbers.extend(Means::of(&sums).into_iter().flat_map(Means::cells));
            let code = Cell(format!("  {}", shorten(&self.code(location), 44)), DIM);
            table.push(numbers, vec![Cell::plain(self.of.place(location)), code]);
        }
        self.text += &table.render(self.colour);
    }

    pub(super) fn units(&mut self) {
        let units = self.of.found.units.iter().filter(|(_, work)| work.operations > 0.0);
        let shares: Vec<_> = units
            .map(|(name, work)| format!("{name} {:.0}%", 100.0 * fraction(work.half_speed, work.operations)))
            .collect();
        if self.of.functions.is_empty() && !shares.is_empty() {
            self.text += "\n";
            self.prose("", &format!("Work that could run at half speed for free, by unit: {}.", shares.join(", ")));
        }
    }
}
