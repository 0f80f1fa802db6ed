//! Why a description could not be loaded.

use std::path::PathBuf;
use std::{fmt, io};

use whyslow_isa::Isa;

/// Where a value was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    File {
        file: String,
        line: usize,
    },
    /// The `KEY=VALUE` of a `--set`.
    Override(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { file, line } => write!(f, "{file}:{line}"),
            Self::Override(text) => write!(f, "--set {text}"),
        }
    }
}

/// A defect in a description or an override. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no machine is called `{name}`; use one of {shipped}, or the path of a TOML file")]
    UnknownMachine { name: String, shipped: String },
    #[error("this computer has no description yet ({} is missing); run `whyslow machine calibrate` once", .0.display())]
    NotCalibrated(PathBuf),
    #[error("there is no folder for this computer's description; set HOME or XDG_CONFIG_HOME")]
    NoConfigurationFolder,
    #[error("cannot read the machine file {}: {cause}; give the path of a TOML file saved as UTF-8", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{origin}: not valid TOML: {message}")]
    Syntax { origin: Origin, message: String },
    #[error("--set {0}: write KEY=VALUE, such as l1d.size=32K")]
    MalformedOverride(String),
    #[error("{origin}: unknown key `{key}`; the nearest valid key is `{nearest}`")]
    UnknownKey { origin: Origin, key: String, nearest: String },
    #[error("{origin}: `{key}` is a table; set its keys one by one, such as `{example}`")]
    NotAValue { origin: Origin, key: String, example: String },
    #[error("{origin}: `{key}` is missing; set it to {expected}")]
    MissingKey { origin: Origin, key: String, expected: String },
    #[error("{origin}: `{key}` is {found}, but must be {expected}")]
    BadValue { origin: Origin, key: String, found: String, expected: String },
    #[error("no shipped machine is the default for {0} programs; choose one with -m")]
    NoDefault(Isa),
    #[error(
        "{origin}: `{in_order}` describes an in-order core, but {cause}; start from a machine of the kind you want"
    )]
    MixedCores { origin: Origin, in_order: &'static str, cause: &'static str },
}
