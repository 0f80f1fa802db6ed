//! Why a file could not be read: its name, the position and the cause.

use std::{fmt, io};

use crate::limits;
use crate::recognise::Format;

/// A profile could not be read. The message names the file, the position, the cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Kind>);

impl<T: Into<Kind>> From<T> for Error {
    fn from(kind: T) -> Self {
        Self(Box::new(kind.into()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Kind {
    #[error(transparent)]
    Native(#[from] whyslow_profile::Error),
    #[error(
        "{name} is not a whyslow profile, nor pprof, perf.data, `perf script` text, folded stacks, Callgrind or \
         Cachegrind: {reason}"
    )]
    Foreign { name: String, reason: String },
    #[error("cannot read {name} as {format}: at {}, {}", fault.position, fault.cause)]
    Faulty { name: String, format: Format, fault: Fault },
    #[error("cannot unpack {name}: at {}, {}", fault.position, fault.cause)]
    Gzip { name: String, fault: Fault },
}

#[derive(Debug)]
pub struct Fault {
    pub position: Position,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// Counted from 1.
    Line(u64),
    /// Counted from 0.
    Byte(usize),
    /// In what the compressed records of a perf.data unpack to.
    UnpackedByte(usize),
    End,
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(line) => write!(out, "line {line}"),
            Self::Byte(byte) => write!(out, "byte {byte}"),
            Self::UnpackedByte(byte) => write!(out, "byte {byte} of the unpacked records"),
            Self::End => write!(out, "its end"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}; the file is cut short, so copy it again or let its writer finish")]
    Truncated(String),
    #[error("{0}; correct the file, or make it again")]
    Malformed(String),
    /// With its own remedy.
    #[error("{0}")]
    Unusable(&'static str),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it unpacks to more than the limit of {} GiB; give it uncompressed", limits::UNPACKED_BYTES >> 30)]
    UnpackedSize,
    #[error("a stack is deeper than the limit of {} frames; record shorter stacks", limits::DEPTH)]
    Depth,
    #[error("a line is longer than the limit of {} MiB; check that the file has line breaks", limits::LINE_BYTES >> 20)]
    LineLength,
    #[error("it has more than the limit of {} events; record fewer at a time", limits::EVENTS)]
    Events,
    #[error("its {0} are out of all proportion to its size, and past the limit; record less at a time")]
    Proportion(&'static str),
    #[error("it has more than the limit of {0} frames; send shorter profiles")]
    Frames(usize),
    #[error("the values of {} add up to the limit of 2^63; record less at a time", excerpt(.0.as_bytes()))]
    Overflow(String),
}

impl Cause {
    pub fn at(self, position: Position) -> Fault {
        Fault { position, cause: self }
    }
}

/// The start of some of a file's text, quoted and safe for a terminal.
pub fn excerpt(text: &[u8]) -> String {
    const LENGTH: usize = 60;
    let ellipsis = if text.len() > LENGTH { "…" } else { "" };
    format!("{:?}{ellipsis}", String::from_utf8_lossy(&text[..text.len().min(LENGTH)]))
}
