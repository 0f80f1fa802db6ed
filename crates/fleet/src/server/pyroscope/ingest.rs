//! `/ingest`: one profile, described by the parameters of its URL.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use bytes::Bytes;
use serde::Deserialize;
use whyslow_fleet_upload::{Labels, Upload, limits};
use whyslow_profile::Unit;

use super::kinds::{CPU_FAMILY, CPU_PERIOD, MEMORY_PERIOD, family_of};
use super::reader::{Description, Format, Reader, SECOND};
use super::{Refusal, SERVICE_NAME, Server, connect, excerpt, too_large};

const USUAL_RATE: f64 = 100.0;
const LONGEST_CONFIG: usize = 64 << 10;
const MOST_FORM_FIELDS: usize = 100;

/// What the counts of a text can be. Each has the suffix of the name that says so, a family, a name, a unit and a period.
const COUNTS: [(&str, &str, &str, Unit, [&str; 2]); 15] = {
    const LOCK: [&str; 2] = ["contentions", "count"];
    [
        ("cpu", CPU_FAMILY, "samples", Unit::Count, CPU_PERIOD),
        ("itimer", CPU_FAMILY, "samples", Unit::Count, CPU_PERIOD),
        ("wall", "wall", "samples", Unit::Count, CPU_PERIOD),
        ("alloc_objects", "memory", "alloc_objects", Unit::Count, MEMORY_PERIOD),
        ("alloc_space", "memory", "alloc_space", Unit::Bytes, MEMORY_PERIOD),
        ("inuse_objects", "memory", "inuse_objects", Unit::Count, MEMORY_PERIOD),
        ("inuse_space", "memory", "inuse_space", Unit::Bytes, MEMORY_PERIOD),
        ("goroutines", "goroutines", "goroutine", Unit::Count, ["goroutine", "count"]),
        ("mutex_count", "mutex", "contentions", Unit::Count, LOCK),
        ("mutex_duration", "mutex", "delay", Unit::Nanoseconds, LOCK),
        ("block_count", "block", "contentions", Unit::Count, LOCK),
        ("block_duration", "block", "delay", Unit::Nanoseconds, LOCK),
        ("lock_count", "block", "contentions", Unit::Count, LOCK),
        ("lock_duration", "block", "delay", Unit::Nanoseconds, LOCK),
        ("exceptions", "exceptions", "samples", Unit::Count, ["", ""]),
    ]
};

/// An empty one is as good as none.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Parameters {
    name: String,
    from: String,
    until: String,
    format: String,
    sample_rate: String,
    units: String,
    aggregation_type: String,
}

/// An entry of the form's `sample_type_config`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SampleType {
    display_name: String,
    aggregation: String,
}

pub async fn ingest(
    State(server): State<Arc<Server>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(), Refusal> {
    connect::check_encoding(&headers)?;
    let media = connect::token(&headers, header::CONTENT_TYPE);
    let format = format(&parameters.format, &media)?;
    let form = headers.get(header::CONTENT_TYPE).filter(|_| media == "multipart/form-data").cloned();
    let description = describe(&parameters, format)?;
    server.ingest(move || uploads(body, form, format, description)).await.map(drop)
}

/// `form` is the content type of a body that is one.
fn uploads(
    body: Bytes,
    form: Option<HeaderValue>,
    format: Format,
    mut description: Description,
) -> Result<Vec<Upload>, Refusal> {
    let mut profile = connect::body(body, limits::UNPACKED_BYTES)?;
    if let Some(content_type) = form {
        profile = futures::executor::block_on(read_form(content_type, profile, &mut description))?;
    }
    if profile.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![Reader::default().read(profile, format, &description)?])
}

fn format(name: &str, media: &str) -> Result<Format, Refusal> {
    let name = name.trim().to_ascii_lowercase();
    match media.strip_prefix("binary/octet-stream+").unwrap_or(&name) {
        "pprof" => Ok(Format::Pprof),
        "" if media == "multipart/form-data" => Ok(Format::Pprof),
        "" | "folded" | "collapsed" | "groups" => Ok(Format::Folded),
        "lines" => Ok(Format::Lines),
        other => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("the format {} is not supported; send pprof, folded or lines", excerpt(other)),
        )),
    }
}

fn describe(parameters: &Parameters, format: Format) -> Result<Description, Refusal> {
    let (mut service, mut labels) = name_and_labels(&parameters.name)?;
    let (from, until) = (time("from", &parameters.from)?, time("until", &parameters.until)?);
    let duration = if from > 0 { (until - from).max(0) } else { 0 };
    let rate = match parameters.sample_rate.trim() {
        "" => (format != Format::Pprof).then_some(USUAL_RATE),
        "0" => None,
        text => Some(text.parse().ok().filter(|rate| (1e-3..=1e9).contains(rate)).ok_or_else(|| {
            Refusal::bad(format!("sampleRate is {}; give the samples taken in a second, such as 100", excerpt(text)))
        })?),
    };
    let mut description =
        Description { time: if from > 0 { from } else { until }, duration, rate, ..Description::default() };
    if format != Format::Pprof {
        let is_average = match parameters.aggregation_type.trim().to_ascii_lowercase().as_str() {
            "" | "sum" => false,
            "average" => true,
            other => return Err(Refusal::bad(format!("aggregationType is {}; use sum or average", excerpt(other)))),
        };
        let known = |suffix: &str| COUNTS.iter().find(|entry| entry.0 == suffix);
        let suffixed = service.rsplit_once('.').and_then(|(stem, suffix)| Some((stem, known(suffix)?)));
        let entry = match suffixed {
            Some((stem, entry)) => {
                service = stem;
                entry
            }
            None => known(suffix_for(&parameters.units, is_average)?).expect("each unit has its entry"),
        };
        let &(_, family, name, unit, period) = entry;
        if is_average && [CPU_FAMILY, "wall"].contains(&family) {
            return Err(Refusal::bad("samples of time add up; give aggregationType=sum, or units such as bytes"));
        }
        description.family = family.to_owned();
        description.counts = Some((name, unit, period));
        description.gauges.extend(is_average.then(|| name.to_owned()));
    }
    labels.entry(SERVICE_NAME.to_owned()).or_insert_with(|| service.to_owned());
    Ok(Description { labels, ..description })
}

fn suffix_for(units: &str, is_average: bool) -> Result<&'static str, Refusal> {
    Ok(match (units.trim().to_ascii_lowercase().as_str(), is_average) {
        ("" | "samples", _) => "cpu",
        ("objects", false) => "alloc_objects",
        ("objects", true) => "inuse_objects",
        ("bytes", false) => "alloc_space",
        ("bytes", true) => "inuse_space",
        ("goroutines", _) => "goroutines",
        ("lock_samples", _) => "lock_count",
        ("lock_nanoseconds", _) => "lock_duration",
        (other, _) => {
            let known = "samples, objects, bytes, goroutines, lock_samples or lock_nanoseconds";
            return Err(Refusal::bad(format!("units is {}; use {known}", excerpt(other))));
        }
    })
}

/// Reads `api{zone=eu,version=1.2}`. The notation has no escapes.
fn name_and_labels(text: &str) -> Result<(&str, Labels), Refusal> {
    let faulty = || {
        Refusal::bad(format!("the parameter `name` is {}; give one such as api{{zone=eu,version=2}}", excerpt(text)))
    };
    let (name, pairs) = text.split_once('{').unwrap_or((text, "}"));
    let pairs = pairs.trim_end().strip_suffix('}').filter(|_| !name.trim().is_empty()).ok_or_else(faulty)?;
    let label = |pair: &str| {
        let (name, value) = pair.split_once('=').ok_or_else(faulty)?;
        let bare = value.trim().strip_prefix('"').and_then(|value| value.strip_suffix('"'));
        Ok((name.trim().to_owned(), bare.unwrap_or(value.trim()).to_owned()))
    };
    let labels: Result<_, Refusal> = pairs.split(',').filter(|pair| !pair.trim().is_empty()).map(label).collect();
    Ok((name.trim(), labels?))
}

/// In nanoseconds since 1970, or 0 for the present. Clients use every unit, so its size must tell which.
fn time(parameter: &str, text: &str) -> Result<i64, Refusal> {
    let text = text.trim();
    if text.is_empty() || text.eq_ignore_ascii_case("now") {
        return Ok(0);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let read = || {
        let (whole, fraction): (u64, f64) = (whole.parse().ok()?, format!("0.{fraction}").parse().ok()?);
        let unit = match whole.checked_ilog10().unwrap_or(0) {
            ..=10 => SECOND,
            11..=13 => 1_000_000,
            14..=16 => 1000,
            _ => 1,
        };
        i64::try_from(whole).ok()?.checked_mul(unit)?.checked_add((fraction * unit as f64).round() as i64)
    };
    read().ok_or_else(|| {
        Refusal::bad(format!(
            "{parameter} is {}; give the time since 1970 in seconds, or in ms, µs or ns",
            excerpt(text)
        ))
    })
}

/// Gives the form's profile, and adds what it says of the sample types to `description`.
async fn read_form(content_type: HeaderValue, body: Bytes, description: &mut Description) -> Result<Bytes, Refusal> {
    let damaged = |cause: String| Refusal::bad(format!("the form is malformed: {cause}"));
    let mut request = Request::new(Body::from(body));
    request.headers_mut().insert(header::CONTENT_TYPE, content_type);
    DefaultBodyLimit::disable().apply(&mut request);
    let mut form = Multipart::from_request(request, &()).await.map_err(|cause| damaged(cause.body_text()))?;
    let mut profile = None;
    for _ in 0..=MOST_FORM_FIELDS {
        let Some(field) = form.next_field().await.map_err(|cause| damaged(cause.body_text()))? else {
            return profile.ok_or_else(|| Refusal::bad("the form has no field `profile`"));
        };
        let name = field.name().unwrap_or_default().to_owned();
        let bytes = field.bytes().await.map_err(|cause| damaged(cause.body_text()))?;
        match name.as_str() {
            "profile" if profile.is_some() => {
                return Err(Refusal::bad("the form has two profiles; send one at a time"));
            }
            "profile" => profile = Some(bytes),
            "prev_profile" if !bytes.is_empty() => {
                return Err(Refusal::bad(
                    "the form has `prev_profile`, to be subtracted; upgrade the client, which then does so itself",
                ));
            }
            "sample_type_config" if !bytes.is_empty() => {
                configure(&connect::body(bytes, LONGEST_CONFIG)?, description)?
            }
            _ => {}
        }
    }
    Err(too_large(MOST_FORM_FIELDS, "fields in its form"))
}

fn configure(json: &[u8], description: &mut Description) -> Result<(), Refusal> {
    let config: Option<BTreeMap<String, SampleType>> = serde_json::from_slice(json)
        .map_err(|cause| Refusal::bad(format!("sample_type_config is malformed: {cause}")))?;
    let config = config.unwrap_or_default();
    // Go's mutex and block profiles differ in nothing else.
    let shown: Vec<_> = config.values().map(|it| it.display_name.as_str()).collect();
    if let family @ ("mutex" | "block") = family_of(&shown) {
        description.family = family.to_owned();
    }
    // The reader of pprof has turned each `-` of a name into `_`.
    let averaged = config.iter().filter(|(_, it)| it.aggregation == "average");
    description.gauges.extend(averaged.map(|(name, _)| name.replace('-', "_")));
    Ok(())
}
