//! The study as one HTML file, which has no script and loads nothing.

mod charts;
mod code;
mod hardware;
mod html;
mod tax;

use html::{Column, Html, badge, card, html, note, prose, side_by_side, table};

use crate::numbers::{counted, figure, percent, whole};
use crate::study::Study;

/// The viewer's colours. There a script chooses the dark ones, and here the browser does.
const THEME: &str = include_str!("theme.css");
const DARK_SELECTOR: &str = r#":root[data-theme="dark"]"#;
const STYLE: &str = include_str!("study.css");
const FAILED: &str = "The server could not answer this. The warning at the top says why.";

pub fn write(study: &Study) -> String {
    let sections = [
        ("summary", "Summary", summary(study)),
        ("tax", "Tax", tax::by_service_and_week(study)),
        ("savings", "Savings", tax::savings(study)),
        ("diversity", "Diversity", code::diversity(study)),
        ("working-set", "Working set", code::working_sets(study)),
        ("cores", "Cores and memory", hardware::all(study)),
    ];
    let links: Html = sections.iter().map(|(id, title, _)| html!(r##"<a href="#{}">{}</a>"##, *id, *title)).collect();
    let body: Html =
        sections.into_iter().map(|(id, _, body)| html!("<section id=\"{}\">{}</section>\n", id, body)).collect();
    let [from, to] =
        [study.from, study.to].map(|time| time.naive_utc().to_string().chars().take(16).collect::<String>());
    let title = format!("Fleet study, {} UTC", if from == to { from } else { format!("{from} to {to}") });
    let page = html!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{}</title>
<style>{}</style>
<style media="screen and (prefers-color-scheme: dark)">{}</style>
<header>
<div class="masthead"><svg viewBox="0 0 16 16" aria-hidden="true">
<rect width="16" height="4.4" rx="1.2" fill="var(--front-end)"/>
<rect y="5.8" width="11" height="4.4" rx="1.2" fill="var(--speculation)"/>
<rect y="11.6" width="6" height="4.4" rx="1.2" fill="var(--memory)"/>
</svg><b>whyslow</b><h1>{}</h1></div>
<nav>{}</nav>
</header>
<main>
{}</main>
</html>
"#,
        &title,
        Html(format!("{THEME}{STYLE}")),
        Html(THEME.replace(DARK_SELECTOR, ":root")),
        &title,
        links,
        body
    );
    page.0
}

fn summary(study: &Study) -> Html {
    let metric = if study.metric.is_cpu_time() { "CPU time".to_owned() } else { format!("`{}`", study.metric.name) };
    let rules = if study.rules_margin.is_some() { ", by rules that are not the store's" } else { "" };
    let modelled = if study.metric.modelled { badge("modelled") } else { Html::default() };
    let shares = prose(&format!("Shares are of {metric}{rules}."));
    let lead = html!(r#"<p class="lead"><b>{}</b> {}{}</p>"#, study.extent(), shares, modelled);
    let warnings = study.warnings.iter().map(|warning| html!(r#"<p class="warning">{}</p>"#, prose(warning)));
    let cards = side_by_side([tax::by_category(study), beside_the_paper(study)]);
    [lead, tiles(study)].into_iter().chain(warnings).chain([cards]).collect()
}

fn tiles(study: &Study) -> Html {
    let split = &study.tax.fleet;
    let in_cores = |share: f64| study.cores.map(|cores| format!("{} cores", figure(share * cores))).unwrap_or_default();
    let functions = &study.diversity.functions;
    let hottest = study.diversity.hottest_binaries.first();
    let tiles = [
        ("Datacenter tax", percent(split.tax), in_cores(split.tax)),
        ("Kernel", percent(split.kernel), format!("the scheduler alone {}", percent(split.scheduler))),
        (
            "Hottest binary",
            percent(hottest.map_or(0.0, |it| it.share)),
            hottest.map_or(String::new(), |it| it.binary.clone()),
        ),
        (
            "Functions that make 80%",
            whole(functions.needed.get(&80).copied().unwrap_or(0)),
            format!("of {}", counted(functions.count, "function")),
        ),
    ];
    let tile = |(title, value, detail): (&str, String, String)| {
        html!(r#"<div class="card"><small>{}</small><strong>{}</strong><small>{}</small></div>"#, title, value, detail)
    };
    html!(r#"<div class="tiles">{}</div>"#, tiles.into_iter().map(tile).collect::<Html>())
}

fn beside_the_paper(study: &Study) -> Html {
    let rows = study.paper.iter().map(|row| {
        let modelled = if row.modelled { badge("modelled") } else { Html::default() };
        let here = row.fleet.map_or(html!("<small>unknown</small>"), |share| html!("<b>{}</b>", percent(share)));
        [html!("{}{}", row.measure, modelled), here, row.paper.into()]
    });
    let columns = [("", Column::Text), ("Here", Column::Figure), ("The paper", Column::Figure)];
    let source = note(
        "Kanev et al., “Profiling a warehouse-scale computer”, 2015: three years of about 20,000 machines at Google. \
         Its figures are taken from summaries of it, and its methods may differ in detail.",
    );
    card("Beside the paper", "", [table(columns, rows, usize::MAX), source])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_theme_has_the_dark_colours_where_the_page_looks() {
        assert_eq!(THEME.matches(DARK_SELECTOR).count(), 1);
    }

    #[test]
    fn text_stays_text() {
        let text = "<a href='x'>\"&\n\u{202e}";
        assert_eq!(html!("<p>{}</p>", text).0, r"<p>&#60;a href=&#39;x&#39;&#62;&#34;&#38;\n\u{202e}</p>");
        assert_eq!(prose("a `<b>` c").0, "a <code>&#60;b&#62;</code> c");
    }
}
