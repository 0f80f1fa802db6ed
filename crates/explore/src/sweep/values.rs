//! A parameter's values as the user lists them: `8K,16K`, `1..4`, `10..50:10` or `4K..64K:x2`.

use anyhow::{Context, Result, bail, ensure};
use whyslow_machine::settings::{BYTES, HERTZ};

use super::MAX_POINTS;

/// Splits at the commas that are outside brackets and quotes.
pub(super) fn split(list: &str) -> Result<Vec<&str>> {
    let (mut depth, mut quote) = (0u32, None);
    let separates = |character| {
        match character {
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() => {}
            '"' | '\'' => quote = Some(character),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0 && quote.is_none()
    };
    let items: Vec<_> = list.split(separates).map(str::trim).filter(|item| !item.is_empty()).collect();
    ensure!(depth == 0 && quote.is_none(), "a bracket or quotation mark is not closed");
    Ok(items)
}

/// A number, with a suffix for sizes or frequencies as in a description.
pub(super) fn quantity(text: &str) -> Option<f64> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok().map(|number| number as f64);
    }
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let suffix = &text[digits.len()..];
    let &(_, scale) = BYTES.iter().chain(HERTZ).find(|(names, _)| names.contains(&suffix))?;
    digits.trim_end().parse::<f64>().ok().map(|number| number * scale as f64).filter(|number| number.is_finite())
}

/// The values of a range, or else the item itself.
pub(super) fn expand(item: &str) -> Result<Vec<String>> {
    let Some((first, rest)) = item.split_once("..").filter(|(first, _)| quantity(first).is_some()) else {
        return Ok(vec![item.to_owned()]);
    };
    let form = || format!("`{item}` is not a range of whole numbers; write one as 1..4, 10..50:10 or 4K..64K:x2");
    let whole = |text: &str| {
        // 1.1 GHz is not exact in binary.
        let number = quantity(text).filter(|it| (0.0..1e18).contains(it) && (it - it.round()).abs() < 1e-3);
        number.map(|number| number.round() as u64).with_context(form)
    };
    let (last, step) = rest.split_once(':').map_or((rest, None), |(last, step)| (last, Some(step.trim())));
    let (start, end) = (whole(first)?, whole(last)?);
    let ends = format!("{first} {last}").to_ascii_lowercase();
    let (is_frequency, has_suffix) = (ends.contains("hz"), ends.contains(['k', 'm', 'g']));
    let (factor, increment) = match step {
        Some(step) if let Some(factor) = step.strip_prefix(['x', 'X', '*']) => (whole(factor)?, 0),
        Some(step) => (1, whole(step)?),
        None if is_frequency || has_suffix => bail!("`{item}` needs a step, as in {item}:x2 or {item}:{first}"),
        None => (1, 1),
    };
    let next = |value: &u64| value.checked_mul(factor)?.checked_add(increment);
    ensure!(start <= end && next(&start).is_none_or(|second| second > start), "`{item}` must go upwards");
    let values = std::iter::successors(Some(start), next).take_while(|&value| value <= end);
    let values: Vec<u64> = values.take(MAX_POINTS + 1).collect();
    ensure!(values.len() <= MAX_POINTS, "`{item}` has more than {MAX_POINTS} values; take larger steps");
    let units: &[(&str, u64)] = match (is_frequency, has_suffix) {
        (true, _) => &[("GHz", 1_000_000_000), ("MHz", 1_000_000), ("kHz", 1000)],
        (_, true) => &[("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)],
        _ => &[],
    };
    let written = |value: u64| match units.iter().find(|(_, unit)| value > 0 && value.is_multiple_of(*unit)) {
        Some((name, unit)) => format!("{}{name}", value / unit),
        None => value.to_string(),
    };
    Ok(values.into_iter().map(written).collect())
}
