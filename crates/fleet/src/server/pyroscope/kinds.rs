//! Profile types, such as `memory:inuse_space:bytes:space:bytes`, and the metrics that they are stored as.
//!
//! A type has five parts: its family, the name and unit of its values, and the name and unit of its period.

use whyslow_fleet_store::Series;

pub const CPU_FAMILY: &str = "process_cpu";
pub const CPU_PERIOD: [&str; 2] = ["cpu", "nanoseconds"];
pub const MEMORY_PERIOD: [&str; 2] = ["space", "bytes"];

pub fn profile_type(family: &str, name: &str, unit: &str, [period, period_unit]: [&str; 2]) -> String {
    [family, name, unit, period, period_unit].map(|part| part.replace(':', "_")).join(":")
}

/// The family of a profile that names none, from the names of its values.
pub fn family_of<'a>(names: &[&'a str]) -> &'a str {
    const HINTS: [(&str, &str); 7] = [
        ("wall", "wall"),
        ("cpu", CPU_FAMILY),
        ("alloc_", "memory"),
        ("inuse_", "memory"),
        ("mutex_", "mutex"),
        ("block_", "block"),
        ("goroutine", "goroutines"),
    ];
    let hinted = HINTS.iter().find(|(hint, _)| names.iter().any(|name| name.contains(hint)));
    hinted.map(|&(_, family)| family).unwrap_or(match names.first().copied().unwrap_or_default() {
        "samples" => CPU_FAMILY,
        "objects" | "space" => "memory",
        "contentions" | "delay" => "mutex",
        other => other,
    })
}

/// Names that several families use get the family's in front, since Go's `delay` is not the same for mutexes and blocks.
pub fn metric_of(family: &str, name: &str) -> String {
    let is_shared = matches!(name, "contentions" | "delay") || name == "samples" && family != CPU_FAMILY;
    if !is_shared || family == name {
        return name.to_owned();
    }
    format!("{}_{name}", family.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
}

/// The type that Grafana knows a metric by, if there is one. It selects that metric from every source.
pub fn usual_type(Series { metric, unit, .. }: &Series) -> Option<String> {
    let (family, period) = match (metric.as_str(), unit.as_str()) {
        ("cpu", "nanoseconds") | ("samples", "count") => (CPU_FAMILY, CPU_PERIOD),
        ("alloc_space" | "inuse_space", "bytes") | ("alloc_objects" | "inuse_objects", "count") => {
            ("memory", MEMORY_PERIOD)
        }
        _ => return None,
    };
    Some(profile_type(family, metric, unit, period))
}

/// The one or two types that select a series: the usual one, and the one that it was sent with.
pub fn types_of(series: &Series) -> Vec<String> {
    let mut types = Vec::from_iter(usual_type(series));
    if !series.profile_type.is_empty() && !types.contains(&series.profile_type) {
        types.push(series.profile_type.clone());
    } else if types.is_empty() {
        types.push(profile_type("whyslow", &series.metric, &series.unit, [&series.metric, &series.unit]));
    }
    types
}

/// Missing ones are empty.
pub fn parts_of(profile_type: &str) -> [&str; 5] {
    let mut parts = profile_type.split(':');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
