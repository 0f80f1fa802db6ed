//! Stands in for the server's SQL engine. DataFusion parses the queries, and takes long to build.

use whyslow_fleet_store::{Place, Snapshot};

use crate::server::Refusal;

pub struct Engine;

#[derive(Clone, Copy, Default, serde::Deserialize)]
pub struct Format;

impl Format {
    pub fn content_type(self) -> &'static str {
        "text/plain"
    }
}

impl Engine {
    pub async fn run<Taken: Future<Output = Result<Snapshot, Refusal>>>(
        &self,
        _query: &str,
        _format: Format,
        _place: &Place,
        snapshot: impl Fn() -> Taken,
    ) -> Result<Vec<u8>, Refusal> {
        snapshot().await.map(|_| Vec::new())
    }
}
