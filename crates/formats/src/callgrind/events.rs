//! Valgrind's names for events, and ours.

use whyslow_profile::{MetricKind, Unit};

use crate::columns::Column;
use crate::error::Cause;

/// Each of our metrics is the sum of these events. A file must have them all.
const METRICS: [(&str, &[&str]); 8] = [
    ("instructions", &["Ir"]),
    ("loads", &["Dr"]),
    ("stores", &["Dw"]),
    ("branches", &["Bc"]),
    ("branch_misses", &["Bcm", "Bim"]),
    ("l1i_misses", &["I1mr"]),
    ("l1d_misses", &["D1mr", "D1mw"]),
    ("llc_misses", &["ILmr", "DLmr", "DLmw"]),
];
/// The others of Valgrind's events come from its simulators.
const COUNTED: [&str; 8] = ["Ir", "Dr", "Dw", "Bc", "Bi", "Ge", "sysCount", "Instructions"];

/// An empty column for an event, whose long name may end in its unit.
pub fn column(event: &str, long_name: &str, is_valgrinds: bool) -> Column {
    let kind = match event {
        _ if COUNTED.contains(&event) => MetricKind::Counted,
        _ if is_valgrinds && !event.starts_with("sys") => MetricKind::Modelled,
        _ => MetricKind::Measured,
    };
    let unit = match long_name.rsplit_once('(').map(|(_, unit)| unit) {
        Some("bytes)") => Unit::Bytes,
        Some("ns)" | "nanoseconds)") => Unit::Nanoseconds,
        _ => Unit::Count,
    };
    Column::new(if event == "Instructions" { "instructions" } else { event }, event, kind, unit)
}

/// Our metrics, and then the events that are not one of them by themselves.
pub fn with_our_metrics(mut events: Vec<Column>) -> Result<Vec<Column>, Cause> {
    let mut ours = Vec::new();
    for (name, parts) in METRICS {
        let position = |part: &&str| events.iter().position(|event| event.metric.name == *part);
        match parts.iter().map(position).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[only]) => {
                let mut event = events.remove(only);
                event.metric.name = name.to_owned();
                ours.push(event);
            }
            Some(several) => {
                let mut sum = Column::new(name, &parts.join(" + "), MetricKind::Modelled, Unit::Count);
                several.iter().try_for_each(|&part| sum.add_all(&events[part], 1))?;
                ours.push(sum);
            }
            None => {}
        }
    }
    ours.extend(events);
    Ok(ours)
}
