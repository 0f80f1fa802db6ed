//! `fleet serve`: its options, its socket, and how it stops.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum_server::tls_rustls::RustlsConfig;
use bytesize::ByteSize;
use hyper_util::rt::TokioTimer;
use tokio::signal::unix::{SignalKind, signal};
use whyslow_fleet_store::{Place, Store};

use crate::server::access::{Access, Tokens};
use crate::server::upkeep::Upkeep;
use crate::server::{Server, routes};
use crate::sql::Engine;
use crate::{read_text, tell};

const HEADERS_WITHIN: Duration = Duration::from_secs(75);
const REQUESTS_END_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet serve --data fleet-data --retention 90d")]
pub struct Args {
    /// The store: a folder, or s3://BUCKET/PREFIX with the AWS_ variables. Several servers may share it
    #[arg(long, value_name = "DIR|URL")]
    data: Place,
    /// Any address but loopback needs both kinds of token. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4040", value_parser = address)]
    listen: SocketAddr,
    /// Delete profiles older than this, such as 90d [default: keep them all]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    retention: Option<Duration>,
    /// Replace the store's rules for categories
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Tokens that may send profiles, one to a line [default: the variable WHYSLOW_WRITE_TOKEN]
    #[arg(long, value_name = "FILE")]
    write_token_file: Option<PathBuf>,
    /// Tokens that may query, one to a line [default: the variable WHYSLOW_READ_TOKEN]
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Uploads a second from one address
    #[arg(long, value_name = "N", default_value = "2000")]
    max_rate: NonZeroU32,
    /// Stop a query after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = whyslow_manners::parse_time)]
    query_timeout: Duration,
    /// Stop a query that takes more memory
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    query_memory: ByteSize,
    /// SQL queries at once; others wait
    #[arg(long, value_name = "N", default_value = "2")]
    queries: NonZeroUsize,
    /// Run SQL on the cluster of this `fleet scheduler`
    #[arg(long, value_name = "HOST:PORT", value_parser = crate::cluster::scheduler_address)]
    scheduler: Option<url::Url>,
    /// Leave compaction and retention to another server
    #[arg(long)]
    no_upkeep: bool,
}

/// `HOST:PORT`, or a port alone on loopback.
pub fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    let full = port.map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    let found = full.to_socket_addrs().ok().and_then(|addresses| addresses.min());
    found.context("write it as HOST:PORT, such as 127.0.0.1:4040 or 0.0.0.0:4040")
}

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    bound.with_context(|| format!("cannot listen on {address}; choose another with --listen"))
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let write = Tokens::read(args.write_token_file.as_deref(), "WHYSLOW_WRITE_TOKEN")?;
    let read = Tokens::read(args.read_token_file.as_deref(), "WHYSLOW_READ_TOKEN")?;
    let access = Access::new(write, read, args.listen.ip())?;
    let (least, most) = (Duration::from_millis(100), Duration::from_secs(86_400));
    ensure!((least..=most).contains(&args.query_timeout), "--query-timeout must be from 100ms to 1d");
    ensure!(args.query_memory >= ByteSize::mib(64), "--query-memory must be at least 64MiB");
    // `3m` is minutes, where months may have been meant.
    let is_short = args.retention.is_some_and(|retention| retention < Duration::from_secs(3600));
    ensure!(!is_short, "--retention must be at least 1h, since whole hours expire; write days as in 90d");
    let rules = args.rules.as_deref().map(read_text).transpose()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let tls = args.tls_cert.as_ref().zip(args.tls_key.as_ref()).map(|(certificate, key)| {
        let config = runtime.block_on(RustlsConfig::from_pem_file(certificate, key));
        config.with_context(|| format!("cannot use {} and {} for TLS", certificate.display(), key.display()))
    });
    let tls = tls.transpose()?;
    let listener = bind(args.listen)?;

    let store =
        Store::create(&args.data, args.retention).with_context(|| format!("cannot open {}", args.data.locate("")))?;
    rules.map(|rules| store.set_rules(&rules)).transpose()?;
    let engine = Engine::new(args.queries, args.query_timeout, args.query_memory.as_u64(), args.scheduler);
    let server = Server::start(store, access, engine, args.max_rate);
    let upkeep = Upkeep::start(server.clone(), !args.no_upkeep, args.query_timeout);
    if tls.is_none() && !args.listen.ip().is_loopback() {
        tell("tokens and profiles will cross the network in the clear; see --tls-cert");
    }
    runtime.block_on(listen(listener, tls, server))?;
    runtime.shutdown_background();
    upkeep.stop();
    Ok(())
}

async fn listen(listener: TcpListener, tls: Option<RustlsConfig>, server: Arc<Server>) -> anyhow::Result<()> {
    let handle = axum_server::Handle::new();
    for number in whyslow_manners::stop_signals() {
        let (mut arrivals, stopper) = (signal(SignalKind::from_raw(number))?, handle.clone());
        tokio::spawn(async move {
            arrivals.recv().await;
            stopper.graceful_shutdown(Some(REQUESTS_END_WITHIN));
        });
    }
    let scheme = if tls.is_some() { "https" } else { "http" };
    tell(format_args!("listening on {scheme}://{}", listener.local_addr()?));

    let service = routes(server).into_make_service_with_connect_info::<SocketAddr>();
    let mut plain = axum_server::from_tcp(listener)?.acceptor(axum_server::accept::NoDelayAcceptor).handle(handle);
    plain.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADERS_WITHIN);
    match tls {
        None => plain.serve(service).await?,
        Some(tls) => {
            let secure = plain.map(|inner| axum_server::tls_rustls::RustlsAcceptor::new(tls).acceptor(inner));
            secure.serve(service).await?;
        }
    }
    Ok(())
}
