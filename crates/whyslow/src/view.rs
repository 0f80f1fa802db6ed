//! `whyslow view`

use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use whyslow_profile::DEFAULT_PATH;
use whyslow_profile::diff::Diff;
use whyslow_report::{Page, find_metric};

use crate::output::{tell, to_stdout};
use crate::{input, page, progress};

/// Any other name that leads here belongs to a web site, which could then read the page (DNS rebinding).
const OWN_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const MAKING: &str = "making the page";
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow view
  whyslow view old.whyslow new.whyslow --no-open --port 8080")]
pub struct Args {
    /// The profile to read
    #[arg(default_value = DEFAULT_PATH)]
    file: PathBuf,
    /// A newer profile to compare it with
    other: Option<PathBuf>,
    /// The metric to show first [default: cycles]
    #[arg(long, value_name = "M")]
    metric: Option<String>,
    /// The port to listen on, at 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address, and start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    input: input::Args,
    #[command(flatten)]
    page: page::Args,
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port} (choose another, or leave --port out)"))?;
    let html = html(&args)?.leak();
    let url = format!("http://{}/", listener.local_addr()?);
    to_stdout(|out| writeln!(out, "{url}"))?;
    tell("Serving the page to this computer only. Ctrl-C stops.\n");
    if !args.no_open {
        // A browser in the terminal, or one that was not running yet, may not return until it is closed.
        std::thread::spawn(move || {
            if let Err(error) = open::that(url) {
                tell(&format!("whyslow: cannot start a browser ({error}); open the address above yourself\n"));
            }
        });
    }
    serve(listener, html).context("cannot serve the page")
}

fn html(args: &Args) -> anyhow::Result<String> {
    let (options, profile, mut html) = (args.page.options()?, args.input.load(&args.file)?, Vec::new());
    if let Some(other) = &args.other {
        let other = args.input.load(other)?;
        let diff = Diff::new(&profile, &other)?;
        let metric = args.metric.as_deref().map_or(Ok(diff.metric("cycles").unwrap_or(0)), |name| diff.metric(name))?;
        progress::during(MAKING, || Page::comparing(&diff, metric, &options).write(&mut html))?;
    } else {
        let metric = find_metric(&profile, args.metric.as_deref())?;
        progress::during(MAKING, || Page::of(&profile, metric, &options).write(&mut html))?;
    }
    Ok(String::from_utf8(html)?)
}

fn serve(listener: TcpListener, html: &'static str) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // A connection was reset or descriptors ran out. Both pass, as the open connections end.
                tokio::task::spawn_blocking(|| std::thread::sleep(ACCEPT_PAUSE)).await?;
                continue;
            };
            let service = service_fn(move |request| async move { Ok::<_, Infallible>(answer(&request, html)) });
            tokio::spawn(http1::Builder::new().half_close(true).serve_connection(TokioIo::new(stream), service));
        }
    })
}

fn answer<Body>(request: &Request<Body>, html: &str) -> Response<String> {
    // The port is not checked, because a tunnel may change it.
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_own = host.is_some_and(|host| OWN_NAMES.iter().any(|name| host.host().eq_ignore_ascii_case(name)));
    let (status, body) = match (request.method(), request.uri().path()) {
        _ if !is_own => (StatusCode::FORBIDDEN, "whyslow answers only to 127.0.0.1 and localhost.\n"),
        (&Method::GET | &Method::HEAD, "/") => (StatusCode::OK, html),
        (_, "/") => (StatusCode::METHOD_NOT_ALLOWED, "The page can only be read.\n"),
        _ => (StatusCode::NOT_FOUND, "The page is at /.\n"),
    };
    let kind = if status == StatusCode::OK { "text/html; charset=utf-8" } else { "text/plain" };
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .header(ALLOW, "GET, HEAD")
        .header(CACHE_CONTROL, "no-store")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(X_FRAME_OPTIONS, "DENY");
    response.body(body.to_owned()).expect("the headers are valid")
}
