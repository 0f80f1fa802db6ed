//! `push.v1.PusherService/Push`: any number of pprof profiles, each with its labels.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use whyslow_fleet_upload::{Labels, Upload, limits};

use super::connect::{self, Codec};
use super::messages::{Empty, PushRequest};
use super::reader::{Description, Format, Reader};
use super::{Refusal, Server, too_large};

/// Series, labels and profiles together. An empty one takes two bytes to send, and fifty to hold.
const MOST_PARTS: usize = 200_000;

pub async fn push(State(server): State<Arc<Server>>, headers: HeaderMap, body: Bytes) -> Response {
    let answer = async {
        let codec = Codec::of(&headers)?;
        server.ingest(move || uploads(codec, body)).await?;
        Ok(codec.encode(&Empty {}))
    };
    answer.await.unwrap_or_else(connect::failure)
}

fn uploads(codec: Codec, body: Bytes) -> Result<Vec<Upload>, Refusal> {
    let body = connect::body(body, limits::UNPACKED_BYTES)?;
    let parts = match codec {
        Codec::Protobuf => {
            fields(&body).map(|series| 1 + fields(series).take(MOST_PARTS).count()).take(MOST_PARTS + 1).sum()
        }
        Codec::Json => body.iter().filter(|byte| b"{[".contains(byte)).count(),
    };
    if parts > MOST_PARTS {
        return Err(too_large(MOST_PARTS, "series, labels and profiles"));
    }
    let (mut reader, mut uploads) = (Reader::default(), Vec::new());
    for series in codec.decode::<PushRequest>(body)?.series {
        let labels: Labels = series.labels.into_iter().map(|pair| (pair.name, pair.value)).collect();
        let family = labels.get("__name__").cloned().unwrap_or_default();
        let description = Description { labels, family, ..Description::default() };
        for sample in series.samples.into_iter().filter(|sample| !sample.raw_profile.is_empty()) {
            uploads.push(reader.read(sample.raw_profile, Format::Pprof, &description)?);
        }
    }
    Ok(uploads)
}

/// The body of each field of a message, up to the first fault, which decoding will name.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || match decode_key(&mut rest).ok()? {
        (_, WireType::LengthDelimited) => {
            let length = decode_varint(&mut rest).ok()?;
            rest.split_off(..length as usize)
        }
        (tag, wire_type) => skip_field(wire_type, tag, &mut rest, DecodeContext::default()).ok().map(|()| &[][..]),
    })
}
