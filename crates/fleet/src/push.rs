//! `fleet push`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use chrono::{DateTime, Utc};
use prost::Message;
use whyslow_fleet_upload::{Client, Labels, Receipt, UploadBuilder, check_label, limits};

use crate::tell;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet push cpu.pprof --label service=api --label version=1.4")]
pub struct Args {
    /// Profiles in any format that whyslow reads; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Label them. `service` and `host` are also columns
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// When they were taken: `now`, 2026-01-31, or 2026-01-31T12:00:00Z [default: as the profile says, or else when the
    /// file was written]
    #[arg(long, value_parser = time)]
    time: Option<DateTime<Utc>>,
    /// How long each was taken for, such as 30s [default: as the profile says]
    #[arg(long, value_parser = whyslow_manners::parse_time)]
    duration: Option<Duration>,
    /// A second upload with this key and time is a repeat [default: a hash of the profile and its labels]
    #[arg(long)]
    key: Option<String>,
    /// Keep trying for so long while the server is away or busy
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = whyslow_manners::parse_time)]
    retry_for: Duration,
}

fn label(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    let name = if name.trim() == "service_name" { "service" } else { name.trim() };
    check_label(name, value)?;
    Ok((name.to_owned(), value.to_owned()))
}

fn time(text: &str) -> anyhow::Result<DateTime<Utc>> {
    let time = crate::time::parse(text).map_err(anyhow::Error::msg)?;
    ensure!(time.timestamp_nanos_opt().is_some_and(|it| it > 0), "it must be after the start of 1970, and before 2262");
    Ok(time)
}

pub fn main(args: Args, client: Client) -> anyhow::Result<()> {
    ensure!(args.key.is_none() || args.files.len() == 1, "--key names one upload; push one file with it");
    let mut labels = Labels::new();
    for (name, value) in &args.labels {
        let earlier = labels.insert(name.clone(), value.clone());
        ensure!(earlier.is_none_or(|earlier| earlier == *value), "the label {name} is given two values");
    }
    let mut failures = 0;
    for path in &args.files {
        match push(&args, path, &labels, &client) {
            Err(error) if args.files.len() == 1 => return Err(error),
            Err(error) => {
                tell(format_args!("{error:#}"));
                failures += 1;
            }
            Ok(()) => {}
        }
    }
    if failures > 0 {
        bail!("{failures} of {} files were not stored; push those again", args.files.len());
    }
    Ok(())
}

fn push(args: &Args, path: &Path, labels: &Labels, client: &Client) -> anyhow::Result<()> {
    let read = whyslow_formats::load_labelled(path)?;
    let is_file = |metadata: &std::fs::Metadata| {
        path != Path::new("-") && !std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type())
    };
    let written = path.metadata().ok().filter(is_file).and_then(|metadata| metadata.modified().ok());
    let time = args.time.or(read.time.map(DateTime::from_timestamp_nanos));
    // With the time 0, the server gives it the present one, and still knows a repeat.
    let time = time.or(written.map(DateTime::from)).unwrap_or(DateTime::UNIX_EPOCH);
    let duration = args.duration.map_or(read.duration, |it| it.as_nanos().try_into().unwrap_or(i64::MAX));

    let mut builder = UploadBuilder::new("", time.timestamp_nanos_opt().unwrap_or(-1), duration);
    builder.add_groups(&read.profile, labels, &read.groups, |_| String::new());
    let mut upload = builder.finish();
    let message = upload.encode_to_vec();
    upload.key = args.key.clone().unwrap_or_else(|| blake3::hash(&message).to_hex().to_string());
    let named = || path.display().to_string();
    upload.check().with_context(named)?;
    let body = upload.encode();
    let most = bytesize::ByteSize(limits::SENT_BYTES as u64);
    ensure!(body.len() <= limits::SENT_BYTES, "{} is larger than the {most} that an upload may be", named());

    let (start, mut pause) = (Instant::now(), Duration::from_millis(100));
    let receipt = loop {
        match client.upload(&body) {
            Err(failure) if failure.is_passing() && start.elapsed() + pause < args.retry_for => {
                std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
                pause = (pause * 2).min(Duration::from_secs(2));
            }
            outcome => break outcome.with_context(named)?,
        }
    };
    let metrics: Vec<_> = read.profile.metrics().iter().map(|metric| metric.name.as_str()).collect();
    let outcome = if receipt == Receipt::Stored { "stored" } else { "already stored" };
    let at = if upload.time == 0 { String::new() } else { time.format(", at %FT%TZ").to_string() };
    tell(format_args!("{}: {outcome}{at}: {}", named(), metrics.join(", ")));
    Ok(())
}
