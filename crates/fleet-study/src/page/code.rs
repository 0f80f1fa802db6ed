//! How much code the fleet runs: diversity and working sets.

use chrono::NaiveDate;

use super::charts::{Axis, Plot, series_colour, swatch};
use super::html::Column::{Figure, Name};
use super::html::{Html, absent, card, html, name, note, side_by_side, table};
use crate::diversity::Curve;
use crate::growth::{FEWEST_READINGS, FEWEST_WEEKS};
use crate::numbers::{counted, percent, size, whole};
use crate::study::Study;
use crate::working_set::{Program, Reading};

/// As many as there are colours.
const PLOTTED: usize = 9;

pub fn diversity(study: &Study) -> Html {
    let diversity = &study.diversity;
    let mut binaries = curve(&diversity.binaries, series_colour(0));
    binaries.landmark((0.0, 0.1), "the paper: 1 binary");
    binaries.landmark((50f64.log10(), 0.6), "50 binaries");
    let hottest = diversity.hottest_binaries.iter().take(5).map(|it| format!("{} {}", it.binary, percent(it.share)));
    let hottest = html!(r#"<p class="note">The hottest: {}.</p>"#, hottest.collect::<Vec<_>>().join(", "));
    let body = [binaries.finish("The share of the hottest binaries"), needed(&diversity.binaries, "binary"), hottest];
    let functions = curve(&diversity.functions, series_colour(1)).finish("The share of the hottest functions");
    let flatness = note("The flatter a curve, the less any one fix can save, and the more the shared code matters.");
    side_by_side([
        card("Diversity of binaries", "the share of the hottest so many", body),
        card(
            "Diversity of functions",
            "by their own cost",
            [functions, needed(&diversity.functions, "function"), flatness],
        ),
    ])
}

fn curve(curve: &Curve, colour: &str) -> Plot {
    let decades = (curve.count.max(100) as f64).log10().ceil() as u32;
    let ticks = (0..=decades).map(|decade| (decade.into(), whole(10u64.saturating_pow(decade)))).collect();
    let mut plot = Plot::new(Axis { low: 0.0, high: decades.into(), ticks }, Axis::of_shares(1.0));
    let point = |&(place, share): &(u64, f64)| ((place as f64).log10(), share);
    plot.line(curve.points.iter().map(point), colour);
    for early in curve.points.iter().take(10) {
        plot.dot(point(early), colour, true, &format!("{}: {}", early.0, percent(early.1)));
    }
    plot
}

fn needed(curve: &Curve, noun: &str) -> Html {
    let step = |share: u8| Some(format!("{} for {share}%", whole(*curve.needed.get(&share)?)));
    let steps: Vec<_> = [50, 80, 99].into_iter().filter_map(step).collect();
    html!("<p>Of {}, it takes {}.</p>", counted(curve.count, noun), steps.join(", "))
}

pub fn working_sets(study: &Study) -> Html {
    const TITLE: &str = "Instruction working set";
    let programs = &study.working_sets;
    if study.failed.contains(&"working_sets") {
        return card(TITLE, "", [absent(super::FAILED)]);
    } else if programs.is_empty() {
        let remedy = "No sample has an instruction's address. `whyslow fleet agent` and `whyslow record` send them.";
        return card(TITLE, "", [absent(remedy)]);
    }
    let trend = trend(&programs[..programs.len().min(PLOTTED)]);
    let rows = programs.iter().enumerate().map(|(index, program)| {
        let key = if trend.is_some() && index < PLOTTED { swatch(series_colour(index)) } else { Html::default() };
        let growth = program.growth.map_or(html!("<small>unknown</small>"), |it| {
            let [rate, low, high] = [it.a_year, it.low, it.high].map(|rate| format!("{:+.0}%", 100.0 * rate));
            html!("{} <small>{} to {}</small>", rate, low, high)
        });
        let (title, now) = (title(program), program.current());
        [html!("{}{}", key, name(&title, &title)), extent(now).into(), percent(now.unseen).into(), growth]
    });
    let columns = [("Program", Name), ("Working set", Figure), ("Unseen", Figure), ("Growth a year", Figure)];
    let method = format!(
        "The fewest 64-byte lines that hold 99% of a week's samples of one build, outside the kernel. “Unseen” \
         estimates the time in lines that no sample hit. Over 0.5%, the size is only a floor: profile for longer, or \
         more hosts. Growth needs {FEWEST_READINGS} weeks with enough samples, spread over {FEWEST_WEEKS} or more."
    );
    let sizes = card(TITLE, "a first-level cache holds 32 to 64 KiB", [table(columns, rows, PLOTTED), note(&method)]);
    match trend {
        Some(plot) => side_by_side([sizes, card("Working set by week", "a hollow point is a floor", [plot])]),
        None => sizes,
    }
}

fn title(program: &Program) -> String {
    let Program { service, binary, .. } = program;
    if service == binary || service.is_empty() { binary.clone() } else { format!("{service}: {binary}") }
}

fn extent(reading: &Reading) -> String {
    format!("{}{}", if reading.settled { "" } else { "≥ " }, size(reading.bytes as f64))
}

/// Unless all is in one week.
fn trend(programs: &[Program]) -> Option<Html> {
    let readings = || programs.iter().flat_map(|program| &program.weeks);
    let (first, last) = (readings().map(|it| it.week).min()?, readings().map(|it| it.week).max()?);
    let x = |week: NaiveDate| (week - first).num_weeks() as f64;
    let mondays = first.iter_weeks().take_while(|week| *week <= last).step_by(x(last) as usize / 5 + 1);
    let across = Axis { low: 0.0, high: x(last), ticks: mondays.map(|week| (x(week), week.to_string())).collect() };
    let largest = readings().map(|it| it.bytes).max()?.max(1 << 10);
    let unit = if largest < 2 << 20 { 1024.0 } else { 1024.0 * 1024.0 };
    let mut plot = Plot::new(across, Axis::round(largest as f64 / unit, |units| size(units * unit)));
    let point = |reading: &Reading| (x(reading.week), reading.bytes as f64 / unit);
    for (index, program) in programs.iter().enumerate() {
        plot.line(program.weeks.iter().filter(|it| it.settled).map(point), series_colour(index));
        for reading in program.weeks.iter().filter(|it| !it.settled || program.weeks.len() < 30) {
            let title = format!("{}, {}: {}", title(program), reading.week, extent(reading));
            plot.dot(point(reading), series_colour(index), reading.settled, &title);
        }
    }
    (last > first).then(|| plot.finish("The working set of each program in each week"))
}
