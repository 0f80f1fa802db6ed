//! A comparison as GitHub-flavoured Markdown, for a pull request.

use whyslow_profile::diff::Change;

use super::{Comparison, certainty, describe, mark, region_mark, relative, signed};
use crate::names::for_table;
use crate::text::{grouped, printable, shorten};

/// Keeps a table of the default length well within the size of a comment.
const LONGEST_NAME: usize = 200;

pub(super) fn render(comparison: &Comparison) -> String {
    let Comparison { diff, metric, .. } = *comparison;
    let mut page = format!("### whyslow: {}\n\n", headline(comparison));
    page += &format!("- Old: {}\n- New: {}\n", code(&describe(diff.old)), code(&describe(diff.new)));
    for (outcome, reason) in comparison.verdicts() {
        page += &format!("- **{outcome}:** {}\n", escaped(&reason));
    }
    for warning in diff.warnings() {
        page += &format!("- **warning:** {}\n", escaped(&warning.to_string()));
    }

    page += "\n| Metric | Old | New | Change | % | |\n|---|--:|--:|--:|--:|---|\n";
    for (metric, &change) in diff.totals.iter().enumerate() {
        page +=
            &format!("| {} | {} | {} |\n", code(comparison.name(metric)), cells(change), certainty(comparison, metric));
    }

    page += &regions(comparison);

    let (changed, name) = (comparison.changed(), code(comparison.name(metric)));
    if changed.rows.is_empty() {
        return page + &format!("\nNo function's own {name} changed.\n");
    }
    page +=
        &format!("\n| Own {name} by function | Old | New | Change | % | With callees |\n|---|--:|--:|--:|--:|--:|\n");
    for (function, origin) in changed.rows {
        let mut label = code(&shorten(&for_table(&function.name), LONGEST_NAME)) + mark(function, metric);
        label.extend(origin.map(|origin| format!(" in {}", code(&origin))));
        let (label, total) = (in_a_cell(&label), signed(function.total[metric].growth()));
        page += &format!("| {label} | {} | {total} |\n", cells(function.own[metric]));
    }
    page + &changed.rest.map(|rest| format!("\n{}.\n", escaped(&rest))).unwrap_or_default()
}

fn regions(comparison: &Comparison) -> String {
    let ((regions, rest), metric) = (comparison.regions(), comparison.metric);
    if regions.is_empty() {
        return String::new();
    }
    let name = code(comparison.name(metric));
    let mut table = format!("\n| {name} by region | Old | New | Change | % |\n|---|--:|--:|--:|--:|\n");
    for region in regions {
        let label = code(&shorten(&region.name, LONGEST_NAME)) + &region_mark(region, metric);
        table += &format!("| {} | {} |\n", in_a_cell(&label), cells(region.totals[metric]));
    }
    table + &rest.map(|rest| format!("\n{rest}.\n")).unwrap_or_default()
}

/// A table ends its cell at a bar even inside a code span.
fn in_a_cell(text: &str) -> String {
    text.replace('|', "\\|")
}

fn headline(comparison: &Comparison) -> String {
    let (change, name) = (comparison.diff.totals[comparison.metric], code(comparison.name(comparison.metric)));
    let moved = match change.growth() {
        0 => format!("no change in {name}"),
        _ if !change.is_significant() => format!("no clear change in {name}"),
        growth if change.old == 0 => format!("{name} {}", signed(growth)),
        _ => format!("{name} {}", relative(change)),
    };
    if comparison.has_regressed() { moved + ", and a limit is exceeded" } else { moved }
}

fn cells(change: Change) -> String {
    [grouped(change.old), grouped(change.new), signed(change.growth()), relative(change)].join(" | ")
}

/// A code span, inside which nothing is markup, a link or a mention.
fn code(text: &str) -> String {
    let text = printable(text);
    let fence = "`".repeat(1 + text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0));
    let padding = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Prose, in which each word that could be taken for more than text becomes a code span.
fn escaped(text: &str) -> String {
    let is_plain = |word: &str| {
        let word = word.trim_end_matches(['.', ',', ':', ';']);
        !word.starts_with("www.") && word.chars().all(|letter| letter.is_alphanumeric() || "(),.%+-±'".contains(letter))
    };
    let words = text.split(' ').map(|word| if is_plain(word) { word.to_owned() } else { code(word) });
    words.collect::<Vec<_>>().join(" ")
}
