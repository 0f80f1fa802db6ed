//! Pyroscope's API: what its clients send, and what Grafana asks. docs/fleet-pyroscope.md describes both.

mod connect;
mod flame;
mod ingest;
mod kinds;
mod messages;
mod push;
mod query;
mod reader;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;

use super::{Refusal, Server};

/// What Pyroscope calls the label `service`.
const SERVICE_NAME: &str = "service_name";

pub fn writing() -> Router<Arc<Server>> {
    Router::new().route("/ingest", post(ingest::ingest)).route("/push.v1.PusherService/Push", post(push::push))
}

pub fn reading() -> Router<Arc<Server>> {
    Router::new().route("/querier.v1.QuerierService/{method}", post(query::call))
}

fn too_large(limit: usize, what: &str) -> Refusal {
    Refusal::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the request has more than {limit} {what}; send less at a time"),
    )
}

/// The start of a client's text, for a message.
fn excerpt(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(100)])
}
