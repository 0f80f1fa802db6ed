//! What can go wrong with a store.

use std::io;

/// It can be cloned, because one failed write fails every upload that was in it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The caller's input is at fault.
    #[error("{0}")]
    Invalid(String),
    /// There is no room.
    #[error("the store's disk is full; make room, or shorten --retention")]
    Full,
    /// The store cannot be reached or written just now.
    #[error("the store is not available: {0}")]
    Away(String),
    /// A file has gone, as happens when it was compacted while it was being read.
    #[error("the store has no file {0}; if this persists, {cure}", cure = remedy(.0))]
    Missing(String),
    /// A file does not hold what the log says.
    #[error("the store's file {name} is damaged: {cause}; {}", remedy(.name))]
    Damaged {
        /// Its name in the store.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release wrote the store.
    #[error("the store has format {0}, and this whyslow knows only up to {known}; upgrade it", known = crate::FORMAT)]
    Newer(u32),
}

fn remedy(file: &str) -> &'static str {
    if file.ends_with(".parquet") {
        "restore it from a backup, or give it up with `whyslow fleet compact --drop-damaged`"
    } else {
        "restore it from a backup"
    }
}

impl Error {
    pub(crate) fn of_file(name: &str, cause: &io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Away(format!("{name}: {cause}")),
        }
    }

    pub(crate) fn damaged(name: &str, cause: impl ToString) -> Self {
        Self::Damaged { name: name.to_owned(), cause: cause.to_string() }
    }
}
