//! `querier.v1.QuerierService`, which Grafana's data source calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use whyslow_fleet_store::{Curve, Matcher, Selection, Series, Store};

use super::connect::{self, Codec};
use super::flame::flame_graph;
use super::kinds::{parts_of, types_of, usual_type};
use super::messages::{
    LabelNamesRequest, LabelPair, LabelSet, LabelValuesRequest, Names, Point, ProfileStats, ProfileType,
    ProfileTypesRequest, ProfileTypesResponse, SelectMergeStacktracesRequest, SelectMergeStacktracesResponse,
    SelectSeriesRequest, SelectSeriesResponse, SeriesRequest, SeriesResponse, StackTraceSelector, TimeSeries,
};
use super::{Refusal, SERVICE_NAME, Server, excerpt, too_large};

const LONGEST_REQUEST: usize = 1 << 20;
/// Selectors, or labels to group by.
const MOST_TERMS: usize = 100;
const USUAL_NODES: usize = 16_384;
const MOST_NODES: usize = 1 << 20;
/// In milliseconds. No profile is this late, and sums of such times fit.
const END_OF_TIME: i64 = 1 << 50;
/// The labels that spell out a series' type: the whole, and its parts.
const TYPE_LABELS: [&str; 6] =
    ["__profile_type__", "__name__", "__type__", "__unit__", "__period_type__", "__period_unit__"];

pub async fn call(
    State(server): State<Arc<Server>>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let answer = async {
        let codec = Codec::of(&headers)?;
        server.read(move |store| dispatch(store, &method, &headers, codec, connect::body(body, LONGEST_REQUEST)?)).await
    };
    answer.await.unwrap_or_else(connect::failure)
}

fn dispatch(store: &Store, method: &str, headers: &HeaderMap, codec: Codec, body: Bytes) -> Result<Response, Refusal> {
    Ok(match method {
        "ProfileTypes" => codec.encode(&profile_types(store, codec.decode(body)?)?),
        "LabelNames" => codec.encode(&label_names(store, codec.decode(body)?, headers)?),
        "LabelValues" => codec.encode(&label_values(store, codec.decode(body)?)?),
        "Series" => codec.encode(&label_sets(store, codec.decode(body)?)?),
        "SelectSeries" => codec.encode(&select_series(store, codec.decode(body)?)?),
        "SelectMergeStacktraces" => codec.encode(&select_stacks(store, codec.decode(body)?)?),
        "GetProfileStats" => codec.encode(&profile_stats(store)?),
        other => return Err(unsupported(&format!("the method {}", excerpt(other)))),
    })
}

fn unsupported(what: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_IMPLEMENTED, format!("whyslow does not support {what}"))
}

/// Both ends are included, and 0 leaves one open.
fn between(start: i64, end: i64) -> Result<Selection, Refusal> {
    if start > end && end != 0 {
        return Err(Refusal::bad("the range starts after its end"));
    }
    let [from, end] = [start, end].map(|time| (time != 0).then(|| time.clamp(-END_OF_TIME, END_OF_TIME)));
    Ok(Selection { from, to: end.map(|end| end + 1), ..Selection::default() })
}

fn few(terms: &[String]) -> Result<&[String], Refusal> {
    if terms.len() > MOST_TERMS { Err(too_large(MOST_TERMS, "selectors or names of labels")) } else { Ok(terms) }
}

fn stored_name(name: &str) -> &str {
    if name == SERVICE_NAME || name == "__service_name__" { "service" } else { name }
}

/// A series under one of its types, with the labels that Pyroscope would give it.
struct Typed<'a> {
    series: &'a Series,
    profile_type: &'a str,
}

impl Typed<'_> {
    fn label(&self, name: &str) -> &str {
        match TYPE_LABELS.iter().position(|&it| it == name) {
            Some(0) => self.profile_type,
            Some(part) => parts_of(self.profile_type)[part - 1],
            None => self.series.label(stored_name(name)),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let all = self.series.labels.keys().map(String::as_str).chain(TYPE_LABELS).chain([SERVICE_NAME]);
        all.filter(|name| !self.label(name).is_empty())
    }

    fn meets(&self, matchers: &[Matcher]) -> bool {
        matchers.iter().all(|matcher| matcher.accepts(self.label(&matcher.name)))
    }
}

/// Visits what meets any of the selectors, or everything if there is none.
fn each_typed(
    store: &Store,
    range: &Selection,
    selectors: &[String],
    mut visit: impl FnMut(Typed),
) -> Result<(), Refusal> {
    let selectors = few(selectors)?.iter().map(|selector| Matcher::parse(selector)).collect::<Result<Vec<_>, _>>()?;
    for series in store.series(range)? {
        for profile_type in types_of(&series) {
            let typed = Typed { series: &series, profile_type: &profile_type };
            if selectors.is_empty() || selectors.iter().any(|matchers| typed.meets(matchers)) {
                visit(typed);
            }
        }
    }
    Ok(())
}

fn values_of(store: &Store, range: &Selection, selectors: &[String], name: &str) -> Result<Vec<String>, Refusal> {
    let mut values = BTreeSet::new();
    each_typed(store, range, selectors, |typed| values.extend([typed.label(name).to_owned()]))?;
    Ok(values.into_iter().filter(|value| !value.is_empty()).collect())
}

fn profile_types(store: &Store, request: ProfileTypesRequest) -> Result<ProfileTypesResponse, Refusal> {
    let described = |id: String| {
        let [name, sample_type, sample_unit, period_type, period_unit] = parts_of(&id).map(str::to_owned);
        ProfileType { id, name, sample_type, sample_unit, period_type, period_unit }
    };
    let ids = values_of(store, &between(request.start, request.end)?, &[], TYPE_LABELS[0])?;
    Ok(ProfileTypesResponse { profile_types: ids.into_iter().map(described).collect() })
}

/// A client that cannot quote a name such as `k8s.pod` would make selectors that it cannot read itself.
fn label_names(store: &Store, request: LabelNamesRequest, headers: &HeaderMap) -> Result<Names, Refusal> {
    let (range, mut names) = (between(request.start, request.end)?, BTreeSet::new());
    each_typed(store, &range, &request.matchers, |typed| names.extend(typed.names().map(str::to_owned)))?;
    let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    if !accepted.any(|value| value.contains("allow-utf8-labelnames=true")) {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        names.retain(|name| name.chars().all(is_plain) && !name.starts_with(|first: char| first.is_ascii_digit()));
    }
    Ok(Names { names: names.into_iter().collect() })
}

fn label_values(store: &Store, request: LabelValuesRequest) -> Result<Names, Refusal> {
    Ok(Names { names: values_of(store, &between(request.start, request.end)?, &request.matchers, &request.name)? })
}

fn label_sets(store: &Store, request: SeriesRequest) -> Result<SeriesResponse, Refusal> {
    let (wanted, mut sets) = (few(&request.label_names)?, BTreeSet::new());
    each_typed(store, &between(request.start, request.end)?, &request.matchers, |typed| {
        let names = typed.names().filter(|name| wanted.is_empty() || wanted.iter().any(|it| it == name));
        sets.insert(names.map(|name| (name.to_owned(), typed.label(name).to_owned())).collect::<BTreeSet<_>>());
    })?;
    let pairs = |set: BTreeSet<_>| LabelSet {
        labels: set.into_iter().map(|(name, value)| LabelPair { name, value }).collect(),
    };
    Ok(SeriesResponse { labels_set: sets.into_iter().map(pairs).collect() })
}

fn profile_stats(store: &Store) -> Result<ProfileStats, Refusal> {
    let segments = store.snapshot()?.segments;
    Ok(ProfileStats {
        data_ingested: !segments.is_empty(),
        oldest_profile_time: segments.iter().map(|segment| segment.first).min().unwrap_or(0),
        newest_profile_time: segments.iter().map(|segment| segment.last).max().unwrap_or(0),
    })
}

/// Narrows a range to a type and a selector, and says whether that is a gauge. It gives nothing if no profile is left.
fn narrowed(
    store: &Store,
    range: Selection,
    profile_type: &str,
    selector: &str,
) -> Result<Option<(Selection, bool)>, Refusal> {
    if profile_type.split(':').count() != 5 {
        let example = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
        return Err(Refusal::bad(format!("the profile type is {}; give one such as {example}", excerpt(profile_type))));
    }
    let is_of_type = |matcher: &Matcher| TYPE_LABELS.contains(&matcher.name.as_str());
    let (of_type, mut matchers): (Vec<_>, Vec<_>) = Matcher::parse(selector)?.into_iter().partition(is_of_type);
    matchers.iter_mut().for_each(|matcher| matcher.name = stored_name(&matcher.name).to_owned());
    let selection = Selection { matchers, ..range };
    let is_wanted = |series: &Arc<Series>| {
        types_of(series).iter().any(|it| it == profile_type) && Typed { series, profile_type }.meets(&of_type)
    };
    Ok(store.series(&selection)?.into_iter().find(is_wanted).map(|series| {
        let is_usual = usual_type(&series).is_some_and(|usual| usual == profile_type);
        let profile_type = (!is_usual).then(|| series.profile_type.clone());
        (Selection { metric: Some(series.metric.clone()), profile_type, ..selection }, series.gauge)
    }))
}

fn check_whole_stacks(selector: Option<&StackTraceSelector>) -> Result<(), Refusal> {
    if selector.is_some_and(|it| !it.call_site.is_empty()) {
        Err(unsupported("selecting by call site"))
    } else {
        Ok(())
    }
}

/// A point is at `start` or a whole number of steps after it, and holds the step that ends with it.
fn select_series(store: &Store, request: SelectSeriesRequest) -> Result<SelectSeriesResponse, Refusal> {
    check_whole_stacks(request.stack_trace_selector.as_ref())?;
    let step = ((request.step * 1000.0).round() as i64).min(END_OF_TIME);
    if step < 1 {
        return Err(Refusal::bad("the step must be a millisecond at least; it is given in seconds"));
    }
    let range = between(request.start, request.end)?;
    let start = range.from.unwrap_or(0);
    let to = range.to.map(|to| to - (to - 1 - start).rem_euclid(step));
    let range = Selection { from: Some(start - step + 1), to, ..range };
    let Some((selection, is_gauge)) = narrowed(store, range, &request.profile_type, &request.label_selector)? else {
        return Ok(SelectSeriesResponse::default());
    };
    if request.aggregation != 0 && !is_gauge {
        return Err(unsupported("averaging what is not a gauge; ask for the sum"));
    }
    let names: BTreeSet<_> = few(&request.group_by)?.iter().collect();
    let by: Vec<_> = names.iter().map(|name| stored_name(name).to_owned()).collect();
    let mut curves = store.curves(&selection, step, &by)?;
    if let Ok(limit @ 1..) = usize::try_from(request.limit) {
        let total = |curve: &Curve| curve.points.iter().map(|&(_, value)| value).sum::<f64>();
        curves.sort_by_cached_key(|curve| std::cmp::Reverse(total(curve).abs().to_bits()));
        curves.truncate(limit);
    }
    let series = |curve: Curve| {
        let pair = |&name: &&String| {
            Some(LabelPair { name: name.clone(), value: curve.labels.get(stored_name(name))?.clone() })
        };
        let points = curve.points.iter().map(|&(first, value)| Point { value, timestamp: first + step - 1 });
        TimeSeries { labels: names.iter().filter_map(pair).collect(), points: points.collect() }
    };
    Ok(SelectSeriesResponse { series: curves.into_iter().map(series).collect() })
}

fn select_stacks(
    store: &Store,
    request: SelectMergeStacktracesRequest,
) -> Result<SelectMergeStacktracesResponse, Refusal> {
    check_whole_stacks(request.stack_trace_selector.as_ref())?;
    if request.format > 1 {
        return Err(unsupported("formats other than the flame graph here; /api/v1/profile gives pprof"));
    } else if [&request.profile_id_selector, &request.trace_id_selector, &request.span_selector]
        .iter()
        .any(|ids| !ids.is_empty())
    {
        return Err(unsupported("selecting by the id of a profile, trace or span"));
    }
    let range = between(request.start, request.end)?;
    let Some((selection, _)) = narrowed(store, range, &request.profile_type, &request.label_selector)? else {
        return Ok(SelectMergeStacktracesResponse::default());
    };
    let most = match usize::try_from(request.max_nodes) {
        Ok(0) => USUAL_NODES,
        asked => asked.unwrap_or(MOST_NODES).min(MOST_NODES),
    };
    Ok(SelectMergeStacktracesResponse { flamegraph: Some(flame_graph(&store.merged(&selection)?, most)) })
}
