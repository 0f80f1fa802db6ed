//! The messages of `push.v1`, `querier.v1` and `types.v1`, as far as they are used. Times are in milliseconds.
//!
//! Their JSON is protobuf's: either spelling of a name, 64-bit numbers as text, enums by name, bytes in Base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::Bytes;
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

#[derive(Message, Serialize)]
pub struct Empty {}

#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct LabelPair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    pub series: Vec<RawProfileSeries>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<RawSample>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct RawSample {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(alias = "rawProfile", deserialize_with = "base64")]
    pub raw_profile: Bytes,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct ProfileTypesRequest {
    #[prost(int64, tag = "1")]
    #[serde(deserialize_with = "integer")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    #[serde(deserialize_with = "integer")]
    pub end: i64,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileTypesResponse {
    #[prost(message, repeated, tag = "1")]
    pub profile_types: Vec<ProfileType>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileType {
    #[prost(string, tag = "1")]
    #[serde(rename = "ID")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub sample_type: String,
    #[prost(string, tag = "5")]
    pub sample_unit: String,
    #[prost(string, tag = "6")]
    pub period_type: String,
    #[prost(string, tag = "7")]
    pub period_unit: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct LabelNamesRequest {
    #[prost(string, repeated, tag = "1")]
    pub matchers: Vec<String>,
    #[prost(int64, tag = "2")]
    #[serde(deserialize_with = "integer")]
    pub start: i64,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "integer")]
    pub end: i64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct LabelValuesRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub matchers: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "integer")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "integer")]
    pub end: i64,
}

/// The answer to both.
#[derive(Message, Serialize)]
pub struct Names {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct SeriesRequest {
    #[prost(string, repeated, tag = "1")]
    pub matchers: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    #[serde(alias = "labelNames")]
    pub label_names: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "integer")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "integer")]
    pub end: i64,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeriesResponse {
    #[prost(message, repeated, tag = "2")]
    pub labels_set: Vec<LabelSet>,
}

#[derive(Message, Serialize)]
pub struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
}

/// Only whether it has anything matters.
#[derive(Message, Deserialize)]
#[serde(default)]
pub struct StackTraceSelector {
    #[prost(message, repeated, tag = "1")]
    #[serde(alias = "callSite")]
    pub call_site: Vec<Location>,
}

#[derive(Message, Deserialize)]
pub struct Location {}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct SelectSeriesRequest {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profile_typeID")]
    pub profile_type: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "labelSelector")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "integer")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "integer")]
    pub end: i64,
    #[prost(string, repeated, tag = "5")]
    #[serde(alias = "groupBy")]
    pub group_by: Vec<String>,
    /// In seconds.
    #[prost(double, tag = "6")]
    #[serde(deserialize_with = "number")]
    pub step: f64,
    /// 0 for the sum, and 1 for the average.
    #[prost(int32, tag = "7")]
    #[serde(deserialize_with = "aggregation")]
    pub aggregation: i32,
    #[prost(message, optional, tag = "8")]
    #[serde(alias = "stackTraceSelector")]
    pub stack_trace_selector: Option<StackTraceSelector>,
    #[prost(int64, tag = "9")]
    #[serde(deserialize_with = "integer")]
    pub limit: i64,
}

#[derive(Message, Serialize)]
pub struct SelectSeriesResponse {
    #[prost(message, repeated, tag = "1")]
    pub series: Vec<TimeSeries>,
}

#[derive(Message, Serialize)]
pub struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    pub points: Vec<Point>,
}

#[derive(Message, Serialize)]
pub struct Point {
    #[prost(double, tag = "1")]
    pub value: f64,
    #[prost(int64, tag = "2")]
    #[serde(serialize_with = "as_text")]
    pub timestamp: i64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct SelectMergeStacktracesRequest {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profile_typeID")]
    pub profile_type: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "labelSelector")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "integer")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "integer")]
    pub end: i64,
    #[prost(int64, tag = "5")]
    #[serde(alias = "maxNodes", deserialize_with = "integer")]
    pub max_nodes: i64,
    /// 0 and 1 are a flame graph.
    #[prost(int32, tag = "6")]
    #[serde(deserialize_with = "format")]
    pub format: i32,
    #[prost(message, optional, tag = "7")]
    #[serde(alias = "stackTraceSelector")]
    pub stack_trace_selector: Option<StackTraceSelector>,
    #[prost(string, repeated, tag = "8")]
    #[serde(alias = "profileIdSelector")]
    pub profile_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "10")]
    #[serde(alias = "traceIdSelector")]
    pub trace_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "11")]
    #[serde(alias = "spanSelector")]
    pub span_selector: Vec<String>,
}

#[derive(Message, Serialize)]
pub struct SelectMergeStacktracesResponse {
    #[prost(message, optional, tag = "1")]
    pub flamegraph: Option<FlameGraph>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlameGraph {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub levels: Vec<Level>,
    #[prost(int64, tag = "3")]
    #[serde(serialize_with = "as_text")]
    pub total: i64,
    #[prost(int64, tag = "4")]
    #[serde(serialize_with = "as_text")]
    pub max_self: i64,
}

#[derive(Message, Serialize)]
pub struct Level {
    /// For each bar: the gap since the last one's end, its width, its self cost, and its name's index.
    #[prost(int64, repeated, tag = "1")]
    #[serde(serialize_with = "as_texts")]
    pub values: Vec<i64>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileStats {
    #[prost(bool, tag = "1")]
    pub data_ingested: bool,
    #[prost(int64, tag = "2")]
    #[serde(serialize_with = "as_text")]
    pub oldest_profile_time: i64,
    #[prost(int64, tag = "3")]
    #[serde(serialize_with = "as_text")]
    pub newest_profile_time: i64,
}

fn as_text<S: Serializer>(number: &i64, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(number)
}

fn as_texts<S: Serializer>(numbers: &[i64], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(numbers.iter().map(i64::to_string))
}

fn number<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let number = match Value::deserialize(input)? {
        Value::Null => Some(0.0),
        Value::String(text) => text.parse().ok(),
        other => other.as_f64(),
    };
    number.ok_or_else(|| D::Error::custom("expected a number"))
}

/// Times and limits are all far below 2⁵³, past which this would round.
fn integer<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    number(input).map(|number| number as i64)
}

fn choice<'de, D: Deserializer<'de>>(input: D, prefix: &str, names: &[&str]) -> Result<i32, D::Error> {
    let index = match Value::deserialize(input)? {
        Value::Null => Some(0),
        Value::String(text) => names.iter().position(|&name| text.strip_prefix(prefix) == Some(name)),
        other => other.as_u64().map(|index| index as usize).filter(|&index| index < names.len()),
    };
    index.map(|index| index as i32).ok_or_else(|| D::Error::custom(format!("expected one of {prefix}{names:?}")))
}

fn aggregation<'de, D: Deserializer<'de>>(input: D) -> Result<i32, D::Error> {
    choice(input, "TIME_SERIES_AGGREGATION_TYPE_", &["SUM", "AVERAGE"])
}

fn format<'de, D: Deserializer<'de>>(input: D) -> Result<i32, D::Error> {
    choice(input, "PROFILE_FORMAT_", &["UNSPECIFIED", "FLAMEGRAPH", "TREE", "DOT", "PPROF"])
}

/// In either alphabet, with or without padding or line breaks.
fn base64<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
    let mut text = String::deserialize(input)?.into_bytes();
    text.retain(|byte| !b"=\r\n".contains(byte));
    for byte in &mut text {
        *byte = match *byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        };
    }
    BASE64_STANDARD_NO_PAD
        .decode(text)
        .map(Bytes::from)
        .map_err(|cause| D::Error::custom(format!("faulty Base64: {cause}")))
}
