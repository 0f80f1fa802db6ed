//! Numbers as people read them.

/// `1,234,567`
pub fn whole(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 host`, `2,000 hosts`
pub fn counted(count: u64, noun: &str) -> String {
    let plural = noun.strip_suffix('y').map_or(format!("{noun}s"), |stem| format!("{stem}ies"));
    format!("{} {}", whole(count), if count == 1 { noun } else { &plural })
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".to_owned() } else { format!("{:.1}%", 100.0 * share + 0.0) }
}

/// Three digits, or all that are before the point.
pub fn figure(value: f64) -> String {
    match value {
        99.95.. => whole(value.round() as u64),
        9.995.. => format!("{value:.1}"),
        0.9995.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// In the units of caches.
pub fn size(bytes: f64) -> String {
    let (scale, unit) = if bytes < 1024.0 * 1024.0 { (10, "KiB") } else { (20, "MiB") };
    let digits = figure(bytes / f64::from(1 << scale));
    let digits = if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits} {unit}")
}

pub fn span(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3_600.0, "hours"), (60.0, "minutes")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "seconds"));
    format!("{} {unit}", figure(seconds / length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([whole(999), whole(1000), whole(1_234_567)], ["999", "1,000", "1,234,567"]);
        assert_eq!(
            [counted(1, "binary"), counted(2, "binary"), counted(0, "host")],
            ["1 binary", "2 binaries", "0 hosts"]
        );
        assert_eq!([percent(-0.0), percent(0.0001), percent(0.256)], ["0.0%", "<0.1%", "25.6%"]);
        assert_eq!([figure(0.0123), figure(9.999), figure(12_345.6)], ["0.012", "10.0", "12,346"]);
        assert_eq!([size(102_400.0), size(1536.0), size(2_097_152.0)], ["100 KiB", "1.5 KiB", "2 MiB"]);
        assert_eq!([span(90.0), span(7200.0)], ["90.0 seconds", "2.00 hours"]);
    }
}
