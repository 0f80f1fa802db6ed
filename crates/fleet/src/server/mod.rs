//! The server: what its requests share, and which route goes where.

pub mod access;
mod api;
mod intake;
mod monitoring;
mod page;
mod pyroscope;
mod refusal;
pub mod upkeep;
mod writer;

use std::num::NonZeroU32;
use std::sync::{Arc, mpsc};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use tokio::sync::Semaphore;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use whyslow_fleet_store::{Snapshot, Store};

use self::access::Access;
use self::intake::Intake;
use self::monitoring::Measures;
pub use self::refusal::Refusal;
use crate::sql::Engine;

/// Queries other than SQL, at once. A flame graph can take hundreds of megabytes.
const READERS: usize = 3;
const QUERY_BYTES: usize = 1 << 20;

pub struct Server {
    store: Store,
    access: Access,
    engine: Engine,
    intake: Intake,
    writer: mpsc::Sender<writer::Waiting>,
    readers: Arc<Semaphore>,
    measures: Measures,
}

impl Server {
    pub fn start(store: Store, access: Access, engine: Engine, rate: NonZeroU32) -> Arc<Self> {
        let ((writer, queue), readers) = (mpsc::channel(), Arc::new(Semaphore::new(READERS)));
        let (intake, measures) = (Intake::new(rate), Measures::default());
        let server = Arc::new(Self { store, access, engine, intake, writer, readers, measures });
        let shared = Arc::downgrade(&server);
        std::thread::spawn(move || writer::run(&shared, &queue));
        server
    }

    /// Runs a query of the store on a thread that may block, when its turn comes.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Store) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.readers.clone().acquire_owned().await.map_err(Refusal::internal)?;
        self.at_once(move |store| query(store).inspect(|_| drop(turn))).await
    }

    async fn snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        self.at_once(|store| Ok(store.snapshot()?)).await
    }

    /// As [`Self::read`], for what is too small to wait for a turn.
    async fn at_once<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let server = self.clone();
        tokio::task::spawn_blocking(move || work(&server.store)).await.map_err(Refusal::internal)?
    }
}

pub fn routes(server: Arc<Server>) -> Router {
    let writing = api::writing()
        .merge(pyroscope::writing())
        .layer(DefaultBodyLimit::disable())
        .route_layer(from_fn_with_state(server.clone(), intake::admit))
        .route_layer(from_fn_with_state(server.clone(), access::writers));
    let reading = api::reading()
        .merge(page::routes())
        .merge(pyroscope::reading())
        .route("/metrics", get(monitoring::metrics))
        .layer(DefaultBodyLimit::max(QUERY_BYTES))
        .route_layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .route_layer(from_fn_with_state(server.clone(), access::readers));
    let probes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/health", get(async || "ok\n"))
        .route("/readyz", get(monitoring::ready))
        .route("/ready", get(monitoring::ready));
    (writing.merge(reading).merge(probes))
        .route_layer(from_fn_with_state(server.clone(), monitoring::count))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "a whyslow fleet server has no such route"))
        .layer(map_response(with_headers))
        .with_state(server)
}

async fn with_headers(mut response: Response) -> Response {
    response.headers_mut().insert(whyslow_fleet_upload::MARK, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
    // Answers quote users' text, which no browser should take for a page.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
