//! What can go wrong with a profile.

use std::io;
use std::path::PathBuf;

use crate::file::{MAX_BYTES, VERSION};
use crate::heap;

const HEAP_METRICS: [&str; 4] = [heap::ALLOCATIONS, heap::ALLOCATED_BYTES, heap::PEAK_BYTES, heap::SHORT_LIVED_BLOCKS];
const MARK_ONE: &str = "the program marked none, as it would with whyslow_regions.h or the crate whyslow-regions";

/// A profile could not be read, written, merged or compared.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("there is no profile at {path}; make one with `whyslow run -- PROGRAM`, or name another file")]
    Missing { path: PathBuf },
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}; choose another file with -o")]
    Write { path: PathBuf, cause: io::Error },
    #[error("{path} is not a whyslow profile; name a file that `whyslow run` wrote")]
    NotAProfile { path: PathBuf },
    #[error("{path} has format version {version}, and this whyslow reads version {VERSION}; upgrade whyslow")]
    Version { path: PathBuf, version: u32 },
    #[error("{path} would unpack to more than {} MiB; profile less with --start and --stop", MAX_BYTES >> 20)]
    TooLarge { path: PathBuf },
    #[error("{path} is damaged ({defect}); copy it again, or repeat the run")]
    Damaged { path: PathBuf, defect: Defect },
    #[error(
        "cannot merge a profile of {first} with one of {second}; record both on one machine, and both or neither with --heap"
    )]
    DifferentMetrics { first: String, second: String },
    #[error(
        "the old profile has {old} and the new one {new}, so there is nothing to compare; record both the same way"
    )]
    NoCommonMetric { old: String, new: String },
    #[error("{lacking} metric `{name}`; both have {shared}{}", if HEAP_METRICS.contains(&name.as_str()) { "; run with --heap" } else { "" })]
    UnsharedMetric { name: String, lacking: &'static str, shared: String },
    #[error("there is no region `{name}`; {}", if known.is_empty() { MARK_ONE.into() } else { format!("there are {known}") })]
    NoSuchRegion { name: String, known: String },
    #[error(
        "the limit on `{name}` would check nothing, since {gone} went and others came; give regions names that last"
    )]
    RenamedRegions { name: String, gone: String },
}

/// What is wrong inside a damaged file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Defect {
    #[error("it is cut short or corrupt: {0}")]
    Compression(io::Error),
    #[error("{0}")]
    Encoding(#[from] prost::DecodeError),
    #[error("it refers to {table} {index}, which is not defined before that use")]
    Reference { table: &'static str, index: u32 },
    #[error("the columns of its {0} differ in length")]
    Ragged(&'static str),
    #[error("its first string is not empty")]
    FirstString,
    #[error("it has no metrics")]
    NoMetrics,
    #[error("the metric {0:?} is repeated, or has an invalid name or kind")]
    Metric(String),
    #[error("its {0} add up to 2^63 or more")]
    Overflow(String),
    #[error("it holds an impossible {0}")]
    Value(&'static str),
}
