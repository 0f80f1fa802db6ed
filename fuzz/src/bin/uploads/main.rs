//! A request to the fleet server: a method and a path, a header on each further line, an empty line and a body.
//! It goes through the server's own routes and store, but through no socket.

#![no_main]

#[allow(dead_code, reason = "only the program starts the upkeep")]
#[path = "../../../../crates/fleet/src/server/mod.rs"]
mod server;
mod sql;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;
use whyslow_fleet_store::{Place, Store};
use whyslow_fuzz::{protobuf, split};

use self::server::access::{Access, Tokens};
use self::server::{Server, routes};

/// An older upload is refused once it has been decoded and checked, which spares most inputs the slow store.
const RETENTION: Duration = Duration::from_secs(86_400);
const FIRST_UPLOAD: &[u8] = b"POST /ingest?name=api{host=a}\n\nmain;work 3\nmain;rest 1\n";
/// What has been stored must be readable.
const READINGS: [&[u8]; 4] = [
    b"GET /api/v1/labels",
    b"GET /api/v1/series?metric=cpu&by=host",
    b"GET /api/v1/view?metric=cpu&from=0&to=9000000000000&scale=profiles",
    b"POST /querier.v1.QuerierService/Series\ncontent-type:application/json\n\n{}",
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
/// It serves until an input changes its store.
static UNCHANGED: Mutex<Option<Fleet>> = Mutex::new(None);

whyslow_fuzz::target!(check);

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    protobuf::mutate(size - split(&buffer[..size], b"\n\n").1.len(), buffer, size, most, seed)
});

fn check(input: &[u8]) {
    let Some(request) = request(input) else { return };
    let path = request.uri().path();
    let writes = request.method() == "POST" && !path.starts_with("/querier") && !path.ends_with("/sql");
    let unchanged = UNCHANGED.lock().unwrap().take();
    let fleet = unchanged.unwrap_or_else(Fleet::start);
    if fleet.ask(request).is_success() && writes {
        READINGS.iter().for_each(|reading| _ = fleet.ask(self::request(reading).unwrap()));
    } else {
        *UNCHANGED.lock().unwrap() = Some(fleet);
    }
}

/// `None` for what HTTP cannot carry.
fn request(input: &[u8]) -> Option<Request> {
    let (head, body) = split(input, b"\n\n");
    let mut lines = head.split(|&byte| byte == b'\n');
    let (method, path) = split(lines.next()?, b" ");
    // Our clients compress their message, which would hide it from the mutator.
    let body = if path == b"/api/v1/upload" { zstd::bulk::compress(body, 1).unwrap() } else { body.into() };
    let request = Request::builder().method(method).uri(path);
    let request = lines.map(|line| split(line, b":")).fold(request, |all, (name, value)| all.header(name, value));
    request.extension(ConnectInfo(SocketAddr::from((Ipv4Addr::LOCALHOST, 1)))).body(Body::from(body)).ok()
}

struct Fleet {
    routes: Router,
    _folder: TempDir,
}

impl Fleet {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::create(&Place::Folder(folder.path().into()), Some(RETENTION)).unwrap();
        let no_tokens = || Tokens::read(None, "WHYSLOW_FUZZ_TOKEN").unwrap();
        let access = Access::new(no_tokens(), no_tokens(), Ipv4Addr::LOCALHOST.into()).unwrap();
        let server = Server::start(store, access, sql::Engine, 1_000_000.try_into().unwrap());
        let fleet = Self { routes: routes(server), _folder: folder };
        assert_eq!(fleet.ask(request(FIRST_UPLOAD).unwrap()), StatusCode::OK);
        fleet
    }

    fn ask(&self, request: Request) -> StatusCode {
        let (status, text): (_, Bytes) = RUNTIME.block_on(async {
            let response = self.routes.clone().oneshot(request).await.unwrap();
            (response.status(), axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap())
        });
        assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "{}", String::from_utf8_lossy(&text));
        status
    }
}

// What the server's source takes from its program.

fn tell(message: impl std::fmt::Display) {
    eprintln!("{message}");
}

fn read_text(path: &std::path::Path) -> anyhow::Result<String> {
    Ok(std::fs::read_to_string(path)?)
}
