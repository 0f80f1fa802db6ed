//! Where the cycles go: by Top-Down, by function and by cause.

use whyslow_profile::{Breakdown, Categories, Category, Estimate, FunctionId, TopDown};

use super::fixes::Relation;
use super::{Explainer, NOTABLE, Page, fraction, percent, points, topdown, wording};
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, WARM, counted, whole_number};

const HOTTEST_FUNCTIONS: usize = 8;
const MOST_INTERACTIONS: usize = 8;
const MOST_SENTENCES: usize = 3;

/// The interaction cost of each set that has one, in whole cycles: single categories first, then the largest first.
pub(super) fn terms(breakdown: &Breakdown) -> Vec<(Categories, Estimate)> {
    let term = |&set| breakdown.interaction(set).map(|cost| (set, Estimate { value: cost.value.round(), ..cost }));
    let mut terms: Vec<_> = breakdown.costs.keys().filter_map(term).collect();
    terms.sort_by(|(first, a), (second, b)| {
        (first.size() > 1).cmp(&(second.size() > 1)).then(b.value.abs().total_cmp(&a.value.abs()))
    });
    terms
}

/// The cycles that `terms` leave over.
pub(super) fn remainder(breakdown: &Breakdown, terms: &[(Categories, Estimate)]) -> f64 {
    breakdown.cycles.value.round() - terms.iter().map(|(_, cost)| cost.value).sum::<f64>()
}

impl<'a> Explainer<'a> {
    /// The most cycles first.
    pub(super) fn hottest_functions(&self) -> Vec<(FunctionId, &'a Breakdown)> {
        let mut functions: Vec<_> = self.found.functions.iter().map(|(&function, part)| (function, part)).collect();
        functions.retain(|(function, _)| self.functions.is_empty() || self.functions.contains(function));
        functions.sort_by(|first, second| second.1.cycles.value.total_cmp(&first.1.cycles.value));
        functions
    }
}

impl Page<'_, '_> {
    fn share_cells(&self, part: Estimate) -> Vec<Cell> {
        let cycles = self.of.breakdown.cycles.value;
        vec![Cell::plain(percent(part.value, cycles)), Cell(points(part, cycles), DIM)]
    }

    pub(super) fn topdown(&mut self) {
        let breakdown = &self.of.breakdown;
        self.heading("How the core spent its time (Top-Down)");
        self.legend("Each cycle the core has a few slots in which to start instructions. This is what became of them.");
        let mut table = Table::new(["slots", ""].map(str::to_owned).into(), "");
        for (parent, children) in TopDown::TREE {
            let children = children.into_iter().filter(|&child| topdown(breakdown, child).value > 0.0);
            for (node, indent, style) in [(parent, "", BOLD)].into_iter().chain(children.map(|it| (it, "  ", PLAIN))) {
                let (name, meaning) = wording::node(node);
                let name = Cell(format!("{:22}", format!("{indent}{name}")), style);
                table.push(
                    self.share_cells(topdown(breakdown, node)),
                    vec![name, Cell(format!("{indent}{meaning}"), DIM)],
                );
            }
        }
        self.text += &table.render(self.colour);
    }

    pub(super) fn functions(&mut self) {
        let mut functions = self.of.hottest_functions();
        functions.retain(|(_, part)| part.cycles.value >= NOTABLE * self.of.breakdown.cycles.value);
        if !self.of.functions.is_empty() || functions.is_empty() {
            return;
        }
        let headings = ["cycles", "", "retiring", "bad spec", "front end", "memory", "core", "costs most"];
        let mut table = Table::new(headings.map(str::to_owned).into(), "function");
        for (function, part) in functions.into_iter().take(HOTTEST_FUNCTIONS) {
            use TopDown::{BadSpeculation, CoreBound, FrontendBound, MemoryBound, Retiring};
            let own = |cycles: f64| format!("{:.0}%", 100.0 * fraction(cycles, part.cycles.value));
            let mut numbers = self.share_cells(part.cycles);
            let nodes = [Retiring, BadSpeculation, FrontendBound, MemoryBound, CoreBound];
            numbers.extend(nodes.map(|node| Cell::plain(own(topdown(part, node).value))));
            let costs = Category::ALL.into_iter().filter_map(|category| Some((category, part.cost(category)?.value)));
            let largest = costs.filter(|&(_, cost)| cost > 0.0).max_by(|first, second| first.1.total_cmp(&second.1));
            numbers
                .extend(largest.map(|(category, cost)| Cell::plain(format!("{} {:>3}", category.name(), own(cost)))));
            table.push(numbers, vec![Cell::plain(self.of.short_name(function))]);
        }
        self.text += "\n";
        self.text += &table.render(self.colour);
        self.styled("", "All but the first are shares of the function's own cycles; --function NAME says more.", DIM);
    }

    pub(super) fn causes(&mut self) {
        let breakdown = &self.of.breakdown;
        let terms = terms(breakdown);
        self.heading("What each cause costs");
        self.legend(
            "The cost of a cause is the time that would go if it alone were removed everywhere. Delays overlap, so the \
             rows with a + correct the sum: for cycles that need both causes removed, or that were counted twice.",
        );
        let mut table = Table::new(["share", "", "cycles"].map(str::to_owned).into(), "cause");
        let mut row = |cost: Estimate, name: String, meaning: &str| {
            let mut numbers = self.share_cells(cost);
            numbers.push(Cell::plain(whole_number(cost.value)));
            table.push(numbers, vec![Cell::plain(format!("{name:13} ")), Cell(meaning.to_owned(), DIM)]);
        };
        let singles = terms.iter().take_while(|(set, _)| set.size() == 1).count();
        let notable = terms[singles..].iter().take_while(|(_, it)| it.value.abs() >= NOTABLE * breakdown.cycles.value);
        let (shown, hidden) = terms.split_at(singles + notable.count().min(MOST_INTERACTIONS));
        for &(set, cost) in shown {
            let meaning = match (set.members().next(), set.size(), cost.value > 0.0) {
                (Some(category), 1, _) => wording::of(category).name,
                (_, 2, true) => "go only if both are removed",
                (_, 2, false) => "counted twice: removing either saves them",
                _ => "what these causes do beyond their pairs",
            };
            row(cost, set.to_string(), meaning);
        }
        if !hidden.is_empty() {
            let sum = hidden.iter().map(|(_, cost)| cost.value).sum();
            row(Estimate::exact(sum), "…+…".to_owned(), &counted(hidden.len() as u64, "smaller correction"));
        }
        let has_all = terms.iter().any(|(set, _)| set.size() == Category::ALL.len());
        let other =
            if has_all { "what no cause covers" } else { "overlaps of three or more, and what no cause covers" };
        row(Estimate::exact(remainder(breakdown, &terms)), "other".to_owned(), other);
        row(breakdown.cycles, "total".to_owned(), "");
        self.text += &table.render(self.colour);
    }

    pub(super) fn matrix(&mut self) {
        let (breakdown, cycles) = (&self.of.breakdown, self.of.breakdown.cycles.value);
        if !terms(breakdown).iter().any(|(set, _)| set.size() == 2) {
            return;
        }
        self.heading("How the causes interact");
        self.legend(
            "In percent of the cycles, with each cause's own cost on the diagonal. Positive (parallel): this much more \
             goes if both are removed. Negative (serial): this much goes with either. A dot is too small to tell.",
        );
        let mut table =
            Table::new([""].into_iter().chain(Category::ALL.map(Category::name)).map(str::to_owned).collect(), "");
        for (position, row) in Category::ALL.into_iter().enumerate() {
            let cell = |&column: &Category| {
                let cost = breakdown.interaction([row, column].into_iter().collect()).unwrap_or_default();
                match 100.0 * fraction(cost.value, cycles) {
                    _ if row == column => {
                        Cell(format!("{:>5}", percent(cost.value, cycles).trim_end_matches('%')), BOLD)
                    }
                    share if share.abs() < 0.05 || !cost.is_significant() => Cell("·".to_owned(), DIM),
                    share => Cell(format!("{share:+.1}"), if share.abs() >= 5.0 { WARM } else { PLAIN }),
                }
            };
            let cells = Category::ALL[..=position].iter().map(cell);
            table.push([Cell(row.name().to_owned(), BOLD)].into_iter().chain(cells).collect(), Vec::new());
        }
        self.text += &table.render(self.colour);
        let sentences = self.interplays();
        self.text += if sentences.is_empty() { "" } else { "\n" };
        sentences.iter().for_each(|sentence| self.prose("- ", sentence));
    }

    /// A sentence on each of the strongest interactions between two causes.
    pub(super) fn interplays(&self) -> Vec<String> {
        let pairs = terms(&self.of.breakdown).into_iter().filter(|(set, _)| set.size() == 2);
        pairs.filter_map(|(set, cost)| self.interplay(set, cost)).take(MOST_SENTENCES).collect()
    }

    fn interplay(&self, pair: Categories, interaction: Estimate) -> Option<String> {
        let (breakdown, cycles) = (&self.of.breakdown, self.of.breakdown.cycles.value);
        let cost = |category: Category| breakdown.cost(category).unwrap_or_default().value;
        let mut members: Vec<_> = pair.members().collect();
        members.sort_by(|&first, &second| cost(second).total_cmp(&cost(first)));
        let alone = [cost(members[0]), cost(members[1])];
        let [larger, smaller] = [members[0], members[1]].map(|category| wording::of(category).name);
        let [sum, both] = [0.0, interaction.value].map(|extra| percent(alone[0] + alone[1] + extra, cycles));
        let lesson = match Relation::of(alone, interaction, cycles) {
            Relation::Independent => return None,
            Relation::OnlyTogether => "They pay only together.",
            Relation::BetterTogether => "Each hides some of the other.",
            Relation::EitherIsEnough => "Either is enough.",
            Relation::LargerIsEnough => "The first is enough.",
            Relation::Overlapping => "Removing one makes the other matter less.",
        };
        let against = if interaction.value > 0.0 { format!("not {sum}") } else { "less than their sum".to_owned() };
        Some(format!("Removing both the {larger} and the {smaller} saves {both}, {against}. {lesson}"))
    }
}
