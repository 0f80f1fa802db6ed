//! An explanation for the page: the sentences of `whyslow explain`, and the figures that the page adds up again.

use serde::Serialize;
use whyslow_profile::{Breakdown, Categories, Category, Estimate, LocationId, Profile, TopDown};

use super::advice::SMALLEST_SHARE;
use super::{Explainer, Page, fraction, topdown, wording};
use crate::source::Sources;
use crate::text::printable;

const MOST_FIXES: usize = 16;

#[derive(Serialize)]
pub(crate) struct Findings {
    sampling: String,
    fixes: Vec<Fix>,
    remarks: Vec<String>,
    interplay: Vec<String>,
    categories: [Cause; Category::COUNT],
    /// Each node of level 1, then its two of level 2.
    topdown: Vec<Slot>,
    /// Those that were evaluated, with a bit for each of `categories`.
    sets: Vec<u8>,
    whole: Part,
    functions: Vec<(usize, Part)>,
    /// For each kind of execution unit, the share of its work that could run at half speed.
    units: Vec<(String, f64)>,
}

#[derive(Serialize)]
struct Fix {
    title: String,
    category: usize,
    location: usize,
    extent: &'static str,
    /// For a fix in a library, the user's own line that led there.
    caller: Option<usize>,
    leading: bool,
    saving: Figure,
    /// The number of the fix with which it pays only together, and the saving of both.
    together: Option<(usize, Figure)>,
    why: String,
    remedy: String,
}

#[derive(Serialize)]
struct Cause {
    key: &'static str,
    name: &'static str,
    meaning: &'static str,
    remedy: String,
    hardware: bool,
}

#[derive(Serialize)]
struct Slot {
    key: &'static str,
    name: &'static str,
    meaning: &'static str,
}

/// A number of cycles, and the half-width of its 95% interval.
type Figure = [f32; 2];

/// A [`Breakdown`], in the order of [`Findings::topdown`] and [`Findings::sets`].
#[derive(Serialize)]
struct Part {
    cycles: Figure,
    topdown: Vec<Figure>,
    costs: Vec<Figure>,
    /// The half-width for each set's interaction cost.
    interactions: Vec<f32>,
}

fn figure(estimate: Estimate) -> Figure {
    // Fewer digits make a smaller page.
    [estimate.value, estimate.margin()].map(|cycles| ((cycles * 8.0).round() / 8.0).clamp(-1e30, 1e30) as f32)
}

fn slots() -> impl Iterator<Item = TopDown> {
    TopDown::TREE.into_iter().flat_map(|(parent, [first, second])| [parent, first, second])
}

impl Part {
    fn new(breakdown: &Breakdown, sets: &[Categories]) -> Self {
        let costs = || sets.iter().map(|set| breakdown.costs.get(set).copied().unwrap_or_default());
        Self {
            cycles: figure(breakdown.cycles),
            topdown: slots().map(|node| figure(topdown(breakdown, node))).collect(),
            costs: costs().map(|cost| figure(cost.cycles)).collect(),
            interactions: costs()
                .map(|it| figure(Estimate { value: 0.0, variance: it.interaction_variance })[1])
                .collect(),
        }
    }
}

impl Findings {
    /// `None` unless the profile has a graph that saw something. No source text is taken from `sources`.
    pub fn new<'a>(profile: &'a Profile, sources: Sources<'a>) -> Option<Self> {
        let of = Explainer::new(profile, Vec::new()).ok().filter(|of| of.breakdown.cycles.value > 0.0)?;
        let (found, mut page) = (of.found, Page { of: &of, sources, colour: false, text: String::new() });
        let is_worth_showing = |&index: &usize| {
            of.ranking.leading.contains(&index)
                || found.fixes[index].saving.value >= SMALLEST_SHARE * found.whole.cycles.value
        };
        let shown = of.ranking.all.iter().copied().filter(is_worth_showing).take(MOST_FIXES);
        let sets: Vec<_> = found.whole.costs.keys().copied().collect();
        let units = found.units.iter().filter(|(_, work)| work.operations > 0.0);
        Some(Self {
            fixes: shown.map(|index| page.fix_for_the_page(index)).collect(),
            sampling: page.sampling(),
            remarks: page.remarks(),
            interplay: page.interplays(),
            categories: Category::ALL.map(cause),
            topdown: slots().map(slot).collect(),
            sets: sets.iter().map(|set| set.members().map(|category| 1 << category as u8).sum()).collect(),
            whole: Part::new(&found.whole, &sets),
            functions: found.functions.iter().map(|(id, part)| (id.index(), Part::new(part, &sets))).collect(),
            units: units.map(|(name, work)| (printable(name), fraction(work.half_speed, work.operations))).collect(),
        })
    }
}

fn cause(category: Category) -> Cause {
    let wording::Wording { name, meaning, remedy } = wording::of(category);
    Cause {
        key: category.name(),
        name,
        meaning,
        remedy: wording::capitalised(remedy),
        hardware: category.is_hardware(),
    }
}

fn slot(node: TopDown) -> Slot {
    let (name, meaning) = wording::node(node);
    Slot { key: node.name(), name, meaning }
}

impl Page<'_, '_> {
    fn fix_for_the_page(&mut self, index: usize) -> Fix {
        let (of, fix) = (self.of, &self.of.found.fixes[index]);
        let leading = of.ranking.leading.contains(&index);
        let partner = of.ranking.needed_by(index).filter(|(other, _)| leading && of.ranking.leading.contains(other));
        Fix {
            title: printable(&of.title(fix)),
            category: fix.category as usize,
            location: fix.location.index(),
            extent: fix.extent.name(),
            caller: self.own_code_above(fix).map(LocationId::index),
            leading,
            saving: figure(fix.saving),
            together: partner.map(|(other, pair)| (of.ranking.number(other), figure(pair.saving))),
            why: of.reason(fix),
            remedy: of.remedy(fix),
        }
    }
}
