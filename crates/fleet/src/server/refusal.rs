//! An answer other than success.

use std::fmt::Display;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use whyslow_fleet_store::Error;
use whyslow_fleet_upload::Defect;

const LINGER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The cause and the remedy.
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format_args!("the server failed: {cause}"))
    }

    /// For a request that is still arriving. If we hung up, its sender would see a broken pipe and not the cause.
    pub fn unread(self, body: Body) -> Self {
        let mut rest = body.into_data_stream();
        tokio::spawn(tokio::time::timeout(LINGER, async move { while let Some(Ok(_)) = rest.next().await {} }));
        self
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Full => StatusCode::INSUFFICIENT_STORAGE,
            Error::Away(_) | Error::Missing(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Damaged { .. } | Error::Newer(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<Defect> for Refusal {
    fn from(defect: Defect) -> Self {
        let is_too_large = matches!(defect, Defect::TooLarge(..));
        Self::new(if is_too_large { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST }, defect)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, self.message + "\n").into_response();
        let extra = match self.status.as_u16() {
            401 => Some((header::WWW_AUTHENTICATE, "Basic realm=\"whyslow: any name, and a token as the password\"")),
            429 | 503 => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
