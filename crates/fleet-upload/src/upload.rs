//! The message, its encoding and its limits. New fields may be added; a server ignores those it does not know.

use std::collections::BTreeMap;
use std::io::Read;

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use rustc_hash::FxHashSet;

/// What an upload may not exceed.
#[allow(missing_docs, reason = "the names say it")]
pub mod limits {
    pub const SENT_BYTES: usize = 32 << 20;
    pub const UNPACKED_BYTES: usize = 64 << 20;
    pub const KEY_BYTES: usize = 128;
    pub const STRINGS: usize = 2_000_000;
    pub const FRAMES: usize = 4_000_000;
    pub const SERIES: usize = 100_000;
    pub const VALUES: usize = 8_000_000;
    pub const LABELS: usize = 64;
    pub const LABEL_NAME_BYTES: usize = 256;
    pub const LABEL_VALUE_BYTES: usize = 4096;
    /// Of one stack, written out.
    pub const STACK_BYTES: usize = 4 << 20;
    /// Of the distinct stacks of each service and metric, written out. A few bytes of a tree can stand for far more.
    pub const TEXT_BYTES: usize = 8 << 30;
    /// Of all series' labels, written out as JSON.
    pub const LABEL_BYTES: usize = 32 << 20;
    /// Among the uploads of one request. Each hour takes files of its own.
    pub const HOURS: usize = 24;
}

/// Names and values. `service` and `host` also have columns of their own in the store.
pub type Labels = BTreeMap<String, String>;

/// Why an upload cannot be stored.
#[derive(Debug, thiserror::Error)]
pub enum Defect {
    /// It breaks the format.
    #[error("the upload is malformed: {0}")]
    Malformed(String),
    /// It exceeds one of the [`limits`].
    #[error("the upload has more than {0} {1}; send shorter or fewer profiles at a time")]
    TooLarge(usize, &'static str),
    /// A label cannot be kept.
    #[error("the label {0:?} {1}")]
    Label(String, String),
}

/// Profiles of one moment. Every `u32` that stands for text is an index into `strings`.
#[derive(Clone, PartialEq, Message)]
pub struct Upload {
    /// With `time`, it tells a repeat from a new upload.
    #[prost(string, tag = "1")]
    pub key: String,
    /// When profiling began, in nanoseconds since 1970.
    #[prost(int64, tag = "2")]
    pub time: i64,
    /// In nanoseconds, or 0 if it is unknown.
    #[prost(int64, tag = "3")]
    pub duration: i64,
    /// All text.
    #[prost(string, repeated, tag = "4")]
    pub strings: Vec<String>,
    /// By frame: how many frames earlier its caller is, or 0 for a root.
    #[prost(uint32, repeated, tag = "5")]
    pub callers: Vec<u32>,
    /// By frame.
    #[prost(uint32, repeated, tag = "6")]
    pub functions: Vec<u32>,
    /// By frame.
    #[prost(uint32, repeated, tag = "7")]
    pub modules: Vec<u32>,
    /// By frame: the instruction's address in its module, or 0.
    #[prost(uint64, repeated, tag = "8")]
    pub addresses: Vec<u64>,
    /// The costs.
    #[prost(message, repeated, tag = "9")]
    pub series: Vec<Series>,
}

/// One metric under one set of labels.
#[derive(Clone, PartialEq, Message)]
pub struct Series {
    /// A name, its value, the next name, and so on.
    #[prost(uint32, repeated, tag = "1")]
    pub labels: Vec<u32>,
    /// Such as `cpu`.
    #[prost(uint32, tag = "2")]
    pub metric: u32,
    /// `count`, `nanoseconds` or `bytes`.
    #[prost(uint32, tag = "3")]
    pub unit: u32,
    /// `counted`, `modelled`, `estimated` or `measured`.
    #[prost(uint32, tag = "4")]
    pub kind: u32,
    /// It is a level at one moment, which is averaged over time.
    #[prost(bool, tag = "5")]
    pub gauge: bool,
    /// Pyroscope's name for it, or empty.
    #[prost(uint32, tag = "6")]
    pub profile_type: u32,
    /// The innermost frame of each sample.
    #[prost(uint32, repeated, tag = "7")]
    pub frames: Vec<u32>,
    /// The cost of each sample.
    #[prost(int64, repeated, tag = "8")]
    pub values: Vec<i64>,
}

/// Refuses a label that a server would.
pub fn check_label(name: &str, value: &str) -> Result<(), Defect> {
    let problem = if name.is_empty() {
        "has no name".to_owned()
    } else if name.len() > limits::LABEL_NAME_BYTES {
        format!("has a name of more than {} bytes", limits::LABEL_NAME_BYTES)
    } else if value.len() > limits::LABEL_VALUE_BYTES {
        format!("has a value of more than {} bytes", limits::LABEL_VALUE_BYTES)
    } else {
        return Ok(());
    };
    Err(Defect::Label(name.chars().take(60).collect(), problem))
}

fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), Defect> {
    if count > limit { Err(Defect::TooLarge(limit, what)) } else { Ok(()) }
}

/// At most, with its quotes and a separator.
fn json_bytes(text: &str) -> usize {
    3 + text.bytes().map(|byte| if byte < b' ' { 6 } else { 1 + usize::from(b"\"\\".contains(&byte)) }).sum::<usize>()
}

fn malformed(cause: impl ToString) -> Defect {
    Defect::Malformed(cause.to_string())
}

impl Upload {
    /// The body of the request: protobuf, compressed with Zstandard.
    pub fn encode(&self) -> Vec<u8> {
        zstd::bulk::compress(&self.encode_to_vec(), 1).expect("compressing in memory cannot fail")
    }

    /// The first half of decoding. What the second needs in memory is in proportion to the result.
    pub fn unpack(body: &[u8]) -> Result<Vec<u8>, Defect> {
        let mut message = Vec::new();
        let decoder = zstd::Decoder::with_buffer(body).map_err(malformed)?;
        let unpacked = decoder.take(limits::UNPACKED_BYTES as u64 + 1).read_to_end(&mut message);
        unpacked.map_err(|cause| malformed(format!("it is not Zstandard ({cause})")))?;
        at_most(message.len(), limits::UNPACKED_BYTES, "bytes once unpacked")?;
        Ok(message)
    }

    /// The second half of decoding. The result is not yet [checked](Self::check).
    pub fn parse(message: &[u8]) -> Result<Self, Defect> {
        // An empty string or series takes two bytes here, and up to a hundred in memory.
        let (mut rest, mut strings, mut series) = (message, 0, 0);
        while !rest.is_empty() {
            let (tag, wire_type) = decode_key(&mut rest).map_err(malformed)?;
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
            strings += usize::from(tag == 4);
            series += usize::from(tag == 9);
            at_most(strings, limits::STRINGS, "strings")?;
            at_most(series, limits::SERIES, "series")?;
        }
        Self::decode(message).map_err(malformed)
    }

    /// Panics on an index that [`Self::check`] would have refused.
    pub fn text(&self, index: u32) -> &str {
        &self.strings[index as usize]
    }

    /// The labels of one of its series. Of two with one name, the later counts; an empty one is no label.
    pub fn labels(&self, series: &Series) -> BTreeMap<&str, &str> {
        let pairs = series.labels.chunks_exact(2).map(|pair| (self.text(pair[0]), self.text(pair[1])));
        pairs.filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The position of a frame's caller.
    pub fn caller(&self, frame: usize) -> Option<usize> {
        Some(self.callers[frame] as usize).filter(|&back| back > 0).map(|back| frame - back)
    }

    /// Makes sure that every index is valid and every limit is kept.
    pub fn check(&self) -> Result<(), Defect> {
        Self::check_all(std::slice::from_ref(self)).map(drop)
    }

    /// As [`Self::check`], for the uploads of one request together. Gives the bytes of their labels, written out.
    pub fn check_all(uploads: &[Self]) -> Result<usize, Defect> {
        let hours: FxHashSet<_> = uploads.iter().map(|upload| upload.time / 3_600_000_000_000).collect();
        at_most(hours.len(), limits::HOURS, "different hours")?;
        let (mut label_bytes, mut text_bytes) = (0, 0);
        uploads.iter().try_for_each(|upload| upload.check_adding(&mut label_bytes, &mut text_bytes))?;
        Ok(label_bytes)
    }

    fn check_adding(&self, label_bytes: &mut usize, text_bytes: &mut usize) -> Result<(), Defect> {
        if self.key.is_empty() || self.key.len() > limits::KEY_BYTES {
            return Err(malformed(format!("its key must have 1 to {} bytes", limits::KEY_BYTES)));
        } else if self.duration < 0 {
            return Err(malformed("its duration is negative"));
        }
        at_most(self.strings.len(), limits::STRINGS, "strings")?;
        at_most(self.series.len(), limits::SERIES, "series")?;
        at_most(self.series.iter().map(|series| series.values.len()).sum(), limits::VALUES, "values")?;
        let stack_bytes = self.stack_bytes()?;
        let mut seen = FxHashSet::default();
        for series in &self.series {
            *label_bytes += self.check_series(series)?;
            at_most(*label_bytes, limits::LABEL_BYTES, "bytes of labels")?;
            let service = series
                .labels
                .chunks_exact(2)
                .rfind(|pair| self.text(pair[0]) == "service" && !self.text(pair[1]).is_empty());
            let service = service.map(|pair| pair[1]);
            for frame in series.frames.iter().map(|&frame| frame as usize) {
                let bytes = stack_bytes.get(frame).ok_or_else(|| malformed("a sample has no frame"))?;
                let caller = self.caller(frame).map(|caller| caller as u32);
                *text_bytes +=
                    if seen.insert((service, series.metric, caller, self.functions[frame])) { *bytes } else { 0 };
            }
            at_most(*text_bytes, limits::TEXT_BYTES, "bytes of stacks")?;
        }
        Ok(())
    }

    fn checked_text(&self, index: u32) -> Result<&str, Defect> {
        self.strings
            .get(index as usize)
            .map(String::as_str)
            .ok_or_else(|| malformed(format!("it has no string {index}")))
    }

    /// The length of each frame's stack, written out.
    fn stack_bytes(&self) -> Result<Vec<usize>, Defect> {
        let frames = self.callers.len();
        at_most(frames, limits::FRAMES, "frames")?;
        if [self.functions.len(), self.modules.len(), self.addresses.len()] != [frames; 3] {
            return Err(malformed("its lists of frames differ in length"));
        }
        let mut lengths: Vec<usize> = Vec::with_capacity(frames);
        for frame in 0..frames {
            if self.callers[frame] as usize > frame {
                return Err(malformed("a frame's caller is before the first frame"));
            }
            at_most(self.checked_text(self.modules[frame])?.len(), limits::LABEL_VALUE_BYTES, "bytes in a path")?;
            let own = self.checked_text(self.functions[frame])?.len() + 1;
            lengths.push(own + self.caller(frame).map_or(0, |caller| lengths[caller]));
            at_most(lengths[frame], limits::STACK_BYTES, "bytes in one stack")?;
        }
        Ok(lengths)
    }

    /// Gives the length of its labels.
    fn check_series(&self, series: &Series) -> Result<usize, Defect> {
        if series.frames.len() != series.values.len() || !series.labels.len().is_multiple_of(2) {
            return Err(malformed("a series has lists that differ in length"));
        }
        at_most(series.labels.len() / 2, limits::LABELS, "labels on one profile")?;
        for index in [series.metric, series.unit, series.kind, series.profile_type] {
            at_most(self.checked_text(index)?.len(), limits::LABEL_VALUE_BYTES, "bytes in a metric's name")?;
        }
        if !whyslow_profile::Metric::is_legal_name(self.text(series.metric)) {
            return Err(malformed("a metric's name must be letters, digits and underscores, and begin with a letter"));
        }
        let add = |sum: i64, &value: &i64| sum.checked_add(value).filter(|_| value >= 0);
        series.values.iter().try_fold(0, add).ok_or_else(|| malformed("a value is negative, or a total overflows"))?;
        series.labels.chunks_exact(2).try_fold(0, |bytes, pair| {
            let (name, value) = (self.checked_text(pair[0])?, self.checked_text(pair[1])?);
            check_label(name, value).map(|()| bytes + json_bytes(name) + json_bytes(value))
        })
    }
}
