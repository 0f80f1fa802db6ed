//! The fleet's page, which is built from `web/src/fleet`, and the profiles that it shows.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;
use whyslow_fleet_store::{Matcher, Merged, Selection, Series, Store};
use whyslow_profile::Profile;
use whyslow_profile::diff::Diff;
use whyslow_report::{Page, PageOptions};

use super::{Refusal, Server};

const PAGE: &str = include_str!("../../assets/page.html");
/// Of hosts times moments, when profiles are counted.
const MOST_MOMENTS: i128 = 1_000_000;

pub fn routes() -> Router<Arc<Server>> {
    // The page has the rest of its policy. This part works only as a header.
    let headers = [(header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'"), (header::CACHE_CONTROL, "no-cache")];
    Router::new().route("/", get((headers, Html(PAGE)))).route("/api/v1/view", get(view))
}

/// What two sides are made to have alike.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scale {
    Profiles,
    Total,
    None,
}

/// With a `scale`, it is a comparison.
#[derive(Deserialize)]
struct Wanted {
    metric: String,
    from: i64,
    to: i64,
    #[serde(default)]
    query: String,
    old_from: Option<i64>,
    old_to: Option<i64>,
    old_query: Option<String>,
    scale: Option<Scale>,
}

async fn view(State(server): State<Arc<Server>>, Query(wanted): Query<Wanted>) -> Result<Response, Refusal> {
    server.read(move |store| contents(store, &wanted)).await
}

fn contents(store: &Store, wanted: &Wanted) -> Result<Response, Refusal> {
    let options = PageOptions { no_source: true, ..PageOptions::default() };
    let Some(new) = Side::read(store, &wanted.metric, wanted.from, wanted.to, &wanted.query)? else {
        return Ok(empty("new"));
    };
    let Some(scale) = wanted.scale else { return data(&Page::of(&new.shown(1.0)?, 0, &options)) };
    let (from, to) = (wanted.old_from.unwrap_or(wanted.from), wanted.old_to.unwrap_or(wanted.to));
    let Some(old) = Side::read(store, &wanted.metric, from, to, wanted.old_query.as_ref().unwrap_or(&wanted.query))?
    else {
        return Ok(empty("old"));
    };
    let step = old.step().max(new.step());
    let size = |side: &Side| match scale {
        Scale::Profiles => side.profiles(store, step),
        Scale::Total => Ok(side.merged.total()),
        Scale::None => Ok(1),
    };
    // The smaller side is the one to scale, since dividing would round rare stacks away.
    let [old_size, new_size] = [size(&old)?, size(&new)?].map(|size| size.max(1) as f64);
    let (old, new) = (old.shown((new_size / old_size).max(1.0))?, new.shown((old_size / new_size).max(1.0))?);
    data(&Page::comparing(&Diff::new(&old, &new).map_err(Refusal::bad)?, 0, &options))
}

fn empty(side: &'static str) -> Response {
    (StatusCode::NO_CONTENT, [("whyslow-empty", side)]).into_response()
}

fn data(page: &Page) -> Result<Response, Refusal> {
    let mut packed = Vec::new();
    page.write_data(&mut packed).map_err(Refusal::internal)?;
    Ok(([(header::CONTENT_ENCODING, "gzip")], packed).into_response())
}

struct Side {
    selection: Selection,
    /// In milliseconds.
    length: i128,
    series: Vec<Arc<Series>>,
    merged: Merged,
}

impl Side {
    /// Gives nothing if there is no sample.
    fn read(store: &Store, metric: &str, from: i64, to: i64, query: &str) -> Result<Option<Self>, Refusal> {
        let (metric, matchers) = (Some(metric.to_owned()), Matcher::parse(query)?);
        let selection = Selection { from: Some(from), to: Some(to), metric, profile_type: None, matchers };
        let (series, merged) = (store.series(&selection)?, store.merge(&selection)?);
        let length = i128::from(to) - i128::from(from);
        Ok((merged.total() > 0).then_some(Self { selection, length, series, merged }))
    }

    /// The number of a label's values.
    fn distinct(&self, label: &str) -> usize {
        self.series.iter().filter_map(|series| series.labels.get(label)).collect::<BTreeSet<_>>().len()
    }

    fn is_gauge(&self) -> bool {
        self.series.iter().any(|series| series.gauge)
    }

    /// The finest step at which its profiles can be counted.
    fn step(&self) -> i64 {
        (self.length * (self.distinct("host") as i128 + 1) / MOST_MOMENTS).clamp(1, i64::MAX.into()) as i64
    }

    /// How many profiles were added up. One has any number of sets of labels, but one host and one time.
    fn profiles(&self, store: &Store, step: i64) -> Result<u64, Refusal> {
        if self.is_gauge() {
            return Ok(self.series.iter().map(|series| &series.labels).collect::<BTreeSet<_>>().len() as u64);
        }
        let curves = store.curves(&self.selection, step, &["host".to_owned()])?;
        Ok(curves.iter().map(|curve| curve.points.len() as u64).sum())
    }

    /// The page shows their values alone.
    fn facts(&self, factor: f64) -> Vec<(String, String)> {
        let counted = |label| match self.distinct(label) {
            0 => None,
            1 => Some((label, format!("1 {label}"))),
            count => Some((label, format!("{count} {label}s"))),
        };
        let gauge = self.is_gauge().then(|| ("gauge", "averaged over time".to_owned()));
        let scale = (factor > 1.0).then(|| ("scale", format!("multiplied by {factor:.2} to match the other side")));
        let facts = [counted("service"), counted("host"), gauge, scale].into_iter().flatten();
        facts.map(|(label, value)| (label.to_owned(), value)).collect()
    }

    /// The profile, `factor` times.
    fn shown(mut self, factor: f64) -> Result<Profile, Refusal> {
        self.merged.run.facts = self.facts(factor);
        let too_large = || Refusal::bad("the sides differ too much in size to be scaled; compare them as recorded");
        Ok(self.merged.scaled(factor).ok_or_else(too_large)?.into_profile())
    }
}
