//! Numbers and names as people read them.

use anstyle::{AnsiColor, Style};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const WARM: Style = AnsiColor::Yellow.on_default();
pub(crate) const HOT: Style = AnsiColor::Red.on_default().bold();

/// `text` with its control characters escaped, in `style` if `colour` is on.
pub(crate) fn paint(text: &str, style: Style, colour: bool) -> String {
    let style = if colour { style } else { PLAIN };
    format!("{style}{}{style:#}", printable(text))
}

pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for letter in text.chars() {
        // XML forbids the last two.
        if letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}') {
            printable.extend(letter.escape_default());
        } else {
            printable.push(letter);
        }
    }
    printable
}

/// Whole lines of at most `width` characters, unless a word is longer.
pub(crate) fn paragraph(indent: &str, text: &str, width: usize, style: Style, colour: bool) -> String {
    let hanging = " ".repeat(indent.len());
    let options = textwrap::Options::new(width).initial_indent(indent).subsequent_indent(&hanging);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text), options).iter().map(|line| paint(line, style, colour) + "\n").collect()
}

/// `text`, cut to `width` characters with an ellipsis.
pub(crate) fn shorten(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.to_owned() } else { text.chars().take(width - 1).chain(['…']).collect() }
}

/// `word` as a shell would need it typed.
pub(crate) fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or(word.into()).into_owned()
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `1,234,567`
pub(crate) fn grouped(count: u64) -> String {
    let mut digits = count.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// An estimate, rounded and [`grouped`].
pub(crate) fn whole_number(value: f64) -> String {
    let sign = if value.round() < 0.0 { "-" } else { "" };
    sign.to_owned() + &grouped(value.abs().round() as u64)
}

/// `±1.2%`, unless the value is exact or zero.
pub(crate) fn relative_margin(margin: f64, value: f64) -> Option<String> {
    let percent = 100.0 * margin / value;
    (margin > 0.0 && value > 0.0).then(|| match percent {
        ..0.995 => format!("±{:.2}%", percent.max(0.01)),
        ..9.95 => format!("±{percent:.1}%"),
        _ => format!("±{percent:.0}%"),
    })
}

/// A count with its noun: `1 call`, `2,000 calls`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Three significant digits of `value`, which is in the first of `units`. Each unit is 1,000 times the one before.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", units[unit])
}

/// `999`, `1.23k`, `45.6M`
pub(crate) fn compact(count: u64) -> String {
    if count < 1000 { count.to_string() } else { scaled(count as f64, &["", "k", "M", "G", "T", "P", "E"]) }
}

pub(crate) fn duration(seconds: f64) -> String {
    scaled(seconds * 1e9, &[" ns", " µs", " ms", " s"])
}

pub(crate) fn size(bytes: u64) -> String {
    if bytes < 1000 { format!("{bytes} B") } else { scaled(bytes as f64, &[" B", " kB", " MB", " GB", " TB", " PB"]) }
}

pub(crate) fn frequency(hertz: u64) -> String {
    scaled(hertz as f64, &[" Hz", " kHz", " MHz", " GHz"])
}

/// `None` where there is nothing to divide by.
pub(crate) fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub(crate) fn percent(part: u64, whole: u64) -> String {
    ratio(part, whole).map_or("-".to_owned(), |share| format!("{:.1}%", 100.0 * share))
}

/// The style of a cost that is this part of the whole.
pub(crate) fn heat(part: u64, whole: u64) -> Style {
    match ratio(part, whole) {
        Some(0.1..) => HOT,
        Some(0.02..) => WARM,
        _ => PLAIN,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_in_threes() {
        assert_eq!([0, 999, 1000, 123_456, 1_234_567].map(grouped), ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!([999, 1000, 9_996, 999_499, 999_500].map(compact), ["999", "1.00k", "10.0k", "999k", "1.00M"]);
        assert_eq!([0.000_012_34, 0.9996, 4000.0].map(duration), ["12.3 µs", "1.00 s", "4000 s"]);
    }
}
