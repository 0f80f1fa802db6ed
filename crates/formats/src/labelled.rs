//! A profile with what a fleet's store keeps beside the stacks: labels and time.

use std::collections::BTreeMap;

use whyslow_profile::{NodeId, Profile};

use crate::binaries::Binaries;
use crate::error::{Cause, Error, Fault, Kind, Position};
use crate::folded::{self, Counts};
use crate::pprof;
use crate::recognise::{Format, HEAD_BYTES, decoded};

/// A profile whose samples are kept apart by their labels. Only pprof has more than the profile itself.
#[derive(Clone, Debug)]
pub struct Labelled {
    /// Samples with text labels are below one of `groups`.
    pub profile: Profile,
    /// Roots that are no frames, each with the labels of all below it. Ids of spans and traces are left out.
    pub groups: Vec<(NodeId, BTreeMap<String, String>)>,
    /// When profiling began, in nanoseconds since 1970.
    pub time: Option<i64>,
    /// In nanoseconds, or 0 if it is unknown.
    pub duration: i64,
    /// The name and unit of what passes between samples, as the file has them, or empty.
    pub period_type: (String, String),
}

impl From<Profile> for Labelled {
    fn from(profile: Profile) -> Self {
        Self { profile, groups: Vec::new(), time: None, duration: 0, period_type: Default::default() }
    }
}

/// These read one format from memory. They open no file, unpack nothing, and refuse more than `most_frames` distinct
/// frames, so they suit a server. Errors call the bytes `name`.
impl Labelled {
    /// Reads pprof that is not gzipped.
    pub fn from_pprof(name: &str, bytes: &[u8], most_frames: usize) -> Result<Self, Error> {
        let options = pprof::Options { keeps_labels: true, most_frames };
        pprof::read(bytes, Binaries::none(), options).map_err(faulty(name, Format::Pprof))
    }

    /// Reads folded stacks with one count on each line, as the metric `samples`.
    pub fn from_folded(name: &str, text: &[u8], most_frames: usize) -> Result<Self, Error> {
        Self::from_text(name, text, Counts::One, most_frames)
    }

    /// Reads folded stacks without counts, where each line is one sample.
    pub fn from_lines(name: &str, text: &[u8], most_frames: usize) -> Result<Self, Error> {
        Self::from_text(name, text, Counts::None, most_frames)
    }

    fn from_text(name: &str, text: &[u8], counts: Counts, most_frames: usize) -> Result<Self, Error> {
        let first_line = text.trim_ascii().split(|&byte| byte == b'\n').next().unwrap_or_default();
        let refused = |cause| Err(Cause::Unusable(cause).at(Position::Line(1)));
        let read = if pprof::is_pprof(&text[..text.len().min(HEAD_BYTES as usize)]) {
            refused("it is pprof, so give that as its format")
        } else if first_line.ends_with(b"\r") || first_line.ends_with(b"\r\0") || !first_line.contains(&b'\r') {
            folded::read(decoded(text), counts, most_frames)
        } else {
            refused("its lines end in CR alone, so convert it with `tr '\\r' '\\n'`")
        };
        read.map(Self::from).map_err(faulty(name, Format::Folded(counts)))
    }
}

fn faulty(name: &str, format: Format) -> impl FnOnce(Fault) -> Error {
    move |fault| Kind::Faulty { name: name.to_owned(), format, fault }.into()
}
