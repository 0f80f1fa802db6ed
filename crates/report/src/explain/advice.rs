//! The part of an explanation that says what to do.

use whyslow_profile::{Category, Extent, Fix, Location, LocationId, NodeId, TopDown};

use super::fixes::{Pair, Relation};
use super::{Explainer, NOTABLE, Page, percent, points, share, topdown, wording};
use crate::table::{Cell, Table};
use crate::text::{BOLD, DIM, PLAIN, base_name, compact, paint, ratio, shorten};

const MOST_PAIRS: usize = 4;
const OTHER_FIXES: usize = 8;
/// Of the run. A smaller saving would be shown as 0.0%.
pub(super) const SMALLEST_SHARE: f64 = 0.0005;
const INDENT: &str = "   ";

impl Explainer<'_> {
    /// `at graph.c:17 in search`
    pub(super) fn site(&self, fix: &Fix) -> String {
        let location = self.location(fix.location);
        let function = self.short_name(location.function);
        match fix.extent {
            Extent::Function => format!("in {function}"),
            Extent::Instruction | Extent::Line => format!("at {} in {function}", self.place(location)),
        }
    }

    /// `Data cache misses at graph.c:17 in search`
    pub(super) fn title(&self, fix: &Fix) -> String {
        format!("{} {}", wording::capitalised(wording::of(fix.category).name), self.site(fix))
    }

    pub(super) fn reason(&self, fix: &Fix) -> String {
        let meaning = wording::of(fix.category).meaning;
        self.evidence(fix).map_or(meaning.to_owned(), |evidence| format!("{meaning} {evidence}"))
    }

    /// The nodes of the instructions that a fix covers.
    fn covered(&self, fix: &Fix) -> Vec<NodeId> {
        let here = self.location(fix.location);
        let is_covered = |other: &Location| {
            other.function == here.function
                && (fix.extent == Extent::Function || (other.file, other.line) == (here.file, here.line))
                && (fix.extent != Extent::Instruction || other.address == here.address)
        };
        let covered: Vec<_> = self.profile.locations().map(|(_, location)| is_covered(location)).collect();
        self.profile.nodes().filter(|(_, node)| covered[node.location.index()]).map(|(id, _)| id).collect()
    }

    pub(super) fn remedy(&self, fix: &Fix) -> String {
        let (profile, mut suspects) = (self.profile, self.covered(fix));
        if let (Category::Bmisp, Some(misses)) = (fix.category, profile.metric("branch_misses")) {
            suspects =
                suspects.into_iter().max_by_key(|id| profile.self_costs(misses)[id.index()]).into_iter().collect();
        } else if fix.extent == Extent::Function {
            suspects.retain(|&id| profile.node(id).location == fix.location);
        }
        let mut instructions = suspects.into_iter().filter_map(|id| self.instruction(profile.location_of(id)));
        let particular = instructions.find_map(|text| wording::remedy_for(fix.category, text));
        wording::capitalised(particular.unwrap_or(wording::of(fix.category).remedy))
    }

    /// What the counts say of the place.
    fn evidence(&self, fix: &Fix) -> Option<String> {
        let nodes = self.covered(fix);
        let count = |name| {
            let costs = self.profile.self_costs(self.profile.metric(name)?);
            Some(nodes.iter().map(|id| costs[id.index()]).sum::<u64>())
        };
        let rate =
            |part: u64, whole: u64| Some(100.0 * ratio(part, whole)?).filter(|&rate| (1.0..=100.0).contains(&rate));
        match fix.category {
            Category::Bmisp => {
                let branches = count("branches")?;
                let rate = rate(count("branch_misses")?, branches)?;
                Some(format!("A simple predictor gets {rate:.0}% of the {} branches here wrong.", compact(branches)))
            }
            Category::Dmiss => {
                let accesses = count("loads")? + count("stores")?;
                let misses = |metric| rate(count(metric)?, accesses);
                let mut sentence =
                    format!("Of {} accesses here, {:.0}% miss it", compact(accesses), misses("l1d_misses")?);
                sentence.extend(misses("llc_misses").map(|rate| format!(", {rate:.0}% miss every cache")));
                sentence.extend(misses("dtlb_misses").map(|rate| format!(", {rate:.0}% miss the TLB")));
                Some(sentence + ".")
            }
            _ => None,
        }
    }
}

impl Page<'_, '_> {
    pub(super) fn advice(&mut self) {
        let ranking = &self.of.ranking;
        self.heading("What to fix");
        if ranking.leading.is_empty() {
            self.prose("", "No one place is worth a fix: the time is spread out, or goes to useful work.");
        } else {
            self.legend("Each prediction is for the whole run, with that one delay gone and all else as it is.");
        }
        for (position, &fix) in ranking.leading.iter().enumerate() {
            self.text += if position > 0 { "\n" } else { "" };
            self.fix(fix);
        }
        for sentence in self.remarks() {
            self.text += "\n";
            self.prose("", &sentence);
        }
    }

    /// How the leading fixes bear on each other, and what they leave.
    pub(super) fn remarks(&self) -> Vec<String> {
        let ranking = &self.of.ranking;
        let is_leading = |pair: &&Pair| pair.fixes.iter().all(|fix| ranking.leading.contains(fix));
        let sentences = ranking.pairs.iter().filter(is_leading).filter_map(|pair| self.relation(pair));
        sentences.take(MOST_PAIRS).chain(self.spread()).chain(self.sheer_work()).chain(self.lack_of_lines()).collect()
    }

    fn lack_of_lines(&self) -> Option<String> {
        let of = self.of;
        let location = of.location(of.found.fixes[*of.ranking.leading.first()?].location);
        let module = base_name(of.profile.string(of.profile.function(location.function).module));
        (location.line == 0 && !module.is_empty()).then(|| {
            format!("For source lines in {module}, build it with -g, or install its debug symbols, and run again.")
        })
    }

    fn fix(&mut self, index: usize) {
        let (of, fix) = (self.of, &self.of.found.fixes[index]);
        let label = format!("{}. ", of.ranking.number(index));
        self.styled(&label, &of.title(fix), BOLD);
        self.excerpt("", of.location(fix.location));
        if let Some(caller) = self.own_code_above(fix) {
            self.excerpt("reached from ", of.location(caller));
        }
        let gain = match of.ranking.needed_by(index) {
            Some((other, pair)) => format!(
                "{} together with fix {}; alone it saves {}",
                of.gain(pair.saving),
                of.ranking.number(other),
                share(fix.saving, of.found.whole.cycles.value)
            ),
            None => of.gain(fix.saving),
        };
        let doubt = if fix.saving.value > 0.0 && !fix.saving.is_significant() { ", on few samples" } else { "" };
        self.styled("   Gain: ", &format!("{gain}{doubt}."), BOLD);
        self.prose("   Why:  ", &of.reason(fix));
        self.prose("   Try:  ", &of.remedy(fix));
    }

    /// The line's text if its file can be read, or else the instruction.
    pub(super) fn code(&mut self, location: &Location) -> String {
        let line = self.sources.line(self.of.profile.string(location.file), location.line);
        shorten(line.map(str::trim).or(self.of.instruction(location)).unwrap_or_default(), 70)
    }

    fn excerpt(&mut self, label: &str, location: &Location) {
        let place = paint(&format!("{label}{} |", self.of.place(location)), DIM, self.colour);
        let line = format!("{INDENT}{place} {}", paint(&self.code(location), PLAIN, self.colour));
        self.text += &(line.trim_end().to_owned() + "\n");
    }

    /// For a fix in a library, the nearest line of the user's own on its heaviest stack.
    pub(super) fn own_code_above(&mut self, fix: &Fix) -> Option<LocationId> {
        let profile = self.of.profile;
        let nodes = profile.nodes().filter(|(_, node)| node.location == fix.location);
        let (heaviest, _) = nodes.max_by_key(|(id, _)| profile.self_costs(profile.default_metric())[id.index()])?;
        let mut is_own = |location: &Location| {
            let path = profile.string(location.file);
            !path.starts_with("/usr/") && !path.contains("/.cargo/") && self.sources.line(path, location.line).is_some()
        };
        let own = profile.stack(heaviest).find(|&node| is_own(profile.location_of(node)))?;
        (own != heaviest).then(|| profile.node(own).location)
    }

    fn relation(&self, pair: &Pair) -> Option<String> {
        let of = self.of;
        let mut fixes = pair.fixes;
        fixes.sort_by_key(|&fix| of.ranking.number(fix));
        let [first, second] = fixes.map(|fix| of.ranking.number(fix));
        let alone = fixes.map(|fix| of.found.fixes[fix].saving.value);
        let [sum, both] = [alone[0] + alone[1], pair.saving.value].map(|it| percent(it, of.found.whole.cycles.value));
        let (larger, smaller) = if alone[0] >= alone[1] { (first, second) } else { (second, first) };
        let fixes = format!("Fixes {first} and {second}");
        let only_together = match alone[0].max(alone[1]) >= pair.saving.value / 10.0 {
            true => format!("Fix {smaller} pays only together with fix {larger}"),
            false => format!("{fixes} pay only together"),
        };
        Some(match pair.relation {
            Relation::Independent => return None,
            Relation::OnlyTogether => format!(
                "{only_together} (parallel). The two delays run side by side, so removing one leaves the \
                 core waiting for the other. Both save {both}, where their own savings add up to {sum}."
            ),
            Relation::BetterTogether => {
                format!("{fixes} pay more together (parallel): both save {both}, where their savings add up to {sum}.")
            }
            Relation::EitherIsEnough => format!(
                "{fixes} remove the same cycles (serial), so either is enough: choose the easier. Both save {both}."
            ),
            Relation::LargerIsEnough => {
                format!("After fix {larger}, fix {smaller} adds little (serial): together they save {both}.")
            }
            Relation::Overlapping => {
                format!("{fixes} overlap (serial): together they save {both}, less than their sum.")
            }
        })
    }

    /// Points out a cause that costs much more in all than the leading fixes would save.
    fn spread(&self) -> Option<String> {
        let Explainer { found, breakdown, ranking, .. } = self.of;
        let leading = || ranking.leading.iter().map(|&fix| &found.fixes[fix]);
        let best = leading().map(|fix| fix.saving.value).fold(0.0, f64::max);
        let software = Category::ALL.into_iter().filter(|category| !category.is_hardware());
        let costs = software.filter_map(|category| Some((category, breakdown.cost(category)?)));
        let (category, cost) = costs.max_by(|first, second| first.1.value.total_cmp(&second.1.value))?;
        let listed: f64 = leading().filter(|fix| fix.category == category).map(|fix| fix.saving.value).sum();
        let is_paired = ranking.leading.iter().any(|&fix| ranking.needed_by(fix).is_some());
        (!is_paired && cost.value > (2.0 * listed.max(best)).max(5.0 * NOTABLE * breakdown.cycles.value)).then(|| {
            let (words, gain) = (wording::of(category), self.of.gain(cost));
            format!(
                "The largest cause is spread over many places: the {}. With all of it gone: {gain}. Try: {}",
                words.name, words.remedy
            )
        })
    }

    /// Points out that there is more to gain from doing less than from waiting less.
    fn sheer_work(&self) -> Option<String> {
        let Explainer { found, breakdown, ranking, .. } = self.of;
        let best = ranking.leading.first().map_or(0.0, |&fix| {
            ranking.needed_by(fix).map_or(found.fixes[fix].saving.value, |(_, pair)| pair.saving.value)
        });
        let (work, cycles) = (topdown(breakdown, TopDown::Retiring).value, breakdown.cycles.value);
        (work > cycles / 2.0 && best < work / 5.0).then(|| {
            format!(
                "The core seldom waits: {} of its slots do useful work. A larger gain needs fewer instructions, and \
                 `whyslow report --metric instructions` shows where they are.",
                percent(work, cycles)
            )
        })
    }

    pub(super) fn hardware(&mut self) {
        let breakdown = &self.of.breakdown;
        let mut costs: Vec<_> = (Category::ALL.into_iter().filter(|category| category.is_hardware()))
            .filter_map(|category| Some((category, breakdown.cost(category)?)))
            .filter(|(_, cost)| cost.value >= NOTABLE * breakdown.cycles.value)
            .collect();
        costs.sort_by(|first, second| second.1.value.total_cmp(&first.1.value));
        self.heading("What only other hardware can change");
        if costs.is_empty() {
            self.prose("", "Neither a wider core nor a larger instruction window would save 1%.");
        }
        for (category, cost) in costs {
            let (words, upgrade, gain) = (wording::of(category), wording::upgrade(category), self.of.gain(cost));
            self.prose("- ", &format!("{upgrade}: {gain}. {} To need it less, {}", words.meaning, words.remedy));
        }
    }

    pub(super) fn other_fixes(&mut self) {
        let (of, cycles) = (self.of, self.of.found.whole.cycles.value);
        let others = of.ranking.all[of.ranking.leading.len()..].iter().map(|&fix| &of.found.fixes[fix]);
        let others: Vec<_> =
            others.filter(|fix| fix.saving.value >= SMALLEST_SHARE * cycles).take(OTHER_FIXES).collect();
        if others.is_empty() {
            return;
        }
        let mut table = Table::new(["saves", ""].map(str::to_owned).into(), "without the");
        for fix in others {
            let numbers = vec![Cell::plain(percent(fix.saving.value, cycles)), Cell(points(fix.saving, cycles), DIM)];
            table.push(numbers, vec![Cell::plain(format!("{} {}", wording::of(fix.category).name, of.site(fix)))]);
        }
        self.heading("Smaller fixes");
        self.text += &table.render(self.colour);
    }
}
