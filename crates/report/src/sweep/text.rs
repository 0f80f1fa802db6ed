//! A sweep on the terminal.

use whyslow_profile::sweep::{Point, TIME};

use super::effects::Level;
use super::{NEGLIGIBLE, SweepReport, clocks_differ, extent};
use crate::summary::WIDTH;
use crate::table::{Cell, Table};
use crate::text::{
    BOLD, DIM, PLAIN, WARM, counted, duration, grouped, paint, paragraph, printable, quote, relative_margin, shorten,
};

const FAILURES: usize = 8;
const VALUE_WIDTH: usize = 32;
/// Below this share of the variance, the parameters are said to depend on one another.
const WELL_EXPLAINED: f64 = 0.9;

impl SweepReport<'_> {
    /// With at most `limit` of the best points, and the whole front.
    pub fn text(&self, limit: Option<usize>, colour: bool) -> String {
        let kinds = self.sweep.metrics.iter().find(|column| column.name == "cycles");
        let kind = kinds.map_or(String::new(), |column| format!("; cycles are {}", column.kind));
        let title = paint(&format!("A sweep of {}{kind}", extent(self.sweep)), BOLD, colour);
        let parts = [self.table(limit, colour), self.sensitivity(colour), self.doubts(colour), self.conclusion(colour)];
        parts.iter().filter(|part| !part.is_empty()).fold(title + "\n", |text, part| text + "\n" + part)
    }

    fn table(&self, limit: Option<usize>, colour: bool) -> String {
        let (measure, ranking, front) = (self.findings.measure, &self.findings.ranking, self.front());
        if ranking.is_empty() {
            return String::new();
        }
        let total = |point: &Point, name: &str| point.totals.get(name).map_or("-".into(), |&total| grouped(total));
        let has_time = measure == TIME || clocks_differ(self.sweep);
        let other = Some(measure).filter(|measure| ![TIME, "cycles"].contains(measure));
        let has_cost = self.sweep.cost_formula.is_some();

        let keys = self.sweep.parameters.iter().map(|parameter| parameter.key.as_str());
        let headings = keys.chain(other).chain(["cycles", ""]).chain(has_time.then_some(TIME));
        let headings = headings.chain(["speed-up", "IPC"]).chain(has_cost.then_some("cost"));
        let mut table = Table::new(headings.map(printable).collect(), "");
        let is_shown = |&(rank, &index): &(usize, &usize)| limit.is_none_or(|limit| rank < limit) || front[index];
        let shown: Vec<usize> = ranking.iter().enumerate().filter(is_shown).map(|(_, &index)| index).collect();
        for &index in &shown {
            let point = &self.sweep.points[index];
            let cycles = point.measure("cycles").unwrap_or(0.0);
            let ipc = point.measure("instructions").map(|count| count / cycles).filter(|ipc| ipc.is_finite());
            let mut cells: Vec<_> =
                self.sweep.values(point).map(|(_, it)| shorten(&printable(it), VALUE_WIDTH)).collect();
            cells.extend(other.map(|name| total(point, name)));
            cells.extend([total(point, "cycles"), relative_margin(point.margin, cycles).unwrap_or_default()]);
            cells.extend(has_time.then(|| point.measure(TIME).map_or("-".into(), duration)));
            cells.push(self.speedup(point).map_or("-".into(), |ratio| format!("{ratio:.2}×")));
            cells.push(ipc.map_or("-".into(), |ipc| format!("{ipc:.2}")));
            cells.extend(has_cost.then(|| point.cost.map_or("-".into(), cost)));
            let style = if front[index] { BOLD } else { PLAIN };
            let mark = front[index].then(|| Cell("*".into(), BOLD));
            table.push(cells.into_iter().map(|cell| Cell(cell, style)).collect(), mark.into_iter().collect());
        }
        let hidden = (ranking.len() - shown.len()) as u64;
        let notes = [
            (hidden > 0)
                .then(|| format!("Left out {}; `whyslow report --limit 0` shows all.", counted(hidden, "point"))),
            self.sweep.cost_formula.as_ref().map(|formula| {
                format!("* The Pareto front: nothing else is as good at a lower cost, which is {formula}.")
            }),
        ];
        notes
            .into_iter()
            .flatten()
            .fold(table.render(colour), |text, note| text + &paragraph("  ", &note, WIDTH, DIM, colour))
    }

    fn sensitivity(&self, colour: bool) -> String {
        let (effects, measure) = (&self.findings.sensitivity, self.findings.measure);
        let Some(width) = effects.iter().map(|effect| effect.key.chars().count().max(9)).max() else {
            return String::new();
        };
        let mut table = Table::new(vec!["saves".into()], &format!("{:width$}  from worst to best", "parameter"));
        for effect in effects {
            let by_typical = |a: &&Level, b: &&Level| a.typical.total_cmp(&b.typical);
            let ends = effect.values.iter().max_by(by_typical).zip(effect.values.iter().min_by(by_typical));
            let change = match ends.filter(|_| effect.saving >= NEGLIGIBLE) {
                Some((worst, best)) => format!("{} → {}", worst.value, best.value),
                None => "no difference".to_owned(),
            };
            let text = vec![Cell::plain(format!("{:width$}  ", effect.key)), Cell::plain(change)];
            table.push(vec![Cell::plain(format!("{:.1}%", 100.0 * effect.saving))], text);
        }
        let caveat = self.findings.explained.filter(|&share| share < WELL_EXPLAINED).map(|share| {
            let share = 100.0 * share;
            format!(
                "Taken one by one they explain {share:.0}% of the variance in {measure}; the rest is in combinations."
            )
        });
        table.render(colour) + &caveat.map_or(String::new(), |caveat| paragraph("  ", &caveat, WIDTH, DIM, colour))
    }

    /// The warnings, and the points without results. Those that failed for the same reason are told of once.
    pub fn doubts(&self, colour: bool) -> String {
        let line = |label: &str, text: &str| format!("{} {}\n", paint(label, WARM, colour), paint(text, PLAIN, colour));
        let mut doubts: String = self.sweep.warnings.iter().map(|warning| line("warning:", warning)).collect();
        if let Some(asked) = self.sweep.measure.as_deref().filter(|_| !self.findings.ranking.is_empty())
            && self.sweep.points.iter().all(|point| point.measure(asked).is_none())
        {
            doubts += &line("warning:", &format!("no point has the metric {asked}"));
        }
        let (mut reasons, mut others) = (Vec::<(&str, &Point, u64)>::new(), 0);
        for (reason, point) in self.sweep.points.iter().filter_map(|point| Some((point.failure.as_deref()?, point))) {
            match reasons.iter().position(|(known, ..)| *known == reason) {
                Some(known) => reasons[known].2 += 1,
                None if reasons.len() < FAILURES => reasons.push((reason, point, 0)),
                None => others += 1,
            }
        }
        for (reason, point, more) in reasons {
            let more = if more > 0 { format!(" and {}", counted(more, "more point")) } else { String::new() };
            doubts += &line("failed:", &format!("{}{more}: {reason}", self.label(point)));
        }
        if others > 0 {
            doubts += &line("failed:", &format!("{}, which --csv and --json list", counted(others, "more point")));
        }
        let pending =
            self.sweep.points.iter().filter(|point| point.failure.is_none() && point.totals.is_empty()).count();
        if pending > 0 {
            doubts += &line("not run yet:", &counted(pending as u64, "point"));
        }
        doubts
    }

    fn conclusion(&self, colour: bool) -> String {
        let Some(&best) = self.findings.ranking.first() else { return String::new() };
        let options = paint(&options(&self.sweep.points[best]), BOLD, colour);
        paragraph("", &self.headline(), WIDTH, PLAIN, colour) + &format!("To profile it: whyslow run {options} …\n")
    }

    /// Says which point the rest of the profile is of.
    pub(crate) fn profiled(&self, colour: bool) -> String {
        let label = self.label(&self.sweep.points[self.sweep.profiled as usize]);
        paint(&format!("What follows is the sweep's point {label}."), DIM, colour)
    }
}

/// As a shell needs them typed.
pub(super) fn options(point: &Point) -> String {
    // `quote` would wrap every `KEY=VALUE`.
    let is_plain = |word: &str| word.chars().all(|letter| letter.is_ascii_alphanumeric() || "=._-/".contains(letter));
    let words =
        point.options.iter().map(|word| if is_plain(word) && !word.is_empty() { word.clone() } else { quote(word) });
    words.collect::<Vec<_>>().join(" ")
}

/// Four significant digits, or all of a whole part.
fn cost(value: f64) -> String {
    match value.abs() {
        size if size >= 1e15 || (size < 1e-4 && size > 0.0) => format!("{value:.3e}"),
        size if size >= 1000.0 || value.fract() == 0.0 => crate::text::whole_number(value),
        size => format!("{value:.*}", (3.0 - size.log10().floor()) as usize),
    }
}
