//! Turns the profiles of one request into uploads, within limits that they all share.

use bytes::Bytes;
use whyslow_fleet_upload::{Labels, Series, Upload, UploadBuilder, check_label, is_gauge, limits};
use whyslow_formats::Labelled;
use whyslow_profile::Unit;

use super::kinds::{CPU_FAMILY, CPU_PERIOD, family_of, metric_of, profile_type};
use super::{Refusal, SERVICE_NAME, connect, too_large};

const MOST_PROFILES: usize = 10_000;
const MOST_FRAMES: usize = 1_000_000;
/// A time before 1971 is in the wrong unit, as old clients gave it, or counts from the boot.
const EARLIEST: i64 = 365 * 86_400 * SECOND;
pub const SECOND: i64 = 1_000_000_000;
/// The first that is there becomes `host`.
const HOST_NAMES: [&str; 10] = [
    "host",
    "hostname",
    "host.name",
    "host_name",
    "node",
    "node_name",
    "nodename",
    "k8s.node.name",
    "k8s_node_name",
    "instance",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Pprof,
    Folded,
    Lines,
}

/// What a request says of a profile.
#[derive(Debug, Default)]
pub struct Description {
    /// As they were sent.
    pub labels: Labels,
    /// In nanoseconds, as is the next. A time in the profile comes first. 0 is unknown.
    pub time: i64,
    pub duration: i64,
    /// Empty if the values' names must tell.
    pub family: String,
    /// What the counts of a text are: a name, a unit and a period.
    pub counts: Option<(&'static str, Unit, [&'static str; 2])>,
    /// Samples a second, for a profile that has counts and no time.
    pub rate: Option<f64>,
    /// The names of values that are levels, beside the usual ones.
    pub gauges: Vec<String>,
}

/// One metric to store, and the one of the profile's that it is made from.
struct Reading {
    source: String,
    factor: f64,
    metric: String,
    unit: Unit,
    profile_type: String,
    is_gauge: bool,
}

#[derive(Default)]
pub struct Reader {
    profiles: usize,
    bytes: usize,
    frames: usize,
    series: usize,
}

impl Reader {
    /// `profile` may be gzipped.
    pub fn read(&mut self, profile: Bytes, format: Format, description: &Description) -> Result<Upload, Refusal> {
        let labels = stored_labels(&description.labels);
        self.profiles += 1;
        if self.profiles > MOST_PROFILES {
            return Err(too_large(MOST_PROFILES, "profiles"));
        } else if labels.len() > limits::LABELS {
            return Err(too_large(limits::LABELS, "labels on one profile"));
        }
        labels.iter().try_for_each(|(name, value)| check_label(name, value)).map_err(Refusal::bad)?;
        check_label("__name__", &description.family).map_err(Refusal::bad)?;
        // Each upload gets a copy of them.
        self.bytes += description.labels.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        let profile = connect::unpacked(profile, limits::UNPACKED_BYTES.saturating_sub(self.bytes))?;
        let profile = profile.ok_or_else(|| too_large(limits::UNPACKED_BYTES, "bytes once unpacked"))?;
        self.bytes += profile.len();

        let parse = match format {
            Format::Pprof => Labelled::from_pprof,
            Format::Folded => Labelled::from_folded,
            Format::Lines => Labelled::from_lines,
        };
        let mut read = parse("the profile", &profile, MOST_FRAMES).map_err(Refusal::bad)?;
        // The readers set such values apart, as a metric of their own.
        if read.profile.metrics().iter().any(|metric| metric.description.starts_with("negative values")) {
            return Err(Refusal::bad("the profile has negative values; send costs, not differences"));
        }
        self.frames += read.profile.nodes().len();
        self.series += (read.groups.len() + 1) * read.profile.metrics().len();
        if self.frames > MOST_FRAMES {
            return Err(too_large(MOST_FRAMES, "frames"));
        } else if self.series > limits::SERIES {
            return Err(too_large(limits::SERIES, "sets of labels times sample types"));
        }
        read.groups.iter_mut().for_each(|(_, labels)| *labels = stored_labels(labels));

        let time = read.time.filter(|&time| time >= EARLIEST).unwrap_or(description.time);
        let duration = if read.duration > 0 { read.duration } else { description.duration };
        let readings = readings(&read, description);
        let mut builder = UploadBuilder::new(&key(&profile, &description.labels, &readings), time, duration);
        builder.add_groups(&read.profile, &labels, &read.groups, |_| String::new());
        Ok(with_readings(builder.finish(), &readings))
    }
}

/// The store adds the time. Every server of every release must give the same.
fn key(profile: &[u8], labels: &Labels, readings: &[Reading]) -> String {
    let labels = labels.iter().flat_map(|(name, value)| [name, value]);
    let texts = labels.chain(readings.iter().map(|reading| &reading.profile_type)).map(String::as_bytes);
    let mut hasher = blake3::Hasher::new();
    for part in texts.chain([profile]) {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize().to_string()
}

fn stored_labels(sent: &Labels) -> Labels {
    let mut labels = sent.clone();
    labels.retain(|name, value| !name.starts_with("__") && !value.is_empty());
    if let Some(service) = labels.remove(SERVICE_NAME)
        && let Some(other) = labels.insert("service".to_owned(), service.clone()).filter(|other| *other != service)
    {
        labels.insert("exported_service".to_owned(), other);
    }
    if let Some(host) = HOST_NAMES.iter().find_map(|&name| labels.get(name)) {
        labels.insert("host".to_owned(), host.clone());
    }
    labels
}

fn readings(read: &Labelled, description: &Description) -> Vec<Reading> {
    let metrics = read.profile.metrics();
    let names: Vec<_> = metrics.iter().map(|metric| metric.name.as_str()).collect();
    let family = if description.family.is_empty() { family_of(&names) } else { &description.family };
    let reading = |source: &str, name: &str, unit: Unit, period| Reading {
        source: source.to_owned(),
        factor: 1.0,
        metric: metric_of(family, name),
        unit,
        profile_type: profile_type(family, name, unit.name(), period),
        is_gauge: is_gauge(name) || description.gauges.iter().any(|gauge| gauge == name),
    };
    let period = [read.period_type.0.as_str(), read.period_type.1.as_str()];
    let mut readings: Vec<_> = match description.counts {
        Some((name, unit, period)) => vec![reading("samples", name, unit, period)],
        None => metrics.iter().map(|metric| reading(&metric.name, &metric.name, metric.unit, period)).collect(),
    };
    let counts_samples = readings.iter().any(|it| it.source == "samples" && it.unit == Unit::Count);
    let has_time = readings.iter().any(|reading| reading.unit == Unit::Nanoseconds);
    let time = [(CPU_FAMILY, "cpu"), ("wall", "wall")].into_iter().find(|&(timed, _)| timed == family);
    if let (Some(rate), Some((_, name)), true) = (description.rate, time, counts_samples && !has_time) {
        readings
            .push(Reading { factor: SECOND as f64 / rate, ..reading("samples", name, Unit::Nanoseconds, CPU_PERIOD) });
    }
    readings
}

fn with_readings(mut upload: Upload, readings: &[Reading]) -> Upload {
    let sources = std::mem::take(&mut upload.series);
    for reading in readings {
        let [metric, unit, profile_type] = [&reading.metric, reading.unit.name(), &reading.profile_type].map(|text| {
            upload.strings.push(text.to_owned());
            upload.strings.len() as u32 - 1
        });
        for source in sources.iter().filter(|source| upload.strings[source.metric as usize] == reading.source) {
            let mut series = Series { metric, unit, profile_type, gauge: reading.is_gauge, ..source.clone() };
            if reading.factor != 1.0 {
                series.values.iter_mut().for_each(|value| *value = (*value as f64 * reading.factor).round() as i64);
            }
            upload.series.push(series);
        }
    }
    upload
}
