//! SQL. Each query runs in a process of its own, because DataFusion accounts for only some of its memory and yields
//! only now and then. The server measures the process and stops it, so the limits hold whatever the query does.

mod label;
mod output;
mod runs;
pub mod session;
mod statement;
mod tables;
pub mod worker;

use std::num::NonZeroUsize;
use std::process::Stdio;
use std::time::Duration;

use axum::http::StatusCode;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use whyslow_fleet_store::{Place, Segment, Snapshot};

pub use self::output::Format;
use crate::server::Refusal;

const ATTEMPTS: usize = 3;
const MEASURE_EVERY: Duration = Duration::from_millis(10);

/// What a worker reads from its standard input.
#[derive(Serialize, Deserialize)]
struct Job {
    query: String,
    format: Format,
    place: Place,
    segments: Vec<Segment>,
    timeout: Duration,
    memory: u64,
    scheduler: Option<String>,
}

/// A worker's exit status when the query is at fault. It has written the cause to its standard error.
const FAULTY: u8 = 3;
/// The same when the store or the cluster is, so that another attempt may succeed.
const UNLUCKY: u8 = 4;
/// The same when the query needs more memory.
const GREEDY: u8 = 5;

pub struct Engine {
    workers: Semaphore,
    timeout: Duration,
    memory: u64,
    scheduler: Option<url::Url>,
}

/// Stops a worker whose result nobody awaits. It gets the chance to cancel its job on the cluster.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            // SAFETY: it takes no pointer. The child has not been reaped, so the id is still its own.
            unsafe { libc::kill(id.cast_signed(), libc::SIGTERM) };
        }
    }
}

impl Engine {
    pub fn new(workers: NonZeroUsize, timeout: Duration, memory: u64, scheduler: Option<url::Url>) -> Self {
        Self { workers: Semaphore::new(workers.get().min(1024)), timeout, memory, scheduler }
    }

    pub async fn run<Taken: Future<Output = Result<Snapshot, Refusal>>>(
        &self,
        query: &str,
        format: Format,
        place: &Place,
        snapshot: impl Fn() -> Taken,
    ) -> Result<Vec<u8>, Refusal> {
        let busy =
            |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "other queries keep this one waiting; see --queries");
        let _turn = timeout(self.timeout, self.workers.acquire()).await.map_err(busy)?;
        let attempts = async {
            let mut left = ATTEMPTS;
            loop {
                let snapshot = snapshot().await?;
                let job = Job {
                    query: query.to_owned(),
                    format,
                    place: place.clone(),
                    segments: snapshot.segments.iter().map(|segment| Segment::clone(segment)).collect(),
                    timeout: self.timeout,
                    memory: self.memory,
                    scheduler: self.scheduler.as_ref().map(url::Url::to_string),
                };
                left -= 1;
                match self.attempt(&job).await {
                    Err(refusal) if refusal.status == StatusCode::SERVICE_UNAVAILABLE && left > 0 => {}
                    outcome => return outcome,
                }
            }
        };
        timeout(self.timeout, attempts).await.unwrap_or_else(|_| {
            let limit = humantime::format_duration(self.timeout);
            let check = if self.scheduler.is_some() { "check that the cluster has executors, " } else { "" };
            Err(over_limit(format!("took more than {limit}; {check}narrow its time range, or raise --query-timeout")))
        })
    }

    async fn attempt(&self, job: &Job) -> Result<Vec<u8>, Refusal> {
        // Unlike the program's path, this is still the same program after an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("whyslow-fleet").arg("worker").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut worker = Running(command.spawn().map_err(Refusal::internal)?);
        let Child { stdin, stdout, stderr, .. } = &mut worker.0;
        let ((mut input, mut output), mut errors) =
            stdin.take().zip(stdout.take()).zip(stderr.take()).expect("they are piped");
        let (job, mut result, mut message) =
            (serde_json::to_vec(job).map_err(Refusal::internal)?, Vec::new(), Vec::new());
        let exchange = async {
            // If the worker has died, its status says more than a broken pipe does.
            let _ = input.write_all(&job).await;
            drop(input);
            tokio::try_join!(output.read_to_end(&mut result), errors.read_to_end(&mut message))
        };
        let greedy = || {
            let remedy = "narrow its time range, group by less, or raise --query-memory";
            over_limit(format!("needs more than {} of memory; {remedy}", ByteSize(self.memory)))
        };
        tokio::select! {
            exchanged = exchange => drop(exchanged.map_err(Refusal::internal)?),
            () = outgrown(worker.0.id().unwrap_or(0), self.memory) => {
                worker.0.kill().await.map_err(Refusal::internal)?;
                return Err(greedy());
            }
        }
        let status = worker.0.wait().await.map_err(Refusal::internal)?;
        let message = String::from_utf8_lossy(&message);
        match status.code().map(|code| code as u8) {
            Some(0) => {
                message.lines().for_each(crate::tell);
                Ok(result)
            }
            Some(FAULTY) => Err(Refusal::bad(message.trim())),
            Some(UNLUCKY) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message.trim())),
            Some(GREEDY) => Err(greedy()),
            _ => Err(over_limit(format!(
                "made the SQL engine fail ({status}); write it more simply: {}",
                message.trim()
            ))),
        }
    }
}

fn over_limit(how: String) -> Refusal {
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format_args!("the query {how}"))
}

/// Ends when a process has more than `limit` bytes of its own in memory.
async fn outgrown(process: u32, limit: u64) {
    let resident = || {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    while resident().is_none_or(|kibibytes| kibibytes << 10 <= limit) {
        tokio::time::sleep(MEASURE_EVERY).await;
    }
}
