//! Unary calls of the Connect protocol: a POST of one message, as protobuf or as JSON.

use std::io::Read;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Refusal, excerpt, too_large};

#[derive(Clone, Copy)]
pub enum Codec {
    Protobuf,
    Json,
}

/// A header without its parameters, in lower case. It is empty if it is absent.
pub fn token(headers: &HeaderMap, name: HeaderName) -> String {
    let value = headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Gzip is then told by its first bytes, since clients use it with the header and without.
pub fn check_encoding(headers: &HeaderMap) -> Result<(), Refusal> {
    match token(headers, header::CONTENT_ENCODING).as_str() {
        "" | "identity" | "gzip" | "x-gzip" => Ok(()),
        other => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("the encoding {} is not supported; use gzip, or none", excerpt(other)),
        )),
    }
}

/// `bytes` without their gzip, if they have any. Nothing is unpacked past `most`.
pub fn unpacked(bytes: Bytes, most: usize) -> Result<Option<Bytes>, Refusal> {
    if !bytes.starts_with(b"\x1f\x8b") {
        return Ok((bytes.len() <= most).then_some(bytes));
    }
    let mut plain = Vec::new();
    let read = MultiGzDecoder::new(&*bytes).take(most as u64 + 1).read_to_end(&mut plain);
    read.map_err(|cause| Refusal::bad(format!("the gzip stream is damaged: {cause}")))?;
    Ok((plain.len() <= most).then(|| plain.into()))
}

/// The same for a whole request.
pub fn body(bytes: Bytes, most: usize) -> Result<Bytes, Refusal> {
    unpacked(bytes, most)?.ok_or_else(|| too_large(most, "bytes once unpacked"))
}

impl Codec {
    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        check_encoding(headers)?;
        match token(headers, header::CONTENT_TYPE).as_str() {
            "application/proto" => Ok(Self::Protobuf),
            "application/json" => Ok(Self::Json),
            other => Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("the content type is {}; use Connect's application/proto or application/json", excerpt(other)),
            )),
        }
    }

    pub fn decode<M: Message + Default + DeserializeOwned>(self, body: Bytes) -> Result<M, Refusal> {
        let decoded = match self {
            Self::Protobuf => M::decode(body).map_err(|cause| cause.to_string()),
            Self::Json => serde_json::from_slice(&body).map_err(|cause| cause.to_string()),
        };
        decoded.map_err(|cause| {
            Refusal::bad(format!("the request is malformed: {}", &cause[..cause.floor_char_boundary(300)]))
        })
    }

    pub fn encode(self, message: &(impl Message + Serialize)) -> Response {
        match self {
            Self::Protobuf => ([(header::CONTENT_TYPE, "application/proto")], message.encode_to_vec()).into_response(),
            Self::Json => axum::Json(message).into_response(),
        }
    }
}

/// Errors are JSON, whatever the request was. A client decides by the code whether to try again.
pub fn failure(refusal: Refusal) -> Response {
    let code = match refusal.status.as_u16() {
        429 => "resource_exhausted",
        408 | 504 => "deadline_exceeded",
        415 | 501 => "unimplemented",
        400..=499 => "invalid_argument",
        503 | 507 => "unavailable",
        _ => "internal",
    };
    let body = axum::Json(serde_json::json!({ "code": code, "message": refusal.message }));
    // The plain answer's headers say when to come back.
    let (mut parts, _) = refusal.into_response().into_parts();
    parts.headers.remove(header::CONTENT_TYPE);
    (parts, body).into_response()
}
