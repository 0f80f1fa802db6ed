//! The Firefox Profiler's processed format: JSON tables, stored by column, with times in milliseconds.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use whyslow_profile::{Location, Profile, StringId, Track, Unit};

use crate::layout::{Lane, Layout, title};
use crate::table::Table;

/// The first in which all threads share their tables and a counter says how it is drawn. The profiler upgrades it.
const VERSION: u32 = 62;
/// Of the raw format that the processed one would have come from.
const GECKO_VERSION: u32 = 32;
const LIBRARY_RESOURCE: u32 = 1;
const CATEGORIES: [(&str, &str); 4] =
    [("Other", "grey"), ("Code", "yellow"), ("Inlined", "blue"), ("Kernel", "orange")];

/// A column that is computed as it is written, since a table may have millions of rows.
struct Lazy<Rows>(Rows);

impl<Rows: Iterator<Item: Serialize> + Clone> Serialize for Lazy<Rows> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// Writes `"name": {"length": n, "column": [...], ...},` where each column is a function of one of the rows.
macro_rules! table {
    ($out:expr, $name:literal, $rows:expr, $($column:literal: $cell:expr),* $(; $field:literal: $value:expr)?) => {{
        write!($out, r#""{}":{{"length":{}"#, $name, $rows.len())?;
        $(
            write!($out, r#","{}":"#, $column)?;
            serde_json::to_writer(&mut *$out, &Lazy($rows.iter().copied().map($cell)))?;
        )*
        $(write!($out, r#","{}":{}"#, $field, json!($value))?;)?
        write!($out, "}},")?;
    }};
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// Writes a profile for profiler.firefox.com, with a thread for each lane and a counter for each track.
pub fn write_firefox(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let layout = Layout::new(profile, metric);
    write!(out, r#"{{"meta":{},"libs":[],"pages":[],"shared":{{"#, meta(profile, metric, &layout))?;
    write_tables(profile, out)?;
    let counters: Vec<_> = layout.tracks.iter().filter(|track| !track.points.is_empty()).map(counter).collect();
    write!(out, r#"}},"counters":{},"threads":["#, Value::from(counters))?;
    for (index, lane) in layout.lanes.iter().enumerate() {
        write!(out, "{}", if index > 0 { "," } else { "" })?;
        write_thread(profile, metric, index, lane, out)?;
    }
    writeln!(out, "]}}")
}

fn meta(profile: &Profile, metric: usize, layout: &Layout) -> Value {
    let chosen = &profile.metrics()[metric];
    let mut facts =
        vec![("Weights", format!("{} ({})", chosen.name, chosen.kind.name())), ("Axis", layout.legend.clone())];
    if let Some(run) = profile.run() {
        facts.extend((!run.machine.is_empty()).then(|| ("Machine", run.machine.clone())));
        facts.extend(run.facts.iter().map(|(label, value)| (label.as_str(), value.clone())));
        facts.extend(run.warnings.iter().map(|warning| ("Warning", warning.clone())));
    }
    let entries: Vec<_> =
        facts.iter().map(|(label, value)| json!({"label": label, "format": "string", "value": value})).collect();
    let (end, pieces) = (milliseconds(layout.end.max(1)), layout.lanes.iter().map(|lane| lane.pieces.len()).max());
    json!({
        "product": title(profile),
        "importedFrom": "whyslow",
        "version": GECKO_VERSION,
        "preprocessedProfileVersion": VERSION,
        "startTime": 0,
        "profilingStartTime": 0,
        "profilingEndTime": end,
        "interval": end / pieces.unwrap_or(0).max(1) as f64,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "keepProfileThreadOrder": true,
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"},
        "markerSchema": [],
        "categories": CATEGORIES.map(|(name, colour)| json!({"name": name, "color": colour, "subcategories": ["Other"]})),
        "extra": [{"label": "whyslow", "entries": entries}],
    })
}

/// Functions, frames and stacks are the profile's functions, locations and nodes.
fn write_tables(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let functions: Vec<_> = profile.functions().map(|(_, function)| *function).collect();
    let known = |id: &StringId| *id != StringId::EMPTY;
    let modules = Table::from_iter(functions.iter().map(|function| function.module).filter(known));
    let files = Table::from_iter(functions.iter().map(|function| function.file).filter(known));
    let file_name = |module| profile.string(module).rsplit('/').next().unwrap_or_default();
    let texts =
        functions.iter().map(|function| function.name).chain(files.rows.iter().copied()).map(|id| profile.string(id));
    let strings = Table::from_iter(texts.chain(modules.rows.iter().map(|&module| file_name(module))));
    let string = |id| strings.find(profile.string(id));

    table!(out, "resourceTable", modules.rows, "name": |module| strings.find(file_name(module)),
        "type": |_| LIBRARY_RESOURCE, "lib": |_| (), "host": |_| ());
    table!(out, "sources", files.rows, "filename": string,
        "id": |_| (), "startLine": |_| 1, "startColumn": |_| 1, "sourceMapURL": |_| ());
    table!(out, "funcTable", functions, "name": |function| string(function.name),
        "resource": |function| modules.find(function.module).map_or(-1, i64::from),
        "source": |function| files.find(function.file),
        "isJS": |_| false, "relevantForJS": |_| false, "lineNumber": |_| (), "columnNumber": |_| ());

    let locations: Vec<_> = profile.locations().map(|(_, location)| location).collect();
    let category = |location: &Location| match profile.string(profile.function(location.function).module) {
        module if module.starts_with("[kernel") || module.ends_with("vmlinux") => 3,
        _ => 1 + u8::from(location.inlined),
    };
    table!(out, "frameTable", locations, "func": |location| location.function.index(), "category": category,
        // A frame has no file of its own, so a line of another than its function's would mislead.
        "line": |at| Some(at.line).filter(|&line| line > 0 && at.file == profile.function(at.function).file),
        "inlineDepth": |location| u8::from(location.inlined),
        "subcategory": |_| 0, "address": |_| -1, "nativeSymbol": |_| (), "innerWindowID": |_| 0, "column": |_| ());
    let nodes: Vec<_> = profile.nodes().map(|(_, node)| node).collect();
    table!(out, "stackTable", nodes, "frame": |node| node.location.index(),
        "prefix": |node| node.parent.map(|parent| parent.index()));
    let symbols = json!({"length": 0, "libIndex": [], "address": [], "name": [], "functionSize": []});
    write!(out, r#""nativeSymbols":{symbols},"stringArray":"#)?;
    Ok(serde_json::to_writer(out, &strings.rows)?)
}

#[derive(Clone, Copy)]
struct Sample {
    time: u64,
    stack: Option<usize>,
    cost: u64,
    /// For how long the lane was busy since the previous sample.
    busy: u64,
}

fn write_thread(profile: &Profile, metric: usize, index: usize, lane: &Lane, out: &mut dyn Write) -> io::Result<()> {
    // A sample lasts until the next, so one without a stack begins each gap.
    let (mut samples, mut busy) = (Vec::new(), 0);
    for (index, piece) in lane.pieces.iter().enumerate() {
        samples.push(Sample { time: piece.start, stack: Some(piece.node.index()), cost: piece.cost, busy });
        busy = piece.end - piece.start;
        if lane.pieces.get(index + 1).is_none_or(|next| next.start > piece.end) {
            samples.push(Sample { time: piece.end, stack: None, cost: 0, busy: std::mem::take(&mut busy) });
        }
    }
    let unit = profile.metrics()[metric].unit;
    let weight = |cost| if unit == Unit::Nanoseconds { json!(milliseconds(cost)) } else { json!(cost) };
    let weight_type = match unit {
        Unit::Count => "samples",
        Unit::Nanoseconds => "tracing-ms",
        Unit::Bytes => "bytes",
    };
    write!(out, "{{")?;
    table!(out, "samples", samples, "time": |sample| milliseconds(sample.time), "stack": |sample| sample.stack,
        "weight": |sample| weight(sample.cost), "threadCPUDelta": |sample| sample.busy; "weightType": weight_type);
    let thread = json!({
        "name": lane.name,
        "processName": title(profile),
        "processType": "default",
        "isMainThread": index == 0,
        "pid": "1",
        "tid": index + 1,
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "markers": {"length": 0, "data": [], "name": [], "startTime": [], "endTime": [], "phase": [], "category": []},
    });
    // The rest of the object that is already open.
    write!(out, "{}", &thread.to_string()[1..])
}

/// The profiler adds a counter's values up, or divides them by the time between them.
fn counter(track: &Track) -> Value {
    let earlier = std::iter::once(0).chain(track.points.iter().map(|&(_, value)| value));
    let count = |(&(_, value), earlier): (&(u64, u64), u64)| {
        value as f64 - if track.accumulates { 0.0 } else { earlier as f64 }
    };
    let times: Vec<_> = track.points.iter().map(|&(time, _)| milliseconds(time)).collect();
    let counts: Vec<_> = track.points.iter().zip(earlier).map(count).collect();
    let (graph, source) = if track.accumulates { ("line-rate", "count") } else { ("line-accumulated", "accumulated") };
    json!({
        "name": track.name,
        "category": "whyslow",
        "description": track.description,
        "pid": "1",
        "mainThreadIndex": 0,
        "samples": {"length": times.len(), "time": times, "count": counts},
        "display": {
            "graphType": graph,
            "unit": "",
            "color": "blue",
            "markerSchemaLocation": null,
            "sortWeight": 50,
            "label": track.name,
            "tooltipRows": [{"type": "value", "source": source, "format": {"unit": "number"}, "label": track.name}],
        },
    })
}
