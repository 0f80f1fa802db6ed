//! Why a run took as long as it did, and what a fix would buy, for a reader who has not heard of interaction costs.

mod advice;
mod causes;
mod findings;
mod fixes;
mod json;
mod loops;
mod slack;
mod stitching;
mod wording;

use std::io::{self, Write};
use std::path::Path;

use rustc_hash::FxHashSet;
use whyslow_profile::{Breakdown, Estimate, Explanation, FunctionId, Location, LocationId, Profile, TopDown};

pub(crate) use self::findings::Findings;
use self::fixes::Ranking;
pub use self::loops::LoopExplainer;
use crate::source::Sources;
use crate::summary::title;
use crate::text::{self, BOLD, DIM, PLAIN, WARM, base_name, compact, counted, paint, quote, whole_number};
use crate::{Error, names};

const WIDTH: usize = 100;
/// A smaller share of the run is not worth a sentence.
const NOTABLE: f64 = 0.01;

/// The explanation of a run, or of some functions in it.
pub struct Explainer<'a> {
    profile: &'a Profile,
    found: &'a Explanation,
    /// Those that the user asked about. Empty for the whole run.
    functions: Vec<FunctionId>,
    /// By location, whether it is among their instructions.
    in_scope: Vec<bool>,
    /// Of all that is in scope.
    breakdown: Breakdown,
    ranking: Ranking,
}

impl<'a> Explainer<'a> {
    /// Explains `functions`, from [`find_functions`](crate::find_functions), or the whole run if there are none.
    pub fn new(profile: &'a Profile, functions: Vec<FunctionId>) -> Result<Self, Error> {
        let found = profile.explanation().ok_or_else(|| lack_of_graph(profile))?;
        let (in_scope, breakdown) = match functions.is_empty() {
            true => (vec![true; profile.locations().len()], found.whole.clone()),
            false => narrow(profile, found, &functions),
        };
        let ranking = Ranking::new(found, &in_scope, breakdown.cycles.value);
        Ok(Self { profile, found, functions, in_scope, breakdown, ranking })
    }

    /// Writes the explanation for people. Source files are looked for under `source_directory` first.
    pub fn write_text(&self, source_directory: Option<&'a Path>, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        let mut page = Page { of: self, sources: Sources::new(source_directory), colour, text: String::new() };
        page.opening();
        if self.breakdown.cycles.value > 0.0 && self.breakdown.topdown.is_empty() {
            page.advice();
            page.other_fixes();
            page.slack();
            page.text += "\n";
            page.prose(
                "",
                "For Top-Down and the cost of each cause, explain a function that this one was inlined into.",
            );
        } else if self.breakdown.cycles.value > 0.0 {
            page.advice();
            page.hardware();
            page.topdown();
            page.functions();
            page.causes();
            page.matrix();
            page.other_fixes();
            page.slack();
            page.units();
            page.stitching();
        } else {
            page.text += "\n";
            page.prose("", "No sample fell here, so there is nothing to explain. `--detail full` sees everything.");
        }
        out.write_all(page.text.as_bytes())
    }

    fn location(&self, id: LocationId) -> &'a Location {
        self.profile.location(id)
    }

    /// `graph.c:17`, or else `libz.so+0x4f0`.
    fn place(&self, location: &Location) -> String {
        match (location.line, base_name(self.profile.string(self.profile.function(location.function).module))) {
            (0, "") => format!("{:#x}", location.address),
            (0, module) => format!("{module}+{:#x}", location.address),
            (line, _) => format!("{}:{line}", base_name(self.profile.string(location.file))),
        }
    }

    fn instruction(&self, location: &Location) -> Option<&'a str> {
        self.profile.instruction(self.profile.function(location.function).module, location.address)
    }

    fn short_name(&self, function: FunctionId) -> String {
        names::fitted(self.profile.function_name(function), 48)
    }

    /// How many times as fast the whole run would be without these cycles.
    fn speedup(&self, saving: f64) -> Option<f64> {
        let cycles = self.found.whole.cycles.value;
        (saving < cycles).then(|| cycles / (cycles - saving))
    }

    /// `1.62× as fast (saves 38.2% ±1.1)`
    fn gain(&self, saving: Estimate) -> String {
        let saved = share(saving, self.found.whole.cycles.value);
        match self.speedup(saving.value) {
            Some(speedup) if speedup < 1.005 => format!("saves {saved}"),
            Some(speedup) => format!("{speedup:.2}× as fast (saves {saved})"),
            None => "saves nearly all of the run".to_owned(),
        }
    }
}

/// The locations in `functions` and the code inlined into them, and the sum of their breakdowns.
fn narrow(profile: &Profile, found: &Explanation, functions: &[FunctionId]) -> (Vec<bool>, Breakdown) {
    let key = |location: &Location| (profile.function(location.function).module, location.address);
    let own = profile.locations().filter(|(_, location)| functions.contains(&location.function));
    let addresses: FxHashSet<_> = own.map(|(_, location)| key(location)).collect();
    let in_scope: Vec<_> = profile.locations().map(|(_, location)| addresses.contains(&key(location))).collect();
    // A function that is also inlined elsewhere has one breakdown for all its copies, which cannot be split.
    let is_outside = |location: &&Location| !location.inlined || !addresses.contains(&key(location));
    let outside: FxHashSet<_> = profile.locations().map(|it| it.1).filter(is_outside).map(|it| it.function).collect();
    let mut sum = Breakdown::default();
    let inside = found.functions.iter().filter(|(id, _)| functions.contains(id) || !outside.contains(id));
    inside.for_each(|(_, part)| sum.absorb(part));
    // The graph may count an inlined function as part of its host, and still have fixes in it.
    let was_sampled = found.instructions.keys().any(|location| in_scope[location.index()]);
    if let (true, Some(cycles)) = (sum.cycles.value == 0.0 && was_sampled, profile.metric("cycles")) {
        let own = profile.nodes().filter(|(_, node)| in_scope[node.location.index()]);
        sum.cycles.value = own.map(|(id, _)| profile.self_costs(cycles)[id.index()] as f64).sum();
    }
    (in_scope, sum)
}

fn lack_of_graph(profile: &Profile) -> Error {
    let source = profile.run().map_or("", |run| &run.source);
    // Other sources' commands are simulators or scripts.
    let names_the_program = matches!(source, "" | "perf.data" | "perf script" | "callgrind" | "cachegrind");
    let run = profile.run().filter(|run| names_the_program && !run.command.is_empty());
    let words = run.map(|run| run.command.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "));
    let command =
        text::printable(&format!("whyslow run --detail shotgun -- {}", words.unwrap_or("PROGRAM".to_owned())));
    match source {
        "" => Error::NoGraph { command },
        _ => Error::NoGraphFromSource { origin: text::printable(source), command },
    }
}

/// 0 where there is nothing to divide by.
fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// `38.2%`
fn percent(part: f64, whole: f64) -> String {
    // Adding zero turns a negative zero into the plain one.
    format!("{:.1}%", (1000.0 * fraction(part, whole)).round() / 10.0 + 0.0)
}

/// `±1.1`, in percentage points. Empty if it would read as zero.
fn points(part: Estimate, whole: f64) -> String {
    Some(100.0 * fraction(part.margin(), whole))
        .filter(|&it| it >= 0.05)
        .map_or(String::new(), |it| format!("±{it:.1}"))
}

/// `38.2% ±1.1`
fn share(part: Estimate, whole: f64) -> String {
    format!("{} {}", percent(part.value, whole), points(part, whole)).trim_end().to_owned()
}

fn topdown(breakdown: &Breakdown, node: TopDown) -> Estimate {
    breakdown.topdown.get(&node).copied().unwrap_or_default()
}

/// One line on Top-Down's first level, if the profile has it.
pub(crate) fn topdown_line(profile: &Profile) -> Option<String> {
    let whole = &profile.explanation().filter(|found| found.whole.cycles.value > 0.0)?.whole;
    let part = |(node, _)| {
        format!("{:.0}% {}", 100.0 * fraction(topdown(whole, node).value, whole.cycles.value), wording::node(node).0)
    };
    Some(format!("Top-Down: {}", TopDown::TREE.map(part).join(", ")))
}

/// `front-end bound`
pub(crate) fn node_name(node: TopDown) -> &'static str {
    wording::node(node).0
}

/// One sentence on the best fix, if there is a good one.
pub(crate) fn best_fix(profile: &Profile) -> Option<String> {
    let explainer = Explainer::new(profile, Vec::new()).ok()?;
    let fix = &explainer.found.fixes[*explainer.ranking.leading.first()?];
    let (what, place) = (wording::of(fix.category).name, explainer.site(fix));
    let is_notable = fix.saving.value >= NOTABLE * explainer.found.whole.cycles.value;
    is_notable.then(|| format!("Without the {what} {place}: {}", explainer.gain(fix.saving)))
}

/// The text of an explanation, as it is put together.
struct Page<'a, 'p> {
    of: &'a Explainer<'p>,
    sources: Sources<'p>,
    colour: bool,
    text: String,
}

impl Page<'_, '_> {
    fn heading(&mut self, heading: &str) {
        self.text += &format!("\n{}\n", paint(heading, BOLD.underline(), self.colour));
    }

    fn styled(&mut self, indent: &str, text: &str, style: anstyle::Style) {
        self.text += &text::paragraph(indent, text, WIDTH, style, self.colour);
    }

    fn prose(&mut self, indent: &str, text: &str) {
        self.styled(indent, text, PLAIN);
    }

    /// Says how to read what follows.
    fn legend(&mut self, text: &str) {
        self.styled("", text, DIM);
        self.text += "\n";
    }

    fn opening(&mut self) {
        let Explainer { profile, found, breakdown, .. } = self.of;
        let (run, cycles) = (profile.run(), found.whole.cycles);
        self.text.extend(run.map(|run| paint(&title(run), BOLD, self.colour) + "\n"));
        let mut summary = format!("{} cycles", whole_number(cycles.value));
        summary.extend(text::relative_margin(cycles.margin(), cycles.value).map(|margin| format!(" {margin}")));
        if let Some(clock) = run.map(|run| run.clock_hz).filter(|&clock| clock > 0) {
            summary += &format!(", {} at {}", text::duration(cycles.value / clock as f64), text::frequency(clock));
        }
        self.prose("", &format!("{summary}. {}", self.sampling()));
        crate::custom::lines(profile).iter().for_each(|line| self.prose("", &format!("{line}.")));
        for warning in run.iter().flat_map(|run| &run.warnings) {
            self.styled("", &format!("warning: {warning}"), WARM);
        }
        if !self.of.functions.is_empty() {
            let names: Vec<_> = self.of.functions.iter().map(|&function| self.of.short_name(function)).collect();
            let part = share(breakdown.cycles, cycles.value);
            self.prose(
                "",
                &format!("What follows is about {}: {part} of the run, without its callees.", names.join(", ")),
            );
        }
    }

    fn sampling(&self) -> String {
        let (profile, sampling) = (self.of.profile, self.of.found.sampling);
        let mut sentence = "Every figure comes from a model of the core, run on ".to_owned();
        if sampling.sampled_instructions >= sampling.instructions {
            sentence += &format!("all {} instructions.", compact(sampling.instructions));
        } else {
            let samples = counted(sampling.windows, "sample");
            let seen = text::percent(sampling.sampled_instructions, sampling.instructions);
            sentence += &format!("{samples} ({seen} of the instructions). ± marks a 95% interval of the sampling.");
        }
        let all = profile.metric("instructions").map_or(0, |metric| profile.total(metric));
        if (sampling.instructions as f64) < (1.0 - NOTABLE) * all as f64 {
            let covered = text::percent(sampling.instructions, all);
            sentence += &format!(" They cover {covered} of the run: some of its processes have no graph.");
        }
        sentence
    }
}
