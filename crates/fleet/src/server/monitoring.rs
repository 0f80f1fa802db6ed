//! Readiness, and figures for Prometheus.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use whyslow_fleet_store::Error;
use whyslow_fleet_upload::Receipt;

use super::{Refusal, Server, api};

const READY_WITHIN: Duration = Duration::from_secs(5);
const TELL_EVERY: Duration = Duration::from_secs(10);

type Labels = Vec<(&'static str, String)>;

pub struct Measures {
    requests: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
    uploads: Counter,
    repeats: Counter,
    values: Counter,
    store_errors: Counter,
    pub compactions: Counter,
    last_told: Mutex<Option<Instant>>,
}

impl Default for Measures {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.004, 4.0, 8))),
            uploads: Counter::default(),
            repeats: Counter::default(),
            values: Counter::default(),
            store_errors: Counter::default(),
            compactions: Counter::default(),
            last_told: Mutex::default(),
        }
    }
}

impl Measures {
    pub fn ingested(&self, receipt: Receipt, values: u64) {
        if receipt == Receipt::Stored {
            self.uploads.inc();
            self.values.inc_by(values);
        } else {
            self.repeats.inc();
        }
    }

    /// Counts a fault of the store, and tells the operator of one now and then.
    pub fn store_failed(&self, error: &Error) {
        if matches!(error, Error::Invalid(_)) {
            return;
        }
        self.store_errors.inc();
        let mut last_told = self.last_told.lock().unwrap_or_else(PoisonError::into_inner);
        if last_told.is_none_or(|last| last.elapsed() > TELL_EVERY) {
            *last_told = Some(Instant::now());
            crate::tell(error);
        }
    }
}

pub async fn count(State(server): State<Arc<Server>>, route: MatchedPath, request: Request, next: Next) -> Response {
    let (start, mut labels) = (Instant::now(), vec![("route", route.as_str().to_owned())]);
    let response = next.run(request).await;
    server.measures.seconds.get_or_create(&labels).observe(start.elapsed().as_secs_f64());
    labels.push(("status", response.status().as_str().to_owned()));
    server.measures.requests.get_or_create(&labels).inc();
    response
}

async fn snapshot(server: &Arc<Server>) -> Option<whyslow_fleet_store::Snapshot> {
    tokio::time::timeout(READY_WITHIN, server.snapshot()).await.ok()?.ok()
}

/// It takes no token, so it does not say why.
pub async fn ready(State(server): State<Arc<Server>>) -> Result<&'static str, Refusal> {
    let away = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the store is not available");
    snapshot(&server).await.map(|_| "ready\n").ok_or_else(away)
}

pub async fn metrics(State(server): State<Arc<Server>>) -> Result<impl IntoResponse, Refusal> {
    let (snapshot, measures) = (snapshot(&server).await, &server.measures);
    let mut registry = Registry::with_prefix("whyslow");
    registry.register("requests", "Requests, by route and status", measures.requests.clone());
    registry.register("request_seconds", "How long requests took, by route", measures.seconds.clone());
    registry.register("uploads", "Uploads that were stored", measures.uploads.clone());
    registry.register("repeats", "Uploads that the store had already", measures.repeats.clone());
    registry.register("values", "Rows of samples that were stored", measures.values.clone());
    registry.register("store_errors", "Failures of the store, in ingest or upkeep", measures.store_errors.clone());
    registry.register("compactions", "Merges of segments", measures.compactions.clone());
    let mut gauge = |name, help, value: u64| registry.register(name, help, ConstGauge::new(value));
    gauge("store_up", "Whether the store answers", snapshot.is_some().into());
    if let Some(snapshot) = snapshot {
        let (rows, bytes) = api::size(&snapshot);
        gauge("segments", "Segments in the store", snapshot.segments.len() as u64);
        gauge("stale_segments", "Segments that earlier rules categorised", snapshot.stale as u64);
        gauge("store_rows", "Rows of samples in the store", rows);
        gauge("store_bytes", "The length of the store's Parquet", bytes);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Refusal::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
