//! Pieces of the page. Whatever is not `Html` yet is escaped on its way in.

use std::fmt::{self, Display, Write};

/// Markup. Each `{}` in the template of [`html!`] takes more markup, or text.
#[derive(Clone, Default)]
pub struct Html(pub String);

/// `html!("<b>{}</b>", name)`, where `name` stays text whatever is in it.
macro_rules! html {
    ($template:literal $(, $piece:expr)* $(,)?) => {
        // Through `concat!`, a template cannot capture a variable, which would escape nothing.
        $crate::page::html::Html(format!(concat!($template) $(, $crate::page::html::Html::from($piece))*))
    };
}
pub(super) use html;

impl Display for Html {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl From<&str> for Html {
    fn from(text: &str) -> Self {
        let mut escaped = String::with_capacity(text.len());
        for letter in text.chars() {
            match letter {
                '&' | '<' | '>' | '"' | '\'' => {
                    write!(escaped, "&#{};", letter as u32).expect("a string takes anything")
                }
                // The ranges would turn the text around them from right to left.
                '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => escaped.extend(letter.escape_default()),
                _ if letter.is_control() => escaped.extend(letter.escape_default()),
                _ => escaped.push(letter),
            }
        }
        Self(escaped)
    }
}

impl From<&String> for Html {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Html {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

/// A coordinate.
impl From<f64> for Html {
    fn from(number: f64) -> Self {
        Self(((number * 100.0).round() / 100.0).to_string())
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(pieces: I) -> Self {
        Self(pieces.into_iter().map(|piece| piece.0).collect())
    }
}

/// Text in which backquotes mark code.
pub fn prose(text: &str) -> Html {
    let piece =
        |(index, text): (usize, &str)| if index % 2 == 0 { text.into() } else { html!("<code>{}</code>", text) };
    text.split('`').enumerate().map(piece).collect()
}

pub fn note(text: &str) -> Html {
    html!(r#"<p class="note">{}</p>"#, prose(text))
}

/// In place of an analysis: why there is none, and how to get it.
pub fn absent(text: &str) -> Html {
    html!(r#"<p class="absent">{}</p>"#, prose(text))
}

pub fn badge(text: &str) -> Html {
    html!(r#" <span class="badge">{}</span>"#, text)
}

pub fn card(title: impl Into<Html>, aside: &str, body: impl IntoIterator<Item = Html>) -> Html {
    let heading = html!(r#"<div class="heading"><h2>{}</h2><span class="aside">{}</span></div>"#, title.into(), aside);
    html!("<div class=\"card\">{}{}</div>\n", heading, body.into_iter().collect::<Html>())
}

pub fn side_by_side(cards: impl IntoIterator<Item = Html>) -> Html {
    html!(r#"<div class="columns">{}</div>"#, cards.into_iter().collect::<Html>())
}

/// How a table's column is laid out.
#[derive(Clone, Copy)]
pub enum Column {
    /// Users' text, which may be long.
    Name,
    Text,
    Figure,
    Chart,
}

/// The rows after the first `shown` are folded away.
pub fn table<const N: usize>(
    columns: [(&str, Column); N],
    rows: impl IntoIterator<Item = [Html; N]>,
    shown: usize,
) -> Html {
    let classes = columns.map(|(_, column)| ["name", "text", "figure", "chart"][column as usize]);
    let heading = |((title, _), class): (&(&str, _), &str)| html!(r#"<th class="{}">{}</th>"#, class, *title);
    let headings: Html = columns.iter().zip(classes).map(heading).collect();
    let row = |(index, cells): (usize, [Html; N])| {
        let cell = |(cell, class): (Html, &str)| html!(r#"<td class="{}">{}</td>"#, class, cell);
        let start = if index < shown { html!("<tr>") } else { html!(r#"<tr class="folded">"#) };
        html!("{}{}</tr>\n", start, cells.into_iter().zip(classes).map(cell).collect::<Html>())
    };
    let rows: Vec<_> = rows.into_iter().enumerate().map(row).collect();
    let more = (rows.len() > shown)
        .then(|| html!("<details><summary>All {} rows</summary></details>", rows.len().to_string()));
    let rows: Html = rows.into_iter().collect();
    html!(r#"<div class="table"><table><tr>{}</tr>{}</table>{}</div>"#, headings, rows, more.unwrap_or_default())
}

/// A name that is cut where it does not fit, and whole under the pointer.
pub fn name(shown: &str, whole: &str) -> Html {
    html!(r#"<span title="{}">{}</span>"#, whole, shown)
}

/// `None` stands for those that are too many to name.
pub fn service(service: Option<&str>) -> Html {
    match service {
        None => html!("<i>all others</i>"),
        Some("") => html!("<i>no service</i>"),
        Some(service) => name(service, service),
    }
}
