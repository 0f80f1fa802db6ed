//! The fleet agent: samples a machine without end, and sends what it finds to a fleet server.
//!
//! Every upload goes to a folder first. A thread of its own sends from there, so no server can hold up the sampling.

mod agent;
mod cgroups;
mod counting;
mod labels;
mod sender;
mod spool;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

pub use crate::agent::main;

/// What to sample, how often, and under which labels.
#[derive(clap::Args)]
#[command(after_help = "Example:
  whyslow fleet agent --server http://10.0.0.5:4040 --token-file token --label zone=west")]
pub struct Args {
    /// Sample only this cgroup and those below it: a folder, or a path as /proc/PID/cgroup gives it
    #[arg(long, value_name = "PATH", conflicts_with = "pid")]
    cgroup: Vec<PathBuf>,
    /// Sample only this process, with its threads and descendants, and end when it does
    #[arg(short, long)]
    pid: Vec<u32>,
    /// Samples in each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    frequency: u32,
    /// The time that each upload covers
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    interval: Duration,
    /// Sample for only this long in each interval, from a random moment
    #[arg(long, value_name = "TIME", value_parser = time)]
    burst: Option<Duration>,
    /// End after this long
    #[arg(short, long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,
    /// Call everything this service, instead of finding each process's own
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Add a label to everything, or replace one such as host
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = labels::parse)]
    label: Vec<(String, String)>,
    /// Where uploads wait for the server [default: $STATE_DIRECTORY, or ~/.local/state/whyslow/spool]
    #[arg(long, value_name = "FOLDER")]
    spool: Option<PathBuf>,
    /// Beyond this, the oldest uploads are dropped
    #[arg(long, value_name = "SIZE", default_value = "256MB")]
    spool_size: ByteSize,
    /// How much of each stack to copy for unwinding; 0 follows only frame pointers
    #[arg(long, value_name = "BYTES", default_value_t = 32_768, value_parser = clap::value_parser!(u32).range(..=65_536))]
    stack_bytes: u32,
    /// Hardware events and formulas to use instead of those shipped for this CPU
    #[arg(long, value_name = "FILE")]
    counters: Option<PathBuf>,
    /// Leave the hardware counters to others
    #[arg(long, conflicts_with = "counters")]
    no_counters: bool,
    /// What this machine's memory can move, if its firmware does not say
    #[arg(long, value_name = "GB_PER_SECOND", value_parser = bytes_a_second)]
    memory_peak: Option<u64>,
}

fn time(text: &str) -> Result<Duration, String> {
    const RANGE: std::ops::RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(365 * 86_400);
    let time = whyslow_manners::parse_time(text).ok().filter(|time| RANGE.contains(time));
    time.ok_or_else(|| "expected a time from 10ms to a year, such as 500ms, 30s or 5m".to_owned())
}

fn bytes_a_second(text: &str) -> Result<u64, &'static str> {
    let gigabytes = text.parse::<f64>().ok().filter(|gigabytes| (0.001..1e6).contains(gigabytes));
    gigabytes.map(|gigabytes| (gigabytes * 1e9) as u64).ok_or("expected gigabytes a second, such as 204.8")
}

/// The agent goes on if nobody reads its messages.
fn tell(message: &str) {
    let _ = std::io::stderr().write_all(format!("whyslow: {message}\n").as_bytes());
}
