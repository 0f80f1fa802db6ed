//! whyslow's own routes, under `/api/v1`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use whyslow_fleet_store::{FORMAT, Matcher, Selection, Snapshot};
use whyslow_fleet_upload::{Receipt, Upload};

use super::{Refusal, Server};
use crate::sql::Format;

type Shared = State<Arc<Server>>;

pub fn writing() -> Router<Arc<Server>> {
    Router::new()
        .route("/api/v1/upload", post(upload))
        .route("/api/v1/rules", post(set_rules))
        .route("/api/v1/rules/progress", get(progress))
}

pub fn reading() -> Router<Arc<Server>> {
    Router::new()
        .route("/api/v1/status", get(status))
        .route("/api/v1/metrics", get(metrics))
        .route("/api/v1/labels", get(labels))
        .route("/api/v1/series", get(series))
        .route("/api/v1/profile", get(profile))
        .route("/api/v1/rules", get(rules))
        .route("/api/v1/sql", post(sql))
}

async fn upload(State(server): Shared, body: Bytes) -> Result<impl IntoResponse, Refusal> {
    let receipts = server.ingest(move || Ok(vec![Upload::parse(&Upload::unpack(&body)?)?])).await?;
    Ok(match receipts[..] {
        [Receipt::Stored] => (StatusCode::CREATED, "stored\n"),
        _ => (StatusCode::ALREADY_REPORTED, "already stored\n"),
    })
}

async fn set_rules(server: Shared, text: String) -> Result<Json<Value>, Refusal> {
    server.read(move |store| Ok(store.set_rules(&text)?)).await?;
    progress(server).await
}

async fn progress(State(server): Shared) -> Result<Json<Value>, Refusal> {
    Ok(Json(json!({ "stale_segments": server.snapshot().await?.stale })))
}

async fn rules(State(server): Shared) -> Result<String, Refusal> {
    Ok(server.snapshot().await?.rules.to_string())
}

/// Its samples' rows, and its files' bytes.
pub fn size(snapshot: &Snapshot) -> (u64, u64) {
    let segments = snapshot.segments.iter();
    (segments.clone().map(|it| it.rows).sum(), segments.map(|it| it.sample_bytes + it.profile_bytes).sum())
}

async fn status(State(server): Shared) -> Result<Json<Value>, Refusal> {
    let snapshot = server.snapshot().await?;
    let (rows, bytes) = size(&snapshot);
    Ok(Json(json!({
        "format": FORMAT,
        "first": snapshot.segments.iter().map(|segment| segment.first).min(),
        "last": snapshot.segments.iter().map(|segment| segment.last).max(),
        "segments": snapshot.segments.len(),
        "rows": rows,
        "bytes": bytes,
        "stale_segments": snapshot.stale,
    })))
}

/// The parameters that choose profiles.
#[derive(Deserialize)]
pub struct Choice {
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub metric: Option<String>,
    pub query: Option<String>,
}

impl Choice {
    pub fn selection(self) -> Result<Selection, Refusal> {
        let matchers = Matcher::parse(self.query.as_deref().unwrap_or_default())?;
        let metric = self.metric.filter(|metric| !metric.is_empty());
        Ok(Selection { from: self.from, to: self.to, metric, profile_type: None, matchers })
    }
}

async fn metrics(State(server): Shared, Query(choice): Query<Choice>) -> Result<Json<Vec<Value>>, Refusal> {
    let series = server.read(|store| Ok(store.series(&choice.selection()?)?)).await?;
    let distinct: BTreeSet<_> = series.iter().map(|it| (&it.metric, &it.unit, &it.kind, it.gauge)).collect();
    let described =
        |(metric, unit, kind, gauge)| json!({ "metric": metric, "unit": unit, "kind": kind, "gauge": gauge });
    Ok(Json(distinct.into_iter().map(described).collect()))
}

async fn labels(State(server): Shared, Query(choice): Query<Choice>) -> Result<Json<Value>, Refusal> {
    let series = server.read(|store| Ok(store.series(&choice.selection()?)?)).await?;
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, value) in series.iter().flat_map(|series| &series.labels) {
        values.entry(name).or_default().insert(value);
    }
    Ok(Json(json!(values)))
}

#[derive(Deserialize)]
struct Steps {
    step: Option<i64>,
    by: Option<String>,
}

async fn series(
    State(server): Shared,
    Query(choice): Query<Choice>,
    Query(steps): Query<Steps>,
) -> Result<Json<Vec<Value>>, Refusal> {
    let (step, by) = (steps.step.unwrap_or(60_000), Vec::from_iter(steps.by));
    let curves = server.read(move |store| Ok(store.curves(&choice.selection()?, step, &by)?)).await?;
    Ok(Json(curves.into_iter().map(|curve| json!({ "labels": curve.labels, "points": curve.points })).collect()))
}

#[derive(Deserialize)]
struct Wanted<F> {
    #[serde(default)]
    format: F,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ProfileFormat {
    #[default]
    Whyslow,
    Pprof,
    Folded,
}

async fn profile(
    State(server): Shared,
    Query(choice): Query<Choice>,
    Query(Wanted { format }): Query<Wanted<ProfileFormat>>,
) -> Result<impl IntoResponse, Refusal> {
    let write = move |store: &whyslow_fleet_store::Store| {
        let (profile, mut file) = (store.merged(&choice.selection()?)?, Vec::new());
        let written = match format {
            ProfileFormat::Whyslow => profile.write(&mut file),
            ProfileFormat::Pprof => whyslow_formats::write_pprof(&profile, 0, &mut file),
            ProfileFormat::Folded => whyslow_formats::write_folded(&profile, 0, &mut file),
        };
        written.map(|()| file).map_err(Refusal::internal)
    };
    let (kind, disposition) = match format {
        ProfileFormat::Whyslow => ("application/octet-stream", "attachment; filename=fleet.whyslow"),
        ProfileFormat::Pprof => ("application/octet-stream", "attachment; filename=fleet.pb.gz"),
        ProfileFormat::Folded => ("text/plain; charset=utf-8", "attachment; filename=fleet.folded"),
    };
    Ok(([(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, disposition)], server.read(write).await?))
}

async fn sql(
    State(server): Shared,
    Query(Wanted { format }): Query<Wanted<Format>>,
    query: String,
) -> Result<impl IntoResponse, Refusal> {
    let snapshot = || server.snapshot();
    let result = server.engine.run(&query, format, server.store.place(), snapshot).await?;
    Ok(([(header::CONTENT_TYPE, format.content_type())], result))
}
