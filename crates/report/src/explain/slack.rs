//! The lines that the run waits for, and the work that could be slower at no cost.

use std::collections::BTreeMap;

use whyslow_profile::{Criticality, Location};

use super::{Explainer, NOTABLE, Page, fraction};
use crate::costs::Line;
use crate::criticality::{HEADINGS, Means};
use crate::table::{Cell, Table};
use crate::text::{DIM, compact, shorten};

const MOST_CRITICAL: usize = 6;
const LEAST_CRITICAL: usize = 3;
/// A line that is on the critical path less often than this is off it.
const SELDOM: f64 = 0.05;

impl<'a> Explainer<'a> {
    /// Each line in scope, or each instruction where there are no lines. The most often critical come first.
    pub(super) fn lines(&self) -> Vec<(&'a Location, Criticality)> {
        let mut lines: BTreeMap<_, (&Location, Criticality)> = BTreeMap::new();
        for (&id, &sums) in self.found.instructions.iter().filter(|(id, _)| self.in_scope[id.index()]) {
            let location = self.location(id);
            let key = (Line::of(location), (location.line == 0).then_some(location.address));
            lines.entry(key).or_insert((location, Criticality::default())).1 += sums;
        }
        let mut lines: Vec<_> = lines.into_values().filter(|(_, sums)| sums.executions > 0.0).collect();
        lines.sort_by(|first, second| second.1.critical.total_cmp(&first.1.critical));
        lines
    }
}

impl Page<'_, '_> {
    pub(super) fn slack(&mut self) {
        let mut lines = self.of.lines();
        let executions: f64 = lines.iter().map(|(_, sums)| sums.executions).sum();
        let critical: f64 = lines.iter().map(|(_, sums)| sums.critical).sum();
        let is_off = |sums: &Criticality| sums.critical < SELDOM * sums.executions;
        let mut off: Vec<_> = lines.extract_if(.., |(_, sums)| is_off(sums)).collect();
        lines.retain(|(_, sums)| sums.critical >= NOTABLE * critical);
        off.retain(|(_, sums)| sums.executions >= NOTABLE * executions);
        off.sort_by(|first, second| second.1.executions.total_cmp(&first.1.executions));
        if lines.is_empty() && off.is_empty() {
            return;
        }
        self.heading("What the run waits for");
        self.legend(
            "An instruction is critical when any delay to it would lengthen the run. Otherwise it has slack: the \
             cycles it could lose before holding up another instruction (local) or the whole run (global).",
        );
        let mut table = Table::new(["instr"].into_iter().chain(HEADINGS).map(str::to_owned).collect(), "line");
        lines.iter().take(MOST_CRITICAL).for_each(|line| self.push_line(&mut table, line));
        if !off.is_empty() {
            table.push(Vec::new(), vec![Cell("Busy, but seldom waited for:".to_owned(), DIM)]);
        }
        off.iter().take(LEAST_CRITICAL).for_each(|line| self.push_line(&mut table, line));
        self.text += &table.render(self.colour);
    }

    fn push_line(&mut self, table: &mut Table, (location, sums): &(&Location, Criticality)) {
        let mut numbers = vec![Cell::plain(compact(sums.executions.round() as u64))];
        numbers.extend(Means::of(sums).into_iter().flat_map(Means::cells));
        let code = Cell(format!("  {}", shorten(&self.code(location), 50)), DIM);
        table.push(numbers, vec![Cell::plain(self.of.place(location)), code]);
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
