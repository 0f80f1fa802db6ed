//! Requests to a fleet server.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::Response;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// Every answer of a fleet server has this header, and a proxy's own do not.
pub const MARK: &str = "whyslow-fleet";

const CONNECTING: Duration = Duration::from_secs(10);
const UPLOADING: Duration = Duration::from_secs(120);
const LONGEST_MESSAGE: u64 = 16 << 10;

/// Why a request came to nothing.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// No answer came. An upload may or may not have been stored.
    #[error("no answer from {server}: {cause}; {}", remedy(.cause))]
    Unreachable {
        /// Its address.
        server: String,
        /// What went wrong.
        cause: ureq::Error,
    },
    /// The server said no.
    #[error("{message} (HTTP {status})")]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The cause, in the server's words.
        message: String,
    },
    /// The client's own settings are wrong.
    #[error("{0}")]
    Setting(String),
}

fn remedy(cause: &ureq::Error) -> &'static str {
    if cause.to_string().contains("certificate") {
        "name its certificate authority with --ca"
    } else {
        "is `whyslow fleet serve` running there?"
    }
}

impl Failure {
    /// The fault is in the upload itself, so no server will ever take it. Anything else is worth keeping.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused { status: 400 | 413 | 415 | 422, .. })
    }

    /// Waiting may be all that it takes.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { cause: ureq::Error::Io(cause), .. } => cause.kind() != std::io::ErrorKind::InvalidData,
            Self::Unreachable { cause, .. } => matches!(cause, ureq::Error::Timeout(_) | ureq::Error::Protocol(_)),
            Self::Refused { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::Setting(_) => false,
        }
    }
}

/// What became of an upload. Either way, it is safe in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// It is new.
    Stored,
    /// The store had it already.
    Repeat,
}

/// A connection to one server.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    server: String,
    authorization: Option<String>,
}

impl Client {
    /// `authorities` are certificates in PEM, to be trusted instead of the system's.
    pub fn new(server: &str, token: Option<&str>, authorities: Option<&[u8]>) -> Result<Self, Failure> {
        let server = server.trim().trim_end_matches('/');
        let server = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let is_web = |uri: ureq::http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        if !server.parse().is_ok_and(is_web) {
            return Err(Failure::Setting(format!("{server} is no server's address, such as http://127.0.0.1:4040")));
        }
        #[allow(
            deprecated,
            reason = "the S3 client needs ring anyway, and a second library would make the default ambiguous"
        )]
        let tls = TlsConfig::builder()
            .root_certs(authorities.map_or(Ok(RootCerts::PlatformVerifier), certificates)?)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECTING));
        Ok(Self { agent: config.build().into(), server, authorization: token.map(|token| format!("Bearer {token}")) })
    }

    /// Sends an [encoded](crate::Upload::encode) upload, once.
    pub fn upload(&self, body: &[u8]) -> Result<Receipt, Failure> {
        let response = self.send("/api/v1/upload", body, Some(UPLOADING))?;
        // Only these two are a fleet server's: a 200 is some other program's, which has stored nothing.
        match response.status().as_u16() {
            201 => Ok(Receipt::Stored),
            208 => Ok(Receipt::Repeat),
            status => Err(Failure::Refused { status, message: format!("{} is not a fleet server", self.server) }),
        }
    }

    /// Posts `body` to `path`, and gives the answer.
    pub fn post(&self, path: &str, body: &[u8]) -> Result<Vec<u8>, Failure> {
        self.whole(self.send(path, body, None)?)
    }

    /// Gives the answer from `path`.
    pub fn get(&self, path: &str) -> Result<Vec<u8>, Failure> {
        self.whole(self.accepted(self.authorised(self.agent.get(format!("{}{path}", self.server))).call())?)
    }

    fn send(&self, path: &str, body: &[u8], limit: Option<Duration>) -> Result<Response<Body>, Failure> {
        let request = self.authorised(self.agent.post(format!("{}{path}", self.server)));
        let request = request.content_type("application/octet-stream");
        self.accepted(request.config().timeout_global(limit).build().send(body))
    }

    fn authorised<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        self.authorization.iter().fold(request, |request, value| request.header("Authorization", value))
    }

    fn accepted(&self, answer: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, Failure> {
        let response = answer.map_err(|cause| self.unreachable(cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let (is_ours, mut message) = (response.headers().contains_key(MARK), Vec::new());
        // The status alone is still an answer.
        let _ = response.into_body().into_reader().take(LONGEST_MESSAGE).read_to_end(&mut message);
        let message = String::from_utf8_lossy(&message).trim().to_owned();
        match (Failure::Refused { status: status.as_u16(), message }) {
            refusal if refusal.is_final() && !is_ours => Err(Failure::Setting(format!(
                "something other than a fleet server at {} says {status}; check the address, and any proxy's limits",
                self.server
            ))),
            refusal => Err(refusal),
        }
    }

    fn whole(&self, response: Response<Body>) -> Result<Vec<u8>, Failure> {
        response.into_body().into_with_config().read_to_vec().map_err(|cause| self.unreachable(cause))
    }

    fn unreachable(&self, cause: ureq::Error) -> Failure {
        Failure::Unreachable { server: self.server.clone(), cause }
    }
}

fn certificates(pem: &[u8]) -> Result<RootCerts, Failure> {
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    let found: Vec<_> = ureq::tls::parse_pem(pem).filter_map(certificate).collect();
    if found.is_empty() {
        return Err(Failure::Setting("the file of certificate authorities has no certificate in PEM".to_owned()));
    }
    Ok(RootCerts::new_with_certs(&found))
}
