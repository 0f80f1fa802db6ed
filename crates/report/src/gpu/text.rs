//! A study in the terminal.

use std::collections::BTreeMap;
use std::path::Path;

use whyslow_profile::gpu::Distribution;
use whyslow_profile::{DEFAULT_PATH, FunctionId, NodeId};

use super::{Column, Row, Study, TIMING_HEADINGS, interval, timings};
use crate::source::Sources;
use crate::summary::{WARNINGS, WIDTH, handle, overview};
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, WARM, counted, grouped, heat, paint, paragraph, percent, quote, shorten};
use crate::{Options, View};

const IN_A_SUMMARY: usize = 5;
const WORST: usize = 10;
const NAME_WIDTH: usize = 40;
const SOURCE_WIDTH: usize = 70;
/// For a cell with up to this share of the fullest one's events.
const SHADES: [(f64, &str); 4] = [(0.01, "░"), (0.1, "▒"), (0.5, "▓"), (1.0, "█")];
/// The width that a summary's tables give to figures.
const SUMMARY_FIGURES: usize = 60;
const GRID_SIDE: u32 = 33;

struct Screen<'a> {
    study: &'a Study<'a>,
    sources: Sources<'a>,
    colour: bool,
    /// Whether to stay within a narrow terminal.
    is_brief: bool,
}

/// The screenful that ends a run.
pub(crate) fn summary(study: &Study, path: &Path, colour: bool) -> String {
    let mut screen = Screen { study, sources: Sources::new(None), colour, is_brief: true };
    let parts = [
        screen.opening(WARNINGS),
        screen.kernels(IN_A_SUMMARY),
        screen.lines(&study.worst(&study.lines), IN_A_SUMMARY),
        screen.timings(IN_A_SUMMARY),
        screen.uncounted(IN_A_SUMMARY),
    ];
    let saved = path.to_string_lossy();
    let file = if saved == DEFAULT_PATH { String::new() } else { format!(" {}", quote(&saved)) };
    let worst =
        study.instructions.first().map(|row| format!(" --annotate {}", quote(&handle(study.profile, row.kernel))));
    let next = paint(&format!("whyslow report{file}{}", worst.unwrap_or_default()), BOLD, colour);
    format!("{}\nSaved {}. Next: {next}\n", joined(&parts), paint(&saved, PLAIN, colour))
}

/// `None` for a view that is the same for every profile.
pub(crate) fn report(study: &Study, options: &Options) -> Option<String> {
    let sources = Sources::new(options.source_directory.as_deref());
    let mut screen = Screen { study, sources, colour: options.colour, is_brief: false };
    let limit = options.limit.unwrap_or(usize::MAX);
    let parts = match &options.view {
        View::Stacks => return None,
        View::Lines => vec![screen.opening(usize::MAX), screen.lines(&study.notable(&study.lines), limit)],
        View::Functions => vec![
            screen.opening(usize::MAX),
            screen.kernels(limit),
            screen.lines(&study.worst(&study.lines), limit.min(WORST)),
            screen.instructions(&study.worst(&study.instructions), limit.min(WORST)),
            screen.distributions(&|_| true),
            screen.injections(limit.min(WORST)),
            screen.timings(limit),
            screen.uncounted(limit),
        ],
        View::Annotated(functions) => functions.iter().flat_map(|&function| screen.annotated(function)).collect(),
    };
    Some(joined(&[joined(&parts), screen.legend()]))
}

fn joined(parts: &[String]) -> String {
    parts.iter().filter(|part| !part.is_empty()).map(String::as_str).collect::<Vec<_>>().join("\n")
}

impl<'a> Screen<'a> {
    fn note(&self, text: &str) -> String {
        paragraph("", text, WIDTH, DIM, self.colour)
    }

    fn rest(&self, all: usize, limit: usize, noun: &str) -> String {
        match all.saturating_sub(limit) {
            0 => String::new(),
            rest => self.note(&format!("  and {}", counted(rest as u64, &format!("more {noun}")))),
        }
    }

    fn name(&self, function: FunctionId) -> String {
        let full = self.study.profile.function_name(function);
        if self.is_brief || full.len() > 2 * NAME_WIDTH { self.study.label(function) } else { full }.to_owned()
    }

    fn columns(&self) -> impl Iterator<Item = &Column<'a>> {
        let (is_brief, mut width) = (self.is_brief, 0);
        let columns = self.study.shown_columns().filter(move |column| !(is_brief && column.is_detail()));
        columns.take_while(move |column| {
            let is_first = width == 0;
            width += 2 + column.heading.len().max(column.text(&self.study.total).len());
            !is_brief || is_first || width <= SUMMARY_FIGURES
        })
    }

    fn opening(&self, warnings: usize) -> String {
        let headline = self.study.headline().map(|text| paragraph("", &text, WIDTH, BOLD, self.colour));
        let opening = overview(self.study.profile, warnings, self.colour) + &headline.unwrap_or_default();
        joined(&[opening.trim_end().to_owned() + "\n", self.outcomes()])
    }

    fn outcomes(&self) -> String {
        let outcomes = self.study.outcomes();
        let runs = outcomes.iter().map(|&(.., count)| count).sum();
        let mut table = Table::new(["runs", "share", "95% interval"].map(str::to_owned).into(), "outcome");
        for (_, name, count) in outcomes {
            let Some([low, high]) = interval(count, runs) else { continue };
            let range = Cell(format!("{:.1} to {:4.1}%", 100.0 * low, 100.0 * high), DIM);
            table.push(
                vec![Cell::plain(grouped(count)), Cell::plain(percent(count, runs)), range],
                vec![Cell::plain(name)],
            );
        }
        if runs == 0 { String::new() } else { table.render(self.colour) }
    }

    fn table(&self, text_heading: &str) -> Table {
        Table::new(self.columns().map(|column| column.heading.to_owned()).collect(), text_heading)
    }

    fn cells(&self, row: &Row) -> Vec<Cell> {
        let badness = self.study.badness;
        let style = heat(row.sums[badness], self.study.total[badness]);
        self.columns()
            .map(|column| Cell(column.text(&row.sums), if column.is_count() { PLAIN } else { style }))
            .collect()
    }

    fn kernels(&self, limit: usize) -> String {
        let Study { kernels, gpu, .. } = self.study;
        if !gpu.timings.is_empty() {
            return String::new();
        }
        let mut table = self.table("kernel");
        for row in kernels.iter().take(limit) {
            let launches = gpu.kernels.iter().find(|kernel| kernel.function == row.kernel).filter(|_| !self.is_brief);
            let launches = launches.map(|kernel| Cell(format!("  × {}", grouped(kernel.profiled)), DIM));
            table.push(self.cells(row), [Cell::plain(self.name(row.kernel))].into_iter().chain(launches).collect());
        }
        match kernels.len() {
            0 => "Nothing was counted.\n".to_owned(),
            all => table.render(self.colour) + &self.rest(all, limit, "kernel"),
        }
    }

    fn source(&mut self, row: &Row) -> String {
        let place = self.study.place_of(row);
        let line = self.sources.line(self.study.profile.string(place.file), place.line);
        shorten(line.unwrap_or_default().trim(), SOURCE_WIDTH)
    }

    fn lines(&mut self, rows: &[&Row], limit: usize) -> String {
        let mut table = self.table(&format!("{} lines", self.study.superlative()));
        for row in rows.iter().take(limit) {
            let mut text = vec![Cell::plain(self.study.place(row.node))];
            if !self.is_brief {
                let kernel = self.study.label(row.kernel);
                text.extend((self.study.kernels.len() > 1).then(|| Cell(format!(" in {kernel}"), DIM)));
                text.push(Cell(format!("  {}", self.source(row)), DIM));
            }
            table.push(self.cells(row), text);
        }
        if rows.is_empty() { String::new() } else { table.render(self.colour) + &self.rest(rows.len(), limit, "line") }
    }

    fn instruction(&self, node: NodeId) -> [Cell; 2] {
        let values = self.study.values(node);
        let values = if values.is_empty() { values } else { format!("    {values}") };
        [Cell::plain(self.study.instruction(node).unwrap_or_default()), Cell(values, DIM)]
    }

    fn instructions(&self, rows: &[&Row], limit: usize) -> String {
        let mut table = self.table(&format!("{} instructions", self.study.superlative()));
        for row in rows.iter().take(limit) {
            let place = Cell(format!("{}  ", self.study.place(row.node)), DIM);
            table.push(self.cells(row), [place].into_iter().chain(self.instruction(row.node)).collect());
        }
        if rows.is_empty() { String::new() } else { table.render(self.colour) }
    }

    /// A function's lines, then its instructions in their order, with all that was inlined into it.
    fn annotated(&mut self, function: FunctionId) -> Vec<String> {
        let Study { profile, instructions, .. } = self.study;
        let is_within = |node| profile.stack(node).any(|node| profile.location_of(node).function == function);
        let rows: Vec<_> = instructions.iter().filter(|row| is_within(row.node)).cloned().collect();
        let line = |row: &Row| (profile.string(self.study.place_of(row).file), self.study.place_of(row).line);
        let address = |row: &Row| profile.location_of(row.node).address;
        let (mut lines, mut rows) = (super::merged(&rows, line), super::merged(&rows, address));
        lines.sort_by_key(line);
        rows.sort_by_key(address);
        let starts: Vec<_> = (0..rows.len()).map(|at| at == 0 || line(&rows[at]) != line(&rows[at - 1])).collect();

        let (mut source, mut listing) = (self.table("lines"), self.table("instructions"));
        for row in &lines {
            let place = Cell(format!("{}  ", self.study.place(row.node)), DIM);
            source.push(self.cells(row), vec![place, Cell::plain(self.source(row))]);
        }
        for (row, starts_line) in rows.iter().zip(starts) {
            if starts_line && self.study.place_of(row).line > 0 {
                listing
                    .push(Vec::new(), vec![Cell(format!("{}  {}", self.study.place(row.node), self.source(row)), DIM)]);
            }
            listing.push(self.cells(row), [Cell::plain("  ")].into_iter().chain(self.instruction(row.node)).collect());
        }
        let heading = paint(profile.function_name(function), BOLD, self.colour) + "\n";
        if rows.is_empty() {
            return vec![heading + "Nothing was counted at its instructions.\n"];
        }
        vec![heading, source.render(self.colour), listing.render(self.colour), self.distributions(&is_within)]
    }

    fn distributions(&self, wants: &dyn Fn(NodeId) -> bool) -> String {
        let grid = |distribution| self.grid(distribution, &Study::cells(distribution, wants));
        joined(&self.study.gpu.distributions.iter().map(grid).collect::<Vec<_>>())
    }

    /// A shaded row for each row of a matrix that has events, or one for a histogram.
    fn grid(&self, distribution: &Distribution, cells: &BTreeMap<(u32, u32), u64>) -> String {
        let is_matrix = !distribution.columns.is_empty();
        let turned = || {
            cells.iter().map(|(&(row, column), &count)| if is_matrix { (row, column, count) } else { (0, row, count) })
        };
        let Some(last) = turned().map(|(_, across, _)| across).max() else { return String::new() };
        let step = last / GRID_SIDE + 1;
        let mut rows: BTreeMap<u32, [u64; GRID_SIDE as usize]> = BTreeMap::new();
        turned().for_each(|(row, across, count)| rows.entry(row).or_insert([0; _])[(across / step) as usize] += count);
        let (fullest, all) = (rows.values().flatten().copied().max().unwrap_or(0), cells.values().sum());
        let mut grid = paint(&distribution.description, BOLD, self.colour) + "\n";
        for (row, counts) in rows.iter().rev() {
            let shade = |&count: &u64| match SHADES.iter().find(|(share, _)| count as f64 <= share * fullest as f64) {
                Some((_, shade)) if count > 0 => shade.repeat(2),
                _ => paint(" ·", DIM, self.colour),
            };
            let label = if is_matrix { row.to_string() } else { String::new() };
            let shades: String = counts.iter().map(shade).collect();
            grid += &format!("{label:>5} {shades} {:>6}\n", percent(counts.iter().sum(), all));
        }
        let ticks: String = (0..GRID_SIDE).step_by(4).map(|at| format!("{:>2}      ", at * step)).collect();
        let axes = match is_matrix {
            true => format!("Down: {} in each. Across: {}. ", distribution.rows, distribution.columns),
            false => format!("Across: {} in each. ", distribution.rows),
        };
        let key = "░▒▓█: up to 1%, 10%, 50% and all of the fullest cell.";
        grid + &paint(&format!("      {}", ticks.trim_end()), DIM, self.colour)
            + "\n"
            + &self.note(&(axes + if is_matrix { key } else { "" }))
    }

    fn injections(&self, limit: usize) -> String {
        let harmful: Vec<_> = self.study.gpu.injections.iter().filter(|it| it.outcome != "masked").collect();
        let mut table =
            Table::new(["--replay", "bit", "of", "outcome"].map(str::to_owned).into(), "faults with an effect");
        for fault in harmful.iter().take(limit) {
            let cells = [
                fault.number.to_string(),
                fault.bit.to_string(),
                fault.register.clone(),
                fault.outcome.replace('_', " "),
            ];
            let evidence = Cell(format!("  {}", shorten(&fault.evidence, SOURCE_WIDTH)), DIM);
            table.push(cells.map(Cell::plain).into(), vec![Cell::plain(self.study.place(fault.node)), evidence]);
        }
        if harmful.is_empty() {
            String::new()
        } else {
            table.render(self.colour) + &self.rest(harmful.len(), limit, "fault")
        }
    }

    fn timings(&self, limit: usize) -> String {
        let timings = timings(self.study.gpu);
        let is_shown = |heading: &&str| !(self.is_brief && ["shortest", "grid", "block"].contains(heading));
        let mut table = Table::new(TIMING_HEADINGS.into_iter().filter(is_shown).map(str::to_owned).collect(), "kernel");
        for (kernel, cells) in timings.iter().take(limit) {
            let cells = cells.iter().zip(TIMING_HEADINGS).filter(|(_, heading)| is_shown(heading));
            table.push(cells.map(|(cell, _)| Cell::plain(cell)).collect(), vec![Cell::plain(self.name(*kernel))]);
        }
        if timings.is_empty() {
            String::new()
        } else {
            table.render(self.colour) + &self.rest(timings.len(), limit, "shape")
        }
    }

    fn uncounted(&self, limit: usize) -> String {
        let mut lines: Vec<((String, &str), Option<u64>)> = Vec::new();
        let mut positions = BTreeMap::new();
        for (node, reason, executions) in self.study.uncounted() {
            let key = (self.study.place(node), reason);
            let position = *positions.entry(key.clone()).or_insert(lines.len());
            match lines.get_mut(position) {
                Some((_, sum)) => *sum = sum.zip(executions).map(|(sum, more)| sum.saturating_add(more)),
                None => lines.push((key, executions)),
            }
        }
        let Some((_, executions)) = lines.first() else { return String::new() };
        let mut table = Table::new(vec![executions.map_or("", |_| "by warps").to_owned()], "uncounted");
        for ((place, reason), executions) in lines.iter().take(limit) {
            let count = Cell::plain(executions.map(grouped).unwrap_or_default());
            table.push(vec![count], vec![Cell::plain(place), Cell(format!("  {reason}"), WARM)]);
        }
        table.render(self.colour) + &self.rest(lines.len(), limit, "line")
    }

    fn legend(&self) -> String {
        if !self.study.gpu.timings.is_empty() {
            return self.note("registers, local (spills and other stack): for each thread. shared: for each block. occupancy: the most that the launch's resources allow.");
        }
        let meanings: Vec<_> = self
            .study
            .shown_columns()
            .map(|it| format!("{}: {}.", it.heading, it.meaning.trim_end_matches('.')))
            .collect();
        if meanings.is_empty() { String::new() } else { self.note(&meanings.join(" ")) }
    }
}
