//! The tax, and the functions that cost most.

use whyslow_profile::names::elided;

use super::charts::{Axis, Part, Plot, bar, legend, series_colour, swatch};
use super::html::Column::{Chart, Figure, Name, Text};
use super::html::{Html, card, html, name, note, service, side_by_side, table};
use crate::numbers::{figure, percent, whole};
use crate::rules::{APPLICATION, KERNEL, SCHEDULER, is_tax};
use crate::study::Study;
use crate::tax::{OF_THE_PAPER, Split};

const LATER_ADDITIONS: [&str; 3] = ["cryptography", "logging", "garbage_collection"];

/// A category has the same colour in every study, unless it is the user's own.
fn colour(study: &Study, category: &str) -> &'static str {
    let built_in = |category: &str| OF_THE_PAPER.iter().chain(&LATER_ADDITIONS).position(|it| *it == category);
    let own = study.tax.fleet.categories.keys().filter(|it| is_tax(it) && built_in(it).is_none());
    match (category, built_in(category)) {
        (APPLICATION, _) => "neutral",
        (KERNEL, _) => "sand",
        (SCHEDULER, _) => "scheduler",
        (_, Some(index)) => series_colour(index),
        _ => ["accent", "worse", "match", "string", "keyword"][own.take_while(|it| *it != category).count() % 5],
    }
}

fn words(category: &str) -> String {
    match category {
        "rpc" => "RPC".to_owned(),
        KERNEL => "other kernel".to_owned(),
        _ => category.replace('_', " "),
    }
}

/// In the same order for every bar: the tax by its size in the fleet, the kernel, and then the rest.
fn parts(study: &Study, split: &Split) -> Vec<Part<'static>> {
    let place = |category: &str| [SCHEDULER, KERNEL, APPLICATION].iter().position(|it| *it == category);
    let size = |category: &str| study.tax.fleet.categories.get(category).copied().unwrap_or(0.0);
    let mut categories: Vec<_> = split.categories.iter().collect();
    categories.sort_by(|(a, _), (b, _)| place(a).cmp(&place(b)).then(size(b).total_cmp(&size(a))));
    categories.into_iter().map(|(it, &share)| Part { name: words(it), colour: colour(study, it), share }).collect()
}

fn cores(study: &Study, share: f64) -> Html {
    study.cores.map(|cores| figure(share * cores)).unwrap_or_default().into()
}

fn cores_title(study: &Study) -> &'static str {
    if study.cores.is_some() { "Cores" } else { "" }
}

pub fn by_category(study: &Study) -> Html {
    let parts = parts(study, &study.tax.fleet);
    let largest = parts.iter().map(|part| part.share).fold(0.0, f64::max);
    let rows = parts.iter().map(|part| {
        let chart = bar(std::slice::from_ref(part), largest);
        [html!("{}{}", swatch(part.colour), &part.name), chart, percent(part.share).into(), cores(study, part.share)]
    });
    let body = [
        html!(r#"<div class="whole">{}</div>"#, bar(&parts, 1.0)),
        table([("", Text), ("", Chart), ("Share", Figure), (cores_title(study), Figure)], rows, usize::MAX),
        note(
            "The tax is work that every service does and none exists for: all but the application and the kernel. \
             Later studies added cryptography, logging and garbage collection to the paper's.",
        ),
    ];
    card("Where the time goes", "", body)
}

pub fn by_service_and_week(study: &Study) -> Html {
    let rows = study.tax.services.iter().map(|it| {
        let [share, tax, kernel] = [it.share, it.split.tax, it.split.kernel].map(|share| percent(share).into());
        [service(it.service.as_deref()), share, bar(&parts(study, &it.split), 1.0), tax, kernel]
    });
    let columns = [("Service", Name), ("Of the fleet", Figure), ("", Chart), ("Tax", Figure), ("Kernel", Figure)];
    let key = legend(parts(study, &study.tax.fleet).into_iter().map(|part| (part.name, part.colour)));
    let services = card("Tax by service", "", [table(columns, rows, 12), key]);
    if study.tax.weeks.len() > 1 {
        return side_by_side([services, by_week(study)]);
    }
    html!("{}{}", services, note("The tax by week appears here once the profiles span two weeks."))
}

fn by_week(study: &Study) -> Html {
    let weeks = &study.tax.weeks;
    let labelled = weeks.iter().enumerate().step_by(weeks.len().div_ceil(6));
    let ticks = labelled.map(|(index, week)| (index as f64, week.week.to_string())).collect();
    let highest = weeks.iter().map(|week| week.split.tax + week.split.kernel).fold(0.0, f64::max);
    let mut plot = Plot::new(Axis { low: -0.5, high: weeks.len() as f64 - 0.5, ticks }, Axis::of_shares(highest));
    for (index, week) in weeks.iter().enumerate() {
        let mut parts = parts(study, &week.split);
        parts.retain(|part| part.name != APPLICATION);
        plot.column(index as f64, &parts, &week.week.to_string());
    }
    let (first, last) = (&weeks[0], &weeks[weeks.len() - 1]);
    let change = format!("from {} to {}", percent(first.split.tax), percent(last.split.tax));
    let body = [
        plot.finish("The tax and the kernel in each week"),
        note("Weeks begin on Monday, in UTC. Those without profiles are skipped."),
    ];
    card("Tax by week", &change, body)
}

pub fn savings(study: &Study) -> Html {
    let largest = study.savings.first().map_or(1.0, |saving| saving.share);
    let rows = study.savings.iter().map(|saving| {
        let part = Part { name: words(&saving.category), colour: colour(study, &saving.category), share: saving.share };
        [
            html!("<code>{}</code>", name(&elided(&saving.function), &saving.function)),
            html!("{}{}", swatch(part.colour), &part.name),
            bar(&[part], largest),
            percent(saving.share).into(),
            cores(study, saving.share),
            whole(saving.services).into(),
            html!("<small>{}</small> {}", percent(saving.top_service_share), service(Some(&saving.top_service))),
        ]
    });
    let columns = [
        ("Function", Name),
        ("Category", Text),
        ("", Chart),
        ("Share", Figure),
        (cores_title(study), Figure),
        ("Services", Figure),
        ("Top service", Name),
    ];
    let meaning = note(if study.cores.is_some() {
        "Each function's own time in all services, without what it calls. Twice as fast, it frees half its cores."
    } else {
        "Each function's own cost in all services, without what it calls. Cores are known only from the metric `cpu`, \
         in profiles that have a duration."
    });
    card("What a speed-up would save", "", [table(columns, rows, 15), meaning])
}
