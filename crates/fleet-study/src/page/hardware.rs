//! What counters tell: Top-Down, parallelism, SMT and memory bandwidth.

use whyslow_profile::TopDown;

use super::FAILED;
use super::charts::{Axis, Part, Plot, bar, legend, series_colour};
use super::html::Column::{Chart, Figure, Name, Text};
use super::html::{Html, absent, badge, card, html, note, service, side_by_side, table};
use crate::counters::{Breakdown, Histogram, Slots};
use crate::numbers::{counted, percent};
use crate::study::Study;

const NODES: [(TopDown, &str, &str); 6] = [
    (TopDown::Retiring, "retiring", "retiring"),
    (TopDown::FrontendBound, "front end", "front-end"),
    (TopDown::BadSpeculation, "bad speculation", "speculation"),
    (TopDown::BackendBound, "back end", "sand"),
    (TopDown::MemoryBound, "back end: memory", "memory"),
    (TopDown::CoreBound, "back end: core", "core"),
];
const BINS: [(&str, &str); 4] =
    [("1 micro-op", "series-3"), ("2", "series-0"), ("3 or 4", "series-6"), ("5 or more", "series-1")];

pub fn all(study: &Study) -> Html {
    let lack = |key, remedy| absent(if study.failed.contains(&key) { FAILED } else { remedy });
    let topdown = &study.counters.topdown;
    let measured = topdown.measured.as_ref().map(breakdown).unwrap_or_else(|| {
        let remedy = "No host sent Top-Down counters. The agent reads them where the CPU has them, which most virtual \
                      machines hide.";
        lack("counters", remedy)
    });
    let modelled = topdown.modelled.as_ref().map(breakdown).unwrap_or_else(|| {
        let remedy = "A model needs no counters: `whyslow run -- PROGRAM`, then \
                      `whyslow fleet push profile.whyslow --label service=NAME`.";
        lack("counters", remedy)
    });
    let parallelism = parallelism(study).unwrap_or_else(|| {
        lack("counters", "No host counted micro-ops by cycle. That takes the agent on a CPU whose counters can.")
    });
    let bandwidth = bandwidth(study).unwrap_or_else(|| {
        lack(
            "bandwidth",
            "No host counted its memory traffic. That takes the agent on a whole machine with memory counters.",
        )
    });
    let topdown = side_by_side([
        card(html!("Top-Down{}", badge("measured")), "shares of the pipeline's slots", [measured]),
        card(html!("Top-Down{}", badge("modelled")), "of single runs, on a described machine", [modelled]),
    ]);
    let usage = side_by_side([
        card("Parallelism and SMT", "cycles that execute anything, by how much", [parallelism]),
        card("Memory bandwidth", "the share of the time at or below a share of the peak", [bandwidth]),
    ]);
    html!("{}{}", topdown, usage)
}

fn slot_parts(slots: &Slots) -> Vec<Part<'static>> {
    let is_divided = slots.shares.contains_key(TopDown::MemoryBound.name());
    let shown = NODES.into_iter().filter(|(node, ..)| !(is_divided && *node == TopDown::BackendBound));
    shown
        .filter_map(|(node, name, colour)| {
            Some(Part { name: name.into(), colour, share: *slots.shares.get(node.name())? })
        })
        .collect()
}

fn breakdown(breakdown: &Breakdown) -> Html {
    let all = (breakdown.services.len() > 1).then(|| (html!("<b>All</b>"), &breakdown.all));
    let services = breakdown.services.iter().map(|it| (service(it.service.as_deref()), &it.slots));
    let rows = all.into_iter().chain(services).map(|(name, slots)| {
        let [front, back] =
            [TopDown::FrontendBound, TopDown::BackendBound].map(|it| percent(slots.shares[it.name()]).into());
        let ipc = slots.instructions_per_cycle.map(|ipc| format!("{ipc:.2}")).unwrap_or_default();
        [name, bar(&slot_parts(slots), 1.0), front, back, ipc.into()]
    });
    let ipc = if breakdown.all.instructions_per_cycle.is_some() { "IPC" } else { "" };
    let columns = [("Service", Name), ("", Chart), ("Front end", Figure), ("Back end", Figure), (ipc, Figure)];
    let is_drawn =
        |colour| breakdown.services.iter().flat_map(|it| slot_parts(&it.slots)).any(|part| part.colour == colour);
    let key = NODES.into_iter().filter(|node| is_drawn(node.2)).map(|(_, name, colour)| (name.to_owned(), colour));
    html!("{}{}", table(columns, rows, 10), legend(key))
}

fn parallelism(study: &Study) -> Option<Html> {
    let mut histograms = vec![("A thread", study.counters.parallelism.as_ref()?)];
    let smt = study.counters.smt.as_ref();
    histograms
        .extend(smt.iter().flat_map(|smt| [("With SMT: a thread", &smt.thread), ("With SMT: its core", &smt.core)]));
    let row = |(name, histogram): (&str, &Histogram)| {
        let part = |((name, colour), share): ((&str, _), _)| Part { name: name.into(), colour, share };
        let parts: Vec<_> = BINS.into_iter().zip(histogram.executing).map(part).collect();
        [name.into(), bar(&parts, 1.0), percent(1.0 - histogram.low).into(), percent(histogram.stalled).into()]
    };
    let columns = [("", Text), ("", Chart), ("3 or more", Figure), ("Stalled", Figure)];
    let remark = note(match smt {
        Some(_) => {
            "“Stalled” is the share of all cycles that execute nothing. What a core has over a thread is SMT's gain."
        }
        None => {
            "“Stalled” is the share of all cycles that execute nothing. No host counted for whole cores, so what SMT \
                 gains is unknown. That takes the agent on a whole machine with SMT on."
        }
    });
    let key = legend(BINS.map(|(name, colour)| (name.to_owned(), colour)));
    Some(html!("{}{}{}", table(columns, histograms.into_iter().map(row), usize::MAX), key, remark))
}

fn bandwidth(study: &Study) -> Option<Html> {
    let bandwidth = study.bandwidth.as_ref()?;
    let mut plot = Plot::new(Axis::of_shares(bandwidth.highest.max(0.5)), Axis::of_shares(1.0));
    let step = |before: &mut f64, &(share, below): &(f64, f64)| {
        Some([(share, std::mem::replace(before, below)), (share, below)])
    };
    plot.line(bandwidth.points.iter().scan(0.0, step).flatten(), series_colour(2));
    plot.landmark((0.1, 0.5), "the paper's median");
    plot.landmark((0.31, 0.95), "its 95th percentile");
    let [median, high, highest] = [bandwidth.median, bandwidth.percentile_95, bandwidth.highest].map(percent);
    let readings = counted(bandwidth.readings, "reading");
    let text = format!(
        "In {readings}, the median is {median} of the peak, the 95th percentile {high} and the highest {highest}."
    );
    Some(html!("{}<p>{}</p>", plot.finish("The distribution of memory bandwidth"), text))
}
