//! The hottest source lines with their text, for the summary of a program that whyslow compiled.

use whyslow_profile::Profile;

use crate::costs;
use crate::source::Sources;
use crate::table::{Cell, Table};
use crate::text::{DIM, base_name, grouped, heat, percent, shorten};

const LINES: usize = 6;
const TEXT_WIDTH: usize = 56;

pub(crate) fn table(profile: &Profile, metric: usize, colour: bool) -> String {
    let whole = profile.total(metric);
    let mut sources = Sources::new(None);
    let rows = costs::by_line(profile, metric).into_iter();
    // The C library's lines are of no use without their text.
    let with_text = rows.take_while(|row| row.own[metric] > whole / 1000).filter_map(|row| {
        let file = profile.string(row.key.file);
        let text = sources.line(file, row.key.number)?.to_owned();
        Some((row.own[metric], format!("{}:{}  ", base_name(file), row.key.number), text))
    });
    let shown: Vec<_> = with_text.take(LINES).collect();
    let Some(width) = shown.iter().map(|(_, place, _)| place.chars().count()).max() else { return String::new() };
    let mut table = Table::new(vec!["self".into(), profile.metrics()[metric].name.clone()], "line");
    for (cost, place, text) in shown {
        let text = shorten(text.trim(), TEXT_WIDTH.saturating_sub(width).max(20));
        table.push(
            vec![Cell(percent(cost, whole), heat(cost, whole)), Cell::plain(grouped(cost))],
            vec![Cell::plain(format!("{place:width$}")), Cell(text, DIM)],
        );
    }
    format!("\n{}", table.render(colour))
}
