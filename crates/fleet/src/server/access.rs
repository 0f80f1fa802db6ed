//! Who may write, and who may read.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Refusal, Server};

pub struct Tokens(Vec<String>);

impl Tokens {
    /// From a file with one to a line, or else from a variable. Never from an argument, which other users can see.
    pub fn read(file: Option<&Path>, variable: &str) -> anyhow::Result<Self> {
        let text = file.map_or_else(|| Ok(std::env::var(variable).unwrap_or_default()), crate::read_text)?;
        let lines = text.split(['\r', '\n']).map(str::trim);
        let tokens: Vec<_> =
            lines.filter(|line| !line.is_empty() && !line.starts_with("# ")).map(str::to_owned).collect();
        let source = file.map_or(variable.to_owned(), |file| file.display().to_string());
        ensure!(file.is_none() || !tokens.is_empty(), "{source} holds no token; make one with `openssl rand -hex 32`");
        let is_plain = tokens.iter().all(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        ensure!(is_plain, "a token in {source} has a space or a character that is not ASCII; write one to a line");
        Ok(Self(tokens))
    }

    pub fn first(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    fn contains(&self, token: &[u8]) -> bool {
        // These hashes are compared in constant time.
        let offered = blake3::hash(token);
        self.0.iter().fold(false, |found, known| found | (blake3::hash(known.as_bytes()) == offered))
    }
}

pub struct Access {
    write: Tokens,
    read: Tokens,
}

impl Access {
    pub fn new(write: Tokens, read: Tokens, address: IpAddr) -> anyhow::Result<Self> {
        ensure!(
            address.is_loopback() || !write.0.is_empty() && !read.0.is_empty(),
            "others can reach {address}, so it needs a token for writing and another for reading: give \
             --write-token-file and --read-token-file, or set WHYSLOW_WRITE_TOKEN and WHYSLOW_READ_TOKEN"
        );
        let is_shared = write.0.iter().any(|token| read.0.contains(token));
        ensure!(!is_shared, "the tokens for writing and for reading must differ, or every agent could read the fleet");
        Ok(Self { write, read })
    }
}

pub async fn writers(State(server): State<Arc<Server>>, request: Request, next: Next) -> Result<Response, Refusal> {
    pass(&server.access.write, &server.access.read, "writing", request, next).await
}

pub async fn readers(State(server): State<Arc<Server>>, request: Request, next: Next) -> Result<Response, Refusal> {
    pass(&server.access.read, &server.access.write, "reading", request, next).await
}

async fn pass(
    wanted: &Tokens,
    others: &Tokens,
    purpose: &str,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let refusal = match offered_token(&request) {
        _ if wanted.0.is_empty() => foreign_page(&request).map(|cause| Refusal::new(StatusCode::FORBIDDEN, cause)),
        Some(token) if wanted.contains(&token) => None,
        Some(token) if others.contains(&token) => {
            Some(Refusal::new(StatusCode::FORBIDDEN, format_args!("this takes the token for {purpose}, not the other")))
        }
        _ => {
            let remedy = "set WHYSLOW_TOKEN, or send it as a bearer token or a password";
            Some(Refusal::new(StatusCode::UNAUTHORIZED, format_args!("this takes a token for {purpose}; {remedy}")))
        }
    };
    match refusal {
        None => Ok(next.run(request).await),
        Some(refusal) => Err(refusal.unread(request.into_body())),
    }
}

fn offered_token(request: &Request) -> Option<Vec<u8>> {
    let (scheme, value) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => Some(BASE64_STANDARD.decode(value.trim()).ok()?.splitn(2, |&byte| byte == b':').nth(1)?.to_vec()),
        _ => None,
    }
}

/// Without tokens, any site that the user visits could reach loopback: directly, or by pointing its own name there.
fn foreign_page(request: &Request) -> Option<String> {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let authority = text(header::HOST).or(request.uri().authority().map(Authority::as_str))?;
    let host = authority.parse::<Authority>().map(|it| it.host().to_ascii_lowercase()).unwrap_or_default();
    if host != "localhost" && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err() {
        return Some(format!("without tokens, this server answers to localhost or its address, not to {host:?}"));
    }
    let is_foreign = text(header::ORIGIN).is_some_and(|it| it.split_once("://").is_none_or(|(_, it)| it != authority));
    is_foreign.then(|| "without tokens, this server answers no page but its own".to_owned())
}
