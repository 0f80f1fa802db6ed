//! A store on S3.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use super::Objects;
use crate::Error;

static NETWORK: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a process can start two threads")
});

/// A client for one bucket, set up by the `AWS_` environment variables.
pub fn bucket(name: &str) -> object_store::Result<AmazonS3> {
    // Clients retry for longer than we should keep them waiting.
    let retries = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retries);
    // To name a plain endpoint is to allow it.
    let is_plain = |key| builder.get_config_value(&key).is_some_and(|endpoint| endpoint.starts_with("http://"));
    let allowed = is_plain(Key::Endpoint) || is_plain(Key::S3Endpoint);
    builder.with_config(Key::Client(ClientConfigKey::AllowHttp), allowed.to_string()).build()
}

pub struct Bucket {
    client: AmazonS3,
    prefix: String,
}

fn away(cause: object_store::Error) -> Error {
    Error::Away(cause.to_string())
}

/// The client does not repeat a write whose connection had been closed, but all of ours may be repeated.
fn insist<T, F: Future<Output = object_store::Result<T>>>(write: impl Fn() -> F) -> object_store::Result<T> {
    match NETWORK.block_on(write()) {
        Err(object_store::Error::Generic { .. }) => NETWORK.block_on(write()),
        outcome => outcome,
    }
}

impl Bucket {
    pub fn open(name: &str, prefix: &str) -> Result<Self, Error> {
        Ok(Self { client: bucket(name).map_err(away)?, prefix: prefix.to_owned() })
    }

    fn path(&self, name: &str) -> Result<Path, Error> {
        Path::parse(format!("{}/{name}", self.prefix)).map_err(|cause| away(cause.into()))
    }
}

impl Objects for Bucket {
    fn create(&self, name: &str, content: Bytes) -> Result<bool, Error> {
        let path = self.path(name)?;
        match insist(|| self.client.put_opts(&path, content.clone().into(), PutMode::Create.into())) {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(away(cause)),
        }
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error> {
        let (path, options) = (self.path(name)?, GetOptions { range: range.map(Into::into), ..GetOptions::default() });
        match NETWORK.block_on(async { self.client.get_opts(&path, options).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => Err(Error::Missing(name.to_owned())),
            outcome => outcome.map_err(away),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, SystemTime)>, Error> {
        let path = self.path(folder)?;
        let files: Vec<_> =
            NETWORK.block_on(async { self.client.list(Some(&path)).try_collect().await }).map_err(away)?;
        Ok(files.iter().filter_map(|it| Some((it.location.filename()?.to_owned(), it.last_modified.into()))).collect())
    }

    fn delete(&self, name: &str) -> Result<(), Error> {
        let path = self.path(name)?;
        match insist(|| self.client.delete(&path)) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(away),
        }
    }
}
