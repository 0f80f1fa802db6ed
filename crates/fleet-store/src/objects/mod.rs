//! Named files that never change, in a folder or in a bucket.

mod folder;
mod s3;

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::s3::bucket;
use crate::Error;

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// On a file system.
    Folder(PathBuf),
    /// On S3, or on a server that speaks its protocol.
    Bucket {
        /// The bucket's name.
        name: String,
        /// What the names of the store's files begin with, without a slash at either end.
        prefix: String,
    },
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = || Error::Invalid(format!("{text} is neither a folder nor s3://BUCKET/PREFIX"));
        match text.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            None => Ok(Self::Folder(text.into())),
            Some((scheme, _)) if scheme == "file" => {
                url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok()).map(Self::Folder).ok_or_else(refuse)
            }
            Some((scheme, rest)) if scheme == "s3" || scheme == "s3a" => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let prefix = object_store::path::Path::parse(prefix).map_err(|_| refuse())?.to_string();
                if name.is_empty() { Err(refuse()) } else { Ok(Self::Bucket { name: name.to_owned(), prefix }) }
            }
            Some(_) => Err(refuse()),
        }
    }
}

impl Place {
    /// One of its files, as other programs name it.
    pub fn locate(&self, file: &str) -> String {
        match self {
            Self::Folder(path) => path.join(file).display().to_string(),
            Self::Bucket { name, prefix } if prefix.is_empty() => format!("s3://{name}/{file}"),
            Self::Bucket { name, prefix } => format!("s3://{name}/{prefix}/{file}"),
        }
    }
}

/// Gives the place in a form that means the same from any working directory.
pub(crate) fn open(place: &Place, create: bool) -> Result<(Place, Box<dyn Objects>), Error> {
    Ok(match place {
        Place::Folder(path) => {
            let folder = folder::Folder::open(path, create)?;
            (Place::Folder(folder.root.clone()), Box::new(folder))
        }
        Place::Bucket { name, prefix } => (place.clone(), Box::new(s3::Bucket::open(name, prefix)?)),
    })
}

/// Who might be using a file that is not in the log.
#[derive(Clone, Copy)]
pub(crate) enum Users {
    /// Those that have the store open, and so may be about to log it.
    Servers,
    /// Those that began while it still was in the log.
    Queries,
}

pub(crate) trait Objects: Send + Sync {
    /// Writes a file whole and durably, unless the name is taken. After an error it may or may not be there.
    fn create(&self, name: &str, content: Bytes) -> Result<bool, Error>;

    fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error>;

    /// The names in a folder, without the folder's own, and when each was written.
    fn list(&self, folder: &str) -> Result<Vec<(String, SystemTime)>, Error>;

    /// It is no error if the file has gone already.
    fn delete(&self, name: &str) -> Result<(), Error>;

    /// Counts the caller among `users` until the result is dropped, where that is possible.
    fn join(&self, _users: Users) -> Option<File> {
        None
    }

    /// Succeeds if there are certainly no such users, and keeps them out until the result is dropped.
    fn exclude(&self, _users: Users) -> Option<File> {
        None
    }
}
